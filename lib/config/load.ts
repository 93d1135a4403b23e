import { dirname, resolve } from "node:path";
import { CitrineError } from "../common/errors.ts";
import { getHostTimeZone } from "../time/zone/zone.ts";
import { ConfigBuilder } from "./builder.ts";
import { type Config, DEFAULT_STORE } from "./config.ts";
import { isQuartzFile, readQuartzFiles } from "./quartz/load.ts";
import { checkRequirements } from "./requirements.ts";
import { Source } from "./source.ts";
import type { ParsedConfigFile } from "./yaml/config-file.ts";

/** The options of `loadConfig`. */
export interface LoadOptions {
  /** A YAML or JSON file that maps each Quartz job class to the job template that replaces it. */
  readonly classes?: string | undefined;
  /** If set, adds a warning for each reference that cannot be resolved with it, and for each unusable `user`. */
  readonly environment?: NodeJS.ProcessEnv | undefined;
  /** @internal Replaces the content of files, by absolute path. */
  readonly contents?: ReadonlyMap<string, Uint8Array> | undefined;
}

/**
 * Reads and validates a YAML or JSON config, a Quartz jobs file or a Quartz properties file, and every file that it
 * references. Rejects with `INVALID_CONFIG`, whose message has one `file:line:column: cause` line per error.
 */
export async function loadConfig(file: string, options: LoadOptions = {}): Promise<Config> {
  const builder = new ConfigBuilder(options.contents);
  try {
    return await buildConfig(file, options, builder);
  } catch (error) {
    // A watcher must retry when the file that caused the error changes.
    throw error instanceof CitrineError ? Object.assign(error, builder.getDependencies()) : error;
  }
}

async function buildConfig(file: string, options: LoadOptions, builder: ConfigBuilder): Promise<Config> {
  const bytes = await builder.readFile(file);
  let rootFile: ParsedConfigFile = { settings: {}, quartzFiles: [{ file, bytes }], classes: new Map() };
  if (!isQuartzFile(file, bytes)) {
    const { readConfigFile } = await import("./yaml/config-file.ts");
    rootFile = await readConfigFile(Source.decode(file, bytes), getHostTimeZone(), builder);
  }
  const classes = new Map(rootFile.classes);
  if (options.classes !== undefined) {
    const { readClassesFile } = await import("./yaml/config-file.ts");
    const source = Source.decode(options.classes, await builder.readFile(options.classes));
    for (const [name, mapping] of readClassesFile(source, builder)) classes.set(name, mapping);
  }
  const {
    timeZone = getHostTimeZone(),
    dispatch = { pools: {}, launches: {} },
    hosts = [],
    runAtStart = [],
    variables = {},
  } = rootFile.settings;
  const quartz = await readQuartzFiles(rootFile.quartzFiles, { builder, classes, timeZone });
  builder.assertLaunchesExist(dispatch);
  if (options.environment)
    await checkRequirements(builder.requirements, { ...variables, ...options.environment }, builder.warnings);
  return {
    file: resolve(file),
    timeZone,
    store: rootFile.settings.store ??
      quartz.store ?? { location: DEFAULT_STORE, baseDirectory: resolve(dirname(file)) },
    broker: rootFile.settings.broker,
    scheduler: { ...quartz.scheduler, ...rootFile.settings.scheduler },
    name: quartz.name,
    notifications: rootFile.settings.notifications ?? {},
    grace: rootFile.settings.grace,
    definitions: builder.build(timeZone),
    dispatch,
    hosts,
    runAtStart,
    variables,
    deletions: builder.deletions,
    unmappedClasses: [...builder.unmappedClasses],
    classTemplates: quartz.classTemplates ?? new Map(),
    warnings: builder.warnings.formatLines(),
    ...builder.getDependencies(),
    scanInterval: quartz.scanInterval,
  };
}
