import { CitrineError } from "../../../lib/common/errors.ts";
import { RetryState } from "../connection/retry-state.ts";
import { type Client, QueryError, Session, SQL_STATES } from "../connection/session.ts";
import { buildLocalSettings, FORCE_INDEX_SCANS, PLANNER_SETTINGS } from "../connection/sql.ts";
import { Writer } from "../queries/counters.ts";
import {
  Attempt,
  getWrites,
  type TransactionCallback,
  type TransactionDependencies,
  unwrapOutcome,
} from "./attempt.ts";
import { ExternalLocks } from "./external-locks.ts";
import { MAX_EXTERNAL_KEY_LOCKS, PAUSE_SCOPES } from "./read-write-set.ts";

/** Counts a transaction's write locks over all its calls. Above `MAX_TRANSACTION_LOCKS` it locks whole scopes. */
const LOCK_COUNT_SETTING = "citrine.write_lock_count";
const MAX_TRANSACTION_LOCKS = 256;
const LOCK_WAIT_MS = 500;
const PLANNER_SETTING_NAMES = Object.keys(PLANNER_SETTINGS);
const BEGIN_SAVEPOINT = `savepoint citrine; select ${["transaction_isolation", LOCK_COUNT_SETTING, ...PLANNER_SETTING_NAMES].map((name) => `current_setting('${name}', true)`)}`;

const lastCallByClient = new WeakMap<Client, Promise<unknown>>();

const createClientError = (cause?: unknown): CitrineError =>
  new CitrineError(
    "INVALID_INPUT",
    "client must be a pg client on which you have run BEGIN, not a pool. Omit it to commit immediately.",
    { path: ["client"], cause },
  );

/** Receives the ids by which the result of the transaction can be looked up later. */
type OnWritten = (writerId: string, transactionId: string) => void;

/** Writes inside the open transaction of `client`. If this rejects, that transaction is unchanged. */
export function runInExternalTransaction<R>(
  dependencies: TransactionDependencies,
  client: unknown,
  callback: TransactionCallback<R>,
  onWritten: OnWritten | undefined,
): Promise<R> {
  if (typeof (client as Client | null)?.query !== "function") return Promise.reject(createClientError());
  // Savepoints nest, so the calls on one client run serially.
  const runCall = (): Promise<R> => runInSavepoint(dependencies, new Session(client as Client), callback, onWritten);
  const call = (lastCallByClient.get(client as Client) ?? Promise.resolve()).then(runCall, runCall);
  lastCallByClient.set(client as Client, call);
  return call;
}

async function runInSavepoint<R>(
  dependencies: TransactionDependencies,
  session: Session,
  callback: TransactionCallback<R>,
  onWritten: OnWritten | undefined,
): Promise<R> {
  const { schema } = dependencies;
  session.inTransaction = true;
  for (const retryState = new RetryState(); ;) {
    const [isolationLevel, lockCount, ...settings] = await session
      .queryRow(BEGIN_SAVEPOINT)
      .catch((error: QueryError) => {
        throw error.sqlState === SQL_STATES.noActiveTransaction ? createClientError(error.cause) : error;
      });
    const callerSettings = Object.fromEntries(
      PLANNER_SETTING_NAMES.map((name, index) => [name, settings[index] as string]),
    );
    const release = [{ text: `select ${buildLocalSettings(callerSettings)}` }, { text: "release savepoint citrine" }];
    try {
      if (isolationLevel !== "read committed") {
        throw new CitrineError(
          "UNSUPPORTED",
          `The transaction of client has isolation level ${isolationLevel}, which hides later commits of other nodes. Use READ COMMITTED, the default.`,
        );
      }
      await session.query(FORCE_INDEX_SCANS);
      const mode = retryState.hasConflicted ? "verified" : "optimistic";
      const attempt = new Attempt(dependencies, session, { mode, buildBegin: () => [], isExternal: true });
      const outcome = await attempt.evaluate(callback);
      const writes = getWrites(outcome);
      if (!writes) {
        await attempt.validateReads();
        const { result } = unwrapOutcome(outcome);
        await session.execute(release);
        return result;
      }
      const writer = new Writer();
      const { batch, readWriteSet } = attempt.write(writes, writer, onWritten !== undefined);
      const maxKeyLocks = Number(lockCount) < MAX_TRANSACTION_LOCKS ? MAX_EXTERNAL_KEY_LOCKS : 0;
      const locks = readWriteSet.getWriteLocks(maxKeyLocks, PAUSE_SCOPES);
      const countLocks = buildLocalSettings({ [LOCK_COUNT_SETTING]: String(Number(lockCount) + locks.length) });
      batch.add(
        { text: `select ${ExternalLocks.buildMarker(schema)}, ${countLocks}, pg_notify('${schema.channel}', '')` },
        ...readWriteSet.buildValidation(locks, LOCK_WAIT_MS),
        ...release,
        { text: "select pg_current_xact_id()" },
      );
      const [[transactionId]] = (await batch.flush()) as [[string]];
      onWritten?.(writer.id, transactionId);
      dependencies.stableRows.evictWritten(writes);
      return unwrapOutcome(outcome).result;
    } catch (error) {
      await session.query("rollback to savepoint citrine; release savepoint citrine");
      // Only the caller can release the locks that caused a deadlock.
      if (error instanceof QueryError && error.sqlState === SQL_STATES.deadlockDetected) throw error;
      await retryState.backOffOrThrow(error);
    }
  }
}
