// Recovers as much as possible from a state directory that `loadState` rejects. Writes nothing.
import { relative } from "node:path";
import { getErrorMessage } from "../../../lib/common/errors.ts";
import { toBlockId } from "../../../lib/model/block-reason.ts";
import { RamStore } from "../../memory/ram-store.ts";
import { CorruptionError } from "../io/errors.ts";
import type { StateDirectory } from "../io/state-directory.ts";
import { findNextFrame, isHeaderFrame, splitPayloadLines } from "../journal/frame.ts";
import { isSealed, listSegments, readSegmentBytes, type Segment } from "../journal/reader.ts";
import { replayLine } from "../journal/record-codec.ts";
import type { StateHeader } from "../snapshot/state.ts";
import { readStateFile } from "../snapshot/xml/read.ts";
import { completeUpgrade, moveHostCommandsToOutbox } from "../version-1.ts";
import { createMemorySink, MAX_KEEP_HISTORY } from "./load.ts";
import { type PartialSnapshot, readPartialSnapshot } from "./partial-snapshot.ts";

export interface SalvageResult {
  readonly memory: RamStore;
  readonly steps: string[];
  readonly losses: string[];
}

const MAX_LISTED_ITEMS = 10;

const createEmptyStore = (): RamStore => new RamStore({ keepHistory: MAX_KEEP_HISTORY });

function formatTruncatedList(items: readonly string[], separator = ", "): string {
  const omittedCount = items.length - MAX_LISTED_ITEMS;
  return items.slice(0, MAX_LISTED_ITEMS).join(separator) + (omittedCount > 0 ? ` and ${omittedCount} more` : "");
}

/** Replays every valid frame over the newest intact snapshot, and fills gaps from corrupt snapshots. */
class Salvager implements SalvageResult {
  memory = createEmptyStore();
  readonly steps: string[] = [];
  readonly losses: string[] = [];
  readonly #directory: StateDirectory;
  #baseHeader: StateHeader | undefined;
  /** Oldest first. */
  readonly #corruptSnapshotPaths: string[] = [];
  readonly #partialSnapshots: PartialSnapshot[] = [];
  /** The last commit that has been applied, or reported as lost. */
  #sequence = 0;
  /** The last data that was applied has format version 1. */
  #isUpgradePending = false;

  constructor(directory: StateDirectory) {
    this.#directory = directory;
  }

  async salvage(): Promise<void> {
    await this.#loadNewestIntactSnapshot();
    for (const path of this.#corruptSnapshotPaths) {
      const partial = await readPartialSnapshot(this.#directory.disk, path);
      if (!partial.header || partial.header.sequence > this.#sequence) this.#partialSnapshots.push(partial);
    }
    const allSegments = await listSegments(this.#directory);
    const storeId = this.#baseHeader?.storeId;
    const segments = allSegments.filter(({ header }) => !header || storeId === undefined || header.storeId === storeId);
    if (segments.length < allSegments.length) this.losses.push("Journal segments of another store are ignored.");
    await this.#replaySegments(segments);
    const knownSequences = [...segments, ...this.#partialSnapshots].map(({ header }) => header?.sequence ?? 0);
    this.#fillGapUpTo(Math.max(...knownSequences));
    // A snapshot whose header is unreadable has no known position, so it is used only if there is nothing else.
    const newestPartial = this.#partialSnapshots.at(-1);
    if (newestPartial && this.#sequence === 0) this.#applyPartialSnapshot(newestPartial);
    if (segments.length === 0) this.losses.push("There is no journal. Any commit after the snapshot is lost.");
    this.#completeUpgrade();
    if (this.losses.length > 0) this.#restoreInvariants();
  }

  async #loadNewestIntactSnapshot(): Promise<void> {
    const directory = this.#directory;
    const archives = (await directory.listArchiveSequences()).map((sequence) => directory.getArchivePath(sequence));
    const corruptPaths = this.#corruptSnapshotPaths;
    let basePath: string | undefined;
    for (const path of directory.hasStateFile() ? [directory.stateFile, ...archives] : archives) {
      const memory = createEmptyStore();
      try {
        const header = await readStateFile(directory.disk, path, createMemorySink(memory));
        const best = this.#baseHeader;
        if (best && (header.storeId !== best.storeId || header.sequence <= best.sequence)) continue;
        await memory.tables.indexLoadedRecords();
        [this.memory, this.#baseHeader, this.#sequence, basePath] = [memory, header, header.sequence, path];
      } catch (error) {
        if (!(error instanceof CorruptionError)) throw error;
        corruptPaths.push(path);
      }
    }
    if (corruptPaths[0] === directory.stateFile) corruptPaths.push(corruptPaths.shift() as string);
    this.steps.push(
      basePath ? `Start from ${this.#toRelativePath(basePath)}, which is intact.` : "No snapshot is intact.",
    );
    this.#isUpgradePending = this.#baseHeader?.version === 1;
    if (this.#baseHeader?.historyOmitted) this.losses.push("The history before that snapshot is lost.");
  }

  async #replaySegments(segments: readonly Segment[]): Promise<void> {
    let replayedCount = 0;
    const skippedIds = new Set<string>();
    for (const segment of segments) {
      // The version of a segment without a header is unknown, and upgrading a version 2 record does not change it.
      const version = segment.header?.version ?? 1;
      if (version > 1) this.#completeUpgrade();
      const bytes = await readSegmentBytes(this.#directory, segment.path);
      let offset = 0;
      for (let frame = findNextFrame(bytes, 0); frame; frame = findNextFrame(bytes, offset)) {
        offset = frame.end;
        if (isHeaderFrame(frame) || frame.sequence <= this.#sequence || frame.sequence > segment.sealedAt) continue;
        this.#fillGapUpTo(frame.sequence - 1);
        try {
          for (const line of splitPayloadLines(frame)) {
            for (const id of replayLine(this.memory.tables, line, version)) skippedIds.add(id);
          }
        } catch (error) {
          this.losses.push(`Commit ${frame.sequence} cannot be fully replayed: ${getErrorMessage(error)}.`);
        }
        this.#sequence = frame.sequence;
        if (segment.header) this.#isUpgradePending = version === 1;
        replayedCount++;
      }
      if (offset < bytes.length && !isSealed(segment)) {
        this.losses.push(`${this.#toRelativePath(segment.path)} is unreadable from byte ${offset}.`);
      }
    }
    if (replayedCount > 0) this.steps.push(`Replay ${replayedCount} intact commits from the journal.`);
    if (skippedIds.size > 0) {
      const ids = formatTruncatedList([...skippedIds]);
      this.losses.push(`These were defined in a lost commit, and must be declared or enqueued again: ${ids}.`);
    }
  }

  /** Advances to `sequence` without frames: applies the partial snapshots in the gap, and reports what is lost. */
  #fillGapUpTo(sequence: number): void {
    if (sequence <= this.#sequence) return;
    const firstMissing = this.#sequence + 1;
    const snapshotsInGap = this.#partialSnapshots.filter(
      ({ header }) => header && header.sequence >= firstMissing && header.sequence <= sequence,
    );
    for (const partial of snapshotsInGap) this.#applyPartialSnapshot(partial);
    const newest = snapshotsInGap.at(-1);
    if (!newest?.isComplete || newest.header?.sequence !== sequence) {
      const subject =
        sequence === firstMissing ? `Commit ${sequence} is` : `Commits ${firstMissing} to ${sequence} are`;
      this.losses.push(`${subject} lost. Changes made there may be missing, and fires recorded there may run again.`);
    }
    this.#sequence = sequence;
  }

  #applyPartialSnapshot({ path, header, records, history, isComplete, errorMessages }: PartialSnapshot): void {
    // Only a complete snapshot shows which records were deleted.
    if (isComplete) this.memory = createEmptyStore();
    const { tables } = this.memory;
    for (const [table, record] of records) {
      if (table === "triggers") tables.write("removed", record.id, undefined);
      if (table === "removed") tables.write("triggers", record.id, undefined);
      tables.write(table, record.id, record);
    }
    for (const entry of history) if (entry.sequence > tables.history.lastSequence) tables.history.add(entry);
    if (header) this.#isUpgradePending = header.version === 1;
    const name = this.#toRelativePath(path);
    this.steps.push(`Take ${records.length} records from ${name}, which is corrupt or was edited.`);
    if (records.length > 0) this.losses.push(`No checksum covers the records from ${name}. Review them.`);
    if (errorMessages.length > 0) {
      this.losses.push(`Parts of ${name} are unreadable: ${formatTruncatedList(errorMessages, "; ")}.`);
    }
  }

  /** A lost commit may have restored a removed trigger, moved a fire to another table, or requested that blocked records be unblocked. */
  #restoreInvariants(): void {
    const { tables } = this.memory;
    for (const { id } of tables.getAll("triggers")) tables.write("removed", id, undefined);
    for (const { id } of tables.getAll("fires")) {
      tables.write("failedFires", id, undefined);
      tables.write("completedFires", id, undefined);
    }
    for (const { blockedBy: reason } of [...tables.getAll("triggers"), ...tables.getAll("fires")]) {
      if (reason) tables.write("unblockRequests", toBlockId(reason), { id: toBlockId(reason), reason, dueAt: 0 });
    }
  }

  /** Data of an unknown version may contain host commands too, but its counts must not be replaced. */
  #completeUpgrade(): void {
    (this.#isUpgradePending ? completeUpgrade : moveHostCommandsToOutbox)(this.memory.tables);
    this.#isUpgradePending = false;
  }

  #toRelativePath(path: string): string {
    return relative(this.#directory.path, path);
  }
}

export async function salvageState(directory: StateDirectory): Promise<SalvageResult> {
  const salvager = new Salvager(directory);
  await salvager.salvage();
  return salvager;
}
