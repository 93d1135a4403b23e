// Describes a cron expression in English, from the values that it matches. cronstrue describes the time of day. It
// fails on L-2W and on lists with W, and describes 0/7 as "every 7", so dates and steps are handled here.
import { formatList, formatOrdinal, pluralize } from "../../common/format.ts";
import { loadCronstrue } from "../../common/lazy-packages.cjs";
import { memoize } from "../../common/memoize.ts";
import { MONTH_NAMES, WEEKDAY_NAMES } from "../zone/civil.ts";
import { matchesEitherDay, splitCron } from "./dialect.ts";
import { type Dialect, getFields } from "./field-syntax.ts";
import {
  FIELD_COMPILERS,
  FROM_LAST_DAY_PATTERN,
  FROM_LAST_WEEKDAY_PATTERN,
  getMatchingDays,
  getMatchingWeekdays,
  normalizeWeekday,
} from "./fields.ts";

interface Cronstrue {
  toString(expression: string, options: { use24HourTimeFormat: boolean }): string;
}

const MAX_LIST_LENGTH = 12;
const MAX_CACHE_ENTRIES = 10_000;
const SINGLE_VALUE_PATTERN = /^\d\d?$/;

let cronstrue: Cronstrue | undefined;

/** `expression` must be valid. */
export const describeCron = memoize(MAX_CACHE_ENTRIES, (expression: string): string => {
  const { dialect, second, minute, hour, day, month, weekday, year } = splitCron(expression);
  // Many expressions that differ share one of these halves.
  const time = [second, minute, hour].every((field) => SINGLE_VALUE_PATTERN.test(field))
    ? describeSingleTime(second, minute, hour)
    : describeTimeFields(`${dialect} ${second} ${minute} ${hour}`);
  const dates = describeDateFields(`${dialect} ${day} ${month} ${weekday} ${year}`);
  return dates === "" ? time : `${time}, ${dates}`;
});

/** Returns what cronstrue would, in a hundredth of the time. */
function describeSingleTime(second: string, minute: string, hour: string): string {
  const time = `At ${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
  return Number(second) === 0 ? time : `${time}:${second.padStart(2, "0")}`;
}

const describeTimeFields = memoize(MAX_CACHE_ENTRIES, (fields: string): string => {
  const [dialect, second, minute, hour] = fields.split(" ") as [Dialect, string, string, string];
  const compile = FIELD_COMPILERS[dialect];
  const seconds = formatTimeField(compile.seconds(second).values(), 60);
  const minutes = formatTimeField(compile.minutes(minute).values(), 60);
  const hours = formatTimeField(compile.hours(hour).values(), 24);
  // Required on first use: a static import would add about 10 ms to every start, and this function is synchronous.
  cronstrue ??= loadCronstrue() as Cronstrue;
  return cronstrue.toString(`${seconds} ${minutes} ${hours} * * *`, { use24HourTimeFormat: true });
});

const describeDateFields = memoize(MAX_CACHE_ENTRIES, (fields: string): string => {
  const [dialect, day, month, weekday, year] = fields.split(" ") as [Dialect, string, string, string, string];
  const compile = FIELD_COMPILERS[dialect];
  const parts = [describeDays(dialect, day, weekday)];
  const months = compile.months(month).values();
  if (months.length < 12)
    parts.push(`in ${formatList(formatRanges(months, (each) => MONTH_NAMES[each - 1] as string))}`);
  if (year !== "*") parts.push(`in ${describeNumbers(compile.years(year))}`);
  return parts.filter(Boolean).join(", ");
});

/** Uses step syntax only if the spacing stays even across cycles, or if a list would be too long. */
function formatTimeField(values: readonly number[], cycleLength: number): string {
  if (values.length === cycleLength) return "*";
  const [first] = values;
  const step = computeStep(values);
  if (step * values.length === cycleLength && (values.length > 2 || (first === 0 && cycleLength === 60))) {
    return `${first === 0 ? "*" : first}/${step}`;
  }
  if (step > 1 && values.length > MAX_LIST_LENGTH) return `${first}-${values.at(-1)}/${step}`;
  return formatRanges(values, String, "-").join(",");
}

/** Returns the distance between evenly spaced values, or NaN. */
function computeStep(values: readonly number[]): number {
  const [first = Number.NaN, second = Number.NaN] = values;
  const step = second - first;
  return values.every((value, index) => value === first + index * step) ? step : Number.NaN;
}

/** Formats ascending values, with three or more consecutive ones as a range. */
function formatRanges(
  values: readonly number[],
  formatItem: (value: number) => string,
  separator = " through ",
): string[] {
  const runs: number[][] = [];
  for (const value of values) {
    const run = runs.at(-1);
    if (run?.at(-1) === value - 1) run.push(value);
    else runs.push([value]);
  }
  return runs.flatMap((run) =>
    run.length > 2 ? formatItem(run[0] as number) + separator + formatItem(run.at(-1) as number) : run.map(formatItem),
  );
}

function describeNumbers(values: readonly number[]): string {
  if (computeStep(values) > 1 && values.length > MAX_LIST_LENGTH)
    return `${values.slice(0, 3).join(", ")} and so on to ${values.at(-1)}`;
  return formatList(formatRanges(values, String));
}

function describeDays(dialect: Dialect, day: string, weekday: string): string {
  const eitherDay = matchesEitherDay(day, weekday);
  const days = describeDaysOfMonth(dialect, day);
  const weekdays = describeWeekdays(dialect, weekday);
  if (days && weekdays)
    return eitherDay ? `on ${days}, and also on ${weekdays}` : `on ${days}, but only on ${weekdays}`;
  const restriction = eitherDay ? "" : days || weekdays;
  return restriction && `on ${restriction}`;
}

/** Returns an empty string if every day matches. */
function describeDaysOfMonth(dialect: Dialect, field: string): string {
  const items = field.split(",");
  const plainItems = items.filter((item) => !/[LW]/.test(item)).join(",");
  const days = plainItems === "" ? [] : getMatchingDays(FIELD_COMPILERS[dialect].days(plainItems));
  if (days.length === 31) return "";
  const parts = days.length === 0 ? [] : [`${days.length > 1 ? "days" : "day"} ${describeNumbers(days)}`];
  for (const item of items) {
    const last = FROM_LAST_DAY_PATTERN.exec(item);
    if (last) parts.push(describeFromLastDay(Number(last[1] ?? 0), last[2] === "W"));
    else if (FROM_LAST_WEEKDAY_PATTERN.test(item))
      parts.push(`the date ${pluralize(Number(item.slice(3)), "day")} before the last weekday`);
    else if (item.endsWith("W")) parts.push(`the weekday nearest day ${Number.parseInt(item, 10)}`);
  }
  return `${formatList(parts)} of the month`;
}

function describeFromLastDay(daysBeforeEnd: number, isNearestWeekday: boolean): string {
  if (daysBeforeEnd === 0) return isNearestWeekday ? "the last weekday" : "the last day";
  return `the ${isNearestWeekday ? "weekday nearest the " : ""}${formatOrdinal(daysBeforeEnd + 1)}-to-last day`;
}

/** Returns an empty string if every day matches. */
function describeWeekdays(dialect: Dialect, field: string): string {
  const { weekday } = getFields(dialect);
  const plainItems: string[] = [];
  const ordinalItems: string[] = [];
  for (const item of field.split(",")) {
    const [, day, ordinal] = /^(\d+)(?:L|#(\d))$/.exec(normalizeWeekday(weekday, item)) ?? [];
    const name = WEEKDAY_NAMES[(Number(day) - weekday.min) % 7];
    if (name) ordinalItems.push(`the ${ordinal ? formatOrdinal(Number(ordinal)) : "last"} ${name} of the month`);
    else plainItems.push(item);
  }
  const days =
    plainItems.length === 0 ? [] : getMatchingWeekdays(FIELD_COMPILERS[dialect].weekdays(plainItems.join(",")));
  if (days.length === 7) return "";
  const fromMonday = days.map((day) => day || 7).sort();
  return formatList([...formatRanges(fromMonday, (day) => WEEKDAY_NAMES[day % 7] as string), ...ordinalItems]);
}
