// Loads a state directory: reads a snapshot, and replays the journal over it. Writes nothing.
import { randomUUID } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { getErrorMessage } from "../../../lib/common/errors.ts";
import type { TriggerDefinition } from "../../../lib/model/records.ts";
import { createDefinitionInterner } from "../../../lib/model/shared-definitions.ts";
import { RamStore } from "../../memory/ram-store.ts";
import { CorruptionError, createDamagedError, hasErrorCode, toReadError } from "../io/errors.ts";
import { FORMAT_VERSION } from "../io/format-version.ts";
import type { StateDirectory } from "../io/state-directory.ts";
import {
  type Frame,
  INITIAL_POSITION,
  isSamePosition,
  type JournalPosition,
  splitPayloadLines,
} from "../journal/frame.ts";
import { isSealed, listSegments, readSegmentHeader, type Segment, scanSegment } from "../journal/reader.ts";
import { classifyLine, replayLine } from "../journal/record-codec.ts";
import { readCheckpoint } from "../snapshot/checkpoint.ts";
import { decodeBatch } from "../snapshot/record-batches.ts";
import type { StateHeader } from "../snapshot/state.ts";
import { type RecordSink, readStateFile, type VerifiedHeader } from "../snapshot/xml/read.ts";
import { completeUpgrade } from "../version-1.ts";

export interface LoadOptions {
  readonly keepHistory: number | undefined;
  /** Skips the other part, and the completed fires. */
  readonly only?: "records" | "history";
  /** Builds each index on first use, which blocks the event loop, and does not look for equal definitions to share. */
  readonly isShortLived?: boolean;
  /** By path and fingerprint. Saves a later load from verifying the checksum of the same file again. */
  readonly verifiedHeaders?: Map<string, VerifiedHeader>;
  /** Parses the snapshot even if the checkpoint has its content. */
  readonly ignoresCheckpoint?: boolean;
}

/** The bytes after the last valid frame of the newest segment. */
export interface TornTail {
  readonly path: string;
  readonly offset: number;
  readonly bytes: Buffer;
}

export interface LoadResult {
  readonly memory: RamStore;
  /** Newly generated if the directory contains no store. */
  readonly storeId: string;
  readonly position: JournalPosition;
  /** The header of `state.xml`; undefined if that file is missing or unusable. */
  readonly stateHeader: StateHeader | undefined;
  readonly segments: readonly Segment[];
  readonly archiveSequences: readonly number[];
  readonly tornTails: readonly TornTail[];
  /** The only usable snapshot omits the history and the completed fires. */
  readonly isHistoryLost: boolean;
  /** The corruption that the load recovered from. */
  readonly corruptionErrors: readonly CorruptionError[];
}

interface Snapshot {
  readonly memory: RamStore;
  readonly path: string;
  readonly header: StateHeader;
}

/** The largest `keepHistory`. Loading with it drops no entry that an owner stored. */
export const MAX_KEEP_HISTORY = 1_000_000;
/** Enough for `classifyLine`. */
const LINE_PREFIX_BYTES = 32;
const MAX_READ_ATTEMPTS = 20;
/** A long replay must not starve the lock's heartbeat. */
const FRAMES_PER_YIELD = 64;

/** The caller must then call `indexLoadedRecords`. */
export function createMemorySink({ tables }: RamStore, { only, isShortLived }: Partial<LoadOptions> = {}): RecordSink {
  const internDefinition = createDefinitionInterner();
  const onRecord: RecordSink["onRecord"] = (table, record) => {
    if (!isShortLived && (table === "triggers" || table === "removed")) {
      const trigger = record as { definition: TriggerDefinition };
      trigger.definition = internDefinition(trigger.definition);
    }
    tables.load(table, record);
  };
  return {
    onRecord: only === "history" ? undefined : onRecord,
    skipsCompletedFires: only !== undefined,
    skipsHistory: only === "records",
    onHistoryEntry: (entry) => tables.history.add(entry),
  };
}

class StateLoader {
  readonly #directory: StateDirectory;
  readonly #options: LoadOptions;
  /** By message, because several candidate snapshots can reach the same corrupt frame. */
  readonly #corruptionErrors = new Map<string, CorruptionError>();
  #segments: Segment[] = [];
  #archiveSequences: number[] = [];

  constructor(directory: StateDirectory, options: LoadOptions) {
    this.#directory = directory;
    this.#options = options;
  }

  async load(): Promise<LoadResult> {
    const directory = this.#directory;
    const { stateFile } = directory;
    const hasStateFile = directory.hasStateFile();
    const latest = hasStateFile ? await this.#collectCorruption(() => this.#readSnapshot(stateFile)) : undefined;
    // Listed after state.xml is read, so that the list includes the segment that follows it.
    this.#segments = await listSegments(directory);
    this.#archiveSequences = await directory.listArchiveSequences();
    const lastSegmentHeader = this.#segments.findLast((segment) => segment.header)?.header;
    if (!hasStateFile && (this.#archiveSequences.length > 0 || (lastSegmentHeader?.sequence ?? 0) > 0)) {
      this.#addCorruption(new CorruptionError(stateFile, undefined, "the file is missing"));
    }
    if (latest && lastSegmentHeader && lastSegmentHeader.storeId !== latest.header.storeId) {
      const detail = `it belongs to store ${latest.header.storeId}, but the journal belongs to store ${lastSegmentHeader.storeId}. To use the file, move it to an empty directory; to continue with the journal's store, remove the file`;
      throw createDamagedError(directory.path, [new CorruptionError(stateFile, undefined, detail)]);
    }
    const minSequence = Math.max(latest?.header.sequence ?? 0, this.#archiveSequences.at(-1) ?? 0);
    for (const readCandidate of this.#listCandidates(latest, hasStateFile)) {
      const result = await this.#collectCorruption(async () =>
        this.#replayJournal(await readCandidate(), minSequence, latest),
      );
      if (result) return result;
    }
    throw createDamagedError(directory.path, [...this.#corruptionErrors.values()]);
  }

  /** Yields the snapshots to replay the journal over, in order of preference. `latest` is from `state.xml`. */
  *#listCandidates(latest: Snapshot | undefined, hasStateFile: boolean): Generator<() => Promise<Snapshot>> {
    const directory = this.#directory;
    const lacksHistory = latest?.header.historyOmitted && this.#options.only !== "records";
    if (latest && !lacksHistory) yield async () => latest;
    for (const sequence of this.#archiveSequences.toReversed()) {
      yield () => this.#readSnapshot(directory.getArchivePath(sequence));
    }
    // Every store starts empty, so a journal that begins at sequence 0 needs no snapshot.
    const first = this.#segments.find((segment) => segment.header)?.header;
    if (first ? first.sequence === 0 : !hasStateFile && this.#archiveSequences.length === 0) {
      const { version, storeId } = first ?? { version: FORMAT_VERSION, storeId: randomUUID() };
      const header = { version, storeId, ...INITIAL_POSITION };
      yield async () => ({ memory: this.#createEmptyStore(), path: directory.journalDirectory, header });
    }
    if (latest && lacksHistory) yield async () => latest;
  }

  async #readSnapshot(path: string): Promise<Snapshot> {
    const snapshot = (await this.#readFromCheckpoint(path)) ?? (await this.#parseSnapshot(path));
    await snapshot.memory.tables.indexLoadedRecords();
    snapshot.memory.tables.history.continueAfter(snapshot.header.historySequence ?? 0);
    return snapshot;
  }

  async #parseSnapshot(path: string): Promise<Snapshot> {
    const memory = this.#createEmptyStore();
    const header = await readStateFile(this.#directory.disk, path, createMemorySink(memory, this.#options));
    return { memory, path, header };
  }

  /** Returns undefined unless the checkpoint has the content of `path`, whose checksum is still verified. */
  async #readFromCheckpoint(path: string): Promise<Snapshot | undefined> {
    const directory = this.#directory;
    const { only, ignoresCheckpoint, isShortLived } = this.#options;
    if (ignoresCheckpoint || !directory.disk.stat(directory.checkpointFile)) return undefined;
    const header = await this.#verifySnapshot(path);
    const memory = this.#createEmptyStore();
    const { onRecord, onHistoryEntry } = createMemorySink(memory, { isShortLived });
    const isUsable = await readCheckpoint(directory, header.digest, (line) => {
      if (only && classifyLine(line.toString("latin1", 0, LINE_PREFIX_BYTES)) !== only) return;
      const [type, batch] = JSON.parse(line.toString());
      const records = decodeBatch(batch);
      if (type === "history") for (const entry of records) onHistoryEntry?.(entry as never);
      else for (const record of records) onRecord?.(type, record as never);
    });
    return isUsable ? { memory, path, header } : undefined;
  }

  async #verifySnapshot(path: string): Promise<VerifiedHeader> {
    const { verifiedHeaders } = this.#options;
    const key = `${path} ${this.#directory.getFingerprint(path)}`;
    const header = verifiedHeaders?.get(key) ?? (await readStateFile(this.#directory.disk, path, {}));
    verifiedHeaders?.set(key, header);
    return header;
  }

  #createEmptyStore(): RamStore {
    const memory = new RamStore({ keepHistory: this.#options.keepHistory });
    if (this.#options.isShortLived) memory.tables.deferIndexes();
    return memory;
  }

  async #replayJournal(base: Snapshot, minSequence: number, latest: Snapshot | undefined): Promise<LoadResult> {
    const { memory } = base;
    const tornTails: TornTail[] = [];
    let position: JournalPosition = base.header;
    let { version } = base.header;
    for (const segment of this.#getSegmentsAfter(base)) {
      if (version === 1 && segment.header && segment.header.version > 1) completeUpgrade(memory.tables);
      version = segment.header?.version ?? version;
      const replayFrame = (frame: Frame): unknown => this.#replayFrame(memory, segment, frame);
      const { bytes, committedEnd, ...scan } = await scanSegment(this.#directory, segment, position, replayFrame);
      position = scan.position;
      if (committedEnd < bytes.length && !isSealed(segment)) {
        tornTails.push({ path: segment.path, offset: committedEnd, bytes: bytes.subarray(committedEnd) });
      }
    }
    if (version === 1) completeUpgrade(memory.tables);
    if (position.sequence < minSequence) {
      const detail = `the journal ends at commit ${position.sequence}, but a snapshot is at commit ${minSequence}`;
      throw new CorruptionError(this.#directory.journalDirectory, undefined, detail);
    }
    const isStateFileUsable = latest && (base === latest || this.#findNextSegmentIndex(latest) >= 0);
    return {
      memory,
      storeId: base.header.storeId,
      position: { sequence: position.sequence, lastChecksum: position.lastChecksum },
      stateHeader: isStateFileUsable ? latest.header : undefined,
      segments: this.#segments,
      archiveSequences: this.#archiveSequences,
      tornTails,
      isHistoryLost: base.header.historyOmitted === true,
      corruptionErrors: [...this.#corruptionErrors.values()],
    };
  }

  /** Returns the index of the segment that continues from a snapshot, or -1. */
  #findNextSegmentIndex({ header }: Snapshot): number {
    return this.#segments.findLastIndex(
      (segment) => isSamePosition(segment.header, header) && segment.sealedAt >= header.sequence,
    );
  }

  #getSegmentsAfter(snapshot: Snapshot): Segment[] {
    const nextIndex = this.#findNextSegmentIndex(snapshot);
    if (nextIndex >= 0) return this.#segments.slice(nextIndex);
    const { path, header } = snapshot;
    const previousIndex = this.#segments.findLastIndex(
      (segment) => segment.header && segment.header.sequence < header.sequence,
    );
    const laterSegments = this.#segments.slice(previousIndex + 1);
    // No segment follows a closed snapshot until the next start, and a state.xml may have been copied here alone.
    // Accepting any other snapshot without its journal would hide lost commits.
    const isFinal = header.closed && (path === this.#directory.stateFile || previousIndex >= 0);
    const needsNoJournal = isFinal || this.#archiveSequences.length === 0;
    if (needsNoJournal && !laterSegments.some((segment) => segment.header)) return laterSegments;
    const detail = `no journal segment continues from its commit ${header.sequence}. To use the snapshot alone, move it to an empty directory as state.xml`;
    throw new CorruptionError(path, undefined, detail);
  }

  #replayFrame({ tables }: RamStore, segment: Segment, frame: Frame): Promise<void> | undefined {
    const version = segment.header?.version ?? FORMAT_VERSION;
    // The counts of version 1 are derived from its history.
    const only = version === 1 && this.#options.only === "records" ? undefined : this.#options.only;
    try {
      for (const line of splitPayloadLines(frame)) {
        if (only && classifyLine(line) !== only) continue;
        const [skippedId] = replayLine(tables, line, version);
        if (skippedId !== undefined) throw new Error(`"${skippedId}" refers to a record that does not exist`);
      }
    } catch (error) {
      const detail = `commit ${frame.sequence} cannot be replayed: ${getErrorMessage(error)}`;
      throw new CorruptionError(segment.path, frame.start, detail);
    }
    return frame.sequence % FRAMES_PER_YIELD === 0 ? setImmediate() : undefined;
  }

  /** Returns undefined if `read` throws a `CorruptionError`, and records that error. */
  async #collectCorruption<R>(read: () => Promise<R>): Promise<R | undefined> {
    try {
      return await read();
    } catch (error) {
      if (!(error instanceof CorruptionError)) throw error;
      this.#addCorruption(error);
      return undefined;
    }
  }

  #addCorruption(error: CorruptionError): void {
    this.#corruptionErrors.set(error.message, error);
  }
}

export async function readStoredKeepHistory(directory: StateDirectory): Promise<number | undefined> {
  for (const number of (await directory.listSegmentNumbers()).reverse()) {
    const header = await readSegmentHeader(directory, directory.getSegmentPath(number));
    if (header) return header.keepHistory;
  }
  if (!directory.hasStateFile()) return undefined;
  const header = await readStateFile(directory.disk, directory.stateFile, {}).catch((error) =>
    error instanceof CorruptionError ? undefined : Promise.reject(error),
  );
  return header?.keepHistory;
}

export function loadState(directory: StateDirectory, options: LoadOptions): Promise<LoadResult> {
  return new StateLoader(directory, options).load();
}

/**
 * Runs `read` without the lock. The owner may replace or prune files meanwhile, which looks like corruption, so this
 * retries until the result has no errors or the snapshots and segments are the same before and after an attempt.
 */
export async function readWithRetry<R>(
  directory: StateDirectory,
  read: () => Promise<R>,
  hasNoErrors: (result: R) => boolean,
): Promise<R> {
  const getFingerprint = async (): Promise<string> =>
    [
      directory.getFingerprint(directory.stateFile),
      await directory.listSegmentNumbers(),
      await directory.listArchiveSequences(),
    ].join(" ");
  for (let attempt = 1; ; attempt++) {
    let fingerprintBefore: string | undefined;
    const isLastAttempt = async (): Promise<boolean> =>
      attempt === MAX_READ_ATTEMPTS || (await getFingerprint()) === fingerprintBefore;
    try {
      fingerprintBefore = await getFingerprint();
      const result = await read();
      if (hasNoErrors(result) || (await isLastAttempt())) return result;
    } catch (error) {
      const isRetryable = hasErrorCode(error, "ENOENT", "STORE_DAMAGED");
      if (!isRetryable || (await isLastAttempt())) throw toReadError(directory.path, error);
    }
  }
}
