// The counts that a store derives from the history that it appends. Trimming history does not lower them.
import type { FailureCountRecord, HistoryRecord, RunCountsRecord } from "../model/records.ts";
import { DAY, HOUR } from "../time/zone/civil.ts";
import { getHistoryClass, getHistoryOwner, getRetentionKey } from "./retention.ts";

export const RUN_COUNT_FIELDS = ["succeeded", "failed", "interrupted", "skipped", "totalDuration"] as const;
export type RunCountField = (typeof RUN_COUNT_FIELDS)[number];

type Mutable<T> = { -readonly [K in keyof T]: T[K] };

export function createRunCounts(id: string, getCount: (field: RunCountField) => number): RunCountsRecord {
  return {
    id,
    succeeded: getCount("succeeded"),
    failed: getCount("failed"),
    interrupted: getCount("interrupted"),
    skipped: getCount("skipped"),
    totalDuration: getCount("totalDuration"),
  };
}

const createEmptyRunCounts = (id: string): RunCountsRecord => createRunCounts(id, () => 0);

/** Returns the amounts by which `entries` increase each owner's run counts. */
export function countRuns(entries: readonly HistoryRecord[]): RunCountsRecord[] {
  const byOwner = new Map<string, Mutable<RunCountsRecord>>();
  let previous: HistoryRecord | undefined;
  let counts: Mutable<RunCountsRecord> | undefined;
  for (const entry of entries) {
    // Consecutive entries usually have the same owner, and building its key is the main cost here.
    if (!counts || previous?.job !== entry.job || previous?.handler !== entry.handler)
      counts = byOwner.getOrInsertComputed(getHistoryOwner(entry), createEmptyRunCounts);
    counts[entry.outcome === "timed-out" ? "failed" : entry.outcome] += entry.count ?? 1;
    counts.totalDuration += Math.round(entry.duration ?? 0);
    previous = entry;
  }
  return [...byOwner.values()];
}

const floorToHour = (time: number): number => Math.floor(time / HOUR) * HOUR;

/** Failures are counted by the hour, so the last 24 hours are extended back to the start of an hour. */
export const getFailureWindowStart = (now: number): number => floorToHour(now - DAY);

/** Returns the amounts by which the failures and skips in `entries`, which are oldest first, increase the hourly counts. */
export function countFailures(entries: readonly HistoryRecord[]): FailureCountRecord[] {
  let byId: Map<string, FailureCountRecord> | undefined;
  // An import appends old entries, whose counts would be purged at once.
  const since = getFailureWindowStart(entries.at(-1)?.at ?? 0);
  for (const entry of entries) {
    const historyClass = getHistoryClass(entry.outcome);
    if (historyClass === "succeeded" || entry.at < since) continue;
    const hourStart = floorToHour(entry.at);
    const retentionKey = getRetentionKey(entry);
    const added: FailureCountRecord = {
      id: `${hourStart / HOUR} ${historyClass} ${retentionKey}`,
      historyClass,
      retentionKey,
      // The entry of a trigger that is blocked on a missing handler has `count` 0, and counts as one.
      count: entry.count || 1,
      more: entry.more,
      lastAt: entry.at,
      purgeAt: hourStart + DAY + HOUR,
    };
    byId ??= new Map();
    byId.set(added.id, addFailureCounts(byId.get(added.id), added));
  }
  return byId ? [...byId.values()] : [];
}

export function addFailureCounts(total: FailureCountRecord | undefined, added: FailureCountRecord): FailureCountRecord {
  if (!total) return added;
  return {
    ...added,
    count: total.count + added.count,
    more: total.more ?? added.more,
    lastAt: Math.max(total.lastAt, added.lastAt),
  };
}
