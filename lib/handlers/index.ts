export { commandHandler } from "./command/command.ts";
export { httpHandler } from "./http.ts";
export { checkMessageJob, type MessageOptions, messageHandler } from "./message.ts";
export { moduleHandler } from "./module.ts";
export type { CommandOptions, HttpOptions, ModuleOptions } from "./options.ts";
export { type WorkerHandlerOptions, workerHandler } from "./worker-handler.ts";
