import { getErrorMessage } from "../common/errors.ts";
import type { OutboxSender } from "../maintenance/outbox-sender.ts";
import type { Destination, NotificationSettings } from "../model/input/notification-rules.ts";
import { formatKey } from "../model/keys.ts";
import { getRetryOverride } from "../model/retry-errors.ts";
import type { Runtime } from "../runtime/runtime.ts";
import { Secrets } from "../secrets/secrets.ts";
import { type Alert, alertChannel, processDueMonitors } from "../transitions/monitoring/alerts.ts";
import { type DeliveryEvent, recordDeliveries } from "../transitions/monitoring/event-log.ts";
import { type Ping, pingChannel } from "../transitions/monitoring/pings.ts";
import type { MaintenanceService, PollCycle } from "../worker/services.ts";
import { deliverNotification, deliverPing, resolveDestination } from "./delivery.ts";
import { addLogTail } from "./log-tail.ts";
import { toNotification } from "./notification.ts";

/** The delay when another node is evaluating the same monitors. */
const CONTENTION_DELAY_MS = 100;

/** Evaluates the monitors that are due, and sends the notifications and pings of the outbox. */
export class Notifier implements MaintenanceService {
  readonly #runtime: Runtime;
  readonly #outboxSender: OutboxSender;
  /** The last error of each receiver that is failing, so that an outage is logged once. */
  readonly #lastErrors = new Map<string, string>();
  /** By id. The outbox sender starts a cycle after each batch of deliveries, which stores these. */
  readonly #unstoredDeliveries = new Map<string, DeliveryEvent>();
  #destinations: readonly Destination[] = [];

  constructor(runtime: Runtime, outboxSender: OutboxSender) {
    this.#runtime = runtime;
    this.#outboxSender = outboxSender;
  }

  async start(): Promise<void> {
    this.#outboxSender.addSender(pingChannel.name, (ping: Ping, closed) =>
      this.#reportOutcome(`the ping URL of job ${formatKey(ping.job)}`, deliverPing(ping, closed), closed),
    );
  }

  configure({ policy, destinations }: NotificationSettings): void {
    this.#runtime.alertPolicy = policy;
    this.#destinations = destinations;
    // A process that has never had rules leaves notifications to those that have.
    if (policy)
      this.#outboxSender.addSender(alertChannel.name, (alert: Alert, closed) => this.#sendAlert(alert, closed));
    for (const destination of destinations) {
      try {
        resolveDestination(destination, new Secrets());
      } catch (error) {
        this.#reportFailure(destination.name, error);
      }
    }
  }

  runCycle(cycle: PollCycle): number | Promise<number> {
    if (this.#unstoredDeliveries.size === 0) return this.#evaluateMonitors(cycle);
    return this.#storeDeliveries().then(() => this.#evaluateMonitors(cycle));
  }

  #evaluateMonitors({ isStarted, now, earliestTimes }: PollCycle): number | Promise<number> {
    const policy = this.#runtime.alertPolicy;
    if (!policy || !isStarted) return Infinity;
    const delayMs = (earliestTimes.monitors ?? Infinity) - now;
    if (delayMs > 0) return delayMs;
    return this.#runtime
      .commit((changeSet, view) => processDueMonitors(changeSet, view, policy))
      .then((hasWrites) => (hasWrites ? 0 : CONTENTION_DELAY_MS));
  }

  async stop(): Promise<void> {
    if (this.#unstoredDeliveries.size > 0) await this.#storeDeliveries();
  }

  async #storeDeliveries(): Promise<void> {
    const deliveries = [...this.#unstoredDeliveries.values()];
    await this.#runtime.commit((changeSet) => recordDeliveries(changeSet, deliveries));
    for (const delivery of deliveries)
      if (this.#unstoredDeliveries.get(delivery.id) === delivery) this.#unstoredDeliveries.delete(delivery.id);
  }

  #recordDelivery(alert: Alert, error?: string): void {
    const { destination, event, monitor: subject } = alert;
    const id = `${alert.id} ${destination}`;
    this.#unstoredDeliveries.set(id, {
      id,
      at: this.#runtime.settings.clock.now(),
      destination,
      event,
      subject,
      error,
    });
  }

  async #sendAlert(alert: Alert, closed: AbortSignal): Promise<void> {
    const destination = this.#destinations.find(({ name }) => name === alert.destination);
    const fields = { event: alert.event, subject: alert.monitor };
    if (!destination) {
      this.#runtime.settings.logger.warn(fields, `Dropped a notification, since notify has no ${alert.destination}`);
      this.#recordDelivery(alert, `Dropped, since notify has no ${alert.destination}.`);
      return;
    }
    const complete = await addLogTail(alert, this.#runtime.settings.store.logs);
    const delivery = deliverNotification(destination, (secrets) => toNotification(complete, secrets), closed);
    delivery.then(
      () => this.#recordDelivery(alert),
      (error) => this.#recordDelivery(alert, getErrorMessage(error)),
    );
    await this.#reportOutcome(destination.name, delivery, closed, fields);
  }

  /** Rejects if the outbox should retry the message. */
  async #reportOutcome(receiver: string, delivery: Promise<void>, closed: AbortSignal, fields = {}): Promise<void> {
    const { logger } = this.#runtime.settings;
    try {
      await delivery;
    } catch (error) {
      if (getRetryOverride(error) === false) {
        logger.error({ ...fields, error: getErrorMessage(error) }, `Gave up on a message to ${receiver}`);
        return;
      }
      if (!closed.aborted) this.#reportFailure(receiver, error);
      throw error;
    }
    if (this.#lastErrors.delete(receiver)) logger.info({}, `Deliveries to ${receiver} have resumed`);
    logger.debug(fields, `Sent a message to ${receiver}`);
  }

  #reportFailure(receiver: string, thrown: unknown): void {
    const error = getErrorMessage(thrown);
    if (this.#lastErrors.get(receiver) === error) return;
    this.#lastErrors.set(receiver, error);
    this.#runtime.settings.logger.warn({ error }, `Cannot deliver to ${receiver}; its messages wait and are retried`);
  }
}
