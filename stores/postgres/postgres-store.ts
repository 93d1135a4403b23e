import { CitrineError } from "../../lib/common/errors.ts";
import { forEachYielding } from "../../lib/common/iteration.ts";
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
  StoreCapabilities,
  StoreContext,
  StoreCounts,
  StoreHealth,
  StoreView,
  TransactionResult,
  TransactOptions,
} from "../../lib/store/store.ts";
import type { ConnectionSource } from "./connection/connector.ts";
import type { ConnectionPool } from "./connection/pool.ts";
import type { Session } from "./connection/session.ts";
import { parseDatabaseUrl } from "./connection/url.ts";
import { OpenStore } from "./open-store.ts";
import { sumFailureCounts } from "./queries/failure-counts.ts";
import { listRunCounts } from "./queries/run-counts.ts";
import { PostgresRunLogs } from "./queries/run-logs.ts";
import { decodeRecords } from "./schema/fire-batches.ts";
import { Schema } from "./schema/schema.ts";
import { runInExternalTransaction } from "./transaction/external-transaction.ts";

/** The options of `new PostgresStore`. */
export interface PostgresStoreOptions {
  /** The schema that contains the tables. Schedulers with the same schema form one cluster. Default: `citrine`. */
  schema?: string | undefined;
  /** How many successes, failures and skips of each trigger the cluster retains. Default: the stored value, at first 100. */
  keepHistory?: number | undefined;
  /** Never creates, migrates or changes anything. Default: false. */
  readOnly?: boolean | undefined;
}

const OPTION_NAMES = new Set(["schema", "keepHistory", "readOnly"]);
const MAX_IDENTIFIER_BYTES = 63;

function parseSource(source: string | ConnectionPool): ConnectionSource {
  if (typeof source === "string") return parseDatabaseUrl(source);
  if (typeof source?.connect === "function" && typeof source.totalCount === "number") return source;
  throw createInputError(["store"], "PostgresStore requires a postgres:// URL or a pg Pool, not a single Client.");
}

function validateSchemaName(name: string): string {
  if (typeof name === "string" && /^\P{C}+$/u.test(name) && Buffer.byteLength(name) <= MAX_IDENTIFIER_BYTES)
    return name;
  throw createInputError(
    ["schema"],
    `schema must be a string of 1 to ${MAX_IDENTIFIER_BYTES} bytes without control characters; received ${formatValue(name)}.`,
  );
}

/** Stores all records in PostgreSQL, where any number of schedulers can share them. */
export class PostgresStore implements JobStore {
  readonly capabilities: StoreCapabilities = {
    leases: true,
    maxBatchSize: 5000,
    pipelineDepth: 2,
    hasRemoteRecords: true,
  };
  readonly logs: RunLogStore;
  readonly #source: ConnectionSource;
  readonly #schema: Schema;
  readonly #keepHistory: number | undefined;
  readonly #readOnly: boolean;
  #openStore: OpenStore | undefined;

  /** If `source` is a pool, closing the store does not end it. */
  constructor(source: string | ConnectionPool, options: PostgresStoreOptions = {}) {
    validateFields(options, OPTION_NAMES, "the options of a PostgresStore");
    const { schema = "citrine", keepHistory, readOnly = false } = options;
    this.#source = parseSource(source);
    this.#schema = new Schema(validateSchemaName(schema));
    this.#keepHistory =
      keepHistory === undefined ? undefined : validateInteger(keepHistory, 1, 1_000_000, ["keepHistory"]);
    if (typeof readOnly !== "boolean")
      throw createInputError(["readOnly"], `readOnly must be true or false; received ${formatValue(readOnly)}.`);
    this.#readOnly = readOnly;
    this.logs = new PostgresRunLogs(this.#schema, (text, values) =>
      this.#withSession((session) => session.query(text, values)),
    );
  }

  async open(context: StoreContext): Promise<void> {
    if (this.#openStore) {
      throw new CitrineError("STORE_LOCKED", "This PostgresStore is already open. Create one for each scheduler.");
    }
    this.#openStore = new OpenStore(this.#source, this.#schema, context);
    try {
      await this.#withOpenStore((store) => store.start(this.#keepHistory, this.#readOnly));
    } catch (error) {
      await this.close();
      throw error;
    }
  }

  async close(): Promise<void> {
    const store = this.#openStore;
    this.#openStore = undefined;
    await store?.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  read<R>(query: (view: StoreView) => R): Promise<R> {
    return this.#withOpenStore((store) => store.transactionRunner.read(query));
  }

  transact<R>(
    decide: (view: StoreView) => TransactionResult<R>,
    { client, lockTimeoutMs, onCallerCommit }: TransactOptions = {},
  ): Promise<R> {
    if (this.#readOnly) {
      return Promise.reject(
        new CitrineError("READ_ONLY", "This PostgresStore was opened read-only. Open it without readOnly."),
      );
    }
    return this.#withOpenStore((store) =>
      client === undefined
        ? store.groupCommitter.transact(decide, lockTimeoutMs)
        : runInExternalTransaction(
            store,
            client,
            decide,
            onCallerCommit &&
              ((writerId, transactionId) =>
                store.commitWatcher.watchTransaction(writerId, transactionId, onCallerCommit)),
          ),
    );
  }

  poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult> {
    return this.#withOpenStore((store) => store.poll(node, handlers));
  }

  list<T extends Table>(table: T, query: ListQuery = {}): Promise<Records[T][]> {
    return this.#withSession((session, { schema, listings }) =>
      table === "runCounts"
        ? (listRunCounts(session, schema, query) as Promise<Records[T][]>)
        : listings.list(session, table, query),
    );
  }

  async scanIndex<I extends IndexName>(index: I, key: string, visitor: (record: Indexed<I>) => void): Promise<void> {
    const rows = await this.#withSession((session, { listings }) => listings.selectByIndex(session, index, key));
    await forEachYielding(rows, ([json]) => {
      for (const record of [decodeRecords(json as string)].flat()) visitor(record as Indexed<I>);
    });
  }

  async count(table: Table, filter: ListFilter = {}): Promise<number> {
    if (table === "runCounts") return (await this.list(table)).length;
    const isUnfiltered = filter.group === undefined && filter.job === undefined && !filter.search;
    if (isUnfiltered && table === "triggers") return (await this.getCounts()).active;
    if (isUnfiltered && table === "removed") return (await this.getCounts()).removed;
    return this.#withSession((session, { listings }) => listings.count(session, table, filter));
  }

  listGroups(table: "jobs" | "triggers"): Promise<string[]> {
    return this.#withSession((session, { listings }) => listings.listGroups(session, table));
  }

  listHistory(query: HistoryQuery): Promise<HistoryRecord[]> {
    return this.#withSession((session, { history }) => history.list(session, query));
  }

  async getCounts(): Promise<StoreCounts> {
    const { jobs, active, removed, running, pending, calendars } = await this.#withSession((session, { counters }) =>
      counters.readTotals(session),
    );
    return { jobs, active, removed, running, pending, calendars };
  }

  sumFailureCounts(query: FailureCountQuery): Promise<FailureTotals> {
    return this.#withSession((session, { schema }) => sumFailureCounts(session, schema, query));
  }

  listQueueStats(): Promise<QueueStats[]> {
    return this.#withSession((session, { listings }) => listings.listQueueStats(session));
  }

  getLeaseExtensionAgeMs(): number {
    return this.#openStore?.leaseKeeper.getExtensionAgeMs() ?? Infinity;
  }

  getHealth(): StoreHealth {
    const store = this.#openStore;
    if (!store) return { kind: "postgres" };
    const problem = store.database.problem ?? store.transactionRunner.problem;
    const details = { database: store.database.address, schema: this.#schema.name };
    return { kind: "postgres", ...(problem && { problem }), details };
  }

  #withSession<R>(operation: (session: Session, store: OpenStore) => Promise<R>): Promise<R> {
    return this.#withOpenStore((store) => store.database.withReconnect((session) => operation(session, store)));
  }

  #withOpenStore<R>(operation: (store: OpenStore) => Promise<R>): Promise<R> {
    return (
      this.#openStore?.trackCall(operation) ??
      Promise.reject(new CitrineError("CLOSED", "This PostgresStore is not open."))
    );
  }
}
