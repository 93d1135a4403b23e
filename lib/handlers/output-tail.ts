import type { Readable } from "node:stream";
import { MAX_MATCH_LENGTH } from "../secrets/encodings.ts";
import type { Secrets } from "../secrets/secrets.ts";

const MAX_TAIL_LENGTH = 2000;

/**
 * Consumes `stream` and retains only its tail. Returns a function that returns the current tail with secrets redacted,
 * or undefined if it is empty.
 */
export function captureTail(stream: Readable, secrets: Secrets): () => string | undefined {
  let tail = "";
  stream.setEncoding("utf8").on("data", (chunk: string) => {
    // The margin keeps the beginning of a secret that ends inside the tail.
    tail = (tail + chunk).slice(-MAX_TAIL_LENGTH - MAX_MATCH_LENGTH);
  });
  return () => {
    if (tail.length <= MAX_TAIL_LENGTH) return secrets.redact(tail) || undefined;
    return `…${secrets.redact(tail, tail.length - MAX_TAIL_LENGTH).toWellFormed()}`;
  };
}

/** Removes null and undefined values; `fire.note` rejects undefined. */
export function omitNullish(fields: Record<string, unknown>): Record<string, unknown> {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined && value !== null));
}
