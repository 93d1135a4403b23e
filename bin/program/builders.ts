// The root command, and the builders of its subcommands and their shared options.
import { Command, InvalidArgumentError, Option } from "commander";
import { VERSION } from "../../lib/common/version.ts";
import type { FireState } from "../../lib/model/records.ts";
import { DEFAULT_CONFIG_FILE } from "../options.ts";
import { formatDiagnostic } from "../output/output.ts";

interface CommandDefinition {
  usage: string;
  summary: string;
  examples: string[];
  /** Imports the module whose default export takes the command's arguments and then its options. */
  load(): Promise<{ default(...args: never[]): Promise<void> }>;
}

const REPEATED_OPTION_REMEDIES = {
  config: "To combine files, list them under include in one config.",
  classes: "Merge the files.",
  state: "Run the command once for each store.",
};

export const program = new Command("citrine")
  .description("A durable job scheduler that needs no server.")
  .version(VERSION)
  .exitOverride()
  .configureOutput({ outputError: (text, write) => write(formatDiagnostic(text)) })
  .showHelpAfterError("Add --help to see the options and examples.")
  .addHelpText("after", "\nTo get started, run `citrine init` and then `citrine run`. Every command accepts --help.");

export function parsePositiveInteger(text: string): number {
  if (/^[1-9]\d{0,14}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Expected a positive integer.");
}

export function parseInteger(text: string): number {
  if (/^-?\d{1,15}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("Expected an integer.");
}

// An empty variable counts as unset. Commander would pass it on as a path.
for (const name of ["CITRINE_STATE", "CITRINE_CONFIG"]) if (process.env[name] === "") delete process.env[name];

export const createStateOption = () =>
  new Option("--state <dir>", "the state directory, or a postgres:// URL (default: the config's store)").env(
    "CITRINE_STATE",
  );
export const createConfigOption = (description = "YAML, JSON, Quartz jobs XML or quartz.properties") =>
  new Option("--config <file>", description).env("CITRINE_CONFIG").default(DEFAULT_CONFIG_FILE);
export const createClassesOption = () =>
  new Option("--classes <file>", "YAML that maps Quartz job classes to handlers");
export const createJsonOption = () => new Option("--json", "print JSON, one object per line");
export const createDataOption = () =>
  new Option("--data <json>", "the fire's data, or - to read it from standard input");
export const createWaitOption = () =>
  new Option("--wait", "stream the fire's log, print its result, and exit as the job did");

/** Commander would silently keep only the last value. */
function rejectRepeatedOptions(command: Command): Command {
  for (const [name, remedy] of Object.entries(REPEATED_OPTION_REMEDIES)) {
    let count = 0;
    command.on(`option:${name}`, () => {
      if (++count > 1) command.error(`error: --${name} may be given only once. ${remedy}`);
    });
  }
  return command;
}

export function addCommand({ usage, summary, examples, load }: CommandDefinition): Command {
  return rejectRepeatedOptions(program.command(usage))
    .description(summary)
    .addHelpText("after", `\nExamples:\n${examples.map((example) => `  ${example}`).join("\n")}`)
    .action(async (...args) => (await load()).default(...(args.slice(0, -1) as never[])));
}

/** Adds a command that needs only the store. */
export function addStoreCommand(definition: CommandDefinition): Command {
  return addCommand(definition)
    .addOption(createStateOption())
    .addOption(
      createConfigOption(`use this config's store (default: ${DEFAULT_CONFIG_FILE}, or else ./state)`).default(
        undefined,
      ),
    );
}

export function addTriggerCommand(definition: CommandDefinition): Command {
  return addStoreCommand(definition)
    .option("--group <group>", "the group of the name (default: DEFAULT)")
    .addOption(createJsonOption());
}

export function addTriggerOrJobCommand(definition: CommandDefinition): Command {
  return addTriggerCommand(definition).option("--job", "select the job, even if a trigger has the same name");
}

/** Adds a command with a flag for each of `states`, which exclude each other. */
export function addFireCommand(definition: CommandDefinition, states: FireState[]): Command {
  const command = addTriggerCommand(definition);
  for (const fireState of states) {
    const otherStates = states.filter((other) => other !== fireState);
    command.addOption(
      new Option(`--${fireState}`, `select ${fireState} fires`).implies({ fireState }).conflicts(otherStates),
    );
  }
  return command;
}

export function addFireSelectionCommand(definition: CommandDefinition, states: FireState[]): Command {
  return addFireCommand(definition, states)
    .option("--job <job>", "select this job's fires, instead of ids")
    .addOption(new Option("--all", "select the fires of all jobs and triggers, instead of ids").conflicts("job"));
}
