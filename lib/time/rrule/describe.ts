import { formatList, formatOrdinal, pluralize } from "../../common/format.ts";
import { MONTH_NAMES, padTwoDigits, WEEKDAY_NAMES } from "../zone/civil.ts";
import { getRule } from "./rrule.ts";
import { FREQUENCIES, type Rule } from "./syntax.ts";

const UNIT_NAMES = ["year", "month", "week", "day", "hour", "minute", "second"];
const MAX_LISTED_TIMES = 12;

/** Describes a valid rule in English. `hasStart` is whether `startAt` supplies the omitted fields of the time of day. */
export function describeRule(text: string, hasStart: boolean): string {
  const rule = getRule(text);
  const { frequency, interval, count, until, weekStart, by } = rule;
  const unit = UNIT_NAMES[FREQUENCIES.indexOf(frequency)] as string;
  const formatPositions = (values: readonly number[], noun: string) =>
    `the ${formatList(values.map(formatPosition))} ${noun}`;
  const ordinalScope = frequency === "MONTHLY" || by.BYMONTH ? "month" : "year";
  const weekdays = by.BYDAY?.map(({ weekday, ordinal }) =>
    ordinal === 0
      ? `${WEEKDAY_NAMES[weekday]}`
      : formatPositions([ordinal], `${WEEKDAY_NAMES[weekday]} of the ${ordinalScope}`),
  );
  const dayConditions = [
    by.BYYEARDAY && formatPositions(by.BYYEARDAY, "day of the year"),
    by.BYMONTHDAY && formatPositions(by.BYMONTHDAY, "day of the month"),
    weekdays && formatList(weekdays),
  ].filter(Boolean);
  const untilText = until && new Date(until.wallTime).toISOString().slice(0, until.form === "date" ? 10 : 19);
  return [
    `Every ${interval === 1 ? unit : pluralize(interval, unit)}`,
    by.BYMONTH && `in ${formatList(by.BYMONTH.map((month) => MONTH_NAMES[month - 1] as string))}`,
    by.BYWEEKNO && `in ${formatPositions(by.BYWEEKNO, "week")}`,
    dayConditions.length > 0 && `on ${dayConditions.join(", but only on ")}`,
    describeTimes(rule, hasStart),
    by.BYSETPOS && `keeping ${formatPositions(by.BYSETPOS, `of those in each ${unit}`)}`,
    weekStart !== 1 && `with weeks that start on ${WEEKDAY_NAMES[weekStart]}`,
    count !== undefined && `${pluralize(count, "time")} in all`,
    untilText && `until ${untilText.replace("T", " ")}${until.form === "utc" ? " UTC" : ""}`,
  ]
    .filter(Boolean)
    .join(", ");
}

function formatPosition(position: number): string {
  if (position > 0) return formatOrdinal(position);
  return position === -1 ? "last" : `${formatOrdinal(-position)}-to-last`;
}

function describeTimes({ frequency, by }: Rule, hasStart: boolean): string {
  const fields = { hour: by.BYHOUR, minute: by.BYMINUTE, second: by.BYSECOND };
  const isDailyOrLonger = FREQUENCIES.indexOf(frequency) <= FREQUENCIES.indexOf("DAILY");
  const fallback = hasStart ? undefined : [0];
  const { hour = fallback, minute = fallback, second } = fields;
  if (isDailyOrLonger && hour && minute && !second?.some(Boolean) && hour.length * minute.length <= MAX_LISTED_TIMES) {
    return `at ${formatList(hour.flatMap((each) => minute.map((value) => `${padTwoDigits(each)}:${padTwoDigits(value)}`)))}`;
  }
  const parts = Object.entries(fields).flatMap(([name, values]) =>
    values ? `at ${name}${values.length > 1 ? "s" : ""} ${formatList(values)}` : [],
  );
  return parts.length === 0 && isDailyOrLonger ? "at the time of day it starts" : parts.join(", ");
}
