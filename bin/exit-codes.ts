import { CommanderError } from "commander";
import { CitrineError, getErrorMessage } from "../lib/common/errors.ts";
import { printToStderr } from "./output/output.ts";

export const EXIT_CODES = { failed: 1, invalidInput: 2, notFound: 3, locked: 4, corrupt: 5 };

const EXIT_CODE_BY_ERROR_CODE: Record<string, number> = {
  MISSING_SECRET: EXIT_CODES.invalidInput,
  NEVER_FIRES: EXIT_CODES.invalidInput,
  NOT_FOUND: EXIT_CODES.notFound,
  STORE_LOCKED: EXIT_CODES.locked,
  STORE_LOST: EXIT_CODES.locked,
  STORE_DAMAGED: EXIT_CODES.corrupt,
  STORE_TOO_NEW: EXIT_CODES.corrupt,
};

/** Prints `error` to standard error, and returns its exit code. */
export function reportError(error: unknown): number {
  // Disposal failed while another error was propagating.
  if (error instanceof SuppressedError) return reportError(error.error);
  // Commander has already printed its message, or the requested help.
  if (error instanceof CommanderError) return error.exitCode && EXIT_CODES.invalidInput;
  if (error instanceof CitrineError) {
    printToStderr(`citrine: ${error.message}`);
    return error.code.startsWith("INVALID_")
      ? EXIT_CODES.invalidInput
      : (EXIT_CODE_BY_ERROR_CODE[error.code] ?? EXIT_CODES.failed);
  }
  const isBug = error instanceof Error && !("syscall" in error);
  printToStderr(`citrine: ${isBug ? error.stack : getErrorMessage(error)}`);
  return EXIT_CODES.failed;
}
