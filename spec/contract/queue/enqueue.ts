import { expect } from "chai";
import { captureRejection, HOUR, START_TIME } from "../../support/test-context.ts";

export function describeEnqueue(open) {
  const openWithJob = async (job = {}, options = {}) => {
    const context = await open(options);
    await context.scheduler.addJob({ name: "j", handler: "log", ...job });
    return context;
  };

  describe("enqueue", () => {
    it("runs a fire now, after a delay or at a time, and keeps its due time across downtime", async () => {
      const context = await openWithJob();
      const id = await context.scheduler.enqueue("j", { n: 1, omitted: undefined });
      await context.scheduler.enqueueMany([
        { job: "j", delay: "5s" },
        { job: "j", at: START_TIME + HOUR },
      ]);
      await context.advance("10s");
      await context.restart("9d");
      expect(context.fires[0]).to.deep.include({ id, cause: "enqueue", data: { n: 1 } });
      expect(context.fires.map((fire) => fire.scheduledAt - START_TIME)).to.deep.equal([0, 5000, HOUR]);
    });

    it("starts higher priorities first, and equal ones in the order of the calls", async () => {
      const { scheduler, advance, fires } = await openWithJob({}, { concurrency: 1 });
      await scheduler.enqueueMany([5, 5, 1, 9, 5].map((priority, n) => ({ job: "j", data: { n }, priority })));
      await advance();
      expect(fires.map((fire) => fire.data.n)).to.deep.equal([3, 0, 1, 4, 2]);
    });

    it("returns the first fire's id for the same job and key within 24 hours", async () => {
      const context = await openWithJob();
      await context.scheduler.addJob({ name: "other", handler: "log" });
      const enqueue = (job) => context.scheduler.enqueue(job, {}, { key: "k" });
      const [first, concurrent, other] = await Promise.all(["j", "j", "other"].map(enqueue));
      await context.advance();
      await context.restart("23h");
      expect([concurrent, await enqueue("j")]).to.deep.equal([first, first]);
      await context.advance("1h");
      expect(new Set([first, other, await enqueue("j")]).size).to.equal(3);
      await context.advance();
      expect(context.fires).to.have.length(3);
    });

    it("debounces to one run with the latest data, no later than maxWait", async () => {
      const { scheduler, advance, fires, getRunTimes } = await openWithJob();
      const ids = [];
      for (let n = 0; n < 5; n++) {
        ids.push(await scheduler.enqueue("j", { n }, { debounce: { key: "k", wait: "5s", maxWait: "10s" } }));
        await advance("4s");
      }
      await advance("1m");
      expect([getRunTimes(), fires.map((fire) => fire.data.n), new Set(ids).size]).to.deep.equal([[10, 21], [2, 4], 2]);
    });

    for (const [pause, resume, input] of [
      ["pauseJob", "resumeJob", "j"],
      ["pauseJobGroup", "resumeJobGroup", "DEFAULT"],
      ["pauseAll", "resumeAll"],
    ]) {
      it(`waits during ${pause}`, async () => {
        const { scheduler, advance, getRunTimes } = await openWithJob();
        await scheduler[pause](input);
        const id = await scheduler.enqueue("j");
        await advance("10s");
        expect((await scheduler.explain({ fire: id })).next).to.include("paused");
        await scheduler[resume](input);
        await advance();
        expect(getRunTimes()).to.deep.equal([10]);
      });
    }

    it("is part of a transaction", async () => {
      const { scheduler, advance, fires } = await openWithJob();
      await captureRejection(
        scheduler.transaction((tx) => tx.enqueue("j").then(() => Promise.reject(new Error("test error")))),
      );
      const fire = await scheduler.transaction(async (tx) => tx.getFire(await tx.enqueue("j")));
      await advance();
      expect([fire.state, fires.map(({ id }) => id)]).to.deep.equal(["pending", [fire.id]]);
    });

    it("rejects a query of fires with a field that only triggers have", async () => {
      const { scheduler } = await openWithJob();
      const error = await captureRejection(scheduler.listFires({ removed: true }));
      expect(error).to.deep.include({ code: "INVALID_INPUT", path: ["removed"] });
      expect(error.message).to.contain("state");
    });

    it("rejects bad input with its path, and stores nothing", async () => {
      const { scheduler } = await openWithJob({ concurrency: { max: 1, by: "tenant" } });
      const valid = { job: "j", data: { tenant: 1 } };
      for (const [overrides, code, path] of [
        [{ job: "unknown" }, "NOT_FOUND", ["job"]],
        [{ data: { tenant: {} } }, "INVALID_DATA", ["data", "tenant"]],
        [{ data: undefined }, "INVALID_DATA", ["data", "tenant"]],
        [{ delay: "1s", at: START_TIME }, "INVALID_INPUT", ["at"]],
        [{ priority: 1.5 }, "INVALID_INPUT", ["priority"]],
        [{ key: "" }, "INVALID_INPUT", ["key"]],
        [{ debounce: { key: "k", wait: "2s", maxWait: "1s" } }, "INVALID_INPUT", ["debounce", "maxWait"]],
        [{ dealy: "1s" }, "INVALID_INPUT", ["dealy"]],
      ]) {
        const { job, data, ...options } = { ...valid, ...overrides };
        expect(await captureRejection(scheduler.enqueue(job, data, options))).to.deep.include({ code, path });
        expect(await captureRejection(scheduler.enqueueMany([valid, { ...valid, ...overrides }]))).to.deep.include({
          code,
          path: ["fires", 1, ...path],
        });
      }
      expect(await scheduler.countFires()).to.equal(0);
    });

    it("accepts names of 250 four-byte characters", async () => {
      const { scheduler, advance, fires } = await open({ handlers: {} });
      // Varied characters, since a database compresses repeated ones.
      const [group, name] = [0, 250].map((offset) =>
        String.fromCodePoint(...Array.from({ length: 250 }, (_, n) => 0x20000 + (((offset + n) * 7919) % 40_000))),
      );
      await scheduler.addJob({
        group,
        name,
        handler: "log",
        concurrency: { max: 1, by: "k" },
        rateLimit: { max: 1, per: "1s", by: "k" },
        data: { k: name },
      });
      await scheduler.schedule({ group, name, job: { group, name }, at: START_TIME });
      await scheduler.enqueue({ group, name });
      await advance("1s");
      expect(fires).to.have.length(2);
    });
  });
}
