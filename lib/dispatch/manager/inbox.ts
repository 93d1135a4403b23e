import type { Broker, Delivery, Subscription } from "../../brokers/broker.ts";
import { computeBackoffDelay } from "../../common/backoff.ts";
import { getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { type Clock, sleep } from "../../time/clock/clock.ts";
import { waitForConnectionState } from "../connection.ts";
import { TO_MANAGERS } from "../protocol.ts";
import { parseReport, type Report } from "../report.ts";

const PREFETCH_COUNT = 1000;
const STORE_TIMEOUT_MS = 3000;
const RETRY_BACKOFF = { initialDelayMs: 100, maxDelayMs: 2000 };

export interface InboxOptions {
  readonly broker: Broker;
  readonly clock: Clock;
  readonly logger: Logger;
  readonly closed: AbortSignal;
  /** Resolves once the reports are durable. */
  storeReports(reports: readonly Report[]): Promise<void>;
}

/** Consumes `to-ma` in batches, and acknowledges each report only once it is stored. */
export class Inbox {
  /** Why reports are not being stored. */
  problem: string | undefined;
  readonly #options: InboxOptions;
  #subscription: Subscription | undefined;
  #buffer: { delivery: Delivery; report: Report }[] = [];
  #flushing: Promise<void> | undefined;

  constructor(options: InboxOptions) {
    this.#options = options;
  }

  async open(): Promise<void> {
    const options = { destination: TO_MANAGERS, prefetch: PREFETCH_COUNT };
    this.#subscription = await this.#options.broker.subscribe(options, (delivery) => this.#receive(delivery));
    if (this.#options.closed.aborted) await this.#subscription.close();
  }

  /** Resolves to true once every queued report is stored or delivered to another manager, or to false if unknown. */
  async drainBacklog(): Promise<boolean> {
    const { broker, closed } = this.#options;
    if (!this.#subscription || !broker.state.connected || closed.aborted) return false;
    const controller = new AbortController();
    const drained = this.#subscription.caughtUp().then(
      () => true,
      () => false,
    );
    return Promise.race([drained, waitForConnectionState(broker, false, controller.signal).then(() => false)]).finally(
      () => controller.abort(),
    );
  }

  async close(): Promise<void> {
    this.#subscription?.pause();
    await this.#flushing;
    await this.#subscription?.close();
  }

  async #receive(delivery: Delivery): Promise<void> {
    try {
      this.#buffer.push({ delivery, report: parseReport(delivery) });
    } catch (error) {
      const reason = getErrorMessage(error);
      this.#options.logger.error({ type: delivery.type, reason }, "Moving a report to the dead-letter queue");
      return delivery.setAside(reason);
    }
    this.#flushing ??= this.#flush();
  }

  async #flush(): Promise<void> {
    const { clock, closed } = this.#options;
    const activity = clock.beginActivity("internal");
    await new Promise(setImmediate);
    activity.end();
    for (let failureCount = 0; this.#buffer.length > 0 || (this.problem !== undefined && !closed.aborted);) {
      if (failureCount > 0)
        await sleep(clock, computeBackoffDelay(failureCount, RETRY_BACKOFF), closed).catch(() => {});
      failureCount = (await this.#storeBuffer()) ? 0 : failureCount + 1;
      if (failureCount > 0 && closed.aborted) break;
    }
    this.#flushing = undefined;
  }

  async #storeBuffer(): Promise<boolean> {
    const { clock, logger, closed, storeReports } = this.#options;
    const batch = this.#buffer;
    this.#buffer = [];
    const cancelTimer = clock.setTimer(STORE_TIMEOUT_MS, () =>
      this.#releaseReports(`no commit within ${STORE_TIMEOUT_MS} ms`),
    );
    const activity = clock.beginActivity("internal");
    try {
      await storeReports(batch.map(({ report }) => report));
      cancelTimer();
      for (const { delivery } of batch) delivery.ack();
      if (this.problem === undefined || closed.aborted) return true;
      await this.open();
      this.problem = undefined;
      logger.info({}, "Resumed storing host reports");
      return true;
    } catch (error) {
      cancelTimer();
      this.#releaseReports(getErrorMessage(error));
      // The broker redelivers these reports. Storing them is idempotent, and detects when the store has recovered.
      this.#buffer = batch;
      return false;
    } finally {
      activity.end();
    }
  }

  /** Unsubscribes, because heartbeats that stay buffered here would make other managers suspect their hosts. */
  #releaseReports(reason: string): void {
    if (this.problem === undefined) this.#options.logger.warn({ reason }, "Could not store host reports; retrying");
    this.problem = `Could not store host reports: ${reason}`;
    void this.#subscription?.close();
    this.#subscription = undefined;
    this.#buffer = [];
  }
}
