import type { HistoryRecord } from "../../../lib/model/records.ts";
import {
  type BucketUsage,
  DEFAULT_KEEP_HISTORY,
  estimateEntryBytes,
  getHistoryBudgetBytes,
  getHistoryClass,
  getHistoryOwner,
  getMaxBucketLength,
  getRetentionKey,
  type HistoryClass,
  MAX_HISTORY_AGE_MS,
  planHistoryTrim,
} from "../../../lib/store/retention.ts";
import type { HistoryQuery, WriteSet } from "../../../lib/store/store.ts";
import type { Session } from "../connection/session.ts";
import { buildLimit, buildTimestamp, FORCE_INDEX_SCANS, quoteLiteral, toSearchKey } from "../connection/sql.ts";
import { type Column, defineTextColumn, defineTimeColumn, RECORD_COLUMN } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import { buildHistorySearch } from "./search.ts";
import { WriteBatch } from "./write-batch.ts";

export const HISTORY_COLUMNS: readonly Column<HistoryRecord>[] = [
  defineTimeColumn("recorded_at", (entry) => entry.at),
  defineTextColumn("trigger", (entry) => entry.trigger),
  defineTextColumn("job", (entry) => entry.job),
  defineTextColumn("outcome", (entry) => entry.outcome),
  defineTextColumn("retention_key", getRetentionKey),
  defineTextColumn("class", (entry) => getHistoryClass(entry.outcome)),
  defineTextColumn("fire", (entry) => entry.fire),
  defineTextColumn("owner", getHistoryOwner),
  { name: "bytes", type: "integer", getValue: estimateEntryBytes },
  RECORD_COLUMN,
];

/** Trimming scans the table, so it runs once a node has appended this share of the budget, or no node has for this time. */
const TRIM_BUDGET_RATIO = 0.05;
const TRIM_INTERVAL_MS = 3_600_000;
/** Finding a bucket's oldest entries reads all the others, so a job's large bucket may exceed its length by this share for a while. */
const MAX_OVERFLOW_RATIO = 0.1;

/** The entries of one retention key and class. */
interface RetentionBucket {
  readonly retentionKey: string;
  readonly historyClass: HistoryClass;
  /** How many stored entries can remain beside the new ones. */
  remainingCapacity: number;
}

const KEY_COLUMNS = [defineTextColumn<string>("retention_key", (retentionKey) => retentionKey)];
const BUCKET_COLUMNS: readonly Column<RetentionBucket>[] = [
  defineTextColumn("retention_key", (bucket) => bucket.retentionKey),
  defineTextColumn("class", (bucket) => bucket.historyClass),
  { name: "capacity", type: "integer", getValue: (bucket) => bucket.remainingCapacity },
];
type TrimTarget = [bucket: BucketUsage & { readonly retentionKey: string }, maxBytes: number];

const TRIM_COLUMNS: readonly Column<TrimTarget>[] = [
  defineTextColumn("retention_key", ([bucket]) => bucket.retentionKey),
  defineTextColumn("class", ([bucket]) => bucket.historyClass),
  { name: "max_bytes", type: "bigint", getValue: ([, maxBytes]) => Math.floor(maxBytes) },
];
const HAS_SAME_KEY = "h.retention_key = input.retention_key";
const OVER_CAPACITY = `where ${HAS_SAME_KEY} and h.class = input.class order by sequence desc offset input.capacity`;

const getBucketKey = ({ historyClass, retentionKey }: RetentionBucket): string => `${historyClass} ${retentionKey}`;

/**
 * The `history` table, within the limits of `lib/store/retention.ts`.
 *
 * Transactions commit in any order, so a reader that follows `sequence` could pass an entry that is not committed yet.
 * A writer therefore holds an advisory lock from before it takes its numbers, and a reader waits for the holders. An
 * external transaction may stay open for long, so its numbers are provisional, and are replaced when it commits.
 */
export class HistoryTable {
  #appendedBytes = 0;
  #keepHistory = DEFAULT_KEEP_HISTORY;
  /** The buckets to which this node has appended `count` entries without deleting any. */
  readonly #overflows = new Map<string, { readonly bucket: RetentionBucket; count: number }>();
  readonly #schema: Schema;
  readonly #table: string;

  constructor(schema: Schema) {
    this.#schema = schema;
    this.#table = `${schema.quotedName}.history`;
  }

  get hasAppended(): boolean {
    return this.#appendedBytes > 0;
  }

  /** Stores `keepHistory` for all nodes, if it is passed. Returns when any node last trimmed the table. */
  async loadSettings(session: Session, keepHistory?: number): Promise<number> {
    const settings = `${this.#schema.quotedName}.settings`;
    const update =
      keepHistory === undefined
        ? ""
        : `update ${settings} set keep_history = ${keepHistory} where keep_history is distinct from ${keepHistory};`;
    const [stored, trimmedAt] = await session.queryRow(
      `${update} select keep_history, extract(epoch from history_trimmed_at) * 1000 from ${settings}`,
    );
    this.#keepHistory = Number(stored ?? DEFAULT_KEEP_HISTORY);
    return Number(trimmedAt ?? -Infinity);
  }

  /** Returns a function to call after the commit, since a trim before it would not see the entries. */
  write(batch: WriteBatch, { purgedKeys, history }: WriteSet, isProvisional: boolean): (() => void) | undefined {
    const table = this.#table;
    batch.addRows([...new Set(purgedKeys)], KEY_COLUMNS, ({ from }) =>
      this.#buildDelete(from, `where ${HAS_SAME_KEY} offset 0`),
    );
    if (history.length === 0) return undefined;

    const { buckets, entries } = this.#applyRetention(history);
    const { deferred = [], immediate = [] } = Object.groupBy(buckets, (bucket) =>
      !isProvisional && this.#canOverflow(bucket) ? "deferred" : "immediate",
    );
    batch.addRows(immediate, BUCKET_COLUMNS, ({ from }) => this.#buildDelete(from, OVER_CAPACITY));
    const lock = `where (select pg_advisory_xact_lock_shared(${quoteLiteral(table)}::regclass::oid::integer, 0)) is not null`;
    batch.addRows(
      entries,
      HISTORY_COLUMNS,
      ({ from }) =>
        `insert into ${table} (${HISTORY_COLUMNS.map(({ name }) => name)}, is_provisional)
          select *, ${isProvisional || "null"} from ${from} ${isProvisional ? "" : lock}`,
    );
    return () => {
      for (const entry of entries) this.#appendedBytes += estimateEntryBytes(entry);
      if (this.#overflows.size > 0) for (const bucket of immediate) this.#overflows.delete(getBucketKey(bucket));
      for (const bucket of deferred)
        this.#overflows.getOrInsert(getBucketKey(bucket), { bucket, count: 0 }).count +=
          this.#getMaxLength(bucket) - bucket.remainingCapacity;
    };
  }

  /** Deletes what the deferred buckets have beyond their length. */
  async #trimOverflows(session: Session): Promise<void> {
    if (this.#overflows.size === 0) return;
    const buckets = Array.from(this.#overflows.values(), ({ bucket }) => ({
      ...bucket,
      remainingCapacity: this.#getMaxLength(bucket),
    }));
    this.#overflows.clear();
    const batch = new WriteBatch(session);
    session.inTransaction = true;
    batch.add({ text: "begin isolation level read committed" }, { text: FORCE_INDEX_SCANS });
    batch.addRows(buckets, BUCKET_COLUMNS, ({ from }) => this.#buildDelete(from, OVER_CAPACITY));
    batch.add({ text: "commit" });
    await batch.flush();
    session.inTransaction = false;
  }

  #getMaxLength({ retentionKey }: RetentionBucket): number {
    return getMaxBucketLength(retentionKey, this.#keepHistory);
  }

  #canOverflow(bucket: RetentionBucket): boolean {
    const maxLength = this.#getMaxLength(bucket);
    if (maxLength === this.#keepHistory) return false;
    const count = (this.#overflows.get(getBucketKey(bucket))?.count ?? 0) + maxLength - bucket.remainingCapacity;
    return count <= maxLength * MAX_OVERFLOW_RATIO;
  }

  async list(session: Session, query: HistoryQuery): Promise<HistoryRecord[]> {
    await this.#trimOverflows(session);
    const values: unknown[] = [];
    const conditions = ["true"];
    const addCondition = (value: unknown, build: (parameter: string) => string): void => {
      if (value !== undefined) conditions.push(build(`$${values.push(value)}`));
    };
    // A named trigger is its own retention key, which is indexed. An unnamed trigger's entries are under a shared key.
    const { trigger, newestOfClass, after } = query;
    const [horizon] = await session.queryRow(`select ${this.#schema.quotedName}.wait_for_history()`);
    addCondition(horizon ?? 0, (sequence) => `sequence <= ${sequence}`);
    const findOwnKey = async (id: string): Promise<string[] | undefined> =>
      (await session.query(`select 1 from ${this.#table} where retention_key = $1 limit 1`, [id])).length > 0
        ? [id]
        : undefined;
    const retentionKeys = query.retentionKeys ?? (trigger === undefined ? undefined : await findOwnKey(trigger));
    addCondition(retentionKeys, (keys) =>
      newestOfClass
        ? `sequence = any(array(select (select max(sequence) from ${this.#table}
            where retention_key = key and class = ${quoteLiteral(newestOfClass)}) from unnest(${keys}::text[]) key))`
        : `retention_key = any(${keys})`,
    );
    addCondition(trigger, (id) => `trigger = ${id}`);
    addCondition(query.job, (id) => `job = ${id}`);
    addCondition(query.fire && toSearchKey(query.fire), (id) => `fire = ${id}`);
    if (query.search) conditions.push(await buildHistorySearch(session, query.search));
    addCondition(query.outcomes, (outcomes) => `outcome = any(${outcomes})`);
    addCondition(query.since, (since) => `recorded_at >= ${buildTimestamp(since)}`);
    addCondition(query.until, (until) => `recorded_at <= ${buildTimestamp(until)}`);
    addCondition(query.before, (sequence) => `sequence < ${sequence}`);
    addCondition(after, (sequence) => `sequence > ${sequence}`);
    const rows = await session.query(
      `select sequence, record from ${this.#table} where ${conditions.join(" and ")}
      order by sequence ${after === undefined ? "desc" : "asc"} ${buildLimit(query.limit)}`,
      values,
    );
    const entries = rows.map(([sequence, json]) => ({ ...JSON.parse(json as string), sequence: Number(sequence) }));
    return after === undefined ? entries : entries.reverse();
  }

  /** Enforces the limits on length, and those on age and bytes if that is due. The newest entry of each bucket is retained. */
  async trimIfDue(session: Session, now: number): Promise<void> {
    const trimmedAt = await this.loadSettings(session);
    await this.#trimOverflows(session);
    const budgetBytes = getHistoryBudgetBytes(this.#keepHistory);
    if (Math.abs(now - trimmedAt) < TRIM_INTERVAL_MS && this.#appendedBytes <= budgetBytes * TRIM_BUDGET_RATIO) return;
    this.#appendedBytes = 0;
    const table = this.#table;
    const expiryCases = Object.entries(MAX_HISTORY_AGE_MS).map(([name, ageMs]) => `when '${name}' then ${now - ageMs}`);
    session.inTransaction = true;
    const rows = await session.query(`begin isolation level read committed; set local jit = off;
      set local idle_in_transaction_session_timeout = '10s';
      update ${this.#schema.quotedName}.settings set history_trimmed_at = ${buildTimestamp(now)};
      delete from ${table} where ctid = any(array(
        select ctid from ${table} h where recorded_at < ${buildTimestamp(`(case class ${expiryCases.join(" ")} end)`)}
          and exists (select from ${table} where retention_key = h.retention_key and class = h.class and sequence > h.sequence)
        for update skip locked));
      select retention_key, class, (array_agg(owner order by sequence desc))[1],
        sum(bytes) - (array_agg(bytes order by sequence desc))[1]
      from ${table} group by retention_key, class having count(*) > 1`);
    const buckets = rows.map(
      ([retentionKey, historyClass, owner, bytes]) =>
        ({ retentionKey, historyClass, owner, bytes: Number(bytes) }) as TrimTarget[0],
    );
    if (buckets.reduce((sum, bucket) => sum + bucket.bytes, 0) > budgetBytes) {
      await session.query(FORCE_INDEX_SCANS);
      const batch = new WriteBatch(session);
      const overBudget = `where sequence = any(array(
        select sequence from (
          select sequence, sum(bytes) over newest_first - first_value(bytes) over newest_first as retained_bytes
          from ${table} h where ${HAS_SAME_KEY} and h.class = input.class window newest_first as (order by sequence desc)
        ) entries where retained_bytes > input.max_bytes)) offset 0`;
      batch.addRows(planHistoryTrim(buckets, budgetBytes), TRIM_COLUMNS, ({ from }) =>
        this.#buildDelete(from, overBudget),
      );
      await batch.flush();
    }
    await session.query("commit");
    session.inTransaction = false;
  }

  /** Skips rows that another transaction is deleting, so nodes that share a retention key do not block each other. */
  #buildDelete(from: string, filter: string): string {
    return `delete from ${this.#table} where ctid = any(array(
      select unlocked.ctid from ${from}, lateral (select ctid from ${this.#table} h ${filter}) expired,
        lateral (select ctid from ${this.#table} where ctid = expired.ctid for update skip locked) unlocked
    ))`;
  }

  /** Omits the entries that newer entries of the same batch would evict. */
  #applyRetention(history: readonly HistoryRecord[]) {
    const bucketsByKey = new Map<string, RetentionBucket[]>();
    const entries = history.toReversed().filter((entry) => {
      const retentionKey = getRetentionKey(entry);
      const historyClass = getHistoryClass(entry.outcome);
      const buckets = bucketsByKey.getOrInsertComputed(retentionKey, () => []);
      let bucket = buckets.find((candidate) => candidate.historyClass === historyClass);
      if (!bucket) {
        const remainingCapacity = getMaxBucketLength(retentionKey, this.#keepHistory);
        bucket = { retentionKey, historyClass, remainingCapacity };
        buckets.push(bucket);
      }
      if (bucket.remainingCapacity === 0) return false;
      bucket.remainingCapacity--;
      return true;
    });
    return { buckets: [...bucketsByKey.values()].flat(), entries: entries.reverse() };
  }
}
