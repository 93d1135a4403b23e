// The result of loading a config in any format. Paths are absolute, and `${NAME}` references are unresolved.

import type { DispatchDefinitions } from "../dispatch/launch.ts";
import type { Definitions, JobInput } from "../model/input/inputs.ts";
import type { NotificationOptions } from "../model/input/notification-rules.ts";
import type { FullKey } from "../model/keys.ts";
import type { RunLogLimits } from "../run-logs/limits.ts";
import type { Variables } from "../secrets/environment.ts";
import type { IncludePattern } from "./include-pattern.ts";

/** The store as configured. Pass it to `resolveStore` before use. */
export interface StoreSetting {
  /** A directory, a PostgreSQL URL or `:memory:`, verbatim. */
  readonly location: string;
  /** The directory against which a relative `location` is resolved. */
  readonly baseDirectory: string;
  readonly schema?: string | undefined;
  /** If set, `resolveStore` throws with this message. Commands that need no store, such as `simulate`, still work. */
  readonly errorMessage?: string;
}

/** The broker as configured. Pass it to `resolveBroker` before use. */
export interface BrokerSetting {
  readonly url: string;
  /** Paths of PEM files. */
  readonly tls?: { readonly ca?: string; readonly cert?: string; readonly key?: string } | undefined;
}

/** Options of `Scheduler.open`. Durations are in milliseconds, and options that the file omits are absent. */
export interface SchedulerSettings {
  readonly concurrency?: number;
  readonly misfireThreshold?: number;
  readonly keepRemoved?: number;
  readonly lease?: number;
  readonly logs?: Partial<RunLogLimits>;
}

/** An agent host that runs inside the scheduler's own process. */
export interface HostSetting {
  readonly name: string;
  readonly application: string;
  /** The module whose default export maps each agentId to a function. */
  readonly agents: string;
  readonly concurrency?: number | undefined;
}

/** A Quartz pre-processing command. Without `name` it matches the whole group; the group `*` matches every group. */
export interface Deletion {
  readonly table: "jobs" | "triggers";
  readonly group: string;
  readonly name?: string;
}

export interface ConfigDependencies {
  /** Every file that was read, the main file first. A change to any of them changes the config. */
  readonly files: readonly string[];
  /** The files among them that `include` names. */
  readonly includedFiles: readonly string[];
  /** The globs of `include`. A change to the files that they match also changes the config. */
  readonly includePatterns: readonly IncludePattern[];
}

/** The result of `loadConfig`: settings and validated definitions. */
export interface Config extends ConfigDependencies {
  readonly file: string;
  /** The default time zone of triggers: the file's `timeZone`, or else the host's. */
  readonly timeZone: string;
  readonly store: StoreSetting;
  /** Absent for the in-process broker. */
  readonly broker: BrokerSetting | undefined;
  readonly scheduler: SchedulerSettings;
  /** The argument of `scheduler.configureNotifications`. */
  readonly notifications: NotificationOptions;
  /** Quartz's `scheduler.instanceName`. */
  readonly name: string | undefined;
  /** Milliseconds that a shutdown waits for running jobs. */
  readonly grace: number | undefined;
  /** Jobs, triggers and calendars, excluding those that are generated from launches. */
  readonly definitions: Required<Definitions>;
  readonly dispatch: DispatchDefinitions;
  readonly hosts: readonly HostSetting[];
  /** Jobs to fire once whenever the scheduler starts, as cron's `@reboot` does. */
  readonly runAtStart: readonly FullKey[];
  /** `findDeletions` returns the stored keys that these match. */
  readonly deletions: readonly Deletion[];
  /** Quartz job classes with no mapping. Their jobs use the class name as handler, and are blocked until it exists. */
  readonly unmappedClasses: readonly string[];
  /** The mappings of classes that no Quartz file uses. They apply to stored jobs that have the class as handler. */
  readonly classTemplates: ReadonlyMap<string, Omit<JobInput, "name" | "group">>;
  /** Messages about unsupported or ambiguous input, each prefixed with its file and line. */
  readonly warnings: readonly string[];
  /** The variables of `envFile`. Pass them to `setSecretVariables` before any reference is resolved. */
  readonly variables: Variables;
  /** The interval in milliseconds at which to poll `files` for changes, if the config sets one. */
  readonly scanInterval: number | undefined;
}

/** The settings that one file contributes to the config. */
export type Settings = Partial<
  Omit<Config, keyof ConfigDependencies | "file" | "definitions" | "deletions" | "warnings">
>;

export const MEMORY_STORE = ":memory:";
export const DEFAULT_STORE = "state";
