import {
  addCommand,
  createClassesOption,
  createConfigOption,
  createJsonOption,
  createStateOption,
  parsePositiveInteger,
  program,
} from "./builders.ts";

export function addPreviewCommands(): void {
  program.commandsGroup("Preview:");

  addCommand({
    usage: "next <expression...>",
    summary: "describe a cron expression or a recurrence rule, and show its next fire times",
    examples: [
      'citrine next "30 2 * * MON-FRI"',
      'citrine next "0 30 3 * * ?" --time-zone Europe/Athens --from 2027-03-26',
      'citrine next "FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17"',
    ],
    load: () => import("../commands/preview/next.ts"),
  })
    .option("-z, --time-zone <zone>", "an IANA zone such as Europe/Athens (default: this machine's)")
    .option("--from <time>", "the earliest time to show (default: now)")
    .option("--key <key>", "the trigger's name, or group/name, from which each H is derived")
    .option("-n, --count <n>", "the number of fire times", parsePositiveInteger, 5)
    .addOption(createJsonOption());

  addCommand({
    usage: "simulate",
    summary: "show every fire of a config in a time range, without running anything",
    examples: [
      "citrine simulate --from 2027-03-27 --to 2027-03-29",
      "citrine simulate --config quartz_jobs.xml --from 2027-01-01T00:00Z --count 3 --json",
    ],
    load: () => import("../commands/preview/simulate.ts"),
  })
    .addOption(createConfigOption())
    .addOption(createClassesOption())
    .option("--from <time>", "the start of the range (default: now)")
    .option("--to <time>", "the end of the range, inclusive")
    .option(
      "-n, --count <n>",
      "the maximum fires per trigger (default: 5, or unlimited with --to)",
      parsePositiveInteger,
    )
    .addOption(createJsonOption());

  addCommand({
    usage: "plan",
    summary: "show what a config would change in the store",
    examples: ["citrine plan --config new.yaml --state state"],
    load: () => import("../commands/preview/plan.ts"),
  })
    .addOption(createConfigOption())
    .addOption(createStateOption())
    .addOption(createClassesOption())
    .addOption(createJsonOption());
}
