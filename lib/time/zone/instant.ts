import { isDate } from "node:util/types";
import { CitrineError, type InputPath } from "../../common/errors.ts";
import { formatValue } from "../../common/validation.ts";
import { DAY, getEpochDay, getWeekday, MAX_TIME_MS, toEpochDay, WEEKDAY_NAMES } from "./civil.ts";
import { serializeTemporal, stripCalendarAnnotation, type TemporalValue } from "./temporal.ts";
import { formatTimeOfDay, parseDatePrefix, parseTimePrefix } from "./wall-time.ts";
import { formatOffset, getZone, parseOffset } from "./zone.ts";

/** A `Date`, epoch milliseconds, an ISO 8601 string or a Temporal value. */
export type Instant =
  Date | number | string | TemporalValue<"Instant" | "ZonedDateTime" | "PlainDateTime" | "PlainDate">;

const MIN_TIME_MS = toEpochDay(1, 1, 1) * DAY;

/** A value without an offset is a wall time in `timeZone`; `Zone.toInstant` resolves gaps and repeats. */
export function parseInstant(input: unknown, timeZone: string, path: InputPath = []): number {
  const value = serializeTemporal(input);
  const parsed = tryParseInstant(value, timeZone);
  if (typeof parsed === "number" && parsed >= MIN_TIME_MS && parsed < MAX_TIME_MS) return Math.floor(parsed) + 0;
  const cause = typeof parsed === "string" ? parsed : "it is not within the years 1 to 9999";
  const prefix = path.length > 0 ? `${path.at(-1)}: ` : "";
  const hint = 'Use the format "2027-03-31T09:00" or "2027-03-31T09:00:00+03:00".';
  throw new CitrineError("INVALID_INSTANT", `${prefix}${formatValue(value)} is not a time: ${cause}. ${hint}`, {
    path,
  });
}

/** Returns epoch milliseconds, or the reason why `value` is invalid. */
function tryParseInstant(value: unknown, timeZone: string): number | string {
  if (typeof value === "number") return value;
  if (isDate(value)) return value.getTime();
  if (typeof value !== "string") return "it is not a Date, epoch milliseconds, a string or a Temporal value";
  const text = stripCalendarAnnotation(value.trim());
  if (/^\d{9,}$/.test(text)) return "a string of digits could be seconds or milliseconds";
  const datePart = parseDatePrefix(text);
  if (typeof datePart === "string") return datePart;
  const timePart =
    datePart.rest === "" ? { time: 0, rest: "" } : parseTimePrefix(datePart.rest.replace(/^(?:T|,? +)/i, ""));
  if (!timePart) return "what follows the date is not a time of day from 00:00 to 23:59:59";
  const wallTime = toEpochDay(datePart.date.year, datePart.date.month, datePart.date.day) * DAY + timePart.time;
  if (timePart.rest === "") return getZone(timeZone).toInstant(wallTime);
  // Date's toString and Java's ZonedDateTime name the zone after the offset, which already determines the instant.
  const offset = parseOffset(timePart.rest.trim().replace(/ ?[([][\w /+:-]{1,60}[)\]]$/, ""));
  return offset === undefined
    ? "it ends in something other than Z or an offset, and zone abbreviations are ambiguous"
    : wallTime - offset;
}

/** A human-readable form that `parseInstant` accepts: "Wed 2027-03-31 09:00:00 +03:00". */
export function formatInstant(instant: number, timeZone: string): string {
  const wallTime = getZone(timeZone).toWallTime(instant);
  const weekday = WEEKDAY_NAMES[getWeekday(getEpochDay(wallTime))]?.slice(0, 3);
  const offset = timeZone === "UTC" ? "UTC" : formatOffset(wallTime - instant);
  return `${weekday} ${new Date(wallTime).toISOString().slice(0, -14)} ${formatTimeOfDay(wallTime)} ${offset}`;
}
