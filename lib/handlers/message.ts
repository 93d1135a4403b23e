import { z } from "zod";
import { type Broker, type Message, toJsonBody } from "../brokers/broker.ts";
import { sendOrPostpone } from "../brokers/send-or-postpone.ts";
import { toOutgoingMessage } from "../brokers/validation.ts";
import { getErrorMessage } from "../common/errors.ts";
import type { Handler } from "../model/fire.ts";
import { type Clock, systemClock } from "../time/clock/clock.ts";
import { parseDuration } from "../time/zone/duration.ts";
import { parseOptions } from "./options.ts";

const messageFields = z.strictObject({
  queue: z.string().optional().describe("The queue to send to."),
  topic: z.string().optional().describe("The topic to send to."),
  text: z.string().optional().describe("The body, sent unchanged."),
  json: z.json().optional().describe("The body, serialized as JSON."),
  type: z.string().optional().describe("The message's type: JMSType in Java."),
  properties: z
    .record(z.string(), z.union([z.string(), z.number(), z.boolean()]))
    .optional()
    .describe("The message's properties, all sent as strings."),
  expiresAfter: z
    .union([z.string(), z.number()])
    .optional()
    .describe("How long after its scheduled time the message expires. By default it never does."),
});

/** The `options` of a job that sends a broker message. */
export type MessageOptions = z.infer<typeof messageFields>;

export const messageOptions = messageFields.superRefine((options, context) => {
  const reportIssue = (message: string, ...path: string[]): void => context.addIssue({ code: "custom", message, path });
  if ((options.queue === undefined) === (options.topic === undefined))
    return reportIssue("needs either queue or topic");
  if ((options.text === undefined) === (options.json === undefined)) return reportIssue("needs either text or json");
  try {
    const message = buildMessage(options, "", 0);
    if (message.expiresAt === 0) reportIssue("must be greater than zero", "expiresAfter");
    toOutgoingMessage(message, 0);
  } catch (error) {
    reportIssue(getErrorMessage(error).replace(/\.$/, ""));
  }
});

/** Returns a handler that sends the message in `fire.options`. `clock` must be the scheduler's clock. */
export function messageHandler(broker: Broker, clock: Clock = systemClock): Handler {
  return async (fire) => {
    const message = buildMessage(parseOptions(messageOptions, fire.options), fire.id, fire.scheduledAt.getTime());
    await sendOrPostpone(broker, fire, message, clock);
  };
}

/** Throws the error that every attempt of a job with `options` would throw on `broker`, if any. */
export function checkMessageJob(broker: Broker, options: unknown): void {
  broker.check(buildMessage(parseOptions(messageOptions, options), "", 0));
}

function buildMessage(options: MessageOptions, fireId: string, scheduledAt: number): Message {
  const { queue, topic = "", text, json, type, properties = {}, expiresAfter } = options;
  return {
    destination: queue === undefined ? { kind: "topic", name: topic } : { kind: "queue", name: queue },
    type,
    properties: {
      ...Object.fromEntries(Object.entries(properties).map(([name, value]) => [name, String(value)])),
      citrineFireId: encodeURI(fireId),
    },
    body: text ?? toJsonBody(json),
    expiresAt: expiresAfter === undefined ? undefined : scheduledAt + parseDuration(expiresAfter, ["expiresAfter"]),
  };
}
