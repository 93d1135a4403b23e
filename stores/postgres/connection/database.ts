import { setTimeout } from "node:timers/promises";
import { type BackoffPolicy, computeBackoffDelay } from "../../../lib/common/backoff.ts";
import { CitrineError } from "../../../lib/common/errors.ts";
import type { StoreContext } from "../../../lib/store/store.ts";
import { withTimeout } from "../../../lib/time/clock/timeout.ts";
import { getConnectRemedy } from "./connect-errors.ts";
import { type ConnectionSource, Connector } from "./connector.ts";
import { DatabaseClock } from "./database-clock.ts";
import { assertWritable, isPreparedStatementError, isQueryError, QueryError, Session } from "./session.ts";

export const RECONNECT_BACKOFF: BackoffPolicy = { initialDelayMs: 100, maxDelayMs: 2000, jitter: 0.5 };
/** Calls wait until an outage has lasted this long, which covers a server restart. Later calls reject immediately. */
const OUTAGE_GRACE_MS = 5000;
const MAX_RECONNECTS = 5;

const ignore = (): void => {};

interface Outage {
  readonly startedAtMs: number;
  readonly ended: Promise<void>;
}

/** Wraps the pool. During an outage one probe reconnects on behalf of all calls, and logs its start and its end. */
export class Database {
  /** Hosts, ports and database, without the password. */
  readonly address: string;
  readonly connector: Connector;
  readonly clock = new DatabaseClock();
  readonly #context: StoreContext;
  readonly #closeController = new AbortController();
  #outage: Outage | undefined;
  #problem: string | undefined;
  /** False once a pooler has lost one. */
  #preparesStatements = true;

  constructor(source: ConnectionSource, context: StoreContext) {
    this.connector = new Connector(source, context.logger);
    this.address = this.connector.address;
    this.#context = context;
  }

  /** Why the database is unavailable; undefined while it is available. */
  get problem(): string | undefined {
    return this.#problem;
  }

  get closeSignal(): AbortSignal {
    return this.#closeController.signal;
  }

  /** Runs `operation` on a pooled connection, and rolls back any transaction that it leaves open. */
  async withSession<R>(operation: (session: Session) => Promise<R>): Promise<R> {
    const client = await this.connector.connect().catch((error: unknown) => {
      throw new QueryError("disconnected", error);
    });
    const session = new Session(client, this.#preparesStatements);
    let connectionError: Error | undefined;
    const onError = (error: Error): void => {
      connectionError ??= error;
    };
    client.on("error", onError);
    try {
      return await operation(session);
    } catch (error) {
      if (error instanceof QueryError && isPreparedStatementError(error.sqlState)) this.#preparesStatements = false;
      // The server's reason for closing an idle connection arrives as an event; the next query gets a generic error.
      throw isQueryError(error, "disconnected") && connectionError
        ? new QueryError("disconnected", connectionError)
        : error;
    } finally {
      if (session.inTransaction && !session.isBroken) await session.query("rollback").catch(ignore);
      client.release(session.isBroken);
      if (!session.isBroken) client.off("error", onError);
    }
  }

  /** Like `withSession`, but runs `operation` again on another connection if the connection fails. */
  async withReconnect<R>(
    operation: (session: Session) => Promise<R>,
    onDisconnect?: (error: QueryError) => void,
  ): Promise<R> {
    for (let reconnectCount = 0; ; reconnectCount++) {
      if (this.#outage) await this.#waitForRecovery(this.#outage);
      try {
        return await this.withSession(operation);
      } catch (error) {
        if (!isQueryError(error, "disconnected")) throw error;
        onDisconnect?.(error);
        if (reconnectCount === MAX_RECONNECTS) throw this.toPublicError(error);
        this.#outage ??= { startedAtMs: performance.now(), ended: this.#probeUntilAvailable() };
      }
    }
  }

  /** Converts a `QueryError` to a `CitrineError`, and returns any other error unchanged. */
  toPublicError(error: unknown): unknown {
    if (!(error instanceof QueryError)) return error;
    const { cause, message } = error;
    return error.kind === "disconnected"
      ? new CitrineError("STORE_UNAVAILABLE", this.#formatUnavailable(message, cause), { cause })
      : new CitrineError("STORE_FAILED", `PostgreSQL at ${this.address} rejected a statement: ${message}.`, { cause });
  }

  /** Aborts `closeSignal`, which ends every wait for the database to recover. */
  stopReconnecting(): void {
    this.#closeController.abort();
  }

  async close(): Promise<void> {
    this.stopReconnecting();
    await this.connector.close();
  }

  #formatUnavailable(reason: string, cause?: unknown): string {
    return `PostgreSQL at ${this.address} is unavailable: ${reason}. ${getConnectRemedy(cause)}`;
  }

  async #waitForRecovery({ startedAtMs, ended }: Outage): Promise<void> {
    const remainingMs = startedAtMs + OUTAGE_GRACE_MS - performance.now();
    if (remainingMs > 0) await withTimeout(ended, remainingMs, ignore);
    if (this.#outage?.startedAtMs !== startedAtMs) return;
    throw new CitrineError("STORE_UNAVAILABLE", this.#problem ?? this.#formatUnavailable("it does not respond"));
  }

  async #probeUntilAvailable(): Promise<void> {
    const { logger } = this.#context;
    for (let failureCount = 1; ; failureCount++) {
      try {
        await this.withSession(assertWritable);
        break;
      } catch (error) {
        const { message, cause } = error as QueryError;
        const problem = this.#formatUnavailable(message, cause);
        if (this.#problem === undefined) logger.warn({ database: this.address }, problem);
        this.#problem = problem;
      }
      const delayMs = computeBackoffDelay(failureCount, RECONNECT_BACKOFF);
      await setTimeout(delayMs, undefined, { signal: this.closeSignal, ref: false }).catch(ignore);
      if (this.closeSignal.aborted) return;
    }
    if (this.#problem !== undefined) logger.info({ database: this.address }, "PostgreSQL is available again");
    this.#outage = this.#problem = undefined;
    this.#context.onChange();
  }
}
