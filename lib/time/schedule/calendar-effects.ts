// Reports the occurrences that a trigger's calendar drops or moves.
import { formatList } from "../../common/format.ts";
import { type Calendar, getExclusionReason } from "../calendar/calendar.ts";
import { compileExclusions } from "../calendar/exclusions.ts";
import { formatInstant } from "../zone/instant.ts";
import type { Schedule } from "./schedule.ts";
import { type Anchor, type Span, Timeline } from "./timeline.ts";

/** Consecutive occurrences that are dropped for one reason. */
export interface DroppedSpan extends Span {
  /** A clause: "it excludes Saturday and Sunday". */
  readonly reason: string;
}

/** Bounds the work for a calendar that excludes everything from some time on. */
const MAX_EXCLUDED_INTERVALS = 2000;
const MAX_DESCRIBED_SOURCES = 3;

export class CalendarEffects {
  readonly #schedule: Schedule;
  readonly #calendar: Calendar;
  readonly #timeline: Timeline;
  readonly #unfiltered: Timeline;

  constructor(schedule: Schedule, anchor: Anchor, calendar: Calendar) {
    this.#schedule = schedule;
    this.#calendar = calendar;
    this.#timeline = new Timeline(schedule, anchor, calendar);
    this.#unfiltered = new Timeline(schedule, anchor, undefined);
  }

  /** Returns the occurrences that `ifExcluded` moved to the fire time `time`. */
  findMovedSources(time: number): number[] {
    return this.#timeline.findSources(time).filter((source) => source !== time);
  }

  /** Returns a clause such as "moved from …, because the calendar excludes the holiday 2030-05-31". */
  describeMove(time: number): string | undefined {
    const { timeZone } = this.#schedule;
    const sources = this.#timeline.findSources(time);
    const moved = sources.filter((source) => source !== time);
    if (moved[0] === undefined) return undefined;
    const items = moved.slice(0, MAX_DESCRIBED_SOURCES).map((source) => formatInstant(source, timeZone));
    if (moved.length > items.length) items.push(`${moved.length - items.length} more`);
    const reasons = new Set(
      moved.map((source) => getExclusionReason(this.#calendar, source, timeZone)?.replace("it excludes ", "")),
    );
    const verb = moved.length < sources.length ? "merged with" : "moved from";
    return `${verb} ${formatList(items)}, because the calendar excludes ${[...reasons].slice(0, MAX_DESCRIBED_SOURCES).join("; ")}`;
  }

  /** Yields the dropped occurrences from `from` to `until`, both included. */
  *iterateDropped(from: number, until: number): Generator<DroppedSpan> {
    const { fixedDelay, timeZone } = this.#schedule;
    // A fixed delay is deferred, never dropped.
    if (fixedDelay !== undefined) return;
    const exclusions = compileExclusions(this.#calendar, timeZone);
    let pending: DroppedSpan | undefined;
    let time = this.#unfiltered.findFirst(from, until);
    for (let intervalCount = 0; time !== undefined && intervalCount < MAX_EXCLUDED_INTERVALS;) {
      const interval = exclusions.getInterval(time);
      const move = this.#timeline.computeMove(time);
      const end = move?.end ?? interval.end;
      const isDropped = interval.excluded && move?.target === undefined;
      const reason = isDropped ? getExclusionReason(this.#calendar, time, timeZone) : undefined;
      if (pending && pending.reason !== reason) {
        yield pending;
        pending = undefined;
      }
      if (reason !== undefined) {
        const span = this.#unfiltered.computeSpan(time, Math.min(until, end - 1), Infinity) as Span;
        pending = { ...span, from: pending?.from ?? span.from, count: (pending?.count ?? 0) + span.count, reason };
        intervalCount++;
      }
      time = end === Infinity ? undefined : this.#unfiltered.findFirst(end, until);
    }
    if (pending) yield { ...pending, exact: time === undefined };
  }
}

/** "Fri 2030-05-31 17:00:00 UTC", or "2 occurrences from … to …". */
export function formatDroppedSpan({ from, to, count, exact }: Span, timeZone: string): string {
  if (count === 1) return formatInstant(from, timeZone);
  return `${exact ? "" : "over "}${count} occurrences from ${formatInstant(from, timeZone)} to ${formatInstant(to, timeZone)}`;
}
