// `jobStats` scans the fires, so the metrics, the dashboard and the sampler share one snapshot of it.
import type { JobStats } from "../../model/info.ts";
import { toId } from "../../model/keys.ts";
import { getHandlerRetentionKey } from "../../store/retention.ts";
import { defineScanCache } from "./scan-cache.ts";

export interface JobStatsSnapshot {
  readonly at: number;
  /** By the id of a job, or the retention key of a handler. */
  readonly statsById: ReadonlyMap<string, JobStats>;
  /** Includes those without a job. */
  readonly failedFireCount: number;
}

export const countAttempts = ({ succeeded, failed, interrupted }: JobStats): number => succeeded + failed + interrupted;

const countActivity = (stats: JobStats): number => countAttempts(stats) + stats.skipped + stats.pending + stats.running;

export const listBusiestFirst = ({ statsById }: JobStatsSnapshot): [id: string, stats: JobStats][] =>
  [...statsById].sort(([, a], [, b]) => countActivity(b) - countActivity(a));

export const getOldestDueAgeMs = ({ earliestDueAt }: JobStats, now: number): number =>
  Math.max(0, now - (earliestDueAt?.getTime() ?? now));

export function getQueue({ at, statsById }: JobStatsSnapshot, job: string) {
  const stats = statsById.get(job);
  const { pending = 0, blocked = 0, running = 0, failedFires = 0 } = stats ?? {};
  return {
    at: new Date(at),
    pending,
    blocked,
    running,
    failedFires,
    oldestDueAge: stats ? getOldestDueAgeMs(stats, at) : 0,
  };
}

const getStatsId = ({ job, handler = "" }: JobStats): string => (job ? toId(job) : getHandlerRetentionKey(handler));

export const getJobStatsCache = defineScanCache(async (scheduler): Promise<Omit<JobStatsSnapshot, "at">> => {
  const [stats, failedFireCount] = await Promise.all([scheduler.jobStats(), scheduler.countFires({ state: "failed" })]);
  return { statsById: new Map(stats.map((each) => [getStatsId(each), each])), failedFireCount };
});
