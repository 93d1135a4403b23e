import { once } from "node:events";
import { expect } from "chai";
import { type Agent, DEAD_LETTERS } from "../../lib/dispatch/index.ts";
import { markAsResent, TO_ANY, TO_MANY } from "../../lib/dispatch/protocol.ts";
import type { Scheduler } from "../../lib/index.ts";
import { sleep } from "../../lib/time/clock/clock.ts";
import { captureRejection } from "../support/test-context.ts";
import {
  APPLICATION,
  createAsapLaunch,
  createScheduledLaunch,
  type DispatchTestContext,
  interceptSends,
  START_TIME,
  useTestContext,
} from "./test-context.ts";

const UUID = /^[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/;

/** Returns a launch's history entries, oldest first. */
async function listResults(scheduler: Scheduler, trigger = "Nightly") {
  return (await scheduler.history({ trigger })).reverse();
}

async function listResultHosts(scheduler: Scheduler) {
  return (await listResults(scheduler)).flatMap(({ detail }) => detail?.hosts).map(({ host }) => host);
}

describe("Scheduled launches", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });
  const createSlowAgent =
    (durationMs: number): Agent =>
    async ({ host, agentGroupName, signal }) => {
      context.events.push(`ran ${agentGroupName} ${host}`);
      await sleep(context.clock, durationMs, signal);
    };

  it("address the whole pool in the wire format, even if no host has reported", async () => {
    const [any, many] = [await context.collectMessages(TO_ANY), await context.collectMessages(TO_MANY)];
    const agents = [{ agentId: "StatusRkk", agentName: "Статус РКК", maxExecutionTime: 60, parameters: { a: "1" } }];
    await context.startManager(
      { One: createScheduledLaunch("any", { agents }), All: createScheduledLaunch("many", { agents }) },
      ["cm1", "cm1.a.ru"],
    );
    await context.advance(10_000);
    const hosts = "|cm1||cm1.a.ru|";
    for (const [[message, ...rest], agentGroupName] of [[any, "One"] as const, [many, "All"] as const]) {
      expect(rest).to.eql([]);
      expect(message?.body.executionId).to.match(UUID);
      expect(message).to.eql({
        type: "run-shcheduled-agent",
        properties: { version: "1.0", application: APPLICATION, "target-hosts": hosts, targetHosts: hosts },
        body: { runMode: "schedule", agentGroupName, executionId: message?.body.executionId, agents },
      });
    }
  });

  it("run on one host in mode ANY, and history records the host, the duration and the outcome", async () => {
    await context.startHosts({ agents: { RunOnce: createSlowAgent(2500) } });
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch() });
    await context.advance(20_000);
    expect(context.events).to.have.length(1);
    const [entry, ...rest] = await listResults(scheduler);
    expect(entry).to.deep.include({ outcome: "succeeded", duration: 2500, scheduledAt: new Date(START_TIME + 10_000) });
    expect(`ran Nightly ${entry?.detail?.host}`).to.equal(context.events[0]);
    expect(rest).to.eql([]);
  });

  it("run in mode MANY on each host of their application and pool, by its exact name", async () => {
    for (const name of ["cm1", "cm1.a.ru", "cm_2", "cmx2"]) await context.startHost(name);
    await context.startHost("cm1", { application: "another" });
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch("many") }, ["cm1", "cm_2"]);
    await context.advance(60_000);
    expect(context.events).to.have.members(["ran Nightly cm1", "ran Nightly cm_2"]);
    expect(await listResultHosts(scheduler)).to.have.members(["cm1", "cm_2"]);
  });

  it("can be fired and paused by the launch's name", async () => {
    await context.startHost("cm1");
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch(), Always: createAsapLaunch() });
    await scheduler.pause("Nightly");
    await context.advance(20_000);
    await scheduler.fireNow("Nightly");
    const error = await scheduler.fireJob("Always").catch((thrown) => thrown);
    await context.advance(0);
    expect(context.events).to.eql(["start Always cm1", "ran Nightly cm1"]);
    expect(error).to.include({ code: "CONFLICT" });
  });

  it("cannot be created for an ASAP launch by enqueue or by a trigger", async () => {
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch(), Always: createAsapLaunch() });
    const enqueueError = await captureRejection(scheduler.enqueueMany([{ job: "Nightly" }, { job: "Always" }]));
    expect(enqueueError).to.include({ code: "CONFLICT" });
    expect(enqueueError.message).to.contain('"Always"');
    expect(enqueueError.path.slice(-2)).to.eql([1, "job"]);
    expect(await captureRejection(scheduler.enqueue("Always"))).to.include({ code: "CONFLICT" });
    expect(await captureRejection(scheduler.schedule({ job: "Always", every: "1m" }))).to.include({ code: "CONFLICT" });
    expect([await scheduler.countFires(), await scheduler.countTriggers()]).to.eql([0, 1]);
  });

  it("cannot be created for an ASAP launch by onSuccess or onFailure", async () => {
    const { scheduler, manager } = await context.startManager({ Always: createAsapLaunch() });
    const jobError = await captureRejection(
      scheduler.addJob([
        { name: "a", handler: "a" },
        { name: "b", handler: "b", onFailure: ["a", "Always"] },
      ]),
    );
    expect(jobError).to.deep.include({ code: "CONFLICT", path: ["jobs", 1, "onFailure"] });
    expect(jobError.message).to.contain('"Always"');

    const first = { ...createScheduledLaunch(), onSuccess: "Always" };
    const launchError = await captureRejection(manager.setLaunch("First", first));
    expect(launchError).to.deep.include({ code: "CONFLICT", path: ["launches", "First", "onSuccess"] });
    expect(await scheduler.countJobs()).to.equal(1);

    const { pools } = await manager.status();
    await manager.apply({
      pools: Object.fromEntries(pools.map(({ name, servers }) => [name, servers])),
      launches: { First: first, Always: createScheduledLaunch() },
    });
    expect(await scheduler.countJobs()).to.equal(2);
  });

  it("go to a host with a free slot", async () => {
    await context.startHost("cm1", { agents: { RunOnce: createSlowAgent(600_000) }, concurrency: 2 });
    await context.startHost("cm2");
    await context.startManager({ Often: createScheduledLaunch("any", { triggers: [{ every: "1s", repeat: 19 }] }) });
    await context.advance(20_000);
    expect(context.events.filter((event) => event.endsWith("cm1"))).to.have.length(2);
    expect(context.events).to.have.length(20);
  });

  it("go to another host when the first crashes", async () => {
    const cm1 = await context.startHost("cm1", { agents: { RunOnce: createSlowAgent(600_000) } });
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch() });
    await context.advance(10_000);
    await context.startHost("cm2");
    await cm1.crash();
    expect(context.events).to.eql(["ran Nightly cm1", "ran Nightly cm2"]);
    await context.advance(40_000);
    const results = (await listResults(scheduler)).map(({ outcome, detail }) => `${outcome} ${detail?.host}`);
    expect(results).to.eql(["succeeded cm2", "interrupted cm1"]);
  });

  it("wait in the store while the broker is down", async () => {
    await context.startHost("cm1");
    await context.startManager({ Nightly: createScheduledLaunch() });
    context.bus.stop();
    await context.advance(120_000);
    await context.bus.start();
    await context.advance(15_000);
    expect(context.events).to.eql(["ran Nightly cm1"]);
  });

  it("expire if the broker stays down", async () => {
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch("any", { expiresAfter: "1m" }) });
    context.bus.stop();
    await context.advance(120_000);
    await context.bus.start();
    await context.advance(30_000);
    const [entry, ...rest] = await listResults(scheduler);
    expect(entry).to.include({ outcome: "skipped", reason: "expired" });
    expect(entry?.message).to.contain("The broker is down");
    expect(rest).to.eql([]);
  });

  it("run late after a misfire that is longer than their expiry", async () => {
    const launches = { Nightly: createScheduledLaunch("any", { expiresAfter: "10s" }) };
    await (await context.startManager(launches)).close();
    await context.advance(3_600_000);
    await context.startHost("cm1");
    await context.startManager(launches);
    expect(context.events).to.eql(["ran Nightly cm1"]);
  });

  for (const mode of ["any", "many"] as const) {
    it(`are recorded as skipped if no host starts them in mode ${mode}, and leave no record`, async () => {
      const { scheduler } = await context.startManager({
        Nightly: createScheduledLaunch(mode, { expiresAfter: "1m" }),
      });
      await context.advance(100_000);
      const [entry, ...rest] = await listResults(scheduler);
      expect(entry).to.include({ outcome: "skipped", reason: "expired" });
      expect(entry?.message).to.contain("No host reported starting");
      expect(rest).to.eql([]);
      const kinds = await scheduler.runQuery((view) => view.getAll("extensionRecords").map(({ kind }) => kind));
      expect(kinds).to.have.members(["pool", "launch|scheduled", "balance"]);
    });

    it(`run once in mode ${mode} when a confirmation is lost and they are sent again`, async () => {
      let sendCount = 0;
      context.wrapBroker = interceptSends(async (message, send) => {
        await send(message);
        if (message.type !== "run-shcheduled-agent" || sendCount++ > 0) return;
        context.bus.stop();
        await send(message).finally(() => context.bus.start());
      });
      await context.startHosts({ agents: { RunOnce: createSlowAgent(5000) } });
      const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch(mode) });
      await context.advance(60_000);
      // A host that reports before the next attempt makes a second copy unnecessary.
      expect(sendCount).to.equal(mode === "any" ? 1 : 2);
      expect(context.events).to.have.length(mode === "any" ? 1 : 3);
      expect(await listResultHosts(scheduler)).to.have.length(context.events.length);
    });
  }

  it("run once when a second copy reaches another host before the first host has reported", async () => {
    context.wrapBroker = interceptSends(async (message, send) => {
      if (message.type === "scheduled-started" && !JSON.parse(message.body).claim) await sleep(context.clock, 500);
      await send(message);
      if (message.type === "run-shcheduled-agent") await send(markAsResent(message));
    });
    await context.startHosts();
    await context.startManager({ Nightly: createScheduledLaunch() });
    await context.advance(60_000);
    expect(context.events).to.have.length(1);
  });

  it("keep the number of stored records bounded", async () => {
    await context.startHost("cm1");
    const { scheduler } = await context.startManager({
      Often: createScheduledLaunch("any", { triggers: [{ every: "5s" }], expiresAfter: "5m" }),
    });
    const countRecordsAfter = async (minutes: number) => {
      await context.advance(minutes * 60_000);
      return scheduler.runQuery((view) => view.getAll("extensionRecords").length);
    };
    const earlier = await countRecordsAfter(8);
    expect(await countRecordsAfter(4))
      .to.be.at.most(earlier + 2)
      .and.below(100);
  });

  it("run once when the broker restarts during the run and redelivers them to another host", async () => {
    await context.startHosts({ agents: { RunOnce: createSlowAgent(30_000) } });
    await context.startManager({ Nightly: createScheduledLaunch() });
    await context.advance(11_000);
    const initialRunCount = context.events.length;
    context.bus.stop();
    await context.advance(1000);
    await context.bus.start();
    await context.advance(90_000);
    expect([initialRunCount, context.events.length]).to.eql([1, 1]);
  });

  it("are resent if their only copy was dropped for a host that then crashes", async () => {
    const cm1 = await context.startHost("cm1", { agents: { RunOnce: createSlowAgent(600_000) } });
    await context.startManager({ Nightly: createScheduledLaunch() });
    await context.advance(10_000);
    const cm2 = await context.startHost("cm2");
    context.bus.cut(cm2.connection);
    await context.bus.mend(cm2.connection);
    await cm1.crash();
    expect(context.events).to.eql(["ran Nightly cm1"]);
    await context.advance(40_000);
    expect(context.events).to.eql(["ran Nightly cm1", "ran Nightly cm2"]);
  });

  it("reach a live host that was reconnecting when they were sent in mode MANY", async () => {
    const [cm1] = await context.startHosts();
    await context.startManager({ Nightly: createScheduledLaunch("many") });
    await context.advance(9000);
    context.bus.cut(cm1.connection);
    await context.advance(2000);
    await context.bus.mend(cm1.connection);
    await context.advance(60_000);
    expect(context.events).to.have.members(["ran Nightly cm1", "ran Nightly cm2", "ran Nightly cm3"]);
  });

  it("are aborted at maxExecutionTime, and free their slot even if the agent keeps running", async () => {
    const reasons: string[] = [];
    const Hang: Agent = async ({ signal }) => {
      await once(signal, "abort");
      reasons.push(signal.reason.code);
      await new Promise(() => {});
    };
    await context.startHost("cm1", { agents: { Hang } });
    const { scheduler } = await context.startManager({
      Nightly: createScheduledLaunch("any", { agents: [{ agentId: "Hang", maxExecutionTime: 3 }] }),
      Later: createScheduledLaunch("any", { triggers: [{ at: START_TIME + 11_000 }] }),
    });
    await context.advance(13_000);
    expect(reasons).to.eql(["TIMED_OUT"]);
    expect((await listResults(scheduler))[0]).to.include({ outcome: "timed-out", duration: 3000 });
    expect(context.events).to.eql(["ran Later cm1"]);
  });

  it("fail on an unknown agent, and are dead-lettered once the other agents have run", async () => {
    const deadLetters = await context.collectMessages(DEAD_LETTERS);
    await context.startHost("cm1");
    const agents = [{ agentId: "toString" }, { agentId: "RunOnce" }];
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch("any", { agents }) });
    await context.advance(10_000);
    expect(context.events).to.eql(["ran Nightly cm1"]);
    expect((await listResults(scheduler))[0]?.error).to.contain('Host "cm1" has no agent "toString"');
    expect(context.findLogs(/^A launch failed on a host/)).to.have.length(1);
    expect(deadLetters.map(({ body }) => body.agentGroupName)).to.eql(["Nightly"]);
  });

  it("finish during a shutdown, while the host's ASAP launches move", async () => {
    const cm1 = await context.startHost("cm1", { agents: { RunOnce: createSlowAgent(20_000) } });
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch(), Always: createAsapLaunch() });
    await context.advance(10_000);
    await context.startHost("cm2");
    const closing = cm1.host.close();
    await context.advance(1000);
    expect(context.running).to.eql({ cm2: ["Always"] });
    await context.advance(19_000);
    await closing;
    expect((await listResults(scheduler)).map(({ outcome }) => outcome)).to.eql(["succeeded"]);
  });

  it("go to another host when they exceed the grace period", async () => {
    const cm1 = await context.startHost("cm1", { agents: { RunOnce: createSlowAgent(600_000) } });
    const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch() });
    await context.advance(10_000);
    await context.startHost("cm2");
    await cm1.close(5000);
    const results = (await listResults(scheduler)).map(({ outcome, detail }) => `${outcome} ${detail?.host}`);
    expect(results).to.eql(["interrupted cm1", "succeeded cm2"]);
  });
});
