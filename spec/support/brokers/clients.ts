import { expect } from "chai";
import type { Broker, Delivery, Destination, SubscribeOptions } from "../../../lib/brokers/broker.ts";
import { createUniqueName } from "../brokers.ts";
import { captureRejection } from "../test-context.ts";
import { waitUntil } from "../wait-until.ts";

export const createQueue = (): Destination => ({ kind: "queue", name: createUniqueName() });
export const createTopic = (): Destination => ({ kind: "topic", name: createUniqueName() });
export const createSequence = (count: number) => Array.from({ length: count }, (_, index) => String(index));

/** Call in a suite. Returns a function that registers a resource to be closed after each spec, in reverse order. */
export function closeAfterEach() {
  const resources: { close(): Promise<void> }[] = [];
  afterEach(async () => {
    for (const resource of resources.splice(0).reverse()) await resource.close();
  });
  return async <T extends { close(): Promise<void> }>(opening: Promise<T>) => {
    resources.push(await opening);
    return opening;
  };
}

/** Subscribes and collects the deliveries. Acknowledges each immediately unless `manualAck` is set. */
export async function collectMessages(
  broker: Broker,
  destination: Destination,
  { manualAck = false, ...options }: Partial<SubscribeOptions> & { manualAck?: boolean } = {},
) {
  const deliveries: Delivery[] = [];
  const subscription = await broker.subscribe({ destination, prefetch: 100, ...options }, (delivery) => {
    deliveries.push(delivery);
    if (!manualAck) delivery.ack();
  });
  const getBodies = () => deliveries.map(({ body }) => body);
  return {
    subscription,
    deliveries,
    getBodies,
    /** Waits for `count` deliveries in total, and returns all bodies so far. */
    async waitForMessages(count: number) {
      await waitUntil(`${count} messages in ${destination.name}`, () => deliveries.length >= count);
      return getBodies();
    },
  };
}

export async function expectRejection(promise: Promise<unknown>, code: string) {
  const error = await captureRejection(promise);
  expect(error.code, error.message).to.equal(code);
  return error;
}

export function createRecordingLogger() {
  const lines: string[] = [];
  const createLogMethod = (level: string) => (fields: object, message: string) =>
    void lines.push(`${level} ${message} ${JSON.stringify(fields)}`);
  return {
    lines,
    logger: {
      debug: createLogMethod("debug"),
      info: createLogMethod("info"),
      warn: createLogMethod("warn"),
      error: createLogMethod("error"),
    },
  };
}
