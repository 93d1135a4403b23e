// Commands that only operate on the store must start quickly, and must work while a job in the config is invalid.
import { dirname, resolve } from "node:path";
import { FILE_PREFIX } from "../secrets/references.ts";
import { type Config, DEFAULT_STORE } from "./config.ts";
import { readEnvFiles } from "./env-file.ts";
import { isQuartzFile } from "./quartz/load.ts";
import { getChildOrigin, readBytes, Source } from "./source.ts";
import { Warnings } from "./warnings.ts";
import { parseYaml } from "./yaml/parse.ts";

/** Returns the same `store` as `loadConfig`. Skips validation of the rest of the file where possible. */
export async function loadStoreSetting(file: string): Promise<Pick<Config, "store" | "variables">> {
  const bytes = await readBytes(file);
  if (!isQuartzFile(file, bytes)) {
    const { value, origin } = parseYaml(Source.decode(file, bytes));
    const { store, quartz, envFile = [] } = Object(value);
    const location = store === undefined && quartz === undefined ? DEFAULT_STORE : store;
    const isEnvFileValid = [envFile].flat().every((path) => typeof path === "string");
    if (typeof location === "string" && !location.includes(`{${FILE_PREFIX}`) && isEnvFileValid) {
      // A plain directory needs no variables, and this user may not be allowed to read them.
      const envFiles = /\$\{|:\/\//.test(location) ? envFile : [];
      const reader = { readFile: readBytes, warnings: new Warnings() };
      return {
        store: { location, baseDirectory: resolve(dirname(file)) },
        variables: await readEnvFiles(envFiles, file, getChildOrigin(origin, "envFile"), reader),
      };
    }
  }
  const { loadConfig } = await import("./load.ts");
  return loadConfig(file);
}
