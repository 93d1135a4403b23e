import { CitrineError } from "../../common/errors.ts";
import { computeDefinitionDigest } from "../../model/input/definition-diff.ts";
import { formatKey } from "../../model/keys.ts";
import type { RemovedRecord } from "../../model/records.ts";
import type { Table } from "../../model/tables.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { getJobRetentionKey } from "../../store/retention.ts";
import { incrementSourceRevision } from "../apply/source-revision.ts";
import { resumeAll } from "../blocking/pause.ts";
import type { TransitionConfig } from "../config.ts";
import { cancelFutureAttempts } from "../fires/cancel.ts";
import {
  computeOverdueSpan,
  createSingleSpan,
  MAX_COUNTED_OCCURRENCES_IN_BATCH,
  recordSkippedSpan,
} from "../history.ts";
import { deleteJob, deleteOrphanedJobs } from "../jobs/delete.ts";
import { computeExpiryTime, moveToRemoved, toRemovedRecord } from "./save.ts";

const PURGE_DEFERRAL_MS = 3_600_000;

/** Returns how many of `ids` had an active trigger or a fire that was not yet cancelled. */
export function unscheduleTriggers(
  changeSet: ChangeSet,
  ids: readonly string[],
  reason: "unscheduled" | "dropped",
  config: TransitionConfig,
): number {
  const jobIds: (string | undefined)[] = [];
  const unscheduledIds = ids.filter((id) => {
    const active = changeSet.get("triggers", id);
    const removed = active ? undefined : changeSet.get("removed", id);
    const fires = changeSet.find("firesByTrigger", id);
    // A dropped trigger may be declared again, as in a rolling deploy, so its fires continue unless it was paused.
    if (reason === "unscheduled" || active?.paused)
      for (const fire of fires) cancelFutureAttempts(changeSet, fire, "Its trigger was removed.");
    jobIds.push(active?.definition.job ?? fires[0]?.job);
    incrementSourceRevision(changeSet, (active ?? removed)?.source);
    if (active) {
      // An unnamed trigger has no tombstone, so history records its next occurrence.
      const next = active.definition.unnamed && active.nextFireTime;
      const missed =
        computeOverdueSpan(changeSet, active, MAX_COUNTED_OCCURRENCES_IN_BATCH) ??
        (next ? createSingleSpan(next) : undefined);
      recordSkippedSpan(
        changeSet,
        active,
        missed,
        active.paused ? "paused" : "removed",
        "It was removed before it ran.",
      );
      moveToRemoved(changeSet, active, reason, config);
    } else if (removed && removed.reason !== reason && removed.reason !== "dropped") {
      changeSet.put("removed", toRemovedRecord(removed, reason, changeSet.now, config));
    }
    return active !== undefined || fires.some((fire) => !fire.cancelled);
  });
  deleteOrphanedJobs(changeSet, jobIds);
  return unscheduledIds.length;
}

export function removeJobs(changeSet: ChangeSet, ids: readonly string[], config: TransitionConfig): number {
  const existingIds = ids.filter((id) => changeSet.get("jobs", id));
  for (const id of existingIds) deleteJob(changeSet, id);
  const triggerIds = existingIds.flatMap((id) => changeSet.find("triggersByJob", id).map((trigger) => trigger.id));
  unscheduleTriggers(changeSet, triggerIds, "unscheduled", config);
  for (const id of existingIds) {
    for (const fire of [...changeSet.find("runningByJob", id), ...changeSet.find("pendingByJob", id)]) {
      cancelFutureAttempts(changeSet, fire, "Its job was removed.");
    }
  }
  return existingIds.length;
}

export function forgetTrigger(changeSet: ChangeSet, id: string): boolean {
  const removed = changeSet.get("removed", id);
  if (!removed) {
    const marker = changeSet.get("finishedTriggers", id);
    if (marker) changeSet.delete("finishedTriggers", id);
    return marker !== undefined;
  }
  const createInUseError = (cause: string): CitrineError =>
    new CitrineError("IN_USE", `Trigger ${formatKey(id)} ${cause}.`);
  if (removed.source !== undefined) {
    throw createInUseError(
      `is still declared by "${removed.source}", which would run it again. Remove it from that source first`,
    );
  }
  if (hasFires(changeSet, id)) throw createInUseError("has an unfinished fire. Forget it when that has ended");
  purgeTrigger(changeSet, id);
  return true;
}

/** Deletes expired tombstones. That of a finished trigger leaves a small marker, so that redeclaring it does not run it. */
export function compactTombstones(
  changeSet: ChangeSet,
  tombstones: readonly RemovedRecord[],
  config: TransitionConfig,
): void {
  for (const tombstone of tombstones) {
    const { id, definition, reason } = tombstone;
    // A tombstone has the generation that keeps a successor's fire ids unique, so it must outlive its fires.
    if (hasFires(changeSet, id)) {
      changeSet.put("removed", { ...tombstone, purgeAt: changeSet.now + PURGE_DEFERRAL_MS });
      continue;
    }
    purgeTrigger(changeSet, id);
    if (reason !== "finished") continue;
    const { at, endAt } = definition.schedule;
    const lastTime = at ?? endAt;
    // A schedule whose last time has passed cannot run again, but the clock may be wrongly ahead. The marker therefore
    // counts its retention from now, so that no single jump expires both it and the tombstone.
    const purgeAt = lastTime === undefined ? undefined : computeExpiryTime(Math.max(lastTime, changeSet.now), config);
    changeSet.put("finishedTriggers", { id, digest: computeDefinitionDigest(definition), purgeAt });
  }
}

const hasFires = (changeSet: ChangeSet, id: string): boolean => changeSet.find("firesByTrigger", id, 1).length > 0;

function purgeTrigger(changeSet: ChangeSet, id: string): void {
  changeSet.delete("removed", id);
  changeSet.deleteHistory(id);
}

export function clearSchedule(changeSet: ChangeSet, config: TransitionConfig): void {
  const listIds = (table: Table): string[] => changeSet.getAll(table).map(({ id }) => id);
  removeJobs(changeSet, listIds("jobs"), config);
  unscheduleTriggers(changeSet, [...listIds("triggers"), ...listIds("removed")], "dropped", config);
  for (const fire of changeSet.getAll("fires")) cancelFutureAttempts(changeSet, fire, "The schedule was cleared.");
  compactTombstones(
    changeSet,
    changeSet.getAll("removed").map((tombstone) => ({ ...tombstone, droppedFrom: undefined })),
    config,
  );
  for (const id of listIds("removedJobs")) changeSet.deleteHistory(getJobRetentionKey(id));
  for (const table of ["calendars", "removedJobs", "finishedTriggers", "fireKeys", "joins", "monitors"] as const) {
    for (const id of listIds(table)) changeSet.delete(table, id);
  }
  resumeAll(changeSet);
  changeSet.addEvent({ event: "cleared" });
}
