// Adds the variables of a config's `envFile` to this process's environment, and marks their values as secrets.

import { isBooleanString } from "./detect.ts";

export type Variables = Readonly<Record<string, string>>;

let addedNames = new Set<string>();
const namesByValue = new Map<string, string>();

/** Includes replaced values, which a run that began before a reload can still print. */
export const SECRET_VARIABLE_VALUES: ReadonlyMap<string, string> = namesByValue;

/** Returns `process.env` without the variables that `setSecretVariables` added. */
export function getInheritedEnvironment(): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(process.env).filter(([name]) => !addedNames.has(name)));
}

/** Replaces the variables of the previous call. A variable that the process inherited takes precedence. */
export function setSecretVariables(variables: Variables): void {
  const entries = Object.entries(variables).filter(
    ([name]) => addedNames.has(name) || !Object.hasOwn(process.env, name),
  );
  for (const name of addedNames) if (!Object.hasOwn(variables, name)) delete process.env[name];
  addedNames = new Set(entries.map(([name]) => name));
  for (const [name, value] of entries) {
    process.env[name] = value;
    if (!isBooleanString(value)) namesByValue.set(value, name);
  }
}
