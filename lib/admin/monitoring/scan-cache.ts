// Shares the result of a query whose cost grows with the store, so that polling cannot overload the store.
import { withTimeout } from "../../time/clock/timeout.ts";
import type { AnyScheduler } from "../dependencies.ts";

/** The pause after a scan, as a multiple of its duration, so that polling makes scans take at most 2% of the time. */
const SCAN_PAUSE_FACTOR = 50;
/** The result of a faster scan is not reused, so a small store's results are always current. */
const MIN_SLOW_SCAN_MS = 20;
/** How long a reader waits for a scan before it gets the previous result. */
const REFRESH_TIMEOUT_MS = 100;
/** A scan that takes longer has hung, so the previous result is no longer returned. */
const MAX_SCAN_MS = 60_000;

/** `at` is when the scan began. */
type Timestamped<T> = T & { readonly at: number };

export class ScanCache<T extends object> {
  readonly #scheduler: AnyScheduler;
  readonly #query: (scheduler: AnyScheduler) => Promise<T>;
  #result: Timestamped<T> | undefined;
  #scan: { startMs: number; result: Promise<Timestamped<T>> } | undefined;
  #nextScanMs = -Infinity;

  constructor(scheduler: AnyScheduler, query: (scheduler: AnyScheduler) => Promise<T>) {
    this.#scheduler = scheduler;
    this.#query = query;
  }

  /** Returns a recent result, and waits for a scan only briefly if there is an earlier one. */
  async read(): Promise<Timestamped<T>> {
    const nowMs = this.#scheduler.clock.monotonic();
    const isHung = this.#scan !== undefined && nowMs - this.#scan.startMs > MAX_SCAN_MS;
    const previous = isHung ? undefined : this.#result;
    if (!previous) return this.refresh();
    return nowMs < this.#nextScanMs ? previous : withTimeout(this.refresh(), REFRESH_TIMEOUT_MS, () => previous);
  }

  /** Returns the result of the scan in progress, or of a new one. */
  refresh(): Promise<Timestamped<T>> {
    const startMs = this.#scheduler.clock.monotonic();
    this.#scan ??= { startMs, result: this.#runScan(startMs) };
    return this.#scan.result;
  }

  async #runScan(startMs: number): Promise<Timestamped<T>> {
    const { clock } = this.#scheduler;
    const at = clock.now();
    try {
      this.#result = { ...(await this.#query(this.#scheduler)), at };
      const durationMs = clock.monotonic() - startMs;
      this.#nextScanMs = durationMs < MIN_SLOW_SCAN_MS ? -Infinity : clock.monotonic() + durationMs * SCAN_PAUSE_FACTOR;
      return this.#result;
    } catch (error) {
      this.#result = undefined;
      throw error;
    } finally {
      this.#scan = undefined;
    }
  }
}

/** Returns a function that gets a scheduler's one cache of the asynchronous function `query`. */
export function defineScanCache<T extends object>(
  query: (scheduler: AnyScheduler) => Promise<T>,
): (scheduler: AnyScheduler) => ScanCache<T> {
  const caches = new WeakMap<AnyScheduler, ScanCache<T>>();
  return (scheduler) => caches.getOrInsertComputed(scheduler, () => new ScanCache(scheduler, query));
}
