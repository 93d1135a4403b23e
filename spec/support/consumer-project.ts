import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { createTempDirectory } from "./temp.ts";

export const PROJECT_ROOT = fileURLToPath(new URL("../..", import.meta.url));

/** Returns a directory whose programs can import the built package, and the packages or scopes in `dependencies`. */
export function createConsumerProject(dependencies: string[]) {
  const directory = createTempDirectory();
  mkdirSync(join(directory, "node_modules"));
  symlinkSync(PROJECT_ROOT, join(directory, "node_modules/citrine-scheduler"));
  for (const name of dependencies)
    symlinkSync(join(PROJECT_ROOT, "node_modules", name), join(directory, "node_modules", name));
  return directory;
}
