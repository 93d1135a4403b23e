import { createInputError, formatValue, validateFields, validateInteger } from "../common/validation.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";

/** A number of bytes, or a string such as "500MB" or "2GiB". */
export type ByteSize = number | string;

/** The `logs` option: the retention of run logs. */
export interface RunLogOptions {
  /** How long a log is retained after the start of its run. Default: 30 days. */
  maxAge?: Duration | undefined;
  /** The limit of all logs together. 0 turns logs off. Default: 1 GiB, or 32 MiB on a RamStore. */
  maxSize?: ByteSize | undefined;
  /** A run with more output keeps its beginning and its end. Default: 32 MiB, or a quarter of `maxSize` if that is less. */
  maxRunSize?: ByteSize | undefined;
}

/** In milliseconds and bytes. */
export interface RunLogLimits {
  readonly maxAge: number;
  readonly maxSize: number;
  readonly maxRunSize: number;
}

const OPTION_FIELDS = new Set(["maxAge", "maxSize", "maxRunSize"]);
const MIN_SIZE_BYTES = 16 * 1024;
const DEFAULT_MAX_AGE_MS = 30 * 86_400_000;
const DEFAULT_MAX_RUN_BYTES = 32 * 2 ** 20;

function parseByteSize(size: ByteSize, field: string, minBytes: number): number {
  const [, digits, prefix = "", binary] = /^(\d+(?:\.\d+)?) ?(?:([kmgt])(i)?)?b$/i.exec(String(size).trim()) ?? [];
  const exponent = prefix === "" ? 0 : "kmgt".indexOf(prefix.toLowerCase()) + 1;
  const bytes = typeof size === "number" ? size : Math.round(Number(digits) * (binary ? 1024 : 1000) ** exponent);
  if (Number.isSafeInteger(bytes) && (bytes >= MIN_SIZE_BYTES || bytes === minBytes)) return bytes;
  throw createInputError(
    ["logs", field],
    `logs.${field} must be a size of at least 16KiB, such as "500MB" or "2GiB"; received ${formatValue(size)}.`,
  );
}

/** Returns only the limits that `options` sets. */
export function parseRunLogOptions(options: RunLogOptions = {}): Partial<RunLogLimits> {
  validateFields(options, OPTION_FIELDS, "the logs option", ["logs"]);
  const { maxAge, maxSize, maxRunSize } = options;
  const agePath = ["logs", "maxAge"];
  const limits = {
    ...(maxAge !== undefined && {
      maxAge: validateInteger(parseDuration(maxAge, agePath), 1000, Number.MAX_SAFE_INTEGER, agePath),
    }),
    ...(maxSize !== undefined && { maxSize: parseByteSize(maxSize, "maxSize", 0) }),
    ...(maxRunSize !== undefined && { maxRunSize: parseByteSize(maxRunSize, "maxRunSize", MIN_SIZE_BYTES) }),
  };
  if (!limits.maxSize || (limits.maxRunSize ?? 0) <= limits.maxSize / 2) return limits;
  throw createInputError(
    ["logs", "maxRunSize"],
    `logs.maxRunSize (${maxRunSize}) must not exceed half of logs.maxSize (${maxSize}). Lower it, or raise maxSize.`,
  );
}

export function applyDefaultLimits(limits: Partial<RunLogLimits>, defaultMaxBytes: number): RunLogLimits {
  const { maxAge = DEFAULT_MAX_AGE_MS, maxSize = Math.max(defaultMaxBytes, 4 * (limits.maxRunSize ?? 0)) } = limits;
  return { maxAge, maxSize, maxRunSize: limits.maxRunSize ?? Math.min(DEFAULT_MAX_RUN_BYTES, Math.floor(maxSize / 4)) };
}
