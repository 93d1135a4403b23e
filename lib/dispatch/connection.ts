import { addAbortListener } from "node:events";
import type { Broker } from "../brokers/broker.ts";

/** Resolves when `broker.state.connected` equals `connected`, or when `signal` aborts. */
export async function waitForConnectionState(broker: Broker, connected: boolean, signal: AbortSignal): Promise<void> {
  if (broker.state.connected === connected || signal.aborted) return;
  const { promise, resolve } = Promise.withResolvers<unknown>();
  using _abortListener = addAbortListener(signal, resolve);
  await promise.finally(broker.watch(resolve));
}
