import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import type pg from "pg";
import type { Logger } from "../../../lib/common/logger.ts";
import type { Database } from "./database.ts";
import { Session } from "./session.ts";

/** Each notification makes every node poll, so the commits within this interval share one. */
const MIN_NOTIFY_INTERVAL_MS = 10;

const ignore = (): void => {};

/** Signals commits between nodes with LISTEN and NOTIFY. Delivery is best effort, since nodes also poll. */
export class Notifier {
  readonly #database: Database;
  readonly #channel: string;
  readonly #logger: Logger;
  readonly #onChange: (earliestDueAt: number) => void;
  readonly #senderId = randomUUID();
  #listener: pg.Client | undefined;
  #sendLoop: Promise<void> | undefined;
  /** Defined if there are commits to signal: the earliest due time that they have stored. */
  #unsentDueAt: number | undefined;
  /** Undefined until the first connection shows whether the server is a pooler. */
  #shouldListen: boolean | undefined;

  constructor(database: Database, channel: string, logger: Logger, onChange: (earliestDueAt: number) => void) {
    this.#database = database;
    this.#channel = channel;
    this.#logger = logger;
    this.#onChange = onChange;
    this.#shouldListen = database.connector.url?.listen;
  }

  get isListening(): boolean {
    return this.#listener !== undefined && this.#shouldListen === true;
  }

  /** Connects the listener unless it is connected. Never rejects. */
  async listen(): Promise<void> {
    if (this.#listener || this.#shouldListen === false) return;
    const listener = this.#database.connector.createClient() as pg.Client & { unref(): void };
    this.#listener = listener;
    const disconnect = (): void => {
      if (this.#listener === listener) this.#listener = undefined;
      listener.connection.stream.destroy();
    };
    listener.on("error", disconnect).on("notification", ({ payload = "" }) => {
      // A caller's transaction sends an empty payload.
      const [senderId, earliestDueAt = -Infinity] = payload.split(" ");
      if (senderId !== this.#senderId) this.#onChange(Number(earliestDueAt));
    });
    try {
      await listener.connect();
      this.#shouldListen ??= await this.#isDirectConnection(listener);
      if (!this.#shouldListen) return await listener.end();
      await listener.query(`listen ${this.#channel}`);
      listener.unref();
    } catch {
      disconnect();
    }
  }

  /** Call after the commit: a transaction that contains NOTIFY holds a server-wide lock while it syncs. */
  notify(earliestDueAt: number): void {
    this.#unsentDueAt = Math.min(this.#unsentDueAt ?? Infinity, earliestDueAt);
    this.#sendLoop ??= this.#runSendLoop();
  }

  async close(): Promise<void> {
    await this.#sendLoop;
    // `end` waits for the server to close the socket, which an unreachable server never does.
    const listener = this.#listener;
    void listener?.end();
    listener?.connection.stream.destroy();
  }

  /**
   * A pooler invents the process id that it reports at login. In transaction mode it would leave LISTEN on a server
   * connection that other clients share.
   */
  async #isDirectConnection(client: pg.Client & { processID?: number }): Promise<boolean> {
    const [processId] = await new Session(client).queryRow("select pg_backend_pid()");
    if (Number(processId) === client.processID) return true;
    this.#logger.info(
      { database: this.#database.address },
      "The database is behind a pooler, so this node polls instead of using LISTEN. In session mode, add listen=true to the URL.",
    );
    return false;
  }

  async #runSendLoop(): Promise<void> {
    const database = this.#database;
    while (this.#unsentDueAt !== undefined) {
      const sql = `notify ${this.#channel}, '${this.#senderId} ${this.#unsentDueAt}'`;
      this.#unsentDueAt = undefined;
      await database.withSession((session) => session.query(sql)).catch(ignore);
      await setTimeout(MIN_NOTIFY_INTERVAL_MS, undefined, { signal: database.closeSignal }).catch(ignore);
    }
    this.#sendLoop = undefined;
  }
}
