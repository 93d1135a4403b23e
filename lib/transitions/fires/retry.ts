import { CitrineError } from "../../common/errors.ts";
import { cloneFire } from "../../model/clone.ts";
import { formatKey } from "../../model/keys.ts";
import type { FinishedFireRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { assertConsistentJobs, declareJobs } from "../jobs/declare.ts";
import { getFireTables, getJob } from "../lookups.ts";
import { evaluateDependencies, updateDependants } from "../workflows/dependencies.ts";
import { type FireSelection, selectFires } from "./manage.ts";

/**
 * Makes failed and cancelled fires pending again, each with its id and a full set of retries, and with them the
 * dependants that they had cancelled. Returns the count of the selected ones. A fire that is selected by id and cannot
 * be retried is an error.
 */
export function retryFires(changeSet: ChangeSet, selection: FireSelection): number {
  const selected = selectFires(changeSet, selection).filter(
    (fire): fire is FinishedFireRecord => "state" in fire && fire.state !== "succeeded",
  );
  const candidates = selected.filter(({ id }) => !changeSet.get("fires", id));
  // Level by level, so that a fire with many upstream fires is evaluated once for each level and not once for each of them.
  for (let level = candidates; level.length > 0;) {
    const upstreams = level.filter((fire) => makePending(changeSet, fire) && fire.workflow?.hasDependants);
    const dependantIds = new Set(
      upstreams.flatMap(({ id }) => changeSet.find("dependenciesByUpstream", id).map((edge) => edge.dependant)),
    );
    level = [...dependantIds].flatMap((id) => changeSet.get("cancelledDependants", id) ?? []);
  }
  const remaining = candidates.filter(({ id }) => !changeSet.get("fires", id));
  if ("ids" in selection && remaining[0]) throw createRetryError(changeSet, remaining[0]);
  return candidates.length - remaining.length;
}

/** Returns false if its job is gone, or a fire that it depends on has not succeeded. */
function makePending(changeSet: ChangeSet, finished: FinishedFireRecord): boolean {
  if (finished.job !== undefined && !getJob(changeSet, finished)) {
    if (finished.jobDefinition === undefined) return false;
    const jobs = [{ id: finished.job, definition: JSON.parse(finished.jobDefinition) }];
    declareJobs(changeSet, jobs);
    assertConsistentJobs(changeSet, jobs, () => []);
  }
  // A fire that was cancelled while it was pending has not used its attempt.
  const attempt = finished.startedAt === undefined ? finished.attempt : finished.attempt + 1;
  const handler = getJob(changeSet, finished)?.definition.handler ?? finished.handler;
  const dueAt = Math.max(
    changeSet.now,
    finished.startedAt === undefined && finished.workflow?.dependencyCount ? finished.scheduledAt : 0,
  );
  const fire = cloneFire(finished, {
    handler,
    attempt,
    recoveries: attempt - 1 || undefined,
    dueAt,
    startedAt: undefined,
    progress: undefined,
  });
  if (fire.workflow?.dependencyCount && evaluateDependencies(changeSet, fire)) return false;
  for (const table of getFireTables(changeSet, finished)) changeSet.delete(table, fire.id);
  changeSet.put("fires", fire);
  if (fire.workflow?.hasDependants) updateDependants(changeSet, fire.id, 1);
  return true;
}

function createRetryError(changeSet: ChangeSet, fire: FinishedFireRecord): CitrineError {
  if (fire.job !== undefined && !getJob(changeSet, fire)) {
    return new CitrineError(
      "NOT_FOUND",
      `Fire "${fire.id}" cannot be retried, because its job ${formatKey(fire.job)} no longer exists. Add the job first.`,
    );
  }
  const upstream = evaluateDependencies(changeSet, cloneFire(fire));
  return new CitrineError(
    "CONFLICT",
    `Fire "${fire.id}" cannot be retried, because it depends on fire "${upstream?.id}", which is ${upstream?.state}. Retry that one.`,
  );
}
