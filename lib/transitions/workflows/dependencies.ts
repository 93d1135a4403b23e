// The dependency graph. Edges never change: a fire's `unresolvedCount` follows its upstream fires as they finish or are retried.
import { CitrineError, type InputPath } from "../../common/errors.ts";
import { cloneFire, type MutableFire } from "../../model/clone.ts";
import type { BaseFireRecord, FinishedFireRecord, FireRecord } from "../../model/records.ts";
import { getFireState } from "../../model/to-info.ts";
import type { UpstreamResultRecord, WorkflowState } from "../../model/workflow-records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";
import { findFire, getFireTables } from "../lookups.ts";

const MAX_DESCRIBED_DEPENDENCIES = 3;

const toEdgeId = (dependant: string, index: number): string => `${dependant}#${index}`;

export function toUpstreamResult({ id, state, result, trace }: FinishedFireRecord): UpstreamResultRecord {
  return { id, state, result, traceParent: trace?.lastAttempt };
}

export function listUpstreamIds(view: RecordView, { id, workflow }: BaseFireRecord, limit = Infinity): string[] {
  const edges = Array.from({ length: Math.min(workflow?.dependencyCount ?? 0, limit) }, (_, index) =>
    view.get("dependencies", toEdgeId(id, index)),
  );
  return edges.flatMap((edge) => edge?.upstream ?? []);
}

export function loadUpstreamResults(view: RecordView, fire: FireRecord): UpstreamResultRecord[] {
  return listUpstreamIds(view, fire).flatMap((id) => view.get("upstreamResults", id) ?? []);
}

/** Throws unless each id is that of a known fire. */
export function assertFiresExist(view: RecordView, ids: readonly string[], path: InputPath): void {
  const index = ids.map((id) => findFire(view, id) ?? view.get("upstreamResults", id)).indexOf(undefined);
  if (index < 0) return;
  throw new CitrineError(
    "NOT_FOUND",
    `dependsOn[${index}] is "${ids[index]}", but there is no such fire. It may have finished longer ago than finished fires are retained.`,
    { path: [...path, "dependsOn", index] },
  );
}

export function addEdges(
  changeSet: ChangeSet,
  fire: MutableFire,
  upstreamIds: readonly string[],
  onDependencyFailure: WorkflowState["onDependencyFailure"],
): void {
  fire.workflow = { dependencyCount: upstreamIds.length, onDependencyFailure };
  for (const [index, upstream] of upstreamIds.entries())
    changeSet.put("dependencies", { id: toEdgeId(fire.id, index), dependant: fire.id, upstream });
}

/**
 * Sets `unresolvedCount` and `blockedBy` on a fire that is about to become pending, and marks its upstream fires.
 * Returns an upstream result because of which it must be cancelled instead, if there is one.
 */
export function evaluateDependencies(changeSet: ChangeSet, fire: MutableFire): UpstreamResultRecord | undefined {
  let unresolvedCount = 0;
  let failure: UpstreamResultRecord | undefined;
  for (const id of listUpstreamIds(changeSet, fire)) {
    const upstream = findFire(changeSet, id);
    if (upstream && !upstream.workflow?.hasDependants) {
      const marked = { ...upstream, workflow: { ...upstream.workflow, hasDependants: true as const } };
      for (const table of getFireTables(changeSet, upstream))
        changeSet.put(table, table === "fires" ? cloneFire(marked) : marked);
      if ("state" in upstream) changeSet.put("upstreamResults", toUpstreamResult(upstream));
    }
    if (upstream && !("state" in upstream)) {
      unresolvedCount++;
      continue;
    }
    let result = changeSet.get("upstreamResults", id);
    if (!result && upstream) {
      result = toUpstreamResult(upstream);
      changeSet.put("upstreamResults", result);
    }
    if (result?.state !== "succeeded" && fire.workflow?.onDependencyFailure !== "run") failure ??= result;
  }
  setUnresolvedCount(fire, unresolvedCount);
  return failure;
}

function setUnresolvedCount(fire: MutableFire, count: number): void {
  fire.workflow = { ...fire.workflow, unresolvedCount: count || undefined };
  fire.blockedBy = count > 0 ? { kind: "dependency", key: fire.id } : undefined;
}

/** Adds `countDelta` to the count of each fire that still waits for `upstream`. With `cancelDependant`, calls that instead for those that need a success. */
export function updateDependants(
  changeSet: ChangeSet,
  upstream: string,
  countDelta: 1 | -1,
  cancelDependant?: (dependant: FireRecord) => void,
): void {
  for (const edge of changeSet.find("dependenciesByUpstream", upstream)) {
    const stored = changeSet.get("fires", edge.dependant);
    const { unresolvedCount, onDependencyFailure } = stored?.workflow ?? {};
    if (!stored || !unresolvedCount) continue;
    if (cancelDependant && onDependencyFailure !== "run") cancelDependant(stored);
    else {
      const dependant = cloneFire(stored);
      setUnresolvedCount(dependant, unresolvedCount + countDelta);
      // Its lateness counts from now, not from when it was enqueued.
      if (!dependant.blockedBy) dependant.dueAt = Math.max(stored.dueAt as number, changeSet.now);
      changeSet.put("fires", dependant);
    }
  }
}

/** Deletes the edges and steps of fires that will not run again, and the upstream results that nothing else needs. */
export function deleteWorkflowRecords(changeSet: ChangeSet, fires: readonly BaseFireRecord[]): void {
  const upstreamIds = new Set<string>();
  for (const fire of fires) {
    for (const [index, upstream] of listUpstreamIds(changeSet, fire).entries()) {
      changeSet.delete("dependencies", toEdgeId(fire.id, index));
      upstreamIds.add(upstream);
    }
    if (fire.workflow?.hasSteps)
      for (const { id } of changeSet.find("stepsByFire", fire.id)) changeSet.delete("steps", id);
  }
  for (const id of upstreamIds) {
    if (changeSet.find("dependenciesByUpstream", id, 1).length === 0 && changeSet.get("upstreamResults", id))
      changeSet.delete("upstreamResults", id);
  }
}

/** Completes the sentence "It waits for …". */
export function describeDependencies(view: RecordView, fire: FireRecord): string {
  const { unresolvedCount = 0, dependencyCount } = fire.workflow ?? {};
  const unfinished = listUpstreamIds(view, fire).flatMap((id) => view.get("fires", id) ?? []);
  const examples = unfinished
    .slice(0, MAX_DESCRIBED_DEPENDENCIES)
    .map((upstream) => `${upstream.id} (${upstream.job ?? upstream.trigger}, ${getFireState(upstream)})`);
  return `${unresolvedCount} of its ${dependencyCount} dependencies: ${examples.join(", ")}${unfinished.length > examples.length ? ", …" : ""}`;
}
