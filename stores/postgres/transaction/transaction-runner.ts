import { setTimeout } from "node:timers/promises";
import { computeBackoffDelay } from "../../../lib/common/backoff.ts";
import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import type { StoreContext, StoreView, TransactionResult, WriteSet } from "../../../lib/store/store.ts";
import { RECONNECT_BACKOFF } from "../connection/database.ts";
import { RetryState } from "../connection/retry-state.ts";
import { isQueryError, QueryError, requiresNewConnection, type Session, SQL_STATES } from "../connection/session.ts";
import { TRANSACTION_SETTINGS } from "../connection/sql.ts";
import type { Statement } from "../connection/statement.ts";
import type { Writer } from "../queries/counters.ts";
import type { Schema } from "../schema/schema.ts";
import {
  Attempt,
  type AttemptOptions,
  getWrites,
  type Outcome,
  type TransactionCallback,
  type TransactionDependencies,
  unwrapOutcome,
} from "./attempt.ts";
import { ExternalLocks } from "./external-locks.ts";
import { MAX_KEY_LOCKS } from "./read-write-set.ts";

/** The initial `idle_in_transaction_session_timeout`. It is much shorter than a lease. */
const IDLE_TIMEOUT_SECONDS = 3;
/** The first wait is short, so that a claim soon proceeds without what an external transaction has locked. */
const FIRST_LOCK_WAIT_MS = 100;
/** Below the default `deadlock_timeout`, so that a caller's transaction is never a deadlock's victim. */
const LOCK_WAIT_MS = 700;

const BEGIN: Statement = { text: "begin isolation level read committed" };
const COMMIT: Statement = { text: "commit" };
const BEGIN_READ_ONLY: Statement[] = [
  { text: "begin isolation level repeatable read read only" },
  { text: `select ${TRANSACTION_SETTINGS}, set_config('idle_in_transaction_session_timeout', '10min', true)` },
];

/** How a transaction holds the schema-wide advisory lock. */
type LockMode = "none" | "shared" | "exclusive";

/** `elapsedMs` is the time since the transaction's first attempt began. */
type CommitListener = (writes: WriteSet, elapsedMs: number) => void;

/** A heartbeat takes no schema-wide lock, so it commits while a long transaction holds that lock exclusively. */
export const isHeartbeat = ({ tables, history }: WriteSet): boolean =>
  history.length === 0 && Object.keys(tables).every((table) => table === "nodes");

/** Runs transactions on the store's own connections. */
export class TransactionRunner {
  /** The server's reason for rejecting the last write, if it did. */
  problem: string | undefined;
  readonly #dependencies: TransactionDependencies;
  readonly #context: StoreContext;
  readonly #onCommit: CommitListener;
  readonly externalLocks: ExternalLocks;

  constructor(dependencies: TransactionDependencies, context: StoreContext, onCommit: CommitListener) {
    this.externalLocks = new ExternalLocks(dependencies.schema);
    this.#dependencies = dependencies;
    this.#context = context;
    this.#onCommit = onCommit;
  }

  read<R>(query: (view: StoreView) => R): Promise<R> {
    const options: AttemptOptions = { mode: "read-only", buildBegin: () => BEGIN_READ_ONLY, beginsEagerly: true };
    return this.#dependencies.database.withReconnect(async (session) => {
      const attempt = new Attempt(this.#dependencies, session, options);
      return unwrapOutcome(await attempt.evaluate((view) => ({ writes: undefined, result: query(view) }))).result;
    });
  }

  /**
   * Rejects only if the database fails; an error of `callback` is returned as the outcome. `onBlocked` is called when
   * an attempt times out on a lock, and may throw to prevent the retry.
   */
  async transact<R>(
    callback: TransactionCallback<R>,
    onBlocked: (error: QueryError) => void,
    lockTimeoutMs?: number,
  ): Promise<Outcome<TransactionResult<R>>> {
    const { database, counters, schema } = this.#dependencies;
    const retryState = new RetryState(lockTimeoutMs);
    let idleTimeoutSeconds = IDLE_TIMEOUT_SECONDS;
    const startedAtMs = performance.now();
    let lockWaitMs = FIRST_LOCK_WAIT_MS;
    const startAttempt = async (session: Session, writer: Writer) => {
      const { needsExclusiveLock, hasConflicted } = retryState;
      const deferrals = this.externalLocks.isActive ? await this.externalLocks.createDeferrals(session) : undefined;
      const getLockMode = (writes: WriteSet | undefined): LockMode =>
        needsExclusiveLock ? "exclusive" : writes && isHeartbeat(writes) ? "none" : "shared";
      session.queryTimeoutMs *= idleTimeoutSeconds / IDLE_TIMEOUT_SECONDS;
      return this.#runAttempt(session, writer, callback, lockWaitMs, {
        deferrals,
        mode: hasConflicted ? "verified" : "optimistic",
        buildBegin: (writes) => buildBegin(schema, idleTimeoutSeconds, lockWaitMs, getLockMode(writes)),
        beginsEagerly: needsExclusiveLock,
      });
    };
    for (;;) {
      try {
        return await counters.withWriter(async (writer) => {
          const { outcome, commitError } = await database.withReconnect(
            (session) => startAttempt(session, writer),
            // The callback may need more time than the timeout allowed.
            (error) => {
              if (error.sqlState === SQL_STATES.idleInTransactionTimeout) idleTimeoutSeconds *= 4;
            },
          );
          if (commitError && !(await this.#resolveInDoubtCommit(writer, commitError))) {
            // The idle timeout may have ended the session while the callback ran.
            idleTimeoutSeconds *= 4;
            throw new QueryError("conflict");
          }
          if (commitError) this.#dependencies.pollCache.invalidate();
          const writes = getWrites(outcome);
          if (writes) this.problem = undefined;
          if (writes) this.#onCommit(writes, performance.now() - startedAtMs);
          return outcome;
        });
      } catch (error) {
        // SQLSTATE classes 22 and 54 are caused by the data. Others, such as a full disk, affect the store's health.
        if (isQueryError(error, "rejected") && !/^(22|54)/.test(error.sqlState ?? "")) {
          this.problem = getErrorMessage(database.toPublicError(error));
        }
        if (isQueryError(error, "busy")) {
          this.externalLocks.reportBlocked();
          lockWaitMs = LOCK_WAIT_MS;
          onBlocked(error);
        }
        await retryState.backOffOrThrow(error);
      }
    }
  }

  /** Returns `commitError` if the connection failed during the commit, whose result is then unknown. */
  async #runAttempt<R>(
    session: Session,
    writer: Writer,
    callback: TransactionCallback<R>,
    lockWaitMs: number,
    options: AttemptOptions,
  ) {
    const attempt = new Attempt(this.#dependencies, session, options);
    const outcome = await attempt.evaluate(callback);
    const writes = getWrites(outcome);
    if (!writes) {
      await attempt.validateReads();
      return { outcome };
    }
    const { batch, readWriteSet, onCommit } = attempt.write(writes, writer, true);
    batch.add(...readWriteSet.buildValidation(readWriteSet.getWriteLocks(MAX_KEY_LOCKS), lockWaitMs), COMMIT);
    const startedAtMs = performance.now();
    try {
      await batch.flush();
    } catch (error) {
      if (isQueryError(error, "disconnected") && !requiresNewConnection(error.sqlState))
        return { outcome, commitError: error };
      throw error;
    }
    session.inTransaction = false;
    onCommit();
    this.#context.onSync(performance.now() - startedAtMs);
    return { outcome };
  }

  /** Waits until the database is available, and returns whether the writer's last transaction committed. */
  async #resolveInDoubtCommit(writer: Writer, commitError: QueryError): Promise<boolean> {
    const { database, counters } = this.#dependencies;
    for (let failureCount = 1; ; failureCount++) {
      try {
        return await database.withReconnect((session) => counters.hasCommitted(session, writer));
      } catch {
        if (database.closeSignal.aborted) {
          throw new CitrineError(
            "STORE_IN_DOUBT",
            `The connection to ${database.address} failed during a commit, and the store was closed before it could reconnect. Check whether the change was stored.`,
            { cause: commitError.cause },
          );
        }
        const delayMs = computeBackoffDelay(failureCount, RECONNECT_BACKOFF);
        await setTimeout(delayMs, undefined, { signal: database.closeSignal }).catch(() => {});
      }
    }
  }
}

/** The first advisory lock publishes the idle timeout to `terminateStalledSessions`; the second is schema-wide. */
function buildBegin(
  { lockNamespace }: Schema,
  idleTimeoutSeconds: number,
  lockWaitMs: number,
  lockMode: LockMode,
): Statement[] {
  const schemaLock = {
    none: "",
    shared: `, pg_advisory_xact_lock_shared(${lockNamespace}, -1)`,
    exclusive: `, pg_advisory_xact_lock(${lockNamespace}, -1)`,
  }[lockMode];
  // A select list is evaluated from left to right, so the timeout applies to the locks.
  const text = `select ${TRANSACTION_SETTINGS}, set_config('lock_timeout', '${lockWaitMs}ms', true),
    set_config('idle_in_transaction_session_timeout', '${idleTimeoutSeconds}s', true),
    case current_setting('synchronous_commit') when 'off' then set_config('synchronous_commit', 'on', true) end,
    pg_advisory_xact_lock_shared(${lockNamespace + 1}, ${idleTimeoutSeconds}) ${schemaLock}`;
  return [BEGIN, { text }];
}

/**
 * The server ends an idle transaction, but not one whose client stalled while sending a statement or reading its
 * result. Terminates such sessions of the same role, and returns their count.
 */
export async function terminateStalledSessions(session: Session, schema: Schema): Promise<number> {
  const terminated = await session.query(`select pg_terminate_backend(a.pid) from pg_stat_activity a
    where a.state = 'active' and a.wait_event_type = 'Client' and a.usename = session_user
      and a.datname = current_database() and a.query_start < now() - interval '${IDLE_TIMEOUT_SECONDS} s'
      and exists (select from pg_locks l where l.pid = a.pid and l.locktype = 'advisory' and l.objsubid = 2
        and l.classid = ${schema.lockNamespace + 1} and a.query_start < now() - l.objid::bigint * interval '1 s')`);
  return terminated.length;
}
