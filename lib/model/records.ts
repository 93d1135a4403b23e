// The records that a store keeps. They are immutable JSON, in which an absent field equals an undefined one.
// Times are epoch milliseconds. `id`, `job` and `trigger` contain ids from `toId`.
import type { Calendar } from "../time/calendar/calendar.ts";
import type { Anchor } from "../time/schedule/occurrences.ts";
import type { Schedule } from "../time/schedule/schedule.ts";
import type { BlockReason } from "./block-reason.ts";
import type { JsonText } from "./json.ts";
import type { GroupMatcher } from "./keys.ts";
import type { AlertPolicy } from "./monitor-records.ts";
import type { TraceLinks, WorkflowState } from "./workflow-records.ts";

/** What happens to a fire that is due during a run of its job. `replace` aborts that run. */
export type Overlap = "allow" | "wait" | "skip" | "replace";

export interface RetryPolicy {
  /** The maximum number of attempts, including the first. */
  readonly attempts: number;
  readonly delay: number;
  readonly factor: number;
  readonly maxDelay: number;
  /** The largest fraction by which a delay is shortened. */
  readonly jitter?: number;
}

export interface ConcurrencyLimit {
  readonly max: number;
  /** A key of the fire's data. Each of its values has a separate limit. */
  readonly by?: string;
  /** Jobs that use the same name share the limit. */
  readonly name?: string;
}

export interface RateLimit extends ConcurrencyLimit {
  /** The length of the sliding window. */
  readonly per: number;
}

/** How a job runs. Fields with default values are omitted. */
export interface RunPolicy {
  readonly overlap?: Exclude<Overlap, "allow">;
  readonly timeout?: number;
  readonly retry?: RetryPolicy;
  readonly recover?: false;
  /** Only for jobs. */
  readonly concurrency?: ConcurrencyLimit;
  /** Only for jobs. */
  readonly rateLimit?: RateLimit;
}

export interface JobDefinition {
  readonly handler: string;
  /** Settings for the handler, such as a command line. Trigger data cannot override them. */
  readonly options?: JsonText;
  readonly data?: JsonText;
  readonly description?: string;
  readonly durable?: false;
  readonly policy?: RunPolicy;
  readonly onSuccess?: readonly string[];
  readonly onFailure?: readonly string[];
  readonly after?: readonly string[];
  readonly expectSuccessWithin?: number;
  /** A URL, which may contain references. */
  readonly ping?: string;
}

export interface JobRecord {
  readonly id: string;
  readonly definition: JobDefinition;
  /** The `apply` source that declares the job; absent if `addJob` created it. */
  readonly source?: string;
  readonly paused?: true;
  /** It is, or was, in the `after` of a job. */
  readonly hasJoins?: true;
  /** The data written by `fire.save`. */
  readonly saved?: JsonText;
}

/** The tombstone of a job that its source dropped. If the job is declared again, it keeps its pause and saved data. */
export interface RemovedJobRecord extends JobRecord {
  readonly purgeAt: number;
}

/** A trigger has either a `job`, or a `handler` and an optional `policy`. */
export interface TriggerDefinition {
  readonly job?: string;
  readonly handler?: string;
  readonly policy?: RunPolicy;
  readonly schedule: Schedule;
  readonly calendar?: string;
  readonly data?: JsonText;
  readonly description?: string;
  /** The name was generated, so the trigger cannot be redeclared and needs no `RemovedRecord`. */
  readonly unnamed?: true;
}

/** A record in a queue table. Stores index it by `handler` or, while it is blocked, by `blockedBy`. */
export interface QueuedRecord {
  readonly id: string;
  /** Empty while a trigger's job is not defined. */
  readonly handler: string;
  /** Absent for a running fire, and for a trigger with no next fire time. */
  readonly dueAt?: number;
  readonly priority: number;
  readonly blockedBy?: BlockReason;
}

export const DEFAULT_PRIORITY = 5;

export interface TimeRange {
  readonly from: number;
  readonly to: number;
}

export interface TriggerRecord extends QueuedRecord, Anchor {
  /** Keeps its object identity while only progress changes, so that a store can omit it from an update. */
  readonly definition: TriggerDefinition;
  readonly source?: string;
  /** Incremented whenever a fire time could repeat, which keeps fire ids unique. */
  readonly generation?: number;
  readonly previousFireTime?: number;
  /** Excludes jitter; `dueAt` includes it. */
  readonly nextFireTime?: number;
  readonly timesFired: number;
  readonly paused?: true;
  readonly saved?: JsonText;
  /** Why the next occurrence is overdue. History reports it if the occurrence is skipped. */
  readonly delayReason?: SkipReason;
  /** From the fire before the last long misfire to that misfire. Used if the clock turns out to have been ahead. */
  readonly skippedRange?: TimeRange;
  /** Occurrences that fired while the clock was ahead, and must not fire again. */
  readonly firedEarlyRange?: TimeRange;
}

/** `dropped`: its source no longer declares the trigger. */
export type RemovalReason = "finished" | "unscheduled" | "dropped";

/** The tombstone of a trigger. */
export interface RemovedRecord extends TriggerRecord {
  readonly reason: RemovalReason;
  readonly removedAt: number;
  /** Absent if only `forget` deletes the record. */
  readonly purgeAt?: number;
  /** For a dropped trigger: the state to which it returns if it is declared again unchanged. */
  readonly droppedFrom?: "active" | "finished" | "unscheduled";
}

/** Replaces the tombstone of a finished trigger after `keepRemoved`, so that redeclaring the trigger does not run it again. */
export interface FinishedTriggerMarker {
  readonly id: string;
  /** A hash of the definition. */
  readonly digest: string;
  readonly purgeAt?: number;
}

/** What created a fire: its trigger's schedule, `enqueue`, `fireNow` or `fireJob`, `backfill`, or the end of another job. */
export type FireCause = "schedule" | "enqueue" | "manual" | "backfill" | "chain";

export const FIRE_STATES = ["pending", "running", "succeeded", "failed", "cancelled"] as const;
/** A fire that waits for a retry is `pending`. It is `failed` only once no retry remains. */
export type FireState = (typeof FIRE_STATES)[number];

/** The error that ended one attempt. */
export interface AttemptError {
  readonly attempt: number;
  readonly name: string;
  readonly message: string;
  readonly code?: string | number;
  readonly stack?: string;
}

export type AbortReason = "timeout" | "interrupted" | "replaced" | "shutdown" | "lost";

/** The fields that a fire has in every state. */
export interface BaseFireRecord extends Pick<QueuedRecord, "id" | "handler" | "priority"> {
  /** For a job fired without a trigger, the job's id. */
  readonly trigger: string;
  readonly job?: string;
  /** Set if its history is retained under a key other than `trigger`. */
  readonly retentionKey?: string;
  /** Copied from a trigger that has no job. */
  readonly policy?: RunPolicy;
  /** The trigger's data, which overrides the job's. */
  readonly data?: JsonText;
  readonly scheduledAt: number;
  readonly previousFireTime?: number;
  /** Absent for `schedule`. */
  readonly cause?: Exclude<FireCause, "schedule">;
  readonly attempt: number;
  /** The start of the current or last attempt. */
  readonly startedAt?: number;
  /** An array of `AttemptError`, oldest first. */
  readonly errors?: JsonText;
  /** The latest value passed to `fire.setProgress`. */
  readonly progress?: JsonText;
  readonly workflow?: WorkflowState;
  readonly trace?: TraceLinks;
}

/** The `node` of a running fire that belongs to no scheduler. See `transitions/fires/detach.ts`. */
export const DETACHED_NODE = "detached";

/** An unfinished fire. It is running if it has a `node`, and pending if it has a `dueAt`. */
export interface FireRecord extends BaseFireRecord, QueuedRecord {
  /** How many attempts do not count against `retry.attempts`: preempted ones, and those before `retryFires`. */
  readonly recoveries?: number;
  /** How many consecutive attempts ended with the death of their process. */
  readonly crashCount?: number;
  /** For a fire enqueued without `at`: `scheduledAt` minus the time of the call. */
  readonly delay?: number;
  readonly node?: string;
  /** While running: the key of the `concurrency-limit` that it counts against. */
  readonly concurrencyKey?: string;
  /** Requests that `node` abort the running attempt. */
  readonly abort?: AbortReason;
  /** Its trigger or job was removed, so the running attempt is the last. */
  readonly cancelled?: true;
  /** Records are blocked by a concurrency limit that this fire counts against. */
  readonly hasWaiters?: true;
  /** Its trigger's `fixedDelay` counts from the end of this fire. */
  readonly delaysTrigger?: true;
  /** The reason passed to `fire.postpone`, or what a detached fire waits for. */
  readonly waitingFor?: string;
}

/** A fire in `failedFires`, or a succeeded or cancelled one in `completedFires`. */
export interface FinishedFireRecord extends BaseFireRecord {
  readonly state: "succeeded" | "failed" | "cancelled";
  readonly finishedAt: number;
  readonly purgeAt: number;
  /** The handler's return value. */
  readonly result?: JsonText;
  /** Why the fire was cancelled, or why the result of a succeeded one could not be stored. */
  readonly message?: string;
  /** For a failed fire of a non-durable job: the `JobDefinition`, so that a retry can recreate the job. */
  readonly jobDefinition?: JsonText;
}

/** Maps an idempotency key or a debounce key to a fire. `id` is a hash of the kind, the job and the key. */
export interface FireKeyRecord {
  readonly id: string;
  readonly fire: string;
  readonly purgeAt: number;
  /** For a debounce key with `maxWait`: the latest time to which the fire may be deferred. */
  readonly deadline?: number;
}

/** The recent starts under one rate limit. `id` is the key of its `BlockReason`. */
export interface RateLimitRecord {
  readonly id: string;
  /** Oldest first. */
  readonly starts: readonly (readonly [time: number, count: number])[];
  readonly purgeAt: number;
}

/** The totals of all history entries of one job or handler, including trimmed ones. Stores maintain them. */
export interface RunCountsRecord {
  /** From `getHistoryOwner`. */
  readonly id: string;
  readonly succeeded: number;
  /** Includes timeouts. */
  readonly failed: number;
  readonly interrupted: number;
  readonly skipped: number;
  readonly totalDuration: number;
}

/** The failed attempts or the skipped occurrences of one retention key in one hour. Stores maintain them. */
export interface FailureCountRecord {
  readonly id: string;
  readonly historyClass: "failed" | "skipped";
  readonly retentionKey: string;
  readonly count: number;
  /** `count` is a lower bound, because that of a span of occurrences is. */
  readonly more?: true;
  /** The `at` of the latest entry. */
  readonly lastAt: number;
  readonly purgeAt: number;
}

/** A message that must leave the process after the commit that created it. `handler` is `channel[/partition]`. */
export interface OutboxRecord extends QueuedRecord {
  /** The time of the next delivery attempt. */
  readonly dueAt: number;
  readonly payload: JsonText;
  /** The number of delivery attempts started. */
  readonly attempt: number;
  /** From this time on the message is deleted without delivery. */
  readonly expiresAt?: number;
  /** Its delivery has begun, so the other messages of its partition wait for it. */
  readonly isHead?: true;
}

export interface CalendarRecord {
  readonly id: string;
  readonly calendar: Calendar;
  readonly source?: string;
}

/** A pause of whole groups, which also applies to members added later. */
export interface PauseRecord {
  readonly id: string;
  readonly of: "triggers" | "jobs";
  readonly groups: GroupMatcher;
}

/** States that `reason` may no longer apply. It is deleted once the records blocked by it are back in their queues. */
export interface UnblockRequest {
  /** `toBlockId(reason)`. */
  readonly id: string;
  readonly reason: BlockReason;
  /** When a claim should process the request. */
  readonly dueAt: number;
}

/** An `apply` source. */
export interface SourceRecord {
  readonly id: string;
  /** Incremented whenever a job or trigger of this source is added, redefined, removed or restored. */
  readonly revision: number;
}

/** A started scheduler on a store with leases. */
export interface NodeRecord {
  readonly id: string;
  readonly host: string;
  readonly pid: number;
  readonly handlers: readonly string[];
  readonly startedAt: number;
  readonly leaseUntil: number;
  /** Applies when the owner of a shared directory recovers this node's fires. */
  readonly alertPolicy?: AlertPolicy | undefined;
}

/** Proves that a commit was applied, so that a process which did not learn its outcome does not repeat it. */
export interface ReceiptRecord {
  /** The id of the process's client, a slash and the id of the request. */
  readonly id: string;
  readonly response: JsonText;
  readonly purgeAt: number;
}

/** A key-value record of an extension, such as the agent manager. */
export interface ExtensionRecord {
  /** Unique across all kinds. */
  readonly id: string;
  readonly kind: string;
  readonly value: JsonText;
}

export const OUTCOMES = ["succeeded", "failed", "timed-out", "interrupted", "skipped"] as const;
/** How an attempt ended, or `skipped` for an occurrence that did not run. */
export type Outcome = (typeof OUTCOMES)[number];
export const ATTEMPT_OUTCOMES = OUTCOMES.filter((outcome) => outcome !== "skipped");

export const SKIP_REASONS = [
  "misfire",
  "overlap",
  "paused",
  "vetoed",
  "expired",
  "no-handler",
  "removed",
  "clock",
  "dependency",
] as const;
/** Why an occurrence or a fire did not run. */
export type SkipReason = (typeof SKIP_REASONS)[number];

/** One finished attempt, or one span of skipped occurrences. */
export interface HistoryRecord {
  /** Assigned by the store, in increasing order. */
  sequence: number;
  /** When the entry was recorded. */
  readonly at: number;
  readonly trigger: string;
  readonly job?: string;
  /** Set if the entry has no durable job. It then counts towards its handler. */
  readonly handler?: string;
  /** Set if the entry is retained under a key other than `trigger`. See `store/retention.ts`. */
  readonly retentionKey?: string;
  readonly outcome: Outcome;
  /** The occurrence, or the first of a span. */
  readonly scheduledAt: number;
  readonly fire?: string;
  readonly attempt?: number;
  readonly startedAt?: number;
  readonly duration?: number;
  /** Only on a store with leases. */
  readonly node?: string;
  readonly error?: string;
  readonly reason?: SkipReason;
  /** The last occurrence of a span. */
  readonly until?: number;
  readonly count?: number;
  /** `count` is a lower bound. */
  readonly more?: true;
  readonly message?: string;
  /** The values passed to `fire.note`, such as an exit code and output. */
  readonly detail?: JsonText;
}
