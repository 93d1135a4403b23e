import { expect } from "chai";
import { AgentManager, createBroker, DEAD_LETTERS, type DispatchPlan } from "../../lib/dispatch/index.ts";
import { TO_MANAGERS, TO_MANY } from "../../lib/dispatch/protocol.ts";
import { Scheduler } from "../../lib/index.ts";
import { FileStore } from "../../stores/index.ts";
import { createTempDirectory } from "../support/temp.ts";
import { captureRejection } from "../support/test-context.ts";
import {
  APPLICATION,
  createAsapLaunch,
  createAsapLaunches,
  createScheduledLaunch,
  type DispatchTestContext,
  SERVERS,
  useTestContext,
} from "./test-context.ts";

const pools = { night: SERVERS };
const formatChanges = ({ changes }: DispatchPlan) =>
  changes.map((c) => `${c.action} ${c.kind} ${c.name} ${c.details}`.trim());
const getRejectionCode = async (promise: Promise<unknown>) => (await captureRejection(promise)).code;

describe("AgentManager", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });

  it("closes at the end of an `await using` block", async () => {
    const { manager } = await context.startManager({});
    {
      await using disposable = manager;
      expect(disposable.health().ok).to.equal(true);
    }
    expect(await getRejectionCode(manager.start())).to.equal("CLOSED");
  });

  describe("declarations", () => {
    const hourly = createScheduledLaunch("any", { triggers: [{ every: "1h" }] });

    it("plans what it then applies, and keeps launches from setLaunch", async () => {
      const { manager, scheduler } = await context.startManager({
        Hourly: hourly,
        Old: createScheduledLaunch(),
        Always: createAsapLaunch(),
      });
      await manager.setLaunch("ByCall", createAsapLaunch());
      const next = {
        pools: { night: ["cm1"] },
        launches: { Hourly: { ...hourly, mode: "many" as const }, Always: createAsapLaunch() },
      };
      const plan = await manager.plan(next);
      expect(formatChanges(plan)).to.eql([
        "change pool night servers",
        "remove launch Old",
        "remove trigger Old",
        "change launch Hourly mode",
      ]);
      expect(await manager.apply(next)).to.eql(plan);
      expect(await manager.apply(next)).to.eql({ changes: [], unchanged: 3 });
      expect((await manager.status()).launches.map(({ name }) => name)).to.eql(["Always", "ByCall", "Hourly"]);
      expect(await scheduler.getTrigger("Hourly")).to.include({ timesFired: 1 });
      expect(await scheduler.getJob("Old")).to.equal(undefined);
    });

    it("deletes the job of a removed launch that has a pending fire", async () => {
      const { manager, scheduler } = await context.startManager({ Nightly: createScheduledLaunch() });
      context.bus.stop();
      await context.advance(11_000);
      expect((await scheduler.listFires({ state: "pending" })).items).to.have.length(1);
      await manager.removeLaunch("Nightly");
      await context.advance(30_000);
      expect(await scheduler.getJob("Nightly")).to.equal(undefined);
      expect((await scheduler.listFires({ state: "pending" })).items).to.eql([]);
    });

    it("keeps a pool that is in use", async () => {
      const { manager } = await context.startManager({});
      await manager.setLaunch("ByCall", createAsapLaunch());
      expect(formatChanges(await manager.apply({}))).to.eql(['keep pool night launch "ByCall" uses it']);
      expect(await getRejectionCode(manager.removePool("night"))).to.equal("IN_USE");
      expect([await manager.removeLaunch("ByCall"), await manager.removeLaunch("ByCall")]).to.eql([true, false]);
      expect([await manager.removePool("night"), await manager.removePool("night")]).to.eql([true, false]);
      expect(await getRejectionCode(manager.setLaunch("ByCall", createAsapLaunch()))).to.equal("NOT_FOUND");
    });

    it("commits with the scheduler's definitions atomically", async () => {
      await context.startHost("cm1");
      const { manager, scheduler } = await context.startManager();
      const schedulerDefinitions = {
        jobs: [{ name: "backup", handler: "backup" }],
        calendars: { off: { type: "weekly", exclude: ["SUN"] } },
      } as never;
      const Nightly = createScheduledLaunch("any", { triggers: [{ cron: "0 3 * * *", calendar: "off" }] });
      const reload = (launches: object) =>
        scheduler.transaction(async (tx) => {
          await tx.apply(schedulerDefinitions);
          await manager.apply({ pools, launches: { Nightly, ...launches } }, { tx });
        });
      expect(
        (await manager.plan({ pools, launches: { Nightly } }, { after: schedulerDefinitions })).changes,
      ).to.have.length(3);
      expect(await getRejectionCode(reload({ backup: createAsapLaunch() }))).to.equal("ALREADY_EXISTS");
      expect(await scheduler.countJobs()).to.equal(0);
      await reload({ Always: createAsapLaunch() });
      await context.advance(1000);
      expect(await scheduler.countJobs()).to.equal(3);
      expect(context.running).to.eql({ cm1: ["Always"] });
    });

    it("does not overwrite an unrelated trigger", async () => {
      const { manager, scheduler } = await context.startManager({});
      await scheduler.schedule({ name: "Nightly", handler: "other", every: "1h" });
      expect(await getRejectionCode(manager.setLaunch("Nightly", createScheduledLaunch()))).to.equal("ALREADY_EXISTS");
    });

    it("keeps pools and launches in a file store, and shows no parameters", async () => {
      const directory = createTempDirectory();
      const agents = [{ agentId: "RunUntilAborted", parameters: { token: "hunter2" } }];
      const first = await Scheduler.open({ store: new FileStore(directory) });
      await new AgentManager({ scheduler: first }).apply({
        pools,
        launches: { "Ночь/1": createAsapLaunch("any", { agents }) },
      });
      await first.close();
      const scheduler = await Scheduler.open({ store: new FileStore(directory) });
      const broker = await createBroker();
      const status = await new AgentManager({ scheduler, broker }).status();
      await Promise.all([scheduler.close(), broker.close()]);
      expect(status.pools).to.eql([
        {
          name: "night",
          servers: SERVERS,
          liveServers: [{ application: "cmjrest/admin-gui", servers: [] }],
          source: "config",
        },
      ]);
      expect(status.launches[0]).to.deep.include({
        name: "Ночь/1",
        asap: true,
        paused: false,
        agents: ["RunUntilAborted"],
      });
      expect(JSON.stringify(status)).not.to.contain("hunter2");
    });
  });

  describe("reading reports", () => {
    async function sendReport(type: string, incarnation: number, sequence: number, fields = {}) {
      const body = JSON.stringify({ host: "cm1", incarnation, sequence, ...fields });
      const properties = { version: "1.0", application: APPLICATION };
      await (await context.connectClient()).send({ destination: TO_MANAGERS, type, properties, body });
      await context.advance(0);
    }
    const getHostStates = async (manager: AgentManager) => (await manager.status()).hosts.map(({ state }) => state);

    it("orders them by incarnation and sequence, not by arrival", async () => {
      const commands = await context.collectMessages(TO_MANY);
      const { manager } = await context.startManager(createAsapLaunches(1));
      await sendReport("host-off", 2, 2);
      await sendReport("host-on", 2, 1);
      await sendReport("host-on", 1, 1);
      expect(await getHostStates(manager)).to.eql(["off"]);
      await sendReport("host-on", 3, 1);
      await sendReport("host-off", 1, 2);
      expect(await getHostStates(manager)).to.eql(["on"]);
      expect(commands.map(({ type, body }) => `${type} ${body.incarnation}`)).to.eql(["start-asap-agent 3"]);
    });

    it("ignores a stale heartbeat", async () => {
      const commands = await context.collectMessages(TO_MANY);
      await context.startManager(createAsapLaunches(1));
      await sendReport("host-on", 1, 1);
      await sendReport("asap-started", 1, 3, { agentGroupName: "L1", token: commands[0]?.body.token });
      await sendReport("host-heartbeat", 1, 2, { running: [] });
      expect(commands).to.have.length(1);
    });

    it("accepts a host that restarted with its clock set back", async () => {
      const { manager } = await context.startManager({});
      await sendReport("host-off", 2, 9);
      for (let sequence = 1; sequence <= 7; sequence++) {
        await sendReport("host-heartbeat", 1, sequence);
        await context.advance(3000);
      }
      expect(await getHostStates(manager)).to.eql(["on"]);
    });

    it("sends no command after a late start if the live hosts are unchanged", async () => {
      await context.startHost("cm1");
      await (await context.startManager(createAsapLaunches(4))).close();
      await (await context.startHost("cm2")).close();
      const commands = await context.collectMessages(TO_MANY);
      await context.startManager(createAsapLaunches(4));
      await context.advance(30_000);
      expect(commands).to.eql([]);
    });

    it("declares no host dead when the clock jumps", async () => {
      await context.startHosts();
      const { manager } = await context.startManager(createAsapLaunches(3));
      const before = context.running;
      for (const jump of [86_400_000, -2 * 86_400_000]) {
        context.clock.set(context.clock.now() + jump);
        await context.advance(30_000);
        expect(await getHostStates(manager)).to.eql(["on", "on", "on"]);
        expect(context.running).to.eql(before);
      }
      expect(context.findLogs(/host's lease expired/)).to.eql([]);
    });

    it("leaves a report with the broker until it is stored", async () => {
      const first = await context.startManager({});
      first.scheduler.runTransition = () => Promise.reject(new Error("disk full"));
      await sendReport("host-on", 1, 1);
      await first.close();
      expect(await getHostStates((await context.startManager({})).manager)).to.eql(["on"]);
    });

    it("resumes when the store recovers", async () => {
      const { manager, scheduler } = await context.startManager({
        Nightly: createScheduledLaunch(),
        Always: createAsapLaunch(),
      });
      const { runTransition } = scheduler;
      scheduler.runTransition = () => Promise.reject(new Error("disk full"));
      await context.startHost("cm1");
      await context.advance(60_000);
      expect(manager.health().ok).to.equal(false);
      scheduler.runTransition = runTransition;
      await context.advance(10_000);
      expect(manager.health()).to.eql({ ok: true, problems: [] });
      expect(context.events).to.have.members(["start Always cm1", "ran Nightly cm1"]);
    });

    it("reads none until it has a pool", async () => {
      const { manager } = await context.startManager();
      await sendReport("host-on", 1, 1);
      expect(await getHostStates(manager)).to.eql([]);
      await manager.setPool("night", SERVERS);
      await context.advance(0);
      expect(await getHostStates(manager)).to.eql(["on"]);
    });

    it("dead-letters invalid reports, and continues", async () => {
      const deadLetters = await context.collectMessages(DEAD_LETTERS);
      const { manager } = await context.startManager({});
      await sendReport("host-awake", 1, 1);
      await sendReport("host-on", -1, 1);
      await sendReport("host-on", 1, 1, { running: [null] });
      await sendReport("agent-result", 1, 1, {
        runMode: "asap",
        agentGroupName: "a",
        executionId: "e",
        startedAt: 2 ** 51,
      });
      await sendReport("host-on", 1, 1);
      const reasons = deadLetters.map(({ properties }) => properties.citrineReason?.split(" ")[0]);
      expect(reasons).to.eql(["JMSType", "incarnation", "agentGroupName", "startedAt"]);
      expect(await getHostStates(manager)).to.eql(["on"]);
    });

    it("purges earlier incarnations", async () => {
      const { scheduler } = await context.startManager({});
      for (let restart = 0; restart < 5; restart++) await (await context.startHost("cm1")).close();
      await context.advance(11 * 60_000);
      expect(await scheduler.runQuery((view) => view.find("extensionRecordsByKind", "host"))).to.have.length(1);
    });
  });
});
