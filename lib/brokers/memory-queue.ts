import { CitrineError } from "../common/errors.ts";
import type { Clock } from "../time/clock/clock.ts";
import type { Address, Recipient } from "./broker.ts";
import type { OutgoingMessage } from "./driver.ts";

const MAX_QUEUED_MESSAGES = 200_000;

export interface QueueEntry {
  readonly message: OutgoingMessage;
  readonly sequence: number;
  readonly expiresAt: number;
  redelivered: boolean;
}

export interface QueueConsumer {
  readonly recipient: Recipient | undefined;
  readonly prefetch: number;
  readonly unacknowledged: Set<QueueEntry>;
  receive(entry: QueueEntry): void;
}

/** The queued messages of one address: a deque of two stacks, so that both ends are amortized O(1). */
interface Partition {
  readonly to: Address | undefined;
  /** In reverse order: the oldest entry is last. */
  front: QueueEntry[];
  back: QueueEntry[];
}

export function matchesRecipient(to: Address | undefined, recipient: Recipient | undefined): boolean {
  return !recipient || (to?.application === recipient.application && to.hosts.includes(recipient.host));
}

/** A queue of the in-process broker. A topic has one for each subscription. */
export class MemoryQueue {
  readonly consumers = new Set<QueueConsumer>();
  readonly #clock: Clock;
  readonly #partitions = new Map<string, Partition>();
  readonly #drainWaiters = new Set<{ sequence: number; resolve: () => void }>();
  #lastSequence = 0;
  #size = 0;
  #isDispatchScheduled = false;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  add(message: OutgoingMessage): void {
    if (this.#size >= MAX_QUEUED_MESSAGES && this.countUnexpired() >= MAX_QUEUED_MESSAGES) {
      const problem = `The in-process queue "${message.destination.name}" has reached its limit of ${MAX_QUEUED_MESSAGES} messages.`;
      throw new CitrineError("BROKER_REFUSED", `${problem} Consume them, set expiresAt, or use an external broker.`);
    }
    const expiresAt = this.#clock.now() + (message.timeToLiveMs ?? Number.POSITIVE_INFINITY);
    this.#getPartition(message).back.push({ message, sequence: ++this.#lastSequence, expiresAt, redelivered: false });
    this.#size++;
    this.scheduleDispatch();
  }

  /** Removes `consumer` and requeues its unacknowledged messages. */
  removeConsumer(consumer: QueueConsumer): void {
    this.consumers.delete(consumer);
    for (const entry of [...consumer.unacknowledged].reverse()) {
      entry.redelivered = true;
      this.#getPartition(entry.message).front.push(entry);
      this.#size++;
    }
    consumer.unacknowledged.clear();
    this.scheduleDispatch();
  }

  countUnexpired(): number {
    const isUnexpired = (entry: QueueEntry): boolean => entry.expiresAt > this.#clock.now();
    this.#size = 0;
    for (const partition of this.#partitions.values()) {
      partition.front = partition.front.filter(isUnexpired);
      partition.back = partition.back.filter(isUnexpired);
      this.#size += partition.front.length + partition.back.length;
    }
    return this.#size;
  }

  /** Resolves when every message that is queued now has been delivered. */
  waitForDrain(): Promise<void> {
    this.scheduleDispatch();
    return new Promise((resolve) => this.#drainWaiters.add({ sequence: this.#lastSequence, resolve }));
  }

  scheduleDispatch(): void {
    if (this.#isDispatchScheduled) return;
    this.#isDispatchScheduled = true;
    const activity = this.#clock.beginActivity("internal");
    setImmediate(() => {
      this.#isDispatchScheduled = false;
      this.#dispatch();
      // End the activity one event loop iteration later, so that the handlers can begin their own first.
      setImmediate(() => activity.end());
    });
  }

  #dispatch(): void {
    let heads = this.#getHeads();
    for (; this.#deliverNext(heads); heads = this.#getHeads());
    const oldestSequence = heads[0]?.entry.sequence ?? Number.POSITIVE_INFINITY;
    for (const waiter of this.#drainWaiters) {
      if (oldestSequence <= waiter.sequence) continue;
      this.#drainWaiters.delete(waiter);
      waiter.resolve();
    }
  }

  #deliverNext(heads: { partition: Partition; entry: QueueEntry }[]): boolean {
    for (const { partition, entry } of heads) {
      const consumer = this.consumers
        .values()
        .find(
          (candidate) =>
            candidate.unacknowledged.size < candidate.prefetch && matchesRecipient(partition.to, candidate.recipient),
        );
      if (!consumer) continue;
      partition.front.pop();
      this.#size--;
      // Round robin: move the consumer to the end of the set.
      this.consumers.delete(consumer);
      this.consumers.add(consumer);
      consumer.unacknowledged.add(entry);
      consumer.receive(entry);
      return true;
    }
    return false;
  }

  /** Returns the first unexpired entry of each partition, oldest first. */
  #getHeads(): { partition: Partition; entry: QueueEntry }[] {
    const heads = [];
    for (const [key, partition] of this.#partitions) {
      const entry = this.#getHead(partition);
      if (entry) heads.push({ partition, entry });
      else this.#partitions.delete(key);
    }
    return heads.sort((a, b) => a.entry.sequence - b.entry.sequence);
  }

  #getHead(partition: Partition): QueueEntry | undefined {
    for (;;) {
      if (partition.front.length === 0) [partition.front, partition.back] = [partition.back.reverse(), []];
      const entry = partition.front.at(-1);
      if (!entry || entry.expiresAt > this.#clock.now()) return entry;
      partition.front.pop();
      this.#size--;
    }
  }

  #getPartition({ to, properties }: OutgoingMessage): Partition {
    const key = to ? `${to.application}${properties.targetHosts}` : "";
    return this.#partitions.getOrInsertComputed(key, () => ({ to, front: [], back: [] }));
  }
}
