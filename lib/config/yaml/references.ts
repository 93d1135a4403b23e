// Finds the `${NAME}` and `${file:PATH}` references of a config file.
import { resolve } from "node:path";
import type { InputPath } from "../../common/errors.ts";
import { FILE_PREFIX, REFERENCE_PATTERN } from "../../secrets/references.ts";
import type { Requirements } from "../requirements.ts";
import { getChildOrigin, type Origin } from "../source.ts";
import type { JobTemplateConfig } from "./schema.ts";

/** Keys of a config and of a job whose values are never expanded. */
const LITERAL_KEYS = new Set([
  ...["include", "envFile", "calendars", "pools", "launches", "hosts"],
  ...["data", "triggers", "message", "launch", "module", "description", "cwd"],
]);
/** Variables that a shell or the command handler sets. */
const IMPLICIT_VARIABLE_PATTERN =
  /^(CITRINE_\w+|BASH\w*|EPOCH\w+|S?RANDOM|(OLD)?PWD|HOSTNAME|HOME|USER|LOGNAME|SHELL|E?UID|PPID|SECONDS|PIPESTATUS|IFS)$/;

export interface ReferenceContext {
  readonly directory: string;
  readonly origin: Origin;
  readonly requirements?: Requirements;
}

/**
 * Returns `entries`, which are the keys of a job or the settings of a config, with an absolute path in each file
 * reference. Adds each reference to `context.requirements`.
 */
export function processReferences<T extends object>(entries: T, context: ReferenceContext): T {
  const processValue = (value: unknown, path: InputPath): unknown => {
    if (!mayHaveReference(value)) return value;
    if (typeof value === "string") {
      const isShellCommand = path.length === 1 && path[0] === "command";
      const isRequired = (name: string) => !isShellCommand || isInheritedByShell(name, value, entries);
      return processStringReferences(value, path, isRequired, context);
    }
    if (Array.isArray(value)) return value.map((item, index) => processValue(item, [...path, index]));
    return Object.fromEntries(
      Object.entries(value as object).map(([key, child]) => [
        key,
        path.length === 0 && LITERAL_KEYS.has(key) ? child : processValue(child, [...path, key]),
      ]),
    );
  };
  return processValue(entries, []) as T;
}

function mayHaveReference(value: unknown): boolean {
  if (typeof value === "string") return value.includes("${");
  return typeof value === "object" && value !== null && Object.values(value).some(mayHaveReference);
}

function processStringReferences(
  text: string,
  path: InputPath,
  isRequired: (variableName: string) => boolean,
  { directory, origin, requirements }: ReferenceContext,
): string {
  return text.replace(REFERENCE_PATTERN, (reference, escaped: string, name: string) => {
    const isFile = name.startsWith(FILE_PREFIX);
    if (escaped || !(isFile || isRequired(name))) return reference;
    const resolvedName = isFile ? FILE_PREFIX + resolve(directory, name.slice(FILE_PREFIX.length).trimEnd()) : name;
    requirements?.references.getOrInsert(resolvedName, []).push(getChildOrigin(origin, ...path));
    return `\${${resolvedName}}`;
  });
}

/** Whether the shell takes `name` from Citrine's environment, as far as that can be known without running it. */
function isInheritedByShell(name: string, command: string, { env = {} }: JobTemplateConfig): boolean {
  if (IMPLICIT_VARIABLE_PATTERN.test(name) || Object.hasOwn(env, name)) return false;
  // A use of the name without `$` assigns it, and a sourced script may assign anything.
  return !new RegExp(String.raw`(?<![\w\${])${name}\b|(^|[\s;&|(])(\.|source|eval)\s`).test(command);
}
