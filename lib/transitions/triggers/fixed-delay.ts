// A `fixedDelay` trigger's `startTime` is the end of its last fire plus the delay. While a fire is unfinished the trigger
// keeps an estimated next time, so it stays in its queue and cannot be left waiting for an event that never comes.
import { cloneFire, cloneTrigger, type MutableTrigger, setNextFireTime } from "../../model/clone.ts";
import type { FireRecord, TriggerRecord } from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { RecordView } from "../../store/store.ts";
import { compileExclusions } from "../../time/calendar/exclusions.ts";
import { computeFirstFireTime } from "../../time/schedule/occurrences.ts";
import { getOwnPauseReason } from "../blocking/block-checker.ts";
import type { TransitionConfig } from "../config.ts";
import { getCalendar } from "../lookups.ts";
import { saveOrFinishTrigger } from "./save.ts";

/** Bounds how often a trigger with a short delay is rewritten during a long run. */
const MIN_RECHECK_INTERVAL_MS = 60_000;

/** Returns the trigger's unfinished fires, except those of `fireNow`, which do not affect its delay. */
export function findScheduledFires(view: Pick<RecordView, "find">, id: string): FireRecord[] {
  return view.find("firesByTrigger", id).filter((fire) => fire.cause === undefined);
}

function cloneWithStartTime(changeSet: ChangeSet, stored: TriggerRecord, startTime: number): MutableTrigger {
  const { definition } = stored;
  const trigger = cloneTrigger(stored, { startTime, delayReason: undefined });
  setNextFireTime(trigger, computeFirstFireTime(definition.schedule, trigger, getCalendar(changeSet, definition)));
  return trigger;
}

/** Starts the delay of trigger `id`, whose fire has just finished. */
export function restartDelay(changeSet: ChangeSet, id: string): void {
  const active = changeSet.get("triggers", id);
  const removed = active ? undefined : changeSet.get("removed", id);
  const stored = active ?? removed;
  const delayMs = stored?.definition.schedule.fixedDelay;
  if (stored?.nextFireTime === undefined || delayMs === undefined) return;
  // A redefinition during the run may have set a later start.
  const startTime = Math.max(changeSet.now + delayMs, stored.definition.schedule.startAt ?? -Infinity);
  const trigger = cloneWithStartTime(changeSet, stored, startTime);
  // With no remaining fire time it is due at once, and `deferUntilDelayEnds` finishes it.
  if (trigger.nextFireTime === undefined) trigger.nextFireTime = trigger.dueAt = changeSet.now;
  if (removed) changeSet.put("removed", { ...removed, startTime, nextFireTime: trigger.nextFireTime });
  else changeSet.put("triggers", Object.assign(trigger, { blockedBy: getOwnPauseReason(trigger) }));
}

/** Returns false if a `fixedDelay` trigger that a claim found due may fire now. Otherwise stores its next time. */
export function deferUntilDelayEnds(changeSet: ChangeSet, stored: TriggerRecord, config: TransitionConfig): boolean {
  const { now } = changeSet;
  const { schedule } = stored.definition;
  // Its fire may have finished earlier in this transaction.
  if ((stored.dueAt as number) > now) return true;
  const unfinishedFires = findScheduledFires(changeSet, stored.id);
  // A fire lacks the flag if it started under another schedule, or was retried on request.
  for (const fire of unfinishedFires)
    if (!fire.delaysTrigger) changeSet.put("fires", cloneFire(fire, { delaysTrigger: true }));
  let startTime = stored.startTime;
  if (unfinishedFires.length > 0) {
    const recheckAt = Math.min(now + MIN_RECHECK_INTERVAL_MS, (schedule.endAt ?? Infinity) - 1);
    startTime = Math.max(now + (schedule.fixedDelay as number), recheckAt);
  } else if (startTime <= now) {
    const calendar = getCalendar(changeSet, stored.definition);
    const isLate = now - (stored.dueAt as number) > config.misfireThreshold;
    // A late run must not start in excluded time.
    if (!isLate || !calendar || !compileExclusions(calendar, schedule.timeZone).getInterval(now).excluded) return false;
    startTime = now;
  }
  saveOrFinishTrigger(changeSet, cloneWithStartTime(changeSet, stored, startTime), config);
  return true;
}
