// Runtime validation of single values, for callers that TypeScript does not check.
import { inspect } from "node:util";
import { CitrineError, type InputPath } from "./errors.ts";

const MAX_STRING_LENGTH = 10_000;

export function createInputError(path: InputPath, message: string): CitrineError {
  return new CitrineError("INVALID_INPUT", message, { path });
}

export const formatValue = (value: unknown): string =>
  inspect(value, { depth: 0, maxStringLength: 60, maxArrayLength: 3 });

/** Rejects unknown fields, so that a misspelt option is not silently ignored. */
export function validateFields(
  input: unknown,
  known: ReadonlySet<string>,
  description: string,
  path: InputPath = [],
): void {
  if (typeof input !== "object" || input === null || Array.isArray(input)) {
    throw createInputError(path, `Expected an object for ${description}; received ${formatValue(input)}.`);
  }
  for (const field in input) {
    if (!known.has(field)) {
      throw createInputError(
        [...path, field],
        `"${field}" is not a field of ${description}. The fields are ${[...known].join(", ")}.`,
      );
    }
  }
}

export function validateInteger(value: unknown, minimum: number, maximum: number, path: InputPath): number {
  if (typeof value === "number" && Number.isInteger(value) && value >= minimum && value <= maximum) return value;
  throw createInputError(
    path,
    `${path.at(-1)} must be an integer from ${minimum} to ${maximum}; received ${formatValue(value)}.`,
  );
}

export function validateString(value: unknown, path: InputPath): string {
  if (typeof value === "string" && value.length <= MAX_STRING_LENGTH) return value;
  throw createInputError(
    path,
    `${path.at(-1)} must be a string of at most ${MAX_STRING_LENGTH} characters; received ${formatValue(value)}.`,
  );
}

export function validateEnum<T>(value: unknown, choices: readonly T[], path: InputPath): T {
  if (choices.includes(value as T)) return value as T;
  throw createInputError(path, `${path.at(-1)} must be one of ${choices.join(", ")}; received ${formatValue(value)}.`);
}
