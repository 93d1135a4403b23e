import { Option } from "commander";
import {
  addStoreCommand,
  addTriggerOrJobCommand,
  createJsonOption,
  parsePositiveInteger,
  program,
} from "./builders.ts";

export function addInspectCommands(): void {
  program.commandsGroup("Inspect:");

  addStoreCommand({
    usage: "status",
    summary: "show the scheduler's health, and exit with 0 only if a healthy one is running",
    examples: ["citrine status", "citrine status --json"],
    load: () => import("../commands/inspect/status.ts"),
  }).addOption(createJsonOption());

  addStoreCommand({
    usage: "list",
    summary: "list the triggers with their fire times, and the jobs that have none",
    examples: ["citrine list", "citrine list --search backup --json"],
    load: () => import("../commands/inspect/list.ts"),
  })
    .option("--group <group>", "only this group")
    .option("--search <text>", "only triggers whose name or group contains this string")
    .option("--jobs", "only the jobs that have no trigger")
    .addOption(createJsonOption());

  addTriggerOrJobCommand({
    usage: "why <name>",
    summary: "explain why a trigger, a job or a fire is or is not running",
    examples: ["citrine why backup", "citrine why FIRE_ID"],
    load: () => import("../commands/inspect/why.ts"),
  });

  addTriggerOrJobCommand({
    usage: "history [name]",
    summary: "show runs and skipped occurrences",
    examples: ["citrine history backup --output", "citrine history --failed --since 24h", "citrine history --follow"],
    load: () => import("../commands/inspect/history.ts"),
  })
    .option("--fire <id>", "only the attempts of this fire")
    .option("--failed", "only runs that failed, timed out or were interrupted")
    .option("--skipped", "only skipped occurrences")
    .option("--since <time>", "only entries since this time, or within this duration")
    .addOption(
      new Option("--until <time>", "only entries up to this time, or older than this duration").conflicts("follow"),
    )
    .option("-n, --limit <n>", "the number of latest entries", parsePositiveInteger, 20)
    .option("--output", "show the tail of each run's output")
    .option("-f, --follow", "keep printing new entries");

  addTriggerOrJobCommand({
    usage: "logs <name>",
    summary: "print the complete output of a run, by default the latest",
    examples: [
      "citrine logs backup",
      'citrine logs backup --at "2027-03-01 02:30"',
      "citrine logs backup --follow",
      "citrine logs FIRE_ID",
    ],
    load: () => import("../commands/inspect/logs.ts"),
  })
    .option("--at <time>", "the run that was scheduled for this time, or else the latest before it")
    .option("--attempt <n>", "this attempt (default: the latest, or all for a fire's id)", parsePositiveInteger)
    .option("-f, --follow", "keep printing until the run ends")
    .addOption(new Option("--list", "list the retained logs instead").conflicts(["follow", "attempt"]))
    .option("-n, --limit <n>", "the number of latest logs to list", parsePositiveInteger, 20);
}
