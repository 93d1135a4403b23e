import type { BlockReason } from "../../../lib/model/block-reason.ts";
import type { FireRecord, JobRecord } from "../../../lib/model/records.ts";
import {
  compareQueueOrder,
  type Indexed,
  type IndexName,
  type QueueTable,
  type Records,
  type Table,
  type TimeIndexedTable,
} from "../../../lib/model/tables.ts";
import type { QueueKey, StoreView } from "../../../lib/store/store.ts";
import {
  type AnyRecord,
  BLOCKED_LOOKUPS,
  encodeBlockReason,
  encodeIndexKey,
  encodeQueueKey,
  INDEX_LOOKUPS,
  type Lookup,
  QUEUED_FIRES_LOOKUP,
  TABLE_LOOKUPS,
} from "../schema/row-mapping.ts";
import type { Deferrals } from "./external-locks.ts";
import { requestClaimInputs, requestPauses, requestRunningFires } from "./read-ahead.ts";
import { getInsertScope, getUpdateScope } from "./read-write-set.ts";
import { getLockKey, isComplete, type ResultSet, type RowCache } from "./row-cache.ts";

/** How many consecutive hits a discarded run of a claim gets before `get` stops returning records. */
const CLAIM_READ_BUDGET = 50;

/**
 * The view for one run of a callback. A read that misses the cache returns nothing and the run continues, so one run
 * collects every miss that does not depend on another. A run that had a miss is discarded.
 */
export class SpeculativeView implements StoreView {
  readonly now: number;
  readonly shouldDefer: StoreView["shouldDefer"];
  readonly #deferrals: Deferrals | undefined;
  readonly #cache: RowCache;
  readonly #run: number;
  readonly #isReadOnly: boolean;
  /** The callback has read due triggers, fires or unblock requests. */
  #isClaim = false;
  /** Finite once the run is a claim that will be discarded. */
  #readBudget = Infinity;
  #lastMissCount = 0;

  constructor(cache: RowCache, now: number, isReadOnly: boolean, deferrals: Deferrals | undefined) {
    this.shouldDefer = deferrals?.shouldDefer;
    this.#deferrals = deferrals;
    this.now = now;
    this.#cache = cache;
    this.#run = ++cache.runCount;
    this.#isReadOnly = isReadOnly;
  }

  get<T extends Table>(table: T, id: string): Records[T] | undefined {
    const cache = this.#cache;
    const row = cache.requestRow(table, id);
    if (!row) {
      if (this.#isReadOnly && table === "jobs") requestRunningFires(cache, id);
      this.#handleMiss();
      return undefined;
    }
    if (this.#readBudget !== Infinity) {
      // Completing a fire reads its job.
      const job = table === "fires" ? (row.record as FireRecord | undefined)?.job : undefined;
      if (job !== undefined) cache.requestRow("jobs", job);
      this.#lastMissCount = cache.missCount;
      // Read-ahead covers the rest of the batch, so processing it in a discarded run would only cost CPU time.
      if (--this.#readBudget < 0) return undefined;
    }
    row.readInRun = this.#run;
    this.#deferrals?.checkRead(row.record ? getUpdateScope(table) : getInsertScope(table), getLockKey(row));
    return row.record as Records[T] | undefined;
  }

  find<I extends IndexName>(index: I, key: string, limit = Infinity): Indexed<I>[] {
    const lookup = INDEX_LOOKUPS[index];
    if (lookup.table === "pauses") {
      const pauses = requestPauses(this.#cache);
      if (!pauses || isComplete(pauses)) {
        const matches = this.#readResultSet(pauses, Infinity).filter((pause) => lookup.getKey(pause) === key);
        return matches.slice(0, limit) as Indexed<I>[];
      }
    }
    return this.#readLookup(lookup, encodeIndexKey(key), limit) as Indexed<I>[];
  }

  findUnvalidated<I extends IndexName>(index: I, key: string, limit = Infinity): Indexed<I>[] {
    const resultSet = this.#cache.requestLookup(INDEX_LOOKUPS[index], encodeIndexKey(key), limit);
    return resultSet?.rows.slice(0, limit).map((row) => row.record as Indexed<I>) ?? [];
  }

  getAll<T extends Table>(table: T): Records[T][] {
    return this.#readLookup(TABLE_LOOKUPS[table], "", Infinity) as Records[T][];
  }

  findBlocked<T extends "triggers" | "fires">(table: T, reason: BlockReason, limit: number): Records[T][] {
    return this.#readLookup(BLOCKED_LOOKUPS[table], encodeBlockReason(reason), limit) as Records[T][];
  }

  findDue<T extends QueueTable>(queue: QueueKey<T>, limit: number): Records[T][] {
    if (limit <= 0) return [];
    this.#isClaim ||= queue.table !== "outbox";
    const job =
      queue.job === undefined
        ? undefined
        : (this.#cache.requestRow("jobs", queue.job)?.record as JobRecord | undefined);
    const key = encodeQueueKey(queue);
    const cached = this.#cache.queueResults.get(queue.table)?.get(key);
    // Past the read budget every record seems to be deleted, so the claim asks for more than it can use. Locking
    // those rows would keep other nodes from claiming them.
    const resultSet = cached && this.#readBudget < 0 ? cached : this.#cache.requestQueue(queue.table, key, limit);
    const isOrdered = queue.table === "fires" && job?.definition.policy?.overlap === "wait";
    if (isOrdered && this.#hasSkippedHead(key, resultSet ?? cached)) return [];
    return this.#readResultSet(resultSet ?? cached, limit) as Records[T][];
  }

  findByTime<T extends TimeIndexedTable>(table: T, until: number, limit: number): Records[T][] {
    if (limit <= 0) return [];
    this.#isClaim ||= table === "unblockRequests";
    // `now` is only an estimate in the first run, so the request refers to the transaction's time instead.
    const request = { kind: "time", table, until: until === this.now ? undefined : until, limit } as const;
    return this.#readResultSet(this.#cache.requestByTime(request), limit) as Records[T][];
  }

  /** Whether an earlier fire is missing from `dueFires`, as when another transaction has locked it. */
  #hasSkippedHead(queueKey: string, dueFires: ResultSet | undefined): boolean {
    const first = dueFires?.rows[0]?.record;
    const head = first && this.#cache.requestLookup(QUEUED_FIRES_LOOKUP, queueKey, 1)?.rows[0]?.record;
    return head !== undefined && compareQueueOrder(head as FireRecord, first as FireRecord) < 0;
  }

  #readLookup(lookup: Lookup, key: string, limit: number): AnyRecord[] {
    const resultSet = this.#cache.requestLookup(lookup, key, limit);
    const records = this.#readResultSet(resultSet, limit);
    if (this.#deferrals) {
      if (records.length < limit) this.#deferrals.checkRead(lookup.name, key);
      for (const row of resultSet?.rows.slice(0, limit) ?? [])
        this.#deferrals.checkRead(getUpdateScope(lookup.table), getLockKey(row));
    }
    return records;
  }

  #readResultSet(resultSet: ResultSet | undefined, limit: number): AnyRecord[] {
    if (!resultSet) {
      this.#handleMiss();
      return [];
    }
    if (resultSet.rows.length < limit) resultSet.exhaustedInRun = this.#run;
    return resultSet.rows.slice(0, limit).map((row) => {
      row.readInRun = this.#run;
      return row.record as AnyRecord;
    });
  }

  #handleMiss(): void {
    const cache = this.#cache;
    if (!this.#isClaim || cache.missCount === this.#lastMissCount) return;
    if (this.#readBudget === Infinity) {
      requestPauses(cache);
      requestClaimInputs(cache);
    }
    // A miss that read-ahead did not predict renews the budget, since more of its kind may follow. The budget also
    // grows with each run, which bounds the number of runs.
    this.#lastMissCount = cache.missCount;
    this.#readBudget = CLAIM_READ_BUDGET * 4 ** (this.#run - 1);
  }
}
