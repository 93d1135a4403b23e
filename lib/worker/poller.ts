import { RemoteClaimer } from "../ipc/remote-claim.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { DueQueue, RecordView } from "../store/store.ts";
import type { RateLimitedStarts } from "../transitions/blocking/limit-tracker.ts";
import { completeAndClaim } from "../transitions/fires/claim.ts";
import type { AttemptResult } from "../transitions/fires/complete.ts";
import { runPipelined } from "./pipeline.ts";
import { mayMakeWorkDue, ResultSelector } from "./result-selection.ts";
import type { Runner } from "./runner.ts";
import type { Lease, MaintenanceService, PollCycle } from "./services.ts";
import type { Backlog } from "./slots.ts";

/** How many due records are checked for overlaps while no slot is free. */
const OVERLAP_SCAN_LIMIT = 100;
/** The delay when records are due but another node is claiming them. */
const CONTENTION_DELAY_MS = 20;
const JOB_COUNT_MAX_AGE_MS = 1000;
const NO_HANDLERS: ReadonlySet<string> = new Set();

/** One cycle of the worker: poll the store, run maintenance, then complete and claim fires in one transaction. */
export class Poller {
  #isStarted = false;
  #handlers: ReadonlySet<string> | undefined;
  #isStarved = false;
  /** The last claim took fires ahead of a free slot. */
  #hasPrefetched = false;
  #lastPoll: { dueQueues: readonly DueQueue[]; clockOffsetMs: number } = { dueQueues: [], clockOffsetMs: 0 };
  #jobCount = { value: 0, readAtMs: -Infinity };
  #unconfirmedStarts: RateLimitedStarts[] = [];
  readonly #resultSelector = new ResultSelector();
  readonly #remoteClaimer = new RemoteClaimer();
  readonly #runtime: Runtime;
  readonly #runner: Runner;
  readonly #services: readonly MaintenanceService[];
  readonly #lease: Lease | undefined;

  constructor(runtime: Runtime, runner: Runner, services: readonly MaintenanceService[], lease: Lease | undefined) {
    this.#runtime = runtime;
    this.#runner = runner;
    this.#services = services;
    this.#lease = lease;
  }

  setStarted(isStarted: boolean): void {
    this.#isStarted = isStarted;
    this.#runner.prefetchBuffer.releaseAll();
    this.invalidateHandlers();
  }

  invalidateHandlers(): void {
    this.#handlers = undefined;
    this.#lease?.requestRenewal();
  }

  /** What has been due for longer than the misfire threshold, as of the last poll. */
  getBacklog(): Backlog {
    const { clock, config } = this.#runtime.settings;
    const lateBefore = clock.monotonic() + this.#lastPoll.clockOffsetMs - config.misfireThreshold;
    const late = this.#lastPoll.dueQueues.filter(({ dueAt }) => dueAt < lateBefore);
    return late.length === 0
      ? "nothingIsLate"
      : late.some(({ table }) => table === "triggers")
        ? "triggersAreLate"
        : "firesAreLate";
  }

  /** Returns the milliseconds until the next cycle is needed; 0 if this one changed the store. */
  async pollOnce(): Promise<number> {
    const runner = this.#runner;
    const { clock, store } = this.#runtime.settings;
    const isStarted = this.#isStarted;
    this.#handlers ??= isStarted ? new Set(this.#runtime.handlers.keys()) : NO_HANDLERS;
    const handlers = this.#handlers;
    const requestedAtMs = clock.monotonic();
    const poll = await store.poll(this.#runtime.node, handlers);
    const answeredAtMs = clock.monotonic();
    this.#lastPoll = { dueQueues: poll.dueQueues, clockOffsetMs: poll.now - answeredAtMs };
    runner.applyAbortRequests(poll.abortRequests);

    const unhandledQueues = isStarted ? poll.unhandledQueues : [];
    // Spread syntax with added fields takes a slow path in V8, and this runs between every commit and its claim.
    const cycle: PollCycle = {
      now: poll.now,
      dueQueues: poll.dueQueues,
      nextDueAt: poll.nextDueAt,
      nextOutboxDue: poll.nextOutboxDue,
      earliestTimes: poll.earliestTimes,
      completedFireBytes: poll.completedFireBytes,
      abortRequests: poll.abortRequests,
      unhandledQueues,
      requestedAtMs,
      answeredAtMs,
      isStarted,
      handlers,
    };
    const unblockAt = isStarted ? (poll.earliestTimes.unblockRequests ?? Infinity) : Infinity;
    let delayMs =
      Math.min((isStarted && poll.nextDueAt) || Infinity, unblockAt > poll.now ? unblockAt : Infinity) - poll.now;
    const topPriority = poll.dueQueues.reduce((max, { priority }) => Math.max(max, priority), -Infinity);
    delayMs = Math.min(delayMs, runner.prefetchBuffer.releaseStale(topPriority));
    for (const service of this.#services) {
      const serviceDelay = service.runCycle?.(cycle) ?? Infinity;
      delayMs = Math.min(delayMs, typeof serviceDelay === "number" ? serviceDelay : await serviceDelay);
    }
    this.#warnIfStarved();

    const canStart = this.#isStarted && runner.freeSlots > 0;
    const isDue = poll.dueQueues.length > 0;
    const hasUnblockRequests = canStart && unblockAt <= poll.now;
    const shouldClaim = hasUnblockRequests || (isDue && (canStart || runner.slots.limitedCount > 0));
    if (shouldClaim || runner.results.length > 0 || this.#unconfirmedStarts.length > 0) {
      const status = await this.#runTransactions(cycle, hasUnblockRequests);
      if (status === "changed") return 0;
      if (canStart && (status === "contended" || hasUnblockRequests)) return Math.min(delayMs, CONTENTION_DELAY_MS);
    }
    return Math.max(0, delayMs - (clock.monotonic() - answeredAtMs));
  }

  #warnIfStarved(): void {
    const { logger, concurrency, clock, config } = this.#runtime.settings;
    const { slots } = this.#runner;
    if (slots.freeCount > 0 && !this.#isStarved) return;
    if (this.getBacklog() !== "triggersAreLate") this.#isStarved = false;
    else if (
      !this.#isStarved &&
      slots.attempts.values().every(({ startMs }) => clock.monotonic() - startMs > config.misfireThreshold)
    ) {
      this.#isStarved = true;
      logger.warn(
        { concurrency },
        "Triggers are misfiring because every slot is taken. Set timeouts, or raise concurrency",
      );
    }
  }

  async #hasOtherJobs({ handlers, answeredAtMs, dueQueues }: PollCycle): Promise<boolean> {
    if (handlers.size > 1 || dueQueues.some(({ job }) => job !== dueQueues[0]?.job)) return true;
    if (answeredAtMs - this.#jobCount.readAtMs >= JOB_COUNT_MAX_AGE_MS) {
      this.#jobCount = { value: (await this.#runtime.settings.store.getCounts()).jobs, readAtMs: answeredAtMs };
    }
    return this.#jobCount.value > 1;
  }

  async #runTransactions(cycle: PollCycle, hasUnblockRequests: boolean): Promise<"changed" | "contended" | "idle"> {
    const runner = this.#runner;
    const { clock, concurrency, store } = this.#runtime.settings;
    const { maxBatchSize, pipelineDepth: depth } = store.capabilities;
    const slotCount = Math.min(concurrency, maxBatchSize);
    const completeAndClaim = this.#completeAndClaim.bind(this, cycle, await this.#hasOtherJobs(cycle));
    if (depth > 1 && !hasUnblockRequests) {
      const shouldContinue = (): boolean =>
        this.#isStarted && !this.#lease?.isRenewalDue && this.#unconfirmedStarts.length === 0;
      if (await runPipelined({ runner, clock, depth, maxBatchSize, slotCount, shouldContinue, completeAndClaim }))
        return "changed";
    }
    // With nothing to claim, the transaction reads only what its results need.
    const canFindWork = cycle.dueQueues.length > 0 || hasUnblockRequests || runner.results.some(mayMakeWorkDue);
    const isTriggerBurst = this.#hasPrefetched && cycle.dueQueues.some(({ table }) => table === "triggers");
    const results = this.#resultSelector.select(runner.results, isTriggerBurst, clock.monotonic(), 2 * maxBatchSize);
    const hasMoreResults = results.length < runner.results.length;
    const status = await completeAndClaim(
      results,
      canFindWork ? Math.min(runner.freeSlots, slotCount) : 0,
      maxBatchSize,
    );
    return hasMoreResults ? "changed" : status;
  }

  async #completeAndClaim(
    cycle: PollCycle,
    hasOtherJobs: boolean,
    results: readonly AttemptResult[],
    freeSlots: number,
    maxClaimCount: number,
  ): Promise<"changed" | "contended" | "idle"> {
    const [runner, lease] = [this.#runner, this.#lease];
    const { node, settings } = this.#runtime;
    const { handlers } = cycle;
    const slots = this.#isStarted && handlers.size > 0 ? freeSlots : 0;
    const hasLimitedAttempts = runner.slots.limitedCount > 0;
    const unconfirmedStarts = [...this.#unconfirmedStarts];
    const request = {
      node,
      handlers,
      results,
      unconfirmedStarts,
      config: settings.config,
      recordsNode: lease !== undefined,
      slots,
      hasLimitedAttempts,
      queues: cycle.dueQueues,
      getUsage: runner.slots.getUsage,
      pageSize: hasLimitedAttempts ? Math.max(slots, OVERLAP_SCAN_LIMIT) : slots,
      maxPrefetchCount: slots > 0 ? maxClaimCount - slots : 0,
      getPrefetchBudget: runner.prefetchBuffer.getBudget,
      getSlotPools: runner.slots.createPoolLookup(hasOtherJobs),
      // A fire claimed without a lease could never be recovered.
      canClaim: (view: RecordView) => (slots === 0 && cycle.dueQueues.length === 0) || (lease?.isValid(view) ?? true),
    };
    const { remote } = settings.store;
    const { withdrawalCount } = runner.prefetchBuffer;
    const result = await (remote
      ? this.#remoteClaimer.claim(request, (args) => this.#runtime.commitRemotely(remote, "claim", args))
      : this.#runtime.commit((changeSet, view) => completeAndClaim(changeSet, view, request), {
          lockTimeoutMs: lease?.renewalIntervalMs,
        }));
    this.#unconfirmedStarts = this.#unconfirmedStarts.filter((starts) => !unconfirmedStarts.includes(starts));
    if (result.rateLimitedStarts.ids.length > 0) this.#unconfirmedStarts.push(result.rateLimitedStarts);
    if (!result.canClaim) lease?.requestRenewal();
    this.#hasPrefetched = result.prefetched.length > 0;
    runner.acknowledgeResults(results, result.statuses);
    // A pause in the same group commit is published before this claim returns, while its fires are not yet buffered.
    const isPrefetchValid = withdrawalCount === runner.prefetchBuffer.withdrawalCount;
    if (!this.#isStarted) for (const { fire } of [...result.claimed, ...result.prefetched]) runner.releaseClaim(fire);
    else if (isPrefetchValid) runner.startClaimed(result.claimed, result.prefetched);
    else {
      for (const { fire } of result.prefetched) runner.releaseClaim(fire);
      runner.startClaimed(result.claimed, []);
    }
    if (result.claimed.length > 0) lease?.scheduleExpiryAbort();
    return result.hasWrites || !result.canClaim ? "changed" : result.isContended ? "contended" : "idle";
  }
}
