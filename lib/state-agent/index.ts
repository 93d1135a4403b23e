export { type ActionExecutor, ActionPool, type ActionTask, setSendExecutor, setSendOffExecutor } from "./executors.ts";
export { releasePendingSends } from "./send-buffer.ts";
export { shutdownAgents } from "./shutdown.ts";
export {
  agentsSettled,
  type StateAction,
  StateAgent,
  type StateAgentOptions,
  type StateErrorHandler,
  type StateErrorMode,
  type StateValidator,
  type StateWatch,
} from "./state-agent.ts";
export { type ModuleExport, WorkerExecutor, type WorkerExecutorOptions } from "./worker-executor.ts";
