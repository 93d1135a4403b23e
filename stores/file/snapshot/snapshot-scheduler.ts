import type { CitrineError } from "../../../lib/common/errors.ts";
import type { Logger } from "../../../lib/common/logger.ts";
import { TABLES } from "../../../lib/model/tables.ts";
import type { Tables } from "../../memory/tables.ts";
import { LARGE_READ_BYTES } from "../io/disk.ts";
import { FORMAT_VERSION } from "../io/format-version.ts";
import { gzipChunks } from "../io/gzip.ts";
import type { StateDirectory, WriteOptions } from "../io/state-directory.ts";
import type { GroupCommitter } from "../journal/group-commit.ts";
import { listSegments, type StoreMetadata } from "../journal/reader.ts";
import type { JournalWriter } from "../journal/writer.ts";
import type { LoadResult } from "../recovery/load.ts";
import { writeCheckpoint } from "./checkpoint.ts";
import { captureState, type State, type StateHeader } from "./state.ts";
import { WriteBudget } from "./write-budget.ts";
import { readStateFile } from "./xml/read.ts";
import { serializeState } from "./xml/write.ts";

const MAX_ARCHIVES = 3;
const MIN_INTERVAL_MS = 1000;
/** The minimum interval between archives, as a multiple of the time that one takes. */
const MIN_INTERVAL_RATIO = 10;
/** The same while the journal is short. Rewriting a large store for a few changes would wear out the disk. */
const SHORT_JOURNAL_INTERVAL_RATIO = 100;
/** The journal is long from this many writes per stored record, or this many segments, since the last archive. */
const LONG_JOURNAL_WRITES_PER_RECORD = 2;
const LONG_JOURNAL_SEGMENTS = 20;
/** Each snapshot also creates a segment, and syncs it and its directory. */
const SNAPSHOT_OVERHEAD_BYTES = 16 << 10;
/** Archives have their own budget, so that an archive of a long history does not delay a small state.xml. */
const ARCHIVE_BUDGET_SHARE = 0.2;
/** A small store's scheduled snapshots are archived only after this many segments or writes. */
const MIN_SEGMENTS_PER_ARCHIVE = 10;
const MIN_WRITES_PER_ARCHIVE = 10_000;
const ESTIMATED_MS_PER_RECORD = 0.01;
/** A store up to this size gets a snapshot as often as the write budget allows. It fits 1,000 triggers with jobs and fires. */
const MAX_SMALL_STORE_RECORDS = 5000;
/** A small store's state.xml omits history and completed fires above this count, which would take too long to write. */
const MAX_INLINE_HISTORY_ENTRIES = 2000;

/** "requested" is from `FileStore.snapshot`, and "final" from `close`. */
type SnapshotReason = "scheduled" | "requested" | "final";

export interface SnapshotDependencies {
  readonly directory: StateDirectory;
  readonly tables: Tables;
  readonly journal: JournalWriter;
  readonly committer: GroupCommitter;
  readonly logger: Logger;
  readonly metadata: StoreMetadata;
}

function omitHistory({ header, tables }: State): State {
  return { header: { ...header, historyOmitted: true }, tables: { ...tables, completedFires: [] }, history: [] };
}

/** Rewrites `state.xml` soon after commits, archives it, and prunes old archives and journal segments. */
export class SnapshotScheduler {
  /** The error of the last snapshot, until one succeeds. */
  lastError: CitrineError | undefined;
  /** Below this many records and history entries, XML loads quickly enough without a checkpoint. Tests lower it. */
  minCheckpointElements = 3000;
  readonly #dependencies: SnapshotDependencies;
  /** The header of `state.xml`, and the file's fingerprint when that header was read or written. */
  #stateHeader: StateHeader | undefined;
  #stateFingerprint: string | undefined;
  /** No archive is known to match the loaded state, so state.xml may be the only copy of the history. */
  #needsInitialArchive: boolean;
  /** The previous owner may have been killed between renaming its initial archive and syncing that directory. */
  #isArchiveDirectorySynced = false;
  readonly #stateBudget: WriteBudget;
  readonly #archiveBudget: WriteBudget;
  #timer: NodeJS.Timeout | undefined;
  #writeInProgress: Promise<void> | undefined;
  #isStopped = false;
  // Snapshots use real time, not the scheduler's clock, because they exist for operators and for real crashes.
  #lastStartedAt = performance.now();
  #lastArchive = { startedAt: this.#lastStartedAt, durationMs: 0 };
  #sinceArchive = { writeCount: 0, segmentCount: 0 };

  constructor(dependencies: SnapshotDependencies, { stateHeader, archiveSequences, segments }: LoadResult) {
    const { directory } = dependencies;
    this.#dependencies = dependencies;
    this.#stateBudget = new WriteBudget(dependencies.journal, 1 - ARCHIVE_BUDGET_SHARE);
    this.#archiveBudget = new WriteBudget(dependencies.journal, ARCHIVE_BUDGET_SHARE);
    this.#stateHeader = stateHeader;
    this.#stateFingerprint = stateHeader && directory.getFingerprint(directory.stateFile);
    this.#needsInitialArchive = stateHeader?.version !== FORMAT_VERSION || archiveSequences.length === 0;
    const archivedSequence = archiveSequences.at(-1) ?? 0;
    this.#sinceArchive.segmentCount = segments.filter(
      ({ header }) => header && header.sequence > archivedSequence,
    ).length;
    // A crash left a journal of unknown length.
    if (this.#isStale()) this.#sinceArchive.writeCount = Number.POSITIVE_INFINITY;
  }

  get savedAt(): number | undefined {
    return this.#stateHeader?.savedAt;
  }

  /** Takes a snapshot at once if `state.xml` is missing, corrupt, of an earlier version or not archived. */
  async start(): Promise<void> {
    if (this.#needsInitialArchive) await this.takeSnapshot();
    else this.scheduleSnapshot();
  }

  /** Schedules a snapshot if `state.xml` is stale. `writeCount` is the size of the commit that prompted the call. */
  scheduleSnapshot(writeCount = 0): void {
    this.#sinceArchive.writeCount += writeCount;
    if (this.#timer || this.#writeInProgress || this.#isStopped || !this.#isStale()) return;
    const delayMs = Math.min(this.#computeSnapshotDueAt() - performance.now(), MIN_INTERVAL_MS);
    this.#timer = setTimeout(
      () => {
        this.#timer = undefined;
        // The due time depends on the sizes of the store and the journal, which may have changed.
        if (performance.now() < this.#computeSnapshotDueAt()) this.scheduleSnapshot();
        else this.takeSnapshot("scheduled");
      },
      Math.max(delayMs, 1),
    ).unref();
  }

  /** Never rejects: a failure is logged and retried later, because the journal has every commit. */
  async takeSnapshot(reason: SnapshotReason = "requested"): Promise<void> {
    while (this.#writeInProgress) await this.#writeInProgress;
    const { committer, logger } = this.#dependencies;
    this.#writeInProgress = this.#writeSnapshot(reason).then(
      () => {
        this.lastError = undefined;
      },
      (cause) => {
        const error = committer.handleWriteError(cause);
        this.#lastArchive = { startedAt: this.#lastStartedAt, durationMs: performance.now() - this.#lastStartedAt };
        if (!this.lastError && !this.#isStopped) logger.error({ err: error }, `Snapshot failed. ${error.message}`);
        this.lastError = error;
      },
    );
    await this.#writeInProgress;
    this.#writeInProgress = undefined;
    this.scheduleSnapshot();
  }

  stop(): void {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  /** Resolves once no snapshot is being written. */
  async waitUntilIdle(): Promise<void> {
    while (this.#writeInProgress) await this.#writeInProgress;
  }

  stopAndWait(): Promise<void> {
    this.stop();
    return this.waitUntilIdle();
  }

  /** Leaves a complete `state.xml` that is marked as closed, unless another process owns the directory. */
  async writeFinalSnapshot(): Promise<void> {
    const { directory, committer } = this.#dependencies;
    await this.stopAndWait();
    const isUnmodified = directory.getFingerprint(directory.stateFile) === this.#stateFingerprint;
    if (this.#stateHeader?.closed && !this.#isStale() && isUnmodified) return;
    await this.#writeSnapshot("final").catch((cause) => {
      const error = committer.handleWriteError(cause);
      if (error.code !== "STORE_LOST") throw error;
    });
  }

  #isStale(): boolean {
    return this.lastError !== undefined || this.#stateHeader?.sequence !== this.#dependencies.journal.position.sequence;
  }

  #countRecords(): number {
    return TABLES.reduce((sum, table) => sum + this.#dependencies.tables.records[table].size, 0);
  }

  #isSmallStore(): boolean {
    return this.#countRecords() - this.#dependencies.tables.records.completedFires.size <= MAX_SMALL_STORE_RECORDS;
  }

  #computeArchiveDueAt(): number {
    const size = this.#countRecords() + this.#dependencies.tables.history.size;
    const { writeCount, segmentCount } = this.#sinceArchive;
    const isJournalLong = writeCount >= LONG_JOURNAL_WRITES_PER_RECORD * size || segmentCount >= LONG_JOURNAL_SEGMENTS;
    const ratio = isJournalLong ? MIN_INTERVAL_RATIO : SHORT_JOURNAL_INTERVAL_RATIO;
    const { startedAt, durationMs } = this.#lastArchive;
    const intervalMs = Math.max(ratio * size * ESTIMATED_MS_PER_RECORD, MIN_INTERVAL_RATIO * durationMs);
    return Math.max(startedAt + intervalMs, this.#archiveBudget.getAvailableAt());
  }

  #computeSnapshotDueAt(): number {
    return Math.max(
      this.#lastStartedAt + MIN_INTERVAL_MS,
      this.#stateBudget.getAvailableAt(),
      this.#isSmallStore() ? 0 : this.#computeArchiveDueAt(),
    );
  }

  #shouldArchive(reason: SnapshotReason, omitsHistory: boolean): boolean {
    if (reason === "final" || this.#needsInitialArchive || !this.#isSmallStore()) return true;
    const isDue = performance.now() >= this.#computeArchiveDueAt();
    if (reason === "requested") return isDue || !omitsHistory;
    const { segmentCount, writeCount } = this.#sinceArchive;
    return isDue && (segmentCount >= MIN_SEGMENTS_PER_ARCHIVE || writeCount >= MIN_WRITES_PER_ARCHIVE);
  }

  async #writeSnapshot(reason: SnapshotReason): Promise<void> {
    const { directory, tables, journal, committer, metadata } = this.#dependencies;
    const startedAt = performance.now();
    this.#lastStartedAt = startedAt;
    const isFinal = reason === "final";
    const historySize = tables.history.size + tables.records.completedFires.size;
    const hasLongHistory = this.#isSmallStore() && historySize > MAX_INLINE_HISTORY_ENTRIES;
    const omitsHistory = hasLongHistory && !isFinal && !this.#needsInitialArchive;
    const writesArchive = this.#shouldArchive(reason, omitsHistory);
    const state = await committer.runExclusive(async () => {
      // Recovery needs a segment that starts exactly at the snapshot's position. After a close, the next start adds it.
      await (isFinal ? journal.endSegment() : journal.rotateSegment());
      if (writesArchive) this.#sinceArchive = { writeCount: 0, segmentCount: 0 };
      else this.#sinceArchive.segmentCount++;
      const header = { version: FORMAT_VERSION, ...metadata, ...journal.position, savedAt: Date.now() };
      return captureState(tables, { ...header, closed: isFinal || undefined });
    });
    if (!isFinal && !this.#needsInitialArchive && !this.#isArchiveDirectorySynced)
      await directory.syncDirectory(directory.archiveDirectory);
    this.#isArchiveDirectorySynced = true;
    // Until the journal is pruned, the previous state.xml serves recovery just as well.
    const sync = writesArchive || reason === "requested" ? "all" : "content";
    const digest = await this.#chargeWrites(this.#stateBudget, SNAPSHOT_OVERHEAD_BYTES, () =>
      this.#replaceStateFile(omitsHistory ? omitHistory(state) : state, reason, sync),
    );
    if (!writesArchive) return;
    await this.#chargeWrites(this.#archiveBudget, 0, () =>
      this.#writeArchiveAndCheckpoint(state, omitsHistory ? undefined : digest, reason),
    );
    await this.#pruneArchivesAndSegments();
    this.#lastArchive = { startedAt, durationMs: performance.now() - startedAt };
  }

  /** Abandons a scheduled snapshot at the close, which would otherwise wait for it and then write another. */
  async *#abandonAtClose(chunks: AsyncIterable<Buffer>, reason: SnapshotReason): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) {
      if (this.#isStopped && reason === "scheduled") throw new Error("The store is closing.");
      yield chunk;
    }
  }

  async #chargeWrites<R>(budget: WriteBudget, overheadBytes: number, write: () => Promise<R>): Promise<R> {
    const { directory } = this.#dependencies;
    const bytesBefore = directory.writtenBytes;
    try {
      return await write();
    } finally {
      budget.charge(directory.writtenBytes - bytesBefore + overheadBytes, this.#lastStartedAt);
    }
  }

  /** `stateFileDigest` is undefined if `state.xml` omits the history, and so cannot be copied. */
  async #writeArchiveAndCheckpoint(
    state: State,
    stateFileDigest: string | undefined,
    reason: SnapshotReason,
  ): Promise<void> {
    const { disk, stateFile } = this.#dependencies.directory;
    if (stateFileDigest === undefined) {
      return this.#replaceCheckpoint(state, await this.#writeArchive(state, serializeState(state), reason));
    }
    // The archive is compressed in the thread pool, while this thread encodes the checkpoint.
    const checkpointWritten = this.#replaceCheckpoint(state, stateFileDigest);
    await this.#writeArchive(state, disk.read(stateFile, LARGE_READ_BYTES, true), reason).finally(
      () => checkpointWritten,
    );
  }

  /** Returns the digest of `xml`. */
  async #writeArchive(state: State, xml: AsyncIterable<Buffer>, reason: SnapshotReason): Promise<string> {
    const { directory } = this.#dependencies;
    const { sequence } = state.header;
    const compressed = gzipChunks(this.#abandonAtClose(xml, reason));
    // Later archives are redundant with the earlier ones and the journal, until those are pruned.
    const sync = this.#needsInitialArchive && sequence > 0 ? "all" : "content";
    let digest = "";
    const validate = async (tempPath: string): Promise<void> => {
      digest = await this.#validateBeforeRename(tempPath);
    };
    await directory.writeAtomically(directory.getArchivePath(sequence), compressed, { validate, sync });
    this.#needsInitialArchive = false;
    return digest;
  }

  /** Never rejects, because a store opens without its checkpoint. */
  async #replaceCheckpoint(state: State, digest: string): Promise<void> {
    const { directory, tables, logger } = this.#dependencies;
    const elementCount = this.#countRecords() - tables.records.completedFires.size + tables.history.size;
    try {
      if (elementCount >= this.minCheckpointElements) await writeCheckpoint(directory, state, digest);
      else if (directory.disk.stat(directory.checkpointFile)) await directory.disk.remove(directory.checkpointFile);
    } catch (err) {
      logger.warn({ err }, `Cannot replace ${directory.checkpointFile}, so the next start will be slower`);
    }
  }

  /** Returns the digest of the new file. */
  async #replaceStateFile(state: State, reason: SnapshotReason, sync: WriteOptions["sync"]): Promise<string> {
    const { directory, logger } = this.#dependencies;
    const { stateFile } = directory;
    const existingFingerprint = directory.getFingerprint(stateFile);
    if (existingFingerprint !== undefined && existingFingerprint !== this.#stateFingerprint) {
      const copy = await directory.quarantineFile("state.xml", directory.disk.read(stateFile));
      this.#stateFingerprint = existingFingerprint;
      logger.error({ copy }, `${stateFile}: modified outside Citrine. It is being replaced, and is saved as ${copy}`);
    }
    let newFingerprint: string | undefined;
    let digest = "";
    const validate = async (tempPath: string): Promise<void> => {
      digest = await this.#validateBeforeRename(tempPath);
      newFingerprint = directory.getFingerprint(tempPath);
    };
    try {
      await directory.writeAtomically(stateFile, this.#abandonAtClose(serializeState(state), reason), {
        validate,
        sync,
      });
    } finally {
      // The rename may have succeeded even if the directory sync failed.
      if (newFingerprint && directory.getFingerprint(stateFile) === newFingerprint) {
        this.#stateFingerprint = newFingerprint;
      }
    }
    this.#stateHeader = state.header;
    return digest;
  }

  /** Nothing may be replaced or pruned for a file that cannot be read back, or by a former owner. Returns its digest. */
  async #validateBeforeRename(tempPath: string): Promise<string> {
    const { directory, committer, journal } = this.#dependencies;
    const { digest } = await readStateFile(directory.disk, tempPath, {});
    await committer.runExclusive(async () => journal.checkFence());
    return digest;
  }

  async #pruneArchivesAndSegments(): Promise<void> {
    const { directory } = this.#dependencies;
    const sequences = await directory.listArchiveSequences();
    const prunedSequences = sequences.splice(0, sequences.length - MAX_ARCHIVES);
    const segments = await listSegments(directory);
    const firstNeededIndex = segments.findLastIndex(({ header }) => header && header.sequence <= (sequences[0] ?? 0));
    const paths = [
      ...prunedSequences.map((sequence) => directory.getArchivePath(sequence)),
      // `JournalWriter.checkFence` relies on the oldest being removed first.
      ...segments.slice(0, Math.max(firstNeededIndex, 0)).map(({ path }) => path),
    ];
    if (paths.length > 0) await directory.syncDirectory(directory.archiveDirectory);
    for (const path of paths) await directory.disk.remove(path);
  }
}
