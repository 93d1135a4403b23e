import { existsSync, realpathSync } from "node:fs";
import { createServer, type Server, type Socket } from "node:net";
import { basename, dirname, join } from "node:path";
import { setImmediate } from "node:timers/promises";
import type { AnyScheduler } from "../../../lib/admin/dependencies.ts";
import { CitrineError } from "../../../lib/common/errors.ts";
import { listenPrivately } from "../../../lib/ipc/unix-socket.ts";
import type { HttpConnectionHandler, StoreContext, StoreSocket } from "../../../lib/store/store.ts";

const SOCKET_NAME = "control.sock";
const IDLE_TIMEOUT_MS = 60_000;
const MAX_CONNECTIONS = 1024;

interface Listener {
  readonly server: Server;
  readonly removeSocketFile: () => Promise<void>;
}

/**
 * The socket that the owner of a state directory serves. The first byte of a connection tells an HTTP client from a
 * process that shares the directory. It never keeps the process alive.
 */
export class ControlSocket implements StoreSocket {
  readonly path: string;
  /** Receives the paused connection of each process that shares the directory. */
  onPeerConnection: ((socket: Socket) => void) | undefined;
  readonly #connections = new Set<Socket>();
  #context: StoreContext | undefined;
  #listener: Listener | undefined;
  #restoring: Promise<void> | undefined;
  #defaultHttpHandler: Promise<HttpConnectionHandler> | undefined;
  #httpHandler: HttpConnectionHandler | undefined;

  constructor(directory: string) {
    this.path = join(directory, SOCKET_NAME);
  }

  hasPath(path: string): boolean {
    const directories = [path, this.path].map(dirname);
    if (basename(path) !== SOCKET_NAME || !directories.every(existsSync)) return false;
    return new Set(directories.map((directory) => realpathSync(directory))).size === 1;
  }

  async setHttpHandler(handler: HttpConnectionHandler): Promise<Disposable> {
    if (this.#httpHandler) throw new CitrineError("SOCKET_IN_USE", `serveSocket was already called for ${this.path}.`);
    this.#httpHandler = handler;
    // A program may remove the socket as stale before it calls `serveSocket`.
    await this.restore();
    return {
      [Symbol.dispose]: () => {
        if (this.#httpHandler === handler) this.#httpHandler = undefined;
      },
    };
  }

  /** Call only while this process holds the lock: it replaces the socket of a frozen former owner. */
  async listen(context: StoreContext): Promise<void> {
    this.#listener?.server.close();
    this.#context = context;
    const server = createServer({ allowHalfOpen: true }, (socket) => this.#acceptConnection(socket));
    server.maxConnections = MAX_CONNECTIONS;
    this.#listener = { server, removeSocketFile: await listenPrivately(server, this.path) };
    // An accept error, such as EMFILE, must not terminate the scheduler.
    server.unref().on("error", (err) => context.logger.warn({ err }, `${this.path} could not accept a connection`));
  }

  /** Listens again if the socket file was deleted. */
  async restore(): Promise<void> {
    if (this.#context && this.#listener && !this.#restoring && !existsSync(this.path)) {
      this.#restoring = this.listen(this.#context).finally(() => {
        this.#restoring = undefined;
      });
    }
    await this.#restoring;
  }

  async close(): Promise<void> {
    await this.#restoring?.catch(() => {});
    const listener = this.#listener;
    this.#context = this.#listener = this.#defaultHttpHandler = undefined;
    if (!listener) return;
    await listener.removeSocketFile().finally(() => listener.server.close());
    for (const socket of this.#connections) socket.destroySoon();
  }

  #acceptConnection(socket: Socket): void {
    this.#connections.add(socket);
    socket.unref().on("error", () => {});
    socket.once("close", () => this.#connections.delete(socket));
    const closeIfSilent = async (): Promise<void> => {
      // After a blocked event loop, timers run before the data that arrived meanwhile is read.
      await setImmediate();
      if (socket.bytesRead === 0) socket.destroy();
    };
    const close = (): unknown => socket.destroy();
    socket.setTimeout(IDLE_TIMEOUT_MS, closeIfSilent).once("end", close);
    socket.once("data", (chunk: Buffer) => {
      socket.pause().off("end", close).off("timeout", closeIfSilent).unshift(chunk);
      // A peer starts with the length of a short frame, whose first byte is 0.
      if (chunk[0] !== 0) void this.#serveHttp(socket);
      else if (this.onPeerConnection) this.onPeerConnection(socket);
      else socket.destroy();
    });
  }

  async #serveHttp(socket: Socket): Promise<void> {
    const context = this.#context;
    try {
      if (!context?.scheduler) return void socket.destroy();
      if (!this.#httpHandler) this.#defaultHttpHandler ??= loadHttpHandler(context.scheduler as AnyScheduler);
      (this.#httpHandler ?? (await this.#defaultHttpHandler))?.(socket);
      socket.resume();
    } catch (err) {
      context?.logger.warn({ err }, `${this.path} could not serve the HTTP API`);
      socket.destroy();
    }
  }
}

/** Imported on the first request, so that a program which never receives one loads no web library. */
async function loadHttpHandler(scheduler: AnyScheduler): Promise<HttpConnectionHandler> {
  return (await import("../../../lib/admin/server/serve.ts")).createConnectionHandler({ scheduler });
}
