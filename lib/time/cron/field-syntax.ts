// Validates one field of a cron expression and expands it with croner. croner accepts some typos and rejects some of
// Quartz's forms (full names, wrapping ranges), so it receives only validated, numeric items.
import { CronPattern } from "croner";
import { findNameIndex, MAX_YEAR, MONTH_NAMES, WEEKDAY_NAMES } from "../zone/civil.ts";

export type Dialect = "quartz" | "unix";

/** Its message is a clause that follows "Invalid cron expression: ". */
export class CronSyntaxError extends Error {}

export interface Field {
  readonly name: string;
  readonly dialect: Dialect;
  /** The index among croner's seven fields. */
  readonly index: number;
  readonly min: number;
  /** The last value before the field wraps around. */
  readonly max: number;
  readonly names?: readonly string[];
}

const WEEKDAY_INDEX = 5;
const YEAR_INDEX = 6;

export function getFields(dialect: Dialect) {
  const sunday = dialect === "unix" ? 0 : 1;
  return {
    second: { name: "second", dialect, index: 0, min: 0, max: 59 },
    minute: { name: "minute", dialect, index: 1, min: 0, max: 59 },
    hour: { name: "hour", dialect, index: 2, min: 0, max: 23 },
    day: { name: "day of month", dialect, index: 3, min: 1, max: 31 },
    month: { name: "month", dialect, index: 4, min: 1, max: 12, names: MONTH_NAMES },
    weekday: {
      name: "day of week",
      dialect,
      index: WEEKDAY_INDEX,
      min: sunday,
      max: sunday + 6,
      names: WEEKDAY_NAMES,
    },
    year: { name: "year", dialect, index: YEAR_INDEX, min: 1970, max: MAX_YEAR },
  } satisfies Record<string, Field>;
}

/** Returns croner's pattern for an expression whose `field` is `items`, which must be normalized. */
export function expandField(field: Field, items: readonly string[]): CronPattern {
  const parts = ["0", "0", "0", "*", "*", "*", "*"].with(field.index, items.join(","));
  return new CronPattern(parts.join(" "), undefined, {
    mode: "6-or-7-parts",
    alternativeWeekdays: field.dialect === "quartz",
  });
}

const ITEM_PATTERN = /^(?:\*|(?<from>\d+|[A-Z]+)(?:-(?<to>\d+|[A-Z]+))?|(?=\/))(?:\/(?<step>\d+))?$/;

/** Converts a value or a range, with an optional step, to the numeric form that croner accepts. */
export function normalizeItem(field: Field, item: string): string {
  const parts = ITEM_PATTERN.exec(item)?.groups;
  if (!parts) throw new CronSyntaxError(describeInvalidItem(field, item));
  const from = parts.from === undefined ? field.min : parseFieldValue(field, parts.from);
  const isOpenEnded = parts.from === undefined || parts.step !== undefined;
  const to =
    parts.to === undefined ? (isOpenEnded ? Math.max(from, field.max) : from) : parseFieldValue(field, parts.to);
  if (field.dialect === "quartz" && parts.from && parts.to && isNumber(parts.from) !== isNumber(parts.to)) {
    throw new CronSyntaxError(
      `the ${field.name} range "${item}" mixes a name and a number. Use two names or two numbers`,
    );
  }
  const step = validateStep(field, Number(parts.step ?? 1));
  if (from <= to) return `${from}-${to}/${step}`;
  if (field.index === YEAR_INDEX) throw new CronSyntaxError(`the year range "${item}" ends before it starts`);
  const size = field.max - field.min + 1;
  const values: number[] = [];
  for (let value = from; value <= to + size; value += step) values.push(value > field.max ? value - size : value);
  return values.join(",");
}

const isNumber = (text: string): boolean => /^\d/.test(text);

export function parseFieldValue(field: Field, text: string): number {
  if (!isNumber(text)) {
    const index = findNameIndex(field.names ?? [], text);
    if (index < 0) throw new CronSyntaxError(describeInvalidItem(field, text));
    return index + field.min;
  }
  // Unix has two numbers for Sunday.
  const max = field.index === WEEKDAY_INDEX ? 7 : field.max;
  const value = Number(text);
  if (value >= field.min && value <= max) return value;
  const sunday = field.dialect === "quartz" ? " (with six or seven fields, Sunday is 1)" : " (Sunday is 0 or 7)";
  const hint = field.index === WEEKDAY_INDEX ? sunday : "";
  throw new CronSyntaxError(`the ${field.name} must be from ${field.min} to ${max}${hint}; received ${text}`);
}

function validateStep(field: Field, step: number): number {
  // Crontabs often use */60 for "on the hour", which Quartz rejects.
  const max = field.dialect === "unix" ? field.max - field.min + 1 : field.max;
  if (step >= 1 && step <= max) return step;
  const hint = step > max ? `. A step restarts with each cycle of its field: for a longer interval use "every"` : "";
  throw new CronSyntaxError(`the ${field.name} step must be from 1 to ${max}; received ${step}${hint}`);
}

function describeInvalidItem({ name, names }: Field, item: string): string {
  if (item === "") return `the ${name} list has an empty item. Remove the extra comma, or the space beside it`;
  const messagePrefix = `"${item}" is not valid in the ${name} field`;
  if (item.includes("?"))
    return `${messagePrefix}: ? must be the whole field, and only the day of month or the day of week`;
  if (item.includes("#")) return `${messagePrefix}: # follows a single day of week, as in FRI#3`;
  if (/^(?:\d*|L)W$|\dW/.test(item)) return `${messagePrefix}: W follows a single day of month, as in 15W`;
  if (/^\d*L(?![A-Z])/.test(item))
    return `${messagePrefix}: L is for the day of month (L, L-3, LW) or the day of week (FRIL)`;
  if (item.includes("/")) return `${messagePrefix}: a step is an integer after the slash, as in */5`;
  if (item.includes("-")) return `${messagePrefix}: a range has a value at each end, as in 1-5`;
  const choices = names
    ? `, a name from ${names[0]?.slice(0, 3).toUpperCase()} to ${names.at(-1)?.slice(0, 3).toUpperCase()}`
    : "";
  return `${messagePrefix}. Use *, a number${choices}, a range, a step or a list`;
}
