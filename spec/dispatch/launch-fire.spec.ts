import { expect } from "chai";
import type { Agent, LaunchInput } from "../../lib/dispatch/index.ts";
import { parseDispatch } from "../../lib/dispatch/launch.ts";
import { TO_ANY } from "../../lib/dispatch/protocol.ts";
import { sleep } from "../../lib/time/clock/clock.ts";
import { deregisterNode } from "../../lib/transitions/cluster/lease.ts";
import { FileStore } from "../../stores/file/file-store.ts";
import { createTempDirectory } from "../support/temp.ts";
import {
  createAsapLaunch,
  createScheduledLaunch,
  type DispatchTestContext,
  interceptSends,
  SERVERS,
  useTestContext,
} from "./test-context.ts";

describe("The fire of a launch", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });
  const RunForOneMinute: Agent = async ({ executionId, signal }) => {
    context.events.push(executionId);
    await sleep(context.clock, 60_000, signal);
  };
  const startSlowHost = (name = "cm1") => context.startHost(name, { agents: { RunOnce: RunForOneMinute } });
  const createLaunch = (overrides: Partial<LaunchInput> = {}) =>
    createScheduledLaunch("any", { triggers: [], ...overrides });
  const listOutcomes = async (scheduler, job = "Nightly") =>
    (await scheduler.history({ job })).map(({ outcome }) => outcome).reverse();

  async function fireLaunch(overrides?: Partial<LaunchInput>, schedulerOptions = {}) {
    const started = await context.startManager({ Nightly: createLaunch(overrides) }, SERVERS, schedulerOptions);
    const id = await started.scheduler.fireJob("Nightly");
    await context.advance(0);
    return { ...started, id };
  }

  it("is running from the send until its host's result, which waitForResult returns", async () => {
    const { scheduler, id } = await fireLaunch();
    expect(await scheduler.getFire(id)).to.include({ state: "running" });
    expect((await scheduler.getFire(id))?.progress.hosts).to.eql([]);
    await startSlowHost();
    await context.advance(30_000);
    expect((await scheduler.getFire(id))?.progress.hosts).to.eql([{ host: "cm1", state: "running" }]);
    expect((await scheduler.explain({ fire: id })).text).to.contain('"cm1"');
    expect(await listOutcomes(scheduler)).to.eql([]);
    const result = scheduler.waitForResult(id);
    await context.advance(31_000);
    expect(await result).to.eql({
      executionId: context.events[0],
      hosts: [
        { host: "cm1", outcome: "succeeded", duration: 60_000, agents: [{ agentId: "RunOnce", outcome: "succeeded" }] },
      ],
    });
    expect(await listOutcomes(scheduler)).to.eql(["succeeded"]);
  });

  it("emits one completed event for each attempt, when its agents have ended", async () => {
    const { scheduler, id } = await fireLaunch({ retry: 1, data: { days: 7 } });
    const events: unknown[] = [];
    scheduler.on(
      "completed",
      ({ fire, outcome, error, willRetry }) => events.push([fire.id, fire.data, outcome, error?.code, willRetry]),
      { job: "Nightly" },
    );
    const RunOnce = () => {
      if (events.length === 0) throw new Error("first attempt");
    };
    await context.startHost("cm1", { agents: { RunOnce } });
    await context.advance(10_000);
    expect(events).to.eql([
      [id, { days: 7 }, "failed", "AGENT_FAILED", true],
      [id, { days: 7 }, "succeeded", undefined, false],
    ]);
  });

  it("uses no slot of the scheduler", async () => {
    const { scheduler } = await fireLaunch({}, { concurrency: 1, handlers: { work: () => "done" } });
    await scheduler.addJob({ name: "work", handler: "work" });
    await scheduler.fireJob("work");
    await context.advance(0);
    expect(await listOutcomes(scheduler, "work")).to.eql(["succeeded"]);
  });

  for (const storeKind of ["shared memory", "file"]) {
    it(`is completed by the next manager on a ${storeKind} store, and is neither recovered nor sent again`, async () => {
      const directory = createTempDirectory();
      const createOptions = () => (storeKind === "file" ? { store: new FileStore(directory) } : {});
      await startSlowHost();
      const { id, close } = await fireLaunch({}, createOptions());
      await close();
      await context.advance(10_000);
      const { scheduler } = await context.startManager(undefined, SERVERS, createOptions());
      expect(await scheduler.getFire(id)).to.include({ state: "running", attempt: 1 });
      await context.advance(51_000);
      expect(await scheduler.getFire(id)).to.include({ state: "succeeded", attempt: 1 });
      expect(context.events).to.have.length(1);
    });
  }

  it("is not sent again if its manager fails right after the send, also in a retry", async () => {
    let sendCount = 0;
    context.wrapBroker = interceptSends(async (message, send) => {
      await send(message);
      if (message.type !== "run-shcheduled-agent" || ++sendCount !== 2) return;
      while (context.events.length < 2) await new Promise(setImmediate);
      await new Promise(setImmediate);
      await scheduler.runTransition((changeSet) => deregisterNode(changeSet, scheduler.node));
    });
    const RunOnce: Agent = (run) => {
      if (context.events.length > 0) return RunForOneMinute(run);
      context.events.push(run.executionId);
      throw new Error("first attempt");
    };
    await context.startHost("cm1", { agents: { RunOnce } });
    const { scheduler, id } = await fireLaunch({ retry: 1 });
    await context.advance(120_000);
    expect(await scheduler.getFire(id)).to.include({ state: "succeeded" });
    expect(await listOutcomes(scheduler)).to.eql(["failed", "interrupted", "succeeded"]);
    expect([sendCount, context.events.length]).to.eql([2, 2]);
  });

  it("is retried with a new executionId, and then fires onFailure", async () => {
    const Fail: Agent = ({ executionId }) => {
      context.events.push(executionId);
      throw new Error("no database");
    };
    const received: unknown[] = [];
    await context.startHost("cm1", { agents: { Fail, RunOnce: ({ data }) => received.push(data.after.error) } });
    const { scheduler } = await context.startManager({
      Nightly: createLaunch({ agents: [{ agentId: "Fail" }], retry: 2, onFailure: "Alert" }),
      Alert: createLaunch(),
    });
    const id = await scheduler.fireJob("Nightly");
    await context.advance(60_000);
    expect(new Set(context.events).size).to.equal(3);
    expect(await scheduler.getFire(id)).to.include({ state: "failed", attempt: 3 });
    expect(received).to.eql(["Fail on cm1: no database"]);
    await scheduler.retryFires([id]);
    await context.advance(60_000);
    expect(new Set(context.events).size).to.equal(6);
  });

  it("fires onSuccess only when its agents have ended", async () => {
    await startSlowHost();
    const { scheduler } = await context.startManager({
      Nightly: createLaunch({ onSuccess: "Next" }),
      Next: createLaunch(),
    });
    await scheduler.fireJob("Nightly");
    await context.advance(59_000);
    expect(context.events).to.have.length(1);
    await context.advance(2000);
    expect(context.events).to.have.length(2);
  });

  for (const [overlap, expectedOutcomes] of [
    ["skip", ["skipped", "succeeded"]],
    ["wait", ["succeeded", "succeeded"]],
  ] as const) {
    it(`applies overlap: ${overlap} while an agent runs`, async () => {
      await startSlowHost();
      await startSlowHost("cm2");
      const { scheduler } = await fireLaunch({ overlap });
      await scheduler.fireJob("Nightly");
      await context.advance(59_000);
      expect(context.events).to.have.length(1);
      await context.advance(70_000);
      expect(await listOutcomes(scheduler)).to.eql(expectedOutcomes);
    });
  }

  it("sends its job's data, merged with its trigger's", async () => {
    const messages = await context.collectMessages(TO_ANY);
    await context.startManager({
      Nightly: createLaunch({ data: { a: 1, b: 1 }, triggers: [{ every: "1h", data: { b: 2 } }] }),
    });
    expect(messages.map(({ body }) => body.data)).to.eql([{ a: 1, b: 2 }]);
  });

  it("fails in mode MANY if one host fails, once all have ended", async () => {
    await startSlowHost();
    await context.startHost("cm2", { agents: { RunOnce: () => Promise.reject(new Error("disk full")) } });
    const { scheduler, id } = await fireLaunch({ mode: "many" });
    await context.advance(59_000);
    expect(await scheduler.getFire(id)).to.include({ state: "running" });
    await context.advance(1000);
    expect((await scheduler.getFire(id))?.error).to.include({
      code: "AGENT_FAILED",
      message: "RunOnce on cm2: disk full",
    });
  });

  for (const mode of ["any", "many"] as const) {
    it(`fails in mode ${mode} if its only host crashes`, async () => {
      const host = await startSlowHost();
      const { scheduler, id } = await fireLaunch({ mode, expiresAfter: "1m" });
      await host.crash();
      await context.advance(120_000);
      expect(await scheduler.getFire(id)).to.include({ state: "failed" });
    });
  }

  it("times out if the result of a live host is lost", async () => {
    context.wrapBroker = interceptSends(async (message, send) => {
      if (message.type !== "agent-result") await send(message);
    });
    await context.startHost("cm1");
    const { scheduler } = await fireLaunch({ agents: [{ agentId: "RunOnce", maxExecutionTime: 10 }] });
    await context.advance(100_000);
    expect(await listOutcomes(scheduler)).to.eql(["timed-out"]);
  });

  it("expires after its launch and pool are removed and the manager restarts", async () => {
    const { manager, close, id } = await fireLaunch({ expiresAfter: "1m" });
    await manager.apply({});
    await close();
    const { scheduler } = await context.startManager();
    await context.advance(100_000);
    expect(await scheduler.getFire(id)).to.include({ state: "cancelled" });
  });

  it("ends when it is cancelled, and its host's result is still recorded", async () => {
    await startSlowHost();
    const { scheduler, id } = await fireLaunch({ retry: 1 });
    await scheduler.cancelFires([id]);
    await context.advance(100_000);
    expect(await scheduler.getFire(id)).to.include({ state: "cancelled" });
    expect(await listOutcomes(scheduler)).to.eql(["interrupted", "succeeded"]);
  });

  it("ends on delivery, with no host in its result, if it expects no reports", async () => {
    const { scheduler, id } = await fireLaunch({ expectReports: false, expiresAfter: "1m" });
    expect((await scheduler.getFire(id))?.result.hosts).to.eql([]);
    await context.advance(100_000);
    expect(await listOutcomes(scheduler)).to.eql(["succeeded"]);
  });

  it("appears in a plan when its job's fields change", async () => {
    const { manager } = await context.startManager({ Nightly: createLaunch() });
    const plan = await manager.plan({ pools: { night: SERVERS }, launches: { Nightly: createLaunch({ retry: 1 }) } });
    expect(plan.changes.map(({ details }) => details)).to.eql([["retry"]]);
  });

  for (const [field, launch] of [
    ["overlap", createLaunch({ overlap: "replace" })],
    ["retry", createLaunch({ retry: -1 })],
    ["expectReports", createLaunch({ expectReports: "no" as never })],
    ["onSuccess", createAsapLaunch("any", { onSuccess: "Next" })],
  ] as const) {
    it(`rejects an invalid ${field}`, () => {
      expect(() => parseDispatch({ pools: { night: SERVERS }, launches: { Nightly: launch } }))
        .to.throw()
        .with.deep.property("path", ["launches", "Nightly", field]);
    });
  }
});
