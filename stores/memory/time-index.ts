import { compareIds } from "../../lib/model/tables.ts";
import { SortedList } from "./sorted-list.ts";

interface TimedRecord {
  readonly id: string;
  readonly purgeAt?: number;
  readonly dueAt?: number;
}

/** The records of a table that have a value in `field`, earliest first. */
export class TimeIndex {
  readonly #getTime: (record: TimedRecord) => number | undefined;
  readonly #records: SortedList<TimedRecord>;

  constructor(field: "purgeAt" | "dueAt") {
    const getTime =
      field === "purgeAt" ? (record: TimedRecord) => record.purgeAt : (record: TimedRecord) => record.dueAt;
    this.#getTime = getTime;
    this.#records = new SortedList((a, b) => (getTime(a) as number) - (getTime(b) as number) || compareIds(a.id, b.id));
  }

  get earliest(): number | undefined {
    const { first } = this.#records;
    return first && this.#getTime(first);
  }

  replace(before: TimedRecord | undefined, after: TimedRecord | undefined): void {
    if (before && this.#getTime(before) !== undefined) this.#records.delete(before);
    if (after && this.#getTime(after) !== undefined) this.#records.add(after);
  }

  take(until: number, limit: number): TimedRecord[] {
    return this.#records.take(limit, (record) => (this.#getTime(record) as number) <= until);
  }
}
