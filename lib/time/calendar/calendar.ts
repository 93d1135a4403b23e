import type { InputPath } from "../../common/errors.ts";
import { formatList } from "../../common/format.ts";
import {
  createInputError,
  formatValue,
  validateEnum,
  validateFields,
  validateString,
} from "../../common/validation.ts";
import { parseCron } from "../cron/cron.ts";
import { MONTH_NAMES, padTwoDigits } from "../zone/civil.ts";
import { serializeTemporal, stripCalendarAnnotation } from "../zone/temporal.ts";
import {
  getDateError,
  getWeekdayNames,
  parseDatePrefix,
  parseMonth,
  parseTimeOfDay,
  parseWeekdays,
} from "../zone/wall-time.ts";
import { getZone, validateTimeZone } from "../zone/zone.ts";
import { compileExclusions } from "./exclusions.ts";
import type { Calendar, CalendarInput, CalendarRule } from "./types.ts";

export type { Calendar, CalendarInput };

const CALENDAR_TYPES = ["weekly", "monthly", "annual", "holiday", "daily", "cron"] as const;
const COMMON_FIELDS = ["type", "timeZone", "base", "description"];
const DAILY_FIELDS = new Set([...COMMON_FIELDS, "from", "to", "invert"]);
const LIST_FIELDS = new Set([...COMMON_FIELDS, "exclude"]);
const ALL_FIELDS = new Set([...DAILY_FIELDS, ...LIST_FIELDS]);
const MAX_LAYERS = 64;
const MAX_EXCLUDED_DAYS = 100_000;

export function parseCalendar(input: CalendarInput): Calendar {
  return parseLayer(input, []);
}

function parseLayer(input: CalendarInput, path: InputPath): Calendar {
  if (path.length >= MAX_LAYERS)
    throw createInputError(
      ["base"],
      `The chain of base calendars is longer than ${MAX_LAYERS} or forms a cycle. Remove a base.`,
    );
  validateFields(input, ALL_FIELDS, "a calendar", path);
  const { timeZone, description, base } = input;
  return {
    ...parseRule(input, path),
    ...(timeZone !== undefined && { timeZone: validateTimeZone(timeZone, [...path, "timeZone"]) }),
    ...(description !== undefined && { description: validateString(description, [...path, "description"]) }),
    ...(base !== undefined && { base: parseLayer(base, [...path, "base"]) }),
  };
}

function parseRule(input: CalendarInput, path: InputPath): CalendarRule {
  const getPath = (field: string) => [...path, field];
  const { type: name, exclude, from, to, invert }: Record<string, unknown> = { ...input };
  const type = validateEnum(
    typeof name === "string" ? name.trim().toLowerCase() : name,
    CALENDAR_TYPES,
    getPath("type"),
  );
  validateFields(input, type === "daily" ? DAILY_FIELDS : LIST_FIELDS, `a calendar of type ${type}`, path);
  switch (type) {
    case "weekly":
      return { type, exclude: parseWeekdays(exclude, getPath("exclude")) };
    case "monthly":
      return { type, exclude: parseDays(exclude, getPath("exclude"), parseDayOfMonth) };
    case "annual":
      return { type, exclude: parseDays(exclude, getPath("exclude"), parseDayOfYear) };
    case "holiday":
      return { type, exclude: parseDays(exclude, getPath("exclude"), parseHoliday) };
    case "cron":
      return { type, exclude: parseCron(exclude as string, getPath("exclude")).text };
    case "daily": {
      const range = { type, from: parseTimeOfDay(from, getPath("from")), to: parseTimeOfDay(to, getPath("to")) };
      return validateEnum(invert ?? false, [true, false], getPath("invert")) ? { ...range, invert: true } : range;
    }
  }
}

function parseDays<D>(days: unknown, path: InputPath, parse: (day: unknown, path: InputPath) => D): D[] {
  if (!Array.isArray(days) || days.length > MAX_EXCLUDED_DAYS) {
    throw createInputError(
      path,
      `exclude must be an array of at most ${MAX_EXCLUDED_DAYS} days; received ${formatValue(days)}.`,
    );
  }
  const parsed = new Set(Array.from(days, (day, index) => parse(serializeTemporal(day), [...path, index])));
  return [...parsed].sort((a, b) => (a < b ? -1 : 1));
}

function parseDayOfMonth(day: unknown, path: InputPath): number {
  const number = typeof day === "string" ? Number(day) : day;
  if (typeof number === "number" && Number.isInteger(number) && number >= 1 && number <= 31) return number;
  throw createInputError(path, `${formatValue(day)} is not a day of the month. Use an integer from 1 to 31.`);
}

const DAY_OF_YEAR_PATTERNS = [
  /^(?:--)?(?<month>\d\d?)-(?<day>\d\d?)$/,
  /^(?<month>[a-z]+)[ -](?<day>\d\d?)$/i,
  /^(?<day>\d\d?)[ -](?<month>[a-z]+)$/i,
];

function parseDayOfYear(day: unknown, path: InputPath): string {
  const text = typeof day === "string" ? day.trim() : "";
  const parts = DAY_OF_YEAR_PATTERNS.map((pattern) => pattern.exec(text)?.groups).find(Boolean);
  const date = { year: 2000, month: parseMonth(parts?.month ?? ""), day: Number(parts?.day) };
  const formatError = /^\d\d?[./]\d\d?\.?$/.test(text)
    ? "the order of its day and month is ambiguous"
    : "it is not a month and a day";
  const reason = parts ? getDateError(date) : formatError;
  if (reason)
    throw createInputError(
      path,
      `${formatValue(day)} is not a day of the year: ${reason}. Write the month first, like "12-25".`,
    );
  return `${padTwoDigits(date.month)}-${padTwoDigits(date.day)}`;
}

function parseHoliday(day: unknown, path: InputPath): string {
  const parsed =
    typeof day === "string"
      ? parseDatePrefix(stripCalendarAnnotation(day.trim()))
      : "it is not a string or a Temporal.PlainDate, and a Date's day depends on the zone";
  if (typeof parsed !== "string" && parsed.rest === "") {
    return `${String(parsed.date.year).padStart(4, "0")}-${padTwoDigits(parsed.date.month)}-${padTwoDigits(parsed.date.day)}`;
  }
  const reason = typeof parsed === "string" ? parsed : "a holiday is a whole day, so it must not have a time of day";
  throw createInputError(path, `${formatValue(day)} is not a date: ${reason}. Use the format "2027-12-25".`);
}

/** Returns why `instant` is excluded, as a clause: "it excludes Saturday and Sunday". `timeZone` is the trigger's. */
export function getExclusionReason(
  calendar: Calendar | undefined,
  instant: number,
  timeZone: string,
): string | undefined {
  const layer = calendar && compileExclusions(calendar, timeZone).findExcludingLayer(instant);
  if (!layer) return undefined;
  if (layer.type !== "holiday" && layer.type !== "annual") return `it excludes ${describeLayer(layer)}`;
  // These lists can be long, so name only the matching day.
  const date = new Date(getZone(layer.timeZone ?? timeZone).toWallTime(instant)).toISOString();
  return `it excludes ${describeLayer({ ...layer, exclude: [date.slice(layer.type === "annual" ? 5 : 0, 10)] })}`;
}

function describeLayer(layer: Calendar): string {
  const details = [layer.description, layer.timeZone].filter(Boolean);
  return details.length > 0 ? `${describeCalendarRule(layer)} (${details.join(", ")})` : describeCalendarRule(layer);
}

function describeCalendarRule(rule: CalendarRule): string {
  if (rule.type === "daily") return `${rule.invert ? "all but " : ""}${rule.from} to ${rule.to} each day`;
  if (rule.type === "cron") return `the times that "${rule.exclude}" matches`;
  switch (rule.type) {
    case "weekly":
      return formatList(getWeekdayNames(rule.exclude));
    case "monthly":
      return `day${rule.exclude.length > 1 ? "s" : ""} ${formatList(rule.exclude)} of each month`;
    case "annual":
      return `${formatList(rule.exclude.map((day) => `${Number(day.slice(3))} ${MONTH_NAMES[Number(day.slice(0, 2)) - 1]}`))} of each year`;
    case "holiday":
      return `the holiday ${formatList(rule.exclude)}`;
  }
}
