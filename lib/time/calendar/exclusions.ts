// A calendar compiled for searching. It divides time into intervals that are entirely allowed or entirely excluded.

import { memoize } from "../../common/memoize.ts";
import { splitCron } from "../cron/dialect.ts";
import { WallPattern } from "../cron/search.ts";
import { DAY, getEpochDay, getWeekday, MAX_TIME_MS, SECOND, toCivilDate } from "../zone/civil.ts";
import { toMsOfDay, WEEKDAYS } from "../zone/wall-time.ts";
import { getZone, MAX_CACHED_ZONES, type Zone } from "../zone/zone.ts";
import type { Calendar, CalendarRule } from "./types.ts";

/** How far ahead a search looks for a time that a calendar allows. */
export const SEARCH_HORIZON_MS = 36_525 * DAY;
/** How many excluded intervals a search skips before it stops. Bounds calendars that exclude single seconds. */
export const MAX_SEARCH_STEPS = 1_000_000;

/** `excluded` is constant until `end`, exclusive. The next interval may have the same value. */
interface Interval {
  readonly excluded: boolean;
  readonly end: number;
}

type WallRule = (wallTime: number) => Interval;

function createDayRule(excludes: (day: number) => boolean): WallRule {
  return (wallTime) => {
    const day = getEpochDay(wallTime);
    return { excluded: excludes(day), end: (day + 1) * DAY };
  };
}

function compileRule(rule: CalendarRule): WallRule {
  switch (rule.type) {
    case "weekly": {
      const excluded = WEEKDAYS.map((name) => rule.exclude.includes(name));
      return createDayRule((day) => excluded[getWeekday(day)] === true);
    }
    case "monthly":
      return createDayRule((day) => rule.exclude.includes(toCivilDate(day).day));
    case "annual": {
      const excluded = new Set(rule.exclude.map((text) => Number(text.replace("-", ""))));
      return createDayRule((day) => {
        const date = toCivilDate(day);
        return excluded.has(date.month * 100 + date.day);
      });
    }
    case "holiday": {
      const excluded = new Set(rule.exclude.map((text) => getEpochDay(Date.parse(text))));
      return createDayRule((day) => excluded.has(day));
    }
    case "cron": {
      // Unix cron has no seconds field, so it excludes whole minutes.
      const cron = splitCron(rule.exclude);
      const pattern = new WallPattern(cron.hasSeconds ? cron : { ...cron, second: "*" });
      return (wallTime) => {
        const second = Math.floor(wallTime / SECOND) * SECOND;
        const match = pattern.next(second);
        return match === second
          ? { excluded: true, end: pattern.findRangeEnd(second) }
          : { excluded: false, end: match };
      };
    }
    case "daily": {
      const from = toMsOfDay(rule.from);
      const length = ((toMsOfDay(rule.to) - from + DAY) % DAY) + 1;
      return (wallTime) => {
        const rangeStart = getEpochDay(wallTime - from) * DAY + from;
        const inside = wallTime < rangeStart + length;
        return { excluded: inside !== (rule.invert === true), end: rangeStart + (inside ? length : DAY) };
      };
    }
  }
}

interface Layer {
  readonly calendar: Calendar;
  readonly zone: Zone;
  readonly rule: WallRule;
}

function isDateIndependent(rule: CalendarRule): boolean {
  if (rule.type !== "cron") return rule.type === "daily";
  const { day, month, weekday, year } = splitCron(rule.exclude);
  return [day, month, weekday, year].every((field) => field === "*");
}

export class Exclusions {
  readonly #layers: readonly Layer[];
  // Caches the last excluded interval that a search skipped: many triggers query one calendar for the same time.
  #lastExcluded = { from: 0, to: 0, allowed: 0 };
  readonly #splitsByZone = new WeakMap<Zone, { everyDay: Exclusions; byDate: Exclusions }>();
  /** Only the weekly and daily layers, if there are any. */
  readonly weeklyLayers: Exclusions | undefined;

  constructor(layers: readonly Layer[]) {
    this.#layers = layers;
    const weekly = layers.filter(({ calendar }) => calendar.type === "weekly" || calendar.type === "daily");
    if (weekly.length > 0) this.weeklyLayers = weekly.length === layers.length ? this : new Exclusions(weekly);
  }

  /** Separates the layers that exclude the same wall times in `zone` every day from those that depend on the date. */
  splitByDateDependence(zone: Zone): { everyDay: Exclusions; byDate: Exclusions } {
    return this.#splitsByZone.getOrInsertComputed(zone, () => {
      const isEveryDay = (layer: Layer): boolean => layer.zone === zone && isDateIndependent(layer.calendar);
      return {
        everyDay: new Exclusions(this.#layers.filter(isEveryDay)),
        byDate: new Exclusions(this.#layers.filter((layer) => !isEveryDay(layer))),
      };
    });
  }

  /** Returns the first layer that excludes `instant`. */
  findExcludingLayer(instant: number): Calendar | undefined {
    return this.#layers.find(({ zone, rule }) => rule(zone.toWallTime(instant)).excluded)?.calendar;
  }

  getInterval(instant: number): Interval {
    let allowedUntil = Infinity;
    let excludedUntil = instant;
    for (const { zone, rule } of this.#layers) {
      const period = zone.getPeriod(instant);
      const interval = rule(instant + period.offset);
      const end = Math.min(interval.end - period.offset, period.end);
      if (interval.excluded) excludedUntil = Math.max(excludedUntil, end);
      else allowedUntil = Math.min(allowedUntil, end);
    }
    const excluded = excludedUntil > instant;
    return { excluded, end: excluded ? excludedUntil : allowedUntil };
  }

  /** Returns the first allowed instant at or after `from`, or Infinity. */
  findFirstAllowed(from: number): number {
    const lastExcluded = this.#lastExcluded;
    let time = from;
    for (let steps = 0; steps < MAX_SEARCH_STEPS && time < Math.min(from + SEARCH_HORIZON_MS, MAX_TIME_MS); steps++) {
      if (time >= lastExcluded.from && time < lastExcluded.to) {
        lastExcluded.from = Math.min(lastExcluded.from, from);
        return lastExcluded.allowed;
      }
      const { excluded, end } = this.getInterval(time);
      if (!excluded) {
        if (time > from) this.#lastExcluded = { from, to: time, allowed: time };
        return time;
      }
      time = end;
    }
    this.#lastExcluded = { from, to: time, allowed: Infinity };
    return Infinity;
  }
}

function compileLayers(calendar: Calendar | undefined, triggerZone: string): Layer[] {
  if (!calendar) return [];
  const layer = { calendar, zone: getZone(calendar.timeZone ?? triggerZone), rule: compileRule(calendar) };
  return [layer, ...compileLayers(calendar.base, triggerZone)];
}

const exclusionsCache = new WeakMap<Calendar, (triggerZone: string) => Exclusions>();

export function compileExclusions(calendar: Calendar, triggerZone: string): Exclusions {
  let getForZone = exclusionsCache.get(calendar);
  if (!getForZone) {
    getForZone = memoize(MAX_CACHED_ZONES, (zone: string) => new Exclusions(compileLayers(calendar, zone)));
    exclusionsCache.set(calendar, getForZone);
  }
  return getForZone(triggerZone);
}
