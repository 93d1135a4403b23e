import type { FinishedFireRecord, FireRecord } from "../../model/records.ts";
import type { UpstreamResultRecord } from "../../model/workflow-records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { COMPLETED_FIRE_RETENTION_MS, FAILED_FIRE_RETENTION_MS } from "../../store/retention.ts";
import { recordSkippedFire } from "../history.ts";
import { restartDelay } from "../triggers/fixed-delay.ts";
import { deleteWorkflowRecords, toUpstreamResult, updateDependants } from "../workflows/dependencies.ts";

export type FireOutcome = Pick<
  FinishedFireRecord,
  "state" | "startedAt" | "result" | "message" | "errors" | "progress" | "jobDefinition" | "trace"
>;

/** Ends a fire, and resolves or cancels the fires that depend on it. Every fire ends here. */
export function finishFire(changeSet: ChangeSet, fire: FireRecord, outcome: FireOutcome): FinishedFireRecord {
  const finished = moveToFinished(changeSet, fire, outcome);
  if (fire.delaysTrigger) restartDelay(changeSet, fire.trigger);
  if (finished.workflow) settleWorkflow(changeSet, finished);
  return finished;
}

export function cancelDependant(changeSet: ChangeSet, fire: FireRecord, upstream: UpstreamResultRecord): void {
  settleWorkflow(changeSet, moveToCancelledDependants(changeSet, fire, upstream));
}

/** A queue in place of recursion, since a chain of dependencies may exceed the call stack. */
function settleWorkflow(changeSet: ChangeSet, first: FinishedFireRecord): void {
  const queue = [first];
  for (const finished of queue) {
    const hasSucceeded = finished.state === "succeeded";
    if (hasSucceeded) deleteWorkflowRecords(changeSet, [finished]);
    if (!finished.workflow?.hasDependants || changeSet.find("dependenciesByUpstream", finished.id).length === 0)
      continue;
    const result = toUpstreamResult(finished);
    changeSet.put("upstreamResults", result);
    const cancel = (dependant: FireRecord): number =>
      queue.push(moveToCancelledDependants(changeSet, dependant, result));
    updateDependants(changeSet, finished.id, -1, hasSucceeded ? undefined : cancel);
  }
}

/** The fire is retained for as long as a failed one, since retrying `upstream` brings it back. */
function moveToCancelledDependants(
  changeSet: ChangeSet,
  fire: FireRecord,
  upstream: UpstreamResultRecord,
): FinishedFireRecord {
  const message = `It depends on fire "${upstream.id}", which ${upstream.state === "failed" ? "failed" : "was cancelled"}.`;
  recordSkippedFire(changeSet, fire, "dependency", message);
  const finished = moveToFinished(changeSet, fire, { state: "cancelled", message });
  changeSet.put("cancelledDependants", { ...finished, purgeAt: changeSet.now + FAILED_FIRE_RETENTION_MS });
  return finished;
}

function moveToFinished(changeSet: ChangeSet, fire: FireRecord, outcome: FireOutcome): FinishedFireRecord {
  const isFailed = outcome.state === "failed";
  const finished = {
    id: fire.id,
    handler: fire.handler,
    priority: fire.priority,
    trigger: fire.trigger,
    job: fire.job,
    retentionKey: fire.retentionKey,
    policy: fire.policy,
    data: fire.data,
    scheduledAt: fire.scheduledAt,
    previousFireTime: fire.previousFireTime,
    cause: fire.cause,
    attempt: fire.attempt,
    startedAt: outcome.startedAt ?? fire.startedAt,
    errors: outcome.errors ?? fire.errors,
    progress: outcome.progress ?? fire.progress,
    state: outcome.state,
    finishedAt: changeSet.now,
    purgeAt: changeSet.now + (isFailed ? FAILED_FIRE_RETENTION_MS : COMPLETED_FIRE_RETENTION_MS),
    result: outcome.result,
    message: outcome.message,
    jobDefinition: outcome.jobDefinition,
    workflow: fire.workflow,
    trace: outcome.trace ?? fire.trace,
  } satisfies Record<keyof FinishedFireRecord, unknown>;
  changeSet.delete("fires", fire.id);
  changeSet.put(isFailed ? "failedFires" : "completedFires", finished);
  return finished;
}
