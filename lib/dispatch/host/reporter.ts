import type { Broker, Delivery, Message } from "../../brokers/broker.ts";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { type Clock, sleep } from "../../time/clock/clock.ts";
import { waitForConnectionState } from "../connection.ts";
import { type HostIdentity, type ReportPayload, toReportMessage, truncateError } from "../report.ts";

const MAX_PENDING_REPORTS = 10_000;
const RETRY_DELAY_MS = 100;
/** Bounds the backlog while no manager runs. It is far longer than any plausible clock skew. */
const HEARTBEAT_TTL_MS = 10 * 60_000;

/** Assigns sequence numbers to a host's reports and sends them to the broker. */
export class Reporter {
  readonly identity: HostIdentity;
  readonly #broker: Broker;
  readonly #clock: Clock;
  readonly #logger: Logger;
  readonly #pendingSends = new Set<Promise<void>>();
  readonly #closeSignal: AbortSignal;
  #sequence = 0;

  constructor(identity: HostIdentity, context: { broker: Broker; clock: Clock; logger: Logger; closed: AbortSignal }) {
    this.identity = identity;
    this.#broker = context.broker;
    this.#clock = context.clock;
    this.#logger = context.logger;
    this.#closeSignal = context.closed;
  }

  /** Does not retry, since a heartbeat would be stale. Returns the sequence number if the broker confirmed the report. */
  async sendOnce(payload: ReportPayload): Promise<number | undefined> {
    const sequence = ++this.#sequence;
    const message = toReportMessage({ ...payload, ...this.identity, sequence }, this.#clock.now() + HEARTBEAT_TTL_MS);
    return (await this.#trySend(message)) === "sent" ? sequence : undefined;
  }

  /** Retries until the broker confirms the report or the host closes. Never rejects. */
  send(payload: ReportPayload): Promise<void> {
    if (this.#pendingSends.size >= MAX_PENDING_REPORTS) {
      this.#logger.warn({ type: payload.type, limit: MAX_PENDING_REPORTS }, "Dropped a report: too many are pending");
      return Promise.resolve();
    }
    const message = toReportMessage({ ...payload, ...this.identity, sequence: ++this.#sequence });
    const sending: Promise<void> = this.#sendWithRetry(message).finally(() => this.#pendingSends.delete(sending));
    this.#pendingSends.add(sending);
    return sending;
  }

  /** Reports a message that this host cannot process, and moves it to the dead-letter queue. */
  async rejectMessage(delivery: Delivery, reason: string): Promise<void> {
    this.#logger.error({ type: delivery.type, reason }, "Moving a message to the dead-letter queue");
    void this.send({ type: "message-rejected", reason: truncateError(reason) });
    await delivery.setAside(reason);
  }

  async flush(): Promise<void> {
    await Promise.all(this.#pendingSends);
  }

  async #sendWithRetry(message: Message): Promise<void> {
    while ((await this.#trySend(message)) === "down" && !this.#closeSignal.aborted) {
      await sleep(this.#clock, RETRY_DELAY_MS, this.#closeSignal).catch(() => {});
      await waitForConnectionState(this.#broker, true, this.#closeSignal);
    }
  }

  async #trySend(message: Message): Promise<"sent" | "down" | "rejected"> {
    try {
      await this.#broker.send(message);
      return "sent";
    } catch (error) {
      if (error instanceof CitrineError && error.code === "BROKER_DOWN") return "down";
      this.#logger.error({ type: message.type, reason: getErrorMessage(error) }, "Could not send a report");
      return "rejected";
    }
  }
}
