// The input types of the public API. `definitions.ts` validates them.
import type { CalendarInput } from "../../time/calendar/calendar.ts";
import type { ScheduleInput } from "../../time/schedule/schedule.ts";
import type { Duration } from "../../time/zone/duration.ts";
import type { Fire, Handlers } from "../fire.ts";
import type { Key } from "../keys.ts";
import type { Overlap } from "../records.ts";

/** A retry policy with exponential backoff. `attempts` includes the first attempt. */
export interface RetryInput {
  /** The maximum number of attempts, including the first. */
  attempts: number;
  /** The delay before the second attempt. Default: 1 s. */
  delay?: Duration;
  /** Multiplies each later delay. Default: 2. */
  factor?: number;
  /** The maximum delay. Default: an hour, or `delay` if that is longer. */
  maxDelay?: Duration;
  /** From 0 to 1: shortens each delay by a random fraction up to this. Default: 0. */
  jitter?: number;
}

/** A limit on running fires, which is exact across nodes. */
export interface ConcurrencyInput {
  /** The maximum number of concurrent runs or, in a rate limit, of starts. */
  max: number;
  /** A key of the fire's data. Each of its values has a separate limit. */
  by?: string;
  /** Jobs that use the same name share the limit. */
  name?: string;
}

/** At most `max` starts in any window of `per`, across nodes. */
export interface RateLimitInput extends ConcurrencyInput {
  /** The length of the sliding window. */
  per: Duration;
}

/** How the fires of a job run. A trigger that names a handler takes these fields itself. */
export interface PolicyInput {
  /** What a run does while another is in progress: it starts, waits, is skipped or aborts the other. Default: "allow". */
  overlap?: Overlap;
  /** Aborts `fire.signal` after this long. Default: none. */
  timeout?: Duration;
  /** A number is the count of retries after the first attempt. */
  retry?: number | RetryInput;
  /** `false` means at most once: an attempt that a crash or a shutdown preempts is not repeated. */
  recover?: boolean;
}

type HandlerData<F> = F extends (fire: Fire<infer Data>) => unknown ? Data : never;

/** A job, as `addJob` and `apply` take it. */
export type JobInput<H extends Handlers = Handlers> = PolicyInput & {
  /** Unique within the group. */
  name: string;
  /** Groups exist to pause, list and filter many jobs at once. Default: "DEFAULT". */
  group?: string;
  description?: string;
  /** Settings for the handler, which trigger data cannot override. */
  options?: unknown;
  /** `false` deletes the job with its last trigger. */
  durable?: boolean;
  /** The maximum number of this job's fires that run at once, across all nodes. */
  concurrency?: number | ConcurrencyInput;
  /** The maximum number of starts in any window of `per`, across all nodes. */
  rateLimit?: RateLimitInput;
  /** Jobs to fire when a run succeeds. */
  onSuccess?: Key | readonly Key[];
  /** Jobs to fire when a run has failed its last attempt. */
  onFailure?: Key | readonly Key[];
  /** Fires this job once when each of these jobs has succeeded since it last fired in this way. */
  after?: Key | readonly Key[];
  /** The job is overdue if no run has succeeded for this long. */
  expectSuccessWithin?: Duration;
  /** A dead-man service's URL. Each run requests `URL/start`, and then `URL` or `URL/fail`. */
  ping?: string;
} & {
    [Name in keyof H & string]: {
      /** The name of a function in the scheduler's `handlers`. */
      handler: Name;
      /** Default data for each fire: JSON of up to 1 MiB. A fire's or trigger's data is merged over it, key by key. */
      data?: Partial<HandlerData<H[Name]>> | UntypedData<H[Name]>;
    };
  }[keyof H & string];

/** `unknown` if the handler does not type its data. */
type UntypedData<F> = unknown extends HandlerData<F> ? unknown : never;

type HandlerTarget<H extends Handlers> = {
  [Name in keyof H & string]: PolicyInput & {
    /** The name of a function in the scheduler's `handlers`, in place of `job`. */
    handler: Name;
    job?: undefined;
  } & (Record<never, never> extends HandlerData<H[Name]>
      ? { data?: HandlerData<H[Name]> }
      : { data: HandlerData<H[Name]> });
}[keyof H & string];

/** A trigger, as `schedule` and `apply` take it: a schedule, and a `job` or a `handler`. */
export type TriggerInput<H extends Handlers = Handlers, Job extends Key = Key, Data = unknown> = ScheduleInput & {
  /** Generated if omitted. */
  name?: string;
  /** Groups exist to pause, list and filter many triggers at once. Default: "DEFAULT". */
  group?: string;
  description?: string;
  /** The name of a stored calendar. */
  calendar?: string;
  /** Among due work, the higher priority starts first. Default: 5. */
  priority?: number;
} & (
    | {
        /** The job to fire: a typed job, or the key of a stored one. */
        job: Job;
        handler?: undefined;
        /** JSON of up to 1 MiB, merged key by key over the job's data. */
        data?: Data;
      }
    | HandlerTarget<H>
  );

/** Everything that one source declares. */
export interface Definitions<H extends Handlers = Handlers> {
  /** A job that the source declared before and that is absent here is removed. */
  jobs?: readonly JobInput<H>[];
  /** A trigger that the source declared before and that is absent here is removed. */
  triggers?: readonly TriggerInput<H>[];
  /** By the name that a trigger's `calendar` refers to. */
  calendars?: Readonly<Record<string, CalendarInput>>;
}
