// The fields of a schedule, for every format that lists them. This module must not import zod: the main entry loads it.
import { CALENDAR_UNITS, DAILY_UNITS } from "./interval-input.ts";

/** The misfire instructions that every kind of schedule accepts. */
export const COMMON_MISFIRES = ["fire-once-now", "do-nothing", "ignore", "smart"] as const;
export const MISFIRES = [
  ...COMMON_MISFIRES,
  "fire-now",
  "now-with-existing-count",
  "now-with-remaining-count",
  "next-with-existing-count",
  "next-with-remaining-count",
] as const;

export const MOVE_DIRECTIONS = ["previous", "next"] as const;

export type FieldDefinition = { readonly description: string; readonly required?: true } & (
  | { readonly type: "string" | "strings" | "integer" | "boolean" | "duration" | "instant" }
  | { readonly type: "enum"; readonly choices: readonly string[] }
  | { readonly type: "object"; readonly fields: Readonly<Record<string, FieldDefinition>> }
);

const count = { type: "integer", description: "The number of units in a step: 1 by default." } as const;
const unit = { type: "enum", required: true, description: "The unit of a step." } as const;

/** `affectsTiming` is true if a change to the field changes the trigger's occurrences. */
export const SCHEDULE_FIELDS = {
  cron: {
    type: "string",
    affectsTiming: true,
    description: "Five fields or @daily and similar macros for Unix cron; six or seven fields for Quartz.",
  },
  rrule: {
    type: "string",
    affectsTiming: true,
    description: "An RFC 5545 recurrence rule, such as FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17.",
  },
  fixedDelay: {
    type: "duration",
    affectsTiming: true,
    description: "The time from the end of one run to the start of the next. The first fire is at the start.",
  },
  every: {
    type: "duration",
    affectsTiming: true,
    description: "An interval such as 90s or 1h 30m. The first fire is at the start.",
  },
  repeat: {
    type: "integer",
    affectsTiming: true,
    description: "How many times every or dailyInterval fires after its first: unlimited by default.",
  },
  at: { type: "instant", affectsTiming: true, description: "The time of a single fire." },
  calendarInterval: {
    type: "object",
    affectsTiming: true,
    description: "Steps of calendar units from the start.",
    fields: {
      count,
      unit: { ...unit, choices: CALENDAR_UNITS },
      preserveHour: { type: "boolean", description: "Accepted for compatibility with Quartz; it has no effect." },
      skipMissingHour: {
        type: "boolean",
        description: "Skips a fire whose local time falls in a daylight saving gap.",
      },
    },
  },
  dailyInterval: {
    type: "object",
    affectsTiming: true,
    description: "Steps within a window of each day.",
    fields: {
      count,
      unit: { ...unit, choices: DAILY_UNITS },
      from: { type: "string", description: "The first fire of each day, such as 08:00." },
      to: { type: "string", description: "The latest time of day to fire." },
      days: { type: "strings", description: "Weekdays such as MON: all by default." },
    },
  },
  timeZone: { type: "string", affectsTiming: true, description: "An IANA zone such as Europe/Athens, or an offset." },
  startAt: {
    type: "instant",
    affectsTiming: true,
    description: "When the schedule begins: when it is first stored by default.",
  },
  startIn: {
    type: "duration",
    affectsTiming: true,
    description: "How long after it is first stored the schedule begins.",
  },
  endAt: { type: "instant", affectsTiming: true, description: "When the schedule ends." },
  ifExcluded: {
    type: "enum",
    choices: MOVE_DIRECTIONS,
    affectsTiming: true,
    description:
      "Moves an occurrence that the calendar excludes to the previous or next allowed day: dropped by default.",
  },
  misfire: {
    type: "enum",
    choices: MISFIRES,
    affectsTiming: false,
    description: "What to do about missed occurrences: fire-once-now by default.",
  },
  jitter: { type: "duration", affectsTiming: false, description: "Delays each occurrence by less than this." },
  catchUp: { type: "integer", affectsTiming: false, description: "Runs this many of the latest missed occurrences." },
} as const satisfies Record<string, FieldDefinition & { readonly affectsTiming: boolean }>;

export type ScheduleField = keyof typeof SCHEDULE_FIELDS;

export const TIMING_FIELDS: ReadonlySet<string> = new Set(
  Object.entries(SCHEDULE_FIELDS).flatMap(([name, { affectsTiming }]) => (affectsTiming ? name : [])),
);
