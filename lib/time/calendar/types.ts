import type { TemporalValue } from "../zone/temporal.ts";
import type { TimeOfDay, Weekday } from "../zone/wall-time.ts";

interface Layer<Base> {
  /** Defaults to the zone of the trigger that uses the calendar. */
  readonly timeZone?: string;
  readonly description?: string;
  /** Its exclusions apply too. */
  readonly base?: Base;
}

type Rule<Day, DayOfYear = string, Holiday = string, Time = string> =
  /** Weekdays by name: `["SAT", "SUN"]`. */
  | { readonly type: "weekly"; readonly exclude: readonly Day[] }
  /** Days of every month: `[1, 15]`. */
  | { readonly type: "monthly"; readonly exclude: readonly number[] }
  /** Days of every year, month first: `["12-25"]`. */
  | { readonly type: "annual"; readonly exclude: readonly DayOfYear[] }
  /** Dates: `["2027-05-01"]`. */
  | { readonly type: "holiday"; readonly exclude: readonly Holiday[] }
  /** Each whole second that the expression matches, or each whole minute if it has five fields. */
  | { readonly type: "cron"; readonly exclude: string }
  /** A range of each day, both ends included, which may cross midnight. `invert` excludes the rest of the day instead. */
  | { readonly type: "daily"; readonly from: Time; readonly to: Time; readonly invert?: boolean };

/** Times at which the triggers that use it do not fire. */
export type CalendarInput = Rule<
  string,
  string | TemporalValue<"PlainMonthDay">,
  string | TemporalValue<"PlainDate">,
  TimeOfDay
> &
  Layer<CalendarInput>;

export type CalendarRule = Rule<Weekday>;

/** The stored form, with normalized days and times, and sorted lists. */
export type Calendar = CalendarRule & Layer<Calendar>;
