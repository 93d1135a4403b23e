import type { Resumable } from "../../lib/common/iteration.ts";
import type { TriggerRecord } from "../../lib/model/records.ts";
import { INDEXES, type IndexDefinition, type IndexName, type Records, type Table } from "../../lib/model/tables.ts";
import { RecordIndex } from "../../lib/store/record-index.ts";
import type { RecordView, WriteSet } from "../../lib/store/store.ts";

type AnyRecord = Records[Table];

/** No time index covers these tables, so only `findDue` and `poll` can miss a record that is not yet in them. */
const BULK_TABLES = ["jobs", "triggers"] as const;
const RECORDS_PER_YIELD = 1000;

export interface BulkWriteSet extends WriteSet {
  /** Applied before `tables`. */
  readonly bulkInsert?: BulkInsert;
}

/**
 * The new jobs and triggers of a large commit, with their own indexes. `Tables` makes all of them visible in one step by
 * reading through to this object, and then moves them into its own maps in slices.
 */
export class BulkInsert {
  /** The journal lines of all records, if the store has a journal. */
  readonly encodedLines: string[] = [];
  /** In the order of `BULK_TABLES`. It never changes, so that the insert can be rolled back. */
  readonly allRecords = new Map<Table, AnyRecord[]>();
  readonly #remaining = new Map<Table, Map<string, AnyRecord>>();
  readonly #indexes = new Map<IndexName, RecordIndex<AnyRecord>>();

  /** Moves the new jobs and triggers of `writes` into a `BulkInsert`. Does not modify `writes`. */
  static *extract(writes: WriteSet, view: RecordView): Resumable<Required<BulkWriteSet>> {
    const bulkInsert = new BulkInsert();
    const tables: Record<string, unknown> = { ...writes.tables };
    for (const table of BULK_TABLES) {
      const written = writes.tables[table];
      if (written) tables[table] = yield* bulkInsert.#addNewRecords(table, written, view);
    }
    return { ...writes, tables, bulkInsert };
  }

  countRemaining(table: Table): number {
    return this.#remaining.get(table)?.size ?? 0;
  }

  get(table: Table, id: string): AnyRecord | undefined {
    return this.#remaining.get(table)?.get(id);
  }

  getAll(table: Table): Iterable<AnyRecord> {
    return this.#remaining.get(table)?.values() ?? [];
  }

  find(index: IndexName, key: string, limit: number): AnyRecord[] {
    const remaining = this.#remaining.get(INDEXES[index].table);
    const found: AnyRecord[] = [];
    for (const id of this.#indexes.get(index)?.getIds(key) ?? []) {
      if (found.length >= limit) break;
      const record = remaining?.get(id);
      if (record) found.push(record);
    }
    return found;
  }

  /** Removes the record and returns it, unless it has been taken before. */
  take(table: Table, id: string): AnyRecord | undefined {
    const record = this.get(table, id);
    if (record) this.#remaining.get(table)?.delete(id);
    return record;
  }

  /** Returns the other writes. */
  *#addNewRecords(
    table: Table,
    written: ReadonlyMap<string, AnyRecord | undefined>,
    view: RecordView,
  ): Resumable<Map<string, AnyRecord | undefined>> {
    const others = new Map<string, AnyRecord | undefined>();
    const remaining = this.#remaining.getOrInsert(table, new Map());
    const records = this.allRecords.getOrInsert(table, []);
    const indexes = (Object.entries(INDEXES) as [IndexName, IndexDefinition<Table>][])
      .filter(([, definition]) => definition.table === table)
      .map(([name, { key }]) => this.#indexes.getOrInsert(name, new RecordIndex(key)));
    for (const [id, record] of written) {
      // `findBlocked` must skip no record.
      if (!record || (record as TriggerRecord).blockedBy || view.get(table, id)) others.set(id, record);
      else {
        remaining.set(id, record);
        records.push(record);
        for (const index of indexes) index.replace(undefined, record);
      }
      if ((others.size + records.length) % RECORDS_PER_YIELD === 0) yield;
    }
    return others;
  }
}
