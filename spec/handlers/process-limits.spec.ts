import { expect } from "chai";
import { workerHandler } from "../../lib/handlers/index.ts";
import { WorkerExecutor } from "../../lib/index.ts";
import { waitUntil } from "../support/wait-until.ts";
import { JOBS_MODULE, useScheduler } from "./scheduler-context.ts";

describe("the process limits of built-in handlers", () => {
  const context = useScheduler({ concurrency: 1000 });

  const countFires = async (state: string) => (await context.scheduler.listFires({ state, limit: 1000 })).items.length;

  async function enqueueFires(job, count: number) {
    await context.scheduler.addJob(job);
    return context.scheduler.transaction(async (tx) => {
      const ids = [];
      while (ids.length < count) ids.push(await tx.enqueue(job.name, {}));
      return ids;
    });
  }

  async function explainPendingFire() {
    const [{ id }] = (await context.scheduler.listFires({ state: "pending" })).items;
    return (await context.scheduler.explain({ fire: id })).text;
  }

  it("does not count the wait for a thread against a run's timeout", async () => {
    await using executor = new WorkerExecutor({ threads: 2 });
    const handler = workerHandler({ module: JOBS_MODULE, export: "sleepOneSecond", executor });
    let sleepCount = 0;
    const sleepCounter = {
      get: (fire, field) => (field === "sleep" ? (duration) => ++sleepCount && fire.sleep(duration) : fire[field]),
    };
    context.scheduler.addHandler(
      "sleep",
      Object.assign((fire) => handler(new Proxy(fire, sleepCounter)), handler),
    );
    const outcomes = [];
    context.scheduler.on("completed", ({ outcome }) => outcomes.push(outcome));
    await enqueueFires({ name: "sleep", handler: "sleep", timeout: "5s" }, 80);
    for (let startedCount = 2; startedCount <= 80; startedCount += 2) {
      await waitUntil(`${startedCount} runs to start`, () => sleepCount === startedCount);
      if (startedCount === 2) expect(await explainPendingFire()).to.match(/worker threads \(2\b/);
      await context.clock.advance("1s");
    }
    await waitUntil("every run to end", () => outcomes.length === 80);
    expect(outcomes).to.deep.equal(Array(80).fill("succeeded"));
  });

  it("limits module jobs on worker threads, and not those on the main thread", async () => {
    const { slots } = new WorkerExecutor();
    const options = { path: JOBS_MODULE, export: "sleepOneSecond" };
    await enqueueFires({ name: "threaded", handler: "module", options: { ...options, worker: true } }, slots + 3);
    await enqueueFires({ name: "inline", handler: "module", options }, slots + 3);
    await waitUntil("the runs to start", async () => (await countFires("running")) >= 2 * slots + 3);
    expect(await countFires("pending")).to.equal(3);
    expect(await explainPendingFire()).to.contain(`worker threads (${slots}`);
  });

  it("runs at most 250 commands at once", async () => {
    await enqueueFires({ name: "wait", handler: "command", options: { command: ["sleep", "600"] } }, 260);
    await waitUntil("250 commands to start", async () => (await countFires("running")) >= 250);
    expect(await countFires("running")).to.equal(250);
    expect(await explainPendingFire()).to.contain("commands (250");
  });
});
