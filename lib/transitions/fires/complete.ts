// Stores the results of attempts, and decides what follows each: a retry, a recovery, or the end of the fire.
import { crc32 } from "node:zlib";
import { computeBackoffDelay } from "../../common/backoff.ts";
import { cloneFire, cloneTrigger, type MutableFire } from "../../model/clone.ts";
import { type JsonText, mergeJson } from "../../model/json.ts";
import type {
  AttemptError,
  FireRecord,
  JobRecord,
  Outcome,
  RetryPolicy,
  RunPolicy,
  SkipReason,
} from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { getHandlerRetentionKey } from "../../store/retention.ts";
import { blockRecord, requestUnblock } from "../blocking/block.ts";
import { CRASH_ISOLATION, getOverlapReason, isSuspect } from "../blocking/limits.ts";
import { getHistoryHandler } from "../history.ts";
import { deleteOrphanedJobs } from "../jobs/delete.ts";
import { getJob, getPolicy } from "../lookups.ts";
import { renewSuccessDeadline } from "../monitoring/monitors.ts";
import { enqueuePing } from "../monitoring/pings.ts";
import { fireSuccessors } from "../workflows/chain.ts";
import { cancelPendingFire } from "./cancel.ts";
import { finishFire } from "./finish.ts";

/** After this many consecutive crashes a fire runs alone, and it fails if that attempt crashes too. */
const RUN_ALONE_CRASH_COUNT = 5;
/** On a busy cluster a fire may never get to run alone. */
const MAX_CRASH_COUNT = 12;
const MAX_STORED_ERRORS = 100;
/** The attempts that `RetryAfterError` gets when the job has no `retry`. */
const DEFAULT_RETRY_AFTER_ATTEMPTS = 10;

export interface AttemptResult {
  /** As it was claimed. */
  readonly fire: FireRecord;
  readonly outcome: Outcome | "postponed";
  /** How long after its claim the attempt started. */
  readonly startDelayMs?: number | undefined;
  readonly duration?: number | undefined;
  readonly error?: Omit<AttemptError, "attempt"> | undefined;
  /** Set if something other than the handler ended the attempt. `lone-crash`: its process was running nothing else. */
  readonly preemption?: "shutdown" | "lease-lost" | "crash" | "lone-crash" | undefined;
  /** Overrides the retry policy: `false` from a `NonRetryableError`, or the delay of a `RetryAfterError`. */
  readonly retryAfterMs?: number | false | undefined;
  readonly reason?: SkipReason | undefined;
  /** Why it was skipped or postponed. */
  readonly message?: string | undefined;
  readonly postponeMs?: number | undefined;
  /** In place of `postponeMs`, for a durable sleep. */
  readonly wakeAt?: number | undefined;
  readonly traceParent?: string | undefined;
  readonly saved?: JsonText | undefined;
  readonly detail?: JsonText | undefined;
  readonly progress?: JsonText | undefined;
  readonly resultJson?: JsonText | undefined;
  /** Why the handler's return value cannot be stored. */
  readonly resultProblem?: string | undefined;
}

/**
 * - `stale`: the attempt had already been recovered by another node, so its result was discarded.
 * - `deferred`: a caller's open transaction has locked its records, so the result must be submitted again.
 */
export type CompletionStatus = "finalized" | "interrupted" | "requeued" | "stale" | "deferred";

export const mustRunAlone = (fire: FireRecord): boolean => (fire.crashCount ?? 0) >= RUN_ALONE_CRASH_COUNT;

export function isSameAttempt(a: FireRecord, b: FireRecord): boolean {
  return a.node === b.node && a.attempt === b.attempt && a.startedAt === b.startedAt;
}

export function completeAttempts(
  changeSet: ChangeSet,
  results: readonly AttemptResult[],
  recordsNode: boolean,
  canDefer = false,
): CompletionStatus[] {
  const nonDurableJobIds: string[] = [];
  const statuses = results.map((result): CompletionStatus => {
    if (canDefer && changeSet.shouldDefer?.(`complete ${result.fire.id}`)) return "deferred";
    const fire = changeSet.get("fires", result.fire.id);
    if (!fire || !isSameAttempt(fire, result.fire)) return "stale";
    const job = getJob(changeSet, fire);
    if (job?.definition.durable === false) nonDurableJobIds.push(job.id);
    if (fire.hasWaiters) unblockWaiters(changeSet, fire, getPolicy(job, fire));
    if (result.saved !== undefined) saveData(changeSet, fire, job, result.saved);
    // Whether an interrupt reached the handler before it ended depends on timing, which must not change the outcome.
    const outcome = fire.abort === "interrupted" ? "interrupted" : result.outcome;
    if (outcome === "postponed") return postponeFire(changeSet, fire, job, result);
    recordAttempt(changeSet, fire, job, result, outcome, recordsNode);
    const status = retryOrFinish(changeSet, fire, job, result, outcome);
    if (job?.definition.expectSuccessWithin !== undefined && outcome === "succeeded")
      renewSuccessDeadline(changeSet, job);
    if (job?.definition.ping !== undefined && status !== "requeued" && outcome !== "skipped")
      enqueuePing(changeSet, fire, job, outcome === "succeeded" ? "success" : "fail");
    return status;
  });
  if (nonDurableJobIds.length > 0) deleteOrphanedJobs(changeSet, nonDurableJobIds);
  return statuses;
}

function unblockWaiters(changeSet: ChangeSet, fire: FireRecord, policy: RunPolicy | undefined): void {
  const { concurrencyKey } = fire;
  if (concurrencyKey !== undefined) requestUnblock(changeSet, { kind: "concurrency-limit", key: concurrencyKey });
  if (concurrencyKey === undefined || policy?.overlap) requestUnblock(changeSet, getOverlapReason(fire));
  if (isSuspect(fire)) requestUnblock(changeSet, CRASH_ISOLATION.reason);
}

function saveData(changeSet: ChangeSet, fire: FireRecord, job: JobRecord | undefined, data: JsonText): void {
  if (job) changeSet.put("jobs", { ...job, saved: mergeJson(job.saved, data) });
  const trigger = fire.job === undefined && changeSet.get("triggers", fire.trigger);
  if (trigger) changeSet.put("triggers", cloneTrigger(trigger, { saved: mergeJson(trigger.saved, data) }));
}

function postponeFire(
  changeSet: ChangeSet,
  fire: FireRecord,
  job: JobRecord | undefined,
  result: AttemptResult,
): CompletionStatus {
  if (fire.cancelled) {
    cancelPendingFire(changeSet, fire, "removed", "It was removed while it was postponed.");
    return "finalized";
  }
  const pending = toPendingFire(changeSet, fire, job, result, result.postponeMs);
  pending.waitingFor = result.message;
  pending.dueAt = result.wakeAt ?? pending.dueAt;
  changeSet.put("fires", pending);
  return "requeued";
}

/** Without `delayMs` the fire keeps its queue position, ahead of the occurrences that followed it. */
function toPendingFire(
  changeSet: ChangeSet,
  running: FireRecord,
  job: JobRecord | undefined,
  result: AttemptResult,
  delayMs: number | undefined,
): MutableFire {
  const fire = cloneFire(running);
  fire.node = fire.startedAt = fire.abort = fire.hasWaiters = fire.concurrencyKey = fire.delay = undefined;
  fire.handler = job?.definition.handler ?? fire.handler;
  fire.dueAt = delayMs === undefined ? Math.min(fire.scheduledAt, changeSet.now) : changeSet.now + delayMs;
  fire.progress = result.progress ?? fire.progress;
  fire.trace = getTrace(running, result);
  // Its trigger may have finished, and then only the fire can keep the saved data.
  if (!job) fire.data = mergeJson(fire.data, result.saved);
  return fire;
}

const getStartTime = ({ startedAt }: FireRecord, { startDelayMs = 0 }: AttemptResult): number | undefined =>
  startedAt === undefined ? undefined : startedAt + startDelayMs;

function getTrace({ trace }: FireRecord, { traceParent }: AttemptResult): FireRecord["trace"] {
  return traceParent === undefined ? trace : { ...trace, lastAttempt: traceParent };
}

function recordAttempt(
  changeSet: ChangeSet,
  fire: FireRecord,
  job: JobRecord | undefined,
  result: AttemptResult,
  outcome: Outcome,
  recordsNode: boolean,
): void {
  const hasLostJob = fire.retentionKey !== undefined && fire.cancelled && !job;
  changeSet.appendHistory({
    sequence: 0,
    at: changeSet.now,
    trigger: fire.trigger,
    job: fire.job,
    handler: getHistoryHandler(job, fire.handler),
    retentionKey: hasLostJob ? getHandlerRetentionKey(fire.handler) : fire.retentionKey,
    outcome,
    scheduledAt: fire.scheduledAt,
    fire: fire.id,
    attempt: fire.attempt,
    startedAt: getStartTime(fire, result),
    duration: result.duration,
    node: recordsNode ? fire.node : undefined,
    error: result.error?.message ?? (outcome === "interrupted" ? INTERRUPTED_MESSAGE : undefined),
    reason: outcome === "skipped" ? result.reason : undefined,
    message: result.message,
    detail: result.detail,
  });
}

export const INTERRUPTED_MESSAGE = "The run was interrupted on request.";

function retryOrFinish(
  changeSet: ChangeSet,
  fire: FireRecord,
  job: JobRecord | undefined,
  result: AttemptResult,
  outcome: Outcome,
): CompletionStatus {
  const { progress, preemption } = result;
  const trace = getTrace(fire, result);
  const startedAt = getStartTime(fire, result);
  if (outcome === "succeeded") {
    const finished = finishFire(changeSet, fire, {
      state: "succeeded",
      startedAt,
      trace,
      result: result.resultJson,
      message: result.resultProblem,
      progress,
    });
    if (job) fireSuccessors(changeSet, finished, job, undefined);
    return "finalized";
  }
  const isCrash = preemption === "crash" || preemption === "lone-crash";
  const crashCount = isCrash ? (fire.crashCount ?? 0) + 1 : preemption && fire.crashCount;
  const isCulprit =
    isCrash && ((preemption === "lone-crash" && mustRunAlone(fire)) || (crashCount as number) >= MAX_CRASH_COUNT);
  const error = isCulprit ? createCrashError(crashCount as number) : result.error;
  const errors = error && appendError(fire, error);
  const isWithdrawn = fire.cancelled || fire.abort !== undefined;
  if (outcome === "skipped" || (outcome === "interrupted" && (!preemption || isWithdrawn))) {
    const message =
      result.message ??
      error?.message ??
      (outcome === "skipped" ? `It was skipped (${result.reason}).` : INTERRUPTED_MESSAGE);
    finishFire(changeSet, fire, { state: "cancelled", startedAt, trace, message, errors, progress });
    return outcome === "skipped" ? "finalized" : "interrupted";
  }
  const policy = getPolicy(job, fire);
  const delayMs = preemption ? undefined : computeRetryDelay(fire, policy?.retry, result);
  const isRetried = !isWithdrawn && (preemption ? policy?.recover !== false && !isCulprit : delayMs !== undefined);
  if (!isRetried) {
    const jobDefinition = job?.definition.durable === false ? JSON.stringify(job.definition) : undefined;
    const finished = finishFire(changeSet, fire, {
      state: "failed",
      startedAt,
      trace,
      errors,
      progress,
      jobDefinition,
    });
    if (job) fireSuccessors(changeSet, finished, job, error?.message);
    return "finalized";
  }
  const recoveries = preemption ? (fire.recoveries ?? 0) + 1 : fire.recoveries;
  const pending = Object.assign(toPendingFire(changeSet, fire, job, result, delayMs), {
    attempt: fire.attempt + 1,
    recoveries,
    crashCount,
    errors,
  });
  if (isSuspect(pending)) {
    blockRecord(changeSet, pending, CRASH_ISOLATION.reason);
    requestUnblock(changeSet, CRASH_ISOLATION.reason);
  } else changeSet.put("fires", pending);
  return "requeued";
}

function createCrashError(crashCount: number): Omit<AttemptError, "attempt"> {
  const message = `The process ended during ${crashCount} consecutive attempts, so this fire appears to crash it and was given up. Fix the cause, then retry the fire.`;
  return { name: "CitrineError", code: "CRASH_LOOP", message };
}

function appendError(fire: FireRecord, error: Omit<AttemptError, "attempt">): JsonText {
  const errors: AttemptError[] = JSON.parse(fire.errors ?? "[]");
  return JSON.stringify([...errors.slice(1 - MAX_STORED_ERRORS), { attempt: fire.attempt, ...error }]);
}

/** Returns undefined if no retry remains. */
function computeRetryDelay(
  fire: FireRecord,
  retry: RetryPolicy | undefined,
  { retryAfterMs }: AttemptResult,
): number | undefined {
  const failureCount = fire.attempt - (fire.recoveries ?? 0);
  if (retryAfterMs === false) return undefined;
  if (retryAfterMs !== undefined)
    return failureCount < (retry?.attempts ?? DEFAULT_RETRY_AFTER_ATTEMPTS) ? retryAfterMs : undefined;
  if (!retry || failureCount >= retry.attempts) return undefined;
  const backoff = {
    initialDelayMs: retry.delay,
    maxDelayMs: retry.maxDelay,
    factor: retry.factor,
    jitter: retry.jitter,
  };
  // A transition must be deterministic, so the jitter is derived from the attempt.
  return Math.round(computeBackoffDelay(failureCount, backoff, () => crc32(fire.id, fire.attempt) / 2 ** 32));
}

/** Ends the attempts of a process that is gone. */
export function recoverFires(changeSet: ChangeSet, fires: readonly FireRecord[], recordsNode: boolean): void {
  const message = recordsNode
    ? "Its node stopped answering before the run ended."
    : "The process ended before the run did.";
  const error = { name: "CitrineError", code: "RUN_LOST", message };
  const preemption = fires.length === 1 ? "lone-crash" : "crash";
  completeAttempts(
    changeSet,
    fires.map((fire) => ({ fire, outcome: "interrupted", preemption, error })),
    recordsNode,
  );
}

export function saveProgress(changeSet: ChangeSet, updates: readonly Pick<AttemptResult, "fire" | "progress">[]): void {
  for (const { fire, progress } of updates) {
    if (changeSet.shouldDefer?.(`progress ${fire.id}`)) continue;
    const stored = changeSet.get("fires", fire.id);
    if (stored && isSameAttempt(stored, fire)) changeSet.put("fires", cloneFire(stored, { progress }));
  }
}
