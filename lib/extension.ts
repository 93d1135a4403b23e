// The part of the engine that extensions such as `lib/dispatch` may import. It may change between releases.
export type { Transaction } from "./client/transaction.ts";
export type * from "./model/fire.ts";
export type * from "./model/info.ts";
export { diffJobFields } from "./model/input/definition-diff.ts";
export * from "./model/input/definitions.ts";
export type * from "./model/input/inputs.ts";
export * from "./model/json.ts";
export * from "./model/keys.ts";
export type * from "./model/records.ts";
export { DETACHED_NODE } from "./model/records.ts";
export type { Scheduler } from "./scheduler.ts";
export { ChangeSet } from "./store/change-set.ts";
export type { RecordView } from "./store/store.ts";
export { applyDefinitions } from "./transitions/apply/apply.ts";
export type { TransitionConfig } from "./transitions/config.ts";
export { completeDetachedFire, detachFire } from "./transitions/fires/detach.ts";
export { assertSuccessorsFireable } from "./transitions/jobs/declare.ts";
export { OutboxChannel } from "./transitions/outbox.ts";
