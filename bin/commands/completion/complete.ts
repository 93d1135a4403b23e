import type { Command } from "commander";
import { withConnection } from "../../connection/connection.ts";
import type { StoreOptions } from "../../options.ts";

const MAX_NAME_COUNT = 1000;

/** Prints the candidates for the last of `words`, one per line. */
export async function printCandidates(program: Command, words: readonly string[]): Promise<void> {
  const prefix = words.at(-1) ?? "";
  const candidates = await listCandidates(program, words.slice(0, -1), prefix);
  for (const candidate of new Set(candidates)) if (candidate.startsWith(prefix)) console.log(candidate);
}

async function listCandidates(
  program: Command,
  [name, ...args]: readonly string[],
  prefix: string,
): Promise<readonly string[]> {
  const help = program.createHelp();
  if (name === undefined || name === "help") return help.visibleCommands(program).map((command) => command.name());
  const command = program.commands.find((each) => each.name() === name);
  if (!command) return [];
  const pendingOption = command.options.find(({ long, required }) => required && long === args.at(-1));
  if (!pendingOption && prefix.startsWith("-")) return help.visibleOptions(command).flatMap(({ long }) => long ?? []);
  const { operands } = command.parseOptions(pendingOption ? args.slice(0, -1) : args);
  const argument = command.registeredArguments[operands.length];
  const kind = pendingOption?.name() ?? argument?.name();
  if (kind !== "name" && kind !== "job" && kind !== "group") return (pendingOption ?? argument)?.argChoices ?? [];

  const options = command.opts<StoreOptions & { group?: string; job?: unknown }>();
  return withConnection(options, "read", async ({ scheduler }) => {
    if (kind === "group") return [...(await scheduler.triggerGroups()), ...(await scheduler.jobGroups())];
    const query = { group: options.group ?? "DEFAULT", search: prefix || undefined, limit: MAX_NAME_COUNT };
    const isRestoring = name === "restore";
    const triggers =
      kind === "job" || options.job ? [] : (await scheduler.listTriggers({ ...query, removed: isRestoring })).items;
    const jobs = isRestoring ? [] : (await scheduler.listJobs(query)).items;
    return [...triggers, ...jobs].map((item) => item.name);
  });
}
