// Exports a store of any kind as a state file, and imports a state file into one.
import { isDeepStrictEqual } from "node:util";
import { CitrineError } from "../../lib/common/errors.ts";
import type { HistoryRecord, RunCountsRecord } from "../../lib/model/records.ts";
import { DETACHED_NODE } from "../../lib/model/records.ts";
import { type Records, TABLES, type Table } from "../../lib/model/tables.ts";
import { ChangeSet } from "../../lib/store/change-set.ts";
import { countRuns, createRunCounts } from "../../lib/store/run-counts.ts";
import type { JobStore, RecordView, StoreCounts } from "../../lib/store/store.ts";
import { incrementSourceRevision } from "../../lib/transitions/apply/source-revision.ts";
import { MONITORING_KIND_PREFIX } from "../../lib/transitions/monitoring/event-log.ts";
import { systemDisk } from "../file/io/disk.ts";
import { CorruptionError, toReadError } from "../file/io/errors.ts";
import { collectTables, createNewStoreHeader, type State } from "../file/snapshot/state.ts";
import { readDecompressed, readStateFile } from "../file/snapshot/xml/read.ts";
import { serializeState } from "../file/snapshot/xml/write.ts";
import { isHostCommand } from "../file/version-1.ts";
import { toHostCommandMessage } from "../migration/version-1.ts";

const HISTORY_PAGE_SIZE = 20_000;
/** Nodes, receipts and source revisions belong to their store, run counts are added to the store's own, and it counts the failures in history itself. */
const IMPORTED_TABLES = TABLES.filter(
  (table) => !["nodes", "receipts", "sources", "runCounts", "failureCounts"].includes(table),
);

/** Yields an open store as a `state.xml`, which can be imported, or opened in an otherwise empty directory. */
export async function* exportState(store: JobStore): AsyncGenerator<Buffer> {
  // The store contract provides `runCounts` only through `list`.
  const records = await store.read((view) =>
    collectTables((table) => (table === "runCounts" ? [] : view.getAll(table))),
  );
  const tables = { ...records, runCounts: await store.list("runCounts") };
  const pages: HistoryRecord[][] = [];
  for (let page = await store.listHistory({ limit: HISTORY_PAGE_SIZE }); page.length > 0;) {
    pages.push(page);
    page = await store.listHistory({ limit: HISTORY_PAGE_SIZE, before: page.at(-1)?.sequence });
  }
  yield* serializeState({ header: createNewStoreHeader(), tables, history: pages.flat().reverse() });
}

/** Whether a plain or gzipped file begins like a Citrine state file. It may still be corrupt. */
export async function isStateFile(path: string): Promise<boolean> {
  try {
    for await (const chunk of readDecompressed(systemDisk, path)) {
      return /<state\s[^<>]*\scommit=/.test(chunk.toString());
    }
  } catch (error) {
    if (!(error instanceof CorruptionError)) throw toReadError(path, error);
  }
  return false;
}

function upgradeHostCommands(tables: State["tables"]): State["tables"] {
  return {
    ...tables,
    triggers: tables.triggers.filter((trigger) => !isHostCommand(trigger)),
    fires: tables.fires.filter((fire) => !isHostCommand(fire)),
    outbox: [...tables.triggers, ...tables.fires].filter(isHostCommand).map(toHostCommandMessage),
  };
}

/** Reads a state file or an archive. Rejects with STORE_DAMAGED if its checksum does not match. */
export async function readState(path: string): Promise<State> {
  const tables = collectTables(() => []);
  const history: HistoryRecord[] = [];
  try {
    const header = await readStateFile(systemDisk, path, {
      onRecord: (table, record) => (tables[table] as (typeof record)[]).push(record),
      onHistoryEntry: (entry) => history.push(entry),
    });
    return { header, tables: header.version === 1 ? upgradeHostCommands(tables) : tables, history };
  } catch (cause) {
    if (!(cause instanceof CorruptionError)) throw toReadError(path, cause);
    const remedy = "To recover its records, move it to an empty directory as state.xml and run `citrine repair` there.";
    throw new CitrineError("STORE_DAMAGED", `${cause.message}. ${remedy}`, { cause });
  }
}

/** Drops undefined fields, which equal absent ones. */
const normalizeRecord = (record: unknown): unknown => JSON.parse(JSON.stringify(record));

/** Active and removed triggers share one key space. */
function findExistingRecord(view: RecordView, table: Table, id: string): Records[Table] | undefined {
  const isTrigger = table === "triggers" || table === "removed";
  return isTrigger ? (view.get("triggers", id) ?? view.get("removed", id)) : view.get(table, id);
}

function importRecord(changeSet: ChangeSet, view: RecordView, table: Table, record: Records[Table]): void {
  if (table === "extensionRecords" && record.id.startsWith(MONITORING_KIND_PREFIX)) return;
  const existing = findExistingRecord(view, table, record.id);
  if (!existing) {
    changeSet.put(table, record);
    if ("source" in record) incrementSourceRevision(changeSet, record.source);
  } else if (!isDeepStrictEqual(normalizeRecord(existing), normalizeRecord(record))) {
    throw new CitrineError(
      "ALREADY_EXISTS",
      `The store already has a different "${record.id}" in its ${table === "removed" ? "triggers" : table}. Import into an empty store, or remove and forget the existing one first. Nothing was imported.`,
    );
  }
}

/** The store counts `history` as it is appended, so this adds only the runs whose entries had been trimmed. */
function addTrimmedRuns(
  stored: readonly RunCountsRecord[],
  imported: readonly RunCountsRecord[],
  history: readonly HistoryRecord[],
): RunCountsRecord[] {
  const storedById = new Map(stored.map((counts) => [counts.id, counts]));
  const retainedById = new Map(countRuns(history).map((counts) => [counts.id, counts]));
  return imported.map((counts) => {
    const { id } = counts;
    return createRunCounts(
      id,
      (field) => (storedById.get(id)?.[field] ?? 0) + Math.max(0, counts[field] - (retainedById.get(id)?.[field] ?? 0)),
    );
  });
}

/**
 * Adds a state to an open store in one transaction, and returns the state's record counts. Skips records that the store
 * already has, and rejects the whole import if an id is in use for a different record.
 */
export async function importState(store: JobStore, { tables, history }: State): Promise<StoreCounts> {
  const runningFires = tables.fires.filter((fire) => fire.node !== undefined && fire.node !== DETACHED_NODE);
  const entries = history.filter((entry) => entry !== undefined);
  const runCounts = addTrimmedRuns(await store.list("runCounts"), tables.runCounts, entries);
  await store.transact((view) => {
    const changeSet = new ChangeSet(view);
    for (const table of IMPORTED_TABLES) {
      for (const record of tables[table]) importRecord(changeSet, view, table, record);
    }
    // A cluster recovers running fires when their node's lease expires, so each needs a node with an expired lease.
    for (const id of store.capabilities.leases ? new Set(runningFires.map((fire) => fire.node as string)) : []) {
      if (changeSet.writes && !view.get("nodes", id)) {
        changeSet.put("nodes", { id, host: "imported", pid: 0, handlers: [], startedAt: view.now, leaseUntil: 0 });
      }
    }
    const isAlreadyImported = !changeSet.writes && IMPORTED_TABLES.some((table) => tables[table].length > 0);
    if (!isAlreadyImported) {
      for (const counts of runCounts) changeSet.put("runCounts", counts);
      for (const entry of entries) changeSet.appendHistory({ ...entry, sequence: 0 });
    }
    return { writes: changeSet.writes, result: undefined };
  });
  return {
    jobs: tables.jobs.length,
    active: tables.triggers.length,
    removed: tables.removed.length,
    running: runningFires.length,
    pending: tables.fires.length - runningFires.length,
    calendars: tables.calendars.length,
  };
}
