import { expect } from "chai";
import { silentLogger } from "../../lib/common/logger.ts";
import { workerHandler } from "../../lib/handlers/index.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/index.ts";
import { captureRejection } from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";

const module = new URL("../fixtures/workers/tasks.mjs", import.meta.url);
const START_TIME = Date.parse("2030-01-01T00:00:00Z");

describe("workerHandler", () => {
  let scheduler: Scheduler;
  let clock: ManualClock;
  let results: unknown[];
  let sleepCount: number;

  beforeEach(async () => {
    clock = new ManualClock(START_TIME);
    scheduler = await Scheduler.open({ store: new RamStore(), clock, logger: silentLogger, handlers: { tick() {} } });
    results = [];
    sleepCount = 0;
    scheduler.on("completed", ({ result }) => results.push(result));
    await scheduler.start();
  });
  afterEach(() => scheduler.close({ grace: 0 }));

  async function fireExport(name: string, job = {}) {
    const handler = workerHandler({ module, export: name });
    const sleepCounter = {
      get: (fire, field) => (field === "sleep" ? (duration) => ++sleepCount && fire.sleep(duration) : fire[field]),
    };
    scheduler.addHandler(name, (fire) => handler(new Proxy(fire, sleepCounter)));
    await scheduler.addJob({ name, handler: name, ...job });
    await scheduler.fireJob(name);
  }
  const waitForHistory = (job: string) => waitUntil(`${job} to end`, async () => (await scheduler.history({ job }))[0]);

  it("passes the fire to the handler, and forwards what it saves, notes and returns", async () => {
    await fireExport("report", { data: { runs: 1 }, options: { size: 3 } });
    expect(await waitForHistory("report")).to.deep.include({ outcome: "succeeded", detail: { onWorker: true } });
    expect((await scheduler.getJob("report")).data).to.deep.equal({ runs: 2 });
    const trigger = { group: "DEFAULT", name: "report" };
    expect(results).to.deep.equal([
      { trigger, scheduledAt: new Date(START_TIME), attempt: 1, options: { size: 3 }, aborted: false },
    ]);
  });

  it("lets other triggers fire during an infinite loop, which its timeout terminates", async () => {
    await fireExport("noteThenSpin", { timeout: "10s" });
    await waitUntil("the loop to begin", () => sleepCount);
    await scheduler.schedule({ name: "tick", handler: "tick", every: "4s" });
    await clock.advanceTo(START_TIME + 10_000);
    expect((await scheduler.getTrigger("tick")).timesFired).to.equal(3);
    expect(await waitForHistory("noteThenSpin")).to.deep.include({
      outcome: "timed-out",
      detail: { reached: "the loop" },
    });
  });

  it("sleeps on the scheduler's clock, unaffected by the crash of another thread", async () => {
    await fireExport("sleepOneHour");
    await waitUntil("the sleep to begin", () => sleepCount);
    await fireExport("exit");
    expect((await waitForHistory("exit")).error).to.contain("code: 3");
    await clock.advanceTo(START_TIME + 3_600_000);
    expect(await waitForHistory("sleepOneHour")).to.include({ outcome: "succeeded" });
    expect(results).to.include("resumed");
  });

  it("fails a run that saves what cannot be stored", async () => {
    await fireExport("saveDate");
    expect((await waitForHistory("saveDate")).error)
      .to.contain("when")
      .and.contain("JSON");
  });

  it("accepts a Temporal.Duration in sleep and postpone", async () => {
    await fireExport("useTemporalDurations");
    await waitUntil("the sleep to begin", () => sleepCount);
    await clock.advanceTo(START_TIME + 60_000);
    const postponed = await waitUntil("the fire to be postponed", async () =>
      (await scheduler.listFires({})).items.find(({ waitingFor }) => waitingFor),
    );
    expect(postponed).to.include({ state: "pending", waitingFor: "the next hour" });
    await clock.advanceTo(START_TIME + 60_000 + 3_600_000 - 1);
    expect(sleepCount).to.equal(1);
    await clock.advance(1);
    await waitUntil("the second attempt", () => sleepCount === 2);
  });

  it("forwards a skip", async () => {
    await fireExport("skip");
    expect(await waitForHistory("skip")).to.include({ outcome: "skipped", message: "nothing to do" });
  });

  it("reports a result that cannot be cloned to waitForResult, and does not fail the attempt", async () => {
    await fireExport("returnFunction");
    const { fireId, outcome } = await waitForHistory("returnFunction");
    expect(outcome).to.equal("succeeded");
    expect(await captureRejection(scheduler.waitForResult(fireId))).to.include({ code: "INVALID_RESULT" });
  });
});
