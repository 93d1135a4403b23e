import { statSync } from "node:fs";
import { CitrineError, getErrorMessage } from "../../../lib/common/errors.ts";
import { formatList, pluralize } from "../../../lib/common/format.ts";
import { DEFAULT_STORE } from "../../../lib/config/config.ts";
import { resolveStore } from "../../../lib/config/connections.ts";
import { convertTables } from "../../../lib/config/quartz/database/schedule.ts";
import { type QuartzTables, readTables, type TableOptions } from "../../../lib/config/quartz/database/tables.ts";
import { formatClassesConfig } from "../../../lib/config/quartz/database/to-yaml.ts";
import { validateTimeZone } from "../../../lib/time/zone/zone.ts";
import { adoptSchedule } from "../../../lib/transitions/triggers/adopt.ts";
import { Connector } from "../../../stores/postgres/connection/connector.ts";
import { parseDatabaseUrl } from "../../../stores/postgres/connection/url.ts";
import { formatStoreName, locateStore, stderrLogger, withScheduler } from "../../connection/store.ts";
import { DEFAULT_CONFIG_FILE, type StoreOptions } from "../../options.ts";
import { printResult, printToStderr, printWarning, withProgress } from "../../output/output.ts";
import { countImportedTriggers } from "./trigger-counts.ts";

export interface QuartzImportOptions extends StoreOptions, Partial<TableOptions> {
  timeZone?: string;
  dryRun?: boolean;
}

export async function importQuartzDatabase(url: string, options: QuartzImportOptions): Promise<void> {
  const { tablePrefix = "QRTZ_", schedulerName, dryRun } = options;
  const timeZone = options.timeZone === undefined ? undefined : validateTimeZone(options.timeZone, ["--time-zone"]);
  // With `> citrine.yaml`, the shell has already created that file, empty.
  const isConfigEmpty =
    options.config === undefined && statSync(DEFAULT_CONFIG_FILE, { throwIfNoEntry: false })?.size === 0;
  const location = await locateStore(isConfigEmpty ? { state: options.state ?? DEFAULT_STORE } : options);
  const { schedule, warnings } = await withProgress("Reading Quartz's tables", async () =>
    convertTables(await readDatabase(url, { tablePrefix, schedulerName }), { timeZone, now: Date.now() }),
  );
  for (const warning of warnings) printWarning(warning);
  if (!dryRun) {
    await withScheduler(location, { readOnly: false }, (scheduler) =>
      withProgress("Importing", () => scheduler.runTransition((changeSet) => adoptSchedule(changeSet, schedule))),
    );
  }
  const counts = {
    jobs: schedule.jobs.length,
    calendars: schedule.calendars.length,
    ...countImportedTriggers(schedule.triggers),
  };
  const summary = formatList([
    pluralize(counts.jobs, "job"),
    pluralize(counts.calendars, "calendar"),
    pluralize(counts.active, "active trigger"),
    pluralize(counts.removed, "finished trigger"),
  ]);
  printToStderr(`${dryRun ? "Would import" : "Imported"} ${summary} into ${formatStoreName(location)}.`);
  const yaml = formatClassesConfig(schedule.jobs, location.kind === "file" ? location.directory : undefined);
  await printResult(options, { ...counts, yaml, warnings }, yaml.trimEnd());
}

/** Reads in one read-only transaction, so the result is consistent even while Quartz runs. */
async function readDatabase(url: string, options: TableOptions): Promise<QuartzTables> {
  const source = /^(jdbc:)?postgres(ql)?:\/\/|^\$\{/i.test(url)
    ? resolveStore({ location: url.replace(/^jdbc:/i, ""), baseDirectory: "." })
    : undefined;
  if (source?.kind !== "postgres")
    throw new CitrineError("INVALID_ARGUMENT", "--quartz-db must be a postgres:// or jdbc:postgresql:// URL.");
  const connector = new Connector(parseDatabaseUrl(source.url), stderrLogger);
  await using resources = new AsyncDisposableStack();
  resources.defer(() => connector.close());
  try {
    const client = resources.adopt(await connector.connect(), (connection) => connection.release(true));
    // A lost connection also rejects the query, which reports it.
    client.on("error", () => {});
    await client.query("begin isolation level repeatable read read only");
    return await readTables(async (text, values) => (await client.query(text, values)).rows, options);
  } catch (cause) {
    if (cause instanceof CitrineError) throw cause;
    throw new CitrineError(
      "IMPORT_FAILED",
      `Cannot read Quartz's tables at ${connector.address}: ${getErrorMessage(cause)}. The import needs the tables of Quartz 2, and the SELECT privilege on them.`,
      { cause },
    );
  }
}
