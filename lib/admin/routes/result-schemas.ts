// The schemas of responses, for the OpenAPI document. `defineRoute` checks each against the type that its route returns.
import { z } from "zod";
import { FIRE_STATES, OUTCOMES, SKIP_REASONS } from "../../model/records.ts";
import type { CalendarInput } from "../../time/calendar/calendar.ts";
import { scheduleResult } from "./schedule-schemas.ts";

export const timestamp = z.iso.datetime();
export const fullKey = z.strictObject({ group: z.string(), name: z.string() }).meta({ id: "Key" });
export const outcome = z.enum(OUTCOMES);
export const empty = z.strictObject({});
export const count = z.strictObject({ count: z.int() });
export const fireId = z.strictObject({ fireId: z.string() });
export const scheduled = fullKey.extend({ nextFireTime: timestamp.optional() }).meta({ id: "Scheduled" });
export const resumed = z.strictObject({ resumed: z.boolean(), missed: z.int(), message: z.string() });

const optionalString = z.string().optional();
const stringList = z.array(z.string());
const triggerState = z.enum(["waiting", "paused", "blocked", "finished", "removed"]);

export function createListSchema<Item extends z.ZodType>(item: Item) {
  return z.strictObject({ items: z.array(item) });
}

export function createPageSchema<Item extends z.ZodType>(item: Item) {
  return createListSchema(item).extend({ next: optionalString.describe("Absent on the last page.") });
}

const trigger = fullKey
  .extend({
    state: triggerState,
    job: fullKey.optional(),
    handler: optionalString,
    description: optionalString,
    schedule: scheduleResult,
    timeZone: z.string(),
    calendar: optionalString,
    priority: z.int(),
    data: z.unknown().optional(),
    startTime: timestamp,
    previousFireTime: timestamp.optional(),
    nextFireTime: timestamp.optional(),
    timesFired: z.int(),
    source: optionalString.describe("The config that declares it. Absent if it was added at run time."),
    removedAt: timestamp.optional(),
    removedBecause: z.enum(["finished", "unscheduled", "dropped"]).optional(),
  })
  .meta({ id: "Trigger" });

export const describedTrigger = trigger.extend({
  meaning: z.string().describe("The schedule in English."),
  recentFailures: z.int().describe("Its failed attempts in the last 24 hours."),
});

export const fireExplanation = z.strictObject({
  meaning: z.string(),
  last: z.string(),
  next: z.string(),
  notes: stringList,
  upcoming: z.array(timestamp),
  text: z.string(),
});

export const explanation = fireExplanation.extend({ trigger });

const concurrencyLimit = z.strictObject({ max: z.int(), by: optionalString, name: optionalString });

export const job = fullKey
  .extend({
    handler: z.string(),
    description: optionalString,
    data: z.unknown().optional(),
    overlap: z.enum(["allow", "wait", "skip", "replace"]),
    timeout: z.number().optional(),
    retry: z
      .strictObject({
        attempts: z.int(),
        delay: z.number(),
        factor: z.number(),
        maxDelay: z.number(),
        jitter: z.number().optional(),
      })
      .optional(),
    recover: z.boolean(),
    concurrency: concurrencyLimit.optional(),
    rateLimit: concurrencyLimit.extend({ per: z.number().describe("In milliseconds.") }).optional(),
    durable: z.boolean(),
    paused: z.boolean(),
    otherPause: optionalString.describe("Describes a pause of a group, or of the job's triggers."),
    after: z.array(fullKey),
    expectSuccessWithin: z.number().describe("In milliseconds.").optional(),
    onSuccess: z.array(fullKey),
    onFailure: z.array(fullKey),
    source: optionalString,
  })
  .meta({ id: "Job" });

const attemptError = z.strictObject({
  name: z.string(),
  message: z.string(),
  code: z.union([z.string(), z.number()]).optional(),
  stack: optionalString,
});

export const fire = z
  .strictObject({
    id: z.string(),
    state: z.enum(FIRE_STATES),
    trigger: fullKey,
    job: fullKey.optional(),
    handler: z.string(),
    cause: z.enum(["schedule", "enqueue", "manual", "backfill", "chain"]),
    scheduledAt: timestamp,
    attempt: z.int(),
    node: optionalString,
    startedAt: timestamp.optional(),
    dueAt: timestamp.optional(),
    finishedAt: timestamp.optional(),
    priority: z.int(),
    waitingFor: optionalString,
    data: z.unknown().optional(),
    progress: z.unknown().optional(),
    result: z.unknown().optional(),
    error: attemptError.optional().describe("The error of the latest failed attempt."),
    errors: z.array(attemptError.extend({ attempt: z.int() })).describe("Oldest first."),
    message: optionalString,
  })
  .meta({ id: "Fire" });

export const fireOutcome = fire.pick({ state: true, result: true, error: true, message: true });

export const jobStats = z.strictObject({
  job: fullKey.optional(),
  handler: optionalString.describe("Set instead of `job` for the runs that have no durable job."),
  succeeded: z.int().describe("Attempts that succeeded."),
  failed: z.int().describe("Attempts that failed or timed out."),
  interrupted: z.int().describe("Attempts that a crash, a shutdown or a request ended."),
  skipped: z.int(),
  totalDuration: z.int().describe("Of all attempts, in milliseconds."),
  pending: z.int(),
  blocked: z
    .int()
    .describe("The pending fires that a limit, a pause, a dependency or a missing handler keeps from starting."),
  running: z.int(),
  failedFires: z.int().describe("Failed fires that are retained."),
  earliestDueAt: timestamp.optional().describe("The earliest due time of the pending fires."),
});

export const queue = jobStats.pick({ pending: true, blocked: true, running: true, failedFires: true }).extend({
  at: timestamp.describe("When it was counted. A large backlog is counted less often."),
  oldestDueAge: z.number().describe("In milliseconds; 0 if no fire is due."),
});

export const historyEntry = z
  .strictObject({
    sequence: z.int(),
    at: timestamp.describe("When it was recorded."),
    trigger: fullKey,
    job: fullKey.optional(),
    outcome,
    scheduledAt: timestamp.describe("The occurrence, or the first of a span."),
    fireId: optionalString,
    attempt: z.int().optional(),
    startedAt: timestamp.optional(),
    duration: z.number().optional().describe("In milliseconds."),
    node: optionalString,
    error: optionalString,
    reason: z.enum(SKIP_REASONS).optional().describe("Why it was skipped."),
    until: timestamp.optional().describe("The last occurrence of a span."),
    count: z.int().describe("The number of occurrences."),
    more: z.boolean().describe("Whether `count` is only a lower bound."),
    message: optionalString,
    detail: z
      .record(z.string(), z.unknown())
      .optional()
      .describe("The values passed to `fire.note`, such as an exit code and output."),
  })
  .meta({ id: "HistoryEntry" });

const timelineRow = z.strictObject({
  trigger: fullKey,
  state: triggerState.optional().describe("Absent if the trigger was deleted and only its history remains."),
  historyStart: timestamp.optional().describe("Set if runs before this time are missing."),
  intervals: z.array(
    z.strictObject({
      kind: z.enum([...OUTCOMES, "running", "upcoming"]),
      from: timestamp,
      to: timestamp,
      count: z.int(),
    }),
  ),
});

export const timeline = z.strictObject({ from: timestamp, now: timestamp, to: timestamp, rows: z.array(timelineRow) });

const groupMatcher = z.union([
  z.string(),
  z.strictObject({ startsWith: optionalString, endsWith: optionalString, contains: optionalString }),
]);

export const groups = z.strictObject({
  triggers: stringList,
  jobs: stringList,
  paused: z.array(z.strictObject({ of: z.enum(["triggers", "jobs"]), groups: groupMatcher })),
});

export const calendar = z.strictObject({
  name: z.string(),
  // The other fields depend on `type`, and the document does not list them.
  calendar: z.looseObject({ type: z.string() }) as unknown as z.ZodType<CalendarInput>,
});

export const status = z.strictObject({
  version: z.string(),
  now: timestamp,
  node: z.string(),
  timeZone: z.string(),
  readOnly: z.boolean(),
  dispatch: z.boolean().describe("Whether an agent manager is running."),
  health: z.strictObject({
    ok: z.boolean(),
    failing: z.array(z.enum(["store", "scheduler", "broker", "manager"])),
    problems: stringList,
    state: z.enum(["standby", "started", "closing", "closed"]),
    store: z.strictObject({
      kind: z.string(),
      problem: optionalString,
      details: z.record(z.string(), z.union([z.string(), z.number()])).optional(),
    }),
    broker: z.strictObject({ name: z.string(), connected: z.boolean(), since: timestamp }).optional(),
  }),
  stats: z
    .record(z.enum(["jobs", "active", "removed", "running", "pending", "calendars"]), z.int())
    .optional()
    .describe("Absent while the store cannot be read."),
});

export const node = z.strictObject({
  id: z.string(),
  host: z.string(),
  pid: z.int(),
  handlers: stringList,
  startedAt: timestamp,
  leaseUntil: timestamp,
});

export const lostNode = node.omit({ leaseUntil: true }).extend({
  lostAt: timestamp,
  runs: z.int().describe("The running fires that were recovered from it."),
});

export const failureSummary = z
  .strictObject({
    since: timestamp.describe("The start of the hour that was 24 hours ago."),
    count: z.int(),
    more: z.boolean().describe("Whether `count` is only a lower bound."),
    triggerCount: z.int().describe("Includes the triggers that `limit` omits."),
    triggers: z.array(z.strictObject({ latest: historyEntry, count: z.int() })),
  })
  .meta({ id: "FailureSummary" });

const host = z.strictObject({
  name: z.string(),
  application: z.string(),
  state: z.enum(["on", "draining", "off", "lost", "unknown"]),
  alive: z.boolean(),
  incarnation: z.int(),
  lastSeen: timestamp,
  load: z.int(),
  launches: stringList.describe("The ASAP launches assigned to it."),
});

const launch = z.strictObject({
  name: z.string(),
  application: z.string(),
  pool: z.string(),
  mode: z.enum(["any", "many"]),
  asap: z.boolean(),
  paused: z.boolean(),
  agents: stringList,
  source: optionalString,
  hosts: z.array(
    z.strictObject({
      name: z.string(),
      state: z.enum(["starting", "running", "stopping", "failed", "unknown"]),
      error: optionalString,
    }),
  ),
  summary: z.string(),
});

export const dispatch = z.strictObject({
  pools: z.array(
    z.strictObject({
      name: z.string(),
      servers: stringList,
      liveServers: z.array(z.strictObject({ application: z.string(), servers: stringList })),
      source: optionalString,
    }),
  ),
  hosts: z.array(host),
  launches: createPageSchema(launch),
});

export const errorBody = z
  .strictObject({
    error: z.strictObject({
      code: z.string(),
      message: z.string(),
      path: z
        .array(z.union([z.string(), z.int()]))
        .optional()
        .describe("The location of the invalid value in the input."),
    }),
  })
  .meta({ id: "ErrorBody" });
