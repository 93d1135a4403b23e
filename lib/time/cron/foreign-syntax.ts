// Rewrites the forms of other schedulers: a CRON_TZ prefix, AWS's cron(…) and rate(…), and Jenkins's H.
import { hash } from "node:crypto";
import { DAY, HOUR, MINUTE } from "../zone/civil.ts";
import { WEEKDAYS } from "../zone/wall-time.ts";
import { MAX_EXPRESSION_LENGTH } from "./dialect.ts";
import { CronSyntaxError, type Field, getFields, parseFieldValue } from "./field-syntax.ts";

/** Has either `cron` or `every`. */
export interface RewrittenCron {
  readonly cron?: string;
  readonly every?: number;
  /** The zone that the expression names. */
  readonly timeZone?: string | undefined;
  /** The zone to use if neither the expression nor the trigger names one. */
  readonly defaultZone?: string;
}

const RATE_UNITS_MS: Record<string, number> = { minute: MINUTE, hour: HOUR, day: DAY };
const MAX_RATE_VALUE = 300_000;
const HASH_ITEM_PATTERN = /^H(?:\((\w+)-(\w+)\))?(?:\/(\d+))?$/;
/** Every month has this day. */
const MAX_HASHED_DAY = 28;

/** `getHashKey` returns the string that determines the value of each H. */
export function rewriteCron(expression: string, getHashKey: () => string): RewrittenCron {
  const isPlain =
    typeof expression !== "string" || expression.length > MAX_EXPRESSION_LENGTH || !/[=(H]/i.test(expression);
  if (isPlain) return { cron: expression };
  const [, timeZone, rest = ""] = /^(?:(?:CRON_)?TZ=["']?([^\s"']*)["']?\s+)?(.*)$/is.exec(expression.trim()) ?? [];
  const [, wrapper, body = ""] = /^(cron|rate) ?\((.*)\)$/is.exec(rest) ?? [];
  if (wrapper === undefined) return { cron: resolveHashes(rest, getHashKey), timeZone };
  if (wrapper.toLowerCase() === "rate") return { every: parseRate(body.trim()), timeZone };
  const fieldCount = body.trim().split(/\s+/).length;
  if (fieldCount !== 6) {
    throw new CronSyntaxError(
      `AWS's cron(…) needs 6 fields (minute, hour, day of month, month, day of week, year), and has ${fieldCount}`,
    );
  }
  return { cron: `0 ${body}`, timeZone, defaultZone: "UTC" };
}

function parseRate(text: string): number {
  const [, value, unit = ""] = /^(\d+)\s+(minute|hour|day)s?$/.exec(text.toLowerCase()) ?? [];
  if (Number(value) >= 1 && Number(value) <= MAX_RATE_VALUE) return Number(value) * (RATE_UNITS_MS[unit] as number);
  throw new CronSyntaxError(
    `rate(…) needs an integer from 1 to ${MAX_RATE_VALUE} and minutes, hours or days, as in rate(5 minutes)`,
  );
}

function resolveHashes(expression: string, getHashKey: () => string): string {
  const parts = expression.toUpperCase().split(/\s+/);
  if (parts.length < 5 || !parts.some((part) => /(?:^|,)H/.test(part))) return expression;
  const isUnix = parts.length === 5;
  const fields = Object.values(getFields(isUnix ? "unix" : "quartz")).slice(isUnix ? 1 : 0, -1);
  if (isUnix && [parts[2], parts[4]].every((part) => !/^[*?]/.test(part as string))) {
    throw new CronSyntaxError(
      "it has H and both day fields. Jenkins requires both to match, but cron either. For both use rrule with BYMONTHDAY and BYDAY; for either use a trigger for each field",
    );
  }
  const digest = hash("sha256", getHashKey(), "buffer");
  const resolvePart = (part: string, field: Field | undefined): string =>
    field ? part.replaceAll(/[^,]+/g, (item) => resolveHash(item, field, digest.readUInt32BE(field.index * 4))) : part;
  return parts.map((part, index) => resolvePart(part, fields[index])).join(" ");
}

function resolveHash(item: string, field: Field, hashValue: number): string {
  const match = HASH_ITEM_PATTERN.exec(item);
  if (!match) {
    if (!/^H\b/.test(item)) return item;
    throw new CronSyntaxError(`"${item}" is not valid in the ${field.name} field. Use H, H/15, H(0-29) or H(0-29)/10`);
  }
  const [, from, to, step] = match;
  const min = from === undefined ? field.min : parseFieldValue(field, from);
  const defaultMax = field.name === "day of month" ? MAX_HASHED_DAY : field.max;
  const max = to === undefined ? defaultMax : parseFieldValue(field, to);
  if (max < min) throw new CronSyntaxError(`the range in "${item}" ends before it starts`);
  const size = max - min + 1;
  if (step !== undefined && (Number(step) < 1 || Number(step) > size))
    throw new CronSyntaxError(`the step in "${item}" must be from 1 to ${size}`);
  const value = min + (hashValue % Number(step ?? size));
  if (step !== undefined && Number(step) < size) return `${value}-${max}/${step}`;
  // A name has the same meaning in every dialect.
  const isAnyWeekday = field.name === "day of week" && !/^\d/.test(from ?? "");
  return isAnyWeekday ? (WEEKDAYS[value - field.min] as string) : String(value);
}
