import { once } from "node:events";
import { expect } from "chai";
import type { Agent, Message } from "../../lib/dispatch/index.ts";
import { TO_MANY } from "../../lib/dispatch/protocol.ts";
import { sleep } from "../../lib/time/clock/clock.ts";
import {
  createAsapLaunch,
  createAsapLaunches,
  type DispatchTestContext,
  interceptSends,
  useTestContext,
} from "./test-context.ts";

describe("ASAP launches", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });
  const takeEvents = () => context.events.splice(0).sort();

  describe("in mode ANY", () => {
    afterEach(() => expect(context.overlaps).to.eql([]));

    it("are distributed in one rebalance by a manager that starts late", async () => {
      await (await context.startHost("cm1")).close();
      await context.startHosts();
      await context.advance(30_000);
      await context.startManager(createAsapLaunches(6));
      await context.advance(60_000);
      expect(context.launchCounts).to.eql({ cm1: 2, cm2: 2, cm3: 2 });
      expect(context.events).to.have.length(6);
      expect(context.findLogs(/^Rebalanced/)).to.have.length(1);
    });

    it("leave a crashed host within 20 s, move no others, and are rebalanced when it returns", async () => {
      const [, cm2] = await context.startHosts();
      const { scheduler } = await context.startManager(createAsapLaunches(6));
      await context.advance(3000);
      const orphaned = context.running.cm2 ?? [];
      takeEvents();
      await cm2.crash();
      await context.advance(14_000);
      expect(context.events).to.eql([]);
      await context.advance(4000);
      expect(takeEvents().map((event) => event.split(" ")[1])).to.eql(orphaned);
      expect(context.launchCounts).to.eql({ cm1: 3, cm3: 3 });
      const [entry] = await scheduler.history({ job: orphaned[0] });
      expect(entry).to.deep.include({ outcome: "interrupted", detail: { host: "cm2" } });
      expect(entry?.error).to.contain('"cm2"').and.contain("15000 ms");
      expect(context.findLogs(/host's lease expired/).map(({ host }) => host)).to.eql(["cm2"]);

      await context.startHost("cm2");
      expect(context.launchCounts).to.eql({ cm1: 2, cm2: 2, cm3: 2 });
      expect(context.events).to.have.length(4);
    });

    it("move immediately from a host that shuts down", async () => {
      const [cm1] = await context.startHosts();
      await context.startManager(createAsapLaunches(7));
      await cm1.close();
      expect(Object.values(context.launchCounts).sort()).to.eql([3, 4]);
    });

    it("follow changes to pools and launches", async () => {
      await context.startHosts();
      const { manager } = await context.startManager(createAsapLaunches(4), ["cm1"]);
      await manager.setPool("night", ["cm2", "cm3"]);
      await context.advance(0);
      expect(context.launchCounts).to.eql({ cm2: 2, cm3: 2 });
      for (const name of context.running.cm2 ?? []) await manager.removeLaunch(name);
      await context.advance(0);
      expect(context.launchCounts).to.eql({ cm2: 1, cm3: 1 });
      await manager.setLaunch("New", createAsapLaunch());
      await context.advance(0);
      expect(Object.values(context.launchCounts).sort()).to.eql([1, 2]);
    });

    it("spread small pools over the servers that they share", async () => {
      await context.startHosts();
      const { manager } = await context.startManager();
      const names = ["a", "b", "c"];
      await manager.apply({
        pools: Object.fromEntries(names.map((name) => [name, ["cm1", "cm2", "cm3"]])),
        launches: Object.fromEntries(names.map((pool) => [pool, createAsapLaunch("any", { pool })])),
      });
      await context.advance(0);
      expect(context.launchCounts).to.eql({ cm1: 1, cm2: 1, cm3: 1 });
    });

    it("start on the new host only once the old one has stopped, however long that takes", async () => {
      const RunUntilAborted: Agent = async ({ signal }) => {
        await once(signal, "abort");
        await sleep(context.clock, 40_000);
      };
      await context.startHost("cm1", { agents: { RunUntilAborted } });
      await context.startHost("cm2");
      const { manager } = await context.startManager(createAsapLaunches(1), ["cm1"]);
      await manager.setPool("night", ["cm2"]);
      await context.advance(39_000);
      expect(context.running).to.eql({});
      expect((await manager.status()).launches[0]?.summary).to.equal('It is stopping on "cm1".');
      await context.advance(1000);
      expect(context.running).to.eql({ cm2: ["L1"] });
    });

    it("stop on a disconnected host before they start elsewhere", async () => {
      const [cm1] = await context.startHosts();
      await context.startManager(createAsapLaunches(3));
      context.bus.cut(cm1.connection);
      await context.advance(10_000);
      expect(context.launchCounts).to.eql({ cm2: 1, cm3: 1 });
      await context.advance(10_000);
      expect(Object.values(context.launchCounts).sort()).to.eql([1, 2]);
      await context.bus.mend(cm1.connection);
      await context.advance(0);
      expect(context.launchCounts).to.eql({ cm1: 1, cm2: 1, cm3: 1 });
    });

    it("ignore a start command that was issued before the host lost its lease", async () => {
      const starts: Message[] = [];
      context.wrapBroker = interceptSends((message, send) => {
        if (message.type === "start-asap-agent") starts.push(message);
        return send(message);
      });
      const cm1 = await context.startHost("cm1");
      await context.startManager(createAsapLaunches(1));
      await context.startHost("cm2");
      context.bus.cut(cm1.connection);
      await context.advance(20_000);
      await context.bus.mend(cm1.connection);
      await (await context.connectClient()).send(starts[0] as Message);
      await context.advance(10_000);
      expect(context.running).to.eql({ cm2: ["L1"] });
    });

    it("ignore a start command that arrives after a later stop command", async () => {
      const delayed: Message[] = [];
      context.wrapBroker = interceptSends(async (message, send) => {
        if (message.type === "start-asap-agent" && delayed.length === 0) delayed.push(message);
        else await send(message);
      });
      await context.startHosts();
      const { manager } = await context.startManager(createAsapLaunches(1), ["cm1"]);
      await manager.setPool("night", ["cm2"]);
      await context.advance(0);
      await (await context.connectClient()).send(delayed[0] as Message);
      await context.advance(0);
      expect(context.events).to.eql(["start L1 cm2"]);
    });

    it("call onStuck for agents that ignore a lost lease", async () => {
      const stuckLaunches: string[][] = [];
      const agents = { RunUntilAborted: () => new Promise(() => {}) };
      const cm1 = await context.startHost("cm1", { agents, onStuck: (launches) => stuckLaunches.push(launches) });
      await context.startManager(createAsapLaunches(1));
      context.bus.cut(cm1.connection);
      await context.advance(14_000);
      expect(stuckLaunches).to.eql([["L1"]]);
    });

    it("wait for the lease of an earlier process under the same name", async () => {
      const old = await context.startHost("cm1");
      await context.startManager(createAsapLaunches(1));
      context.bus.cut(old.connection);
      await context.startHost("cm1");
      await context.advance(20_000);
      expect(context.events).to.eql(["start L1 cm1", "stop L1 cm1", "start L1 cm1"]);
    });

    it("do not move while no manager runs", async () => {
      await context.startHosts();
      await (await context.startManager(createAsapLaunches(6))).close();
      await context.advance(120_000);
      await context.startManager(createAsapLaunches(6));
      await context.advance(60_000);
      expect(context.events).to.have.length(6);
      expect(context.findLogs(/host's lease expired/)).to.eql([]);
    });

    it("return to the same hosts after a broker outage", async () => {
      await context.startHosts();
      const { manager } = await context.startManager(createAsapLaunches(6));
      const before = context.running;
      context.bus.stop();
      await context.advance(120_000);
      expect(context.running).to.eql({});
      expect(manager.health().problems).to.have.length(1);
      await context.bus.start();
      await context.advance(5000);
      expect(context.running).to.eql(before);
      expect(context.findLogs(/host's lease expired/)).to.eql([]);
      expect(manager.health().ok).to.equal(true);
    });

    it("are left running by a manager whose store is new", async () => {
      await context.startHosts();
      const first = await context.startManager(createAsapLaunches(6));
      await first.scheduler.runTransition((changeSet) =>
        changeSet.getAll("extensionRecords").map(({ id }) => changeSet.delete("extensionRecords", id)),
      );
      await first.close();
      await context.advance(10_000);
      await context.startManager(createAsapLaunches(5));
      await context.advance(10_000);
      expect(context.events.slice(6)).to.have.length(1);
      expect(Object.values(context.running).flat()).to.have.length(5);
    });

    for (const type of ["start-asap-agent", "stop-asap-agent", "asap-started", "asap-stopped", "host-on"]) {
      it(`recover when a ${type} is lost`, async () => {
        let sendCount = 0;
        context.wrapBroker = interceptSends(async (message, send) =>
          message.type === type && sendCount++ === 0 ? undefined : send(message),
        );
        await context.startHost("cm1");
        const { manager } = await context.startManager(createAsapLaunches(2));
        await context.advance(10_000);
        await context.startHost("cm2");
        await context.advance(10_000);
        expect(sendCount).to.be.above(0);
        expect(context.launchCounts).to.eql({ cm1: 1, cm2: 1 });
        const states = (await manager.status()).launches.flatMap(({ hosts }) => hosts.map(({ state }) => state));
        expect(states).to.eql(["running", "running"]);
      });
    }

    it("are each started and stopped once by two managers", async () => {
      const commands = await context.collectMessages(TO_MANY);
      await context.startManager(createAsapLaunches(6));
      await context.startManager(createAsapLaunches(6));
      const [cm1] = await context.startHosts();
      await cm1.crash();
      await context.advance(20_000);
      expect(context.launchCounts).to.eql({ cm2: 3, cm3: 3 });
      expect(commands.map(({ type, body }) => `${type?.split("-")[0]} ${body.agentGroupName}`)).to.have.members(
        context.events.map((event) => event.slice(0, -4)),
      );
    });

    it("do not move while one of two managers cannot reach the store", async () => {
      await context.startHost("cm1");
      await context.startHost("cm2");
      await context.startManager(createAsapLaunches(2));
      const { manager, scheduler } = await context.startManager();
      scheduler.runTransition = () => Promise.reject(new Error("no route to the database"));
      await context.advance(60_000);
      expect(context.events).to.have.length(2);
      expect(manager.health().problems.join()).to.contain("no route to the database");
    });

    it("show a pause that no manager has applied yet", async () => {
      await context.startHost("cm1");
      const { manager, scheduler } = await context.startManager(createAsapLaunches(1));
      await manager.close();
      await scheduler.pauseJob("L1");
      expect((await manager.status()).launches[0]?.summary).to.equal('It is paused, but still running on "cm1".');
    });

    it("stop while their job is paused", async () => {
      await context.startHost("cm1");
      const { manager, scheduler } = await context.startManager(createAsapLaunches(1));
      await scheduler.pauseJob("L1");
      await context.advance(0);
      expect(context.running).to.eql({});
      expect((await manager.status()).launches[0]).to.include({ paused: true, summary: "It is paused." });
      await scheduler.resumeJob("L1");
      await context.advance(0);
      expect(context.running).to.eql({ cm1: ["L1"] });
    });
  });

  describe("in mode MANY", () => {
    it("run on every live host of their pool and application, through a broker outage too", async () => {
      await context.startHost("cm1");
      await context.startHost("cm1.a.ru");
      await context.startHost("cm3", { application: "another" });
      const { manager } = await context.startManager({ All: createAsapLaunch("many") });
      await context.startHost("cm2");
      expect(context.running).to.eql({ cm1: ["All"], cm2: ["All"] });
      await manager.setPool("night", ["cm2", "cm1.a.ru"]);
      await context.advance(0);
      takeEvents();
      context.bus.stop();
      await context.advance(60_000);
      await context.bus.start();
      await context.advance(10_000);
      expect(context.running).to.eql({ cm2: ["All"], "cm1.a.ru": ["All"] });
      expect(context.events).to.eql([]);
    });

    it("start an added agent and leave the others running", async () => {
      const added: string[] = [];
      const Added: Agent = ({ host, signal }) => added.push(host) && once(signal, "abort");
      await context.startHosts({ agents: { Added } });
      const { manager } = await context.startManager({ All: createAsapLaunch("many") });
      takeEvents();
      await manager.setLaunch(
        "All",
        createAsapLaunch("many", { agents: [{ agentId: "Added" }, { agentId: "RunUntilAborted" }] }),
      );
      await context.advance(0);
      expect(added).to.have.members(["cm1", "cm2", "cm3"]);
      expect(context.events).to.eql([]);
    });

    it("run on one host when the mode becomes ANY", async () => {
      await context.startHosts();
      const { manager } = await context.startManager({ All: createAsapLaunch("many") });
      await manager.setLaunch("All", createAsapLaunch("any"));
      await context.advance(0);
      expect(Object.values(context.running)).to.eql([["All"]]);
    });
  });

  it("restart a failed agent with exponential backoff, and record each failure in history", async () => {
    const startedAt: number[] = [];
    const RunUntilAborted = () => {
      startedAt.push(context.clock.monotonic());
      throw new Error("no licence");
    };
    await context.startHost("cm1", { agents: { RunUntilAborted } });
    const { manager, scheduler } = await context.startManager(createAsapLaunches(1));
    await context.advance(91_000);
    expect(startedAt.slice(1).map((at, index) => (at - (startedAt[index] ?? 0)) / 1000)).to.eql([
      1, 2, 4, 8, 16, 30, 30,
    ]);
    const errors = (await scheduler.history({ job: "L1" })).map(({ error }) => error);
    expect(errors).to.eql(Array(8).fill("RunUntilAborted on cm1: no licence"));
    expect((await manager.status()).launches[0]?.summary).to.contain("no licence");
  });

  it("report in their summary that no host is live", async () => {
    const { manager } = await context.startManager(createAsapLaunches(1));
    const [launch] = (await manager.status()).launches;
    expect(launch?.summary).to.equal('No host of "cmjrest/admin-gui" in pool "night" is live.');
  });
});
