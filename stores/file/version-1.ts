// Reads format version 1. Records are upgraded as they are loaded, so a migration needs no steps of its own: the
// journal continues in version 2 after its version 1 segments, and the next snapshot replaces state.xml atomically.
import type { FireRecord, HistoryRecord, TriggerRecord } from "../../lib/model/records.ts";
import type { Records, Table } from "../../lib/model/tables.ts";
import { countFailures, countRuns } from "../../lib/store/run-counts.ts";
import type { Tables } from "../memory/tables.ts";
import {
  toHostCommandMessage,
  upgradeHistoryRecord,
  upgradeId,
  upgradeRecord,
  VERSION_1_HOST_COMMAND_HANDLER,
  VERSION_1_TABLES,
  type Version1Record,
  type Version1Table,
} from "../migration/version-1.ts";
import { AttributeMapper, type Attributes, renamed } from "./snapshot/xml/attributes.ts";
import { boolean, instant, internedString } from "./snapshot/xml/codecs.ts";
import { type ElementCodec, toRangeSpec } from "./snapshot/xml/element-codec.ts";
import { ELEMENTS, HISTORY_ELEMENT } from "./snapshot/xml/elements.ts";

/** The sections and tags that version 2 renamed. */
export const VERSION_1_SECTIONS = ["liftedHolds", "notes"];
export const VERSION_1_TAGS: ReadonlyMap<string, Version1Table> = new Map([
  ["gate", "gates"],
  ["note", "notes"],
]);

const RENAMED_ATTRIBUTES = new AttributeMapper<Record<string, unknown>>({
  hold: renamed(internedString, "heldBy"),
  lateFor: internedString,
  passedOver: toRangeSpec("passedOver"),
  ranAhead: toRangeSpec("ranAhead"),
  forgetAt: instant,
  awaited: boolean(),
  subject: internedString,
});

/** `element` decodes the attributes that both versions share. */
function decodeVersion1Element(element: ElementCodec<object>, attributes: Attributes): Version1Record {
  const sharedAttributes: Record<string, string | undefined> = {};
  const renamedAttributes: Record<string, string | undefined> = {};
  for (const name in attributes) {
    (RENAMED_ATTRIBUTES.hasAttribute(name) ? renamedAttributes : sharedAttributes)[name] = attributes[name];
  }
  return RENAMED_ATTRIBUTES.decode(renamedAttributes, element.decode(sharedAttributes));
}

/** Returns the version 2 table and record for an element of a version 1 snapshot. */
export function upgradeElement(table: Version1Table, attributes: Attributes): [Table, Records[Table]] {
  const newTable = VERSION_1_TABLES[table];
  const record =
    table === "gates"
      ? { id: internedString.decode(attributes.id ?? "") }
      : decodeVersion1Element(ELEMENTS[newTable], attributes);
  return [newTable, upgradeRecord(table, record)];
}

export function upgradeHistoryElement(attributes: Attributes): HistoryRecord {
  return upgradeHistoryRecord(decodeVersion1Element(HISTORY_ELEMENT, attributes));
}

export const isVersion1Table = (name: string): name is Version1Table => Object.hasOwn(VERSION_1_TABLES, name);

/** Returns the version 2 line type and item. A line type or item of version 2 is returned unchanged. */
export function upgradeJournalItem(type: string, item: string | Version1Record): [string, string | Version1Record] {
  if (type === "history") return [type, { ...upgradeHistoryRecord(item as Version1Record) }];
  if (!isVersion1Table(type)) return [type, item];
  return [VERSION_1_TABLES[type], typeof item === "string" ? upgradeId(type, item) : { ...upgradeRecord(type, item) }];
}

export function isHostCommand(record: TriggerRecord | FireRecord): boolean {
  return record.handler === VERSION_1_HOST_COMMAND_HANDLER;
}

/** Call after the last version 1 commit, because those commits update host commands as triggers and fires. */
export function moveHostCommandsToOutbox(tables: Tables): void {
  for (const table of ["triggers", "fires"] as const) {
    for (const record of tables.records[table].values()) {
      if (!isHostCommand(record)) continue;
      const message = toHostCommandMessage(record);
      tables.write(table, record.id, undefined);
      tables.write("outbox", message.id, message);
    }
  }
}

/** Call once, after the last version 1 commit. Version 1 stored no counts, so they are derived from the retained history. */
export function completeUpgrade(tables: Tables): void {
  moveHostCommandsToOutbox(tables);
  const history = tables.history.getRange().filter((entry) => entry !== undefined);
  for (const counts of countRuns(history)) tables.write("runCounts", counts.id, counts);
  for (const counts of countFailures(history)) tables.write("failureCounts", counts.id, counts);
}
