import { expect } from "chai";
import { MINUTE, START_TIME } from "../support/test-context.ts";

const everyMinute = { every: "1m", startAt: START_TIME + MINUTE };

export function describePausing(open) {
  describe("pausing", () => {
    for (const [what, pause, resume, key] of [
      ["a trigger", "pause", "resume", { group: "g", name: "t" }],
      ["a job", "pauseJob", "resumeJob", { group: "jobs", name: "j" }],
      ["a trigger group", "pauseGroup", "resumeGroup", "g"],
      ["matching job groups", "pauseJobGroup", "resumeJobGroup", { endsWith: "bs" }],
      ["everything", "pauseAll", "resumeAll", undefined],
    ]) {
      it(`blocks ${what} through an edit and a restart, and records what was missed`, async () => {
        const context = await open();
        const trigger = { group: "g", name: "t" };
        const job = { group: "jobs", name: "j" };
        const config = (description) => ({
          jobs: [{ ...job, handler: "log", description }],
          triggers: [{ ...trigger, job, ...everyMinute, description }],
        });
        await context.scheduler.apply(config("before"));
        await context.scheduler[pause](key);
        await context.advance("3m");
        await context.restart(0, (scheduler) => scheduler.apply(config("after")));
        await context.advance("150s");
        expect(await context.scheduler.getTrigger(trigger)).to.include({ state: "paused" });
        expect((await context.scheduler.explain(trigger)).next).to.match(/but .* paused/);
        await context.scheduler[resume](key);
        await context.advance("30s");
        expect(context.getRunTimes("t", MINUTE)).to.deep.equal([5.5, 6]);
        expect(await context.getOutcomes(trigger)).to.deep.equal(["paused 4", "succeeded", "succeeded"]);
      });
    }

    it("reports on resuming what happens to the missed occurrences", async () => {
      const { scheduler, advance } = await open();
      await scheduler.schedule({ name: "t", handler: "log", ...everyMinute });
      await scheduler.pause("t");
      await advance("10m");
      const resumed = await scheduler.resume("t");
      expect(resumed).to.include({ resumed: true, missed: 10 });
      expect(resumed.message).to.match(/^It missed 10 occurrences\. \S/);
    });

    it("blocks a trigger that joins a paused group, and no other", async () => {
      const { scheduler, advance, fires } = await open();
      await scheduler.pauseGroup("g");
      await scheduler.schedule(["g", "h"].map((group) => ({ group, name: group, handler: "log", at: START_TIME })));
      await advance();
      expect(fires.map((fire) => fire.name)).to.deep.equal(["h"]);
      expect(await scheduler.resume({ group: "g", name: "g" })).to.include({ resumed: false });
      expect(await scheduler.pausedGroups()).to.deep.equal([{ of: "triggers", groups: "g" }]);
    });

    it("leaves a trigger that was paused by name paused when everything resumes", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule({ name: "t", handler: "log", ...everyMinute });
      await scheduler.pause("t");
      await scheduler.pauseAll();
      await scheduler.resumeAll();
      await advance("5m");
      expect(getRunTimes()).to.deep.equal([]);
    });

    it("unblocks more triggers than fit in one batch, also if they are paused again meanwhile", async () => {
      const { scheduler, advance, getRunTimes } = await open({ concurrency: 1000 });
      await scheduler.pauseAll();
      await scheduler.schedule(Array.from({ length: 1100 }, () => ({ handler: "log", at: START_TIME })));
      await advance();
      await scheduler.transaction((tx) => Promise.all([tx.resumeAll(), tx.pauseAll()]));
      await advance();
      expect(getRunTimes()).to.have.length(0);
      await scheduler.resumeAll();
      await advance();
      expect(getRunTimes()).to.have.length(1100);
    });

    it("runs a paused trigger on request, and blocks that run's retry", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule({ name: "t", handler: "log", cron: "0 0 12 * * ?", retry: 1 });
      await scheduler.pause("t");
      await scheduler.fireNow("t", { data: { fails: 1 } });
      await advance("20s");
      await scheduler.resume("t");
      await advance();
      expect(getRunTimes()).to.deep.equal([0, 20]);
      expect(await scheduler.getTrigger("t")).to.include({ timesFired: 0 });
    });
  });
}
