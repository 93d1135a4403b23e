import { type Logger, standardErrorLogger } from "../common/logger.ts";
import { createInputError, formatValue, validateFields, validateInteger } from "../common/validation.ts";
import type { Handlers, Middleware } from "../model/fire.ts";
import type { NotificationOptions } from "../model/input/notification-rules.ts";
import { isTypedJob, type TypedJob } from "../model/input/typed-job.ts";
import { parseRunLogOptions, type RunLogLimits, type RunLogOptions } from "../run-logs/limits.ts";
import type { JobStore } from "../store/store.ts";
import { type Clock, systemClock } from "../time/clock/clock.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";
import { getHostTimeZone, validateTimeZone } from "../time/zone/zone.ts";
import type { TransitionConfig } from "../transitions/config.ts";

/** The options of `Scheduler.open`. */
export interface SchedulerOptions<H extends Handlers = Handlers> extends NotificationOptions {
  /** A `FileStore`, a `PostgresStore` or, for tests, a `RamStore`. */
  store: JobStore;
  /** Functions by name, to which jobs and triggers refer. */
  handlers?: H;
  /** Jobs from `defineJob`. Each is stored, and its handler is added. */
  jobs?: readonly TypedJob[];
  /** Wraps every run, with the first outermost. */
  middleware?: readonly Middleware[];
  /** A `ManualClock`, for tests. Default: the system's. */
  clock?: Clock;
  /** The maximum number of concurrent runs in this process. Default: 100. */
  concurrency?: number;
  /** For triggers without a `timeZone`. Default: the host's. */
  timeZone?: string;
  /** An occurrence that is later than this is a misfire. Default: 60 s. */
  misfireThreshold?: Duration;
  /** How long unscheduled triggers and finished one-shots are retained. Default: 7 days. */
  keepRemoved?: Duration;
  /** In a cluster, how long a node without a heartbeat keeps its running fires. Default: 10 s. */
  lease?: Duration;
  /** The retention of run logs. */
  logs?: RunLogOptions | undefined;
  /** By default, warnings and errors go to standard error. */
  logger?: Logger;
}

export interface Settings {
  readonly store: JobStore;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly middleware: readonly Middleware[];
  readonly jobs: readonly TypedJob[];
  /** Changed by `Scheduler.setConcurrency`. */
  concurrency: number;
  readonly timeZone: string;
  readonly lease: number;
  readonly logs: Partial<RunLogLimits>;
  readonly config: TransitionConfig;
}

const FIELDS = new Set<keyof SchedulerOptions>([
  "store",
  "handlers",
  "jobs",
  "middleware",
  "notify",
  "reminderInterval",
  "clock",
  "concurrency",
  "timeZone",
  "misfireThreshold",
  "keepRemoved",
  "lease",
  "logs",
  "logger",
]);

export function parseOptions(options: SchedulerOptions): Settings {
  validateFields(options, FIELDS, "a scheduler's options");
  const { store, clock = systemClock, logger = standardErrorLogger, timeZone } = options;
  if (typeof store?.transact !== "function") {
    throw createInputError(["store"], 'options.store is required, such as new FileStore("state") or new RamStore().');
  }
  return {
    store,
    clock,
    logger,
    jobs: validateArray(options.jobs, isTypedJob, "jobs", "a job from defineJob"),
    middleware: validateArray(options.middleware, (each) => typeof each === "function", "middleware", "a function"),
    timeZone: timeZone === undefined ? getHostTimeZone() : validateTimeZone(timeZone, ["timeZone"]),
    ...parseLimits(options),
  };
}

function validateArray<T>(
  items: readonly T[] = [],
  isValid: (item: T) => boolean,
  field: string,
  expected: string,
): T[] {
  if (!Array.isArray(items))
    throw createInputError([field], `${field} must be an array; received ${formatValue(items)}.`);
  const index = items.findIndex((item) => !isValid(item));
  if (index < 0) return [...items];
  throw createInputError(
    [field, index],
    `${field}[${index}] must be ${expected}; received ${formatValue(items[index])}.`,
  );
}

export function parseLimits(
  options: Omit<SchedulerOptions, "store" | "jobs">,
): Pick<Settings, "concurrency" | "lease" | "logs" | "config"> {
  const parseField = (field: "misfireThreshold" | "keepRemoved" | "lease", fallback: string, minimum: number): number =>
    validateInteger(parseDuration(options[field] ?? fallback, [field]), minimum, Number.MAX_SAFE_INTEGER, [field]);
  return {
    concurrency: validateInteger(options.concurrency ?? 100, 1, 1_000_000, ["concurrency"]),
    lease: parseField("lease", "10s", 100),
    logs: parseRunLogOptions(options.logs),
    config: {
      misfireThreshold: parseField("misfireThreshold", "60s", 0),
      keepRemoved: parseField("keepRemoved", "7d", 0),
    },
  };
}
