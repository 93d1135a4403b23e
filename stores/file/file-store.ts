// Validates the options and selects the implementation. exclusive-store.ts describes how a commit reaches disk.
import { createInputError, formatValue, validateFields, validateInteger } from "../../lib/common/validation.ts";
import type { HistoryRecord } from "../../lib/model/records.ts";
import type { Indexed, IndexName, Records, Table } from "../../lib/model/tables.ts";
import type { RunLogStore } from "../../lib/store/run-log-store.ts";
import type {
  FailureCountQuery,
  FailureTotals,
  HistoryQuery,
  JobStore,
  ListFilter,
  ListQuery,
  PollResult,
  QueueStats,
  RemoteExecutor,
  ResumableDecide,
  Speculation,
  StoreCapabilities,
  StoreContext,
  StoreCounts,
  StoreHealth,
  StoreView,
  TransactionResult,
  TransactOptions,
} from "../../lib/store/store.ts";
import { type Duration, parseDuration } from "../../lib/time/zone/duration.ts";
import { RamRunLogs } from "../memory/ram-run-logs.ts";
import { createAlreadyOpenError, ExclusiveStore } from "./exclusive-store.ts";
import { type Disk, systemDisk } from "./io/disk.ts";
import { StateDirectory } from "./io/state-directory.ts";
import { ControlSocket } from "./ownership/control-socket.ts";
import { MAX_KEEP_HISTORY } from "./recovery/load.ts";
import { FileRunLogs } from "./run-logs.ts";
import type { SharedStore } from "./shared/shared-store.ts";

/** The options of `new FileStore`. */
export interface FileStoreOptions {
  /** How many successes, failures and skips of each trigger are kept. By default, the stored value, or else 100. */
  keepHistory?: number;
  /** Takes no lock and writes nothing. Reads return the state at the time of `open`. */
  readOnly?: boolean;
  /** Lets any number of processes on this machine open the directory at once. Each of them must set it. */
  shared?: boolean;
  /** Makes `open` wait for the lock instead of rejecting with STORE_LOCKED. */
  waitForLock?: boolean;
  /** Aborts the wait for the lock. */
  signal?: AbortSignal;
  /** A lock expires after this long without a heartbeat: 10 s by default. */
  lockTimeout?: Duration;
  /** Replaces the file system, for tests. */
  disk?: Disk;
  /** @internal `false` serves no control socket, unless the store is shared. */
  socket?: boolean;
}

const OPTION_NAMES = new Set([
  "keepHistory",
  "readOnly",
  "shared",
  "waitForLock",
  "signal",
  "lockTimeout",
  "disk",
  "socket",
]);
const MIN_LOCK_TIMEOUT_MS = 2000;
const MAX_LOCK_TIMEOUT_MS = 3_600_000;

/** Keeps the records in memory and persists them in a directory: first in the journal, then in `state.xml`. */
export class FileStore implements JobStore {
  readonly logs: RunLogStore;
  /** @internal */
  readonly controlSocket: ControlSocket | undefined;
  /** While a shared store is not open, this is `#exclusiveStore`, which is never opened and so rejects every call. */
  #store: ExclusiveStore | SharedStore;
  readonly #exclusiveStore: ExclusiveStore;
  readonly #createSharedStore: ((context: StoreContext) => Promise<SharedStore>) | undefined;
  #isSharedOpen = false;
  readonly #capabilities: StoreCapabilities;

  constructor(directory: string, options: FileStoreOptions = {}) {
    if (typeof directory !== "string" || directory === "") {
      throw createInputError(
        ["directory"],
        `directory must be a path, as in new FileStore("state"); received ${formatValue(directory)}.`,
      );
    }
    validateFields(options, OPTION_NAMES, "a FileStore's options");
    const { keepHistory, readOnly, waitForLock: wait, signal, lockTimeout, disk = systemDisk } = options;
    if (keepHistory !== undefined) validateInteger(keepHistory, 1, MAX_KEEP_HISTORY, ["keepHistory"]);
    let timeoutMs: number | undefined;
    if (lockTimeout !== undefined) {
      const path = ["lockTimeout"];
      timeoutMs = validateInteger(parseDuration(lockTimeout, path), MIN_LOCK_TIMEOUT_MS, MAX_LOCK_TIMEOUT_MS, path);
    }
    const stateDirectory = new StateDirectory(directory, disk);
    this.logs = disk === systemDisk ? new FileRunLogs(stateDirectory.path) : new RamRunLogs();
    const shared = Boolean(options.shared) && !readOnly;
    const hasSocket =
      shared || (options.socket !== false && !readOnly && disk === systemDisk && process.platform !== "win32");
    const socket = hasSocket ? new ControlSocket(stateDirectory.path) : undefined;
    const storeOptions = { keepHistory, readOnly, shared, wait, signal, timeoutMs };
    this.controlSocket = socket;
    this.#store = this.#exclusiveStore = new ExclusiveStore(stateDirectory, storeOptions, socket);
    this.#capabilities = { ...this.#store.capabilities, ...(shared && { leases: true, monitorsNodes: true }) };
    if (!shared || !socket) return;
    this.#createSharedStore = async (context) =>
      new (await import("./shared/shared-store.ts")).SharedStore(stateDirectory, storeOptions, socket, context);
  }

  /** @internal */
  get remote(): RemoteExecutor | undefined {
    return "remote" in this.#store ? this.#store.remote : undefined;
  }

  /** With two claims in flight, a client and the owner work at the same time. */
  get capabilities(): StoreCapabilities {
    const capabilities = this.#capabilities;
    const maxBatchSize = 2 * capabilities.maxBatchSize;
    if (this.remote) return { ...capabilities, maxBatchSize, pipelineDepth: 2 };
    // A slow sync is shared among more fires.
    return this.#exclusiveStore.owner?.journal.isDiskSlow ? { ...capabilities, maxBatchSize } : capabilities;
  }

  async open(context: StoreContext): Promise<void> {
    if (!this.#createSharedStore) return this.#exclusiveStore.open(context);
    if (this.#isSharedOpen) throw createAlreadyOpenError();
    this.#isSharedOpen = true;
    try {
      const store = await this.#createSharedStore(context);
      await store.open();
      this.#store = store;
    } catch (error) {
      this.#isSharedOpen = false;
      throw error;
    }
  }

  transact<R>(decide: (view: StoreView) => TransactionResult<R>, options?: TransactOptions): Promise<R> {
    return this.#store.transact(decide, options);
  }

  /** @internal */
  speculate<R>(compute: ResumableDecide<R>): Promise<Speculation<R> | undefined> {
    return this.#store.speculate(compute);
  }

  read<R>(query: (view: StoreView) => R): Promise<R> {
    return this.#store.read(query);
  }

  poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult> {
    return this.#store.poll(node, handlers);
  }

  getCounts(): Promise<StoreCounts> {
    return this.#store.getCounts();
  }

  list<T extends Table>(table: T, query?: ListQuery): Promise<Records[T][]> {
    return this.#store.list(table, query);
  }

  scanIndex<I extends IndexName>(index: I, key: string, visitor: (record: Indexed<I>) => void): Promise<void> {
    return this.#store.scanIndex(index, key, visitor);
  }

  count(table: Table, filter?: ListFilter): Promise<number> {
    return this.#store.count(table, filter);
  }

  listGroups(table: "jobs" | "triggers"): Promise<string[]> {
    return this.#store.listGroups(table);
  }

  sumFailureCounts(query: FailureCountQuery): Promise<FailureTotals> {
    return this.#store.sumFailureCounts(query);
  }

  prepareIndexes(names: readonly IndexName[]): Promise<void> {
    return this.#store.prepareIndexes(names);
  }

  listQueueStats(): Promise<QueueStats[]> {
    return this.#store.listQueueStats();
  }

  listHistory(query: HistoryQuery): Promise<HistoryRecord[]> {
    return this.#store.listHistory(query);
  }

  getHealth(): StoreHealth {
    return this.#store.getHealth();
  }

  close(): Promise<void> {
    const store = this.#store;
    return store.close().finally(() => {
      if (store !== this.#store) return;
      this.#store = this.#exclusiveStore;
      this.#isSharedOpen = false;
    });
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Rewrites `state.xml` now, without waiting for the next scheduled snapshot. */
  snapshot(): Promise<void> {
    return this.#store.snapshot();
  }
}
