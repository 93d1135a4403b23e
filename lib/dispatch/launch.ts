// Parses pool and launch definitions, and maps launches to the engine's jobs and triggers.

import type { InputPath } from "../common/errors.ts";
import { createInputError, formatValue, validateEnum, validateFields, validateString } from "../common/validation.ts";
import {
  isPlainObject,
  type JobInput,
  parseDefinitionList,
  parseJob,
  parseTrigger,
  prefixErrorPath,
  type TriggerInput,
  toJsonText,
  validateName,
} from "../extension.ts";
import { SCHEDULE_KEYS, type ScheduleInput } from "../time/schedule/schedule.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";
import { type AgentConfig, type AgentInput, parseAgents } from "./agent.ts";

export type { AgentInput } from "./agent.ts";

/** `any` runs the agent on one host of the pool, and `many` on all of them. */
export type LaunchMode = "any" | "many";

/** One schedule of a launch. */
export type LaunchTrigger = ScheduleInput & {
  /** Defaults to the launch's name. Required if the launch has several triggers. */
  name?: string;
  description?: string;
  calendar?: string;
  priority?: number;
  /** Merged over the launch's data. */
  data?: unknown;
};

/** The fields that a launch's own record stores. */
export const LAUNCH_RECORD_FIELDS = [
  "application",
  "pool",
  "mode",
  "asap",
  "expiresAfter",
  "expectReports",
  "description",
  "agents",
] as const;

/** The fields that a scheduled launch passes to its job. */
export const JOB_FIELDS = [
  "data",
  "overlap",
  "retry",
  "onSuccess",
  "onFailure",
  "expectSuccessWithin",
  "ping",
] as const;
export type LaunchJobField = (typeof JOB_FIELDS)[number];

/** A launch, as the agent manager takes it. */
export interface LaunchInput extends Pick<JobInput, LaunchJobField> {
  /** Only hosts with this `application` run the launch. */
  application: string;
  /** The name of the pool whose hosts may run it. */
  pool: string;
  /** `any` (the default): one live host of the pool. `many`: each of them. */
  mode?: LaunchMode | "ANY" | "MANY";
  /** When to run. With an empty array, only `fireJob` runs it. */
  triggers?: readonly LaunchTrigger[];
  /** Keeps the agents running continuously. Excludes `triggers`. */
  asap?: boolean;
  /** How long after it fires a host may still start a scheduled launch. Default: one hour. */
  expiresAfter?: Duration;
  /** `false` for consumers that send no reports: a fire then ends when the broker confirms its message. */
  expectReports?: boolean;
  description?: string;
  /** The agents that a host starts for the launch. */
  agents: readonly AgentInput[];
}

/** The pools and launches that one source declares. */
export interface DispatchDefinitions {
  /** The server names of each pool. */
  pools?: Readonly<Record<string, readonly string[]>> | undefined;
  /** Keyed by `agentGroupName`. */
  launches?: Readonly<Record<string, LaunchInput>> | undefined;
}

export interface ParsedLaunch extends LaunchInput {
  mode: LaunchMode;
  expiresAfter?: number;
  agents: readonly AgentConfig[];
}

export interface ParsedDispatch extends DispatchDefinitions {
  pools: Readonly<Record<string, readonly string[]>>;
  launches: Readonly<Record<string, ParsedLaunch>>;
}

export const LAUNCH_HANDLER = "citrine.launch";
export const MAX_HOST_CONCURRENCY = 1000;

const DISPATCH_FIELDS = new Set(["pools", "launches"]);
const LAUNCH_FIELDS = new Set([...LAUNCH_RECORD_FIELDS, "triggers", ...JOB_FIELDS]);
const TRIGGER_FIELDS = new Set(["name", "description", "calendar", "priority", "data", ...SCHEDULE_KEYS]);
const MAX_POOL_SIZE = 1000;

/**
 * Validates and normalizes the definitions, including triggers. Errors have a `path` such as
 * `["launches", "Nightly", "pool"]`. A launch must name one of the pools declared with it.
 */
export function parseDispatch(input: DispatchDefinitions, timeZone = "UTC"): ParsedDispatch {
  validateFields(input, DISPATCH_FIELDS, "pools and launches");
  const pools = parseMap(input.pools, "pools", "pool", (_, servers) => parseServers(servers));
  const triggerOwners = new Map<string, string>();
  const launches = parseMap(input.launches, "launches", "launch", (name, declared) => {
    const launch = parseLaunch(name, declared, timeZone);
    if (!Object.hasOwn(pools, launch.pool)) {
      throw createInputError(["pool"], `pool "${launch.pool}" is not declared. Add it to pools.`);
    }
    launch.triggers?.forEach(({ name: trigger = name }, index) => {
      const owner = triggerOwners.get(trigger);
      if (owner)
        throw createInputError(
          ["triggers", index],
          `launch "${owner}" already has a trigger "${trigger}". Rename one of them.`,
        );
      triggerOwners.set(trigger, name);
    });
    return launch;
  });
  return { pools, launches };
}

function parseMap<I, R>(
  input: Readonly<Record<string, I>> | undefined,
  field: string,
  kind: string,
  parse: (name: string, value: I) => R,
): Record<string, R> {
  if (input != null && !isPlainObject(input))
    throw createInputError([field], `${field} must be an object that maps each name to a ${kind}.`);
  const entries = Object.entries(input ?? {}).map(([name, value]) => {
    try {
      return [validateName(name, ["name"]), parse(name, value)];
    } catch (error) {
      throw prefixErrorPath(error, [field, name], `${kind} "${name}"`);
    }
  });
  return Object.fromEntries(entries);
}

/** Server and application names are delimited by "|" in `target-hosts` and in stored ids. */
export function validateAddressName(value: unknown, path: InputPath): string {
  const name = validateName(value, path);
  if (!name.includes("|") && name === name.trim()) return name;
  throw createInputError(
    path,
    `A server or application name must not contain "|" or leading or trailing whitespace; received ${JSON.stringify(name)}.`,
  );
}

export function parseServers(input: readonly string[]): string[] {
  if (!Array.isArray(input) || input.length === 0 || input.length > MAX_POOL_SIZE) {
    throw createInputError(
      [],
      `a pool must be an array of 1 to ${MAX_POOL_SIZE} server names, such as [cm1, cm2]; received ${formatValue(input)}.`,
    );
  }
  return input.map((server, index) => {
    if (typeof server !== "string")
      throw createInputError([index], `a server name must be a string; received ${formatValue(server)}. Quote it.`);
    if (input.indexOf(server) < index)
      throw createInputError([index], `server "${server}" is listed twice. Remove the duplicate.`);
    return validateAddressName(server, [index]);
  });
}

export function parseLaunch(name: string, input: LaunchInput, timeZone: string): ParsedLaunch {
  validateFields(input, LAUNCH_FIELDS, "a launch");
  const mode = typeof input.mode === "string" ? input.mode.toLowerCase() : (input.mode ?? "any");
  const launch: ParsedLaunch = {
    application: validateAddressName(input.application, ["application"]),
    pool: validateName(input.pool, ["pool"]),
    mode: validateEnum(mode, ["any", "many"] as const, ["mode"]),
    agents: parseAgents(input.agents, ["agents"], "user"),
  };
  toJsonText(launch.agents, "agents");
  if (input.description !== undefined) launch.description = validateString(input.description, ["description"]);
  if (validateEnum(input.asap ?? false, [true, false], ["asap"])) {
    const conflictingField = (["triggers", "expiresAfter", "expectReports", ...JOB_FIELDS] as const).find(
      (field) => input[field] !== undefined,
    );
    if (conflictingField)
      throw createInputError(
        [conflictingField],
        `${conflictingField} cannot be combined with asap: true. Remove one of them.`,
      );
    return { ...launch, asap: true };
  }
  if (input.expiresAfter !== undefined) launch.expiresAfter = parseDuration(input.expiresAfter, ["expiresAfter"]);
  if (launch.expiresAfter === 0)
    throw createInputError(["expiresAfter"], "expiresAfter must be greater than 0; received 0.");
  if (!validateEnum(input.expectReports ?? true, [true, false], ["expectReports"])) launch.expectReports = false;
  assertOverlapSupported(input.overlap);
  Object.assign(launch, pickJobFields(input));
  parseJob(toJobInput(name, launch));
  const { triggers } = input;
  if (triggers === undefined) throw createInputError([], "either triggers or asap: true is required.");
  parseDefinitionList(triggers, "trigger", (trigger) => {
    validateFields(trigger, TRIGGER_FIELDS, "a launch's trigger");
    if (triggers.length > 1 && trigger.name === undefined)
      throw createInputError([], "name is required if a launch has several triggers.");
    return parseTrigger(toTriggerInput(name, trigger), timeZone);
  });
  return { ...launch, triggers };
}

/** Returns a job for each launch, with the launch's name, and the job's triggers. */
export function toLaunchDefinitions({ launches }: DispatchDefinitions): { jobs: JobInput[]; triggers: TriggerInput[] } {
  const entries = Object.entries(launches ?? {});
  return {
    jobs: entries.map(([name, launch]) => toJobInput(name, launch)),
    triggers: entries.flatMap(([name, { triggers = [] }]) => triggers.map((trigger) => toTriggerInput(name, trigger))),
  };
}

export function assertOverlapSupported(overlap: string | undefined): void {
  if (overlap !== "replace") return;
  throw createInputError(
    ["overlap"],
    'overlap cannot be "replace", because the protocol cannot stop a scheduled launch on its host. Use "wait" or "skip".',
  );
}

export const describeAsapConflict = (name: string): string =>
  `Launch "${name}" cannot be fired: an ASAP launch runs continuously. Pause and resume it to restart it.`;

function pickJobFields(launch: LaunchInput): Pick<JobInput, LaunchJobField> {
  return Object.fromEntries(
    JOB_FIELDS.filter((field) => launch[field] !== undefined).map((field) => [field, launch[field]]),
  );
}

function toJobInput(name: string, launch: LaunchInput): JobInput {
  const options = launch.asap ? { fireError: describeAsapConflict(name) } : undefined;
  return { name, handler: LAUNCH_HANDLER, description: launch.description, options, ...pickJobFields(launch) };
}

function toTriggerInput(launch: string, trigger: LaunchTrigger): TriggerInput {
  return { ...trigger, name: trigger.name ?? launch, job: launch };
}
