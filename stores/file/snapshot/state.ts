import { randomUUID } from "node:crypto";
import type { HistoryRecord } from "../../../lib/model/records.ts";
import { type Records, TABLES, type Table } from "../../../lib/model/tables.ts";
import type { Tables } from "../../memory/tables.ts";
import { FORMAT_VERSION } from "../io/format-version.ts";
import type { JournalPosition } from "../journal/frame.ts";
import type { StoreMetadata } from "../journal/reader.ts";

/** The attributes of `<state>`. */
export interface StateHeader extends JournalPosition, StoreMetadata {
  /** The format version of the file. Records in memory always have the current version. */
  readonly version: number;
  readonly savedAt?: number;
  /** Written by `close`, so no later commit exists. */
  readonly closed?: true;
  /** The history and the completed fires are only in the archives and the journal. */
  readonly historyOmitted?: true;
  /** The highest sequence assigned to a history entry. */
  readonly historySequence?: number;
}

/** The whole content of a store. Records are immutable, so arrays of them are a consistent snapshot. */
export interface State {
  readonly header: StateHeader;
  readonly tables: { readonly [T in Table]: readonly Records[T][] };
  /** Oldest first, with undefined for deleted entries. */
  readonly history: readonly (HistoryRecord | undefined)[];
}

export function collectTables(getRecords: <T extends Table>(table: T) => Records[T][]): State["tables"] {
  return Object.fromEntries(TABLES.map((table) => [table, getRecords(table)])) as unknown as State["tables"];
}

export function captureState(tables: Tables, header: StateHeader): State {
  return {
    header: { ...header, historySequence: tables.history.lastSequence },
    tables: collectTables((table) => tables.getAll(table)),
    history: tables.history.getRange(),
  };
}

/** For a file that starts a new store. Its sequence is 1, because sequence 0 means that a store is empty. */
export function createNewStoreHeader(): StateHeader {
  const position = { sequence: 1, lastChecksum: 0 };
  return { version: FORMAT_VERSION, storeId: randomUUID(), ...position, savedAt: Date.now(), closed: true };
}
