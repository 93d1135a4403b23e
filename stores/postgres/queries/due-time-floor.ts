import type { QueuedRecord } from "../../../lib/model/records.ts";
import { MAX_POLLED_QUEUES, type PollResult, type WriteSet } from "../../../lib/store/store.ts";

/** A notification can be lost, so a poll reads the queues from their beginning this often. */
const FULL_SCAN_INTERVAL_MS = 1000;
/** Covers the fires that another node returns to a queue, until its notification arrives. */
const MARGIN_MS = 250;

/** Returns the earliest due time of the unblocked triggers and fires that `writeSet` stores. */
export function findEarliestDueAt({ tables }: WriteSet): number {
  let earliest = Infinity;
  const visitRecord = (record: QueuedRecord | undefined): void => {
    if (record?.dueAt !== undefined && !record.blockedBy) earliest = Math.min(earliest, record.dueAt);
  };
  tables.triggers?.forEach(visitRecord);
  tables.fires?.forEach(visitRecord);
  return earliest;
}

/**
 * A time before which no trigger or fire is waiting. A long transaction anywhere in the database keeps the index entries
 * of finished work from being vacuumed, and a scan that begins here skips them.
 */
export class DueTimeFloor {
  #time = -Infinity;
  /** For each poll in flight, the earliest due time reported since it began, which its result may not reflect. */
  readonly #polls = new Set<{ earliestDueAt: number }>();
  #fullScanAtMs = -Infinity;

  get time(): number {
    return this.#time;
  }

  /** Call for each commit of any node. */
  lower(dueAt: number): void {
    this.#time = Math.min(this.#time, dueAt - MARGIN_MS);
    for (const poll of this.#polls) poll.earliestDueAt = Math.min(poll.earliestDueAt, dueAt);
  }

  /** Calls `poll` with the floor, and raises that if `learnsOfCommits`. */
  async runPoll(learnsOfCommits: boolean, poll: (floor: number) => Promise<PollResult>): Promise<PollResult> {
    if (!learnsOfCommits || performance.now() - this.#fullScanAtMs >= FULL_SCAN_INTERVAL_MS) {
      this.#time = -Infinity;
      this.#fullScanAtMs = performance.now();
    }
    const state = { earliestDueAt: Infinity };
    this.#polls.add(state);
    try {
      const result = await poll(this.#time);
      const queues = [...result.dueQueues, ...result.unhandledQueues];
      const isComplete = learnsOfCommits && queues.length < MAX_POLLED_QUEUES;
      this.lower(isComplete ? Math.min(result.now, ...queues.map(({ dueAt }) => dueAt)) : -Infinity);
      this.#time = state.earliestDueAt - MARGIN_MS;
      return result;
    } finally {
      this.#polls.delete(state);
    }
  }
}
