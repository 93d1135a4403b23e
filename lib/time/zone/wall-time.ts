// Parses dates, times of day and weekdays in common formats. None of them has a zone.

import type { InputPath } from "../../common/errors.ts";
import { createInputError, formatValue } from "../../common/validation.ts";
import {
  type CivilDate,
  findNameIndex,
  getDaysInMonth,
  getWeekday,
  HOUR,
  MINUTE,
  MONTH_NAMES,
  SECOND,
  toEpochDay,
  WEEKDAY_NAMES,
} from "./civil.ts";
import { serializeTemporal, type TemporalValue } from "./temporal.ts";

/** A string such as `"08:00"`, or a `Temporal.PlainTime`. */
export type TimeOfDay = string | TemporalValue<"PlainTime">;

export const WEEKDAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"] as const;
export type Weekday = (typeof WEEKDAYS)[number];

const DATE_PATTERNS = [
  /^(?:(?<weekday>[a-z]{3,9}),? +)?(?<year>\d{4})(?<mark>[-/.])(?<month>\d\d?)\k<mark>(?<day>\d\d?)(?!\d)/i,
  /^(?<year>\d{4})(?<month>\d\d)(?<day>\d\d)(?!\d)/,
  /^(?:(?<weekday>[a-z]{3,9}),? +)?(?<day>\d\d?)[ -](?<month>[a-z]{3,9}),?[ -](?<year>\d{4})(?!\d)/i,
  /^(?:(?<weekday>[a-z]{3,9}),? +)?(?<month>[a-z]{3,9}) +(?<day>\d\d?),? +(?<year>\d{4})(?!\d)/i,
];
const TIME_PATTERNS = [
  /^(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?(?: ?([ap])m)?(?![\d:])/i,
  /^(\d\d)(\d\d)(?:(\d\d)(?:[.,](\d{1,9}))?)?(?![\d:])/,
];

/** Returns the date at the start of `text` and the remaining string, or the reason why it is invalid. */
export function parseDatePrefix(text: string): { date: CivilDate; rest: string } | string {
  for (const pattern of DATE_PATTERNS) {
    const match = pattern.exec(text);
    if (!match) continue;
    const { weekday, year, month = "", day } = match.groups as Record<string, string>;
    const date = { year: Number(year), month: parseMonth(month), day: Number(day) };
    return getDateError(date) ?? getWeekdayError(date, weekday) ?? { date, rest: text.slice(match[0].length) };
  }
  const [datePrefix, first, second, year] = /^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?!\d)/.exec(text) ?? [];
  if (datePrefix === undefined) return "it does not start with a date";
  // With the year last, only a day that cannot be a month determines the order.
  const [month, day] = [Math.min(Number(first), Number(second)), Math.max(Number(first), Number(second))];
  if (year?.length === 2 || (day <= 12 && day !== month)) return "the order of its day, month and year is ambiguous";
  const date = { year: Number(year), month, day };
  return getDateError(date) ?? { date, rest: text.slice(datePrefix.length) };
}

export const parseMonth = (text: string): number =>
  /^\d/.test(text) ? Number(text) : findNameIndex(MONTH_NAMES, text) + 1;

export function getDateError({ year, month, day }: CivilDate): string | undefined {
  if (year < 1) return "there is no year 0";
  if (month < 1 || month > 12) return "there is no such month";
  return day < 1 || day > getDaysInMonth(year, month) ? `${MONTH_NAMES[month - 1]} has no day ${day}` : undefined;
}

function getWeekdayError({ year, month, day }: CivilDate, input: string | undefined): string | undefined {
  const weekday = getWeekday(toEpochDay(year, month, day));
  if (input === undefined || findNameIndex(WEEKDAY_NAMES, input) === weekday) return undefined;
  return `that date is a ${WEEKDAY_NAMES[weekday]}, not "${input}"`;
}

/** Returns the time of day at the start of `text`, in milliseconds, and the remaining string. */
export function parseTimePrefix(text: string): { time: number; rest: string } | undefined {
  const match = TIME_PATTERNS.map((pattern) => pattern.exec(text)).find(Boolean);
  if (!match) return undefined;
  const [matched, hours, minutes, seconds = "0", fraction = "", meridiem] = match;
  if (Number(hours) > (meridiem ? 12 : 23) || Number(minutes) > 59 || Number(seconds) > 59) return undefined;
  const hour = meridiem ? (Number(hours) % 12) + (meridiem.toLowerCase() === "p" ? 12 : 0) : Number(hours);
  const milliseconds = Number(fraction.padEnd(3, "0").slice(0, 3));
  const time = hour * HOUR + Number(minutes) * MINUTE + Number(seconds) * SECOND + milliseconds;
  return { time, rest: text.slice(matched.length) };
}

/** Returns `HH:MM:SS`, with milliseconds if it has any. */
export function parseTimeOfDay(input: unknown, path: InputPath): string {
  const value = serializeTemporal(input);
  const parsed = typeof value === "string" ? parseTimePrefix(value.trim()) : undefined;
  if (parsed?.rest === "") return formatTimeOfDay(parsed.time);
  throw createInputError(
    path,
    `${path.at(-1)} must be a time of day from "00:00" to "23:59:59"; received ${formatValue(value)}.`,
  );
}

export const formatTimeOfDay = (wallTime: number): string =>
  new Date(wallTime).toISOString().slice(-13, -1).replace(".000", "");

/** Converts a result of `parseTimeOfDay` to milliseconds since midnight. */
export function toMsOfDay(text: string): number {
  const parseTwoDigits = (index: number) => (text.charCodeAt(index) - 48) * 10 + text.charCodeAt(index + 1) - 48;
  return (
    parseTwoDigits(0) * HOUR +
    parseTwoDigits(3) * MINUTE +
    parseTwoDigits(6) * SECOND +
    (text.length > 8 ? Number(text.slice(9)) : 0)
  );
}

/** Returns three-letter names in the order of the week, without duplicates. */
export function parseWeekdays(value: unknown, path: InputPath): Weekday[] {
  if (!Array.isArray(value)) {
    throw createInputError(
      path,
      `${path.at(-1)} must be an array of weekdays such as ["SAT", "SUN"]; received ${formatValue(value)}.`,
    );
  }
  const days = Array.from(value, (day, index) => {
    const weekday = typeof day === "string" ? findNameIndex(WEEKDAY_NAMES, day.trim()) : -1;
    if (weekday >= 0) return weekday;
    const cause = typeof day === "number" ? "Programs number weekdays differently, so use" : "Use";
    throw createInputError(
      [...path, index],
      `${formatValue(day)} is not a weekday. ${cause} one of ${WEEKDAYS.join(", ")}.`,
    );
  });
  return WEEKDAYS.filter((_, index) => days.includes(index));
}

/** Full names, Monday first. */
export function getWeekdayNames(days: readonly Weekday[]): string[] {
  return [1, 2, 3, 4, 5, 6, 0].flatMap((index) =>
    days.includes(WEEKDAYS[index] as Weekday) ? (WEEKDAY_NAMES[index] as string) : [],
  );
}
