// Options that several commands share, as `program/builders.ts` declares them.
import type { FireState } from "../lib/model/records.ts";

export const DEFAULT_CONFIG_FILE = "citrine.yaml";

export interface StoreOptions {
  state?: string;
  config?: string;
  json?: boolean;
}

export interface TargetOptions extends StoreOptions {
  group?: string;
  job?: boolean;
}

export interface FireStateOptions extends StoreOptions {
  group?: string;
  /** Set by a flag such as `--failed`, because `--state` selects the store. */
  fireState?: FireState;
}

export interface ConfigOptions extends StoreOptions {
  config: string;
  classes?: string;
}
