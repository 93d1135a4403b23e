/** A queue delivers each message to one subscriber. A topic delivers a copy to every current subscriber. */
export interface Destination {
  readonly kind: "queue" | "topic";
  readonly name: string;
}

/**
 * The recipients of a message. It is written to the properties `application`, `target-hosts` and `targetHosts`, and
 * each driver routes by it. Names match exactly and must not contain `|`.
 *
 * Messages for dead or busy hosts stay queued until they expire and never block those for other hosts, so a sender need
 * not know which hosts are alive. See `activemq/page-loader.ts` and `rabbitmq/topology.ts`.
 */
export interface Address {
  /** Only hosts of this application receive the message. */
  readonly application: string;
  /** On a queue exactly one of these hosts receives the message; on a topic, each one that is subscribed. */
  readonly hosts: readonly string[];
  /** The queue name's suffix when an ActiveMQ URL has `?queuePerPool=true`. */
  readonly pool?: string | undefined;
}

/** A subscriber's identity, which is matched against an `Address`. */
export interface Recipient {
  readonly application: string;
  readonly host: string;
}

/** The part of a broker message that its sender defines and its receiver reads. */
export interface Content {
  /** JMSType. */
  readonly type?: string | undefined;
  /** JMS string properties, or AMQP headers. */
  readonly properties?: Readonly<Record<string, string>> | undefined;
  /** Any string. Serialize JSON with `toJsonBody`, which Java and STOMP consumers decode identically. */
  readonly body: string;
}

/** A message to send to a broker. */
export interface Message extends Content {
  readonly destination: Destination;
  /** Restricts delivery to these hosts. */
  readonly to?: Address | undefined;
  /** Epoch milliseconds on the client's clock. The message is not delivered after this time. */
  readonly expiresAt?: number | undefined;
}

/**
 * A message that occupies one of its subscription's `prefetch` slots until `ack` or `setAside` settles it. Delivery is
 * at least once: after a disconnect, unsettled and just-settled messages are redelivered, on a queue possibly to
 * another subscriber. Settling twice, or after the disconnect, has no effect.
 */
export interface Delivery extends Content {
  readonly properties: Readonly<Record<string, string>>;
  readonly redelivered: boolean;
  ack(): void;
  /** Moves the message to `DEAD_LETTERS`, with the reason in the property `citrineReason`. Never rejects. */
  setAside(reason: string): Promise<void>;
}

/**
 * Called in delivery order, without awaiting earlier calls. If it throws or rejects before settling the delivery, it is
 * retried with exponential backoff.
 */
export type DeliveryHandler = (delivery: Delivery) => void | Promise<void>;

/** The options of `broker.subscribe`. */
export interface SubscribeOptions {
  readonly destination: Destination;
  /** The maximum number of unsettled deliveries. At this limit, a queue's messages go to other subscribers. */
  readonly prefetch: number;
  /** Selects the messages addressed to this recipient. Required to receive a queue's addressed messages. */
  readonly recipient?: Recipient | undefined;
  /**
   * Topics only: the broker retains messages under this name while the subscriber is offline. One subscriber per name.
   */
  readonly durableName?: string | undefined;
  /** A JMS selector. ActiveMQ only. */
  readonly selector?: string | undefined;
}

/** An active subscription to a broker destination. */
export interface Subscription extends AsyncDisposable {
  /**
   * Requires a queue subscription without `recipient` or `selector`. Resolves when every message now in the queue has
   * been settled here or delivered to another subscriber. Waits through outages; rejects with BROKER_CLOSED on `pause`
   * or `close`.
   */
  caughtUp(): Promise<void>;
  /**
   * The first step of a graceful shutdown: the handler is not called again, but open deliveries can still be settled.
   */
  pause(): void;
  /** Returns unsettled messages to the broker. A durable subscription keeps retaining messages. Never rejects. */
  close(): Promise<void>;
}

/** The state of the connection to a broker. */
export type BrokerState =
  | { readonly connected: true; readonly since: number }
  | { readonly connected: false; readonly since: number; readonly reason: string };

/**
 * A message broker client. It reconnects and resubscribes automatically, and a manager and hosts may share it.
 *
 * Error codes: BROKER_DOWN (retry later), BROKER_REFUSED (the broker rejected the request), BROKER_UNSUPPORTED (this
 * broker type lacks the feature), INVALID_MESSAGE (invalid on every broker), BROKER_CLOSED.
 */
export interface Broker extends AsyncDisposable {
  /** The URL without credentials, or "in-process". */
  readonly name: string;
  /** `connected` implies that every subscription is restored. An unresponsive broker is detected within 10 s. */
  readonly state: BrokerState;
  /** Calls `listener` whenever `state.connected` changes. Returns a function that removes it. */
  watch(listener: (state: BrokerState) => void): () => void;
  /**
   * Resolves when the broker has persisted the message. Messages to one address keep call order, and concurrent calls
   * share a batch, so do not await them sequentially. Rejects with BROKER_DOWN immediately while disconnected. It also
   * does so if the connection fails or the broker confirms nothing for 5 s; the message may then have arrived.
   */
  send(message: Message): Promise<void>;
  /** Throws the validation error that `send` would throw for `message`, so that it can be reported at startup. */
  check(message: Message): void;
  /** The same for `subscribe`. */
  checkSubscription(options: SubscribeOptions): void;
  /** Resolves when the subscription is active or, while disconnected, registered for the next connection. */
  subscribe(options: SubscribeOptions, handler: DeliveryHandler): Promise<Subscription>;
  /** Returns the approximate queue depth. Expensive on ActiveMQ, which has to browse the messages to count them. */
  backlog(queue: string): Promise<number>;
  /** Waits for in-flight sends, then closes every subscription and the connection. */
  close(): Promise<void>;
}

/** The queue that receives the messages that cannot be processed. */
export const DEAD_LETTERS: Destination = { kind: "queue", name: "citrine.dead-letters" };

/** Returns JSON with surrogates as `\u` escapes, because ActiveMQ's Java and STOMP clients encode them differently. */
export function toJsonBody(value: unknown): string {
  return JSON.stringify(value).replace(/[\ud800-\udfff]/g, (surrogate) => `\\u${surrogate.charCodeAt(0).toString(16)}`);
}
