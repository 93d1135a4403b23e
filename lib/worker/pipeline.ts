// Where a transaction is partly this process's work and partly a server's, several in flight keep both busy.
import { setImmediate } from "node:timers/promises";
import type { Clock } from "../time/clock/clock.ts";
import type { AttemptResult } from "../transitions/fires/complete.ts";
import { writesSharedRecords } from "./result-selection.ts";
import type { Runner } from "./runner.ts";

const MIN_BATCH_SIZE = 500;
/** Maintenance and abort requests wait until the pipeline ends. */
const MAX_PIPELINE_MS = 500;

interface Pipeline {
  readonly runner: Runner;
  readonly clock: Clock;
  readonly depth: number;
  /** This and `slotCount` are totals for all transactions in flight. */
  readonly maxBatchSize: number;
  readonly slotCount: number;
  shouldContinue(): boolean;
  completeAndClaim(results: readonly AttemptResult[], slots: number, maxClaimCount: number): Promise<unknown>;
}

/** A store may keep the enqueued fires of one claim in one row, so two transactions that complete some each conflict. */
const getClaimKey = (result: AttemptResult | undefined): number | undefined =>
  result?.fire.cause === "enqueue" ? result.fire.startedAt : undefined;

function sharesClaim(some: readonly AttemptResult[], others: readonly AttemptResult[]): boolean {
  const keys = new Set<number | undefined>();
  for (const result of some) keys.add(getClaimKey(result));
  keys.delete(undefined);
  return others.some((result) => keys.has(getClaimKey(result)));
}

/** Returns about `count` results from `start` on: fewer or more, if that keeps those of one claim together. */
function takeWholeClaims(results: readonly AttemptResult[], start: number, count: number): AttemptResult[] {
  const splitClaim = getClaimKey(results[start + count]);
  if (splitClaim === undefined) return results.slice(start, start + count);
  const isInClaim = (result: AttemptResult, index: number): boolean =>
    index >= start && getClaimKey(result) === splitClaim;
  const firstIndex = results.findIndex(isInClaim);
  return results.slice(start, firstIndex - start >= MIN_BATCH_SIZE ? firstIndex : results.findLastIndex(isInClaim) + 1);
}

/** Keeps `depth` transactions in flight for as long as each would be large. Returns whether it ran any. */
export async function runPipelined({
  runner,
  clock,
  depth,
  maxBatchSize,
  slotCount,
  shouldContinue,
  completeAndClaim,
}: Pipeline): Promise<boolean> {
  const size = Math.ceil(maxBatchSize / depth);
  const deadline = clock.monotonic() + MAX_PIPELINE_MS;
  /** The results in flight are the oldest ones. */
  const inFlight = { results: 0, slots: 0 };
  let transactionCount = 0;
  const runTransactions = async (index: number): Promise<void> => {
    while (clock.monotonic() < deadline && shouldContinue()) {
      const results = takeWholeClaims(runner.results, inFlight.results, size);
      const slots = Math.min(runner.freeSlots - inFlight.slots, Math.ceil(slotCount / depth));
      // A loop may begin without results, since its claim produces those of its next transaction.
      const isFillingPipeline = transactionCount === index && inFlight.results >= size;
      if (slots <= 0 || (results.length < MIN_BATCH_SIZE && !isFillingPipeline)) return;
      if (results.some(writesSharedRecords) || sharesClaim(runner.results.slice(0, inFlight.results), results)) return;
      transactionCount++;
      inFlight.results += results.length;
      inFlight.slots += slots;
      await completeAndClaim(results, slots, size);
      inFlight.results -= results.length;
      inFlight.slots -= slots;
      await setImmediate();
    }
  };
  const loops = Array.from({ length: depth }, (_, index) => runTransactions(index));
  // Wait for all to settle: a heartbeat during an uncommitted claim would make `reconcile` release the claimed fires.
  await Promise.allSettled(loops);
  await Promise.all(loops);
  return transactionCount > 0;
}
