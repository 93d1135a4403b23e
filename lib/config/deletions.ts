import type { Page } from "../model/info.ts";
import { type FullKey, type Key, toId } from "../model/keys.ts";
import type { Scheduler } from "../scheduler.ts";
import type { Config, Deletion } from "./config.ts";

/**
 * Returns the stored keys that the pre-processing commands of a Quartz jobs file delete. Keys that the config
 * declares are excluded, so that they keep their progress.
 */
export async function findDeletions(
  scheduler: Scheduler,
  { deletions, definitions }: Config,
): Promise<{ jobs: FullKey[]; triggers: FullKey[] }> {
  const { jobs = [], triggers = [] } = Object.groupBy(deletions, ({ table }) => table);
  return {
    jobs: await findMatchingKeys(jobs, definitions.jobs, (after) => scheduler.listJobs({ after })),
    triggers: await findMatchingKeys(triggers, definitions.triggers, (after) => scheduler.listTriggers({ after })),
  };
}

async function findMatchingKeys(
  commands: readonly Deletion[],
  declared: readonly object[],
  listPage: (after: string | undefined) => Promise<Page<FullKey>>,
): Promise<FullKey[]> {
  if (commands.length === 0) return [];
  const declaredIds = new Set(declared.map((input) => toId(input as Key)));
  const targetGroups = new Set(commands.filter(({ name }) => name === undefined).map(({ group }) => group));
  const targetIds = new Set(commands.filter(({ name }) => name !== undefined).map((command) => toId(command as Key)));
  const matches: FullKey[] = [];
  let after: string | undefined;
  do {
    const page = await listPage(after);
    for (const { group, name } of page.items) {
      const id = toId({ group, name });
      if ((targetGroups.has("*") || targetGroups.has(group) || targetIds.has(id)) && !declaredIds.has(id))
        matches.push({ group, name });
    }
    after = page.next;
  } while (after !== undefined);
  return matches;
}
