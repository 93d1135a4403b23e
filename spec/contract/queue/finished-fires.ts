import { expect } from "chai";
import { NonRetryableError, RetryAfterError } from "../../../lib/index.ts";
import { captureRejection, START_TIME } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";

const handlers = {
  echo: ({ data }) => data,
  returnsDate: () => ({ at: new Date(0) }),
  returnsTooMuch: () => "x".repeat(2 ** 20),
  throws({ attempt }) {
    throw Object.assign(new RangeError(`attempt ${attempt}`), { code: "E_TEST" });
  },
  throwsNonRetryable: () => Promise.reject(new NonRetryableError("550")),
  throwsRetryAfter: ({ attempt }) => attempt > 1 || Promise.reject(new RetryAfterError("30s")),
  async reportsProgress(fire) {
    fire.setProgress({ done: 1 });
    await fire.sleep("1s");
    fire.setProgress({ done: 2 });
    await fire.sleep("1h");
  },
};

export function describeFinishedFires(open) {
  const openWithJobs = async (policy = {}) => {
    const context = await open({ handlers });
    await context.scheduler.addJob(
      ["log", ...Object.keys(handlers)].map((name) => ({ name, handler: name, ...policy })),
    );
    return context;
  };
  const listIds = async (scheduler, filter) => (await scheduler.listFires(filter)).items.map(({ id }) => id);

  describe("finished fires", () => {
    it("return their result before and after the end, and for an hour", async () => {
      const context = await openWithJobs();
      const id = await context.scheduler.enqueue("echo", { n: 1 }, { delay: "1s" });
      const early = context.scheduler.waitForResult(id);
      await context.advance("1s");
      await context.restart("59m");
      expect([await early, await context.scheduler.waitForResult(id)]).to.deep.equal([{ n: 1 }, { n: 1 }]);
      expect(await context.scheduler.getFire(id)).to.deep.include({
        state: "succeeded",
        attempt: 1,
        data: { n: 1 },
        result: { n: 1 },
        error: undefined,
      });
      await context.advance("2h");
      expect(await context.scheduler.getFire(id)).to.equal(undefined);
      expect(await captureRejection(context.scheduler.waitForResult(id))).to.include({ code: "NOT_FOUND" });
    });

    it("settle every waiter: on failure, cancellation, deletion, timeout, abort and close", async () => {
      const { scheduler, advance } = await openWithJobs();
      const [failed, cancelled, deleted, pending] = await scheduler.enqueueMany([
        { job: "throws", delay: "1s" },
        ...Array(3).fill({ job: "log", delay: "1h" }),
      ]);
      const controller = new AbortController();
      const errors = [
        [failed],
        [cancelled],
        [deleted],
        [pending, { timeout: "2s" }],
        [pending, { signal: controller.signal }],
        [pending],
      ].map((input) => captureRejection(scheduler.waitForResult(...input)));
      await advance();
      await scheduler.cancelFires([cancelled]);
      await scheduler.deleteFires([deleted]);
      controller.abort({ code: "OWN_REASON" });
      await advance("2s");
      await scheduler.close();
      expect((await Promise.all(errors)).map(({ code }) => code)).to.deep.equal([
        "FIRE_FAILED",
        "FIRE_CANCELLED",
        "NOT_FOUND",
        "TIMEOUT",
        "OWN_REASON",
        "CLOSED",
      ]);
      expect((await errors[0]).cause).to.include({ name: "RangeError", code: "E_TEST" });
    });

    it("succeed even if their result cannot be stored", async () => {
      const { scheduler, advance, getOutcomes } = await openWithJobs();
      const ids = await scheduler.enqueueMany([{ job: "returnsDate" }, { job: "returnsTooMuch" }]);
      await advance();
      const errors = await Promise.all(ids.map((id) => captureRejection(scheduler.waitForResult(id))));
      expect(errors.map(({ code }) => code)).to.deep.equal(["INVALID_RESULT", "INVALID_RESULT"]);
      expect(errors[0].message).to.include("result.at");
      expect(await getOutcomes()).to.deep.equal(["succeeded", "succeeded"]);
    });

    it("keep the data and every error of a failure for 30 days, whatever created the fire", async () => {
      const context = await openWithJobs({ retry: 1 });
      await context.scheduler.enqueue("throws", { n: 1 });
      await context.scheduler.schedule({ handler: "throws", at: START_TIME, data: { n: 2 }, retry: 1 });
      await context.advance("1s");
      await context.restart("29d");
      const { items } = await context.scheduler.listFires({ state: "failed" });
      expect(items.map(({ data }) => data.n)).to.have.members([1, 2]);
      for (const { id, error, errors } of items) {
        expect(errors.map(({ attempt, message }) => [attempt, message])).to.deep.equal([
          [1, "attempt 1"],
          [2, "attempt 2"],
        ]);
        expect(error).to.include({ name: "RangeError", message: "attempt 2", code: "E_TEST" });
        expect(error.stack).to.include("finished-fires.ts");
        expect(await context.scheduler.history({ fire: id })).to.have.length(2);
      }
      await context.advance("2d");
      expect(await context.scheduler.countFires({ state: "failed" })).to.equal(0);
    });

    it("are retried under the same id with all retries, and deleted, by id or by filter", async () => {
      const { scheduler, advance, fires } = await openWithJobs({ retry: 1 });
      const [a, b, other] = await scheduler.enqueueMany([
        { job: "log", data: { fails: 3 } },
        { job: "log", data: { fails: 9 } },
        { job: "throws" },
      ]);
      await advance("1m");
      expect(await scheduler.retryFires({ job: "log" })).to.equal(2);
      await advance("1m");
      expect(fires.filter(({ id }) => id === a).map(({ attempt }) => attempt)).to.deep.equal([1, 2, 3, 4]);
      expect([
        await listIds(scheduler, { state: "succeeded" }),
        await listIds(scheduler, { state: "failed", job: "log" }),
      ]).to.deep.equal([[a], [b]]);
      expect([await scheduler.retryFires([a, "unknown"]), await scheduler.deleteFires({ job: "log" })]).to.deep.equal([
        0, 1,
      ]);
      expect(await listIds(scheduler, { state: "failed" })).to.deep.equal([other]);
    });

    it("are retried even after their non-durable job was deleted", async () => {
      const { scheduler, advance } = await openWithJobs({ durable: false });
      const id = await scheduler.enqueue("log", { fails: 1 });
      await advance();
      expect([await scheduler.hasJob("log"), await scheduler.retryFires([id])]).to.deep.equal([false, 1]);
      await advance();
      expect(await scheduler.getFire(id)).to.include({ state: "succeeded", attempt: 2 });
    });

    it("include pending and running fires that were cancelled", async () => {
      const { scheduler, advance, fires } = await openWithJobs({ retry: 3 });
      const ids = await scheduler.enqueueMany([
        { job: "log", data: { takes: "1h" } },
        { job: "log", delay: "1m" },
      ]);
      await advance();
      expect([
        await listIds(scheduler, { state: "running" }),
        await listIds(scheduler, { state: "pending" }),
      ]).to.deep.equal([[ids[0]], [ids[1]]]);
      expect([await scheduler.deleteFires([ids[0]]), await scheduler.cancelFires({ job: "log" })]).to.deep.equal([
        0, 2,
      ]);
      await advance("10m");
      expect([await listIds(scheduler, { state: "cancelled" }), fires.length]).to.deep.equal([ids, 1]);
    });

    it("follow NonRetryableError and RetryAfterError", async () => {
      const { scheduler, advance } = await openWithJobs({ retry: 5 });
      const ids = await scheduler.enqueueMany([{ job: "throwsNonRetryable" }, { job: "throwsRetryAfter" }]);
      await advance("1m");
      const [permanent, delayed] = await Promise.all(ids.map((id) => scheduler.getFire(id)));
      expect(permanent).to.include({ state: "failed", attempt: 1 });
      expect(delayed).to.deep.include({ state: "succeeded", attempt: 2, startedAt: new Date(START_TIME + 30_000) });
    });

    it("spread their retries by retry.jitter", async () => {
      const { scheduler, advance } = await openWithJobs({ retry: { attempts: 2, delay: "100s", jitter: 0.2 } });
      await scheduler.enqueueMany(Array(40).fill({ job: "throws" }));
      await advance();
      const delays = (await scheduler.listFires()).items.map(({ dueAt }) => dueAt - START_TIME);
      expect(Math.min(...delays)).to.be.within(80_000, 88_000);
      expect(Math.max(...delays)).to.be.within(92_000, 100_000);
    });

    it("show their latest progress while they run", async () => {
      const { scheduler, advance } = await openWithJobs();
      const id = await scheduler.enqueue("reportsProgress");
      await advance();
      expect(await scheduler.getFire(id)).to.deep.include({ state: "running", progress: { done: 1 } });
      await advance("1s");
      await waitUntil("the second progress value", async () => (await scheduler.getFire(id)).progress.done === 2);
    });

    it("are counted exactly for each job, beyond what history retains", async () => {
      const context = await openWithJobs({ overlap: "skip" });
      await context.scheduler.schedule({ name: "t", job: "log", every: "1s", repeat: 104 });
      await context.scheduler.enqueueMany([{ job: "throws" }, { job: "throws" }, { job: "throws", delay: "1h" }]);
      await context.advance("2m");
      await context.restart();
      const stats = Object.fromEntries((await context.scheduler.jobStats()).map((each) => [each.job.name, each]));
      expect(await context.scheduler.history({ trigger: "t", limit: 1000 })).to.have.length(100);
      expect(stats.log).to.include({ succeeded: 105, failed: 0, skipped: 0, pending: 0 });
      expect(stats.throws).to.deep.include({
        failedFires: 1,
        succeeded: 0,
        failed: 1,
        skipped: 1,
        pending: 1,
        earliestDueAt: new Date(START_TIME + 3_600_000),
      });
    });

    it("that failed are counted exactly for 24 hours, beyond what history retains", async () => {
      const context = await openWithJobs();
      await context.scheduler.schedule([
        { name: "once", job: "throws", at: START_TIME },
        { name: "noisy", job: "throws", every: "1s", repeat: 101 },
      ]);
      await context.advance("23h");
      await context.scheduler.fireJob("throws");
      await context.advance("1s");
      await context.restart();
      const summarize = async (options) => {
        const { count, more, triggerCount, triggers } = (await context.scheduler.summarizeFailures(options)).failed;
        return [count, more, triggerCount, triggers.map(({ latest, count }) => `${latest.trigger.name} ${count}`)];
      };
      expect(await summarize({ limit: 2 })).to.deep.equal([104, false, 3, ["throws 1", "noisy 102"]]);
      expect(await summarize({ limit: 2, order: "rarest" })).to.deep.equal([104, false, 3, ["throws 1", "once 1"]]);
      await context.advance("2h");
      expect(await summarize({})).to.deep.equal([1, false, 1, ["throws 1"]]);
    });

    it("that are manual are created once for each key, also across a restart", async () => {
      const context = await openWithJobs();
      await context.scheduler.schedule({ name: "log", job: "log", at: START_TIME + 3_600_000 });
      const fireAll = (key) =>
        Promise.all([
          context.scheduler.fireNow("log", { key }),
          context.scheduler.fireJob("log", { key }),
          context.scheduler.enqueue("log", undefined, { key }),
        ]);
      const ids = await fireAll("a");
      await context.advance("1s");
      await context.restart();
      expect(await fireAll("a")).to.deep.equal(ids);
      expect(new Set([...ids, ...(await fireAll("b"))]).size).to.equal(6);
    });

    it("have the same outcome on every store when a handler interrupts itself and throws", async () => {
      const context = await open({
        handlers: {
          async interruptsItself({ id }) {
            await context.scheduler.interrupt({ fire: id });
            throw new Error("own error");
          },
        },
      });
      await context.scheduler.schedule({ name: "t", handler: "interruptsItself", at: START_TIME, retry: 2 });
      await context.advance("1m");
      expect((await context.scheduler.history("t")).map(({ outcome, error }) => [outcome, error])).to.deep.equal([
        ["interrupted", "own error"],
      ]);
    });
  });
}
