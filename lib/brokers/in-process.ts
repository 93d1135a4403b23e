import { CitrineError } from "../common/errors.ts";
import { type Logger, silentLogger } from "../common/logger.ts";
import { type Clock, systemClock } from "../time/clock/clock.ts";
import { type Broker, DEAD_LETTERS, type SubscribeOptions } from "./broker.ts";
import { BrokerClient } from "./client.ts";
import {
  assertNoSelector,
  type Consumer,
  type Driver,
  type IncomingMessage,
  type OutgoingMessage,
  type Session,
} from "./driver.ts";
import { MemoryQueue, matchesRecipient, type QueueConsumer } from "./memory-queue.ts";

/** One client's connection to the bus. */
interface ClientLink {
  isPartitioned: boolean;
  sessionController?: AbortController;
  client?: BrokerClient;
}

/** An in-memory broker with any number of clients. Tests can stop it, or disconnect a single client. */
export class InProcessBus {
  readonly #clock: Clock;
  readonly #links = new Set<ClientLink>();
  readonly #queues = new Map<string, MemoryQueue>();
  /** Keyed by the durable name, or by a unique symbol for a non-durable subscription. */
  readonly #topicSubscriptions = new Map<string | symbol, { options: SubscribeOptions; queue: MemoryQueue }>();
  #isRunning = true;

  constructor(clock: Clock = systemClock) {
    this.#clock = clock;
  }

  async connect(logger: Logger = silentLogger): Promise<Broker> {
    const link: ClientLink = { isPartitioned: false };
    this.#links.add(link);
    const driver: Driver = {
      name: "in-process",
      validateMessage() {},
      validateSubscription: (options) => assertNoSelector(options, "The in-process broker"),
      connect: async (sessionController) => {
        if (!this.#isRunning || link.isPartitioned) throw new Error("the broker is unreachable");
        link.sessionController = sessionController;
        return this.#createSession(sessionController.signal);
      },
    };
    link.client = await BrokerClient.open(driver, this.#clock, logger);
    return link.client;
  }

  /** Closes every connection. Queues and durable subscriptions keep their messages, as on a real broker. */
  stop(): void {
    this.#isRunning = false;
    for (const link of this.#links) link.sessionController?.abort(new Error("the broker was stopped"));
  }

  /** Resolves when the clients have reconnected. */
  async start(): Promise<void> {
    this.#isRunning = true;
    await Promise.all([...this.#links].map((link) => link.client?.reconnectNow()));
  }

  /** Disconnects `client`, and rejects its connection attempts until `mend`. */
  cut(client: Broker): void {
    for (const link of this.#links) {
      if (link.client !== client) continue;
      link.isPartitioned = true;
      link.sessionController?.abort(new Error("the client was disconnected"));
    }
  }

  /** Reverses `cut`. Resolves when `client` has reconnected. */
  async mend(client: Broker): Promise<void> {
    for (const link of this.#links) {
      if (link.client !== client) continue;
      link.isPartitioned = false;
      await link.client.reconnectNow();
    }
  }

  #createSession(sessionSignal: AbortSignal): Session {
    return {
      send: async (message) => this.#routeMessage(message),
      consume: async (options, receive) => this.#consume(options, receive, sessionSignal),
      getQueueDepth: async (name) => this.#queues.get(name)?.countUnexpired() ?? 0,
      close: async () => {},
    };
  }

  #routeMessage(message: OutgoingMessage): void {
    const { kind, name } = message.destination;
    if (kind === "queue") {
      this.#getQueue(name).add(message);
      return;
    }
    for (const { options, queue } of this.#topicSubscriptions.values()) {
      if (options.destination.name === name && matchesRecipient(message.to, options.recipient)) queue.add(message);
    }
  }

  #consume(
    options: SubscribeOptions,
    receive: (message: IncomingMessage) => void,
    sessionSignal: AbortSignal,
  ): Consumer {
    const { destination, recipient, prefetch, durableName } = options;
    const key = durableName ?? Symbol();
    const queue = destination.kind === "queue" ? this.#getQueue(destination.name) : this.#getTopicQueue(key, options);
    const consumer: QueueConsumer = {
      recipient,
      prefetch,
      unacknowledged: new Set(),
      receive: (entry) => {
        const { type, properties, body } = entry.message;
        receive({
          type,
          properties: { ...properties },
          body,
          redelivered: entry.redelivered,
          ack() {
            consumer.unacknowledged.delete(entry);
            queue.scheduleDispatch();
          },
          copyToDeadLetters: async (extraProperties) =>
            this.#routeMessage({
              destination: DEAD_LETTERS,
              type,
              properties: { ...properties, ...extraProperties },
              body,
            }),
        });
      },
    };
    const removeConsumer = (): void => {
      sessionSignal.removeEventListener("abort", removeConsumer);
      queue.removeConsumer(consumer);
      if (durableName === undefined) this.#topicSubscriptions.delete(key);
    };
    sessionSignal.addEventListener("abort", removeConsumer);
    queue.consumers.add(consumer);
    queue.scheduleDispatch();
    return { waitForDrain: () => queue.waitForDrain(), close: async () => removeConsumer() };
  }

  #getQueue(name: string): MemoryQueue {
    return this.#queues.getOrInsertComputed(name, () => new MemoryQueue(this.#clock));
  }

  #getTopicQueue(key: string | symbol, options: SubscribeOptions): MemoryQueue {
    const queue = this.#topicSubscriptions.get(key)?.queue ?? new MemoryQueue(this.#clock);
    if (queue.consumers.size > 0) {
      throw new CitrineError("BROKER_REFUSED", `The durable subscription "${String(key)}" already has a subscriber.`);
    }
    this.#topicSubscriptions.set(key, { options, queue });
    return queue;
  }
}
