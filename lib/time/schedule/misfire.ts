import type { Calendar } from "../calendar/calendar.ts";
import { compileExclusions } from "../calendar/exclusions.ts";
import { getDefaultMisfire, type Schedule } from "./schedule.ts";
import { type Anchor, type Span, Timeline } from "./timeline.ts";

export interface MisfireOutcome {
  /** The next fire time. If it is `now` or earlier, it runs immediately. */
  readonly next: number | undefined;
  /** The `anchor` argument, unless the schedule restarts. */
  readonly anchor: Anchor;
  /** The occurrences that will not run. Excludes the latest one if a catch-up run replaces it. */
  readonly missed: Span | undefined;
}

type MisfireAction = "ignore" | "do-nothing" | "fire-once-now" | "now-with-existing-count" | "now-with-remaining-count";

/** Several of Quartz's instructions are equivalent, or depend on `repeat`. */
function resolveAction(schedule: Schedule, repeat: number | undefined): MisfireAction {
  const misfire = schedule.misfire ?? getDefaultMisfire(schedule);
  const isOneShot = schedule.at !== undefined || repeat === 0;
  switch (misfire) {
    case "smart":
      if (isOneShot || schedule.every === undefined) return "fire-once-now";
      return repeat === undefined ? "do-nothing" : "now-with-existing-count";
    case "fire-now":
      return isOneShot ? "fire-once-now" : "now-with-remaining-count";
    case "next-with-existing-count":
    case "next-with-remaining-count":
      return "do-nothing";
    default:
      return misfire;
  }
}

/** Applies the misfire instruction to a trigger whose occurrence `due` is late beyond the threshold at `now`. */
export function resolveMisfire(
  schedule: Schedule,
  anchor: Anchor,
  due: number,
  now: number,
  calendar: Calendar | undefined,
  countLimit: number,
): MisfireOutcome {
  const timeline = new Timeline(schedule, anchor, calendar);
  const repeat = anchor.repeat ?? schedule.repeat;
  const action = resolveAction(schedule, repeat);
  const computeMissedSpan = (until: number) => timeline.computeSpan(due, until, countLimit);
  const skipMissed = (): MisfireOutcome => ({
    next: timeline.findFirst(now + 1),
    anchor,
    missed: computeMissedSpan(now),
  });
  if (action === "do-nothing") return skipMissed();
  if (action === "ignore") {
    const next = schedule.catchUp === undefined ? due : findCatchUpStart(timeline, schedule.catchUp, due, now);
    return { next, anchor, missed: computeMissedSpan(next - 1) };
  }

  // A fire is never moved into excluded time. It waits for the next occurrence or, if none is left, for allowed time.
  const firstAllowedTime = calendar ? compileExclusions(calendar, schedule.timeZone).findFirstAllowed(now) : now;
  const nextRegularTime = firstAllowedTime === now ? undefined : timeline.findFirst(now + 1);
  const next = nextRegularTime ?? firstAllowedTime;
  const keepsCount = action === "now-with-existing-count" && repeat !== undefined;
  if (nextRegularTime !== undefined && !keepsCount) return skipMissed();
  // As in Quartz, the one catch-up run may come after endAt, but a restart may not.
  const mayPassEnd = action === "fire-once-now" && next === now;
  if (next === Infinity || (next > (schedule.endAt ?? Infinity) && !mayPassEnd)) return skipMissed();

  const { every, endAt = Infinity } = schedule;
  const computeMissedExceptLatest = () => computeMissedSpan(timeline.findLast(due, now) - 1);
  if (action === "fire-once-now" || !every) return { next, anchor, missed: computeMissedExceptLatest() };
  if (repeat === undefined) return { next, anchor: { startTime: next }, missed: computeMissedExceptLatest() };
  const remainingRepeats = Math.max(0, repeat - Math.floor(((keepsCount ? due : next) - anchor.startTime) / every));
  const restarted = { startTime: next, repeat: remainingRepeats };
  if (!keepsCount) return { next, anchor: restarted, missed: computeMissedExceptLatest() };
  // Starting later can push runs past endAt. As many of the overdue ones then count as missed.
  const countRunsFrom = (start: number) =>
    Math.max(1, Math.min(remainingRepeats + 1, Math.ceil((endAt - start) / every)));
  const lostCount = countRunsFrom(due) - countRunsFrom(next);
  return { next, anchor: restarted, missed: computeMissedSpan(Math.min(now, due + (lostCount - 1) * every)) };
}

/** Returns the first of the latest `count` occurrences from `due` to `now`. */
function findCatchUpStart(timeline: Timeline, count: number, due: number, now: number): number {
  const exceedsCount = (from: number) => timeline.count(from, now, count + 1).count > count;
  if (!exceedsCount(due)) return due;
  let low = due;
  for (let high = now; high - low > 1;) {
    const middle = low + Math.floor((high - low) / 2);
    if (exceedsCount(middle)) low = middle;
    else high = middle;
  }
  return timeline.findFirst(low + 1) as number;
}

/** One sentence on what happens to missed occurrences. */
export function describeMisfire(schedule: Schedule): string {
  const { repeat, catchUp } = schedule;
  const action = resolveAction(schedule, repeat);
  if (schedule.fixedDelay !== undefined)
    return "It runs once, as soon as it can, and its delay counts from the end of that run.";
  if (schedule.at !== undefined || repeat === 0) {
    return action === "do-nothing"
      ? "If its time is missed, it does not run."
      : "If its time is missed, it runs as soon as it can.";
  }
  if (action === "do-nothing") return "Missed occurrences are skipped, and it continues at its next regular time.";
  if (action === "fire-once-now")
    return "One immediate run replaces all missed occurrences, and it continues at its regular times.";
  if (action === "ignore") {
    if (catchUp === undefined) return "Every missed occurrence runs, in order.";
    const latest = catchUp === 1 ? "missed occurrence runs" : `${catchUp} missed occurrences run, in order`;
    return `The latest ${latest}, and earlier ones are skipped.`;
  }
  if (repeat === undefined)
    return "One immediate run replaces all missed occurrences, and its interval counts from then.";
  return action === "now-with-existing-count"
    ? "After missed occurrences it restarts immediately, and still makes all of its remaining runs."
    : "After missed occurrences it restarts immediately, and they count against its remaining runs.";
}
