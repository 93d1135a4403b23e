import { mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { setTimeout } from "node:timers/promises";
import { Scheduler } from "citrine-scheduler";
import { FileStore } from "citrine-scheduler/stores";
import { pino } from "pino";

export const DAY_MS = 86_400_000;
export const ZONES = [
  "UTC",
  "Europe/Athens",
  "America/Chicago",
  "Asia/Seoul",
  "Pacific/Auckland",
  "Africa/Cairo",
  "America/Lima",
];

export function createTempDirectory() {
  const directory = mkdtempDisposableSync(join(tmpdir(), "citrine-bench-"));
  process.once("exit", () => directory.remove());
  return directory.path;
}

/** Opens a scheduler with the job `job`, whose handler is `work`. */
export async function openScheduler({
  directory = createTempDirectory(),
  work = () => {},
  disk,
  policy,
  ...options
} = {}) {
  const store = new FileStore(directory, { disk });
  const scheduler = await Scheduler.open({ store, handlers: { work }, logger: pino({ enabled: false }), ...options });
  await scheduler.addJob({ name: "job", handler: "work", ...policy });
  return scheduler;
}

export async function measureMs(action) {
  const startTime = performance.now();
  await action();
  return performance.now() - startTime;
}

export const measureRate = async (count, action) => (count * 1000) / (await measureMs(action));

/** Schedules `count` triggers, `batch` per call, from `callers` concurrent callers. */
export async function scheduleTriggers(scheduler, count, createTrigger, { batch = 1000, callers = 2 } = {}) {
  let createdCount = 0;
  const caller = async () => {
    while (createdCount < count) {
      const triggers = Array.from({ length: Math.min(batch, count - createdCount) }, () =>
        createTrigger(createdCount++),
      );
      await scheduler.schedule(batch === 1 ? triggers[0] : triggers);
    }
  };
  await Promise.all(Array.from({ length: callers }, caller));
}

export async function waitUntilDrained(scheduler) {
  for (;;) {
    const { active, running, pending } = await scheduler.stats();
    if (active + running + pending === 0) return;
    await setTimeout(5);
  }
}

/** Returns fires per second, from `start` until the store shows that everything has completed. */
export function measureDrainRate(scheduler, fires) {
  return measureRate(fires, async () => {
    await scheduler.start();
    await waitUntilDrained(scheduler);
  });
}

/** Returns a cron trigger that is not due for five minutes. The first two million are distinct. */
export function createIdleCronTrigger(n) {
  const minute = (new Date().getUTCMinutes() + 6 + (n % 53)) % 60;
  const cron = `${n % 59} ${minute} ${n % 23} ${1 + (n % 28)} * ?`;
  return { name: `t${n}`, job: "job", cron, timeZone: ZONES[n % ZONES.length] };
}

export const getPercentile = (samples, fraction) =>
  Float64Array.from(samples).sort()[Math.floor(samples.length * fraction)];

export function measureMemory() {
  gc();
  const { rss, heapUsed } = process.memoryUsage();
  return { rssMb: rss / 2 ** 20, heapMb: heapUsed / 2 ** 20 };
}

/** Returns the duration of `action`, and its longest event loop stall. */
export async function measureStall(name, action) {
  const delays = monitorEventLoopDelay({ resolution: 1 });
  delays.enable();
  await setTimeout(5);
  const elapsedMs = await measureMs(action);
  await setTimeout(5);
  return { [`${name}Ms`]: elapsedMs, [`${name}StallMs`]: delays.max / 1e6 };
}
