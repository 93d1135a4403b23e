// Once a minute, a process that serves the dashboard stores the queue depths and run counts of the busiest jobs.
// The samples are extension records in two ring buffers, so their number is fixed and nothing has to purge them.
import { getErrorMessage } from "../../common/errors.ts";
import type { JobStats } from "../../model/info.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";
import { systemClock } from "../../time/clock/clock.ts";
import { HOUR, MINUTE } from "../../time/zone/civil.ts";
import { MONITORING_KIND_PREFIX } from "../../transitions/monitoring/event-log.ts";
import type { AnyScheduler } from "../dependencies.ts";
import {
  countAttempts,
  getJobStatsCache,
  getOldestDueAgeMs,
  type JobStatsSnapshot,
  listBusiestFirst,
} from "./job-stats-cache.ts";
import { getFailureSummaryCache } from "./trigger-failures.ts";

const MAX_SAMPLED_JOBS = 100;
/** The indexes of `fires` that the dashboard reads. */
const QUERIED_INDEXES = ["firesByNode", "firesByTrigger", "runningByJob", "pendingByJob"] as const;
const KIND = `${MONITORING_KIND_PREFIX}queue-samples`;
const BASELINE_ID = `${KIND}/baseline`;
/** The number of intervals that are retained, by their length. */
const RING_LENGTHS = new Map([
  [MINUTE, 60],
  [HOUR, 7 * 24],
]);

// These are tuples, because every record has one for each job.
export type RunTotals = readonly [attempts: number, succeeded: number, failed: number, totalDurationMs: number];
export type JobSample = readonly [maxPending: number, maxAgeMs: number, runs: RunTotals];

interface IntervalRecord {
  readonly from: number;
  /** Omits idle jobs. */
  readonly jobs: readonly (readonly [id: string, sample: JobSample])[];
}

/** The totals at the latest sample. */
export interface Baseline {
  /** When sampling last began. */
  readonly since: number;
  readonly at: number;
  readonly jobs: readonly (readonly [id: string, totals: RunTotals])[];
}

const NO_RUNS: RunTotals = [0, 0, 0, 0];
export const EMPTY_SAMPLE: JobSample = [0, 0, NO_RUNS];

const toRunTotals = (stats: JobStats): RunTotals => [
  countAttempts(stats),
  stats.succeeded,
  stats.failed,
  stats.totalDuration,
];

const combineRuns = (a: RunTotals, b: RunTotals, sign: 1 | -1): RunTotals =>
  a.map((value, index) => Math.max(0, value + sign * (b[index] as number))) as unknown as RunTotals;

export const mergeSamples = (a: JobSample, b: JobSample): JobSample => [
  Math.max(a[0], b[0]),
  Math.max(a[1], b[1]),
  combineRuns(a[2], b[2], 1),
];

/** Returns the queue of job `id` at `now`, and its runs since `baseline`. */
export function computeSample(id: string, stats: JobStats, now: number, baseline: Baseline | undefined): JobSample {
  const totals = toRunTotals(stats);
  // A job is absent from the baseline because it had not run, or because the baseline was full.
  const isNew = baseline !== undefined && baseline.jobs.length < MAX_SAMPLED_JOBS;
  const previous = baseline?.jobs.find(([each]) => each === id)?.[1] ?? (isNew ? NO_RUNS : totals);
  return [stats.pending, getOldestDueAgeMs(stats, now), combineRuns(totals, previous, -1)];
}

function readValue<T>(view: RecordView, id: string): T | undefined {
  const record = view.get("extensionRecords", id);
  return record && JSON.parse(record.value);
}

const writeValue = (changeSet: ChangeSet, id: string, value: Baseline | IntervalRecord): void =>
  changeSet.put("extensionRecords", { id, kind: KIND, value: JSON.stringify(value) });

const toIntervalId = (from: number, intervalMs: number): string =>
  `${KIND}/${intervalMs}/${(from / intervalMs) % (RING_LENGTHS.get(intervalMs) as number)}`;

export const readBaseline = (view: RecordView): Baseline | undefined => readValue(view, BASELINE_ID);

/** `intervalMs` is a minute or an hour, and `from` a multiple of it. */
export function readSamples(view: RecordView, from: number, intervalMs: number): Map<string, JobSample> {
  const record = readValue<IntervalRecord>(view, toIntervalId(from, intervalMs));
  return new Map(record?.from === from ? record.jobs : []);
}

/** Adds `jobs` to the intervals that contain the minute before `at`, unless another node has. */
function storeSamples(changeSet: ChangeSet, jobs: [string, JobStats][], at: number, isFirst: boolean): void {
  const stored = readBaseline(changeSet);
  if (stored?.at === at) return;
  // The runs of a period in which nothing was sampled must not all be attributed to this minute.
  const baseline = isFirst && stored?.at !== at - MINUTE ? undefined : stored;
  const samples = jobs
    .map(([id, stats]) => [id, computeSample(id, stats, at, baseline)] as const)
    .filter(([, [pending, , [attempts]]]) => pending + attempts > 0);
  if (baseline && samples.length === 0) return;
  const totals = jobs.map(([id, stats]) => [id, toRunTotals(stats)] as const);
  writeValue(changeSet, BASELINE_ID, { since: baseline?.since ?? at, at, jobs: totals });
  for (const intervalMs of samples.length > 0 ? RING_LENGTHS.keys() : []) {
    const from = Math.floor((at - MINUTE) / intervalMs) * intervalMs;
    const merged = readSamples(changeSet, from, intervalMs);
    for (const [id, sample] of samples) merged.set(id, mergeSamples(merged.get(id) ?? EMPTY_SAMPLE, sample));
    writeValue(changeSet, toIntervalId(from, intervalMs), { from, jobs: [...merged] });
  }
}

const selectJobs = (snapshot: JobStatsSnapshot): [string, JobStats][] =>
  listBusiestFirst(snapshot)
    .filter(([, stats]) => stats.job)
    .slice(0, MAX_SAMPLED_JOBS);

const sampledSchedulers = new WeakSet<AnyScheduler>();

/** Samples until `scheduler` closes. It does not keep the process alive. */
export function startSampling(scheduler: AnyScheduler): void {
  if (sampledSchedulers.has(scheduler)) return;
  sampledSchedulers.add(scheduler);
  const { clock, logger } = scheduler;
  const cache = getJobStatsCache(scheduler);
  const logError = (error: unknown): void =>
    logger.debug({ error: getErrorMessage(error) }, "Could not sample the queues");
  let isFirst = true;
  const takeSample = async (): Promise<void> => {
    if (scheduler.state === "closing" || scheduler.state === "closed") return;
    const activity = clock.beginActivity("run");
    try {
      const at = Math.round(clock.now() / MINUTE) * MINUTE;
      const jobs = selectJobs(await cache.refresh());
      await scheduler.runTransition((changeSet) => storeSamples(changeSet, jobs, at, isFirst));
      isFirst = false;
      await scheduler.store.prepareIndexes?.(QUERIED_INDEXES);
    } catch (error) {
      isFirst = true;
      logError(error);
    }
    scheduleSample();
    activity.end();
  };
  const scheduleSample = (): void => {
    const delayMs = MINUTE - (clock.now() % MINUTE);
    if (clock === systemClock) setTimeout(takeSample, delayMs).unref();
    else clock.setTimer(delayMs, takeSample);
  };
  scheduleSample();
  // With a large backlog, the first request would otherwise wait for several scans.
  if (clock === systemClock)
    Promise.all([
      cache.refresh(),
      getFailureSummaryCache(scheduler).refresh(),
      scheduler.store.prepareIndexes?.(QUERIED_INDEXES),
    ]).catch(logError);
}
