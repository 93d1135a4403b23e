import { type Clock, systemClock } from "./clock.ts";

/**
 * Settles as `promise` does, unless `timeoutMs` elapses first: then it settles as `onTimeout` does, which may return a
 * fallback, throw, or abort the work and return `promise`. If `timeoutMs` is undefined there is no limit.
 */
export function withTimeout<T, F>(
  promise: Promise<T>,
  timeoutMs: number | undefined,
  onTimeout: () => F | Promise<F>,
  clock: Clock = systemClock,
): Promise<T | F> {
  if (timeoutMs === undefined) return promise;
  return new Promise((resolve, reject) => {
    const cancelTimer = clock.setTimer(timeoutMs, () => resolve(Promise.try(onTimeout)));
    promise.then(resolve, reject).finally(cancelTimer);
  });
}
