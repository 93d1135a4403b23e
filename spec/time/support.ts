import { readFileSync } from "node:fs";
import {
  computeFirstFireTime,
  computeNextFireTime,
  computeStartTime,
  fireTimes,
} from "../../lib/time/schedule/occurrences.ts";
import { parseSchedule } from "../../lib/time/schedule/schedule.ts";

export const parseMs = (text) => Date.parse(text);
export const formatIso = (time) =>
  time === undefined ? undefined : new Date(time).toISOString().replace(".000Z", "Z");

export function readConformanceCases(name) {
  const text = readFileSync(new URL(`../fixtures/conformance/${name}.jsonl`, import.meta.url), "utf8");
  return text
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}

/** Returns a trigger's stored state after `firedBefore` occurrences have run. */
export function createStoredTrigger(trigger, firedBefore = 0, calendar = undefined) {
  const schedule = parseSchedule(trigger, "UTC");
  const anchor = { startTime: computeStartTime(schedule, 0) };
  let due = computeFirstFireTime(schedule, anchor, calendar);
  for (let fired = 0; fired < firedBefore; fired++) due = computeNextFireTime(schedule, anchor, due, calendar);
  return { schedule, anchor, due };
}

/** The first `count` fire times that follow from a misfire's outcome. */
export function listFireTimesAfterMisfire(schedule, { next, anchor }, count, calendar = undefined) {
  const times = [];
  for (
    let time = next;
    time !== undefined && times.length < count;
    time = computeNextFireTime(schedule, anchor, time, calendar)
  ) {
    times.push(formatIso(time));
  }
  return times;
}

export function captureError(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  throw new Error("Expected an error");
}

/** The first `count` fire times as ISO strings. The zone is UTC unless the trigger names one. */
export const listFireTimes = (trigger, count, options = {}) =>
  fireTimes({ timeZone: "UTC", ...trigger }, { count, ...options }).map(formatIso);
