import { encodeFloatArray, encodeTextArray } from "../connection/binary-arrays.ts";
import type { Rows } from "../connection/pipeline.ts";
import type { Session } from "../connection/session.ts";
import { buildTimestamp } from "../connection/sql.ts";
import { type Statement, StatementBuilder } from "../connection/statement.ts";
import type { Column } from "../schema/row-mapping.ts";

/** Encoding a chunk blocks the event loop, and a protocol message has a size limit. */
const MAX_CHUNK_ROWS = 10_000;
const MAX_MESSAGE_BYTES = 16 * 1024 * 1024;

export interface Chunk<R> {
  /** A table expression named `input`, with one row for each of `items`. */
  readonly from: string;
  /** The names of its columns. */
  readonly names: string;
  readonly items: readonly R[];
  /** Binds further parameters of the chunk's statement. */
  readonly builder: StatementBuilder;
}

type ColumnValue = string | number | undefined;

interface EncodedStatement extends Statement {
  readonly estimatedBytes?: number;
  /** Further rows follow in another statement. */
  readonly isPartial?: boolean;
  onResult?(rows: Rows): void;
}

/** Collects statements, and sends them in as few round trips as their size allows. */
export class WriteBatch {
  readonly #session: Session;
  /** Rows are encoded only as they are sent, so a large transaction has one round trip's bytes in memory. */
  #sources: Iterable<EncodedStatement>[] = [];

  constructor(session: Session) {
    this.#session = session;
  }

  add(...statements: readonly Statement[]): void {
    this.#sources.push(statements);
  }

  /** Adds the statement that `buildSql` returns for each chunk of `items`. */
  addRows<R>(
    items: readonly R[],
    columns: readonly Column<R>[],
    buildSql: (chunk: Chunk<R>) => string,
    onResult?: (rows: Rows, items: readonly R[]) => void,
  ): void {
    if (items.length > 0) this.#sources.push(encodeChunks(items, columns, buildSql, onResult));
  }

  /** Returns the rows of the last statement. */
  async flush(): Promise<Rows> {
    let statements: EncodedStatement[] = [];
    let estimatedBytes = 0;
    for (const source of this.#sources.splice(0)) {
      for (const statement of source) {
        statements.push(statement);
        estimatedBytes += statement.estimatedBytes ?? 0;
        if (!statement.isPartial && estimatedBytes < MAX_MESSAGE_BYTES) continue;
        await this.#send(statements);
        [statements, estimatedBytes] = [[], 0];
      }
    }
    return statements.length > 0 ? this.#send(statements) : [];
  }

  async #send(statements: readonly EncodedStatement[]): Promise<Rows> {
    const results = await this.#session.execute(statements);
    for (const [index, statement] of statements.entries()) statement.onResult?.(results[index] as Rows);
    return results.at(-1) as Rows;
  }
}

function* encodeChunks<R>(
  items: readonly R[],
  columns: readonly Column<R>[],
  buildSql: (chunk: Chunk<R>) => string,
  onResult: ((rows: Rows, items: readonly R[]) => void) | undefined,
): Generator<EncodedStatement> {
  const names = columns.map(({ name }) => name).join(", ");
  for (let end = 0; end < items.length;) {
    const start = end;
    const values = columns.map((): ColumnValue[] => []);
    let estimatedBytes = 0;
    while (end < items.length && end - start < MAX_CHUNK_ROWS && estimatedBytes < MAX_MESSAGE_BYTES) {
      estimatedBytes += appendValues(values, columns, items[end++] as R);
    }
    const builder = new StatementBuilder();
    const selectList = columns.map(
      (column, index) => `${bindColumn(builder, column, values[index] ?? [], index === 0)} as ${column.name}`,
    );
    const chunk = { from: `(select ${selectList.join(", ")}) input`, names, items: items.slice(start, end), builder };
    const { text, values: parameters } = builder.build(buildSql(chunk));
    const isPartial = end < items.length;
    yield { text, values: parameters, estimatedBytes, isPartial, onResult: (rows) => onResult?.(rows, chunk.items) };
  }
}

/** Returns their estimated size. A function of its own, so that the hot loop is not part of a generator. */
function appendValues<R>(values: readonly ColumnValue[][], columns: readonly Column<R>[], item: R): number {
  let byteCount = 0;
  for (let index = 0; index < columns.length; index++) {
    const value = (columns[index] as Column<R>).getValue(item);
    (values[index] as ColumnValue[]).push(value);
    byteCount += typeof value === "string" ? value.length : 8;
  }
  return byteCount;
}

/** A value that all rows share is sent once, except in the first column, which determines the row count. */
function bindColumn<R>(
  builder: StatementBuilder,
  { type }: Column<R>,
  values: ColumnValue[],
  isFirst: boolean,
): string {
  const isText = type === "text" || type === "text[]" || type === "json";
  const [first] = values;
  const isScalar = values.length === 1 || (!isFirst && values.every((value) => value === first));
  if (isScalar && first === undefined) return `null::${type}`;
  let expression: string;
  if (isScalar) expression = builder.bind(first, isText ? "text" : "float8");
  else if (isText) expression = `unnest(${builder.bind(encodeTextArray(values as string[]), "text[]")})`;
  else expression = `unnest(${builder.bind(encodeFloatArray(values as number[]), "float8[]")})`;
  if (type === "text[]") return `string_to_array(${expression}, chr(10))`;
  return type === "timestamptz" ? buildTimestamp(expression) : `${expression}::${type}`;
}
