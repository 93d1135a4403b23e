import { setMaxListeners } from "node:events";
import { computeBackoffDelay } from "../common/backoff.ts";
import { getErrorMessage } from "../common/errors.ts";
import type { OutboxRecord } from "../model/records.ts";
import { getRetryOverride } from "../model/retry-errors.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { PollResult } from "../store/store.ts";
import { systemClock } from "../time/clock/clock.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { type DeliveryResult, getChannelName, isPartition, updateOutbox } from "../transitions/outbox.ts";
import type { MaintenanceService, PollCycle } from "../worker/services.ts";

const MAX_IN_FLIGHT = 1000;
const VISIBILITY_TIMEOUT_MS = 10_000;
const RENEWAL_INTERVAL_MS = VISIBILITY_TIMEOUT_MS / 2;
const RETRY_BACKOFF = { initialDelayMs: 1000, maxDelayMs: 10_000 };
/** A partition has one receiver, which may be down for days. */
const PARTITION_RETRY_BACKOFF = { initialDelayMs: 1000, maxDelayMs: 60_000 };
/** The delay when messages are due but another node is claiming them. */
const CONTENTION_DELAY_MS = 20;
const FLUSH_TIMEOUT_MS = 2000;
/** How long the messages of a partition are sent without a commit. A crash repeats those that were sent meanwhile. */
const MAX_BATCH_DURATION_MS = 100;

/** Rejects to have the message retried. `signal` aborts when the scheduler has closed. */
export type SendMessage<Payload> = (payload: Payload, signal: AbortSignal) => Promise<unknown>;

interface Delivery {
  readonly message: OutboxRecord;
  readonly settled: Promise<void>;
  /** Those of `message` and of its successors so far. They are stored together, since `message` locks the partition. */
  readonly results: readonly DeliveryResult[];
}

/** Delivers outbox messages at least once. It uses no slot of `concurrency`, and pauses do not apply to it. */
export class OutboxSender implements MaintenanceService {
  readonly #runtime: Runtime;
  readonly #wake: () => void;
  readonly #senders = new Map<string, SendMessage<never>>();
  /** By message id. */
  readonly #inFlight = new Map<string, Delivery>();
  readonly #results: DeliveryResult[] = [];
  /** The monotonic time before which a claim from each of these partitions would find nothing. */
  readonly #partitionResumeMs = new Map<string, number>();
  readonly #closed = new AbortController();
  #renewAtMs = 0;
  #hasPartitions = false;

  constructor(runtime: Runtime, wake: () => void) {
    this.#runtime = runtime;
    this.#wake = wake;
    setMaxListeners(0, this.#closed.signal);
  }

  addSender(channel: string, send: SendMessage<never>): void {
    this.#senders.set(channel, send);
    this.#wake();
  }

  runCycle(cycle: PollCycle): number | Promise<number> {
    this.#hasPartitions = cycle.nextOutboxDue.size > 0 && cycle.nextOutboxDue.keys().some(isPartition);
    if (cycle.nextOutboxDue.size + this.#results.length === 0) return Infinity;
    const { queues, delayMs } = cycle.isStarted ? this.#findDueQueues(cycle) : { queues: [], delayMs: Infinity };
    const renewalDelayMs = this.#inFlight.size > 0 ? this.#renewAtMs - cycle.answeredAtMs : Infinity;
    if (queues.length + this.#results.length === 0 && renewalDelayMs > 0) return Math.min(delayMs, renewalDelayMs);
    return this.#update(queues).then((hasProgress) => (hasProgress ? 0 : CONTENTION_DELAY_MS));
  }

  /** Sends what the last runs have added to partitions, for a limited time. The rest waits for the next start. */
  async stop(): Promise<void> {
    const { node, settings } = this.#runtime;
    const deadlineMs = systemClock.monotonic() + FLUSH_TIMEOUT_MS;
    const getDeliveries = (): Promise<void>[] =>
      [...this.#inFlight.values()].filter(({ message }) => message.isHead).map(({ settled }) => settled);
    try {
      while (this.#hasPartitions && systemClock.monotonic() < deadlineMs) {
        const { queues } = this.#findDueQueues(await settings.store.poll(node, new Set()));
        if (await this.#update(queues.filter(isPartition))) continue;
        if (this.#results.length > 0) continue;
        const deliveries = getDeliveries();
        if (deliveries.length === 0) break;
        await withTimeout(Promise.race(deliveries), deadlineMs - systemClock.monotonic(), () => {});
      }
    } finally {
      this.#closed.abort(new Error("The scheduler has closed."));
    }
    for (const { message, results } of this.#inFlight.values())
      if (message.isHead) this.#results.push(...(results.length > 0 ? results : [{ message, retryDelayMs: 0 }]));
    this.#inFlight.clear();
    if (this.#results.length > 0) await this.#update([]);
  }

  #findDueQueues({ now, nextOutboxDue }: PollResult): { queues: string[]; delayMs: number } {
    const nowMs = this.#runtime.settings.clock.monotonic();
    const queues: string[] = [];
    const resultQueues = new Set(this.#results.map(({ message }) => message.handler));
    let delayMs = Infinity;
    for (const partition of this.#partitionResumeMs.keys())
      if (!nextOutboxDue.has(partition)) this.#partitionResumeMs.delete(partition);
    for (const [queue, dueAt] of nextOutboxDue) {
      if (this.#inFlight.size + queues.length >= MAX_IN_FLIGHT) break;
      if (!this.#senders.has(getChannelName(queue))) continue;
      // The commit that stores a delivery's result also claims the next message.
      if (resultQueues.has(queue)) this.#partitionResumeMs.delete(queue);
      const queueDelayMs = Math.max(dueAt - now, (this.#partitionResumeMs.get(queue) ?? nowMs) - nowMs);
      if (queueDelayMs > 0) delayMs = Math.min(delayMs, queueDelayMs);
      else queues.push(queue);
    }
    return { queues, delayMs };
  }

  /** Resolves with false if nothing could be stored or claimed. */
  async #update(queues: readonly string[]): Promise<boolean> {
    const { clock } = this.#runtime.settings;
    const results = [...this.#results];
    const isRenewalDue = this.#inFlight.size === 0 || clock.monotonic() >= this.#renewAtMs;
    const renewals = isRenewalDue ? [...this.#inFlight.values()].map(({ message }) => message) : [];
    const limit = MAX_IN_FLIGHT - this.#inFlight.size;
    const update = { results, renewals, queues, limit, visibilityTimeoutMs: VISIBILITY_TIMEOUT_MS };
    const claim = await this.#runtime.commit((changeSet, view) => updateOutbox(changeSet, view, update));
    if (isRenewalDue) this.#renewAtMs = clock.monotonic() + RENEWAL_INTERVAL_MS;
    this.#results.splice(0, results.length);
    for (const { message } of results) this.#partitionResumeMs.delete(message.handler);
    for (const [partition, delayMs] of claim.delays)
      this.#partitionResumeMs.set(partition, clock.monotonic() + delayMs);
    for (const message of claim.messages) this.#startDelivery(message, claim.successors.get(message.handler));
    return claim.hasWrites || results.length + claim.delays.length > 0;
  }

  #startDelivery(message: OutboxRecord, successors: readonly OutboxRecord[] = []): void {
    const { clock } = this.#runtime.settings;
    const activity = clock.beginActivity("run");
    // A replacement waits for the message that it replaces, so that the receiver gets the newer one last.
    const previous = this.#inFlight.get(message.id)?.settled ?? Promise.resolve();
    const results: DeliveryResult[] = [];
    const settled = previous
      .then(() => this.#deliverInOrder([message, ...successors], results))
      .then(() => {
        this.#results.push(...results);
        if (this.#inFlight.get(message.id)?.settled === settled) this.#inFlight.delete(message.id);
        this.#wake();
        activity.end();
      });
    this.#inFlight.set(message.id, { message, settled, results });
    if (message.isHead) this.#partitionResumeMs.set(message.handler, clock.monotonic() + VISIBILITY_TIMEOUT_MS);
  }

  async #deliverInOrder(messages: readonly OutboxRecord[], results: DeliveryResult[]): Promise<void> {
    const deadlineMs = systemClock.monotonic() + MAX_BATCH_DURATION_MS;
    for (const message of messages) {
      const result = await this.#deliver(message);
      results.push(result);
      if (result.retryDelayMs !== undefined || this.#closed.signal.aborted || systemClock.monotonic() >= deadlineMs)
        return;
    }
  }

  async #deliver(message: OutboxRecord): Promise<DeliveryResult> {
    try {
      const send = this.#senders.get(getChannelName(message.handler));
      await send?.(JSON.parse(message.payload) as never, this.#closed.signal);
      return { message };
    } catch (error) {
      const fields = { id: message.id, error: getErrorMessage(error) };
      this.#runtime.settings.logger.debug(fields, "Could not deliver an outbox message");
      const backoff = isPartition(message.handler) ? PARTITION_RETRY_BACKOFF : RETRY_BACKOFF;
      // The attempt of a successor is not counted in the store.
      const backoffMs = computeBackoffDelay(Math.max(1, message.attempt), backoff);
      return { message, retryDelayMs: Math.max(backoffMs, getRetryOverride(error) || 0) };
    }
  }
}
