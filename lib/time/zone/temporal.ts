type TemporalType =
  "Instant" | "ZonedDateTime" | "PlainDateTime" | "PlainDate" | "PlainMonthDay" | "PlainTime" | "Duration";

/** A structural type, so that the published declarations compile when a consumer's `lib` lacks Temporal. */
export interface TemporalValue<Type extends TemporalType> {
  readonly [Symbol.toStringTag]: `Temporal.${Type}`;
}

/**
 * Returns the ISO 8601 string of a Temporal value, and any other value unchanged. Parsers read that string, so a value
 * has the same meaning whether it is passed directly or as JSON. The tag also identifies a polyfill's values.
 */
export function serializeTemporal(value: unknown): unknown {
  if (typeof value !== "object" || value === null || !(Symbol.toStringTag in value)) return value;
  return String(value[Symbol.toStringTag]).startsWith("Temporal.") ? value.toString() : value;
}

/** Temporal writes the ISO date for every calendar system, so `[u-ca=hebrew]` does not change which day it is. */
export const stripCalendarAnnotation = (isoString: string): string => isoString.replace(/\[u-ca=[\w-]+\]$/, "");
