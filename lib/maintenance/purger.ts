import type { Runtime } from "../runtime/runtime.ts";
import { MAX_COMPLETED_FIRE_BYTES } from "../store/retention.ts";
import { PURGED_TABLES, purgeRecords } from "../transitions/purge.ts";
import type { MaintenanceService, PollCycle } from "../worker/services.ts";

/** Small records expire continuously, so they are purged in one commit for each interval of this length. */
const PURGE_INTERVAL_MS = 10_000;
/** The delay when another node is purging the same records. */
const CONTENTION_DELAY_MS = 1000;
/** Eviction goes this far below the budget, so that it works in full batches. */
const EVICTION_MARGIN_BYTES = 400_000;

/** Deletes tombstones, finished fires and keys whose retention has ended, and keeps completed fires within their budget. */
export class Purger implements MaintenanceService {
  readonly #runtime: Runtime;
  readonly #getUnconfirmedJumpMs: () => number;
  /** A store may report the same size for a while, so what was freed since it last changed is subtracted. */
  #eviction = { reportedBytes: 0, freedBytes: 0 };

  /** Deleting cannot be undone, so retention does not count time that the clock may have jumped by mistake. */
  constructor(runtime: Runtime, getUnconfirmedJumpMs: () => number) {
    this.#runtime = runtime;
    this.#getUnconfirmedJumpMs = getUnconfirmedJumpMs;
  }

  runCycle({ isStarted, now, earliestTimes, completedFireBytes, dueQueues }: PollCycle): number | Promise<number> {
    if (!isStarted) return Infinity;
    if (completedFireBytes !== this.#eviction.reportedBytes)
      this.#eviction = { reportedBytes: completedFireBytes, freedBytes: 0 };
    const excessBytes = completedFireBytes - this.#eviction.freedBytes - MAX_COMPLETED_FIRE_BYTES;
    // Due work goes first, until the completed fires take twice their budget.
    const shouldEvict = excessBytes > (dueQueues.length > 0 ? MAX_COMPLETED_FIRE_BYTES : 0);
    const until = now - this.#getUnconfirmedJumpMs();
    let delayMs = Infinity;
    for (const table of PURGED_TABLES) {
      const purgeAt = earliestTimes[table] ?? Infinity;
      delayMs = Math.min(
        delayMs,
        (table === "removed" ? purgeAt : Math.ceil(purgeAt / PURGE_INTERVAL_MS) * PURGE_INTERVAL_MS) - until,
      );
    }
    if (delayMs > 0 && !shouldEvict) return delayMs;
    const tables = delayMs > 0 ? [] : PURGED_TABLES.filter((table) => (earliestTimes[table] ?? Infinity) <= until);
    const request = { tables, until, bytesToEvict: shouldEvict ? excessBytes + EVICTION_MARGIN_BYTES : 0 };
    const committed = this.#runtime.commitNamed("purgeRecords", purgeRecords, request);
    return committed.then(({ freedBytes, hasWrites }) => {
      this.#eviction.freedBytes += freedBytes;
      return hasWrites ? 0 : CONTENTION_DELAY_MS;
    });
  }
}
