// Fires the jobs that follow a finished fire: by its job's `onSuccess` or `onFailure`, and by other jobs' `after`.
import { hash } from "node:crypto";
import { fromJsonText } from "../../model/json.ts";
import { formatKey, toKey } from "../../model/keys.ts";
import type { FinishedFireRecord, JobRecord } from "../../model/records.ts";
import type { UpstreamResultRecord } from "../../model/workflow-records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { cancelPendingFire } from "../fires/cancel.ts";
import { createJobFire, insertPending, toFireId } from "../fires/create.ts";
import { addEdges, toUpstreamResult } from "./dependencies.ts";
import { recordJoinSuccess } from "./joins.ts";

/** A larger result is only in `fire.dependencies`, since a command receives its data in an environment variable. */
const MAX_INLINE_RESULT_LENGTH = 16 * 1024;

export function fireSuccessors(
  changeSet: ChangeSet,
  finished: FinishedFireRecord,
  job: JobRecord,
  error: string | undefined,
): void {
  const hasSucceeded = finished.state === "succeeded";
  const successors = hasSucceeded ? job.definition.onSuccess : job.definition.onFailure;
  const hasJoins = hasSucceeded && job.hasJoins;
  if (!successors && !hasJoins) return;
  const { now } = changeSet;
  const digest = hash("sha256", finished.id).slice(0, 12);
  const result = (finished.result?.length ?? 0) <= MAX_INLINE_RESULT_LENGTH ? fromJsonText(finished.result) : undefined;
  const data = JSON.stringify({ after: { job: toKey(job.id), fireId: finished.id, error, result } });
  const insertSuccessor = (successor: JobRecord, tag: string, upstreams: readonly UpstreamResultRecord[]): void => {
    const fire = createJobFire(successor, toFireId(successor.id, now, `${tag}-${digest}`), now);
    addEdges(
      changeSet,
      fire,
      upstreams.map(({ id }) => id),
      "run",
    );
    for (const upstream of upstreams) changeSet.put("upstreamResults", upstream);
    insertPending(changeSet, fire, "chain", data);
  };

  const upstreamResult = toUpstreamResult(finished);
  for (const id of successors ?? []) {
    const successor = changeSet.get("jobs", id);
    if (successor) insertSuccessor(successor, "after", [upstreamResult]);
    else {
      const fire = createJobFire(
        { id, definition: { handler: finished.handler } },
        toFireId(id, now, `after-${digest}`),
        now,
      );
      cancelPendingFire(changeSet, fire, "removed", `It was to follow ${formatKey(job.id)}, but no such job exists.`);
    }
  }
  if (hasJoins)
    for (const [successor, successes] of recordJoinSuccess(changeSet, job.id, upstreamResult))
      insertSuccessor(successor, "join", successes);
}
