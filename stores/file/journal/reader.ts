// Reads the journal. Each segment begins with a header frame that states the position it continues from. That header
// also seals the earlier segments: their frames after that position were never acknowledged, and are ignored.
import { readWholeFile } from "../io/disk.ts";
import { CorruptionError } from "../io/errors.ts";
import { assertSupportedVersion } from "../io/format-version.ts";
import type { StateDirectory } from "../io/state-directory.ts";
import {
  decodeFrame,
  type Frame,
  findNextFrame,
  isHeaderFrame,
  isSamePosition,
  type JournalPosition,
  toHex,
} from "./frame.ts";

/** Stored in the header of every segment and snapshot. */
export interface StoreMetadata {
  /** Tells the files of one store from those of another. */
  readonly storeId: string;
  /** The option's last explicit value. Without it, a command that opens the directory would trim history to the default. */
  readonly keepHistory?: number;
}

export interface SegmentHeader extends JournalPosition, StoreMetadata {
  /** The format version of the segment's frames. */
  readonly version: number;
}

export interface Segment {
  readonly number: number;
  readonly path: string;
  /** Undefined if the header is corrupt, or the writer stopped before writing it. */
  readonly header: SegmentHeader | undefined;
  /** The highest sequence that may have been acknowledged. Infinity if no later segment has a header. */
  readonly sealedAt: number;
}

export interface SegmentScanResult {
  /** The position after the last committed frame. */
  readonly position: JournalPosition;
  readonly bytes: Buffer;
  /** The offset in `bytes` after the last committed frame. */
  readonly committedEnd: number;
}

const MAX_HEADER_BYTES = 4096;

export const isSealed = (segment: Segment): boolean => Number.isFinite(segment.sealedAt);

export async function readSegmentHeader({ disk }: StateDirectory, path: string): Promise<SegmentHeader | undefined> {
  for await (const chunk of disk.read(path, MAX_HEADER_BYTES)) {
    const frame = decodeFrame(chunk, 0);
    if (!frame || !isHeaderFrame(frame)) return undefined;
    const { format: version, store: storeId, keepHistory } = JSON.parse(frame.payload.toString());
    assertSupportedVersion(path, version);
    return { storeId, keepHistory, version, sequence: frame.sequence, lastChecksum: frame.previousChecksum };
  }
  return undefined;
}

/** Oldest first. */
export async function listSegments(directory: StateDirectory): Promise<Segment[]> {
  const segments: Segment[] = [];
  let sealedAt = Number.POSITIVE_INFINITY;
  for (const number of (await directory.listSegmentNumbers()).reverse()) {
    const path = directory.getSegmentPath(number);
    const header = await readSegmentHeader(directory, path);
    segments.push({ number, path, header, sealedAt });
    sealedAt = Math.min(sealedAt, header?.sequence ?? sealedAt);
  }
  return segments.reverse();
}

/** Returns the bytes of a segment without its zero padding. No frame contains a zero byte. */
export async function readSegmentBytes({ disk }: StateDirectory, path: string): Promise<Buffer> {
  const bytes = await readWholeFile(disk, path);
  const firstZero = bytes.indexOf(0);
  if (firstZero < 0) return bytes;
  const dataEnd = bytes.findLastIndex((byte) => byte !== 0) + 1;
  // Zeros followed by data are corruption, unless the owner was overwriting them during the read.
  const isCorrupt = firstZero < dataEnd && (await readWholeFile(disk, path))[firstZero] === 0;
  return bytes.subarray(0, isCorrupt ? dataEnd : firstZero);
}

function describePositionMismatch(found: JournalPosition, expected: JournalPosition): string {
  return found.sequence === expected.sequence
    ? `segment header checksum mismatch at commit ${expected.sequence}: expected previous checksum ${toHex(expected.lastChecksum)}, found ${toHex(found.lastChecksum)}`
    : `the segment continues from commit ${found.sequence}, but the preceding data ends at commit ${expected.sequence}`;
}

/** Calls `visitor` for each committed frame of a segment, which must continue from `start`. */
export async function scanSegment(
  directory: StateDirectory,
  segment: Segment,
  start: JournalPosition,
  visitor: (frame: Frame) => unknown,
): Promise<SegmentScanResult> {
  const { path, header, sealedAt } = segment;
  const bytes = await readSegmentBytes(directory, path);
  let position = start;
  if (start.sequence >= sealedAt) return { position, bytes, committedEnd: bytes.length };
  if (header && !isSamePosition(header, start)) {
    throw new CorruptionError(path, 0, describePositionMismatch(header, start));
  }
  let offset = header ? (decodeFrame(bytes, 0)?.end ?? 0) : 0;
  while (header && position.sequence < sealedAt) {
    const frame = decodeFrame(bytes, offset);
    if (frame?.sequence !== position.sequence + 1 || frame.previousChecksum !== position.lastChecksum) break;
    await visitor(frame);
    position = { sequence: frame.sequence, lastChecksum: frame.checksum };
    offset = frame.end;
  }
  if (position.sequence < sealedAt) {
    const nextFrame = findNextFrame(bytes, offset);
    if (nextFrame?.start === offset) {
      throw new CorruptionError(path, offset, `commit ${position.sequence + 1} is missing`);
    }
    if (nextFrame) throw new CorruptionError(path, offset, "frame checksum mismatch, and later frames are intact");
    if (offset < bytes.length && header && isSealed(segment)) {
      throw new CorruptionError(path, offset, "frame checksum mismatch, and a later segment depends on that frame");
    }
  }
  return { position, bytes, committedEnd: offset };
}
