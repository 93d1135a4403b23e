// Which fires a claim may take ahead of a free slot, and how many. `worker/prefetch-buffer.ts` starts them.
import type { FireRecord, JobRecord, RunPolicy } from "../../model/records.ts";
import type { Blockable, Limit } from "../blocking/limits.ts";

/** How many fires of one job may be claimed ahead of a free slot. */
export interface PrefetchBudget {
  readonly countPerSlot: number;
  readonly maxCount: number;
  /** Those that were claimed earlier and have not started. */
  readonly waitingCount: number;
}

export interface PrefetchRequest {
  /** How many fires of all jobs may be claimed ahead of a free slot. */
  readonly maxPrefetchCount: number;
  getPrefetchBudget(shareKey: string): PrefetchBudget | undefined;
}

export function computePrefetchCapacity(request: PrefetchRequest, shareKey: string, slotCount: number): number {
  const budget = request.getPrefetchBudget(shareKey);
  if (!budget) return 0;
  const capacity = Math.floor(Math.min(budget.maxCount, slotCount * budget.countPerSlot)) - budget.waitingCount;
  return Math.max(0, Math.min(capacity, request.maxPrefetchCount));
}

/** A prefetched fire starts only when a run of its job ends, so it also takes over that run's share of such a limit. */
export const hasOnlyJobLimit = (policy: RunPolicy | undefined, limits: readonly Limit[]): boolean =>
  limits.length === 1 && limits[0]?.reason.kind === "job-running" && (policy?.overlap ?? "wait") === "wait";

/**
 * The store counts a prefetched fire as running, which would break any other limit, lose the fire in a crash unless it
 * recovers, and send a start ping for a fire that may return to the queue.
 */
export function canPrefetch(
  record: Blockable,
  job: JobRecord | undefined,
  policy: RunPolicy | undefined,
  limits: readonly Limit[],
): boolean {
  return (
    (limits.length === 0 || hasOnlyJobLimit(policy, limits)) &&
    policy?.recover !== false &&
    !(record as FireRecord).crashCount &&
    job?.definition.ping === undefined
  );
}
