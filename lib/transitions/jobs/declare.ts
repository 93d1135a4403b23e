import { isDeepStrictEqual } from "node:util";
import type { InputPath } from "../../common/errors.ts";
import { CitrineError } from "../../common/errors.ts";
import { isSameBlockReason } from "../../model/block-reason.ts";
import { cloneFire, cloneTrigger } from "../../model/clone.ts";
import { diffJobFields, pruneSavedData } from "../../model/input/definition-diff.ts";
import type { ParsedJob } from "../../model/input/definitions.ts";
import { assertConsistentLimits } from "../../model/input/shared-limits.ts";
import { formatKey } from "../../model/keys.ts";
import type { JobDefinition, JobRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { incrementSourceRevisions } from "../apply/source-revision.ts";
import { requestUnblock } from "../blocking/block.ts";
import { getOwnPauseReason } from "../blocking/block-checker.ts";
import { getLimits } from "../blocking/limits.ts";
import { assertFireable } from "../lookups.ts";
import { declareSuccessDeadline } from "../monitoring/monitors.ts";
import { assertNoCycles, mayCloseCycle } from "../workflows/cycles.ts";
import { replaceJoins } from "../workflows/joins.ts";

export function declareJobs(
  changeSet: ChangeSet,
  jobs: readonly ParsedJob[],
  options: { readonly source?: string; readonly replace?: boolean } = {},
): void {
  const requeuedJobs = jobs.filter(({ id, definition }) => {
    const stored = changeSet.get("jobs", id);
    if (stored && options.replace === false) {
      throw new CitrineError("ALREADY_EXISTS", `Job ${formatKey(id)} already exists and options.replace is false.`);
    }
    const source = options.source ?? stored?.source;
    const isUnchanged = stored && diffJobFields(stored.definition, definition).length === 0;
    if (isUnchanged && source === stored.source) return false;
    const previous = stored ?? changeSet.get("removedJobs", id);
    if (previous && !stored) changeSet.delete("removedJobs", id);
    const saved = pruneSavedData(previous?.saved, previous?.definition.data, definition.data);
    const hasJoins = stored ? stored.hasJoins : changeSet.find("joinsByUpstream", id, 1).length > 0 || undefined;
    changeSet.put("jobs", { id, definition, source, paused: previous?.paused, saved, hasJoins });
    declareSuccessDeadline(changeSet, id, stored?.definition, definition);
    if (previous?.definition.after || definition.after)
      replaceJoins(changeSet, id, previous?.definition.after, definition.after);
    incrementSourceRevisions(changeSet, source, stored?.source);
    if (!isUnchanged) changeSet.addEvent({ event: "jobAdded", job: id });
    return !stored || !isDeepStrictEqual(getQueueingFields(stored.definition), getQueueingFields(definition));
  });
  for (const { id } of requeuedJobs) requeueJobRecords(changeSet, changeSet.get("jobs", id) as JobRecord);
}

/** The fields that decide in which queue a job's records wait, and under which limits. */
function getQueueingFields({ handler, policy }: JobDefinition): unknown {
  return [handler, policy?.overlap, policy?.concurrency, policy?.rateLimit];
}

/** Moves a job's triggers and pending fires to its handler's queue. The next claim blocks them again if necessary. */
function requeueJobRecords(changeSet: ChangeSet, job: JobRecord): void {
  const { handler } = job.definition;
  for (const stored of changeSet.find("triggersByJob", job.id)) {
    const blockedBy = getOwnPauseReason(stored);
    if (stored.handler === handler && isSameBlockReason(stored.blockedBy, blockedBy)) continue;
    changeSet.put("triggers", cloneTrigger(stored, { handler, blockedBy }));
  }
  for (const stored of changeSet.find("pendingByJob", job.id)) {
    if (stored.handler !== handler || stored.blockedBy)
      changeSet.put("fires", cloneFire(stored, { handler, blockedBy: undefined }));
  }
  // Running fires count against the new limit at once.
  for (const stored of changeSet.find("runningByJob", job.id)) {
    const concurrencyKey = getLimits(stored, job).find(({ reason }) => reason.kind === "concurrency-limit")?.reason.key;
    if (concurrencyKey === stored.concurrencyKey) continue;
    if (stored.concurrencyKey !== undefined)
      requestUnblock(changeSet, { kind: "concurrency-limit", key: stored.concurrencyKey });
    changeSet.put("fires", cloneFire(stored, { concurrencyKey }));
  }
}

/** Throws if the `onSuccess` or `onFailure` of `job` names a stored job that cannot be fired. */
export function assertSuccessorsFireable(
  changeSet: ChangeSet,
  { definition }: ParsedJob,
  getPath: () => InputPath,
): void {
  for (const field of ["onSuccess", "onFailure"] as const) {
    const successors = definition[field]?.flatMap((id) => changeSet.get("jobs", id) ?? []) ?? [];
    for (const successor of successors) assertFireable(successor, [...getPath(), field]);
  }
}

const INDEX_BY_LIMIT_FIELD = { concurrency: "jobsByConcurrencyName", rateLimit: "jobsByRateLimitName" } as const;

/** `assertConsistentJobs` can reject only such a job. */
export function isLinkedToOtherJobs(changeSet: ChangeSet, job: ParsedJob): boolean {
  const { policy } = job.definition;
  return (policy?.concurrency?.name ?? policy?.rateLimit?.name) !== undefined || mayCloseCycle(changeSet, job);
}

/** Throws if one of `jobs`, which are stored, is in a cycle or declares a shared limit differently from another job. */
export function assertConsistentJobs(
  changeSet: ChangeSet,
  jobs: readonly ParsedJob[],
  getPath: (id: string) => InputPath,
): void {
  assertNoCycles(changeSet, jobs, getPath);
  assertConsistentLimits(jobs, getPath, (field, name) => changeSet.find(INDEX_BY_LIMIT_FIELD[field], name));
}
