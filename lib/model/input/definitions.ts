// Validates user input and converts it to the stored form. Options with default values are omitted.

import { CitrineError, type InputPath } from "../../common/errors.ts";
import { forEachYielding } from "../../common/iteration.ts";
import type { Mutable } from "../../common/types.ts";
import {
  createInputError,
  formatValue,
  validateEnum,
  validateFields,
  validateInteger,
  validateString,
} from "../../common/validation.ts";
import { maskEmbeddedSecrets } from "../../secrets/detect.ts";
import { type Calendar, parseCalendar } from "../../time/calendar/calendar.ts";
import { parseSchedule, SCHEDULE_KEYS, type Schedule, type ScheduleInput } from "../../time/schedule/schedule.ts";
import { HOUR } from "../../time/zone/civil.ts";
import { parseDuration } from "../../time/zone/duration.ts";
import { toJsonText } from "../json.ts";
import { type Key, toId, validateName } from "../keys.ts";
import type { ConcurrencyLimit } from "../records.ts";
import {
  DEFAULT_PRIORITY,
  type JobDefinition,
  type RetryPolicy,
  type RunPolicy,
  type TriggerDefinition,
} from "../records.ts";
import { shareDefinition } from "../shared-definitions.ts";
import type {
  ConcurrencyInput,
  Definitions,
  JobInput,
  PolicyInput,
  RateLimitInput,
  RetryInput,
  TriggerInput,
} from "./inputs.ts";

export interface ParsedJob {
  readonly id: string;
  readonly definition: JobDefinition;
}

export interface ParsedTrigger {
  readonly id: string;
  readonly definition: TriggerDefinition;
  readonly priority: number;
}

export interface ParsedDefinitions {
  readonly jobs: readonly ParsedJob[];
  readonly triggers: readonly ParsedTrigger[];
  readonly calendars: Readonly<Record<string, Calendar>>;
}

type DefinitionKind = "job" | "trigger";

const POLICY_FIELDS = ["overlap", "timeout", "retry", "recover"] as const;
const COMMON_FIELDS = ["name", "group", "description", "handler", "data", ...POLICY_FIELDS];
const JOB_FIELDS = new Set([
  ...COMMON_FIELDS,
  "options",
  "durable",
  "onSuccess",
  "onFailure",
  "after",
  "expectSuccessWithin",
  "ping",
  "concurrency",
  "rateLimit",
]);
const LIMIT_FIELDS = { concurrency: new Set(["max", "by", "name"]), rateLimit: new Set(["max", "per", "by", "name"]) };
const TRIGGER_FIELDS = new Set([...COMMON_FIELDS, "job", "calendar", "priority", ...SCHEDULE_KEYS]);
const RETRY_FIELDS = new Set(["attempts", "delay", "factor", "maxDelay", "jitter"]);
const DEFINITIONS_FIELDS = new Set(["jobs", "triggers", "calendars"]);
const ITEMS_PER_YIELD = 250;
const MAX_ATTEMPTS = 1_000_000;

export function parseJob(input: JobInput): ParsedJob {
  validateFields(input, JOB_FIELDS, "a job");
  const definition: Mutable<JobDefinition> = { handler: validateName(input.handler, ["handler"]) };
  const policy = { ...parsePolicy(input), ...parseLimits(input) };
  if (Object.keys(policy).length > 0) definition.policy = policy;
  if (input.options !== undefined) definition.options = toJsonText(input.options, "options");
  if (input.data !== undefined) definition.data = toJsonText(input.data, "data");
  if (input.description !== undefined) definition.description = validateString(input.description, ["description"]);
  if (!validateEnum(input.durable ?? true, [true, false], ["durable"])) definition.durable = false;
  for (const field of ["onSuccess", "onFailure", "after"] as const) {
    const keys: readonly Key[] = [input[field] ?? []].flat();
    if (keys.length > 0) definition[field] = [...new Set(keys.map((key) => toId(key, field)))];
  }
  if (input.expectSuccessWithin !== undefined) definition.expectSuccessWithin = parseSuccessWindow(input);
  if (input.ping !== undefined) definition.ping = validatePingUrl(input.ping);
  return { id: toId(input), definition };
}

function parseSuccessWindow({ expectSuccessWithin, durable }: JobInput): number {
  const path = ["expectSuccessWithin"];
  const withinMs = parseDuration(expectSuccessWithin, path);
  if (withinMs === 0) throw createInputError(path, "expectSuccessWithin must be greater than 0; received 0.");
  if (durable === false)
    throw createInputError(path, "expectSuccessWithin requires a durable job. Remove durable: false.");
  return withinMs;
}

/** The messages omit the value, which may be a secret. */
function validatePingUrl(url: unknown): string {
  const isUrl = typeof url === "string" && (url.startsWith("${") || /^https?:\/\/[^\s/]\S*$/i.test(url));
  if (!isUrl) throw createInputError(["ping"], "ping must be a URL that begins with http:// or https://.");
  if (maskEmbeddedSecrets(validateString(url, ["ping"])) === url) return url;
  throw createInputError(
    ["ping"],
    `ping contains a password or token, which would be stored with the job. Replace it with a \${NAME} reference.`,
  );
}

/** `generateName` names a trigger that has no name. Without it, `input.name` is required. */
export function parseTrigger(
  input: TriggerInput,
  timeZone: string,
  generateName?: (definition: TriggerDefinition) => string,
): ParsedTrigger {
  validateFields(input, TRIGGER_FIELDS, "a trigger");
  if ((input.job === undefined) === (input.handler === undefined)) {
    const received = input.job === undefined ? "neither" : "both";
    throw createInputError(["job"], `A trigger must have exactly one of job and handler; received ${received}.`);
  }
  const schedule = parseSchedule(input, timeZone, getHashKey);
  assertMovesHaveCalendar(schedule, input.calendar);
  const definition = createTriggerDefinition(input, schedule);
  const policy = parsePolicy(input as PolicyInput);
  if (policy && input.job !== undefined) {
    const [field = ""] = Object.keys(policy);
    throw createInputError([field], `${field} cannot be set on a trigger that has a job. Set it on the job.`);
  }
  if (policy) definition.policy = policy;
  if (input.calendar !== undefined) definition.calendar = validateName(input.calendar, ["calendar"]);
  if (input.data !== undefined) definition.data = toJsonText(input.data, "data");
  if (input.description !== undefined) definition.description = validateString(input.description, ["description"]);
  const priority = parsePriority(input.priority);
  if (input.name !== undefined) return { id: toId(input as Key), definition: shareDefinition(definition), priority };
  if (!generateName)
    throw createInputError(
      ["name"],
      "name is required for a declared trigger, since it identifies the trigger in the next apply.",
    );
  const name = generateName(definition);
  const id = input.group === undefined ? name : toId({ group: input.group, name });
  return { id, definition: shareDefinition(definition), priority };
}

/** `unnamed` is part of the literals, because adding it later would allocate 40 more bytes for each trigger. */
function createTriggerDefinition(input: TriggerInput, schedule: Schedule): Mutable<TriggerDefinition> {
  const isNamed = input.name !== undefined;
  if (input.job === undefined) {
    const handler = validateName(input.handler, ["handler"]);
    return isNamed ? { handler, schedule } : { handler, schedule, unnamed: true };
  }
  const job = toId(input.job, "job");
  return isNamed ? { job, schedule } : { job, schedule, unnamed: true };
}

/** An unnamed trigger's key depends on its schedule, so it is identified by what it runs. */
function getHashKey(input: ScheduleInput): string {
  const { name, job, handler, data } = input as TriggerInput;
  if (name !== undefined) return toId(input as Key);
  return JSON.stringify([
    job === undefined ? handler : toId(job, "job"),
    data === undefined ? "" : toJsonText(data, "data"),
  ]);
}

export function assertMovesHaveCalendar({ ifExcluded }: Schedule, calendar: string | undefined): void {
  if (ifExcluded === undefined || calendar !== undefined) return;
  throw createInputError(
    ["ifExcluded"],
    "ifExcluded has no effect without calendar. Set calendar, or remove ifExcluded.",
  );
}

export function parsePriority(priority: unknown): number {
  return priority === undefined ? DEFAULT_PRIORITY : validateInteger(priority, -(2 ** 31), 2 ** 31 - 1, ["priority"]);
}

function parseLimit(input: RateLimitInput | ConcurrencyInput, field: "concurrency" | "rateLimit"): ConcurrencyLimit {
  validateFields(input, LIMIT_FIELDS[field], field, [field]);
  const limit: Mutable<ConcurrencyLimit> = { max: validateInteger(input.max, 1, 2 ** 31 - 1, [field, "max"]) };
  for (const key of ["by", "name"] as const)
    if (input[key] !== undefined) limit[key] = validateName(input[key], [field, key]);
  return limit;
}

function parseLimits({ concurrency, rateLimit }: JobInput): Pick<RunPolicy, "concurrency" | "rateLimit"> {
  const limits: Mutable<RunPolicy> = {};
  if (typeof concurrency === "number")
    limits.concurrency = { max: validateInteger(concurrency, 1, 2 ** 31 - 1, ["concurrency"]) };
  else if (concurrency !== undefined) limits.concurrency = parseLimit(concurrency, "concurrency");
  if (rateLimit !== undefined) {
    limits.rateLimit = {
      ...parseLimit(rateLimit, "rateLimit"),
      per: parseDuration(rateLimit.per, ["rateLimit", "per"]),
    };
    if (limits.rateLimit.per === 0)
      throw createInputError(["rateLimit", "per"], "rateLimit.per must be greater than 0; received 0.");
  }
  return limits;
}

function parsePolicy({ overlap, timeout, retry, recover }: PolicyInput): RunPolicy | undefined {
  if (overlap === undefined && timeout === undefined && retry === undefined && recover === undefined) return undefined;
  const policy: Mutable<RunPolicy> = {};
  const overlapPolicy = validateEnum(overlap ?? "allow", ["allow", "wait", "skip", "replace"] as const, ["overlap"]);
  if (overlapPolicy !== "allow") policy.overlap = overlapPolicy;
  if (timeout !== undefined) policy.timeout = parseDuration(timeout, ["timeout"]);
  if (policy.timeout === 0)
    throw createInputError(["timeout"], "timeout must be greater than 0; received 0. Omit it for no limit.");
  if (retry !== undefined) policy.retry = parseRetry(retry);
  if (!validateEnum(recover ?? true, [true, false], ["recover"])) policy.recover = false;
  return Object.keys(policy).length > 0 ? policy : undefined;
}

function parseRetry(input: number | RetryInput): RetryPolicy {
  const retry =
    typeof input === "object" ? input : { attempts: validateInteger(input, 0, MAX_ATTEMPTS - 1, ["retry"]) + 1 };
  validateFields(retry, RETRY_FIELDS, "retry", ["retry"]);
  const delay = parseDuration(retry.delay ?? 1000, ["retry", "delay"]);
  const { factor = 2, jitter = 0 } = retry;
  if (typeof jitter !== "number" || !(jitter >= 0 && jitter <= 1)) {
    throw createInputError(
      ["retry", "jitter"],
      `jitter must be a number from 0 to 1; received ${formatValue(jitter)}.`,
    );
  }
  if (!Number.isFinite(factor) || factor < 1)
    throw createInputError(
      ["retry", "factor"],
      `factor must be a number of at least 1; received ${formatValue(factor)}.`,
    );
  return {
    attempts: validateInteger(retry.attempts, 1, MAX_ATTEMPTS, ["retry", "attempts"]),
    delay,
    factor,
    maxDelay: parseDuration(retry.maxDelay ?? Math.max(HOUR, delay), ["retry", "maxDelay"]),
    ...(jitter > 0 && { jitter }),
  };
}

type Parser<I, R> = (input: I) => R;

export function parseDefinitionList<I, R extends { id: string }>(
  inputs: readonly I[],
  kind: DefinitionKind,
  parse: Parser<I, R>,
): R[] {
  const parseItem = createItemParser(inputs, kind, parse);
  return Array.from(inputs, parseItem);
}

/** The returned parser adds the item's index to errors, and rejects duplicate keys. */
function createItemParser<I, R extends { id: string }>(
  inputs: readonly I[],
  kind: DefinitionKind,
  parse: Parser<I, R>,
): (input: I, index: number) => R {
  if (!Array.isArray(inputs))
    throw createInputError([`${kind}s`], `${kind}s must be an array; received ${formatValue(inputs)}.`);
  const namedIds = new Set<string>();
  return (input, index) => {
    const name = (input as { name?: unknown } | undefined)?.name;
    try {
      const parsed = parse(input);
      if (name !== undefined && namedIds.size === namedIds.add(parsed.id).size) {
        throw createInputError(["name"], `another ${kind} in the same call has this key. Rename one of them.`);
      }
      return parsed;
    } catch (error) {
      const location = typeof name === "string" ? `${kind} "${name}"` : `${kind}s[${index}]`;
      throw prefixErrorPath(error, [`${kind}s`, index], location);
    }
  };
}

/** Like `parseDefinitions`, but yields to the event loop so that a large schedule does not delay firing. */
export async function parseDefinitionsYielding(input: Definitions, timeZone: string): Promise<ParsedDefinitions> {
  validateFields(input, DEFINITIONS_FIELDS, "definitions");
  const { jobs, triggers, ...rest } = input;
  const parseYielding = async <I, R extends { id: string }>(
    inputs: readonly I[],
    kind: DefinitionKind,
    parse: Parser<I, R>,
  ) => {
    const parseItem = createItemParser(inputs, kind, parse);
    const parsed: R[] = [];
    await forEachYielding([...inputs], (item) => parsed.push(parseItem(item, parsed.length)), ITEMS_PER_YIELD);
    return parsed;
  };
  return {
    calendars: parseDefinitions(rest, timeZone).calendars,
    jobs: await parseYielding(jobs ?? [], "job", parseJob),
    triggers: await parseYielding(triggers ?? [], "trigger", (trigger) => parseTrigger(trigger, timeZone)),
  };
}

export function parseDefinitions(input: Definitions, timeZone: string): ParsedDefinitions {
  validateFields(input, DEFINITIONS_FIELDS, "definitions");
  const calendars = new Map<string, Calendar>();
  for (const [name, calendar] of Object.entries(input.calendars ?? {})) {
    try {
      calendars.set(validateName(name, ["name"]), parseCalendar(calendar));
    } catch (error) {
      throw prefixErrorPath(error, ["calendars", name], `calendar "${name}"`);
    }
  }
  return {
    calendars: Object.fromEntries(calendars),
    jobs: parseDefinitionList(input.jobs ?? [], "job", parseJob),
    triggers: parseDefinitionList(input.triggers ?? [], "trigger", (trigger) => parseTrigger(trigger, timeZone)),
  };
}

export function prefixErrorPath(error: unknown, path: InputPath, location: string): unknown {
  if (!(error instanceof CitrineError)) return error;
  return new CitrineError(error.code, `In ${location}: ${error.message}`, {
    path: [...path, ...(error.path ?? [])],
    cause: error,
  });
}
