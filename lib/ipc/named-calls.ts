// The transitions and queries that the owner of a store runs for other processes.
import { deserialize, serialize } from "node:v8";
import { getOperation, type OperationName } from "../client/api.ts";
import type { Mutable } from "../common/types.ts";
import { createInputError } from "../common/validation.ts";
import type { AlertPolicy } from "../model/monitor-records.ts";
import type { CommitOutcome } from "../runtime/runtime.ts";
import { ChangeSet } from "../store/change-set.ts";
import type { NamedCall, StoreView, TransactionResult } from "../store/store.ts";
import { renewLease } from "../transitions/cluster/lease.ts";
import type { TransitionConfig } from "../transitions/config.ts";
import { recordAlerts } from "../transitions/monitoring/alerts.ts";
import { purgeRecords } from "../transitions/purge.ts";
import { applyWrites, refreshReads } from "./read-set.ts";
import { runRemoteClaim, toClaimReceipt } from "./remote-claim.ts";

/** `serialized` replaces a `result` that JSON cannot represent. Empty arrays are omitted. */
export type EncodedOutcome = Partial<CommitOutcome> & { readonly serialized?: string };

/** Its arguments and its result are JSON. */
interface InternalTransition {
  run(changeSet: ChangeSet, view: StoreView, args: never, config: TransitionConfig): unknown;
  /** Returns the result for a client that resends the call. Undefined makes the call run again. */
  toReceipt(result: never): unknown;
}

const omitReceipt = (): undefined => undefined;

const INTERNAL_TRANSITIONS = new Map<string, InternalTransition>([
  ["claim", { run: runRemoteClaim, toReceipt: toClaimReceipt }],
  ["renewLease", { run: renewLease, toReceipt: omitReceipt }],
  ["purgeRecords", { run: purgeRecords, toReceipt: omitReceipt }],
  ["applyWrites", { run: applyWrites, toReceipt: (result) => result }],
]);

export interface CallResult {
  readonly outcome: EncodedOutcome;
  /** What a resent call returns instead of running again. */
  readonly receipt: EncodedOutcome | undefined;
}

export function runNamedTransition(view: StoreView, call: NamedCall): TransactionResult<CallResult> {
  const changeSet = new ChangeSet(view);
  const config = call.config as TransitionConfig;
  const internal = INTERNAL_TRANSITIONS.get(call.name);
  const result = internal
    ? internal.run(changeSet, view, call.args as never, config)
    : requireOperation(call, "command").run(changeSet, call.args, config);
  if (call.alertPolicy) recordAlerts(changeSet, call.alertPolicy as AlertPolicy);
  const { writes, events } = changeSet;
  const outcome: Mutable<EncodedOutcome> = internal ? { result } : encodeResult(result);
  const skipped = writes?.history.filter((entry) => entry.outcome === "skipped");
  if (events.length > 0) outcome.events = events;
  if (skipped?.length) outcome.skipped = skipped;
  if (!writes || !internal) return { writes, result: { outcome, receipt: writes && outcome } };
  const stored = internal.toReceipt(result as never);
  return { writes, result: { outcome, receipt: stored === undefined ? undefined : { ...outcome, result: stored } } };
}

export function runNamedQuery(view: StoreView, call: NamedCall): EncodedOutcome {
  if (call.name === "refreshReads") return { result: refreshReads(view, call.args as never) };
  return encodeResult(requireOperation(call, "query").run(view, call.args, call.config as TransitionConfig));
}

export function decodeOutcome({ result, serialized, events = [], skipped = [] }: EncodedOutcome): CommitOutcome {
  return {
    result: serialized === undefined ? result : deserialize(Buffer.from(serialized, "base64")),
    events,
    skipped,
  };
}

function requireOperation<Kind extends "command" | "query">({ name }: NamedCall, kind: Kind) {
  const operation = getOperation(name as OperationName);
  if (operation.kind === kind) return operation as Extract<typeof operation, { kind: Kind }>;
  throw createInputError(["name"], `The operation "${name}" is a ${operation.kind}; expected a ${kind}.`);
}

/** An operation's result may contain Dates and undefined fields. */
function encodeResult(result: unknown): EncodedOutcome {
  return typeof result === "object" ? { serialized: serialize(result).toString("base64") } : { result };
}
