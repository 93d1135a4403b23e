// How a commit reaches disk:
// 1. `ExclusiveStore.transact` queues the transaction in the `GroupCommitter` (journal/group-commit.ts).
// 2. The committer runs all queued transactions. A `CommitBatch` (journal/commit-batch.ts) applies their writes to the
//    in-memory tables, keeps an undo log, and encodes the writes as lines of JSON (journal/record-codec.ts).
// 3. `JournalWriter.append` (journal/writer.ts) writes the lines as one frame (journal/frame.ts), syncs the file and
//    checks the fence. Only then do the transactions resolve. If it fails, the batch is rolled back and they reject.
// 4. Later, the `SnapshotScheduler` (snapshot/snapshot-scheduler.ts) rewrites state.xml and prunes the journal.
// `open` does the reverse: recovery/load.ts reads the latest snapshot and replays the journal over it.
import { CitrineError } from "../../lib/common/errors.ts";
import type { HistoryRecord } from "../../lib/model/records.ts";
import type { Indexed, IndexName, Records, Table } from "../../lib/model/tables.ts";
import type {
  FailureCountQuery,
  FailureTotals,
  HistoryQuery,
  JobStore,
  ListFilter,
  ListQuery,
  PollResult,
  QueueStats,
  ResumableDecide,
  Speculation,
  StoreContext,
  StoreCounts,
  StoreHealth,
  StoreView,
  TransactionResult,
  TransactOptions,
} from "../../lib/store/store.ts";
import { IN_MEMORY_CAPABILITIES, type RamStore } from "../memory/ram-store.ts";
import { createClosedError } from "./io/errors.ts";
import type { StateDirectory } from "./io/state-directory.ts";
import { encodeBulkInsert } from "./journal/record-codec.ts";
import type { ControlSocket } from "./ownership/control-socket.ts";
import type { CloseOptions, DirectoryOwner, OwnerOptions } from "./ownership/directory-owner.ts";
import { ReadOnlyState } from "./read-only-state.ts";

export interface ExclusiveStoreOptions extends OwnerOptions {
  readonly readOnly?: boolean | undefined;
}

export function createAlreadyOpenError(): CitrineError {
  return new CitrineError("STORE_LOCKED", "Another scheduler has this FileStore open. Close that one first.");
}

/** A state directory as its owner, or a read-only process, sees it: all records are in this process's memory. */
export class ExclusiveStore implements JobStore {
  readonly capabilities = IN_MEMORY_CAPABILITIES;
  readonly #directory: StateDirectory;
  readonly #options: ExclusiveStoreOptions;
  readonly #socket: ControlSocket | undefined;
  #memory: RamStore | undefined;
  /** An open store has exactly one of these two. */
  #owner: DirectoryOwner | undefined;
  #readOnlyState: ReadOnlyState | undefined;
  #isOpening = false;
  #closing: Promise<void> | undefined;

  constructor(directory: StateDirectory, options: ExclusiveStoreOptions, socket: ControlSocket | undefined) {
    this.#directory = directory;
    this.#options = options;
    this.#socket = socket;
  }

  /** Defined while this store is open for writing. */
  get owner(): DirectoryOwner | undefined {
    return this.#owner;
  }

  async open(context: StoreContext): Promise<void> {
    if (this.#isOpening || (this.#memory && !this.#closing)) {
      throw createAlreadyOpenError();
    }
    const { keepHistory, readOnly, shared } = this.#options;
    this.#isOpening = true;
    try {
      await this.#closing?.catch(() => {});
      if (readOnly) {
        this.#readOnlyState = await ReadOnlyState.load(this.#directory, keepHistory, context.logger);
      } else {
        // Imported on demand, so that read-only commands start faster.
        const { DirectoryOwner } = await import("./ownership/directory-owner.ts");
        this.#owner = await DirectoryOwner.open(this.#directory, this.#options, context);
      }
      this.#memory = (this.#owner ?? this.#readOnlyState)?.memory;
      await this.#memory?.open(context);
      await this.#socket?.listen(context).catch(async (error) => {
        if (shared) throw await this.close().then(() => error);
        // Some file systems support the store's files but not sockets.
        context.logger.warn({}, `${error.message} Commands can read the store, but cannot control this scheduler.`);
      });
    } finally {
      this.#isOpening = false;
    }
  }

  close(options?: CloseOptions): Promise<void> {
    const closeOwner = (): unknown => this.#owner?.close(options);
    this.#closing ??= Promise.resolve(this.#socket?.close())
      .finally(closeOwner)
      .finally(() => {
        this.#memory = this.#owner = this.#readOnlyState = this.#closing = undefined;
      });
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  transact<R>(decide: (view: StoreView) => TransactionResult<R>, options?: TransactOptions): Promise<R> {
    if (this.#owner && !this.#closing) return this.#owner.committer.transact(decide, options);
    if (!this.#readOnlyState) return Promise.reject(createClosedError(this.#directory.path));
    return this.#readSynced(async (memory) => {
      const { writes, result } = memory.decide(decide, options);
      if (writes) throw this.#createReadOnlyError();
      return result;
    });
  }

  async speculate<R>(compute: ResumableDecide<R>): Promise<Speculation<R> | undefined> {
    return this.#owner?.memory.speculate(compute, encodeBulkInsert);
  }

  read<R>(query: (view: StoreView) => R): Promise<R> {
    return this.#readOnlyState?.read(query) ?? this.#readSynced((memory) => memory.read(query));
  }

  poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult> {
    return this.#readSynced((memory) => memory.poll(node, handlers));
  }

  getCounts(): Promise<StoreCounts> {
    return this.#readSynced((memory) => memory.getCounts());
  }

  async list<T extends Table>(table: T, query?: ListQuery): Promise<Records[T][]> {
    if (table === "completedFires") await this.#readOnlyState?.loadCompletedFires();
    return this.#scanWithRestart((memory) => memory.list(table, query));
  }

  async scanIndex<I extends IndexName>(index: I, key: string, visitor: (record: Indexed<I>) => void): Promise<void> {
    // Calls of `visitor` cannot be undone, so this scan cannot restart.
    const { rollbackError } = await this.#scanOnce((memory) => memory.scanIndex(index, key, visitor));
    if (rollbackError) throw rollbackError;
  }

  async count(table: Table, filter?: ListFilter): Promise<number> {
    if (table === "completedFires") await this.#readOnlyState?.loadCompletedFires();
    return this.#scanWithRestart((memory) => memory.count(table, filter));
  }

  listGroups(table: "jobs" | "triggers"): Promise<string[]> {
    return this.#scanWithRestart((memory) => memory.listGroups(table));
  }

  sumFailureCounts(query: FailureCountQuery): Promise<FailureTotals> {
    return this.#scanWithRestart((memory) => memory.sumFailureCounts(query));
  }

  prepareIndexes(names: readonly IndexName[]): Promise<void> {
    return this.#scanWithRestart((memory) => memory.prepareIndexes(names));
  }

  listQueueStats(): Promise<QueueStats[]> {
    return this.#scanWithRestart((memory) => memory.listQueueStats());
  }

  listHistory(query: HistoryQuery): Promise<HistoryRecord[]> {
    return this.#readOnlyState?.listHistory(query) ?? this.#readSynced((memory) => memory.listHistory(query));
  }

  getHealth(): StoreHealth {
    const details: Record<string, string | number> = { directory: this.#directory.path };
    if (!this.#owner) return { kind: "file", details };
    const { committer, journal, snapshots } = this.#owner;
    details.commits = journal.position.sequence;
    if (snapshots.savedAt !== undefined) details.snapshotAt = new Date(snapshots.savedAt).toISOString();
    if (snapshots.lastError) details.snapshotProblem = snapshots.lastError.message;
    return { kind: "file", ...(committer.lastError && { problem: committer.lastError.message }), details };
  }

  /** Rewrites `state.xml` now, without waiting for the next scheduled snapshot. */
  async snapshot(): Promise<void> {
    if (this.#readOnlyState) throw this.#createReadOnlyError();
    if (!this.#owner || this.#closing) throw createClosedError(this.#directory.path);
    const { snapshots } = this.#owner;
    await snapshots.takeSnapshot();
    if (snapshots.lastError) throw snapshots.lastError;
  }

  /** Starts `read` while the tables contain no unsynced writes. */
  #readSynced<R>(read: (memory: RamStore) => Promise<R>): Promise<R> {
    const memory = this.#memory;
    if (!memory) return Promise.reject(createClosedError(this.#directory.path));
    return this.#owner ? this.#owner.committer.runWhenSynced(() => read(memory)) : read(memory);
  }

  /**
   * A scan yields to commits, so it may see unsynced writes. This resolves once they are synced or rolled back, and
   * sets `rollbackError` in the second case.
   */
  async #scanOnce<R>(scan: (memory: RamStore) => Promise<R>): Promise<{ result: R; rollbackError?: CitrineError }> {
    const committer = this.#owner?.committer;
    let rollbackBefore = committer?.lastRollback;
    const result = await this.#readSynced((memory) => {
      rollbackBefore = committer?.lastRollback;
      return scan(memory);
    });
    const rollbackAfter = await committer?.runWhenSynced(async () => committer.lastRollback);
    return { result, rollbackError: rollbackAfter === rollbackBefore ? undefined : rollbackAfter?.error };
  }

  async #scanWithRestart<R>(scan: (memory: RamStore) => Promise<R>): Promise<R> {
    for (;;) {
      const { result, rollbackError } = await this.#scanOnce(scan);
      if (!rollbackError) return result;
    }
  }

  #createReadOnlyError(): CitrineError {
    return new CitrineError("READ_ONLY", `${this.#directory.path} was opened read-only. Open it without readOnly.`);
  }
}
