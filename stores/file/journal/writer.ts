import type { DiskFile } from "../io/disk.ts";
import { hasErrorCode } from "../io/errors.ts";
import { FORMAT_VERSION } from "../io/format-version.ts";
import type { StateDirectory } from "../io/state-directory.ts";
import { createOwnershipLostError } from "../ownership/lock.ts";
import { encodeFrame, INITIAL_POSITION, type JournalPosition } from "./frame.ts";
import type { StoreMetadata } from "./reader.ts";

/** A segment is read into one buffer, so its size must stay bounded even while snapshots fail. */
const MAX_SEGMENT_BYTES = 64 << 20;
/** Below this duration, a blocking sync is faster than one in the thread pool. */
const FAST_SYNC_MS = 1;
const MIN_FAST_SYNCS_TO_BLOCK = 4;
const SLOW_SYNC_MS = 3;
const MIN_SYNCS_OF_SLOW_DISK = 4;
const MAX_BLOCKING_FRAME_BYTES = 64 << 10;
const MAX_PADDED_FRAME_BYTES = 4 << 10;
const MIN_FRAMES_BEFORE_PADDING = 4;
const MAX_PADDING_BYTES = 64 << 10;

interface OpenSegment {
  readonly file: DiskFile;
  readonly number: number;
  readonly nextPath: string;
  /** 0 until the header is synced. */
  syncedBytes: number;
  paddingEnd: number;
  commitCount: number;
}

/**
 * Appends frames, and fences off former owners. A new owner creates the next segment before it relies on the earlier
 * ones, and a writer acknowledges a frame only if no next segment exists after the frame is synced. The new owner has
 * therefore read every frame that the old one acknowledged. Calls must not overlap.
 */
export class JournalWriter {
  /** The total size of the frames that this writer has committed. */
  committedBytes = 0;
  readonly #directory: StateDirectory;
  #segment: OpenSegment;
  #metadata: StoreMetadata = { storeId: "" };
  #position = INITIAL_POSITION;
  /** A write failed, so the segment may have data after `syncedBytes`. */
  #mayHaveTornTail = false;
  #isSegmentEnded = false;
  #isOpeningNextSegment = false;
  #consecutiveFastSyncs = 0;
  #consecutiveSlowSyncs = 0;

  private constructor(directory: StateDirectory, segment: OpenSegment) {
    this.#directory = directory;
    this.#segment = segment;
  }

  /** Fences off every earlier owner. Returns undefined if another process created a segment after `lastNumber`. */
  static async acquire(directory: StateDirectory, lastNumber: number): Promise<JournalWriter | undefined> {
    const segment = await createSegment(directory, lastNumber + 1);
    if (segment && (await directory.listSegmentNumbers()).at(-1) === segment.number) {
      return new JournalWriter(directory, segment);
    }
    await segment?.file.close();
    return undefined;
  }

  get isDiskSlow(): boolean {
    return this.#consecutiveSlowSyncs >= MIN_SYNCS_OF_SLOW_DISK;
  }

  get position(): JournalPosition {
    return this.#position;
  }

  /** Writes the first header, which seals the earlier segments at `position`. */
  async startAt(metadata: StoreMetadata, position: JournalPosition): Promise<void> {
    this.#metadata = metadata;
    this.#position = position;
    await this.rotateSegment();
  }

  /** Commits `lines` as one frame. Resolves once it is durable, with the duration of the write and sync in ms. */
  async append(lines: readonly string[]): Promise<number> {
    const isFull = this.#isSegmentEnded || this.#segment.syncedBytes > MAX_SEGMENT_BYTES;
    if (isFull || !this.#isSegmentIntact()) await this.rotateSegment();
    const sequence = this.#position.sequence + 1;
    const { bytes, checksum } = encodeFrame(sequence, this.#position.lastChecksum, lines);
    const startedAt = performance.now();
    await this.#writeAndSync(bytes);
    this.#position = { sequence, lastChecksum: checksum };
    this.#segment.commitCount++;
    this.committedBytes += bytes.length;
    return performance.now() - startedAt;
  }

  /** Throws STORE_LOST if another process has acquired the journal. */
  checkFence(): void {
    const { file, nextPath } = this.#segment;
    // A new owner may already have pruned the next segment, but only after pruning this one.
    if ((!this.#isOpeningNextSegment && this.#directory.disk.stat(nextPath)) || !file.isStillLinked()) {
      throw createOwnershipLostError(this.#directory.path);
    }
  }

  /** Ensures that the open segment has a header at the current position, and no commits. */
  async rotateSegment(): Promise<void> {
    if (this.#segment.commitCount > 0) await this.#openNextSegment();
    else if (this.#mayHaveTornTail) await this.#truncateToLastCommit().catch(() => this.#openNextSegment());
    this.#mayHaveTornTail = this.#isSegmentEnded = false;
    if (this.#segment.syncedBytes > 0) return;
    // A power cut can remove the new segment until its directory is synced.
    await this.#directory.syncDirectory(this.#directory.journalDirectory);
    const { storeId, keepHistory } = this.#metadata;
    const header = JSON.stringify({ format: FORMAT_VERSION, store: storeId, keepHistory });
    await this.#writeAndSync(encodeFrame(this.#position.sequence, this.#position.lastChecksum, [header]).bytes);
  }

  /** Ensures that no commit after the current position is in the same segment as one before it, usually without a sync. */
  async endSegment(): Promise<void> {
    if (this.#isSegmentIntact()) this.#isSegmentEnded = true;
    else await this.rotateSegment();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#segment.file.close();
  }

  #isSegmentIntact(): boolean {
    return !this.#mayHaveTornTail && this.#segment.syncedBytes > 0;
  }

  async #writeAndSync(frame: Buffer): Promise<void> {
    const segment = this.#segment;
    const blocking = this.#consecutiveFastSyncs >= MIN_FAST_SYNCS_TO_BLOCK && frame.length <= MAX_BLOCKING_FRAME_BYTES;
    try {
      let startedAt = performance.now();
      await segment.file.write(addPadding(segment, frame), segment.syncedBytes, blocking);
      if (!blocking) startedAt = performance.now();
      await segment.file.sync(blocking);
      const durationMs = performance.now() - startedAt;
      this.#consecutiveFastSyncs = durationMs < FAST_SYNC_MS ? this.#consecutiveFastSyncs + 1 : 0;
      this.#consecutiveSlowSyncs = durationMs >= SLOW_SYNC_MS ? this.#consecutiveSlowSyncs + 1 : 0;
      this.checkFence();
    } catch (error) {
      this.#mayHaveTornTail = true;
      // The commit is reported as failed, so a restart must not find its frame. If the truncation fails too, the
      // header of the next segment excludes the frame.
      await this.#truncateToLastCommit().catch(() => {});
      throw error;
    }
    segment.syncedBytes += frame.length;
  }

  async #openNextSegment(): Promise<void> {
    const previous = this.#segment;
    this.#isOpeningNextSegment = true;
    try {
      const next = await createSegment(this.#directory, previous.number + 1);
      if (!next) throw createOwnershipLostError(this.#directory.path);
      try {
        this.checkFence();
      } catch (error) {
        await next.file.close();
        throw error;
      }
      this.#segment = next;
    } finally {
      this.#isOpeningNextSegment = false;
    }
    await previous.file.close();
  }

  async #truncateToLastCommit(): Promise<void> {
    // A new owner may have read the frame and continued from it.
    this.checkFence();
    this.#segment.paddingEnd = 0;
    await this.#segment.file.truncate(this.#segment.syncedBytes);
    await this.#segment.file.sync();
  }
}

/**
 * A sync is much faster if the file size is unchanged. So in a series of small commits, the one that extends the file
 * also appends zeros for the next ones to overwrite.
 */
function addPadding(segment: OpenSegment, frame: Buffer): Buffer {
  const end = segment.syncedBytes + frame.length;
  const isWorthPadding = frame.length <= MAX_PADDED_FRAME_BYTES && segment.commitCount >= MIN_FRAMES_BEFORE_PADDING;
  if (end <= segment.paddingEnd || !isWorthPadding) return frame;
  segment.paddingEnd = end + Math.min(segment.syncedBytes, MAX_PADDING_BYTES);
  return Buffer.concat([frame], segment.paddingEnd - segment.syncedBytes);
}

/** Returns undefined if the segment already exists. */
async function createSegment(directory: StateDirectory, number: number): Promise<OpenSegment | undefined> {
  const file = await directory.disk
    .create(directory.getSegmentPath(number))
    .catch((error) => (hasErrorCode(error, "EEXIST") ? undefined : Promise.reject(error)));
  const nextPath = directory.getSegmentPath(number + 1);
  return file && { file, number, nextPath, syncedBytes: 0, paddingEnd: 0, commitCount: 0 };
}
