import { isDeepStrictEqual } from "node:util";
import { CitrineError } from "../../common/errors.ts";
import { cloneTrigger, setNextFireTime } from "../../model/clone.ts";
import { formatKey } from "../../model/keys.ts";
import type { TriggerRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { Calendar } from "../../time/calendar/calendar.ts";
import { compileExclusions } from "../../time/calendar/exclusions.ts";
import { MAX_MOVE_DAYS } from "../../time/schedule/moved-series.ts";
import { computeNextFireTime } from "../../time/schedule/occurrences.ts";
import { Timeline } from "../../time/schedule/timeline.ts";
import { DAY } from "../../time/zone/civil.ts";
import { getOwnPauseReason } from "../blocking/block-checker.ts";
import type { TransitionConfig } from "../config.ts";
import { createSingleSpan, recordSkippedSpan } from "../history.ts";
import { moveToRemoved } from "./save.ts";

/** Recomputes the calendar's triggers. One that it excludes entirely stays active, in case the calendar changes again. */
export function setCalendar(
  changeSet: ChangeSet,
  id: string,
  calendar: Calendar,
  config: TransitionConfig,
  source?: string,
): void {
  const stored = changeSet.get("calendars", id);
  const isUnchanged = isDeepStrictEqual(stored?.calendar, calendar);
  if (isUnchanged && (source === undefined || source === stored?.source)) return;
  changeSet.put("calendars", { id, calendar, source: source ?? stored?.source });
  if (isUnchanged) return;
  for (const original of changeSet.find("triggersByCalendar", id)) {
    const { schedule } = original.definition;
    const from = Math.min(changeSet.now, original.nextFireTime ?? changeSet.now);
    const after = Math.max(from - 1, original.previousFireTime ?? Number.NEGATIVE_INFINITY);
    const trigger = cloneTrigger(original);
    trigger.blockedBy = getOwnPauseReason(trigger);
    const next = schedule.ifExcluded
      ? recomputeMovedTime(original, after, stored?.calendar, calendar)
      : computeNextFireTime(schedule, original, after, calendar);
    const isExhausted = next === undefined && computeNextFireTime(schedule, original, after, undefined) === undefined;
    // A misfire may have deferred the last run to a time that is not in the schedule.
    const deferredTime = isExhausted ? original.nextFireTime : undefined;
    if (deferredTime === undefined) setNextFireTime(trigger, next);
    else {
      const firstAllowedTime = compileExclusions(calendar, schedule.timeZone).findFirstAllowed(changeSet.now);
      setNextFireTime(trigger, Number.isFinite(firstAllowedTime) ? firstAllowedTime : undefined);
      if (!Number.isFinite(firstAllowedTime))
        recordSkippedSpan(
          changeSet,
          original,
          createSingleSpan(deferredTime),
          "expired",
          "Its calendar excludes all remaining times.",
        );
    }
    if (isExhausted && trigger.nextFireTime === undefined) moveToRemoved(changeSet, trigger, "finished", config);
    else if (trigger.nextFireTime !== original.nextFireTime || trigger.dueAt !== original.dueAt)
      changeSet.put("triggers", trigger);
  }
}

/** With `ifExcluded`, a new calendar must neither lose the pending occurrence nor repeat one that has run early. */
function recomputeMovedTime(
  trigger: TriggerRecord,
  after: number,
  oldCalendar: Calendar | undefined,
  newCalendar: Calendar,
): number | undefined {
  const { nextFireTime, previousFireTime = Number.NEGATIVE_INFINITY, definition } = trigger;
  const oldTimeline = new Timeline(definition.schedule, trigger, oldCalendar);
  const timeline = new Timeline(definition.schedule, trigger, newCalendar);
  const pendingSources = nextFireTime === undefined ? [] : oldTimeline.findSources(nextFireTime);
  // A pending occurrence that now belongs in the past is overdue, so the misfire rule applies to it.
  const pendingTargets = pendingSources.map((source) => timeline.computeMove(source)?.target ?? Infinity);
  const from = Math.min(after + 1, ...pendingTargets.filter((target) => target > previousFireTime));
  const hasRun = (source: number): boolean =>
    trigger.timesFired > 0 &&
    (oldTimeline.computeMove(source)?.target ?? Infinity) < (nextFireTime ?? Infinity) &&
    source - previousFireTime <= MAX_MOVE_DAYS * DAY;
  let time = timeline.findFirst(from);
  while (time !== undefined && timeline.findSources(time).every(hasRun)) time = timeline.findFirst(time + 1);
  return time;
}

export function removeCalendar(changeSet: ChangeSet, id: string): boolean {
  if (!changeSet.get("calendars", id)) return false;
  const [trigger] = changeSet.find("triggersByCalendar", id, 1);
  if (trigger) {
    throw new CitrineError(
      "IN_USE",
      `Trigger ${formatKey(trigger.id)} uses the calendar "${id}". Change or remove it first.`,
    );
  }
  changeSet.delete("calendars", id);
  return true;
}
