// The syntax of `${NAME}` and `${file:PATH}` references.
import { closeSync, constants, fstatSync, openSync, readFileSync } from "node:fs";

export const FILE_PREFIX = "file:";
const MAX_SECRET_FILE_BYTES = 1024 * 1024;

/**
 * Captures the escaping `$`, and the name: a variable, or `file:` and a path. The first character of the path
 * distinguishes it from a shell's `${file:-default}` and `${file:0:3}`.
 */
export const REFERENCE_PATTERN = /\$(\$?)\{([A-Za-z_]\w*|file:[A-Za-z_./][^}\n]{0,4095})\}/g;

export const hasReference = (text: string): boolean => text.matchAll(REFERENCE_PATTERN).some(([, escaped]) => !escaped);

/** Escapes `text` so that it resolves to itself: `$${NAME}` stands for a literal `${NAME}`. */
export function escapeReferences(text: string): string {
  return text.replace(REFERENCE_PATTERN, (reference) => `$${reference}`);
}

/** The same for a shell command, in which Citrine replaces only file references. */
export function escapeFileReferences(command: string): string {
  return command.replace(REFERENCE_PATTERN, (reference, _, name: string) =>
    name.startsWith(FILE_PREFIX) ? `$${reference}` : reference,
  );
}

/** Returns the file's content without its last line ending. */
export function readSecretFile(file: string): string {
  // Without O_NONBLOCK, opening a FIFO would block the event loop until it has a writer.
  const descriptor = openSync(file, constants.O_RDONLY | constants.O_NONBLOCK);
  try {
    const stats = fstatSync(descriptor);
    if (!stats.isFile()) throw new Error("it is not a regular file");
    if (stats.size > MAX_SECRET_FILE_BYTES) throw new Error("it exceeds the size limit of 1 MiB");
    const text = new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(descriptor));
    if (text.includes("\0")) throw new Error("it contains a NUL character");
    return text.replace(/\r?\n$/, "");
  } finally {
    closeSync(descriptor);
  }
}
