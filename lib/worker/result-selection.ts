// Decides which results of attempts a transaction stores.
import type { AttemptResult } from "../transitions/fires/complete.ts";
import { Attempt } from "./attempt.ts";

const MAX_DEFERRAL_MS = 200;

/** Two transactions that each contain such a result are likely to conflict. */
export const writesSharedRecords = (result: AttemptResult): boolean =>
  result.saved !== undefined ||
  (result instanceof Attempt && (result.claimed.isLimited || result.processLimit !== undefined));

export const mayMakeWorkDue = (result: AttemptResult): boolean =>
  writesSharedRecords(result) || (result instanceof Attempt && result.claimed.hasSuccessors);

/** No limit, fire or trigger waits for such a result, and a crash before it is stored only repeats the run. */
const isDeferrable = (result: AttemptResult): boolean =>
  result instanceof Attempt &&
  result.outcome === "succeeded" &&
  result.claimed.canPrefetch &&
  !result.fire.delaysTrigger &&
  !mayMakeWorkDue(result);

/**
 * Storing a result costs as much as starting a fire, so while a burst of triggers is starting, results wait briefly.
 * They then follow `maxCount` at a time, so that no transaction blocks the event loop for long.
 */
export class ResultSelector {
  /** It and the results before it are known to be deferrable. */
  #lastChecked: AttemptResult | undefined;

  select(results: readonly AttemptResult[], isTriggerBurst: boolean, nowMs: number, maxCount: number): AttemptResult[] {
    const checkedCount = results.lastIndexOf(this.#lastChecked as AttemptResult) + 1;
    const canDefer = results.slice(checkedCount).every(isDeferrable);
    const oldest = results[0] as Attempt | undefined;
    const shouldDefer = canDefer && isTriggerBurst && nowMs - (oldest?.startMs ?? nowMs) < MAX_DEFERRAL_MS;
    const count = shouldDefer ? 0 : canDefer ? maxCount : results.length;
    this.#lastChecked = count < results.length ? results.at(-1) : undefined;
    return results.slice(0, count);
  }
}
