// Like run counts, failure counts are appended to a table of deltas, which maintenance merges into `failure_counts`.
import type { FailureCountRecord, HistoryRecord } from "../../../lib/model/records.ts";
import { countFailures } from "../../../lib/store/run-counts.ts";
import type { FailureCountQuery, FailureTotals } from "../../../lib/store/store.ts";
import type { Session } from "../connection/session.ts";
import { buildLimit, buildTimestamp } from "../connection/sql.ts";
import { COLUMNS, type Column } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import type { WriteBatch } from "./write-batch.ts";

const DELTA_COLUMNS = COLUMNS.failureCounts.filter(({ name }) => name !== "record") as Column<FailureCountRecord>[];
const COLUMN_NAMES = DELTA_COLUMNS.map(({ name }) => name).join();

const buildEpochMs = (timestamp: string): string => `round(extract(epoch from ${timestamp}) * 1000)`;

export function addFailureCountDeltas(
  batch: WriteBatch,
  quotedSchema: string,
  history: readonly HistoryRecord[],
): void {
  const deltas = countFailures(history);
  if (deltas.length === 0) return;
  batch.addRows(
    deltas,
    DELTA_COLUMNS,
    ({ from }) => `insert into ${quotedSchema}.failure_count_deltas (${COLUMN_NAMES}) select * from ${from}`,
  );
}

/** Returns the statement that merges the deltas if `condition` is true. Only one may run at a time. */
export function buildFailureCountMerge(schema: Schema, condition: string): string {
  const table = schema.qualifyTable("failureCounts");
  return `with merged as (delete from ${schema.quotedName}.failure_count_deltas where ${condition} returning *),
      totals as (
        select id, class, retention_key, purge_at, sum(count) as count, max(more) as more, max(last_at) as last_at
        from (
          select ${COLUMN_NAMES} from merged union all
          select ${COLUMN_NAMES} from ${table} where id = any(array(select distinct id from merged))
        ) counts group by id, class, retention_key, purge_at
      )
    insert into ${table} (${COLUMN_NAMES}, record)
    select ${COLUMN_NAMES}, json_strip_nulls(json_build_object(
      'id', id, 'historyClass', class, 'retentionKey', retention_key, 'count', count, 'more', more = 1,
      'lastAt', ${buildEpochMs("last_at")}, 'purgeAt', ${buildEpochMs("purge_at")})) from totals
    on conflict (id) do update
    set count = excluded.count, more = excluded.more, last_at = excluded.last_at, record = excluded.record`;
}

export async function sumFailureCounts(
  session: Session,
  schema: Schema,
  query: FailureCountQuery,
): Promise<FailureTotals> {
  const selects = [schema.qualifyTable("failureCounts"), `${schema.quotedName}.failure_count_deltas`].map(
    (table) => `select retention_key, count, more, last_at from ${table}
      where class = $1 and last_at >= ${buildTimestamp("$2")} and ($3::text[] is null or retention_key = any($3))`,
  );
  const rows = await session.query(
    `select retention_key, sum(count), sum(sum(count)) over (), max(max(more)) over (), count(*) over ()
    from (${selects.join(" union all ")}) counts group by retention_key
    order by ${query.order === "rarest" ? "2," : ""} max(last_at) desc, 1 ${buildLimit(query.limit)}`,
    [query.historyClass, query.since, query.retentionKeys ?? null],
  );
  const [, , count, more, keyCount] = rows[0] ?? [];
  return {
    count: Number(count ?? 0),
    more: Boolean(more),
    keyCount: Number(keyCount ?? 0),
    items: rows.map(([retentionKey, keyTotal]) => ({ retentionKey: retentionKey as string, count: Number(keyTotal) })),
  };
}
