// Moves a trigger from the `removed` table back to the active triggers.
import { CitrineError } from "../../common/errors.ts";
import { cloneTrigger, getNextGeneration, setNextFireTime } from "../../model/clone.ts";
import { formatKey } from "../../model/keys.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { computeFirstFireTime, computeNextFireTime, computeStartTime } from "../../time/schedule/occurrences.ts";
import { incrementSourceRevision } from "../apply/source-revision.ts";
import { getOwnPauseReason } from "../blocking/block-checker.ts";
import { computeOverdueSpan, MAX_COUNTED_OCCURRENCES, recordSkippedSpan } from "../history.ts";
import { createTriggerNotFoundError, getCalendar } from "../lookups.ts";
import { loadReferences, resolveHandler } from "./references.ts";

/** A removed trigger continues from now. One with no remaining fire time restarts. */
export function restoreTrigger(changeSet: ChangeSet, id: string): number | undefined {
  const active = changeSet.get("triggers", id);
  if (active) return active.nextFireTime;
  const removed = changeSet.get("removed", id);
  if (!removed) throw createTriggerNotFoundError(id);
  const { definition } = removed;
  const calendar = getCalendar(changeSet, definition);
  const trigger = cloneTrigger(removed);
  trigger.handler = resolveHandler(loadReferences(changeSet, [removed]), id, definition);
  trigger.blockedBy = getOwnPauseReason(trigger);
  const { schedule } = definition;
  const { nextFireTime: stoppedAt, removedAt } = removed;
  // Occurrences that were overdue at the removal are already in history.
  const recordedUntil = stoppedAt !== undefined && stoppedAt <= removedAt ? removedAt : (removed.previousFireTime ?? 0);
  const after = Math.max(changeSet.now - 1, recordedUntil);
  const next = removed.reason === "finished" ? undefined : computeNextFireTime(schedule, trigger, after, calendar);
  const hasEnded = (schedule.endAt ?? changeSet.now) < changeSet.now;
  if (schedule.repeat !== undefined && stoppedAt !== undefined && !hasEnded) {
    // The remaining repeats follow the misfire rule.
    setNextFireTime(trigger, stoppedAt);
    trigger.delayReason = "removed";
  } else if (next !== undefined) {
    setNextFireTime(trigger, next);
    const first = computeNextFireTime(schedule, trigger, removedAt, calendar);
    const missed = computeOverdueSpan(changeSet, { ...removed, nextFireTime: first }, MAX_COUNTED_OCCURRENCES, after);
    recordSkippedSpan(changeSet, trigger, missed, "removed", "It was removed at the time.");
  } else {
    trigger.startTime = computeStartTime(schedule, changeSet.now);
    trigger.repeat = undefined;
    trigger.generation = getNextGeneration(removed);
    setNextFireTime(trigger, hasEnded ? undefined : computeFirstFireTime(schedule, trigger, calendar));
    if (trigger.nextFireTime === undefined) {
      throw new CitrineError(
        "NEVER_FIRES",
        `Trigger ${formatKey(id)} has no remaining fire time. Declare it with a new schedule instead.`,
      );
    }
  }
  changeSet.delete("removed", id);
  incrementSourceRevision(changeSet, trigger.source);
  changeSet.put("triggers", trigger);
  changeSet.addEvent({ event: "scheduled", trigger: id, job: definition.job });
  return trigger.nextFireTime;
}
