// Converts a job in a config file to the engine's job and trigger inputs.
import { resolve } from "node:path";
import { assertOverlapSupported, LAUNCH_HANDLER } from "../../dispatch/launch.ts";
import type { JobInput, TriggerInput } from "../../model/input/inputs.ts";
import { DEFAULT_GROUP, type FullKey } from "../../model/keys.ts";
import { parseDuration } from "../../time/zone/duration.ts";
import type { ConfigBuilder } from "../builder.ts";
import { createConfigError, getChildOrigin, type Origin, validateAt } from "../source.ts";
import { processReferences } from "./references.ts";
import type { JobConfig, JobTemplateConfig } from "./schema.ts";

/** A job definition without its key. */
export type JobTemplate = Omit<JobInput, "name" | "group">;

const JOB_KINDS = ["command", "http", "module", "message", "handler", "launch"] as const;

export function addJob(
  key: string,
  job: JobConfig,
  origin: Origin,
  directory: string,
  builder: ConfigBuilder,
): FullKey {
  const { name = key, group = DEFAULT_GROUP, triggers = [], runAtStart: _, ...template } = job;
  const jobKey = { group, name };
  builder.addJob({ group, name, ...readJobTemplate(template, origin, directory, builder) }, origin);
  for (const [index, trigger] of triggers.entries()) {
    const triggerOrigin = getChildOrigin(origin, "triggers", index);
    if (triggers.length > 1 && trigger.name === undefined) {
      throw createConfigError(
        triggerOrigin(),
        `The job "${name}" has ${triggers.length} triggers, so each requires a name. Set name on this trigger.`,
      );
    }
    builder.addTrigger({ group, name, ...trigger, job: jobKey } as TriggerInput, triggerOrigin);
  }
  return jobKey;
}

export function readJobTemplate(
  rawTemplate: JobTemplateConfig,
  origin: Origin,
  directory: string,
  builder: ConfigBuilder,
): JobTemplate {
  const { requirements } = builder;
  const template = processReferences(rawTemplate, { directory, origin, requirements });
  const { command, cwd, env, stdin, shell, user, killAfter, http, module, message, handler, launch, ...rest } =
    template;
  const [kind, conflictingKind] = JOB_KINDS.filter((candidate) => template[candidate] !== undefined);
  if (kind === undefined) throw createConfigError(origin(), `A job requires one of ${JOB_KINDS.join(", ")}.`);
  if (conflictingKind)
    throw createConfigError(
      origin([conflictingKind]),
      `${kind} and ${conflictingKind} are mutually exclusive. Remove one, or declare two jobs.`,
    );
  const commandEntries = Object.entries({ cwd, env, stdin, shell, user, killAfter }).filter(
    ([, value]) => value !== undefined,
  );
  if (command !== undefined) {
    if (user !== undefined) requirements.users.getOrInsert(user, []).push(getChildOrigin(origin, "user"));
    validateAt(origin, () => killAfter !== undefined && parseDuration(killAfter, ["killAfter"]));
    const options = { command, ...Object.fromEntries(commandEntries), cwd: resolveWorkingDirectory(cwd, directory) };
    return { handler: kind, options, ...rest };
  }
  const [[misplacedKey] = []] = commandEntries;
  if (misplacedKey)
    throw createConfigError(origin([misplacedKey]), `${misplacedKey} is valid only together with command. Remove it.`);
  if (http !== undefined) {
    const options = typeof http === "string" ? { url: http } : http;
    const timeout = options.timeout ?? template.timeout;
    validateAt(origin, () => options.timeout !== undefined && parseDuration(options.timeout, ["http", "timeout"]));
    return { handler: kind, options: timeout === undefined ? options : { ...options, timeout }, ...rest };
  }
  if (module !== undefined) {
    const options = typeof module === "string" ? { path: module } : module;
    return { handler: kind, options: { ...options, path: resolve(directory, options.path) }, ...rest };
  }
  if (launch !== undefined) {
    validateAt(origin, () => assertOverlapSupported(rest.overlap));
    builder.launchReferences.push({ input: launch, origin: getChildOrigin(origin, "launch") });
    return { handler: LAUNCH_HANDLER, options: { launch }, ...rest };
  }
  return handler === undefined ? { handler: kind, options: message, ...rest } : { handler, ...rest };
}

/** Leaves `~` unexpanded, because the home directory depends on the user that the command runs as. */
export function resolveWorkingDirectory(cwd: string | undefined, directory: string): string {
  if (cwd === undefined) return directory;
  return /^~(\/|$)/.test(cwd) ? cwd : resolve(directory, cwd);
}
