// All output passes through here, so that user-supplied strings cannot inject terminal escape sequences.
import { once } from "node:events";
import { maskEmbeddedSecrets } from "../../lib/secrets/detect.ts";

/** Control characters, line separators and bidirectional overrides. */
const UNSAFE_CHARACTERS = /[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;
/** Testing for this is several times faster than a replacement that finds nothing. */
const PRINTABLE_ASCII = /^[ -~]*$/;
const CHUNK_LENGTH = 64 * 1024;
const PROGRESS_INTERVAL_MS = 500;

export const NOT_RUNNING_NOTICE = "No scheduler is running, so nothing fires until citrine run.";

const escapeCharacter = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** Escapes a string for one line of output. Valid JSON stays valid and keeps its value. */
export const escapeLine = (text: string): string =>
  PRINTABLE_ASCII.test(text) ? text : text.replace(UNSAFE_CHARACTERS, escapeCharacter);

/** Like `escapeLine`, but keeps newlines and tabs. */
export const escapeMultiline = (text: string): string =>
  text
    .replaceAll("\r\n", "\n")
    .replace(UNSAFE_CHARACTERS, (match) => (match === "\n" || match === "\t" ? match : escapeCharacter(match)));

export const toJsonLine = (value: unknown): string => escapeLine(JSON.stringify(value));

/** Prints lines that are already escaped, with backpressure. */
export async function printLines(lines: Iterable<string>): Promise<void> {
  let chunk = "";
  for (const line of lines) {
    chunk += `${line}\n`;
    if (chunk.length < CHUNK_LENGTH) continue;
    await writeStdout(chunk);
    chunk = "";
  }
  await writeStdout(chunk);
}

export async function writeStdout(chunk: string | Buffer): Promise<void> {
  if (!process.stdout.write(chunk)) await once(process.stdout, "drain");
}

export const printText = (text: string): Promise<void> => printLines([escapeMultiline(text)]);

/** Prints `result` with `--json`, and `text` otherwise. */
export const printResult = ({ json }: { json?: boolean }, result: unknown, text: string): Promise<void> =>
  json ? printLines([toJsonLine(result)]) : printText(text);

/** Errors and warnings repeat the user's arguments, which may be URLs with passwords. */
export const formatDiagnostic = (text: string): string => escapeMultiline(maskEmbeddedSecrets(text));

export function printToStderr(text: string): void {
  process.stderr.write(`${formatDiagnostic(text)}\n`);
}

export const printWarning = (text: string): void => printToStderr(`warning: ${text}`);

/** While `task` runs, shows `label` and the elapsed time on standard error, if that is a terminal. */
export async function withProgress<R>(
  label: string,
  task: (setStatus: (status: string) => void) => Promise<R>,
): Promise<R> {
  if (!process.stderr.isTTY) return task(() => {});
  const startTime = performance.now();
  let statusPrefix = "";
  let isVisible = false;
  const timer = setInterval(() => {
    isVisible = true;
    const line = escapeLine(
      `${maskEmbeddedSecrets(label)}… ${statusPrefix}${Math.round((performance.now() - startTime) / 1000)} s`,
    );
    process.stderr.write(`\r\x1b[K${line.slice(0, process.stderr.columns - 1)}`);
  }, PROGRESS_INTERVAL_MS);
  try {
    return await task((status) => {
      statusPrefix = `${status}, `;
    });
  } finally {
    clearInterval(timer);
    if (isVisible) process.stderr.write("\r\x1b[K");
  }
}
