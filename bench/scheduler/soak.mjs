import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { createTempDirectory, measureMemory, openScheduler, scheduleTriggers } from "./support.mjs";

function measureDiskMb(directory) {
  const sizes = readdirSync(directory, { recursive: true }).map(
    (name) => statSync(join(directory, name), { throwIfNoEntry: false })?.size ?? 0,
  );
  return sizes.reduce((sum, size) => sum + size, 0) / 2 ** 20;
}

/**
 * `minutes` of churn beside 500 triggers that fire each second. Each second 100 named and 100 unnamed one-shots are
 * added, and half of the named ones are cancelled. One run in 50 fails and is retried. Removed triggers are kept for two
 * minutes, so that an hour shows what a week's retention does over months. It prints a sample each minute.
 */
export async function runSoakTest(minutes = 60) {
  const directory = createTempDirectory();
  let runs = 0;
  const work = () => (++runs % 50 === 0 ? Promise.reject(new Error("Injected failure")) : undefined);
  const scheduler = await openScheduler({ directory, work, keepRemoved: "2m", policy: { retry: 1 } });
  await scheduleTriggers(scheduler, 500, (n) => ({ name: `t${n}`, job: "job", every: "1s" }));
  await scheduler.start();
  const startTime = Date.now();
  const samples = [];
  for (let second = 1; second <= minutes * 60; second++) {
    const names = Array.from({ length: 100 }, (_, n) => `order-${second}-${n}`);
    const reminder = { job: "job", at: Date.now() + 5000, data: { second } };
    await scheduler.schedule(names.flatMap((name) => [{ name, ...reminder }, reminder]));
    await scheduler.unschedule(names.slice(50));
    await setTimeout(Math.max(0, startTime + second * 1000 - Date.now()));
    if (second % 60 > 0) continue;
    samples.push({ minute: second / 60, ...measureMemory(), diskMb: measureDiskMb(directory), runs });
    console.error(JSON.stringify(samples.at(-1)));
  }
  await scheduler.close();
  const getPeak = (metric, quarter) =>
    Math.max(...samples.slice((minutes * (quarter - 1)) / 4, (minutes * quarter) / 4).map((sample) => sample[metric]));
  const peaks = ["heapMb", "rssMb", "diskMb"].flatMap((metric) =>
    [2, 4].map((quarter) => [`${metric}InQuarter${quarter}`, getPeak(metric, quarter)]),
  );
  return { runs, ...Object.fromEntries(peaks) };
}
