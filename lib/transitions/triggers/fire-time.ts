// Sets the next fire time of a trigger that is created or redefined.
import { isDeepStrictEqual } from "node:util";
import { CitrineError } from "../../common/errors.ts";
import { getNextGeneration, type MutableTrigger, setNextFireTime } from "../../model/clone.ts";
import { formatKey } from "../../model/keys.ts";
import type { TriggerRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import {
  computeFirstFireTime,
  computeNextFireTime,
  computeStartTime,
  isEndless,
  isOneShot,
} from "../../time/schedule/occurrences.ts";
import type { Schedule } from "../../time/schedule/schedule.ts";
import type { TransitionConfig } from "../config.ts";
import {
  computeOverdueSpan,
  createSingleSpan,
  MAX_COUNTED_OCCURRENCES_IN_BATCH,
  recordSkippedSpan,
} from "../history.ts";
import { getCalendar } from "../lookups.ts";
import { MIN_SUSPECT_JUMP_MS } from "./advance.ts";
import { computeExpiryTime } from "./save.ts";

export interface DeclareOptions {
  readonly config: TransitionConfig;
  /** The `apply` source that declares them. */
  readonly source?: string;
  /** `false` rejects the key of an active trigger. */
  readonly replace?: boolean;
}

/** The misfire rules under which a new recurring trigger also runs for times before it was created. */
const CATCH_UP_RULES: ReadonlySet<Schedule["misfire"]> = new Set([
  "ignore",
  "fire-now",
  "now-with-existing-count",
  "now-with-remaining-count",
] as const);

/** Whether the schedule's last time is so far in the past that a new trigger with it would not run. */
export function isScheduleExpired({ at, endAt }: Schedule, now: number, config: TransitionConfig): boolean {
  if (at !== undefined) return now >= computeExpiryTime(at, config);
  return endAt !== undefined && endAt < now - config.misfireThreshold;
}

export function setFirstFireTime(
  changeSet: ChangeSet,
  trigger: MutableTrigger,
  { config, source }: DeclareOptions,
): void {
  const { schedule } = trigger.definition;
  const calendar = getCalendar(changeSet, trigger.definition);
  const earliest = computeFirstFireTime(schedule, trigger, calendar);
  const predatesTrigger =
    earliest !== undefined &&
    earliest < changeSet.now - config.misfireThreshold &&
    !isOneShot(schedule) &&
    !CATCH_UP_RULES.has(schedule.misfire);
  const first = predatesTrigger ? computeNextFireTime(schedule, trigger, changeSet.now - 1, calendar) : earliest;
  const isExpired = isScheduleExpired(schedule, changeSet.now, config);
  if (first !== undefined && !isExpired) {
    setNextFireTime(trigger, first);
    // The trigger is overdue when it is created, so its misfire is no sign of a clock jump.
    if (changeSet.now - first >= MIN_SUSPECT_JUMP_MS) trigger.delayReason = "misfire";
    return;
  }
  // A config may contain past dates, and one stale entry must not prevent the others from running.
  if (!isExpired && !predatesTrigger && (source === undefined || isExcludedByCalendar(trigger)))
    throw createNeverFiresError(trigger);
  setNextFireTime(trigger, undefined);
  const message =
    isExpired && schedule.at !== undefined
      ? "Its time was older than keepRemoved when it was scheduled."
      : "It had no remaining fire time when it was scheduled.";
  recordSkippedSpan(changeSet, trigger, createSingleSpan(first ?? trigger.startTime), "expired", message);
}

const isExcludedByCalendar = ({ definition }: TriggerRecord): boolean =>
  definition.calendar !== undefined && isEndless(definition.schedule);

function createNeverFiresError(trigger: TriggerRecord): CitrineError {
  const { calendar, schedule } = trigger.definition;
  const cause =
    calendar !== undefined && computeFirstFireTime(schedule, trigger, undefined) !== undefined
      ? `the calendar "${calendar}" excludes all of its times. Change the calendar or the schedule`
      : "its schedule has no time from its start to its end. Change the schedule";
  return new CitrineError("NEVER_FIRES", `Trigger ${formatKey(trigger.id)} would never fire: ${cause}.`);
}

export function recomputeFireTime(
  changeSet: ChangeSet,
  trigger: MutableTrigger,
  old: TriggerRecord,
  options: DeclareOptions,
): void {
  const { schedule } = trigger.definition;
  const oldSchedule = old.definition.schedule;
  const isRestarted = !keepsStartTime(oldSchedule, schedule);
  if (isRestarted) trigger.startTime = computeStartTime(schedule, changeSet.now);
  else if (schedule.fixedDelay !== undefined && schedule.fixedDelay !== oldSchedule.fixedDelay && old.timesFired > 0) {
    const lastRunEnd =
      oldSchedule.fixedDelay === undefined ? (old.previousFireTime ?? 0) : old.startTime - oldSchedule.fixedDelay;
    trigger.startTime = Math.max(changeSet.now, lastRunEnd + schedule.fixedDelay);
  }
  // After a misfire has restarted the schedule, `old.repeat` is the remaining count.
  const usedRepeatCount =
    isRestarted || old.repeat === undefined ? undefined : (oldSchedule.repeat as number) - old.repeat;
  trigger.repeat =
    usedRepeatCount === undefined || schedule.repeat === undefined
      ? undefined
      : Math.max(0, schedule.repeat - usedRepeatCount);
  trigger.skippedRange = undefined;

  const calendar = getCalendar(changeSet, trigger.definition);
  const after = (time: number): number | undefined => computeNextFireTime(schedule, trigger, time, calendar);
  const dueFireTime = old.nextFireTime;
  if (dueFireTime !== undefined && dueFireTime <= changeSet.now && after(dueFireTime - 1) === dueFireTime) {
    setNextFireTime(trigger, dueFireTime);
    return;
  }
  trigger.delayReason = undefined;
  if (isRestarted && isOneShot(schedule)) {
    setFirstFireTime(changeSet, trigger, options);
    if (old.timesFired > 0) trigger.generation = getNextGeneration(old);
  } else {
    setNextFireTime(trigger, after(Math.max(changeSet.now - 1, old.previousFireTime ?? Number.NEGATIVE_INFINITY)));
    // An earlier `endAt` or a lower `repeat` may finish the trigger. Any other change that leaves no time is an error.
    const hasRuleEnd = schedule.rrule !== undefined && !isEndless(schedule);
    const mayFinish =
      schedule.endAt !== undefined || schedule.repeat !== undefined || hasRuleEnd || options.source !== undefined;
    if (trigger.nextFireTime === undefined && (!mayFinish || isExcludedByCalendar(trigger)))
      throw createNeverFiresError(trigger);
  }
  const overdueSpan = computeOverdueSpan(changeSet, old, MAX_COUNTED_OCCURRENCES_IN_BATCH);
  recordSkippedSpan(
    changeSet,
    trigger,
    overdueSpan,
    old.paused ? "paused" : "removed",
    "The schedule was changed before it ran.",
  );
}

/** `repeat` and COUNT count from the start time, so a new count or a new interval needs a new start time. */
function keepsStartTime(oldSchedule: Schedule, after: Schedule): boolean {
  const getStartFields = ({ startAt, startIn, at }: Schedule): unknown => [startAt, startIn, at];
  const isSameInterval =
    oldSchedule.every === after.every && isDeepStrictEqual(oldSchedule.dailyInterval, after.dailyInterval);
  const isSameCount = after.repeat === undefined || (oldSchedule.repeat !== undefined && isSameInterval);
  const isSameRule = after.rrule === undefined || after.rrule === oldSchedule.rrule || !/COUNT=/.test(after.rrule);
  return isSameCount && isSameRule && isDeepStrictEqual(getStartFields(oldSchedule), getStartFields(after));
}
