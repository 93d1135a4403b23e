import { setImmediate } from "node:timers/promises";
import { forEachYielding, runToCompletion } from "../../lib/common/iteration.ts";
import type { BlockReason } from "../../lib/model/block-reason.ts";
import type { FinishedFireRecord, FireRecord } from "../../lib/model/records.ts";
import {
  INDEXES,
  type IndexDefinition,
  type Indexed,
  type IndexName,
  QUEUE_TABLES,
  type QueueTable,
  type Records,
  TABLES,
  type Table,
  TIME_INDEXES,
  type TimeIndexedTable,
} from "../../lib/model/tables.ts";
import { RecordIndex } from "../../lib/store/record-index.ts";
import { estimateFireBytes } from "../../lib/store/retention.ts";
import type { PollResult, StoreCounts, StoreView } from "../../lib/store/store.ts";
import { type DueQueue, MAX_POLLED_QUEUES, type QueueKey } from "../../lib/store/store.ts";
import type { BulkInsert, BulkWriteSet } from "./bulk-insert.ts";
import { HistoryLog } from "./history-log.ts";
import { IdOrder } from "./id-order.ts";
import { Queues } from "./queues.ts";
import { TimeIndex } from "./time-index.ts";

type AnyRecord = Records[Table];

interface SecondaryIndex {
  replace(before: AnyRecord | undefined, after: AnyRecord | undefined): void;
}

export interface WriteObserver {
  onWrite(table: Table, id: string, before: AnyRecord | undefined, after: AnyRecord | undefined): void;
  /** Called in place of `onWrite` for the records of a `BulkInsert`. */
  onBulkInsert(): void;
}

const MOVED_RECORDS_PER_YIELD = 500;

/** Building an index of a smaller table blocks the event loop for only a few milliseconds. */
const MIN_LARGE_TABLE_SIZE = 50_000;

function createTableMap<V>(create: () => V): Record<Table, V> {
  return Object.fromEntries(TABLES.map((table) => [table, create()])) as Record<Table, V>;
}

/** Every record in memory, with its secondary indexes. It also serves as the `StoreView`. */
export class Tables implements StoreView {
  now = 0;
  readonly records = createTableMap(() => new Map()) as { readonly [T in Table]: Map<string, Records[T]> };
  readonly history: HistoryLog;
  /** Defined while `records` and the queues lack some records of a `BulkInsert`. It resolves once they have them all. */
  bulkInsertEnd: Promise<void> | undefined;
  #bulkInsert: BulkInsert | undefined;
  #observers: WriteObserver[] | undefined;
  readonly #queues: { readonly [T in QueueTable]: Queues<T> } = {
    triggers: new Queues("triggers"),
    fires: new Queues("fires"),
    outbox: new Queues("outbox"),
  };
  readonly #secondaryIndexes = createTableMap<SecondaryIndex[]>(() => []);
  readonly #namedIndexes = new Map<IndexName, RecordIndex<AnyRecord>>();
  /** For each index that is being built, the records that it has yet to visit. */
  readonly #unindexedRecords = new Map<IndexName, Iterable<AnyRecord>>();
  readonly #idOrders = new Map<Table, IdOrder>();
  #runningCount = 0;
  readonly #abortRequests = new RecordIndex<FireRecord>((fire) => fire.abort && fire.node);
  readonly #timeIndexes = new Map<TimeIndexedTable, TimeIndex>();
  #completedFireBytes = 0;

  constructor(keepHistory: number) {
    this.history = new HistoryLog(keepHistory);
    // Building an index on first use would stall a large store. Most schedules never query the indexes of `fires`.
    for (const name of Object.keys(INDEXES) as IndexName[]) if (INDEXES[name].table !== "fires") this.#getIndex(name);
    const indexes = this.#secondaryIndexes;
    for (const table of QUEUE_TABLES) indexes[table].push(this.#queues[table]);
    for (const [table, field] of Object.entries(TIME_INDEXES) as [TimeIndexedTable, "purgeAt" | "dueAt"][]) {
      indexes[table].push(this.#timeIndexes.getOrInsert(table, new TimeIndex(field)));
    }
    indexes.fires.push(this.#abortRequests, {
      replace: (before?: FireRecord, after?: FireRecord) => {
        this.#runningCount += Number(after?.node !== undefined) - Number(before?.node !== undefined);
      },
    });
    indexes.completedFires.push({
      replace: (before?: FinishedFireRecord, after?: FinishedFireRecord) => {
        this.#completedFireBytes += (after ? estimateFireBytes(after) : 0) - (before ? estimateFireBytes(before) : 0);
      },
    });
  }

  apply({ bulkInsert, tables, purgedKeys, history }: BulkWriteSet): void {
    if (bulkInsert) this.startBulkInsert(bulkInsert);
    for (const table in tables) {
      tables[table as Table]?.forEach((record, id) => {
        this.write(table as Table, id, record);
      });
    }
    for (const retentionKey of purgedKeys) this.history.deleteByKey(retentionKey);
    for (const entry of history) this.history.add(entry);
  }

  /** `undefined` deletes. Returns the previous record. */
  write<T extends Table>(table: T, id: string, record: Records[T] | undefined): Records[T] | undefined {
    if (this.#bulkInsert) this.#moveFromBulkInsert(table, id);
    const before = this.#replaceRecord(table, id, record);
    if (this.#observers) for (const observer of this.#observers) observer.onWrite(table, id, before, record);
    return before;
  }

  observeWrites(observer: WriteObserver): Disposable {
    this.#observers = [...(this.#observers ?? []), observer];
    return {
      [Symbol.dispose]: () => {
        const others = this.#observers?.filter((other) => other !== observer);
        this.#observers = others?.length ? others : undefined;
      },
    };
  }

  /** Adds the records in constant time. None of them may exist, and `bulkInsertEnd` must be undefined. */
  startBulkInsert(bulkInsert: BulkInsert): void {
    this.#bulkInsert = bulkInsert;
    for (const observer of this.#observers ?? []) observer.onBulkInsert();
    this.bulkInsertEnd = this.#moveAllFromBulkInsert(bulkInsert);
  }

  /** Makes new tables build their queues and named indexes on first use. A short-lived reader needs few of them. */
  deferIndexes(): void {
    const deferred = new Set<SecondaryIndex>([...this.#namedIndexes.values(), ...Object.values(this.#queues)]);
    for (const table of TABLES) {
      this.#secondaryIndexes[table] = this.#secondaryIndexes[table].filter((index) => !deferred.has(index));
    }
    this.#namedIndexes.clear();
  }

  /** Adds a record to new tables, much faster than `write`. No other method may be called until `indexLoadedRecords`. */
  load<T extends Table>(table: T, record: Records[T]): void {
    (this.records[table] as Map<string, Records[T]>).set(record.id, record);
  }

  async indexLoadedRecords(): Promise<void> {
    for (const table of TABLES) {
      if (this.records[table].size === 0) continue;
      for (const index of this.#secondaryIndexes[table]) {
        const records: Iterable<AnyRecord> = this.records[table].values();
        if (index instanceof Queues) for (const _ of index.load(records as Iterable<never>)) await setImmediate();
        else await forEachYielding(records, (record) => index.replace(undefined, record));
      }
    }
  }

  get<T extends Table>(table: T, id: string): Records[T] | undefined {
    return this.records[table].get(id) ?? (this.#bulkInsert?.get(table, id) as Records[T] | undefined);
  }

  find<I extends IndexName>(index: I, key: string, limit = Number.POSITIVE_INFINITY): Indexed<I>[] {
    const records = this.records[INDEXES[index].table];
    // An index that has been built costs every later write, so an empty table does not justify one.
    const found = records.size === 0 ? [] : this.#getIndex(index).find(key, records, limit);
    return (
      this.#bulkInsert ? found.concat(this.#bulkInsert.find(index, key, limit - found.length)) : found
    ) as Indexed<I>[];
  }

  /** Like `find`, but lazy. The tables may change during the iteration. */
  *iterateIndex<I extends IndexName>(index: I, key: string): Iterable<Indexed<I>> {
    for (const id of this.#getIndex(index).getIds(key)) {
      const record = this.get(INDEXES[index].table, id);
      if (record) yield record as Indexed<I>;
    }
  }

  /** Returns the ids under `key`, or without it under all keys. The tables may change during the iteration. */
  getIndexedIds(name: IndexName, key?: string): Iterable<string> {
    const index = this.#getIndex(name);
    return key === undefined ? Iterator.from(index.getKeys()).flatMap((each) => index.getIds(each)) : index.getIds(key);
  }

  /** Builds those of `names` whose table is large without blocking the event loop, as their first use would. */
  async prepareIndexes(names: readonly IndexName[]): Promise<void> {
    for (const name of names) {
      if (this.records[INDEXES[name].table].size < MIN_LARGE_TABLE_SIZE) continue;
      const index = this.#namedIndexes.get(name) ?? this.#createIndex(name);
      await forEachYielding(this.#unindexedRecords.get(name) ?? [], (record) => index.replace(undefined, record));
      this.#unindexedRecords.delete(name);
    }
  }

  getAll<T extends Table>(table: T): Records[T][] {
    const records = [...this.records[table].values()];
    return this.#bulkInsert ? records.concat([...this.#bulkInsert.getAll(table)] as Records[T][]) : records;
  }

  findDue<T extends QueueTable>(queue: QueueKey<T>, limit: number): Records[T][] {
    return this.getQueues(queue.table).findDue(queue, this.now, limit);
  }

  findBlocked<T extends QueueTable>(table: T, reason: BlockReason, limit: number): Records[T][] {
    return this.getQueues(table).findBlocked(reason, limit);
  }

  findByTime<T extends TimeIndexedTable>(table: T, until: number, limit: number): Records[T][] {
    return this.#timeIndexes.get(table)?.take(until, limit) as Records[T][];
  }

  poll(node: string, handlers: ReadonlySet<string>): PollResult {
    const { now } = this;
    const dueQueues: DueQueue[] = [];
    const unhandledQueues: DueQueue[] = [];
    let nextDueAt = Infinity;
    for (const table of ["triggers", "fires"] as const) {
      const { due, future } = this.getQueues(table).partitionByDueTime(now);
      const maxLength = dueQueues.length + MAX_POLLED_QUEUES;
      for (const { handler, job, priority, dueAt } of due) {
        const isHandled = handlers.has(handler);
        if (isHandled || unhandledQueues.length < MAX_POLLED_QUEUES)
          (isHandled ? dueQueues : unhandledQueues).push({ table, handler, job, priority, dueAt });
        if (dueQueues.length === maxLength) break;
      }
      nextDueAt = Math.min(nextDueAt, future.first?.dueAt ?? Infinity);
    }
    const earliestTimes: { [T in TimeIndexedTable]?: number } = {};
    for (const [table, { earliest }] of this.#timeIndexes) if (earliest !== undefined) earliestTimes[table] = earliest;
    const nextOutboxDue = new Map<string, number>();
    const outbox = this.getQueues("outbox").partitionByDueTime(now);
    if (this.records.outbox.size > 0)
      for (const { handler, dueAt } of [...outbox.due, ...outbox.future]) nextOutboxDue.set(handler, dueAt);
    return {
      now,
      dueQueues: dueQueues.sort((a, b) => b.priority - a.priority || a.dueAt - b.dueAt).slice(0, MAX_POLLED_QUEUES),
      unhandledQueues,
      nextDueAt: nextDueAt === Infinity ? undefined : nextDueAt,
      nextOutboxDue,
      earliestTimes,
      completedFireBytes: this.#completedFireBytes,
      abortRequests: this.#abortRequests.find(node, this.records.fires, Number.POSITIVE_INFINITY),
    };
  }

  getCounts(): StoreCounts {
    const { jobs, triggers, removed, fires, calendars } = this.records;
    const running = this.#runningCount;
    return {
      jobs: jobs.size + (this.#bulkInsert?.countRemaining("jobs") ?? 0),
      active: triggers.size + (this.#bulkInsert?.countRemaining("triggers") ?? 0),
      removed: removed.size,
      running,
      pending: fires.size - running,
      calendars: calendars.size,
    };
  }

  getQueues<T extends QueueTable>(table: T): Queues<T> {
    const queues: Queues<T> = this.#queues[table];
    if (!this.#secondaryIndexes[table].includes(queues)) {
      runToCompletion(queues.load(this.getAll(table)));
      this.#secondaryIndexes[table].push(queues);
    }
    return queues;
  }

  /** Built when a table is first paged through, and maintained from then on. */
  getIdOrder(table: Table): IdOrder {
    let order = this.#idOrders.get(table);
    if (!order) {
      order = new IdOrder(this.records[table]);
      this.#idOrders.set(table, order);
      this.#secondaryIndexes[table].push(order);
    }
    return order;
  }

  #replaceRecord<T extends Table>(table: T, id: string, record: Records[T] | undefined): Records[T] | undefined {
    const records = this.records[table] as Map<string, Records[T]>;
    const before = records.get(id);
    if (record) records.set(id, record);
    else records.delete(id);
    for (const index of this.#secondaryIndexes[table]) index.replace(before, record);
    return before;
  }

  #moveFromBulkInsert(table: Table, id: string): void {
    const record = this.#bulkInsert?.take(table, id);
    if (record) this.#replaceRecord(table, id, record);
  }

  async #moveAllFromBulkInsert({ allRecords }: BulkInsert): Promise<void> {
    for (const [table, records] of allRecords) {
      for (const [index, { id }] of records.entries()) {
        if (index % MOVED_RECORDS_PER_YIELD === 0) {
          await setImmediate();
          // Otherwise the next poll would position all the new queues at once.
          this.#queues.triggers.partitionByDueTime(this.now);
        }
        this.#moveFromBulkInsert(table, id);
      }
    }
    await setImmediate();
    this.#bulkInsert = this.bulkInsertEnd = undefined;
  }

  #getIndex(name: IndexName): RecordIndex<AnyRecord> {
    const index = this.#namedIndexes.get(name) ?? this.#createIndex(name);
    if (this.#unindexedRecords.size > 0) {
      for (const record of this.#unindexedRecords.get(name) ?? []) index.replace(undefined, record);
      this.#unindexedRecords.delete(name);
    }
    return index;
  }

  #createIndex(name: IndexName): RecordIndex<AnyRecord> {
    const { table, key } = INDEXES[name] as IndexDefinition<Table>;
    const index = new RecordIndex(key);
    this.#namedIndexes.set(name, index);
    this.#secondaryIndexes[table].push(index);
    this.#unindexedRecords.set(name, this.records[table].values());
    return index;
  }
}
