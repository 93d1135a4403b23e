// A frame is the byte 0x1E, a prefix of "checksum previousChecksum sequence length " in hexadecimal, and lines of JSON.
// JSON never contains that byte, so the frames after a corrupt one can still be found.
import { crc32 } from "node:zlib";

/** Identifies a commit: the number of commits up to it, and the checksum of its frame. */
export interface JournalPosition {
  readonly sequence: number;
  readonly lastChecksum: number;
}

export interface Frame {
  readonly checksum: number;
  readonly previousChecksum: number;
  readonly sequence: number;
  readonly payload: Buffer;
  /** Byte offsets in the segment; `end` is exclusive. */
  readonly start: number;
  readonly end: number;
}

type FramePrefix = [checksum: number, previousChecksum: number, sequence: number, payloadBytes: number];

export const INITIAL_POSITION: JournalPosition = { sequence: 0, lastChecksum: 0 };

const FRAME_MARKER = 0x1e;
const NEWLINE = 0x0a;
/** The checksum covers the frame from this offset on. */
const CHECKSUMMED_OFFSET = 10;
const PREFIX_BYTES = 41;
const PREFIX_PATTERN = /^([\da-f]{8}) ([\da-f]{8}) ([\da-f]{12}) ([\da-f]{8}) $/;

export const toHex = (value: number, digits = 8): string => value.toString(16).padStart(digits, "0");

function formatChecksummedFields(previousChecksum: number, sequence: number, payloadBytes: number): string {
  return `${toHex(previousChecksum)} ${toHex(sequence, 12)} ${toHex(payloadBytes)} `;
}

export function isSamePosition(a: JournalPosition | undefined, b: JournalPosition): boolean {
  return a?.sequence === b.sequence && a.lastChecksum === b.lastChecksum;
}

export function encodeFrame(
  sequence: number,
  previousChecksum: number,
  lines: readonly string[],
): { bytes: Buffer; checksum: number } {
  let payloadBytes = 0;
  for (const line of lines) payloadBytes += Buffer.byteLength(line) + 1;
  const bytes = Buffer.allocUnsafe(PREFIX_BYTES + payloadBytes);
  bytes.write(formatChecksummedFields(previousChecksum, sequence, payloadBytes), CHECKSUMMED_OFFSET, "latin1");
  let end = PREFIX_BYTES;
  for (const line of lines) end = bytes.writeUInt8(NEWLINE, end + bytes.write(line, end));
  const checksum = crc32(bytes.subarray(CHECKSUMMED_OFFSET));
  bytes.write(`\x1e${toHex(checksum)} `, 0, "latin1");
  return { bytes, checksum };
}

function decodePrefix(bytes: Buffer, start: number): FramePrefix | undefined {
  if (bytes[start] !== FRAME_MARKER) return undefined;
  const match = PREFIX_PATTERN.exec(bytes.toString("latin1", start + 1, start + PREFIX_BYTES));
  return match?.slice(1).map((field) => Number.parseInt(field, 16)) as FramePrefix | undefined;
}

/** Returns undefined unless a complete frame with a valid checksum begins at `start`. */
export function decodeFrame(bytes: Buffer, start: number): Frame | undefined {
  const prefix = decodePrefix(bytes, start);
  if (!prefix) return undefined;
  const [checksum, previousChecksum, sequence, payloadBytes] = prefix;
  const end = start + PREFIX_BYTES + payloadBytes;
  if (end > bytes.length || crc32(bytes.subarray(start + CHECKSUMMED_OFFSET, end)) !== checksum) return undefined;
  return { checksum, previousChecksum, sequence, payload: bytes.subarray(start + PREFIX_BYTES, end), start, end };
}

/** Returns the first valid frame at or after `offset`. */
export function findNextFrame(bytes: Buffer, offset: number): Frame | undefined {
  for (let start = bytes.indexOf(FRAME_MARKER, offset); start >= 0; start = bytes.indexOf(FRAME_MARKER, start + 1)) {
    const frame = decodeFrame(bytes, start);
    if (frame) return frame;
  }
  return undefined;
}

/** Whether `bytes` ends in the middle of a frame that begins at `start`, as after an interrupted write. */
export function isPartialFrame(bytes: Buffer, start: number): boolean {
  const availableBytes = bytes.length - start - PREFIX_BYTES;
  if (availableBytes < 0) return bytes[start] === FRAME_MARKER;
  const [checksum, previousChecksum = 0, sequence = 0, payloadBytes = 0] = decodePrefix(bytes, start) ?? [];
  if (payloadBytes <= availableBytes) return false;
  // It may be a complete frame in which only the length field is corrupt.
  const correctedPrefixChecksum = crc32(formatChecksummedFields(previousChecksum, sequence, availableBytes));
  return crc32(bytes.subarray(start + PREFIX_BYTES), correctedPrefixChecksum) !== checksum;
}

/** The payload of a segment's header is a JSON object; that of a commit is JSON arrays. */
export const isHeaderFrame = (frame: Frame): boolean => frame.payload[0] === "{".charCodeAt(0);

export function* splitPayloadLines({ payload }: Frame): Generator<string> {
  for (let start = 0; start < payload.length;) {
    const end = payload.indexOf(NEWLINE, start) + 1 || payload.length;
    yield payload.toString("utf8", start, end);
    start = end;
  }
}
