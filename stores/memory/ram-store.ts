import { CitrineError } from "../../lib/common/errors.ts";
import { forEachYielding, type Resumable } from "../../lib/common/iteration.ts";
import { validateInteger } from "../../lib/common/validation.ts";
import type { HistoryRecord } from "../../lib/model/records.ts";
import type { Indexed, IndexName, Records, Table } from "../../lib/model/tables.ts";
import { DEFAULT_KEEP_HISTORY } from "../../lib/store/retention.ts";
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
import { type Clock, systemClock } from "../../lib/time/clock/clock.ts";
import type { BulkInsert } from "./bulk-insert.ts";
import { RamRunLogs } from "./ram-run-logs.ts";
import { addRunCounts, sumFailureCounts } from "./run-counts.ts";
import * as scans from "./scans.ts";
import { speculate } from "./speculation.ts";
import { Tables } from "./tables.ts";

/** A transaction in memory blocks the event loop, so its batch must be small. */
export const IN_MEMORY_CAPABILITIES: StoreCapabilities = { leases: false, maxBatchSize: 1000, pipelineDepth: 1 };

/** The options of `new RamStore`. */
export interface RamStoreOptions {
  /** How many successes, failures and skips of each trigger are kept: 100 of each by default. */
  keepHistory?: number;
  /** Lets several schedulers in this process open it at once, as nodes of a cluster. */
  shared?: boolean;
}

export function assertNoDatabaseClient(options: TransactOptions | undefined): void {
  if (options?.client === undefined) return;
  throw new CitrineError("UNSUPPORTED", "Only a PostgresStore can join a database transaction. Omit options.client.");
}

/** Keeps everything in memory, for as long as the object lives: it can be closed and opened again. */
export class RamStore implements JobStore {
  readonly capabilities: StoreCapabilities;
  readonly logs: RunLogStore = new RamRunLogs();
  /** @internal For the file store, which loads and snapshots it. */
  readonly tables: Tables;
  #clock: Clock = systemClock;
  #contexts: StoreContext[] = [];
  #openCount = 0;

  constructor({ keepHistory = DEFAULT_KEEP_HISTORY, shared = false }: RamStoreOptions = {}) {
    this.tables = new Tables(validateInteger(keepHistory, 1, 1_000_000, ["keepHistory"]));
    this.capabilities = { ...IN_MEMORY_CAPABILITIES, leases: shared };
  }

  async open(context: StoreContext): Promise<void> {
    if (this.#openCount > 0 && !this.capabilities.leases) {
      throw new CitrineError("STORE_LOCKED", "Another scheduler has this RamStore open. Close that one first.");
    }
    this.#openCount++;
    this.#clock = context.clock;
    if (this.capabilities.leases) this.#contexts.push(context);
  }

  async close(): Promise<void> {
    this.#openCount = Math.max(0, this.#openCount - 1);
    if (this.#openCount === 0) this.#contexts = [];
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async read<R>(query: (view: StoreView) => R): Promise<R> {
    return query(this.#getView());
  }

  async transact<R>(decide: (view: StoreView) => TransactionResult<R>, options?: TransactOptions): Promise<R> {
    const { writes, result } = this.decide(decide, options);
    if (writes) {
      this.tables.apply(writes);
      this.#notifyContexts();
      // Until then, a poll may miss the new triggers.
      void this.tables.bulkInsertEnd?.then(() => this.#notifyContexts());
    }
    return result;
  }

  /** @internal */
  speculate<R>(
    compute: ResumableDecide<R>,
    encode?: (bulkInsert: BulkInsert) => Resumable<void>,
  ): Promise<Speculation<R>> {
    return speculate(this.tables, this.#clock.now(), compute, encode);
  }

  /** @internal Runs a transaction's callback and changes nothing. */
  decide<R>(decide: (view: StoreView) => TransactionResult<R>, options?: TransactOptions): TransactionResult<R> {
    assertNoDatabaseClient(options);
    const { writes, result } = decide(this.#getView());
    return { writes: writes && addRunCounts(writes, this.tables), result };
  }

  async poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult> {
    return this.#getView().poll(node, handlers);
  }

  list<T extends Table>(table: T, query: ListQuery = {}): Promise<Records[T][]> {
    return this.#scan(() => scans.listRecords(this.tables, table, query));
  }

  scanIndex<I extends IndexName>(index: I, key: string, visitor: (record: Indexed<I>) => void): Promise<void> {
    return this.#scan(() => forEachYielding(this.tables.iterateIndex(index, key), visitor));
  }

  count(table: Table, filter: ListFilter = {}): Promise<number> {
    return this.#scan(() => scans.countRecords(this.tables, table, filter));
  }

  listGroups(table: "jobs" | "triggers"): Promise<string[]> {
    return this.#scan(() => scans.listGroups(this.tables, table));
  }

  listHistory(query: HistoryQuery): Promise<HistoryRecord[]> {
    return scans.listHistory(this.tables, query);
  }

  async getCounts(): Promise<StoreCounts> {
    return this.tables.getCounts();
  }

  sumFailureCounts(query: FailureCountQuery): Promise<FailureTotals> {
    return sumFailureCounts(this.tables, query);
  }

  prepareIndexes(names: readonly IndexName[]): Promise<void> {
    return this.tables.prepareIndexes(names);
  }

  listQueueStats(): Promise<QueueStats[]> {
    return scans.listQueueStats(this.tables);
  }

  getHealth(): StoreHealth {
    return { kind: "memory" };
  }

  #notifyContexts(): void {
    for (const context of this.#contexts) context.onChange();
  }

  /** A scan reads the maps directly, so it would miss part of a `BulkInsert`. */
  #scan<R>(scan: () => Promise<R>): Promise<R> {
    return this.tables.bulkInsertEnd?.then(() => this.#scan(scan)) ?? scan();
  }

  #getView(): Tables {
    this.tables.now = this.#clock.now();
    return this.tables;
  }
}
