import { CitrineError } from "../common/errors.ts";
import type { Fire, Handler } from "../model/fire.ts";
import { toKey } from "../model/keys.ts";
import type { AbortReason, FireRecord } from "../model/records.ts";
import type { RunLogService } from "../run-logs/service.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { isTracing, traceAttempt } from "../runtime/tracing.ts";
import type { ClaimedFire } from "../transitions/fires/claim-batch.ts";
import {
  type AttemptResult,
  type CompletionStatus,
  INTERRUPTED_MESSAGE,
  isSameAttempt,
  mustRunAlone,
} from "../transitions/fires/complete.ts";
import { saveStep } from "../transitions/workflows/steps.ts";
import { Attempt, type AttemptObserver } from "./attempt.ts";
import { FireContext } from "./fire-context.ts";
import { PrefetchBuffer } from "./prefetch-buffer.ts";
import { Slots } from "./slots.ts";

/** The longest that a crash suspect keeps this process from starting other fires. */
const RUN_ALONE_MS = 30_000;

/** Calls handlers, and keeps their results until the poller has stored them. */
export class Runner {
  readonly slots: Slots;
  readonly prefetchBuffer: PrefetchBuffer;
  /** Oldest first. They remain until `acknowledgeResults` is called. */
  readonly results: AttemptResult[] = [];
  /** The attempts whose progress has not been stored. */
  readonly progressUpdates = new Set<Attempt>();
  readonly #runtime: Runtime;
  readonly #runLogs: RunLogService;
  readonly #wake: () => void;
  /** While `#startInOrder` runs, the fires that it has yet to start. Recursion would overflow on synchronous handlers. */
  #startQueue: ClaimedFire[] | undefined;
  #exclusive: { attempt: Attempt; cancelTimer: () => void } | undefined;
  #onIdle: (() => void) | undefined;

  constructor(runtime: Runtime, wake: () => void, runLogs: RunLogService) {
    this.#runLogs = runLogs;
    this.#runtime = runtime;
    this.#wake = wake;
    this.slots = new Slots(runtime);
    this.prefetchBuffer = new PrefetchBuffer(runtime.settings.clock, (fire) => this.releaseClaim(fire));
    runtime.commitListeners.add((writes) => this.prefetchBuffer.handleCommit(writes));
  }

  get freeSlots(): number {
    return this.#exclusive ? 0 : this.slots.freeCount;
  }

  /** Each of `claimed` has a slot, and each of `prefetched` waits for one. */
  startClaimed(claimed: readonly ClaimedFire[], prefetched: readonly ClaimedFire[]): void {
    const nowMs = this.#runtime.settings.clock.monotonic();
    for (const fires of [claimed, prefetched]) for (const each of fires) each.receivedAtMs = nowMs;
    const starting = claimed.map((each) => this.prefetchBuffer.exchange(each));
    this.prefetchBuffer.add(prefetched);
    this.#startInOrder(starting);
  }

  #startInOrder(queue: ClaimedFire[]): void {
    this.#startQueue = queue;
    try {
      for (const claimed of queue) this.#startAttempt(claimed);
    } finally {
      this.#startQueue = undefined;
    }
  }

  #startAttempt(claimed: ClaimedFire): void {
    const { events, settings } = this.#runtime;
    const attempt = new Attempt(claimed, settings.clock, this.#observer);
    const fire = new FireContext(attempt);
    attempt.context = fire;
    this.slots.acquire(attempt);
    if (mustRunAlone(claimed.fire))
      this.#exclusive ??= { attempt, cancelTimer: settings.clock.setTimer(RUN_ALONE_MS, () => this.#endExclusive()) };
    if (!events.hasListeners("veto")) this.#callHandler(attempt, fire);
    else {
      void events.checkVetoes(fire, attempt.fire).then((reason) => {
        if (reason !== undefined) fire.skip("vetoed", reason);
        if (reason !== undefined || attempt.isAborted) attempt.resolve(undefined);
        else this.#callHandler(attempt, fire);
      });
    }
  }

  /** Returns a fire that was claimed and never started to its queue. */
  releaseClaim(fire: FireRecord): void {
    this.results.push({ fire, outcome: "postponed" });
    this.#wake();
  }

  /** `stored`, a contiguous range of `results`, is now durable. */
  acknowledgeResults(stored: readonly AttemptResult[], statuses: readonly CompletionStatus[]): void {
    const { events, settings } = this.#runtime;
    this.results.splice(this.results.indexOf(stored[0] as AttemptResult), stored.length);
    const staleIds: string[] = [];
    for (const [index, attempt] of stored.entries()) {
      const status = statuses[index];
      if (status === "deferred") {
        this.results.push(attempt);
        continue;
      }
      if (!(attempt instanceof Attempt) || (attempt.outcome === "postponed" && status !== "interrupted")) continue;
      if (status === "stale") {
        staleIds.push(attempt.fire.id);
        continue;
      }
      const outcome = status === "interrupted" || attempt.outcome === "postponed" ? "interrupted" : attempt.outcome;
      const willRetry = status === "requeued";
      if (outcome === "failed" || outcome === "timed-out") this.#logFailure(attempt, willRetry);
      if (!events.hasListeners("completed")) continue;
      const error =
        attempt.thrown ??
        (status === "interrupted" ? new CitrineError("INTERRUPTED", INTERRUPTED_MESSAGE) : attempt.thrown);
      const { duration, result } = attempt;
      events.emit(
        "completed",
        { fire: attempt.context as Fire, outcome, duration, error, result, willRetry },
        attempt.fire,
      );
    }
    if (staleIds.length === 0) return;
    settings.logger.warn(
      { fire: staleIds[0], runs: staleIds.length },
      "Discarded the result of a run that another node had already recovered",
    );
  }

  abortAttempts(reason: AbortReason, predicate: (attempt: Attempt) => boolean = () => true): void {
    this.prefetchBuffer.releaseAll();
    for (const attempt of this.slots.attempts) if (predicate(attempt)) attempt.abort(reason);
  }

  applyAbortRequests(fires: readonly FireRecord[]): void {
    if (fires.length === 0) return;
    if (fires.some((fire) => this.prefetchBuffer.has(fire))) this.prefetchBuffer.releaseAll();
    const reasons = new Map(fires.map((fire) => [fire.id, fire.abort]));
    for (const attempt of this.slots.attempts) {
      const reason = reasons.get(attempt.fire.id);
      if (reason) attempt.abort(reason);
    }
  }

  /** Aborts the attempts that are not among `ownFires`, and releases the claims of those that never started here. */
  reconcile(ownFires: readonly FireRecord[]): void {
    this.prefetchBuffer.releaseAll();
    const unmatched = new Map(ownFires.map((fire) => [fire.id, fire]));
    const match = ({ fire }: AttemptResult): boolean => {
      const stored = unmatched.get(fire.id);
      return stored !== undefined && isSameAttempt(stored, fire) && unmatched.delete(fire.id);
    };
    this.results.forEach(match);
    this.abortAttempts("lost", (attempt) => !match(attempt));
    for (const fire of unmatched.values()) this.releaseClaim(fire);
  }

  waitUntilIdle(): Promise<void> {
    return new Promise((resolve) => {
      if (this.slots.attempts.size === 0) resolve();
      else this.#onIdle = resolve;
    });
  }

  #callHandler(attempt: Attempt, fire: Fire): void {
    const { events, handlers } = this.#runtime;
    if (events.hasListeners("fired")) {
      const lateness = Math.max(0, (attempt.fire.startedAt as number) + attempt.startDelayMs - attempt.claimed.dueAt);
      events.emit("fired", { fire, lateness }, attempt.fire);
    }
    try {
      const handler = handlers.get(attempt.fire.handler) as Handler;
      const isWrapped = this.#runtime.settings.middleware.length > 0 || isTracing();
      const returned = isWrapped ? this.#callWrapped(attempt, fire, handler) : handler(fire);
      if (typeof returned !== "object" || returned === null) attempt.resolve(returned);
      else
        Promise.resolve(returned).then(
          (result) => attempt.resolve(result),
          (error) => attempt.reject(error),
        );
    } catch (error) {
      attempt.reject(error);
    }
  }

  /** Calls the handler inside the attempt's span and the middleware. For those, a durable sleep looks like a return. */
  #callWrapped(attempt: Attempt, fire: Fire, handler: Handler): Promise<unknown> {
    const { middleware } = this.#runtime.settings;
    const callFrom = async (index: number): Promise<unknown> => {
      const wrapper = middleware[index];
      if (wrapper) return wrapper(fire, () => callFrom(index + 1));
      return new Promise((resolve, reject) => {
        attempt.onSuspend = () => resolve(undefined);
        Promise.try(handler, fire).then(resolve, reject);
      });
    };
    if (!isTracing()) return callFrom(0);
    const upstreams = (attempt.claimed.upstreams ?? []).map(({ traceParent }) => traceParent);
    return traceAttempt(attempt.fire, upstreams, (traceParent) => {
      attempt.traceParent = traceParent;
      return callFrom(0);
    });
  }

  #logFailure({ fire, error }: Attempt, willRetry: boolean): void {
    const fields = {
      job: toKey(fire.job ?? fire.trigger).name,
      fire: fire.id,
      attempt: fire.attempt,
      error: error?.message,
    };
    if (willRetry) this.#runtime.settings.logger.warn(fields, "A run failed and will be retried");
    else this.#runtime.settings.logger.error(fields, "A run failed");
  }

  #endExclusive(): void {
    this.#exclusive?.cancelTimer();
    this.#exclusive = undefined;
    this.#wake();
  }

  readonly #observer: AttemptObserver = {
    onEnd: (attempt) => {
      this.results.push(attempt);
      if (attempt.progress !== undefined) this.progressUpdates.delete(attempt);
      this.#wake();
    },
    onRelease: (attempt) => {
      this.slots.release(attempt);
      if (this.#exclusive?.attempt === attempt) this.#endExclusive();
      this.#wake();
      const successor = this.prefetchBuffer.takeSuccessor(attempt);
      if (!successor) {
        if (this.slots.attempts.size === 0) this.#onIdle?.();
      } else if (this.#startQueue) this.#startQueue.push(successor);
      else this.#startInOrder([successor]);
    },
    saveStep: (write) => this.#runtime.commit((changeSet) => saveStep(changeSet, write)),
    createLogWriter: ({ fire }) => this.#runLogs.createWriter(fire),
    getAbortDelayMs: ({ fire, context }) =>
      this.#runtime.handlers.get(fire.handler)?.getAbortDelayMs?.(context?.options) ?? 0,
    onProgress: (attempt) => {
      this.slots.recordActivity(attempt);
      if (this.progressUpdates.size === 0) this.#wake();
      this.progressUpdates.add(attempt);
    },
  };
}
