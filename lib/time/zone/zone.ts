import { existsSync, realpathSync } from "node:fs";
import { CitrineError, type InputPath } from "../../common/errors.ts";
import { memoize } from "../../common/memoize.ts";
import { formatValue } from "../../common/validation.ts";
import { DAY, HOUR, MINUTE, padTwoDigits, SECOND } from "./civil.ts";

/** An interval with one offset from UTC. The offset need not change where it ends. */
export interface Period {
  /** Exclusive. */
  readonly end: number;
  readonly offset: number;
  /** The time of the transition to this offset, or -Infinity if it was too long ago to affect the period. */
  readonly changedAt: number;
  readonly offsetBefore: number;
}

/** An upper bound for both an offset and the size of a transition. */
export const MAX_OFFSET_CHANGE_MS = DAY;
const CACHE_BLOCK_MS = 192 * DAY;
const MAX_CACHED_BLOCKS = 1024;
/** Exceeds the number of IANA zones. */
export const MAX_CACHED_ZONES = 1024;

/** A zone's offsets. A Temporal lookup takes microseconds, so transitions are cached for each block of time. */
export class Zone {
  readonly #getPeriods: (blockIndex: number) => readonly Period[];

  /** `zone` is a fixed offset in milliseconds, or an IANA name. */
  constructor(zone: number | string) {
    if (typeof zone === "number") {
      const periods = [{ end: Infinity, offset: zone, changedAt: -Infinity, offsetBefore: zone }];
      this.#getPeriods = () => periods;
    } else {
      this.#getPeriods = memoize(MAX_CACHED_BLOCKS, (blockIndex: number) =>
        findPeriods(zone, blockIndex * CACHE_BLOCK_MS),
      );
    }
  }

  getPeriod(instant: number): Period {
    const periods = this.#getPeriods(Math.floor(instant / CACHE_BLOCK_MS) | 0);
    let index = 0;
    while ((periods[index] as Period).end <= instant) index++;
    return periods[index] as Period;
  }

  toWallTime(instant: number): number {
    return instant + this.getPeriod(instant).offset;
  }

  /** Returns the first instant with this `wallTime` or, if it is in a gap, the end of the gap. */
  toInstant(wallTime: number): number {
    for (let from = wallTime - MAX_OFFSET_CHANGE_MS; ;) {
      const { offset, end } = this.getPeriod(from);
      if (wallTime - offset < end) return Math.max(from, wallTime - offset);
      from = end;
    }
  }
}

function toZonedDateTime(instant: number, timeZone: string): Temporal.ZonedDateTime {
  try {
    return Temporal.Instant.fromEpochMilliseconds(instant).toZonedDateTimeISO(timeZone);
  } catch (cause) {
    // A stored zone can be unknown to another version of Node.js, and Temporal's error does not name it.
    throw new RangeError(`Node.js has no offset for the time zone "${timeZone}" at ${instant} ms.`, { cause });
  }
}

function findPeriods(timeZone: string, start: number): Period[] {
  const periods: Period[] = [];
  const end = start + CACHE_BLOCK_MS;
  // Start early to include a transition whose repeated wall times extend into the block.
  let cursor = toZonedDateTime(start - 2 * MAX_OFFSET_CHANGE_MS, timeZone);
  let changedAt = -Infinity;
  let offsetBefore = cursor.offsetNanoseconds / 1e6;
  for (;;) {
    const offset = cursor.offsetNanoseconds / 1e6;
    const transition = cursor.getTimeZoneTransition("next");
    const periodEnd = Math.min(transition?.epochMilliseconds ?? end, end);
    periods.push({ end: periodEnd, offset, changedAt, offsetBefore });
    if (!transition || periodEnd === end) return periods;
    [cursor, changedAt, offsetBefore] = [transition, periodEnd, offset];
  }
}

/** Parses `+3`, `+0530` or `-04:56:02`, optionally after `GMT` or `UTC`; those alone, and `Z`, are zero. */
export function parseOffset(text: string): number | undefined {
  if (/^(?:Z|UTC|GMT)$/i.test(text)) return 0;
  const match = /^(?:UTC|GMT)?([+-])([01]?\d)(?::?([0-5]\d)(?::([0-5]\d))?)?$/i.exec(text);
  if (!match) return undefined;
  const size = Number(match[2]) * HOUR + Number(match[3] ?? 0) * MINUTE + Number(match[4] ?? 0) * SECOND;
  return match[1] === "-" ? 0 - size : size;
}

export function formatOffset(offset: number): string {
  const minutes = Math.floor(Math.abs(offset) / MINUTE);
  return `${offset < 0 ? "-" : "+"}${padTwoDigits(Math.floor(minutes / 60))}:${padTwoDigits(minutes % 60)}`;
}

/** `name` must have passed `validateTimeZone`. */
export const getZone = memoize(MAX_CACHED_ZONES, (name: string): Zone => new Zone(parseOffset(name) ?? name));

// The three-letter names that IANA defines. ICU also has Java's abbreviations, in which BST is Bangladesh.
const THREE_LETTER_ZONE_NAMES = new Set(["CET", "EET", "EST", "HST", "MET", "MST", "PRC", "ROC", "ROK", "UCT", "WET"]);

const normalizeZoneName = memoize(MAX_CACHED_ZONES, (input: string): string => {
  const name = input.trim();
  const fixedOffsetMs = parseOffset(name);
  if (fixedOffsetMs !== undefined && fixedOffsetMs % MINUTE === 0)
    return fixedOffsetMs === 0 ? "UTC" : formatOffset(fixedOffsetMs);
  if (name.length === 3 && !THREE_LETTER_ZONE_NAMES.has(name.toUpperCase())) throw new RangeError("Not an IANA name");
  // Throws for the few names that Intl accepts and Temporal does not, such as SystemV/EST5.
  const { timeZoneId } = new Temporal.ZonedDateTime(0n, name);
  // The first Intl formatter takes about 30 ms. It is needed only to fix letter case and to detect aliases of UTC.
  if (timeZoneId === name && name.includes("/") && !name.startsWith("Etc/")) return name;
  const resolved = new Intl.DateTimeFormat("en-US", { timeZone: name }).resolvedOptions().timeZone;
  // Intl turns Europe/Kyiv into Europe/Kiev, and differently in each version, so take only its letter case.
  return resolved === "UTC" || resolved.toLowerCase() === name.toLowerCase() ? resolved : name;
});

/** Returns the name to store. */
export function validateTimeZone(name: unknown, path: InputPath = ["timeZone"]): string {
  try {
    return normalizeZoneName(name as string);
  } catch (cause) {
    throw new CitrineError(
      "INVALID_TIME_ZONE",
      `Unknown time zone ${formatValue(name)}${path[0] === "TZ" ? " in the TZ environment variable" : ""}. ${getZoneHint(name)}`,
      { path, cause },
    );
  }
}

function getZoneHint(name: unknown): string {
  const hint = "Use an IANA name such as Europe/Athens, UTC, or an offset such as +03:00.";
  if (typeof name !== "string") return hint;
  if (/^[A-Z]{3,4}$/.test(name)) return `An abbreviation is ambiguous. ${hint}`;
  const city = name
    .slice(name.lastIndexOf("/") + 1)
    .trim()
    .replaceAll(" ", "_")
    .toLowerCase();
  const suggestion = Intl.supportedValuesOf("timeZone").find((zone) => zone.toLowerCase().endsWith(`/${city}`));
  return suggestion ? `Did you mean ${suggestion}?` : hint;
}

/** Converts a POSIX zone such as `UTC+3`, which counts westwards, to `-3`. Returns undefined for any other form. */
export function convertPosixOffset(text: string): string | undefined {
  const [, sign, size] = /^(?:[A-Z]{3,}|<[^>]+>)([+-]?)([\d:]+)$/.exec(text) ?? [];
  return size && `${sign === "-" ? "+" : "-"}${size}`;
}

/** Returns the name to store for the host's zone. Throws for an invalid TZ, where Node would silently use UTC. */
export function getHostTimeZone(): string {
  const setting = process.env.TZ?.replace(/^:/, "");
  if (setting === "") return "UTC";
  // Intl has no name, or a wrong one, for a POSIX offset or a path in TZ.
  const fixedOffset = convertPosixOffset(setting ?? "");
  if (fixedOffset) return validateTimeZone(fixedOffset, ["TZ"]);
  const linkedZoneName = setting?.startsWith("/") && existsSync(setting) && realpathSync(setting).split("zoneinfo/")[1];
  if (linkedZoneName) return validateTimeZone(linkedZoneName, ["TZ"]);
  // Temporal is 25 ms faster than the first Intl formatter, but also returns UTC for an invalid TZ.
  const hostZone = Temporal.Now.timeZoneId();
  const isAmbiguous = hostZone === "UTC" && setting !== undefined && setting !== "UTC";
  const timeZone = isAmbiguous ? new Intl.DateTimeFormat("en-US").resolvedOptions().timeZone : hostZone;
  const hasValidName = timeZone && timeZone !== "Etc/Unknown" && !setting?.includes(",");
  return validateTimeZone(hasValidName ? timeZone : (setting ?? "UTC"), ["TZ"]);
}
