// The transactional outbox: a message is stored by the transition that decides on it, and sent after the commit.
import type { OutboxRecord } from "../model/records.ts";
import { compareQueueOrder } from "../model/tables.ts";
import type { ChangeSet } from "../store/change-set.ts";
import type { RecordView, StoreView } from "../store/store.ts";

const PARTITION_BATCH_SIZE = 32;
/** How many of a partition's messages a claim reads, to skip expired ones and to order those of one instant by id. */
const PARTITION_SCAN_LIMIT = PARTITION_BATCH_SIZE + 16;

export interface MessageOptions {
  readonly expiresAt?: number | undefined;
  /** The messages of one partition are delivered one at a time and in order, and delay no other partition. */
  readonly partition?: string;
}

/** A named queue of messages with a JSON payload. `scheduler.addOutboxSender` registers the function that sends them. */
export class OutboxChannel<Payload> {
  /** Contains no slash. */
  readonly name: string;

  constructor(name: string) {
    this.name = name;
  }

  /** Replaces any message of this channel that has the same `id`. */
  add(changeSet: ChangeSet, id: string, payload: Payload, { expiresAt, partition }: MessageOptions = {}): void {
    changeSet.put("outbox", {
      id: this.#toRecordId(id),
      handler: partition === undefined ? this.name : `${this.name}/${partition}`,
      dueAt: changeSet.now,
      priority: 0,
      payload: JSON.stringify(payload),
      attempt: 0,
      expiresAt,
    });
  }

  /** Whether the message is still waiting for delivery. */
  has(view: RecordView, id: string): boolean {
    return view.get("outbox", this.#toRecordId(id)) !== undefined;
  }

  #toRecordId(id: string): string {
    return `${this.name}/${id}`;
  }
}

/** `queue` is the `handler` of a message. */
export const getChannelName = (queue: string): string => queue.split("/", 1)[0] as string;
export const isPartition = (queue: string): boolean => queue.includes("/");

export interface OutboxUpdate {
  readonly results: readonly DeliveryResult[];
  /** Messages that are still being delivered, whose visibility timeout starts again. */
  readonly renewals: readonly OutboxRecord[];
  /** The queues to claim from. */
  readonly queues: readonly string[];
  /** For each queue that is not a partition. */
  readonly limit: number;
  /** If no result or renewal is stored within this time, as after a crash, the message is due again. */
  readonly visibilityTimeoutMs: number;
}

export interface DeliveryResult {
  /** As `updateOutbox` returned it. */
  readonly message: OutboxRecord;
  /** Undefined if the message was delivered. */
  readonly retryDelayMs?: number | undefined;
}

export interface OutboxClaim {
  readonly messages: OutboxRecord[];
  /** By partition, the messages that follow its claimed head. The claim of the head keeps other nodes from them. */
  readonly successors: Map<string, OutboxRecord[]>;
  /** The partitions whose head is not due, each with the time until it is. */
  readonly delays: [partition: string, delayMs: number][];
  readonly hasWrites: boolean;
}

/** Stores delivery results, claims the due messages, and deletes those that have expired. */
export function updateOutbox(changeSet: ChangeSet, view: StoreView, update: OutboxUpdate): OutboxClaim {
  const { now } = changeSet;
  const { visibilityTimeoutMs } = update;
  for (const { message, retryDelayMs } of update.results) settleMessage(changeSet, message, retryDelayMs);
  for (const message of update.renewals) settleMessage(changeSet, message, visibilityTimeoutMs);
  const delays: OutboxClaim["delays"] = [];
  const successors: OutboxClaim["successors"] = new Map();
  const resultsByQueue = Map.groupBy(update.results, ({ message }) => message.handler);
  const findClaimable = (queue: string): OutboxRecord[] => {
    if (!isPartition(queue)) return findDueMessages(changeSet, view, queue, update.limit);
    const [head] = changeSet.find("outboxHeads", queue, 1);
    if (!head || deleteIfExpired(changeSet, head)) {
      // The view still contains the messages that this transition has settled.
      const limit = PARTITION_SCAN_LIMIT + (resultsByQueue.get(queue)?.length ?? 0);
      const [first, ...rest] = findDueMessages(changeSet, view, queue, limit).sort(compareQueueOrder);
      successors.set(queue, rest.slice(0, PARTITION_BATCH_SIZE - 1));
      return first ? [{ ...first, isHead: true }] : [];
    }
    if (head.dueAt <= now) return [head];
    delays.push([queue, head.dueAt - now]);
    return [];
  };
  const messages = update.queues
    .flatMap(findClaimable)
    .map((stored) => ({ ...stored, attempt: stored.attempt + 1, dueAt: now + visibilityTimeoutMs }));
  for (const message of messages) changeSet.put("outbox", message);
  return { messages, successors, delays, hasWrites: changeSet.writes !== undefined };
}

function findDueMessages(changeSet: ChangeSet, view: StoreView, handler: string, limit: number): OutboxRecord[] {
  return view.findDue({ table: "outbox", handler, job: undefined, priority: 0 }, limit).filter(
    // This transaction may have deleted or rescheduled it.
    (stored) => changeSet.get("outbox", stored.id)?.dueAt === stored.dueAt && !deleteIfExpired(changeSet, stored),
  );
}

function deleteIfExpired(changeSet: ChangeSet, { id, expiresAt = Infinity }: OutboxRecord): boolean {
  if (expiresAt <= changeSet.now) changeSet.delete("outbox", id);
  return expiresAt <= changeSet.now;
}

/** Deletes the message, or with `delayMs` makes it due again. */
function settleMessage(changeSet: ChangeSet, claimed: OutboxRecord, delayMs: number | undefined): void {
  const stored = changeSet.get("outbox", claimed.id);
  // Another node may have claimed it again. A replacement counts its attempts from 0, so the payload must match too.
  if (stored?.attempt !== claimed.attempt || stored.payload !== claimed.payload) return;
  if (delayMs === undefined) changeSet.delete("outbox", stored.id);
  else if (stored.attempt > 0) changeSet.put("outbox", { ...stored, dueAt: changeSet.now + delayMs });
  // A successor that failed becomes the head, unless another node has taken over the partition.
  else if (changeSet.find("outboxHeads", stored.handler, 1).length === 0)
    changeSet.put("outbox", { ...stored, isHead: true, attempt: 1, dueAt: changeSet.now + delayMs });
}
