import type { BackoffPolicy } from "../common/backoff.ts";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import type { Address, Destination, Message, SubscribeOptions } from "./broker.ts";
import type { Endpoint } from "./endpoint.ts";

/** For reconnects and retries. The maximum is short, because a host that stays disconnected loses its agents. */
export const BROKER_BACKOFF: BackoffPolicy = { initialDelayMs: 100, maxDelayMs: 2000 };

/** The adapter for one broker type. `BrokerClient` adds reconnection, common validation and retries. */
export interface Driver {
  readonly name: string;
  /** Throws BROKER_UNSUPPORTED for a message that this broker type cannot transport. */
  validateMessage(message: OutgoingMessage): void;
  validateSubscription(options: SubscribeOptions): void;
  /**
   * Rejects with a CitrineError for a configuration error, and with any other error if the broker is unreachable. The
   * session ends when `sessionController` aborts. On a connection failure the session aborts it, with the error as the
   * reason.
   */
  connect(sessionController: AbortController): Promise<Session>;
}

/** One uninterrupted connection. A CitrineError means that the broker rejected a request; any other, a disconnect. */
export interface Session {
  send(message: OutgoingMessage): Promise<void>;
  /** `onLost` is called at most once, if the broker ends this consumer but not the session. */
  consume(
    options: SubscribeOptions,
    receive: (message: IncomingMessage) => void,
    onLost: (error: unknown) => void,
  ): Promise<Consumer>;
  getQueueDepth(queue: string): Promise<number>;
  /** Disconnects gracefully. Never rejects. */
  close(): Promise<void>;
}

export interface Consumer {
  /** Resolves when every message now in the queue has been delivered, to this consumer or to another. */
  waitForDrain(): Promise<void>;
  /** Resolves when the broker has processed the acknowledgements sent so far. */
  close(): Promise<void>;
}

export interface OutgoingMessage extends Pick<Message, "type" | "body"> {
  readonly destination: Destination;
  readonly to?: Address | undefined;
  /** Includes the properties derived from `to`. */
  readonly properties: Readonly<Record<string, string>>;
  /** A positive integer. */
  readonly timeToLiveMs?: number | undefined;
}

export interface IncomingMessage extends Pick<OutgoingMessage, "type" | "body" | "properties"> {
  readonly redelivered: boolean;
  ack(): void;
  /** Stores an exact copy in the dead-letter queue, with these properties added. */
  copyToDeadLetters(properties: Readonly<Record<string, string>>): Promise<void>;
}

/** Returns a connection that opens on first use, and again on the next use if opening failed. */
export function createLazyConnection<T extends { close(): Promise<void> }>(open: () => Promise<T>) {
  let opening: Promise<T> | undefined;
  return {
    get(): Promise<T> {
      opening ??= open().catch((error) => {
        opening = undefined;
        throw error;
      });
      return opening;
    },
    close: async (): Promise<void> => (await opening?.catch(() => undefined))?.close(),
  };
}

export function createRefusedError(broker: string, reason: string, cause?: unknown): CitrineError {
  return new CitrineError("BROKER_REFUSED", `The broker ${broker} rejected the request: ${reason}`, { cause });
}

/** Converts a certificate or TLS configuration error to BROKER_REFUSED. Returns any other error unchanged. */
export function classifyTlsError(error: unknown, { name }: Endpoint): unknown {
  const { code = "", reason = getErrorMessage(error) } = error as { code?: string; reason?: string };
  if (!/CERT|^UNABLE_TO_|^ERR_(TLS|O?SSL)_/.test(code)) return error;
  const advice = "Check that the port uses TLS, and check ca, cert and key against the broker's certificates";
  return new CitrineError("BROKER_REFUSED", `The TLS connection to ${name} failed: ${reason}. ${advice}.`);
}

/** Whether a request failed only because there is no connection, so that a later attempt may succeed. */
export function isBrokerUnavailable(error: unknown): error is CitrineError {
  return error instanceof CitrineError && (error.code === "BROKER_DOWN" || error.code === "BROKER_CLOSED");
}

export function createUnsupportedError(message: string): CitrineError {
  return new CitrineError("BROKER_UNSUPPORTED", message);
}

export function assertNoSelector({ selector, destination }: SubscribeOptions, broker: string): void {
  if (selector === undefined) return;
  throw createUnsupportedError(
    `${broker} does not support message selectors, but the subscription to "${destination.name}" has one. Remove the selector, or use ActiveMQ.`,
  );
}
