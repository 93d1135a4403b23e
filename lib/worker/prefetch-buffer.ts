// A claim costs a sync, so one slot per claim would limit short runs to `concurrency` fires per sync. A claim therefore
// also takes the next fires of such a job, and each inherits the slot of a run of its job that ends.
import type { FireRecord } from "../model/records.ts";
import type { WriteSet } from "../store/store.ts";
import type { Clock } from "../time/clock/clock.ts";
import type { ClaimedFire } from "../transitions/fires/claim-batch.ts";
import { getShareKey } from "../transitions/fires/fair-share.ts";
import type { PrefetchBudget } from "../transitions/fires/prefetch.ts";
import type { Attempt } from "./attempt.ts";

/** A fire that has not started this long after its claim returns to the store, where other nodes can claim it. */
const MAX_WAIT_MS = 50;
/** A job is prefetched for only after this many consecutive runs shorter than `MAX_SHORT_RUN_MS`. */
const MIN_SHORT_RUN_COUNT = 50;
const MAX_SHORT_RUN_MS = 10;
/** Durations are whole milliseconds, so a mean below this is not reliable. */
const MIN_MEAN_DURATION_MS = 0.25;
const MAX_TRACKED_JOBS = 1000;

interface Batch {
  readonly fires: ClaimedFire[];
  /** Monotonic time. */
  readonly expiresAtMs: number;
  nextIndex: number;
}

interface ShareState {
  shortRunCount: number;
  meanDurationMs: number;
  /** Oldest first. Each has a fire that has not started. */
  readonly batches: Batch[];
}

const countWaiting = ({ batches }: ShareState): number =>
  batches.reduce((sum, { fires, nextIndex }) => sum + fires.length - nextIndex, 0);

export class PrefetchBuffer {
  readonly #clock: Clock;
  readonly #releaseClaim: (fire: FireRecord) => void;
  readonly #states = new Map<string, ShareState>();
  /** The states that have batches. */
  readonly #waiting = new Set<ShareState>();
  #hasGrantedBudget = false;
  #withdrawalCount = 0;

  constructor(clock: Clock, releaseClaim: (fire: FireRecord) => void) {
    this.#clock = clock;
    this.#releaseClaim = releaseClaim;
  }

  /** Counts the commits with a pause or a cancellation. If it changes during a claim, that claim's prefetch is stale. */
  get withdrawalCount(): number {
    return this.#withdrawalCount;
  }

  /** Allows as many fires of a job as its slots can be expected to start well within `MAX_WAIT_MS`. */
  readonly getBudget = (shareKey: string): PrefetchBudget | undefined => {
    const state = this.#states.get(shareKey);
    if (!state || state.shortRunCount < MIN_SHORT_RUN_COUNT) return undefined;
    this.#hasGrantedBudget = true;
    const countPerSlot = MAX_WAIT_MS / 2 / Math.max(MIN_MEAN_DURATION_MS, state.meanDurationMs);
    return { countPerSlot, maxCount: 2 * state.shortRunCount, waitingCount: countWaiting(state) };
  };

  add(prefetched: readonly ClaimedFire[]): void {
    const expiresAtMs = this.#clock.monotonic() + MAX_WAIT_MS;
    for (const [key, fires] of Map.groupBy(prefetched, ({ fire }) => getShareKey(fire))) {
      const state = this.#getState(key);
      state.batches.push({ fires, expiresAtMs, nextIndex: 0 });
      this.#waiting.add(state);
    }
  }

  /** Returns the fire that should take the slot of `claimed`: an older one of its job, if that is waiting. */
  exchange(claimed: ClaimedFire): ClaimedFire {
    const state = this.#waiting.size > 0 ? this.#states.get(getShareKey(claimed.fire)) : undefined;
    const last = state?.batches.at(-1);
    if (!state || !last) return claimed;
    if (!claimed.canPrefetch || claimed.fire.priority !== last.fires[0]?.fire.priority) {
      this.#release(state);
      return claimed;
    }
    last.fires.push(claimed);
    return this.#shift(state);
  }

  /** Returns the fire that inherits the slot of `attempt`, if there is one. */
  takeSuccessor(attempt: Attempt): ClaimedFire | undefined {
    const state = this.#getState(getShareKey(attempt.fire));
    state.shortRunCount++;
    state.meanDurationMs +=
      (attempt.duration - state.meanDurationMs) / Math.min(state.shortRunCount, MIN_SHORT_RUN_COUNT);
    const expiresAtMs = state.batches[0]?.expiresAtMs ?? Infinity;
    // A prefetched fire was given the saved data of the time of its claim.
    if (attempt.saved !== undefined || attempt.startMs + attempt.duration >= expiresAtMs) this.#release(state);
    else if (state.meanDurationMs > MAX_SHORT_RUN_MS) state.shortRunCount = 0;
    return state.batches.length > 0 ? this.#shift(state) : undefined;
  }

  /** Releases what has expired or has a priority below `priority`. Returns the milliseconds until the next expiry. */
  releaseStale(priority: number): number {
    let delayMs = Infinity;
    for (const state of this.#waiting) {
      const { expiresAtMs, fires } = state.batches[0] as Batch;
      const remainingMs = expiresAtMs - this.#clock.monotonic();
      if (remainingMs <= 0 || (fires[0] as ClaimedFire).fire.priority < priority) this.#release(state);
      else delayMs = Math.min(delayMs, remainingMs);
    }
    return delayMs;
  }

  /** Makes a pause, a cancellation, a changed job or a higher priority effective before its call resolves. */
  handleCommit({ tables }: WriteSet): void {
    if (!this.#hasGrantedBudget) return;
    let priority = -Infinity;
    let hasWithdrawal = tables.pauses !== undefined;
    for (const job of tables.jobs?.values() ?? []) hasWithdrawal ||= Boolean(job?.paused);
    for (const trigger of tables.triggers?.values() ?? []) hasWithdrawal ||= Boolean(trigger?.paused);
    for (const fire of tables.fires?.values() ?? []) {
      hasWithdrawal ||= fire?.abort !== undefined || fire?.cancelled !== undefined;
      if (fire?.dueAt !== undefined) priority = Math.max(priority, fire.priority);
    }
    if (hasWithdrawal) this.#withdrawalCount++;
    this.releaseStale(hasWithdrawal || tables.jobs !== undefined ? Infinity : priority);
  }

  /** The owning process has committed a command of this one. Its writes are unknown here, so it may be a pause. */
  handleRemoteChange(): void {
    this.#withdrawalCount++;
    this.releaseAll();
  }

  has(fire: FireRecord): boolean {
    const batches = this.#states.get(getShareKey(fire))?.batches ?? [];
    return batches.some(({ fires, nextIndex }) => fires.findLastIndex((each) => each.fire.id === fire.id) >= nextIndex);
  }

  releaseAll(): void {
    this.releaseStale(Infinity);
  }

  #getState(shareKey: string): ShareState {
    let state = this.#states.get(shareKey);
    if (state) return state;
    if (this.#states.size >= MAX_TRACKED_JOBS)
      for (const [key, { batches }] of this.#states) if (batches.length === 0) this.#states.delete(key);
    state = { shortRunCount: 0, meanDurationMs: 0, batches: [] };
    this.#states.set(shareKey, state);
    return state;
  }

  #shift(state: ShareState): ClaimedFire {
    const batch = state.batches[0] as Batch;
    const claimed = batch.fires[batch.nextIndex++] as ClaimedFire;
    if (batch.nextIndex === batch.fires.length) state.batches.shift();
    if (state.batches.length === 0) this.#waiting.delete(state);
    return claimed;
  }

  #release(state: ShareState): void {
    state.shortRunCount = 0;
    while (state.batches.length > 0) this.#releaseClaim(this.#shift(state).fire);
  }
}
