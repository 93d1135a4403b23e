import type { JobRecord } from "../../../lib/model/records.ts";
import type { Table } from "../../../lib/model/tables.ts";
import type { WriteSet } from "../../../lib/store/store.ts";
import { TABLE_LOOKUPS } from "../schema/row-mapping.ts";
import { copyRow, type Row, type RowCache } from "./row-cache.ts";

const MAX_CACHED_ROWS = 1000;
const MAX_CACHED_JSON_LENGTH = 10_000;

/**
 * Recent reads of what rarely changes, so that an enqueue or a claim need not fetch them. A stale one fails validation,
 * and is then fetched again.
 */
export class StableRowCache {
  /** The last fetch of the pauses found none. */
  hasNoPauses = false;
  readonly #rowsByTable = new Map<Table, Map<string, Row>>([
    ["jobs", new Map()],
    ["nodes", new Map()],
  ]);

  getRow(table: Table, id: string): Row | undefined {
    const row = this.#rowsByTable.get(table)?.get(id);
    return row && copyRow(row);
  }

  evictWritten({ tables }: WriteSet): void {
    this.hasNoPauses &&= !tables.pauses;
    for (const [table, rows] of this.#rowsByTable) for (const id of tables[table]?.keys() ?? []) rows.delete(id);
  }

  /** Call after a fetch of `fetchedTables` into `cache`. */
  update(cache: RowCache, fetchedTables: ReadonlySet<Table>): void {
    if (fetchedTables.has("pauses"))
      this.hasNoPauses = cache.lookupResults.get(TABLE_LOOKUPS.pauses)?.get("")?.rows.length === 0;
    for (const [table, rows] of this.#rowsByTable) {
      if (!fetchedTables.has(table)) continue;
      const fetchedRows = cache.getRows(table);
      for (const id of fetchedRows.keys()) rows.delete(id);
      for (const row of fetchedRows.values().take(MAX_CACHED_ROWS))
        if (row.record && (table !== "jobs" || isStableJob(row.record as JobRecord))) rows.set(row.id, row);
      for (const id of rows.keys().take(Math.max(0, rows.size - MAX_CACHED_ROWS))) rows.delete(id);
    }
  }
}

/** A job with saved data may change with every run, on any node. */
function isStableJob({ saved, definition }: JobRecord): boolean {
  return (
    saved === undefined && (definition.data?.length ?? 0) + (definition.options?.length ?? 0) <= MAX_CACHED_JSON_LENGTH
  );
}
