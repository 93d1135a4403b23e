import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";

/** A file does not contain what was written to it. Recovery may still succeed from other files. */
export class CorruptionError extends Error {
  constructor(path: string, offset: number | undefined, detail: string) {
    super(`${path}${offset === undefined ? "" : `, byte ${offset}`}: ${detail}`);
  }
}

export function hasErrorCode(error: unknown, ...codes: string[]): boolean {
  return codes.includes((error as NodeJS.ErrnoException | undefined)?.code ?? "");
}

export function createDamagedError(directory: string, causes: readonly CorruptionError[]): CitrineError {
  const details = causes.map(({ message }) => `${message}.`).join(" ");
  return new CitrineError(
    "STORE_DAMAGED",
    `The state directory ${directory} is corrupt and cannot be fully recovered. ${details} Restore it from a backup, or run \`citrine repair --state ${directory}\` to see what can be recovered. Nothing was changed.`,
    { cause: causes[0] },
  );
}

export function createClosedError(directory: string): CitrineError {
  return new CitrineError("CLOSED", `The store in ${directory} is not open.`);
}

export function toReadError(path: string, cause: unknown): CitrineError {
  if (cause instanceof CitrineError) return cause;
  const code = hasErrorCode(cause, "ENOENT") ? "NOT_FOUND" : "STORE_READ_FAILED";
  const message = `Cannot read ${path}: ${getErrorMessage(cause)}. Check the path and its permissions.`;
  return new CitrineError(code, message, { cause });
}

export function toWriteError(directory: string, cause: unknown): CitrineError {
  if (cause instanceof CitrineError) return cause;
  return new CitrineError(
    "STORE_WRITE_FAILED",
    `Cannot write to ${directory}: ${getErrorMessage(cause)}. Earlier commits are intact. Check the free disk space and the directory's permissions.`,
    { cause },
  );
}
