// Parses and validates a recurrence rule (RFC 5545, section 3.3.10).
import { formatList } from "../../common/format.ts";
import type { Mutable } from "../../common/types.ts";
import { DAY, HOUR, MINUTE, SECOND, toEpochDay } from "../zone/civil.ts";
import { getDateError } from "../zone/wall-time.ts";

/** Its message is a clause that follows "Invalid recurrence rule: ". */
export class RuleSyntaxError extends Error {}

export const FREQUENCIES = ["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY"] as const;
export type Frequency = (typeof FREQUENCIES)[number];

/** Indexed from 0 for Sunday. */
export const WEEKDAY_CODES = ["SU", "MO", "TU", "WE", "TH", "FR", "SA"];

export interface RuleWeekday {
  readonly weekday: number;
  /** Counts within the month or the year, from its end if negative. 0 matches every week. */
  readonly ordinal: number;
}

/** An iCalendar DATE or DATE-TIME. */
export interface RuleTime {
  readonly wallTime: number;
  readonly form: "date" | "local" | "utc";
}

const NUMBER_PARTS = {
  BYSECOND: { min: 0, max: 60 },
  BYMINUTE: { min: 0, max: 59 },
  BYHOUR: { min: 0, max: 23 },
  BYMONTHDAY: { min: -31, max: 31 },
  BYYEARDAY: { min: -366, max: 366 },
  BYWEEKNO: { min: -53, max: 53 },
  BYMONTH: { min: 1, max: 12 },
  BYSETPOS: { min: -366, max: 366 },
};
type NumberPart = keyof typeof NUMBER_PARTS;

export interface Rule {
  /** In upper case, without a property name. */
  readonly text: string;
  readonly frequency: Frequency;
  readonly interval: number;
  readonly count: number | undefined;
  readonly until: RuleTime | undefined;
  readonly weekStart: number;
  /** The BY parts. Lists of numbers are sorted and have no duplicates. */
  readonly by: { readonly [Part in NumberPart]?: readonly number[] } & { readonly BYDAY?: readonly RuleWeekday[] };
}

export const MAX_RULE_LENGTH = 4000;
const MAX_INTEGER = 2 ** 31 - 1;
const PART_NAMES = ["FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", ...Object.keys(NUMBER_PARTS)];

export function parseRuleText(input: string): Rule {
  if (input.length > MAX_RULE_LENGTH) throw new RuleSyntaxError(`it is longer than ${MAX_RULE_LENGTH} characters`);
  const parts = splitParts(input);
  const parsePart = <T>(name: string, parse: (value: string, name: string) => T): T | undefined =>
    parts.has(name) ? parse(parts.get(name) as string, name) : undefined;
  const parsePositive = (value: string, name: string): number => parseInteger(value, name, 1, MAX_INTEGER);
  const frequency = FREQUENCIES.find((name) => name === parts.get("FREQ"));
  if (!frequency) {
    throw new RuleSyntaxError(`FREQ must be ${formatList(FREQUENCIES, "or")}; received ${parts.get("FREQ") ?? "none"}`);
  }
  const by: Mutable<Rule["by"]> = {};
  for (const [name, { min, max }] of Object.entries(NUMBER_PARTS)) {
    const values = parsePart(name, (list) => list.split(",").map((item) => parseInteger(item, name, min, max)));
    if (values) by[name as NumberPart] = [...new Set(values)].sort((a, b) => a - b);
  }
  const weekdays = parsePart("BYDAY", (list) => [...new Set(list.split(","))].map(parseRuleWeekday));
  if (weekdays) by.BYDAY = weekdays;
  const rule = {
    text: Array.from(parts, ([name, value]) => `${name}=${value}`).join(";"),
    frequency,
    interval: parsePart("INTERVAL", parsePositive) ?? 1,
    count: parsePart("COUNT", parsePositive),
    until: parsePart("UNTIL", parseRuleTime),
    weekStart: parsePart("WKST", parseWeekdayCode) ?? 1,
    by,
  };
  const conflict = findConflict(rule);
  if (conflict) throw new RuleSyntaxError(conflict);
  return rule;
}

function splitParts(input: string): Map<string, string> {
  const parts = new Map<string, string>();
  for (const part of input.toUpperCase().split(";")) {
    if (part.trim() === "") continue;
    const [, name, value = ""] = /^([\w-]+) *=(.*)$/.exec(part.trim()) ?? [];
    if (name === undefined) throw new RuleSyntaxError(`"${part.trim()}" is not a part such as FREQ=DAILY`);
    if (name === "RSCALE" || name === "SKIP") {
      throw new RuleSyntaxError(`${name}=${value} (RFC 7529) is not supported. List the dates instead`);
    }
    if (!PART_NAMES.includes(name)) throw new RuleSyntaxError(`${name} is not one of ${formatList(PART_NAMES)}`);
    if (parts.has(name)) throw new RuleSyntaxError(`${name} appears twice. Keep one`);
    parts.set(name, value.trim().replaceAll(/ *, */g, ","));
  }
  return parts;
}

/** A range that includes negative values counts from both ends, so it has no 0. */
function parseInteger(text: string, name: string, min: number, max: number): number {
  const value = /^[+-]?\d+$/.test(text) ? Number(text) + 0 : Number.NaN;
  if (value >= min && value <= max && (value !== 0 || min === 0)) return value;
  const range = min < 0 ? `1 to ${max} or -1 to ${min}` : `${min} to ${max}`;
  throw new RuleSyntaxError(`${name} must be an integer from ${range}; received "${text}"`);
}

function parseWeekdayCode(code: string, name: string): number {
  const weekday = WEEKDAY_CODES.indexOf(code);
  if (weekday >= 0) return weekday;
  throw new RuleSyntaxError(`a weekday in ${name} must be ${formatList(WEEKDAY_CODES, "or")}; received "${code}"`);
}

function parseRuleWeekday(item: string): RuleWeekday {
  const [, ordinal, code = ""] = /^([+-]?\d+)?(.*)$/.exec(item) ?? [];
  return {
    weekday: parseWeekdayCode(code, "BYDAY"),
    ordinal: ordinal === undefined ? 0 : parseInteger(ordinal, "an ordinal in BYDAY", -53, 53),
  };
}

export function parseRuleTime(text: string, name: string): RuleTime {
  const match = /^(\d{4})-?(\d\d)-?(\d\d)(?:T([01]\d|2[0-3]):?([0-5]\d):?([0-5]\d)(Z)?)?$/i.exec(text);
  const [year = 0, month = 0, day = 0, hour, minute, second] = match?.slice(1, 7).map(Number) ?? [];
  if (!match || getDateError({ year, month, day })) {
    throw new RuleSyntaxError(`${name} must be a valid date such as 20301225 or 20301225T090000Z; received "${text}"`);
  }
  const time = (hour || 0) * HOUR + (minute || 0) * MINUTE + (second || 0) * SECOND;
  return { wallTime: toEpochDay(year, month, day) * DAY + time, form: match[7] ? "utc" : match[4] ? "local" : "date" };
}

/** Returns the first combination of parts that RFC 5545 forbids. */
function findConflict({ frequency, count, until, by }: Rule): string | undefined {
  const describeMisplaced = (part: string, remedy: string) => `${part} is not valid with FREQ=${frequency}. ${remedy}`;
  if (count !== undefined && until) return "it has both COUNT and UNTIL. Keep one";
  if (by.BYWEEKNO && frequency !== "YEARLY") return describeMisplaced("BYWEEKNO", "It needs FREQ=YEARLY");
  if (by.BYYEARDAY && ["MONTHLY", "WEEKLY", "DAILY"].includes(frequency))
    return describeMisplaced("BYYEARDAY", "It needs FREQ=YEARLY");
  if (by.BYMONTHDAY && frequency === "WEEKLY") return describeMisplaced("BYMONTHDAY", "It needs another frequency");
  if (by.BYDAY?.some(({ ordinal }) => ordinal !== 0)) {
    if (by.BYWEEKNO) return "an ordinal in BYDAY is not valid with BYWEEKNO. Remove one of them";
    if (frequency !== "YEARLY" && frequency !== "MONTHLY")
      return describeMisplaced("an ordinal in BYDAY", "It needs FREQ=MONTHLY or FREQ=YEARLY");
  }
  return by.BYSETPOS && Object.keys(by).length === 1 ? "BYSETPOS needs another BY part to select from" : undefined;
}
