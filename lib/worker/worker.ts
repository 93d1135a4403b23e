import { AsyncResource } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import { computeBackoffDelay } from "../common/backoff.ts";
import { getErrorMessage } from "../common/errors.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { withoutSendBuffer } from "../state-agent/send-buffer.ts";
import { setDeadline, systemClock } from "../time/clock/clock.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { Poller } from "./poller.ts";
import type { Runner } from "./runner.ts";
import type { Lease, MaintenanceService } from "./services.ts";

const INITIAL_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 5000;
const STORE_CHECK_INTERVAL_MS = 100;
const STALL_THRESHOLD_MS = 30_000;

/** The poll loop. It sleeps until it is woken, then runs cycles until there is nothing to do. */
export class Worker {
  readonly #runtime: Runtime;
  readonly #runner: Runner;
  readonly #poller: Poller;
  readonly #services: readonly MaintenanceService[];
  readonly #lease: Lease | undefined;
  /** Handlers run in the async context that opened the scheduler, not in that of the caller of `wake`. */
  readonly #scope = withoutSendBuffer(() => new AsyncResource("CitrineWorker"));
  #stopWatchingClock: (() => void) | undefined;
  #runningLoop: Promise<void> | undefined;
  #isCycleRequested = false;
  #cycleStartMs = 0;
  #cancelTimer: (() => void) | undefined;
  #failure: { message: string; count: number; isBackingOff: boolean } | undefined;

  constructor(runtime: Runtime, runner: Runner, services: readonly MaintenanceService[], lease: Lease | undefined) {
    this.#runtime = runtime;
    this.#runner = runner;
    this.#services = services;
    this.#lease = lease;
    this.#poller = new Poller(runtime, runner, services, lease);
  }

  getStoreProblems(): string[] {
    const isStalled =
      this.#runningLoop && this.#runtime.settings.clock.monotonic() - this.#cycleStartMs > STALL_THRESHOLD_MS;
    if (isStalled) return [`Nothing fires: the store has not answered for over ${STALL_THRESHOLD_MS / 1000} s.`];
    return this.#failure ? [`Nothing fires until the store recovers: ${this.#failure.message}`] : [];
  }

  getStuckJobs(): string[] {
    return this.#runner.slots.getProblems(this.#poller.getBacklog());
  }

  /** Called once, before anything fires. */
  async initialize(): Promise<void> {
    for (const service of this.#services) await service.start?.();
    this.#stopWatchingClock = this.#runtime.settings.clock.watchWallTime(this.wake);
  }

  setStarted(isStarted: boolean): void {
    this.#poller.setStarted(isStarted);
    this.wake();
  }

  onHandlersChanged(): void {
    this.#poller.invalidateHandlers();
    this.wake();
  }

  /** Also ends a backoff, since the store may have recovered. */
  onStoreChanged(): void {
    if (this.#failure) this.#failure.isBackingOff = false;
    this.wake();
  }

  readonly wake = (): void => {
    this.#isCycleRequested = true;
    if (this.#runningLoop || !this.#stopWatchingClock || this.#failure?.isBackingOff) return;
    this.#runningLoop = this.#scope.runInAsyncScope(this.#runLoop, this);
  };

  /** Waits for the running attempts, aborts them after `graceMs`, and stores their results if the store is available. */
  async drain(graceMs: number): Promise<void> {
    const stopWatchingClock = this.#stopWatchingClock;
    if (!stopWatchingClock) return;
    const { clock, store } = this.#runtime.settings;
    const deadlineMs = systemClock.monotonic() + graceMs;
    const cancelDeadline = setDeadline(clock, graceMs, () => this.#runner.abortAttempts("shutdown"));
    await this.#runner.waitUntilIdle();
    cancelDeadline();
    await this.#waitForLoop(deadlineMs);
    // One more cycle, even during a backoff.
    this.onStoreChanged();
    await this.#waitForLoop(deadlineMs);
    stopWatchingClock();
    this.#stopWatchingClock = undefined;
    await this.#waitForLoop(deadlineMs);
    this.#cancelTimer?.();
    if (store.getHealth().problem) return;
    for (const service of this.#services) {
      await service.stop?.().catch((error) => this.#runtime.events.reportError(error, "Could not stop cleanly"));
    }
  }

  /** A store whose commit has an unknown outcome waits for its database indefinitely, so this stops at `deadlineMs`. */
  async #waitForLoop(deadlineMs: number): Promise<void> {
    const ended = Promise.resolve(this.#runningLoop).then(() => true);
    while (!(await withTimeout(ended, STORE_CHECK_INTERVAL_MS, () => false))) {
      if (this.#runtime.settings.store.getHealth().problem && systemClock.monotonic() >= deadlineMs) return;
    }
  }

  async #runLoop(): Promise<void> {
    const { clock, logger } = this.#runtime.settings;
    const activity = clock.beginActivity("internal");
    try {
      while (this.#isCycleRequested && this.#stopWatchingClock) {
        this.#cycleStartMs = clock.monotonic();
        // Lets fast handlers finish, so that one transaction stores them all, and keeps a backlog from starving I/O.
        await setImmediate();
        this.#isCycleRequested = false;
        const delayMs = await this.#poller.pollOnce();
        if (delayMs === 0) this.#isCycleRequested = true;
        else this.#setTimer(delayMs, this.wake);
        if (this.#failure) logger.info({}, "The store has recovered");
        this.#failure = undefined;
      }
    } catch (error) {
      this.#backOff(error);
    } finally {
      this.#runningLoop = undefined;
      activity.end();
    }
  }

  #backOff(error: unknown): void {
    if (!this.#failure) this.#runtime.events.reportError(error, "The store failed, so nothing fires until it recovers");
    const count = (this.#failure?.count ?? 0) + 1;
    this.#failure = { message: getErrorMessage(error), count, isBackingOff: true };
    // The store may have committed a claim whose response was lost. The next heartbeat reconciles it.
    this.#lease?.requestRenewal();
    // The lease is renewed within a cycle, so the backoff must be shorter than the lease.
    const maxDelayMs = Math.min(MAX_BACKOFF_MS, this.#lease?.renewalIntervalMs ?? Infinity);
    this.#setTimer(computeBackoffDelay(count, { initialDelayMs: INITIAL_BACKOFF_MS, maxDelayMs }), () =>
      this.onStoreChanged(),
    );
  }

  #setTimer(delayMs: number, callback: () => void): void {
    this.#cancelTimer?.();
    this.#cancelTimer = delayMs === Infinity ? undefined : this.#runtime.settings.clock.setTimer(delayMs, callback);
  }
}
