// Reads `envFile`. `util.parseEnv` is not used, because it skips invalid lines and cuts `pass#word` at the `#`.
import type { Variables } from "../secrets/environment.ts";
import type { ConfigBuilder } from "./builder.ts";
import { createConfigError, type Origin, resolveRelativePath, Source } from "./source.ts";

const MAX_ENV_FILE_BYTES = 1024 * 1024;
const IGNORED_LINE_PATTERN = /[ \t]*(?:#[^\n]*)?(?:\n|$)/y;
const NAME_PATTERN = /[ \t]*(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=/y;
const QUOTED_VALUE_PATTERN = /[ \t]*(?:"((?:[^"\\\0]|\\[^\0])*)"|'([^'\0]*)')/y;
const UNQUOTED_VALUE_PATTERN = /(?![ \t]*["'])([^\n\0]*)(?:\n|$)/y;
const ESCAPED_CHARACTERS: Record<string, string> = { n: "\n", r: "\r", t: "\t" };

/** Reads the files that `configFile` lists at `origin`. A later assignment replaces an earlier one. */
export async function readEnvFiles(
  paths: string | readonly string[],
  configFile: string,
  origin: Origin,
  builder: Pick<ConfigBuilder, "readFile" | "warnings">,
): Promise<Variables> {
  const variables = new Map<string, string>();
  for (const [index, path] of [paths].flat().entries()) {
    const file = resolveRelativePath(configFile, path);
    const bytes = await builder.readFile(file, () => origin([index]));
    if (bytes.length > MAX_ENV_FILE_BYTES) throw createConfigError(file, "The file exceeds the size limit of 1 MiB.");
    if (bytes.toString().trim() === "") continue;
    for (const { name, value, origin: lineOrigin } of parseAssignments(Source.decode(file, bytes))) {
      // It would change the host's time zone, and so the schedules, only in commands that load this file.
      if (name === "TZ")
        builder.warnings.add(lineOrigin, "TZ is ignored in envFile. Set timeZone, or TZ in a job's env.");
      else variables.set(name, value);
    }
  }
  return Object.fromEntries(variables);
}

/** Error messages never quote the file, because any part of it may be a secret. */
function* parseAssignments(source: Source): Generator<{ name: string; value: string; origin: Origin }> {
  let offset = 0;
  const consume = (pattern: RegExp): RegExpExecArray | null => {
    pattern.lastIndex = offset;
    const match = pattern.exec(source.text);
    if (match) offset = pattern.lastIndex;
    return match;
  };
  while (offset < source.text.length) {
    if (consume(IGNORED_LINE_PATTERN)) continue;
    const lineOffset = offset;
    const origin: Origin = () => source.formatLocation(lineOffset);
    const name = consume(NAME_PATTERN)?.[1];
    if (name === undefined) throw createConfigError(origin(), "Expected NAME=value, or a comment that begins with #.");
    const unquoted = consume(UNQUOTED_VALUE_PATTERN)?.[1];
    if (unquoted !== undefined) {
      yield { name, value: unquoted.replace(/[ \t]#.*/s, "").trim(), origin };
      continue;
    }
    const [, doubleQuoted, singleQuoted] = consume(QUOTED_VALUE_PATTERN) ?? [];
    const value = singleQuoted ?? doubleQuoted?.replace(/\\([nrt"\\$])/g, (_, key) => ESCAPED_CHARACTERS[key] ?? key);
    if (value === undefined || !consume(IGNORED_LINE_PATTERN)) {
      throw createConfigError(
        origin(),
        `The value of ${name} has an unclosed quote, text after its closing quote, or a NUL character. Put the whole value in one pair of quotes.`,
      );
    }
    yield { name, value, origin };
  }
}
