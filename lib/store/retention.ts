// How much history and how many finished fires a store retains.
//
// History is kept in buckets, one for each retention key and class. A bucket is limited by count and age. All buckets
// share a byte budget, which is divided fairly among jobs, so one job's volume never evicts another's entries. The
// newest entry of a bucket is always retained and is outside the budget.
import { memoize } from "../common/memoize.ts";
import type { FinishedFireRecord, HistoryRecord, Outcome } from "../model/records.ts";
import { DAY, HOUR } from "../time/zone/civil.ts";

export const FAILED_FIRE_RETENTION_MS = 30 * DAY;
export const COMPLETED_FIRE_RETENTION_MS = HOUR;
export const MAX_COMPLETED_FIRE_BYTES = 32 * 1024 * 1024;
export const FIRE_OVERHEAD_BYTES = 400;

export const DEFAULT_KEEP_HISTORY = 100;
const DEFAULT_HISTORY_BUDGET_BYTES = 24 * 1024 * 1024;
const ENTRY_OVERHEAD_BYTES = 200;
const SHARED_KEY_FACTOR = 10;
/** Trimming goes below the budget, so that it is not needed again at once. */
const TRIM_TARGET_RATIO = 0.8;
/** A bucket of failures gets this many shares of its job's budget. */
const FAILURE_WEIGHT = 4;

export type HistoryClass = "succeeded" | "skipped" | "failed";

export const MAX_HISTORY_AGE_MS: Readonly<Record<HistoryClass, number>> = {
  succeeded: 400 * DAY,
  skipped: 400 * DAY,
  failed: 800 * DAY,
};

const countBytes = (text: string | undefined): number => (text === undefined ? 0 : Buffer.byteLength(text));

export function estimateFireBytes({ data, result, errors, progress }: FinishedFireRecord): number {
  return FIRE_OVERHEAD_BYTES + countBytes(data) + countBytes(result) + countBytes(errors) + countBytes(progress);
}

export function estimateEntryBytes({ error, message, detail }: HistoryRecord): number {
  return ENTRY_OVERHEAD_BYTES + countBytes(error) + countBytes(message) + countBytes(detail);
}

export function getHistoryClass(outcome: Outcome): HistoryClass {
  return outcome === "succeeded" || outcome === "skipped" ? outcome : "failed";
}

/** A named trigger's retention key is its id. An id never starts with a slash, so shared keys cannot collide. */
export function getRetentionKey(entry: Pick<HistoryRecord, "retentionKey" | "trigger">): string {
  return entry.retentionKey ?? entry.trigger;
}

const JOB_KEY_PREFIX = "/job/";
const HANDLER_KEY_PREFIX = "/handler/";
/** A job's fires share one string, which saves memory and the time to compare and hash it. */
const MAX_CACHED_KEYS = 1000;

/** The retention key for a durable job's fires that have no named trigger. */
export const getJobRetentionKey: (job: string) => string = memoize(MAX_CACHED_KEYS, (job) => JOB_KEY_PREFIX + job);

/** The retention key for other fires that have no named trigger. */
export const getHandlerRetentionKey = (handler: string): string => HANDLER_KEY_PREFIX + handler;

/** The job or handler whose byte budget and run counts an entry belongs to, as a retention key. */
export function getHistoryOwner({ job, handler }: Pick<HistoryRecord, "job" | "handler">): string {
  return handler === undefined && job !== undefined ? getJobRetentionKey(job) : getHandlerRetentionKey(handler ?? "");
}

export function parseHistoryOwner(owner: string): Pick<HistoryRecord, "job" | "handler"> {
  return owner.startsWith(JOB_KEY_PREFIX)
    ? { job: owner.slice(JOB_KEY_PREFIX.length) }
    : { handler: owner.slice(HANDLER_KEY_PREFIX.length) };
}

/** Returns the maximum number of entries in each bucket of `retentionKey`. */
export function getMaxBucketLength(retentionKey: string, keepHistory: number): number {
  return retentionKey.startsWith("/") ? keepHistory * SHARED_KEY_FACTOR : keepHistory;
}

export function getHistoryBudgetBytes(keepHistory: number): number {
  return DEFAULT_HISTORY_BUDGET_BYTES * Math.max(1, keepHistory / DEFAULT_KEEP_HISTORY);
}

export interface BucketUsage {
  readonly owner: string;
  readonly historyClass: HistoryClass;
  /** The size of all entries but the newest. */
  readonly bytes: number;
}

/** Call when the buckets exceed `budgetBytes` in total. Returns the size to which each oversized bucket must be trimmed. */
export function planHistoryTrim<B extends BucketUsage>(buckets: Iterable<B>, budgetBytes: number): [B, number][] {
  const owners = [...Map.groupBy(buckets, (bucket) => bucket.owner).values()].map((members) => ({
    members,
    bytes: members.reduce((sum, bucket) => sum + bucket.bytes, 0),
  }));
  return divideFairly(owners, budgetBytes * TRIM_TARGET_RATIO, () => 1).flatMap(([{ members }, ownerBytes]) =>
    divideFairly(members, ownerBytes, (bucket) => (bucket.historyClass === "failed" ? FAILURE_WEIGHT : 1)),
  );
}

/** Weighted max-min fair allocation. Returns only the items that get less than they use. */
function divideFairly<T extends { readonly bytes: number }>(
  items: T[],
  totalBytes: number,
  getWeight: (item: T) => number,
): [T, number][] {
  let remainingBytes = totalBytes;
  let remainingWeight = items.reduce((sum, item) => sum + getWeight(item), 0);
  const oversized: [T, number][] = [];
  for (const item of items.sort((a, b) => a.bytes / getWeight(a) - b.bytes / getWeight(b))) {
    const share = (remainingBytes * getWeight(item)) / remainingWeight;
    if (item.bytes > share) oversized.push([item, share]);
    remainingBytes -= Math.min(item.bytes, share);
    remainingWeight -= getWeight(item);
  }
  return oversized;
}
