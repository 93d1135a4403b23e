import { sleep } from "../../time/clock/clock.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import type { ClaimAnswer } from "../protocol.ts";
import type { HostContext } from "./context.ts";

/** After a broker outage any launch may be a duplicate, until both of these limits are exceeded. */
const DEDUPLICATION_WINDOW = { launchCount: 200, durationMs: 2 * 60_000 };
/** The host that has the original of a resent launch may not claim it, so its report must arrive first. */
const RESEND_DELAY_MS = 1000;
const CLAIM_TIMEOUT_MS = 10_000;

/**
 * Reports each ANY launch before it runs. After a crash, a broker can deliver one launch to two hosts, neither of which
 * sees a duplicate. So a host that may have a duplicate first claims the launch from the managers.
 */
export class Deduplicator {
  readonly #context: HostContext;
  readonly #shutdownSignal: AbortSignal;
  /** Resolvers by `executionId`. `undefined` cancels the claim. */
  readonly #pendingClaims = new Map<string, (granted: boolean | undefined) => void>();
  #outageCount = 0;
  #deduplicationWindow: { remainingLaunches: number; endsAt?: number } | undefined;
  #lastClaimTimedOut = false;

  constructor(context: HostContext, shutdown: AbortSignal) {
    this.#context = context;
    this.#shutdownSignal = shutdown;
    shutdown.addEventListener("abort", () => this.#cancelPendingClaims());
  }

  onConnectionLost(): void {
    this.#outageCount++;
    this.#deduplicationWindow = { remainingLaunches: DEDUPLICATION_WINDOW.launchCount };
    this.#lastClaimTimedOut = false;
    this.#cancelPendingClaims();
  }

  onClaimAnswer({ executionId, granted }: ClaimAnswer): void {
    this.#lastClaimTimedOut = false;
    this.#pendingClaims.get(executionId)?.(granted);
  }

  /** Returns whether this host should run the launch. If no manager answers it should: delivery is at least once. */
  async claim(executionId: string, isResent: boolean): Promise<boolean> {
    const { clock, reporter } = this.#context;
    if (isResent) await sleep(clock, RESEND_DELAY_MS, this.#shutdownSignal).catch(() => {});
    const onTimeout = (): boolean => {
      this.#lastClaimTimedOut = true;
      return true;
    };
    while (!this.#shutdownSignal.aborted) {
      const outageCount = this.#outageCount;
      const claim = this.#countLaunchInWindow() || isResent;
      const answer = Promise.withResolvers<boolean | undefined>();
      this.#pendingClaims.set(executionId, answer.resolve);
      await reporter.send({ type: "scheduled-started", executionId, claim });
      // The window's duration counts from the reconnection, however long the outage was.
      if (this.#deduplicationWindow)
        this.#deduplicationWindow.endsAt ??= clock.monotonic() + DEDUPLICATION_WINDOW.durationMs;
      const awaitsAnswer = claim && !this.#lastClaimTimedOut;
      const granted = awaitsAnswer ? await withTimeout(answer.promise, CLAIM_TIMEOUT_MS, onTimeout, clock) : true;
      this.#pendingClaims.delete(executionId);
      if (granted !== undefined && (claim || outageCount === this.#outageCount)) return granted;
    }
    return false;
  }

  #cancelPendingClaims(): void {
    for (const resolve of this.#pendingClaims.values()) resolve(undefined);
  }

  /** Returns whether the launch is within the deduplication window. */
  #countLaunchInWindow(): boolean {
    if (!this.#deduplicationWindow) return false;
    const { endsAt = Number.POSITIVE_INFINITY } = this.#deduplicationWindow;
    return this.#deduplicationWindow.remainingLaunches-- > 0 || this.#context.clock.monotonic() < endsAt;
  }
}
