// Pauses are layered: a trigger runs only if neither it, its job, nor a group that covers either is paused.

import { pluralize } from "../../common/format.ts";
import type { BlockReason } from "../../model/block-reason.ts";
import { cloneTrigger } from "../../model/clone.ts";
import type { Resumed } from "../../model/info.ts";
import { formatKey, type GroupMatcher, matchesGroup } from "../../model/keys.ts";
import type { PauseRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";
import { describeMisfire } from "../../time/schedule/misfire.ts";
import type { TransitionConfig } from "../config.ts";
import { computeOverdueSpan, MAX_COUNTED_OCCURRENCES } from "../history.ts";
import { getJob, requireActiveTrigger, requireJob } from "../lookups.ts";
import { requestUnblock } from "./block.ts";
import { BlockChecker, getOwnPauseReason, toPauseId } from "./block-checker.ts";

export function pauseTrigger(changeSet: ChangeSet, id: string): void {
  const trigger = cloneTrigger(requireActiveTrigger(changeSet, id));
  if (trigger.paused) return;
  trigger.paused = true;
  trigger.blockedBy = getOwnPauseReason(trigger);
  changeSet.put("triggers", trigger);
  changeSet.addEvent({ event: "paused", trigger: id, job: trigger.definition.job });
}

export function resumeTrigger(changeSet: ChangeSet, id: string, config: TransitionConfig): Resumed {
  const trigger = cloneTrigger(requireActiveTrigger(changeSet, id));
  const wasPaused = trigger.paused;
  const missed = wasPaused ? (computeOverdueSpan(changeSet, trigger, MAX_COUNTED_OCCURRENCES)?.count ?? 0) : 0;
  if (wasPaused) {
    trigger.paused = trigger.blockedBy = undefined;
    if (missed > 0) trigger.delayReason = "paused";
    changeSet.put("triggers", trigger);
    // The trigger's pending retries are blocked for the same reason.
    if (changeSet.find("firesByTrigger", id, 1).length > 0)
      requestUnblock(changeSet, { kind: "trigger-paused", key: id });
    changeSet.addEvent({ event: "resumed", trigger: id, job: trigger.definition.job });
  }
  const inherited = new BlockChecker(changeSet).getInheritedPauseReason(id, getJob(changeSet, trigger.definition));
  if (inherited)
    return { resumed: false, missed, message: `It stays paused, because ${describePause(changeSet, inherited)}.` };
  if (missed === 0) return { resumed: true, missed, message: wasPaused ? "It missed nothing." : "It was not paused." };
  const consequence =
    changeSet.now - (trigger.dueAt as number) > config.misfireThreshold
      ? describeMisfire(trigger.definition.schedule)
      : `That is within the misfire threshold, so ${missed === 1 ? "it runs" : "they run"} now.`;
  return {
    resumed: true,
    missed,
    message: `It missed ${pluralize(missed, "occurrence")}. ${consequence}`,
  };
}

/** Describes a reason of kind `job-paused` or `group-paused`. */
export function describePause(view: RecordView, reason: BlockReason): string {
  if (reason.kind === "job-paused") return `its job ${formatKey(reason.key)} is paused`;
  const pause = view.get("pauses", reason.key) as PauseRecord;
  const kind = pause.of === "jobs" ? "job" : "trigger";
  if (typeof pause.groups === "string") return `the ${kind} group "${pause.groups}" is paused`;
  const everything = Object.keys(pause.groups).length === 0;
  return everything ? "everything is paused" : `the ${kind} groups matching ${JSON.stringify(pause.groups)} are paused`;
}

export function setJobPaused(changeSet: ChangeSet, id: string, paused: boolean): void {
  const job = requireJob(changeSet, id);
  if (Boolean(job.paused) === paused) return;
  changeSet.put("jobs", { ...job, paused: paused || undefined });
  if (!paused) requestUnblock(changeSet, { kind: "job-paused", key: id });
  changeSet.addEvent({ event: paused ? "jobPaused" : "jobResumed", job: id });
}

export function pauseGroups(changeSet: ChangeSet, of: PauseRecord["of"], groups: GroupMatcher): void {
  const pause = { id: toPauseId(of, groups), of, groups };
  if (changeSet.get("pauses", pause.id)) return;
  changeSet.put("pauses", pause);
  changeSet.addEvent({ event: "groupsPaused", pause });
}

/** Deletes the pause created with this matcher, and the pauses of single groups that it matches. */
export function resumeGroups(changeSet: ChangeSet, of: PauseRecord["of"], groups: GroupMatcher): boolean {
  const isMatched = (pause: PauseRecord): boolean =>
    pause.of === of && typeof pause.groups === "string" && matchesGroup(groups, pause.groups);
  const pauses = changeSet.getAll("pauses").filter((pause) => pause.id === toPauseId(of, groups) || isMatched(pause));
  for (const pause of pauses) deletePause(changeSet, pause);
  return pauses.length > 0;
}

export function resumeAll(changeSet: ChangeSet): void {
  for (const pause of changeSet.getAll("pauses")) deletePause(changeSet, pause);
}

function deletePause(changeSet: ChangeSet, pause: PauseRecord): void {
  changeSet.delete("pauses", pause.id);
  requestUnblock(changeSet, { kind: "group-paused", key: pause.id });
  changeSet.addEvent({ event: "groupsResumed", pause });
}
