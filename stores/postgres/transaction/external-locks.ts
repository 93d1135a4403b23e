// Lets a batch, such as a claim, proceed without the tasks that need what a caller's open transaction has written.
import type { Session } from "../connection/session.ts";
import type { Schema } from "../schema/schema.ts";

const REFRESH_INTERVAL_MS = 100;
/** The locks are no longer loaded once they have been in nobody's way for this long. */
const ACTIVE_PERIOD_MS = 5000;
/** Each run can reveal more locked tasks. After this many, the transaction waits for the locks instead. */
const MAX_DEFERRING_RUNS = 50;

/** The write locks of open external transactions. They are only loaded once one has blocked a transaction. */
export class ExternalLocks {
  readonly #schema: Schema;
  #lockIds: ReadonlySet<number> = new Set();
  #loadedAtMs = -Infinity;
  /** When a transaction was last blocked, or a task deferred. */
  #neededAtMs = -Infinity;

  constructor(schema: Schema) {
    this.#schema = schema;
  }

  /** Returns the SQL expression by which an external transaction identifies itself. */
  static buildMarker(schema: Schema): string {
    return `pg_advisory_xact_lock_shared(${schema.lockNamespace}, 3)`;
  }

  get isActive(): boolean {
    return performance.now() - this.#neededAtMs < ACTIVE_PERIOD_MS;
  }

  reportBlocked(): void {
    this.#neededAtMs = performance.now();
    this.invalidate();
  }

  invalidate(): void {
    this.#loadedAtMs = -Infinity;
  }

  /** Returns undefined if no external transaction is known to be in the way. */
  async createDeferrals(session: Session): Promise<Deferrals | undefined> {
    if (performance.now() - this.#loadedAtMs >= REFRESH_INTERVAL_MS) {
      this.#lockIds = new Set(await this.#load(session));
      this.#loadedAtMs = performance.now();
    }
    if (this.#lockIds.size === 0) return undefined;
    return new Deferrals(this.#schema, this.#lockIds, () => {
      this.#neededAtMs = performance.now();
    });
  }

  async #load(session: Session): Promise<number[]> {
    const rows = await session.query(`with locks as materialized (select * from pg_locks where locktype = 'advisory'
        and granted and database = (select oid from pg_database where datname = current_database()))
      select classid::bigint << 32 | objid::bigint from locks where objsubid = 1 and virtualtransaction in (
        select virtualtransaction from locks where (classid, objid, objsubid) = (${this.#schema.lockNamespace}, 3, 2))`);
    return rows.map(([lockId]) => Number(lockId));
  }
}

/** The tasks of one attempt that have read a locked key. A run that adds one is discarded. */
export class Deferrals {
  readonly #schema: Schema;
  readonly #lockIds: ReadonlySet<number>;
  readonly #onDefer: () => void;
  readonly #taskIds = new Set<string>();
  #currentTaskId: string | undefined;
  #hasNewTasks = false;
  #runCount = 0;

  constructor(schema: Schema, lockIds: ReadonlySet<number>, onDefer: () => void) {
    this.#schema = schema;
    this.#lockIds = lockIds;
    this.#onDefer = onDefer;
  }

  readonly shouldDefer = (taskId: string): boolean => {
    const isDeferred = this.#taskIds.has(taskId);
    this.#currentTaskId = isDeferred ? undefined : taskId;
    return isDeferred;
  };

  checkRead(scope: string, key: string): void {
    if (this.#currentTaskId === undefined || this.#runCount >= MAX_DEFERRING_RUNS) return;
    if (!this.#schema.getLockIds(scope, [key]).some((lockId) => this.#lockIds.has(lockId))) return;
    this.#taskIds.add(this.#currentTaskId);
    this.#currentTaskId = undefined;
    this.#hasNewTasks = true;
    this.#onDefer();
  }

  /** Returns whether the run that has ended must be repeated. */
  endRun(): boolean {
    const hasNewTasks = this.#hasNewTasks;
    this.#runCount++;
    this.#currentTaskId = undefined;
    this.#hasNewTasks = false;
    return hasNewTasks;
  }
}
