// Resolves the NAME argument of a command to a trigger or a job.

import { CitrineError } from "../../lib/common/errors.ts";
import { formatList } from "../../lib/common/format.ts";
import type { Explanation, FireInfo, JobInfo, Page } from "../../lib/model/info.ts";
import { DEFAULT_GROUP, type FullKey, formatKey, toId } from "../../lib/model/keys.ts";
import type { TargetOptions } from "../options.ts";
import { printResult } from "../output/output.ts";
import { type AccessMode, withConnection } from "./connection.ts";
import { PAGE_SIZE } from "./pagination.ts";
import type { Connection } from "./types.ts";

export type Target = { key: FullKey; label: string } & (
  | { kind: "trigger"; explanation: Explanation }
  | { kind: "job"; job: JobInfo }
);

const MAX_SUGGESTIONS = 5;

export function getCandidateKeys(name: string, { group }: TargetOptions): [FullKey, ...FullKey[]] {
  const key = { group: group ?? DEFAULT_GROUP, name };
  const match = group === undefined && /^([^/]+)\/(.+)$/s.exec(name);
  return match ? [key, { group: match[1] as string, name: match[2] as string }] : [key];
}

/** Looks for a trigger, active or removed, and then a job. If neither exists, reads `name` as `group/name`. */
export async function findTarget(connection: Connection, name: string, options: TargetOptions): Promise<Target> {
  const { scheduler } = connection;
  const keys = getCandidateKeys(name, options);
  for (const key of keys) {
    const target = await getTarget(connection, key, options);
    if (target) return target;
  }
  const similarKeys = await findSimilarKeys(name, (query) =>
    options.job ? scheduler.listJobs(query) : scheduler.listTriggers(query),
  );
  const remedy =
    similarKeys.length > 0
      ? `Did you mean ${formatList(similarKeys.map(formatKeyArguments), "or")}?`
      : "Run citrine list to see all triggers.";
  throw new CitrineError(
    "NOT_FOUND",
    `${options.job ? "Job" : "Trigger"} ${formatKey(toId(keys[0]))} not found. ${remedy}`,
  );
}

async function getTarget({ scheduler }: Connection, key: FullKey, options: TargetOptions): Promise<Target | undefined> {
  const quoted = formatKey(toId(key));
  if (!options.job) {
    const explanation = await scheduler.explain(key).catch((error) => {
      if (error.code !== "NOT_FOUND") throw error;
    });
    // If no trigger has the key, `explain` describes the job that has it.
    if (explanation?.trigger) return { kind: "trigger", key, label: quoted, explanation };
  }
  const job = await scheduler.getJob(key);
  return job && { kind: "job", key, label: `the job ${quoted}`, job };
}

/** Like `findTarget`, but reads a `name` that matches no trigger or job as the id of a fire. */
export function findTargetOrFire(
  connection: Connection,
  name: string,
  options: TargetOptions,
): Promise<Target | { kind: "fire"; fire: FireInfo }> {
  return findTarget(connection, name, options).catch(async (error) => {
    // The id of a trigger's fire may be longer than a name.
    const fire = ["NOT_FOUND", "INVALID_NAME"].includes(error.code) && (await connection.scheduler.getFire(name));
    if (!fire) throw error;
    return { kind: "fire", fire };
  });
}

/** If `error` says that a job does not exist, returns its key anyway as long as it has left failed fires. */
export async function findRemovedJob(
  { scheduler }: Connection,
  name: string,
  options: TargetOptions,
  error: CitrineError,
): Promise<FullKey> {
  if (error.code !== "NOT_FOUND") throw error;
  for (const job of getCandidateKeys(name, options))
    if ((await scheduler.listFires({ job, state: "failed", limit: 1 })).items.length > 0) return job;
  throw error;
}

async function findSimilarKeys(
  input: string,
  list: (query: { search?: string; limit: number }) => Promise<Page<FullKey>>,
): Promise<FullKey[]> {
  // Strip the group of a `group/name`.
  const name = input.slice(input.lastIndexOf("/") + 1) || input;
  const matches = await list({ search: name, limit: MAX_SUGGESTIONS });
  if (matches.items.length > 0) return matches.items;
  const [{ findClosestMatch }, { items }] = await Promise.all([
    import("../../lib/config/suggest.ts"),
    list({ limit: PAGE_SIZE }),
  ]);
  const closestName = findClosestMatch(
    name,
    items.map((item) => item.name),
  );
  return items.filter((item) => item.name === closestName).slice(0, MAX_SUGGESTIONS);
}

const quoteForShell = (text: string): string =>
  /^[\p{L}\d_.:/-]+$/u.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;

/** Returns the command-line arguments that select this key. */
export const formatKeyArguments = ({ group, name }: FullKey): string =>
  quoteForShell(name) + (group === DEFAULT_GROUP ? "" : ` --group ${quoteForShell(group)}`);

export function assertTrigger(target: Target): asserts target is Target & { kind: "trigger" } {
  if (target.kind === "trigger") return;
  const remedy = `citrine why ${formatKeyArguments(target.key)} lists its triggers.`;
  throw new CitrineError("NOT_FOUND", `Expected a trigger, but found only ${target.label}. ${remedy}`);
}

export interface CommandResult {
  text: string;
  /** What `--json` prints beside the key. */
  fields: object;
}

/** Runs `action` on the target of `name`, and prints the result after the store has closed. */
export async function runOnTarget(
  name: string,
  options: TargetOptions,
  access: AccessMode,
  action: (target: Target, connection: Connection) => Promise<CommandResult>,
): Promise<void> {
  const { target, result } = await withConnection(options, access, async (connection) => {
    const target = await findTarget(connection, name, options);
    return { target, result: await action(target, connection) };
  });
  await printResult(options, { kind: target.kind, ...target.key, ...result.fields }, result.text);
}
