// Reads a directory of crontabs, such as /etc/cron.d.
import { readdir, stat } from "node:fs/promises";
import { join } from "node:path";
import { getErrorMessage } from "../../common/errors.ts";
import { createConfigError, readBytes, Source } from "../source.ts";
import type { Warnings } from "../warnings.ts";

const MAX_FILES = 1000;
/** Debian's cron runs only these names, which excludes backups such as `job~` and `job.dpkg-old`. */
const CRONTAB_NAME_PATTERN = /^[\w-]+$/;

/** Returns the non-empty files that cron would read, in name order. With `isSpool`, each is named after a user. */
export async function readCrontabDirectory(directory: string, isSpool: boolean, warnings: Warnings): Promise<Source[]> {
  const names = await readdir(directory).catch((error) => {
    throw createConfigError(directory, `Cannot read the directory: ${getErrorMessage(error)}.`, error);
  });
  if (names.length > MAX_FILES)
    throw createConfigError(directory, `The directory has more than ${MAX_FILES} files. Import it in parts.`);
  const sources: Source[] = [];
  for (const name of names.filter((candidate) => !candidate.startsWith(".")).sort()) {
    const file = join(directory, name);
    const skipFile = (reason: string): void => warnings.add(() => file, `${name} is skipped, because ${reason}.`);
    if (!(await stat(file).catch(() => undefined))?.isFile()) skipFile("it is not a regular file");
    else if (!CRONTAB_NAME_PATTERN.test(isSpool ? name.replaceAll(".", "") : name))
      skipFile("Debian's cron ignores a name with a dot or ~. If your cron runs it, import it by itself");
    else {
      const bytes = await readBytes(file);
      if (bytes.toString().trim() !== "") sources.push(Source.decode(file, bytes));
    }
  }
  return sources;
}
