// Runs a long transaction in slices while other transactions commit. Its result is used if none of them has changed
// what it read, and is otherwise computed again without yielding.
import { setImmediate } from "node:timers/promises";
import { type Resumable, runToCompletion } from "../../lib/common/iteration.ts";
import {
  INDEXES,
  type IndexDefinition,
  type Indexed,
  type IndexName,
  type Records,
  type Table,
} from "../../lib/model/tables.ts";
import type { RecordView, ResumableDecide, Speculation, TransactionResult } from "../../lib/store/store.ts";
import { BulkInsert } from "./bulk-insert.ts";
import type { Tables, WriteObserver } from "./tables.ts";

const MASK_BITS = 30;
const INDEX_DEFINITIONS = Object.entries(INDEXES) as [IndexName, IndexDefinition<Table>][];

/** A view that records its reads, and becomes stale when a later write, or its rollback, could change one of them. */
class TrackingView implements RecordView, WriteObserver {
  readonly now: number;
  isStale = false;
  readonly #tables: Tables;
  /** For each id or index key, the bits of the tables and indexes in which it was read. One map is far smaller than a set for each. */
  readonly #readMasks = new Map<string, number>();
  readonly #bits = new Map<Table | IndexName, number>();
  readonly #wholeTables = new Set<Table>();

  constructor(tables: Tables, now: number) {
    this.#tables = tables;
    this.now = now;
  }

  get<T extends Table>(table: T, id: string): Records[T] | undefined {
    this.#addRead(table, id);
    return this.#tables.get(table, id);
  }

  find<I extends IndexName>(index: I, key: string, limit?: number): Indexed<I>[] {
    this.#addRead(index, key);
    return this.#tables.find(index, key, limit);
  }

  getAll<T extends Table>(table: T): Records[T][] {
    this.#wholeTables.add(table);
    return this.#tables.getAll(table);
  }

  onWrite(table: Table, id: string, before: Records[Table] | undefined, after: Records[Table] | undefined): void {
    this.isStale ||= this.#wholeTables.has(table) || this.#wasRead(table, id);
    for (const [index, definition] of INDEX_DEFINITIONS) {
      if (definition.table !== table) continue;
      for (const record of [before, after]) this.isStale ||= this.#wasRead(index, record && definition.key(record));
    }
  }

  onBulkInsert(): void {
    this.isStale = true;
  }

  #addRead(source: Table | IndexName, key: string): void {
    // Sources that share a bit cause at worst a needless recomputation.
    const bit = this.#bits.getOrInsert(source, 1 << (this.#bits.size % MASK_BITS));
    const mask = this.#readMasks.get(key) ?? 0;
    if ((mask & bit) === 0) this.#readMasks.set(key, mask | bit);
  }

  #wasRead(source: Table | IndexName, key: string | undefined): boolean {
    const bit = this.#bits.get(source);
    return bit !== undefined && key !== undefined && ((this.#readMasks.get(key) ?? 0) & bit) !== 0;
  }
}

/** `encode` fills `BulkInsert.encodedLines`. */
export async function speculate<R>(
  tables: Tables,
  now: number,
  compute: ResumableDecide<R>,
  encode?: (bulkInsert: BulkInsert) => Resumable<void>,
): Promise<Speculation<R>> {
  const view = new TrackingView(tables, now);
  function* prepareDecision(): Resumable<TransactionResult<R>> {
    const { writes, result } = yield* compute(view);
    if (!writes) return { writes, result };
    const bulkWrites = yield* BulkInsert.extract(writes, view);
    if (encode) yield* encode(bulkWrites.bulkInsert);
    return { writes: bulkWrites, result };
  }
  while (tables.bulkInsertEnd) await tables.bulkInsertEnd;
  const observation = tables.observeWrites(view);
  let outcome: { decision: TransactionResult<R> } | { error: unknown } | undefined;
  try {
    for (const steps = prepareDecision(); !outcome && !view.isStale; await setImmediate()) {
      const step = steps.next();
      if (step.done) outcome = { decision: step.value };
    }
  } catch (error) {
    outcome = { error };
  }
  return {
    decide(currentView) {
      if (!outcome || view.isStale || currentView !== tables) return runToCompletion(compute(currentView));
      if ("error" in outcome) throw outcome.error;
      return outcome.decision;
    },
    async [Symbol.asyncDispose]() {
      observation[Symbol.dispose]();
      await tables.bulkInsertEnd;
    },
  };
}
