// Converts a crontab to an equivalent YAML config.

import { stat } from "node:fs/promises";
import { basename, resolve } from "node:path";
import { dump } from "js-yaml";
import { escapeFileReferences, escapeReferences } from "../../secrets/references.ts";
import { createConfigError, readBytes, Source } from "../source.ts";
import { Warnings } from "../warnings.ts";
import { readCrontabDirectory } from "./directory.ts";
import { buildMailRules, MAIL_RULES_COMMENT } from "./mail-rules.ts";
import { type CronEntry, type CronSettings, parseCrontab } from "./parse.ts";

export interface CrontabOptions {
  /** Whether each entry has a user name before the command. True by default for `/etc/crontab` and `/etc/cron.d`. */
  readonly system?: boolean | undefined;
}

export interface ImportedCrontab {
  readonly yaml: string;
  readonly warnings: string[];
}

const SYSTEM_CRONTAB_PATTERN = /^\/etc\/(crontab$|cron\.d\/)/;
const SPOOL_DIRECTORY_PATTERN = /\/(spool\/cron(\/tabs)?|crontabs)$/;
/** Shell commands that only set up the real command, and so make poor job names. */
const SETUP_COMMAND_PATTERN = /^(cd|test|\[\[?|\.|source|export|sleep|command|umask)$/;
const WRAPPER_TOKEN_PATTERN =
  /^(\w+=.*|-.*|\d[\d.]*[smhd]?|.*\.lock|(.*\/)?(sudo|env|exec|nice|ionice|nohup|chronic|flock|timeout|(ba)?sh|php[\d.]*|python[\d.]*|node|perl|ruby))$/;

/** `path` is a crontab, or a directory of system crontabs, or cron's spool directory of user crontabs. */
export async function importCrontab(path: string, options: CrontabOptions = {}): Promise<ImportedCrontab> {
  if (!(await stat(path).catch(() => undefined))?.isDirectory())
    return convertSource(Source.decode(path, await readBytes(path)), options);
  const warnings = new Warnings();
  const isSpool = !options.system && SPOOL_DIRECTORY_PATTERN.test(resolve(path));
  const entries = (await readCrontabDirectory(path, isSpool, warnings)).flatMap((source) => {
    const { entries: fileEntries } = parseCrontab(source, !isSpool, warnings);
    return fileEntries.map((entry, index) => ({
      ...entry,
      ...(isSpool && { user: basename(source.file) }),
      ...(index === 0 && { comments: [`# From ${source.file}`, ...entry.comments] }),
    }));
  });
  if (entries.length > 0) return formatConfig(entries, [], warnings);
  throw createConfigError(path, ["This directory has no crontab entries.", ...warnings.formatLines()].join("\n"));
}

export function convertCrontabToYaml(text: string, options: CrontabOptions & { file?: string } = {}): ImportedCrontab {
  return convertSource(new Source(options.file ?? "crontab", text), options);
}

function convertSource(
  source: Source,
  { system = SYSTEM_CRONTAB_PATTERN.test(resolve(source.file)) }: CrontabOptions,
): ImportedCrontab {
  const warnings = new Warnings();
  const { entries, trailingComments } = parseCrontab(source, system, warnings);
  if (entries.length === 0) throw createConfigError(`${source.file}:1`, "This crontab has no entries.");
  return formatConfig(entries, trailingComments, warnings);
}

function formatConfig(entries: CronEntry[], trailingComments: string[], warnings: Warnings): ImportedCrontab {
  const anchors = new Map<CronSettings, string>();
  const names = new UniqueNameAllocator();
  const anchorBlocks: string[] = [];
  const variablesByJob = new Map<string, CronSettings["variables"]>();
  const jobs = entries.map((entry) => {
    if (!anchors.has(entry.settings)) {
      const anchor = anchors.size === 0 ? "cron" : `cron-${anchors.size + 1}`;
      anchors.set(entry.settings, anchor);
      anchorBlocks.push(`x-${anchor}: &${anchor}\n${formatYamlBlock(toSharedJobConfig(entry.settings), 1)}`);
    }
    const name = names.allocateName(deriveJobName(entry.command));
    variablesByJob.set(name, entry.settings.variables);
    const keyLine = formatYamlBlock({ [name]: 0 }, 1).replace(/ 0\n$/, "");
    return `${formatComments(entry.comments, "  ")}${keyLine}\n    <<: *${anchors.get(entry.settings)}\n${formatYamlBlock(toJobConfig(entry), 2)}`;
  });
  const notify = buildMailRules(variablesByJob);
  const yaml = [
    "# As in cron, commands start in the home directory, a run that a crash interrupts is not retried,\n" +
      "# and missed runs are skipped. Remove `recover` or `misfire` to run them.\n",
    ...anchorBlocks,
    ...(notify.length > 0 ? [MAIL_RULES_COMMENT + formatYamlBlock({ notify }, 0)] : []),
    `jobs:\n${jobs.join("\n")}${formatComments(trailingComments, "")}`,
  ].join("\n");
  return { yaml, warnings: warnings.formatLines() };
}

function toSharedJobConfig({ variables, isSupercronic }: CronSettings): object {
  const env = [...variables].map(([name, value]) => [name, escapeReferences(value)]);
  return {
    // Supercronic stays in its own working directory, and never overlaps the runs of a job.
    cwd: isSupercronic ? undefined : variables.get("HOME") || "~",
    overlap: isSupercronic ? "skip" : undefined,
    shell: variables.get("SHELL") || undefined,
    env: env.length > 0 ? Object.fromEntries(env) : undefined,
    recover: false,
  };
}

function toJobConfig({ command, stdin, user, schedule, timeZone, jitter }: CronEntry): object {
  const job = { command: escapeFileReferences(command), stdin: stdin && escapeReferences(stdin), user };
  if (schedule === "reboot") return { ...job, runAtStart: true };
  return schedule === "never"
    ? job
    : { ...job, triggers: [{ cron: schedule.cron, timeZone, jitter, misfire: "do-nothing" }] };
}

function formatYamlBlock(value: object, level: number): string {
  const text = dump(value, { skipInvalid: true, lineWidth: -1 });
  return text.replace(/(^|\n)(?=[^\n])/g, `$1${"  ".repeat(level)}`);
}

function formatComments(lines: readonly string[], indent: string): string {
  return lines.map((line) => `${indent}${line.replace(/[\p{Cc}\ufffe\uffff]/gu, " ")}\n`).join("");
}

/** Removes the first operand of `flock`, which would otherwise be taken for the program. */
function omitLockFile(tokens: string[]): string[] {
  const flockIndex = tokens.findIndex((token) => basename(token) === "flock");
  const fileIndex = tokens.findIndex((token, index) => index > flockIndex && !/^(-|[\d.]+$)/.test(token));
  return flockIndex < 0 || fileIndex < 0 ? tokens : tokens.toSpliced(fileIndex, 1);
}

/** Joins the program name and up to two subcommands. Omits options, because they may contain a password. */
function deriveJobName(command: string): string {
  const statements = command.split(/&&|\|\||;|(?<!\S)[({]/).map((statement) => statement.trim().split(/\s+/));
  const tokens = omitLockFile(statements.find(([first]) => first && !SETUP_COMMAND_PATTERN.test(first)) ?? []);
  const [program = "", ...rest] = tokens.slice(tokens.findIndex((token) => !WRAPPER_TOKEN_PATTERN.test(token)));
  const end = rest.findIndex((token) => !/^[a-z][a-z:-]*$/.test(token));
  const stem = program.replace(/^.*\//, "").replace(/\.\w+$/, "");
  const name = [stem, ...rest.slice(0, end < 0 ? 2 : Math.min(end, 2))].join("-");
  return (
    name
      .match(/[\p{L}\p{N}_]+/gu)
      ?.join("-")
      .slice(0, 60)
      .toWellFormed()
      .replace(/^__proto__$/, "") || "job"
  );
}

class UniqueNameAllocator {
  readonly #useCounts = new Map<string, number>();

  allocateName(baseName: string): string {
    const useCount = (this.#useCounts.get(baseName) ?? 0) + 1;
    this.#useCounts.set(baseName, useCount);
    return useCount === 1 ? baseName : this.allocateName(`${baseName}-${useCount}`);
  }
}
