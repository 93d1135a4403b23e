// Transactions append their run counts to `run_count_deltas`, so nodes that run the same job do not conflict.
// Maintenance merges the deltas into `run_counts`. A delta with null counts resets its owner's totals.
import type { RunCountsRecord } from "../../../lib/model/records.ts";
import { countRuns, RUN_COUNT_FIELDS } from "../../../lib/store/run-counts.ts";
import type { ListQuery, WriteSet } from "../../../lib/store/store.ts";
import type { Session } from "../connection/session.ts";
import { buildLimit } from "../connection/sql.ts";
import { type Column, defineTextColumn, toSnakeCase } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import { addFailureCountDeltas, buildFailureCountMerge } from "./failure-counts.ts";
import type { WriteBatch } from "./write-batch.ts";

const COUNT_NAMES = RUN_COUNT_FIELDS.map(toSnakeCase);

type Delta = Pick<RunCountsRecord, "id"> & Partial<RunCountsRecord>;

const DELTA_COLUMNS: readonly Column<Delta>[] = [
  defineTextColumn("owner", (delta) => delta.id),
  ...RUN_COUNT_FIELDS.map(
    (field): Column<Delta> => ({ name: toSnakeCase(field), type: "bigint", getValue: (delta) => delta[field] }),
  ),
];

export function addRunCountDeltas(batch: WriteBatch, quotedSchema: string, writeSet: WriteSet): void {
  const { tables, purgedKeys, history } = writeSet;
  // An imported record replaces the totals, including deltas that are not merged yet.
  const imports = [...(tables.runCounts ?? [])].flatMap(([id, record]): Delta[] =>
    record ? [{ id }, record] : [{ id }],
  );
  // Only shared retention keys, which start with a slash, own counts.
  const resets = purgedKeys.filter((key) => key.startsWith("/")).map((id): Delta => ({ id }));
  const deltas = [...imports, ...resets, ...countRuns(history)];
  batch.addRows(
    deltas,
    DELTA_COLUMNS,
    ({ from }) => `insert into ${quotedSchema}.run_count_deltas (owner, ${COUNT_NAMES}) select * from ${from}`,
  );
  addFailureCountDeltas(batch, quotedSchema, history);
}

/** Returns a query for `id` and the new `record` of each owner in `deltas`. `record` is null after a final reset. */
function buildTotals(schema: Schema, deltas: string): string {
  const sums = COUNT_NAMES.map((name) => `sum(${name}) filter (where sequence > coalesce(reset_at, 0)) as ${name}`);
  const totals = RUN_COUNT_FIELDS.map(
    (field) => `'${field}', d.${toSnakeCase(field)} + coalesce((stored.record->>'${field}')::bigint, 0)`,
  );
  return `select owner as id,
      case when d.succeeded is not null then json_build_object('id', owner, ${totals}) end as record
    from (
      select owner, reset_at, ${sums} from (
        select *, max(sequence) filter (where succeeded is null) over (partition by owner) as reset_at from ${deltas}
      ) with_resets group by owner, reset_at
    ) d left join ${schema.qualifyTable("runCounts")} stored on stored.id = owner and reset_at is null`;
}

export async function listRunCounts(session: Session, schema: Schema, query: ListQuery): Promise<RunCountsRecord[]> {
  const rows = await session.query(
    `with updated as (${buildTotals(schema, `${schema.quotedName}.run_count_deltas`)})
    select record from (
      table updated union all
      select id, record from ${schema.qualifyTable("runCounts")} c where not exists (select from updated where id = c.id)
    ) totals where record is not null and id > $1 order by id ${buildLimit(query.limit)}`,
    [query.after ?? ""],
  );
  return rows.map(([json]) => JSON.parse(json as string));
}

/** Does nothing while another node is merging. */
export async function mergeRunCountDeltas(session: Session, schema: Schema): Promise<void> {
  const table = schema.qualifyTable("runCounts");
  const deltas = `${schema.quotedName}.run_count_deltas`;
  const canMerge = "current_setting('citrine.can_merge')::boolean";
  // The lock is taken by a statement of its own, so that the merge's snapshot includes the previous merge.
  session.inTransaction = true;
  await session.query(`begin isolation level read committed; set local jit = off; set local lock_timeout = '700ms';
    select set_config('citrine.can_merge', pg_try_advisory_xact_lock(${schema.lockNamespace}, 1)::text, true);
    with merged as (delete from ${deltas} where ${canMerge} returning *),
      updated as (${buildTotals(schema, "merged")}),
      deleted as (delete from ${table} where id in (select id from updated where record is null))
    insert into ${table} (id, record) select * from updated where record is not null
    on conflict (id) do update set record = excluded.record;
    ${buildFailureCountMerge(schema, canMerge)}; commit`);
  session.inTransaction = false;
}
