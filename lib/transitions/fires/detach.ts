// A detached fire is running outside every scheduler, as a launch does on its hosts. It counts against its job's limits,
// uses no slot, and is not recovered after a crash. The extension that detached it must complete it.
import { cloneFire } from "../../model/clone.ts";
import { mergeJson } from "../../model/json.ts";
import { DETACHED_NODE, type FireRecord, type Outcome } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { getJob } from "../lookups.ts";
import { type AttemptResult, completeAttempts, INTERRUPTED_MESSAGE } from "./complete.ts";

/** Detaches a running fire, or updates a detached one. The result of its handler is then discarded as stale. */
export function detachFire(
  changeSet: ChangeSet,
  fire: FireRecord,
  status: Pick<FireRecord, "progress" | "waitingFor">,
): void {
  changeSet.put("fires", cloneFire(fire, { ...status, node: DETACHED_NODE }));
}

/** Ends the attempt of a detached fire as a handler's result would, with retries, successors and history. */
export function completeDetachedFire(
  changeSet: ChangeSet,
  stored: FireRecord,
  {
    startedAt = stored.startedAt,
    ...result
  }: Omit<AttemptResult, "fire"> & { outcome: Outcome; startedAt?: number | undefined },
): void {
  const fire = cloneFire(stored, { startedAt, waitingFor: undefined });
  changeSet.put("fires", fire);
  const definition = getJob(changeSet, fire)?.definition;
  const [status] = completeAttempts(changeSet, [{ ...result, fire }], false);
  const { outcome, duration = changeSet.now - (startedAt as number) } = result;
  const error = outcome === "interrupted" ? { code: "INTERRUPTED", message: INTERRUPTED_MESSAGE } : result.error;
  changeSet.addEvent({
    event: "completed",
    fire,
    data: mergeJson(definition?.data, fire.data),
    options: definition?.options,
    outcome,
    duration,
    error: error && { code: String(error.code), message: error.message },
    result: outcome === "succeeded" ? result.resultJson : undefined,
    willRetry: status === "requeued",
  });
}
