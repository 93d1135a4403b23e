// Turns failures, misses and passed deadlines into outbox messages, in the commit that records them.
import type { Mutable } from "../../common/types.ts";
import {
  type AlertPolicy,
  INCIDENT_KINDS,
  type Incident,
  type IncidentCause,
  type IncidentKind,
  type MonitorRecord,
  type NotificationEvent,
} from "../../model/monitor-records.ts";
import type { HistoryRecord, SkipReason } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { StoreView } from "../../store/store.ts";
import { DAY } from "../../time/zone/civil.ts";
import { OutboxChannel } from "../outbox.ts";
import { describeFailure, describeMiss, describeOverdue } from "./causes.ts";
import { applySuccess, getFailureExpiry, getMissExpiry, parseMonitorId, saveMonitor, toMonitorId } from "./monitors.ts";

const ALERT_EXPIRY_MS = 7 * DAY;
const MONITOR_BATCH_SIZE = 500;
/** The other reasons follow from a policy or a command of the user. */
const MISS_REASONS = new Set<SkipReason | undefined>(["misfire", "no-handler", "expired"]);

export interface Alert {
  /** The same for every destination. */
  readonly id: string;
  readonly destination: string;
  readonly monitor: string;
  readonly event: NotificationEvent;
  readonly at: number;
  readonly incident: Incident;
}

export const alertChannel = new OutboxChannel<Alert>("notifications");

/** Call at the end of a transition. It reads the history that the transition appended. */
export function recordAlerts(changeSet: ChangeSet, policy: AlertPolicy): void {
  const { writes } = changeSet;
  for (const entry of writes?.history ?? []) {
    if (entry.outcome === "succeeded") recordSuccess(changeSet, entry, policy);
    else if (entry.outcome === "skipped") {
      if (MISS_REASONS.has(entry.reason)) recordIncident(changeSet, entry, "missed", describeMiss(entry), policy);
    } else if (entry.fire !== undefined && writes?.tables.failedFires?.get(entry.fire))
      recordIncident(changeSet, entry, "failed", describeFailure(entry), policy);
  }
}

const hasDurableJob = ({ job, handler }: HistoryRecord): boolean => job !== undefined && handler === undefined;

function recordSuccess(changeSet: ChangeSet, entry: HistoryRecord, policy: AlertPolicy): void {
  const ids = hasDurableJob(entry)
    ? [toMonitorId("job", entry.job as string)]
    : [toMonitorId("handler", entry.handler ?? "")];
  if (!hasDurableJob(entry) && entry.retentionKey === undefined) ids.push(toMonitorId("trigger", entry.trigger));
  for (const id of ids) {
    const stored = changeSet.get("monitors", id);
    if (!stored) continue;
    const monitor = applySuccess(stored, changeSet.now);
    if (monitor !== stored || monitor.recoverAt === changeSet.now) evaluateMonitor(changeSet, monitor, policy);
  }
}

/** One-shots share their handler's monitor, so that a million of them are one incident. */
function selectMonitorId(changeSet: ChangeSet, entry: HistoryRecord): string {
  if (hasDurableJob(entry)) return toMonitorId("job", entry.job as string);
  const trigger = entry.retentionKey === undefined ? changeSet.get("triggers", entry.trigger) : undefined;
  const isRecurring = trigger !== undefined && trigger.definition.schedule.at === undefined;
  return isRecurring || entry.handler === undefined
    ? toMonitorId("trigger", entry.trigger)
    : toMonitorId("handler", entry.handler);
}

function recordIncident(
  changeSet: ChangeSet,
  entry: HistoryRecord,
  kind: IncidentKind,
  cause: IncidentCause,
  policy: AlertPolicy,
): void {
  const id = selectMonitorId(changeSet, entry);
  const monitor = changeSet.get("monitors", id) ?? { id };
  evaluateMonitor(changeSet, addToIncident(monitor, kind, cause, entry.count || 1, changeSet.now, policy), policy);
}

function addToIncident(
  monitor: MonitorRecord,
  kind: IncidentKind,
  cause: IncidentCause,
  count: number,
  now: number,
  { reminderIntervalMs }: AlertPolicy,
): MonitorRecord {
  const previous = monitor[kind] ?? { since: now, count: 0, notifiedCount: 0, remindAt: now };
  const incident: Incident = { ...previous, count: previous.count + count, quietAt: now + reminderIntervalMs, cause };
  return { ...monitor, [kind]: incident, recoverAt: kind === "missed" ? monitor.recoverAt : undefined };
}

/** Evaluates one batch of the monitors that are due. Returns whether there were any. */
export function processDueMonitors(changeSet: ChangeSet, view: StoreView, policy: AlertPolicy): boolean {
  const { now } = changeSet;
  const monitors = view.findByTime("monitors", now, MONITOR_BATCH_SIZE);
  for (const stored of monitors) {
    let monitor = stored;
    if ((stored.expectedBy ?? Infinity) <= now) {
      const job = changeSet.get("jobs", parseMonitorId(stored.id).id);
      const withinMs = job?.definition.expectSuccessWithin;
      if (job && withinMs)
        monitor = addToIncident(stored, "overdue", describeOverdue(changeSet, stored, job), 1, now, policy);
      monitor = { ...monitor, expectedBy: withinMs && now + Math.max(withinMs, policy.reminderIntervalMs) };
    }
    evaluateMonitor(changeSet, monitor, policy);
  }
  return monitors.length > 0;
}

/** Creates the notifications that are due, closes the incidents that have ended, and saves the monitor. */
function evaluateMonitor(changeSet: ChangeSet, current: MonitorRecord, policy: AlertPolicy): void {
  const { now } = changeSet;
  const monitor: Mutable<MonitorRecord> = { ...current };
  const notify = (event: NotificationEvent, incident: Incident): void => {
    monitor.sequence = (monitor.sequence ?? 0) + 1;
    const id = `${monitor.id}/${now}/${String(monitor.sequence).padStart(8, "0")}`;
    enqueueAlert(changeSet, { id, monitor: monitor.id, event, at: now, incident }, policy);
  };
  const recoveryExpiries = monitor.recoveryExpiries?.filter((expiry) => expiry > now) ?? [];
  if ((monitor.recoverAt ?? Infinity) <= now) {
    const incident = monitor.failed ?? (monitor.overdue && { ...monitor.overdue, count: 0 });
    if (incident) notify("recovered", incident);
    recoveryExpiries.push(now + policy.reminderIntervalMs);
    monitor.failed = monitor.overdue = monitor.recoverAt = monitor.isFlapping = undefined;
  }
  monitor.recoveryExpiries = recoveryExpiries.length > 0 ? recoveryExpiries : undefined;
  for (const kind of INCIDENT_KINDS) {
    const incident = monitor[kind];
    if (!incident || incident.count === incident.notifiedCount || incident.remindAt > now) continue;
    notify(kind, incident);
    monitor[kind] = { ...incident, notifiedCount: incident.count, remindAt: now + policy.reminderIntervalMs };
  }
  if (getMissExpiry(monitor) <= now) monitor.missed = undefined;
  if (getFailureExpiry(monitor) <= now) monitor.failed = monitor.recoverAt = undefined;
  saveMonitor(changeSet, monitor);
}

function enqueueAlert(changeSet: ChangeSet, alert: Omit<Alert, "destination">, { routes }: AlertPolicy): void {
  const subject = parseMonitorId(alert.monitor).id;
  for (const { destination, events, jobs } of routes) {
    if (!events.includes(alert.event) || jobs?.includes(subject) === false) continue;
    const options = { partition: destination, expiresAt: changeSet.now + ALERT_EXPIRY_MS };
    alertChannel.add(changeSet, `${destination}/${alert.id}`, { ...alert, destination }, options);
  }
}
