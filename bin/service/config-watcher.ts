// Detects changes to a config's files. It polls by path, so it also detects a rename or a changed symlink.
import { readFileSync, statSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout } from "node:timers/promises";
import { CitrineError, getErrorMessage } from "../../lib/common/errors.ts";
import { getFileFingerprint } from "../../lib/common/file-fingerprint.ts";
import type { ConfigDependencies } from "../../lib/config/config.ts";
import { expandPattern, type IncludePattern } from "../../lib/config/include-pattern.ts";
import { getInheritedEnvironment } from "../../lib/secrets/environment.ts";
import { readConfig } from "../config.ts";
import type { ConfigOptions } from "../options.ts";
import type { ServiceConfig } from "./literal-secrets.ts";
import { endsInsideLine, restoreLastEntry } from "./truncation.ts";

const POLL_INTERVAL_MS = 500;
/** How long the files must be unchanged before they are read. */
const DEBOUNCE_MS = 300;
/** The same for a file that is a prefix of its previous content, which may be a write in progress. */
const PARTIAL_WRITE_DEBOUNCE_MS = 3000;
/** How long replaced content is remembered, so that a job which a slow write drops cannot return truncated. */
const PREVIOUS_CONTENT_TTL_MS = 60_000;

/** Returns "" for a pipe, which only the config loader may consume, and for an error, which the loader reports. */
function readContent(file: string): string {
  try {
    return statSync(file).isFile() ? readFileSync(file, "latin1") : "";
  } catch {
    return "";
  }
}

/** Returns a function for each dependency, by a unique key, that computes its current fingerprint. */
function createProbes({ files = [], includePatterns = [] }: Partial<ConfigDependencies>): [string, () => string][] {
  return [
    ...files.map((file): [string, () => string] => [file, () => getFileFingerprint(file)]),
    ...includePatterns.map((pattern): [string, () => string] => [JSON.stringify(pattern), () => listMatches(pattern)]),
  ];
}

function listMatches(pattern: IncludePattern): string {
  try {
    return expandPattern(pattern).join("\0");
  } catch (error) {
    return getErrorMessage(error);
  }
}

/** The recent contents of one YAML file, against which a partial write is recognized. */
class ContentHistory {
  /** The content at the last successful read. */
  current = "";
  /** Newest first. */
  #previous: { content: string; expiresAt: number }[] = [];

  /** Newest first. */
  listContents(): string[] {
    this.#previous = this.#previous.filter(({ expiresAt }) => expiresAt > performance.now());
    return [this.current, ...this.#previous.map(({ content }) => content)];
  }

  record(content: string): void {
    if (content === this.current) return;
    this.#previous.unshift({ content: this.current, expiresAt: performance.now() + PREVIOUS_CONTENT_TTL_MS });
    this.current = content;
  }
}

export class ConfigWatcher {
  readonly #options: ConfigOptions;
  readonly #mainFile: string;
  #probes: Map<string, () => string>;
  /** The result of each probe just before the last read. */
  #fingerprints = new Map<string, string>();
  /** For the main file and each included file, by absolute path. */
  #histories = new Map<string, ContentHistory>();
  #scanIntervalMs = POLL_INTERVAL_MS;
  #isReloadRequested = false;
  #isComplete = false;

  constructor(options: ConfigOptions) {
    this.#options = options;
    this.#mainFile = resolve(options.config);
    this.#probes = new Map(createProbes({ files: [this.#mainFile] }));
    this.#histories.set(this.#mainFile, new ContentHistory());
  }

  /** Makes `waitForChange` resolve even if no file has changed. */
  requestReload(): void {
    this.#isReloadRequested = true;
  }

  /** Makes the next `read` trust that the files are complete, even if they have lost their last lines. */
  confirmComplete(): void {
    this.#isComplete = true;
  }

  async read(reader = readConfig): Promise<ServiceConfig> {
    this.#isReloadRequested = false;
    this.#fingerprints = new Map(this.#probes.entries().map(([key, probe]) => [key, probe()]));
    const isComplete = this.#isComplete;
    this.#isComplete = false;
    const checkedFiles = new Map(
      this.#histories.entries().map(([file, history]) => [file, checkContent(file, history, isComplete)]),
    );
    // An included file is checked after the load, which shows whether the config still includes it.
    if (checkedFiles.get(this.#mainFile)?.isTruncated) throw createTruncationError(this.#options.config);
    const contents = new Map<string, Buffer>();
    for (const [file, { restored }] of checkedFiles)
      if (restored) contents.set(file, Buffer.from(restored.content, "latin1"));
    const config = await reader({ ...this.#options, contents, environment: getInheritedEnvironment() }).catch(
      (error) => {
        this.#setProbes([...this.#probes, ...createProbes(error)]);
        throw error;
      },
    );
    const isRewritten = (file: string): boolean => getFileFingerprint(file) !== this.#fingerprints.get(file);
    if (checkedFiles.keys().some(isRewritten)) return this.#debounce().then(() => this.read(reader));

    const yamlFiles = [this.#mainFile, ...config.includedFiles];
    const truncatedFile = yamlFiles.find((file) => checkedFiles.get(file)?.isTruncated);
    if (truncatedFile !== undefined) throw createTruncationError(truncatedFile);
    const warnings = [...config.warnings];
    this.#histories = new Map(yamlFiles.map((file) => [file, this.#histories.get(file) ?? new ContentHistory()]));
    for (const [file, history] of this.#histories) {
      const { content = readContent(file), restored } = checkedFiles.get(file) ?? {};
      history.record(restored?.content ?? content);
      if (!restored) continue;
      warnings.push(
        `${file}: The ${restored.kind} "${restored.name}" has lost its last lines, as in an unfinished write, so it keeps its previous definition. To apply the change, run citrine reload or send SIGHUP.`,
      );
    }
    this.#scanIntervalMs = config.scanInterval || POLL_INTERVAL_MS;
    this.#setProbes(createProbes(config));
    return { ...config, warnings };
  }

  #setProbes(probes: [string, () => string][]): void {
    this.#probes = new Map(probes);
    this.#fingerprints = new Map(probes.map(([key, probe]) => [key, this.#fingerprints.get(key) ?? probe()]));
  }

  get isStale(): boolean {
    return (
      this.#isReloadRequested ||
      this.#fingerprints.entries().some(([key, fingerprint]) => this.#probes.get(key)?.() !== fingerprint)
    );
  }

  /** Resolves when a file has changed or a reload was requested. Rejects when `signal` aborts. */
  async waitForChange(signal: AbortSignal): Promise<void> {
    for (let waitedMs = 0; !this.#isReloadRequested; waitedMs += POLL_INTERVAL_MS) {
      if (waitedMs >= this.#scanIntervalMs && this.isStale) break;
      if (waitedMs >= this.#scanIntervalMs) waitedMs = 0;
      await setTimeout(POLL_INTERVAL_MS, undefined, { signal });
    }
    await this.#debounce(signal);
  }

  async #debounce(signal?: AbortSignal): Promise<void> {
    const getCombinedFingerprint = (): string => [...this.#probes.values()].map((probe) => probe()).join();
    for (
      let before = "", now = getCombinedFingerprint();
      now !== before;
      before = now, now = getCombinedFingerprint()
    ) {
      const hasPrefix = this.#histories.entries().some(([file, { current }]) => {
        const content = readContent(file);
        return content.endsWith("\n") && content !== current && current.startsWith(content);
      });
      const mayBePartialWrite = hasPrefix && !this.#isReloadRequested;
      await setTimeout(mayBePartialWrite ? PARTIAL_WRITE_DEBOUNCE_MS : DEBOUNCE_MS, undefined, { signal });
    }
  }
}

/** Reads `file` and compares it with its history. With `isComplete`, only a truncation of its latest content counts. */
function checkContent(file: string, history: ContentHistory, isComplete: boolean) {
  const content = readContent(file);
  const previousContents = isComplete ? [history.current] : history.listContents();
  const isTruncated =
    content !== history.current && previousContents.some((previous) => endsInsideLine(content, previous));
  const restored = isComplete || isTruncated ? undefined : restoreLastEntry(content, previousContents);
  return { content, isTruncated, restored };
}

const createTruncationError = (file: string): CitrineError =>
  new CitrineError(
    "INVALID_CONFIG",
    `${file}: The file appears truncated in the middle of a line. If it is complete, end it with a newline.`,
  );
