// Converts the time fields of a crontab entry to a cron expression with the same meaning.
import { crc32 } from "node:zlib";
import { parseCron } from "../../time/cron/cron.ts";
import { type Field, getFields, parseFieldValue } from "../../time/cron/field-syntax.ts";
import { FIELD_COMPILERS, getMatchingWeekdays } from "../../time/cron/fields.ts";
import { WEEKDAYS } from "../../time/zone/wall-time.ts";
import { rewriteLargeSteps } from "../large-steps.ts";
import { createConfigError, type Origin, validateAt } from "../source.ts";
import type { Warnings } from "../warnings.ts";

export type CronSchedule = { readonly cron: string } | "reboot" | "never";

export interface EntryContext {
  readonly line: string;
  readonly origin: Origin;
  readonly warnings: Warnings;
  /** Whether any entry of the file has more than five time fields. */
  readonly isSupercronic: boolean;
}

const { minute, hour, day, month, weekday } = getFields("unix");
const UNIX_FIELDS: readonly Field[] = [minute, hour, day, month, weekday];
const ENTRY_PATTERN = /^-?(@\S+|(?:\S+\s+){4}\S+)\s+(.+)$/s;
const WEEKDAY_NAME_SYNTAX = "(?:sun|mon|tue|wed|thu|fri|sat)(?:day|sday|nesday|rsday|urday)?";
const WEEKDAY_FIELD_SYNTAX = `(?:[*?]|[0-7]L?|${WEEKDAY_NAME_SYNTAX})(?:[-,/#](?:\\d+L?|${WEEKDAY_NAME_SYNTAX}))*`;
const YEAR_FIELD_SYNTAX = String.raw`(?:\*|(?:19|20)\d\d)(?:[-,/]\d+)*`;
/** Matches the sixth and seventh field at the start of what cron would take for the command. */
const EXTRA_FIELDS_PATTERN = new RegExp(
  String.raw`^(${WEEKDAY_FIELD_SYNTAX}\s+${YEAR_FIELD_SYNTAX}|${YEAR_FIELD_SYNTAX}|${WEEKDAY_FIELD_SYNTAX})\s+(.+)$`,
  "is",
);

/** Splits an entry into its time fields, or its macro, and the rest. */
export function splitEntry(line: string): { fields: string[]; rest: string } | undefined {
  const [, expression, rest = ""] = ENTRY_PATTERN.exec(line.trimEnd()) ?? [];
  if (expression === undefined) return undefined;
  const [, extraFields, command = ""] = (!expression.startsWith("@") && EXTRA_FIELDS_PATTERN.exec(rest)) || [];
  // A lone name, such as mon, is more likely a user or a program than a field.
  if (extraFields === undefined || /^[a-z]+$/.test(extraFields)) return { fields: expression.split(/\s+/), rest };
  return { fields: `${expression} ${extraFields}`.split(/\s+/), rest: command };
}

export function parseEntrySchedule(fields: readonly string[], context: EntryContext): CronSchedule {
  const { origin, warnings } = context;
  if (fields[0]?.toLowerCase() === "@reboot") return "reboot";
  const cron = fields.length > 5 ? convertSupercronicFields(fields, context) : convertUnixFields(fields, context);
  if (validateAt(origin, () => parseCron(cron)).hasValidDate) return { cron };
  // A date such as 30 February is a common way to disable an entry.
  warnings.add(origin, `"${cron}" matches no date, so this job has no trigger.`);
  return "never";
}

function convertUnixFields(fields: readonly string[], { line, origin, warnings, isSupercronic }: EntryContext): string {
  if (fields.length === 1) return fields.join();
  let resolved = UNIX_FIELDS.map((field, index) => resolveRandomRange(fields[index] as string, field, line));
  if (fields.some((text) => text.includes("~")))
    warnings.add(origin, `The random time "${fields.join(" ")}" is resolved once, to "${resolved.join(" ")}".`);
  // Unlike cron, Supercronic lets either day field match even if one begins with a * and a step.
  if (isSupercronic && isRestricted(resolved[2]) && isRestricted(resolved[4]))
    resolved = resolved.map((text, index) => text.replace(/^\*/, { 2: "1-31", 4: "0-6" }[index] ?? "*"));
  const cron = rewriteLargeSteps(resolved, origin, warnings);
  validateAt(origin, () => parseCron(cron));
  for (const range of findBackwardRanges(cron)) {
    warnings.add(
      origin,
      `The range ${range} runs backwards. Citrine wraps it around, but some crons ignore or reject it, so this job may start to run at new times.`,
    );
  }
  return cron;
}

const isRestricted = (text: string | undefined): boolean => text !== "*" && text !== "?";

function findBackwardRanges(cron: string): string[] {
  return cron.split(" ").flatMap((text, index) => {
    const parseValue = (value = "") => parseFieldValue(UNIX_FIELDS[index] as Field, value.toUpperCase());
    return [...text.matchAll(/(?<=^|,)(?!L-)(\w+)-(\w+)/gi)]
      .filter(([, from, to]) => parseValue(from) > parseValue(to))
      .map(([range]) => range);
  });
}

/** Supercronic's six fields are cron's and a year. Its seven fields also have the second, first. */
function convertSupercronicFields(fields: readonly string[], context: EntryContext): string {
  const { origin, warnings } = context;
  const expression = fields.join(" ");
  const [second = "", ...unixFields] = fields.length === 6 ? ["0", ...fields] : fields;
  const year = unixFields.pop() as string;
  if (!new RegExp(`^${YEAR_FIELD_SYNTAX}$`).test(year)) {
    throw createConfigError(
      origin(),
      `"${expression}" has six fields, but the last is not a year. If the first is the second, add * as a seventh field, and write Sunday as 0 or SUN.`,
    );
  }
  if (fields.length === 6 && year.startsWith("*")) {
    warnings.add(
      origin,
      `"${expression}" is read as in Supercronic, with the minute first and the year last. If the first field is the second, add * as a seventh field.`,
    );
  }
  const cron = convertUnixFields(unixFields, context);
  if (/^00?$/.test(second) && year === "*") return cron;
  const [minutes = "", hours = "", days = "", months = "", weekdays = ""] = cron.split(" ");
  if (isRestricted(days) && isRestricted(weekdays)) {
    throw createConfigError(
      origin(),
      `"${expression}" has a day of month and a day of week, which cannot be combined with a second or a year. Write one line for each.`,
    );
  }
  const dayFields = isRestricted(weekdays)
    ? ["?", months, toWeekdayNames(weekdays)]
    : [isRestricted(days) ? days : "*", months, "?"];
  return rewriteLargeSteps([second, minutes, hours, ...dayFields, ...(year === "*" ? [] : [year])], origin, warnings);
}

/** With six or seven fields, Citrine numbers the weekdays as Quartz does, from 1. */
function toWeekdayNames(text: string): string {
  const names = text.split(",").flatMap((item) => {
    const suffix = /(L|#\d)$/i.exec(item.slice(1))?.[0] ?? "";
    return getMatchingWeekdays(FIELD_COMPILERS.unix.weekdays(item.toUpperCase())).map(
      (index) => WEEKDAYS[index] + suffix,
    );
  });
  return names.join(",");
}

/** Replaces cronie's `6~15` with one value from that range, derived from `line` so that imports are repeatable. */
function resolveRandomRange(text: string, { min, max }: Field, line: string): string {
  return text.replace(/(?<!\d)(\d*)~(\d*)(?:\/(\d+))?/g, (match, from: string, to: string, step?: string) => {
    const [low, high] = [Number(from || min), Number(to || max)];
    if (high < low || Number(step) === 0) return match;
    const value = low + (crc32(`${max} ${line}`) % Math.min(high - low + 1, Number(step ?? 60)));
    return step === undefined ? String(value) : `${value}-${high}/${step}`;
  });
}
