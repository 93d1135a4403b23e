import { randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import type { Channel, Message } from "amqplib";
import { withTimeout } from "../../time/clock/timeout.ts";
import type { Recipient, SubscribeOptions } from "../broker.ts";
import type { Consumer } from "../driver.ts";
import { ACCESS_REFUSED, type AmqpConnection, closeChannel, getReplyCode, NOT_FOUND } from "./connection.ts";
import { createCancellationError, RouteReader } from "./route-reader.ts";
import {
  createUndeclaredError,
  type Existence,
  ensureExchange,
  ensureQueue,
  getDirectoryName,
  getDurableQueueName,
  getRoutingKey,
  syncDeclarations,
  tryDeclareQuorumQueue,
} from "./topology.ts";

const DRAIN_POLL_INTERVAL_MS = 10;
/** If the queue depth cannot be read, this long without a delivery counts as an empty queue. */
const DRAIN_IDLE_MS = 250;
/** Far below `consumer_timeout` (30 minutes by default), for which a delivery may stay unacknowledged. */
const ANNOUNCEMENT_RENEWAL_INTERVAL_MS = 60_000;
const UNUSED_QUEUE_EXPIRY_MS = 60_000;
/** The broker does not respond promptly to the declaration of a queue whose node is down. */
const LOCK_DECLARATION_TIMEOUT_MS = 3000;

interface ConsumerCallbacks {
  onMessage(message: Message, ack: () => void): void;
  onLost(error: unknown): void;
  /** Sends on the producer connection, and resolves when the broker has confirmed it. */
  publish(queue: string, content: Buffer): Promise<void>;
}

/** One subscription. It has its own channels, so that a channel error, such as a consumer timeout, affects no other. */
export class AmqpConsumer implements Consumer {
  readonly #connection: AmqpConnection;
  readonly #options: SubscribeOptions;
  readonly #callbacks: ConsumerCallbacks;
  readonly #channels: Channel[] = [];
  #existence: Existence = "confirmed";
  #temporaryQueue: string | undefined;
  #receivedCount = 0;
  #acknowledgedCount = 0;
  #isOpen = false;
  #openingError: unknown;
  #closing: Promise<unknown> | undefined;

  constructor(connection: AmqpConnection, options: SubscribeOptions, callbacks: ConsumerCallbacks) {
    this.#connection = connection;
    this.#options = options;
    this.#callbacks = callbacks;
  }

  async open(): Promise<void> {
    const { destination, recipient, prefetch } = this.#options;
    try {
      const channel = await this.#openChannel();
      await channel.prefetch(prefetch);
      if (destination.kind === "topic") await this.#consumeTopic(channel);
      else if (recipient) await this.#consumeRoutes(channel, recipient);
      else {
        this.#existence = await ensureQueue(this.#connection, destination.name);
        await this.#consumeQueue(channel, destination.name);
      }
      if (this.#openingError) throw this.#openingError;
      this.#isOpen = true;
    } catch (error) {
      await this.close();
      throw this.#existence === "unknown" && getReplyCode(error) === NOT_FOUND
        ? createUndeclaredError(this.#connection, destination.name)
        : this.#connection.classifyError(error);
    }
  }

  async waitForDrain(): Promise<void> {
    if (this.#existence === "unknown") return this.#waitUntilIdle();
    const { destination, prefetch } = this.#options;
    const [channel] = this.#channels;
    const getQueueDepth = async (): Promise<number> => (await channel?.checkQueue(destination.name))?.messageCount ?? 0;
    // A busy queue is never empty, but it is FIFO, so the current depth bounds the wait.
    const targetCount = (await getQueueDepth()) + this.#receivedCount + prefetch;
    while (this.#receivedCount < targetCount && (await getQueueDepth()) > 0) await setTimeout(DRAIN_POLL_INTERVAL_MS);
    // A checkQueue response can overtake the last deliveries, but the next one cannot.
    await getQueueDepth();
  }

  async close(): Promise<void> {
    this.#closing ??= Promise.all(this.#channels.map(closeChannel)).then(() => this.#deleteTemporaryQueue());
    await this.#closing;
  }

  /** If this fails, the queue expires. */
  async #deleteTemporaryQueue(): Promise<void> {
    const queue = this.#temporaryQueue;
    if (queue) await this.#connection.withChannel((channel) => channel.deleteQueue(queue)).catch(() => {});
  }

  async #waitUntilIdle(): Promise<void> {
    while (!this.#closing) {
      const previousCount = this.#receivedCount;
      const hadCapacity = previousCount - this.#acknowledgedCount < this.#options.prefetch;
      await setTimeout(DRAIN_IDLE_MS);
      if (hadCapacity && this.#receivedCount === previousCount) return;
    }
  }

  async #openChannel(): Promise<Channel> {
    const channel = await this.#connection.model.createChannel();
    this.#channels.push(channel);
    return channel.on("error", (error) => this.#fail(error)).on("close", () => void this.close());
  }

  async #consumeTopic(channel: Channel): Promise<void> {
    const { destination, recipient, durableName } = this.#options;
    this.#existence = await ensureExchange(this.#connection, destination.name, recipient !== undefined);
    const queue = await (durableName === undefined
      ? this.#declareTemporaryQueue(channel)
      : this.#lockDurableQueue(channel));
    await channel.bindQueue(queue, destination.name, recipient ? getRoutingKey(recipient) : "#");
    if (durableName !== undefined) await syncDeclarations(this.#connection, destination.name);
    await this.#consumeQueue(channel, queue, true);
  }

  /**
   * From RabbitMQ 4.2, an exclusive queue stays bound while its node is down, and every send to the topic then fails. So
   * where quorum queues are the default, this declares a replicated queue that expires instead.
   */
  async #declareTemporaryQueue(channel: Channel): Promise<string> {
    const name = `${this.#options.destination.name}.temporary.${randomUUID()}`;
    const isReplicated = await tryDeclareQuorumQueue(this.#connection, name, UNUSED_QUEUE_EXPIRY_MS).catch((error) => {
      if (getReplyCode(error) !== ACCESS_REFUSED) throw error;
    });
    if (!isReplicated)
      return (await channel.assertQueue("", { durable: false, exclusive: true, autoDelete: true })).queue;
    this.#temporaryQueue = name;
    return name;
  }

  /**
   * Quorum queues ignore a consumer's `exclusive` flag, so an exclusive consumer of an empty classic queue is the lock.
   * While the node of that queue is down, the subscription proceeds without it. Returns the durable queue.
   */
  async #lockDurableQueue(channel: Channel): Promise<string> {
    const queue = getDurableQueueName(this.#options);
    if ((await ensureQueue(this.#connection, queue)) === "unknown") return queue;
    const options = { durable: true, expires: UNUSED_QUEUE_EXPIRY_MS, arguments: { "x-queue-type": "classic" } };
    const declaring = this.#connection.findResource((temporary) => temporary.assertQueue(`${queue}.lock`, options));
    const lock = await withTimeout(declaring, LOCK_DECLARATION_TIMEOUT_MS, () => undefined);
    if (lock) await this.#startConsumer(channel, lock.queue, true, () => {});
    return queue;
  }

  /** The newest announcement of each route stays unacknowledged, so that it is redelivered when the host reconnects. */
  async #consumeRoutes(channel: Channel, recipient: Recipient): Promise<void> {
    const directory = getDirectoryName(this.#options.destination.name, recipient);
    this.#existence = await ensureQueue(this.#connection, directory);
    const reader = new RouteReader(channel, this.#options.prefetch, {
      onMessage: (message, ack) => this.#deliver(message, ack),
      onFailure: (error) => this.#fail(error),
    });
    const announcementChannel = await this.#openChannel();
    const announcements = new Map<string, Message>();
    await this.#startConsumer(announcementChannel, directory, false, (announcement) => {
      const route = announcement.content.toString();
      const previous = announcements.get(route);
      announcements.set(route, announcement);
      if (previous) announcementChannel.ack(previous);
      else reader.addRoute(route, () => ensureQueue(this.#connection, route));
    });
    // Sends a copy, because requeuing would count against any delivery limit that a policy sets.
    const renewAnnouncement = async (announcement: Message, route: string): Promise<void> => {
      await this.#callbacks.publish(directory, announcement.content);
      // The copy may have gone to another subscriber with the same host name.
      if (announcements.get(route) === announcement && announcements.delete(route))
        announcementChannel.ack(announcement);
    };
    const timer = setInterval(() => {
      for (const [route, announcement] of announcements) renewAnnouncement(announcement, route).catch(() => {});
    }, ANNOUNCEMENT_RENEWAL_INTERVAL_MS).unref();
    announcementChannel.on("close", () => clearInterval(timer));
  }

  #consumeQueue(channel: Channel, queue: string, exclusive = false): Promise<void> {
    return this.#startConsumer(channel, queue, exclusive, (message) =>
      this.#deliver(message, () => channel.ack(message)),
    );
  }

  #deliver(message: Message, ack: () => void): void {
    if (this.#closing) return;
    this.#receivedCount++;
    this.#callbacks.onMessage(message, () => {
      this.#acknowledgedCount++;
      if (!this.#closing) ack();
    });
  }

  async #startConsumer(
    channel: Channel,
    queue: string,
    exclusive: boolean,
    onMessage: (message: Message) => void,
  ): Promise<void> {
    const handleDelivery = (message: Message | null): void => {
      if (!message) this.#fail(createCancellationError(queue));
      else if (!this.#closing) onMessage(message);
    };
    await channel.consume(queue, handleDelivery, { exclusive });
  }

  #fail(error: unknown): void {
    if (this.#closing) return;
    void this.close();
    if (this.#isOpen) this.#callbacks.onLost(error);
    else this.#openingError = error;
  }
}
