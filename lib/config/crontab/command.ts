// Reads the command of a crontab entry, and recognizes the usual mistakes in it.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";

const COMMON_USER_PATTERN = /^(root|nobody|www-data|apache|postgres)$/;
const USER_NAME_PATTERN = /^[A-Za-z_][\w.-]*\$?$/;
/** Shell words, and programs that take a path and may not be installed on the machine that imports the crontab. */
const COMMON_PROGRAM_PATTERN =
  /^(cd|source|export|exec|eval|command|umask|ulimit|if|for|while|time|sudo|su|chronic|cronic|run-parts|run-one|flock|(ba|z|k)?sh|(php|python|ruby|perl|lua)[\d.]*|node|deno|bun|java|dotnet|Rscript|bundle|rake|npm|npx|docker|curl|wget|rsync|logrotate|tmpwatch|wp|drush|\S+\.(sh|py|pl|rb|php|js))$/;

const isProgram = (name: string): boolean =>
  COMMON_PROGRAM_PATTERN.test(name) ||
  (process.env.PATH ?? "").split(delimiter).some((directory) => existsSync(join(directory, name)));

/** Returns the first word of `command` if it is no known program, and the rest looks like a command by itself. */
export function findLikelyUser(command: string): string | undefined {
  const [first = "", second] = command.split(/\s+/, 2);
  if (second === undefined || !USER_NAME_PATTERN.test(first)) return undefined;
  if (COMMON_USER_PATTERN.test(first)) return first;
  const isCommandStart = /^([/.~$[({]|\w+=|[\w.-]+\/)/.test(second) || (/^\w/.test(second) && isProgram(second));
  return isCommandStart && !isProgram(first) ? first : undefined;
}

/** The first unescaped `%` ends the command. The rest is its stdin, in which each further `%` is a newline. */
export function splitAtPercent(rawCommand: string): { command: string; stdin: string | undefined; isSplit: boolean } {
  const unescaped = rawCommand.replace(/\\.|%/gs, (match) => (match === "%" ? "\n" : match === "\\%" ? "%" : match));
  const end = unescaped.indexOf("\n");
  if (end < 0) return { command: unescaped, stdin: undefined, isSplit: false };
  const input = unescaped.slice(end + 1);
  const stdin = input === "" ? undefined : input.replace(/\n?$/, "\n");
  return { command: unescaped.slice(0, end), stdin, isSplit: true };
}

/** Whether `command` ends inside a quote or a substitution, or just before the format argument of `date`. */
export function isIncompleteCommand(command: string): boolean {
  const unquoted = command.replace(/\\.|'[^']*'|"(?:[^"\\]|\\.)*"|`[^`]*`|(?<!\S)#.*/gs, "");
  const countMatches = (pattern: RegExp): number => unquoted.match(pattern)?.length ?? 0;
  return /['"`]|\s\+\S*$/.test(unquoted) || countMatches(/[({]/g) > countMatches(/[)}]/g);
}
