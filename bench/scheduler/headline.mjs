// The workloads that are compared with other schedulers.
import { setTimeout } from "node:timers/promises";
import { compileCron } from "citrine-scheduler";
import {
  createIdleCronTrigger,
  DAY_MS,
  getPercentile,
  measureMemory,
  measureMs,
  measureRate,
  openScheduler,
  scheduleTriggers,
  waitUntilDrained,
} from "./support.mjs";

const getWholeSecondAfter = (delay) => Math.ceil((Date.now() + delay) / 1000) * 1000;

/** One-shots that are all due at one instant, from then until all are stored as complete. */
async function measureDrain(size = 100_000) {
  const scheduler = await openScheduler();
  await scheduler.start();
  let firesPerSecond;
  for (const count of [size / 10, size]) {
    const at = getWholeSecondAfter(500 + count / 50);
    await scheduleTriggers(scheduler, count, () => ({ job: "job", at }));
    await waitUntilDrained(scheduler);
    firesPerSecond = (count * 1000) / (Date.now() - at);
  }
  await scheduler.close();
  return { firesPerSecond };
}

async function measureAdd(size = 100_000) {
  const scheduler = await openScheduler();
  const at = Date.now() + DAY_MS;
  const measureAddRate = (count, options) =>
    measureRate(count, () => scheduleTriggers(scheduler, count, () => ({ job: "job", at }), options));
  await measureAddRate(2000, { batch: 1, callers: 1 });
  const rates = {
    serialPerSecond: await measureAddRate(size / 5, { batch: 1, callers: 1 }),
    concurrentPerSecond: await measureAddRate(size, { batch: 1, callers: 64 }),
    bulkPerSecond: await measureAddRate(size),
  };
  await scheduler.close();
  return rates;
}

/** Triggers that all fire each second, watched for ten seconds. */
async function measureSteadyLoad(size = 10_000) {
  const startAt = getWholeSecondAfter(1000 + size / 20);
  const from = startAt + 2000;
  const lateness = [];
  const work = ({ scheduledAt }) => {
    const due = scheduledAt.getTime();
    if (due >= from && due < from + 10_000) lateness.push(Date.now() - due);
  };
  const scheduler = await openScheduler({ work });
  await scheduleTriggers(scheduler, size, (n) => ({ name: `t${n}`, job: "job", cron: "* * * * * ?", startAt }));
  await scheduler.start();
  await setTimeout(from + 11_000 - Date.now());
  await scheduler.close();
  return {
    delivered: lateness.length / (size * 10),
    p50Ms: getPercentile(lateness, 0.5),
    p99Ms: getPercentile(lateness, 0.99),
  };
}

/** Cron triggers that are stored by 64 callers, and then wait. */
async function measureIdleTriggers(size = 100_000) {
  const scheduler = await openScheduler();
  const registerMs = await measureMs(() =>
    scheduleTriggers(scheduler, size, createIdleCronTrigger, { batch: 1, callers: 64 }),
  );
  await scheduler.start();
  await scheduler.store.snapshot();
  gc();
  const before = process.cpuUsage();
  const idle = await measureMs(() => setTimeout(15_000));
  const { user, system } = process.cpuUsage(before);
  const metrics = { registerMs, ...measureMemory(), idleCpuPercent: (user + system) / 10 / idle };
  await scheduler.close();
  return metrics;
}

async function measureCronSearch(size = 10_000_000) {
  const expressions = [
    "0 0/5 * * * ?",
    "0 15 10 ? * MON-FRI",
    "0 0 2 * * ?",
    "0 0 12 L * ?",
    "0 30 9 ? * 6#3",
    "*/7 * * * *",
  ];
  const crons = expressions.map((expression) => compileCron(expression, "America/New_York"));
  const from = Date.now();
  const search = () => {
    for (let n = 0; n < size; n++) crons[n % crons.length].next(from + ((n * 7_919_003) % (365 * DAY_MS)));
  };
  return { perSecond: await measureRate(size, search) };
}

export const headlineWorkloads = {
  drain: measureDrain,
  add: measureAdd,
  steady: measureSteadyLoad,
  hold: measureIdleTriggers,
  next: measureCronSearch,
};
