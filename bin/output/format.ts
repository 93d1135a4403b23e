// Formats names and times for human-readable output.
import { memoize } from "../../lib/common/memoize.ts";
import { DEFAULT_GROUP, type FullKey } from "../../lib/model/keys.ts";
import { DAY, HOUR, MINUTE, SECOND } from "../../lib/time/zone/civil.ts";
import { formatInstant } from "../../lib/time/zone/instant.ts";
import { getHostTimeZone, getZone } from "../../lib/time/zone/zone.ts";

const DURATION_UNITS = [
  ["y", 365 * DAY],
  ["d", DAY],
  ["h", HOUR],
  ["m", MINUTE],
] as const;

/** `toISOString` would dominate the time to print a long list. */
const formatDate = memoize(1000, (day: number) => new Date(day * DAY).toISOString().slice(0, 10));
const toTwoDigits = (value: number): string => String(Math.floor(value)).padStart(2, "0");

export const formatName = ({ group, name }: FullKey): string => (group === DEFAULT_GROUP ? name : `${group}/${name}`);

/** Rounds to the largest unit that fits at least twice, so that 90 minutes is not "2h". */
export function formatApproximateDuration(durationMs: number): string {
  const [unit, unitMs] = DURATION_UNITS.find(([, unitMs]) => durationMs >= 2 * unitMs) ?? ["s", SECOND];
  return `${Math.round(durationMs / unitMs)}${unit}`;
}

export function formatRelativeTime(time: number, now: number): string {
  if (Math.abs(time - now) < SECOND / 2) return "now";
  return time > now ? `in ${formatApproximateDuration(time - now)}` : `${formatApproximateDuration(now - time)} ago`;
}

export const formatElapsed = (durationMs: number): string =>
  durationMs < 2 * SECOND ? `${Math.round(durationMs)}ms` : formatApproximateDuration(durationMs);

/** Formats times in the host's time zone, relative to the moment of construction. */
export class LocalTimeFormatter {
  readonly zone = getHostTimeZone();
  readonly now = Date.now();
  readonly #todayPrefix = this.formatDateTime(this.now).slice(0, 11);

  /** "2027-03-31 09:00:00" */
  formatDateTime(time: Date | number): string {
    const wallTime = getZone(this.zone).toWallTime(Number(time));
    const day = Math.floor(wallTime / DAY);
    const timeMs = wallTime - day * DAY;
    return `${formatDate(day)} ${toTwoDigits(timeMs / HOUR)}:${toTwoDigits((timeMs / MINUTE) % 60)}:${toTwoDigits((timeMs / SECOND) % 60)}`;
  }

  /** "09:00" for a time today, and "2027-03-31 09:00" for any other. Seconds are shown unless they are zero. */
  formatShort(time: Date): string {
    return this.formatDateTime(time).replace(this.#todayPrefix, "").replace(/:00$/, "");
  }

  /** "09:00 (in 5m)" */
  formatShortWithRelative(time: Date | undefined): string {
    return time ? `${this.formatShort(time)} (${formatRelativeTime(time.getTime(), this.now)})` : "-";
  }

  /** "Wed 2027-03-31 09:00:00 +03:00 (in 3d)" */
  formatLong(time: Date): string {
    return `${formatInstant(time.getTime(), this.zone)} (${formatRelativeTime(time.getTime(), this.now)})`;
  }
}
