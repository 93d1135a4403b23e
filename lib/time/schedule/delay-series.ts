import { type Exclusions, MAX_SEARCH_STEPS } from "../calendar/exclusions.ts";
import type { Series } from "./series.ts";

/**
 * The times of a `fixedDelay` trigger if its runs took no time. Only the first is certain, since the end of each run
 * sets a new start. An excluded time is deferred to the first allowed instant, and the next delay counts from there.
 */
export class DelaySeries implements Series {
  readonly isWeekly = false;
  readonly #delayMs: number;
  readonly #exclusions: Exclusions | undefined;
  readonly #firstTime: number;
  /** The latest result, from which a search for a later time resumes. */
  #cursor: number;

  constructor(start: number, delayMs: number, exclusions: Exclusions | undefined) {
    this.#delayMs = delayMs;
    this.#exclusions = exclusions;
    this.#firstTime = this.#cursor = exclusions?.findFirstAllowed(start) ?? start;
  }

  next(after: number): number {
    let time = this.#cursor <= after ? this.#cursor : this.#firstTime;
    for (let steps = 0; time <= after; steps++) {
      if (steps === MAX_SEARCH_STEPS) return Infinity;
      const end = Math.min(after + 1, this.#exclusions?.getInterval(time).end ?? Infinity);
      time += Math.ceil((end - time) / this.#delayMs) * this.#delayMs;
      time = this.#exclusions?.findFirstAllowed(time) ?? time;
    }
    this.#cursor = time;
    return time;
  }

  /** A time that is missed has no run, and so no later time follows from it. */
  count(from: number, until: number): number {
    return this.next(from - 1) <= until ? 1 : 0;
  }
}
