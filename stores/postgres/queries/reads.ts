// The SQL for a transaction's reads. The requests of one fetch form one statement, and so see one snapshot.
import type { QueueTable, Table, TimeIndexedTable } from "../../../lib/model/tables.ts";
import { buildTimestamp } from "../connection/sql.ts";
import { type Statement, StatementBuilder } from "../connection/statement.ts";
import {
  BATCH_CONTAINS_KEY,
  buildLimitedSelect,
  buildRecordsExpression,
  isBatchedTable,
} from "../schema/fire-batches.ts";
import { type Lookup, TIME_COLUMNS } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";

/** `until` is undefined for the transaction's time. */
export interface TimeRequest {
  readonly kind: "time";
  readonly table: TimeIndexedTable;
  readonly until: number | undefined;
  readonly limit: number;
}

export type ReadRequest =
  | TimeRequest
  | { readonly kind: "due"; readonly table: QueueTable; readonly queues: readonly string[]; readonly limit: number }
  | { readonly kind: "ids"; readonly table: Table; readonly ids: readonly string[] }
  | {
      readonly kind: "lookup";
      readonly table: Table;
      readonly lookup: Lookup;
      readonly keys: readonly string[];
      readonly limit: number;
    };

/** In a write transaction, these requests lock the rows that they return and skip those that are already locked. */
export const isLockingRequest = ({ kind }: ReadRequest): boolean => kind === "due" || kind === "time";

const DATABASE_NOW = "floor(extract(epoch from statement_timestamp()) * 1000)";

export interface ReadOptions {
  readonly schema: Schema;
  /** Undefined for the database's time. */
  readonly now: number | undefined;
  readonly locksRows: boolean;
  /** See `DueTimeFloor`. */
  readonly dueTimeFloor: number;
}

/** Each result row is `[request index, ctid, xmin, record]`. The last row has the database's time as its record. */
export function buildReadStatement(requests: readonly ReadRequest[], options: ReadOptions): Statement {
  const builder = new StatementBuilder();
  const text = requests
    .map(
      (request, index) =>
        `select ${index}, ctid, xmin, record::text from (${buildSelect(builder, request, options)}) q`,
    )
    .concat(`select null::integer, null::tid, null::xid, ${DATABASE_NOW}::text`)
    .join(" union all ");
  return builder.build(text);
}

function buildSelect(
  builder: StatementBuilder,
  request: ReadRequest,
  { schema, now, locksRows, dueTimeFloor }: ReadOptions,
): string {
  const { table } = request;
  const from = `from ${schema.qualifyTable(table)}`;
  if (request.kind === "ids") {
    const keys = builder.bindKeys(request.ids);
    if (!isBatchedTable(table))
      return `select r.* from ${keys}, lateral (select ctid, xmin, record ${from} where id = k.key limit 1) r`;
    // Several ids may lead to one batch, which the outer scan returns once.
    return `select ctid, xmin, ${buildRecordsExpression(table)} as record ${from} where ctid = any(array(
      select r.ctid from ${keys}, lateral (
        select ctid ${from} where id = k.key union all select ctid ${from} where ${BATCH_CONTAINS_KEY} limit 1) r))`;
  }
  const limit = builder.bindLimit(request.limit);
  if (request.kind === "lookup") {
    const { condition, orderBy } = request.lookup;
    const select = buildLimitedSelect(
      table,
      `${from} where ${condition} ${orderBy ? `order by ${orderBy}` : ""}`,
      limit,
    );
    return `select r.* from ${builder.bindKeys(request.keys)}, lateral (${select}) r`;
  }
  const lock = locksRows ? "for update skip locked" : "";
  const time = (request.kind === "time" ? request.until : undefined) ?? now;
  const until = buildTimestamp(`coalesce(${builder.bind(time, "float8")}, ${DATABASE_NOW}::float8)`);
  if (request.kind === "time") {
    const { name } = TIME_COLUMNS[request.table];
    return buildLimitedSelect(table, `${from} where ${name} <= ${until} order by ${name}`, limit, lock);
  }
  const since = buildTimestamp(builder.bind(table === "outbox" ? -Infinity : dueTimeFloor, "float8"));
  const dueRows = `${from} where queue = k.key and due_at between ${since} and ${until} order by due_at, id`;
  return `select r.* from ${builder.bindKeys(request.queues)}, lateral (${buildLimitedSelect(table, dueRows, limit, lock)}) r`;
}
