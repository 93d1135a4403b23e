import { isDeepStrictEqual } from "node:util";
import { CitrineError, type InputPath } from "../common/errors.ts";

/** Users' data is stored as JSON text: it cannot be changed by accident, and every store keeps it exactly. */
export type JsonText = string;

const MAX_DATA_BYTES = 1024 * 1024;
const MAX_DATA_DEPTH = 100;

export function isPlainObject(value: unknown): value is Record<string, unknown> {
  if (typeof value !== "object" || value === null) return false;
  const prototype: unknown = Object.getPrototypeOf(value);
  // Test runners make objects in other realms, whose Object.prototype is not ours.
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Rejects any value that `JSON.stringify` would change, except that a property whose value is undefined is omitted. */
export function toJsonText(value: unknown, field: string, maxBytes: number = MAX_DATA_BYTES): JsonText | undefined {
  if (value === undefined) return undefined;
  validateJson(value, [field], { maxBytes, minBytes: 0 });
  return assertJsonSize(JSON.stringify(value), field, maxBytes);
}

export function assertJsonSize(text: JsonText, field: string, maxBytes: number = MAX_DATA_BYTES): JsonText {
  // A UTF-16 code unit takes at most three bytes in UTF-8.
  if (text.length * 3 > maxBytes && Buffer.byteLength(text) > maxBytes) throw createSizeError(field, maxBytes);
  return text;
}

/** `size.minBytes` is a lower bound of the output so far, which ends the traversal of a huge value early. */
function validateJson(value: unknown, path: (string | number)[], size: { maxBytes: number; minBytes: number }): void {
  size.minBytes += typeof value === "string" ? value.length + 2 : 1;
  if (size.minBytes > size.maxBytes) throw createSizeError(path[0] as string, size.maxBytes);
  if (value === null || typeof value === "string" || typeof value === "boolean") return;
  if (Number.isFinite(value) && !Object.is(value, -0)) return;
  const isArray = Array.isArray(value);
  if (!isArray && !isPlainObject(value)) {
    throw createDataError(path, `is ${describeType(value)}, which JSON cannot represent. ${getRemedy(value)}`);
  }
  if (path.length > MAX_DATA_DEPTH) {
    throw createDataError(
      path.slice(0, 3),
      `is circular, or is nested more than ${MAX_DATA_DEPTH} levels deep. Flatten it`,
    );
  }
  for (const key of isArray ? value.keys() : Object.keys(value)) {
    const member = (value as Record<string | number, unknown>)[key];
    if (typeof key === "string") {
      if (member === undefined) continue;
      size.minBytes += key.length;
    }
    path.push(key);
    validateJson(member, path, size);
    path.pop();
  }
}

function describeType(value: unknown): string {
  if (typeof value === "number") return Object.is(value, -0) ? "-0" : String(value);
  if (value === undefined) return "undefined";
  return `a ${typeof value === "object" ? (value?.constructor?.name ?? "class instance") : typeof value}`;
}

function getRemedy(value: unknown): string {
  if (value === undefined) return "Use null";
  return value instanceof Date
    ? "Pass date.toISOString()"
    : "Convert it to a string, a number, an array or a plain object";
}

function createSizeError(field: string, maxBytes: number): CitrineError {
  const limit = maxBytes < MAX_DATA_BYTES ? `${maxBytes / 1024} KiB` : "1 MiB";
  return createDataError([field], `is larger than ${limit} as UTF-8 JSON. Store it elsewhere and pass a reference`);
}

/** Formats a path as JavaScript would write it, such as `data.lines[0].price`. */
export function formatPath(path: InputPath): string {
  return path.map((step, index) => (typeof step === "number" ? `[${step}]` : index ? `.${step}` : step)).join("");
}

function createDataError(path: InputPath, problem: string): CitrineError {
  return new CitrineError("INVALID_DATA", `${formatPath(path)} ${problem}.`, { path: [...path] });
}

export function fromJsonText(text: JsonText | undefined): unknown {
  return text === undefined ? undefined : JSON.parse(text);
}

/** The order of an object's keys makes no difference. */
export function isSameJson(a: JsonText | undefined, b: JsonText | undefined): boolean {
  return a === b || (a?.length === b?.length && isDeepStrictEqual(fromJsonText(a), fromJsonText(b)));
}

/** Objects merge key by key; any other value replaces what is under it. */
export function mergeJson(under: JsonText | undefined, over: JsonText | undefined): JsonText | undefined {
  if (under === undefined || over === undefined) return over ?? under;
  if (!under.startsWith("{") || !over.startsWith("{")) return over;
  return JSON.stringify({ ...JSON.parse(under), ...JSON.parse(over) });
}
