export * from "../brokers/index.ts";
export type { AgentConfig, AgentInput } from "./agent.ts";
export type { Agent, AgentMessage, AgentRun } from "./host/context.ts";
export { AgentHost, type AgentHostOptions } from "./host/host.ts";
export type * from "./info.ts";
export type { DispatchDefinitions, LaunchInput, LaunchMode, LaunchTrigger } from "./launch.ts";
export { AgentManager, type AgentManagerOptions, type ChangeOptions } from "./manager/manager.ts";
