import type pg from "pg";
import { getErrorMessage } from "../../../lib/common/errors.ts";
import { type Rows, runPipeline, supportsPipelines } from "./pipeline.ts";
import type { Statement } from "./statement.ts";

/**
 * - `conflict`: another transaction changed what this one read.
 * - `busy`: another transaction holds a lock that this one needs.
 * - `disconnected`: the connection is unusable.
 * - `rejected`: any other error from the server.
 */
export type QueryErrorKind = "conflict" | "busy" | "disconnected" | "rejected";

/** Internal to the store, which retries or converts it to a `CitrineError`. */
export class QueryError extends Error {
  readonly kind: QueryErrorKind;
  readonly sqlState: string | undefined;

  constructor(kind: QueryErrorKind, cause?: unknown) {
    super(cause === undefined ? kind : getErrorMessage(cause), { cause });
    this.kind = kind;
    this.sqlState = getSqlState(cause);
  }
}

export const isQueryError = (error: unknown, kind: QueryErrorKind): error is QueryError =>
  error instanceof QueryError && error.kind === kind;

// The caller's pool may come from another copy of pg, so `instanceof` cannot identify the server's errors.
function getSqlState(error: unknown): string | undefined {
  return error instanceof Error && "severity" in error ? (error as pg.DatabaseError).code : undefined;
}

export const SQL_STATES = {
  serializationFailure: "40001",
  uniqueViolation: "23505",
  deadlockDetected: "40P01",
  lockNotAvailable: "55P03",
  idleInTransactionTimeout: "25P03",
  readOnlyTransaction: "25006",
  noActiveTransaction: "25P01",
  unknownPreparedStatement: "26000",
  duplicatePreparedStatement: "42P05",
};

/** A pooler that does not track prepared statements causes these. */
export const isPreparedStatementError = (state: string | undefined): boolean =>
  state === SQL_STATES.unknownPreparedStatement || state === SQL_STATES.duplicatePreparedStatement;

/** The transaction has certainly failed, and needs another connection. One that is read-only leads to a former primary. */
export const requiresNewConnection = (state: string | undefined): boolean =>
  state === SQL_STATES.idleInTransactionTimeout ||
  state === SQL_STATES.readOnlyTransaction ||
  isPreparedStatementError(state);

function classifySqlState(state: string | undefined): QueryErrorKind {
  if (state === SQL_STATES.serializationFailure || state === SQL_STATES.uniqueViolation) return "conflict";
  if (state === SQL_STATES.deadlockDetected || state === SQL_STATES.lockNotAvailable) return "busy";
  if (requiresNewConnection(state)) return "disconnected";
  return state === undefined || /^(08|57P)/.test(state) ? "disconnected" : "rejected";
}

export interface Client {
  query(config: object): Promise<unknown>;
}

/** Overrides any type parsers that the application has set. */
const STRING_TYPES = { getTypeParser: () => (value: string) => value };
const QUERY_TIMEOUT_MS = 30_000;

/** One connection, for the duration of one operation. */
export class Session {
  readonly #client: Client;
  readonly #preparesStatements: boolean;
  /** Detects a connection that has stopped responding without an error. 0 disables it. */
  queryTimeoutMs = QUERY_TIMEOUT_MS;
  inTransaction = false;
  /** The connection must not return to the pool. */
  isBroken = false;

  constructor(client: Client, preparesStatements = false) {
    this.#client = client;
    this.#preparesStatements = preparesStatements;
  }

  /** Without `values`, `text` may contain several statements. Returns the rows of the last one that has columns. */
  async query(text: string, values?: readonly unknown[]): Promise<Rows> {
    try {
      const config = { text, values, rowMode: "array", types: STRING_TYPES, query_timeout: this.queryTimeoutMs };
      const results = [await this.#client.query(config)].flat() as pg.QueryArrayResult<string[]>[];
      return results.findLast((result) => result.fields.length > 0)?.rows ?? [];
    } catch (error) {
      throw this.#toQueryError(error);
    }
  }

  /** Runs `statements` in one round trip, up to the first that fails. Returns the rows of each. */
  async execute(statements: readonly Statement[]): Promise<Rows[]> {
    const client = this.#client;
    if (supportsPipelines(client)) {
      return runPipeline(client, statements, this.#preparesStatements, this.queryTimeoutMs).catch((error) => {
        throw this.#toQueryError(error);
      });
    }
    const results: Rows[] = [];
    for (const { text, values } of statements) results.push(await this.query(text, values));
    return results;
  }

  async queryRow(text: string, values?: readonly unknown[]): Promise<string[]> {
    return (await this.query(text, values))[0] as string[];
  }

  #toQueryError(error: unknown): QueryError {
    const kind = classifySqlState(getSqlState(error));
    this.isBroken ||= kind === "disconnected";
    return new QueryError(kind, error);
  }
}

export async function assertWritable(session: Session): Promise<void> {
  const [readOnly] = await session.queryRow("show transaction_read_only");
  session.isBroken = readOnly === "on";
  if (session.isBroken) throw new QueryError("disconnected", "the server is read-only, and may be a standby");
}
