// The worker's transaction: store the results of finished attempts, then claim due triggers and fires.
import type { FireRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView, StoreView } from "../../store/store.ts";
import { confirmStarts, LimitTracker, type RateLimitedStarts } from "../blocking/limit-tracker.ts";
import { CRASH_ISOLATION } from "../blocking/limits.ts";
import { findStoredRequests, processUnblockRequests } from "../blocking/unblock.ts";
import { ClaimBatch, type ClaimedFire, type ClaimOptions } from "./claim-batch.ts";
import { type AttemptResult, type CompletionStatus, completeAttempts } from "./complete.ts";
import { FairShareQueue, type FairShareRequest } from "./fair-share.ts";

export interface ClaimRequest extends ClaimOptions, FairShareRequest {
  readonly handlers: ReadonlySet<string>;
  readonly results: readonly AttemptResult[];
  readonly unconfirmedStarts: readonly RateLimitedStarts[];
  /** Whether history records the node of each attempt. */
  readonly recordsNode: boolean;
  /** If it returns false, the transaction only stores `results`. */
  canClaim(view: RecordView): boolean;
}

export interface ClaimResult {
  /** One for each of `results`. */
  readonly statuses: readonly CompletionStatus[];
  readonly claimed: readonly ClaimedFire[];
  /** Claimed ahead of a free slot. */
  readonly prefetched: readonly ClaimedFire[];
  readonly rateLimitedStarts: RateLimitedStarts;
  readonly isContended: boolean;
  readonly canClaim: boolean;
  readonly hasWrites: boolean;
}

/** Omits the queues of jobs that a caller's open transaction has changed, however many records they have. */
function omitLockedJobs(changeSet: ChangeSet, request: ClaimRequest): ClaimRequest {
  const { shouldDefer } = changeSet;
  if (!shouldDefer) return request;
  const queues = request.queues.filter(({ job }) => {
    if (job === undefined) return true;
    if (shouldDefer(`job ${job}`)) return false;
    changeSet.get("jobs", job);
    return true;
  });
  return { ...request, queues };
}

/**
 * Returns the fires that storing the results has made due, which the store's queues do not have yet. A dependant then
 * needs no commit of its own, and a limit's next fire cannot overtake those that return from a prefetch.
 */
function findNewlyDueFires(changeSet: ChangeSet, { handlers }: ClaimRequest): FireRecord[] {
  const fires: FireRecord[] = [];
  changeSet.writes?.tables.fires?.forEach((fire) => {
    if (fire && !fire.blockedBy && (fire.dueAt ?? Infinity) <= changeSet.now && handlers.has(fire.handler))
      fires.push(fire);
  });
  return fires;
}

export function completeAndClaim(changeSet: ChangeSet, view: StoreView, request: ClaimRequest): ClaimResult {
  const tracker = new LimitTracker(changeSet, view);
  const batch = new ClaimBatch(changeSet, tracker, request);
  const queue = new FairShareQueue(view, omitLockedJobs(changeSet, request), (dueQueue) => batch.hasCapacity(dueQueue));
  const unblockRequests = findStoredRequests(view, request.slots);
  const canClaim = request.canClaim(view);
  for (const starts of request.unconfirmedStarts) confirmStarts(changeSet, starts);
  const statuses = completeAttempts(changeSet, request.results, request.recordsNode, request.handlers.size > 0);
  queue.addRecords(findNewlyDueFires(changeSet, request));

  const unblocked =
    canClaim && request.slots > 0
      ? processUnblockRequests(
          changeSet,
          view,
          unblockRequests,
          tracker,
          request.slots,
          batch.getPrefetchCapacity.bind(batch),
        )
      : [];
  const claimable = unblocked.filter(
    ({ record }) => request.handlers.has(record.handler) && (record.dueAt as number) <= changeSet.now,
  );
  // A crash suspect goes first, since it may have to run alone.
  for (const { record, limitState } of claimable) if (limitState?.limit === CRASH_ISOLATION) batch.take(record);
  queue.addRecords(
    claimable.filter(({ limitState }) => limitState?.limit !== CRASH_ISOLATION).map(({ record }) => record),
  );
  if (canClaim) {
    queue.distribute(batch);
    queue.prefetch(batch);
  }
  for (const { record, limitState } of unblocked) {
    if (limitState && batch.isStalled(record, limitState.limit)) limitState.isStalled = true;
  }

  const { claimed, prefetched } = batch.finish();
  const rateLimitedStarts = { ids: tracker.flush(), claimedAt: changeSet.now };
  return {
    statuses,
    claimed,
    prefetched,
    rateLimitedStarts,
    isContended: queue.isContended,
    canClaim,
    hasWrites: changeSet.writes !== undefined,
  };
}
