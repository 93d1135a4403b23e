import { setMaxListeners } from "node:events";
import { computeBackoffDelay } from "../common/backoff.ts";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import type { Logger } from "../common/logger.ts";
import type { Clock } from "../time/clock/clock.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import type { Broker, BrokerState, DeliveryHandler, Message, SubscribeOptions, Subscription } from "./broker.ts";
import { BROKER_BACKOFF, type Driver, type OutgoingMessage, type Session } from "./driver.ts";
import { PendingRequests } from "./pending-requests.ts";
import { ReconnectingSubscription } from "./subscription.ts";
import { toOutgoingMessage, validateDestination, validateSubscription } from "./validation.ts";

const CLOSE_TIMEOUT_MS = 10_000;

/** Implements `Broker` for every driver. It has one session at a time, and reconnects when that fails. */
export class BrokerClient implements Broker {
  readonly name: string;
  state: BrokerState;
  readonly #driver: Driver;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #listeners = new Set<(state: BrokerState) => void>();
  readonly #subscriptions = new Set<ReconnectingSubscription>();
  readonly #requests: PendingRequests;
  #sessionController = new AbortController();
  #session: Session | undefined;
  #failureCount = 0;
  #lastLoggedError: string | undefined;
  #cancelReconnect: (() => void) | undefined;
  #closing: Promise<void> | undefined;

  private constructor(driver: Driver, clock: Clock, logger: Logger) {
    this.name = driver.name;
    this.state = { connected: false, since: clock.now(), reason: "not connected yet" };
    this.#driver = driver;
    this.#clock = clock;
    this.#logger = logger;
    this.#requests = new PendingRequests(clock, (reason) =>
      logger.warn({ broker: this.name, reason }, "The broker is stalled"),
    );
  }

  /**
   * Resolves after the first connection attempt, even if the broker is unreachable. Rejects on a configuration error.
   */
  static async open(driver: Driver, clock: Clock, logger: Logger): Promise<BrokerClient> {
    const client = new BrokerClient(driver, clock, logger);
    await client.#connect(true);
    return client;
  }

  /** Skips the remaining backoff delay. */
  async reconnectNow(): Promise<void> {
    if (this.#cancelReconnect) await this.#connect(false);
  }

  watch(listener: (state: BrokerState) => void): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  check(message: Message): void {
    this.#toOutgoing(message);
  }

  checkSubscription(options: SubscribeOptions): void {
    validateSubscription(options);
    this.#driver.validateSubscription(options);
  }

  async send(message: Message): Promise<void> {
    const outgoing = this.#toOutgoing(message);
    await this.#runRequest((session) => session.send(outgoing));
  }

  async backlog(queue: string): Promise<number> {
    validateDestination({ kind: "queue", name: queue });
    return this.#runRequest((session) => session.getQueueDepth(queue));
  }

  async subscribe(options: SubscribeOptions, handler: DeliveryHandler): Promise<Subscription> {
    this.#assertOpen();
    this.checkSubscription(options);
    const subscription: ReconnectingSubscription = new ReconnectingSubscription(options, handler, {
      clock: this.#clock,
      logger: this.#logger,
      onClose: () => this.#subscriptions.delete(subscription),
    });
    this.#subscriptions.add(subscription);
    try {
      if (this.#session) await subscription.attach(this.#session, this.#sessionController.signal);
    } catch (error) {
      await subscription.close();
      throw error;
    }
    return subscription;
  }

  close(): Promise<void> {
    this.#closing ??= this.#shutDown();
    return this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #shutDown(): Promise<void> {
    this.#cancelReconnect?.();
    this.#cancelReconnect = undefined;
    const abortSession = (): void => this.#sessionController.abort(new Error("the client was closed"));
    const draining = this.#drain();
    const abortAndWait = (): Promise<void> => {
      abortSession();
      return draining;
    };
    await withTimeout(draining, CLOSE_TIMEOUT_MS, abortAndWait, this.#clock);
    abortSession();
    this.state = { connected: false, since: this.#clock.now(), reason: "closed" };
  }

  async #drain(): Promise<void> {
    for (const subscription of this.#subscriptions) subscription.pause();
    await this.#requests.waitUntilSettled();
    await Promise.all([...this.#subscriptions].map((subscription) => subscription.close()));
    await this.#session?.close();
  }

  #toOutgoing(message: Message): OutgoingMessage {
    const outgoing = toOutgoingMessage(message, this.#clock.now());
    this.#driver.validateMessage(outgoing);
    return outgoing;
  }

  async #runRequest<T>(execute: (session: Session) => Promise<T>): Promise<T> {
    this.#assertOpen();
    const session = this.#session;
    if (!session) throw this.#createDownError(this.state.connected ? "" : this.state.reason);
    try {
      return await this.#requests.run(() => execute(session));
    } catch (error) {
      throw error instanceof CitrineError ? error : this.#createDownError(getErrorMessage(error));
    }
  }

  async #connect(isFirstAttempt: boolean): Promise<void> {
    this.#cancelReconnect?.();
    this.#cancelReconnect = undefined;
    const sessionController = new AbortController();
    setMaxListeners(0, sessionController.signal);
    this.#sessionController = sessionController;
    let session: Session;
    try {
      session = await this.#driver.connect(sessionController);
      sessionController.signal.throwIfAborted();
    } catch (error) {
      sessionController.abort(error);
      if (isFirstAttempt && error instanceof CitrineError) throw error;
      return this.#handleDisconnect(error);
    }
    this.#session = session;
    sessionController.signal.addEventListener("abort", () => this.#handleDisconnect(sessionController.signal.reason));
    await Promise.all(
      [...this.#subscriptions].map((subscription) => subscription.reattach(session, sessionController.signal)),
    );
    if (sessionController.signal.aborted || this.#closing) return;
    this.#logger.info({ broker: this.name }, "Connected to the broker");
    this.#failureCount = 0;
    this.#lastLoggedError = undefined;
    this.#setState({ connected: true, since: this.#clock.now() });
  }

  #handleDisconnect(error: unknown): void {
    this.#session = undefined;
    if (this.#closing) return;
    const reason = getErrorMessage(error);
    const fields = { broker: this.name, reason };
    if (error instanceof CitrineError && reason !== this.#lastLoggedError) {
      this.#lastLoggedError = reason;
      this.#logger.error(fields, "The broker cannot be used; retrying");
    } else if (this.#failureCount === 0) {
      this.#logger.warn(fields, "The broker is down; retrying");
    }
    this.#cancelReconnect = this.#clock.setTimer(
      computeBackoffDelay(++this.#failureCount, BROKER_BACKOFF),
      () => void this.#connect(false),
    );
    if (this.state.connected) this.#setState({ connected: false, since: this.#clock.now(), reason });
    else this.state = { ...this.state, reason };
  }

  #setState(state: BrokerState): void {
    this.state = state;
    for (const listener of [...this.#listeners]) {
      try {
        listener(state);
      } catch (error) {
        this.#logger.error({ reason: getErrorMessage(error) }, "A broker state listener threw an error");
      }
    }
  }

  #createDownError(reason: string): CitrineError {
    return new CitrineError("BROKER_DOWN", `The broker ${this.name} is down: ${reason}`);
  }

  #assertOpen(): void {
    if (this.#closing) throw new CitrineError("BROKER_CLOSED", `The client of the broker ${this.name} is closed.`);
  }
}
