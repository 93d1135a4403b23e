import { formatList } from "../../common/format.ts";
import type { Mutable } from "../../common/types.ts";
import { createInputError, validateEnum, validateInteger } from "../../common/validation.ts";
import { createCronError, parseCron, parseCronInput } from "../cron/cron.ts";
import { assertRuleMatches, parseRuleInput } from "../rrule/rrule.ts";
import { type Duration, formatDuration, parseDuration } from "../zone/duration.ts";
import { formatInstant, type Instant, parseInstant } from "../zone/instant.ts";
import { getZone, validateTimeZone } from "../zone/zone.ts";
import { COMMON_MISFIRES, MISFIRES, MOVE_DIRECTIONS, SCHEDULE_FIELDS, type ScheduleField } from "./fields.ts";
import {
  type CalendarIntervalInput,
  type DailyIntervalInput,
  parseCalendarInterval,
  parseDailyInterval,
} from "./interval-input.ts";
import type { CalendarInterval, DailyInterval } from "./intervals.ts";

export { MISFIRES };

/** What to do about occurrences that are late beyond the threshold. The last five need `every` or `at`. */
export type Misfire = (typeof MISFIRES)[number];

/** Set exactly one of `cron`, `rrule`, `every`, `fixedDelay`, `at`, `calendarInterval` and `dailyInterval`. */
export interface ScheduleInput {
  /** Five fields or `@daily` and similar macros for Unix cron; six or seven for Quartz. */
  cron?: string;
  /** An RFC 5545 recurrence rule, such as `"FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17"`. `startAt` is its DTSTART. */
  rrule?: string;
  /** Fires at the start, then this long after each run ends. */
  fixedDelay?: Duration;
  /** Fires at the start, then at this interval of elapsed time. */
  every?: Duration;
  /** How many times `every` or `dailyInterval` fires after its first. Unlimited by default. */
  repeat?: number;
  /** Fires once. */
  at?: Instant;
  /** Fires at the start, then every so many days, weeks, months or years, at the same wall time. */
  calendarInterval?: CalendarIntervalInput;
  /** Fires at an interval inside a daily window. */
  dailyInterval?: DailyIntervalInput;
  /** An IANA name or an offset. Default: the scheduler's. */
  timeZone?: string;
  /** Inclusive. By default, when the trigger is first stored. */
  startAt?: Instant;
  /** Starts this long after the trigger is first stored. */
  startIn?: Duration;
  /** Inclusive for `cron`, `rrule` and `dailyInterval`, exclusive for `every`, `fixedDelay` and `calendarInterval`. */
  endAt?: Instant;
  /** Moves an occurrence that the calendar excludes to the nearest earlier or later day that it allows. */
  ifExcluded?: (typeof MOVE_DIRECTIONS)[number];
  /** What happens to missed occurrences. By default one runs immediately. `"ignore"` runs all of them. */
  misfire?: Misfire;
  /** Delays each occurrence by less than this, by an amount that stays the same across restarts. */
  jitter?: Duration;
  /** Runs at most this many missed occurrences, the latest ones. It implies `misfire: "ignore"`. */
  catchUp?: number;
}

/** The stored form, which is itself a valid input. Times are in milliseconds, and defaults are omitted. */
export interface Schedule {
  readonly cron?: string;
  readonly rrule?: string;
  readonly fixedDelay?: number;
  readonly every?: number;
  readonly repeat?: number;
  readonly at?: number;
  readonly calendarInterval?: CalendarInterval;
  readonly dailyInterval?: DailyInterval;
  readonly timeZone: string;
  readonly startAt?: number;
  readonly startIn?: number;
  readonly endAt?: number;
  readonly ifExcluded?: (typeof MOVE_DIRECTIONS)[number];
  readonly misfire?: Misfire;
  readonly jitter?: number;
  readonly catchUp?: number;
}

type MutableSchedule = Mutable<Schedule>;

const SCHEDULE_KINDS = ["cron", "every", "at", "calendarInterval", "dailyInterval", "rrule", "fixedDelay"] as const;
const BOUND_FIELDS = ["startAt", "startIn", "endAt"] as const;
// `satisfies` fails to compile if `ScheduleInput` has a field that the table lacks.
export const SCHEDULE_KEYS = Object.keys(
  SCHEDULE_FIELDS satisfies Record<keyof ScheduleInput, unknown>,
) as readonly ScheduleField[];

/** Returns the string that determines the value of each H in a trigger's cron expression. */
export type HashKeyProvider = (input: ScheduleInput) => string;

const getEmptyHashKey: HashKeyProvider = () => "";

/** Ignores keys that are not a schedule's. `defaultZone` must have passed `validateTimeZone`. */
export function parseSchedule(input: ScheduleInput, defaultZone: string, getHashKey = getEmptyHashKey): Schedule {
  const schedule = parseScheduleSyntax(input, defaultZone, getHashKey);
  if (schedule.rrule !== undefined) assertRuleMatches(schedule.rrule, getZone(schedule.timeZone), schedule.startAt);
  if (schedule.cron !== undefined && !parseCron(schedule.cron).hasValidDate) {
    throw createCronError(
      input.cron,
      "that day does not exist in any month that it names, so it would never fire. For a month's last day use L",
      ["cron"],
    );
  }
  return schedule;
}

/** As `parseSchedule`, but accepts an impossible date such as 30 February. */
export function parseScheduleSyntax(input: ScheduleInput, defaultZone: string, getHashKey = getEmptyHashKey): Schedule {
  const schedule = parseKind(input, defaultZone, getHashKey);
  if (input.repeat !== undefined) addRepeat(schedule, input.repeat);
  if (input.startAt !== undefined || input.startIn !== undefined || input.endAt !== undefined)
    addBounds(schedule, input);
  if (input.misfire !== undefined || input.catchUp !== undefined) addMisfire(schedule, input);
  if (input.ifExcluded !== undefined) addIfExcluded(schedule, input.ifExcluded);
  const jitter = input.jitter === undefined ? 0 : parseDuration(input.jitter, ["jitter"]);
  if (jitter > 0) schedule.jitter = jitter;
  return schedule;
}

const countDefined = (value: unknown): number => (value === undefined ? 0 : 1);

function parseKind(input: ScheduleInput, defaultZone: string, getHashKey: HashKeyProvider): MutableSchedule {
  const { cron, rrule, every, fixedDelay, at, calendarInterval, dailyInterval } = input;
  const explicitZone = input.timeZone === undefined ? undefined : validateTimeZone(input.timeZone);
  const timeZone = explicitZone ?? defaultZone;
  if (
    countDefined(cron) +
      countDefined(rrule) +
      countDefined(fixedDelay) +
      countDefined(every) +
      countDefined(at) +
      countDefined(calendarInterval) +
      countDefined(dailyInterval) >
    1
  ) {
    const kinds = SCHEDULE_KINDS.filter((kind) => input[kind] !== undefined);
    throw createInputError(
      kinds.slice(1, 2),
      `A trigger has one schedule, but this has ${formatList(kinds)}. Use a trigger for each.`,
    );
  }
  if (at !== undefined) return { at: parseInstant(at, timeZone, ["at"]), timeZone };
  if (cron !== undefined) {
    const parsed = parseCronInput(cron, explicitZone, () => getHashKey(input));
    const zone = parsed.timeZone ?? timeZone;
    return parsed.cron === undefined ? { every: parsed.every, timeZone: zone } : { cron: parsed.cron, timeZone: zone };
  }
  if (rrule !== undefined) return parseRecurrence(input, explicitZone, defaultZone);
  if (fixedDelay !== undefined) return parseFixedDelay(input, timeZone);
  if (every !== undefined) return parseEvery(input, timeZone);
  if (calendarInterval !== undefined) return { calendarInterval: parseCalendarInterval(calendarInterval), timeZone };
  if (dailyInterval !== undefined) return { dailyInterval: parseDailyInterval(dailyInterval), timeZone };
  throw createInputError([], `A trigger needs a schedule: one of ${formatList(SCHEDULE_KINDS, "or")}.`);
}

function parseRecurrence(input: ScheduleInput, explicitZone: string | undefined, defaultZone: string): MutableSchedule {
  const { rrule, startAt, timeZone = explicitZone ?? defaultZone } = parseRuleInput(input.rrule);
  if (explicitZone !== undefined && timeZone !== explicitZone) {
    throw createInputError(
      ["timeZone"],
      `timeZone is ${explicitZone}, but the DTSTART in rrule is in ${timeZone}. Remove one of them.`,
    );
  }
  if (startAt === undefined) return { rrule, timeZone };
  const bound = (["startAt", "startIn"] as const).find((key) => input[key] !== undefined);
  if (bound)
    throw createInputError([bound], `${bound} cannot be combined with a DTSTART in rrule. Remove one of them.`);
  return { rrule, timeZone, startAt: parseInstant(startAt, timeZone, ["rrule"]) };
}

function parseFixedDelay(input: ScheduleInput, timeZone: string): MutableSchedule {
  const fixedDelay = parseDuration(input.fixedDelay, ["fixedDelay"]);
  if (fixedDelay === 0) throw createInputError(["fixedDelay"], "fixedDelay must be at least 1 ms; received 0.");
  const field = (["misfire", "catchUp", "ifExcluded"] as const).find((key) => input[key] !== undefined);
  if (field) {
    throw createInputError(
      [field],
      `${field} cannot be combined with fixedDelay, whose next run waits until it can start. Remove ${field}.`,
    );
  }
  return { fixedDelay, timeZone };
}

function addIfExcluded(schedule: MutableSchedule, input: unknown): void {
  const name = typeof input === "string" ? input.trim().toLowerCase() : input;
  schedule.ifExcluded = validateEnum(name, MOVE_DIRECTIONS, ["ifExcluded"]);
}

function parseEvery({ every: interval, repeat }: ScheduleInput, timeZone: string): MutableSchedule {
  const every = parseDuration(interval, ["every"]);
  if (every === 0 && repeat !== 0)
    throw createInputError(
      ["every"],
      `every must be at least 1 ms unless repeat is 0; received ${formatDuration(every)}.`,
    );
  return { every, timeZone };
}

function addRepeat(schedule: MutableSchedule, repeat: number): void {
  if (schedule.every === undefined && !schedule.dailyInterval) {
    throw createInputError(
      ["repeat"],
      "repeat is valid only with every and dailyInterval. To end another schedule, use endAt.",
    );
  }
  if (repeat === -1)
    throw createInputError(["repeat"], "repeat must not be negative; received -1. Omit it to repeat indefinitely.");
  if (repeat !== Infinity) schedule.repeat = validateInteger(repeat, 0, 2 ** 31 - 1, ["repeat"]) + 0;
}

function addBounds(schedule: MutableSchedule, input: ScheduleInput): void {
  const { timeZone } = schedule;
  if (schedule.at !== undefined) {
    const bound = BOUND_FIELDS.find((key) => input[key] !== undefined) as string;
    throw createInputError([bound], `${bound} cannot be combined with at, which fires once. Remove ${bound}.`);
  }
  if (input.startAt !== undefined && input.startIn !== undefined) {
    throw createInputError(["startIn"], "Set either startAt or startIn, not both.");
  }
  if (input.startAt !== undefined) schedule.startAt = parseInstant(input.startAt, timeZone, ["startAt"]);
  const startIn = input.startIn === undefined ? 0 : parseDuration(input.startIn, ["startIn"]);
  if (startIn > 0) schedule.startIn = startIn;
  if (input.endAt !== undefined) schedule.endAt = parseInstant(input.endAt, timeZone, ["endAt"]);
  const { startAt = -Infinity, endAt = Infinity } = schedule;
  if (endAt < startAt) {
    throw createInputError(
      ["endAt"],
      `endAt (${formatInstant(endAt, timeZone)}) is before startAt (${formatInstant(startAt, timeZone)}).`,
    );
  }
}

function addMisfire(schedule: MutableSchedule, { misfire: input = "ignore", catchUp }: ScheduleInput): void {
  const isSimpleKind = schedule.every !== undefined || schedule.at !== undefined;
  const name = typeof input === "string" ? input.trim().toLowerCase().replaceAll("_", "-") : input;
  const misfire = validateEnum<Misfire>(name, isSimpleKind ? MISFIRES : COMMON_MISFIRES, ["misfire"]);
  if (misfire !== getDefaultMisfire(schedule)) schedule.misfire = misfire;
  if (catchUp === undefined) return;
  if (misfire !== "ignore") {
    throw createInputError(
      ["catchUp"],
      `catchUp requires misfire "ignore"; received "${misfire}". Remove catchUp or misfire.`,
    );
  }
  schedule.catchUp = validateInteger(catchUp, 1, 2 ** 31 - 1, ["catchUp"]);
}

/** An `every` schedule with `repeat` keeps its remaining count. */
export const getDefaultMisfire = ({ every, repeat }: Schedule): Misfire =>
  every && repeat ? "now-with-existing-count" : "fire-once-now";
