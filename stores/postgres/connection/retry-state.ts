import { setTimeout } from "node:timers/promises";
import { type BackoffPolicy, computeBackoffDelay } from "../../../lib/common/backoff.ts";
import { CitrineError } from "../../../lib/common/errors.ts";
import { isQueryError } from "./session.ts";

/** After this many conflicts, or this much work lost to them, a transaction locks out the others to avoid starvation. */
const STARVATION_CONFLICT_COUNT = 4;
const STARVATION_WASTED_MS = 1000;
const DEFAULT_LOCK_TIMEOUT_MS = 60_000;
const CONFLICT_BACKOFF: BackoffPolicy = { initialDelayMs: 1, maxDelayMs: 32, jitter: 0.5 };
const BUSY_BACKOFF: BackoffPolicy = { initialDelayMs: 10, maxDelayMs: 320, jitter: 0.5 };

/** Counts the failed attempts of one transaction, and delays the next. */
export class RetryState {
  #conflictCount = 0;
  #busyCount = 0;
  #wastedMs = 0;
  #attemptStartedAtMs = performance.now();
  #busySinceMs: number | undefined;
  readonly #lockTimeoutMs: number;

  constructor(lockTimeoutMs = DEFAULT_LOCK_TIMEOUT_MS) {
    this.#lockTimeoutMs = lockTimeoutMs;
  }

  get hasConflicted(): boolean {
    return this.#conflictCount > 0;
  }

  get needsExclusiveLock(): boolean {
    return this.#conflictCount >= STARVATION_CONFLICT_COUNT || this.#wastedMs >= STARVATION_WASTED_MS;
  }

  /** Resolves when the next attempt may start. Rejects if `error` is not retryable, or after the lock timeout. */
  async backOffOrThrow(error: unknown): Promise<void> {
    if (isQueryError(error, "conflict")) {
      this.#wastedMs += performance.now() - this.#attemptStartedAtMs;
      if (++this.#conflictCount > 1) await setTimeout(computeBackoffDelay(this.#conflictCount, CONFLICT_BACKOFF));
    } else if (isQueryError(error, "busy")) {
      this.#busySinceMs ??= performance.now();
      if (performance.now() - this.#busySinceMs >= this.#lockTimeoutMs) {
        throw new CitrineError(
          "STORE_BUSY",
          `Timed out after ${this.#lockTimeoutMs} ms waiting for records that another database transaction has locked. End that transaction or, if it is your own, pass its client as options.client.`,
          { cause: error.cause },
        );
      }
      await setTimeout(computeBackoffDelay(++this.#busyCount, BUSY_BACKOFF));
    } else throw error;
    this.#attemptStartedAtMs = performance.now();
  }
}
