// Expands the entries of `include`. The config watcher repeats this to detect added and deleted files.
import { globSync, statSync } from "node:fs";
import { resolve } from "node:path";

export interface IncludePattern {
  readonly pattern: string;
  /** Absolute. It is separate from `pattern`, because its name may contain glob characters. */
  readonly directory: string;
}

export const isGlob = (pattern: string): boolean => /[*?[{]/.test(pattern);

/** Returns the matching files in name order, as relative as `pattern` is. */
export function expandPattern({ pattern, directory }: IncludePattern): string[] {
  return globSync(pattern, { cwd: directory })
    .filter((path) => !statSync(resolve(directory, path), { throwIfNoEntry: false })?.isDirectory())
    .sort();
}
