// Counts the starts of one claim against their limits, and keeps this invariant: while a limit blocks records, it has
// an `UnblockRequest`, or its running fires have `hasWaiters` and so will create one when they end.
import { toBlockId } from "../../model/block-reason.ts";
import { cloneFire } from "../../model/clone.ts";
import { compareQueueOrder } from "../../model/tables.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { StoreView } from "../../store/store.ts";
import { deleteUnblockRequest, findBlocked, requestUnblock } from "./block.ts";
import {
  appendStarts,
  countUsage,
  findRunningFires,
  getIsolationEnd,
  getNextStartTime,
  getRecentStarts,
  sumStarts,
} from "./limit-usage.ts";
import { type Blockable, CRASH_ISOLATION, type Limit } from "./limits.ts";

/** When an unblocked record cannot start, the next start under its limit resumes unblocking. This is the fallback. */
const STALLED_RETRY_MS = 5000;

export interface LimitState {
  readonly limit: Limit;
  /** How many more fires may start. */
  available: number;
  startedCount: number;
  /** How many of the records that it had blocked this claim has unblocked. */
  unblockedCount: number;
  /** This claim blocked a record, or found the limit full while records wait. */
  hasWaiters: boolean;
  /** This claim unblocked a record that then could not start, so unblocking more would only rewrite them. */
  isStalled: boolean;
  /** A record could have started, but follows one that is still blocked. */
  hasQueuedBehind: boolean;
  /** Leaves the unblock request due, so that the waiters get their chance to replace the fire that has just started. */
  isReplaceable: boolean;
}

export class LimitTracker {
  readonly #changeSet: ChangeSet;
  readonly #view: StoreView;
  readonly #firstBlockedByLimit = new Map<string, Blockable | undefined>();
  readonly #states = new Map<string, LimitState>();

  constructor(changeSet: ChangeSet, view: StoreView) {
    this.#view = view;
    this.#changeSet = changeSet;
  }

  getState(limit: Limit): LimitState {
    return this.#states.getOrInsertComputed(toBlockId(limit.reason), () => ({
      limit,
      available: limit.max - countUsage(this.#changeSet, limit),
      startedCount: 0,
      unblockedCount: 0,
      hasWaiters: false,
      isStalled: false,
      hasQueuedBehind: false,
      isReplaceable: false,
    }));
  }

  /** Whether `record` follows one that `limit` still blocks, as when this claim had no slot for its unblock request. */
  isBehindBlocked(record: Blockable, limit: Limit): boolean {
    const state = this.getState(limit);
    const { hasWaiters, unblockedCount } = state;
    if (hasWaiters) return true;
    const first = this.#firstBlockedByLimit.getOrInsertComputed(
      toBlockId(limit.reason),
      (id) =>
        this.#changeSet.get("unblockRequests", id) &&
        findBlocked(this.#view, limit.reason, unblockedCount + 1)[unblockedCount],
    );
    const isBehind = first !== undefined && compareQueueOrder(first, record) < 0;
    state.hasQueuedBehind ||= isBehind;
    return isBehind;
  }

  recordStart(limit: Limit): void {
    const state = this.getState(limit);
    state.available--;
    state.startedCount++;
  }

  /** Call once, at the end of the claim. Returns the ids of the rate limits under which fires started. */
  flush(): string[] {
    const changeSet = this.#changeSet;
    const rateLimitIds: string[] = [];
    for (const [id, state] of this.#states) {
      const { limit, available, startedCount } = state;
      if (limit.per !== undefined && (startedCount > 0 || state.hasWaiters)) {
        const starts = appendStarts(getRecentStarts(changeSet, limit), changeSet.now, startedCount);
        changeSet.put("rateLimits", { id: limit.reason.key, starts, purgeAt: changeSet.now + limit.per });
        if (startedCount > 0) rateLimitIds.push(limit.reason.key);
      }
      if (!state.hasWaiters && (state.isReplaceable || !changeSet.get("unblockRequests", id))) continue;
      if (available <= 0) this.#waitForCapacity(limit);
      else if (startedCount > 0) requestUnblock(changeSet, limit.reason);
      else if (state.isStalled) requestUnblock(changeSet, limit.reason, changeSet.now + STALLED_RETRY_MS);
      else if (state.hasQueuedBehind && (changeSet.get("unblockRequests", id)?.dueAt ?? 0) > changeSet.now)
        requestUnblock(changeSet, limit.reason);
    }
    return rateLimitIds;
  }

  #waitForCapacity(limit: Limit): void {
    const changeSet = this.#changeSet;
    if (limit.per !== undefined) {
      requestUnblock(changeSet, limit.reason, getNextStartTime(getRecentStarts(changeSet, limit), limit));
      return;
    }
    const running = findRunningFires(changeSet, limit);
    for (const fire of running) if (!fire.hasWaiters) changeSet.put("fires", cloneFire(fire, { hasWaiters: true }));
    if (limit === CRASH_ISOLATION) requestUnblock(changeSet, limit.reason, Math.max(...running.map(getIsolationEnd)));
    else deleteUnblockRequest(changeSet, limit.reason);
  }
}

/** The rate limits that one claim counted starts against, and the time of that claim. */
export interface RateLimitedStarts {
  readonly ids: readonly string[];
  readonly claimedAt: number;
}

/** A handler starts only after its claim is durable. Redating the starts to now keeps the limit exact for the handlers. */
export function confirmStarts(changeSet: ChangeSet, { ids, claimedAt }: RateLimitedStarts): void {
  const { now } = changeSet;
  for (const id of now > claimedAt ? ids : []) {
    const record = changeSet.get("rateLimits", id);
    const index = record?.starts.findIndex(([time]) => time >= claimedAt) ?? -1;
    if (!record || index < 0) continue;
    const starts = [...record.starts.slice(0, index), [now, sumStarts(record.starts.slice(index))] as const];
    changeSet.put("rateLimits", { id, starts, purgeAt: record.purgeAt + now - claimedAt });
  }
}
