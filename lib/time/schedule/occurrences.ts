import {
  createInputError,
  formatValue,
  validateFields,
  validateInteger,
  validateString,
} from "../../common/validation.ts";
import { type Calendar, type CalendarInput, parseCalendar } from "../calendar/calendar.ts";
import { splitCron } from "../cron/dialect.ts";
import { getRule } from "../rrule/rrule.ts";
import { type Instant, parseInstant } from "../zone/instant.ts";
import { getHostTimeZone } from "../zone/zone.ts";
import { parseScheduleSyntax, type Schedule, type ScheduleInput } from "./schedule.ts";
import { type Anchor, type BackdatedAnchor, type Span, Timeline } from "./timeline.ts";

export type { Anchor, BackdatedAnchor, Span };

/** Returns the anchor's start time for a trigger that is first stored at `now`. */
export function computeStartTime(schedule: Schedule, now: number): number {
  return schedule.at ?? schedule.startAt ?? now + (schedule.startIn ?? 0);
}

export function computeFirstFireTime(schedule: Schedule, anchor: Anchor, calendar?: Calendar): number | undefined {
  return new Timeline(schedule, anchor, calendar).findFirst(-Infinity);
}

/** Strictly after `after`, and never before the first. */
export function computeNextFireTime(
  schedule: Schedule,
  anchor: BackdatedAnchor,
  after: number,
  calendar?: Calendar,
): number | undefined {
  return new Timeline(schedule, anchor, calendar).findFirst(Math.floor(after) + 1);
}

/**
 * The occurrences from `from` to `until`, both included. They are counted by arithmetic, so the count can be exact
 * and above `countLimit`, which bounds the iteration over a calendar's intervals.
 */
export function computeSpan(
  schedule: Schedule,
  anchor: Anchor,
  from: number,
  until: number,
  calendar: Calendar | undefined,
  countLimit: number,
): Span | undefined {
  return new Timeline(schedule, anchor, calendar).computeSpan(Math.ceil(from), Math.floor(until), countLimit);
}

export function isOneShot(schedule: Schedule): boolean {
  return schedule.at !== undefined || schedule.repeat === 0;
}

/** True if the schedule has no last occurrence. */
export function isEndless({ at, repeat, endAt, cron, rrule }: Schedule): boolean {
  if (at !== undefined || repeat !== undefined || endAt !== undefined) return false;
  if (rrule !== undefined) return (getRule(rrule).count ?? getRule(rrule).until) === undefined;
  return (
    cron === undefined ||
    splitCron(cron)
      .year.split(",")
      .some((item) => /^\*|^\d*\//.test(item))
  );
}

/** The delay of one occurrence. It depends only on the arguments, so every node and every restart agrees. */
export function computeJitter(schedule: Schedule, seed: string, occurrence: number): number {
  if (schedule.jitter === undefined) return 0;
  let hash = mixBits(mixBits(occurrence | 0) ^ Math.floor(occurrence / 2 ** 32));
  for (let index = 0; index < seed.length; index++) hash = mixBits(hash + seed.charCodeAt(index));
  return Math.floor(((hash >>> 0) / 2 ** 32) * schedule.jitter);
}

/** MurmurHash3's finaliser: each bit of the input flips about half of the output. */
function mixBits(value: number): number {
  const first = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const second = Math.imul(first ^ (first >>> 13), 0xc2b2ae35);
  return second ^ (second >>> 16);
}

/** The options of `fireTimes`. */
export interface FireTimesOptions {
  /** The maximum number of times to return. */
  count: number;
  /** Returns times strictly after this. By default they begin at the trigger's start. */
  after?: Instant;
  /** A calendar's definition, whose exclusions apply to the times. */
  calendar?: CalendarInput;
  /** What each `H` in `cron` is derived from: a trigger's name, or `group/name`. */
  key?: string;
}

const OPTION_FIELDS = new Set(["count", "after", "calendar", "key"]);
const MAX_FIRE_TIMES = 1_000_000;

/** Returns a trigger's fire times, before jitter. Without `startAt` it starts at `after`, which defaults to now. */
export function fireTimes(trigger: ScheduleInput, options: FireTimesOptions): Date[] {
  if (typeof trigger !== "object" || trigger === null) {
    throw createInputError([], `Expected a trigger such as { cron: "0 0 2 * * ?" }; received ${formatValue(trigger)}.`);
  }
  validateFields(options, OPTION_FIELDS, "the options of fireTimes");
  const count = validateInteger(options.count, 0, MAX_FIRE_TIMES, ["count"]);
  const schedule = parseScheduleSyntax(trigger, trigger.timeZone ?? getHostTimeZone(), () =>
    validateString(options.key ?? "", ["key"]),
  );
  const after = options.after === undefined ? undefined : parseInstant(options.after, schedule.timeZone, ["after"]);
  const calendar = options.calendar === undefined ? undefined : parseCalendar(options.calendar);
  const timeline = new Timeline(schedule, { startTime: computeStartTime(schedule, after ?? Date.now()) }, calendar);
  const times: Date[] = [];
  for (let time = after ?? -Infinity; times.length < count;) {
    const next = timeline.findFirst(time + 1);
    if (next === undefined) break;
    times.push(new Date(next));
    time = next;
  }
  return times;
}
