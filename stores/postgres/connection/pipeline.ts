// Sends several statements in one round trip, followed by a single Sync message. After an error the server skips the
// rest, and a pooler keeps them on one server connection. pg's own pipeline mode has neither property.
import { hash } from "node:crypto";
import type pg from "pg";
import type { Statement } from "./statement.ts";

/** Each prepared statement keeps a plan in the server's memory. */
const MAX_PREPARED_STATEMENTS = 150;

/** Unparsed values. SQL null is also typed as string, so check it where a column is nullable. */
export type Rows = string[][];

interface PreparedStatement {
  readonly name: string;
  /** False until a pipeline that parses it has succeeded. */
  isParsed: boolean;
}

/** By statement text, least recently used first. */
const preparedByConnection = new WeakMap<pg.Connection, Map<string, PreparedStatement>>();

/** False for pg-native, and for an object that only wraps `query`. */
export function supportsPipelines(client: object): client is pg.Client {
  return typeof (client as Partial<pg.Client>).connection?.parse === "function" && "Query" in client.constructor;
}

/** The name is derived from the text, so behind a pooler it cannot refer to another client's different statement. */
function usePreparedStatement(connection: pg.Connection, text: string): PreparedStatement {
  const prepared = preparedByConnection.getOrInsertComputed(connection, () => new Map());
  const statement = prepared.get(text) ?? { name: `citrine_${hash("sha256", text).slice(0, 32)}`, isParsed: false };
  prepared.delete(text);
  prepared.set(text, statement);
  if (prepared.size > MAX_PREPARED_STATEMENTS) {
    const [oldestText, oldest] = prepared.entries().next().value as [string, PreparedStatement];
    prepared.delete(oldestText);
    connection.close({ type: "S", name: oldest.name }, true);
  }
  return statement;
}

/** Returns the prepared statements that it has parsed. */
function writeMessages(connection: pg.Connection, statements: readonly Statement[], prepares: boolean) {
  const parsed = new Set<PreparedStatement>();
  connection.stream.cork();
  for (const { text, values = [] } of statements) {
    const prepared = prepares ? usePreparedStatement(connection, text) : undefined;
    const name = prepared?.name ?? "";
    if (!prepared || !(prepared.isParsed || parsed.has(prepared))) {
      // A pipeline that failed may have parsed it. Closing an unknown statement is not an error.
      if (prepared) connection.close({ type: "S", name }, true);
      connection.parse({ name, text, types: [] }, true);
      if (prepared) parsed.add(prepared);
    }
    connection.bind({ statement: name, values: values as string[] }, true);
    connection.execute({}, true);
  }
  connection.sync();
  connection.stream.uncork();
  return parsed;
}

/** Returns the rows of each statement. A `timeoutMs` of 0 disables the timeout. */
export function runPipeline(
  client: pg.Client,
  statements: readonly Statement[],
  prepares: boolean,
  timeoutMs: number,
): Promise<Rows[]> {
  const { promise, resolve, reject } = Promise.withResolvers<Rows[]>();
  const results: Rows[] = [];
  let rows: Rows = [];
  let parsed: Iterable<PreparedStatement> = [];
  // A client in pg's pipeline mode accepts only instances of its own class, which may be from another copy of pg.
  const { Query } = client.constructor as unknown as typeof pg;
  const query = Object.assign(new Query(statements.at(-1)?.text), {
    statements,
    query_timeout: timeoutMs,
    callback: (error?: Error) => (error ? reject(error) : resolve(results)),
    submit(connection: pg.Connection) {
      parsed = writeMessages(connection, statements, prepares);
    },
    handleDataRow: ({ fields }: { fields: string[] }) => rows.push(fields),
    handleCommandComplete() {
      results.push(rows);
      rows = [];
    },
    handleError: (error: Error) => query.callback(error),
    handleReadyForQuery() {
      for (const statement of parsed) statement.isParsed = true;
      query.callback();
    },
  });
  client.query(query);
  return promise;
}
