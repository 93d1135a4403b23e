import type { JobRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { getJobRetentionKey } from "../../store/retention.ts";
import { incrementSourceRevision } from "../apply/source-revision.ts";
import type { TransitionConfig } from "../config.ts";
import { getDistinct } from "../lookups.ts";
import { deleteJobMonitor } from "../monitoring/monitors.ts";
import { replaceJoins } from "../workflows/joins.ts";

const REFERENCE_INDEXES = ["triggersByJob", "runningByJob", "pendingByJob"] as const;

/** Deletes each of these jobs that is not durable and has no triggers or fires. */
export function deleteOrphanedJobs(changeSet: ChangeSet, ids: readonly (string | undefined)[]): void {
  const jobs = getDistinct(ids);
  const nonDurableIds = jobs.filter((id) => changeSet.get("jobs", id)?.definition.durable === false);
  for (const id of nonDurableIds) {
    if (REFERENCE_INDEXES.every((index) => changeSet.find(index, id, 1).length === 0)) deleteJob(changeSet, id);
  }
}

/** Deletes the history and the joins of a job that has been deleted. */
export function purgeJobRecords(changeSet: ChangeSet, { id, definition }: JobRecord): void {
  changeSet.deleteHistory(getJobRetentionKey(id));
  replaceJoins(changeSet, id, definition.after);
}

/** With `keepRemoved`, the job leaves a tombstone for that long, and its history is deleted with the tombstone. */
export function deleteJob(changeSet: ChangeSet, id: string, { keepRemoved }: Partial<TransitionConfig> = {}): void {
  const job = changeSet.get("jobs", id);
  if (!job) return;
  incrementSourceRevision(changeSet, job.source);
  changeSet.delete("jobs", id);
  deleteJobMonitor(changeSet, job);
  if (keepRemoved === undefined) purgeJobRecords(changeSet, job);
  else changeSet.put("removedJobs", { ...job, source: undefined, purgeAt: changeSet.now + keepRemoved });
  changeSet.addEvent({ event: "jobRemoved", job: id });
}
