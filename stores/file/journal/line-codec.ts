// The lines of a commit frame. Each line is a JSON array: a table name, "history" or "forget", followed by items:
//   string   an id to delete or, after "forget", a retention key whose history is deleted
//   object   a record to store
//   array    a delta from the previous record of the line, as field names and values; null deletes a field
// Deltas and references (references.ts) avoid most of the JSON encoding time.
import { DeltaEncoder, type UnknownFields } from "../../../lib/common/delta.ts";
import type { Table } from "../../../lib/model/tables.ts";
import type { Reference } from "./references.ts";

export type LineType = Table | "history" | "forget";

/** Keeps a line far below the maximum string length, even if each item has data of the maximum size. */
export const MAX_ITEMS_PER_LINE = 64;

export class LineEncoder {
  /** The position of the line in the payload. */
  readonly index: number;
  readonly items: unknown[];
  readonly #deltas = new DeltaEncoder();

  constructor(type: LineType, index: number) {
    this.index = index;
    this.items = [type];
  }

  putRecord(record: UnknownFields, reference: Reference | undefined): void {
    this.items.push(this.#deltas.encode(record, reference));
  }
}

/** Yields lines that store `records`, without references. */
export function* encodeRecordLines(type: Table, records: readonly object[]): Generator<string> {
  let line = new LineEncoder(type, 0);
  for (const record of records) {
    line.putRecord(record as UnknownFields, undefined);
    if (line.items.length <= MAX_ITEMS_PER_LINE) continue;
    yield JSON.stringify(line.items);
    line = new LineEncoder(type, 0);
  }
  if (line.items.length > 1) yield JSON.stringify(line.items);
}
