// Measures the latency of the dashboard's requests over loopback HTTP, with many triggers and a full history.
// Usage: node bench/http.mjs [triggers]
import { monitorEventLoopDelay } from "node:perf_hooks";
import { ManualClock, Scheduler } from "citrine-scheduler";
import { serveDashboard } from "citrine-scheduler/admin";
import { RamStore } from "citrine-scheduler/stores";
import { pino } from "pino";

const REQUEST_COUNT = 21;
const triggerCount = Number(process.argv[2] ?? 100_000);
const token = "bench";

const clock = new ManualClock("2030-01-07T00:00:30Z");
function handleFire(fire) {
  if (fire.trigger.name.endsWith("777")) throw new Error("simulated failure");
}
const scheduler = await Scheduler.open({
  store: new RamStore(),
  clock,
  timeZone: "UTC",
  logger: pino({ enabled: false }),
  handlers: { work: handleFire },
});
await scheduler.addJob({ name: "work", handler: "work" });
await scheduler.schedule(
  Array.from({ length: triggerCount }, (_, n) => ({
    name: `customer-${n}`,
    group: `region-${n % 20}`,
    job: "work",
    // A tenth has not run yet.
    cron: n % 10 === 0 ? "0 0 1 * * ?" : `0 ${1 + (n % 59)} 0 * * ?`,
  })),
);
const dashboard = await serveDashboard(0, { scheduler, token });
await scheduler.start();
await clock.advanceTo("2030-01-07T00:59:30Z");

async function sendRequest(path, createBody) {
  const response = await fetch(dashboard.url + path, {
    method: createBody ? "POST" : "GET",
    headers: { authorization: `Bearer ${token}`, "content-type": "application/json" },
    body: JSON.stringify(createBody?.()),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${path}: ${text}`);
  return text.length;
}

async function measureRoute(path, createBody) {
  await sendRequest(path, createBody);
  const eventLoopDelay = monitorEventLoopDelay({ resolution: 1 });
  eventLoopDelay.enable();
  const startCpuUsage = process.cpuUsage();
  const latenciesMs = [];
  let responseLength;
  for (let index = 0; index < REQUEST_COUNT; index++) {
    const start = performance.now();
    responseLength = await sendRequest(path, createBody);
    latenciesMs.push(performance.now() - start);
  }
  const { user, system } = process.cpuUsage(startCpuUsage);
  eventLoopDelay.disable();
  const roundToTenth = (value) => Number(value.toFixed(1));
  return {
    "median ms": roundToTenth(latenciesMs.sort((a, b) => a - b)[REQUEST_COUNT >> 1]),
    "CPU ms": roundToTenth((user + system) / 1000 / REQUEST_COUNT),
    "longest stall ms": roundToTenth(eventLoopDelay.max / 1e6),
    kB: roundToTenth(responseLength / 1000),
  };
}

const createTriggerInput = () => ({ job: "work", at: "2031-01-01T00:00:00Z", data: { order: 17 } });
const results = {};
for (const path of [
  "health",
  "metrics",
  "api/status",
  "api/timeline",
  "api/trouble",
  "api/triggers?limit=50",
  "api/triggers?limit=50&after=region-5/customer-5",
  "api/triggers?limit=50&search=r-4242",
  "api/triggers?limit=50&order=next",
  "api/triggers/count?search=r-4242",
  "api/triggers/explain?group=region-1&name=customer-1",
  "api/history?limit=30",
]) {
  results[path] = await measureRoute(path);
}
results["schedule 1"] = await measureRoute("api/triggers", createTriggerInput);
results["schedule 1000"] = await measureRoute("api/triggers/batch", () => ({
  triggers: Array.from({ length: 1000 }, createTriggerInput),
}));

console.log(
  `${triggerCount} triggers in the RAM store; ${REQUEST_COUNT} requests each, with the client in the same process`,
);
console.table(results);
await dashboard.close();
await scheduler.close();
