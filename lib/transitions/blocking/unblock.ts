// Processes the due unblock requests, as the first part of a claim.
import { type BlockReason, isSameBlockReason } from "../../model/block-reason.ts";
import { cloneFire, cloneTrigger } from "../../model/clone.ts";
import type { JobRecord, UnblockRequest } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { StoreView } from "../../store/store.ts";
import { getJob, getPolicy } from "../lookups.ts";
import { deleteUnblockRequest, findBlocked } from "./block.ts";
import type { LimitState, LimitTracker } from "./limit-tracker.ts";
import { type Blockable, getLimits, isLimitReason, isTrigger, type Limit } from "./limits.ts";

/** The maximum number of requests, and of records blocked by something other than a limit, in one claim. */
const BATCH_SIZE = 1000;
/** Most limits have room for one or two fires, so a first read of this size is usually the only one. */
const FIRST_PAGE_SIZE = 3;

export interface UnblockedRecord {
  readonly record: Blockable;
  /** The limit that had blocked it, if any. */
  readonly limitState: LimitState | undefined;
}

/** A claim reads these before it checks its lease, so that a store can fetch both in one round trip. */
export function findStoredRequests(view: StoreView, slots: number): UnblockRequest[] {
  return slots > 0 ? view.findByTime("unblockRequests", view.now, Math.min(BATCH_SIZE, slots)) : [];
}

/** Includes the requests that this transaction has written, as when it completed a fire that had waiters. */
function findDueRequests(changeSet: ChangeSet, storedRequests: readonly UnblockRequest[]): UnblockRequest[] {
  const written = changeSet.writes?.tables.unblockRequests;
  const stored = storedRequests.filter(({ id }) => !written?.has(id));
  return [...stored, ...(written?.values() ?? [])].filter(
    (request): request is UnblockRequest => request !== undefined && request.dueAt <= changeSet.now,
  );
}

/** A limit unblocks no more records than can start or be prefetched, so none is rewritten in vain. */
export function processUnblockRequests(
  changeSet: ChangeSet,
  view: StoreView,
  storedRequests: readonly UnblockRequest[],
  tracker: LimitTracker,
  slots: number,
  getPrefetchCapacity: (record: Blockable, job: JobRecord | undefined, limit: Limit) => number,
): UnblockedRecord[] {
  const requests = findDueRequests(changeSet, storedRequests);
  const unblocked: UnblockedRecord[] = [];
  let remainingSlots = slots;
  for (const { id, reason } of requests) {
    const isLimit = isLimitReason(reason);
    if (isLimit && remainingSlots <= 0) continue;
    if (changeSet.shouldDefer?.(`unblock ${id}`)) continue;
    let blocked = findBlocked(view, reason, FIRST_PAGE_SIZE);
    const [first] = blocked;
    const own = first && isTrigger(first) ? first.definition : first;
    const job = own && getJob(changeSet, own);
    const limit =
      first && isLimit ? getLimits(first, job).find((each) => isSameBlockReason(each.reason, reason)) : undefined;
    const limitState = limit && tracker.getState(limit);
    let count = limitState ? Math.min(limitState.available, remainingSlots) : Math.ceil(BATCH_SIZE / requests.length);
    if (limitState && own && count <= 0) {
      limitState.hasWaiters = true;
      // Records that were blocked before the running fire started must get their chance to replace it.
      count = getPolicy(job, own)?.overlap === "replace" && reason.kind.endsWith("-running") ? 2 : 0;
    }
    const prefetchCount = first && limit && count > 0 ? getPrefetchCapacity(first, job, limit) : 0;
    count += prefetchCount;
    if (count >= FIRST_PAGE_SIZE && blocked.length >= FIRST_PAGE_SIZE) blocked = findBlocked(view, reason, count + 1);
    if (blocked.length <= count) changeSet.delete("unblockRequests", id);
    for (const stored of blocked.slice(0, count)) {
      const record = unblockRecord(changeSet, stored);
      if (record) unblocked.push({ record, limitState });
    }
    if (!limitState) continue;
    limitState.unblockedCount = Math.min(blocked.length, count);
    remainingSlots -= Math.min(blocked.length, count - prefetchCount);
  }
  return unblocked;
}

function unblockRecord(changeSet: ChangeSet, stored: Blockable): Blockable | undefined {
  const table = isTrigger(stored) ? "triggers" : "fires";
  const current = changeSet.get(table, stored.id);
  // Only `resume` ends a trigger's own pause.
  if (!current || (isTrigger(current) && current.paused)) {
    deleteUnblockRequest(changeSet, stored.blockedBy as BlockReason);
    return undefined;
  }
  const record = isTrigger(current) ? cloneTrigger(current) : cloneFire(current);
  record.blockedBy = undefined;
  changeSet.put(table, record);
  return record;
}
