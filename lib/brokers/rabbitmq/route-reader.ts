import type { Channel, Message } from "amqplib";

/** Fast handlers free a slot within this time, so their consumers are never cancelled. */
const BUSY_TIMEOUT_MS = 100;

export interface RouteReaderCallbacks {
  onMessage(message: Message, ack: () => void): void;
  /** The reader is unusable afterwards. */
  onFailure(error: unknown): void;
}

/**
 * Reads a host's routes under one prefetch limit. RabbitMQ limits each consumer separately (its channel-wide limit is
 * deprecated, and quorum queues lack it), so the routes together can deliver more than the limit. When every slot stays
 * busy, the reader cancels its consumers and requeues that surplus for other hosts. It then fetches one message for each
 * slot that is freed, and consumes again when every route is empty.
 */
export class RouteReader {
  readonly #channel: Channel;
  readonly #callbacks: RouteReaderCallbacks;
  /** In the order of the next fetch. Maps each route to its consumer tag, if it has a consumer. */
  readonly #routes = new Map<string, string | undefined>();
  readonly #surplusMessages: Message[] = [];
  #freeSlotCount: number;
  #mode: "consuming" | "fetching" = "consuming";
  #busyTimer: NodeJS.Timeout | undefined;
  /** Serializes the steps that start and cancel consumers. */
  #lastStep: Promise<void> = Promise.resolve();
  #isClosed = false;

  constructor(channel: Channel, prefetch: number, callbacks: RouteReaderCallbacks) {
    this.#channel = channel;
    this.#freeSlotCount = prefetch;
    this.#callbacks = callbacks;
    channel.on("close", () => {
      this.#isClosed = true;
      clearTimeout(this.#busyTimer);
    });
  }

  /** Reads `route` once `declare` has resolved. */
  addRoute(route: string, declare: () => Promise<unknown>): void {
    this.#enqueueStep(async () => {
      if (this.#routes.has(route)) return;
      await declare();
      this.#routes.set(route, undefined);
      await this.#stopConsumingIfBusy();
      await this.#fillSlots();
    });
  }

  #enqueueStep(step: () => Promise<void>): void {
    this.#lastStep = this.#lastStep.then(() => (this.#isClosed ? undefined : step())).catch(this.#callbacks.onFailure);
  }

  async #fillSlots(): Promise<void> {
    while (this.#mode === "fetching") {
      if (this.#freeSlotCount === 0) return;
      const message = await this.#fetchMessage();
      if (message) this.#deliver(message);
      else this.#mode = "consuming";
    }
    for (const [route, consumerTag] of this.#routes) {
      if (consumerTag !== undefined) continue;
      const consumer = await this.#channel.consume(route, (message) =>
        message ? this.#receive(message) : this.#callbacks.onFailure(createCancellationError(route)),
      );
      this.#routes.set(route, consumer.consumerTag);
    }
  }

  /** Tries the routes in round-robin order. */
  async #fetchMessage(): Promise<Message | undefined> {
    for (const route of [...this.#routes.keys()]) {
      this.#routes.delete(route);
      this.#routes.set(route, undefined);
      const message = await this.#channel.get(route);
      if (message) return message;
    }
    return undefined;
  }

  #receive(message: Message): void {
    if (this.#freeSlotCount > 0) this.#deliver(message);
    else if (this.#surplusMessages.push(message) === 1) this.#restartBusyTimer();
  }

  #deliver(message: Message): void {
    // A single consumer is limited by the broker.
    if (--this.#freeSlotCount === 0 && (this.#routes.size > 1 || this.#surplusMessages.length > 0))
      this.#restartBusyTimer();
    this.#callbacks.onMessage(message, () => {
      this.#channel.ack(message);
      this.#freeSlotCount++;
      const next = this.#surplusMessages.shift();
      if (next) this.#deliver(next);
      else if (this.#mode === "fetching") this.#enqueueStep(() => this.#fillSlots());
    });
  }

  #restartBusyTimer(): void {
    this.#busyTimer ??= setTimeout(() => this.#enqueueStep(() => this.#stopConsumingIfBusy()), BUSY_TIMEOUT_MS);
    this.#busyTimer.refresh();
  }

  async #stopConsumingIfBusy(): Promise<void> {
    if (this.#freeSlotCount > 0) return;
    this.#mode = "fetching";
    for (const [route, consumerTag] of this.#routes) {
      if (consumerTag !== undefined) await this.#channel.cancel(consumerTag);
      this.#routes.set(route, undefined);
    }
    for (const message of this.#surplusMessages.splice(0)) this.#channel.nack(message);
  }
}

export function createCancellationError(queue: string): Error {
  return new Error(
    `the broker cancelled the consumer of "${queue}": the queue was deleted or moved, or a delivery exceeded consumer_timeout`,
  );
}
