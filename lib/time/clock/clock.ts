/** Work in progress that a manual clock waits for before it advances. */
export interface Activity {
  end(): void;
}

/**
 * `internal`: Citrine's own work, always awaited.
 * `run`: users' code, which may be waiting for a later time, so the clock advances after a timeout.
 */
export type ActivityKind = "internal" | "run";

/** The source of time. It is injected into everything that waits or reads the time. */
export interface Clock {
  /** Wall time in epoch milliseconds. It can jump either way. */
  now(): number;
  /** Milliseconds from an arbitrary origin. It never jumps, and may stop while the system is suspended. */
  monotonic(): number;
  /** Calls `callback` after `delayMs` of monotonic time, which has no upper limit. Returns a cancel function. */
  setTimer(delayMs: number, callback: () => void): () => void;
  /** Calls `callback` whenever the wall time may have jumped, and keeps the process alive. Returns a stop function. */
  watchWallTime(callback: () => void): () => void;
  beginActivity(kind: ActivityKind): Activity;
}

const MAX_TIMEOUT_MS = 2 ** 31 - 1;
const WATCH_INTERVAL_MS = 1000;
const NOOP_ACTIVITY: Activity = { end() {} };

export const systemClock: Clock = {
  now: () => Date.now(),
  monotonic: () => performance.now(),
  setTimer(delayMs, callback) {
    const deadline = performance.now() + delayMs;
    // setTimeout can fire early, and treats anything above 24 days as 1 ms.
    const checkDeadline = (): void => {
      const remainingMs = deadline - performance.now();
      if (remainingMs > 0) timer = setTimeout(checkDeadline, Math.min(Math.ceil(remainingMs), MAX_TIMEOUT_MS));
      else callback();
    };
    let timer = setTimeout(checkDeadline, Math.min(Math.max(delayMs, 0), MAX_TIMEOUT_MS));
    return () => clearTimeout(timer);
  },
  watchWallTime(callback) {
    const timer = setInterval(callback, WATCH_INTERVAL_MS);
    return () => clearInterval(timer);
  },
  beginActivity: () => NOOP_ACTIVITY,
};

/** Resolves after `delayMs` on `clock`, or rejects with the signal's reason as soon as it aborts. */
export function sleep(clock: Clock, delayMs: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve, reject) => {
    signal?.throwIfAborted();
    const abort = (): void => {
      cancel();
      reject(signal?.reason);
    };
    const cancel = clock.setTimer(delayMs, () => {
      signal?.removeEventListener("abort", abort);
      resolve();
    });
    signal?.addEventListener("abort", abort, { once: true });
  });
}

/** A timer that also expires in real time, so that a manual clock that is never advanced cannot hang a shutdown. */
export function setDeadline(clock: Clock, delayMs: number, callback: () => void): () => void {
  const cancel = (): void => {
    for (const stop of timers) stop();
  };
  const timers = [...new Set([clock, systemClock])].map((source) =>
    source.setTimer(delayMs, () => {
      cancel();
      callback();
    }),
  );
  return cancel;
}
