import { existsSync, statSync } from "node:fs";
import { buffer } from "node:stream/consumers";
import { CitrineError } from "../../../lib/common/errors.ts";
import { pluralize } from "../../../lib/common/format.ts";
import { convertCrontabToYaml, type ImportedCrontab, importCrontab } from "../../../lib/config/crontab/to-yaml.ts";
import { readLegacyState } from "../../../lib/config/quartz/legacy-state.ts";
import { Source } from "../../../lib/config/source.ts";
import type { Scheduler } from "../../../lib/scheduler.ts";
import { adoptTriggers } from "../../../lib/transitions/triggers/adopt.ts";
import { importState, isStateFile, readState } from "../../../stores/index.ts";
import { formatStoreName, locateStore, withScheduler } from "../../connection/store.ts";
import { escapeMultiline, printResult, printWarning, withProgress, writeStdout } from "../../output/output.ts";
import type { QuartzImportOptions } from "./import-quartz.ts";
import { countImportedTriggers } from "./trigger-counts.ts";

interface ImportOptions extends QuartzImportOptions {
  quartzDb?: string;
  system?: boolean;
}

/** Imports a file that is already parsed and validated, so an invalid file never reaches the store. */
type Importer = (scheduler: Scheduler) => Promise<{ active: number; removed: number }>;

export default async function importSchedule(file: string | undefined, options: ImportOptions): Promise<void> {
  const { quartzDb, tablePrefix, schedulerName, timeZone, dryRun } = options;
  if (quartzDb !== undefined && file === undefined)
    return (await import("./import-quartz.ts")).importQuartzDatabase(quartzDb, options);
  if (quartzDb !== undefined || file === undefined)
    throw new CitrineError("INVALID_ARGUMENT", "import requires either a file or --quartz-db URL.");
  if ((tablePrefix ?? schedulerName ?? timeZone ?? dryRun) !== undefined)
    throw new CitrineError(
      "INVALID_ARGUMENT",
      "--table-prefix, --scheduler-name, --time-zone and --dry-run require --quartz-db.",
    );
  return importFile(file, options);
}

async function importFile(file: string, options: ImportOptions): Promise<void> {
  // A pipe can be read only once, so it is not probed for the state file formats.
  const isRegularFile = statSync(file, { throwIfNoEntry: false })?.isFile();
  const importer = isRegularFile && (await withProgress(`Reading ${file}`, () => readStateFile(file)));
  if (!importer) return printCrontab(file, options);
  const location = await locateStore(options);
  const { active, removed } = await withScheduler(location, { readOnly: false }, (scheduler) =>
    withProgress("Importing", () => importer(scheduler)),
  );
  const summary = `Imported ${pluralize(active, "active trigger")} and ${removed} removed into ${formatStoreName(location)}.`;
  await printResult(options, { active, removed }, summary);
}

async function readStateFile(file: string): Promise<Importer | undefined> {
  if (await isStateFile(file)) {
    const state = await readState(file);
    return ({ store }) => importState(store, state);
  }
  const legacy = await readLegacyState(file);
  if (!legacy) return undefined;
  const { triggers, warnings } = legacy;
  return async (scheduler) => {
    await scheduler.runTransition((changeSet) => adoptTriggers(changeSet, triggers));
    for (const warning of warnings) printWarning(warning);
    return countImportedTriggers(triggers);
  };
}

async function printCrontab(file: string, { system, json }: ImportOptions): Promise<void> {
  const imported = await readCrontab(file, system).catch((cause) => {
    if (!(cause instanceof CitrineError) || !/\.(xml|properties|ya?ml|json)$/i.test(file) || !existsSync(file))
      throw cause;
    const remedy = `A config or a Quartz file needs no import: citrine run --config ${file}`;
    throw new CitrineError(cause.code, `${file} is neither a state file nor a crontab. ${remedy}`, { cause });
  });
  if (json) return printResult({ json }, imported, "");
  for (const warning of imported.warnings) printWarning(warning);
  await writeStdout(process.stdout.isTTY ? escapeMultiline(imported.yaml) : imported.yaml);
}

async function readCrontab(file: string, system: boolean | undefined): Promise<ImportedCrontab> {
  if (file !== "-") return importCrontab(file, { system });
  return convertCrontabToYaml(Source.decode("crontab", await buffer(process.stdin)).text, { system });
}
