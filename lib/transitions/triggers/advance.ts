// Advances one due trigger and applies its misfire rule. It reads no store.

import { type MutableTrigger, setNextFireTime } from "../../model/clone.ts";
import type { SkipReason } from "../../model/records.ts";
import type { Calendar } from "../../time/calendar/calendar.ts";
import { resolveMisfire } from "../../time/schedule/misfire.ts";
import { computeFirstFireTime, computeNextFireTime, computeSpan, type Span } from "../../time/schedule/occurrences.ts";
import type { TransitionConfig } from "../config.ts";

/** A misfire at least this long may be caused by a wrong clock. */
export const MIN_SUSPECT_JUMP_MS = 600_000;

export interface Occurrence {
  /** The time to fire for, if there is one. */
  readonly time: number | undefined;
  readonly missed: Span | undefined;
  readonly reason: SkipReason;
}

/** A restart while the clock is still weeks ahead must not overwrite the `skippedRange` of that jump. */
const followsLongerJump = ({ skippedRange }: MutableTrigger, now: number): boolean =>
  skippedRange !== undefined && now - skippedRange.to < (skippedRange.to - skippedRange.from) / 10;

/** Sets `trigger.nextFireTime` to the following occurrence, and returns what to do for the current one. */
export function advanceTrigger(
  trigger: MutableTrigger,
  calendar: Calendar | undefined,
  now: number,
  config: TransitionConfig,
  countLimit: number,
): Occurrence {
  const { schedule } = trigger.definition;
  const { firedEarlyRange, delayReason } = trigger;
  const [dueFireTime, dueAt] = [trigger.nextFireTime, trigger.dueAt] as [number, number];
  const reason = delayReason ?? "misfire";
  let time: number | undefined = dueFireTime;
  let missed: Span | undefined;
  trigger.delayReason = undefined;

  if (schedule.fixedDelay !== undefined) {
    // An estimate, which the end of this fire replaces.
    trigger.startTime = now + schedule.fixedDelay;
    setNextFireTime(trigger, computeFirstFireTime(schedule, trigger, calendar));
    return { time, missed, reason };
  }
  if (now - dueAt > config.misfireThreshold) {
    const misfireOutcome = resolveMisfire(schedule, trigger, dueFireTime, now, calendar, countLimit);
    const isRestarted = misfireOutcome.anchor !== trigger;
    ({ next: time, missed } = misfireOutcome);
    // A catch-up run takes the time of the latest overdue occurrence, which is the first one after `missed`.
    const latestOverdueTime = missed ? computeNextFireTime(schedule, trigger, missed.to, calendar) : dueFireTime;
    const occurrence =
      !isRestarted && time !== undefined && latestOverdueTime !== undefined && latestOverdueTime <= now
        ? latestOverdueTime
        : time;
    if (
      now - dueAt >= MIN_SUSPECT_JUMP_MS &&
      delayReason === undefined &&
      time !== dueFireTime &&
      !followsLongerJump(trigger, now)
    ) {
      trigger.skippedRange = {
        from: trigger.previousFireTime ?? trigger.startTime - 1,
        to: Math.min(occurrence ?? now, now),
      };
    }
    trigger.startTime = misfireOutcome.anchor.startTime;
    trigger.repeat = misfireOutcome.anchor.repeat;
    if (time === undefined || time > now) {
      setNextFireTime(trigger, occurrence);
      // The calendar may have deferred the catch-up run.
      if (occurrence !== time) trigger.dueAt = time;
      return { time: undefined, missed, reason };
    }
    time = occurrence as number;
  }
  if (firedEarlyRange && time >= firedEarlyRange.from) {
    trigger.firedEarlyRange = undefined;
    if (time <= firedEarlyRange.to) {
      setNextFireTime(trigger, computeNextFireTime(schedule, trigger, firedEarlyRange.to, calendar));
      const repeatedSpan = computeSpan(schedule, trigger, dueFireTime, firedEarlyRange.to, calendar, countLimit);
      return { time: undefined, missed: repeatedSpan, reason: "clock" };
    }
  }
  setNextFireTime(trigger, computeNextFireTime(schedule, trigger, time, calendar));
  // Jitter that exceeds the period must not make the next occurrence overdue immediately.
  if (schedule.jitter && trigger.dueAt !== undefined) trigger.dueAt = Math.max(trigger.dueAt, dueAt);
  return { time, missed, reason };
}
