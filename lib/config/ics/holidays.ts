// Reads the all-day events of an iCalendar file as holidays.
import ICAL from "ical.js";
import { getErrorMessage } from "../../common/errors.ts";
import { pluralize } from "../../common/format.ts";
import { parseRuleTime, type RuleTime } from "../../time/rrule/syntax.ts";
import { DAY, MINUTE, SECOND } from "../../time/zone/civil.ts";
import { getZone, validateTimeZone } from "../../time/zone/zone.ts";
import { createConfigError, type Origin, Source } from "../source.ts";
import type { Warnings } from "../warnings.ts";
import { classifyEvent, type EventKind, isMarkedDayOff } from "./event-kind.ts";
import { expandRule } from "./recurrence.ts";

const MAX_HOLIDAY_DAYS = 100_000;
/** ical.js returns the value of an unknown property unparsed. It would drop parts of a rule, or reject an empty one. */
const RAW_PREFIX = "X-RAW-";

/** Returns sorted ISO dates. UTC times are converted to `timeZone`. */
export function readHolidays(file: string, bytes: Buffer, timeZone: string, warnings: Warnings): string[] {
  const source = Source.decode(file, alignLineFolds(bytes));
  const eventOffsets = [...source.text.matchAll(/^BEGIN:VEVENT[ \t]*$/gim)].map(({ index }) => index);
  const events = parseEvents(source);
  const reader = new HolidayReader(events, timeZone, warnings);
  const calendarsThatMarkDaysOff = new Set(events.filter(isMarkedDayOff).map(({ parent }) => parent));
  const ignoredByKind = new Map<EventKind, Origin[]>();
  for (const [index, event] of events.entries()) {
    const origin = () => source.formatLocation(eventOffsets[index] ?? 0);
    try {
      const kind = classifyEvent(event, calendarsThatMarkDaysOff.has(event.parent));
      if (kind === "holiday") reader.addEvent(event, origin);
      else ignoredByKind.getOrInsert(kind, []).push(origin);
    } catch (error) {
      throw createConfigError(origin(), `Invalid event: ${getErrorMessage(error)}.`, error);
    }
  }
  for (const [kind, origins] of ignoredByKind) {
    const message = `Ignored ${pluralize(origins.length, kind)}, starting with this event. To treat one as a holiday, add its date to exclude.`;
    warnings.add(origins[0] as Origin, message);
  }
  const days = [...reader.days].sort((a, b) => a - b).map((day) => new Date(day * DAY).toISOString().slice(0, 10));
  const last = days.at(-1);
  if (last === undefined && ignoredByKind.size === 0)
    throw createConfigError(source.formatLocation(0), "The calendar has no all-day events.");
  if (last !== undefined && Date.parse(last) + DAY < Date.now()) {
    warnings.add(() => source.formatLocation(0), `The last holiday, ${last}, is in the past. Update the file.`);
  }
  return days;
}

/** Lines are folded at 75 bytes, possibly inside a UTF-8 character. Moves such a fold before the character. */
function alignLineFolds(bytes: Buffer): Buffer {
  const folded = /([\xc2-\xf4][\x80-\xbf]{0,2})(\r?\n[ \t])(?=[\x80-\xbf])/g;
  return Buffer.from(bytes.toString("latin1").replace(folded, "$2$1"), "latin1");
}

function parseEvents(source: Source): ICAL.Component[] {
  if (!/^\s*BEGIN:VCALENDAR/i.test(source.text)) {
    throw createConfigError(source.formatLocation(0), "Not an iCalendar file: it does not start with BEGIN:VCALENDAR.");
  }
  if (!/END:VCALENDAR\s*$/i.test(source.text.slice(-1000))) {
    throw createConfigError(
      source.formatLocation(source.text.trimEnd().length),
      "END:VCALENDAR is missing. The file may be truncated.",
    );
  }
  try {
    const trimmed = source.text.replace(/^((?:BEGIN|END|DT\w+|R\w+|EXDATE)[:;].*\S)[ \t]+$/gim, "$1");
    const parsed = ICAL.parse(trimmed.replace(/^(?=(?:R|EX)RULE[:;])/gim, RAW_PREFIX));
    const calendars: unknown[][] = typeof parsed[0] === "string" ? [parsed] : parsed;
    return calendars.flatMap((calendar) => new ICAL.Component(calendar).getAllSubcomponents("vevent"));
  } catch (error) {
    const quoted = /["']([^"']+)["']$/.exec(getErrorMessage(error))?.[1];
    const location = source.formatLocation(Math.max(0, source.text.indexOf(quoted ?? "")));
    throw createConfigError(location, `iCalendar syntax error: ${getErrorMessage(error).slice(0, 200)}.`, error);
  }
}

interface Occurrence {
  /** Days since the Unix epoch. */
  readonly day: number;
  readonly dayCount: number;
}

class HolidayReader {
  /** Days since the Unix epoch. */
  readonly days = new Set<number>();
  readonly #timeZone: string;
  readonly #warnings: Warnings;
  /** The events that move or cancel occurrences of a series, by its UID. */
  readonly #overrides = new Map<unknown, ICAL.Component[]>();
  #stepCount = 0;

  constructor(events: readonly ICAL.Component[], timeZone: string, warnings: Warnings) {
    this.#timeZone = timeZone;
    this.#warnings = warnings;
    for (const event of events.filter((candidate) => candidate.hasProperty("recurrence-id"))) {
      const uid = event.getFirstPropertyValue("uid");
      this.#overrides.getOrInsert(uid, []).push(event);
    }
  }

  addEvent(event: ICAL.Component, origin: Origin): void {
    if (isCancelled(event)) return;
    const firstOccurrence = this.#readOccurrence(event);
    if (firstOccurrence.dayCount === 0) {
      const name = event.getFirstPropertyValue("summary") ?? "This event";
      this.#warnings.add(origin, `${name} is ignored: only all-day events are holidays.`);
      return;
    }
    for (const { day, dayCount } of this.#applyOverrides(event, this.#expandEvent(event, firstOccurrence))) {
      this.#countSteps(dayCount);
      for (let offset = 0; offset < dayCount; offset++) this.days.add(day + offset);
    }
  }

  #readOccurrence(event: ICAL.Component): Occurrence {
    const [start] = readTimes(event, "dtstart");
    if (!start) throw new Error("DTSTART is missing");
    const duration = event.getFirstPropertyValue("duration") as ICAL.Duration | null;
    return this.#toOccurrence(start, readTimes(event, "dtend")[0] ?? duration);
  }

  /** `dayCount` is 0 unless it covers whole days. */
  #toOccurrence(start: RuleTime, end: RuleTime | ICAL.Duration | null): Occurrence {
    const startTime = this.#toLocalTime(start);
    const durationMs = end && "wallTime" in end ? this.#toLocalTime(end) - startTime : (end?.toSeconds() ?? 0) * SECOND;
    // Some programs write an all-day event as 00:00 to 23:59, or with DTEND equal to DTSTART.
    const dayCount = Math.max(
      Math.floor((durationMs + MINUTE) / DAY),
      start.form === "date" || durationMs === 0 ? 1 : 0,
    );
    return { day: this.#toEpochDay(start), dayCount: startTime % DAY === 0 ? dayCount : 0 };
  }

  #expandEvent(event: ICAL.Component, firstOccurrence: Occurrence): Occurrence[] {
    const occurrences = [firstOccurrence];
    for (const day of this.#expandRules(event, "RRULE")) occurrences.push({ day, dayCount: firstOccurrence.dayCount });
    for (const value of readValues(event, "rdate")) {
      const [start, end] = typeof value === "string" ? [value] : value;
      const time = parseTime(start, "rdate");
      if (end === undefined) occurrences.push({ day: this.#toEpochDay(time), dayCount: firstOccurrence.dayCount });
      else
        occurrences.push(
          this.#toOccurrence(time, /^\+?P/.test(end) ? ICAL.Duration.fromString(end) : parseTime(end, "rdate")),
        );
    }
    const excludedDays = new Set(readTimes(event, "exdate").map((time) => this.#toEpochDay(time)));
    for (const day of this.#expandRules(event, "EXRULE")) excludedDays.add(day);
    return occurrences.filter(({ day }) => !excludedDays.has(day));
  }

  *#expandRules(event: ICAL.Component, name: "RRULE" | "EXRULE"): Generator<number> {
    const start = readTimes(event, "dtstart")[0] as RuleTime;
    const zoneName = event.getFirstProperty("dtstart")?.getFirstParameter("tzid");
    // UNTIL is in UTC when DTSTART has a zone. Some programs also write the end of a date's day as 235959Z.
    const toLocalTime = (time: RuleTime): number =>
      start.form === "date" && (time.wallTime + SECOND) % DAY === 0
        ? time.wallTime
        : this.#toLocalTime(time, zoneName === undefined ? undefined : resolveZoneName(zoneName));
    // Some programs write an empty RRULE for an event that does not repeat.
    for (const text of readValues(event, `${RAW_PREFIX}${name}`.toLowerCase())
      .map(String)
      .filter((rule) => rule.trim())) {
      for (const time of expandRule(name, text, start, toLocalTime)) {
        this.#countSteps(1);
        yield this.#toEpochDay(time);
      }
    }
  }

  /** An override supplies its own occurrence. With RANGE=THISANDFUTURE it also changes the later ones likewise. */
  #applyOverrides(event: ICAL.Component, occurrences: Occurrence[]): Occurrence[] {
    const overrides = event.hasProperty("recurrence-id") ? [] : this.#overrides.get(event.getFirstPropertyValue("uid"));
    if (!overrides?.length) return occurrences;
    const byDay = new Map(
      overrides.map((each) => [this.#toEpochDay(readTimes(each, "recurrence-id")[0] as RuleTime), each]),
    );
    let rangeOverride: { shift: number; dayCount: number } | undefined;
    const result: Occurrence[] = [];
    for (const occurrence of occurrences.toSorted((a, b) => a.day - b.day)) {
      const override = byDay.get(occurrence.day);
      if (!override)
        result.push(
          rangeOverride ? { day: occurrence.day + rangeOverride.shift, dayCount: rangeOverride.dayCount } : occurrence,
        );
      else if (/^THISANDFUTURE$/i.test(override.getFirstProperty("recurrence-id")?.getFirstParameter("range") ?? "")) {
        const { day, dayCount } = isCancelled(override) ? { day: 0, dayCount: 0 } : this.#readOccurrence(override);
        rangeOverride = { shift: day - occurrence.day, dayCount };
      }
    }
    return result;
  }

  #countSteps(steps: number): void {
    this.#stepCount += steps;
    if (this.#stepCount > 2 * MAX_HOLIDAY_DAYS)
      throw new Error(`the events and their recurrence rules exceed the limit of ${MAX_HOLIDAY_DAYS} days`);
  }

  /** Rounded, because a series in UTC is an hour from local midnight after a daylight saving change. */
  #toEpochDay(time: RuleTime): number {
    return Math.round(this.#toLocalTime(time) / DAY);
  }

  /** Midnight in UTC stands for that date in every zone. */
  #toLocalTime({ wallTime, form }: RuleTime, timeZone = this.#timeZone): number {
    return form !== "utc" || wallTime % DAY === 0 ? wallTime : getZone(timeZone).toWallTime(wallTime);
  }
}

const isCancelled = (event: ICAL.Component): boolean =>
  /^cancelled$/i.test(String(event.getFirstPropertyValue("status")).trim());

/** Returns undefined for a name that only the file defines, such as Outlook's. The calendar's zone is then used. */
function resolveZoneName(name: string): string | undefined {
  try {
    return validateTimeZone(name);
  } catch {
    return undefined;
  }
}

/** A PERIOD is a pair of strings. */
const readValues = (event: ICAL.Component, name: string): (string | [start: string, end: string])[] =>
  event.getAllProperties(name).flatMap((property) => property.toJSON().slice(3));

const readTimes = (event: ICAL.Component, name: string): RuleTime[] =>
  readValues(event, name).map((value) => parseTime(value, name));

/** Many files omit VALUE=DATE, and ical.js then appends an empty time to the date. */
const parseTime = (value: unknown, name: string): RuleTime =>
  parseRuleTime(String(value).replace(/T::$/, ""), name.toUpperCase());
