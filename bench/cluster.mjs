// Measures how fast a cluster drains enqueued fires that are all due, on a temporary PostgreSQL with its default settings, and how
// long the most frequent queries take.
// Usage: npm run build && node bench/cluster.mjs [--nodes 1] [--due 100000] [--future 0] [--concurrency 100]
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Scheduler } from "citrine-scheduler";
import { PostgresStore } from "citrine-scheduler/stores/postgres";

const defaults = { nodes: "1", due: "100000", future: "0", concurrency: "100", url: "" };
const { values } = parseArgs({
  options: Object.fromEntries(
    Object.entries(defaults).map(([name, value]) => [name, { type: "string", default: value }]),
  ),
});
const [nodes, due, future, concurrency] = ["nodes", "due", "future", "concurrency"].map((name) => Number(values[name]));
const BATCH_SIZE = 1000;
const DAY_MS = 86_400_000;

async function runNode(url) {
  const scheduler = await Scheduler.open({ store: new PostgresStore(url), handlers: { idle() {} }, concurrency });
  process.on("disconnect", () => process.exit());
  process.on("message", (method) => scheduler[method]().then(() => process.send(method)));
  process.send("open");
}

async function enqueueFires(scheduler, count, getTime) {
  for (let done = 0; done < count; done += BATCH_SIZE) {
    const length = Math.min(BATCH_SIZE, count - done);
    await scheduler.enqueueMany(Array.from({ length }, (_, index) => ({ job: "idle", at: getTime(done + index) })));
  }
}

async function measureMedianTime(query) {
  const times = [];
  while (times.length < 21) {
    const startedAt = performance.now();
    await query();
    times.push(performance.now() - startedAt);
  }
  return `${times.sort((a, b) => a - b)[10].toFixed(1)} ms`;
}

async function runBenchmark() {
  const { startPostgres } = await import("../spec/support/postgres.ts");
  const { url } = await startPostgres();
  const scheduler = await Scheduler.open({ store: new PostgresStore(url) });
  await scheduler.addJob({ name: "idle", handler: "idle" });
  await enqueueFires(scheduler, future, (index) => Date.now() + DAY_MS + index);
  const children = Array.from({ length: nodes }, () =>
    fork(process.argv[1], [...process.argv.slice(2), "--url", url], { execArgv: [] }),
  );
  const waitForReplies = () => Promise.all(children.map((child) => once(child, "message")));
  const callAllNodes = (method) => children.map((child) => child.send(method)) && waitForReplies();
  await waitForReplies();

  const measureDrain = async (count) => {
    const at = Date.now();
    await enqueueFires(scheduler, count, () => at);
    const startedAt = performance.now();
    await callAllNodes("start");
    for (let remaining = count; remaining > 0; await setTimeout(5)) {
      const { active, running, pending } = await scheduler.stats();
      remaining = active + running + pending - future;
    }
    const seconds = (performance.now() - startedAt) / 1000;
    await callAllNodes("standby");
    return Math.round(count / seconds);
  };
  await measureDrain(Math.ceil(due / 10));
  console.log({
    nodes,
    due,
    future,
    concurrency,
    firesPerSecond: await measureDrain(due),
    poll: await measureMedianTime(() => scheduler.store.poll("none", new Set(["idle"]))),
    stats: await measureMedianTime(() => scheduler.stats()),
    listFires: await measureMedianTime(() => scheduler.listFires({ limit: 100 })),
    enqueue: await measureMedianTime(() => scheduler.enqueue("idle", {}, { delay: DAY_MS })),
  });
  for (const child of children) child.disconnect();
  await scheduler.close();
}

await (values.url ? runNode(values.url) : runBenchmark());
