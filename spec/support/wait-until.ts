import { setTimeout } from "node:timers/promises";

/** Polls until `check` returns a truthy value. For specs with real processes; the others advance a manual clock. */
export async function waitUntil<T>(description: string, check: () => T | Promise<T>, timeoutMs = 45_000) {
  const deadline = Date.now() + timeoutMs;
  for (;;) {
    const value = await check();
    if (value) return value;
    if (Date.now() > deadline) throw new Error(`Timed out after ${timeoutMs} ms waiting for ${description}`);
    await setTimeout(20);
  }
}
