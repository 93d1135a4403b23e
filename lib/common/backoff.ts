export interface BackoffPolicy {
  /** The delay after the first failure. */
  readonly initialDelayMs: number;
  readonly maxDelayMs: number;
  /** Multiplies each later delay. Default: 2. */
  readonly factor?: number;
  /** From 0 to 1: the largest fraction by which a delay is shortened, so that clients do not retry in step. */
  readonly jitter?: number;
}

/** Returns the delay in milliseconds after `failureCount` consecutive failures. `random` returns a number in [0, 1). */
export function computeBackoffDelay(
  failureCount: number,
  { initialDelayMs, maxDelayMs, factor = 2, jitter = 0 }: BackoffPolicy,
  random: () => number = Math.random,
): number {
  // The power overflows to Infinity after many failures, and 0 * Infinity is NaN.
  const delayMs = initialDelayMs && Math.min(maxDelayMs, initialDelayMs * factor ** (failureCount - 1));
  return jitter === 0 ? delayMs : delayMs * (1 - jitter * random());
}
