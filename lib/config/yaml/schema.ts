// The keys of a config and their types. Ranges and formats are validated by the code that parses each value.
import { z } from "zod";
import type { AgentInput, LaunchInput } from "../../dispatch/launch.ts";
import { messageOptions } from "../../handlers/message.ts";
import { commandOptions, httpOptions, moduleOptions } from "../../handlers/options.ts";
import type { ConcurrencyInput, RateLimitInput, RetryInput } from "../../model/input/inputs.ts";
import type { MailInput, NotificationRule } from "../../model/input/notification-rules.ts";
import { NOTIFICATION_EVENTS } from "../../model/monitor-records.ts";
import { type FieldDefinition, SCHEDULE_FIELDS } from "../../time/schedule/fields.ts";

/** Fails to compile if `T` has a field that the schema lacks. */
type SchemaFields<T> = Record<keyof T, z.ZodType>;

/** A smaller number was almost certainly meant as seconds. */
const MIN_BARE_DURATION_MS = 1000;

const optional = <T extends z.ZodType>(schema: T, description: string) => schema.optional().describe(description);
/** `choices` only feed editor completion; the engine validates the value. */
const enumString = <W extends string>(...choices: W[]) => z.string().meta({ enum: choices }) as unknown as z.ZodType<W>;
const recordSchema = <T extends z.ZodType>(schema: T) => z.record(z.string(), schema);
const string = z.string();
const number = z.number();
const boolean = z.boolean();
const stringOrNumber = z.union([string, number]);
const duration = z.union([
  string,
  number.refine((value) => !(value > 0 && value < MIN_BARE_DURATION_MS), {
    error: ({ input }) =>
      `needs a unit, because ${input} means milliseconds. Write ${input}s for seconds, or ${input}ms`,
  }),
]);
const timeZone = optional(string, SCHEDULE_FIELDS.timeZone.description);
const description = optional(string, "A free-form description.");
const jobKey = z.union([string, z.strictObject({ group: string.optional(), name: string })]);
const jobKeys = z.union([...jobKey.options, z.array(jobKey)]);

const SCHEMA_BY_FIELD_TYPE = {
  string,
  strings: z.array(string),
  integer: number,
  boolean,
  duration,
  instant: stringOrNumber,
};

function toValueSchema(field: FieldDefinition): z.ZodType {
  if (field.type === "enum") return enumString(...field.choices);
  if (field.type === "object") return z.strictObject(toObjectShape(field.fields));
  return SCHEMA_BY_FIELD_TYPE[field.type];
}

function toObjectShape<Name extends string>(fields: Readonly<Record<Name, FieldDefinition>>): Record<Name, z.ZodType> {
  const entries = Object.entries<FieldDefinition>(fields).map(([name, field]) => {
    const schema = toValueSchema(field);
    return [name, field.required ? schema.describe(field.description) : optional(schema, field.description)];
  });
  return Object.fromEntries(entries);
}

const launchTrigger = z.strictObject({
  name: optional(string, "Defaults to the job's name. Required if the job has several triggers."),
  ...toObjectShape(SCHEDULE_FIELDS),
  calendar: optional(string, "The name of a calendar whose times are excluded."),
  priority: optional(
    number,
    "Among triggers that are due at the same time, the higher priority fires first: 5 by default.",
  ),
  data: optional(z.unknown(), "Merged over the job's data."),
  description,
});

const trigger = launchTrigger.extend({
  group: optional(string, "Its job's group by default."),
});

const retry = z.strictObject({
  attempts: number.describe("The maximum number of attempts, including the first."),
  delay: optional(duration, "The delay before the second attempt: 1s by default."),
  factor: optional(number, "Multiplies each later delay: 2 by default."),
  maxDelay: optional(duration, "The maximum delay: 1h by default."),
  jitter: optional(number, "From 0 to 1: shortens each delay by a random fraction up to this. 0 by default."),
} satisfies SchemaFields<RetryInput>);

const limitScope = {
  by: optional(string, "A key of the fire's data. Each of its values has a separate limit."),
  name: optional(string, "Jobs that use the same name share the limit."),
};

const concurrencyLimit = z.strictObject({
  max: number.describe("The maximum number of concurrent runs."),
  ...limitScope,
} satisfies SchemaFields<ConcurrencyInput>);

const rateLimit = z.strictObject({
  max: number.describe("The maximum number of starts in any window of per."),
  per: duration.describe("The length of the window, such as 1m."),
  ...limitScope,
} satisfies SchemaFields<RateLimitInput>);

const httpRequest = httpOptions.safeExtend({
  timeout: optional(duration, httpOptions.shape.timeout.description as string),
});
const message = messageOptions.safeExtend({
  expiresAfter: optional(duration, messageOptions.shape.expiresAfter.description as string),
});

const jobTemplate = z.strictObject({
  ...commandOptions.partial().shape,
  killAfter: optional(duration, commandOptions.shape.killAfter.description as string),
  http: optional(z.union([httpOptions.shape.url, httpRequest]), "An HTTP request, or just its URL."),
  module: optional(z.union([moduleOptions.shape.path, moduleOptions]), "A JavaScript handler, or just its file."),
  message: optional(message, "A message for the broker."),
  launch: optional(string, "The name of a scheduled launch to send, with this job's data."),
  handler: optional(string, "The name of a handler that an embedding program registers."),
  data: optional(z.unknown(), "Any JSON, passed to each run."),
  overlap: optional(
    enumString("allow", "wait", "skip", "replace"),
    "What to do if the previous run is still in progress: allow by default.",
  ),
  timeout: optional(duration, "The maximum duration of a run."),
  retry: optional(z.union([number, retry]), "The number of retries after a failure, or a retry policy."),
  concurrency: optional(z.union([number, concurrencyLimit]), "Limits the job's concurrent runs, across all nodes."),
  rateLimit: optional(rateLimit, "Limits how often the job's runs start, across all nodes."),
  recover: optional(boolean, "false: a run that a crash interrupts is not retried."),
  after: optional(jobKeys, "Fires this job once each of these jobs has succeeded since its last such fire."),
  onSuccess: optional(jobKeys, "Jobs to fire when a run succeeds."),
  onFailure: optional(jobKeys, "Jobs to fire when a run fails its last attempt."),
  expectSuccessWithin: optional(duration, "The job is overdue if no run has succeeded for this long."),
  ping: optional(string, "A dead-man service's URL. Each run requests URL/start, and then URL or URL/fail."),
  description,
});

const jobDefaults = jobTemplate.omit({
  command: true,
  stdin: true,
  http: true,
  module: true,
  message: true,
  launch: true,
  handler: true,
  after: true,
  ping: true,
});

const job = jobTemplate.extend({
  name: optional(string, "Its key by default. Lets jobs of two groups share a name."),
  group: optional(string, "DEFAULT by default."),
  runAtStart: optional(boolean, "Also runs whenever the scheduler starts."),
  triggers: optional(z.array(trigger), "When it runs."),
});

const calendar = z.strictObject({
  type: optional(
    enumString("holiday", "annual", "monthly", "weekly", "daily", "cron"),
    "The calendar type, which determines the format of exclude.",
  ),
  ics: optional(string, "An iCalendar file whose all-day events are holidays."),
  exclude: optional(
    z.union([string, z.array(stringOrNumber)]),
    "Dates, days of the year or month, weekdays, or a cron expression.",
  ),
  from: optional(string, "For daily: the start of the excluded time range."),
  to: optional(string, "For daily: the end of the excluded time range."),
  invert: optional(boolean, "For daily: excludes all times outside the range instead."),
  timeZone,
  description,
  get base() {
    return calendar.optional().describe("Another calendar, whose exclusions also apply.");
  },
});

const agent = z.strictObject({
  agentId: string.describe("The name under which hosts register the agent's code."),
  agentType: optional(string, "JMS for an agent that consumes from a queue or topic."),
  agentName: string.optional(),
  configId: string.optional(),
  maxExecutionTime: optional(stringOrNumber, "Seconds, or a duration such as 5m."),
  jmsQueueConfig: optional(
    z.strictObject({
      queueName: string,
      queueType: enumString("queue", "topic").optional(),
      isDurable: z.union([boolean, string]).optional(),
      messageSelector: string.optional(),
    }),
    "The queue or topic that an agent of type JMS consumes from.",
  ),
  parameters: optional(recordSchema(string), "String parameters for the agent."),
} satisfies SchemaFields<AgentInput>);

const launch = z.strictObject({
  application: string.describe("The application whose hosts run it."),
  pool: string.describe("The name of one of the pools."),
  mode: optional(enumString("any", "many"), "On one live host of the pool (the default), or on each."),
  triggers: optional(z.array(launchTrigger), "When it runs."),
  asap: optional(boolean, "Keeps it running, in place of triggers."),
  expiresAfter: optional(duration, "How long after its scheduled time a host may still start it: 1h by default."),
  agents: z.array(agent),
  expectReports: optional(boolean, "false: its consumers send no reports, so a fire ends when it is delivered."),
  ...jobTemplate.pick({
    data: true,
    retry: true,
    onSuccess: true,
    onFailure: true,
    expectSuccessWithin: true,
    ping: true,
  }).shape,
  overlap: optional(
    enumString("allow", "wait", "skip"),
    "What to do if the previous launch is still in progress: allow by default.",
  ),
  description,
} satisfies SchemaFields<LaunchInput>);

const host = z.strictObject({
  name: optional(string, "Its server name: its key by default."),
  application: string.describe("The application whose launches it runs."),
  agents: string.describe("A module whose default export maps each agentId to a function."),
  concurrency: optional(number, "The maximum number of concurrent scheduled launches in mode any: 1 by default."),
});

const notificationEvent = enumString(...NOTIFICATION_EVENTS);

const notificationRule = z.strictObject({
  on: optional(z.union([notificationEvent, z.array(notificationEvent)]), "The events to report: all by default."),
  jobs: optional(jobKeys, "The jobs to report on: all by default."),
  webhook: optional(string, "A URL that receives each notification as JSON, in a form that Slack accepts."),
  mail: optional(
    z.strictObject({
      to: z.union([string, z.array(string)]).describe("The recipients."),
      from: optional(string, "The sender: citrine@ and the host name by default."),
      smtp: string.describe("The mail server, such as smtp://user:password@host:587."),
    } satisfies SchemaFields<MailInput>),
    "Sends each notification by mail.",
  ),
} satisfies SchemaFields<NotificationRule>);

const pemFile = optional(string, "A PEM file.");

export const classesSchema = recordSchema(jobTemplate);

export const configSchema = z.strictObject({
  include: optional(
    z.union([string, z.array(string)]),
    "Files or globs with more jobs, calendars, pools and launches.",
  ),
  envFile: optional(z.union([string, z.array(string)]), "Files of NAME=value lines, whose values are secrets."),
  defaults: optional(jobDefaults, "Keys for every job of this file, and of the files that it includes."),
  timeZone,
  store: optional(
    z.union([string, z.strictObject({ url: string, schema: string.optional() })]),
    "A directory, a postgres:// URL or :memory:. By default, the directory state next to this file.",
  ),
  broker: optional(
    z.union([string, z.strictObject({ url: string, ca: pemFile, cert: pemFile, key: pemFile })]),
    "A stomp:// or amqp:// URL: in-process by default.",
  ),
  concurrency: optional(number, "The maximum number of concurrent runs: 100 by default."),
  misfireThreshold: optional(duration, "How late an occurrence may be before it counts as missed: 60s by default."),
  keepRemoved: optional(duration, "How long removed triggers are kept: 7d by default."),
  lease: optional(duration, "In a cluster, how long a node keeps its runs without a heartbeat: 10s by default."),
  logs: optional(
    z.strictObject({
      maxAge: optional(duration, "How long a run's log is retained: 30d by default."),
      maxSize: optional(stringOrNumber, "The limit of all logs together: 1GiB by default. 0 turns logs off."),
      maxRunSize: optional(stringOrNumber, "A run with more output keeps its beginning and its end: 32MiB by default."),
    }),
    "The retention of run logs.",
  ),
  grace: optional(duration, "How long a shutdown waits for running jobs: 30s by default."),
  notify: optional(z.array(notificationRule), "Where failures, missed runs, overdue jobs and recoveries are reported."),
  reminderInterval: optional(
    duration,
    "The minimum time between notifications of one event for one job: 1h by default.",
  ),
  jobs: optional(recordSchema(job), "Jobs by name."),
  calendars: optional(recordSchema(calendar), "Times that triggers exclude, by name."),
  pools: optional(recordSchema(z.array(string)), "Lists of server names, by name."),
  launches: optional(recordSchema(launch), "Groups of agents to start on hosts, by name."),
  hosts: optional(recordSchema(host), "Agent hosts that run inside this process, by server name."),
  quartz: optional(
    z.strictObject({
      files: optional(z.union([string, z.array(string)]), "Jobs XML files, or a quartz.properties."),
      classes: optional(classesSchema, "The job template that replaces each Quartz job class."),
    }),
    "Quartz config files, which are loaded without conversion.",
  ),
});

export type RootConfig = z.infer<typeof configSchema>;
export type JobConfig = z.infer<typeof job>;
export type JobTemplateConfig = z.infer<typeof jobTemplate>;
export type JobDefaultsConfig = z.infer<typeof jobDefaults>;
export type CalendarConfig = z.infer<typeof calendar>;

const TRIGGERS_HINT = 'A job\'s schedule goes in its list of triggers, as in triggers: [{ cron: "0 2 * * *" }].';

/** Error hints for keys that are commonly misplaced, or that come from other tools. */
export const KEY_HINTS: ReadonlyMap<string, string> = new Map([
  ...["cron", "rrule", "every", "fixedDelay", "at", "calendar", "misfire"].map((key) => [key, TRIGGERS_HINT] as const),
  ["schedule", TRIGGERS_HINT],
  ["interval", 'Did you mean "every", in a trigger?'],
  ["retries", 'Did you mean "retry"?'],
  ["environment", 'Did you mean "env", in a job?'],
  ["tz", 'Did you mean "timeZone"?'],
  ["cmd", 'Did you mean "command", in a job?'],
  ["enabled", "To disable a job or trigger, use citrine pause or comment it out."],
]);
