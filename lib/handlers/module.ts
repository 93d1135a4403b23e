import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { memoize } from "../common/memoize.ts";
import { callExportedFunction } from "../common/module-export.ts";
import type { Fire, ProcessLimit } from "../model/fire.ts";
import { type ModuleOptions, moduleOptions, parseOptions } from "./options.ts";
import { runRedacted } from "./redaction.ts";
import { getThreadLimit, workerHandler } from "./worker-handler.ts";

export const toFileUrl = memoize(1000, (absolutePath: string) => pathToFileURL(absolutePath).href);

/** By URL. Node retains them too, but resolves the URL again on each `import`, which costs more than a short run. */
const importedModules = new Map<string, Record<string, unknown>>();

/** Calls the export named in `fire.options`. Node caches modules, so a changed module needs a restart. */
export async function moduleHandler(fire: Fire): Promise<unknown> {
  const options = parseOptions(moduleOptions, fire.options);
  const module = toFileUrl(resolve(options.path));
  if (options.worker) return workerHandler({ module, export: options.export })(fire);
  return runRedacted(fire, (redactingFire) => callModuleExport(module, options, redactingFire));
}

moduleHandler.getProcessLimit = (options: Partial<ModuleOptions> | undefined): ProcessLimit | undefined =>
  options?.worker ? getThreadLimit() : undefined;

export async function callModuleExport(url: string, options: ModuleOptions, fire: Fire): Promise<unknown> {
  const { path, export: name = "default" } = options;
  const exported = importedModules.get(url) ?? importedModules.getOrInsert(url, await import(url));
  return callExportedFunction(exported, name, path, [fire]);
}
