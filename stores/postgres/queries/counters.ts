// Sharded counters. Each writer adds its changes to its own row, so a total is a small sum and no writer waits.
// The row is also a commit marker: it stores the sequence number of the writer's last commit, which resolves a commit
// whose response was lost. `pg_xact_status` cannot, because a crash or a failover can reuse a transaction id.
import { randomUUID } from "node:crypto";
import type { FinishedFireRecord, FireRecord } from "../../../lib/model/records.ts";
import type { Table } from "../../../lib/model/tables.ts";
import { estimateFireBytes } from "../../../lib/store/retention.ts";
import type { StoreCounts } from "../../../lib/store/store.ts";
import type { Session } from "../connection/session.ts";
import { FORCE_INDEX_SCANS } from "../connection/sql.ts";
import type { Statement } from "../connection/statement.ts";
import { type AnyRecord, getFireState } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import type { TableWrites } from "./write-plan.ts";

type Totals = Record<keyof StoreCounts | "completed_fire_bytes", number>;

const COUNTERS = ["jobs", "active", "removed", "running", "pending", "calendars", "completed_fire_bytes"] as const;
const ALL_COLUMNS = `writer, commit_sequence, keep_until, ${COUNTERS}`;
const SUMS = COUNTERS.map((name) => `coalesce(sum(${name}), 0)`).join(", ");
const COUNTER_BY_TABLE: { readonly [T in Table]?: keyof Totals } = {
  jobs: "jobs",
  triggers: "active",
  removed: "removed",
  calendars: "calendars",
};

/** How long an inactive writer's row is not merged, in case the writer reconnects to read its commit marker. */
const COMMIT_MARKER_DAYS = 7;

/** Owns one row of `counters`, and runs one transaction at a time. */
export class Writer {
  readonly id = randomUUID();
  commitSequence = 0;
}

function computeDeltas(writes: readonly TableWrites[]): Totals {
  const deltas = Object.fromEntries(COUNTERS.map((name) => [name, 0])) as Totals;
  for (const { table, deletes, updates, inserts } of writes) {
    const addDelta = (record: AnyRecord | undefined, delta: number): void => {
      const name = table === "fires" ? getFireState(record as FireRecord) : COUNTER_BY_TABLE[table];
      if (name) deltas[name] += delta;
      else if (table === "completedFires")
        deltas.completed_fire_bytes += delta * estimateFireBytes(record as FinishedFireRecord);
    };
    for (const row of deletes) addDelta(row.record, -1);
    for (const record of inserts) addDelta(record, 1);
    for (const { before, after } of updates) {
      addDelta(before.record, -1);
      addDelta(after, 1);
    }
  }
  return deltas;
}

export class Counters {
  readonly #table: string;
  readonly #upsertSql: string;
  readonly #idleWriters: Writer[] = [];

  constructor(schema: Schema) {
    this.#table = `${schema.quotedName}.counters`;
    // A sequence number that does not increase becomes null, which the column's constraint rejects.
    this.#upsertSql = `insert into ${this.#table} as c (${ALL_COLUMNS})
      values ($1, $2, now() + $3 * interval '1 day', ${COUNTERS.map((_, index) => `$${index + 4}`)})
      on conflict (writer) do update set keep_until = excluded.keep_until,
        commit_sequence = case when excluded.commit_sequence > c.commit_sequence then excluded.commit_sequence end,
        ${COUNTERS.map((name) => `${name} = c.${name} + excluded.${name}`)}`;
  }

  async withWriter<R>(operation: (writer: Writer) => Promise<R>): Promise<R> {
    const writer = this.#idleWriters.pop() ?? new Writer();
    try {
      return await operation(writer);
    } finally {
      this.#idleWriters.push(writer);
    }
  }

  /** Returns the statement that counts `writes`. Without `keepsCommitMarker`, the row can be merged at any time. */
  buildUpsert(writer: Writer, writes: readonly TableWrites[], keepsCommitMarker: boolean): Statement {
    const deltas = computeDeltas(writes);
    const values = [writer.id, writer.commitSequence, keepsCommitMarker ? COMMIT_MARKER_DAYS : 0];
    return { text: this.#upsertSql, values: [...values, ...COUNTERS.map((name) => deltas[name])].map(String) };
  }

  /**
   * Returns whether the writer's last transaction committed. It waits for that transaction if it has locked the row.
   * Otherwise it skips a sequence number, which fences the transaction off in case it has yet to reach the server.
   */
  async hasCommitted(session: Session, writer: Writer): Promise<boolean> {
    const { id, commitSequence } = writer;
    session.inTransaction = true;
    const [stored] = await session.queryRow(`begin isolation level read committed;
      insert into ${this.#table} as c (${ALL_COLUMNS})
      values ('${id}', ${commitSequence + 1}, now() + interval '${COMMIT_MARKER_DAYS} days', ${COUNTERS.map(() => 0)})
      on conflict (writer) do update set keep_until = excluded.keep_until, commit_sequence =
        case c.commit_sequence when ${commitSequence} then ${commitSequence} else excluded.commit_sequence end
      returning commit_sequence; commit`);
    session.inTransaction = false;
    writer.commitSequence = Number(stored);
    return writer.commitSequence === commitSequence;
  }

  /**
   * Returns the writers whose transactions have ended, and whether each committed. Their rows become mergeable.
   * `transactionIds` is keyed by writer id.
   */
  async takeCommitMarkers(
    session: Session,
    transactionIds: ReadonlyMap<string, string>,
  ): Promise<Map<string, boolean>> {
    session.inTransaction = true;
    const rows = await session.query(`begin isolation level read committed; ${FORCE_INDEX_SCANS}
      with ended as (
        select id from unnest('{${[...transactionIds.keys()]}}'::uuid[], '{${[...transactionIds.values()]}}'::xid8[]) t(id, xid)
        where pg_visible_in_snapshot(xid, pg_current_snapshot())
      ), committed as (
        update ${this.#table} set keep_until = now() where writer = any(array(table ended)) returning writer
      )
      select id, id in (table committed) from ended; commit`);
    session.inTransaction = false;
    return new Map(rows.map(([writer, isCommitted]) => [writer as string, isCommitted === "t"]));
  }

  async readTotals(session: Session): Promise<Totals & { mergeableRowCount: number }> {
    const text = `select ${SUMS}, count(*) filter (where keep_until <= now()) from ${this.#table}`;
    const [[row]] = (await session.execute([{ text }])) as [[string[]]];
    const totals = Object.fromEntries(COUNTERS.map((name, index) => [name, Number(row[index])])) as Totals;
    return { ...totals, mergeableRowCount: Number(row.at(-1)) };
  }

  /** Merges the rows whose commit markers have expired into one. If `isClosing`, this store's rows are included. */
  async mergeRows(session: Session, isClosing = false): Promise<void> {
    const ownIds = isClosing ? this.#idleWriters.filter((writer) => writer.commitSequence > 0).map(({ id }) => id) : [];
    if (isClosing && ownIds.length === 0) return;
    session.inTransaction = true;
    await session.query(`begin isolation level read committed;
      with merged as (
        delete from ${this.#table} where writer in (
          select writer from ${this.#table} where keep_until <= now() or writer = any('{${ownIds}}') for update skip locked
        ) returning *
      )
      insert into ${this.#table} (${ALL_COLUMNS}) select '${randomUUID()}', 0, now(), ${SUMS} from merged; commit`);
    session.inTransaction = false;
  }
}
