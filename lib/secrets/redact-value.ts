// Redacts the strings inside results, notes and errors. A value that contains no secret is returned as it is.
import { getErrorMessage } from "../common/errors.ts";
import { isPlainObject } from "../model/json.ts";
import type { Secrets } from "./secrets.ts";

/** A weak secret such as "name" must not rename the properties of a result. */
const MIN_REDACTED_KEY_LENGTH = 12;
/** Deeper values are rejected as JSON, so they are never stored. */
const MAX_DEPTH = 110;
const ERROR_FIELDS = ["name", "message", "stack", "code"];

export function redactValue<T>(value: T, secrets: Secrets): T {
  const copies = new Map<object, unknown>();
  const visit = (item: unknown, depth: number): unknown => {
    if (typeof item === "string") return secrets.redact(item);
    if (!(Array.isArray(item) || isPlainObject(item) || item instanceof Error) || depth > MAX_DEPTH) return item;
    if (copies.has(item)) return copies.get(item);
    // Ends the recursion of a circular value.
    copies.set(item, item);
    const keys = item instanceof Error ? [...ERROR_FIELDS, ...Object.getOwnPropertyNames(item)] : Object.keys(item);
    let isChanged = false;
    const entries = keys.map((key): [string, unknown] => {
      const member = (item as Record<string, unknown>)[key];
      const redactedKey = key.length < MIN_REDACTED_KEY_LENGTH ? key : secrets.redact(key);
      const redactedMember = visit(member, depth + 1);
      isChanged ||= redactedKey !== key || !Object.is(redactedMember, member);
      return [redactedKey, redactedMember];
    });
    if (isChanged) copies.set(item, createCopy(item, entries));
    return copies.get(item);
  };
  return visit(value, 0) as T;
}

function createCopy(original: object, entries: [string, unknown][]): unknown {
  if (Array.isArray(original)) return Object.assign([], Object.fromEntries(entries));
  if (!(original instanceof Error)) return Object.fromEntries(entries);
  const error: Error = Object.setPrototypeOf(new Error(), Object.getPrototypeOf(original));
  for (const [key, value] of entries) {
    const enumerable = Object.prototype.propertyIsEnumerable.call(original, key);
    Object.defineProperty(error, key, { value, enumerable, writable: true, configurable: true });
  }
  return error;
}

/** Keeps the error's class and properties, and therefore its effect on retries. Never throws. */
export function redactThrown(thrown: unknown, secrets: Secrets): unknown {
  const message = getErrorMessage(thrown);
  const redactedMessage = secrets.redact(message);
  const isOpaque = typeof thrown !== "string" && !(thrown instanceof Error);
  try {
    return isOpaque && redactedMessage !== message ? new Error(redactedMessage) : redactValue(thrown, secrets);
  } catch {
    // A getter of `thrown` threw.
    return new Error(redactedMessage);
  }
}
