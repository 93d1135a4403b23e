// Gregorian arithmetic without Date objects. A wall time is what a zone's clocks show, counted in milliseconds as if
// it were UTC; an epoch day counts days from 1 January 1970.

export const SECOND = 1000;
export const MINUTE = 60_000;
export const HOUR = 3_600_000;
export const DAY = 86_400_000;
export const MAX_YEAR = 9999;
/** The upper bound of every search, since ISO 8601 needs another form for later years. */
export const MAX_TIME_MS = Date.UTC(MAX_YEAR + 1, 0, 1);

export const WEEKDAY_NAMES = ["Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"];
export const MONTH_NAMES = [
  "January",
  "February",
  "March",
  "April",
  "May",
  "June",
  "July",
  "August",
  "September",
  "October",
  "November",
  "December",
];

export interface CivilDate {
  year: number;
  /** From 1. */
  month: number;
  day: number;
}

// Years are counted from March, which puts the leap day last, in eras of 400 years.
const DAYS_PER_ERA = 146_097;
const DAYS_FROM_MARCH_0000_TO_EPOCH = 719_468;

export function toEpochDay(year: number, month: number, day: number): number {
  const years = month > 2 ? year : year - 1;
  const months = month > 2 ? month - 3 : month + 9;
  const leapDays = (years >> 2) - ((years / 100) | 0) + ((years / 400) | 0);
  return years * 365 + leapDays + (((153 * months + 2) / 5) | 0) + day - 1 - DAYS_FROM_MARCH_0000_TO_EPOCH;
}

export function toCivilDate(epochDay: number): CivilDate {
  const days = (epochDay + DAYS_FROM_MARCH_0000_TO_EPOCH) | 0;
  const era = (days / DAYS_PER_ERA) | 0;
  const dayOfEra = days - era * DAYS_PER_ERA;
  const years =
    ((dayOfEra - ((dayOfEra / 1460) | 0) + ((dayOfEra / 36_524) | 0) - ((dayOfEra / 146_096) | 0)) / 365) | 0;
  const dayOfYear = dayOfEra - (365 * years + (years >> 2) - ((years / 100) | 0));
  const months = ((5 * dayOfYear + 2) / 153) | 0;
  return {
    year: era * 400 + years + (months < 10 ? 0 : 1),
    month: months < 10 ? months + 3 : months - 9,
    day: dayOfYear - (((153 * months + 2) / 5) | 0) + 1,
  };
}

export function getDaysInMonth(year: number, month: number): number {
  if (month === 2) return year % 4 === 0 && (year % 100 !== 0 || year % 400 === 0) ? 29 : 28;
  return 30 + ((month + (month >> 3)) & 1);
}

export const getEpochDay = (wallTime: number): number => Math.floor(wallTime / DAY) | 0;

/** Sunday is 0. */
export const getWeekday = (epochDay: number): number => ((epochDay % 7) + 11) % 7;

/** Returns the index of the name that starts with `text` (three letters or more, in any case), or -1. */
export function findNameIndex(names: readonly string[], text: string): number {
  const prefix = text.toLowerCase();
  return prefix.length < 3 ? -1 : names.findIndex((name) => name.toLowerCase().startsWith(prefix));
}

export const padTwoDigits = (value: number): string => String(value).padStart(2, "0");
