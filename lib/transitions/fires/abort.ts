import { cloneFire } from "../../model/clone.ts";
import { type AbortReason, DETACHED_NODE, type FireRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { completeDetachedFire } from "./detach.ts";

/** Asks the nodes of the running ones among `fires` to abort them, and ends the detached ones. Returns their count. */
export function abortFires(changeSet: ChangeSet, fires: readonly FireRecord[], abort: AbortReason): number {
  const running = fires.filter((fire) => fire.node !== undefined);
  for (const fire of running) {
    if (fire.node === DETACHED_NODE) {
      // Read again: ending an earlier fire may have changed this one.
      const current = changeSet.get("fires", fire.id);
      if (current) completeDetachedFire(changeSet, current, { outcome: "interrupted" });
    } else if (!fire.abort) changeSet.put("fires", cloneFire(fire, { abort }));
  }
  return running.length;
}
