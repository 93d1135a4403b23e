// Turns a write set into the rows to delete, update and insert.
import { TABLES, type Table } from "../../../lib/model/tables.ts";
import type { WriteSet } from "../../../lib/store/store.ts";
import { groupIntoBatches, isBatchedTable } from "../schema/fire-batches.ts";
import type { AnyRecord } from "../schema/row-mapping.ts";
import type { Row, RowCache, RowVersion, StoredBatch } from "../transaction/row-cache.ts";

export interface Update {
  readonly before: Row;
  readonly after: AnyRecord;
}

interface RowWrites {
  readonly deletes: readonly RowVersion[];
  readonly updates: readonly Update[];
  readonly inserts: readonly AnyRecord[];
  readonly batchInserts: readonly (readonly AnyRecord[])[];
}

/** The changes to the records of one table. */
export interface TableWrites {
  readonly table: Table;
  readonly deletes: readonly Row[];
  readonly updates: readonly Update[];
  readonly inserts: readonly AnyRecord[];
  /** Unchanged records that move to a new row, because another record of their batch has changed. */
  readonly moves: readonly AnyRecord[];
  /** The changes to SQL rows that store all of the above. */
  readonly rows: RowWrites;
}

type RecordWrites = Pick<TableWrites, "deletes" | "updates" | "inserts">;
type WrittenRecords = ReadonlyMap<string, AnyRecord | undefined>;

/** All nodes order their writes by table and id, which makes deadlocks rare. */
export function planWrites({ tables }: WriteSet, cache: RowCache): TableWrites[] {
  return TABLES.filter((table) => tables[table]).map((table) => {
    const written = tables[table] as WrittenRecords;
    const writes = classifyWrites(written, cache.getRows(table), cache.runCount);
    if (isBatchedTable(table)) return { table, ...writes, ...planBatches(writes, written) };
    return { table, ...writes, moves: [], rows: { ...writes, batchInserts: [] } };
  });
}

function classifyWrites(written: WrittenRecords, rows: ReadonlyMap<string, Row>, runCount: number): RecordWrites {
  const [deletes, updates, inserts]: [Row[], Update[], AnyRecord[]] = [[], [], []];
  for (const id of [...written.keys()].sort()) {
    const before = rows.get(id);
    const after = written.get(id);
    if (before?.record) {
      if (after) updates.push({ before, after });
      else deletes.push(before);
    } else if (after) inserts.push(after);
    // Deleting an absent row writes nothing, so its absence joins the read set.
    else if (before) before.readInRun = runCount;
  }
  return { deletes, updates, inserts };
}

/** A batch is never updated. It is deleted, and its remaining records are stored again. */
function planBatches(writes: RecordWrites, written: WrittenRecords): Pick<TableWrites, "moves" | "rows"> {
  const deletes: RowVersion[] = [];
  const moves: AnyRecord[] = [];
  const deletedBatches = new Set<string>();
  let lastBatch: StoredBatch | undefined;
  const deleteRow = (row: Row): void => {
    const { batch } = row;
    if (!batch) deletes.push(row);
    if (!batch || batch === lastBatch) return;
    lastBatch = batch;
    if (deletedBatches.size === deletedBatches.add(batch.ctid + batch.xmin).size) return;
    deletes.push(batch);
    for (const record of batch.records) if (!written.has(record.id)) moves.push(record);
  };
  writes.deletes.forEach(deleteRow);
  for (const { before } of writes.updates) if (before.batch) deleteRow(before);

  const toInsert = (after: AnyRecord): { before?: Row; after: AnyRecord } => ({ before: undefined, after });
  const items: { before?: Row; after: AnyRecord }[] = writes.inserts.map(toInsert);
  const { batches, singles } = groupIntoBatches(items.concat(writes.updates, moves.map(toInsert)));
  for (const batch of batches) for (const { before } of batch) if (before && !before.batch) deletes.push(before);
  const isUpdate = (item: Partial<Update>): item is Update => item.before !== undefined && !item.before.batch;
  const rows = {
    deletes,
    updates: singles.filter(isUpdate),
    inserts: singles.filter((item) => !isUpdate(item)).map(({ after }) => after),
    batchInserts: batches.map((batch) => batch.map(({ after }) => after)),
  };
  return { moves, rows };
}
