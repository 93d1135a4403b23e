// Expands a recurrence rule one day at a time, without COUNT or UNTIL. Any day can be computed without the earlier ones.
import { DAY, getEpochDay, getWeekday, MAX_TIME_MS, SECOND, toCivilDate, toEpochDay } from "../zone/civil.ts";
import { type DayFilter, type DayParts, getDayFilter } from "./day-filter.ts";
import type { Frequency, Rule } from "./syntax.ts";
import { getTimeTable, NO_TIMES, SECONDS_PER_DAY, type TimeTable, toSetIndexes } from "./time-table.ts";

const UNIT_SECONDS: Partial<Record<Frequency, number>> = { HOURLY: 3600, MINUTELY: 60, SECONDLY: 1 };
/** The Gregorian calendar, weekdays included, repeats after 400 years. */
const CALENDAR_CYCLE_DAYS = 146_097;
const MAX_EPOCH_DAY = MAX_TIME_MS / DAY - 1;

export const modulo = (value: number, divisor: number): number => ((value % divisor) + divisor) % divisor;
const computeGcd = (a: number, b: number): number => (b === 0 ? a : computeGcd(b, a % b));

/** Numbers the years, months or weeks. */
interface PeriodScale {
  getIndex(day: number): number;
  getFirstDay(index: number): number;
}

function createPeriodScale({ frequency, weekStart }: Rule): PeriodScale | undefined {
  if (frequency === "WEEKLY") {
    const firstDay = weekStart - getWeekday(0);
    return { getIndex: (day) => Math.floor((day - firstDay) / 7), getFirstDay: (index) => firstDay + index * 7 };
  }
  if (frequency !== "YEARLY" && frequency !== "MONTHLY") return undefined;
  const monthCount = frequency === "YEARLY" ? 12 : 1;
  return {
    getIndex(day) {
      const { year, month } = toCivilDate(day);
      return Math.floor((year * 12 + month - 1) / monthCount);
    },
    getFirstDay: (index) => toEpochDay(Math.floor((index * monthCount) / 12), ((index * monthCount) % 12) + 1, 1),
  };
}

/** A rule that names no day takes it from its origin. */
function resolveDayParts({ frequency, weekStart, by }: Rule, originDay: number): DayParts {
  const { BYMONTH, BYWEEKNO, BYYEARDAY, BYMONTHDAY, BYDAY } = by;
  const countsInMonth = frequency === "MONTHLY" || BYMONTH !== undefined;
  const parts = { BYMONTH, BYWEEKNO, BYYEARDAY, BYMONTHDAY, BYDAY, weekStart, countsInMonth };
  if (BYWEEKNO || BYYEARDAY || BYMONTHDAY || BYDAY) return parts;
  const { month, day } = toCivilDate(originDay);
  if (frequency === "YEARLY") return { ...parts, BYMONTH: BYMONTH ?? [month], BYMONTHDAY: [day] };
  if (frequency === "MONTHLY") return { ...parts, BYMONTHDAY: [day] };
  return frequency === "WEEKLY" ? { ...parts, BYDAY: [{ weekday: getWeekday(originDay), ordinal: 0 }] } : parts;
}

export class Expansion {
  readonly #rule: Rule;
  /** Undefined if a period is a day or shorter. */
  readonly #scale: PeriodScale | undefined;
  readonly #unitsPerDay: number;
  /** The index of the origin's period. */
  readonly #originIndex: number;
  readonly #timeTable: TimeTable;
  readonly #dayFilter: DayFilter;
  /** What BYSETPOS selects in the period that was last used. */
  #selection: { periodIndex: number; timesByDay: Map<number, number[]> } | undefined;

  /** `origin` is the wall time of DTSTART. It supplies omitted fields, and INTERVAL counts from its period. */
  constructor(rule: Rule, origin: number) {
    const { by } = rule;
    const originDay = getEpochDay(origin);
    const unitSeconds = UNIT_SECONDS[rule.frequency] ?? SECONDS_PER_DAY;
    const originSecond = Math.floor((origin - originDay * DAY) / SECOND);
    const getDefault = (size: number) => (size < unitSeconds ? [Math.floor(originSecond / size) % 60] : undefined);
    this.#rule = rule;
    this.#scale = createPeriodScale(rule);
    this.#unitsPerDay = SECONDS_PER_DAY / unitSeconds;
    this.#originIndex = this.#scale?.getIndex(originDay) ?? Math.floor(origin / (unitSeconds * SECOND));
    this.#timeTable = getTimeTable({
      unitSeconds,
      step: this.#scale ? 1 : rule.interval,
      hours: by.BYHOUR ?? getDefault(3600),
      minutes: by.BYMINUTE ?? getDefault(60),
      // Epoch time has no leap seconds.
      seconds: by.BYSECOND?.filter((second) => second < 60) ?? getDefault(1),
      positions: this.#scale ? undefined : by.BYSETPOS,
    });
    const parts = resolveDayParts(rule, originDay);
    const reachableWeekdays = this.#findReachableWeekdays().map((weekday) => ({ weekday, ordinal: 0 }));
    const weekdays = parts.BYDAY?.filter(({ weekday }) => reachableWeekdays.some((other) => other.weekday === weekday));
    this.#dayFilter = getDayFilter(
      reachableWeekdays.length === 7 ? parts : { ...parts, BYDAY: weekdays ?? reachableWeekdays },
    );
  }

  /** Returns the first epoch day at or after `from` that has an occurrence, or Infinity. */
  findNextDay(from: number): number {
    if (this.#dayFilter.isEmpty) return Infinity;
    const lastDay = Math.min(MAX_EPOCH_DAY, from + CALENDAR_CYCLE_DAYS * this.#rule.interval);
    for (let day = from; day <= lastDay;) {
      const allowedDay = this.#dayFilter.findNext(day);
      day = this.#alignToInterval(allowedDay);
      if (day > allowedDay) continue;
      if (day <= lastDay && this.getTimes(day).length > 0) return day;
      day++;
    }
    return Infinity;
  }

  /** Returns ascending seconds since midnight. `day` must be a result of `findNextDay`. */
  getTimes(day: number): readonly number[] {
    const positions = this.#rule.by.BYSETPOS;
    if (!this.#scale) return this.#timeTable.getTimes(this.#getPhase(day));
    if (!positions) return this.#timeTable.getTimes(0);
    const periodIndex = this.#scale.getIndex(day);
    if (this.#selection?.periodIndex !== periodIndex)
      this.#selection = { periodIndex, timesByDay: this.#selectPositions(this.#scale, periodIndex, positions) };
    return this.#selection.timesByDay.get(day) ?? NO_TIMES;
  }

  #getPhase(day: number): number {
    return modulo(this.#originIndex - day * this.#unitsPerDay, this.#rule.interval);
  }

  /** Returns the first day at or after `day` that overlaps a period which INTERVAL uses. */
  #alignToInterval(day: number): number {
    const { interval } = this.#rule;
    if (interval === 1) return day;
    if (!this.#scale) return day + Math.floor(this.#getPhase(day) / this.#unitsPerDay);
    const index = this.#scale.getIndex(day);
    const skippedCount = modulo(this.#originIndex - index, interval);
    // Every period is at least a day, and the civil arithmetic overflows on a huge index.
    if (skippedCount > MAX_EPOCH_DAY) return Infinity;
    return skippedCount === 0 ? day : this.#scale.getFirstDay(index + skippedCount);
  }

  #selectPositions(scale: PeriodScale, periodIndex: number, positions: readonly number[]): Map<number, number[]> {
    const times = this.#timeTable.getTimes(0);
    const days: number[] = [];
    const endDay = scale.getFirstDay(periodIndex + 1);
    const filter = this.#dayFilter;
    for (let day = filter.findNext(scale.getFirstDay(periodIndex)); day < endDay; day = filter.findNext(day + 1))
      days.push(day);
    const timesByDay = new Map<number, number[]>();
    for (const index of toSetIndexes(positions, days.length * times.length)) {
      const day = days[Math.floor(index / times.length)] as number;
      timesByDay.getOrInsert(day, []).push(times[index % times.length] as number);
    }
    return timesByDay;
  }

  /**
   * An interval may never meet the allowed times on some weekdays, as INTERVAL=2;BYHOUR=10 from 09:00 does on all.
   * Excluding those spares a search to the year 9999.
   */
  #findReachableWeekdays(): number[] {
    const interval = this.#scale ? 1 : this.#rule.interval;
    const phaseStep = computeGcd(interval, 7 * this.#unitsPerDay);
    const days = [0, 1, 2, 3, 4, 5, 6].filter((day) => {
      const firstPhase = modulo(this.#originIndex - day * this.#unitsPerDay, phaseStep);
      for (let phase = firstPhase; phase < Math.min(interval, this.#unitsPerDay); phase += phaseStep)
        if (this.#timeTable.getTimes(phase).length > 0) return true;
      return false;
    });
    return days.map(getWeekday);
  }
}
