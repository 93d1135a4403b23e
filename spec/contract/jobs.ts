import { expect } from "chai";
import { captureRejection, HOUR, START_TIME } from "../support/test-context.ts";

const log = { handler: "log" };

export function describeJobs(open) {
  describe("jobs", () => {
    it("merges a job's data under its trigger's and a request's", async () => {
      const { scheduler, advance, fires } = await open();
      await scheduler.addJob({ name: "j", ...log, data: { a: "job", b: "job", c: "job" } });
      await scheduler.schedule({ name: "t", job: "j", at: START_TIME + HOUR, data: { b: "trigger", c: "trigger" } });
      await scheduler.fireNow("t", { data: { c: "request" } });
      await advance();
      expect(fires[0]).to.deep.include({ cause: "manual", data: { a: "job", b: "trigger", c: "request" } });
    });

    for (const shorthand of [false, true]) {
      it(`passes saved data to the next run of a ${shorthand ? "trigger" : "job"}, until that value is redeclared`, async () => {
        const observed = [];
        const count = ({ data, save }) => save({ count: observed[observed.push(data.count) - 1] + 1 });
        const context = await open({ handlers: { count } });
        const declare = (count) => async (scheduler) => {
          const target = { handler: "count", data: { count } };
          if (!shorthand) await scheduler.addJob({ name: "j", ...target });
          await scheduler.schedule({ name: "t", every: "1s", ...(shorthand ? target : { job: "j" }) });
        };
        await declare(0)(context.scheduler);
        await context.advance("1s");
        await context.restart("1s", declare(0));
        await context.restart("1s", declare(50));
        expect(observed).to.deep.equal([0, 1, 2, 50]);
      });
    }

    it("keeps what a one-shot saved for its retry, and lets a request override what was saved", async () => {
      const observed = [];
      const step = ({ data, save, attempt }) => {
        save({ step: observed[observed.push(data.step ?? 0) - 1] + 1 });
        if (data.fails >= attempt) throw new Error("again");
      };
      const { scheduler, advance } = await open({ handlers: { step } });
      await scheduler.schedule({ handler: "step", at: START_TIME, retry: 1, data: { fails: 1 } });
      await advance("5s");
      await scheduler.schedule({ name: "t", handler: "step", every: "1h" });
      for (const data of [{ step: 99 }, {}]) await advance().then(() => scheduler.fireNow("t", { data }));
      await advance();
      expect(observed).to.deep.equal([0, 1, 0, 99, 100]);
    });

    it("deletes a job that is not durable after its last run", async () => {
      const { scheduler, advance } = await open();
      await scheduler.addJob({ name: "j", ...log, durable: false, data: { takes: "2s" } });
      await scheduler.schedule([
        { job: "j", at: START_TIME },
        { name: "later", job: "j", at: START_TIME + HOUR },
      ]);
      await advance("1s");
      await scheduler.unschedule("later");
      expect(await scheduler.hasJob("j")).to.equal(true);
      await advance("1s");
      expect(await scheduler.hasJob("j")).to.equal(false);
    });

    it("removes a job with its triggers", async () => {
      const { scheduler } = await open();
      await scheduler.addJob({ name: "j", ...log });
      await scheduler.schedule({ name: "t", job: "j", at: START_TIME + HOUR });
      expect([await scheduler.removeJob("j"), await scheduler.removeJob("j")]).to.deep.equal([true, false]);
      expect(await scheduler.getTrigger("t")).to.include({ state: "removed" });
      expect(await captureRejection(scheduler.restore("t"))).to.include({ code: "NOT_FOUND" });
    });

    it("moves a job's triggers to its new handler", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.addJob({ name: "j", handler: "typo" });
      await scheduler.schedule({ job: "j", at: START_TIME });
      await advance("10s");
      await scheduler.addJob({ name: "j", ...log });
      await advance();
      expect(getRunTimes()).to.deep.equal([10]);
    });

    it("chains jobs on success and on the last failure, and rejects a cycle", async () => {
      const { scheduler, advance, fires } = await open();
      await scheduler.addJob([
        { name: "first", ...log, onSuccess: "second", onFailure: "alarm" },
        { name: "second", ...log, onSuccess: "first-aid", onFailure: "alarm", retry: 1, data: { fails: 2 } },
        { name: "alarm", ...log },
      ]);
      await scheduler.fireJob("first");
      await advance("5s");
      expect(fires.map((fire) => fire.job.name)).to.deep.equal(["first", "second", "second", "alarm"]);
      expect(fires[3].data.after).to.deep.equal({ job: fires[2].job, fireId: fires[2].id, error: "failure 2" });
      const ring = await captureRejection(scheduler.addJob({ name: "alarm", ...log, onSuccess: "first" }));
      expect(ring.message).to.include('"alarm" → "first" → "alarm"');
    });
  });
}
