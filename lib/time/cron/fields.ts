// Compiles cron fields to bit masks. There are far fewer distinct fields than expressions, so each field is cached.

import { memoize } from "../../common/memoize.ts";
import {
  CronSyntaxError,
  type Dialect,
  expandField,
  type Field,
  getFields,
  normalizeItem,
  parseFieldValue,
} from "./field-syntax.ts";

/** What `ValueSet.next` returns when there is no such value. */
export const NO_VALUE = 60;
const BITS_PER_MASK = 30;
const MAX_CACHED_FIELDS = 4096;

export const findLowestBit = (bits: number): number => 31 - Math.clz32(bits & -bits);

function countBits(bits: number): number {
  let count = 0;
  for (let rest = bits; rest !== 0; rest &= rest - 1) count++;
  return count;
}

/** A set of numbers below 60, as two bit masks that each fit in a V8 small integer. */
export class ValueSet {
  readonly #low: number = 0;
  readonly #high: number = 0;
  readonly size: number;

  constructor(flags: readonly number[], min: number) {
    for (let index = 0; index < flags.length; index++) {
      if (!flags[index]) continue;
      const value = index + min;
      if (value < BITS_PER_MASK) this.#low |= 1 << value;
      else this.#high |= 1 << (value - BITS_PER_MASK);
    }
    this.size = countBits(this.#low) + countBits(this.#high);
  }

  /** Returns the first member that is at least `value`. */
  next(value: number): number {
    const low = value < BITS_PER_MASK ? this.#low >> value : 0;
    if (low !== 0) return value + findLowestBit(low);
    const from = Math.max(value, BITS_PER_MASK);
    const high = this.#high >> (from - BITS_PER_MASK);
    return high === 0 ? NO_VALUE : from + findLowestBit(high);
  }

  has(value: number): boolean {
    return this.next(value) === value;
  }

  values(): number[] {
    const values: number[] = [];
    for (let value = this.next(0); value !== NO_VALUE; value = this.next(value + 1)) values.push(value);
    return values;
  }

  /** Returns the first number after `value` that is not a member. */
  findRangeEnd(value: number): number {
    let end = value + 1;
    while (end < NO_VALUE && this.has(end)) end++;
    return end;
  }

  countBelow(value: number): number {
    if (value <= BITS_PER_MASK) return countBits(this.#low & ((1 << value) - 1));
    return countBits(this.#low) + countBits(this.#high & ((1 << (value - BITS_PER_MASK)) - 1));
  }
}

/**
 * The days that a day field matches, with bit 0 for the 1st, for each of the 28 month layouts (length and first
 * weekday). `getLayoutIndex` returns the index.
 */
export type DayTable = readonly number[];

export const getLayoutIndex = (length: number, firstWeekday: number): number => (length - 28) * 7 + firstWeekday;

/** Returns the weekdays, from 0 for Sunday, that a day-of-week field matches in any week of a month. */
export function getMatchingWeekdays(table: DayTable): number[] {
  // A month of 29 days has its first weekday in all five weeks.
  const onFirstWeekday = 1 | (1 << 7) | (1 << 14) | (1 << 21) | (1 << 28);
  return [0, 1, 2, 3, 4, 5, 6].filter((first) => (table[getLayoutIndex(29, first)] as number) & onFirstWeekday);
}

function buildDayTable(getDays: (length: number, getWeekdayOfDay: (day: number) => number) => number[]): DayTable {
  return Array.from({ length: 28 }, (_, layoutIndex) => {
    const length = 28 + Math.floor(layoutIndex / 7);
    const days = getDays(length, (day) => (layoutIndex + day - 1) % 7);
    return days.reduce((bits, day) => (day >= 1 && day <= length ? bits | (1 << (day - 1)) : bits), 0);
  });
}

const getFlaggedValues = (flags: readonly number[], min: number): number[] =>
  flags.flatMap((flag, index) => (flag ? index + min : []));

const EVERY_DAY = Array.from({ length: 31 }, (_, index) => index + 1);
export const FROM_LAST_DAY_PATTERN = /^L(?:-(\d+))?(W?)$/;
export const FROM_LAST_WEEKDAY_PATTERN = /^LW-(\d+)$/;

/** Returns the days that a day-of-month field without L or W matches in a month of 31 days. */
export const getMatchingDays = (table: DayTable): number[] =>
  EVERY_DAY.filter((day) => (table.at(-1) as number) & (1 << (day - 1)));

function compileDays(field: Field, text: string): DayTable {
  // croner has no L-3 or L-3W, so items relative to the end of the month are parsed here.
  const itemsFromEnd: { daysBeforeEnd: number; isNearestWeekday: boolean; isFromWeekday: boolean }[] = [];
  const items = text.split(",").flatMap((item) => {
    const last = FROM_LAST_DAY_PATTERN.exec(item) ?? FROM_LAST_WEEKDAY_PATTERN.exec(item);
    if (!last)
      return /^\d+W$/.test(item) ? `${parseFieldValue(field, item.slice(0, -1))}W` : normalizeItem(field, item);
    const daysBeforeEnd = Number(last[1] ?? 0);
    if (daysBeforeEnd > 30)
      throw new CronSyntaxError(`"${item}" goes back more than 30 days from the last day of the month`);
    itemsFromEnd.push({
      daysBeforeEnd,
      isNearestWeekday: last[2] === "W",
      isFromWeekday: item.startsWith("LW-"),
    });
    return [];
  });
  const pattern = items.length > 0 ? expandField(field, items) : undefined;
  const plainDays = getFlaggedValues(pattern?.day ?? [], 1);
  const nearestWeekdayDays = getFlaggedValues(pattern?.nearestWeekdays ?? [], 1);
  return buildDayTable((length, getWeekdayOfDay) => {
    const findNearestWeekday = (day: number): number => {
      if (day < 1 || day > length) return 0;
      if (getWeekdayOfDay(day) === 6) return day === 1 ? 3 : day - 1;
      if (getWeekdayOfDay(day) === 0) return day === length ? day - 2 : day + 1;
      return day;
    };
    const last = itemsFromEnd.map(({ daysBeforeEnd, isNearestWeekday, isFromWeekday }) => {
      // As in Quartz.NET, LW-2 counts calendar days back from the last weekday, and stops at the 1st.
      if (isFromWeekday) return Math.max(1, findNearestWeekday(length) - daysBeforeEnd);
      return isNearestWeekday ? findNearestWeekday(length - daysBeforeEnd) : length - daysBeforeEnd;
    });
    return [...plainDays, ...nearestWeekdayDays.map(findNearestWeekday), ...last];
  });
}

// For each weekday croner sets bits 0 to 4 for the first to the fifth in a month, and this one for the last.
const LAST_OF_MONTH_BIT = 32;

function compileWeekdays(field: Field, text: string): DayTable {
  const items = text.split(",");
  if (field.dialect === "quartz" && items.length > 1) {
    if (items.some((item) => item.endsWith("L")))
      throw new CronSyntaxError("L cannot be in a list of weekdays. Use a trigger for each");
    if (text.split("#").length > 2) throw new CronSyntaxError("# can be used only once. Use a trigger for each");
  }
  const { dayOfWeek } = expandField(
    field,
    items.map((item) => normalizeWeekday(field, item)),
  );
  return buildDayTable((length, getWeekdayOfDay) =>
    EVERY_DAY.filter((day) => {
      const ordinalMask = (1 << Math.floor((day - 1) / 7)) | (day + 7 > length ? LAST_OF_MONTH_BIT : 0);
      return (dayOfWeek[getWeekdayOfDay(day)] as number) & ordinalMask;
    }),
  );
}

export function normalizeWeekday(field: Field, item: string): string {
  if (item === "L") return String(field.max);
  const [, day, suffix] = /^(\d+|[A-Z]+)(L|#\d*)$/.exec(item.replace(/#L$/, "L")) ?? [];
  if (day === undefined || suffix === undefined) return normalizeItem(field, item);
  if (!/^(?:L|#[1-5])$/.test(suffix))
    throw new CronSyntaxError(`"${item}" needs a number from 1 to 5, or L, after the #`);
  return parseFieldValue(field, day) + suffix;
}

function createCompilers(dialect: Dialect) {
  const fields = getFields(dialect);
  const parseFlags = (name: "second" | "minute" | "hour" | "month" | "year", text: string) =>
    expandField(
      fields[name],
      text.split(",").map((item) => normalizeItem(fields[name], item)),
    )[name];
  const createValueSetCompiler = (name: "second" | "minute" | "hour" | "month") =>
    memoize(MAX_CACHED_FIELDS, (text: string) => new ValueSet(parseFlags(name, text), fields[name].min));
  return {
    seconds: createValueSetCompiler("second"),
    minutes: createValueSetCompiler("minute"),
    hours: createValueSetCompiler("hour"),
    months: createValueSetCompiler("month"),
    days: memoize(MAX_CACHED_FIELDS, (text: string) => compileDays(fields.day, text)),
    weekdays: memoize(MAX_CACHED_FIELDS, (text: string) => compileWeekdays(fields.weekday, text)),
    // An open range of years is a long list, so fewer are cached.
    years: memoize(MAX_CACHED_FIELDS / 16, (text: string): readonly number[] =>
      getFlaggedValues(parseFlags("year", text), 0),
    ),
  };
}

/** Each takes a field in upper case and throws `CronSyntaxError`. */
export const FIELD_COMPILERS = { quartz: createCompilers("quartz"), unix: createCompilers("unix") };
