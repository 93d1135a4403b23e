import type { BlockReason } from "../../model/block-reason.ts";
import { formatKey } from "../../model/keys.ts";
import type { ChangeSet } from "../../store/change-set.ts";
import type { DueQueue, StoreView } from "../../store/store.ts";
import { recordWaitStart } from "../history.ts";
import { blockRecord, requestUnblockIfNeeded } from "./block.ts";
import { isTrigger } from "./limits.ts";

const BATCH_SIZE = 1000;

const toMissingHandlerReason = (handler: string): BlockReason => ({ kind: "handler-missing", key: handler });

export function unblockHandlers(changeSet: ChangeSet, view: StoreView, handlers: readonly string[]): void {
  requestUnblockIfNeeded(changeSet, view, handlers.map(toMissingHandlerReason));
}

/** Blocks the due records of `queues`, whose handlers no scheduler has, and records that in the triggers' history. */
export function blockUnhandledRecords(changeSet: ChangeSet, view: StoreView, queues: readonly DueQueue[]): void {
  for (const record of queues.flatMap((queue) => view.findDue(queue, Math.ceil(BATCH_SIZE / queues.length)))) {
    const { handler } = record;
    if (!isTrigger(record)) {
      blockRecord(changeSet, record, toMissingHandlerReason(handler));
      continue;
    }
    const job = record.definition.job as string;
    const awaited = handler ? `a scheduler with the handler "${handler}"` : `the job ${formatKey(job)} to be defined`;
    recordWaitStart(changeSet, record, "no-handler", `It waits for ${awaited}.`);
    blockRecord(changeSet, record, handler ? toMissingHandlerReason(handler) : { kind: "job-missing", key: job });
  }
}
