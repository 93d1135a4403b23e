import type { FireRecord } from "../../../lib/model/records.ts";
import type { TableWrites } from "../queries/write-plan.ts";
import type { AnyRecord } from "../schema/row-mapping.ts";
import { copyRow, type Row } from "./row-cache.ts";

/**
 * The running fires of this node, as it has written them, so that completing them needs no fetch. If another node has
 * changed one since, validation fails as it does for any stale read.
 */
export class RunningFireCache {
  readonly #rows = new Map<string, Row>();
  readonly #isOwnFire: (record: AnyRecord) => boolean;

  constructor(node: string | undefined) {
    this.#isOwnFire = (record) => node !== undefined && (record as FireRecord).node === node;
  }

  getRow(id: string): Row | undefined {
    const row = this.#rows.get(id);
    return row && copyRow(row);
  }

  evict(id: string): void {
    this.#rows.delete(id);
  }

  /** Whether `applyCommit` needs the rows that `writes` creates. */
  isAffectedBy({ table, updates, inserts, moves }: TableWrites): boolean {
    const isOwnFire = this.#isOwnFire;
    return (
      table === "fires" &&
      (updates.some(({ after }) => isOwnFire(after)) || inserts.some(isOwnFire) || moves.some(isOwnFire))
    );
  }

  /** `writtenRows` are the rows of `fires` that the committed `writes` inserted or updated. */
  applyCommit(writes: readonly TableWrites[], writtenRows: readonly Row[]): void {
    for (const { table, deletes, updates } of writes) {
      if (table !== "fires") continue;
      for (const { id } of deletes) this.evict(id);
      for (const { before } of updates) if (this.#isOwnFire(before.record as AnyRecord)) this.evict(before.id);
    }
    for (const row of writtenRows) if (this.#isOwnFire(row.record as AnyRecord)) this.#rows.set(row.id, row);
  }
}
