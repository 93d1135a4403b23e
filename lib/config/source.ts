// Reads and decodes config files, and formats source locations for error messages.
import { createReadStream } from "node:fs";
import { dirname, isAbsolute, join } from "node:path";
import { getSystemErrorMap } from "node:util";
import { CitrineError, getErrorMessage, type InputPath } from "../common/errors.ts";

export const MIB = 1024 * 1024;
export const MAX_FILE_BYTES = 64 * MIB;
export const MAX_NESTING_DEPTH = 100;
const ENCODING_BY_BOM: Record<string, string> = { fffe: "utf-16le", feff: "utf-16be" };

/** Returns the `file:line:column` of a value, or of its descendant at `path`. Lazy, because only messages need it. */
export type Origin = (path?: InputPath) => string;

/** Returns the origin of the descendant at `segments`. */
export function getChildOrigin(origin: Origin, ...segments: InputPath): Origin {
  return (path = []) => origin([...segments, ...path]);
}

export function createConfigError(location: string, message: string, cause?: unknown): CitrineError {
  return new CitrineError("INVALID_CONFIG", `${location}: ${message}`, { cause });
}

/** Calls `validate`, and rethrows its `CitrineError` as `INVALID_CONFIG` with the location of the error's `path`. */
export function validateAt<T>(origin: Origin, validate: () => T): T {
  try {
    return validate();
  } catch (error) {
    if (!(error instanceof CitrineError) || error.code === "INVALID_CONFIG") throw error;
    throw createConfigError(origin(error.path), error.message, error);
  }
}

/** Resolves `path` against the directory of `file`. The result is relative if `file` is, to keep messages short. */
export function resolveRelativePath(file: string, path: string): string {
  return isAbsolute(path) ? path : join(dirname(file), path);
}

/** Streams, because `stat` reports no size for a pipe or a device. `referenceOrigin` locates the reference to `file`. */
export async function readBytes(file: string, referenceOrigin?: Origin): Promise<Buffer> {
  const createReadError = (reason: string, cause?: unknown) =>
    referenceOrigin
      ? createConfigError(referenceOrigin(), `Cannot read ${file}: ${reason}.`, cause)
      : createConfigError(file, `Cannot read the file: ${reason}.`, cause);
  const chunks = await createReadStream(file, { end: MAX_FILE_BYTES })
    .toArray()
    .catch((error) => {
      throw createReadError(getSystemErrorMap().get(error.errno)?.[1] ?? getErrorMessage(error), error);
    });
  const bytes = Buffer.concat(chunks);
  if (bytes.length > MAX_FILE_BYTES) throw createReadError(`it exceeds the size limit of ${MAX_FILE_BYTES / MIB} MiB`);
  return bytes;
}

export class Source {
  readonly file: string;
  /** With line endings normalized to LF. */
  readonly text: string;

  constructor(file: string, text: string) {
    this.file = file;
    this.text = text.replace(/\r\n?/g, "\n");
    if (!/[^\s\0]/.test(text)) throw createConfigError(`${file}:1`, "The file is empty. It may be truncated.");
  }

  static decode(file: string, bytes: Buffer, encoding = "utf-8"): Source {
    const label = ENCODING_BY_BOM[bytes.toString("hex", 0, 2)] ?? encoding;
    let text: string;
    try {
      text = new TextDecoder(label, { fatal: true }).decode(bytes);
    } catch (error) {
      const line = bytes.toString().split("\ufffd", 1)[0]?.split("\n").length;
      throw createConfigError(
        `${file}:${line}`,
        `The file cannot be decoded as ${label.toUpperCase()}. Save it as UTF-8.`,
        error,
      );
    }
    return new Source(file, text);
  }

  /** Returns the `file:line:column` of an offset in `text`. */
  formatLocation(offset: number): string {
    let line = 1;
    let start = 0;
    for (let end = this.text.indexOf("\n"); end >= 0 && end < offset; end = this.text.indexOf("\n", start)) {
      line += 1;
      start = end + 1;
    }
    return `${this.file}:${line}:${offset - start + 1}`;
  }
}
