// Structured cloning drops an error's code, its other properties and a custom name, so they are sent beside it.
import { getErrorMessage } from "../common/errors.ts";

const MAX_CAUSE_DEPTH = 10;
const BUILT_IN_CLASSES = [EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError];

export interface SerializedError {
  readonly name: string;
  readonly message: string;
  readonly stack?: string | undefined;
  readonly properties?: Record<string, unknown>;
  readonly cause?: SerializedError | { readonly value: unknown } | undefined;
}

function isCloneable(value: unknown): boolean {
  try {
    structuredClone(value);
    return true;
  } catch {
    return false;
  }
}

export function serializeError(thrown: unknown, depth = 0): SerializedError {
  const message = getErrorMessage(thrown);
  if (!(thrown instanceof Error)) return { name: "Error", message };
  const { name, stack, code, cause } = thrown as NodeJS.ErrnoException;
  const entries = Object.entries({ ...thrown, code, cause: undefined });
  const properties = Object.fromEntries(entries.filter(([, value]) => value !== undefined && isCloneable(value)));
  const serialized = { name: String(name), message, stack, properties };
  if (cause instanceof Error && depth < MAX_CAUSE_DEPTH)
    return { ...serialized, cause: serializeError(cause, depth + 1) };
  return cause !== undefined && isCloneable(cause) ? { ...serialized, cause: { value: cause } } : serialized;
}

export function deserializeError({ name, message, stack, properties, cause }: SerializedError): Error {
  const ErrorClass = BUILT_IN_CLASSES.find((candidate) => candidate.name === name) ?? Error;
  const error = new ErrorClass(message, cause && { cause: "value" in cause ? cause.value : deserializeError(cause) });
  if (error.name !== name) error.name = name;
  return Object.assign(error, properties, { stack: stack ?? `${name}: ${message}` });
}
