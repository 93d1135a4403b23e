import { CitrineError } from "../../common/errors.ts";
import { cloneFire, type MutableFire } from "../../model/clone.ts";
import { type JsonText, mergeJson } from "../../model/json.ts";
import { formatKey } from "../../model/keys.ts";
import {
  DEFAULT_PRIORITY,
  type FireRecord,
  type JobRecord,
  type TimeRange,
  type TriggerRecord,
} from "../../model/records.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import { type BackdatedAnchor, computeNextFireTime } from "../../time/schedule/occurrences.ts";
import { assertLimitKeys } from "../blocking/limits.ts";
import { getSharedRetentionKey } from "../history.ts";
import { assertFireable, getCalendar, getJob, requireJob, requireTrigger } from "../lookups.ts";

const MAX_BACKFILL_COUNT = 100_000;

// Formatting a date costs as much as the rest of a claim, and the fires of a batch usually share their time.
let cachedTime = Number.NaN;
let cachedSuffix = "";

export function toFireId(trigger: string, time: number, tag: string | number | undefined): string {
  if (time !== cachedTime) {
    cachedTime = time;
    cachedSuffix = `@${new Date(time).toISOString()}`;
  }
  // `join` returns a flat string, as in `generateFireId`.
  return (tag === undefined ? [trigger, cachedSuffix] : [trigger, cachedSuffix, ".", tag]).join("");
}

/** Returns the fire of one occurrence, which is neither running nor pending yet. */
export function createTriggerFire(
  trigger: TriggerRecord,
  job: JobRecord | undefined,
  scheduledAt: number,
  tag: string | number | undefined = trigger.generation,
): MutableFire {
  const { definition } = trigger;
  const handler = job?.definition.handler ?? trigger.handler;
  return cloneFire({
    id: toFireId(trigger.id, scheduledAt, tag),
    handler,
    priority: trigger.priority,
    trigger: trigger.id,
    job: definition.job,
    retentionKey: definition.unnamed && getSharedRetentionKey(job, handler),
    policy: definition.policy,
    data: definition.data,
    scheduledAt,
    previousFireTime: trigger.previousFireTime,
    attempt: 1,
  });
}

export function createJobFire(job: JobRecord, id: string, scheduledAt: number): MutableFire {
  const { handler } = job.definition;
  const retentionKey = getSharedRetentionKey(job, handler);
  return cloneFire({
    id,
    handler,
    priority: DEFAULT_PRIORITY,
    trigger: job.id,
    job: job.id,
    retentionKey,
    scheduledAt,
    attempt: 1,
  });
}

export function insertPending(
  changeSet: ChangeSet,
  fire: MutableFire,
  cause: FireRecord["cause"],
  data?: JsonText,
): string {
  fire.cause = cause;
  fire.data = mergeJson(fire.data, data);
  fire.dueAt = Math.min(fire.scheduledAt, changeSet.now);
  const job = getJob(changeSet, fire);
  if (job && cause === "manual") {
    assertFireable(job);
    assertLimitKeys(job, fire.data);
  }
  changeSet.put("fires", fire);
  return fire.id;
}

function requireTriggerAndJob(changeSet: ChangeSet, id: string): [TriggerRecord, JobRecord | undefined] {
  const trigger = requireTrigger(changeSet, id);
  const { job } = trigger.definition;
  return [trigger, job === undefined ? undefined : requireJob(changeSet, job)];
}

/** `token` is random. The caller supplies it so that a rerun of the transition produces the same id. */
export function fireTrigger(changeSet: ChangeSet, id: string, data: JsonText | undefined, token: string): string {
  return insertPending(
    changeSet,
    createTriggerFire(...requireTriggerAndJob(changeSet, id), changeSet.now, `manual-${token}`),
    "manual",
    data,
  );
}

export function fireJob(changeSet: ChangeSet, id: string, data: JsonText | undefined, token: string): string {
  const { now } = changeSet;
  return insertPending(
    changeSet,
    createJobFire(requireJob(changeSet, id), toFireId(id, now, `manual-${token}`), now),
    "manual",
    data,
  );
}

/** Creates a fire for each time in the inclusive range, as if the trigger had always existed. Returns their count. */
export function backfill(changeSet: ChangeSet, id: string, { from, to }: TimeRange, token: string): number {
  const [trigger, job] = requireTriggerAndJob(changeSet, id);
  const { schedule } = trigger.definition;
  const calendar = getCalendar(changeSet, trigger.definition);
  if (schedule.fixedDelay !== undefined) {
    const message = `Trigger ${formatKey(id)} has a fixedDelay, so it has no fixed times to backfill. Use fireNow.`;
    throw new CitrineError("INVALID_INPUT", message, { path: ["fixedDelay"] });
  }
  const anchor = computeBackfillAnchor(trigger, from);
  for (let count = 0, time = from - 1; ; count++) {
    const next = computeNextFireTime(schedule, anchor, time, calendar);
    if (next === undefined || next > to) return count;
    if (count === MAX_BACKFILL_COUNT) {
      const message = `Trigger ${formatKey(id)} has more than ${MAX_BACKFILL_COUNT} occurrences in that range. Backfill it in parts.`;
      throw new CitrineError("INVALID_INPUT", message, { path: ["to"] });
    }
    time = next;
    insertPending(changeSet, createTriggerFire(trigger, job, next, `backfill-${token}`), "backfill");
  }
}

/** A start time that the user did not specify is only the creation time, so it moves back to `from` and keeps its phase. */
function computeBackfillAnchor(trigger: TriggerRecord, from: number): BackdatedAnchor {
  const { startAt, cron, rrule, dailyInterval, every, repeat } = trigger.definition.schedule;
  const { startTime } = trigger;
  if (startAt !== undefined || repeat !== undefined || from >= startTime) return trigger;
  if (cron !== undefined || dailyInterval !== undefined) return { startTime: from };
  if (rrule !== undefined) return { startTime: from, originTime: startTime };
  if (!every) return trigger;
  return { startTime: startTime - Math.ceil((startTime - from) / every) * every };
}
