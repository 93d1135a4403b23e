// Mutable copies of records, for a transition to modify before it stores them. Each copy lists every field, so that all
// records of a table share one hidden class in V8. With spread syntax they do not, and firing is several times slower.
import type { Mutable } from "../common/types.ts";
import { computeJitter } from "../time/schedule/occurrences.ts";
import type { FireRecord, TriggerRecord } from "./records.ts";

type EveryField<T> = Record<keyof T, unknown>;

export type MutableTrigger = Mutable<TriggerRecord>;
export type MutableFire = Mutable<FireRecord>;

export function cloneTrigger(from: TriggerRecord, overrides?: Partial<TriggerRecord>): MutableTrigger {
  const clone = {
    id: from.id,
    handler: from.handler,
    dueAt: from.dueAt,
    priority: from.priority,
    blockedBy: from.blockedBy,
    startTime: from.startTime,
    repeat: from.repeat,
    definition: from.definition,
    source: from.source,
    generation: from.generation,
    previousFireTime: from.previousFireTime,
    nextFireTime: from.nextFireTime,
    timesFired: from.timesFired,
    paused: from.paused,
    saved: from.saved,
    delayReason: from.delayReason,
    skippedRange: from.skippedRange,
    firedEarlyRange: from.firedEarlyRange,
  } satisfies EveryField<TriggerRecord>;
  return overrides ? Object.assign(clone, overrides) : clone;
}

/** For a trigger that has never been stored, and may wait for long. Omitting its unused fields saves 72 bytes. */
export function compactNewTrigger(trigger: TriggerRecord): TriggerRecord {
  if (trigger.generation !== undefined || trigger.delayReason !== undefined) return trigger;
  const { id, handler, dueAt, priority, startTime, definition, source, nextFireTime, timesFired } = trigger;
  return { id, handler, dueAt, priority, startTime, definition, source, nextFireTime, timesFired };
}

export function cloneFire(from: FireRecord, overrides?: Partial<FireRecord>): MutableFire {
  const clone = {
    id: from.id,
    handler: from.handler,
    dueAt: from.dueAt,
    priority: from.priority,
    blockedBy: from.blockedBy,
    trigger: from.trigger,
    job: from.job,
    retentionKey: from.retentionKey,
    policy: from.policy,
    data: from.data,
    scheduledAt: from.scheduledAt,
    previousFireTime: from.previousFireTime,
    cause: from.cause,
    attempt: from.attempt,
    recoveries: from.recoveries,
    crashCount: from.crashCount,
    delay: from.delay,
    concurrencyKey: from.concurrencyKey,
    errors: from.errors,
    progress: from.progress,
    workflow: from.workflow,
    trace: from.trace,
    node: from.node,
    startedAt: from.startedAt,
    abort: from.abort,
    cancelled: from.cancelled,
    hasWaiters: from.hasWaiters,
    delaysTrigger: from.delaysTrigger,
    waitingFor: from.waitingFor,
  } satisfies EveryField<FireRecord>;
  return overrides ? Object.assign(clone, overrides) : clone;
}

/** For a fire that has just been enqueued, and may wait for long. Omitting its unused fields saves 136 bytes. */
export function compactNewFire(fire: FireRecord): FireRecord {
  if (fire.workflow || fire.trace || fire.blockedBy) return fire;
  const { id, handler, dueAt, priority, trigger, job, retentionKey, data, scheduledAt, cause, attempt, delay } = fire;
  return { id, handler, dueAt, priority, trigger, job, retentionKey, data, scheduledAt, cause, attempt, delay };
}

export function setNextFireTime(trigger: MutableTrigger, next: number | undefined): void {
  trigger.nextFireTime = next;
  const { schedule } = trigger.definition;
  if (next === undefined || schedule.jitter === undefined) trigger.dueAt = next;
  else {
    // Near `endAt` the jitter is scaled down, so that the run still starts before it.
    const range = Math.min(schedule.jitter, (schedule.endAt ?? Infinity) - next);
    trigger.dueAt = next + computeJitter({ ...schedule, jitter: Math.max(0, range) }, trigger.id, next);
  }
}

/** Use when a fire time could repeat, so that the fire ids differ. */
export function getNextGeneration(trigger: TriggerRecord): number {
  return (trigger.generation ?? 0) + 1;
}
