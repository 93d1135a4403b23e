// Corrects triggers and fires after the clock jumps back from a wrong time.

import { cloneFire, cloneTrigger, getNextGeneration, setNextFireTime } from "../../model/clone.ts";
import type { TriggerRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { computeNextFireTime } from "../../time/schedule/occurrences.ts";
import type { TransitionConfig } from "../config.ts";
import { getCalendar } from "../lookups.ts";
import { MIN_SUSPECT_JUMP_MS } from "./advance.ts";

/** The error with which the size of a jump is measured. */
const JUMP_SIZE_TOLERANCE_MS = 100;

export interface ClockJump {
  /** Negative if the clock was set back. */
  readonly deltaMs: number;
  /** The clock had earlier jumped forward from its present offset, so the present time is the correct one. */
  readonly undoesForwardJump: boolean;
}

/** Recomputes the triggers that the wrong time advanced past the present. Returns their count. */
export function correctTriggers(changeSet: ChangeSet, jump: ClockJump, config: TransitionConfig): number {
  const affectedTriggers = changeSet
    .getAll("triggers")
    .filter((trigger) => isAffectedByClockJump(trigger, changeSet.now, jump, config));
  for (const trigger of affectedTriggers) correctTrigger(changeSet, trigger, jump.deltaMs);
  return affectedTriggers.length;
}

function isAffectedByClockJump(
  trigger: TriggerRecord,
  now: number,
  { undoesForwardJump }: ClockJump,
  config: TransitionConfig,
): boolean {
  const { skippedRange } = trigger;
  if (trigger.nextFireTime === undefined) return false;
  if (!skippedRange || skippedRange.to - now < MIN_SUSPECT_JUMP_MS)
    return undoesForwardJump && hasFutureStartTime(trigger, now);
  // A clock that is behind even the last fire before the misfire may itself be wrong.
  return undoesForwardJump || now >= skippedRange.from - config.misfireThreshold;
}

/** Whether `startTime` was not specified by the user, and was read from the clock while it was ahead. */
function hasFutureStartTime({ startTime, timesFired, definition: { schedule } }: TriggerRecord, now: number): boolean {
  const isExplicit = startTime === (schedule.at ?? schedule.startAt);
  const delayMs = (timesFired > 0 ? schedule.fixedDelay : undefined) ?? schedule.startIn ?? 0;
  return !isExplicit && startTime - delayMs - now >= MIN_SUSPECT_JUMP_MS;
}

function correctTrigger(changeSet: ChangeSet, stored: TriggerRecord, jumpMs: number): void {
  const { skippedRange, previousFireTime: previousTime, definition } = stored;
  const trigger = cloneTrigger(stored);
  const hasFiredEarly = previousTime !== undefined && previousTime > changeSet.now;
  if (hasFutureStartTime(stored, changeSet.now)) {
    // Fire times are relative to `startTime`, so they shift with it and none repeats.
    trigger.startTime += jumpMs;
    if (hasFiredEarly) trigger.previousFireTime = Math.min(previousTime + jumpMs, changeSet.now);
  } else if (hasFiredEarly && skippedRange) {
    trigger.firedEarlyRange = { from: skippedRange.to, to: previousTime };
    const { from } = skippedRange;
    trigger.previousFireTime = from >= stored.startTime && from <= changeSet.now ? from : undefined;
  }
  const after = Math.max(changeSet.now - 1, trigger.previousFireTime ?? 0);
  const next = computeNextFireTime(definition.schedule, trigger, after, getCalendar(changeSet, definition));
  setNextFireTime(trigger, next ?? changeSet.now);
  trigger.skippedRange = undefined;
  trigger.generation = getNextGeneration(stored);
  changeSet.put("triggers", trigger);
}

/**
 * An `every` or `fixedDelay` trigger counts elapsed time, so it moves with a clock that is set back. Returns the shift of each trigger,
 * for `undoIntervalShifts`.
 */
export function shiftIntervalTriggers(changeSet: ChangeSet, jumpMs: number): Map<string, number> {
  const shifts = new Map<string, number>();
  for (const trigger of changeSet.getAll("triggers")) {
    const shift =
      getIntervalStart(trigger) > changeSet.now && !trigger.firedEarlyRange
        ? shiftInterval(changeSet, trigger, jumpMs)
        : 0;
    if (shift !== 0) shifts.set(trigger.id, shift);
  }
  return shifts;
}

/** Returns the time from which the trigger's current interval or delay counts. */
function getIntervalStart({ startTime, previousFireTime, definition: { schedule } }: TriggerRecord): number {
  if (previousFireTime === undefined) return Number.NEGATIVE_INFINITY;
  return schedule.fixedDelay === undefined || startTime === schedule.startAt
    ? previousFireTime
    : startTime - schedule.fixedDelay;
}

/** When the clock jumps forward again by `jumpMs`, moves the shifted triggers with it, so that no occurrence repeats. */
export function undoIntervalShifts(changeSet: ChangeSet, shifts: ReadonlyMap<string, number>, jumpMs: number): void {
  for (const [id, shift] of shifts) {
    const trigger = changeSet.get("triggers", id);
    if (trigger) shiftInterval(changeSet, trigger, Math.min(jumpMs, -shift));
  }
}

/** A trigger with `startAt` moves by whole intervals, which keeps its phase. Returns the shift. */
function shiftInterval(changeSet: ChangeSet, stored: TriggerRecord, jumpMs: number): number {
  const { definition, nextFireTime, previousFireTime } = stored;
  const { fixedDelay, every = fixedDelay, startAt } = definition.schedule;
  if (!every || nextFireTime === undefined || previousFireTime === undefined) return 0;
  const shift =
    startAt === undefined || fixedDelay
      ? jumpMs
      : Math.trunc((jumpMs + Math.sign(jumpMs) * JUMP_SIZE_TOLERANCE_MS) / every) * every;
  if (shift === 0) return 0;
  const trigger = cloneTrigger(stored, {
    startTime: stored.startTime + shift,
    previousFireTime: previousFireTime + shift,
    generation: getNextGeneration(stored),
  });
  const next = computeNextFireTime(
    definition.schedule,
    trigger,
    nextFireTime + shift - 1,
    getCalendar(changeSet, definition),
  );
  if (next === undefined) return 0;
  setNextFireTime(trigger, next);
  changeSet.put("triggers", trigger);
  return shift;
}

/** A delay is a duration, so the due times that were computed from the wrong time shift with the clock. */
export function shiftDelays(changeSet: ChangeSet, jumpMs: number): void {
  const { now } = changeSet;
  const shift = (time: number): number => Math.max(now, time + jumpMs);
  for (const fire of changeSet.getAll("fires")) {
    if (fire.dueAt === undefined || fire.dueAt <= now) continue;
    const isFirstDueTime = fire.cause === "enqueue" && fire.dueAt === fire.scheduledAt;
    if (isFirstDueTime && (fire.delay === undefined || fire.scheduledAt - fire.delay <= now)) continue;
    changeSet.put("fires", cloneFire(fire, { dueAt: shift(fire.dueAt) }));
  }
  for (const table of ["unblockRequests", "outbox"] as const) {
    for (const record of changeSet.getAll(table))
      if (record.dueAt > now) changeSet.put(table, { ...record, dueAt: shift(record.dueAt) });
  }
}
