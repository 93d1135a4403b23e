// Keeps secrets that are written out in a config out of the store, which gets a placeholder for each.
import { CitrineError } from "../../lib/common/errors.ts";
import type { Config } from "../../lib/config/config.ts";
import type { Fire, Handler } from "../../lib/model/fire.ts";
import { formatKey, toId } from "../../lib/model/keys.ts";
import { mapStrings, replaceLiteralSecrets } from "../../lib/secrets/literals.ts";
import { overrideFire } from "./override-fire.ts";

const PLACEHOLDER_PATTERN = /\$\{config-secret:([\w-]+)\}/g;

/** Secret values by job id, and then by placeholder name. */
type SecretsByJob = ReadonlyMap<string, ReadonlyMap<string, string>>;

export interface ServiceConfig extends Config {
  readonly literalSecrets: SecretsByJob;
}

export function extractLiteralSecrets(config: Config): ServiceConfig {
  const literalSecrets = new Map<string, Map<string, string>>();
  const jobs = config.definitions.jobs.map((job) => {
    if (job.handler !== "command" && job.handler !== "http") return job;
    const values = new Map<string, string>();
    const options = replaceLiteralSecrets(job.options, (key, value) => {
      const baseName = key.replace(/[^\w-]/g, "_");
      let name = baseName;
      for (let count = 2; values.getOrInsert(name, value) !== value; count++) name = `${baseName}-${count}`;
      return `\${config-secret:${name}}`;
    });
    if (values.size === 0) return job;
    literalSecrets.set(toId(job), values);
    return { ...job, options };
  });
  return { ...config, definitions: { ...config.definitions, jobs }, literalSecrets };
}

/** Holds the secrets of every config that this process has applied, since a dropped job may have unfinished fires. */
export class LiteralSecrets {
  #applied: SecretsByJob;
  #pending: SecretsByJob = new Map();

  constructor({ literalSecrets }: ServiceConfig) {
    this.#applied = literalSecrets;
  }

  /** A new job can start before `apply` resolves, but a changed value takes effect only if `apply` succeeds. */
  async applyWith<R>({ literalSecrets }: ServiceConfig, apply: () => Promise<R>): Promise<R> {
    this.#pending = literalSecrets;
    const result = await apply();
    this.#applied = new Map([...this.#applied, ...literalSecrets]);
    return result;
  }

  /** Returns a handler that calls `handler` with the job's options as they are written in the config. */
  wrapHandler(handler: Handler): Handler {
    const wrapper: Handler = (fire) => {
      const options = mapStrings(fire.options, (text) =>
        text.replace(PLACEHOLDER_PATTERN, (_, name: string) => this.#getValue(fire, name)),
      );
      return handler(overrideFire(fire, { options }));
    };
    return Object.assign(wrapper, handler);
  }

  #getValue({ job }: Fire, name: string): string {
    const id = toId(job);
    const value = this.#applied.get(id)?.get(name) ?? this.#pending.get(id)?.get(name);
    if (value !== undefined) return value;
    throw new CitrineError(
      "MISSING_SECRET",
      `The job ${formatKey(id)} needs the value of ${name}, which this scheduler's config does not contain. Give every node the same config.`,
    );
  }
}
