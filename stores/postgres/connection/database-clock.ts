/** How fast two clocks may diverge: NTP slews by at most 500 ppm. */
const MAX_DRIFT_RATIO = 0.0005;
export const MAX_CLOCK_ERROR_MS = 10;

/** Estimates the database's time from recent readings, so that a transaction needs no round trip to learn it. */
export class DatabaseClock {
  /** Bounds of the database's time minus `performance.now`, as of `#observedAtMs`. */
  #minOffsetMs = -Infinity;
  #maxOffsetMs = Infinity;
  #observedAtMs = 0;
  #lastTime = -Infinity;

  /** `time` is a whole millisecond that the database reported for a request sent at the monotonic `requestedAtMs`. */
  observe(time: number, requestedAtMs: number): void {
    const nowMs = performance.now();
    const driftMs = (nowMs - this.#observedAtMs) * MAX_DRIFT_RATIO;
    const [min, max] = [time - nowMs, time + 1 - requestedAtMs];
    const hasJumped = min > this.#maxOffsetMs + driftMs || max < this.#minOffsetMs - driftMs;
    this.#minOffsetMs = hasJumped ? min : Math.max(min, this.#minOffsetMs - driftMs);
    this.#maxOffsetMs = hasJumped ? max : Math.min(max, this.#maxOffsetMs + driftMs);
    this.#observedAtMs = nowMs;
    this.#lastTime = hasJumped ? time : Math.max(time, this.#lastTime);
  }

  /** Returns undefined unless the time is known within `MAX_CLOCK_ERROR_MS`. */
  estimateTime(): number | undefined {
    const nowMs = performance.now();
    const driftMs = (nowMs - this.#observedAtMs) * MAX_DRIFT_RATIO;
    const [min, max] = [nowMs + this.#minOffsetMs - driftMs, nowMs + this.#maxOffsetMs + driftMs];
    if (max - min > MAX_CLOCK_ERROR_MS) return undefined;
    // Within the bounds, this host's clock is the best estimate, and the one that callers compare with.
    this.#lastTime = Math.max(this.#lastTime, Math.floor(Math.min(max, Math.max(min, Date.now()))));
    return this.#lastTime;
  }
}
