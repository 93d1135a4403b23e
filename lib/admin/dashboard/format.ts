import type { FullKey } from "../../model/keys.ts";
import type { HistoryEntry } from "./api.ts";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

type Instant = string | number;

const createFormatter = (options: Intl.DateTimeFormatOptions) => {
  const formatter = new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options });
  return (instant: Instant): string => formatter.format(new Date(instant));
};

export const formatHourMinute = createFormatter({ hour: "2-digit", minute: "2-digit" });
export const formatDayMonth = createFormatter({ day: "numeric", month: "short" });
export const formatFullTime = createFormatter({ dateStyle: "full", timeStyle: "long" });
const formatTimeOfDay = createFormatter({ timeStyle: "medium" });
const formatDate = createFormatter({ dateStyle: "medium" });

/** In the browser's zone, omitting the parts of the date that equal those of `now`. */
export function formatClockTime(instant: Instant, now: Instant): string {
  if (formatDate(instant) === formatDate(now)) return formatTimeOfDay(instant);
  const isSameYear = new Date(instant).getFullYear() === new Date(now).getFullYear();
  return `${(isSameYear ? formatDayMonth : formatDate)(instant)}, ${formatHourMinute(instant)}`;
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 10_000) return `${Number((ms / 1000).toFixed(1))} s`;
  if (ms < 2 * MINUTE) return `${Math.round(ms / 1000)} s`;
  if (ms < 2 * HOUR) return `${Math.round(ms / MINUTE)} min`;
  return ms < 2 * DAY ? `${Math.round(ms / HOUR)} h` : `${formatNumber(Math.round(ms / DAY))} days`;
}

const DURATION_UNITS = [
  ["d", DAY],
  ["h", HOUR],
  ["min", MINUTE],
  ["s", 1000],
  ["ms", 1],
] as const;

/** For configured durations, which must not be rounded. */
export function formatExactDuration(ms: number): string {
  let remainingMs = ms;
  const parts = DURATION_UNITS.flatMap(([unit, unitMs]) => {
    const count = Math.floor(remainingMs / unitMs);
    remainingMs %= unitMs;
    return count > 0 ? `${count} ${unit}` : [];
  });
  return parts.join(" ") || "0 ms";
}

export function formatRelativeTime(instant: Instant, now: Instant): string {
  const seconds = Math.round((new Date(instant).getTime() - new Date(now).getTime()) / 1000);
  if (seconds === 0) return "now";
  const span = formatDuration(Math.abs(seconds) * 1000);
  return seconds > 0 ? `in ${span}` : `${span} ago`;
}

export const formatNumber = (value: number | undefined): string => value?.toLocaleString() ?? "–";

export const pluralize = (count: number | undefined, noun: string): string =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatJson = (value: unknown): string => JSON.stringify(value, null, 2) ?? "";

export const formatKey = ({ group, name }: FullKey): string => (group === "DEFAULT" ? name : `${group} / ${name}`);

export const toKeyId = ({ group, name }: FullKey): string => JSON.stringify([group, name]);

/** Converts "exitCode" to "Exit code". */
export function formatFieldLabel(field: string): string {
  const words = field.replace(/([a-z])([A-Z])/g, (_, last, first) => `${last} ${first.toLowerCase()}`);
  return words.charAt(0).toUpperCase() + words.slice(1);
}

const SKIP_DESCRIPTIONS: Record<NonNullable<HistoryEntry["reason"]>, string> = {
  dependency: "A dependency did not succeed",
  misfire: "It was too late to run",
  overlap: "An earlier run had not ended",
  paused: "It was paused",
  vetoed: "A listener vetoed it",
  expired: "It had expired",
  "no-handler": "No scheduler had its handler",
  removed: "It was removed",
  clock: "The clock jumped",
};

/** Returns the first line of the error, or the reason for a skip. */
export function summarizeEntry({
  error,
  message,
  reason,
}: Pick<HistoryEntry, "error" | "message" | "reason">): string | undefined {
  return error?.split("\n", 1)[0] ?? message ?? (reason && SKIP_DESCRIPTIONS[reason]);
}
