import type { Resumable } from "../../lib/common/iteration.ts";
import { type BlockReason, toBlockId } from "../../lib/model/block-reason.ts";
import type { QueuedRecord } from "../../lib/model/records.ts";
import { compareIds, compareQueueOrder, getRecordJob, type QueueTable, type Records } from "../../lib/model/tables.ts";
import type { QueueKey } from "../../lib/store/store.ts";
import { SortedList } from "./sorted-list.ts";

/** The records of one `QueueKey`, and its position in the lists of queues. */
export interface Queue<T extends QueueTable> extends QueueKey<T> {
  readonly id: string;
  readonly records: SortedList<Records[T]>;
  /** The first record's `dueAt` when the queue was last positioned. */
  dueAt: number;
  list: SortedList<Queue<T>> | undefined;
}

const LOADED_RECORDS_PER_YIELD = 5000;
const MIN_TYPED_SORT_LENGTH = 100;

const createArray = (): never[] => [];

const toQueueId = (handler: string, job: string | undefined, priority: number): string =>
  `${priority}\0${handler}\0${job ?? ""}`;

type AnyQueue = Pick<Queue<QueueTable>, "id" | "dueAt" | "priority">;

const compareByTime = (a: AnyQueue, b: AnyQueue): number => a.dueAt - b.dueAt || compareIds(a.id, b.id);
const compareByPriority = (a: AnyQueue, b: AnyQueue): number => b.priority - a.priority || compareByTime(a, b);

/** The queues of one table, and its blocked records by reason. A poll costs nothing for queues that are not due. */
export class Queues<T extends QueueTable> {
  readonly #table: T;
  readonly #queues = new Map<string, Queue<T>>();
  readonly #blockedByReason = new Map<string, SortedList<Records[T]>>();
  readonly #futureQueues = new SortedList<Queue<T>>(compareByTime);
  readonly #dueQueues = new SortedList<Queue<T>>(compareByPriority);
  /** Queues whose first record may have changed. They are repositioned by the next poll, not by each write. */
  readonly #dirtyQueues = new Set<Queue<T>>();
  /** Consecutive writes usually go to one queue, and this saves building its id. */
  #lastQueue: Queue<T> | undefined;
  #lastNow = Number.NEGATIVE_INFINITY;

  constructor(table: T) {
    this.#table = table;
  }

  replace(before: Records[T] | undefined, after: Records[T] | undefined): void {
    if (before?.dueAt !== undefined) {
      const list = this.#getList(before);
      list.delete(before);
      if (before.blockedBy && list.first === undefined) this.#blockedByReason.delete(toBlockId(before.blockedBy));
    }
    if (after?.dueAt !== undefined) this.#getList(after).add(after);
  }

  /** Adds the first records, much faster than `replace`. */
  *load(records: Iterable<Records[T]>): Resumable<void> {
    const recordsByList = new Map<SortedList<Records[T]>, Records[T][]>();
    let count = 0;
    for (const record of records) {
      if (record.blockedBy) this.replace(undefined, record);
      else if (record.dueAt !== undefined)
        recordsByList.getOrInsertComputed(this.#getList(record), createArray).push(record);
      if (++count % LOADED_RECORDS_PER_YIELD === 0) yield;
    }
    for (const [list, members] of recordsByList) {
      list.appendSorted(members.length < MIN_TYPED_SORT_LENGTH ? members.sort(compareQueueOrder) : sortQueue(members));
      if (++count % LOADED_RECORDS_PER_YIELD === 0) yield;
    }
  }

  findDue({ handler, job, priority }: QueueKey, now: number, limit: number): Records[T][] {
    const queue = this.#queues.get(toQueueId(handler, job, priority));
    return queue?.records.take(limit, (record) => (record.dueAt as number) <= now) ?? [];
  }

  findBlocked(reason: BlockReason, limit: number): Records[T][] {
    return this.#blockedByReason.get(toBlockId(reason))?.take(limit) ?? [];
  }

  /** Returns the queues that are due by `now`, highest priority first, and the others, earliest first. */
  partitionByDueTime(now: number): { due: SortedList<Queue<T>>; future: SortedList<Queue<T>> } {
    if (now < this.#lastNow) for (const queue of this.#dueQueues) this.#dirtyQueues.add(queue);
    this.#lastNow = now;
    for (const queue of this.#futureQueues) {
      if (queue.dueAt > now) break;
      this.#dirtyQueues.add(queue);
    }
    for (const queue of this.#dirtyQueues) {
      queue.list?.delete(queue);
      const { first } = queue.records;
      if (!first) this.#queues.delete(queue.id);
      else {
        queue.dueAt = first.dueAt as number;
        queue.list = queue.dueAt <= now ? this.#dueQueues : this.#futureQueues;
        queue.list.add(queue);
      }
    }
    if (this.#dirtyQueues.size > 0) this.#dirtyQueues.clear();
    this.#lastQueue = undefined;
    return { due: this.#dueQueues, future: this.#futureQueues };
  }

  /** Returns the `limit` unblocked records that are due soonest. */
  findEarliest(now: number, limit: number): Records[T][] {
    const { due, future } = this.partitionByDueTime(now);
    const queues = [...due, ...future.take(limit)].sort(compareByTime).slice(0, limit);
    const compare = (a: QueuedRecord, b: QueuedRecord): number =>
      (a.dueAt as number) - (b.dueAt as number) || compareQueueOrder(a, b);
    return queues
      .flatMap((queue) => queue.records.take(limit))
      .sort(compare)
      .slice(0, limit);
  }

  #getList(record: Records[T]): SortedList<Records[T]> {
    if (record.blockedBy)
      return this.#blockedByReason.getOrInsertComputed(
        toBlockId(record.blockedBy),
        () => new SortedList<Records[T]>(compareQueueOrder),
      );
    const { handler, priority } = record;
    const job = getRecordJob(record);
    let queue = this.#lastQueue;
    if (queue?.handler !== handler || queue.job !== job || queue.priority !== priority) {
      queue = this.#queues.getOrInsertComputed(toQueueId(handler, job, priority), (id) => ({
        id,
        table: this.#table,
        handler,
        job,
        priority,
        records: new SortedList<Records[T]>(compareQueueOrder),
        dueAt: 0,
        list: undefined,
      }));
      this.#lastQueue = queue;
      this.#dirtyQueues.add(queue);
    }
    return queue.records;
  }
}

/** Sorts the records of one queue. A typed array of times and indexes sorts many times faster than a comparator can. */
function sortQueue<R extends QueuedRecord>(records: readonly R[]): R[] {
  const { length } = records;
  let [earliest, latest] = [Infinity, -Infinity];
  for (const { dueAt = 0 } of records) {
    earliest = Math.min(earliest, dueAt);
    latest = Math.max(latest, dueAt);
  }
  // Each key is a time of reduced precision in its high digits, and an index in its low ones.
  const indexRange = 2 ** Math.ceil(Math.log2(length));
  const scale = Math.min(1, 2 ** 52 / indexRange / (latest - earliest));
  const keys = new Float64Array(length);
  for (let index = 0; index < length; index++) {
    keys[index] = Math.floor(((records[index]?.dueAt as number) - earliest) * scale) * indexRange + index;
  }
  keys.sort();
  const sorted = new Array<R>(length);
  const getTime = (position: number): number => Math.floor((keys[position] as number) / indexRange);
  for (let start = 0, end = 0; start < length; start = end) {
    const time = getTime(start);
    for (; getTime(end) === time; end++) sorted[end] = records[(keys[end] as number) - time * indexRange] as R;
    if (end - start === 1) continue;
    for (const [offset, record] of sorted.slice(start, end).sort(compareQueueOrder).entries())
      sorted[start + offset] = record;
  }
  return sorted;
}
