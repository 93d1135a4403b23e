// npm run bench -- [WORKLOAD…] [--size N] [--runs N]
// Each run has its own process and state directory. Syncing, snapshots and history are at their defaults.
import { execFileSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { headlineWorkloads } from "./scheduler/headline.mjs";
import { queueWorkloads } from "./scheduler/queue.mjs";
import { runSoakTest } from "./scheduler/soak.mjs";
import { storeWorkloads } from "./scheduler/store.mjs";
import { wideWorkloads } from "./scheduler/wide.mjs";

const workloads = { ...headlineWorkloads, ...wideWorkloads, ...queueWorkloads, ...storeWorkloads, soak: runSoakTest };
const sets = {
  headline: Object.keys(headlineWorkloads),
  wide: Object.keys(wideWorkloads),
  queue: Object.keys(queueWorkloads),
  store: Object.keys(storeWorkloads),
};
const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: { size: { type: "string" }, runs: { type: "string", default: "3" }, child: { type: "boolean" } },
});
const names = (positionals.length > 0 ? positionals : ["headline"]).flatMap((name) => sets[name] ?? name);
const unknown = names.find((name) => !(name in workloads));
if (unknown) throw new Error(`Unknown workload "${unknown}". Choose from: ${Object.keys({ ...sets, ...workloads })}`);

function runInChildProcess(name) {
  const size = values.size ? ["--size", values.size] : [];
  const command = ["--expose-gc", fileURLToPath(import.meta.url), "--child", name, ...size];
  return JSON.parse(execFileSync(process.execPath, command, { stdio: ["ignore", "pipe", "inherit"] }));
}

function formatMedians(runs) {
  const getMedian = (metric) => runs.map((run) => run[metric]).sort((a, b) => a - b)[runs.length >> 1];
  return Object.keys(runs[0]).map(
    (metric) => `${metric} ${Number(getMedian(metric).toPrecision(3)).toLocaleString("en")}`,
  );
}

if (values.child) console.log(JSON.stringify(await workloads[names[0]](values.size && Number(values.size))));
else {
  for (const name of names) {
    const runs = Array.from({ length: name === "soak" ? 1 : Number(values.runs) }, () => runInChildProcess(name));
    console.log(`${name.padEnd(12)} ${formatMedians(runs).join(", ")}`);
  }
}
