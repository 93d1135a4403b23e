// Reads a JOB_DATA column: a serialized JobDataMap or, with `useProperties`, the content of a properties file.
import { parseLines } from "dot-properties";
import { CitrineError } from "../../../common/errors.ts";
import { getClassName, getField, isJavaStream, type JavaValue, listElements, parseJavaStream } from "./java-stream.ts";
import type { RowContext } from "./tables.ts";

/** A double represents this many significant decimal digits without loss. */
const MAX_EXACT_DIGITS = 15;
const MAX_BIG_NUMBER_BYTES = 1000;

/** Returns undefined for an empty map. Messages name keys and classes, but no values, which may be secrets. */
export function readJobData(bytes: Buffer | null, context: RowContext): Record<string, unknown> | undefined {
  if (bytes === null || bytes.length === 0) return undefined;
  const entries = isJavaStream(bytes) ? readSerializedMap(parseJavaStream(bytes), context) : readProperties(bytes);
  return entries.length === 0 ? undefined : Object.fromEntries(entries);
}

function readProperties(bytes: Buffer): string[][] {
  // Properties.store always begins with a comment.
  if (bytes.toString("latin1", 0, 1) !== "#")
    throw new CitrineError("INVALID_DATA", "Its job data is neither a serialized JobDataMap nor Java properties.");
  return parseLines(bytes.toString("latin1")).filter((line) => Array.isArray(line));
}

function readSerializedMap(dataMap: JavaValue, context: RowContext): [string, unknown][] {
  const elements = listElements(getField(dataMap, "map") ?? dataMap);
  const entries: [string, unknown][] = [];
  const unsupportedEntries: string[] = [];
  for (let index = 0; index < elements.length; index += 2) {
    const [key, javaValue = null] = [elements[index], elements[index + 1]];
    if (typeof key !== "string")
      throw new CitrineError("INVALID_DATA", `Its job data has a key of the class ${getClassName(key)}, not a string.`);
    const value = convertValue(javaValue, key, context);
    if (value === undefined) unsupportedEntries.push(`"${key}" (${getClassName(javaValue)})`);
    entries.push([key, value]);
  }
  if (unsupportedEntries.length === 0) return entries;
  throw new CitrineError(
    "INVALID_DATA",
    `Its job data has values that are not strings, finite numbers or booleans: ${unsupportedEntries.join(", ")}.`,
  );
}

/** Returns undefined if JSON has no equivalent. */
function convertValue(javaValue: JavaValue, key: string, { origin, warnings }: RowContext): unknown {
  if (javaValue === null || typeof javaValue === "string") return javaValue;
  const value = getField(javaValue, "value");
  const convertDecimal = (unscaled: JavaValue | undefined, scale: JavaValue): number | string | undefined => {
    if (typeof unscaled !== "bigint" || typeof scale !== "number") return undefined;
    const text = formatDecimal(unscaled, scale);
    const isExact = scale === 0 ? Number.isSafeInteger(Number(text)) : String(unscaled).length <= MAX_EXACT_DIGITS;
    if (isExact && Math.abs(scale) < 100) return Number(text);
    warnings.add(origin, `The value of "${key}" does not fit a JavaScript number, so it is kept as a string.`);
    return text;
  };
  switch (getClassName(javaValue)) {
    case "java.lang.Boolean":
    case "java.lang.Character":
      return typeof value === "boolean" || typeof value === "string" ? value : undefined;
    case "java.lang.Byte":
    case "java.lang.Short":
    case "java.lang.Integer":
    case "java.lang.Double":
      return Number.isFinite(value) ? value : undefined;
    case "java.lang.Float":
      return Number.isFinite(value) ? toShortestDecimal(value as number) : undefined;
    case "java.lang.Long":
      return convertDecimal(value, 0);
    case "java.math.BigInteger":
      return convertDecimal(readBigInteger(javaValue), 0);
    case "java.math.BigDecimal":
      return convertDecimal(readBigInteger(getField(javaValue, "intVal")), getField(javaValue, "scale"));
    default:
      return undefined;
  }
}

/** Returns 0.1 for Java's 0.1f, whose exact value is 0.10000000149011612. */
function toShortestDecimal(float: number): number {
  for (let precision = 1; ; precision++) {
    const candidate = Number(float.toPrecision(precision));
    if (Math.fround(candidate) === float || precision > MAX_EXACT_DIGITS) return candidate;
  }
}

function readBigInteger(object: JavaValue): bigint | undefined {
  const magnitude = getField(object, "magnitude");
  if (!Array.isArray(magnitude) || magnitude.length > MAX_BIG_NUMBER_BYTES) return undefined;
  const absolute = BigInt(`0x0${Buffer.from(magnitude.filter((byte) => typeof byte === "number")).toString("hex")}`);
  return getField(object, "signum") === -1 ? -absolute : absolute;
}

function formatDecimal(unscaled: bigint, scale: number): string {
  const digitCount = String(unscaled).replace("-", "").length;
  if (scale === 0) return String(unscaled);
  if (scale < 0 || scale >= digitCount) return `${unscaled}e${-scale}`;
  return `${String(unscaled).slice(0, -scale)}.${String(unscaled).slice(-scale)}`;
}
