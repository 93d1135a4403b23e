import type { HistoryRecord } from "../../lib/model/records.ts";
import {
  type BucketUsage,
  estimateEntryBytes,
  getHistoryBudgetBytes,
  getHistoryClass,
  getHistoryOwner,
  getMaxBucketLength,
  getRetentionKey,
  type HistoryClass,
  MAX_HISTORY_AGE_MS,
  planHistoryTrim,
} from "../../lib/store/retention.ts";
import { DAY } from "../../lib/time/zone/civil.ts";

/** The entries of one retention key and class, oldest first. */
type Bucket = HistoryRecord[];

/** The history that `store/retention.ts` retains, in the order in which it was written. */
export class HistoryLog {
  readonly #keepHistory: number;
  readonly #budgetBytes: number;
  readonly #byRetentionKey = new Map<string, Record<HistoryClass, Bucket | undefined>>();
  /** Only for the buckets that have had more than one entry, since the others cannot be trimmed. */
  readonly #usages = new Map<Bucket, { entries: Bucket } & Omit<BucketUsage, "bytes"> & { bytes: number }>();
  #totalBytes = 0;
  #lastAgeCheck = 0;
  #sequences: number[] = [];
  /** Parallel to `#sequences`, with undefined where an entry was deleted. */
  #entries: (HistoryRecord | undefined)[] = [];
  #deletedCount = 0;
  #lastSequence = 0;

  constructor(keepHistory: number) {
    this.#keepHistory = keepHistory;
    this.#budgetBytes = getHistoryBudgetBytes(keepHistory);
  }

  get size(): number {
    return this.#entries.length - this.#deletedCount;
  }

  get lastSequence(): number {
    return this.#lastSequence;
  }

  /** Prevents the sequences of deleted entries from being reused. */
  continueAfter(sequence: number): void {
    this.#lastSequence = Math.max(sequence, this.#lastSequence);
  }

  /** A loaded entry keeps its sequence; a new entry is assigned the next. */
  add(entry: HistoryRecord): void {
    entry.sequence = this.#lastSequence = Math.max(entry.sequence, this.#lastSequence + 1);
    this.#sequences.push(entry.sequence);
    this.#entries.push(entry);
    const retentionKey = getRetentionKey(entry);
    const buckets = this.#byRetentionKey.getOrInsertComputed(retentionKey, createBuckets);
    const historyClass = getHistoryClass(entry.outcome);
    const bucket = buckets[historyClass];
    if (!bucket) {
      buckets[historyClass] = [entry];
      return;
    }
    let usage = this.#usages.get(bucket);
    if (!usage) {
      usage = { entries: bucket, owner: getHistoryOwner(entry), historyClass, bytes: 0 };
      this.#usages.set(bucket, usage);
    }
    const bytes = estimateEntryBytes(bucket.at(-1) as HistoryRecord);
    usage.bytes += bytes;
    this.#totalBytes += bytes;
    bucket.push(entry);
    const maxLength = getMaxBucketLength(retentionKey, this.#keepHistory);
    while (bucket.length > maxLength) this.#deleteOldest(usage);
    if (this.#totalBytes > this.#budgetBytes) this.#trimToBudget();
    if (Math.abs(entry.at - this.#lastAgeCheck) > DAY) this.#trimByAge(entry.at);
  }

  deleteByKey(retentionKey: string): void {
    for (const bucket of Object.values(this.#byRetentionKey.get(retentionKey) ?? {})) {
      if (!bucket) continue;
      for (const entry of bucket) this.#deleteEntry(entry);
      this.#totalBytes -= this.#usages.get(bucket)?.bytes ?? 0;
      this.#usages.delete(bucket);
    }
    this.#byRetentionKey.delete(retentionKey);
  }

  hasKey(retentionKey: string): boolean {
    return this.#byRetentionKey.has(retentionKey);
  }

  /** Oldest first. With `newestOfClass`, returns at most one entry for each key. */
  findByKeys(retentionKeys: readonly string[], newestOfClass?: HistoryClass): HistoryRecord[] {
    return [...new Set(retentionKeys)]
      .flatMap((key) => this.#byRetentionKey.get(key) ?? [])
      .flatMap((buckets) =>
        newestOfClass
          ? (buckets[newestOfClass]?.at(-1) ?? [])
          : Object.values(buckets).flatMap((bucket) => bucket ?? []),
      )
      .sort((a, b) => a.sequence - b.sequence);
  }

  /** Returns a copy, oldest first, with undefined for deleted entries. Both bounds are exclusive. */
  getRange(after = 0, before = Number.POSITIVE_INFINITY): (HistoryRecord | undefined)[] {
    return this.#entries.slice(this.#findIndex(after + 1), this.#findIndex(before));
  }

  #trimToBudget(): void {
    for (const [usage, maxBytes] of planHistoryTrim(this.#usages.values(), this.#budgetBytes)) {
      while (usage.bytes > maxBytes) this.#deleteOldest(usage);
    }
  }

  #trimByAge(now: number): void {
    this.#lastAgeCheck = now;
    for (const usage of this.#usages.values()) {
      const { entries, historyClass } = usage;
      while (entries.length > 1 && (entries[0] as HistoryRecord).at < now - MAX_HISTORY_AGE_MS[historyClass])
        this.#deleteOldest(usage);
    }
  }

  #deleteOldest(usage: { entries: Bucket; bytes: number }): void {
    const entry = usage.entries.shift() as HistoryRecord;
    const bytes = estimateEntryBytes(entry);
    usage.bytes -= bytes;
    this.#totalBytes -= bytes;
    this.#deleteEntry(entry);
  }

  #deleteEntry(entry: HistoryRecord): void {
    this.#entries[this.#findIndex(entry.sequence)] = undefined;
    if (++this.#deletedCount * 2 < this.#entries.length) return;
    const entries = this.#entries;
    this.#sequences = this.#sequences.filter((_, index) => entries[index] !== undefined);
    this.#entries = entries.filter((each) => each !== undefined);
    this.#deletedCount = 0;
  }

  #findIndex(sequence: number): number {
    let low = 0;
    for (let high = this.#sequences.length; low < high;) {
      const middle = (low + high) >>> 1;
      if ((this.#sequences[middle] as number) < sequence) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}

function createBuckets(): Record<HistoryClass, Bucket | undefined> {
  return { succeeded: undefined, skipped: undefined, failed: undefined };
}
