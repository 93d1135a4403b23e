import { CitrineError } from "../common/errors.ts";
import { formatValue } from "../common/validation.ts";
import type { Address, Destination, Message, SubscribeOptions } from "./broker.ts";
import type { OutgoingMessage } from "./driver.ts";

const MAX_BODY_BYTES = 16 * 1024 * 1024;
const MAX_NAME_BYTES = 160;
const MAX_PREFETCH = 32_767;
/** RabbitMQ rejects a time to live above ten years. */
const MAX_TIME_TO_LIVE_MS = 3650 * 86_400_000;
const PROPERTY_NAME_PATTERN = /^(?!__proto__$)[\p{L}_$][\p{L}\p{N}_$.-]{0,79}$/u;

/** Converts `message` to the drivers' format. Throws INVALID_MESSAGE if it is invalid on every broker. */
export function toOutgoingMessage(message: Message, now: number): OutgoingMessage {
  const { destination, to, type, body, expiresAt } = message;
  validateDestination(destination);
  const properties = to ? { ...message.properties, ...toAddressProperties(to) } : { ...message.properties };
  for (const [name, value] of Object.entries(properties)) {
    if (!PROPERTY_NAME_PATTERN.test(name)) {
      throw createInvalidMessageError(
        `${JSON.stringify(name)} is not a valid property name. Use up to 80 letters, digits and _ $ . -`,
      );
    }
    validateEncodableString(`The property "${name}"`, value);
  }
  if (type !== undefined) validateEncodableString("type", type, 255);
  validateEncodableString("body", body, MAX_BODY_BYTES);
  if (expiresAt === undefined) return { destination, to, type, properties, body };
  if (!Number.isFinite(expiresAt))
    throw createInvalidMessageError(
      `expiresAt must be a time in epoch milliseconds; received ${formatValue(expiresAt)}.`,
    );
  const timeToLiveMs = Math.min(Math.max(Math.ceil(expiresAt - now), 1), MAX_TIME_TO_LIVE_MS);
  return { destination, to, type, properties, body, timeToLiveMs };
}

export function validateSubscription({ destination, prefetch, recipient, durableName }: SubscribeOptions): void {
  validateDestination(destination);
  if (!Number.isInteger(prefetch) || prefetch < 1 || prefetch > MAX_PREFETCH) {
    throw createInvalidMessageError(
      `prefetch must be an integer from 1 to ${MAX_PREFETCH}; received ${formatValue(prefetch)}.`,
    );
  }
  if (recipient) validateHosts([recipient.host]);
  if (durableName === undefined) return;
  validateEncodableString("durableName", durableName, 1000);
  if (durableName === "") throw createInvalidMessageError("durableName must not be empty.");
  if (destination.kind === "queue") {
    throw createInvalidMessageError(
      `durableName applies only to topics, but "${destination.name}" is a queue. Remove durableName.`,
    );
  }
}

export function validateDestination({ kind, name }: Destination): void {
  validateEncodableString(`The ${kind} name`, name, MAX_NAME_BYTES);
  // ActiveMQ parses these characters as lists, wildcards and options, and trims whitespace.
  if (/^$|^\s|\s$|[,*>?\p{Cc}]/u.test(name)) {
    throw createInvalidMessageError(
      `${JSON.stringify(name)} is not a valid ${kind} name. Use a name without , * > ? or surrounding whitespace.`,
    );
  }
}

function toAddressProperties({ application, hosts }: Address): Record<string, string> {
  validateHosts(hosts);
  const targets = `|${hosts.join("||")}|`;
  // A JMS selector cannot refer to a hyphenated property, so the value is also sent as targetHosts.
  return { application, "target-hosts": targets, targetHosts: targets };
}

function validateHosts(hosts: readonly string[]): void {
  if (hosts.length === 0) throw createInvalidMessageError("to.hosts must contain at least one host.");
  const invalidHost = hosts.find((host) => host === "" || host.includes("|"));
  if (invalidHost !== undefined)
    throw createInvalidMessageError(
      `${JSON.stringify(invalidHost)} is not a valid host name. Use a non-empty name without "|".`,
    );
}

function validateEncodableString(fieldName: string, text: unknown, maxBytes = Number.POSITIVE_INFINITY): void {
  if (typeof text !== "string")
    throw createInvalidMessageError(`${fieldName} must be a string; received ${typeof text}.`);
  if (!text.isWellFormed())
    throw createInvalidMessageError(`${fieldName} contains a lone surrogate, which UTF-8 cannot encode.`);
  if (Buffer.byteLength(text) > maxBytes)
    throw createInvalidMessageError(
      `${fieldName} has ${Buffer.byteLength(text)} bytes, which exceeds the limit of ${maxBytes}. Shorten it.`,
    );
}

export function createInvalidMessageError(message: string): CitrineError {
  return new CitrineError("INVALID_MESSAGE", message);
}
