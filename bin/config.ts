import { existsSync } from "node:fs";
import { CitrineError } from "../lib/common/errors.ts";
import { type LoadOptions, loadConfig } from "../lib/config/load.ts";
import { type ConfigOptions, DEFAULT_CONFIG_FILE } from "./options.ts";
import { extractLiteralSecrets, type ServiceConfig } from "./service/literal-secrets.ts";

export type ReadOptions = ConfigOptions & LoadOptions;

export async function readConfig({ config, ...options }: ReadOptions): Promise<ServiceConfig> {
  if (config !== DEFAULT_CONFIG_FILE || existsSync(config))
    return extractLiteralSecrets(await loadConfig(config, options));
  throw new CitrineError(
    "INVALID_CONFIG",
    `Config file ${config} not found in ${process.cwd()}. Create it with citrine init, or pass another with --config.`,
  );
}
