import { formatList, pluralize } from "../../common/format.ts";
import { parseCron } from "../cron/cron.ts";
import { describeCron } from "../cron/describe.ts";
import { describeRule } from "../rrule/describe.ts";
import { DAY } from "../zone/civil.ts";
import { formatDuration } from "../zone/duration.ts";
import { formatInstant } from "../zone/instant.ts";
import { formatTimeOfDay, getWeekdayNames } from "../zone/wall-time.ts";
import { formatOffset, getZone } from "../zone/zone.ts";
import { type CalendarInterval, isElapsed } from "./intervals.ts";
import type { Schedule } from "./schedule.ts";

/** Describes the schedule in English, without a full stop: "At 02:00, on Monday (Europe/Athens)". */
export function describeSchedule(schedule: Schedule): string {
  const { startAt, startIn, endAt, ifExcluded, jitter, timeZone } = schedule;
  const parts = [describeKind(schedule)];
  if (startAt !== undefined) parts.push(`starting ${formatInstant(startAt, timeZone)}`);
  if (startIn !== undefined) parts.push(`starting ${formatDuration(startIn)} after it is first stored`);
  if (endAt !== undefined) parts.push(`ending ${formatInstant(endAt, timeZone)}`);
  if (ifExcluded !== undefined) parts.push(`or on the ${ifExcluded} allowed day if excluded`);
  if (jitter !== undefined) parts.push(`delayed by up to ${formatDuration(jitter)}`);
  return parts.join(", ");
}

const describeStep = ({ count, unit }: CalendarInterval): string =>
  `Every ${count === 1 ? unit : pluralize(count, unit)}`;

function describeKind(schedule: Schedule): string {
  const { at, cron, rrule, every = 0, fixedDelay, repeat, calendarInterval, dailyInterval, timeZone } = schedule;
  if (rrule !== undefined) return `${describeRule(rrule, schedule.startAt !== undefined)} (${timeZone})`;
  if (fixedDelay !== undefined) return `${formatDuration(fixedDelay)} after each run ends`;
  if (at !== undefined) return `Once, on ${formatInstant(at, timeZone)}`;
  if (cron !== undefined) return `${describeCron(cron)} (${timeZone})`;
  if (calendarInterval) {
    if (isElapsed(calendarInterval.unit)) return describeStep(calendarInterval);
    const skipping = calendarInterval.skipMissingHour ? ", except when the clocks skip it" : "";
    return `${describeStep(calendarInterval)}, at the time of day it starts${skipping} (${timeZone})`;
  }
  const times = repeat === undefined ? "" : `, ${pluralize(repeat + 1, "time")} in all`;
  if (dailyInterval) {
    const { from, to, days } = dailyInterval;
    return `${describeStep(dailyInterval)} from ${from} to ${to}, ${days ? `on ${formatList(getWeekdayNames(days))}` : "every day"}${times} (${timeZone})`;
  }
  if (repeat === 0) return "Once";
  const interval = `Every ${formatDuration(every).replace(/^1 (?=\w+$)/, "")}`;
  return interval + times;
}

/**
 * Describes an offset transition that affects the occurrence `time`: one that moved it, repeats its wall time, or
 * lies between it and `previous`.
 */
export function describeOffsetChange(
  schedule: Schedule,
  previous: number | undefined,
  time: number,
): string | undefined {
  const change = describeTransition(schedule, previous, time);
  return change && `daylight saving: ${change}`;
}

function describeTransition(schedule: Schedule, previous: number | undefined, time: number): string | undefined {
  const zone = getZone(schedule.timeZone);
  const { offset, changedAt, offsetBefore } = zone.getPeriod(time);
  const wallTime = time + offset;
  const formatClockTime = (wallTime: number) => formatTimeOfDay(wallTime).replace(/^(\d\d:\d\d):00$/, "$1");
  if (time === changedAt && offset > offsetBefore) {
    const gap = `clocks go forward from ${formatClockTime(time + offsetBefore)} to ${formatClockTime(wallTime)}`;
    return movesOutOfGap(schedule, time + offsetBefore, wallTime) ? `${gap}, so it fires as the gap ends` : gap;
  }
  if (zone.toInstant(wallTime) < time)
    return `clocks have gone back, so this is the second ${formatClockTime(wallTime)} of the day`;
  const laterOffset = zone.getPeriod(time + DAY).offset;
  if (laterOffset < offset && zone.toWallTime(wallTime - laterOffset) === wallTime) {
    return `clocks are about to go back, so this is the first ${formatClockTime(wallTime)} of two`;
  }
  const earlierOffset = previous === undefined ? offset : zone.getPeriod(previous).offset;
  if (earlierOffset === offset) return undefined;
  const direction = offset > earlierOffset ? "forward" : "back";
  return `clocks have gone ${direction} ${formatDuration(Math.abs(offset - earlierOffset))}, from ${formatOffset(earlierOffset)} to ${formatOffset(offset)}`;
}

function movesOutOfGap({ cron }: Schedule, gapStart: number, gapEnd: number): boolean {
  if (cron === undefined) return false;
  const pattern = parseCron(cron);
  return !pattern.matchesEveryHour && pattern.next(gapStart) < gapEnd;
}
