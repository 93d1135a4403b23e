// Applies `defaults` to jobs.
import { commandOptions } from "../../handlers/options.ts";
import type { Declaration } from "../builder.ts";
import type { Origin } from "../source.ts";
import type { JobDefaultsConfig, JobTemplateConfig } from "./schema.ts";

export type JobDefaults = Declaration<JobDefaultsConfig>;

const SUCCESSOR_KEYS = new Set(["onSuccess", "onFailure"]);

/** A key of `overrides` replaces its default, except that `env` is merged by variable. */
export function mergeDefaults<T extends JobDefaultsConfig>(
  defaults: JobDefaults | undefined,
  overrides: Declaration<T>,
): Declaration<T> {
  if (defaults === undefined) return overrides;
  const { input } = overrides;
  const mergedEnv = defaults.input.env && input.env && { env: { ...defaults.input.env, ...input.env } };
  const origin: Origin = (path = []) => {
    const [key = "", variable] = path;
    const isOverridden = key === "env" && variable !== undefined ? variable in (input.env ?? {}) : key in input;
    return (key in defaults.input && !isOverridden ? defaults : overrides).origin(path);
  };
  return { input: { ...defaults.input, ...input, ...mergedEnv }, origin };
}

/** Omits the keys of commands from other kinds of job, and a successor from the job `name` if it is that successor. */
export function applyDefaults<T extends JobTemplateConfig>(
  defaults: JobDefaults | undefined,
  job: Declaration<T>,
  name?: string,
): Declaration<T> {
  if (defaults === undefined) return job;
  const applicable = Object.entries(defaults.input).filter(([key, value]) =>
    SUCCESSOR_KEYS.has(key)
      ? ![value].flat().some((successor) => (Object(successor).name ?? successor) === name)
      : job.input.command !== undefined || !(key in commandOptions.shape),
  );
  return mergeDefaults({ input: Object.fromEntries(applicable), origin: defaults.origin }, job);
}
