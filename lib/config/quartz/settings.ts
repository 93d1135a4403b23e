// Reads scheduler settings from quartz.properties, or from the quartz.config of Quartz.NET.
import { isUtf8 } from "node:buffer";
import { existsSync } from "node:fs";
import { dirname, isAbsolute, resolve, sep } from "node:path";
import type { ConfigBuilder } from "../builder.ts";
import type { Settings } from "../config.ts";
import { resolveRelativePath, Source } from "../source.ts";
import type { FileReference } from "./context.ts";
import { Properties } from "./properties.ts";
import { readJobStore } from "./store.ts";

const JOBS_PLUGIN_PATTERN = /\b(XMLSchedulingDataProcessorPlugin|JobInitializationPlugin)/;
const BUILT_IN_PLUGIN_PATTERN = /\b(ShutdownHookPlugin|Logging(Job|Trigger)HistoryPlugin)\b/;
/** Quartz considers a node failed once its check-in is overdue by this long. */
export const CHECK_IN_GRACE_MS = 7500;

export function readQuartzProperties(
  file: string,
  bytes: Buffer,
  builder: ConfigBuilder,
): { settings: Settings; jobsFiles: FileReference[] } {
  // Java wrote these files in Latin-1 until version 9, and .NET writes UTF-8.
  const properties = new Properties(Source.decode(file, bytes, isUtf8(bytes) ? "utf-8" : "latin1"), builder.warnings);
  const concurrency = properties.getInteger(1, "threadPool.maxConcurrency", "threadPool.threadCount");
  const misfireThreshold = properties.getInteger(0, "jobStore.misfireThreshold");
  const checkInIntervalMs = properties.getInteger(1, "jobStore.clusterCheckinInterval");
  const plugins = readPlugins(file, properties, builder);
  const settings: Settings = {
    name: properties.getProperty("scheduler.instanceName")?.value,
    store: readJobStore(properties, resolve(dirname(file))),
    scanInterval: plugins.scanInterval,
    scheduler: {
      ...(concurrency && { concurrency }),
      ...(misfireThreshold !== undefined && { misfireThreshold }),
      ...(checkInIntervalMs && { lease: checkInIntervalMs + CHECK_IN_GRACE_MS }),
    },
  };
  properties.warnAboutUnusedKeys();
  return { settings, jobsFiles: plugins.jobsFiles };
}

/**
 * Quartz finds a jobs file in the working directory or on the class path, whose root is the directory of the
 * properties file or an ancestor of it. Returns the path beside the properties file if there is no match.
 */
function findJobsFile(propertiesFile: string, name: string): string {
  // In .NET, ~/ is the application directory. Spring has the classpath: prefix.
  const path = name.replace(/^(~[/\\]|classpath\*?:\/?)/, "").replaceAll("\\", "/");
  const candidates = [resolveRelativePath(propertiesFile, path)];
  // A bare name in an ancestor would more likely be another application's file.
  const ancestorCount = dirname(path) === "." || isAbsolute(path) ? 0 : resolve(propertiesFile).split(sep).length - 2;
  for (let level = 1; level <= ancestorCount; level++)
    candidates.push(resolveRelativePath(propertiesFile, "../".repeat(level) + path));
  return candidates.find((candidate) => existsSync(candidate)) ?? (candidates[0] as string);
}

/** Plugin names are arbitrary, so plugins are identified by their class. */
function readPlugins(file: string, properties: Properties, builder: ConfigBuilder) {
  const { warnings } = builder;
  const jobsFiles: FileReference[] = [];
  let scanInterval: number | undefined;
  let hasJobsPlugin = false;
  for (const key of properties.listKeys()) {
    const prefix = /^(plugin\.[^.]+\.)(class|type)$/.exec(key)?.[1];
    const plugin = prefix === undefined ? undefined : properties.getProperty(key);
    if (!plugin) continue;
    if (!JOBS_PLUGIN_PATTERN.test(plugin.value)) {
      const reason = BUILT_IN_PLUGIN_PATTERN.test(plugin.value)
        ? "Citrine has this behaviour built in"
        : "it is not supported";
      warnings.add(plugin.origin, `${plugin.key} is ignored, with the plugin ${plugin.value}: ${reason}.`);
      continue;
    }
    hasJobsPlugin = true;
    const intervalSeconds = properties.getInteger(0, `${prefix}scanInterval`);
    if (intervalSeconds) scanInterval = Math.min(scanInterval ?? Number.POSITIVE_INFINITY, intervalSeconds * 1000);
    const mustExist = properties.getBoolean(`${prefix}failOnFileNotFound`) ?? true;
    const defaultFileName = plugin.value.includes("plugins.xml.XMLS") ? "quartz_data.xml" : "quartz_jobs.xml";
    const { value, origin } = properties.getProperty(`${prefix}fileNames`, `${prefix}fileName`) ?? {
      ...plugin,
      value: defaultFileName,
    };
    for (const name of value.split(",").filter((part) => part.trim() !== "")) {
      const path = findJobsFile(file, name.trim());
      builder.files.add(resolve(path));
      if (mustExist || existsSync(path)) jobsFiles.push({ file: path, referenceOrigin: origin });
      else warnings.add(origin, `${path} does not exist. It is skipped because failOnFileNotFound is false.`);
    }
  }
  if (!hasJobsPlugin) {
    warnings.add(
      () => `${file}:1`,
      "No plugin references a jobs file. Jobs that are defined in code are not loaded, and those in Quartz's tables need citrine import --quartz-db.",
    );
  }
  return { jobsFiles, scanInterval };
}
