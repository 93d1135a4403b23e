// Applies `ifExcluded`: an excluded occurrence moves by whole days, keeping its wall time, until its calendar allows it.
// A source is an occurrence of the original series, and its target is the time at which it fires.
import { type Exclusions, MAX_SEARCH_STEPS, SEARCH_HORIZON_MS } from "../calendar/exclusions.ts";
import { DAY, getEpochDay } from "../zone/civil.ts";
import type { Zone } from "../zone/zone.ts";
import { countByIteration, type Series } from "./series.ts";

/** An occurrence with no allowed day this near is dropped. */
export const MAX_MOVE_DAYS = 60;

export interface Move {
  /** Undefined if the source is dropped. */
  readonly target: number | undefined;
  /** Signed. */
  readonly dayCount: number;
  /** Every source before this time moves by the same number of days. */
  readonly end: number;
}

export class MovedSeries implements Series {
  readonly isWeekly = false;
  readonly #sources: Series;
  readonly #exclusions: Exclusions;
  /** The layers that exclude a time of day on every day, so that no move escapes them. */
  readonly #everyDayExclusions: Exclusions;
  readonly #dateExclusions: Exclusions;
  readonly #zone: Zone;
  readonly #direction: 1 | -1;

  constructor(sources: Series, exclusions: Exclusions, zone: Zone, direction: 1 | -1) {
    this.#sources = sources;
    this.#exclusions = exclusions;
    ({ everyDay: this.#everyDayExclusions, byDate: this.#dateExclusions } = exclusions.splitByDateDependence(zone));
    this.#zone = zone;
    this.#direction = direction;
  }

  /** Targets are not in the order of their sources, so this examines every source that could have an earlier target. */
  next(after: number): number {
    const isForward = this.#direction === 1;
    const nextSource = this.#sources.next(after);
    let earliestTarget =
      nextSource === Infinity || this.#exclusions.getInterval(nextSource).excluded ? Infinity : nextSource;
    const findLastSource = (): number =>
      isForward || earliestTarget === Infinity ? earliestTarget : this.#findFarthestSource(earliestTarget);
    let lastSource = findLastSource();
    let source = isForward ? this.#sources.next(this.#findFarthestSource(after) - 1) : nextSource;
    const horizon = (nextSource === Infinity ? after : nextSource) + SEARCH_HORIZON_MS;
    for (let steps = 0; source < Math.min(lastSource, horizon) && steps < MAX_SEARCH_STEPS; steps++) {
      const { target = Infinity, dayCount, end } = this.computeMove(source);
      if (target > after && target < earliestTarget) {
        earliestTarget = target;
        lastSource = findLastSource();
      }
      const resumeAt = target > after ? end : Math.min(end, this.#shiftBoundary(after + 1, -dayCount));
      source = this.#sources.next(this.#skipTimesOfDay(Math.max(source + 1, resumeAt), after, earliestTarget) - 1);
    }
    return earliestTarget;
  }

  count(from: number, until: number): number {
    return countByIteration(this, from, until);
  }

  computeMove(source: number): Move {
    const daily = this.#everyDayExclusions.getInterval(source);
    if (daily.excluded) return { target: undefined, dayCount: 0, end: daily.end };
    const wallTime = this.#zone.toWallTime(source);
    let validMs = Infinity;
    for (let distance = 0; distance <= MAX_MOVE_DAYS; distance++) {
      const dayCount = distance * this.#direction;
      const time = distance === 0 ? source : this.#zone.toInstant(wallTime + dayCount * DAY);
      const { excluded, end } = this.#exclusions.getInterval(time);
      validMs = Math.min(validMs, end - time, this.#zone.getPeriod(time).end - time);
      if (!excluded) return { target: time, dayCount, end: source + validMs };
    }
    return { target: undefined, dayCount: 0, end: source + validMs };
  }

  /** Returns the sources that fire at `target`, in order. */
  findSources(target: number): number[] {
    const sources = new Set<number>();
    for (let distance = 0; distance <= MAX_MOVE_DAYS; distance++) {
      const dayCount = -distance * this.#direction;
      const source = this.#sources.next((distance === 0 ? target : this.#shiftBoundary(target, dayCount)) - 1);
      if (source !== Infinity && this.computeMove(source).target === target) sources.add(source);
    }
    return [...sources].sort((a, b) => a - b);
  }

  /** Moves a lower bound by whole days. At the end of a gap it includes the skipped wall times, which map to there. */
  #shiftBoundary(time: number, dayCount: number): number {
    return dayCount === 0 ? time : this.#zone.toInstant(this.#zone.toWallTime(time - 1) + 1 + dayCount * DAY);
  }

  /** No source moves across a day that `#dateExclusions` allows entirely. Returns the near edge of the first one on the sources' side. */
  #findFarthestSource(target: number): number {
    const targetDay = getEpochDay(this.#zone.toWallTime(target));
    for (let distance = 1; ; distance++) {
      const day = targetDay - distance * this.#direction;
      const [start, end] = [this.#zone.toInstant(day * DAY), this.#zone.toInstant((day + 1) * DAY)];
      const interval = this.#dateExclusions.getInterval(start);
      const isAllowed = !interval.excluded && interval.end >= end && end - start === DAY;
      if (isAllowed || distance > MAX_MOVE_DAYS + 1) return this.#direction === 1 ? end : start;
    }
  }

  /** Returns the first time from `source` whose time of day lies between those of `after` and `earliestTarget`. */
  #skipTimesOfDay(source: number, after: number, earliestTarget: number): number {
    if (earliestTarget - after >= DAY || source === Infinity) return source;
    const { offset, end } = this.#zone.getPeriod(after);
    if (earliestTarget >= end) return source;
    const period = this.#zone.getPeriod(source);
    const phase = (((source + period.offset - (after + offset)) % DAY) + DAY) % DAY;
    return phase < earliestTarget - after ? source : Math.min(period.end, source + DAY - phase);
  }
}
