import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { ManualClock, StateAgent, WorkerExecutor } from "../../lib/index.ts";
import { captureRejection } from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";
import { expectInvalidArgument, runNode } from "./helpers.ts";

const module = new URL("../fixtures/workers/tasks.mjs", import.meta.url);

describe("WorkerExecutor", () => {
  const clock = new ManualClock(0);
  const workers = new WorkerExecutor({ timeout: "1m", clock, resourceLimits: { maxOldGenerationSizeMb: 48 } });
  after(() => workers.close());

  const sendExport = (name: string, ...args: unknown[]) =>
    new StateAgent(0).sendVia(workers, { module, export: name }, ...args);
  const captureActionError = async (agent: StateAgent<number>) => (await captureRejection(agent.settled())).cause;

  async function startBusyAgent() {
    const cells = new Int32Array(new SharedArrayBuffer(8));
    const agent = sendExport("spinUntilReleased", cells);
    const getIterationCount = () => Atomics.load(cells, 0);
    await waitUntil("the action to start", () => getIterationCount() !== 0);
    return { agent, getIterationCount, release: () => Atomics.store(cells, 1, 1) };
  }

  it("runs an export on another thread, in order with the state agent's other actions", async () => {
    const agent = new StateAgent(1)
      .sendVia(workers, { module }, 2)
      .send((value) => value * 10)
      .sendVia(workers, { module: fileURLToPath(module) }, 4);
    const thread = sendExport("getThreadId");
    await Promise.all([agent.settled(), thread.settled()]);
    expect(agent.value).to.equal(34);
    expect(thread.value).to.be.above(0);
  });

  it("terminates the thread of an action that times out", async () => {
    const { agent, getIterationCount } = await startBusyAgent();
    const failure = captureActionError(agent);
    await clock.advanceTo(clock.now() + 60_000);
    expect(await failure).to.include({ code: "TIMEOUT" });
    let last = 0;
    await waitUntil("the loop to stop", () => {
      const before = last;
      last = getIterationCount();
      return last === before;
    });
  });

  it("fails only the action whose thread exits, throws from a timer or runs out of memory", async () => {
    const unaffected = await startBusyAgent();
    const errors = await Promise.all(
      ["exit", "throwLater", "fillMemory"].map((name) => captureActionError(sendExport(name))),
    );
    unaffected.release();
    await unaffected.agent.sendVia(workers, { module }, 10).settled();
    expect(errors[0].message).to.contain("code: 3");
    expect(errors[1].message).to.contain("JSON");
    expect(errors[2].message).to.contain("memory");
    expect(unaffected.agent.value).to.equal(11);
  });

  it("fails an action that is missing, throws null, or has an uncloneable argument or result", async () => {
    expect((await captureActionError(sendExport("absent"))).message).to.match(/"absent".* default, exit, /);
    expect((await captureActionError(sendExport("throwNull"))).message).to.equal("null");
    expect((await captureActionError(sendExport("default", () => {}))).message).to.contain("cloned");
    expect(await captureActionError(sendExport("returnFunction"))).to.include({ code: "INVALID_DATA" });
  });

  it("keeps the thread's source out of errors and stack traces", async () => {
    const missing = new URL("missing.mjs", module);
    const notFound = await captureActionError(new StateAgent(0).sendVia(workers, { module: missing }));
    expect(notFound).to.include({ code: "ERR_MODULE_NOT_FOUND" });
    expect(notFound.message).to.contain("missing.mjs");
    for (const { message, stack } of [notFound, await captureActionError(sendExport("absent"))])
      expect(message + stack).not.to.contain("data:");
  });

  it("queues calls beyond its threads, and drops a queued call that is aborted", async () => {
    await using executor = new WorkerExecutor({ threads: 1 });
    const call = { url: module.href, name: "getThreadId", args: [] };
    const [first, aborted, last] = [new AbortController(), new AbortController(), new AbortController()];
    const runs = [first, aborted, last].map(({ signal }) => executor.run(call, signal).catch(String));
    aborted.abort("aborted");
    const [threadId, ...rest] = await Promise.all(runs);
    expect(threadId).to.be.above(0);
    expect(rest).to.deep.equal(["aborted", threadId]);
  });

  it("throws synchronously for a relative path or a closure", () => {
    expectInvalidArgument(() => new StateAgent(0).sendVia(workers, { module: "./tasks.mjs" }), "module", "./tasks.mjs");
    expectInvalidArgument(() => new StateAgent(0).sendVia(workers, (value) => value), "action");
  });

  it("terminates its threads at the end of an await using block", async () => {
    const cells = new Int32Array(new SharedArrayBuffer(8));
    const agent = new StateAgent(0);
    let rejection;
    {
      await using executor = new WorkerExecutor();
      rejection = captureActionError(agent.sendVia(executor, { module, export: "spinUntilReleased" }, cells));
      await waitUntil("the action to start", () => Atomics.load(cells, 0) !== 0);
    }
    expect(await rejection).to.be.an("error");
    expect(agent.value).to.equal(0);
  });

  it("keeps the process alive only while an action runs", async () => {
    const stdout = await runNode(
      "--input-type=module",
      "--eval",
      `import { StateAgent, WorkerExecutor } from "citrine-scheduler";
       const agent = new StateAgent(1).sendVia(new WorkerExecutor(), { module: ${JSON.stringify(module)} }, 2);
       process.on("exit", () => console.log(agent.value));
       setTimeout(() => console.log("kept alive"), 25_000).unref();`,
    );
    expect(stdout).to.equal("3");
  });
});
