// The contract between the engine and a store. `spec/contract` tests it.
import type { Duplex } from "node:stream";
import type { CitrineError } from "../common/errors.ts";
import type { Resumable } from "../common/iteration.ts";
import type { Logger } from "../common/logger.ts";
import type { BlockReason } from "../model/block-reason.ts";
import type { StoreCounts, StoreHealth } from "../model/info.ts";
import type { GroupMatcher } from "../model/keys.ts";
import type { FailureCountRecord, FireRecord, FireState, HistoryRecord, Outcome } from "../model/records.ts";
import type { Indexed, IndexName, QueueTable, Records, Table, TimeIndexedTable } from "../model/tables.ts";
import type { Clock } from "../time/clock/clock.ts";
import type { HistoryClass } from "./retention.ts";
import type { RunLogStore } from "./run-log-store.ts";

export type { StoreCounts, StoreHealth };

/** Keeps records, finds the due ones and applies writes atomically. All decisions are made by transitions. */
export interface JobStore extends StoreLifecycle, Transactor, QueryStore {
  readonly capabilities: StoreCapabilities;
  /** Defined while another process executes this store's transactions. */
  readonly remote?: RemoteExecutor | undefined;
  readonly logs?: RunLogStore | undefined;
  readonly controlSocket?: StoreSocket | undefined;
  /** Returns what `node`, which has `handlers`, must do next. Called after every commit, so it must be cheap. */
  poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult>;
  /** On a store that extends this node's lease while the event loop is blocked: the time since it last did. */
  getLeaseExtensionAgeMs?(): number;
}

export interface StoreCapabilities {
  /** Several schedulers may use the store at once, so a running fire belongs to its node only while its lease lasts. */
  readonly leases: boolean;
  /** The store detects failed nodes and recovers their fires, so no lease expires in real time. */
  readonly monitorsNodes?: boolean;
  /** The maximum number of fires that one transaction should claim. */
  readonly maxBatchSize: number;
  /** How many claim transactions of one worker may be in flight at once. */
  readonly pipelineDepth: number;
  /** Each read is a round trip to a server, so a transaction does not block the event loop for its whole duration. */
  readonly hasRemoteRecords?: boolean;
}

/** A transition or query from `ipc/named-calls.ts`, as JSON. Unlike a callback, it can run in another process. */
export interface NamedCall {
  readonly name: string;
  readonly args: unknown;
  readonly config: unknown;
  readonly alertPolicy?: unknown;
}

export interface RemoteExecutor {
  /** Applies the call exactly once, and resolves with its `CommitOutcome`. */
  commit(call: NamedCall): Promise<unknown>;
  query(call: NamedCall): Promise<unknown>;
}

export type HttpConnectionHandler = (connection: Duplex) => void;

/** A socket on which a store serves the HTTP API while this process owns the store. */
export interface StoreSocket {
  hasPath(path: string): boolean;
  /** Replaces the default handler until the result is disposed. */
  setHttpHandler(handler: HttpConnectionHandler): Promise<Disposable>;
}

export interface StoreLifecycle extends AsyncDisposable {
  open(context: StoreContext): Promise<void>;
  /** Waits for transactions in flight. A closed store can be opened again. */
  close(): Promise<void>;
  getHealth(): StoreHealth;
}

/** Callbacks are synchronous and have no side effects, so a store may call them any number of times. */
export interface Transactor {
  /** `query` sees one consistent, durable state that includes every transaction that has resolved. */
  read<R>(query: (view: StoreView) => R): Promise<R>;
  /** Transactions are serializable. Once the promise resolves, the writes are durable. */
  transact<R>(decide: (view: StoreView) => TransactionResult<R>, options?: TransactOptions): Promise<R>;
  /** Computes a long transaction ahead of its commit, and lets other transactions commit at each `yield`. */
  speculate?<R>(compute: ResumableDecide<R>): Promise<Speculation<R> | undefined>;
}

export type Decide<R> = (view: StoreView) => TransactionResult<R>;
export type ResumableDecide<R> = (view: RecordView) => Resumable<TransactionResult<R>>;

/** Dispose of it after the transaction. `poll` and `findDue` may miss the triggers that it adds until that resolves. */
export interface Speculation<R> extends AsyncDisposable {
  /** Returns the precomputed decision if its reads are unchanged, and otherwise computes it again. */
  readonly decide: Decide<R>;
}

/** Reads outside a transaction. They yield to the event loop, and so may or may not see concurrent commits. */
export interface QueryStore {
  list<T extends Table>(table: T, query?: ListQuery): Promise<Records[T][]>;
  /** Calls `visitor` for each record whose `index` value equals `key`. Rejects if a commit it saw is rolled back. */
  scanIndex<I extends IndexName>(index: I, key: string, visitor: (record: Indexed<I>) => void): Promise<void>;
  count(table: Table, filter?: ListFilter): Promise<number>;
  /** Returns the sorted names of the groups that have members. */
  listGroups(table: "jobs" | "triggers"): Promise<string[]>;
  /** Returns the newest entry first. */
  listHistory(query: HistoryQuery): Promise<HistoryRecord[]>;
  getCounts(): Promise<StoreCounts>;
  /** Returns one entry for each job that has unfinished fires. */
  listQueueStats(): Promise<QueueStats[]>;
  /** On a store that builds indexes on first use: builds these without blocking the event loop. */
  prepareIndexes?(names: readonly IndexName[]): Promise<void>;
  /** Adds up `failureCounts` by retention key. */
  sumFailureCounts(query: FailureCountQuery): Promise<FailureTotals>;
}

export interface StoreContext {
  /** A store with its own clock uses that if this is `systemClock`, and this one otherwise. */
  readonly clock: Clock;
  readonly logger: Logger;
  /** The scheduler that opens the store. */
  readonly scheduler?: { readonly node: string };
  /** Its `lease` option. */
  readonly leaseMs?: number;
  /** A hint that another scheduler changed the store, or that the store has recovered from a failure. */
  onChange(): void;
  /** Reports the duration of a sync or commit. */
  onSync(durationMs: number): void;
  /** Another process owns the store now. Every later transaction rejects. */
  onLockLost(error: CitrineError): void;
}

export interface TransactOptions {
  /** The caller's database client, inside its own open transaction. A store that cannot join one rejects. */
  readonly client?: unknown;
  /** With `client`: called once the caller's transaction has committed these writes, and never after a rollback. */
  readonly onCallerCommit?: () => void;
  /** How long to wait for records that another transaction has locked. */
  readonly lockTimeoutMs?: number | undefined;
}

/** The records as one transaction sees them. */
export interface RecordView {
  readonly now: number;
  get<T extends Table>(table: T, id: string): Records[T] | undefined;
  /** Returns records in no particular order. The absence of others is part of the transaction's read set. */
  find<I extends IndexName>(index: I, key: string, limit?: number): Indexed<I>[];
  /** For small tables, and for `clear`. */
  getAll<T extends Table>(table: T): Records[T][];
  /**
   * Defined while a caller's open transaction has locked records. A transition that consists of independent tasks
   * calls it before each. It returns true if that task's reads would wait, and the task must be left for later.
   */
  readonly shouldDefer?: ((taskId: string) => boolean) | undefined;
}

/** Adds the ordered reads, which reflect the state before the transaction. */
export interface StoreView extends RecordView {
  /** Returns the records of `queue` that are due by `now`, earliest first. May skip those that another node is claiming. */
  findDue<T extends QueueTable>(queue: QueueKey<T>, limit: number): Records[T][];
  /** Returns the records blocked by `reason` that have a `dueAt`, in the order of `compareQueueOrder`. Skips none. */
  findBlocked<T extends "triggers" | "fires">(table: T, reason: BlockReason, limit: number): Records[T][];
  /** Returns the records whose `TIME_INDEXES` value is at most `until`, earliest first. May skip locked records. */
  findByTime<T extends TimeIndexedTable>(table: T, until: number, limit: number): Records[T][];
  /** Like `find`, but outside the read set: the result may be out of date at the commit, and never delays it. */
  findUnvalidated?<I extends IndexName>(index: I, key: string, limit?: number): Indexed<I>[];
}

export interface WriteSet {
  /** The new record for each changed id; `undefined` deletes. An id need not have been read first. */
  readonly tables: { readonly [T in Table]?: ReadonlyMap<string, Records[T] | undefined> };
  /** Retention keys whose history and `runCounts` are deleted, before `history` is appended. */
  readonly purgedKeys: readonly string[];
  readonly history: readonly HistoryRecord[];
}

export interface TransactionResult<R> {
  /** Undefined if nothing changes. */
  readonly writes: WriteSet | undefined;
  readonly result: R;
}

/** The unblocked records of one table that have a `dueAt` and share these values form a queue. */
export interface QueueKey<T extends QueueTable = QueueTable> {
  readonly table: T;
  readonly handler: string;
  readonly job: string | undefined;
  readonly priority: number;
}

export interface DueQueue extends QueueKey<"triggers" | "fires"> {
  /** The `dueAt` of the queue's first record. */
  readonly dueAt: number;
}

/** The limit of each list of queues in a `PollResult`. */
export const MAX_POLLED_QUEUES = 1000;

export interface QueueStats {
  readonly job: string;
  readonly pending: number;
  /** The pending fires that have a `blockedBy`. */
  readonly blocked: number;
  readonly running: number;
  readonly failedFires: number;
  /** The earliest `dueAt` of the pending fires, blocked or not. */
  readonly earliestDueAt: number | undefined;
}

export interface PollResult {
  readonly now: number;
  /** The queues of the given handlers that have due records: highest priority first, then earliest. */
  readonly dueQueues: readonly DueQueue[];
  /** The queues of other handlers that have due records. */
  readonly unhandledQueues: readonly DueQueue[];
  /** A time after `now`, and no later than the next time at which a queue of triggers or fires becomes due. */
  readonly nextDueAt: number | undefined;
  /** For each outbox channel, the earliest `dueAt` of its messages. */
  readonly nextOutboxDue: ReadonlyMap<string, number>;
  /** The lowest `TIME_INDEXES` value in each table that has one. */
  readonly earliestTimes: { readonly [T in TimeIndexedTable]?: number };
  /** The sum of `estimateFireBytes` over `completedFires`. It may lag by a few seconds. */
  readonly completedFireBytes: number;
  /** The node's running fires that have `abort` set. */
  readonly abortRequests: readonly FireRecord[];
}

export interface ListFilter {
  readonly group?: GroupMatcher;
  /** A case-insensitive substring of the group or the name. */
  readonly search?: string;
  /** The job of a trigger, a removed trigger or a fire in any state. */
  readonly job?: string;
  /** For the tables of fires. */
  readonly state?: FireState;
}

export interface ListQuery extends ListFilter {
  /** `id` is the default, and compares code points. `due` lists only unblocked triggers that have a `dueAt`. */
  readonly order?: "id" | "due";
  /** Exclusive lower bound of the ids. */
  readonly after?: string;
  readonly limit?: number;
}

export const HISTORY_SEARCH_FIELDS = ["trigger", "job", "fire", "error", "message"] as const;

export interface HistoryQuery {
  /** A case-insensitive substring of one of `HISTORY_SEARCH_FIELDS`. */
  readonly search?: string;
  readonly trigger?: string;
  readonly job?: string;
  readonly fire?: string;
  readonly outcomes?: readonly Outcome[];
  /** An index serves this filter. */
  readonly retentionKeys?: readonly string[] | undefined;
  /** Selects only the newest entry of this class under each of `retentionKeys`. */
  readonly newestOfClass?: HistoryClass;
  /** Inclusive lower bound of `at`. */
  readonly since?: number;
  /** Inclusive upper bound of `at`. */
  readonly until?: number;
  /** Exclusive upper bound of `sequence`. */
  readonly before?: number;
  /** Exclusive lower bound of `sequence`. With it, `limit` selects the oldest matches. */
  readonly after?: number;
  readonly limit: number;
}

export interface FailureCountQuery extends Pick<FailureCountRecord, "historyClass"> {
  /** Selects the hours whose latest entry is at or after this time. */
  readonly since: number;
  readonly retentionKeys?: readonly string[] | undefined;
  /** `rarest` lists the lowest count first. Ties are ordered as by `latest`. */
  readonly order: "latest" | "rarest";
  readonly limit: number;
}

/** The totals include the keys that `limit` omits from `items`. */
export interface FailureTotals {
  readonly count: number;
  readonly more: boolean;
  readonly keyCount: number;
  readonly items: readonly Pick<FailureCountRecord, "retentionKey" | "count">[];
}
