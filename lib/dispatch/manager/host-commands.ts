// A command is stored in the outbox by the transition that decides on it, and sent to the broker after the commit.
import type { Broker, Message } from "../../brokers/broker.ts";
import { isBrokerUnavailable } from "../../brokers/driver.ts";
import { getErrorMessage } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import { type ChangeSet, OutboxChannel } from "../../extension.ts";

export const hostCommandChannel = new OutboxChannel<Message>("host-commands");

/** Returns the outbox id. `sendCount` distinguishes repeated commands with one `executionId`. */
export function enqueueHostCommand(
  changeSet: ChangeSet,
  message: Message,
  executionId: string,
  sendCount: number,
): string {
  const id = `${executionId}.${sendCount}`;
  hostCommandChannel.add(changeSet, id, message, { expiresAt: message.expiresAt });
  return id;
}

/** Rejects, so that the outbox retries, only if the broker is unavailable. */
export async function sendHostCommand(broker: Broker, logger: Logger, message: Message): Promise<void> {
  try {
    await broker.send(message);
  } catch (error) {
    if (isBrokerUnavailable(error)) throw error;
    const fields = { type: message.type, hosts: message.to?.hosts, reason: getErrorMessage(error) };
    logger.error(fields, "The broker rejected a host command");
  }
}
