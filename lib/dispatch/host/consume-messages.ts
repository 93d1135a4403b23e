// Passes the messages of a queue or topic to an agent of type JMS, one at a time.
import { addAbortListener } from "node:events";
import type { Broker, Delivery, SubscribeOptions } from "../../brokers/broker.ts";
import { computeBackoffDelay } from "../../common/backoff.ts";
import { type Clock, sleep } from "../../time/clock/clock.ts";
import type { AttemptResult } from "./attempt.ts";
import type { AgentMessage } from "./context.ts";

const MAX_DELIVERY_ATTEMPTS = 3;
const RETRY_BACKOFF = { initialDelayMs: 500, maxDelayMs: 2000, factor: 4 };

export interface ConsumeOptions {
  readonly broker: Broker;
  readonly clock: Clock;
  readonly signal: AbortSignal;
  /** Stops consuming after this long without a message. If undefined, only `signal` stops it. */
  readonly idleTimeoutMs?: number | undefined;
  handleMessage(message: AgentMessage): Promise<AttemptResult>;
  /** Called when a message has failed every attempt and moves to the dead-letter queue. */
  onDeadLetter(result: AttemptResult): void;
}

export async function consumeMessages(source: SubscribeOptions, options: ConsumeOptions): Promise<void> {
  const { broker, clock, signal, idleTimeoutMs } = options;
  const stopRequest = Promise.withResolvers<void>();
  let cancelIdleTimer: (() => void) | undefined;
  let lastTask: Promise<void> | undefined;
  let isStopping = false;
  const restartIdleTimer = (): void => {
    if (idleTimeoutMs === undefined || lastTask || isStopping) return;
    cancelIdleTimer?.();
    const { state } = broker;
    // Receiving nothing during an outage does not show that the queue is empty.
    cancelIdleTimer = clock.setTimer(idleTimeoutMs, () =>
      state.connected && broker.state === state ? stopRequest.resolve() : restartIdleTimer(),
    );
  };
  const subscription = await broker.subscribe(source, async (delivery) => {
    cancelIdleTimer?.();
    // After a reconnection, a message can arrive while the previous one is still being processed.
    const task = Promise.resolve(lastTask).then(() => processDelivery(delivery, options));
    lastTask = task;
    await task;
    if (lastTask === task) lastTask = undefined;
    restartIdleTimer();
  });
  restartIdleTimer();
  using _abortListener = addAbortListener(signal, () => stopRequest.resolve());
  await stopRequest.promise;
  isStopping = true;
  cancelIdleTimer?.();
  subscription.pause();
  await lastTask;
  await subscription.close();
}

/** If `signal` aborts, the message stays unacknowledged, so the broker redelivers it. */
async function processDelivery(delivery: Delivery, options: ConsumeOptions): Promise<void> {
  const { clock, signal, handleMessage, onDeadLetter } = options;
  const { type, properties, body } = delivery;
  for (let attempt = 1; !signal.aborted; attempt++) {
    const result = await handleMessage({ type, properties, body, redelivered: delivery.redelivered || attempt > 1 });
    if (result.outcome === "succeeded") return delivery.ack();
    if (signal.aborted) return;
    if (attempt === MAX_DELIVERY_ATTEMPTS) {
      onDeadLetter({ ...result, error: `A message was dead-lettered after ${attempt} attempts: ${result.error}` });
      return delivery.setAside(result.error ?? result.outcome);
    }
    await sleep(clock, computeBackoffDelay(attempt, RETRY_BACKOFF), signal).catch(() => {});
  }
}
