// What a config needs from the machine that runs it: variables, secret files and user accounts.
import { execFile } from "node:child_process";
import { userInfo } from "node:os";
import { promisify } from "node:util";
import { getErrorMessage } from "../common/errors.ts";
import { FILE_PREFIX, readSecretFile } from "../secrets/references.ts";
import type { Origin } from "./source.ts";
import { findClosestMatch } from "./suggest.ts";
import type { Warnings } from "./warnings.ts";

const USER_LOOKUP_TIMEOUT_MS = 5000;

/** Each map has the origins of the uses of a name. */
export interface Requirements {
  /** By variable name, or by `file:` and an absolute path. */
  readonly references: Map<string, Origin[]>;
  readonly users: Map<string, Origin[]>;
}

/** These are warnings, because a config is often checked on another machine, and its other jobs can still run. */
export async function checkRequirements(
  { references, users }: Requirements,
  environment: NodeJS.ProcessEnv,
  warnings: Warnings,
): Promise<void> {
  const addWarning = (origins: Origin[], message: string | undefined): void => {
    if (message !== undefined) for (const origin of origins) warnings.add(origin, message);
  };
  for (const [name, origins] of references) addWarning(origins, findReferenceProblem(name, environment));
  for (const [name, origins] of users) addWarning(origins, await findUserProblem(name));
}

function findReferenceProblem(name: string, environment: NodeJS.ProcessEnv): string | undefined {
  if (name.startsWith(FILE_PREFIX)) {
    try {
      readSecretFile(name.slice(FILE_PREFIX.length));
      return undefined;
    } catch (error) {
      return `\${${name}} cannot be read: ${getErrorMessage(error)}. Correct the path or the file.`;
    }
  }
  if (Object.hasOwn(environment, name)) return undefined;
  const closest = findClosestMatch(name, Object.keys(environment));
  const suggestion = closest === undefined ? "" : ` Did you mean ${closest}?`;
  return `The variable ${name} is not set. Set it in Citrine's environment or in envFile.${suggestion}`;
}

async function findUserProblem(name: string): Promise<string | undefined> {
  // Unlike /etc/passwd, `id` also knows directory accounts. Exit code 1 means that there is no such user.
  const isUnknown = await promisify(execFile)("id", ["-u", "--", name], { timeout: USER_LOOKUP_TIMEOUT_MS }).then(
    () => false,
    (error) => error.code === 1,
  );
  if (isUnknown) return `The user "${name}" does not exist on this machine. Create the account, or change user.`;
  if (process.getuid?.() === 0 || isCurrentUser(name)) return undefined;
  return `Running a command as the user "${name}" requires that the scheduler runs as root.`;
}

function isCurrentUser(name: string): boolean {
  try {
    return userInfo().username === name;
  } catch {
    // A container may run with a user id that has no account.
    return false;
  }
}
