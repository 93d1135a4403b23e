// `waitForResult`. This scheduler's own commits settle waiters directly. For the commits of other nodes, one read
// covers all waiters.
import { addAbortListener } from "node:events";
import { setImmediate, setTimeout } from "node:timers/promises";
import { CitrineError } from "../common/errors.ts";
import { validateFields, validateString } from "../common/validation.ts";
import { fromJsonText } from "../model/json.ts";
import type { FinishedFireRecord } from "../model/records.ts";
import { toFireInfo } from "../model/to-info.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { WriteSet } from "../store/store.ts";
import { systemClock } from "../time/clock/clock.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { type Duration, formatDuration, parseDuration } from "../time/zone/duration.ts";
import { findFire } from "../transitions/lookups.ts";

/** The options of `waitForResult`. Neither affects the fire. */
export interface WaitOptions {
  /** Rejects with `TIMEOUT` after this long. The fire is not affected. */
  timeout?: Duration;
  /** Rejects with the signal's reason. The fire is not affected. */
  signal?: AbortSignal;
}

const OPTION_FIELDS = new Set(["timeout", "signal"]);
/** Change notifications can be lost, so a shared store is also read at this interval. */
const FALLBACK_INTERVAL_MS = 1000;
/** The pause between two reads, as a multiple of the duration of the first, so that many waiters cannot saturate the store. */
const READ_PAUSE_FACTOR = 4;

type Waiter = Pick<PromiseWithResolvers<unknown>, "resolve" | "reject">;

/** Returns the fire's result, or throws the error with which `waitForResult` rejects. */
export function unwrapResult(id: string, fire: FinishedFireRecord | undefined): unknown {
  if (!fire) {
    throw new CitrineError(
      "NOT_FOUND",
      `There is no fire "${id}". It was deleted, or it finished longer ago than finished fires are retained.`,
    );
  }
  if (fire.state === "cancelled")
    throw new CitrineError("FIRE_CANCELLED", `Fire "${id}" was cancelled: ${fire.message}`);
  if (fire.state === "failed") {
    const { error } = toFireInfo(fire);
    const cause = Object.assign(new Error(error?.message), error);
    throw new CitrineError("FIRE_FAILED", `Fire "${id}" failed in attempt ${fire.attempt}: ${error?.message}`, {
      cause,
    });
  }
  if (fire.message === undefined) return fromJsonText(fire.result);
  throw new CitrineError("INVALID_RESULT", `Fire "${id}" succeeded, but its result was not stored: ${fire.message}`);
}

export class ResultWaiter {
  readonly #runtime: Runtime;
  readonly #waitersById = new Map<string, Set<Waiter>>();
  /** The ids that have not been read since their waiter was added. */
  readonly #unreadIds = new Set<string>();
  #isStale = false;
  #isReading = false;
  #nextFullReadMs = 0;
  #timer: { atMs: number; cancel: () => void } | undefined;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
    runtime.commitListeners.add((writes) => this.#settleWritten(writes));
  }

  async waitForResult(id: string, options: WaitOptions): Promise<unknown> {
    validateString(id, ["id"]);
    validateFields(options, OPTION_FIELDS, "waitForResult's options");
    const { signal } = options;
    const timeoutMs = options.timeout === undefined ? undefined : parseDuration(options.timeout, ["timeout"]);
    signal?.throwIfAborted();
    const waiter = Promise.withResolvers<unknown>();
    const waiters = this.#waitersById.getOrInsertComputed(id, () => new Set()).add(waiter);
    this.#unreadIds.add(id);
    this.#scheduleRead();
    using _ = signal && addAbortListener(signal, () => waiter.reject(signal.reason));
    const rejectOnTimeout = (): never => {
      throw new CitrineError(
        "TIMEOUT",
        `Fire "${id}" did not finish within ${formatDuration(timeoutMs as number)}. It may still finish.`,
      );
    };
    try {
      return await withTimeout(waiter.promise, timeoutMs, rejectOnTimeout, this.#runtime.settings.clock);
    } finally {
      waiters.delete(waiter);
      if (waiters.size === 0 && this.#waitersById.get(id) === waiters) this.#waitersById.delete(id);
      if (this.#waitersById.size === 0) this.#cancelTimer();
    }
  }

  /** Another node may have finished a fire. */
  onStoreChanged(): void {
    this.#isStale = true;
    this.#scheduleRead();
  }

  /** Call while the store is still open: it reads once more for each waiter. */
  async close(): Promise<void> {
    if (this.#waitersById.size > 0 && !this.#runtime.settings.store.getHealth().problem)
      await this.#readAndSettle([...this.#waitersById.keys()]);
    this.#cancelTimer();
    for (const [id, waiters] of this.#waitersById) {
      for (const { reject } of waiters)
        reject(new CitrineError("CLOSED", `The scheduler closed before fire "${id}" finished.`));
    }
    this.#waitersById.clear();
  }

  #settleWritten({ tables: { fires, failedFires, completedFires } }: WriteSet): void {
    if (this.#waitersById.size === 0 || !fires) return;
    for (const [id, fire] of fires) {
      if (!fire && this.#waitersById.has(id)) this.#settle(id, failedFires?.get(id) ?? completedFires?.get(id));
    }
  }

  #settle(id: string, fire: FinishedFireRecord | undefined): void {
    for (const { resolve } of this.#waitersById.get(id) ?? []) resolve(Promise.try(unwrapResult, id, fire));
    this.#waitersById.delete(id);
  }

  /** The timer also keeps the process alive while anything waits. */
  #scheduleRead(): void {
    if (this.#isReading || this.#waitersById.size === 0) return;
    const nowMs = systemClock.monotonic();
    const fullReadMs = this.#nextFullReadMs + (this.#isStale ? 0 : FALLBACK_INTERVAL_MS);
    const atMs = this.#unreadIds.size > 0 ? 0 : fullReadMs;
    if (this.#timer && this.#timer.atMs <= atMs) return;
    this.#cancelTimer();
    if (atMs > nowMs) this.#timer = { atMs, cancel: systemClock.setTimer(atMs - nowMs, () => void this.#read()) };
    else void this.#read();
  }

  #cancelTimer(): void {
    this.#timer?.cancel();
    this.#timer = undefined;
  }

  async #read(): Promise<void> {
    const { clock, store } = this.#runtime.settings;
    const activity = clock.beginActivity("internal");
    this.#timer = undefined;
    this.#isReading = true;
    // Collects the waiters that are added in this turn of the event loop.
    await setImmediate();
    const startMs = systemClock.monotonic();
    const isFullRead = startMs >= this.#nextFullReadMs + (this.#isStale ? 0 : FALLBACK_INTERVAL_MS);
    const ids = [...(isFullRead && store.capabilities.leases ? this.#waitersById.keys() : this.#unreadIds)];
    this.#unreadIds.clear();
    if (isFullRead) this.#isStale = false;
    const hasSucceeded = ids.length === 0 || (await this.#readAndSettle(ids));
    const endMs = systemClock.monotonic();
    if (isFullRead) this.#nextFullReadMs = endMs + (endMs - startMs) * READ_PAUSE_FACTOR;
    activity.end();
    if (!hasSucceeded) {
      await setTimeout(FALLBACK_INTERVAL_MS);
      for (const id of ids) if (this.#waitersById.has(id)) this.#unreadIds.add(id);
    }
    this.#isReading = false;
    this.#scheduleRead();
  }

  /** Returns false if the store failed. Waiters outlast an outage, and `health` reports it. */
  async #readAndSettle(ids: readonly string[]): Promise<boolean> {
    const fires = await this.#runtime.settings.store
      .read((view) => ids.map((id) => findFire(view, id)))
      .catch(() => undefined);
    for (const [index, fire] of fires?.entries() ?? [])
      if (!fire || "state" in fire) this.#settle(ids[index] as string, fire);
    return fires !== undefined;
  }
}
