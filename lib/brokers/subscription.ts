import { setMaxListeners } from "node:events";
import { computeBackoffDelay } from "../common/backoff.ts";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import { type Clock, sleep } from "../time/clock/clock.ts";
import type { Delivery, DeliveryHandler, SubscribeOptions, Subscription } from "./broker.ts";
import { BROKER_BACKOFF, type Consumer, type IncomingMessage, type Session } from "./driver.ts";

const MAX_REASON_LENGTH = 500;

/** A subscription's state while it has one consumer. */
interface Attachment {
  readonly consumer: Promise<Consumer>;
  readonly unsettled: Set<Delivery>;
  /** Aborts when the session ends or the consumer is lost. The broker then requeues `unsettled`. */
  readonly signal: AbortSignal;
}

/** A subscription that is attached to each new session after a reconnect. */
export class ReconnectingSubscription implements Subscription {
  readonly #options: SubscribeOptions;
  readonly #handler: DeliveryHandler;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #onClose: () => void;
  /** Called after every state change that `caughtUp` may be waiting for. */
  readonly #waiters = new Set<() => void>();
  /** The cancel functions of the handler's pending retries. */
  readonly #retryTimers = new Set<() => void>();
  readonly #pauseController = new AbortController();
  #attachment: Attachment | undefined;
  #closing: Promise<void> | undefined;

  constructor(
    options: SubscribeOptions,
    handler: DeliveryHandler,
    context: { clock: Clock; logger: Logger; onClose: () => void },
  ) {
    this.#options = options;
    this.#handler = handler;
    this.#clock = context.clock;
    this.#logger = context.logger;
    this.#onClose = context.onClose;
  }

  /** Rejects if the broker rejects the subscription. A disconnect is ignored: the next session is attached instead. */
  async attach(session: Session, sessionSignal: AbortSignal): Promise<void> {
    if (this.#pauseController.signal.aborted || sessionSignal.aborted) return;
    const lossController = new AbortController();
    const attachment: Attachment = {
      consumer: session.consume(
        this.#options,
        (message) => queueMicrotask(() => this.#handleMessage(attachment, message)),
        (error) => {
          if (sessionSignal.aborted) return;
          lossController.abort(error);
          this.#logger.warn(this.#getLogFields(error), "The broker ended a subscription; resubscribing");
          this.#scheduleReattach(session, sessionSignal, 0);
        },
      ),
      unsettled: new Set(),
      signal: AbortSignal.any([sessionSignal, lossController.signal]),
    };
    setMaxListeners(0, attachment.signal);
    this.#attachment = attachment;
    this.#notifyWaiters();
    try {
      await attachment.consumer;
    } catch (error) {
      if (error instanceof CitrineError) throw error;
    }
  }

  /**
   * Attaches after a reconnect, where no caller can handle a rejection: logs it and retries. Resolves after one
   * attempt.
   */
  async reattach(session: Session, sessionSignal: AbortSignal, failureCount = 0): Promise<void> {
    try {
      await this.attach(session, sessionSignal);
      if (failureCount > 0 && !sessionSignal.aborted) this.#logger.info(this.#getLogFields(), "Resubscribed");
    } catch (error) {
      if (failureCount === 0)
        this.#logger.error(this.#getLogFields(error), "The broker rejected a subscription; retrying");
      this.#scheduleReattach(session, sessionSignal, failureCount + 1);
    }
  }

  async caughtUp(): Promise<void> {
    const { destination, recipient, selector } = this.#options;
    if (destination.kind !== "queue" || recipient || selector !== undefined) {
      throw new CitrineError(
        "BROKER_UNSUPPORTED",
        "caughtUp() requires a queue subscription without recipient or selector.",
      );
    }
    let lastAttachment: Attachment | undefined;
    for (;;) {
      await this.#waitUntil(() => this.#attachment !== lastAttachment);
      lastAttachment = this.#attachment;
      if (lastAttachment && (await this.#catchUp(lastAttachment))) return;
    }
  }

  pause(): void {
    this.#pauseController.abort();
    for (const cancel of this.#retryTimers) cancel();
    this.#retryTimers.clear();
    this.#notifyWaiters();
  }

  close(): Promise<void> {
    this.pause();
    this.#attachment?.unsettled.clear();
    this.#closing ??= Promise.resolve(this.#attachment?.consumer)
      .then((consumer) => consumer?.close())
      // After a disconnect the broker has already requeued the unsettled messages.
      .catch(() => {})
      .finally(this.#onClose);
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #scheduleReattach(session: Session, sessionSignal: AbortSignal, failureCount: number): void {
    const delayMs = computeBackoffDelay(Math.max(failureCount, 1), BROKER_BACKOFF);
    sleep(this.#clock, delayMs, this.#pauseController.signal).then(
      () => this.reattach(session, sessionSignal, failureCount),
      () => {},
    );
  }

  /** Resolves to false if `attachment` ended first. */
  async #catchUp(attachment: Attachment): Promise<boolean> {
    const isDetached = (): boolean => this.#attachment !== attachment;
    let pendingDeliveries: Delivery[] | undefined;
    let brokerError: unknown;
    const waitForDrain = async (): Promise<void> => {
      const consumer = await attachment.consumer.catch(() => undefined);
      if (!consumer) return;
      await consumer.waitForDrain();
      pendingDeliveries = [...attachment.unsettled];
    };
    waitForDrain()
      .catch((error) => {
        if (error instanceof CitrineError) brokerError = error;
      })
      .finally(() => this.#notifyWaiters());
    const isSettled = (): boolean =>
      pendingDeliveries?.every((delivery) => !attachment.unsettled.has(delivery)) ?? false;
    await this.#waitUntil(() => isDetached() || brokerError !== undefined || isSettled());
    if (brokerError) throw brokerError;
    return !isDetached() && !attachment.signal.aborted;
  }

  #waitUntil(predicate: () => boolean): Promise<void> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        if (this.#pauseController.signal.aborted)
          reject(new CitrineError("BROKER_CLOSED", "The subscription is paused or closed."));
        else if (predicate()) resolve();
        else return;
        this.#waiters.delete(check);
      };
      this.#waiters.add(check);
      check();
    });
  }

  #notifyWaiters(): void {
    for (const check of this.#waiters) check();
  }

  #handleMessage({ unsettled, signal }: Attachment, message: IncomingMessage): void {
    if (this.#pauseController.signal.aborted) return;
    const ack = (): void => {
      if (!unsettled.delete(delivery)) return;
      if (!signal.aborted) message.ack();
      this.#notifyWaiters();
    };
    const moveToDeadLetters = async (reason: string, failureCount = 0): Promise<void> => {
      try {
        await message.copyToDeadLetters({
          citrineReason: reason.slice(0, MAX_REASON_LENGTH).replace(/[\p{Cc}\p{Cs}\u{10000}-\u{10ffff}]/gu, " "),
          citrineSource: this.#options.destination.name,
        });
      } catch (error) {
        if (signal.aborted || this.#closing) return;
        if (!(error instanceof CitrineError) || error.code === "BROKER_DOWN") {
          const retry = (): Promise<void> => moveToDeadLetters(reason, failureCount + 1);
          return sleep(this.#clock, computeBackoffDelay(failureCount + 1, BROKER_BACKOFF), signal).then(
            retry,
            () => {},
          );
        }
        // Leaving it unacknowledged would occupy a prefetch slot permanently.
        this.#logger.error(
          this.#getLogFields(error),
          "A message could not be moved to the dead-letter queue and was dropped",
        );
      }
      ack();
    };
    let deadLettering: Promise<void> | undefined;
    const isOpen = (): boolean => !deadLettering && unsettled.has(delivery) && !signal.aborted;
    const { type, properties, body, redelivered } = message;
    const delivery: Delivery = {
      type,
      properties,
      body,
      redelivered,
      ack: () => {
        if (!deadLettering) ack();
      },
      setAside: async (reason) => {
        if (isOpen()) deadLettering = moveToDeadLetters(reason);
        await deadLettering;
      },
    };
    unsettled.add(delivery);
    void this.#callHandler(delivery, isOpen, 0);
  }

  async #callHandler(delivery: Delivery, isOpen: () => boolean, failureCount: number): Promise<void> {
    if (!isOpen()) return;
    try {
      await this.#handler(delivery);
    } catch (error) {
      if (failureCount === 0) this.#logger.error(this.#getLogFields(error), "A message handler threw an error");
      if (this.#pauseController.signal.aborted || !isOpen()) return;
      const cancel = this.#clock.setTimer(computeBackoffDelay(failureCount + 1, BROKER_BACKOFF), () => {
        this.#retryTimers.delete(cancel);
        void this.#callHandler({ ...delivery, redelivered: true }, isOpen, failureCount + 1);
      });
      this.#retryTimers.add(cancel);
    }
  }

  #getLogFields(error?: unknown): Record<string, unknown> {
    const { kind, name } = this.#options.destination;
    return error === undefined ? { [kind]: name } : { [kind]: name, reason: getErrorMessage(error) };
  }
}
