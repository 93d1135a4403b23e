import { compileExclusions, type Exclusions, MAX_SEARCH_STEPS, SEARCH_HORIZON_MS } from "../calendar/exclusions.ts";
import type { Calendar } from "../calendar/types.ts";
import { parseCron } from "../cron/cron.ts";
import { computeUntilTime, getRecurrence } from "../rrule/rrule.ts";
import { DAY, MAX_TIME_MS, SECOND } from "../zone/civil.ts";
import { getZone } from "../zone/zone.ts";
import { DelaySeries } from "./delay-series.ts";
import { createCalendarSeries, DailySeries, FixedSeries } from "./intervals.ts";
import { MAX_MOVE_DAYS, type Move, MovedSeries } from "./moved-series.ts";
import { PatternSeries } from "./pattern-series.ts";
import type { Schedule } from "./schedule.ts";
import { clipSeries, limitSeries, type Series } from "./series.ts";

/** What a schedule's occurrences are counted from. */
export interface Anchor {
  readonly startTime: number;
  /** Overrides the schedule's, once a misfire has restarted it. */
  readonly repeat?: number;
}

/** For a backfill, which starts before the time that an `rrule` counts from. */
export interface BackdatedAnchor extends Anchor {
  readonly originTime?: number;
}

/** Consecutive occurrences, from the first to the last. */
export interface Span {
  readonly from: number;
  readonly to: number;
  readonly count: number;
  /** False if counting stopped early, so that `count` is a lower bound. */
  readonly exact: boolean;
}

/** A weekly schedule and weekly calendars have had every possible alignment after one year of offset transitions. */
const WEEKLY_HORIZON_MS = 380 * DAY;

function createSeries(schedule: Schedule, anchor: BackdatedAnchor, start: number): Series {
  const { startTime, repeat = schedule.repeat } = anchor;
  const { cron, rrule, calendarInterval, dailyInterval, every, timeZone } = schedule;
  if (cron !== undefined) return new PatternSeries(parseCron(cron), getZone(timeZone));
  if (rrule !== undefined) {
    const zone = getZone(timeZone);
    return new PatternSeries(
      getRecurrence(rrule, zone, anchor.originTime ?? start, schedule.startAt !== undefined),
      zone,
    );
  }
  if (calendarInterval) return createCalendarSeries(calendarInterval, startTime, getZone(timeZone));
  if (dailyInterval) {
    const series = new DailySeries(dailyInterval, getZone(timeZone));
    return repeat === undefined ? series : limitSeries(series, start, repeat + 1);
  }
  return every
    ? new FixedSeries(startTime, every, startTime + (repeat ?? Infinity) * every)
    : new FixedSeries(startTime, 1, startTime);
}

/** A trigger's occurrences: those of its series that lie between its start and end and that its calendar allows. */
export class Timeline {
  readonly #series: Series;
  /** Undefined if `#series` applies the calendar itself. */
  readonly #exclusions: Exclusions | undefined;
  /** Both inclusive. */
  readonly #startTime: number;
  readonly #endTime: number;

  constructor(schedule: Schedule, anchor: BackdatedAnchor, calendar: Calendar | undefined) {
    const { rrule, fixedDelay, ifExcluded, timeZone, startAt, endAt } = schedule;
    const exclusions = calendar && compileExclusions(calendar, timeZone);
    // As in Quartz, the wall-clock kinds truncate startAt to seconds and include endAt. The others include endAt only
    // when it is also startAt.
    const isWallClockKind = schedule.cron !== undefined || rrule !== undefined || schedule.dailyInterval !== undefined;
    this.#startTime =
      isWallClockKind && startAt !== undefined ? Math.floor(anchor.startTime / SECOND) * SECOND : anchor.startTime;
    this.#endTime = endAt === undefined ? MAX_TIME_MS - 1 : endAt - (isWallClockKind || endAt === startAt ? 0 : 1);
    if (rrule !== undefined) this.#endTime = Math.min(this.#endTime, computeUntilTime(rrule, getZone(timeZone)));
    if (fixedDelay !== undefined) {
      this.#series = new DelaySeries(this.#startTime, fixedDelay, exclusions);
    } else if (exclusions && ifExcluded) {
      const sources = clipSeries(createSeries(schedule, anchor, this.#startTime), this.#startTime, this.#endTime);
      this.#series = new MovedSeries(sources, exclusions, getZone(timeZone), ifExcluded === "next" ? 1 : -1);
      // The bounds select the occurrences, which may then move past them, though not to before the trigger existed.
      this.#endTime = MAX_TIME_MS - 1;
      if ((startAt ?? schedule.at) !== undefined) this.#startTime -= (MAX_MOVE_DAYS + 1) * DAY;
    } else {
      this.#series = createSeries(schedule, anchor, this.#startTime);
      this.#exclusions = exclusions;
    }
  }

  /** Returns the occurrences that fire at `time`, as they were before `ifExcluded` moved any. */
  findSources(time: number): number[] {
    return this.#series instanceof MovedSeries ? this.#series.findSources(time) : [time];
  }

  /** Returns where `ifExcluded` moves the occurrence `source`, or undefined without that option. */
  computeMove(source: number): Move | undefined {
    if (!(this.#series instanceof MovedSeries)) return undefined;
    const move = this.#series.computeMove(source);
    if (move.target === undefined || move.target >= this.#startTime) return move;
    return { ...move, target: undefined, end: Math.min(move.end, source + this.#startTime - move.target) };
  }

  /** Returns the first occurrence from `from` to `until`, both included. */
  findFirst(from: number, until = Infinity): number | undefined {
    const end = Math.min(until, this.#endTime);
    if (from > end) return undefined;
    let time = this.#series.next(Math.max(from, this.#startTime) - 1);
    const exclusions = this.#exclusions;
    if (exclusions?.weeklyLayers && this.#series.isWeekly)
      time = this.#skipExcluded(exclusions.weeklyLayers, time, Math.min(end, time + WEEKLY_HORIZON_MS));
    if (exclusions) time = this.#skipExcluded(exclusions, time, Math.min(end, time + SEARCH_HORIZON_MS));
    return time <= end ? time : undefined;
  }

  /** Returns the first allowed time in the series at or after `candidate`, or Infinity if there is none up to `end`. */
  #skipExcluded(exclusions: Exclusions, candidate: number, end: number): number {
    let allowedTime = candidate > end ? Infinity : exclusions.findFirstAllowed(candidate);
    if (allowedTime === candidate) return candidate;
    for (let steps = 0; allowedTime <= end && steps < MAX_SEARCH_STEPS; steps++) {
      const time = this.#series.next(allowedTime - 1);
      if (time > end) break;
      const interval = exclusions.getInterval(time);
      if (!interval.excluded) return time;
      allowedTime = interval.end;
    }
    return Infinity;
  }

  /** Returns the last occurrence up to `until`. `knownOccurrence` must be an occurrence at or before `until`. */
  findLast(knownOccurrence: number, until: number): number {
    let last = knownOccurrence;
    // A series can only be searched forwards, so use binary search.
    for (let end = Math.min(until, this.#endTime); this.findFirst(last + 1, end) !== undefined;) {
      const middle = last + Math.ceil((end - last) / 2);
      const later = this.findFirst(middle, end);
      if (later === undefined) end = middle - 1;
      else last = later;
    }
    return last;
  }

  /**
   * Counts the occurrences from `from` to `until`. Each interval that the calendar allows is counted in full, and
   * counting stops at the end of the one that reaches `limit`.
   */
  count(from: number, until: number, limit: number): { count: number; exact: boolean } {
    const end = Math.min(until, this.#endTime);
    let count = 0;
    let time = this.findFirst(from, end);
    while (time !== undefined) {
      // Moved occurrences can be counted only one by one.
      const intervalEnd = this.#series instanceof MovedSeries ? time + 1 : this.#exclusions?.getInterval(time).end;
      const countUntil = Math.min(end, (intervalEnd ?? Infinity) - 1);
      count += countUntil === time ? 1 : this.#series.count(time, countUntil);
      time = this.findFirst(countUntil + 1, end);
      if (count >= limit) break;
    }
    return { count, exact: time === undefined };
  }

  computeSpan(from: number, until: number, countLimit: number): Span | undefined {
    const first = this.findFirst(from, until);
    if (first === undefined) return undefined;
    const to = this.#series instanceof DelaySeries ? first : this.findLast(first, until);
    return { from: first, to, ...this.count(first, to, countLimit) };
  }
}
