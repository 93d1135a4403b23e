export { setSecretVariables } from "../secrets/environment.ts";
export type { BrokerSetting, Config, Deletion, HostSetting, SchedulerSettings, StoreSetting } from "./config.ts";
export { type ResolvedStore, resolveBroker, resolveStore } from "./connections.ts";
export { findDeletions } from "./deletions.ts";
export { type LoadOptions, loadConfig } from "./load.ts";
