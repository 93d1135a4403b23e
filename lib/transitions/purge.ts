// Deletes records whose retention has ended.
import type { FinishedFireRecord, RemovedJobRecord } from "../model/records.ts";
import type { TimeIndexedTable } from "../model/tables.ts";
import type { ChangeSet } from "../store/change-set.ts";
import { estimateFireBytes, FIRE_OVERHEAD_BYTES, MAX_COMPLETED_FIRE_BYTES } from "../store/retention.ts";
import type { StoreView } from "../store/store.ts";
import type { TransitionConfig } from "./config.ts";
import { purgeJobRecords } from "./jobs/delete.ts";
import { findFire } from "./lookups.ts";
import { compactTombstones } from "./triggers/remove.ts";
import { deleteWorkflowRecords } from "./workflows/dependencies.ts";

export type PurgedTable = Exclude<TimeIndexedTable, "unblockRequests" | "monitors">;

export const PURGED_TABLES: readonly PurgedTable[] = [
  "removed",
  "removedJobs",
  "finishedTriggers",
  "failedFires",
  "completedFires",
  "cancelledDependants",
  "fireKeys",
  "rateLimits",
  "failureCounts",
];

const PURGE_BATCH_SIZE = 1000;
/** Under a backlog, a worker may complete many batches of fires between two evictions. */
const MAX_EVICTION_BATCH_SIZE = 25_000;

export interface PurgeRequest {
  readonly tables: readonly PurgedTable[];
  readonly until: number;
  /** How many bytes of completed fires to delete before their retention ends. */
  readonly bytesToEvict: number;
}

export function purgeRecords(
  changeSet: ChangeSet,
  view: StoreView,
  { tables, until, bytesToEvict }: PurgeRequest,
  config: TransitionConfig,
): { freedBytes: number; hasWrites: boolean } {
  for (const table of tables) purgeExpired(changeSet, view, table, until, config);
  const freedBytes = bytesToEvict > 0 ? evictCompletedFires(changeSet, view, bytesToEvict) : 0;
  return { freedBytes, hasWrites: changeSet.writes !== undefined };
}

/** Deletes one batch of the records whose `purgeAt` is at most `until`. */
function purgeExpired(
  changeSet: ChangeSet,
  view: StoreView,
  table: PurgedTable,
  until: number,
  config: TransitionConfig,
): void {
  if (changeSet.shouldDefer?.(`purge ${table}`)) return;
  if (table === "removed") {
    compactTombstones(changeSet, view.findByTime(table, until, PURGE_BATCH_SIZE), config);
    return;
  }
  const records = view.findByTime(table, until, PURGE_BATCH_SIZE);
  for (const record of records) {
    changeSet.delete(table, record.id);
    if (table === "removedJobs") purgeJobRecords(changeSet, record as RemovedJobRecord);
  }
  if (table === "failedFires" || table === "completedFires" || table === "cancelledDependants") {
    purgeWorkflowRecords(changeSet, records as FinishedFireRecord[]);
  }
}

/** The records of a succeeded fire are already deleted, and a cancelled dependant needs them while it is in any table. */
function purgeWorkflowRecords(changeSet: ChangeSet, purged: readonly FinishedFireRecord[]): void {
  deleteWorkflowRecords(
    changeSet,
    purged.filter(({ id, workflow, state }) => workflow && state !== "succeeded" && !findFire(changeSet, id)),
  );
}

/** Deletes the oldest completed fires, up to one batch or `excessBytes`. Returns the bytes freed. */
function evictCompletedFires(changeSet: ChangeSet, view: StoreView, excessBytes: number): number {
  let freedBytes = 0;
  const urgentCount = Math.ceil((excessBytes - MAX_COMPLETED_FIRE_BYTES) / FIRE_OVERHEAD_BYTES);
  const limit = Math.min(MAX_EVICTION_BATCH_SIZE, Math.max(PURGE_BATCH_SIZE, urgentCount));
  const evicted = view.findByTime("completedFires", Number.MAX_SAFE_INTEGER, limit).filter((fire) => {
    if (freedBytes >= excessBytes) return false;
    freedBytes += estimateFireBytes(fire);
    return true;
  });
  for (const { id } of evicted) changeSet.delete("completedFires", id);
  purgeWorkflowRecords(changeSet, evicted);
  return freedBytes;
}
