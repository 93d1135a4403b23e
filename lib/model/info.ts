// The result types of queries: plain data with Dates, which `JSON.stringify` turns into the API's and the command's output.

import type { CalendarInput } from "../time/calendar/calendar.ts";
import type { Schedule } from "../time/schedule/schedule.ts";
import type { FullKey } from "./keys.ts";
import type {
  AttemptError,
  ConcurrencyLimit,
  FireCause,
  FireState,
  Outcome,
  Overlap,
  PauseRecord,
  RateLimit,
  RemovalReason,
  RetryPolicy,
  SkipReason,
} from "./records.ts";

/** A trigger is `blocked` while an overlap policy or a limit keeps it from starting. */
export type TriggerState = "waiting" | "paused" | "blocked" | "finished" | "removed";

/** How a job's fires run, with defaults filled in and durations in milliseconds. */
export interface PolicyInfo {
  overlap: Overlap;
  timeout: number | undefined;
  retry: RetryPolicy | undefined;
  recover: boolean;
}

/** A stored job, as `getJob` and `listJobs` return it. */
export interface JobInfo extends FullKey, PolicyInfo {
  handler: string;
  description: string | undefined;
  options: unknown;
  /** The declared data merged with the data from `fire.save`, as the next run receives it. */
  data: unknown;
  durable: boolean;
  concurrency: ConcurrencyLimit | undefined;
  rateLimit: RateLimit | undefined;
  paused: boolean;
  onSuccess: FullKey[];
  onFailure: FullKey[];
  after: FullKey[];
  /** In milliseconds. */
  expectSuccessWithin: number | undefined;
  source: string | undefined;
}

/** A stored trigger and its progress, as `getTrigger` and `listTriggers` return it. */
export interface TriggerInfo extends FullKey {
  state: TriggerState;
  job: FullKey | undefined;
  /** Undefined while its job is not defined. */
  handler: string | undefined;
  description: string | undefined;
  schedule: Schedule;
  timeZone: string;
  calendar: string | undefined;
  priority: number;
  data: unknown;
  startTime: Date;
  previousFireTime: Date | undefined;
  /** Before jitter. Undefined once it is finished or removed. */
  nextFireTime: Date | undefined;
  timesFired: number;
  source: string | undefined;
  removedAt: Date | undefined;
  removedBecause: RemovalReason | undefined;
}

/** The result of `schedule`: the trigger's key, which may have been generated, and its next fire time. */
export interface Scheduled extends FullKey {
  /** Undefined if no occurrence remains, as when the trigger has finished. */
  nextFireTime: Date | undefined;
}

/** A fire in any state, as `getFire` and `listFires` return it. */
export interface FireInfo<Result = unknown, Data = unknown> {
  id: string;
  state: FireState;
  /** The key of its trigger or, if it has none, of its job. */
  trigger: FullKey;
  /** Undefined if its trigger names a handler instead of a job. */
  job: FullKey | undefined;
  handler: string;
  cause: FireCause;
  /** The time of the occurrence, or when an enqueued fire was first due. */
  scheduledAt: Date;
  /** The number of the current or, while it is pending, the next attempt. Counts from 1. */
  attempt: number;
  /** The id of the scheduler that is running it. */
  node: string | undefined;
  startedAt: Date | undefined;
  /** The earliest start of a pending fire's next attempt. */
  dueAt: Date | undefined;
  finishedAt: Date | undefined;
  priority: number;
  /** What a pending fire waits for, besides its due time and a slot. */
  waitingFor: string | undefined;
  /** The fire's data, over that which its job declares. */
  data: Data;
  /** The latest value passed to `fire.setProgress`. */
  progress: unknown;
  /** What the handler returned, once the fire has succeeded. */
  result: Result | undefined;
  /** The error of the latest attempt that failed. Undefined once the fire has succeeded. */
  error: Omit<AttemptError, "attempt"> | undefined;
  /** The errors of the last 100 attempts that did not succeed, oldest first. */
  errors: AttemptError[];
  /** Why the fire was cancelled, or why its result could not be stored. */
  message: string | undefined;
}

/** The totals of one durable job or, for all other runs, of one handler. Trimming history does not lower them. */
export interface JobStats {
  job: FullKey | undefined;
  handler: string | undefined;
  /** Attempts. */
  succeeded: number;
  /** Attempts that failed or timed out. */
  failed: number;
  /** Attempts that a crash, a shutdown or a request ended. */
  interrupted: number;
  /** Occurrences and fires that did not run. */
  skipped: number;
  /** Of all attempts, in milliseconds. */
  totalDuration: number;
  pending: number;
  /** The pending fires that a limit, a pause, a dependency or a missing handler keeps from starting. */
  blocked: number;
  running: number;
  /** Failed fires that are retained. */
  failedFires: number;
  /** The earliest due time of the pending fires. */
  earliestDueAt: Date | undefined;
}

/** One attempt, or one range of occurrences that did not run. */
export interface HistoryEntry {
  sequence: number;
  /** When it was recorded. */
  at: Date;
  trigger: FullKey;
  job: FullKey | undefined;
  outcome: Outcome;
  /** The occurrence, or the first of a span. */
  scheduledAt: Date;
  fireId: string | undefined;
  attempt: number | undefined;
  startedAt: Date | undefined;
  /** In milliseconds. */
  duration: number | undefined;
  node: string | undefined;
  error: string | undefined;
  /** Why it was skipped. */
  reason: SkipReason | undefined;
  /** The last occurrence of a span. */
  until: Date | undefined;
  /** The number of occurrences; a lower bound if `more` is set. */
  count: number;
  more: boolean;
  message: string | undefined;
  detail: Record<string, unknown> | undefined;
}

/** The result of `explain`: sentences for people, whose wording may change. */
export interface Explanation {
  trigger: TriggerInfo;
  /** The schedule in words. */
  meaning: string;
  /** What it last did. */
  last: string;
  /** When it runs next, or why it will not. */
  next: string;
  /** Other relevant facts: running fires, retries, calendar exclusions, skipped occurrences. */
  notes: string[];
  /** Its next few occurrences. */
  upcoming: Date[];
  /** All of the above, a sentence to a line. */
  text: string;
}

/** Explains a fire or a job. */
export type FireExplanation = Omit<Explanation, "trigger">;

/** The result of `resume`, including the occurrences that the pause covered. */
export interface Resumed {
  /** False if its job or a group is still paused. */
  resumed: boolean;
  /** How many occurrences passed during the pause, counted up to 100,000. */
  missed: number;
  /** What happens to those occurrences, or which pause still applies. */
  message: string;
}

/** One difference between the declared and the stored definitions. */
export interface PlannedChange extends FullKey {
  kind: "job" | "trigger" | "calendar";
  /** `keep`: declared but removed by an operator, or no longer declared but still in use. `move`: its calendar changed. */
  action: "add" | "change" | "remove" | "move" | "keep";
  /** The fields that differ, or why it is kept. */
  details: string[];
  /** A trigger's next fire time without and with the change. */
  before?: Date | undefined;
  after?: Date | undefined;
}

/** What `apply` changed, or what it would change if this is the result of `plan`. */
export interface Plan {
  changes: PlannedChange[];
  /** How many of the definitions are stored as they are. */
  unchanged: number;
}

/** One page of a listing. */
export interface Page<T> {
  items: T[];
  /** Pass it as `after` for the next page. Undefined on the last. */
  next: string | undefined;
}

/** A stored calendar. */
export interface CalendarInfo {
  name: string;
  calendar: CalendarInput;
}

/** One of the schedulers that share a store. */
export interface NodeInfo {
  id: string;
  host: string;
  pid: number;
  handlers: readonly string[];
  startedAt: Date;
  leaseUntil: Date;
}

/** A scheduler opens in `standby`, and claims fires only while it is `started`. */
export type SchedulerState = "standby" | "started" | "closing" | "closed";

/** The result of `stats`: the number of jobs, triggers, fires and calendars. */
export interface StoreCounts {
  readonly jobs: number;
  /** Triggers that have not finished or been removed. */
  readonly active: number;
  readonly removed: number;
  readonly running: number;
  /** Fires that wait for their due time, a retry or a slot. */
  readonly pending: number;
  readonly calendars: number;
}

/** The condition of the store, as part of `health`. */
export interface StoreHealth {
  readonly kind: string;
  /** Why the store cannot write; absent while it can. */
  readonly problem?: string;
  /** Figures for an operator. Never a secret. */
  readonly details?: Readonly<Record<string, string | number>>;
}

/** A pause of trigger groups or job groups. */
export type PausedGroups = Pick<PauseRecord, "of" | "groups">;

/** The result of `health`. `ok` is true if there are no `problems`. */
export interface Health {
  ok: boolean;
  /** One message for each problem. Empty if `ok`. */
  problems: string[];
  state: SchedulerState;
  store: StoreHealth;
}

/** The failed attempts, or the skipped occurrences, of the last 24 hours. */
export interface FailureSummary {
  /** The start of the hour that was 24 hours ago. */
  since: Date;
  count: number;
  /** Whether `count` is only a lower bound, because a span had too many missed occurrences to count. */
  more: boolean;
  /** Includes the triggers that `triggers` omits. A job's fires without a named trigger count as one trigger. */
  triggerCount: number;
  triggers: { latest: HistoryEntry; count: number }[];
}

/** The latest attempt to deliver one notification to one destination. */
export interface Delivery {
  at: Date;
  destination: string;
  event: string;
  subject: string;
  error: string | undefined;
}
