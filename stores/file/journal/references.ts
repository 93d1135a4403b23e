// A record's `definition` and `data` can be large, and are usually copies from a record that is already stored. The
// journal then writes a reference: "kept" for the record's previous version, or "@" and the table of the source record.
// A reference is neither an object nor valid JSON, so it cannot be confused with a value.
import type { UnknownFields } from "../../../lib/common/delta.ts";
import type { BaseFireRecord, TriggerRecord } from "../../../lib/model/records.ts";
import type { Records, Table } from "../../../lib/model/tables.ts";
import type { Tables } from "../../memory/tables.ts";

export interface Reference {
  /** The field whose value `token` replaces. */
  readonly field: "definition" | "data";
  readonly token: string;
  readonly sourceTable: Table;
  /** Returns the referenced value, or undefined if the source record does not exist. */
  resolve(tables: Tables, record: Records[Table]): unknown;
}

function referToSameId(field: Reference["field"], sourceTable: Table, token = `@${sourceTable}`): Reference {
  const resolve: Reference["resolve"] = (tables, { id }) =>
    (tables.get(sourceTable, id) as UnknownFields | undefined)?.[field];
  return { field, token, sourceTable, resolve };
}

const referToPrevious = (field: Reference["field"], table: Table): Reference => referToSameId(field, table, "kept");

function referToTriggerData(sourceTable: "triggers" | "removed"): Reference {
  const resolve: Reference["resolve"] = (tables, fire) =>
    (tables.get(sourceTable, (fire as BaseFireRecord).trigger) as TriggerRecord | undefined)?.definition.data;
  return { field: "data", token: `@${sourceTable}`, sourceTable, resolve };
}

const TRIGGER_DATA = [referToTriggerData("triggers"), referToTriggerData("removed")];

/** `completedFires` is never a source, because the journal must be replayable over a snapshot that omits it. */
const REFERENCES: { readonly [T in Table]?: readonly Reference[] } = {
  jobs: [referToPrevious("definition", "jobs"), referToSameId("definition", "removedJobs")],
  removedJobs: [referToSameId("definition", "jobs")],
  triggers: [referToPrevious("definition", "triggers"), referToSameId("definition", "removed")],
  removed: [referToSameId("definition", "triggers"), referToPrevious("definition", "removed")],
  fires: [referToPrevious("data", "fires"), ...TRIGGER_DATA, referToSameId("data", "failedFires")],
  failedFires: [referToSameId("data", "fires"), referToPrevious("data", "failedFires"), ...TRIGGER_DATA],
  cancelledDependants: [referToSameId("data", "fires")],
  completedFires: [referToSameId("data", "fires"), referToSameId("data", "failedFires"), ...TRIGGER_DATA],
};

/** Returns a reference that resolves to the value in `record`. Call it before `record` is written to `tables`. */
export function findReference(tables: Tables, table: Table, record: Records[Table]): Reference | undefined {
  const references = REFERENCES[table];
  if (!references) return undefined;
  for (const reference of references) {
    const value = (record as unknown as UnknownFields)[reference.field];
    if (value === undefined) return undefined;
    if (value === reference.resolve(tables, record)) return reference;
  }
  return undefined;
}

/** Replaces a reference in `fields` with its value. Returns undefined if the source record does not exist. */
export function resolveReference(tables: Tables, table: Table, fields: UnknownFields): Records[Table] | undefined {
  const record = fields as unknown as Records[Table];
  const reference = REFERENCES[table]?.find(({ field, token }) => fields[field] === token);
  if (!reference) return record;
  const value = reference.resolve(tables, record);
  return value === undefined ? undefined : { ...record, [reference.field]: value };
}
