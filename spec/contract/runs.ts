import { expect } from "chai";
import { DAY, SECOND, START_TIME } from "../support/test-context.ts";

const log = { handler: "log" };

export function describeRuns(open) {
  describe("runs", () => {
    for (const concurrency of [1, 100]) {
      for (const [overlap, starts, story] of [
        ["wait", [0, 90, 180], ["succeeded", "succeeded"]],
        ["skip", [0, 120], ["overlap 1", "succeeded", "overlap 1"]],
        ["replace", [0, 60, 120, 180], ["interrupted", "interrupted", "interrupted"]],
      ]) {
        it(`applies overlap: ${overlap} at concurrency ${concurrency}`, async () => {
          const context = await open({ concurrency });
          await context.scheduler.schedule({ name: "t", ...log, every: "1m", overlap, data: { takes: "90s" } });
          await context.advance("185s");
          expect([context.getRunTimes(), await context.getOutcomes("t")]).to.deep.equal([starts, story]);
        });
      }
    }

    it("runs the triggers of a job that waits one at a time, and shows them as blocked", async () => {
      const { scheduler, advance, fires, getRunTimes } = await open();
      await scheduler.addJob({ name: "j", ...log, overlap: "wait", data: { takes: "1s" } });
      await scheduler.schedule(["a", "b", "c", "d", "e"].map((name) => ({ name, job: "j", at: START_TIME })));
      await advance();
      expect(await scheduler.getTrigger("b")).to.include({ state: "blocked" });
      await scheduler.unschedule("b");
      await scheduler.pause("c");
      await advance("5s");
      expect([fires.map((fire) => fire.name).join(""), getRunTimes()]).to.deep.equal(["ade", [0, 1, 2]]);
    });

    it("unblocks triggers when their job changes to overlap: allow", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.addJob({ name: "j", ...log, overlap: "wait", data: { takes: "9s" } });
      await scheduler.schedule([0, 0].map(() => ({ job: "j", at: START_TIME })));
      await advance("1s");
      await scheduler.addJob({ name: "j", ...log });
      await advance();
      expect(getRunTimes()).to.deep.equal([0, 1]);
    });

    it("retries with backoff across a restart, under one id", async () => {
      const context = await open();
      const retry = { attempts: 4, delay: "10s", factor: 3, maxDelay: "1m" };
      await context.scheduler.schedule({ name: "t", ...log, at: START_TIME, retry, data: { fails: 9 } });
      await context.advance("15s");
      expect((await context.scheduler.explain("t")).text)
        .to.include("failure 2")
        .and.include("Attempt 3");
      await context.restart("5s");
      await context.advance("1h");
      expect(context.getRunTimes()).to.deep.equal([0, 10, 40, 100]);
      expect(context.fires.map(({ id, attempt }) => [id, attempt])).to.deep.equal(
        [1, 2, 3, 4].map((n) => [context.fires[0].id, n]),
      );
    });

    it("cancels the retries of an unscheduled trigger, pending or future", async () => {
      const { scheduler, advance, getRunTimes, getOutcomes } = await open();
      await scheduler.schedule([
        { name: "waits", ...log, at: START_TIME, retry: { attempts: 2, delay: "9s" }, data: { fails: 9 } },
        { name: "runs", ...log, at: START_TIME, retry: 1, data: { fails: 9, takes: "9s" } },
      ]);
      await advance("1s");
      expect(await scheduler.unschedule(["waits", "runs"])).to.equal(true);
      await advance("1m");
      expect([getRunTimes(), await getOutcomes("waits"), await getOutcomes("runs")]).to.deep.equal([
        [0, 0],
        ["failed", "removed 1"],
        ["failed"],
      ]);
    });

    it("times a run out through its signal, and retries it", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule({ name: "t", ...log, at: START_TIME, timeout: "5s", retry: 1, data: { takes: "1h" } });
      await advance("1m");
      expect(getRunTimes()).to.deep.equal([0, 6]);
      expect((await scheduler.history("t"))[0]).to.include({ outcome: "timed-out", duration: 5000, attempt: 2 });
    });

    it("interrupts a run by trigger, job or fire, and does not retry it", async () => {
      const { scheduler, advance, fires, getOutcomes } = await open();
      await scheduler.addJob(["a", "b", "c"].map((name) => ({ name, ...log, retry: 3, data: { takes: "1h" } })));
      await scheduler.schedule(["a", "b", "c"].map((name) => ({ name, job: name, at: START_TIME })));
      await advance();
      for (const target of ["a", { job: "b" }, { fire: fires[2].id }])
        expect(await scheduler.interrupt(target)).to.equal(1);
      await advance("10s");
      expect(await getOutcomes()).to.deep.equal(["interrupted", "interrupted", "interrupted"]);
      expect(await scheduler.interrupt("a")).to.equal(0);
    });

    it("drains on close, aborts what exceeds the grace period, and runs that again unless recover is false", async () => {
      const context = await open();
      await context.scheduler.schedule([
        { name: "quick", ...log, at: START_TIME, data: { takes: "20s" } },
        { name: "slow", ...log, at: START_TIME, data: { takes: "40s" } },
        { name: "once", ...log, at: START_TIME, data: { takes: "40s" }, recover: false },
        { name: "later", ...log, at: START_TIME + SECOND },
      ]);
      await context.advance();
      await Promise.all([context.scheduler.close(), context.advance("30s")]);
      expect(context.getRunTimes("later")).to.deep.equal([]);
      await context.restart();
      await context.advance("40s");
      const outcomes = await Promise.all(["quick", "slow", "once"].map(context.getOutcomes));
      expect(outcomes).to.deep.equal([["succeeded"], ["interrupted", "succeeded"], ["interrupted"]]);
    });

    it("recovers a run before the occurrence that waited for it, and records the rest as misfires", async () => {
      const context = await open();
      await context.scheduler.schedule({ name: "t", ...log, every: "1m", overlap: "wait", data: { takes: "100s" } });
      await context.advance("70s");
      await context.restart("1h");
      await context.advance("101s");
      expect(context.fires.map((fire) => fire.attempt)).to.deep.equal([1, 2, 1]);
      // A node cannot tell whether the rest of its cluster was down too.
      const reason = context.scheduler.store.capabilities.leases ? "overlap" : "misfire";
      expect(await context.getOutcomes("t")).to.deep.equal(["interrupted", "succeeded", `${reason} 61`]);
    });

    it("lets the last of several requests replace the others", async () => {
      const { scheduler, advance, getOutcomes } = await open();
      await scheduler.addJob({ name: "j", ...log, overlap: "replace", data: { takes: "1h" } });
      await scheduler.transaction((tx) => Promise.all([1, 2, 3, 4].map(() => tx.fireJob("j"))));
      await advance("1s");
      expect(await getOutcomes()).to.deep.equal(["interrupted", "interrupted", "interrupted"]);
      expect(await scheduler.stats()).to.include({ running: 1, pending: 0 });
    });

    it("does not replace a run for an occurrence that its misfire rule skips", async () => {
      const { scheduler, advance, getOutcomes } = await open();
      await scheduler.schedule({
        name: "t",
        ...log,
        every: "1h",
        overlap: "replace",
        misfire: "do-nothing",
        data: { takes: "9h" },
      });
      await advance();
      await scheduler.pause("t");
      await advance("90m");
      await scheduler.resume("t");
      await advance("1m");
      expect(await getOutcomes("t")).to.deep.equal(["paused 1"]);
    });

    it("unblocks the retry of a paused trigger that finishes", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule({ name: "t", ...log, every: "1h", repeat: 5, retry: 1, data: { fails: 1 } });
      await advance();
      await scheduler.pause("t");
      await advance("5s");
      await scheduler.reschedule("t", { every: "1h", repeat: 0 });
      await advance();
      expect(getRunTimes()).to.deep.equal([0, 5]);
    });

    it("always recovers a run that orderly shutdowns preempt", async () => {
      const context = await open();
      await context.scheduler.schedule({ name: "t", ...log, at: START_TIME, data: { takes: "1h" } });
      await context.advance();
      for (let restart = 0; restart < 7; restart++) await context.restart();
      expect(context.fires.map((fire) => fire.attempt)).to.deep.equal([1, 2, 3, 4, 5, 6, 7, 8]);
    });

    it("lets a handler postpone, skip and note", async () => {
      const observed = [];
      const handlers = {
        postponing({ attempt, postpone, skip, note }) {
          if (observed.push(attempt) < 3) return postpone("5s", "the broker is down");
          note({ attemptCount: observed.length });
          skip("expired", "Too late.");
        },
      };
      const { scheduler, advance } = await open({ handlers });
      await scheduler.schedule({ name: "t", handler: "postponing", at: START_TIME });
      await advance("1s");
      expect((await scheduler.listFires()).items[0]).to.include({ state: "pending", waitingFor: "the broker is down" });
      await advance("9s");
      expect(observed).to.deep.equal([1, 1, 1]);
      const history = await scheduler.history();
      expect(history).to.have.length(1);
      expect(history[0]).to.deep.include({ reason: "expired", message: "Too late.", detail: { attemptCount: 3 } });
    });

    it("backfills a range from before the trigger existed, in order and without overlap", async () => {
      const { scheduler, advance, fires, getRunTimes } = await open();
      await scheduler.schedule({ name: "t", ...log, cron: "0 0 6 * * ?", overlap: "skip", data: { takes: "1s" } });
      expect(await scheduler.backfill("t", { from: START_TIME - 3 * DAY, to: START_TIME })).to.equal(3);
      await advance("5s");
      expect(fires.map((fire) => (fire.scheduledAt - START_TIME) / DAY)).to.deep.equal([-2.75, -1.75, -0.75]);
      expect(getRunTimes()).to.deep.equal([0, 1, 2]);
    });
  });
}
