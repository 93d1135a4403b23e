import { TABLES, type Table } from "../../../lib/model/tables.ts";
import type { StoreView, TransactionResult, WriteSet } from "../../../lib/store/store.ts";
import { type Clock, systemClock } from "../../../lib/time/clock/clock.ts";
import type { Database } from "../connection/database.ts";
import type { Rows } from "../connection/pipeline.ts";
import { QueryError, type Session } from "../connection/session.ts";
import { TRANSACTION_SETTINGS } from "../connection/sql.ts";
import type { Statement } from "../connection/statement.ts";
import type { Counters, Writer } from "../queries/counters.ts";
import type { DueTimeFloor } from "../queries/due-time-floor.ts";
import type { HistoryTable } from "../queries/history.ts";
import type { PollCache } from "../queries/poll-cache.ts";
import { buildReadStatement, isLockingRequest } from "../queries/reads.ts";
import { addRunCountDeltas } from "../queries/run-counts.ts";
import { WriteBatch } from "../queries/write-batch.ts";
import { planWrites } from "../queries/write-plan.ts";
import { addTableWrites } from "../queries/writes.ts";
import type { Schema } from "../schema/schema.ts";
import type { Deferrals } from "./external-locks.ts";
import { buildDescendantsQuery, CASCADE_FETCH_COUNT, DEPENDANTS_LOOKUP, requestCascadeInputs } from "./read-ahead.ts";
import { ReadWriteSet } from "./read-write-set.ts";
import { type Predictions, type Row, RowCache } from "./row-cache.ts";
import type { RunningFireCache } from "./running-fire-cache.ts";
import { SpeculativeView } from "./speculative-view.ts";
import type { StableRowCache } from "./stable-row-cache.ts";

export interface TransactionDependencies {
  readonly database: Database;
  readonly schema: Schema;
  readonly counters: Counters;
  readonly history: HistoryTable;
  readonly runningFires: RunningFireCache;
  readonly stableRows: StableRowCache;
  readonly pollCache: PollCache;
  readonly dueTimeFloor: DueTimeFloor;
  readonly clock: Clock;
}

/** Returns the time of an injected clock, or undefined if the database's clock applies. */
export const getClockOverride = (clock: Clock): number | undefined => (clock === systemClock ? undefined : clock.now());

export type TransactionCallback<R> = (view: StoreView) => TransactionResult<R>;

export type Outcome<R> = { readonly value: R } | { readonly error: unknown };

export function captureOutcome<R>(callback: () => R): Outcome<R> {
  try {
    return { value: callback() };
  } catch (error) {
    return { error };
  }
}

export function unwrapOutcome<R>(outcome: Outcome<R>): R {
  if ("error" in outcome) throw outcome.error;
  return outcome.value;
}

export const getWrites = (outcome: Outcome<TransactionResult<unknown>>): WriteSet | undefined =>
  "value" in outcome ? outcome.value.writes : undefined;

const APPLY_SETTINGS: Statement = { text: `select ${TRANSACTION_SETTINGS}` };

/** An optimistic attempt inserts into these tables without first checking that the id is unused. */
const BLIND_INSERT_TABLES: ReadonlySet<Table> = new Set([
  "triggers",
  "removed",
  "fires",
  "failedFires",
  "completedFires",
]);

const createPredictions = ({ stableRows, pollCache }: TransactionDependencies): Predictions => ({
  getRow: (table, id) => stableRows.getRow(table, id),
  isEmptyTable: (table) => table === "pauses" && stableRows.hasNoPauses,
  getDueRows: (table, queue) => (table === "fires" ? pollCache.getDueFires(queue) : undefined),
  hasNothingDue: (table) => table === "unblockRequests" && pollCache.knowsAllDueWork,
});

export interface AttemptOptions {
  /**
   * - `read-only`: reads one snapshot and takes no locks.
   * - `optimistic`: uses cached running fires and blind inserts. If either is wrong, the attempt fails with a conflict.
   * - `verified`: fetches every row that it reads or writes.
   */
  readonly mode: "read-only" | "optimistic" | "verified";
  /** Returns the statements that open the transaction. By default they are sent with the first lock or write. */
  buildBegin(writes: WriteSet | undefined): Statement[];
  /** Open the transaction with the first fetch. */
  readonly beginsEagerly?: boolean;
  /** The session is in a caller's transaction. */
  readonly isExternal?: boolean;
  readonly deferrals?: Deferrals | undefined;
}

/** One attempt at a transaction: runs the callback until it has no cache misses, and then stores its writes. */
export class Attempt {
  readonly #dependencies: TransactionDependencies;
  readonly #session: Session;
  readonly #options: AttemptOptions;
  readonly #cache: RowCache;
  #now: number | undefined;
  /** The first run uses predictions and an estimate of the time. If it writes and has no misses, no fetch is needed. */
  #isFirstRun: boolean;
  #isTimeEstimated = false;
  readonly #startedAtMs = performance.now();
  #fetchCount = 0;
  #dependantFetchCount = 0;
  #usedRunningFireCache = false;

  constructor(dependencies: TransactionDependencies, session: Session, options: AttemptOptions) {
    this.#dependencies = dependencies;
    this.#session = session;
    this.#options = options;
    this.#now = getClockOverride(dependencies.clock);
    this.#isFirstRun = options.mode === "optimistic" && !options.isExternal && !options.beginsEagerly;
    const predictions = this.#isFirstRun ? createPredictions(dependencies) : undefined;
    this.#cache = new RowCache((table, id) => this.#getRetainedRow(table, id), predictions);
    if (this.#isFirstRun && this.#now === undefined) {
      this.#now = dependencies.database.clock.estimateTime();
      this.#isTimeEstimated = this.#now !== undefined;
    }
  }

  /** Returns the outcome of the first run that had the transaction's time and no cache misses. */
  async evaluate<R>(callback: TransactionCallback<R>): Promise<Outcome<TransactionResult<R>>> {
    const cache = this.#cache;
    const { mode, deferrals } = this.#options;
    for (;;) {
      const now = this.#now ?? this.#dependencies.clock.now();
      const view = new SpeculativeView(cache, now, mode === "read-only", deferrals);
      const outcome = captureOutcome(() => callback(view));
      if (deferrals?.endRun()) continue;
      const writes = getWrites(outcome);
      let isFinal = cache.missCount === 0 && this.#now !== undefined;
      this.#requestWrittenRows(writes);
      if (this.#isFirstRun && !(isFinal && writes && cache.missCount === 0)) {
        // A fetch is needed anyway, so it replaces the predictions and the estimate.
        if (cache.discardPredictions() || this.#isTimeEstimated) isFinal = false;
        if (this.#isTimeEstimated) this.#now = undefined;
        this.#isFirstRun = this.#isTimeEstimated = false;
      }
      if (!isFinal || cache.missCount > 0) await this.#fetchMisses();
      if (isFinal) return outcome;
    }
  }

  /** For an outcome without writes: rejects with a conflict unless all reads belong to one state. */
  async validateReads(): Promise<void> {
    if (this.#fetchCount < 2 && !this.#usedRunningFireCache) return;
    const [row] = await this.#query(
      new ReadWriteSet(this.#dependencies.schema, this.#cache).buildUnchangedQuery(),
      false,
    );
    if (row?.[0] !== "t") throw new QueryError("conflict");
  }

  /**
   * Returns a batch that stores `writeSet`. The caller must add the validation of `readWriteSet`, flush the batch, and
   * call `onCommit` if it commits.
   */
  write(writeSet: WriteSet, writer: Writer, keepsCommitMarker: boolean) {
    const { schema, counters, history, runningFires, stableRows, pollCache } = this.#dependencies;
    const { isExternal = false } = this.#options;
    const writes = planWrites(writeSet, this.#cache);
    const readWriteSet = new ReadWriteSet(schema, this.#cache, writeSet, writes);
    if (this.#isTimeEstimated)
      readWriteSet.addEstimatedTime((this.#now as number) + performance.now() - this.#startedAtMs);
    const batch = new WriteBatch(this.#session);
    batch.add(...this.#begin(writeSet));
    const writtenFires: Row[] = [];
    for (const tableWrites of writes) {
      const isCached =
        !isExternal &&
        (runningFires.isAffectedBy(tableWrites) || pollCache.canPredictClaim(tableWrites, this.#now as number));
      addTableWrites(batch, schema, tableWrites, isCached ? writtenFires : undefined);
    }
    const onHistoryCommit = history.write(batch, writeSet, isExternal);
    addRunCountDeltas(batch, schema.quotedName, writeSet);
    writer.commitSequence++;
    batch.add(counters.buildUpsert(writer, writes, keepsCommitMarker));
    const onCommit = (): void => {
      runningFires.applyCommit(writes, writtenFires);
      onHistoryCommit?.();
      stableRows.evictWritten(writeSet);
      pollCache.observeCommit(writeSet, writtenFires);
    };
    return { batch, readWriteSet, onCommit };
  }

  /** Returns no statements if the transaction is open already. */
  #begin(writeSet?: WriteSet): Statement[] {
    if (this.#session.inTransaction) return [];
    this.#session.inTransaction = true;
    return this.#options.buildBegin(writeSet);
  }

  #getRetainedRow(table: Table, id: string): Row | undefined {
    if (table !== "fires") return undefined;
    const { runningFires } = this.#dependencies;
    const { mode } = this.#options;
    if (mode === "verified") runningFires.evict(id);
    const row = mode === "optimistic" ? runningFires.getRow(id) : undefined;
    this.#usedRunningFireCache ||= row !== undefined;
    return row;
  }

  #requestWrittenRows(writeSet: WriteSet | undefined): void {
    if (!writeSet) return;
    for (const table of TABLES) {
      const insertsBlindly = this.#options.mode === "optimistic" && BLIND_INSERT_TABLES.has(table);
      writeSet.tables[table]?.forEach((record, id) => {
        if (!insertsBlindly || !record) this.#cache.requestRow(table, id);
      });
    }
  }

  async #fetchMisses(): Promise<void> {
    const { schema, database, stableRows, dueTimeFloor } = this.#dependencies;
    if (this.#cache.getMissedKeys(DEPENDANTS_LOOKUP) && ++this.#dependantFetchCount >= CASCADE_FETCH_COUNT) {
      const ids = await this.#query(buildDescendantsQuery(schema, this.#cache), false);
      requestCascadeInputs(this.#cache, ids.flat());
    }
    const requests = this.#cache.takeRequests();
    const locksRows = this.#options.mode !== "read-only" && requests.some(isLockingRequest);
    const statement = buildReadStatement(requests, {
      schema,
      now: this.#now,
      locksRows,
      dueTimeFloor: dueTimeFloor.time,
    });
    const requestedAtMs = performance.now();
    const rows = await this.#query(statement, locksRows);
    const databaseNow = Number(rows.pop()?.[3]);
    database.clock.observe(databaseNow, requestedAtMs);
    this.#now ??= databaseNow;
    this.#fetchCount++;
    this.#cache.addResults(requests, rows);
    if (!this.#options.isExternal) stableRows.update(this.#cache, new Set(requests.map(({ table }) => table)));
  }

  async #query(statement: Statement, takesLocks: boolean): Promise<Rows> {
    const needsTransaction = this.#session.inTransaction || takesLocks || this.#options.beginsEagerly;
    // The statements of one round trip form an implicit transaction, which limits the scope of the settings.
    const prefix = needsTransaction ? this.#begin() : [APPLY_SETTINGS];
    return (await this.#session.execute([...prefix, statement])).at(-1) as Rows;
  }
}
