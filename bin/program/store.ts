import { Option } from "commander";
import { addStoreCommand, createJsonOption, program } from "./builders.ts";

export function addStoreCommands(): void {
  program.commandsGroup("Store:");

  addStoreCommand({
    usage: "import [file]",
    summary: "load a state file or Quartz's tables into the store, or convert crontabs to a config",
    examples: [
      "crontab -l | citrine import - > citrine.yaml",
      "citrine import /etc/cron.d > citrine.yaml",
      "citrine import --quartz-db postgres://db/app --dry-run",
      "citrine import export.xml --state postgres://db/citrine",
    ],
    load: () => import("../commands/store/import.ts"),
  })
    .option("--system", "the crontab has a user field before each command, as /etc/crontab does")
    .addOption(
      new Option("--quartz-db <url>", "import Quartz's tables from this PostgreSQL database").conflicts("system"),
    )
    .option("--table-prefix <prefix>", "the prefix of Quartz's tables, with their schema if needed (default: QRTZ_)")
    .option("--scheduler-name <name>", "the Quartz scheduler to import, if the tables have several")
    .option("--time-zone <zone>", "the default zone of Quartz's JVM (default: this machine's)")
    .option("--dry-run", "read and check Quartz's tables, but store nothing")
    .addOption(createJsonOption());

  addStoreCommand({
    usage: "export",
    summary: "print the whole store as a state.xml",
    examples: ["citrine export --state state > export.xml"],
    load: () => import("../commands/store/export.ts"),
  });

  addStoreCommand({
    usage: "verify",
    summary: "verify every checksum of the store",
    examples: ["citrine verify --state state"],
    load: () => import("../commands/store/verify.ts"),
  }).addOption(createJsonOption());

  addStoreCommand({
    usage: "repair",
    summary: "preview or apply the repair of a corrupt state directory",
    examples: ["citrine repair", "citrine repair --apply"],
    load: () => import("../commands/store/repair.ts"),
  })
    .option("--apply", "apply the repair; the corrupt files are kept")
    .addOption(createJsonOption());
}
