import { getErrorMessage } from "../../lib/common/errors.ts";
import type { PollResult, StoreContext } from "../../lib/store/store.ts";
import type { Clock } from "../../lib/time/clock/clock.ts";
import type { ConnectionSource } from "./connection/connector.ts";
import { Database } from "./connection/database.ts";
import { Notifier } from "./connection/notifier.ts";
import type { Session } from "./connection/session.ts";
import { LeaseKeeper } from "./lease/lease-keeper.ts";
import { assertSchemaIsCurrent, migrateSchema } from "./migrations/migrate.ts";
import { Counters } from "./queries/counters.ts";
import { DueTimeFloor, findEarliestDueAt } from "./queries/due-time-floor.ts";
import { HistoryTable } from "./queries/history.ts";
import { Listings } from "./queries/listings.ts";
import { pollDueTimes } from "./queries/poll.ts";
import { PollCache, type RetentionState } from "./queries/poll-cache.ts";
import { mergeRunCountDeltas } from "./queries/run-counts.ts";
import type { Schema } from "./schema/schema.ts";
import { getClockOverride, type TransactionDependencies } from "./transaction/attempt.ts";
import { CommitWatcher } from "./transaction/commit-watcher.ts";
import { GroupCommitter } from "./transaction/group-commit.ts";
import { RunningFireCache } from "./transaction/running-fire-cache.ts";
import { StableRowCache } from "./transaction/stable-row-cache.ts";
import { isHeartbeat, TransactionRunner, terminateStalledSessions } from "./transaction/transaction-runner.ts";

const MAINTENANCE_INTERVAL_MS = 2000;
const MAX_MERGEABLE_ROWS = 20;

/** The state of a `PostgresStore` between `open` and `close`. */
export class OpenStore implements TransactionDependencies {
  readonly database: Database;
  readonly schema: Schema;
  readonly counters: Counters;
  readonly history: HistoryTable;
  readonly runningFires: RunningFireCache;
  readonly stableRows = new StableRowCache();
  readonly pollCache = new PollCache();
  readonly dueTimeFloor = new DueTimeFloor();
  readonly clock: Clock;
  readonly listings: Listings;
  readonly transactionRunner: TransactionRunner;
  readonly groupCommitter: GroupCommitter;
  readonly commitWatcher: CommitWatcher;
  readonly leaseKeeper: LeaseKeeper;
  readonly #context: StoreContext;
  readonly #notifier: Notifier;
  readonly #pendingCalls = new Set<Promise<unknown>>();
  #maintenanceTimer: NodeJS.Timeout | undefined;

  constructor(source: ConnectionSource, schema: Schema, context: StoreContext) {
    this.#context = context;
    this.database = new Database(source, context);
    this.schema = schema;
    this.counters = new Counters(schema);
    this.history = new HistoryTable(schema);
    this.runningFires = new RunningFireCache(context.scheduler?.node);
    this.clock = context.clock;
    this.listings = new Listings(schema);
    this.commitWatcher = new CommitWatcher(this.database, this.counters, context.logger);
    this.#notifier = new Notifier(this.database, schema.channel, context.logger, (earliestDueAt) => {
      this.dueTimeFloor.lower(earliestDueAt);
      this.transactionRunner.externalLocks.invalidate();
      this.pollCache.invalidate();
      void this.commitWatcher.checkTransactions();
      context.onChange();
    });
    this.leaseKeeper = new LeaseKeeper(this.database, schema, context);
    this.transactionRunner = new TransactionRunner(this, context, (writes, elapsedMs) => {
      this.leaseKeeper.observeCommit(writes, elapsedMs);
      const earliestDueAt = findEarliestDueAt(writes);
      this.dueTimeFloor.lower(earliestDueAt);
      if (!isHeartbeat(writes)) this.#notifier.notify(earliestDueAt);
    });
    this.groupCommitter = new GroupCommitter(this.transactionRunner);
  }

  async start(keepHistory: number | undefined, readOnly: boolean): Promise<void> {
    await this.database.withSession(async (session) => {
      if (readOnly) return assertSchemaIsCurrent(session, this.schema);
      await migrateSchema(session, this.schema);
      await this.history.loadSettings(session, keepHistory);
    });
    await this.#notifier.listen();
    if (!readOnly) this.#scheduleMaintenance();
  }

  async poll(node: string, handlers: ReadonlySet<string>): Promise<PollResult> {
    const { database, schema } = this;
    if (getClockOverride(this.clock) !== undefined)
      return database.withReconnect((session) =>
        pollDueTimes(session, schema, node, handlers, getClockOverride(this.clock)),
      );
    const pollDatabase = (retention: RetentionState | undefined): Promise<PollResult> =>
      this.dueTimeFloor.runPoll(this.#notifier.isListening, (floor) =>
        database.withReconnect(async (session) => {
          const requestedAtMs = performance.now();
          const result = await pollDueTimes(session, schema, node, handlers, undefined, retention, floor);
          database.clock.observe(result.now, requestedAtMs);
          return result;
        }),
      );
    // Without notifications, the cache would not learn of other nodes' changes.
    const now = this.#notifier.isListening ? database.clock.estimateTime() : undefined;
    return (
      (now !== undefined && this.pollCache.deriveResult(handlers, now)) ||
      this.pollCache.refresh(handlers, pollDatabase)
    );
  }

  /** Makes `close` wait for `operation`, and converts its internal errors to public ones. */
  async trackCall<R>(operation: (store: OpenStore) => Promise<R>): Promise<R> {
    const call = operation(this);
    this.#pendingCalls.add(call);
    try {
      return await call;
    } catch (error) {
      throw this.database.toPublicError(error);
    } finally {
      this.#pendingCalls.delete(call);
    }
  }

  async close(): Promise<void> {
    const { database } = this;
    database.stopReconnecting();
    clearTimeout(this.#maintenanceTimer);
    await Promise.allSettled(this.#pendingCalls);
    await this.leaseKeeper.close();
    await this.#notifier.close();
    await this.commitWatcher.checkTransactions();
    // If this fails, another node does it later.
    if (!database.problem) await database.withSession((session) => this.#runFinalMaintenance(session)).catch(() => {});
    await database.close();
  }

  #scheduleMaintenance(): void {
    if (this.database.closeSignal.aborted) return;
    this.#maintenanceTimer = setTimeout(async () => {
      try {
        await this.trackCall(({ database }) => database.withReconnect((session) => this.#runMaintenance(session)));
      } catch (error) {
        this.#context.logger.debug({ error: getErrorMessage(error) }, "PostgreSQL store maintenance failed");
      }
      this.#scheduleMaintenance();
    }, MAINTENANCE_INTERVAL_MS).unref();
  }

  /** A process may live for less than one maintenance interval. */
  async #runFinalMaintenance(session: Session): Promise<void> {
    await this.counters.mergeRows(session, true);
    if (!this.history.hasAppended) return;
    await mergeRunCountDeltas(session, this.schema);
    await this.history.trimIfDue(session, this.clock.now());
  }

  async #runMaintenance(session: Session): Promise<void> {
    if (!this.database.closeSignal.aborted) void this.#notifier.listen();
    void this.commitWatcher.checkTransactions();
    const { mergeableRowCount } = await this.counters.readTotals(session);
    if (mergeableRowCount > MAX_MERGEABLE_ROWS) await this.counters.mergeRows(session);
    const count = await terminateStalledSessions(session, this.schema);
    if (count > 0) this.#context.logger.warn({ count }, "Terminated the open transaction of a stalled node");
    await mergeRunCountDeltas(session, this.schema);
    await this.history.trimIfDue(session, this.clock.now());
  }
}
