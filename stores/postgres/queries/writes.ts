import type { Rows } from "../connection/pipeline.ts";
import { BATCH_COLUMNS } from "../schema/fire-batches.ts";
import {
  type AnyRecord,
  COLUMNS,
  type Column,
  defineTextColumn,
  mapTables,
  projectColumns,
} from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import { createRows, type Row, type RowVersion, type StoredRecords } from "../transaction/row-cache.ts";
import type { Chunk, WriteBatch } from "./write-batch.ts";
import type { TableWrites, Update } from "./write-plan.ts";

const EXPECTED_COLUMNS: readonly Column<RowVersion>[] = [
  defineTextColumn("expected_ctid", (row) => row.ctid),
  defineTextColumn("expected_xmin", (row) => row.xmin),
  defineTextColumn("expected_id", (row) => row.id),
];

// Rewriting a table changes its ctids, so the id is also compared, in a form that the planner cannot use for the join.
const IS_UNCHANGED =
  "t.ctid = expected_ctid::tid and t.xmin = expected_xmin::xid and t.id is not distinct from expected_id";

const WRITE_COLUMNS = mapTables((table) => {
  const columns = COLUMNS[table];
  const updatedColumns = columns.filter(({ name }) => name !== "id");
  return {
    columns,
    batchColumns: [
      ...projectColumns(columns, (batch: readonly AnyRecord[]) => batch[0] as AnyRecord),
      ...BATCH_COLUMNS,
    ],
    updateColumns: [
      ...projectColumns(EXPECTED_COLUMNS, (update: Update) => update.before),
      ...projectColumns(updatedColumns, (update: Update) => update.after),
    ],
    assignments: updatedColumns.map(({ name }) => `${name} = input.${name}`).join(", "),
  };
});

const XMIN_AND_CTIDS = "pg_current_xact_id()::xid || ' ' || string_agg(ctid::text, ' ')";

/**
 * Updates or deletes a row only if it is unchanged since it was read, and inserts one only if its id is unused.
 * If `writtenRows` is passed, the inserted and updated rows are appended to it.
 */
export function addTableWrites(batch: WriteBatch, schema: Schema, writes: TableWrites, writtenRows?: Row[]): void {
  const table = schema.qualifyTable(writes.table);
  const { columns, batchColumns, updateColumns, assignments } = WRITE_COLUMNS[writes.table];
  const { deletes, updates, inserts, batchInserts } = writes.rows;
  const returnsRows = writtenRows !== undefined;
  const buildChecked = (sql: string, { builder, items }: Chunk<unknown>, returnsRows: boolean): string =>
    `with written as (${sql} returning t.ctid) select ${returnsRows ? XMIN_AND_CTIDS : "null"},
      ${schema.quotedName}.assert_unchanged(count(*) = ${builder.bind(items.length, "bigint")}) from written`;
  const collectRows = <Item>(getStored: (item: Item) => StoredRecords) =>
    writtenRows &&
    ((rows: Rows, items: readonly Item[]): void => {
      const [xmin = "", ...ctids] = (rows[0]?.[0] ?? "").split(" ");
      for (const [index, item] of items.entries())
        writtenRows.push(...createRows(getStored(item), ctids[index] as string, xmin));
    });
  const addInserts = <Item extends StoredRecords>(items: readonly Item[], itemColumns: readonly Column<Item>[]): void =>
    batch.addRows(
      items,
      itemColumns,
      (chunk) => {
        const sql = `insert into ${table} as t (${chunk.names}) select * from ${chunk.from}`;
        return returnsRows ? buildChecked(sql, chunk, true) : sql;
      },
      collectRows((item: Item) => item),
    );

  batch.addRows(deletes, EXPECTED_COLUMNS, (chunk) =>
    buildChecked(`delete from ${table} t using ${chunk.from} where ${IS_UNCHANGED}`, chunk, false),
  );
  batch.addRows(
    updates,
    updateColumns,
    (chunk) =>
      buildChecked(`update ${table} t set ${assignments} from ${chunk.from} where ${IS_UNCHANGED}`, chunk, returnsRows),
    collectRows(({ after }: Update) => after),
  );
  addInserts(inserts, columns);
  addInserts(batchInserts, batchColumns);
}
