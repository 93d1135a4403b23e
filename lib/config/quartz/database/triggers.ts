// Converts a trigger of Quartz's JDBC job store, with its progress.
import { CitrineError } from "../../../common/errors.ts";
import { parseTrigger } from "../../../model/input/definitions.ts";
import type { TriggerInput } from "../../../model/input/inputs.ts";
import { computeNextFireTime, computeSpan } from "../../../time/schedule/occurrences.ts";
import { parseSchedule, type ScheduleInput } from "../../../time/schedule/schedule.ts";
import { MAX_TIME_MS } from "../../../time/zone/civil.ts";
import { WEEKDAYS } from "../../../time/zone/wall-time.ts";
import { getZone } from "../../../time/zone/zone.ts";
import type { AdoptedTrigger } from "../../../transitions/triggers/adopt.ts";
import { rewriteLargeSteps } from "../../large-steps.ts";
import { CRON_MISFIRES, SIMPLE_MISFIRES } from "../misfire-codes.ts";
import { readJobData } from "./job-data.ts";
import type { RowContext, TriggerRow } from "./tables.ts";

interface TriggerTimes {
  readonly startAt: number;
  readonly nextFireTime: number | undefined;
}

const REPEAT_INDEFINITELY = -1;
const MIN_DAYS_IN_MONTH = 28;
const PAUSED_STATES = new Set(["PAUSED", "PAUSED_BLOCKED", "ERROR"]);
const SCHEDULE_READERS = new Map([
  ["CRON", readCronSchedule],
  ["SIMPLE", readSimpleSchedule],
  ["CAL_INT", readCalendarIntervalSchedule],
  ["DAILY_I", readDailyIntervalSchedule],
]);

/** `defaultZone` is for simple triggers, whose times do not depend on a zone. */
export function readTrigger(row: TriggerRow, defaultZone: string, context: RowContext): AdoptedTrigger {
  const { origin, warnings } = context;
  const readSchedule = SCHEDULE_READERS.get(row.trigger_type);
  if (!readSchedule) {
    throw new CitrineError(
      "INVALID_DATA",
      `Its type ${row.trigger_type} is that of a custom class, not a cron, simple, calendar interval or daily interval trigger.`,
    );
  }
  const nextFireTime = row.trigger_state === "COMPLETE" ? undefined : readTime(row.next_fire_time);
  const schedule = readSchedule(row, { startAt: readTime(row.start_time) ?? 0, nextFireTime }, context);
  const input = {
    name: row.trigger_name,
    group: row.trigger_group,
    job: { name: row.job_name, group: row.job_group },
    description: row.description ?? undefined,
    priority: row.priority ?? undefined,
    calendar: row.calendar_name ?? undefined,
    data: readJobData(row.job_data, context),
    endAt: readTime(row.end_time),
    misfire: readMisfire(row),
    ...schedule,
  };
  const trigger = {
    ...parseTrigger(input as TriggerInput, defaultZone),
    startTime: schedule.startAt as number,
    previousFireTime: readTime(row.prev_fire_time),
    nextFireTime,
    timesFired: Number(row.times_triggered ?? row.int_prop_2 ?? 0),
    paused: PAUSED_STATES.has(row.trigger_state),
    removed: row.trigger_state === "DELETED",
  };
  if (row.trigger_state === "ERROR")
    warnings.add(origin, "It is in Quartz's ERROR state, so it is imported as paused.");
  const { schedule: parsed } = trigger.definition;
  if (nextFireTime !== undefined && computeNextFireTime(parsed, trigger, nextFireTime - 1) !== nextFireTime) {
    warnings.add(
      origin,
      `Quartz's next fire time, ${new Date(nextFireTime).toISOString()}, is kept, but is not on the schedule in ${parsed.timeZone}. If Quartz's JVM had another zone, pass it with --time-zone.`,
    );
  }
  return trigger;
}

/** Quartz writes -1 or 0 for an absent time. */
function readTime(text: string | null): number | undefined {
  if (Number(text) < MAX_TIME_MS) return Number(text) > 0 ? Number(text) : undefined;
  throw new CitrineError(
    "INVALID_DATA",
    `The time ${text} is after the year 9999. The tables of Quartz.NET, which counts ticks, are not supported.`,
  );
}

function readMisfire({ trigger_type, misfire_instr }: TriggerRow): string {
  const misfire = (trigger_type === "SIMPLE" ? SIMPLE_MISFIRES : CRON_MISFIRES)[(misfire_instr ?? 0) + 1];
  if (misfire) return misfire;
  throw new CitrineError("INVALID_DATA", `Its misfire instruction ${misfire_instr} is not valid for its type.`);
}

function requireColumn<T>(value: T | null, table: string): T {
  if (value !== null) return value;
  throw new CitrineError("INVALID_DATA", `Its row in the table ${table} is missing or incomplete.`);
}

function readCronSchedule(row: TriggerRow, { startAt }: TriggerTimes, context: RowContext): ScheduleInput {
  const fields = requireColumn(row.cron_expression, "CRON_TRIGGERS").trim().split(/\s+/);
  // Five fields would be parsed as Unix cron.
  if (fields.length < 6) throw new CitrineError("INVALID_DATA", `"${fields.join(" ")}" has fewer than 6 fields.`);
  const cron = rewriteLargeSteps(fields, context.origin, context.warnings);
  return { cron, startAt, timeZone: context.resolveTimeZone(row.time_zone_id) };
}

function readSimpleSchedule(row: TriggerRow, { startAt }: TriggerTimes): ScheduleInput {
  const repeat = Number(requireColumn(row.repeat_count, "SIMPLE_TRIGGERS"));
  return { every: Number(row.repeat_interval), repeat: repeat === REPEAT_INDEFINITELY ? undefined : repeat, startAt };
}

function readCalendarIntervalSchedule(row: TriggerRow, times: TriggerTimes, context: RowContext): ScheduleInput {
  const { startAt, nextFireTime } = times;
  const count = requireColumn(row.int_prop_1, "SIMPROP_TRIGGERS");
  const unit = requireColumn(row.str_prop_1, "SIMPROP_TRIGGERS").toLowerCase();
  if (unit === "millisecond") return { every: count, startAt };
  const timeZone = context.resolveTimeZone(row.str_prop_2);
  const calendarInterval = { count, unit, skipMissingHour: row.bool_prop_2 === true };
  const schedule = { calendarInterval, timeZone, startAt } as ScheduleInput;
  const getDayOfMonth = (time: number): number => new Date(getZone(timeZone).toWallTime(time)).getUTCDate();
  if (unit !== "month" || nextFireTime === undefined || getDayOfMonth(startAt) <= MIN_DAYS_IN_MONTH) return schedule;
  // After a short month Quartz stays on the earlier day. From the original start, Citrine would fire on both days.
  if (getDayOfMonth(nextFireTime) > MIN_DAYS_IN_MONTH) {
    context.warnings.add(
      context.origin,
      "After a month that lacks its day, it returns to that day, whereas Quartz would stay on the earlier one.",
    );
  }
  return { ...schedule, startAt: nextFireTime };
}

function readDailyIntervalSchedule(
  row: TriggerRow,
  { startAt, nextFireTime }: TriggerTimes,
  context: RowContext,
): ScheduleInput {
  // Hour, minute and second of the start, and then of the end. Each triple may be empty.
  const timeParts = (row.str_prop_3 ?? "").split(",");
  const formatTime = (index: number): string | undefined =>
    timeParts[index]
      ? timeParts
          .slice(index, index + 3)
          .map((part) => part.padStart(2, "0"))
          .join(":")
      : undefined;
  const dailyInterval = {
    count: requireColumn(row.int_prop_1, "SIMPROP_TRIGGERS"),
    unit: requireColumn(row.str_prop_1, "SIMPROP_TRIGGERS").toLowerCase(),
    days: row.str_prop_2 ? row.str_prop_2.split(",").map((day) => WEEKDAYS[Number(day) - 1] ?? day) : undefined,
    from: formatTime(0),
    to: formatTime(3),
  };
  const timeZone = context.resolveTimeZone(null);
  const schedule = { dailyInterval, timeZone, startAt } as ScheduleInput;
  const repeatCount = Number(row.long_prop_1 ?? REPEAT_INDEFINITELY);
  if (repeatCount === REPEAT_INDEFINITELY) return schedule;
  if (nextFireTime === undefined) return { ...schedule, repeat: repeatCount };
  // Quartz counts fires, but `repeat` counts occurrences, including those that were missed.
  const [parsed, anchor] = [parseSchedule(schedule, timeZone), { startTime: startAt }];
  const pastCount = computeSpan(parsed, anchor, 0, nextFireTime - 1, undefined, Infinity)?.count ?? 0;
  return { ...schedule, repeat: pastCount + Math.max(0, repeatCount - (row.int_prop_2 ?? 0)) };
}
