// The days that a rule's BY parts allow, as one bit mask for each month. They depend only on the year's layout.
import { memoize } from "../../common/memoize.ts";
import { findLowestBit } from "../cron/fields.ts";
import { getDaysInMonth, getWeekday, toCivilDate, toEpochDay } from "../zone/civil.ts";
import type { Rule } from "./syntax.ts";

export interface DayParts extends Pick<Rule["by"], "BYMONTH" | "BYWEEKNO" | "BYYEARDAY" | "BYMONTHDAY" | "BYDAY"> {
  readonly weekStart: number;
  /** Whether an ordinal in BYDAY counts within the month, as opposed to the year. */
  readonly countsInMonth: boolean;
}

/** These years have every layout: each first weekday, with the leap year before, at or after it, or with none. */
const SAMPLE_YEARS = Array.from({ length: 28 }, (_, index) => 2001 + index);

const isLeapYear = (year: number): boolean => getDaysInMonth(year, 2) === 29;

/** `position` counts from 1. A negative value in `values` counts from `length`. */
const includesPosition = (values: readonly number[] | undefined, position: number, length: number): boolean =>
  values === undefined || values.includes(position) || values.includes(position - length - 1);

export class DayFilter {
  readonly #parts: DayParts;
  readonly #masksByLayout: (readonly number[] | undefined)[] = [];
  #isEmpty: boolean | undefined;

  constructor(parts: DayParts) {
    this.#parts = parts;
  }

  get isEmpty(): boolean {
    this.#isEmpty ??= SAMPLE_YEARS.every((year) => this.#getMasks(year).every((mask) => mask === 0));
    return this.#isEmpty;
  }

  /** Returns the first allowed epoch day at or after `from`. The filter must not be empty. */
  findNext(from: number): number {
    let { year, month, day } = toCivilDate(from);
    for (; ; year++, month = 1) {
      const masks = this.#getMasks(year);
      for (; month <= 12; month++, day = 1) {
        const remainingMask = (masks[month - 1] as number) >> (day - 1);
        if (remainingMask !== 0) return toEpochDay(year, month, day) + findLowestBit(remainingMask);
      }
    }
  }

  #getMasks(year: number): readonly number[] {
    // Week numbers at the ends of a year depend on the lengths of its neighbors.
    const leapIndex = isLeapYear(year) ? 1 : isLeapYear(year - 1) ? 2 : isLeapYear(year + 1) ? 3 : 0;
    const layoutIndex = leapIndex * 7 + getWeekday(toEpochDay(year, 1, 1));
    this.#masksByLayout[layoutIndex] ??= Array.from({ length: 12 }, (_, index) => this.#computeMask(year, index + 1));
    return this.#masksByLayout[layoutIndex];
  }

  #computeMask(year: number, month: number): number {
    const { BYMONTH, BYYEARDAY, BYMONTHDAY, BYDAY, countsInMonth } = this.#parts;
    if (!includesPosition(BYMONTH, month, 12)) return 0;
    const monthLength = getDaysInMonth(year, month);
    const yearLength = isLeapYear(year) ? 366 : 365;
    let mask = 0;
    for (let day = 1; day <= monthLength; day++) {
      const epochDay = toEpochDay(year, month, day);
      const dayOfYear = epochDay - toEpochDay(year, 1, 1) + 1;
      const [position, length] = countsInMonth ? [day, monthLength] : [dayOfYear, yearLength];
      const ordinals = [0, Math.ceil(position / 7), -Math.ceil((length - position + 1) / 7)];
      const isMatch =
        includesPosition(BYMONTHDAY, day, monthLength) &&
        includesPosition(BYYEARDAY, dayOfYear, yearLength) &&
        (BYDAY?.some(({ weekday, ordinal }) => weekday === getWeekday(epochDay) && ordinals.includes(ordinal)) ??
          true) &&
        this.#matchesWeekNumber(epochDay);
      if (isMatch) mask |= 1 << (day - 1);
    }
    return mask;
  }

  /** A week belongs to the year that has its fourth day. */
  #matchesWeekNumber(epochDay: number): boolean {
    const { BYWEEKNO, weekStart } = this.#parts;
    if (!BYWEEKNO) return true;
    const fourthDay = epochDay - ((getWeekday(epochDay) - weekStart + 7) % 7) + 3;
    const { year } = toCivilDate(fourthDay);
    const week = Math.floor((fourthDay - toEpochDay(year, 1, 1)) / 7) + 1;
    return includesPosition(BYWEEKNO, week, week + Math.floor((toEpochDay(year, 12, 31) - fourthDay) / 7));
  }
}

const compileFilter = memoize(4096, (json: string) => new DayFilter(JSON.parse(json)));

/** Rules with the same parts share one filter, whatever their starts. */
export const getDayFilter = (parts: DayParts): DayFilter => compileFilter(JSON.stringify(parts));
