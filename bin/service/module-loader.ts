// Imports job modules again after they change. Each thread that runs modules has its own instance of this state.
// Node caches an ES module by its URL permanently, so each generation of the modules has a different query string.
import { createRequire, registerHooks } from "node:module";
import { fileURLToPath } from "node:url";
import { getFileFingerprint } from "../../lib/common/file-fingerprint.ts";
import { callModuleExport, toFileUrl } from "../../lib/handlers/module.ts";
import type { ModuleOptions } from "../../lib/handlers/options.ts";
import type { Fire } from "../../lib/model/fire.ts";

/** Limits the cost of `stat` calls for a job that runs thousands of times per second. */
const CHECK_INTERVAL_MS = 100;
const GENERATION_PARAMETER = "citrine-generation";
/** Citrine's own modules must stay singletons, even if a job imports them by a relative path. This runs in dist/chunks. */
const DIST_URL = new URL("../", import.meta.url).href;

/** The job modules of this generation, and the files that they import by a relative path, transitively. */
const fingerprintsByFile = new Map<string, string>();
const require = createRequire(import.meta.url);
let generation = 0;
let checkedAtMs = 0;
let isHookRegistered = false;

/** Calls the export that `fire.options` names, in the current version of its module. */
export function runCurrentModule(fire: Fire): Promise<unknown> {
  if (!isHookRegistered) registerModuleHooks();
  if (performance.now() - checkedAtMs >= CHECK_INTERVAL_MS) discardChangedModules();
  const options = fire.options as ModuleOptions;
  trackFile(options.path);
  return callModuleExport(addGeneration(toFileUrl(options.path)), options, fire);
}

/** Discards all modules at once, so that jobs which share a module keep sharing one instance of it. */
function discardChangedModules(): void {
  checkedAtMs = performance.now();
  if (fingerprintsByFile.entries().every(([file, fingerprint]) => getFileFingerprint(file) === fingerprint)) return;
  for (const file of fingerprintsByFile.keys()) delete require.cache[file];
  fingerprintsByFile.clear();
  generation += 1;
}

function trackFile(file: string): void {
  fingerprintsByFile.getOrInsertComputed(file, getFileFingerprint);
}

function addGeneration(href: string): string {
  if (generation === 0) return href;
  const url = new URL(href);
  url.searchParams.set(GENERATION_PARAMETER, String(generation));
  return url.href;
}

const isTrackedUrl = (href: string): boolean => href.startsWith("file:") && fingerprintsByFile.has(fileURLToPath(href));

function registerModuleHooks(): void {
  isHookRegistered = true;
  registerHooks({
    load(url, context, nextLoad) {
      const loaded = nextLoad(url, context);
      // When Node imports a CommonJS file a second time, `module.exports = require(…)` yields an empty object, as in
      // a cycle. Requiring the file first avoids that.
      if (loaded.format === "commonjs" && url.includes(GENERATION_PARAMETER)) require(fileURLToPath(url));
      return loaded;
    },
    resolve(specifier, context, nextResolve) {
      const { parentURL = "", conditions } = context;
      const isLocalImport = /^(\.\.?\/|#)/.test(specifier) && isTrackedUrl(parentURL);
      if (!isLocalImport && !isTrackedUrl(specifier)) return nextResolve(specifier, context);
      // The path as written may be a symlink, or may not exist yet.
      if (specifier.startsWith(".")) trackFile(fileURLToPath(new URL(specifier, parentURL)));
      const resolved = nextResolve(specifier, context);
      const { url } = resolved;
      if (!url.startsWith("file:") || url.startsWith(DIST_URL) || url.includes("/node_modules/")) return resolved;
      trackFile(fileURLToPath(url));
      return [...conditions].includes("require") ? resolved : { ...resolved, url: addGeneration(url) };
    },
  });
}
