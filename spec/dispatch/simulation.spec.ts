// SIMULATIONS=500 runs more seeds.
import { expect } from "chai";
import * as fc from "fast-check";
import { createAsapLaunch, createAsapLaunches, DispatchTestContext, interceptSends } from "./test-context.ts";

const SERVERS = ["cm1", "cm2", "cm3", "cm4"];
const server = fc.constantFrom(...SERVERS);
const step = fc.record({
  action: fc.constantFrom(
    ...(["join", "join", "join", "leave", "crash", "disconnect", "reconnect"] as const),
    ...(["pool", "launches", "restart manager", "broker outage"] as const),
  ),
  server,
  pool: fc.uniqueArray(server, { minLength: 1 }),
  count: fc.nat(9),
  delayMs: fc.constantFrom(0, 0, 300, 1500, 4000, 12_000, 18_000),
});
/** For each message, the delay of each copy. Only commands are ever lost. */
const deliveryDelays = fc.array(fc.array(fc.constantFrom(0, 0, 50, 700, 2500), { maxLength: 3 }), {
  minLength: 31,
  maxLength: 61,
});

type Step = typeof step extends fc.Arbitrary<infer T> ? T : never;

async function runSimulation(context: DispatchTestContext, steps: Step[], delays: number[][]) {
  let sendCount = 0;
  let isLossy = true;
  const network = await context.connectClient();
  context.wrapBroker = interceptSends(async (message, send) => {
    const copyDelays = delays[sendCount++ % delays.length] ?? [];
    const mayBeLost = isLossy && message.destination.name !== "to-ma";
    // Like a real send, it fails if the sender is disconnected.
    await send({ destination: { kind: "topic", name: "nobody" }, body: "" });
    for (const delay of copyDelays.length > 0 || mayBeLost ? copyDelays : [0]) {
      context.clock.setTimer(delay, () => void network.send(message).catch(() => {}));
    }
  });
  let pool = SERVERS;
  let count = 6;
  const launches = () => ({ ...createAsapLaunches(count), All: createAsapLaunch("many") });
  const managers = [await context.startManager(launches(), pool), await context.startManager(launches(), pool)];
  const hosts = new Map<string, Awaited<ReturnType<DispatchTestContext["startHost"]>>>();

  for (const { action, server, delayMs, ...next } of steps) {
    const host = hosts.get(server);
    if (action === "join" && !host) hosts.set(server, await context.startHost(server));
    if (action === "leave") await host?.close();
    if (action === "crash") await host?.crash();
    if (action === "leave" || action === "crash") hosts.delete(server);
    if (action === "disconnect" && host) context.bus.cut(host.connection);
    if (action === "reconnect" && host) await context.bus.mend(host.connection);
    if (action === "pool") pool = next.pool;
    if (action === "launches") count = next.count;
    if (action === "restart manager") {
      await managers.shift()?.close();
      managers.push(await context.startManager());
    }
    await managers[next.count % 2]?.manager.apply({ pools: { night: pool }, launches: launches() });
    if (action === "broker outage") context.bus.stop();
    await context.advance(delayMs);
    if (action === "broker outage") await context.bus.start();
  }
  isLossy = false;
  for (const { connection } of hosts.values()) await context.bus.mend(connection);
  await context.advance(60_000);

  const liveServers = pool.filter((name) => hosts.has(name));
  const { running } = context;
  expect(context.overlaps.filter((overlap) => !overlap.startsWith("All"))).to.eql([]);
  expect(Object.keys(running)).to.have.members(liveServers);
  const exclusiveLaunches = liveServers.map((name) => running[name]?.filter((launch) => launch !== "All") ?? []);
  expect(liveServers.map((name) => running[name]?.[0])).to.eql(liveServers.map(() => "All"));
  expect(exclusiveLaunches.flat()).to.have.members(
    liveServers.length > 0 ? Object.keys(createAsapLaunches(count)) : [],
  );
  for (const hostLaunches of exclusiveLaunches)
    expect(hostLaunches.length).to.be.closeTo(count / liveServers.length, 0.99);
  const status = await managers[0]?.manager.status();
  const assigned = status?.hosts
    .filter(({ launches }) => launches.length > 0)
    .map((host) => [host.name, host.launches]);
  expect(Object.fromEntries(assigned ?? [])).to.eql(running);
}

describe("Two managers, with hosts that join, leave and crash, and messages that are delayed, duplicated and reordered", () => {
  it("never run a launch on two hosts at once, and always converge to a balanced assignment", async function () {
    const numRuns = Number(process.env.SIMULATIONS ?? 25);
    this.timeout(60_000 + numRuns * 2000);
    const property = fc.asyncProperty(
      fc.array(step, { minLength: 10, maxLength: 25 }),
      deliveryDelays,
      async (steps, delays) => {
        const context = new DispatchTestContext();
        await runSimulation(context, steps, delays).finally(() => context.close());
      },
    );
    await fc.assert(property, { seed: 6, numRuns, endOnFailure: true });
  });
});
