// Applies a config to a store, or computes what that would change.
import { accessSync, constants } from "node:fs";
import type { Broker } from "../../lib/brokers/broker.ts";
import { CitrineError, getErrorMessage } from "../../lib/common/errors.ts";
import type { Config } from "../../lib/config/config.ts";
import { findDeletions } from "../../lib/config/deletions.ts";
import type { DispatchChange } from "../../lib/dispatch/info.ts";
import { toLaunchDefinitions } from "../../lib/dispatch/launch.ts";
import type { AgentManager } from "../../lib/dispatch/manager/manager.ts";
import { checkMessageJob } from "../../lib/handlers/message.ts";
import type { ModuleOptions } from "../../lib/handlers/options.ts";
import type { PlannedChange } from "../../lib/model/info.ts";
import type { Scheduler } from "../../lib/scheduler.ts";
import { formatName } from "../output/format.ts";

export type Change = PlannedChange | DispatchChange;

export interface ConfigDiff {
  changes: Change[];
  unchanged: number;
}

interface Dependencies {
  scheduler: Scheduler;
  manager: AgentManager;
}

export async function planConfig({ scheduler, manager }: Dependencies, config: Config): Promise<ConfigDiff> {
  const { definitions, dispatch } = applyDefaultZone(config, scheduler);
  const { changes, unchanged } = mergeDiffs(
    await scheduler.plan(definitions),
    await manager.plan(dispatch, { after: definitions }),
  );
  const removals = new Set(changes.filter(({ action }) => action === "remove").map(getChangeId));
  const deletions = (await planDeletions(scheduler, config)).filter((change) => !removals.has(getChangeId(change)));
  return { changes: [...deletions, ...changes], unchanged };
}

/** Rejects jobs that would fail on every run, at load time rather than when they are first due. */
export function validateJobs({ file, definitions, classTemplates }: Config, broker: Broker): void {
  const classJobs = classTemplates.entries().map(([name, template]) => ({ ...template, name }));
  for (const { name, handler, options } of [...definitions.jobs, ...classJobs]) {
    try {
      if (handler === "message") checkMessageJob(broker, options);
      if (handler === "module") accessSync((options as ModuleOptions).path, constants.R_OK);
    } catch (cause) {
      throw new CitrineError(
        "INVALID_CONFIG",
        `${file}: The ${handler} job "${name}" cannot run. ${getErrorMessage(cause)}`,
        { cause },
      );
    }
  }
}

/** Applies the config in one transaction. */
export async function applyConfig({ scheduler, manager }: Dependencies, config: Config): Promise<ConfigDiff> {
  const { definitions, dispatch } = applyDefaultZone(config, scheduler);
  const deletions = await planDeletions(scheduler, config);
  const getKeysToDelete = (selected: Change["kind"]) =>
    deletions.filter(({ kind }) => kind === selected).map(({ group, name }) => ({ group, name }));
  for (const { kind, group, name } of deletions) {
    scheduler.logger.warn(
      {},
      `Deleting the ${kind} ${formatName({ group, name })}, as the Quartz file's pre-processing commands require`,
    );
  }
  return scheduler.transaction(async (tx) => {
    const changes = mergeDiffs(await tx.apply(definitions), await manager.apply(dispatch, { tx }));
    await tx.unschedule(getKeysToDelete("trigger"));
    await tx.removeJob(getKeysToDelete("job"));
    return changes;
  });
}

const getChangeId = ({ kind, group, name }: Change): string => JSON.stringify([kind, group, name]);

function mergeDiffs(first: ConfigDiff, second: ConfigDiff): ConfigDiff {
  return { changes: [...first.changes, ...second.changes], unchanged: first.unchanged + second.unchanged };
}

async function planDeletions(scheduler: Scheduler, config: Config): Promise<Change[]> {
  const { definitions } = config;
  const launches = toLaunchDefinitions(config.dispatch);
  const declared = {
    ...definitions,
    jobs: [...definitions.jobs, ...launches.jobs],
    triggers: [...definitions.triggers, ...launches.triggers],
  };
  const { jobs, triggers } = await findDeletions(scheduler, { ...config, definitions: declared });
  const deletion = { action: "remove" as const, details: ["a pre-processing command deletes it"] };
  return [
    ...jobs.map((key): Change => ({ kind: "job", ...key, ...deletion })),
    ...triggers.map((key): Change => ({ kind: "trigger", ...key, ...deletion })),
  ];
}

/** A scheduler's default zone is fixed at open, but a reload may change the config's, so set it on each trigger. */
function applyDefaultZone(config: Config, scheduler: Scheduler): Pick<Config, "definitions" | "dispatch"> {
  const { definitions, dispatch, timeZone } = config;
  if (timeZone === scheduler.timeZone) return config;
  const addZone = <T extends { timeZone?: string }>(trigger: T): T => ({
    ...trigger,
    timeZone: trigger.timeZone ?? timeZone,
  });
  const launches = Object.entries(dispatch.launches ?? {}).map(([name, launch]) => [
    name,
    { ...launch, triggers: launch.triggers?.map(addZone) },
  ]);
  return {
    definitions: { ...definitions, triggers: definitions.triggers.map(addZone) },
    dispatch: { ...dispatch, launches: Object.fromEntries(launches) },
  };
}

/** "2 to add, 1 to remove" or "2 added, 1 removed"; empty if nothing changes. */
export function summarizeChanges(
  { changes }: ConfigDiff,
  labels: Record<Exclude<Change["action"], "keep">, string>,
): string {
  return Object.entries(labels)
    .map(([selected, label]) => [changes.filter(({ action }) => action === selected).length, label])
    .filter(([count]) => count !== 0)
    .map((parts) => parts.join(" "))
    .join(", ");
}
