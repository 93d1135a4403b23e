import type { Message } from "amqplib";
import { CitrineError } from "../../common/errors.ts";
import { DEAD_LETTERS, type Destination, type SubscribeOptions } from "../broker.ts";
import {
  assertNoSelector,
  type Consumer,
  createLazyConnection,
  createUnsupportedError,
  type Driver,
  type IncomingMessage,
  type OutgoingMessage,
  type Session,
} from "../driver.ts";
import type { Endpoint } from "../endpoint.ts";
import { ChannelLimiter } from "./channel-limiter.ts";
import { AmqpConnection } from "./connection.ts";
import { AmqpConsumer } from "./consumer.ts";
import { type Publication, Publisher } from "./publisher.ts";

/** All headers are sent in one frame, and amqplib encodes at most 64 KiB of them. */
const MAX_HEADER_BYTES = 60_000;
const ROUTING_KEY_BYTES = 60;
const MAX_PUBLISHER_CHANNELS = 256;
/** `CC` would route a dead letter to other queues as well. Quorum queues add the counts to each delivery. */
const BROKER_HEADER_PATTERN = /^(CC|x-delivery-count|x-acquired-count)$/;

export function createRabbitMqDriver(endpoint: Endpoint): Driver {
  return {
    name: endpoint.name,
    validateMessage,
    validateSubscription(options) {
      assertNoSelector(options, "RabbitMQ");
    },
    connect: async (sessionController) =>
      new RabbitMqSession(endpoint, sessionController, await AmqpConnection.open(endpoint, sessionController)),
  };
}

function validateMessage({ destination, to, properties }: OutgoingMessage): void {
  let headerBytes = destination.kind === "topic" ? (to?.hosts.length ?? 0) * ROUTING_KEY_BYTES : 0;
  for (const [name, value] of Object.entries(properties)) {
    if (/^B?CC$/.test(name)) throw createUnsupportedError(`RabbitMQ reserves the property name "${name}". Rename it.`);
    if (Buffer.byteLength(name) > 255)
      throw createUnsupportedError(`The property name "${name}" exceeds RabbitMQ's limit of 255 bytes. Shorten it.`);
    headerBytes += Buffer.byteLength(name + value) + 6;
  }
  if (headerBytes > MAX_HEADER_BYTES) {
    throw createUnsupportedError(
      `RabbitMQ accepts at most ${MAX_HEADER_BYTES} bytes of properties and hosts; received ${headerBytes}.`,
    );
  }
}

class RabbitMqSession implements Session {
  readonly #endpoint: Endpoint;
  readonly #sessionController: AbortController;
  readonly #producerConnection: AmqpConnection;
  /** A broker that is out of resources stops reading from producer connections, so acknowledgements use another. */
  readonly #consumerConnection = createLazyConnection(() =>
    AmqpConnection.open(this.#endpoint, this.#sessionController),
  );
  readonly #publishers = new Map<string, Publisher>();
  readonly #channelLimiter: ChannelLimiter;

  constructor(endpoint: Endpoint, sessionController: AbortController, producerConnection: AmqpConnection) {
    this.#endpoint = endpoint;
    this.#sessionController = sessionController;
    this.#producerConnection = producerConnection;
    // While it declares a destination, a publisher uses a second channel.
    this.#channelLimiter = new ChannelLimiter(
      Math.min(Math.max(Math.floor(producerConnection.channelLimit / 2), 1), MAX_PUBLISHER_CHANNELS),
    );
  }

  send({ destination, to, type, properties, body, timeToLiveMs }: OutgoingMessage): Promise<void> {
    const options = { type, headers: properties, expiration: timeToLiveMs };
    return this.#publish(destination, { to, content: Buffer.from(body), options });
  }

  async consume(
    options: SubscribeOptions,
    receive: (message: IncomingMessage) => void,
    onLost: (error: unknown) => void,
  ): Promise<Consumer> {
    try {
      const consumer = new AmqpConsumer(await this.#consumerConnection.get(), options, {
        onMessage: (message, ack) => receive(this.#toIncoming(message, ack)),
        onLost,
        publish: (name, content) => this.#publish({ kind: "queue", name }, { content, options: {} }),
      });
      await consumer.open();
      return consumer;
    } catch (error) {
      if (!(error instanceof CitrineError)) this.#sessionController.abort(error);
      throw error;
    }
  }

  /** Addressed messages are counted only on the routes that this session has published to. */
  async getQueueDepth(name: string): Promise<number> {
    const connection = await this.#consumerConnection.get();
    let count = 0;
    for (const queue of new Set([name, ...(this.#publishers.get(`queue ${name}`)?.declaredNames ?? [])])) {
      count += (await connection.findResource((channel) => channel.checkQueue(queue)))?.messageCount ?? 0;
    }
    return count;
  }

  async close(): Promise<void> {
    await Promise.all([this.#producerConnection.close(), this.#consumerConnection.close()]);
  }

  #publish(destination: Destination, publication: Publication): Promise<void> {
    const key = `${destination.kind} ${destination.name}`;
    let publisher = this.#publishers.get(key);
    if (!publisher || publisher.failure) {
      publisher = new Publisher(this.#producerConnection, this.#channelLimiter, destination);
      this.#publishers.set(key, publisher);
    }
    return publisher.publish(publication);
  }

  #toIncoming({ content, fields, properties }: Message, ack: () => void): IncomingMessage {
    const { type, contentType, contentEncoding, correlationId, replyTo, messageId } = properties;
    const headers = Object.entries(properties.headers ?? {}).filter(([name]) => !BROKER_HEADER_PATTERN.test(name));
    const toHeaderString = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));
    return {
      type,
      properties: Object.fromEntries(headers.map(([name, value]) => [name, toHeaderString(value)])),
      body: content.toString(),
      redelivered: fields.redelivered,
      ack,
      copyToDeadLetters: (extraProperties) => {
        const originalProperties = { type, contentType, contentEncoding, correlationId, replyTo, messageId };
        return this.#publish(DEAD_LETTERS, {
          content,
          options: { ...originalProperties, headers: { ...Object.fromEntries(headers), ...extraProperties } },
        });
      },
    };
  }
}
