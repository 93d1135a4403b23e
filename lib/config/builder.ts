// Collects the declarations from all files of one config, each with its source location.
import { resolve } from "node:path";
import { type DispatchDefinitions, describeAsapConflict } from "../dispatch/launch.ts";
import { parseDefinitions } from "../model/input/definitions.ts";
import type { Definitions, JobInput, TriggerInput } from "../model/input/inputs.ts";
import { assertConsistentLimits } from "../model/input/shared-limits.ts";
import { formatKey, type Key, toId, toKey } from "../model/keys.ts";
import type { CalendarInput } from "../time/calendar/calendar.ts";
import type { ConfigDependencies, Deletion } from "./config.ts";
import type { IncludePattern } from "./include-pattern.ts";
import type { Requirements } from "./requirements.ts";
import { createConfigError, getChildOrigin, type Origin, readBytes, validateAt } from "./source.ts";
import { formatSuggestion } from "./suggest.ts";
import { Warnings } from "./warnings.ts";

export interface Declaration<T> {
  readonly input: T;
  readonly origin: Origin;
}

/** What to do when two declarations have the same key: reject the config, or keep the first or the last. */
export type DuplicatePolicy = "reject" | "first" | "last";

export class ConfigBuilder {
  readonly warnings = new Warnings();
  readonly files = new Set<string>();
  readonly includedFiles: string[] = [];
  readonly includePatterns: IncludePattern[] = [];
  readonly requirements: Requirements = { references: new Map(), users: new Map() };
  readonly deletions: Deletion[] = [];
  /** Jobs that settings name, which must be declared. */
  readonly jobReferences: Declaration<Key>[] = [];
  /** Launches that jobs send, which must be declared. */
  readonly launchReferences: Declaration<string>[] = [];
  readonly unmappedClasses = new Set<string>();
  readonly calendars = new Map<string, Declaration<CalendarInput>>();
  readonly #jobs = new Map<string, Declaration<JobInput>>();
  readonly #triggers = new Map<string, Declaration<TriggerInput>>();
  readonly #launchInputs = new Set<object>();
  readonly #contents: ReadonlyMap<string, Uint8Array> | undefined;

  /** `contents` replaces the content of files, by absolute path. */
  constructor(contents?: ReadonlyMap<string, Uint8Array>) {
    this.#contents = contents;
  }

  getDependencies(): ConfigDependencies {
    return { files: [...this.files], includedFiles: this.includedFiles, includePatterns: this.includePatterns };
  }

  /** Reads `file` and adds it to the files that the config depends on. */
  async readFile(file: string, referenceOrigin?: Origin): Promise<Buffer> {
    this.files.add(resolve(file));
    const content = this.#contents?.get(resolve(file));
    return content ? Buffer.from(content) : readBytes(file, referenceOrigin);
  }

  addJob(input: JobInput, origin: Origin, onDuplicate: DuplicatePolicy = "reject"): void {
    this.#addEntry(this.#jobs, "job", { input, origin }, onDuplicate);
  }

  addTrigger(input: TriggerInput, origin: Origin, onDuplicate: DuplicatePolicy = "reject"): void {
    this.#addEntry(this.#triggers, "trigger", { input, origin }, onDuplicate);
  }

  /** Reserves the keys of a launch. The agent manager declares its job and triggers, so `build` omits them. */
  reserveLaunchKeys({ jobs = [], triggers = [] }: Definitions, origin: Origin): void {
    for (const job of jobs) this.addJob(job, origin);
    for (const [index, trigger] of triggers.entries())
      this.addTrigger(trigger, getChildOrigin(origin, "triggers", index));
    for (const input of [...jobs, ...triggers]) this.#launchInputs.add(input);
  }

  #addEntry<T>(
    entries: Map<string, Declaration<T>>,
    kind: string,
    entry: Declaration<T>,
    onDuplicate: DuplicatePolicy,
  ): void {
    const id = validateAt(entry.origin, () => toId(entry.input as Key));
    const existing = entries.get(id);
    if (existing && onDuplicate === "reject") {
      throw createConfigError(
        entry.origin(),
        `The ${kind} ${formatKey(id)} is already declared at ${existing.origin()}. Rename one.`,
      );
    }
    if (existing)
      this.warnings.add(
        entry.origin,
        `The ${kind} ${formatKey(id)} is declared twice. The ${onDuplicate} declaration is used.`,
      );
    if (!existing || onDuplicate === "last") entries.set(id, entry);
  }

  /** Runs the engine's validation on every declaration, so that `apply` cannot reject the result as invalid. */
  build(timeZone: string): Required<Definitions> {
    const jobs = [...this.#jobs.values()];
    const triggers = [...this.#triggers.values()];
    const definitions = {
      jobs: jobs.map(({ input }) => input),
      triggers: triggers.map(({ input }) => input),
      calendars: Object.fromEntries([...this.calendars].map(([name, { input }]) => [name, input])),
    };
    const origin: Origin = ([kind, member, ...rest] = []) => {
      const entries = kind === "jobs" ? jobs : triggers;
      const entry = kind === "calendars" ? this.calendars.get(String(member)) : entries[Number(member)];
      return (entry as Declaration<unknown>).origin(rest);
    };
    const declared = validateAt(origin, () => parseDefinitions(definitions, timeZone));
    const getJobPath = (id: string) => ["jobs", declared.jobs.findIndex((job) => job.id === id)];
    validateAt(origin, () => assertConsistentLimits(declared.jobs, getJobPath));
    declared.triggers.forEach(({ definition }, index) => {
      this.#assertJobExists(definition.job, () => origin(["triggers", index, "job"]));
      this.#assertCalendarExists(definition.calendar, () => origin(["triggers", index, "calendar"]));
    });
    declared.jobs.forEach(({ definition }, index) => {
      for (const field of ["after", "onSuccess", "onFailure"] as const) {
        for (const id of definition[field] ?? []) {
          const fieldOrigin = () => origin(["jobs", index, field]);
          this.#assertJobExists(id, fieldOrigin);
          if (field !== "after") this.#assertFireable(id, fieldOrigin);
        }
      }
    });
    for (const reference of this.jobReferences) this.#assertJobExists(toId(reference.input), reference.origin);
    const isDeclaredDirectly = (input: object) => !this.#launchInputs.has(input);
    return {
      ...definitions,
      jobs: definitions.jobs.filter(isDeclaredDirectly),
      triggers: definitions.triggers.filter(isDeclaredDirectly),
    };
  }

  assertLaunchesExist({ launches = {} }: DispatchDefinitions): void {
    for (const { input: name, origin } of this.launchReferences) {
      if (!Object.hasOwn(launches, name)) {
        const names = Object.keys(launches);
        const hint = names.length > 0 ? formatSuggestion(name, names, "launches") : "Declare it under launches.";
        throw createConfigError(origin(), `Unknown launch "${name}". ${hint}`);
      }
      if (launches[name]?.asap) throw createConfigError(origin(), describeAsapConflict(name));
    }
  }

  #assertFireable(id: string, origin: Origin): void {
    const { input } = this.#jobs.get(id) as Declaration<JobInput>;
    const reason = this.#launchInputs.has(input) && (input.options as { fireError?: string } | undefined)?.fireError;
    if (reason) throw createConfigError(origin(), reason);
  }

  #assertCalendarExists(name: string | undefined, origin: Origin): void {
    if (name === undefined || this.calendars.has(name)) return;
    const hint =
      this.calendars.size > 0
        ? formatSuggestion(name, [...this.calendars.keys()], "calendars")
        : "Declare it under calendars in a YAML config, and list the Quartz files under quartz.files.";
    throw createConfigError(origin(), `Unknown calendar "${name}". ${hint}`);
  }

  #assertJobExists(id: string | undefined, origin: Origin): void {
    if (id === undefined || this.#jobs.has(id)) return;
    const { name } = toKey(id);
    const keys = [...this.#jobs.keys()].map(toKey);
    const sameNameKey = keys.find((key) => key.name === name);
    const names = keys.map((key) => key.name);
    const hint = sameNameKey
      ? `Did you mean the job in group "${sameNameKey.group}"?`
      : formatSuggestion(name, names, "jobs");
    throw createConfigError(origin(), `Unknown job ${formatKey(id)}. ${hint}`);
  }
}
