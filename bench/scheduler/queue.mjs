// The queue and workflows at default settings. Each workload warms up with a tenth of its size.
import { measureMs, measureRate, openScheduler, waitUntilDrained } from "./support.mjs";

const BATCH_SIZE = 1000;

async function enqueueFires(scheduler, count, createFire = () => ({ job: "job" })) {
  const ids = [];
  for (let start = 0; start < count; start += BATCH_SIZE) {
    const fires = Array.from({ length: Math.min(BATCH_SIZE, count - start) }, (_, index) => createFire(start + index));
    ids.push(...(await scheduler.enqueueMany(fires)));
  }
  return ids;
}

async function measureAfterWarmUp(size, options, measure) {
  let figures;
  for (const count of [size / 10, size]) {
    await using scheduler = await openScheduler(options);
    figures = await measure(scheduler, count);
  }
  return figures;
}

async function drain(scheduler) {
  await scheduler.start();
  await waitUntilDrained(scheduler);
}

const createDrainWorkload =
  (options, createFire) =>
  (size = 100_000) =>
    measureAfterWarmUp(size, options, async (scheduler, count) => {
      await enqueueFires(scheduler, count, createFire);
      return { firesPerSecond: await measureRate(count, () => drain(scheduler)) };
    });

/** Drains one job while as many fires of another wait for its rate limit. */
function measureBlockedBacklog(size = 100_000) {
  return measureAfterWarmUp(size, {}, async (scheduler, count) => {
    await scheduler.addJob({ name: "limited", handler: "work", rateLimit: { max: 1, per: "1h" } });
    await enqueueFires(scheduler, count, () => ({ job: "limited" }));
    const ids = await enqueueFires(scheduler, count);
    const firesPerSecond = await measureRate(count, async () => {
      await scheduler.start();
      await scheduler.waitForResult(ids.at(-1));
    });
    return { firesPerSecond };
  });
}

/** Workflows of ten steps, 100 at a time. */
function measureSteps(size = 100_000) {
  const work = async ({ runStep }) => {
    for (let index = 0; index < 10; index++) await runStep(`step ${index}`, () => index);
  };
  return measureAfterWarmUp(size, { work }, async (scheduler, count) => {
    await enqueueFires(scheduler, count / 10);
    return { stepsPerSecond: await measureRate(count, () => drain(scheduler)) };
  });
}

/** From the first enqueue until the last fire has read every part's result. */
function measureFanIn(size = 10_000) {
  const work = ({ dependencies }) => dependencies.reduce((sum, { result }) => sum + result, 1);
  return measureAfterWarmUp(size, { work }, async (scheduler, count) => {
    await scheduler.start();
    const totalMs = await measureMs(async () => {
      const id = await scheduler.transaction(async (transaction) => {
        const dependsOn = await transaction.enqueueMany(Array.from({ length: count }, () => ({ job: "job" })));
        return transaction.enqueue("job", {}, { dependsOn });
      });
      if ((await scheduler.waitForResult(id)) !== count + 1) throw new Error("The fan-in lost a result.");
    });
    return { totalMs };
  });
}

function measureChain(size = 10_000) {
  return measureAfterWarmUp(size, {}, async (scheduler, count) => {
    let dependsOn = [];
    const enqueueMs = await measureMs(async () => {
      for (let index = 0; index < count; index++) dependsOn = [await scheduler.enqueue("job", {}, { dependsOn })];
    });
    return { enqueueMs, drainMs: await measureMs(() => drain(scheduler)) };
  });
}

const kilobyte = "x".repeat(1000);

export const queueWorkloads = {
  plain: createDrainWorkload(),
  payload: createDrainWorkload({}, (n) => ({ job: "job", data: { text: `${n}${kilobyte}` } })),
  keyed: createDrainWorkload({ policy: { concurrency: { max: 2, by: "tenant" } } }, (n) => ({
    job: "job",
    data: { tenant: n % 1000 },
  })),
  backlog: measureBlockedBacklog,
  steps: measureSteps,
  "fan-in": measureFanIn,
  chain: measureChain,
};
