// Maintains monitor records. This part does not depend on notification rules, so every process does it.
import { INCIDENT_KINDS, type MonitorRecord } from "../../model/monitor-records.ts";
import type { JobDefinition, JobRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { FAILED_FIRE_RETENTION_MS } from "../../store/retention.ts";

export type SubjectKind = "job" | "trigger" | "handler";

/** After this many recoveries within one reminder interval, a job is flapping. */
const FLAPPING_RECOVERY_COUNT = 3;
/** A job that succeeds very often moves its deadline at most this often, so that nodes do not conflict on the record. */
const MAX_DEADLINE_RESOLUTION_MS = 1000;

export const toMonitorId = (kind: SubjectKind, id: string): string => `${kind}/${id}`;

export function parseMonitorId(monitorId: string): { kind: SubjectKind; id: string } {
  const index = monitorId.indexOf("/");
  return { kind: monitorId.slice(0, index) as SubjectKind, id: monitorId.slice(index + 1) };
}

/** A job's monitor is deleted with the job. A trigger's or a handler's may never see another run, so its incident expires. */
export function getFailureExpiry({ id, failed }: MonitorRecord): number {
  return failed && parseMonitorId(id).kind !== "job" ? failed.quietAt + FAILED_FIRE_RETENTION_MS : Infinity;
}

/** A miss has no recovery, so its incident ends after a reminder interval without another miss or notification. */
export function getMissExpiry({ missed }: MonitorRecord): number {
  return missed ? Math.max(missed.quietAt, missed.remindAt) : Infinity;
}

/** Sets `dueAt`, and deletes a monitor that has nothing left to track. */
export function saveMonitor(changeSet: ChangeSet, monitor: MonitorRecord): void {
  const { expectedBy, recoverAt, recoveryExpiries, failed } = monitor;
  const reminderTimes = INCIDENT_KINDS.map((kind) => {
    const incident = monitor[kind];
    return incident && incident.count > incident.notifiedCount ? incident.remindAt : undefined;
  });
  const times = [expectedBy, recoverAt, recoveryExpiries?.at(-1), getMissExpiry(monitor), ...reminderTimes];
  const dueAt = Math.min(getFailureExpiry(monitor), ...times.filter((time) => time !== undefined));
  if (dueAt < Infinity || failed)
    changeSet.put("monitors", { ...monitor, dueAt: dueAt < Infinity ? dueAt : undefined });
  else changeSet.delete("monitors", monitor.id);
}

/** Returns `monitor` itself if the success changes nothing. */
export function applySuccess(monitor: MonitorRecord, now: number): MonitorRecord {
  const { failed, overdue, recoveryExpiries = [] } = monitor;
  if (!(failed || overdue) || monitor.recoverAt !== undefined) return monitor;
  const isFlapping =
    monitor.isFlapping || recoveryExpiries.filter((expiry) => expiry > now).length >= FLAPPING_RECOVERY_COUNT;
  if (!isFlapping) return { ...monitor, recoverAt: now };
  return { ...monitor, isFlapping: true, recoverAt: Math.max(now, failed?.quietAt ?? 0, overdue?.quietAt ?? 0) };
}

/** Call when a job with `expectSuccessWithin` has succeeded. */
export function renewSuccessDeadline(changeSet: ChangeSet, { id, definition }: JobRecord): void {
  const { now } = changeSet;
  const withinMs = definition.expectSuccessWithin as number;
  const monitorId = toMonitorId("job", id);
  const monitor = changeSet.get("monitors", monitorId) ?? { id: monitorId };
  const isCurrent =
    Math.abs(now + withinMs - (monitor.expectedBy ?? Infinity)) < Math.min(MAX_DEADLINE_RESOLUTION_MS, withinMs / 100);
  const updated = applySuccess(monitor, now);
  if (isCurrent && updated === monitor && monitor.lastSuccessAt !== undefined) return;
  saveMonitor(changeSet, { ...updated, lastSuccessAt: now, expectedSince: now, expectedBy: now + withinMs });
}

/** Call when a job is declared. Redeclaring it does not move its deadline. */
export function declareSuccessDeadline(
  changeSet: ChangeSet,
  id: string,
  previous: JobDefinition | undefined,
  { expectSuccessWithin: withinMs }: JobDefinition,
): void {
  if (withinMs === previous?.expectSuccessWithin) return;
  const monitorId = toMonitorId("job", id);
  const monitor = changeSet.get("monitors", monitorId) ?? { id: monitorId };
  if (withinMs === undefined) {
    const cleared = { expectedSince: undefined, expectedBy: undefined, lastSuccessAt: undefined, overdue: undefined };
    saveMonitor(changeSet, { ...monitor, ...cleared });
    return;
  }
  const { expectedSince = changeSet.now } = monitor;
  saveMonitor(changeSet, { ...monitor, expectedSince, expectedBy: expectedSince + withinMs });
}

export function deleteJobMonitor(changeSet: ChangeSet, { id, definition }: JobRecord): void {
  const monitorId = toMonitorId("job", id);
  if (definition.durable !== false && changeSet.get("monitors", monitorId)) changeSet.delete("monitors", monitorId);
}
