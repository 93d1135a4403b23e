import type { Clock } from "../time/clock/clock.ts";

const STALL_TIMEOUT_MS = 5000;
const STALL_REASON = `no confirmation for ${STALL_TIMEOUT_MS / 1000} s; it may be unresponsive, or out of disk space or memory`;

/**
 * Tracks the requests that await a response. A broker that is out of resources keeps the connection alive but stops
 * responding. Requests are then rejected until it responds again, so that they do not accumulate.
 */
export class PendingRequests {
  readonly #clock: Clock;
  readonly #onStall: (reason: string) => void;
  /** Maps each pending request to the function that rejects its caller. */
  readonly #pending = new Map<Promise<unknown>, (error: Error) => void>();
  #cancelStallTimer: (() => void) | undefined;
  #lastResponseAt = 0;
  #isStalled = false;

  constructor(clock: Clock, onStall: (reason: string) => void) {
    this.#clock = clock;
    this.#onStall = onStall;
  }

  run<T>(startRequest: () => Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      if (this.#isStalled) throw new Error(STALL_REASON);
      const request = startRequest();
      if (this.#pending.size === 0) this.#startStallTimer(STALL_TIMEOUT_MS);
      this.#pending.set(request, reject);
      const onSettled = (): void => this.#removeRequest(request);
      request.then(onSettled, onSettled);
      request.then(resolve, reject);
    });
  }

  async waitUntilSettled(): Promise<void> {
    if (!this.#isStalled) await Promise.allSettled(this.#pending.keys());
  }

  #removeRequest(request: Promise<unknown>): void {
    this.#pending.delete(request);
    this.#isStalled = false;
    this.#lastResponseAt = this.#clock.monotonic();
    if (this.#pending.size === 0) this.#cancelStallTimer?.();
    else if (!this.#cancelStallTimer) this.#startStallTimer(STALL_TIMEOUT_MS);
  }

  #startStallTimer(delayMs: number): void {
    const lastResponseAt = this.#lastResponseAt;
    this.#cancelStallTimer = this.#clock.setTimer(delayMs, () => {
      if (this.#lastResponseAt !== lastResponseAt)
        return this.#startStallTimer(this.#lastResponseAt + STALL_TIMEOUT_MS - this.#clock.monotonic());
      this.#cancelStallTimer = undefined;
      this.#isStalled = true;
      this.#onStall(STALL_REASON);
      for (const reject of this.#pending.values()) reject(new Error(STALL_REASON));
    });
  }
}
