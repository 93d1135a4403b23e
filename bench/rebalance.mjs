// How long a manager takes to rebalance ASAP-ANY launches: from a change until every start and stop is decided and
// stored, and until the hosts run their assigned launches. Manager, hosts and broker are all in this process.
// Usage: node bench/rebalance.mjs [launches] [hosts] [ram | file | postgres://…]
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { Scheduler } from "citrine-scheduler";
import { AgentHost, AgentManager, InProcessBus } from "citrine-scheduler/dispatch";
import { FileStore, RamStore } from "citrine-scheduler/stores";
import { PostgresStore } from "citrine-scheduler/stores/postgres";

const [launchCount = 10_000, hostCount = 100] = process.argv.slice(2, 4).map(Number);
const kind = process.argv[4] ?? "file";
const directory = mkdtempSync(join(tmpdir(), "citrine-bench-"));
const store = kind === "ram" ? new RamStore() : kind === "file" ? new FileStore(directory) : new PostgresStore(kind);

const readTimers = () => ({
  time: performance.now(),
  cpu: (process.cpuUsage().user + process.cpuUsage().system) / 1000,
});
let decidedAt;
const info = (_, message) => {
  if (message.startsWith("Rebalanced")) decidedAt ??= readTimers();
};
const logger = { debug() {}, info, warn: console.error, error: console.error };
const bus = new InProcessBus();
const broker = await bus.connect();
const scheduler = await Scheduler.open({ store, logger });
const manager = new AgentManager({ scheduler, broker });

const servers = Array.from({ length: hostCount }, (_, index) => `cm${index}`);
const running = new Map(servers.map((server) => [server, 0]));
let startCount = 0;
async function RunUntilAborted({ host, signal }) {
  startCount++;
  running.set(host, running.get(host) + 1);
  await once(signal, "abort");
  running.set(host, running.get(host) - 1);
}
const hosts = servers.map((name) => new AgentHost({ broker, application: "bench", name, agents: { RunUntilAborted } }));
await Promise.all(hosts.map((host) => host.start()));

const launch = { application: "bench", pool: "all", asap: true, agents: [{ agentId: "RunUntilAborted" }] };
const launches = Object.fromEntries(Array.from({ length: launchCount }, (_, index) => [`L${index}`, launch]));
await manager.apply({ pools: { all: ["nobody"] }, launches });
await manager.start();
await scheduler.start();

async function measureRebalance(title, pool) {
  const isBalanced = () => {
    const launchCounts = pool.map((server) => running.get(server));
    return (
      launchCounts.reduce((a, b) => a + b) === launchCount && Math.max(...launchCounts) - Math.min(...launchCounts) <= 1
    );
  };
  [decidedAt, startCount] = [undefined, 0];
  const startedAt = readTimers();
  await manager.setPool("all", pool);
  while (!isBalanced()) await setTimeout(5);
  const formatElapsed = ({ time, cpu }) =>
    `${Math.round(time - startedAt.time)} ms (CPU ${Math.round(cpu - startedAt.cpu)} ms)`;
  console.log(
    `${title}: ${startCount} started; decided and stored in ${formatElapsed(decidedAt)}, running in ${formatElapsed(readTimers())}`,
  );
  await setTimeout(1000);
}

console.log(`${launchCount} launches, ${hostCount} hosts, ${store.getHealth().kind} store`);
await measureRebalance("all placed", servers);
await measureRebalance("one host leaves", servers.slice(1));
await measureRebalance("it returns", servers);
await measureRebalance("half leave", servers.slice(hostCount / 2));
await measureRebalance("they return", servers);

await manager.close();
await Promise.all([scheduler.close(), ...hosts.map((host) => host.close())]);
await broker.close();
rmSync(directory, { recursive: true });
