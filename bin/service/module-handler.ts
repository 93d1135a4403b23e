import { moduleOptions, parseOptions } from "../../lib/handlers/options.ts";
import { runRedacted } from "../../lib/handlers/redaction.ts";
import { workerHandler } from "../../lib/handlers/worker-handler.ts";
import type { Handler } from "../../lib/model/fire.ts";
import { WorkerExecutor } from "../../lib/state-agent/worker-executor.ts";
import { runCurrentModule } from "./module-loader.ts";
import { resolveThreadModule } from "./thread-modules.ts";

/**
 * Like `moduleHandler`, but follows changes to the modules. The library does not, because an application's job module
 * may import the application itself.
 */
export function createReloadingModuleHandler(): Handler {
  const runOnThread = workerHandler({
    module: resolveThreadModule("module-loader"),
    export: runCurrentModule.name,
    executor: new WorkerExecutor({ sharesEnvironment: true }),
  });
  const handler: Handler = async (fire) =>
    parseOptions(moduleOptions, fire.options).worker ? runOnThread(fire) : runRedacted(fire, runCurrentModule);
  handler.getProcessLimit = (options) => (Object(options).worker ? runOnThread.getProcessLimit?.(options) : undefined);
  return handler;
}
