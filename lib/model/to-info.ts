// Converts stored records to query results.

import { formatBlockReason } from "./block-reason.ts";
import type { FireInfo, HistoryEntry, JobInfo, NodeInfo, Scheduled, TriggerInfo, TriggerState } from "./info.ts";
import { fromJsonText, isPlainObject, mergeJson } from "./json.ts";
import { type FullKey, toKey } from "./keys.ts";
import type {
  AttemptError,
  FinishedFireRecord,
  FireRecord,
  FireState,
  HistoryRecord,
  JobRecord,
  NodeRecord,
  RemovedRecord,
  TriggerRecord,
} from "./records.ts";

export const toDate = (time: number | undefined): Date | undefined => (time === undefined ? undefined : new Date(time));
const toOptionalKey = (id: string | undefined): FullKey | undefined => (id === undefined ? undefined : toKey(id));

export function toScheduled(id: string, next: number | undefined): Scheduled {
  const { group, name } = toKey(id);
  return { group, name, nextFireTime: toDate(next) };
}

export function toTriggerInfo(trigger: TriggerRecord | RemovedRecord, state: TriggerState): TriggerInfo {
  const { definition } = trigger;
  const { group, name } = toKey(trigger.id);
  const removed = "reason" in trigger ? trigger : undefined;
  return {
    group,
    name,
    state,
    job: toOptionalKey(definition.job),
    handler: trigger.handler || undefined,
    description: definition.description,
    schedule: cloneJson(definition.schedule),
    timeZone: definition.schedule.timeZone,
    calendar: definition.calendar,
    priority: trigger.priority,
    data: fromJsonText(mergeJson(definition.data, trigger.saved)),
    startTime: new Date(trigger.startTime),
    previousFireTime: toDate(trigger.previousFireTime),
    nextFireTime: removed ? undefined : toDate(trigger.nextFireTime),
    timesFired: trigger.timesFired,
    source: trigger.source,
    removedAt: toDate(removed?.removedAt),
    removedBecause: removed?.reason,
  };
}

/** Callers may mutate results, and an in-memory store returns its own records. */
export function cloneJson<T extends object | undefined>(value: T): T {
  // Most schedules are flat, and a listing clones one for each trigger.
  const isFlat =
    isPlainObject(value) && Object.values(value).every((item) => item !== undefined && typeof item !== "object");
  return isFlat ? { ...value } : value && JSON.parse(JSON.stringify(value));
}

export function toJobInfo({ id, definition, source, paused, saved }: JobRecord): JobInfo {
  const { policy } = definition;
  return {
    ...toKey(id),
    handler: definition.handler,
    description: definition.description,
    options: fromJsonText(definition.options),
    data: fromJsonText(mergeJson(definition.data, saved)),
    durable: definition.durable ?? true,
    paused: paused ?? false,
    overlap: policy?.overlap ?? "allow",
    timeout: policy?.timeout,
    retry: cloneJson(policy?.retry),
    concurrency: cloneJson(policy?.concurrency),
    rateLimit: cloneJson(policy?.rateLimit),
    recover: policy?.recover ?? true,
    onSuccess: (definition.onSuccess ?? []).map(toKey),
    onFailure: (definition.onFailure ?? []).map(toKey),
    after: (definition.after ?? []).map(toKey),
    expectSuccessWithin: definition.expectSuccessWithin,
    source,
  };
}

export function getFireState(fire: FireRecord | FinishedFireRecord): FireState {
  return "state" in fire ? fire.state : fire.node === undefined ? "pending" : "running";
}

export function toFireInfo(fire: FireRecord | FinishedFireRecord, job?: JobRecord, waitingFor?: string): FireInfo {
  const [finished, unfinished] = "state" in fire ? [fire, undefined] : [undefined, fire];
  const errors = (fromJsonText(fire.errors) ?? []) as AttemptError[];
  const { attempt: _, ...lastError } = errors.at(-1) ?? {};
  return {
    id: fire.id,
    state: getFireState(fire),
    trigger: toKey(fire.trigger),
    job: toOptionalKey(fire.job),
    handler: fire.handler,
    cause: fire.cause ?? "schedule",
    priority: fire.priority,
    scheduledAt: new Date(fire.scheduledAt),
    attempt: fire.attempt,
    node: unfinished?.node,
    startedAt: toDate(fire.startedAt),
    dueAt: toDate(unfinished?.dueAt),
    finishedAt: toDate(finished?.finishedAt),
    waitingFor:
      waitingFor ?? unfinished?.waitingFor ?? (unfinished?.blockedBy && formatBlockReason(unfinished.blockedBy)),
    data: fromJsonText(mergeJson(job?.definition.data, fire.data)),
    progress: fromJsonText(fire.progress),
    result: fromJsonText(finished?.result),
    error: errors.length === 0 || finished?.state === "succeeded" ? undefined : (lastError as FireInfo["error"]),
    errors,
    message: finished?.message,
  };
}

export function toHistoryEntry(record: HistoryRecord): HistoryEntry {
  return {
    sequence: record.sequence,
    at: new Date(record.at),
    trigger: toKey(record.trigger),
    job: toOptionalKey(record.job),
    outcome: record.outcome,
    scheduledAt: new Date(record.scheduledAt),
    fireId: record.fire,
    attempt: record.attempt,
    startedAt: toDate(record.startedAt),
    duration: record.duration,
    node: record.node,
    error: record.error,
    reason: record.reason,
    until: toDate(record.until),
    count: record.count ?? 1,
    more: record.more ?? false,
    message: record.message,
    detail: fromJsonText(record.detail) as HistoryEntry["detail"],
  };
}

export function toNodeInfo({ id, host, pid, handlers, startedAt, leaseUntil }: NodeRecord): NodeInfo {
  return { id, host, pid, handlers: [...handlers], startedAt: new Date(startedAt), leaseUntil: new Date(leaseUntil) };
}
