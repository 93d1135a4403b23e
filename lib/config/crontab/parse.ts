// Parses a crontab with the syntax of Vixie cron, cronie or Supercronic.
import { convertPosixOffset, validateTimeZone } from "../../time/zone/zone.ts";
import { createConfigError, type Origin, type Source, validateAt } from "../source.ts";
import type { Warnings } from "../warnings.ts";
import { findLikelyUser, isIncompleteCommand, splitAtPercent } from "./command.ts";
import { describeMailImport } from "./mail-rules.ts";
import { type CronSchedule, parseEntrySchedule, splitEntry } from "./schedule.ts";

/** Consecutive entries with no variable assignment between them share one instance. */
export interface CronSettings {
  readonly variables: ReadonlyMap<string, string>;
  readonly isSupercronic: boolean;
}

export interface CronEntry {
  readonly schedule: CronSchedule;
  readonly timeZone: string | undefined;
  readonly jitter: string | undefined;
  readonly user: string | undefined;
  readonly command: string;
  readonly stdin: string | undefined;
  readonly settings: CronSettings;
  /** The comment lines above it. */
  readonly comments: readonly string[];
}

const MAX_ASSIGNMENTS = 1000;
const ASSIGNMENT_PATTERN = /^(?:"([^"=]+)"|'([^'=]+)'|([^\s=]+))\s*=\s*(.*)$/s;
const UNSUPPORTED_VARIABLE_HINTS = new Map([
  ["CONTENT_TYPE", "Notifications are plain text in UTF-8."],
  ["CONTENT_TRANSFER_ENCODING", "Notifications are plain text in UTF-8."],
  ["CRON_WITHIN", "A run that is late by more than misfireThreshold is skipped."],
  ["MLS_LEVEL", "Commands run in the scheduler's own security context."],
]);

export function parseCrontab(source: Source, isSystem: boolean, warnings: Warnings) {
  const lines = source.text.split("\n").map((line) => line.trimStart());
  const extendedIndex = lines.findIndex((line) => /^[\d*]/.test(line) && (splitEntry(line)?.fields.length ?? 0) > 5);
  if (extendedIndex >= 0) {
    const message =
      "This entry has more than five time fields, so the file is read as Supercronic reads it: % has no special meaning, and runs of a job do not overlap.";
    warnings.add(() => `${source.file}:${extendedIndex + 1}`, message);
  }
  const reader = new CrontabReader(isSystem, extendedIndex >= 0, warnings);
  for (const [index, line] of lines.entries()) reader.readLine(line, () => `${source.file}:${index + 1}`);
  if (extendedIndex < 0 && /^[^#]/.test(lines.at(-1) ?? "")) {
    const message = "The last line has no newline, so cron may have been ignoring it. It is imported anyway.";
    warnings.add(() => `${source.file}:${lines.length}`, message);
  }
  return { entries: reader.entries, trailingComments: reader.comments };
}

class CrontabReader {
  readonly entries: CronEntry[] = [];
  comments: string[] = [];
  readonly #isSystem: boolean;
  readonly #warnings: Warnings;
  #settings: CronSettings;
  #assignmentCount = 0;
  #timeZone: string | undefined;
  #jitter: string | undefined;

  constructor(isSystem: boolean, isSupercronic: boolean, warnings: Warnings) {
    this.#settings = { variables: new Map(), isSupercronic };
    this.#isSystem = isSystem;
    this.#warnings = warnings;
  }

  readLine(line: string, origin: Origin): void {
    if (line.includes("\0"))
      throw createConfigError(origin(), "This line contains a NUL character. The file may be corrupt.");
    const [, doubleQuoted, singleQuoted, name = doubleQuoted ?? singleQuoted, value = ""] =
      ASSIGNMENT_PATTERN.exec(line) ?? [];
    if (line.startsWith("#")) this.comments.push(line.trimEnd());
    else if (name !== undefined) this.#setVariable(name, value.trim().replace(/^(["'])(.*)\1$/s, "$2"), origin);
    else if (line !== "") this.#addEntry(line, origin);
  }

  #setVariable(name: string, value: string, origin: Origin): void {
    if (++this.#assignmentCount > MAX_ASSIGNMENTS)
      throw createConfigError(origin(), `A crontab may set at most ${MAX_ASSIGNMENTS} variables.`);
    const hint = UNSUPPORTED_VARIABLE_HINTS.get(name);
    if (hint && value !== "") this.#warnings.add(origin, `${name} is not supported. ${hint}`);
    if (name === "MAILTO" && value !== "") this.#warnings.add(origin, describeMailImport(value));
    if (name === "CRON_TZ") {
      this.#timeZone = value === "" ? undefined : validateAt(origin, () => parseCronTimeZone(value));
      if (this.#timeZone !== undefined) {
        this.#warnings.add(
          origin,
          `CRON_TZ puts the entries below in the zone ${this.#timeZone}, as in cronie. Debian's cron ignores it: if the jobs ran there, remove their timeZone.`,
        );
      }
    } else if (name === "RANDOM_DELAY") {
      if (!/^\d{0,4}$/.test(value))
        throw createConfigError(origin(), `RANDOM_DELAY must be a number of minutes, not "${value}".`);
      this.#jitter = Number(value) > 0 ? `${Number(value)}m` : undefined;
      if (this.#jitter !== undefined) {
        this.#warnings.add(
          origin,
          "RANDOM_DELAY delays the entries below, as in cronie. Debian's cron ignores it: if the jobs ran there, remove their jitter.",
        );
      }
    } else {
      if (name === "TZ")
        this.#warnings.add(
          origin,
          "As in cron, TZ is passed to the commands but does not affect schedules. For that, set CRON_TZ.",
        );
      this.#settings = { ...this.#settings, variables: new Map(this.#settings.variables).set(name, value) };
    }
  }

  #addEntry(line: string, origin: Origin): void {
    const { fields, rest = "" } = splitEntry(line) ?? {};
    if (fields === undefined) {
      throw createConfigError(
        origin(),
        "Invalid crontab line: expected NAME=value, or five time fields and a command.",
      );
    }
    const { isSupercronic } = this.#settings;
    const schedule = parseEntrySchedule(fields, { line, origin, isSupercronic, warnings: this.#warnings });
    const [, user, rawCommand = ""] = this.#isSystem
      ? (/^([\w.][\w.$-]*)\s+(.+)$/s.exec(rest) ?? [])
      : [rest, undefined, rest];
    if (this.#isSystem && user === undefined) {
      throw createConfigError(
        origin(),
        "Expected a user name and a command, as in a system crontab. Import a user crontab by itself, without --system.",
      );
    }
    const likelyUser = this.#isSystem ? undefined : findLikelyUser(rest);
    if (likelyUser !== undefined) {
      this.#warnings.add(
        origin,
        `"${likelyUser}" may be a user name, but is imported as the program to run. If this is a system crontab, pass --system.`,
      );
    }
    const flags = /^(-[nqs]\s+)*/.exec(rawCommand)?.[0] ?? "";
    if (flags) this.#warnings.add(origin, `The option ${flags.trim()} is not supported and is ignored.`);
    const fullCommand = rawCommand.slice(flags.length);
    const { command, stdin, isSplit } = isSupercronic
      ? { command: fullCommand, stdin: undefined, isSplit: false }
      : splitAtPercent(fullCommand);
    if (isSplit && isIncompleteCommand(command)) {
      this.#warnings.add(
        origin,
        "As in cron, the first % ends the command, here inside a quote or an argument, and the rest becomes stdin. For a percent sign, write \\% in the crontab.",
      );
    }
    if (command.trim() === "") throw createConfigError(origin(), "There is no command before the %.");
    this.entries.push({
      schedule,
      user,
      command,
      stdin,
      timeZone: this.#timeZone,
      jitter: this.#jitter,
      settings: this.#settings,
      comments: this.comments,
    });
    this.comments = [];
  }
}

/** Accepts the POSIX forms `:Europe/Athens`, and `UTC+3`, which is three hours west of Greenwich. */
function parseCronTimeZone(value: string): string {
  return validateTimeZone(convertPosixOffset(value) ?? value.replace(/^:/, ""));
}
