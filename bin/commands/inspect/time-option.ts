import { CitrineError } from "../../../lib/common/errors.ts";
import { parseDuration } from "../../../lib/time/zone/duration.ts";
import { parseInstant } from "../../../lib/time/zone/instant.ts";
import type { LocalTimeFormatter } from "../../output/format.ts";

/** Parses a time, a time of day today, or a duration before now. */
export function parseTimeOption(text: string, flag: string, timeFormatter: LocalTimeFormatter): number {
  const { now, zone } = timeFormatter;
  // A bare number would be parsed as milliseconds, which is never intended here.
  if (!/\d\D|\D\d/.test(text)) {
    throw new CitrineError(
      "INVALID_OPTION",
      `${flag} must be a duration such as 24h or a time such as 2027-03-01; received "${text}".`,
    );
  }
  // `list` shows today's times without their date.
  if (/^\d\d?:\d\d(:\d\d)?$/.test(text))
    return parseInstant(timeFormatter.formatDateTime(now).slice(0, 11) + text, zone, [flag]);
  // A four-digit year distinguishes a time from a duration.
  return /\b\d{4}\b/.test(text) ? parseInstant(text, zone, [flag]) : now - parseDuration(text, [flag]);
}
