import { expect } from "chai";
import { captureRejection, START_TIME } from "../../support/test-context.ts";

const log = { handler: "log" };
const buildFires = (count, job, data = {}) => Array(count).fill({ job, data: { takes: "1s", ...data } });

export function describeLimits(open) {
  describe("limits", () => {
    it("bound a job's running fires", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.addJob({ name: "j", ...log, concurrency: 2 });
      await scheduler.enqueueMany(buildFires(5, "j"));
      await advance("1m");
      expect(getRunTimes()).to.deep.equal([0, 0, 1, 1, 2]);
    });

    it("apply to each value of a key, are shared by name, and are named by explain", async () => {
      const { scheduler, advance, fires } = await open();
      await scheduler.addJob(
        ["a", "b"].map((name) => ({ name, ...log, concurrency: { max: 2, by: "tenant", name: "tenants" } })),
      );
      await scheduler.enqueueMany([
        ...buildFires(2, "a", { tenant: "x" }),
        ...buildFires(2, "b", { tenant: "x" }),
        ...buildFires(1, "b", { tenant: 7 }),
      ]);
      await advance();
      await scheduler.schedule({ name: "t", job: "a", at: START_TIME, data: { tenant: "x" } });
      await advance();
      const [pending] = (await scheduler.listFires({ state: "pending" })).items;
      for (const target of ["t", { fire: pending.id }, { job: pending.job }])
        expect((await scheduler.explain(target)).text).to.include('"tenants" for "x"');
      expect([pending.waitingFor, (await scheduler.getTrigger("t")).state]).to.deep.equal([
        'concurrency limit "tenants" for "x"',
        "blocked",
      ]);
      await advance("1m");
      expect(fires.map(({ data, ranAt }) => `${data.tenant}@${ranAt - START_TIME}`)).to.have.members([
        "x@0",
        "x@0",
        "7@0",
        "x@1000",
        "x@1000",
        "x@2000",
      ]);
    });

    it("bound the starts in every window, across a restart", async () => {
      const context = await open();
      await context.scheduler.addJob({ name: "j", ...log, rateLimit: { max: 3, per: "10s" } });
      await context.scheduler.enqueue("j");
      await context.advance("8s");
      const ids = await context.scheduler.enqueueMany(buildFires(6, "j", { takes: 0 }));
      await context.advance();
      await context.restart("1s");
      expect((await context.scheduler.explain({ fire: ids[5] })).next).to.include("3 in 10 seconds");
      await context.advance("1m");
      expect(context.getRunTimes()).to.deep.equal([0, 8, 8, 10, 18, 18, 20]);
    });

    it("let the highest priority through first", async () => {
      const { scheduler, advance, fires } = await open();
      await scheduler.addJob({ name: "j", ...log, concurrency: 1 });
      await scheduler.enqueueMany(buildFires(3, "j"));
      await advance();
      const urgent = await scheduler.enqueue("j", {}, { priority: 9 });
      await advance("1s");
      expect(fires[1].id).to.equal(urgent);
    });

    it("take effect at once when they change, counting the fires that are running", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.addJob({ name: "j", ...log, concurrency: 1 });
      await scheduler.enqueueMany(buildFires(4, "j", { takes: "10s", tenant: "x" }));
      await advance("1s");
      await scheduler.addJob({ name: "j", ...log, concurrency: { max: 3, by: "tenant" } });
      await advance("1m");
      expect(getRunTimes()).to.deep.equal([0, 1, 1, 10]);
    });

    for (const limits of [
      { concurrency: { max: 2, by: "tenant" } },
      { concurrency: 2, rateLimit: { max: 3, per: "4s", by: "tenant" } },
      { concurrency: { max: 2, by: "tenant" }, rateLimit: { max: 3, per: "4s" } },
    ]) {
      it(`do not rewrite a backlog repeatedly under ${JSON.stringify(limits)}`, async () => {
        const { scheduler, advance, fires } = await open();
        await scheduler.addJob({ name: "j", ...log, ...limits });
        await scheduler.enqueueMany(buildFires(300, "j", { tenant: "x" }));
        await advance("10s");
        const { store } = scheduler;
        const transact = store.transact.bind(store);
        let writeCount = 0;
        store.transact = async (decide, options) => {
          let writes;
          const result = await transact((view) => ({ writes } = decide(view)), options);
          writeCount += writes?.tables.fires?.size ?? 0;
          return result;
        };
        fires.length = 0;
        await advance("20s");
        expect(fires.length).to.be.at.least(15);
        // The spy cannot see the claims that another process executes.
        if (!store.remote) expect(writeCount).to.be.within(fires.length, 5 * fires.length);
      });
    }

    it("are kept by a run that ignores its abort, until it settles", async () => {
      const { promise, resolve } = Promise.withResolvers();
      let startCount = 0;
      const { scheduler, advance, getOutcomes } = await open({
        handlers: { ignoresAbort: (fire) => fire.sleep("1h").catch(() => startCount++ === 0 && promise) },
      });
      await scheduler.addJob({ name: "j", handler: "ignoresAbort", overlap: "wait", timeout: "1s", retry: 1 });
      await scheduler.enqueueMany([{ job: "j" }, { job: "j" }]);
      await advance("1m");
      expect([startCount, scheduler.health().ok]).to.deep.equal([1, false]);
      expect(scheduler.health().problems.join()).to.include('"j"');
      resolve();
      await promise;
      await advance("1m");
      expect([await getOutcomes(), scheduler.health().ok]).to.deep.equal([Array(4).fill("timed-out"), true]);
    });

    for (const [overlap, reason] of [
      ["skip", "overlap 1"],
      ["replace", "overlap 1"],
    ]) {
      it(`keep retries from piling up under overlap: ${overlap}`, async () => {
        const { scheduler, advance, getOutcomes } = await open();
        await scheduler.schedule({
          name: "t",
          ...log,
          every: "1m",
          overlap,
          retry: { attempts: 20, delay: "90s" },
          data: { fails: 99 },
        });
        await advance("10m");
        expect(await scheduler.stats()).to.include({ pending: 1 });
        expect(await getOutcomes("t")).to.include(reason);
      });
    }

    it("are rejected with their path if they are invalid or contradict each other", async () => {
      const { scheduler } = await open();
      await scheduler.addJob({ name: "a", ...log, rateLimit: { max: 1, per: "1s", name: "vendor" } });
      for (const [limits, path] of [
        [{ concurrency: 0 }, ["concurrency"]],
        [{ concurrency: { max: 0 } }, ["concurrency", "max"]],
        [{ concurrency: { max: 1, by: 5 } }, ["concurrency", "by"]],
        [{ rateLimit: { max: 1, per: 0 } }, ["rateLimit", "per"]],
        [{ rateLimit: { max: 2, per: "1s", name: "vendor" } }, ["rateLimit"]],
        [{ retry: { attempts: 2, jitter: 2 } }, ["retry", "jitter"]],
      ]) {
        const job = { name: "b", ...log, ...limits };
        expect((await captureRejection(scheduler.addJob(job))).path).to.deep.equal(path);
        expect((await captureRejection(scheduler.apply({ jobs: [job] }))).path).to.deep.equal(["jobs", 0, ...path]);
      }
      expect(await scheduler.countJobs()).to.equal(1);
    });
  });
}
