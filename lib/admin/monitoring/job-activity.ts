// A job's queue and attempts over time. History is exact until it is trimmed, and samples cover a busier job.
import { ATTEMPT_OUTCOMES, type HistoryRecord } from "../../model/records.ts";
import { getHistoryClass, getRetentionKey } from "../../store/retention.ts";
import { HOUR, MINUTE } from "../../time/zone/civil.ts";
import type { AnyScheduler } from "../dependencies.ts";
import { countAttempts, getJobStatsCache, getQueue } from "./job-stats-cache.ts";
import {
  computeSample,
  EMPTY_SAMPLE,
  mergeSamples,
  type RunTotals,
  readBaseline,
  readSamples,
} from "./queue-samples.ts";

const ACTIVITY_RANGES = {
  "1h": { intervalMs: MINUTE, intervalCount: 60 },
  "24h": { intervalMs: HOUR, intervalCount: 24 },
  "7d": { intervalMs: HOUR, intervalCount: 7 * 24 },
};

const MAX_HISTORY_ENTRIES = 3000;

function sumEntries(entries: readonly HistoryRecord[]): RunTotals {
  const countOutcomes = (...outcomes: string[]): number =>
    entries.filter(({ outcome }) => outcomes.includes(outcome)).length;
  const totalDurationMs = entries.reduce((sum, { duration = 0 }) => sum + duration, 0);
  return [entries.length, countOutcomes("succeeded"), countOutcomes("failed", "timed-out"), totalDurationMs];
}

/** Returns the time before which `entries`, which are newest first, may lack some of the job's `attemptCount` attempts. */
function findHistoryStart(entries: readonly HistoryRecord[], attemptCount: number): number {
  if (entries.length >= attemptCount) return -Infinity;
  const buckets = Map.groupBy(entries, (entry) => `${getHistoryClass(entry.outcome)} ${getRetentionKey(entry)}`);
  // The longest bucket is the first to be trimmed.
  const [longest] = [...buckets.values()].sort((a, b) => b.length - a.length);
  return longest?.at(-1)?.at ?? -Infinity;
}

export async function computeJobActivity(scheduler: AnyScheduler, job: string, range: keyof typeof ACTIVITY_RANGES) {
  const { store, clock } = scheduler;
  const { intervalMs, intervalCount } = ACTIVITY_RANGES[range];
  const toIntervalStart = (time: number): number => Math.floor(time / intervalMs) * intervalMs;
  const lastStart = toIntervalStart(clock.now());
  const firstStart = lastStart - (intervalCount - 1) * intervalMs;
  const starts = Array.from({ length: intervalCount }, (_, index) => firstStart + index * intervalMs);
  const [snapshot, entries, { baseline, samples }] = await Promise.all([
    getJobStatsCache(scheduler).read(),
    store.listHistory({ job, outcomes: ATTEMPT_OUTCOMES, limit: MAX_HISTORY_ENTRIES }),
    store.read((view) => ({
      baseline: readBaseline(view),
      samples: starts.map((from) => readSamples(view, from, intervalMs).get(job) ?? EMPTY_SAMPLE),
    })),
  ]);
  const stats = snapshot.statsById.get(job);
  const currentSample = stats ? computeSample(job, stats, snapshot.at, baseline) : EMPTY_SAMPLE;
  samples.push(mergeSamples(samples.pop() ?? EMPTY_SAMPLE, currentSample));
  const historyStart = findHistoryStart(entries, stats ? countAttempts(stats) : 0);
  const entriesByStart = Map.groupBy(entries, (entry) => toIntervalStart(entry.at));
  const items = starts.map((from, index) => {
    const [maxPending, maxAge, sampledRuns] = samples[index] ?? EMPTY_SAMPLE;
    const retainedRuns = sumEntries(entriesByStart.get(from) ?? []);
    const isTrimmed = from <= historyStart && sampledRuns[0] > retainedRuns[0];
    const [attempts, succeeded, failed, totalDurationMs] = isTrimmed ? sampledRuns : retainedRuns;
    return {
      from: new Date(from),
      maxPending,
      maxAge,
      succeeded,
      failed,
      meanDuration: totalDurationMs / (attempts || 1),
    };
  });
  const sampledSince = baseline?.jobs.some(([id]) => id === job) ? baseline.since : Infinity;
  const exactSince = Math.min(historyStart, sampledSince);
  return {
    queue: getQueue(snapshot, job),
    exactSince: exactSince > firstStart ? new Date(exactSince) : undefined,
    items,
  };
}
