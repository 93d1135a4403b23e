// Accounts for this process's slots, so that no job can take all of them and keep them.
import type { ProcessLimit } from "../model/fire.ts";
import { fromJsonText } from "../model/json.ts";
import { formatKey } from "../model/keys.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { DAY, HOUR, MINUTE } from "../time/zone/civil.ts";
import { formatDuration } from "../time/zone/duration.ts";
import type { ClaimOptions, SlotPool } from "../transitions/fires/claim-batch.ts";
import { getShareKey, type ShareUsage, toShareKey } from "../transitions/fires/fair-share.ts";
import type { Attempt } from "./attempt.ts";

/** Jobs that have a run older than this leave a tenth of the slots, at least one, to the others. */
const LONG_RUN_MS = MINUTE;
const RESERVED_FRACTION = 0.1;
/** From this `concurrency` on, one job never takes the last slot, in case all of its runs hang at once. */
const MIN_CONCURRENCY_FOR_SPARE_SLOT = 20;
const MAX_IDLE_SHARES = 10_000;

/** How long a job without a timeout may go without a finished run or a progress report before it counts as stuck. */
const STUCK_AFTER_MS = { triggersAreLate: 10 * MINUTE, firesAreLate: HOUR, nothingIsLate: DAY };
export type Backlog = keyof typeof STUCK_AFTER_MS;

interface Usage {
  runningCount: number;
  lastStartSequence: number;
  /** The monotonic time at which a run last settled or reported progress, or the job became busy. */
  lastActivityMs: number;
}

const UNUSED: ShareUsage = { runningCount: 0, lastStartSequence: 0 };
const NO_POOLS: readonly SlotPool[] = [];

export class Slots {
  /** Oldest first. */
  readonly attempts = new Set<Attempt>();
  /** The number of attempts that count against a limit. */
  limitedCount = 0;
  readonly #runtime: Runtime;
  readonly #usageByShare = new Map<string, Usage>();
  readonly #countByProcessLimit = new Map<ProcessLimit, number>();
  #startSequence = 0;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  get freeCount(): number {
    return Math.max(0, this.#runtime.settings.concurrency - this.attempts.size);
  }

  acquire(attempt: Attempt): void {
    this.attempts.add(attempt);
    const usage = this.#usageByShare.getOrInsertComputed(getShareKey(attempt.fire), () => ({
      ...UNUSED,
      lastActivityMs: 0,
    }));
    if (usage.runningCount++ === 0) usage.lastActivityMs = attempt.startMs;
    usage.lastStartSequence = ++this.#startSequence;
    attempt.processLimit = this.#getProcessLimit(attempt.fire.handler, () => attempt.claimed.options);
    this.#updateCounts(attempt, 1);
  }

  release(attempt: Attempt): void {
    this.attempts.delete(attempt);
    const key = getShareKey(attempt.fire);
    const usage = this.#usageByShare.get(key) as Usage;
    usage.lastActivityMs = Math.max(usage.lastActivityMs, attempt.startMs + attempt.duration);
    if (--usage.runningCount === 0 && this.#usageByShare.size > MAX_IDLE_SHARES) this.#usageByShare.delete(key);
    this.#updateCounts(attempt, -1);
  }

  recordActivity(attempt: Attempt): void {
    (this.#usageByShare.get(getShareKey(attempt.fire)) as Usage).lastActivityMs =
      this.#runtime.settings.clock.monotonic();
  }

  readonly getUsage = (shareKey: string): ShareUsage => this.#usageByShare.get(shareKey) ?? UNUSED;

  /** Returns the pools for one claim. Slots are reserved only if `hasOtherJobs`, since otherwise nothing could use them. */
  createPoolLookup(hasOtherJobs: boolean): ClaimOptions["getSlotPools"] {
    const { concurrency } = this.#runtime.settings;
    const longRunning = hasOtherJobs ? this.#findLongRunningShares() : new Set<string>();
    const longRunningPool = {
      id: longRunning,
      available: this.#getLongRunningCapacity() - this.#countSlots(longRunning),
    };
    const poolsByShare = new Map<string, readonly SlotPool[]>();
    return (handler, job, getOptions) => {
      const key = toShareKey(job, handler);
      let pools = poolsByShare.get(key);
      if (pools) return pools;
      pools = NO_POOLS;
      if (longRunning.has(key)) pools = [longRunningPool];
      else if (hasOtherJobs && concurrency >= MIN_CONCURRENCY_FOR_SPARE_SLOT) {
        pools = [{ id: key, available: concurrency - 1 - this.getUsage(key).runningCount }];
      }
      const limit = this.#getProcessLimit(handler, getOptions);
      if (limit) pools = [...pools, { id: limit, available: limit.max - (this.#countByProcessLimit.get(limit) ?? 0) }];
      // A store may run a transition speculatively, with the job not yet loaded, so its options are not cached.
      if (!this.#runtime.handlers.get(handler)?.getProcessLimit) poolsByShare.set(key, pools);
      return pools;
    };
  }

  /** Returns the handler's limit in this process if that is full. */
  findFullProcessLimit(handler: string, options: string | undefined): ProcessLimit | undefined {
    const limit = this.#getProcessLimit(handler, () => options);
    return limit && (this.#countByProcessLimit.get(limit) ?? 0) >= limit.max ? limit : undefined;
  }

  /** Names the jobs whose runs ignore an abort, or hold slots for a long time without any sign of progress. */
  getProblems(backlog: Backlog): string[] {
    const nowMs = this.#runtime.settings.clock.monotonic();
    const longRunning = this.#findLongRunningShares();
    const stuckAfterMs =
      STUCK_AFTER_MS[this.#countSlots(longRunning) >= this.#getLongRunningCapacity() ? backlog : "nothingIsLate"];
    const problems = new Map<string, string>();
    for (const attempt of this.attempts) {
      const key = getShareKey(attempt.fire);
      if (problems.has(key)) continue;
      const { job, trigger } = attempt.fire;
      const subject = job === undefined ? `Trigger ${formatKey(trigger)}` : `Job ${formatKey(job)}`;
      const { runningCount, lastActivityMs } = this.#usageByShare.get(key) as Usage;
      if (attempt.isIgnoringAbort) {
        problems.set(
          key,
          `${subject} is stuck: its handler ignores fire.signal, so an aborted run keeps its slot and its limits until it settles.`,
        );
      } else if (attempt.claimed.policy?.timeout === undefined && nowMs - lastActivityMs >= stuckAfterMs) {
        const idle = formatDuration(Math.floor((nowMs - lastActivityMs) / MINUTE) * MINUTE);
        problems.set(
          key,
          `${subject} is stuck: none of its ${runningCount} runs has ended or reported progress for ${idle}. Set a timeout, or call fire.setProgress.`,
        );
      }
    }
    return [...problems.values()];
  }

  #countSlots(shareKeys: ReadonlySet<string>): number {
    return shareKeys.values().reduce((sum, key) => sum + this.getUsage(key).runningCount, 0);
  }

  #getLongRunningCapacity(): number {
    const { concurrency } = this.#runtime.settings;
    return Math.max(1, concurrency - Math.ceil(concurrency * RESERVED_FRACTION));
  }

  #findLongRunningShares(): Set<string> {
    const cutoffMs = this.#runtime.settings.clock.monotonic() - LONG_RUN_MS;
    const keys = new Set<string>();
    for (const attempt of this.attempts) {
      if (attempt.startMs >= cutoffMs) break;
      keys.add(getShareKey(attempt.fire));
    }
    return keys;
  }

  #getProcessLimit(handler: string, getOptions: () => string | undefined): ProcessLimit | undefined {
    return this.#runtime.handlers.get(handler)?.getProcessLimit?.(fromJsonText(getOptions()));
  }

  #updateCounts({ claimed, processLimit }: Attempt, change: number): void {
    if (claimed.isLimited) this.limitedCount += change;
    if (processLimit)
      this.#countByProcessLimit.set(processLimit, (this.#countByProcessLimit.get(processLimit) ?? 0) + change);
  }
}
