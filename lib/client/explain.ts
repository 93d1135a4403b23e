// Describes a trigger, a job or a fire: its last run, and when and why it will or will not run next.

import { isSameBlockReason } from "../model/block-reason.ts";
import type { ProcessLimit } from "../model/fire.ts";
import type { Explanation, FireExplanation } from "../model/info.ts";
import { formatKey } from "../model/keys.ts";
import type {
  FinishedFireRecord,
  FireRecord,
  HistoryRecord,
  JobRecord,
  RemovedRecord,
  SkipReason,
  TriggerRecord,
} from "../model/records.ts";
import { toFireInfo, toTriggerInfo } from "../model/to-info.ts";
import type { RecordView } from "../store/store.ts";
import type { Calendar } from "../time/calendar/calendar.ts";
import { CalendarEffects, formatDroppedSpan } from "../time/schedule/calendar-effects.ts";
import { describeOffsetChange, describeSchedule } from "../time/schedule/describe.ts";
import { describeMisfire } from "../time/schedule/misfire.ts";
import { computeNextFireTime } from "../time/schedule/occurrences.ts";
import { formatDuration } from "../time/zone/duration.ts";
import { formatInstant } from "../time/zone/instant.ts";
import { BlockChecker } from "../transitions/blocking/block-checker.ts";
import { type Blockable, describeLimit, getLimits, isTrigger } from "../transitions/blocking/limits.ts";
import { describePause } from "../transitions/blocking/pause.ts";
import type { TransitionConfig } from "../transitions/config.ts";
import { getCalendar, getJob, getPolicy, requireTrigger } from "../transitions/lookups.ts";
import { findScheduledFires } from "../transitions/triggers/fixed-delay.ts";
import { describeDependencies } from "../transitions/workflows/dependencies.ts";
import { listAwaitedJobs } from "../transitions/workflows/joins.ts";

/** The state of the scheduler that answers. */
export interface SchedulerStatus {
  readonly isStarted: boolean;
  readonly handlers: readonly string[];
  readonly hasFreeSlot: boolean;
  readonly timeZone: string;
  findFullProcessLimit(handler: string, options: string | undefined): ProcessLimit | undefined;
  isAtSlotShare(job: string | undefined, handler: string): boolean;
  readonly problems: readonly string[];
  readonly config: TransitionConfig;
}

type TimeFormatter = (time: number) => string;

const UPCOMING_COUNT = 5;
const MAX_DESCRIBED_FIRES = 5;

const SKIP_DESCRIPTIONS: Record<SkipReason, string> = {
  misfire: "the scheduler was stopped or too late (a misfire)",
  overlap: "an earlier run had not ended (overlap)",
  paused: "it was paused",
  vetoed: "it was vetoed",
  expired: "it had expired",
  "no-handler": "no scheduler had its handler",
  removed: "it was removed or changed",
  clock: "it had already run while the clock was ahead",
  dependency: "a fire that it depended on failed or was cancelled",
};

const toSentence = (text: string): string => (/[.!?]$/.test(text) ? text : `${text}.`);

/** `history` is the trigger's, newest first. */
export function explainTrigger(
  view: RecordView,
  id: string,
  history: readonly HistoryRecord[],
  status: SchedulerStatus,
): Explanation {
  const trigger = requireTrigger(view, id);
  const { schedule, calendar: calendarName } = trigger.definition;
  const formatTime: TimeFormatter = (time) => formatInstant(time, schedule.timeZone);
  const info = toTriggerInfo(trigger, new BlockChecker(view).getTriggerState(trigger));
  const removed = "reason" in trigger ? (trigger as RemovedRecord) : undefined;
  const calendar = getCalendar(view, trigger.definition);
  const upcoming = removed ? [] : listUpcomingTimes(trigger, calendar, view.now);

  const lastRun = history.find((entry) => entry.outcome !== "skipped");
  const lastSkip = history.find((entry) => entry.outcome === "skipped" && entry.count !== 0);
  const fires = view.find("firesByTrigger", id, MAX_DESCRIBED_FIRES);
  const meaning = toSentence(
    describeSchedule(schedule) + (calendar ? `, as the calendar "${calendarName}" allows` : ""),
  );
  const last = describeLastRun(trigger, lastRun, formatTime);
  const next = removed ? describeRemoval(removed, formatTime) : describeNext(view, trigger, status, formatTime);
  const notes = [
    ...fires.map((fire) => describeFire(view, fire, status, formatTime)),
    lastSkip && describeSkip(lastSkip, formatTime),
    trigger.blockedBy?.kind === "schedule-error" ? history.find((entry) => entry.count === 0)?.message : undefined,
    ...(calendar && !removed ? describeCalendarEffects(trigger, calendar, view.now, upcoming, formatTime) : []),
    ...upcoming.map((time, index) => {
      const note = describeOffsetChange(schedule, upcoming[index - 1], time);
      return note && `At ${formatTime(time)}, ${note}.`;
    }),
  ].filter((note) => note !== undefined);
  const text = [meaning, last, next, ...notes].join("\n");
  return { trigger: info, meaning, last, next, notes, upcoming: upcoming.map((time) => new Date(time)), text };
}

function listUpcomingTimes(trigger: TriggerRecord, calendar: Calendar | undefined, now: number): number[] {
  const after = (time: number): number | undefined =>
    computeNextFireTime(trigger.definition.schedule, trigger, time, calendar);
  const times: number[] = [];
  let time = trigger.nextFireTime;
  if (time !== undefined && time < now) time = after(now);
  for (; time !== undefined && times.length < UPCOMING_COUNT; time = after(time)) times.push(time);
  return times;
}

function describeLastRun(
  trigger: Pick<TriggerRecord, "previousFireTime">,
  run: HistoryRecord | undefined,
  formatTime: TimeFormatter,
): string {
  if (!run) {
    return trigger.previousFireTime === undefined
      ? "It has never run."
      : `It last fired at ${formatTime(trigger.previousFireTime)}.`;
  }
  const ended = { succeeded: "succeeded", failed: "failed", "timed-out": "timed out", interrupted: "was interrupted" };
  const attempt = (run.attempt ?? 1) > 1 ? ` (attempt ${run.attempt})` : "";
  const duration = !run.duration ? "" : ` after ${formatDuration(run.duration)}`;
  const outcome = `${ended[run.outcome as keyof typeof ended]}${duration}${run.error ? `: ${run.error}` : ""}`;
  return toSentence(`It last ran at ${formatTime(run.startedAt ?? run.scheduledAt)}${attempt} and ${outcome}`);
}

function describeSkip(
  { scheduledAt, until, count = 1, more, reason, message }: HistoryRecord,
  formatTime: TimeFormatter,
): string {
  const subject =
    until === undefined
      ? `The occurrence of ${formatTime(scheduledAt)}`
      : `${more ? "Over " : ""}${count} occurrences from ${formatTime(scheduledAt)} to ${formatTime(until)}`;
  const detail = message && reason !== "overlap" ? ` ${toSentence(message)}` : "";
  return `${subject} did not run, because ${SKIP_DESCRIPTIONS[reason ?? "misfire"]}.${detail}`;
}

function describeFire(view: RecordView, fire: FireRecord, status: SchedulerStatus, formatTime: TimeFormatter): string {
  const subject = `Attempt ${fire.attempt} at the fire of ${formatTime(fire.scheduledAt)}`;
  if (fire.node !== undefined) {
    const wait = fire.waitingFor ? `, and waits for ${fire.waitingFor}` : "";
    return `${subject} has been running since ${formatTime(fire.startedAt as number)}${wait}.`;
  }
  const blockDescription = describeBlockReason(view, fire, status);
  const detail = fire.waitingFor ? `: ${fire.waitingFor}` : blockDescription ? `, but ${blockDescription}` : "";
  return toSentence(`${subject} is due at ${formatTime(fire.dueAt as number)}${detail}`);
}

function joinExplanation(meaning: string, last: string, next: string, notes: string[]): FireExplanation {
  return { meaning, last, next, notes, upcoming: [], text: [meaning, last, next, ...notes].join("\n") };
}

export function explainFire(
  view: RecordView,
  fire: FireRecord | FinishedFireRecord,
  status: SchedulerStatus,
): FireExplanation {
  const formatTime: TimeFormatter = (time) => formatInstant(time, status.timeZone);
  const { state, errors, message, cause } = toFireInfo(fire);
  const owner = fire.job === undefined ? `trigger ${formatKey(fire.trigger)}` : `job ${formatKey(fire.job)}`;
  const error = errors.at(-1);
  const last = error ? toSentence(`Attempt ${error.attempt} ended with: ${error.message}`) : "No attempt has failed.";
  const next =
    "state" in fire
      ? toSentence(`It finished at ${formatTime(fire.finishedAt)}${message ? `: ${message}` : ""}`)
      : describeFire(view, fire, status, formatTime);
  return joinExplanation(`A fire of ${owner} (cause: ${cause}), which is ${state}.`, last, next, []);
}

/** `history` is the job's, newest first. */
export function explainJob(
  view: RecordView,
  job: JobRecord,
  history: readonly HistoryRecord[],
  status: SchedulerStatus,
): FireExplanation {
  const formatTime: TimeFormatter = (time) => formatInstant(time, status.timeZone);
  const lastRun = history.find((entry) => entry.outcome !== "skipped");
  const fires = (["runningByJob", "pendingByJob"] as const).flatMap((index) =>
    view.find(index, job.id, MAX_DESCRIBED_FIRES),
  );
  const meaning = `Job ${formatKey(job.id)} runs the handler "${job.definition.handler}"${job.paused ? ", and is paused" : ""}.`;
  const next = fires.length === 0 ? "It has no pending or running fires." : "It has pending or running fires.";
  const notes = fires.map((fire) => describeFire(view, fire, status, formatTime));
  const awaited = listAwaitedJobs(view, job).map(
    (id) => formatKey(id) + (view.get("jobs", id) ? "" : " (which is not defined)"),
  );
  if (awaited.length > 0) notes.unshift(`It fires after a success of ${awaited.join(" and of ")}.`);
  return joinExplanation(meaning, describeLastRun({}, lastRun, formatTime), next, notes);
}

function describeRemoval({ reason, removedAt }: RemovedRecord, formatTime: TimeFormatter): string {
  const event = { finished: "finished", unscheduled: "was removed", dropped: "was dropped from its config" }[reason];
  return `It will not run again: it ${event} at ${formatTime(removedAt)}. Restoring it, or changing its definition, brings it back.`;
}

function describeNext(
  view: RecordView,
  trigger: TriggerRecord,
  status: SchedulerStatus,
  formatTime: TimeFormatter,
): string {
  const { definition, dueAt } = trigger;
  if (dueAt === undefined) return `It will not run: the calendar "${definition.calendar}" excludes all of its times.`;
  const { fixedDelay } = definition.schedule;
  if (fixedDelay !== undefined && !trigger.paused && findScheduledFires(view, trigger.id).length > 0)
    return `It is next due ${formatDuration(fixedDelay)} after its current fire ends.`;
  const blockDescription = describeBlockReason(view, trigger, status);
  const late = view.now - dueAt;
  if (late < 0) {
    const when = `${formatTime(dueAt)}, in ${formatDuration(Math.ceil(-late / 1000) * 1000)}`;
    return blockDescription ? `It is next due at ${when}, but ${blockDescription}.` : `It runs next at ${when}.`;
  }
  const misfire = late > status.config.misfireThreshold ? ` ${describeMisfire(definition.schedule)}` : "";
  return `It has been due since ${formatTime(dueAt)}, ${blockDescription ? `but ${blockDescription}` : "and runs now"}.${misfire}`;
}

function describeBlockReason(view: RecordView, record: Blockable, status: SchedulerStatus): string | undefined {
  const { handler } = record;
  const own = isTrigger(record) ? record.definition : record;
  const job = getJob(view, own);
  const reason = new BlockChecker(view).getBlockReason(record);
  if (reason?.kind === "trigger-paused")
    return `${isTrigger(record) ? "it" : "its trigger"} is paused, and will not run until it is resumed`;
  if (reason?.kind === "job-paused" || reason?.kind === "group-paused") return describePause(view, reason);
  if (reason?.kind === "job-missing") return `it waits for its job ${formatKey(reason.key)}, which is not defined`;
  if (reason?.kind === "schedule-error") return "its fire times cannot be computed";
  if (reason?.kind === "dependency") return `it waits for ${describeDependencies(view, record as FireRecord)}`;
  const nodes = view.getAll("nodes").filter((node) => node.leaseUntil > view.now);
  const knownHandlers = nodes.flatMap((node) => node.handlers).concat(status.handlers);
  const isRunning = status.isStarted || nodes.length > 0;
  // A scheduler that was opened only to read has no handlers, which does not show that one is missing.
  const knowsHandlers = isRunning || knownHandlers.length > 0 || record.blockedBy?.kind === "handler-missing";
  if (knowsHandlers && !knownHandlers.includes(handler))
    return `it waits for the handler "${handler}", which is missing`;
  const overlap = getPolicy(job, own)?.overlap;
  const limits = getLimits(record, job);
  const limit = limits.find((each) => isSameBlockReason(each.reason, reason));
  const isOverlap = overlap !== undefined && limit === limits[0];
  if (!isRunning)
    return `the scheduler is not running${limit && !isOverlap ? `, and it waits for ${describeLimit(limit)}` : ""}`;
  if (status.problems.length > 0) return `the store is failing (${status.problems.join(" ")})`;
  if (limit && !isOverlap) return `it waits for ${describeLimit(limit)}`;
  if (limit && overlap !== "replace") {
    return `it ${overlap === "skip" && isTrigger(record) ? "is skipped" : "waits"} for as long as the current run lasts`;
  }
  if ((record.dueAt as number) > view.now) return undefined;
  const processLimit = status.findFullProcessLimit(handler, job?.definition.options);
  if (processLimit) return `it waits for this process's limit on ${processLimit.name} (${processLimit.max} at a time)`;
  if (!status.hasFreeSlot) return "every slot of the scheduler's concurrency is taken";
  return status.isAtSlotShare(job?.id, handler)
    ? "its job holds all the slots that one job may, and the rest are reserved for other jobs"
    : undefined;
}

/** Describes what the calendar drops from the last fire to the last of `upcoming`, and which of those it has moved. */
function describeCalendarEffects(
  trigger: TriggerRecord,
  calendar: Calendar,
  now: number,
  upcoming: readonly number[],
  formatTime: TimeFormatter,
): string[] {
  const { schedule, calendar: name } = trigger.definition;
  const { previousFireTime } = trigger;
  const effects = new CalendarEffects(schedule, trigger, calendar);
  const until = upcoming.length < UPCOMING_COUNT ? Infinity : (upcoming.at(-1) as number);
  const spans = effects.iterateDropped(Math.min(previousFireTime ?? now, now) + 1, until).take(UPCOMING_COUNT);
  const drops = Array.from(spans, (span) =>
    toSentence(`The calendar "${name}" excludes ${formatDroppedSpan(span, schedule.timeZone)}: ${span.reason}`),
  );
  const moves = (previousFireTime === undefined ? upcoming : [previousFireTime, ...upcoming]).flatMap((time) => {
    const move = effects.describeMove(time);
    return move ? toSentence(`The fire of ${formatTime(time)} ${time > now ? "is" : "was"} ${move}`) : [];
  });
  return [...drops, ...moves];
}
