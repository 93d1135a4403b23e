// Reads a config file and, recursively, the files that it includes.
import { existsSync, realpathSync } from "node:fs";
import { dirname, resolve } from "node:path";
import type { ConfigBuilder } from "../builder.ts";
import { expandPattern, isGlob } from "../include-pattern.ts";
import { isQuartzFile } from "../quartz/load.ts";
import { createConfigError, getChildOrigin, type Origin, resolveRelativePath, Source } from "../source.ts";
import { type JobDefaults, mergeDefaults } from "./defaults.ts";
import { resolveWorkingDirectory } from "./jobs.ts";
import { parseYaml } from "./parse.ts";
import { processReferences } from "./references.ts";
import { configSchema, KEY_HINTS, type RootConfig } from "./schema.ts";
import { validateDocument } from "./validate.ts";

export interface ConfigDocument {
  readonly file: string;
  readonly directory: string;
  readonly config: RootConfig;
  readonly origin: Origin;
  /** The file's `defaults`, merged over those of the file that includes it. */
  readonly defaults: JobDefaults | undefined;
}

/** The main file is first. */
export type ConfigDocuments = [ConfigDocument, ...ConfigDocument[]];

const MAX_INCLUDED_FILES = 1000;
const INCLUDABLE_KEYS = ["include", "defaults", "jobs", "calendars", "pools", "launches", "notify"];
const DECLARATION_KEYS = ["include", "jobs", "launches", "hosts", "pools", "calendars", "quartz"] as const;

/** A file that several entries match is read once, so a cycle is harmless. */
export async function readDocuments(mainSource: Source, builder: ConfigBuilder): Promise<ConfigDocuments> {
  const main = parseDocument(mainSource, undefined);
  const documents: ConfigDocuments = [main];
  const realPaths = new Set([getRealPath(main.file)]);
  for (const parent of documents) {
    for (const { file, origin } of listIncludedFiles(parent, builder)) {
      if (realPaths.has(getRealPath(file))) continue;
      if (realPaths.add(getRealPath(file)).size > MAX_INCLUDED_FILES + 1) {
        throw createConfigError(
          origin(),
          `A config may include at most ${MAX_INCLUDED_FILES} files. Narrow the pattern.`,
        );
      }
      const bytes = await builder.readFile(file, origin);
      builder.includedFiles.push(resolve(file));
      if (isQuartzFile(file, bytes))
        throw createConfigError(origin(), `${file} is not YAML or JSON. List a Quartz file under quartz.files.`);
      const document = parseDocument(Source.decode(file, bytes), parent.defaults);
      assertIncludable(document, main.file);
      documents.push(document);
    }
  }
  return documents;
}

function getRealPath(file: string): string {
  try {
    return realpathSync.native(file);
  } catch {
    // Reading the file reports the error, with its location.
    return resolve(file);
  }
}

function parseDocument(source: Source, inheritedDefaults: JobDefaults | undefined): ConfigDocument {
  const document = parseYaml(source);
  const { origin } = document;
  if (typeof document.value === "string") {
    throw createConfigError(
      origin(),
      "Expected a mapping, but found a string. Comments begin with #. To convert a crontab, use citrine import.",
    );
  }
  const config = validateDocument(document, configSchema, KEY_HINTS);
  if (DECLARATION_KEYS.every((key) => config[key] === undefined)) {
    throw createConfigError(
      origin(),
      "The file declares no jobs, so it may be truncated. For an empty config, write jobs: {}.",
    );
  }
  const directory = resolve(dirname(source.file));
  const defaults = config.defaults
    ? mergeDefaults(inheritedDefaults, {
        input: resolveDefaultPaths(config.defaults, directory),
        origin: getChildOrigin(origin, "defaults"),
      })
    : inheritedDefaults;
  return { file: source.file, directory, config, origin, defaults };
}

/** A path in `defaults` is relative to the file that has it, not to that of the job. */
function resolveDefaultPaths(defaults: JobDefaults["input"], directory: string): JobDefaults["input"] {
  const resolvedDefaults = processReferences(defaults, { directory, origin: () => "" });
  return defaults.cwd === undefined
    ? resolvedDefaults
    : { ...resolvedDefaults, cwd: resolveWorkingDirectory(defaults.cwd, directory) };
}

function assertIncludable({ config, origin }: ConfigDocument, mainFile: string): void {
  const key = Object.keys(config).find((candidate) => !INCLUDABLE_KEYS.includes(candidate));
  if (key === undefined) return;
  throw createConfigError(
    origin([key]),
    `${key} applies to the whole config, so move it to ${mainFile}. An included file may have ${INCLUDABLE_KEYS.join(", ")}.`,
  );
}

function* listIncludedFiles(parent: ConfigDocument, builder: ConfigBuilder) {
  for (const [index, pattern] of [parent.config.include ?? []].flat().entries()) {
    const origin = getChildOrigin(parent.origin, "include", index);
    const includePattern = { pattern, directory: parent.directory };
    if (isGlob(pattern)) builder.includePatterns.push(includePattern);
    const paths = isGlob(pattern) ? expandPattern(includePattern) : [pattern];
    const baseDirectory = resolveRelativePath(parent.file, pattern.replace(/[^/*?[{]*[*?[{].*/s, ""));
    if (paths.length === 0 && !existsSync(baseDirectory))
      builder.warnings.add(origin, `${pattern} matches no files, because ${baseDirectory} does not exist.`);
    for (const path of paths) yield { file: resolveRelativePath(parent.file, path), origin };
  }
}

/** Merges the entries of `section` from all files, and rejects a name that two of them declare. */
export function mergeSection<Section extends "calendars" | "pools" | "launches">(
  documents: ConfigDocuments,
  section: Section,
): { entries: NonNullable<RootConfig[Section]>; getDocument: (name: unknown) => ConfigDocument } {
  const documentsByName = new Map<unknown, ConfigDocument>();
  for (const document of documents) {
    for (const name of Object.keys(document.config[section] ?? {})) {
      const first = documentsByName.getOrInsert(name, document);
      if (first === document) continue;
      throw createConfigError(
        document.origin([section, name]),
        `"${name}" is already declared under ${section} at ${first.origin([section, name])}. Rename one.`,
      );
    }
  }
  return {
    entries: Object.assign({}, ...documents.map(({ config }) => config[section])),
    getDocument: (name) => documentsByName.get(name) ?? documents[0],
  };
}
