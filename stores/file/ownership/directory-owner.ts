import { basename, dirname } from "node:path";
import type { Logger } from "../../../lib/common/logger.ts";
import type { StoreContext } from "../../../lib/store/store.ts";
import type { RamStore } from "../../memory/ram-store.ts";
import { hasErrorCode, toWriteError } from "../io/errors.ts";
import { FORMAT_VERSION } from "../io/format-version.ts";
import type { StateDirectory } from "../io/state-directory.ts";
import { GroupCommitter } from "../journal/group-commit.ts";
import type { StoreMetadata } from "../journal/reader.ts";
import { JournalWriter } from "../journal/writer.ts";
import { type LoadOptions, type LoadResult, loadState, readStoredKeepHistory } from "../recovery/load.ts";
import { SnapshotScheduler } from "../snapshot/snapshot-scheduler.ts";
import { createLockedError, createOwnershipLostError, type LockOptions } from "./lock.ts";

export interface OwnerOptions extends Pick<LockOptions, "wait" | "signal" | "timeoutMs" | "shared" | "hasOwnerEnded"> {
  readonly keepHistory: number | undefined;
}

export interface CloseOptions {
  /** Another process is about to take over, and would have to wait for the final snapshot. */
  readonly isHandover?: boolean;
}

/** Each `open` adds a segment, and segments can be pruned only after a commit. */
const MAX_EMPTY_SEGMENTS = 8;

/** The only writer of a state directory, from acquiring the lock to releasing it. */
export class DirectoryOwner {
  readonly memory: RamStore;
  readonly journal: JournalWriter;
  readonly committer: GroupCommitter;
  readonly snapshots: SnapshotScheduler;
  /** Closes the journal and releases the lock. */
  #resources: AsyncDisposableStack | undefined;

  private constructor(
    directory: StateDirectory,
    journal: JournalWriter,
    loaded: LoadResult,
    metadata: StoreMetadata,
    context: StoreContext,
  ) {
    const { memory } = loaded;
    this.memory = memory;
    this.journal = journal;
    this.committer = new GroupCommitter({
      memory,
      journal,
      directoryPath: directory.path,
      context,
      onCommit: (writeCount) => this.snapshots.scheduleSnapshot(writeCount),
      onOwnershipLost: (error) => {
        this.snapshots.stop();
        context.onLockLost(error);
      },
    });
    this.snapshots = new SnapshotScheduler(
      { directory, tables: memory.tables, journal, committer: this.committer, logger: context.logger, metadata },
      loaded,
    );
  }

  static async open(directory: StateDirectory, options: OwnerOptions, context: StoreContext): Promise<DirectoryOwner> {
    const { disk, path } = directory;
    const { logger } = context;
    let owner: DirectoryOwner | undefined;
    let lockError: Error | undefined;
    const onCompromised = (cause: Error): void => {
      lockError = createOwnershipLostError(path, cause);
      owner?.committer.handleWriteError(lockError);
    };
    try {
      await using resources = new AsyncDisposableStack();
      await disk.createDirectory(path);
      resources.use(await disk.lock(path, { ...options, logger, onCompromised }));
      const keepHistory = options.keepHistory ?? (await readStoredKeepHistory(directory));
      const { journal, loaded } = await loadAndFence(directory, { keepHistory }, resources);
      const metadata = { storeId: loaded.storeId, keepHistory };
      await syncLoadedFiles(directory, loaded);
      await reportRecovery(directory, loaded, logger);
      await journal.startAt(metadata, loaded.position);
      logUpgrade(directory, loaded, logger);
      const emptySegments = loaded.segments.filter(({ header }) => header?.sequence === loaded.position.sequence);
      if (emptySegments.length > MAX_EMPTY_SEGMENTS) await journal.append([]);
      if (lockError) throw lockError;
      owner = new DirectoryOwner(directory, journal, loaded, metadata, context);
      await owner.snapshots.start();
      owner.#resources = resources.move();
      return owner;
    } catch (error) {
      throw error === options.signal?.reason ? error : toWriteError(path, error);
    }
  }

  async close({ isHandover }: CloseOptions = {}): Promise<void> {
    try {
      await this.committer.drain();
      await (isHandover ? this.snapshots.stopAndWait() : this.snapshots.writeFinalSnapshot());
    } finally {
      await this.committer.drain();
      await this.#resources?.disposeAsync();
    }
  }
}

/** Loads before it acquires the journal, so that a directory which cannot be loaded is not modified. */
async function loadAndFence(
  directory: StateDirectory,
  options: LoadOptions,
  resources: AsyncDisposableStack,
): Promise<{ journal: JournalWriter; loaded: LoadResult }> {
  const segmentNumbers = await directory.listSegmentNumbers();
  const paths = [directory.stateFile, ...segmentNumbers.map((number) => directory.getSegmentPath(number))];
  const getFingerprints = (): string => paths.map((path) => directory.getFingerprint(path)).join();
  const fingerprintsBeforeLoad = getFingerprints();
  const loaded = await loadState(directory, options);
  await directory.disk.createDirectory(directory.journalDirectory, true);
  await directory.disk.createDirectory(directory.archiveDirectory, true);
  const journal = resources.use(await JournalWriter.acquire(directory, segmentNumbers.at(-1) ?? 0));
  if (!journal) throw createLockedError(directory.path);
  await directory.removeTempFiles();
  // A suspended former owner may have resumed and written between the load and the fence.
  const isUnchanged = getFingerprints() === fingerprintsBeforeLoad;
  return { journal, loaded: isUnchanged ? loaded : await loadState(directory, options) };
}

/** After a killed owner or a manual copy, the loaded data may exist only in the page cache. */
async function syncLoadedFiles({ disk, path, stateFile }: StateDirectory, loaded: LoadResult): Promise<void> {
  const lastSegment = loaded.segments.findLast((segment) => segment.header);
  // A final snapshot is written only after its commits are synced.
  const wasClosed = loaded.stateHeader?.closed && loaded.stateHeader.sequence === loaded.position.sequence;
  if (lastSegment && !wasClosed) await disk.syncFile(lastSegment.path);
  if (loaded.stateHeader && loaded.archiveSequences.length === 0) await disk.syncFile(stateFile);
  if (lastSegment) return;
  // Any ancestor of a new store may be new too. One that cannot be opened or synced existed before.
  for (let ancestor = path, child = ""; ancestor !== child; [ancestor, child] = [dirname(ancestor), ancestor]) {
    await disk.syncDirectory(ancestor).catch((error) => {
      if (!hasErrorCode(error, "EACCES", "EPERM", "EINVAL", "ENOTSUP", "EROFS")) throw error;
    });
  }
}

/** Logs the corruption that the load recovered from, and quarantines torn tails. */
async function reportRecovery(directory: StateDirectory, loaded: LoadResult, logger: Logger): Promise<void> {
  const fields = { directory: directory.path };
  for (const { message } of loaded.corruptionErrors) {
    logger.error(fields, `${message}. The schedule was fully recovered from the other files`);
  }
  if (loaded.isHistoryLost) logger.error(fields, "No archive is usable, so the history before state.xml is lost");
  for (const { path, offset, bytes } of loaded.tornTails) {
    const copy = await directory.quarantineFile(`${basename(path)}-from-${offset}`, [bytes]);
    logger.warn({ copy }, `${path}, byte ${offset}: discarding a partial write. It is saved as ${copy}`);
  }
}

function logUpgrade({ path }: StateDirectory, { segments, stateHeader }: LoadResult, logger: Logger): void {
  const version = (segments.findLast(({ header }) => header)?.header ?? stateHeader)?.version ?? FORMAT_VERSION;
  if (version === FORMAT_VERSION) return;
  logger.info({ directory: path }, `Upgraded ${path} from format version ${version} to ${FORMAT_VERSION}`);
}
