import { expect } from "chai";
import { MINUTE, START_TIME } from "../../support/test-context.ts";

const log = { handler: "log" };

export function describeSlots(open) {
  describe("slots", () => {
    for (const priority of [1000, 5]) {
      it(`go at once to a trigger of priority ${priority} behind a backlog of priority 5`, async () => {
        const { scheduler, advance, getRunTimes } = await open({ concurrency: 4 });
        await scheduler.addJob(["bulk", "other"].map((name) => ({ name, ...log })));
        const data = { takes: "1s" };
        await scheduler.schedule(Array(200).fill({ job: "bulk", at: START_TIME, data }));
        await scheduler.enqueueMany(Array(200).fill({ job: "bulk", data }));
        await scheduler.schedule({ name: "t", job: "other", every: "2s", startIn: "1500ms", priority });
        await advance("2500ms");
        await scheduler.fireNow("t");
        await advance("2s");
        expect(getRunTimes("t")).to.deep.equal([2, 3, 4]);
      });
    }

    it("are shared equally among jobs of one priority", async () => {
      const { scheduler, advance, getRunTimes } = await open({ concurrency: 6 });
      await scheduler.addJob(["a", "b"].map((name) => ({ name, ...log })));
      await scheduler.enqueueMany(["a", "b"].flatMap((job) => Array(50).fill({ job, data: { takes: "1s" } })));
      await advance("1s");
      for (const job of ["a", "b"]) expect(getRunTimes(job)).to.deep.equal([0, 0, 0, 1, 1, 1]);
    });

    it("are not all taken by a trigger whose runs hang, and health names its job", async () => {
      const { scheduler, advance, getRunTimes } = await open({ concurrency: 5 });
      await scheduler.addJob([
        { name: "hangs", ...log, data: { takes: "9d" } },
        { name: "other", ...log },
      ]);
      await scheduler.schedule([
        { name: "a", job: "hangs", every: "1m" },
        { name: "b", job: "other", every: "5m" },
      ]);
      await advance("5m");
      expect(scheduler.health().ok).to.equal(true);
      await advance("10m");
      expect([getRunTimes("a").length, getRunTimes("b", MINUTE)]).to.deep.equal([4, [0, 5, 10, 15]]);
      expect(scheduler.health().problems.join()).to.include('"hangs"').and.not.to.include('"other"');
    });

    it("are not all taken by a job whose runs hang at once", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.addJob(["hangs", "other"].map((name) => ({ name, ...log })));
      await scheduler.enqueueMany(Array(150).fill({ job: "hangs", data: { takes: "9d" } }));
      await advance("1s");
      await scheduler.enqueue("other");
      await advance();
      expect([getRunTimes("hangs").length, getRunTimes("other")]).to.deep.equal([99, [1]]);
    });

    it("all go to the only job, whose long runs are healthy", async () => {
      const { scheduler, advance, getRunTimes } = await open({ concurrency: 3 });
      await scheduler.addJob({ name: "j", ...log });
      await scheduler.enqueueMany(["10m", "30m", "30m", "30m"].map((takes) => ({ job: "j", data: { takes } })));
      await advance("25m");
      expect([getRunTimes("j", MINUTE), scheduler.health().ok]).to.deep.equal([[0, 0, 0, 10], true]);
    });

    it("are limited by a handler's process limit, without using up timeouts", async () => {
      const limit = { name: "test threads", max: 2 };
      const pooled = Object.assign((fire) => fire.sleep("1s"), { getProcessLimit: () => limit });
      const { scheduler, advance, getOutcomes } = await open({ handlers: { pooled } });
      await scheduler.addJob(["a", "b"].map((name) => ({ name, handler: "pooled", timeout: "2s" })));
      const ids = await scheduler.enqueueMany([..."aaaabbbb"].map((job) => ({ job })));
      await advance();
      expect(await scheduler.stats()).to.include({ running: 2, pending: 6 });
      expect((await scheduler.explain({ fire: ids[7] })).next).to.include("test threads");
      await advance("4s");
      expect(await getOutcomes()).to.deep.equal(Array(8).fill("succeeded"));
    });
  });
}
