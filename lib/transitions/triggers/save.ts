// Stores a trigger's progress, and moves it to the `removed` table when it ends.

import { cloneTrigger } from "../../model/clone.ts";
import type { RemovalReason, RemovedRecord, TriggerRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { isEndless } from "../../time/schedule/occurrences.ts";
import { requestUnblock } from "../blocking/block.ts";
import type { TransitionConfig } from "../config.ts";

/** An endless trigger with no next fire time stays active, because its calendar may change. */
export function saveOrFinishTrigger(changeSet: ChangeSet, trigger: TriggerRecord, config: TransitionConfig): void {
  const { schedule, calendar } = trigger.definition;
  if (trigger.nextFireTime !== undefined || (calendar !== undefined && isEndless(schedule))) {
    changeSet.put("triggers", trigger);
  } else moveToRemoved(changeSet, trigger, "finished", config);
}

export function moveToRemoved(
  changeSet: ChangeSet,
  trigger: TriggerRecord,
  reason: RemovalReason,
  config: TransitionConfig,
): void {
  changeSet.delete("triggers", trigger.id);
  // The trigger can no longer be resumed, so its pending retries are unblocked.
  if (trigger.paused) requestUnblock(changeSet, { kind: "trigger-paused", key: trigger.id });
  if (!trigger.definition.unnamed) changeSet.put("removed", toRemovedRecord(trigger, reason, changeSet.now, config));
  const event = reason === "finished" ? "finished" : "unscheduled";
  changeSet.addEvent({ event, trigger: trigger.id, job: trigger.definition.job });
}

export function toRemovedRecord(
  trigger: TriggerRecord,
  reason: RemovalReason,
  removedAt: number,
  config: TransitionConfig,
): RemovedRecord {
  const { at } = trigger.definition.schedule;
  const source = reason === "dropped" ? undefined : trigger.source;
  // A finished `at` is retained until redeclaring it would no longer run it.
  const expiresAt = reason === "finished" && at !== undefined ? computeExpiryTime(at, config) : removedAt;
  const purgeAt = source === undefined ? Math.max(expiresAt, removedAt + config.keepRemoved) : undefined;
  const droppedFrom =
    reason !== "dropped"
      ? undefined
      : "reason" in trigger
        ? (trigger.reason as "finished" | "unscheduled")
        : ("active" as const);
  const record = cloneTrigger(trigger);
  record.source = source;
  record.dueAt = record.blockedBy = record.delayReason = record.skippedRange = undefined;
  return Object.assign(record, { reason, removedAt, purgeAt, droppedFrom });
}

/** From this time on, an `at` that is newly scheduled does not run. */
export function computeExpiryTime(at: number, { keepRemoved, misfireThreshold }: TransitionConfig): number {
  return at + Math.max(keepRemoved, misfireThreshold + 1);
}
