// Runs a callback, which cannot be sent to the owner, in the client. A read that is not cached returns nothing and the
// run is discarded; the owner then supplies all of its reads from one state. It applies the writes of the final run
// only if those reads are unchanged.
import { CitrineError } from "../common/errors.ts";
import type { Table } from "../model/tables.ts";
import type { CommitOutcome } from "../runtime/runtime.ts";
import type { NamedCall, StoreView, TransactionResult, WriteSet } from "../store/store.ts";
import type { AnyRecord, ReadMethod, ReadSet, ReadUpdates, ValidatedWrites } from "./read-set.ts";

/** From this many conflicts on, a transaction locks the store, so that constant writes cannot starve it. */
const CONFLICTS_BEFORE_LOCKING = 2;
const MAX_CONFLICTS = 30;

/** A lock on which the other commits wait. The owner may revoke it, so writes are validated nonetheless. */
export interface CommitLock extends AsyncDisposable {
  lockAndQuery(call: NamedCall): Promise<unknown>;
  commitAndUnlock(call: NamedCall): Promise<CommitOutcome>;
}

export interface TransactionTransport {
  query(call: NamedCall): Promise<unknown>;
  commit(call: NamedCall): Promise<CommitOutcome>;
  /** Resolves once no other transaction of this client uses the lock. */
  reserveLock(): Promise<CommitLock>;
}

interface CachedRead {
  version: string | null;
  records: readonly AnyRecord[];
}

class CachedView implements StoreView {
  now: number;
  hasMisses = true;
  #hasOwnerTime = false;
  #previousReads = new Map<string, CachedRead>();
  #reads = new Map<string, CachedRead>();

  constructor(estimatedNow: number) {
    this.now = estimatedNow;
  }

  get: StoreView["get"] = (...args) => this.#read("get", args)[0];
  find: StoreView["find"] = (index, key, limit) => this.#read("find", [index, key, limit]);
  getAll: StoreView["getAll"] = (...args) => this.#read("getAll", args);
  findDue: StoreView["findDue"] = (...args) => this.#read("findDue", args);
  findBlocked: StoreView["findBlocked"] = (...args) => this.#read("findBlocked", args);
  findByTime: StoreView["findByTime"] = (...args) => this.#read("findByTime", args);

  getReadSet(): ReadSet {
    const reads = Array.from(this.#reads, ([call, { version }]) => [call, version] as const);
    return { now: this.#hasOwnerTime ? this.now : undefined, reads };
  }

  /** Prepares the next run. Returns whether a read that had been fetched before has changed. */
  update({ now, updates }: ReadUpdates): boolean {
    const reads = [...this.#reads.values()];
    const hasConflict = updates.some(([index]) => reads[index]?.version !== null);
    for (const [index, version, records] of updates) Object.assign(reads[index] as CachedRead, { version, records });
    // Only the reads of the last run are known to belong to one state.
    this.#previousReads = this.#reads;
    this.#reads = new Map();
    this.now = now;
    this.#hasOwnerTime = true;
    this.hasMisses = false;
    return hasConflict;
  }

  #read(method: ReadMethod, args: readonly unknown[]): never[] {
    const call = JSON.stringify([method, ...args]);
    const read = this.#reads.getOrInsert(call, this.#previousReads.get(call) ?? { version: null, records: [] });
    this.hasMisses ||= read.version === null;
    return [...read.records] as never[];
  }
}

export async function runOptimistically<R>(
  transport: TransactionTransport,
  estimatedNow: number,
  transition: (view: StoreView) => TransactionResult<R>,
): Promise<R> {
  const view = new CachedView(estimatedNow);
  await using resources = new AsyncDisposableStack();
  let lock: CommitLock | undefined;
  for (let conflictCount = 0; conflictCount < MAX_CONFLICTS;) {
    const transitionResult = tryTransition(view, transition);
    if (transitionResult && !transitionResult.writes) return transitionResult.result;
    if (!lock && conflictCount >= CONFLICTS_BEFORE_LOCKING) {
      lock = resources.use(await transport.reserveLock());
    } else if (transitionResult?.writes) {
      const call = toCall("applyWrites", encodeWrites(view.getReadSet(), transitionResult.writes));
      const { result, skipped } = await (lock ? lock.commitAndUnlock(call) : transport.commit(call));
      if (!view.update(result as ReadUpdates)) {
        const entries = transitionResult.writes.history.filter(({ outcome }) => outcome === "skipped");
        for (const [index, entry] of entries.entries()) entry.sequence = skipped[index]?.sequence ?? 0;
        return transitionResult.result;
      }
      conflictCount++;
      if (!lock) continue;
      tryTransition(view, transition);
    }
    const call = toCall("refreshReads", view.getReadSet());
    if (view.update((await (lock ? lock.lockAndQuery(call) : transport.query(call))) as ReadUpdates)) conflictCount++;
  }
  throw new CitrineError(
    "CONFLICT",
    `Transaction rolled back after ${MAX_CONFLICTS} attempts because of concurrent updates. Reduce its read set.`,
  );
}

const toCall = (name: string, args: unknown): NamedCall => ({ name, args, config: undefined });

/** Returns undefined if the run had a miss, which makes its result and any exception meaningless. */
function tryTransition<R>(
  view: CachedView,
  transition: (view: StoreView) => TransactionResult<R>,
): TransactionResult<R> | undefined {
  try {
    const transitionResult = transition(view);
    return view.hasMisses ? undefined : transitionResult;
  } catch (error) {
    if (view.hasMisses) return undefined;
    throw error;
  }
}

function encodeWrites(readSet: ReadSet, { tables, purgedKeys, history }: WriteSet): ValidatedWrites {
  const records = Object.entries(tables).flatMap(([table, written]) =>
    Array.from(
      written as ReadonlyMap<string, AnyRecord | undefined>,
      ([id, record]) => [table as Table, id, record ?? null] as const,
    ),
  );
  return { ...readSet, records, purgedKeys, history };
}
