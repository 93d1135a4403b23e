import { expect } from "chai";
import { AgentHost, AgentManager, type AgentRun, createBroker } from "../../lib/dispatch/index.ts";
import { TO_ANY, TO_MANY } from "../../lib/dispatch/protocol.ts";
import { Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";
import { startProxy } from "../support/brokers/proxy.ts";
import { activeMq, type BrokerServer, createUniqueName, getSharedActiveMq, receiveInJava } from "../support/brokers.ts";
import { runCitrine, stopCommands } from "../support/command.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { HostCluster, QUEUES } from "./host-cluster.ts";
import { APPLICATION, createAsapLaunch, createAsapLaunches, createScheduledLaunch, SERVERS } from "./test-context.ts";

describeWithProgram(activeMq, "Managers and hosts on ActiveMQ", () => {
  let server: BrokerServer;
  const cleanups: (() => unknown)[] = [];
  beforeEach(async () => {
    server = await getSharedActiveMq();
    await server.purge(...QUEUES);
  });
  afterEach(async () => {
    await stopCommands();
    for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
  });

  async function connect() {
    const broker = await createBroker(server.url);
    cleanups.push(() => broker.close());
    return broker;
  }
  async function startManager() {
    const broker = await connect();
    const scheduler = await Scheduler.open({ store: new RamStore() });
    const manager = new AgentManager({ scheduler, broker });
    cleanups.push(() => Promise.all([manager.close(), scheduler.close()]));
    await manager.start();
    await scheduler.start();
    return { scheduler, manager, broker };
  }
  async function startHost(name: string, Work: (run: AgentRun) => unknown, concurrency = 1) {
    const host = new AgentHost({
      broker: await connect(),
      application: APPLICATION,
      name,
      concurrency,
      agents: { Work },
    });
    cleanups.push(() => host.close());
    await host.start();
  }

  it("`citrine run` sends launches that a plain Java consumer reads exactly", async () => {
    const jmsQueueConfig = { queueName: "rkk", queueType: "topic", isDurable: "true", messageSelector: "kind = 'a'" };
    const agent = {
      agentType: "JMS",
      agentId: "StatusRkk",
      agentName: "Статус РКК 🍋",
      configId: "cmjrest-statusRkk-8",
    };
    const agents = [{ ...agent, maxExecutionTime: 60, jmsQueueConfig, parameters: { путь: "C:\\new 🎉" } }] as never;
    const triggers = [{ every: "1h" }];
    const launches = {
      Ночь: createScheduledLaunch("any", { triggers, agents }),
      All: createScheduledLaunch("many", { triggers, agents }),
    };
    const cluster = new HostCluster(server.url, { pools: { night: ["cm1", "cm1.a.ru", "cm2.a.ru"] }, launches });
    const consumers = await Promise.all([TO_ANY, TO_MANY].map((destination) => receiveInJava(server, destination, 1)));
    const manager = await runCitrine([], cluster);

    for (const [index, agentGroupName] of Object.keys(launches).entries()) {
      const [message] = (await consumers[index]?.messages) ?? [];
      const hosts = "|cm1||cm1.a.ru||cm2.a.ru|";
      expect(message).to.deep.include({
        class: "TextMessage",
        JMSType: "run-shcheduled-agent",
        deliveryMode: "PERSISTENT",
        properties: { version: "1.0", application: APPLICATION, "target-hosts": hosts, targetHosts: hosts },
      });
      expect(message?.expiration).to.be.above(Date.now());
      const { executionId, ...body } = JSON.parse(message?.text ?? "");
      expect(executionId).to.match(/^[0-9a-f-]{36}$/);
      expect(body).to.eql({ runMode: "schedule", agentGroupName, agents });
    }
    expect(await manager.stop()).to.equal(0);
  });

  it("three hosts share six launches, rebalance when one crashes and restarts, and never run a launch twice", async () => {
    const cluster = new HostCluster(server.url, { pools: { night: SERVERS }, launches: createAsapLaunches(6) });
    const [cm1, cm2] = await Promise.all([
      cluster.startHost("cm1"),
      cluster.startHost("cm2", "--lease", "5s"),
      cluster.startHost("cm3"),
    ]);
    await runCitrine([], cluster);
    await cluster.waitForLaunchCounts({ cm1: 2, cm2: 2, cm3: 2 });
    expect(cluster.events).to.have.length(6);

    const orphans = cluster.listLaunchesOn("cm2");
    await cm2.kill();
    await cluster.waitForLaunchCounts({ cm1: 3, cm3: 3 });
    expect(cluster.events.slice(8).map((event) => event.split(" ")[1])).to.have.members(orphans);

    await cluster.startHost("cm2");
    await cluster.waitForLaunchCounts({ cm1: 2, cm2: 2, cm3: 2 });
    expect(cluster.events).to.have.length(14);
    expect(await cm1.stop()).to.equal(0);
    await cluster.waitForLaunchCounts({ cm1: 0, cm2: 3, cm3: 3 });
  });

  it("`citrine host` exits when it is disconnected and an agent ignores its signal", async () => {
    const proxy = await startProxy(server.url);
    cleanups.push(() => proxy.close());
    const { manager } = await startManager();
    await manager.apply({
      pools: { night: SERVERS },
      launches: { L1: createAsapLaunch("any", { agents: [{ agentId: "IgnoreAbort" }] }) },
    });
    const host = await new HostCluster(proxy.url, {}).startHost("cm1", "--lease", "1500ms");
    await host.logged(/^Started an ASAP launch/);
    proxy.freeze();
    expect(await host.exited).to.equal(1);
    expect(host.stdout).to.contain("Agents ignore their signal");
  });

  it("an agent of type JMS gets only what its selector matches", async () => {
    const bodies: unknown[] = [];
    await startHost("cm1", ({ message }) => bodies.push(message?.body));
    const { manager, broker } = await startManager();
    const destination = { kind: "queue", name: createUniqueName() } as const;
    for (const body of ["a", "b", "a"]) await broker.send({ destination, body, properties: { kind: body } });
    const agents = [
      { agentId: "Work", jmsQueueConfig: { queueName: destination.name, messageSelector: "kind = 'a'" } },
    ];
    await manager.apply({ pools: { night: SERVERS }, launches: { Read: createAsapLaunch("any", { agents }) } });
    await waitUntil("two messages", () => bodies.length >= 2);
    expect(bodies).to.eql(["a", "a"]);
  });

  it("10,000 launches each run once, past a dead pool's backlog and a broker that is killed", async () => {
    const COUNT = 10_000;
    const executionIds: string[] = [];
    for (const name of SERVERS) await startHost(name, ({ executionId }) => executionIds.push(executionId), 50);
    const { manager, scheduler } = await startManager();
    const withoutTriggers = { triggers: [], agents: [{ agentId: "Work" }] };
    await manager.apply({
      pools: { night: SERVERS, dead: ["gone"] },
      launches: {
        Live: createScheduledLaunch("any", withoutTriggers),
        Dead: createScheduledLaunch("any", { ...withoutTriggers, pool: "dead", expectReports: false }),
      },
    });
    const scheduleFires = (job: string, length: number) =>
      scheduler.schedule(Array.from({ length }, () => ({ job, at: Date.now() })));
    const isAllSent = () => scheduler.stats().then(({ active, running, pending }) => active + running + pending === 0);
    await scheduleFires("Dead", 300);
    await waitUntil("the dead pool's launches to be sent", isAllSent);

    await scheduleFires("Live", COUNT);
    await waitUntil("the first runs", () => executionIds.length >= 500);
    await server.kill();
    expect(executionIds.length).to.be.below(COUNT);
    await server.start();
    await waitUntil("every launch", () => executionIds.length >= COUNT, 150_000);
    await waitUntil("every launch to be sent", isAllSent);
    // The queue is in order, so any second copy comes before this one.
    await scheduleFires("Live", 1);
    await waitUntil("the last launch", () => new Set(executionIds).size > COUNT);
    expect(executionIds).to.have.length(COUNT + 1);
  }).timeout(180_000);
});
