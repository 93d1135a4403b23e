// Writes the history of occurrences that did not run.

import type { FireRecord, JobRecord, SkipReason, TriggerRecord } from "../model/records.ts";
import type { ChangeSet } from "../store/change-set.ts";
import { getHandlerRetentionKey, getJobRetentionKey } from "../store/retention.ts";
import { computeSpan, type Span } from "../time/schedule/occurrences.ts";
import { getCalendar, getJob } from "./lookups.ts";

/** The limit when counting the missed occurrences of a single trigger. */
export const MAX_COUNTED_OCCURRENCES = 100_000;

/** The lower limit for a transition that may change many triggers. */
export const MAX_COUNTED_OCCURRENCES_IN_BATCH = 1000;

const isDurable = (job: JobRecord | undefined): job is JobRecord =>
  job !== undefined && job.definition.durable !== false;

export const createSingleSpan = (time: number): Span => ({ from: time, to: time, count: 1, exact: true });

/** The retention key for fires without a named trigger. Keys of non-durable jobs would accumulate, so those use the handler's. */
export function getSharedRetentionKey(job: JobRecord | undefined, handler: string): string {
  return isDurable(job) ? getJobRetentionKey(job.id) : getHandlerRetentionKey(handler);
}

/** See `HistoryRecord.handler`. */
export function getHistoryHandler(job: JobRecord | undefined, handler: string): string | undefined {
  return isDurable(job) ? undefined : handler;
}

export function recordSkippedSpan(
  changeSet: ChangeSet,
  trigger: TriggerRecord,
  span: Span | undefined,
  reason: SkipReason,
  message?: string,
): void {
  if (!span) return;
  const { definition } = trigger;
  const job = getJob(changeSet, definition);
  changeSet.appendHistory({
    sequence: 0,
    at: changeSet.now,
    trigger: trigger.id,
    job: definition.job,
    handler: getHistoryHandler(job, trigger.handler),
    retentionKey: definition.unnamed && getSharedRetentionKey(job, trigger.handler),
    outcome: "skipped",
    scheduledAt: span.from,
    until: span.to === span.from ? undefined : span.to,
    count: span.count,
    more: span.exact ? undefined : true,
    reason,
    message,
  });
}

/** Records when `trigger` began to wait. The occurrence may still run, so the entry's `count` is 0. */
export function recordWaitStart(
  changeSet: ChangeSet,
  trigger: TriggerRecord,
  reason: SkipReason,
  message: string,
): void {
  const span = { ...createSingleSpan(trigger.nextFireTime as number), count: 0 };
  recordSkippedSpan(changeSet, trigger, span, reason, message);
}

/** Returns the occurrences that are due and have not run. */
export function computeOverdueSpan(
  changeSet: ChangeSet,
  trigger: TriggerRecord,
  countLimit: number,
  until = changeSet.now,
): Span | undefined {
  const { nextFireTime, definition } = trigger;
  if (nextFireTime === undefined || nextFireTime > until) return undefined;
  return computeSpan(definition.schedule, trigger, nextFireTime, until, getCalendar(changeSet, definition), countLimit);
}

export function recordSkippedFire(changeSet: ChangeSet, fire: FireRecord, reason: SkipReason, message: string): void {
  const job = getJob(changeSet, fire);
  changeSet.appendHistory({
    sequence: 0,
    at: changeSet.now,
    trigger: fire.trigger,
    job: fire.job,
    handler: getHistoryHandler(job, fire.handler),
    retentionKey: fire.retentionKey && getSharedRetentionKey(job, fire.handler),
    outcome: "skipped",
    scheduledAt: fire.scheduledAt,
    fire: fire.id,
    attempt: fire.attempt,
    reason,
    message,
  });
}
