import { setImmediate } from "node:timers/promises";
import { CitrineError } from "../../common/errors.ts";
import { type Duration, parseDuration } from "../zone/duration.ts";
import { type Instant, parseInstant } from "../zone/instant.ts";
import { type Activity, type ActivityKind, type Clock, systemClock } from "./clock.ts";

interface Timer {
  readonly at: number;
  readonly callback: () => void;
}

/** How long, in real time, the clock waits for a handler, which may itself be waiting for the clock to advance. */
const RUN_WAIT_TIMEOUT_MS = 1000;

/** A clock for tests that advances only on request. An instant without an offset is parsed as UTC. */
export class ManualClock implements Clock {
  #elapsedMs = 0;
  #originMs: number;
  readonly #timers = new Set<Timer>();
  readonly #watchers = new Set<{ callback: () => void }>();
  /** `deadline` is the real monotonic time at which the clock stops waiting for the activity. */
  readonly #activities = new Set<{ deadline: number }>();
  #waiters: (() => void)[] = [];

  constructor(instant: Instant = Date.now()) {
    this.#originMs = parseInstant(instant, "UTC");
  }

  now(): number {
    return this.#originMs + this.#elapsedMs;
  }

  monotonic(): number {
    return this.#elapsedMs;
  }

  /** Simulates a system clock jump: monotonic time does not change, and no timer fires. */
  set(instant: Instant): void {
    this.#originMs = parseInstant(instant, "UTC") - this.#elapsedMs;
    this.#notifyWatchers();
  }

  /** Stops at each due time in order. Resolves once everything that was due has run and been stored. */
  async advanceTo(instant: Instant): Promise<void> {
    const time = parseInstant(instant, "UTC");
    if (time < this.now()) {
      const [from, to] = [this.now(), time].map((at) => new Date(at).toISOString());
      throw new CitrineError(
        "INVALID_INPUT",
        `The clock is at ${from} and cannot advance to ${to}. Use set() to go back.`,
      );
    }
    await this.advance(time - this.now());
  }

  async advance(duration: Duration): Promise<void> {
    const end = this.#elapsedMs + parseDuration(duration);
    this.#notifyWatchers();
    for (;;) {
      await this.#waitForActivities();
      const nextTimerAt = this.#findEarliestTimerTime();
      if (nextTimerAt <= end || this.#elapsedMs < end) this.#moveTo(Math.min(nextTimerAt, end));
      else if (this.#activities.size > 0) await this.#waitForActivityEnd();
      else return;
    }
  }

  setTimer(delayMs: number, callback: () => void): () => void {
    const timer = { at: this.#elapsedMs + Math.max(0, Math.ceil(delayMs)), callback };
    this.#timers.add(timer);
    return () => void this.#timers.delete(timer);
  }

  watchWallTime(callback: () => void): () => void {
    const watcher = { callback };
    this.#watchers.add(watcher);
    return () => void this.#watchers.delete(watcher);
  }

  beginActivity(kind: ActivityKind): Activity {
    const activity = {
      deadline: kind === "run" ? systemClock.monotonic() + RUN_WAIT_TIMEOUT_MS : Number.POSITIVE_INFINITY,
    };
    this.#activities.add(activity);
    return {
      end: () => {
        this.#activities.delete(activity);
        const waiters = this.#waiters;
        this.#waiters = [];
        for (const waiter of waiters) waiter();
      },
    };
  }

  #findEarliestTimerTime(): number {
    let earliest = Number.POSITIVE_INFINITY;
    for (const { at } of this.#timers) earliest = Math.min(earliest, at);
    return earliest;
  }

  #moveTo(elapsed: number): void {
    this.#elapsedMs = Math.max(this.#elapsedMs, elapsed);
    for (const timer of [...this.#timers])
      if (timer.at <= this.#elapsedMs && this.#timers.delete(timer)) timer.callback();
    this.#notifyWatchers();
  }

  #notifyWatchers(): void {
    for (const { callback } of this.#watchers) callback();
  }

  async #waitForActivities(): Promise<void> {
    for (;;) {
      // Lets pending promise chains reach their next activity or timer.
      await setImmediate();
      let deadline = 0;
      for (const activity of this.#activities) deadline = Math.max(deadline, activity.deadline);
      const timeoutMs = deadline - systemClock.monotonic();
      if (timeoutMs <= 0) return;
      await this.#waitForActivityEnd(timeoutMs);
    }
  }

  #waitForActivityEnd(timeoutMs = Number.POSITIVE_INFINITY): Promise<void> {
    return new Promise((resolve) => {
      const cancel = Number.isFinite(timeoutMs) ? systemClock.setTimer(timeoutMs, resolve) : undefined;
      this.#waiters.push(() => {
        cancel?.();
        resolve();
      });
    });
  }
}
