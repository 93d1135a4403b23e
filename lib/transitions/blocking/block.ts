// A record is blocked when it comes due and cannot start. That takes it out of its queue, so it costs later claims
// nothing. Removing the cause writes one `UnblockRequest`, and claims then unblock the records in batches.
import { type BlockKind, type BlockReason, toBlockId } from "../../model/block-reason.ts";
import { cloneFire, cloneTrigger } from "../../model/clone.ts";
import type { SkipReason } from "../../model/records.ts";
import { compareQueueOrder } from "../../model/tables.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { StoreView } from "../../store/store.ts";
import { type Blockable, isLimitReason, isTrigger } from "./limits.ts";

/** What history reports for the occurrences that a trigger misses while it is blocked. */
const SKIP_REASONS: Record<BlockKind, SkipReason> = {
  "trigger-paused": "paused",
  "job-paused": "paused",
  "group-paused": "paused",
  "handler-missing": "no-handler",
  "job-missing": "no-handler",
  "schedule-error": "no-handler",
  "job-running": "overlap",
  "trigger-running": "overlap",
  "concurrency-limit": "overlap",
  "rate-limit": "misfire",
  "crash-isolation": "misfire",
  dependency: "dependency",
};

export function blockRecord(changeSet: ChangeSet, record: Blockable, blockedBy: BlockReason): void {
  if (isTrigger(record)) {
    // An occurrence that was missed during downtime remains a misfire while it waits for a running fire.
    const skipReason = SKIP_REASONS[blockedBy.kind];
    const delayReason = record.delayReason === "misfire" && skipReason === "overlap" ? "misfire" : skipReason;
    changeSet.put("triggers", cloneTrigger(record, { blockedBy, delayReason }));
  } else changeSet.put("fires", cloneFire(record, { blockedBy }));
  // Otherwise the next claim would unblock `record` and block it again, in an infinite loop.
  // `LimitTracker` does the same for limits.
  if (!isLimitReason(blockedBy)) deleteUnblockRequest(changeSet, blockedBy);
}

export function requestUnblock(changeSet: ChangeSet, reason: BlockReason, dueAt: number = changeSet.now): void {
  const id = toBlockId(reason);
  changeSet.put("unblockRequests", { id, reason, dueAt });
}

export function deleteUnblockRequest(changeSet: ChangeSet, reason: BlockReason): void {
  const id = toBlockId(reason);
  if (changeSet.get("unblockRequests", id)) changeSet.delete("unblockRequests", id);
}

/** Requests an unblock for each of `reasons` that blocks at least one record. */
export function requestUnblockIfNeeded(changeSet: ChangeSet, view: StoreView, reasons: readonly BlockReason[]): void {
  for (const reason of reasons) if (findBlocked(view, reason, 1).length > 0) requestUnblock(changeSet, reason);
}

export function findBlocked(view: StoreView, reason: BlockReason, limit: number): Blockable[] {
  const triggers: Blockable[] = view.findBlocked("triggers", reason, limit);
  const fires = view.findBlocked("fires", reason, limit);
  return triggers.length === 0 ? fires : triggers.concat(fires).sort(compareQueueOrder);
}

/** Occurrences that waited for a running fire while no scheduler ran were missed because of the downtime. */
export function markBlockedAsMisfired(changeSet: ChangeSet, view: StoreView, limit: number): void {
  for (const { reason } of changeSet.getAll("unblockRequests")) {
    if (SKIP_REASONS[reason.kind] !== "overlap") continue;
    for (const trigger of view.findBlocked("triggers", reason, limit)) {
      changeSet.put("triggers", cloneTrigger(trigger, { delayReason: "misfire" }));
    }
  }
}
