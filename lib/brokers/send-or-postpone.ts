import type { Fire } from "../model/fire.ts";
import type { Clock } from "../time/clock/clock.ts";
import type { Broker, Message } from "./broker.ts";
import { isBrokerUnavailable } from "./driver.ts";

const MIN_RETRY_DELAY_MS = 1000;
const MAX_RETRY_DELAY_MS = 10_000;

/**
 * Sends `message`, using the stored fire as the outbox record. Resolves to true when the broker has confirmed it. On
 * false the handler should return: the fire is either postponed, which frees its slot, or skipped as expired. Rejects
 * if the broker rejects the message.
 *
 * Derive `message` from `fire.id` and `fire.scheduledAt` only, so that every attempt sends the same message.
 */
export async function sendOrPostpone(broker: Broker, fire: Fire, message: Message, clock: Clock): Promise<boolean> {
  const { expiresAt = Number.POSITIVE_INFINITY } = message;
  if (clock.now() >= expiresAt) {
    const outage = broker.state.connected ? "" : ` The broker is down: ${broker.state.reason}`;
    const expiryTime = new Date(expiresAt).toISOString();
    fire.skip(
      "expired",
      `The message expired at ${expiryTime}, before the broker ${broker.name} confirmed it.${outage}`,
    );
    return false;
  }
  try {
    await broker.send(message);
    return true;
  } catch (error) {
    if (!isBrokerUnavailable(error)) throw error;
    const now = clock.now();
    // Each postponement is a store write, so the delay grows with the fire's age.
    const delayMs = Math.min(Math.max((now - fire.scheduledAt.getTime()) / 4, MIN_RETRY_DELAY_MS), MAX_RETRY_DELAY_MS);
    // Shorten the delay near `expiresAt`, so that the send is still retried before the message expires.
    const remainingMs = expiresAt - now;
    const maxDelayMs = remainingMs > MIN_RETRY_DELAY_MS ? remainingMs / 2 : remainingMs;
    fire.postpone(Math.max(Math.ceil(Math.min(delayMs, maxDelayMs)), 1), error.message);
    return false;
  }
}
