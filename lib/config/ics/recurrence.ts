// Expands the recurrence rules (RRULE and EXRULE) of an all-day iCalendar event.
import { Expansion } from "../../time/rrule/expansion.ts";
import { FREQUENCIES, parseRuleText, type Rule, RuleSyntaxError, type RuleTime } from "../../time/rrule/syntax.ts";
import { DAY, getEpochDay, toEpochDay } from "../../time/zone/civil.ts";

/** A constant, so that the result does not depend on the current date. */
const MAX_EPOCH_DAY = toEpochDay(2099, 12, 31);

/**
 * Yields the time of each occurrence, in the same form as `start`. `toLocalTime` converts such a time, or UNTIL, to the
 * calendar's wall time.
 */
export function* expandRule(
  name: "RRULE" | "EXRULE",
  text: string,
  start: RuleTime,
  toLocalTime: (time: RuleTime) => number,
): Generator<RuleTime> {
  const rule = parseDayRule(name, text);
  const { until, count = Infinity } = rule;
  const startDay = getEpochDay(start.wallTime);
  const timeOfDay = start.wallTime - startDay * DAY;
  const expansion = new Expansion(rule, start.wallTime);
  // DTSTART is the first occurrence of an RRULE, and counts towards COUNT, even if the rule does not match it.
  let remainingCount = name === "RRULE" && expansion.findNextDay(startDay) !== startDay ? count - 1 : count;
  for (let day = startDay; remainingCount > 0; day++, remainingCount--) {
    day = expansion.findNextDay(day);
    const time = { wallTime: day * DAY + timeOfDay, form: start.form };
    if (day > MAX_EPOCH_DAY) return;
    if (until && (until.form === start.form ? time.wallTime > until.wallTime : toLocalTime(time) > toLocalTime(until)))
      return;
    yield time;
  }
}

/** RFC 5545 requires BYHOUR, BYMINUTE and BYSECOND to be ignored for an all-day event. */
function parseDayRule(name: string, text: string): Rule {
  try {
    const rule = parseRuleText(text);
    if (FREQUENCIES.indexOf(rule.frequency) > FREQUENCIES.indexOf("DAILY")) {
      throw new RuleSyntaxError(`an all-day event needs DAILY, WEEKLY, MONTHLY or YEARLY, not FREQ=${rule.frequency}`);
    }
    return { ...rule, by: { ...rule.by, BYHOUR: undefined, BYMINUTE: undefined, BYSECOND: undefined } };
  } catch (cause) {
    throw cause instanceof RuleSyntaxError ? new Error(`in ${name}, ${cause.message}`, { cause }) : cause;
  }
}
