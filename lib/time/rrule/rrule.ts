// A trigger's `rrule`: its input forms, and its occurrences in a zone.
import type { CitrineError } from "../../common/errors.ts";
import { memoize } from "../../common/memoize.ts";
import { createInputError, formatValue } from "../../common/validation.ts";
import { DAY, getEpochDay, SECOND, toEpochDay } from "../zone/civil.ts";
import { validateTimeZone, type Zone } from "../zone/zone.ts";
import { Recurrence } from "./recurrence.ts";
import { MAX_RULE_LENGTH, parseRuleText, parseRuleTime, type Rule, RuleSyntaxError } from "./syntax.ts";

const MAX_CACHED_RECURRENCES = 20_000;
/** The first of a month, which every month has. */
const SAMPLE_ORIGIN_WALL_TIME = toEpochDay(2000, 1, 1) * DAY;
const UNITS_PER_DAY: Partial<Record<Rule["frequency"], number>> = { HOURLY: 24, MINUTELY: 1440, SECONDLY: 86_400 };

/** `text` must be valid. */
export const getRule = memoize(4096, parseRuleText);

function createRuleError(input: unknown, reason: string): CitrineError {
  const text = typeof input === "string" ? JSON.stringify(input.slice(0, 120)) : formatValue(input);
  return createInputError(["rrule"], `Invalid recurrence rule ${text}: ${reason}.`);
}

export interface RuleInput {
  readonly rrule: string;
  /** From a DTSTART line: a wall time in ISO 8601, and its zone. */
  readonly startAt?: string;
  readonly timeZone?: string | undefined;
}

/** Accepts a rule, optionally after `RRULE:` and with a `DTSTART` line. */
export function parseRuleInput(input: unknown): RuleInput {
  try {
    if (typeof input !== "string") throw new RuleSyntaxError('it must be a string, such as "FREQ=WEEKLY;BYDAY=MO"');
    if (input.length > MAX_RULE_LENGTH) throw new RuleSyntaxError(`it is longer than ${MAX_RULE_LENGTH} characters`);
    // A folded YAML scalar joins the lines with spaces.
    const lines = input.trim().split(/\s+(?=(?:DTSTART|RRULE|EXRULE|RDATE|EXDATE)[:;]|FREQ=)(?<!;\s+)/i);
    const { starts = [], rules = [] } = Object.groupBy(lines, (line) =>
      /^DTSTART[:;]/i.test(line) ? "starts" : "rules",
    );
    if (rules.some((line) => /^(?:EXRULE|RDATE|EXDATE)[:;]/i.test(line))) {
      throw new RuleSyntaxError(
        "it may have only RRULE and DTSTART. Exclude dates with a calendar, and add them with at",
      );
    }
    if (rules.length !== 1 || starts.length > 1)
      throw new RuleSyntaxError("it must have one RRULE and at most one DTSTART. Use a trigger for each rule");
    const { text } = getRule((rules[0] as string).replace(/^RRULE:/i, ""));
    return { rrule: text, ...(starts[0] && parseStartLine(starts[0])) };
  } catch (error) {
    throw error instanceof RuleSyntaxError ? createRuleError(input, error.message) : error;
  }
}

function parseStartLine(line: string): Omit<RuleInput, "rrule"> {
  const [, parameters = "", value = ""] = /^DTSTART((?:;(?:"[^"]*"|[^:;"])*)*):(.*)$/i.exec(line) ?? [];
  const { wallTime, form } = parseRuleTime(value, "DTSTART");
  const zoneName = form === "utc" ? "UTC" : /;TZID="?([^;"]+)/i.exec(parameters)?.[1];
  return {
    startAt: new Date(wallTime).toISOString().slice(0, 19),
    timeZone: zoneName && validateTimeZone(zoneName, ["rrule"]),
  };
}

const compileRecurrence = memoize(MAX_CACHED_RECURRENCES, (key: string) => {
  const [text = "", origin, start] = key.split(" ");
  return new Recurrence(getRule(text), Number(origin), Number(start));
});

/**
 * `originTime` is DTSTART. If it is only the time at which the trigger was stored, the rule takes its date but not its
 * time of day, so that `FREQ=DAILY;BYHOUR=9` means 09:00:00.
 */
export function getRecurrence(text: string, zone: Zone, originTime: number, isExplicit: boolean): Recurrence {
  const wallTime = Math.ceil(zone.toWallTime(originTime) / SECOND) * SECOND;
  const origin = isExplicit ? wallTime : getEpochDay(wallTime) * DAY;
  // `Timeline` applies the start, so only COUNT needs it, and the other rules can share a recurrence.
  const start = getRule(text).count === undefined ? -Infinity : wallTime;
  return compileRecurrence(`${text} ${origin} ${start}`);
}

/** Returns the last instant that UNTIL allows. A date includes its whole day. */
export function computeUntilTime(text: string, zone: Zone): number {
  const { until } = getRule(text);
  if (!until) return Infinity;
  if (until.form === "utc") return until.wallTime;
  return until.form === "date" ? zone.toInstant(until.wallTime + DAY) - 1 : zone.toInstant(until.wallTime);
}

/** Throws if the rule matches nothing from `startAt` or, without one, from any start. */
export function assertRuleMatches(text: string, zone: Zone, startAt: number | undefined): void {
  const rule = getRule(text);
  // An interval that divides a day has the same phase from every midnight.
  const hasKnownPhase = startAt !== undefined || (UNITS_PER_DAY[rule.frequency] ?? 1) % rule.interval === 0;
  const origin =
    startAt === undefined ? SAMPLE_ORIGIN_WALL_TIME : Math.floor(zone.toWallTime(startAt) / SECOND) * SECOND;
  const recurrence = new Recurrence(hasKnownPhase ? rule : { ...rule, interval: 1 }, origin);
  if (recurrence.next(origin) !== Infinity) return;
  const scope = startAt === undefined ? "" : " from its start";
  throw createRuleError(
    text,
    `no time${scope} matches all of its parts, so it would never fire. Change its BY parts or INTERVAL`,
  );
}
