// Sends per second to one counter, from the first send until the last action has run, beside Clojure and p-queue.
// Usage: node bench/state-agents.mjs [sends]
import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";

const WARM_UP_ROUNDS = 2;
const ROUNDS = WARM_UP_ROUNDS + 5;

async function createAgentCounter(action) {
  const { StateAgent } = await import("citrine-scheduler");
  const agent = new StateAgent(0);
  return { send: () => agent.send(action), wait: () => agent.settled(), count: () => agent.value };
}

async function createPQueueCounter() {
  const { default: PQueue } = await import("p-queue");
  const queue = new PQueue({ concurrency: 1 });
  let count = 0;
  const increment = () => count++;
  return { send: () => queue.add(increment), wait: () => queue.onIdle(), count: () => count };
}

const increment = (count) => count + 1;
const incrementAsync = async (count) => count + 1;
const counterFactories = {
  Citrine: () => createAgentCounter(increment),
  "Citrine, async actions": () => createAgentCounter(incrementAsync),
  "p-queue": createPQueueCounter,
};

async function printRounds(name, sendCount, batchSize) {
  for (let round = 0; round < ROUNDS; round++) {
    const counter = await counterFactories[name]();
    const cpu = process.cpuUsage();
    const start = performance.now();
    for (let sent = 0; sent < sendCount; sent += batchSize) {
      for (let step = 0; step < batchSize; step++) counter.send();
      await counter.wait();
    }
    const wallMs = performance.now() - start;
    const { user, system } = process.cpuUsage(cpu);
    console.log(JSON.stringify({ count: counter.count(), wallMs, cpuMs: (user + system) / 1000 }));
  }
}

/** Each implementation runs in its own process, so that another's heap or async hooks do not affect it. */
function measureRates(name, sendCount, batchSize) {
  const scriptPath = fileURLToPath(import.meta.url);
  const [program, ...args] =
    name === "Clojure"
      ? ["clojure", scriptPath.replace(/mjs$/, "clj"), sendCount, batchSize, ROUNDS]
      : [process.execPath, scriptPath, sendCount, batchSize, name];
  const { stdout, stderr, status, error } = spawnSync(program, args, { encoding: "utf8" });
  if (status !== 0) throw new Error(`${name} did not run: ${error ?? stderr}`);
  const rounds = stdout.trim().split("\n").slice(WARM_UP_ROUNDS).map(JSON.parse);
  if (rounds.some((round) => round.count !== sendCount)) throw new Error(`${name} returned an incorrect count`);
  const computeMedianRate = (field) => {
    const times = rounds.map((round) => round[field]).sort((a, b) => a - b);
    return Math.round((sendCount * 1000) / times[times.length >> 1]);
  };
  return { "sends/s": computeMedianRate("wallMs"), "sends/CPU s": computeMedianRate("cpuMs") };
}

const [sendCountArgument = "1000000", batchSizeArgument, implementation] = process.argv.slice(2);
const sendCount = Math.ceil(Number(sendCountArgument) / 1000) * 1000;
if (implementation) await printRounds(implementation, sendCount, Number(batchSizeArgument));
else {
  for (const batchSize of [sendCount, 1000]) {
    const names = [...Object.keys(counterFactories), "Clojure"];
    const rates = Object.fromEntries(names.map((name) => [name, measureRates(name, sendCount, batchSize)]));
    const fastestPeerRate = Math.max(rates.Clojure["sends/s"], rates["p-queue"]["sends/s"]);
    for (const rate of Object.values(rates))
      rate["ratio to fastest peer"] = Number((rate["sends/s"] / fastestPeerRate).toFixed(2));
    console.log(
      `${sendCount} sends, waiting after every ${batchSize}; median of ${ROUNDS - WARM_UP_ROUNDS} warm rounds`,
    );
    console.table(rates);
  }
}
