import { setImmediate } from "node:timers/promises";
import type { CitrineError } from "../../../lib/common/errors.ts";
import type { StoreContext, StoreView, TransactionResult, TransactOptions } from "../../../lib/store/store.ts";
import type { RamStore } from "../../memory/ram-store.ts";
import { toWriteError } from "../io/errors.ts";
import { CommitBatch } from "./commit-batch.ts";
import type { JournalWriter } from "./writer.ts";

const DISK_PROBE_INTERVAL_MS = 500;

interface QueuedTransaction {
  readonly decide: (view: StoreView) => TransactionResult<unknown>;
  readonly options: TransactOptions | undefined;
  readonly resolve: (result: never) => void;
  readonly reject: (error: unknown) => void;
  hasThrown: boolean;
  /** What `decide` returned as its result, or what it threw. */
  outcome: unknown;
}

export interface GroupCommitterDependencies {
  readonly memory: RamStore;
  readonly journal: JournalWriter;
  readonly directoryPath: string;
  readonly context: StoreContext;
  onCommit(writeCount: number): void;
  onOwnershipLost(error: CitrineError): void;
}

/** Transactions that arrive in one turn of the event loop, or during a sync, share one frame and one sync. */
export class GroupCommitter {
  /** The error of the last commit, until one succeeds. */
  lastError: CitrineError | undefined;
  /** A new object for each rollback that changed the tables, so that a scan can detect one by identity. */
  lastRollback: { readonly error: CitrineError } | undefined;
  readonly #dependencies: GroupCommitterDependencies;
  #queuedTransactions: QueuedTransaction[] = [];
  readonly #queuedExclusiveTasks: (() => Promise<void>)[] = [];
  /** Defined while the tables may contain unsynced writes. */
  #deferredReads: (() => void)[] | undefined;
  #commitLoop: Promise<void> | undefined;
  #probeTimer: NodeJS.Timeout | undefined;
  #ownershipError: CitrineError | undefined;

  constructor(dependencies: GroupCommitterDependencies) {
    this.#dependencies = dependencies;
  }

  transact<R>(decide: (view: StoreView) => TransactionResult<R>, options?: TransactOptions): Promise<R> {
    return new Promise((resolve, reject) => {
      this.#queuedTransactions.push({ decide, options, resolve, reject, hasThrown: false, outcome: undefined });
      this.#commitLoop ??= this.#runCommitLoop();
    });
  }

  /** Starts `read` while the tables contain no unsynced writes. */
  runWhenSynced<R>(read: () => Promise<R>): Promise<R> {
    const deferredReads = this.#deferredReads;
    return deferredReads ? new Promise((resolve) => deferredReads.push(() => resolve(read()))) : read();
  }

  /** Runs `task` while no commit is in progress. */
  runExclusive<R>(task: () => Promise<R>): Promise<R> {
    return new Promise((resolve, reject) => {
      this.#queuedExclusiveTasks.push(() =>
        (this.#ownershipError ? Promise.reject(this.#ownershipError) : task()).then(resolve, reject),
      );
      this.#commitLoop ??= this.#runCommitLoop();
    });
  }

  /** Returns the error for callers. After STORE_LOST, every later transaction rejects. */
  handleWriteError(cause: unknown): CitrineError {
    const error = toWriteError(this.#dependencies.directoryPath, cause);
    if (error.code === "STORE_LOST" && !this.#ownershipError) {
      this.lastError = this.#ownershipError = error;
      this.#dependencies.onOwnershipLost(error);
    }
    return error;
  }

  /** Resolves once the queues are empty. */
  async drain(): Promise<void> {
    while (this.#commitLoop) await this.#commitLoop;
    clearTimeout(this.#probeTimer);
  }

  async #runCommitLoop(): Promise<void> {
    do {
      await setImmediate();
      for (const task of this.#queuedExclusiveTasks.splice(0)) await task();
      if (this.#queuedTransactions.length > 0) await this.#commitQueuedTransactions();
    } while (this.#queuedTransactions.length + this.#queuedExclusiveTasks.length > 0);
    this.#commitLoop = undefined;
  }

  async #commitQueuedTransactions(): Promise<void> {
    const { memory, journal } = this.#dependencies;
    const transactions = this.#queuedTransactions;
    this.#queuedTransactions = [];
    const batch = new CommitBatch(memory.tables);
    const deferredReads: (() => void)[] = [];
    this.#deferredReads = deferredReads;
    let error: CitrineError | undefined;
    let syncDurationMs: number | undefined;
    try {
      if (this.#ownershipError) throw this.#ownershipError;
      for (const transaction of transactions) this.#runTransaction(transaction, batch);
      if (batch.isEmpty) journal.checkFence();
      else syncDurationMs = await journal.append(batch.payload.encodeLines());
    } catch (cause) {
      const hadChangedTables = batch.rollBack();
      error = this.handleWriteError(cause);
      if (hadChangedTables) this.lastRollback = { error };
    }
    if (!error) batch.applyHistory();
    this.#deferredReads = undefined;
    // A transaction that threw also waits for the sync, because it may have read a write that is then rolled back.
    for (const { resolve, reject, hasThrown, outcome } of transactions) {
      if (error || hasThrown) reject(error ?? outcome);
      else resolve(outcome as never);
    }
    for (const read of deferredReads) read();
    if (error) this.#reportFailure(error);
    else if (syncDurationMs !== undefined) this.#reportSuccess(syncDurationMs, batch.writeCount);
  }

  #runTransaction(transaction: QueuedTransaction, batch: CommitBatch): void {
    let decision: TransactionResult<unknown>;
    try {
      decision = this.#dependencies.memory.decide(transaction.decide, transaction.options);
    } catch (error) {
      transaction.hasThrown = true;
      transaction.outcome = error;
      return;
    }
    transaction.outcome = decision.result;
    if (decision.writes) batch.add(decision.writes);
  }

  #reportFailure(error: CitrineError): void {
    if (this.#ownershipError) return;
    if (!this.lastError) this.#dependencies.context.logger.error({ err: error }, error.message);
    this.lastError = error;
    clearTimeout(this.#probeTimer);
    // An empty commit detects that the disk works again, even if nothing else writes. It uses real time, as disks do.
    const writes = { tables: {}, purgedKeys: [], history: [] };
    const probeDisk = (): unknown => this.transact(() => ({ writes, result: undefined })).catch(() => {});
    this.#probeTimer = setTimeout(probeDisk, DISK_PROBE_INTERVAL_MS).unref();
  }

  #reportSuccess(syncDurationMs: number, writeCount: number): void {
    const { context, directoryPath, memory, onCommit } = this.#dependencies;
    onCommit(writeCount);
    context.onSync(syncDurationMs);
    // The processes that share the directory have been sent a poll that may lack the new triggers.
    void memory.tables.bulkInsertEnd?.then(() => context.onChange());
    if (!this.lastError || this.#ownershipError) return;
    this.lastError = undefined;
    clearTimeout(this.#probeTimer);
    context.logger.info({ directory: directoryPath }, "The state directory is writable again");
    context.onChange();
  }
}
