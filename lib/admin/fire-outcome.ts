// A bounded wait for a fire, for callers that report its outcome as data: the API's long poll and the command.
import type { WaitOptions } from "../client/result-waiter.ts";
import { CitrineError } from "../common/errors.ts";
import type { FireInfo } from "../model/info.ts";
import type { AnyScheduler } from "./dependencies.ts";

export type FireOutcome = Pick<FireInfo, "state"> & Partial<Pick<FireInfo, "result" | "error" | "message">>;

/** The codes with which `waitForResult` rejects although the fire exists. */
const OUTCOME_CODES = new Set(["TIMEOUT", "FIRE_FAILED", "FIRE_CANCELLED", "INVALID_RESULT"]);

export async function requireFire(scheduler: Pick<AnyScheduler, "getFire">, id: string): Promise<FireInfo> {
  const fire = await scheduler.getFire(id);
  if (fire) return fire;
  throw new CitrineError(
    "NOT_FOUND",
    `There is no fire "${id}". It was deleted, or it finished longer ago than finished fires are retained.`,
  );
}

/** After `options.timeout`, returns the state of the unfinished fire. */
export async function waitForOutcome(scheduler: AnyScheduler, id: string, options: WaitOptions): Promise<FireOutcome> {
  try {
    if (options.timeout !== 0) return { state: "succeeded", result: await scheduler.waitForResult(id, options) };
  } catch (error) {
    if (!options.signal?.aborted && !OUTCOME_CODES.has((error as CitrineError).code)) throw error;
  }
  const { state, result, error, message } = await requireFire(scheduler, id);
  return { state, result, error, message };
}
