import { MAX_TIME_MS, SECOND } from "../zone/civil.ts";
import { MAX_OFFSET_CHANGE_MS, type Zone } from "../zone/zone.ts";
import type { Series } from "./series.ts";

/** The wall times of a cron expression or a recurrence rule. Arguments and results are whole seconds. */
export interface Pattern {
  readonly isWeekly: boolean;
  /** If true, nothing fires in place of the times in a gap. Otherwise they fire once, at its end. */
  readonly matchesEveryHour: boolean;
  /** If false, a wall time that repeats fires only in its first pass. */
  readonly firesInRepeatedHour: boolean;
  /** Returns the first match at or after `wallTime`, or Infinity. */
  next(wallTime: number): number;
  /** Counts the matches from `from`, inclusive, to `to`, exclusive. */
  count(from: number, to: number): number;
}

/** A pattern's instants in a zone. */
export class PatternSeries implements Series {
  readonly #pattern: Pattern;
  readonly #zone: Zone;

  constructor(pattern: Pattern, zone: Zone) {
    this.#pattern = pattern;
    this.#zone = zone;
  }

  get isWeekly(): boolean {
    return this.#pattern.isWeekly;
  }

  next(after: number): number {
    const pattern = this.#pattern;
    let from = Math.floor(after / SECOND) * SECOND + SECOND;
    while (from < MAX_TIME_MS) {
      const { offset, end, changedAt, offsetBefore } = this.#zone.getPeriod(from);
      let wallTime = from + offset;
      if (offset < offsetBefore ? !pattern.firesInRepeatedHour : !pattern.matchesEveryHour) {
        const wallTimeBeforeTransition = changedAt + offsetBefore;
        wallTime = from === changedAt ? wallTimeBeforeTransition : Math.max(wallTime, wallTimeBeforeTransition);
      }
      const time = Math.max(from, pattern.next(wallTime) - offset);
      if (time < end) return time;
      // A backward transition soon after `from` may repeat a match before `wallTime`. Otherwise skip to near the match.
      from = end - from <= MAX_OFFSET_CHANGE_MS ? end : Math.max(end, time - 2 * MAX_OFFSET_CHANGE_MS);
    }
    return Infinity;
  }

  count(from: number, until: number): number {
    let count = 0;
    // Only the first fire of a period can be affected by the transition that starts it.
    for (let first = this.next(from - 1); first <= until;) {
      const { offset, end } = this.#zone.getPeriod(first);
      const stop = Math.min(end, Math.floor(until / SECOND) * SECOND + SECOND);
      count += 1 + this.#pattern.count(first + offset + SECOND, stop + offset);
      first = this.next(stop - 1);
    }
    return count;
  }
}
