import { CitrineError, type InputPath } from "../../common/errors.ts";
import { pluralize } from "../../common/format.ts";
import { formatValue } from "../../common/validation.ts";
import { DAY, HOUR, MINUTE, SECOND } from "./civil.ts";
import { serializeTemporal, type TemporalValue } from "./temporal.ts";

/** Milliseconds, a `Temporal.Duration`, or a string such as `"90s"`, `"1h 30m"`, `"2 days"` or `"PT15M"`. */
export type Duration = number | string | TemporalValue<"Duration">;

const UNITS = [
  { name: "day", sizeMs: DAY, pattern: /^(?:d|days?)$/i },
  { name: "hour", sizeMs: HOUR, pattern: /^(?:h|hrs?|hours?)$/i },
  { name: "minute", sizeMs: MINUTE, pattern: /^(?:m|mins?|minutes?)$/i },
  { name: "second", sizeMs: SECOND, pattern: /^(?:s|secs?|seconds?)$/i },
  { name: "millisecond", sizeMs: 1, pattern: /^(?:ms|msecs?|millis|milliseconds?)$/i },
];
const INPUT_UNITS = [...UNITS, { sizeMs: 7 * DAY, pattern: /^(?:w|wks?|weeks?)$/i }];
const MAX_DURATION_MS = 365_250 * DAY;
const MAX_STRING_LENGTH = 200;
const ISO_PATTERN = /^P(?=.)(?:[\d.]+W)?(?:[\d.]+D)?(?:T(?=.)(?:[\d.]+H)?(?:[\d.]+M)?(?:[\d.]+S)?)?$/i;
const PART_PATTERN = /(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)(?:,?\s+(?:and\s+)?)?/giy;
const FORMAT_HINT = 'Use a number of milliseconds, or a string such as "90s", "1h 30m" or "2 days".';

export function parseDuration(input: unknown, path: InputPath = []): number {
  const value = serializeTemporal(input);
  const durationMs =
    typeof value === "string" && value.length <= MAX_STRING_LENGTH ? parseDurationString(value.trim()) : value;
  if (typeof durationMs === "number" && durationMs >= 0 && durationMs <= MAX_DURATION_MS)
    return Math.round(durationMs) + 0;
  const prefix = path.length > 0 ? `${path.at(-1)}: ` : "";
  throw new CitrineError(
    "INVALID_DURATION",
    `${prefix}${formatValue(value)} is not a duration. ${describeInvalidDuration(value, durationMs)}`,
    {
      path,
    },
  );
}

function parseDurationString(input: string): number | undefined {
  if (input === "0") return 0;
  const text = ISO_PATTERN.test(input) ? input.toLowerCase().replace(/[pt]/g, "") : input;
  let durationMs = 0;
  let parsedLength = 0;
  for (const [part, amount, unit = ""] of text.matchAll(PART_PATTERN)) {
    const sizeMs = INPUT_UNITS.find(({ pattern }) => pattern.test(unit))?.sizeMs;
    if (sizeMs === undefined || unit === "M") return undefined;
    durationMs += Number(amount) * sizeMs;
    parsedLength += part.length;
  }
  return parsedLength > 0 && parsedLength === text.length ? durationMs : undefined;
}

function describeInvalidDuration(value: unknown, durationMs: unknown): string {
  if (typeof durationMs === "number" && durationMs > MAX_DURATION_MS) return "The maximum is 1,000 years.";
  const text = typeof value === "string" || typeof value === "number" ? String(value).trim() : "";
  if (text.startsWith("-")) return "It cannot be negative.";
  if (/^\d{1,20}(?:\.\d+)?$/.test(text)) return `It has no unit: write "${text}s" or "${text}ms".`;
  if (/^P[^T]*[MY]|\d ?(?:mo|months?|y|yrs?|years?)\b/i.test(text)) {
    return "Months and years vary in length: use days or, in a trigger, calendarInterval.";
  }
  if (/\d ?M\b/.test(text)) return 'M could mean minutes or months: write "m" for minutes.';
  return FORMAT_HINT;
}

/** The result is exact, and `parseDuration` accepts it: "1 hour 30 minutes". */
export function formatDuration(durationMs: number): string {
  const parts: string[] = [];
  let rest = Math.round(Math.abs(durationMs));
  for (const { name, sizeMs } of UNITS) {
    if (rest >= sizeMs) parts.push(pluralize(Math.floor(rest / sizeMs), name));
    rest %= sizeMs;
  }
  return parts.length === 0 ? "0 seconds" : `${durationMs < 0 ? "-" : ""}${parts.join(" ")}`;
}
