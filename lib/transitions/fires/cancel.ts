import { cloneFire } from "../../model/clone.ts";
import type { FireRecord, SkipReason } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { recordSkippedFire } from "../history.ts";
import { finishFire } from "./finish.ts";

export function cancelPendingFire(changeSet: ChangeSet, fire: FireRecord, reason: SkipReason, message: string): void {
  recordSkippedFire(changeSet, fire, reason, message);
  finishFire(changeSet, fire, { state: "cancelled", message });
}

/** Cancels a pending fire. A running attempt continues to its end, and is not retried. */
export function cancelFutureAttempts(changeSet: ChangeSet, { id }: FireRecord, message: string): void {
  // Read again: cancelling a fire that it depends on may have changed or cancelled it.
  const fire = changeSet.get("fires", id);
  if (!fire) return;
  if (fire.node === undefined) cancelPendingFire(changeSet, fire, "removed", message);
  else if (!fire.cancelled) changeSet.put("fires", cloneFire(fire, { cancelled: true }));
}
