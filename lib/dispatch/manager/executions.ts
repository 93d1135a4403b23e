// Tracks each execution of a scheduled launch from the hosts' reports, until no further report is expected.
import type { Message } from "../../brokers/broker.ts";
import { type ChangeSet, DETACHED_NODE, type RecordView, toId } from "../../extension.ts";
import { markAsResent, RUN_SCHEDULED, TO_ANY, TO_MANY, toCommandMessage } from "../protocol.ts";
import type { Report, RunResult } from "../report.ts";
import { type HistoryOrigin, toHistoryRecord, toHostResult } from "./history.ts";
import { enqueueHostCommand } from "./host-commands.ts";
import { isAlive } from "./hosts.ts";
import {
  describeMissingReports,
  getWaitingFire,
  listMissingHosts,
  toSettledExecution,
  updateLaunchFire,
} from "./outcome.ts";
import {
  type Claimant,
  type ExecutionRecord,
  executions,
  type HostRecord,
  type HostReference,
  type HostResult,
  hosts,
  type LaunchRecord,
  launches,
  matchesHost,
  pools,
  reviewTimes,
  toHostKey,
} from "./records.ts";

/** How long after its agents' `maxExecutionTime` a host's result may take to arrive. */
const RESULT_GRACE_MS = 60_000;
const REVIEW_DELAY_MS = 10_000;
const MIN_REVIEW_BUCKET_MS = 5000;
const REVIEW_BATCH_SIZE = 2000;
/** A finished execution is retained this long, in case the broker loses its acknowledgement and redelivers it. */
const FINISHED_RETENTION_MS = 2 * 60_000;
const MAX_RESENDS = 3;

export function toLaunchMessage(
  { name, application, pool, mode, agents }: LaunchRecord,
  { executionId, expiresAt, data }: Pick<ExecutionRecord, "executionId" | "expiresAt" | "data">,
  servers: readonly string[],
): Message {
  const command = {
    type: RUN_SCHEDULED,
    runMode: "schedule",
    agentGroupName: name,
    executionId,
    agents,
    data,
  } as const;
  return toCommandMessage(command, mode === "any" ? TO_ANY : TO_MANY, { application, pool, hosts: servers }, expiresAt);
}

/** Stores `execution`, and schedules its review at least `REVIEW_DELAY_MS` after `reviewAfter`. */
export function saveExecution(changeSet: ChangeSet, execution: ExecutionRecord, reviewAfter: number): void {
  // Every supervisor cycle lists the review times, so the bucket size grows with the distance to keep them few.
  const scale = Math.max((reviewAfter - changeSet.now) / MIN_REVIEW_BUCKET_MS / 16, 1);
  const bucketMs = MIN_REVIEW_BUCKET_MS * 2 ** Math.floor(Math.log2(scale));
  const reviewAt = Math.ceil((reviewAfter + REVIEW_DELAY_MS) / bucketMs) * bucketMs;
  executions.put(changeSet, execution.executionId, { ...execution, reviewAt }, `${reviewAt}`);
  // A blind write: reading the record first would make the transactions of all firing nodes conflict.
  reviewTimes.put(changeSet, `${reviewAt}`, reviewAt);
}

function getHost(
  view: RecordView,
  { application }: ExecutionRecord,
  { host, incarnation }: HostReference,
): HostRecord | undefined {
  return hosts.get(view, toHostKey({ application, host, incarnation }));
}

const hasEnded = (host: HostRecord | undefined): boolean => host !== undefined && !isAlive(host);

function toHistoryOrigin({ origin, launch, scheduledAt }: ExecutionRecord): HistoryOrigin {
  return { ...origin, job: origin.job ?? toId(launch), scheduledAt };
}

/** Returns false if the report is a claim and an earlier claimant has finished the execution or is still running it. */
export function recordClaim(changeSet: ChangeSet, report: Report & { executionId: string; claim: boolean }): boolean {
  const execution = executions.get(changeSet, report.executionId);
  if (!execution) return true;
  const isSender = matchesHost(report);
  const owner = execution.claimants.find(
    (claimant) =>
      claimant.state === "finished" ||
      (claimant.state === "running" && !hasEnded(getHost(changeSet, execution, claimant))),
  );
  if (report.claim && owner && !isSender(owner)) {
    const claimants = execution.claimants.filter((claimant) => !isSender(claimant) || claimant.state !== "running");
    saveExecution(
      changeSet,
      updateLaunchFire(changeSet, { ...execution, claimants, duplicateDropped: true }),
      changeSet.now,
    );
    return false;
  }
  if (!execution.claimants.some(isSender)) {
    const claimant: Claimant = {
      host: report.host,
      incarnation: report.incarnation,
      updatedAt: changeSet.now,
      state: "running",
    };
    const claimants = [...execution.claimants, claimant];
    saveExecution(changeSet, updateLaunchFire(changeSet, { ...execution, claimants }), changeSet.now);
  }
  return true;
}

export function recordScheduledResult(changeSet: ChangeSet, report: Report<RunResult>): void {
  const stored = executions.get(changeSet, report.executionId);
  const isSender = matchesHost(report);
  const previous = stored?.claimants.find(isSender);
  if (!stored || previous?.state === "finished" || previous?.state === "interrupted") return;
  const result = toHostResult(report);
  const state = result.outcome === "interrupted" ? "interrupted" : "finished";
  const updated = endClaimant(changeSet, stored, report, state, result);
  const claimants = previous
    ? stored.claimants.map((claimant) => (isSender(claimant) ? updated : claimant))
    : [...stored.claimants, updated];
  const isFinished = stored.mode === "any" && claimants.every((claimant) => claimant.state === "finished");
  const execution = updateLaunchFire(changeSet, { ...stored, claimants });
  saveExecution(changeSet, execution, changeSet.now + (isFinished ? FINISHED_RETENTION_MS : 0));
}

/**
 * Keeps `result` for the fire's outcome. It becomes a history entry of its own if no fire waits for it, or if the
 * launch goes on to another host.
 */
function endClaimant(
  changeSet: ChangeSet,
  execution: ExecutionRecord,
  { host, incarnation }: HostReference,
  state: Claimant["state"],
  result: HostResult,
): Claimant {
  const claimant = { host, incarnation, updatedAt: changeSet.now, state };
  if ((execution.mode === "many" || state === "finished") && getWaitingFire(changeSet, execution))
    return { ...claimant, result };
  appendHostResult(changeSet, execution, host, result);
  return claimant;
}

function appendHostResult(changeSet: ChangeSet, execution: ExecutionRecord, host: string, result: HostResult): void {
  const { executionId } = execution;
  changeSet.appendHistory(toHistoryRecord(changeSet, { host, executionId }, result, toHistoryOrigin(execution)));
}

export function hasDueReviews(view: RecordView): boolean {
  return reviewTimes.list(view).some((reviewAt) => reviewAt <= view.now);
}

/** Call only when every queued report is stored; otherwise an unread report would count as missing. */
export function reviewExecutions(changeSet: ChangeSet): void {
  const dueExecutions: ExecutionRecord[] = [];
  for (const reviewAt of reviewTimes.list(changeSet).filter((time) => time <= changeSet.now)) {
    dueExecutions.push(...executions.list(changeSet, `${reviewAt}`, REVIEW_BATCH_SIZE - dueExecutions.length));
    if (dueExecutions.length >= REVIEW_BATCH_SIZE) break;
    reviewTimes.delete(changeSet, `${reviewAt}`);
  }
  for (const execution of dueExecutions) {
    const pending = reviewExecution(changeSet, execution);
    if (pending) saveExecution(changeSet, ...pending);
    else executions.delete(changeSet, execution.executionId);
  }
}

/** Resends the launch or records missing results. Returns undefined if no further report is expected. */
function reviewExecution(
  changeSet: ChangeSet,
  stored: ExecutionRecord,
): [execution: ExecutionRecord, reviewAfter: number] | undefined {
  const { now } = changeSet;
  const fire = getWaitingFire(changeSet, stored);
  if (fire && fire.node !== DETACHED_NODE) return [stored, now];
  if (!stored.sent) return undefined;
  const claimants = stored.claimants.map((claimant) => expireClaimant(changeSet, stored, claimant));
  let execution = updateLaunchFire(changeSet, { ...stored, claimants });
  if (!fire && execution.state === "open") {
    // The fire was cancelled, so these results are part of no outcome.
    for (const { host, result } of claimants) if (result) appendHostResult(changeSet, execution, host, result);
    execution = toSettledExecution(execution);
  }
  const { mode, expiresAt, executionId, resendCount = 0 } = execution;
  const lastFinished = claimants.findLast(({ state }) => state === "finished");
  const isRunning = claimants.some(({ state }) => state === "running");
  const missingHosts = listMissingHosts(execution);
  const launch = launches.get(changeSet, execution.launch);
  const canResend =
    execution.state !== "settled" &&
    launch?.mode === mode &&
    !launch.asap &&
    now < expiresAt &&
    resendCount < MAX_RESENDS;
  // A topic does not retain messages for a host that was reconnecting.
  const missedServers = missingHosts
    .filter((host) => getHost(changeSet, execution, host)?.state === "on")
    .map(({ host }) => host);
  if (canResend && (missedServers.length > 0 || (execution.duplicateDropped && !lastFinished && !isRunning))) {
    const servers = mode === "many" ? missedServers : (pools.get(changeSet, launch.pool)?.servers ?? []);
    enqueueHostCommand(
      changeSet,
      markAsResent(toLaunchMessage(launch, execution, servers)),
      executionId,
      resendCount + 1,
    );
    return [{ ...execution, duplicateDropped: undefined, duplicated: true, resendCount: resendCount + 1 }, now];
  }
  if (isRunning) return [execution, now];
  const retainUntil =
    lastFinished && !execution.duplicated ? lastFinished.updatedAt + FINISHED_RETENTION_MS : expiresAt;
  if (mode === "any" && now < retainUntil) return [execution, retainUntil];
  if (fire) updateLaunchFire(changeSet, execution, true);
  else if (execution.state === undefined && (claimants.length === 0 || missingHosts.length > 0)) {
    changeSet.appendHistory({
      sequence: 0,
      at: now,
      ...toHistoryOrigin(execution),
      outcome: "skipped",
      reason: "expired",
      message: describeMissingReports(execution),
      detail: JSON.stringify({ executionId }),
    });
  }
  return undefined;
}

/**
 * Ends a running claimant whose host has ended, or whose result is overdue. A host that sends no heartbeats counts as
 * ended once the launch expires.
 */
function expireClaimant(changeSet: ChangeSet, execution: ExecutionRecord, claimant: Claimant): Claimant {
  if (claimant.state !== "running") return claimant;
  const { now } = changeSet;
  const { maxRunMs = Number.POSITIVE_INFINITY } = execution;
  const host = getHost(changeSet, execution, claimant);
  const startedAt = claimant.updatedAt;
  if (host ? !isAlive(host) : now >= execution.expiresAt) {
    const error = `Host "${claimant.host}" started the launch and terminated without reporting a result.`;
    return endClaimant(changeSet, execution, claimant, "lost", { outcome: "interrupted", startedAt, error });
  }
  if (now < startedAt + maxRunMs + RESULT_GRACE_MS) return claimant;
  const error = `Host "${claimant.host}" reported no result within the maxExecutionTime of ${maxRunMs / 1000} s.`;
  const result = { outcome: "timed-out", startedAt, duration: now - startedAt, error } as const;
  return endClaimant(changeSet, execution, claimant, "finished", result);
}
