// Decides the order in which due records get slots: higher priority first and, within one priority, the job that has
// the fewest running fires. So no job's backlog keeps another job from starting.
import type { FireRecord } from "../../model/records.ts";
import { compareQueueOrder, getRecordJob } from "../../model/tables.ts";
import type { DueQueue, StoreView } from "../../store/store.ts";
import type { Blockable } from "../blocking/limits.ts";
import { computePrefetchCapacity, type PrefetchRequest } from "./prefetch.ts";

/** Slots are shared among jobs, and among the handlers of triggers that have no job. A job id never starts with a slash. */
export const toShareKey = (job: string | undefined, handler: string): string => job ?? `/${handler}`;

export const getShareKey = ({ job, handler }: FireRecord): string => toShareKey(job, handler);

export interface ShareUsage {
  readonly runningCount: number;
  /** Increases with each start in this process; 0 for a job that has not started. */
  readonly lastStartSequence: number;
}

/** `no-slot`: the record stays in its queue. `handled`: it was blocked or skipped. */
export type TakeResult = "started" | "handled" | "no-slot";

/** Reads one queue, and fetches a longer prefix of it when it runs out. */
class QueueCursor {
  readonly #fetch: ((limit: number) => Blockable[]) | undefined;
  #records: Blockable[];
  #limit: number;
  #index = 0;

  constructor(source: Blockable[] | ((limit: number) => Blockable[]), limit = Infinity) {
    this.#fetch = Array.isArray(source) ? undefined : source;
    this.#records = Array.isArray(source) ? source : source(limit);
    this.#limit = limit;
  }

  /** Fetches up to `fetchCount` more records if all are consumed and the queue may have more. */
  peek(fetchCount: number): Blockable | undefined {
    if (this.#index === this.#limit && this.#fetch && fetchCount > 0) {
      this.#limit += fetchCount;
      this.#records = this.#fetch(this.#limit);
    }
    return this.#records[this.#index];
  }

  advance(): void {
    this.#index++;
  }
}

/** The due records of one job at one priority. */
interface Share {
  readonly key: string;
  readonly priority: number;
  readonly usage: { runningCount: number; readonly lastStartSequence: number };
  readonly dueAt: number;
  readonly cursors: QueueCursor[];
  /** False once it was refused a slot. Its fetched records may still be skipped or blocked. */
  canStart: boolean;
  lastStarted?: Blockable;
  /** The record that was refused a slot. */
  refused?: Blockable | undefined;
}

function shiftRecord({ cursors }: Share, fetchCount: number): Blockable | undefined {
  let next: QueueCursor | undefined;
  let record: Blockable | undefined;
  for (const cursor of cursors) {
    const head = cursor.peek(fetchCount);
    if (!head || (record && compareQueueOrder(head, record) >= 0)) continue;
    next = cursor;
    record = head;
  }
  next?.advance();
  return record;
}

type Rank = Pick<Share, "priority" | "usage" | "dueAt">;

const compareRanks = (a: Rank, b: Rank): number =>
  b.priority - a.priority ||
  a.usage.runningCount - b.usage.runningCount ||
  a.usage.lastStartSequence - b.usage.lastStartSequence ||
  a.dueAt - b.dueAt;

export interface FairShareRequest extends PrefetchRequest {
  readonly queues: readonly DueQueue[];
  /** How many records to fetch at first. */
  readonly pageSize: number;
  getUsage(shareKey: string): ShareUsage;
}

export interface RecordTaker {
  readonly freeSlots: number;
  /** Whether records should be examined after the slots are gone, since an overlap can still be skipped or replaced. */
  readonly examinesWithoutSlot: boolean;
  take(record: Blockable): TakeResult;
  /** Like `take`, without a slot. Called only after the last `take`. */
  prefetch(record: Blockable): TakeResult;
  /** Returns a trigger that this claim has advanced, if it is catching up and so is due again. */
  findIfStillDue(record: Blockable): Blockable | undefined;
}

/** The most records that one claim examines beyond its first pages, as when many are blocked. */
const MAX_EXTRA_RECORDS = 2000;

export class FairShareQueue {
  /** A queue that the poll reported had no record to offer, so another node is claiming it. */
  isContended = false;
  readonly #request: FairShareRequest;
  readonly #shares = new Map<string, Share>();
  readonly #usages = new Map<string, Share["usage"]>();
  #remainingFetches = MAX_EXTRA_RECORDS;
  #handledCount = 0;

  /** Reads the first page of each queue that may get a slot. Queues for which `hasCapacity` is false come last. */
  constructor(view: StoreView, request: FairShareRequest, hasCapacity: (queue: DueQueue) => boolean) {
    this.#request = request;
    const ranked = request.queues
      .map((queue) => ({
        queue,
        priority: queue.priority,
        dueAt: queue.dueAt,
        usage: this.#getUsage(toShareKey(queue.job, queue.handler)),
        isFull: !hasCapacity(queue),
      }))
      .sort((a, b) => Number(a.isFull) - Number(b.isFull) || compareRanks(a, b))
      .slice(0, request.pageSize);
    const limit = Math.ceil(request.pageSize / ranked.length);
    this.#remainingFetches += request.pageSize;
    for (const { queue, isFull } of ranked) {
      const shareKey = toShareKey(queue.job, queue.handler);
      const prefetchCount = Math.min(
        Math.floor(request.maxPrefetchCount / ranked.length),
        computePrefetchCapacity(request, shareKey, limit),
      );
      const cursor = new QueueCursor((count) => view.findDue(queue, count), limit + prefetchCount);
      this.isContended ||= !isFull && cursor.peek(0) === undefined;
      this.#getShare(shareKey, queue.priority, queue.dueAt).cursors.push(cursor);
    }
  }

  /** Adds records that this transaction has made due. */
  addRecords(records: readonly Blockable[]): void {
    const byShare = Map.groupBy(records, (record) =>
      this.#getShare(toShareKey(getRecordJob(record), record.handler), record.priority, record.dueAt as number),
    );
    for (const [share, members] of byShare) share.cursors.push(new QueueCursor(members.sort(compareQueueOrder)));
  }

  /** Offers records to `taker` in rounds, each of which assigns one slot to every job that has the fewest running. */
  distribute(taker: RecordTaker): void {
    const levels = Map.groupBy([...this.#shares.values()].sort(compareRanks), (share) => share.priority);
    for (let shares of levels.values()) {
      while (shares.length > 0 && (taker.freeSlots > 0 || taker.examinesWithoutSlot)) {
        const minRunning = shares.reduce((min, { usage }) => Math.min(min, usage.runningCount), Infinity);
        const shareCount = shares.length;
        shares = shares.filter(
          (share) => share.usage.runningCount > minRunning || this.#startNext(share, taker, shareCount),
        );
      }
    }
  }

  /** Offers `taker` the next fetched records of the jobs that won a slot at the highest priority. Call after `distribute`. */
  prefetch(taker: RecordTaker): void {
    const request = this.#request;
    const topPriority = request.queues.reduce((max, { priority }) => Math.max(max, priority), -Infinity);
    let remainingCount = request.maxPrefetchCount;
    for (const share of this.#shares.values()) {
      if (!share.lastStarted || share.priority < topPriority || (!share.canStart && !share.refused)) continue;
      const count = Math.min(remainingCount, computePrefetchCapacity(request, share.key, share.usage.runningCount));
      for (let index = 0; index < count; index++, remainingCount--) {
        const record =
          (index === 0 && share.refused) || shiftRecord(share, 0) || taker.findIfStillDue(share.lastStarted);
        if (!record || taker.prefetch(record) === "no-slot") break;
      }
    }
  }

  /** Returns false once `share` has no record left. */
  #startNext(share: Share, taker: RecordTaker, shareCount: number): boolean {
    while (taker.freeSlots > 0 || taker.examinesWithoutSlot) {
      // The more records turn out to be blocked, the further each fetch reads.
      const desiredCount = Math.ceil(taker.freeSlots / shareCount) + this.#handledCount;
      const fetchCount = share.canStart && taker.freeSlots > 0 ? Math.min(desiredCount, this.#remainingFetches) : 0;
      const record = shiftRecord(share, fetchCount);
      if (!record) return false;
      this.#remainingFetches--;
      const result = taker.take(record);
      if (result === "started") {
        share.usage.runningCount++;
        share.lastStarted = record;
        return true;
      }
      if (result === "handled") this.#handledCount++;
      else {
        // The records of one job have one policy, so none of the others can be skipped or replaced either.
        if (!taker.examinesWithoutSlot || getRecordJob(record) !== undefined) share.refused = record;
        share.canStart = false;
        if (share.refused) return false;
      }
    }
    return false;
  }

  #getUsage(shareKey: string): Share["usage"] {
    return this.#usages.getOrInsertComputed(shareKey, () => ({ ...this.#request.getUsage(shareKey) }));
  }

  #getShare(shareKey: string, priority: number, dueAt: number): Share {
    return this.#shares.getOrInsertComputed(`${priority} ${shareKey}`, () => ({
      key: shareKey,
      priority,
      usage: this.#getUsage(shareKey),
      dueAt,
      cursors: [],
      canStart: true,
    }));
  }
}
