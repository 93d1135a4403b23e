import { CitrineError } from "../../common/errors.ts";
import { cloneTrigger, setNextFireTime } from "../../model/clone.ts";
import type { ParsedJob, ParsedTrigger } from "../../model/input/definitions.ts";
import { formatKey, type GroupMatcher } from "../../model/keys.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { Calendar } from "../../time/calendar/calendar.ts";
import { getOwnPauseReason } from "../blocking/block-checker.ts";
import { pauseGroups } from "../blocking/pause.ts";
import { declareJobs } from "../jobs/declare.ts";
import { getJob } from "../lookups.ts";

/** A trigger with its progress, imported from another scheduler. */
export interface AdoptedTrigger extends ParsedTrigger {
  readonly startTime: number;
  readonly previousFireTime?: number | undefined;
  readonly nextFireTime?: number | undefined;
  readonly timesFired: number;
  readonly paused?: boolean | undefined;
  readonly removed?: boolean | undefined;
}

function createExistsError(id: string): CitrineError {
  const remedy = "Import into an empty store, or remove and forget that trigger first.";
  return new CitrineError("ALREADY_EXISTS", `The store already has a trigger ${formatKey(id)}. ${remedy}`);
}

/** A trigger whose job is not defined waits for it. Removed triggers are retained until `forget` is called. */
export function adoptTriggers(changeSet: ChangeSet, triggers: readonly AdoptedTrigger[]): void {
  const adoptedIds = new Set<string>();
  const [existing] = triggers.filter(({ id }) => changeSet.get("triggers", id) ?? changeSet.get("removed", id));
  if (existing) throw createExistsError(existing.id);
  for (const adopted of triggers) {
    const { id, definition } = adopted;
    if (adoptedIds.size === adoptedIds.add(id).size) throw createExistsError(id);
    const handler = definition.handler ?? getJob(changeSet, definition)?.definition.handler ?? "";
    const trigger = cloneTrigger({ ...adopted, handler, paused: adopted.paused || undefined });
    if (adopted.removed || adopted.nextFireTime === undefined) {
      setNextFireTime(trigger, undefined);
      changeSet.put("removed", {
        ...trigger,
        reason: adopted.removed ? "unscheduled" : "finished",
        removedAt: changeSet.now,
      });
    } else {
      setNextFireTime(trigger, adopted.nextFireTime);
      trigger.blockedBy = getOwnPauseReason(trigger);
      changeSet.put("triggers", trigger);
      changeSet.addEvent({ event: "scheduled", trigger: id, job: definition.job });
    }
  }
}

/** Everything that another scheduler stored. */
export interface AdoptedSchedule {
  readonly jobs: readonly ParsedJob[];
  readonly calendars: readonly { readonly id: string; readonly calendar: Calendar }[];
  readonly triggers: readonly AdoptedTrigger[];
  readonly pausedGroups: readonly GroupMatcher[];
}

/** Throws `ALREADY_EXISTS` rather than replace a trigger, a job or a calendar. */
export function adoptSchedule(changeSet: ChangeSet, schedule: AdoptedSchedule): void {
  const remedy = "Import into an empty store, or remove it first.";
  const [job] = schedule.jobs.filter(({ id }) => changeSet.get("jobs", id));
  if (job) throw new CitrineError("ALREADY_EXISTS", `The store already has a job ${formatKey(job.id)}. ${remedy}`);
  for (const calendar of schedule.calendars) {
    if (changeSet.get("calendars", calendar.id))
      throw new CitrineError("ALREADY_EXISTS", `The store already has a calendar "${calendar.id}". ${remedy}`);
    changeSet.put("calendars", calendar);
  }
  declareJobs(changeSet, schedule.jobs);
  for (const groups of schedule.pausedGroups) pauseGroups(changeSet, "triggers", groups);
  adoptTriggers(changeSet, schedule.triggers);
}
