// Reads how much of a limit is in use.
import type { FireRecord, RateLimitRecord } from "../../model/records.ts";
import { SUSPECT_CRASH_COUNT } from "../../model/tables.ts";
import type { RecordView } from "../../store/store.ts";
import type { Limit } from "./limits.ts";

export type LimitView = Pick<RecordView, "now" | "get" | "find">;
type Starts = RateLimitRecord["starts"];

const RUNNING_INDEXES = {
  "job-running": "runningByJob",
  "trigger-running": "runningByTrigger",
  "concurrency-limit": "runningByConcurrencyKey",
  "crash-isolation": "runningSuspects",
} as const;

const FIRST_ISOLATION_MS = 60_000;
const ISOLATION_FACTOR = 4;
/** Beyond this, the closest entries of a start log are merged into the later one, which never permits an extra start. */
const MAX_START_LOG_LENGTH = 64;

/** A suspect that survives this long stops blocking the others, so long innocent runs are not serialised. */
export function getIsolationEnd({ startedAt = 0, crashCount = 0 }: FireRecord): number {
  return startedAt + FIRST_ISOLATION_MS * ISOLATION_FACTOR ** (crashCount - SUSPECT_CRASH_COUNT);
}

/** Returns the running fires that count against a limit other than a rate limit. */
export function findRunningFires(view: LimitView, { reason: { kind, key } }: Limit): FireRecord[] {
  const fires = view.find(RUNNING_INDEXES[kind as keyof typeof RUNNING_INDEXES], key);
  return kind === "crash-isolation" ? fires.filter((fire) => getIsolationEnd(fire) > view.now) : fires;
}

/** Returns the starts within a rate limit's window. One in the future, after the clock was set back, counts as now. */
export function getRecentStarts(view: LimitView, { reason, per = 0 }: Limit): Starts {
  const starts = view.get("rateLimits", reason.key)?.starts ?? [];
  return starts.filter(([time]) => time > view.now - per).map(([time, count]) => [Math.min(time, view.now), count]);
}

export const sumStarts = (starts: Starts): number => starts.reduce((sum, [, count]) => sum + count, 0);

export function countUsage(view: LimitView, limit: Limit): number {
  return limit.per === undefined ? findRunningFires(view, limit).length : sumStarts(getRecentStarts(view, limit));
}

export function appendStarts(starts: Starts, time: number, count: number): Starts {
  const log = count > 0 ? [...starts, [time, count] as const] : [...starts];
  const gaps = log.slice(1).map(([next], index) => next - (log[index]?.[0] ?? 0));
  const minGap = Math.min(...gaps);
  if (minGap > 0 && log.length <= MAX_START_LOG_LENGTH) return log;
  const index = gaps.indexOf(minGap);
  const pair = log.slice(index, index + 2);
  return log.toSpliced(index, 2, [pair[1]?.[0] ?? time, sumStarts(pair)]);
}

/** Returns when enough of `starts` will have left the window for one more. */
export function getNextStartTime(starts: Starts, { max, per = 0 }: Limit): number {
  let excess = sumStarts(starts) - max;
  for (const [time, count] of starts) {
    excess -= count;
    if (excess < 0) return time + per;
  }
  return 0;
}
