import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { getRequestListener } from "@hono/node-server";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import { connectToPath, listenPrivately } from "../../ipc/unix-socket.ts";
import type { HttpConnectionHandler } from "../../store/store.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import type { AdminDependencies } from "../dependencies.ts";
import type { AdminOptions } from "./admin.ts";
import { createSocketApi } from "./socket-api.ts";

/** A listening server. */
export interface ServerHandle extends AsyncDisposable {
  /** Stops listening, and waits up to 2 s for the requests in flight. */
  close(): Promise<void>;
}

/** A listening dashboard. */
export interface Dashboard extends ServerHandle {
  readonly url: string;
  /** Contains the token: show it only on a terminal, and never log it. */
  readonly signInUrl: string;
}

const CLOSE_TIMEOUT_MS = 2000;
const ADDRESS_PATTERN = /^(?:(?:\[(?<ipv6>[^\]]+)\]|(?<name>[^:[\]]+))?:)?(?<port>\d{1,5})$/;

function createHttpServer(
  fetch: (request: Request) => Response | Promise<Response>,
  { scheduler }: AdminDependencies,
): Server {
  const server = createServer(getRequestListener(fetch, { overrideGlobalObjects: false }));
  // An accept error, such as EMFILE, must not terminate the scheduler.
  const logError = (err: Error): void => scheduler.logger.warn({ err }, "The API could not accept a connection");
  return server.once("listening", () => server.on("error", logError));
}

async function closeServer(server: Server): Promise<void> {
  const closed = new Promise((resolve) => server.close(resolve));
  await withTimeout(closed, CLOSE_TIMEOUT_MS, () => {
    server.closeAllConnections();
    return closed;
  });
}

const createHandle = (close: () => Promise<void>): ServerHandle => ({ close, [Symbol.asyncDispose]: close });

/** Listens at `[HOST:]PORT`, on loopback unless a host is given. Port 0 picks a free one. */
export async function serveDashboard(
  address: string | number,
  options: Omit<AdminOptions, "basePath">,
): Promise<Dashboard> {
  const { ipv6, name, port } = ADDRESS_PATTERN.exec(String(address))?.groups ?? {};
  if (port === undefined || Number(port) > 65_535) {
    throw new CitrineError(
      "INVALID_ARGUMENT",
      `The dashboard address must be [HOST:]PORT, such as 8080, 0.0.0.0:8080 or [::1]:8080; received "${address}".`,
    );
  }
  const host = ipv6 ?? name ?? "127.0.0.1";
  // A scheduler without a dashboard does not load prom-client.
  const { createAdmin } = await import("./admin.ts");
  const server = createHttpServer(createAdmin(options), options);
  await once(server.listen(Number(port), host), "listening").catch((cause) => {
    const message = `The dashboard cannot listen at ${address}: ${getErrorMessage(cause)}. Choose another address.`;
    throw new CitrineError("CANNOT_LISTEN", message, { cause });
  });
  const urlHost = host === "0.0.0.0" || host === "::" ? "localhost" : ipv6 ? `[${ipv6}]` : host;
  const url = `http://${urlHost}:${(server.address() as AddressInfo).port}/`;
  // A browser sends no fragment, so the token reaches no access log.
  const signInUrl = `${url}#token=${encodeURIComponent(options.token)}`;
  return { url, signInUrl, ...createHandle(() => closeServer(server)) };
}

/** Serves the API, without a token, on connections that another server has accepted. */
export function createConnectionHandler(dependencies: AdminDependencies): HttpConnectionHandler {
  const server = createHttpServer(createSocketApi(dependencies).fetch, dependencies);
  return (connection) => void server.emit("connection", connection);
}

/**
 * Serves the API, without a token, on a Unix socket that only this user can open. It replaces a stale one. For the
 * store's own `control.sock`, it replaces the dependencies with which that socket is served.
 */
export async function serveSocket(path: string, dependencies: AdminDependencies): Promise<ServerHandle> {
  const { controlSocket } = dependencies.scheduler.store;
  if (controlSocket?.hasPath(path)) {
    const registration = await controlSocket.setHttpHandler(createConnectionHandler(dependencies));
    return createHandle(async () => registration[Symbol.dispose]());
  }
  const probe = await connectToPath(path).catch(() => undefined);
  if (probe?.destroy()) throw new CitrineError("SOCKET_IN_USE", `Another scheduler listens at ${path}. Stop it first.`);
  const server = createHttpServer(createSocketApi(dependencies).fetch, dependencies);
  const removeSocketFile = await listenPrivately(server, path);
  return createHandle(async () => {
    await removeSocketFile();
    await closeServer(server);
  });
}
