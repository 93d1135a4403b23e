import type { Records, Table } from "../../../lib/model/tables.ts";
import type { WriteSet } from "../../../lib/store/store.ts";
import type { BulkInsert, BulkWriteSet } from "../../memory/bulk-insert.ts";
import type { Tables } from "../../memory/tables.ts";
import { PayloadEncoder } from "./record-codec.ts";
import { findReference } from "./references.ts";

interface UndoEntry {
  readonly table: Table;
  readonly ids: string[];
  /** Parallel to `ids`, and empty if all of the records are new. */
  readonly previousRecords: (Records[Table] | undefined)[];
}

/** The writes of one group commit. They are applied to the tables at once, so each transaction sees the earlier ones. */
export class CommitBatch {
  readonly payload = new PayloadEncoder();
  /** The number of records and history entries written. */
  writeCount = 0;
  readonly #tables: Tables;
  readonly #writeSets: WriteSet[] = [];
  readonly #undoLog: UndoEntry[] = [];

  constructor(tables: Tables) {
    this.#tables = tables;
  }

  get isEmpty(): boolean {
    return this.#writeSets.length === 0;
  }

  add(writes: BulkWriteSet): void {
    this.#writeSets.push(writes);
    if (writes.bulkInsert) this.#addBulkInsert(writes.bulkInsert);
    const deletions: [Table, string[]][] = [];
    for (const name in writes.tables) {
      const table = name as Table;
      const undo: UndoEntry = { table, ids: [], previousRecords: [] };
      const deletedIds: string[] = [];
      this.#undoLog.push(undo);
      writes.tables[table]?.forEach((record, id) => {
        if (!record) {
          deletedIds.push(id);
          return;
        }
        this.payload.putRecord(table, record, findReference(this.#tables, table, record));
        undo.ids.push(id);
        undo.previousRecords.push(this.#tables.write(table, id, record));
      });
      if (deletedIds.length > 0) deletions.push([table, deletedIds]);
      this.writeCount += undo.ids.length + deletedIds.length;
    }
    // Deletions come last, so that a record which moves to another table can refer to its source.
    for (const [table, ids] of deletions) {
      for (const id of ids) this.payload.deleteRecord(table, id);
      this.#undoLog.push({ table, ids, previousRecords: ids.map((id) => this.#tables.write(table, id, undefined)) });
    }
    this.writeCount += writes.history.length;
    this.payload.deleteHistory(writes.purgedKeys);
    for (const entry of writes.history) this.payload.putRecord("history", entry);
  }

  /** No transaction reads history, so it is applied after the sync and needs no undo log. */
  applyHistory(): void {
    for (const { purgedKeys, history } of this.#writeSets) this.#tables.apply({ tables: {}, purgedKeys, history });
  }

  /** Restores the tables, and returns whether the batch had changed them. */
  rollBack(): boolean {
    for (const { table, ids, previousRecords } of this.#undoLog.toReversed()) {
      for (const [index, id] of ids.entries()) this.#tables.write(table, id, previousRecords[index]);
    }
    return this.#undoLog.length > 0;
  }

  #addBulkInsert(bulkInsert: BulkInsert): void {
    this.payload.addEncodedLines(bulkInsert.encodedLines);
    this.#tables.startBulkInsert(bulkInsert);
    for (const [table, records] of bulkInsert.allRecords) {
      this.#undoLog.push({ table, ids: records.map(({ id }) => id), previousRecords: [] });
      this.writeCount += records.length;
    }
  }
}
