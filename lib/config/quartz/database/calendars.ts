// Converts a serialized calendar of the package org.quartz.impl.calendar.
import { CitrineError } from "../../../common/errors.ts";
import type { CalendarInput } from "../../../time/calendar/calendar.ts";
import { DAY, HOUR, MINUTE, padTwoDigits, SECOND } from "../../../time/zone/civil.ts";
import { formatTimeOfDay, WEEKDAYS } from "../../../time/zone/wall-time.ts";
import { getZone } from "../../../time/zone/zone.ts";
import { rewriteLargeSteps } from "../../large-steps.ts";
import { MAX_NESTING_DEPTH } from "../../source.ts";
import { getClassName, getField, JavaObject, type JavaValue, listElements, parseJavaStream } from "./java-stream.ts";
import type { RowContext } from "./tables.ts";

const PACKAGE_PREFIX = "org.quartz.impl.calendar.";
/** Before this time, GregorianCalendar counts Julian days. */
const GREGORIAN_CUTOVER_MS = Date.UTC(1582, 9, 15);
/** Indexes in the `fields` array of a java.util.Calendar. */
const [MONTH_INDEX, DAY_OF_MONTH_INDEX] = [2, 5];

export function readCalendar(bytes: Buffer, context: RowContext): CalendarInput {
  return convertCalendar(parseJavaStream(bytes), context, 0);
}

function convertCalendar(calendar: JavaValue, context: RowContext, depth: number): CalendarInput {
  if (depth > MAX_NESTING_DEPTH) throw new CitrineError("INVALID_DATA", "Its base calendars form a cycle.");
  const base = getField(calendar, "baseCalendar");
  const description = getField(calendar, "description");
  // A CronCalendar keeps its zone in its expression.
  const zone = getField(getField(calendar, "cronExpression") ?? calendar, "timeZone");
  const timeZone = context.resolveTimeZone(getZoneId(zone));
  return {
    ...convertRule(calendar, timeZone, context),
    timeZone,
    ...(typeof description === "string" && { description }),
    ...(base !== null && { base: convertCalendar(base, context, depth + 1) }),
  } as CalendarInput;
}

function convertRule(calendar: JavaValue, timeZone: string, context: RowContext): object {
  const className = getClassName(calendar);
  const excludeDays = getField(calendar, "excludeDays");
  switch (className) {
    case `${PACKAGE_PREFIX}BaseCalendar`:
      return { type: "holiday", exclude: [] };
    case `${PACKAGE_PREFIX}WeeklyCalendar`:
      return { type: "weekly", exclude: listTrueIndexes(excludeDays).map((index) => WEEKDAYS[index - 1]) };
    case `${PACKAGE_PREFIX}MonthlyCalendar`:
      return { type: "monthly", exclude: listTrueIndexes(excludeDays).map((index) => index + 1) };
    case `${PACKAGE_PREFIX}AnnualCalendar`:
      return { type: "annual", exclude: listElements(excludeDays).map((day) => convertDayOfYear(day, context)) };
    case `${PACKAGE_PREFIX}HolidayCalendar`: {
      const dates = listElements(getField(calendar, "dates"));
      return { type: "holiday", exclude: dates.map((date) => convertHoliday(date, timeZone)) };
    }
    case `${PACKAGE_PREFIX}DailyCalendar`:
      return {
        type: "daily",
        from: convertTimeOfDay(calendar, "rangeStarting"),
        to: convertTimeOfDay(calendar, "rangeEnding"),
        invert: getField(calendar, "invertTimeRange") === true,
      };
    case `${PACKAGE_PREFIX}CronCalendar`: {
      const fields = String(getField(getField(calendar, "cronExpression"), "cronExpression"))
        .trim()
        .split(/\s+/);
      return { type: "cron", exclude: rewriteLargeSteps(fields, context.origin, context.warnings) };
    }
    default:
      throw new CitrineError("INVALID_DATA", `The class ${className} is not one of Quartz's standard calendars.`);
  }
}

function getZoneId(zone: JavaValue): string | null {
  const id = getField(zone, "ID");
  return typeof id === "string" ? id : null;
}

function listTrueIndexes(flags: JavaValue): number[] {
  if (!Array.isArray(flags)) throw new CitrineError("INVALID_DATA", "Its field excludeDays is not an array.");
  return flags.flatMap((flag, index) => (flag === true ? index : []));
}

function toWallDate(time: JavaValue | undefined, timeZone: string): Date {
  const isValid = typeof time === "bigint" && Math.abs(new Date(Number(time)).getUTCFullYear()) < 9999;
  if (!isValid) throw new CitrineError("INVALID_DATA", "One of its days is not a valid date.");
  return new Date(getZone(timeZone).toWallTime(Number(time)));
}

function convertDayOfYear(day: JavaValue, context: RowContext): string {
  const [time, fields] = [getField(day, "time"), getField(day, "fields")];
  // The year is irrelevant here, so people use placeholders such as 0.
  if (Number(time) < GREGORIAN_CUTOVER_MS && Array.isArray(fields))
    return `${padTwoDigits(Number(fields[MONTH_INDEX]) + 1)}-${padTwoDigits(Number(fields[DAY_OF_MONTH_INDEX]))}`;
  return toWallDate(time, context.resolveTimeZone(getZoneId(getField(day, "zone"))))
    .toISOString()
    .slice(5, 10);
}

/** A holiday is stored as the start of its day, which reveals a wrong assumption about the zone. */
function convertHoliday(date: JavaValue, timeZone: string): string {
  const [block] = date instanceof JavaObject ? date.annotations : [];
  const time = Buffer.isBuffer(block) && block.length === 8 ? block.readBigInt64BE() : undefined;
  const wallDate = toWallDate(time, timeZone);
  const startOfDay = getZone(timeZone).toInstant(Math.floor(wallDate.getTime() / DAY) * DAY);
  if (startOfDay === Number(time)) return wallDate.toISOString().slice(0, 10);
  throw new CitrineError(
    "INVALID_DATA",
    `Its holiday ${new Date(Number(time)).toISOString()} is not a midnight in ${timeZone}. Pass the zone of Quartz's JVM with --time-zone.`,
  );
}

function convertTimeOfDay(calendar: JavaValue, fieldPrefix: string): string {
  const parts = Object.entries({ HourOfDay: HOUR, Minute: MINUTE, Second: SECOND, Millis: 1 });
  const msOfDay = parts.reduce(
    (sum, [name, sizeMs]) => sum + Number(getField(calendar, fieldPrefix + name)) * sizeMs,
    0,
  );
  if (msOfDay >= 0 && msOfDay < DAY) return formatTimeOfDay(msOfDay);
  throw new CitrineError("INVALID_DATA", "Its time range is not within one day.");
}
