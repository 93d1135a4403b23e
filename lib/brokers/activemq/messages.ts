// Maps messages and subscriptions to ActiveMQ's STOMP headers.

import { encodeModifiedUtf8 } from "../../common/modified-utf8.ts";
import { DEAD_LETTERS, type Destination, type SubscribeOptions } from "../broker.ts";
import { createUnsupportedError, type OutgoingMessage } from "../driver.ts";
import { encodeHeaderLine, type Frame, type Headers } from "./frames.ts";

/** ActiveMQ closes the connection when a frame exceeds these limits. */
const MAX_HEADER_LINE_BYTES = 10 * 1024;
const MAX_PROPERTY_COUNT = 900;
const RESERVED_HEADER_PATTERN = new RegExp(
  "^(ack|amq-msg-type|browser|content-length|destination|expires|message-id|original-destination|persistent|priority" +
    "|receipt|redelivered|subscription|timestamp|transaction|transformation|type|JMS(?!XGroupID$).*)$",
);

export interface SendFrame {
  readonly headers: Headers & { readonly destination: string };
  readonly body: Buffer;
}

export function toDestinationPath({ kind, name }: Destination): string {
  return `/${kind}/${name}`;
}

export function validateMessage({ destination, type, properties }: OutgoingMessage): void {
  validateHeader("The destination name", "destination", destination.name);
  validateHeader("type", "type", type ?? "");
  const entries = Object.entries(properties);
  if (entries.length > MAX_PROPERTY_COUNT)
    throw createUnsupportedError(
      `ActiveMQ accepts at most ${MAX_PROPERTY_COUNT} properties; received ${entries.length}.`,
    );
  for (const [name, value] of entries) {
    if (RESERVED_HEADER_PATTERN.test(name))
      throw createUnsupportedError(`ActiveMQ reserves the property name "${name}". Rename it.`);
    validateHeader(`The property "${name}"`, name, value);
  }
}

export function validateSubscription(options: SubscribeOptions): void {
  validateHeader("The destination name", "destination", options.destination.name);
  validateHeader("The selector, application or host name", "selector", buildSelector(options) ?? "");
  validateHeader("durableName", "client-id", options.durableName ?? "");
  const hyphenatedName = options.selector
    ?.replace(/'[^']*'/g, "")
    .match(/(?<![\p{L}\p{N}_$])[\p{L}_$][\p{L}\p{N}_$]*-[\p{L}_$][\w$-]*/u);
  if (hyphenatedName) {
    const problem = `ActiveMQ parses ${hyphenatedName[0]} in selector as a subtraction, so it would never match that property`;
    throw createUnsupportedError(`${problem}. Rename the property or, to subtract, put spaces around the minus.`);
  }
}

function validateHeader(fieldName: string, name: string, value: string): void {
  const problem = findHeaderProblem(name, value);
  if (problem) throw createUnsupportedError(`${fieldName} ${problem}.`);
}

function findHeaderProblem(name: string, value: string): string | undefined {
  if (/[\0\ud800-\udfff]/.test(name + value)) {
    return "contains an emoji or NUL, which ActiveMQ corrupts in headers. Remove it, or move it to the body";
  }
  // Each UTF-16 code unit encodes to at most three bytes, so a short value needs no exact count.
  const isTooLong =
    value.length > MAX_HEADER_LINE_BYTES / 4 &&
    Buffer.byteLength(encodeHeaderLine(name, value)) > MAX_HEADER_LINE_BYTES;
  return isTooLong ? "exceeds ActiveMQ's header limit of 10 KiB. Shorten it" : undefined;
}

/** Omits `content-length`, so that Java consumers receive a TextMessage. */
export function toSendFrame(
  { destination, to, type, properties, body, timeToLiveMs }: OutgoingMessage,
  queuePerPool: boolean,
): SendFrame {
  const pool = queuePerPool && destination.kind === "queue" ? to?.pool : undefined;
  const suffix = pool ? `.${encodeURIComponent(pool.toWellFormed()).replaceAll("*", "%2A")}` : "";
  const expires = timeToLiveMs === undefined ? undefined : String(Date.now() + timeToLiveMs);
  return {
    headers: { destination: toDestinationPath(destination) + suffix, persistent: "true", type, expires, ...properties },
    body: encodeModifiedUtf8(body),
  };
}

export function getProperties({ headers }: Frame): Record<string, string> {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !RESERVED_HEADER_PATTERN.test(name)));
}

export function toDeadLetter(frame: Frame, extraProperties: Readonly<Record<string, string>>): SendFrame {
  // Java producers can set headers that are invalid in a STOMP SEND frame.
  const validHeaders = Object.entries({
    ...extraProperties,
    type: frame.headers.type,
    ...getProperties(frame),
    ...extraProperties,
  })
    .filter(([name, value]) => value !== undefined && !findHeaderProblem(name, value))
    .slice(0, MAX_PROPERTY_COUNT);
  const length = frame.headers["content-length"] && String(frame.body.length);
  const deadLetterHeaders = {
    destination: toDestinationPath(DEAD_LETTERS),
    persistent: "true",
    "content-length": length,
  };
  return { headers: { ...deadLetterHeaders, ...Object.fromEntries(validHeaders) }, body: frame.body };
}

export function toSubscribeHeaders(options: SubscribeOptions, queuePerPool: boolean): Headers {
  const { destination, recipient, prefetch, durableName } = options;
  // The wildcard also matches the queue without a pool suffix.
  const poolWildcard = queuePerPool && destination.kind === "queue" && recipient ? ".>" : "";
  return {
    destination: toDestinationPath(destination) + poolWildcard,
    ack: "client-individual",
    selector: buildSelector(options),
    "activemq.prefetchSize": String(prefetch),
    "activemq.subscriptionName": durableName,
  };
}

function buildSelector({ recipient, selector }: SubscribeOptions): string | undefined {
  if (!recipient) return selector;
  const pattern = `%|${recipient.host.replace(/[!%_]/g, "!$&")}|%`;
  const recipientSelector = `application = ${quoteString(recipient.application)} AND targetHosts LIKE ${quoteString(pattern)} ESCAPE '!'`;
  return selector ? `${recipientSelector} AND (${selector})` : recipientSelector;
}

function quoteString(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}
