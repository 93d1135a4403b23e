import type { InputPath } from "../../common/errors.ts";
import { createInputError, validateEnum, validateFields, validateInteger } from "../../common/validation.ts";
import { DAY } from "../zone/civil.ts";
import { parseTimeOfDay, parseWeekdays, type TimeOfDay, WEEKDAYS } from "../zone/wall-time.ts";
import {
  type CalendarInterval,
  type DailyInterval,
  ELAPSED_UNITS,
  type ElapsedUnit,
  type IntervalUnit,
  isElapsed,
  WALL_UNITS,
} from "./intervals.ts";

export interface CalendarIntervalInput {
  /** 1 by default. */
  count?: number;
  /** The interval is `count` of these, such as "month". */
  unit: IntervalUnit | `${IntervalUnit}s`;
  /** Quartz's option, which has no effect: steps of a day or more always keep their wall time. */
  preserveHour?: boolean;
  /** Drops an occurrence whose wall time the clocks skip, rather than firing as the gap ends. */
  skipMissingHour?: boolean;
}

export interface DailyIntervalInput {
  /** 1 by default. */
  count?: number;
  /** The interval is `count` of these, such as "minute". */
  unit: ElapsedUnit | `${ElapsedUnit}s`;
  /** The first fire of each day: "00:00" by default. */
  from?: TimeOfDay;
  /** Inclusive: "23:59:59" by default. */
  to?: TimeOfDay;
  /** Names such as "MON". Every day by default. */
  days?: readonly string[];
}

const CALENDAR_FIELDS = new Set(["count", "unit", "preserveHour", "skipMissingHour"]);
const DAILY_FIELDS = new Set(["count", "unit", "from", "to", "days"]);
export const DAILY_UNITS = Object.keys(ELAPSED_UNITS) as ElapsedUnit[];
export const CALENDAR_UNITS = [...DAILY_UNITS, ...Object.keys(WALL_UNITS)] as IntervalUnit[];
const MAX_INTERVAL_YEARS = 1000;

function parseUnit<U>(unit: unknown, units: readonly U[], path: InputPath): U {
  const name = typeof unit === "string" ? unit.trim().toLowerCase().replace(/s$/, "") : unit;
  return validateEnum(units.includes(name as U) ? name : unit, units, path);
}

export function parseCalendarInterval(input: CalendarIntervalInput): CalendarInterval {
  const getPath = (field: string) => ["calendarInterval", field];
  validateFields(input, CALENDAR_FIELDS, "calendarInterval", ["calendarInterval"]);
  const unit = parseUnit(input.unit, CALENDAR_UNITS, getPath("unit"));
  const count = validateInteger(
    input.count ?? 1,
    1,
    isElapsed(unit) ? 2 ** 31 - 1 : MAX_INTERVAL_YEARS * 366,
    getPath("count"),
  );
  validateEnum(input.preserveHour ?? true, [true, false], getPath("preserveHour"));
  const skipsMissingHour = validateEnum(input.skipMissingHour ?? false, [true, false], getPath("skipMissingHour"));
  return skipsMissingHour && !isElapsed(unit) ? { count, unit, skipMissingHour: true } : { count, unit };
}

export function parseDailyInterval(input: DailyIntervalInput): DailyInterval {
  const getPath = (field: string) => ["dailyInterval", field];
  validateFields(input, DAILY_FIELDS, "dailyInterval", ["dailyInterval"]);
  const unit = parseUnit(input.unit, DAILY_UNITS, getPath("unit"));
  const count = validateInteger(input.count ?? 1, 1, DAY / ELAPSED_UNITS[unit], getPath("count"));
  const from = parseTimeOfDay(input.from ?? "00:00", getPath("from"));
  const to = parseTimeOfDay(input.to ?? "23:59:59", getPath("to"));
  if (to < from) {
    throw createInputError(
      getPath("to"),
      `dailyInterval.to (${to}) is before dailyInterval.from (${from}). To cross midnight use two triggers, or a daily calendar with invert.`,
    );
  }
  const days = parseWeekdays(input.days ?? WEEKDAYS, getPath("days"));
  if (days.length === 0)
    throw createInputError(getPath("days"), "days is empty, so it would never fire. Omit it for every day.");
  return days.length === WEEKDAYS.length ? { count, unit, from, to } : { count, unit, from, to, days };
}
