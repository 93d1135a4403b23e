import type { Pattern } from "../schedule/pattern-series.ts";
import { DAY, getEpochDay, SECOND } from "../zone/civil.ts";
import { Expansion } from "./expansion.ts";
import type { Rule } from "./syntax.ts";
import { countTimesBefore } from "./time-table.ts";

/** The wall times of a recurrence rule, up to its COUNT. The caller applies UNTIL, which depends on the zone. */
export class Recurrence implements Pattern {
  readonly isWeekly = false;
  readonly matchesEveryHour = false;
  readonly firesInRepeatedHour = false;
  readonly #expansion: Expansion;
  readonly #startWallTime: number;
  /** Occurrences before this wall time are within COUNT. Counting resumes here, so no day is counted twice. */
  #countedUntil: number;
  #remainingCount: number;

  /** Both are wall times in whole seconds. `origin` is DTSTART, and COUNT counts from `start`. */
  constructor(rule: Rule, origin: number, start = origin) {
    this.#expansion = new Expansion(rule, origin);
    this.#startWallTime = start;
    this.#remainingCount = rule.count ?? Infinity;
    this.#countedUntil = rule.count === undefined ? Infinity : start;
  }

  next(wallTime: number): number {
    const from = Math.max(wallTime, this.#startWallTime);
    for (let day = getEpochDay(from); ; day++) {
      day = this.#expansion.findNextDay(day);
      if (day === Infinity) return Infinity;
      const times = this.#expansion.getTimes(day);
      const time = times[countTimesBefore(times, (from - day * DAY) / SECOND)];
      if (time === undefined) continue;
      const match = day * DAY + time * SECOND;
      return this.#limitToCount(match + SECOND) > match ? match : Infinity;
    }
  }

  count(from: number, to: number): number {
    const [start, end] = [Math.max(from, this.#startWallTime), this.#limitToCount(to)];
    const expansion = this.#expansion;
    let count = 0;
    for (let day = expansion.findNextDay(getEpochDay(start)); day * DAY < end; day = expansion.findNextDay(day + 1)) {
      const times = expansion.getTimes(day);
      count +=
        countTimesBefore(times, (end - day * DAY) / SECOND) - countTimesBefore(times, (start - day * DAY) / SECOND);
    }
    return Math.max(0, count);
  }

  /** Returns the earlier of `end` and the second after the last occurrence that COUNT allows. */
  #limitToCount(end: number): number {
    while (this.#countedUntil < end && this.#remainingCount > 0) {
      const day = this.#expansion.findNextDay(getEpochDay(this.#countedUntil));
      if (day === Infinity) return end;
      const times = this.#expansion.getTimes(day);
      const firstIndex = countTimesBefore(times, (this.#countedUntil - day * DAY) / SECOND);
      const lastTime = times[firstIndex + this.#remainingCount - 1];
      this.#countedUntil = day * DAY + (lastTime === undefined ? DAY : (lastTime + 1) * SECOND);
      this.#remainingCount -= times.length - firstIndex;
    }
    return Math.min(end, this.#countedUntil);
  }
}
