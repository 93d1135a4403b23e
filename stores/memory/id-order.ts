import { forEachYielding } from "../../lib/common/iteration.ts";
import { compareIds } from "../../lib/model/tables.ts";
import { SortedList } from "./sorted-list.ts";

const PAGE_SIZE = 500;

/** A table's ids in order, so that each further page costs only its own length. */
export class IdOrder {
  /** Resolves once it has the ids that the table had when this was created. */
  readonly ready: Promise<void>;
  readonly #ids = new SortedList(compareIds);

  constructor(records: ReadonlyMap<string, unknown>) {
    this.ready = forEachYielding(records.keys(), (id) => void this.#ids.add(id));
  }

  replace(before: { id: string } | undefined, after: { id: string } | undefined): void {
    if (after && !before) this.#ids.add(after.id);
    else if (before && !after) this.#ids.delete(before.id);
  }

  /** The table may change between one id and the next. */
  *iterateAfter(id: string): Iterable<string> {
    for (
      let ids = this.#ids.takeAfter(id, PAGE_SIZE);
      ids.length > 0;
      ids = this.#ids.takeAfter(ids.at(-1) as string, PAGE_SIZE)
    ) {
      yield* ids;
    }
  }
}
