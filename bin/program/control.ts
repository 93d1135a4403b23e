import { addTriggerCommand, addTriggerOrJobCommand, createDataOption, createWaitOption, program } from "./builders.ts";

export function addControlCommands(): void {
  program.commandsGroup("Control:");

  addTriggerOrJobCommand({
    usage: "pause <name>",
    summary: "pause a trigger until it is resumed",
    examples: ["citrine pause backup"],
    load: () => import("../commands/control/pause.ts"),
  });

  addTriggerOrJobCommand({
    usage: "resume <name>",
    summary: "resume a paused trigger",
    examples: ["citrine resume backup"],
    load: () => import("../commands/control/resume.ts"),
  });

  addTriggerOrJobCommand({
    usage: "fire <name>",
    summary: "run a trigger's job now, without changing its schedule",
    examples: ["citrine fire backup", "citrine fire backup --wait"],
    load: () => import("../commands/control/fire.ts"),
  })
    .addOption(createDataOption())
    .addOption(createWaitOption());

  addTriggerCommand({
    usage: "interrupt <name>",
    summary: "abort a trigger's running fires",
    examples: ["citrine interrupt backup"],
    load: () => import("../commands/control/interrupt.ts"),
  });

  addTriggerCommand({
    usage: "remove <name>",
    summary: "remove a trigger, even if the config declares it",
    examples: ["citrine remove backup --group ops"],
    load: () => import("../commands/control/remove.ts"),
  });

  addTriggerCommand({
    usage: "restore <name>",
    summary: "restore a removed trigger",
    examples: ["citrine restore backup --group ops"],
    load: () => import("../commands/control/restore.ts"),
  });
}
