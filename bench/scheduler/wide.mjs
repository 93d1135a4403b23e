// Other usage patterns, at the default concurrency. Try them with --size 100 and --size 1000000 too.
import { setTimeout } from "node:timers/promises";
import { ManualClock } from "citrine-scheduler";
import {
  createIdleCronTrigger,
  DAY_MS,
  getPercentile,
  measureDrainRate,
  measureMemory,
  measureMs,
  measureRate,
  measureStall,
  openScheduler,
  scheduleTriggers,
} from "./support.mjs";

const DEFAULT_SIZE = 100_000;

async function addAndDrain(size, createTrigger, { attempts = 1, ...options } = {}) {
  const scheduler = await openScheduler({ misfireThreshold: "1h", ...options });
  await scheduler.setCalendar("holidays", {
    type: "holiday",
    exclude: ["2020-01-01"],
    base: { type: "annual", exclude: ["02-29"] },
  });
  const at = Date.now();
  const addsPerSecond = await measureRate(size, () =>
    scheduleTriggers(scheduler, size, (n) => ({ at, ...createTrigger(n) })),
  );
  const firesPerSecond = await measureDrainRate(scheduler, size * attempts);
  await scheduler.close();
  return { addsPerSecond, firesPerSecond };
}

const createPlainTrigger = () => ({ job: "job" });

const measureDefaults = (size = DEFAULT_SIZE) => addAndDrain(size, createPlainTrigger);

const measureNamed1kb = (size = DEFAULT_SIZE) =>
  addAndDrain(size, (n) => ({ name: `order-${n}`, job: "job", data: { order: n, text: String(n).padEnd(1000, "x") } }));

const measureShorthand = (size = DEFAULT_SIZE) => addAndDrain(size, () => ({ handler: "work" }));

const measureCalendar = (size = DEFAULT_SIZE) => addAndDrain(size, () => ({ job: "job", calendar: "holidays" }));

/** One job, so one run at a time. */
const measureExclusiveJob = (size = DEFAULT_SIZE / 10) =>
  addAndDrain(size, createPlainTrigger, { policy: { overlap: "wait" } });

const measureExclusiveTriggers = (size = DEFAULT_SIZE) =>
  addAndDrain(size, () => ({ handler: "work", overlap: "wait" }));

function measureRetries(size = DEFAULT_SIZE) {
  const work = ({ attempt }) => (attempt === 1 ? Promise.reject(new Error("Injected failure")) : undefined);
  return addAndDrain(size, createPlainTrigger, { work, attempts: 2, policy: { retry: { attempts: 2, delay: 0 } } });
}

/** Each sync takes 5 ms longer. */
async function measureSlowDisk(size = DEFAULT_SIZE) {
  // Importing TypeScript adds 40 MB to the process, which would distort the other workloads.
  const { systemDisk } = await import("../../stores/file/io/disk.ts");
  const create = async (path) => {
    const file = await systemDisk.create(path);
    return { ...file, sync: () => setTimeout(5).then(() => file.sync()) };
  };
  return addAndDrain(size, createPlainTrigger, { disk: { ...systemDisk, create } });
}

/** From the start until each trigger has had its one catch-up run. */
async function measureMissedWeek(size = DEFAULT_SIZE) {
  const clock = new ManualClock();
  const scheduler = await openScheduler({ clock });
  await scheduleTriggers(scheduler, size, (n) => ({
    name: `t${n}`,
    job: "job",
    cron: `${n % 60} ${n % 7}/${1 + (n % 13)} * * * ?`,
  }));
  clock.set(clock.now() + 7 * DAY_MS);
  const triggersPerSecond = await measureRate(size, () => scheduler.start().then(() => clock.advance(0)));
  await scheduler.close();
  return { triggersPerSecond };
}

/** One trigger that runs every occurrence that it missed. */
async function measureCatchUp(size = DEFAULT_SIZE / 10) {
  const scheduler = await openScheduler();
  await scheduler.schedule({
    job: "job",
    every: "1s",
    repeat: size - 1,
    startAt: Date.now() - size * 1000,
    misfire: "ignore",
  });
  const firesPerSecond = await measureDrainRate(scheduler, size);
  await scheduler.close();
  return { firesPerSecond };
}

/** The lateness of one frequent trigger among idle ones: without load, and while a snapshot is written. */
async function measureLateness(size = DEFAULT_SIZE) {
  const lateness = [];
  const scheduler = await openScheduler({ work: ({ scheduledAt }) => lateness.push(Date.now() - scheduledAt) });
  await scheduleTriggers(scheduler, size, createIdleCronTrigger);
  await scheduler.store.snapshot();
  await scheduler.start();
  await scheduler.schedule({ job: "job", every: 20 });
  await setTimeout(10_000);
  const p99Ms = getPercentile(lateness, 0.99);
  lateness.length = 0;
  const snapshotMs = await measureMs(() => scheduler.store.snapshot());
  const metrics = { p99Ms, snapshotMs, worstInSnapshotMs: Math.max(0, ...lateness), ...measureMemory() };
  await scheduler.close();
  return metrics;
}

/** Calls that touch a whole large schedule. */
async function measureBulkCalls(size = DEFAULT_SIZE) {
  const scheduler = await openScheduler();
  const triggers = Array.from({ length: size }, (_, n) => createIdleCronTrigger(n));
  await scheduler.apply({ triggers });
  await scheduler.start();
  for (const { name } of triggers.slice(0, 100)) await scheduler.fireNow(name);
  await scheduler.store.snapshot();
  triggers[0] = { ...triggers[0], cron: "0 0 0 1 1 ?" };
  const metrics = {
    ...(await measureStall("apply", () => scheduler.apply({ triggers }))),
    ...(await measureStall("pauseGroup", () =>
      scheduler.pauseGroup("DEFAULT").then(() => scheduler.resumeGroup("DEFAULT")),
    )),
    ...(await measureStall("list", () => scheduler.listTriggers())),
    ...(await measureStall("search", () => scheduler.listTriggers({ search: "T99" }))),
    ...(await measureStall("history", () => scheduler.history({ outcomes: ["failed"] }))),
    ...(await measureStall("explain", () => scheduler.explain("t1"))),
  };
  await scheduler.close();
  return metrics;
}

export const wideWorkloads = {
  defaults: measureDefaults,
  named1kb: measureNamed1kb,
  shorthand: measureShorthand,
  calendar: measureCalendar,
  retries: measureRetries,
  slowDisk: measureSlowDisk,
  missedWeek: measureMissedWeek,
  catchUp: measureCatchUp,
  exclusiveJob: measureExclusiveJob,
  exclusiveTriggers: measureExclusiveTriggers,
  lateness: measureLateness,
  bulkCalls: measureBulkCalls,
};
