// STOMP 1.2 frames, as ActiveMQ writes and reads them.

export type Headers = Readonly<Record<string, string | undefined>>;

export interface Frame {
  readonly command: string;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: Buffer;
}

const NEWLINE = 10;
const CARRIAGE_RETURN = 13;
/** Above the 100 MiB that ActiveMQ accepts. */
const MAX_FRAME_BYTES = 128 * 1024 * 1024;
const ESCAPES: Record<string, string> = { "\\": "\\\\", "\n": "\\n", "\r": "\\r", ":": "\\c" };
const UNESCAPES = Object.fromEntries(Object.entries(ESCAPES).map(([plain, escaped]) => [escaped, plain]));
const NUL = Buffer.of(0);

const ESCAPED_PATTERN = /[\\\n\r:]/g;
/** STOMP exempts CONNECT from escaping, but ActiveMQ unescapes it anyway. A literal colon is correct for both. */
const ESCAPED_IN_CONNECT_PATTERN = /[\\\n\r]/g;

export function encodeHeaderLine(name: string, value: string, escapedPattern = ESCAPED_PATTERN): string {
  return `${name}:${value.replace(escapedPattern, (character) => ESCAPES[character] ?? character)}\n`;
}

/** A `body` that contains a NUL byte requires a `content-length` header. */
export function encodeFrame(command: string, headers: Headers, body: Buffer = Buffer.alloc(0)): Buffer {
  const escapedPattern = command === "CONNECT" ? ESCAPED_IN_CONNECT_PATTERN : ESCAPED_PATTERN;
  let head = `${command}\n`;
  for (const [name, value] of Object.entries(headers)) {
    if (value !== undefined) head += encodeHeaderLine(name, value, escapedPattern);
  }
  return Buffer.concat([Buffer.from(`${head}\n`), body, NUL]);
}

/** Splits a byte stream into frames, and discards the heartbeats between them. */
export class FrameReader {
  #chunks: Buffer[] = [];
  #bufferedBytes = 0;
  /** A lower bound on the length of the incomplete frame. */
  #minFrameBytes = 0;

  /** Returns the frames that `chunk` completes. Throws if the stream is not STOMP. */
  read(chunk: Buffer): Frame[] {
    this.#chunks.push(chunk);
    this.#bufferedBytes += chunk.length;
    if (this.#bufferedBytes > MAX_FRAME_BYTES) throw new Error("received a frame larger than 128 MiB");
    // Concatenating a large frame's chunks on every read would take quadratic time.
    if (this.#chunks.length > 1 && (this.#bufferedBytes < this.#minFrameBytes || !chunk.includes(0))) return [];
    const bytes = Buffer.concat(this.#chunks);
    const frames: Frame[] = [];
    let start = 0;
    for (;;) {
      while (bytes[start] === NEWLINE || bytes[start] === CARRIAGE_RETURN) start++;
      const frame = this.#parseFrame(bytes, start);
      if (!frame) break;
      frames.push(frame);
      start += this.#minFrameBytes;
    }
    this.#bufferedBytes = bytes.length - start;
    this.#chunks = this.#bufferedBytes > 0 ? [bytes.subarray(start)] : [];
    return frames;
  }

  #parseFrame(bytes: Buffer, start: number): Frame | undefined {
    this.#minFrameBytes = 0;
    const bodyStart = findBodyStart(bytes, start);
    if (bodyStart === undefined) return undefined;
    const [command = "", ...lines] = bytes.toString("utf8", start, bodyStart).split(/\r?\n/);
    const headers = parseHeaders(lines);
    const length = headers["content-length"] ?? "";
    const end = /^\d+$/.test(length) ? bodyStart + Number(length) : bytes.indexOf(0, bodyStart);
    if (end < 0) return undefined;
    this.#minFrameBytes = end + 1 - start;
    if (end >= bytes.length) return undefined;
    if (bytes[end] !== 0) throw new Error("received a frame whose content-length does not match its body");
    return { command, headers, body: bytes.subarray(bodyStart, end) };
  }
}

/** Returns the index after the first empty line, which ends in LF or CRLF. */
function findBodyStart(bytes: Buffer, start: number): number | undefined {
  for (let end = bytes.indexOf(NEWLINE, start); end >= 0; end = bytes.indexOf(NEWLINE, end + 1)) {
    if (bytes[end + 1] === NEWLINE) return end + 2;
    if (bytes[end + 1] === CARRIAGE_RETURN && bytes[end + 2] === NEWLINE) return end + 3;
  }
  return undefined;
}

function parseHeaders(lines: string[]): Record<string, string> {
  const headers: Record<string, string> = Object.create(null);
  for (const line of lines) {
    const colon = line.indexOf(":");
    if (colon < 0) continue;
    headers[line.slice(0, colon)] ??= line.slice(colon + 1).replace(/\\[\\nrc]/g, (pair) => UNESCAPES[pair] ?? pair);
  }
  return headers;
}
