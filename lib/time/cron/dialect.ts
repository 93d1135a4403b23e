// Splits a cron expression into fields and determines its dialect. An ambiguous expression is rejected.

import { isDeepStrictEqual } from "node:util";
import { formatList } from "../../common/format.ts";
import { WEEKDAY_CODES } from "../rrule/syntax.ts";
import { WEEKDAY_NAMES } from "../zone/civil.ts";
import { CronSyntaxError, type Dialect } from "./field-syntax.ts";
import { type DayTable, FIELD_COMPILERS, getMatchingDays, getMatchingWeekdays } from "./fields.ts";

/** Fields are in upper case, with `*` for `?` and for omitted fields. */
export interface CronFields {
  readonly text: string;
  /** Determines how weekdays are numbered. */
  readonly dialect: Dialect;
  readonly hasSeconds: boolean;
  readonly second: string;
  readonly minute: string;
  readonly hour: string;
  readonly day: string;
  readonly month: string;
  readonly weekday: string;
  readonly year: string;
  /** A day matches if either day field does, rather than both. */
  readonly eitherDay: boolean;
}

export const MAX_EXPRESSION_LENGTH = 2000;
const MACROS = new Map([
  ["@yearly", "0 0 1 1 *"],
  ["@annually", "0 0 1 1 *"],
  ["@monthly", "0 0 1 * *"],
  ["@weekly", "0 0 * * 0"],
  ["@daily", "0 0 * * *"],
  ["@midnight", "0 0 * * *"],
  ["@hourly", "0 * * * *"],
]);

export function splitCron(expression: string): CronFields {
  if (typeof expression !== "string") throw new CronSyntaxError('it must be a string, such as "0 0 2 * * ?"');
  if (expression.length > MAX_EXPRESSION_LENGTH)
    throw new CronSyntaxError(`it is longer than ${MAX_EXPRESSION_LENGTH} characters`);
  const input = expression.trim();
  if (input.startsWith("@")) return splitMacro(input.toLowerCase());
  if (/^(?:(?:CRON_)?TZ=|(?:cron|rate) ?\()/i.test(input)) {
    throw new CronSyntaxError(
      "a zone prefix, cron(…) and rate(…) are valid only once, around a trigger's expression. Write only the fields",
    );
  }
  const parts = input.toUpperCase().split(/\s+/);
  if (parts.length < 5 || parts.length > 7) {
    throw new CronSyntaxError(
      `it needs 5 fields (minute, hour, day of month, month, day of week) or 6 or 7 (second first, year last), and has ${input === "" ? 0 : parts.length}`,
    );
  }
  const hasSeconds = parts.length > 5;
  const [second = "", minute = "", hour = "", rawDay = "", month = "", rawWeekday = "", year = "*"] = hasSeconds
    ? parts
    : ["0", ...parts];
  const day = rawDay === "?" ? "*" : rawDay;
  const weekday = rawWeekday === "?" ? "*" : rawWeekday;
  if (rawDay === "?" && rawWeekday === "?")
    throw new CronSyntaxError("only one of the two day fields can be ?. Put * in the other");
  if (hasSeconds && day !== "*" && weekday !== "*")
    throw createBothDaysError({ second, minute, hour, day, month, weekday, year });
  const isNumberingAmbiguous = parts.length === 6 && rawDay !== "?" && /(?:^|,)\d/.test(weekday);
  const dialect = isNumberingAmbiguous ? chooseWeekdayDialect(weekday) : hasSeconds ? "quartz" : "unix";
  const eitherDay = matchesEitherDay(day, weekday);
  return { text: parts.join(" "), dialect, hasSeconds, second, minute, hour, day, month, weekday, year, eitherDay };
}

// Vixie cron looks only at the first character, so */2 with a weekday means both.
export const matchesEitherDay = (day: string, weekday: string): boolean =>
  !day.startsWith("*") && !weekday.startsWith("*");

function splitMacro(text: string): CronFields {
  const expansion = MACROS.get(text);
  if (expansion) return { ...splitCron(expansion), text };
  if (text.startsWith("@every")) throw new CronSyntaxError('for a fixed interval use "every" instead of "cron"');
  throw new CronSyntaxError(`the supported macros are ${formatList([...MACROS.keys()])}`);
}

/** Six fields without `?` may come from Quartz, where Sunday is 1, or from a library where it is 0. */
function chooseWeekdayDialect(weekday: string): Dialect {
  const unixTable = FIELD_COMPILERS.unix.weekdays(weekday);
  // Quartz has no day 0.
  if (/(?:^|[,-])0+(?!\d)/.test(weekday)) return "unix";
  const quartzTable = FIELD_COMPILERS.quartz.weekdays(weekday);
  if (isDeepStrictEqual(unixTable, quartzTable)) return "quartz";
  const formatWeekdays = (table: DayTable): string =>
    formatList(getMatchingWeekdays(table).map((day) => WEEKDAY_NAMES[day] as string));
  throw new CronSyntaxError(
    `the day of week "${weekday}" is ambiguous with six fields. It means ${formatWeekdays(quartzTable)} in Quartz, where Sunday is 1, ` +
      `but ${formatWeekdays(unixTable)} in libraries where Sunday is 0. Write names such as MON-FRI, or put ? in the day of month for Quartz's numbering`,
  );
}

type FieldTexts = Pick<CronFields, "second" | "minute" | "hour" | "day" | "month" | "weekday" | "year">;

function createBothDaysError(fields: FieldTexts): CronSyntaxError {
  const rule = formatEquivalentRule(fields);
  return new CronSyntaxError(
    "it specifies both a day of month and a day of week, which some libraries read as both and others as either. " +
      `For days that match both, as in Spring, use ${rule ? `rrule: "${rule}"` : "rrule with BYMONTHDAY and BYDAY"}. ` +
      "For days that match either, use two triggers, each with ? in one of those fields",
  );
}

/** Returns the recurrence rule for days that match both day fields, unless a field has no exact equivalent. */
function formatEquivalentRule({ second, minute, hour, day, month, weekday, year }: FieldTexts): string | undefined {
  if (year !== "*" || /[LW]/.test(day) || /[\dL]/.test(weekday)) return undefined;
  const compile = FIELD_COMPILERS.quartz;
  const parts = {
    FREQ: ["DAILY"],
    BYMONTH: month === "*" ? [] : compile.months(month).values(),
    BYMONTHDAY: getMatchingDays(compile.days(day)),
    BYDAY: getMatchingWeekdays(compile.weekdays(weekday)).map((index) => WEEKDAY_CODES[index]),
    BYHOUR: compile.hours(hour).values(),
    BYMINUTE: compile.minutes(minute).values(),
    BYSECOND: compile.seconds(second).values(),
  };
  return Object.entries(parts)
    .flatMap(([name, values]) => (values.length > 0 ? `${name}=${values}` : []))
    .join(";");
}
