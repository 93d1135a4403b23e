// Measures how long each screen of the dashboard takes to load from a large store, and whether polling makes fires late.
// Usage: node bench/dashboard.mjs [--directory PATH | --postgres URL] [--triggers N] [--fires N] [--seconds N]
// An empty store is filled first, so a second run with the same store starts sooner. The client is another process.
import { fork } from "node:child_process";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { parseArgs } from "node:util";
import { Scheduler } from "citrine-scheduler";
import { serveDashboard } from "citrine-scheduler/admin";
import { FileStore } from "citrine-scheduler/stores";
import { PostgresStore } from "citrine-scheduler/stores/postgres";
import { pino } from "pino";
import { createTempDirectory, getPercentile, measureMs, scheduleTriggers } from "./scheduler/support.mjs";

const TOKEN = "bench";
const LOAD_COUNT = 5;
const JOB_COUNT = 100;
const ENQUEUE_BATCH_SIZE = 10_000;

const { values: options } = parseArgs({
  options: {
    directory: { type: "string" },
    postgres: { type: "string" },
    triggers: { type: "string", default: "100000" },
    fires: { type: "string", default: "1000000" },
    seconds: { type: "string", default: "30" },
    client: { type: "boolean" },
  },
});

/** The requests that each screen sends, at once, besides `status`. */
function listScreens(fireId) {
  const trigger = "group=region-1&name=customer-1";
  const listJobRequests = (job, range) => [
    ...["get", "explain"].map((route) => `jobs/${route}?name=${job}`),
    `jobs/activity?name=${job}&range=${range}`,
    `history?job=${job}&limit=30`,
  ];
  const listTriggerRequests = (filter, paging = "") => [
    `triggers?limit=50&${filter}${paging}`,
    `triggers/count?${filter}`,
  ];
  return {
    overview: [
      "trouble?limit=10&order=rarest",
      "fires?state=running&limit=5",
      "triggers?order=next&limit=5",
      "timeline",
    ],
    triggers: listTriggerRequests("removed=false"),
    "triggers, later page": listTriggerRequests("removed=false", "&after=region-5/customer-5"),
    "triggers, search": listTriggerRequests("search=r-4242"),
    "triggers, group/name": listTriggerRequests("search=region-2/customer-4242"),
    "triggers, due next": listTriggerRequests("removed=false", "&order=next"),
    trigger: ["triggers/explain", "triggers/fires", "timeline", "history"].map((route) => `${route}?${trigger}`),
    jobs: ["jobs?limit=50&withQueues=true"],
    "job, delayed backlog": listJobRequests("delayed", "1h"),
    "job, blocked backlog": listJobRequests("limited", "7d"),
    running: ["fires?state=running&limit=50"],
    pending: ["fires?state=pending&limit=50"],
    "pending, later page": [`fires?state=pending&limit=50&after=${fireId}`],
    "pending of a job": ["fires?state=pending&job=limited&limit=50"],
    failed: ["fires/errors", "fires/count?state=failed"],
    fire: [
      ...["fires/get", "fires/workflow", "logs/read"].map((route) => `${route}?id=${fireId}`),
      `history?fire=${fireId}`,
    ],
    history: ["history?limit=30", "jobs?limit=50"],
    "history, search": ["history?limit=30&search=no-match", "jobs?limit=50"],
    notifications: ["notifications"],
    system: ["nodes"],
  };
}

async function runClient() {
  const [{ url, fireId, durationMs }] = await once(process, "message");
  const sendRequest = async (path) => {
    const headers = { authorization: `Bearer ${TOKEN}`, "citrine-mask-secrets": "true" };
    const response = await fetch(`${url}api/${path}`, { headers });
    const text = await response.text();
    if (!response.ok) throw new Error(`${path}: ${text}`);
  };
  await sendRequest("status");
  const screens = Object.entries(listScreens(fireId)).map(([name, paths]) => ({ name, paths, timesMs: [] }));
  const deadline = performance.now() + durationMs;
  for (let round = 0; round < LOAD_COUNT || performance.now() < deadline; round++) {
    for (const { paths, timesMs } of screens)
      timesMs.push(await measureMs(() => Promise.all(["status", ...paths].map(sendRequest))));
  }
  process.send(screens, () => process.disconnect());
}

/** Each trigger runs once, and 5% of them fail. Half of the fires are delayed, and a limit blocks the other half. */
async function fillStore(scheduler) {
  const jobs = Array.from({ length: JOB_COUNT }, (_, n) => ({ name: `job-${n}`, handler: "work" }));
  await scheduler.addJob([
    ...jobs,
    { name: "delayed", handler: "work" },
    { name: "limited", handler: "work", rateLimit: { max: 1, per: "1d" } },
  ]);
  await scheduleTriggers(scheduler, Number(options.triggers), (n) => ({
    group: `region-${n % 20}`,
    name: `customer-${n}`,
    job: `job-${n % JOB_COUNT}`,
    every: "30d",
  }));
  await scheduler.start();
  for (let count = 0; count < Number(options.fires); count += ENQUEUE_BATCH_SIZE) {
    const createFire = (_, n) => ({
      data: { order: count + n },
      ...(n % 2 ? { job: "limited" } : { job: "delayed", delay: "30d" }),
    });
    await scheduler.enqueueMany(Array.from({ length: ENQUEUE_BATCH_SIZE }, createFire));
  }
}

async function runServer() {
  let latenessMs = [];
  const handlers = {
    work({ trigger }) {
      if (/[02468]7$/.test(trigger.name)) throw new Error(`Account ${trigger.name} is locked`);
    },
    tick: ({ scheduledAt }) => void latenessMs.push(Date.now() - scheduledAt),
  };
  const store = options.postgres
    ? new PostgresStore(options.postgres)
    : new FileStore(options.directory ?? createTempDirectory());
  await using scheduler = await Scheduler.open({ store, handlers, logger: pino({ enabled: false }) });
  await ((await scheduler.stats()).jobs === 0 ? fillStore(scheduler) : scheduler.start());
  while ((await store.poll(scheduler.node, new Set(["work"]))).dueQueues.length > 0) await setTimeout(100);
  const fireId = await scheduler.enqueue("delayed", { password: "a-secret" }, { delay: "30d" });
  await using dashboard = await serveDashboard(0, { scheduler, token: TOKEN });
  const { name } = await scheduler.schedule({ handler: "tick", every: "1s" });
  const durationMs = Number(options.seconds) * 1000;
  const takeLateness = () => {
    const samples = latenessMs;
    latenessMs = [];
    return { fires: samples.length, "median ms": getPercentile(samples, 0.5), "max ms": Math.max(...samples) };
  };

  await setTimeout(1500);
  takeLateness();
  await setTimeout(durationMs);
  const idle = takeLateness();
  const client = fork(import.meta.filename, ["--client"]);
  client.send({ url: dashboard.url, fireId, durationMs });
  client.once("exit", (code) => code === 0 || process.exit(1));
  const [screens] = await once(client, "message");
  const polled = takeLateness();
  await scheduler.unschedule(name);

  const summarize = (timesMs) => ({
    "first ms": Math.round(timesMs[0]),
    "median ms": Math.round(getPercentile(timesMs, 0.5)),
    "max ms": Math.round(Math.max(...timesMs)),
  });
  console.log(await scheduler.stats(), `${screens[0].timesMs.length} loads of each screen`);
  console.table(Object.fromEntries(screens.map(({ name, timesMs }) => [name, summarize(timesMs)])));
  console.log("Lateness of a trigger that fires every second:");
  console.table({ "no requests": idle, "screens loaded without a pause": polled });
}

await (options.client ? runClient() : runServer());
