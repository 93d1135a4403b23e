import type { ConfirmChannel, Options } from "amqplib";
import { CitrineError } from "../../common/errors.ts";
import type { Address, Destination } from "../broker.ts";
import type { ChannelLimiter } from "./channel-limiter.ts";
import { type AmqpConnection, closeChannel, getReplyCode, NOT_FOUND } from "./connection.ts";
import {
  createUndeclaredError,
  ensureExchange,
  ensureQueue,
  getDirectoryName,
  getRouteName,
  getRoutingKey,
  syncDeclarations,
} from "./topology.ts";

export interface Publication {
  readonly to?: Address | undefined;
  readonly content: Buffer;
  readonly options: Options.Publish;
}

/** Publishes to one destination with confirms, on a dedicated channel, so that a rejection affects no other. */
export class Publisher {
  /** Once set, this publisher is unusable; its replacement redeclares everything. */
  failure: unknown;
  /** The physical queues, or exchange modes ("addressed", "plain"), that have been declared. */
  readonly declaredNames = new Set<string>();
  readonly #connection: AmqpConnection;
  readonly #destination: Destination;
  readonly #limiter: ChannelLimiter;
  #channel: ConfirmChannel | undefined;
  /** Serializes publishes, so that they keep call order while one waits for a declaration. */
  #lastPublish: Promise<unknown> = Promise.resolve();
  #pendingCount = 0;
  #isExistenceUnknown = false;

  constructor(connection: AmqpConnection, limiter: ChannelLimiter, destination: Destination) {
    this.#connection = connection;
    this.#limiter = limiter;
    this.#destination = destination;
  }

  publish(publication: Publication): Promise<void> {
    if (this.#pendingCount++ === 0) this.#limiter.unmarkIdle(this.#closeChannel);
    const confirmation = new Promise<void>((resolve, reject) => {
      this.#lastPublish = this.#lastPublish
        .then(async () => {
          const queue = await this.#ensureDeclared(publication.to);
          resolve(this.#write(queue, publication));
        })
        .catch((error) => reject(this.#fail(error)));
    });
    confirmation.then(this.#handleSettled, this.#handleSettled);
    return confirmation;
  }

  readonly #handleSettled = (): void => {
    if (--this.#pendingCount === 0 && this.#channel) this.#limiter.markIdle(this.#closeChannel);
  };

  /** The next publish opens another channel, and does not repeat the declarations. */
  readonly #closeChannel = (): void => {
    const channel = this.#channel;
    this.#channel = undefined;
    this.#limiter.unmarkIdle(this.#closeChannel);
    if (channel) void closeChannel(channel).then(() => this.#limiter.release());
  };

  /** Declares the destination if necessary. Resolves to the physical queue, or to undefined for a topic. */
  async #ensureDeclared(to: Address | undefined): Promise<string | undefined> {
    if (this.failure) throw this.failure;
    this.#channel ??= await this.#openChannel();
    const { kind, name } = this.#destination;
    const queue = kind === "topic" ? undefined : to ? getRouteName(name, to) : name;
    const key = queue ?? (to ? "addressed" : "plain");
    if (this.declaredNames.has(key)) return queue;
    const existence = await (queue === undefined
      ? ensureExchange(this.#connection, name, to !== undefined)
      : ensureQueue(this.#connection, queue));
    this.#isExistenceUnknown ||= existence === "unknown";
    if (queue !== undefined && to) await this.#announceRoute(queue, to);
    if (queue !== undefined) await syncDeclarations(this.#connection, name);
    this.declaredNames.add(key);
    return queue;
  }

  async #openChannel(): Promise<ConfirmChannel> {
    await this.#limiter.acquire();
    const channel = await this.#connection.model.createConfirmChannel().catch((error) => {
      this.#limiter.release();
      throw error;
    });
    const { name } = this.#destination;
    const failAsMissing = (): unknown =>
      this.#fail(
        this.#isExistenceUnknown ? createUndeclaredError(this.#connection, name) : new Error(`"${name}" was deleted`),
      );
    channel.on("error", (error) => (getReplyCode(error) === NOT_FOUND ? failAsMissing() : this.#fail(error)));
    // RabbitMQ confirms a message that it could not route, but returns it first.
    channel.on("return", failAsMissing);
    return channel;
  }

  async #announceRoute(route: string, { application, hosts }: Address): Promise<void> {
    const directories = hosts.map((host) => getDirectoryName(this.#destination.name, { application, host }));
    for (const directory of directories) await ensureQueue(this.#connection, directory);
    await Promise.all(directories.map((queue) => this.#write(queue, { content: Buffer.from(route), options: {} })));
  }

  #write(queue: string | undefined, { to, content, options }: Publication): Promise<void> {
    const [exchange, key] = queue === undefined ? [this.#destination.name, ""] : ["", queue];
    const BCC = queue === undefined ? to?.hosts.map((host) => getRoutingKey({ ...to, host })) : undefined;
    const publishOptions = { ...options, persistent: true, mandatory: queue !== undefined, BCC };
    return new Promise((resolve, reject) => {
      if (!this.#channel) return reject(this.failure);
      this.#channel.publish(exchange, key, content, publishOptions, (error?: Error) => {
        if (!error && !this.failure) return resolve();
        const { name } = this.#destination;
        const problem = `The broker ${this.#connection.name} did not store a message for "${name}": ${error?.message}`;
        reject(this.failure ?? new CitrineError("BROKER_DOWN", problem));
      });
    });
  }

  #fail(error: unknown): unknown {
    this.failure ??= this.#connection.classifyError(error);
    this.#closeChannel();
    return this.failure;
  }
}
