import { ChangeSet } from "../../../lib/store/change-set.ts";
import type { StoreView } from "../../../lib/store/store.ts";
import { isQueryError, type QueryError } from "../connection/session.ts";
import { captureOutcome, type Outcome, type TransactionCallback, unwrapOutcome } from "./attempt.ts";
import type { TransactionRunner } from "./transaction-runner.ts";

const MAX_BATCH_CALLS = 2000;
/** With this many batches in flight the next one waits, but only `MAX_QUEUE_DELAY_MS`: it may contain a heartbeat. */
const TARGET_IN_FLIGHT = 2;
const MAX_IN_FLIGHT = 6;
const MAX_QUEUE_DELAY_MS = 25;

interface Call {
  readonly callback: TransactionCallback<unknown>;
  readonly lockTimeoutMs: number | undefined;
  resolve(result: unknown): void;
  reject(error: unknown): void;
}

const REQUIRES_OWN_TRANSACTION = Symbol("requires its own transaction");

function requireOwnTransaction(): never {
  throw REQUIRES_OWN_TRANSACTION;
}

/** The database orders the queues, so ordered reads cannot include the writes of earlier calls in a batch. */
class BatchView extends ChangeSet implements StoreView {
  findDue = requireOwnTransaction;
  findBlocked = requireOwnTransaction;
  findByTime = requireOwnTransaction;
}

/** Runs `calls` in order. Each sees the writes of those before it. */
function evaluateBatch(calls: Iterable<Call>, view: StoreView, removeFromBatch: (call: Call) => void) {
  const changeSet = new BatchView(view);
  const outcomes = new Map<Call, Outcome<unknown>>();
  for (const call of calls) {
    const outcome = captureOutcome(() => {
      const { writes, result } = call.callback(changeSet);
      // A write set purges history before it appends, so it cannot purge the entries of an earlier call.
      if (writes?.purgedKeys.length && changeSet.writes?.history.length) requireOwnTransaction();
      changeSet.merge({ writes, events: [] });
      return result;
    });
    if ("error" in outcome && outcome.error === REQUIRES_OWN_TRANSACTION) removeFromBatch(call);
    else outcomes.set(call, outcome);
  }
  return { writes: changeSet.writes, result: outcomes };
}

function settleCall(call: Call, outcome: Outcome<unknown>): void {
  if ("value" in outcome) call.resolve(outcome.value);
  else call.reject(outcome.error);
}

function rethrow(error: QueryError): never {
  throw error;
}

/** Commits concurrent calls in one transaction, which saves round trips and avoids conflicts between them. */
export class GroupCommitter {
  readonly #runner: TransactionRunner;
  readonly #queue: Call[] = [];
  #inFlightCount = 0;
  #immediate: NodeJS.Immediate | undefined;
  #delayTimer: NodeJS.Timeout | undefined;

  constructor(runner: TransactionRunner) {
    this.#runner = runner;
  }

  transact<R>(callback: TransactionCallback<R>, lockTimeoutMs: number | undefined): Promise<R> {
    const { promise, resolve, reject } = Promise.withResolvers<R>();
    this.#queue.push({ callback, lockTimeoutMs, resolve, reject });
    this.#scheduleBatch();
    return promise;
  }

  #scheduleBatch(): void {
    if (this.#queue.length === 0 || this.#inFlightCount >= MAX_IN_FLIGHT) return;
    if (this.#inFlightCount < TARGET_IN_FLIGHT) this.#immediate ??= setImmediate(() => this.#startBatch());
    else this.#delayTimer ??= setTimeout(() => this.#startBatch(), MAX_QUEUE_DELAY_MS);
  }

  #startBatch(): void {
    clearImmediate(this.#immediate);
    clearTimeout(this.#delayTimer);
    this.#immediate = this.#delayTimer = undefined;
    this.#inFlightCount++;
    // A blocked batch releases its slot; otherwise a few open external transactions could stop the node.
    let holdsSlot = true;
    const releaseSlot = (): void => {
      if (holdsSlot) this.#inFlightCount--;
      holdsSlot = false;
      this.#scheduleBatch();
    };
    void this.#runBatch(this.#queue.splice(0, MAX_BATCH_CALLS), releaseSlot).then(releaseSlot);
    this.#scheduleBatch();
  }

  async #runBatch(calls: readonly Call[], onBlocked: () => void): Promise<void> {
    const members = new Set(calls);
    const subBatches: Promise<void>[] = [];
    const removeFromBatch = (call: Call): void => {
      members.delete(call);
      subBatches.push(this.#runBatch([call], onBlocked));
    };
    try {
      if (calls.length === 1) {
        const [{ callback, lockTimeoutMs, resolve }] = calls as [Call];
        resolve(unwrapOutcome(await this.#runner.transact(callback, onBlocked, lockTimeoutMs)).result);
      } else {
        const batchOutcome = await this.#runner.transact(
          (view) => evaluateBatch(members, view, removeFromBatch),
          rethrow,
        );
        for (const [call, outcome] of unwrapOutcome(batchOutcome).result) settleCall(call, outcome);
      }
    } catch (error) {
      const remaining = [...members];
      if (calls.length > 1 && (isQueryError(error, "busy") || isQueryError(error, "rejected"))) {
        // Bisect, so that one blocked or invalid call does not fail the others.
        const halves = [remaining.splice(0, remaining.length >>> 1), remaining].filter((half) => half.length > 0);
        subBatches.push(...halves.map((half) => this.#runBatch(half, onBlocked)));
      } else for (const call of remaining) call.reject(error);
    }
    await Promise.all(subBatches);
  }
}
