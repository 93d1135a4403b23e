// The operator's commands on fires: selecting them by id or by filter, cancelling and deleting.

import type { FinishedFireRecord, FireRecord, FireState } from "../../model/records.ts";
import { getFireState } from "../../model/to-info.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";
import { deleteOrphanedJobs } from "../jobs/delete.ts";
import { findFire, getFireTable, getFireTables } from "../lookups.ts";
import { deleteWorkflowRecords } from "../workflows/dependencies.ts";
import { abortFires } from "./abort.ts";
import { cancelFutureAttempts, cancelPendingFire } from "./cancel.ts";

export type FireSelection =
  { readonly ids: readonly string[] } | { readonly job: string | undefined; readonly states: readonly FireState[] };

type AnyFire = FireRecord | FinishedFireRecord;

const JOB_INDEXES = { pending: "pendingByJob", running: "runningByJob", failed: "failedFiresByJob" } as const;

export function selectFires(view: RecordView, selection: FireSelection): AnyFire[] {
  if ("ids" in selection) return [...new Set(selection.ids)].flatMap((id) => findFire(view, id) ?? []);
  const { job, states } = selection;
  return states.flatMap((state): AnyFire[] => {
    if (job !== undefined && state !== "succeeded" && state !== "cancelled") return view.find(JOB_INDEXES[state], job);
    return view
      .getAll(getFireTable(state))
      .filter((fire) => getFireState(fire) === state && (job === undefined || fire.job === job));
  });
}

/** Cancels pending fires and aborts running ones. Returns their count. */
export function cancelFires(changeSet: ChangeSet, selection: FireSelection): number {
  const fires = selectFires(changeSet, selection).filter((fire): fire is FireRecord => !("state" in fire));
  for (const fire of fires)
    if (fire.node === undefined) cancelFutureAttempts(changeSet, fire, "It was cancelled on request.");
  abortFires(changeSet, fires, "interrupted");
  deleteOrphanedJobs(
    changeSet,
    fires.map(({ job }) => job),
  );
  return fires.length;
}

/** Deletes fires that are not running. Returns their count. */
export function deleteFires(changeSet: ChangeSet, selection: FireSelection): number {
  const fires = selectFires(changeSet, selection).filter((fire) => getFireState(fire) !== "running");
  for (const { id } of fires) {
    const pending = changeSet.get("fires", id);
    if (pending) cancelPendingFire(changeSet, pending, "removed", "It was deleted on request.");
    const finished = findFire(changeSet, id);
    for (const table of finished ? getFireTables(changeSet, finished) : []) changeSet.delete(table, id);
  }
  deleteWorkflowRecords(changeSet, fires);
  deleteOrphanedJobs(
    changeSet,
    fires.map(({ job }) => job),
  );
  return fires.length;
}
