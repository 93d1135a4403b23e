// RabbitMQ has no selectors, so addresses are mapped to routing:
// - A topic is an exchange. A message has one routing key per host, and each host binds its own key.
// - A queue has one physical queue, called a route, per address. A publisher announces the route's name in the
//   directory queue of each of its hosts, and a host consumes every route announced there.
import { hash, randomUUID } from "node:crypto";
import { setTimeout } from "node:timers/promises";
import type { Channel } from "amqplib";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import type { Address, Recipient, SubscribeOptions } from "../broker.ts";
import { createRefusedError } from "../driver.ts";
import { ACCESS_REFUSED, type AmqpConnection, getReplyCode, PRECONDITION_FAILED } from "./connection.ts";

/** RabbitMQ saves the name of a new quorum queue on a timer of 500 ms, after a tick without a further declaration. */
const QUORUM_REGISTRATION_MS = 1200;
/** For all connections, since a subscription may have declared the queue that a publisher then uses. */
let quorumQueueDeclaredAtMs = -Infinity;

function computeDigest(...parts: unknown[]): string {
  return hash("sha256", JSON.stringify(parts)).slice(0, 24);
}

/** A readable name prefix for operators. The digest that follows it makes the name unique. */
function toLabel(text: string): string {
  return text.replace(/[^\w.-]+/g, "_").slice(0, 28);
}

export function getRouteName(queue: string, { application, hosts }: Address): string {
  return `${queue}.for.${toLabel(application)}.${computeDigest(application, [...new Set(hosts)].sort())}`;
}

export function getDirectoryName(queue: string, { application, host }: Recipient): string {
  return `${queue}.routes.${toLabel(host)}.${computeDigest(application, host)}`;
}

export function getDurableQueueName({ destination, durableName = "", recipient }: SubscribeOptions): string {
  const identity = computeDigest(durableName, recipient?.application, recipient?.host);
  return `${destination.name}.durable.${toLabel(durableName)}.${identity}`;
}

export function getRoutingKey({ application, host }: Recipient): string {
  return `${toLabel(host)}.${computeDigest(application, host)}`;
}

/** Whether a queue or exchange is known to exist. */
export type Existence = "confirmed" | "unknown";

/** Returns undefined if the resource does not exist. RabbitMQ 4.2.6 and 4.3.0 deny the check without `configure`. */
async function checkExistence(
  connection: AmqpConnection,
  check: (channel: Channel) => Promise<object>,
): Promise<Existence | undefined> {
  try {
    return (await connection.findResource(check)) && "confirmed";
  } catch (error) {
    if (getReplyCode(error) !== ACCESS_REFUSED) throw error;
    return "unknown";
  }
}

export function createUndeclaredError(connection: AmqpConnection, name: string): CitrineError {
  const reason = `"${name}" does not exist, and this user may not declare it. Declare it, or grant the configure permission.`;
  return createRefusedError(connection.name, reason);
}

/**
 * Declares a queue of the virtual host's default type, so that a cluster with quorum queues replicates it. An existing
 * queue is not redeclared, because a declaration must repeat its arguments.
 */
export async function ensureQueue(connection: AmqpConnection, name: string): Promise<Existence> {
  const existence = await checkExistence(connection, (channel) => channel.checkQueue(name));
  if (existence) return existence;
  if (await tryDeclareQuorumQueue(connection, name)) quorumQueueDeclaredAtMs = performance.now();
  else await connection.withChannel((channel) => channel.assertQueue(name, { durable: true }));
  return "confirmed";
}

/**
 * If the default type is RabbitMQ 4's quorum queue, declares one without its limit of 20 redeliveries, and returns true.
 * AMQP does not reveal the default type, but a classic queue rejects the argument that removes the limit.
 */
export async function tryDeclareQuorumQueue(
  connection: AmqpConnection,
  name: string,
  expires?: number,
): Promise<boolean> {
  if (!connection.mayDefaultToQuorum) return false;
  try {
    const options = { durable: true, expires, arguments: { "x-delivery-limit": -1 } };
    await connection.withChannel((channel) => channel.assertQueue(name, options));
    return true;
  } catch (error) {
    if (getReplyCode(error) !== PRECONDITION_FAILED) throw error;
    // The broker logs each rejection as an error.
    if (getErrorMessage(error).includes("rabbit_classic_queue")) connection.mayDefaultToQuorum = false;
    return false;
  }
}

/**
 * RabbitMQ can confirm a declaration before its commit record is on disk. A crash then loses the new queue with all its
 * confirmed messages. The next declaration flushes that record, so this declares and deletes a temporary queue.
 * Nothing flushes the name of a new quorum queue, so this also waits for that.
 */
export async function syncDeclarations(connection: AmqpConnection, prefix: string): Promise<void> {
  const name = `${prefix}.sync.${randomUUID()}`;
  try {
    await connection.withChannel(async (channel) => {
      await channel.assertQueue(name, { durable: true, expires: 60_000, arguments: { "x-queue-type": "classic" } });
      await channel.deleteQueue(name);
    });
  } catch (error) {
    // A user without the configure permission can only be using queues that already existed.
    if (!(error instanceof CitrineError)) throw error;
  }
  const remainingMs = quorumQueueDeclaredAtMs + QUORUM_REGISTRATION_MS - performance.now();
  if (remainingMs > 0) await setTimeout(remainingMs);
}

/** Another exchange type would ignore addresses, so with `isAddressed` the declaration asserts the topic type. */
export async function ensureExchange(
  connection: AmqpConnection,
  name: string,
  isAddressed: boolean,
): Promise<Existence> {
  const existence = !isAddressed && (await checkExistence(connection, (channel) => channel.checkExchange(name)));
  if (existence) return existence;
  await connection.withChannel((channel) => channel.assertExchange(name, "topic", { durable: true }));
  return "confirmed";
}
