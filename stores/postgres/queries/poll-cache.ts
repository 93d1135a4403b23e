import type { FireRecord, TriggerRecord } from "../../../lib/model/records.ts";
import { compareQueueOrder, getRecordJob } from "../../../lib/model/tables.ts";
import type { DueQueue, PollResult, WriteSet } from "../../../lib/store/store.ts";
import { PURGED_TABLES } from "../../../lib/transitions/purge.ts";
import { encodeQueueKey, getQueueKey } from "../schema/row-mapping.ts";
import { copyRow, type Row } from "../transaction/row-cache.ts";
import type { TableWrites } from "./write-plan.ts";

const MAX_RESULT_AGE_MS = 250;
const MAX_RETENTION_AGE_MS = 1000;
const MAX_ADDED_RECORDS = 100;
const ENQUEUE_TABLES = new Set(["fires", "triggers", "fireKeys"]);

export type RetentionState = Pick<PollResult, "earliestTimes" | "completedFireBytes">;

/** Returns the queue of each written record, or undefined if `writeSet` does more than make a few records ready. */
function getAddedQueues({ tables, history }: WriteSet): DueQueue[] | undefined {
  if (history.length > 0 || !Object.keys(tables).every((table) => ENQUEUE_TABLES.has(table))) return undefined;
  const queues: DueQueue[] = [];
  for (const table of ["fires", "triggers"] as const) {
    for (const record of (tables[table]?.values() ?? []) as Iterable<FireRecord | TriggerRecord | undefined>) {
      if (record?.dueAt === undefined || record.blockedBy || queues.length === MAX_ADDED_RECORDS) return undefined;
      const { handler, priority, dueAt } = record;
      queues.push({ table, handler, job: getRecordJob(record), priority, dueAt });
    }
  }
  return queues;
}

/**
 * Saves polls, under the database's clock only. The poll that follows this node's own enqueue is derived from the
 * previous one, as are the reads of the claim that follows. The state of retention, which is half the cost of a poll, is read once a second.
 */
export class PollCache {
  #last: { result: PollResult; handlers: ReadonlySet<string>; polledAtMs: number } | undefined;
  #addedQueues: DueQueue[] = [];
  /** Those of the added records that are fires and were due at once. */
  #addedFires: Row[] = [];
  /** Defined if these are all that the last derived poll found due. */
  #dueFires: Row[] | undefined;
  #retention: (RetentionState & { polledAtMs: number }) | undefined;
  #changeCount = 0;

  /** Call when anything may have changed. */
  invalidate(): void {
    this.#changeCount++;
    this.#last = this.#dueFires = undefined;
    this.#addedQueues = [];
    this.#addedFires = [];
  }

  get knowsAllDueWork(): boolean {
    return this.#dueFires !== undefined;
  }

  getDueFires(queue: string): Row[] | undefined {
    const rows = this.#dueFires?.filter(({ record }) => getQueueKey(record as FireRecord) === queue).map(copyRow);
    return rows?.sort((a, b) => compareQueueOrder(a.record as FireRecord, b.record as FireRecord));
  }

  /** Whether this node is idle and would claim the fires that `writes` adds, so that `observeCommit` needs their rows. */
  canPredictClaim({ table, inserts, updates }: TableWrites, now: number): boolean {
    const last = this.#last;
    if (table !== "fires" || last?.result.dueQueues.length !== 0) return false;
    const isClaimable = ({ dueAt = Infinity, handler }: FireRecord): boolean =>
      dueAt <= now && last.handlers.has(handler);
    return updates.length === 0 && inserts.length <= MAX_ADDED_RECORDS && (inserts as FireRecord[]).every(isClaimable);
  }

  observeCommit(writeSet: WriteSet, writtenFires: readonly Row[]): void {
    const queues = this.#last && this.#addedQueues.length < MAX_ADDED_RECORDS && getAddedQueues(writeSet);
    if (queues) {
      this.#addedQueues.push(...queues);
      this.#addedFires.push(...writtenFires);
    } else this.invalidate();
    if (PURGED_TABLES.some((table) => writeSet.tables[table]?.values().some((record) => !record)))
      this.#retention = undefined;
  }

  /** Returns undefined unless only this node's enqueues have changed the result since a recent poll. */
  deriveResult(handlers: ReadonlySet<string>, now: number): PollResult | undefined {
    const last = this.#last;
    if (last?.handlers !== handlers || this.#addedQueues.length === 0) return undefined;
    let nextDueAt = last.result.nextDueAt ?? Infinity;
    if (now >= nextDueAt || performance.now() - last.polledAtMs > MAX_RESULT_AGE_MS) return undefined;
    const dueQueues = new Map<string, DueQueue>();
    for (const queue of [...last.result.dueQueues, ...this.#addedQueues].sort(
      (a, b) => b.priority - a.priority || a.dueAt - b.dueAt,
    )) {
      if (queue.dueAt > now) nextDueAt = Math.min(nextDueAt, queue.dueAt);
      else if (!handlers.has(queue.handler)) return undefined;
      else dueQueues.getOrInsert(`${queue.table}\t${encodeQueueKey(queue)}`, queue);
    }
    const wasIdle = last.result.dueQueues.length === 0 && (last.result.earliestTimes.unblockRequests ?? Infinity) > now;
    this.#dueFires = wasIdle && this.#addedFires.length === this.#addedQueues.length ? this.#addedFires : undefined;
    this.#addedQueues = [];
    this.#addedFires = [];
    last.result = {
      ...last.result,
      now,
      dueQueues: [...dueQueues.values()],
      nextDueAt: nextDueAt === Infinity ? undefined : nextDueAt,
    };
    return last.result;
  }

  /** `poll` receives the state of retention if it need not read it. */
  async refresh(
    handlers: ReadonlySet<string>,
    poll: (retention: RetentionState | undefined) => Promise<PollResult>,
  ): Promise<PollResult> {
    this.invalidate();
    const [changeCount, polledAtMs] = [this.#changeCount, performance.now()];
    const retention =
      this.#retention && polledAtMs - this.#retention.polledAtMs < MAX_RETENTION_AGE_MS ? this.#retention : undefined;
    const result = await poll(retention);
    if (!retention)
      this.#retention = {
        earliestTimes: result.earliestTimes,
        completedFireBytes: result.completedFireBytes,
        polledAtMs,
      };
    if (changeCount === this.#changeCount) this.#last = { result, handlers, polledAtMs };
    return result;
  }
}
