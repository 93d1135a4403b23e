import { Option } from "commander";
import {
  addFireCommand,
  addFireSelectionCommand,
  addTriggerCommand,
  createDataOption,
  createWaitOption,
  parseInteger,
  parsePositiveInteger,
  program,
} from "./builders.ts";

export function addQueueCommands(): void {
  program.commandsGroup("Queue:");

  addTriggerCommand({
    usage: "enqueue <job>",
    summary: "enqueue a fire of a job, and print its id",
    examples: [`citrine enqueue mail --data '{"to":"a@example.com"}' --delay 5m`, "citrine enqueue report --wait"],
    load: () => import("../commands/queue/enqueue.ts"),
  })
    .addOption(createDataOption())
    .option("--delay <duration>", "start no earlier than this long from now")
    .addOption(new Option("--at <time>", "start no earlier than this time").conflicts("delay"))
    .option("--priority <n>", "the higher priority starts first (default: 5)", parseInteger)
    .option("--key <key>", "an idempotency key: within 24 hours, the same job and key enqueue nothing")
    .option("--depends-on <id...>", "start once these fires have succeeded")
    .addOption(createWaitOption());

  addFireCommand(
    {
      usage: "fires [job]",
      summary: "list fires, pending and running ones by default, or show one by its id",
      examples: ["citrine fires", "citrine fires mail --failed --json", "citrine fires FIRE_ID"],
      load: () => import("../commands/queue/fires.ts"),
    },
    ["pending", "running", "succeeded", "failed", "cancelled"],
  ).option("-n, --limit <n>", "the maximum number of fires (default: 100, or all with --json)", parsePositiveInteger);

  addFireSelectionCommand(
    {
      usage: "retry [ids...]",
      summary: "run failed fires again",
      examples: ["citrine retry FIRE_ID", "citrine retry --job mail", "citrine retry --job mail --cancelled"],
      load: async () => ({ default: (await import("../commands/queue/manage.ts")).retryFires }),
    },
    ["failed", "cancelled"],
  );

  addFireSelectionCommand(
    {
      usage: "cancel [ids...]",
      summary: "cancel pending fires and abort running ones",
      examples: ["citrine cancel FIRE_ID", "citrine cancel --job mail --pending"],
      load: async () => ({ default: (await import("../commands/queue/manage.ts")).cancelFires }),
    },
    ["pending", "running"],
  );

  addFireSelectionCommand(
    {
      usage: "delete [ids...]",
      summary: "delete fires that are not running, failed ones by default",
      examples: ["citrine delete FIRE_ID", "citrine delete --job mail", "citrine delete --all --succeeded"],
      load: async () => ({ default: (await import("../commands/queue/manage.ts")).deleteFires }),
    },
    ["pending", "succeeded", "failed", "cancelled"],
  );
}
