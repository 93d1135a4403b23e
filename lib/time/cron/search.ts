import type { Pattern } from "../schedule/pattern-series.ts";
import {
  DAY,
  getDaysInMonth,
  getEpochDay,
  getWeekday,
  HOUR,
  MAX_YEAR,
  MINUTE,
  SECOND,
  toCivilDate,
  toEpochDay,
} from "../zone/civil.ts";
import type { CronFields } from "./dialect.ts";
import { type DayTable, FIELD_COMPILERS, findLowestBit, getLayoutIndex, NO_VALUE, type ValueSet } from "./fields.ts";

/** The wall times that a cron expression matches. Arguments and results are whole seconds. */
export class WallPattern implements Pattern {
  /** The expression with single spaces and one letter case. */
  readonly text: string;
  readonly matchesEveryHour: boolean;
  readonly firesInRepeatedHour: boolean;
  readonly isWeekly: boolean;
  /** False if its days are in none of its months, such as 30 February. */
  readonly hasValidDate: boolean;
  readonly #seconds: ValueSet;
  readonly #minutes: ValueSet;
  readonly #hours: ValueSet;
  readonly #days: DayTable;
  readonly #weekdays: DayTable;
  readonly #eitherDay: boolean;
  readonly #months: ValueSet;
  readonly #years: readonly number[] | undefined;

  constructor(cron: CronFields) {
    const compile = FIELD_COMPILERS[cron.dialect];
    this.text = cron.text;
    this.#seconds = compile.seconds(cron.second);
    this.#minutes = compile.minutes(cron.minute);
    this.#hours = compile.hours(cron.hour);
    this.#days = compile.days(cron.day);
    this.#months = compile.months(cron.month);
    this.#weekdays = compile.weekdays(cron.weekday);
    this.#years = cron.year === "*" ? undefined : compile.years(cron.year);
    this.#eitherDay = cron.eitherDay;
    this.matchesEveryHour = this.#hours.size === 24;
    // Vixie cron treats a job whose minute field starts with * as a frequent one, whatever its hours.
    this.firesInRepeatedHour = this.matchesEveryHour || (!cron.hasSeconds && cron.minute.startsWith("*"));
    this.isWeekly = cron.day === "*" && cron.month === "*" && cron.year === "*" && !/[#L]/.test(cron.weekday);
    this.hasValidDate = this.#computeHasValidDate();
  }

  /** Returns the first match at or after `wallTime`, or Infinity. */
  next(wallTime: number): number {
    const epochDay = getEpochDay(wallTime);
    const time = this.#findNextTime(((wallTime - epochDay * DAY) / SECOND) | 0);
    const day = this.#findNextDay(time < 0 ? epochDay + 1 : epochDay);
    return day * DAY + (day === epochDay ? time : this.#findNextTime(0)) * SECOND;
  }

  /** Counts the matches from `from`, inclusive, to `to`, exclusive. */
  count(from: number, to: number): number {
    let count = 0;
    for (let day = this.#findNextDay(getEpochDay(from)); day * DAY < to; day = this.#findNextDay(day + 1)) {
      count += this.#countBefore(to - day * DAY) - this.#countBefore(from - day * DAY);
    }
    return count;
  }

  /** For a matching `wallTime`, returns a later time up to which every second matches. */
  findRangeEnd(wallTime: number): number {
    const floorTo = (size: number) => Math.floor(wallTime / size) * size;
    const findEnd = (values: ValueSet, size: number, cycleMs: number) =>
      floorTo(cycleMs) + values.findRangeEnd((floorTo(size) - floorTo(cycleMs)) / size) * size;
    if (this.#seconds.size < 60) return findEnd(this.#seconds, SECOND, MINUTE);
    if (this.#minutes.size < 60) return findEnd(this.#minutes, MINUTE, HOUR);
    return findEnd(this.#hours, HOUR, DAY);
  }

  /** Returns seconds since midnight, or -1 if the day has no later match. */
  #findNextTime(time: number): number {
    const hour = (time / 3600) | 0;
    const minute = ((time / 60) | 0) % 60;
    if (this.#hours.has(hour)) {
      const second = this.#minutes.has(minute) ? this.#seconds.next(time % 60) : NO_VALUE;
      if (second !== NO_VALUE) return hour * 3600 + minute * 60 + second;
      const laterMinute = this.#minutes.next(minute + 1);
      if (laterMinute !== NO_VALUE) return hour * 3600 + laterMinute * 60 + this.#seconds.next(0);
    }
    const laterHour = this.#hours.next(hour + 1);
    return laterHour === NO_VALUE ? -1 : laterHour * 3600 + this.#minutes.next(0) * 60 + this.#seconds.next(0);
  }

  #countBefore(sinceMidnight: number): number {
    const time = Math.min(Math.max(sinceMidnight, 0), DAY) / SECOND;
    const hour = Math.floor(time / 3600);
    const minute = Math.floor(time / 60) % 60;
    let count = this.#hours.countBelow(hour) * this.#minutes.size * this.#seconds.size;
    if (!this.#hours.has(hour)) return count;
    count += this.#minutes.countBelow(minute) * this.#seconds.size;
    return this.#minutes.has(minute) ? count + this.#seconds.countBelow(time % 60) : count;
  }

  #findNextDay(from: number): number {
    if (!this.hasValidDate) return Infinity;
    let { year, month, day } = toCivilDate(from);
    while (year <= MAX_YEAR) {
      const nextYear = this.#years === undefined ? year : findFirstYear(this.#years, year);
      const nextMonth = nextYear === year ? this.#months.next(month) : NO_VALUE;
      if (nextMonth === NO_VALUE) {
        year = Math.max(nextYear, year + 1);
        month = day = 1;
        continue;
      }
      if (nextMonth !== month) day = 1;
      const first = toEpochDay(year, nextMonth, 1);
      const remainingDayMask =
        this.#getDayMask(getLayoutIndex(getDaysInMonth(year, nextMonth), getWeekday(first))) >> (day - 1);
      if (remainingDayMask !== 0) return first + day - 1 + findLowestBit(remainingDayMask);
      month = nextMonth + 1;
      day = 1;
    }
    return Infinity;
  }

  #getDayMask(layoutIndex: number): number {
    const days = this.#days[layoutIndex] as number;
    const weekdays = this.#weekdays[layoutIndex] as number;
    return this.#eitherDay ? days | weekdays : days & weekdays;
  }

  #computeHasValidDate(): boolean {
    for (let month = this.#months.next(1); month !== NO_VALUE; month = this.#months.next(month + 1)) {
      const last = getLayoutIndex(getDaysInMonth(2000, month), 6);
      for (let layoutIndex = getLayoutIndex(getDaysInMonth(2001, month), 0); layoutIndex <= last; layoutIndex++) {
        if (this.#getDayMask(layoutIndex) !== 0) return true;
      }
    }
    return false;
  }
}

function findFirstYear(years: readonly number[], from: number): number {
  return years.find((year) => year >= from) ?? MAX_YEAR + 1;
}
