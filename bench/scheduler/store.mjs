// Opening, closing and changing a file store.
import { execFileSync } from "node:child_process";
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { setTimeout } from "node:timers/promises";
import {
  createIdleCronTrigger,
  createTempDirectory,
  DAY_MS,
  measureDrainRate,
  measureMemory,
  measureMs,
  openScheduler,
  scheduleTriggers,
  waitUntilDrained,
} from "./support.mjs";

const DEFAULT_SIZE = 100_000;
const TICK_INTERVAL_MS = 10;

const getPeakMb = () => process.resourceUsage().maxRSS / 1024;

/** Opens and starts the store in a new process. */
function measureOpenInChildProcess(directory) {
  const program = `
    import { measureMemory, measureMs, openScheduler } from ${JSON.stringify(import.meta.resolve("./support.mjs"))};
    let scheduler;
    const openMs = await measureMs(async () => (scheduler = await openScheduler({ directory: process.argv[1] })).start());
    console.log(JSON.stringify({ openMs, sinceProcessStartMs: performance.now(), ...measureMemory(), peakMb: process.resourceUsage().maxRSS / 1024 }));
    process.exit();`;
  return JSON.parse(execFileSync(process.execPath, ["--expose-gc", "--input-type=module", "-e", program, directory]));
}

async function measureReopen(size = DEFAULT_SIZE) {
  const directory = createTempDirectory();
  const scheduler = await openScheduler({ directory });
  await scheduleTriggers(scheduler, size, createIdleCronTrigger);
  return { closeMs: await measureMs(() => scheduler.close()), ...measureOpenInChildProcess(directory) };
}

/** Closes and reopens a store whose one-shots have all just run. */
async function measureReopenAfterDrain(size = 40_000) {
  const directory = createTempDirectory();
  const scheduler = await openScheduler({ directory, misfireThreshold: "1h" });
  const at = Date.now();
  await scheduleTriggers(scheduler, size, () => ({ job: "job", at }));
  await measureDrainRate(scheduler, size);
  return { closeMs: await measureMs(() => scheduler.close()), ...measureOpenInChildProcess(directory) };
}

/** The peak memory of adding one-shots that are due tomorrow, and writing a snapshot of them. */
async function measurePendingOneShots(size = DEFAULT_SIZE, spacingMs = 0) {
  const scheduler = await openScheduler();
  await scheduler.start();
  const at = Date.now() + DAY_MS;
  const addMs = await measureMs(() =>
    scheduleTriggers(scheduler, size, (n) => ({ job: "job", at: at + n * spacingMs })),
  );
  const addPeakMb = getPeakMb();
  const memory = measureMemory();
  return { addMs, addPeakMb, ...memory, closeMs: await measureMs(() => scheduler.close()), peakMb: getPeakMb() };
}

/** Counts the syncs to open a small store, run one trigger and close it: in a new directory, and then in the same one. */
async function countSyncs() {
  let syncCount = 0;
  await using handle = await fs.promises.open(import.meta.filename);
  const fileHandle = Object.getPrototypeOf(handle);
  for (const [target, name] of [
    [fs, "fsyncSync"],
    [fs, "fdatasyncSync"],
    [fileHandle, "sync"],
    [fileHandle, "datasync"],
  ]) {
    const sync = target[name];
    target[name] = function (...args) {
      syncCount++;
      return sync.apply(this, args);
    };
  }
  syncBuiltinESMExports();
  const directory = createTempDirectory();
  const counts = {};
  for (const name of ["newStore", "existingStore"]) {
    syncCount = 0;
    const scheduler = await openScheduler({ directory });
    await scheduler.schedule({ job: "job", at: Date.now() });
    await scheduler.start();
    await waitUntilDrained(scheduler);
    await scheduler.close();
    counts[name] = syncCount;
  }
  return counts;
}

/** The longest gap between two runs of a frequent trigger, during each `apply` of `size` jobs with a trigger each. */
const createApplyWorkload =
  (apply) =>
  async (size = DEFAULT_SIZE) => {
    let lastRunAt;
    let maxGapMs = 0;
    const work = () => {
      const now = performance.now();
      maxGapMs = Math.max(maxGapMs, now - (lastRunAt ?? now));
      lastRunAt = now;
    };
    const scheduler = await openScheduler({ work });
    const jobs = Array.from({ length: size }, (_, n) => ({ name: `j${n}`, handler: "work", options: { n } }));
    const triggers = jobs.map(({ name }, n) => ({ ...createIdleCronTrigger(n), job: name }));
    await scheduler.schedule({ name: "tick", job: "job", every: TICK_INTERVAL_MS });
    await scheduler.start();
    const metrics = {};
    for (const name of ["new", "unchanged", "oneChange"]) {
      if (name === "oneChange") triggers[0] = { ...triggers[0], cron: "0 0 0 1 1 ?" };
      await setTimeout(200);
      maxGapMs = 0;
      metrics[`${name}Ms`] = await measureMs(() => apply(scheduler, { jobs, triggers }));
      await setTimeout(10 * TICK_INTERVAL_MS);
      metrics[`${name}StallMs`] = maxGapMs - TICK_INTERVAL_MS;
    }
    await scheduler.close();
    return metrics;
  };

export const storeWorkloads = {
  reopen: measureReopen,
  reopenAfterDrain: measureReopenAfterDrain,
  pending: measurePendingOneShots,
  pendingDistinct: (size) => measurePendingOneShots(size, 1),
  syncs: countSyncs,
  apply: createApplyWorkload((scheduler, definitions) => scheduler.apply(definitions)),
  // As `citrine run` applies its config.
  applyInTransaction: createApplyWorkload((scheduler, definitions) =>
    scheduler.transaction((tx) => tx.apply(definitions)),
  ),
};
