import { CitrineError, type InputPath } from "../../common/errors.ts";
import type { ParsedJob } from "../../model/input/definitions.ts";
import { formatKey } from "../../model/keys.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { listJoiningJobs } from "./joins.ts";

function getSuccessorJobs(changeSet: ChangeSet, id: string): string[] {
  const job = changeSet.get("jobs", id);
  const { onSuccess = [], onFailure = [] } = job?.definition ?? {};
  const joiningJobIds = job?.hasJoins
    ? listJoiningJobs(changeSet, id).filter((each) => changeSet.get("jobs", each))
    : [];
  return [...onSuccess, ...onFailure, ...joiningJobIds];
}

/** A job without references of its own can still close a cycle, if another job already lists it in `after`. */
export function mayCloseCycle(changeSet: ChangeSet, { id, definition }: ParsedJob): boolean {
  return Boolean(
    definition.onSuccess || definition.onFailure || definition.after || changeSet.get("jobs", id)?.hasJoins,
  );
}

/** A depth-first search with an explicit stack, since a chain may exceed the call stack. */
export function assertNoCycles(
  changeSet: ChangeSet,
  jobs: readonly ParsedJob[],
  getPath: (id: string) => InputPath,
): void {
  const visited = new Set<string>();
  for (const { id } of jobs.filter((job) => mayCloseCycle(changeSet, job))) {
    const path = new Set([id]);
    const stack = [{ id, successors: getSuccessorJobs(changeSet, id) }];
    for (let top = stack.at(-1); top; top = stack.at(-1)) {
      const next = top.successors.pop();
      if (next === undefined) {
        visited.add(top.id);
        path.delete(top.id);
        stack.pop();
      } else if (path.has(next)) {
        const cycle = [...[...path].slice([...path].indexOf(next)), next].map(formatKey).join(" → ");
        throw new CitrineError(
          "INVALID_CHAIN",
          `onSuccess, onFailure and after form a cycle: ${cycle}. Remove one of these references.`,
          { path: getPath(id) },
        );
      } else if (!visited.has(next)) {
        path.add(next);
        stack.push({ id: next, successors: getSuccessorJobs(changeSet, next) });
      }
    }
  }
}
