import { setTimeout } from "node:timers/promises";
import type { Logger } from "../../common/logger.ts";
import { decodeModifiedUtf8 } from "../../common/modified-utf8.ts";
import type { SubscribeOptions } from "../broker.ts";
import {
  type Consumer,
  createLazyConnection,
  type Driver,
  type IncomingMessage,
  type OutgoingMessage,
  type Session,
} from "../driver.ts";
import type { Endpoint } from "../endpoint.ts";
import { Batcher } from "./batcher.ts";
import { StompConnection } from "./connection.ts";
import type { Frame } from "./frames.ts";
import {
  getProperties,
  toDeadLetter,
  toDestinationPath,
  toSendFrame,
  toSubscribeHeaders,
  validateMessage,
  validateSubscription,
} from "./messages.ts";
import { PageLoader } from "./page-loader.ts";

/** How often a subscriber with prefetch capacity loads further pages, to find messages from other producers. */
const PAGE_LOAD_INTERVAL_MS = 5000;
const DRAIN_POLL_INTERVAL_MS = 10;
/** The default `maxBrowsePageSize`, at which a broker with a destination policy truncates a browse. */
const MAX_BROWSE_PAGE_SIZE = 400;

export function createActiveMqDriver(endpoint: Endpoint, logger: Logger): Driver {
  return {
    name: endpoint.name,
    validateMessage,
    validateSubscription,
    connect: async (sessionController) =>
      new ActiveMqSession(endpoint, sessionController, await StompConnection.open(endpoint, sessionController), logger),
  };
}

class ActiveMqSession implements Session {
  readonly #endpoint: Endpoint;
  readonly #sessionController: AbortController;
  readonly #producerConnection: StompConnection;
  /** A broker that is out of resources stops reading from producer connections, so acknowledgements use another. */
  readonly #consumerConnection = createLazyConnection(() =>
    StompConnection.open(this.#endpoint, this.#sessionController),
  );
  readonly #batcher: Batcher;
  readonly #pageLoader: PageLoader;

  constructor(
    endpoint: Endpoint,
    sessionController: AbortController,
    producerConnection: StompConnection,
    logger: Logger,
  ) {
    this.#endpoint = endpoint;
    this.#sessionController = sessionController;
    this.#producerConnection = producerConnection;
    this.#batcher = new Batcher(producerConnection);
    this.#pageLoader = new PageLoader(producerConnection, sessionController.signal, () => this.#batcher.isBusy, logger);
  }

  async send(message: OutgoingMessage): Promise<void> {
    const send = toSendFrame(message, this.#endpoint.queuePerPool);
    await this.#batcher.send(send);
    if (message.to && message.destination.kind === "queue") this.#pageLoader.scheduleLoad(send.headers.destination);
  }

  async consume(options: SubscribeOptions, receive: (message: IncomingMessage) => void): Promise<Consumer> {
    const { destination, durableName, prefetch, recipient, selector } = options;
    // The broker identifies a durable subscription by the client id, which is unique to one connection.
    const dedicatedConnection =
      durableName && (await StompConnection.open(this.#endpoint, this.#sessionController, `citrine.${durableName}`));
    const connection = dedicatedConnection || (await this.#consumerConnection.get());
    let receivedCount = 0;
    let acknowledgedCount = 0;
    const hasCapacity = (): boolean => receivedCount - acknowledgedCount < prefetch;
    const unsubscribe = await connection
      .subscribe(toSubscribeHeaders(options, this.#endpoint.queuePerPool), (frame) => {
        receivedCount++;
        const ack = (): void => {
          acknowledgedCount++;
          connection.write("ACK", { id: frame.headers.ack });
        };
        receive(this.#toIncoming(frame, ack));
      })
      .catch(async (error) => {
        if (dedicatedConnection) await dedicatedConnection.close();
        throw error;
      });
    const sessionSignal = this.#sessionController.signal;
    const closed = new AbortController();
    if (destination.kind === "queue" && (recipient || selector)) {
      this.#loadPagesPeriodically(toDestinationPath(destination), hasCapacity, closed.signal).catch(() => {});
    }
    return {
      async waitForDrain() {
        let targetCount = Number.POSITIVE_INFINITY;
        for (
          ;
          !closed.signal.aborted && receivedCount < targetCount;
          await setTimeout(DRAIN_POLL_INTERVAL_MS, undefined, { signal: sessionSignal })
        ) {
          if (!hasCapacity()) continue;
          const previousCount = receivedCount;
          let queueDepth = 0;
          await connection.browse(toDestinationPath(destination), undefined, () => queueDepth++);
          // The broker serves subscribers before browsers, so if nothing arrived despite capacity, the queue is empty.
          if (receivedCount === previousCount) return;
          // A busy queue is never empty, but it is FIFO, so the current depth bounds the wait.
          if (queueDepth < MAX_BROWSE_PAGE_SIZE) targetCount = Math.min(targetCount, receivedCount + queueDepth);
        }
      },
      async close() {
        closed.abort();
        await (dedicatedConnection ? dedicatedConnection.close() : unsubscribe());
      },
    };
  }

  async getQueueDepth(name: string): Promise<number> {
    const connection = await this.#consumerConnection.get();
    let count = 0;
    const unexpiredSelector = `JMSExpiration = 0 OR JMSExpiration > ${Date.now()}`;
    await connection.browse(toDestinationPath({ kind: "queue", name }), unexpiredSelector, () => count++);
    return count;
  }

  async close(): Promise<void> {
    await Promise.all([this.#producerConnection.close(), this.#consumerConnection.close()]);
  }

  #toIncoming(frame: Frame, ack: () => void): IncomingMessage {
    return {
      type: frame.headers.type,
      properties: getProperties(frame),
      body: decodeModifiedUtf8(frame.body).toWellFormed(),
      redelivered: frame.headers.redelivered === "true",
      ack,
      copyToDeadLetters: async (extraProperties) =>
        void (await this.#batcher.send(toDeadLetter(frame, extraProperties))),
    };
  }

  async #loadPagesPeriodically(queue: string, hasCapacity: () => boolean, closed: AbortSignal): Promise<void> {
    for (
      ;
      !closed.aborted;
      await setTimeout(PAGE_LOAD_INTERVAL_MS, undefined, { signal: this.#sessionController.signal })
    ) {
      if (hasCapacity()) this.#pageLoader.scheduleLoad(queue);
    }
  }
}
