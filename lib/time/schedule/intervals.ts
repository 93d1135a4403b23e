import {
  DAY,
  getDaysInMonth,
  getEpochDay,
  getWeekday,
  HOUR,
  MAX_TIME_MS,
  MINUTE,
  SECOND,
  toCivilDate,
  toEpochDay,
} from "../zone/civil.ts";
import { toMsOfDay, WEEKDAYS, type Weekday } from "../zone/wall-time.ts";
import type { Zone } from "../zone/zone.ts";
import { countByIteration, type Series } from "./series.ts";

export const ELAPSED_UNITS = { second: SECOND, minute: MINUTE, hour: HOUR };
export const WALL_UNITS = {
  day: { days: 1, months: 0 },
  week: { days: 7, months: 0 },
  month: { days: 0, months: 1 },
  year: { days: 0, months: 12 },
};
export type ElapsedUnit = keyof typeof ELAPSED_UNITS;
export type IntervalUnit = ElapsedUnit | keyof typeof WALL_UNITS;

export const isElapsed = (unit: IntervalUnit): unit is ElapsedUnit => unit in ELAPSED_UNITS;

export interface CalendarInterval {
  readonly count: number;
  readonly unit: IntervalUnit;
  readonly skipMissingHour?: true;
}

export interface DailyInterval {
  readonly count: number;
  readonly unit: ElapsedUnit;
  /** `HH:MM:SS` */
  readonly from: string;
  readonly to: string;
  /** Omitted for every day. */
  readonly days?: readonly Weekday[];
}

/** Steps of elapsed time from `first`, up to and including `last`. */
export class FixedSeries implements Series {
  readonly #firstTime: number;
  readonly #stepMs: number;
  readonly #lastTime: number;

  constructor(first: number, step: number, last: number) {
    this.#firstTime = first;
    this.#stepMs = step;
    this.#lastTime = last;
  }

  get isWeekly(): boolean {
    return (7 * DAY) % this.#stepMs === 0;
  }

  next(after: number): number {
    const time = this.#firstTime + this.#countTo(after) * this.#stepMs;
    return time <= this.#lastTime ? time : Infinity;
  }

  count(from: number, until: number): number {
    return Math.max(0, this.#countTo(Math.min(until, this.#lastTime)) - this.#countTo(from - 1));
  }

  #countTo(until: number): number {
    return until < this.#firstTime ? 0 : Math.floor((until - this.#firstTime) / this.#stepMs) + 1;
  }
}

export function createCalendarSeries(
  { count, unit, skipMissingHour }: CalendarInterval,
  start: number,
  zone: Zone,
): Series {
  if (isElapsed(unit)) return new FixedSeries(start, count * ELAPSED_UNITS[unit], Infinity);
  const { days, months } = WALL_UNITS[unit];
  return new WallSeries(start, days * count, months * count, skipMissingHour === true, zone);
}

/** Steps of days or of months that keep the start's wall time. Each is counted from the start, so none drifts. */
class WallSeries implements Series {
  readonly #startTime: number;
  readonly #stepDays: number;
  readonly #stepMonths: number;
  readonly #skipMissing: boolean;
  readonly #zone: Zone;

  constructor(start: number, days: number, months: number, skipMissing: boolean, zone: Zone) {
    this.#startTime = start;
    this.#stepDays = days;
    this.#stepMonths = months;
    this.#skipMissing = skipMissing;
    this.#zone = zone;
  }

  get isWeekly(): boolean {
    return this.#stepDays === 1 || this.#stepDays === 7;
  }

  next(after: number): number {
    if (after < this.#startTime) return this.#startTime;
    const origin = this.#zone.toWallTime(this.#startTime);
    const meanStepMs = (this.#stepDays + (this.#stepMonths * 365.2425) / 12) * DAY;
    // Month lengths and offset transitions move an occurrence by less than one step from its estimate.
    for (let steps = Math.max(1, Math.floor((after - this.#startTime) / meanStepMs) - 1); ; steps++) {
      const wallTime =
        this.#stepMonths === 0 ? origin + steps * this.#stepDays * DAY : addMonths(origin, steps * this.#stepMonths);
      if (wallTime >= MAX_TIME_MS) return Infinity;
      const time = this.#zone.toInstant(wallTime);
      if (time > after && !(this.#skipMissing && this.#zone.toWallTime(time) !== wallTime)) return time;
    }
  }

  count(from: number, until: number): number {
    return countByIteration(this, from, until);
  }
}

function addMonths(wallTime: number, months: number): number {
  const epochDay = getEpochDay(wallTime);
  const date = toCivilDate(epochDay);
  const sinceJanuary = date.month - 1 + months;
  const year = date.year + Math.floor(sinceJanuary / 12);
  const month = (sinceJanuary % 12) + 1;
  return wallTime + (toEpochDay(year, month, Math.min(date.day, getDaysInMonth(year, month))) - epochDay) * DAY;
}

/** A window that opens and closes by the wall clock, with steps of elapsed time inside it. */
export class DailySeries implements Series {
  readonly isWeekly = true;
  readonly #interval: DailyInterval;
  readonly #zone: Zone;

  constructor(interval: DailyInterval, zone: Zone) {
    this.#interval = interval;
    this.#zone = zone;
  }

  next(after: number): number {
    // A gap at midnight closes the window of the day before on this one.
    for (let day = getEpochDay(this.#zone.toWallTime(after)) - 1; ; day++) {
      const time = this.#getWindow(day)?.next(after) ?? Infinity;
      if (time !== Infinity) return time;
    }
  }

  count(from: number, until: number): number {
    let count = 0;
    let start = from;
    const lastDay = getEpochDay(this.#zone.toWallTime(until)) + 1;
    for (let day = getEpochDay(this.#zone.toWallTime(from)) - 1; day <= lastDay; day++) {
      const window = this.#getWindow(day);
      if (!window) continue;
      count += window.count(start, until);
      // A gap can also close one window at the instant that it opens the next, which is one fire.
      const midnight = this.#zone.toInstant((day + 1) * DAY);
      if (window.next(midnight - 1) === midnight) start = Math.max(start, midnight + 1);
    }
    return count;
  }

  #getWindow(day: number): Series | undefined {
    const { count, unit, from, to, days } = this.#interval;
    if (days && !days.includes(WEEKDAYS[getWeekday(day)] as Weekday)) return undefined;
    const windowStart = this.#zone.toInstant(day * DAY + toMsOfDay(from));
    const windowEnd = this.#zone.toInstant(day * DAY + toMsOfDay(to));
    // A repeated hour lengthens the window, which must not add a fire.
    const maxLengthMs = toMsOfDay(to) - toMsOfDay(from);
    return new FixedSeries(windowStart, count * ELAPSED_UNITS[unit], Math.min(windowEnd, windowStart + maxLengthMs));
  }
}
