// Tracks which hosts are alive, and reconciles their ASAP assignments with their reports.
import { type ChangeSet, type RecordView, toId } from "../../extension.ts";
import { LAUNCH_HANDLER } from "../launch.ts";
import {
  DEFAULT_LEASE_MS,
  type Heartbeat,
  type HostIdentity,
  type Report,
  type RunningLaunch,
  type RunResult,
} from "../report.ts";
import { toHistoryRecord, toHostResult } from "./history.ts";
import { hostCommandChannel } from "./host-commands.ts";
import {
  type AssignmentRecord,
  assignments,
  computeCommandId,
  type HostRecord,
  hosts,
  putAssignment,
  requestRebalance,
  toAssignmentKey,
  toHostKey,
} from "./records.ts";

/** After this time, a heartbeat that does not reflect a command causes it to be resent. */
const COMMAND_ACK_TIMEOUT_MS = 5000;
const ENDED_HOST_RETENTION_MS = 7 * 86_400_000;
const SUPERSEDED_HOST_RETENTION_MS = 10 * 60_000;

export const isAlive = (host: HostRecord | undefined): boolean => host?.state === "on" || host?.state === "draining";

const toServerKey = (application: string, server: string): string => `${application}|${server}`;

/** Returns the current incarnation of each server: the highest, unless a lower one has outlived it by a lease. */
export function selectCurrentHosts(allHosts: readonly HostRecord[]): Map<string, HostRecord> {
  const currentHosts = new Map<string, HostRecord>();
  for (const host of allHosts.toSorted((a, b) => b.incarnation - a.incarnation)) {
    const key = toServerKey(host.application, host.host);
    const higher = currentHosts.get(key);
    if (!higher || (!isAlive(higher) && host.lastSeenAt > higher.lastSeenAt + host.leaseMs))
      currentHosts.set(key, host);
  }
  return currentHosts;
}

/** Returns the hosts of `application` on `servers` that accept new work. */
export function selectLiveHosts(
  currentHosts: ReadonlyMap<string, HostRecord>,
  application: string,
  servers: readonly string[],
): HostRecord[] {
  return servers
    .flatMap((server) => currentHosts.get(toServerKey(application, server)) ?? [])
    .filter(({ state }) => state === "on");
}

/** Returns the host if its state changed. */
export function recordHeartbeat(changeSet: ChangeSet, report: Report<Heartbeat>): HostRecord | undefined {
  const { application, host, incarnation, sequence, lease: leaseMs, load } = report;
  const stored = hosts.get(changeSet, toHostKey(report));
  if (stored && (stored.state === "off" || sequence <= stored.sequence)) return undefined;
  const state = report.draining || stored?.state === "draining" ? "draining" : "on";
  const record: HostRecord = {
    application,
    host,
    incarnation,
    state,
    sequence,
    lastSeenAt: changeSet.now,
    leaseMs,
    load,
  };
  hosts.put(changeSet, toHostKey(record), record);
  reconcileAssignments(changeSet, record, report.running);
  if (state === stored?.state) return undefined;
  requestRebalance(changeSet);
  return record;
}

function reconcileAssignments(changeSet: ChangeSet, host: HostRecord, running: readonly RunningLaunch[]): void {
  const reportedTokens = new Map(running.map(({ agentGroupName, token }) => [agentGroupName, token]));
  for (const assignment of assignments.list(changeSet, toHostKey(host))) {
    const token = reportedTokens.get(assignment.launch);
    reportedTokens.delete(assignment.launch);
    if (assignment.state !== "stopping" && token === assignment.token) {
      markAsRunning(changeSet, host, assignment);
    } else if (!assignment.unacknowledged && !isCommandInFlight(changeSet, assignment)) {
      putAssignment(changeSet, host, { ...assignment, unacknowledged: true });
      requestRebalance(changeSet);
    }
  }
  // Adopt launches that run without an assignment, so that none starts elsewhere before a rebalance keeps or stops it.
  for (const [launch, token] of reportedTokens) {
    putAssignment(changeSet, host, { launch, token, state: "running" });
    requestRebalance(changeSet, token);
  }
}

function isCommandInFlight(view: RecordView, { state, command }: AssignmentRecord): boolean {
  if (state === "running" || !command) return false;
  return Math.abs(view.now - command.createdAt) < COMMAND_ACK_TIMEOUT_MS || hostCommandChannel.has(view, command.id);
}

function markAsRunning(changeSet: ChangeSet, host: HostIdentity, assignment: AssignmentRecord): void {
  if (assignment.state === "running" && !assignment.unacknowledged) return;
  putAssignment(changeSet, host, { ...assignment, state: "running", command: undefined, unacknowledged: undefined });
}

/** Applies `asap-started` or `asap-stopped` if its token is the assignment's, however late it arrives. */
export function recordAcknowledgement(changeSet: ChangeSet, report: Report & RunningLaunch): void {
  const key = toAssignmentKey(report, report.agentGroupName);
  const assignment = assignments.get(changeSet, key);
  const host = hosts.get(changeSet, toHostKey(report));
  if (!host || !isAlive(host)) return;
  const { sequence } = report;
  // Advancing `sequence` makes earlier heartbeats stale.
  if (sequence > host.sequence) hosts.put(changeSet, toHostKey(host), { ...host, sequence, suspectedBy: undefined });
  if (assignment?.token !== report.token) return;
  if (report.type === "asap-started" && assignment.state === "starting") markAsRunning(changeSet, host, assignment);
  if (report.type === "asap-stopped" && assignment.state === "stopping") {
    assignments.delete(changeSet, key);
    requestRebalance(changeSet);
  }
}

export function recordAsapResult(changeSet: ChangeSet, report: Report<RunResult>): void {
  const assignment = assignments.get(changeSet, toAssignmentKey(report, report.agentGroupName));
  if (!assignment || report.sequence <= (assignment.lastResultSequence ?? -1)) return;
  const job = toId(assignment.launch);
  const entry = toHistoryRecord(changeSet, report, toHostResult(report), {
    trigger: job,
    job,
    scheduledAt: report.startedAt,
  });
  changeSet.appendHistory(entry);
  // A result of an earlier start command may be about an agent that the launch no longer has.
  const isCurrent = report.executionId === computeCommandId(report, assignment.launch, assignment.token);
  const isAgentMissing =
    assignment.isAgentMissing || (isCurrent && report.agents.some(({ missing }) => missing)) || undefined;
  const error = assignment.isAgentMissing ? assignment.error : entry.error;
  putAssignment(changeSet, report, { ...assignment, lastResultSequence: report.sequence, error, isAgentMissing });
}

/** `off` is the terminal state of an incarnation: later reports do not change it. */
export function recordHostOff(changeSet: ChangeSet, report: Report): HostRecord | undefined {
  const { application, host, incarnation, sequence } = report;
  const stored = hosts.get(changeSet, toHostKey(report));
  if (stored?.state === "off") return undefined;
  const leaseMs = stored?.leaseMs ?? DEFAULT_LEASE_MS;
  return endIncarnation(changeSet, {
    application,
    host,
    incarnation,
    sequence,
    leaseMs,
    load: 0,
    lastSeenAt: changeSet.now,
    state: "off",
  });
}

/** A host from which one manager has received no report for a whole lease. */
export interface Suspicion {
  readonly hostKey: string;
  /** The host's `sequence` during that time. */
  readonly sequence: number;
  /** Twice the lease has passed, so the other managers' agreement is no longer required. */
  readonly isConclusive: boolean;
}

/**
 * Records the suspicions of the manager on `node`, which has no unread report. Another manager may have received the
 * heartbeats and not yet stored them, so a host is lost only once all managers suspect it. Returns the lost hosts.
 */
export function recordSuspicions(changeSet: ChangeSet, suspicions: readonly Suspicion[], node: string): HostRecord[] {
  const managerNodes = changeSet
    .getAll("nodes")
    .filter(({ leaseUntil, handlers }) => leaseUntil > changeSet.now && handlers.includes(LAUNCH_HANDLER));
  return suspicions.flatMap(({ hostKey, sequence, isConclusive }) => {
    const host = hosts.get(changeSet, hostKey);
    if (!host || !isAlive(host) || host.sequence !== sequence) return [];
    const suspectedBy = [...new Set(host.suspectedBy).add(node)];
    if (isConclusive || managerNodes.every(({ id }) => suspectedBy.includes(id))) {
      return endIncarnation(changeSet, { ...host, state: "lost" });
    }
    if (suspectedBy.length !== host.suspectedBy?.length) hosts.put(changeSet, hostKey, { ...host, suspectedBy });
    return [];
  });
}

/** Stores a host that is `off` or `lost`, and releases its assignments. */
function endIncarnation(changeSet: ChangeSet, host: HostRecord): HostRecord {
  hosts.put(changeSet, toHostKey(host), { ...host, suspectedBy: undefined });
  for (const { launch, state } of assignments.list(changeSet, toHostKey(host))) {
    assignments.delete(changeSet, toAssignmentKey(host, launch));
    if (host.state === "off" || state !== "running") continue;
    const job = toId(launch);
    changeSet.appendHistory({
      sequence: 0,
      at: changeSet.now,
      scheduledAt: changeSet.now,
      trigger: job,
      job,
      outcome: "interrupted",
      error: `Host "${host.host}" sent no heartbeat within its lease of ${host.leaseMs} ms.`,
      detail: JSON.stringify({ host: host.host }),
    });
  }
  requestRebalance(changeSet);
  return host;
}

/** The record of an ended incarnation serves as a tombstone, so that a delayed report cannot mark it alive. */
export function purgeEndedHosts(changeSet: ChangeSet): void {
  const allHosts = hosts.list(changeSet);
  const currentHosts = new Set(selectCurrentHosts(allHosts).values());
  for (const host of allHosts) {
    const retentionMs = currentHosts.has(host) ? ENDED_HOST_RETENTION_MS : SUPERSEDED_HOST_RETENTION_MS;
    if (!isAlive(host) && changeSet.now - host.lastSeenAt > retentionMs + host.leaseMs)
      hosts.delete(changeSet, toHostKey(host));
  }
}
