import { expect } from "chai";
import { ChangeSet } from "../../../lib/store/change-set.ts";
import { startHttpReceiver } from "../../support/receivers.ts";
import { START_TIME } from "../../support/test-context.ts";

const FIRE_COUNT = 220;
const SLOW_INDEX = 180;

export function describePrefetch(open) {
  /** Runs a backlog of short fires on one slot, up to one that takes `takes`. Some of those behind it are then prefetched. */
  async function openAtSlowFire({ takes = "20ms", job = {}, useTriggers = false } = {}) {
    const context = await open({ concurrency: 1 });
    await context.scheduler.addJob([
      { name: "j", handler: "log", ...job },
      { name: "other", handler: "log" },
    ]);
    const inputs = Array.from({ length: FIRE_COUNT }, (_, n) => ({
      job: "j",
      data: { n, takes: n === SLOW_INDEX ? takes : 0 },
    }));
    const toTrigger = (input) => ({ ...input, name: `t${1000 + input.data.n}`, at: START_TIME });
    const ids = await (useTriggers
      ? context.scheduler.schedule(inputs.map(toTrigger))
      : context.scheduler.enqueueMany(inputs));
    await context.advance();
    expect(context.fires).to.have.length(SLOW_INDEX + 1);
    return Object.assign(context, {
      ids,
      countRunning: () => context.scheduler.countFires({ state: "running" }),
      getLaterRuns: () => context.fires.slice(SLOW_INDEX + 1).map(({ data }) => data.n),
    });
  }
  const laterIndexes = Array.from({ length: FIRE_COUNT - SLOW_INDEX - 1 }, (_, index) => SLOW_INDEX + 1 + index);

  describe("prefetched fires", () => {
    it("start in order, and return to the queue with their first attempt if no slot frees", async () => {
      const context = await openAtSlowFire({ takes: "1s" });
      expect(await context.countRunning()).to.be.above(3);
      await context.advance("50ms");
      expect(await context.countRunning()).to.equal(1);
      await context.advance("1s");
      expect(context.getLaterRuns()).to.deep.equal(laterIndexes);
      expect(context.fires.filter(({ attempt }) => attempt !== 1)).to.deep.equal([]);
    });

    it("let one trigger catch up in few commits, with each occurrence once and in order", async () => {
      const context = await open();
      await context.scheduler.schedule({ name: "t", handler: "log", every: "1s", misfire: "ignore" });
      let commitCount = 0;
      await context.restart("499s", (scheduler) => {
        const { transact } = scheduler.store;
        scheduler.store.transact = (...args) => {
          commitCount++;
          return transact.apply(scheduler.store, args);
        };
      });
      expect(commitCount).to.be.below(100);
      expect(context.fires.map(({ scheduledAt }) => (scheduledAt - START_TIME) / 1000)).to.deep.equal([
        ...Array(500).keys(),
      ]);
    });

    for (const [takes, saves] of [["20ms"], ["1s"], ["5ms", true]]) {
      it(`keep a limit of one and their order, around a run of ${takes}${saves ? " that saves data" : ""}`, async () => {
        const context = await open();
        const { scheduler } = context;
        const runs = [];
        let [runningCount, maxRunningCount] = [0, 0];
        scheduler.addHandler("serial", async ({ data, sleep, save }) => {
          maxRunningCount = Math.max(maxRunningCount, ++runningCount);
          runs.push([data.n, data.cursor]);
          await (data.n === SLOW_INDEX ? sleep(takes) : undefined);
          if (saves && data.n === SLOW_INDEX) save({ cursor: 1 });
          runningCount--;
        });
        await scheduler.addJob({ name: "j", handler: "serial", overlap: "wait" });
        const indexes = [...Array(2 * FIRE_COUNT).keys()];
        await scheduler.enqueueMany(indexes.map((n) => ({ job: "j", data: { n } })));
        await context.advance();
        expect(await scheduler.countFires({ state: "running" })).to.be.above(3);
        await context.advance("2s");
        expect(maxRunningCount).to.equal(1);
        expect(runs).to.deep.equal(indexes.map((n) => [n, saves && n > SLOW_INDEX ? 1 : undefined]));
      });
    }

    it("do not overtake the blocked fires of a job with a limit", async () => {
      const context = await open({ concurrency: 2 });
      const { scheduler } = context;
      await scheduler.addJob([
        { name: "j", handler: "log", overlap: "wait" },
        { name: "other", handler: "log" },
      ]);
      const enqueueRange = (first, count) =>
        scheduler.enqueueMany(
          Array.from({ length: count }, (_, index) => ({
            job: "j",
            data: { n: first + index, takes: first + index === 0 ? "20ms" : 0 },
          })),
        );
      await scheduler.enqueue("other", { takes: "1s" });
      const ids = await enqueueRange(0, 4);
      await context.advance("1ms");
      // This takes the slot of fire 0, so fire 1 is unblocked and cannot start, and the next two stay blocked.
      await scheduler.enqueue("other", { takes: "100ms" }, { priority: 6 });
      await context.advance("50ms");
      await scheduler.cancelFires(ids[1]);
      await enqueueRange(4, 2);
      await context.advance("100ms");
      expect(context.fires.flatMap(({ data }) => data.n ?? [])).to.deep.equal([0, 2, 3, 4, 5]);
    });

    it("do not overtake a recovered fire, which cannot be prefetched itself", async () => {
      const context = await open();
      const { scheduler } = context;
      await scheduler.addJob({ name: "j", handler: "log", overlap: "wait" });
      const indexes = [...Array(FIRE_COUNT).keys()];
      const ids = await scheduler.enqueueMany(
        indexes.map((n) => ({ job: "j", data: { n }, delay: n < 100 ? 0 : "1s" })),
      );
      await scheduler.store.transact((view) => {
        const changeSet = new ChangeSet(view);
        const fire = changeSet.get("fires", ids[101]);
        if (fire) changeSet.put("fires", { ...fire, crashCount: 1 });
        return { writes: changeSet.writes, result: undefined };
      });
      await context.advance("2s");
      expect(context.fires.map(({ data }) => data.n)).to.deep.equal(indexes);
    });

    it("have the time of their start in history, not that of their claim", async () => {
      const context = await openAtSlowFire();
      await context.advance("1s");
      const id = context.ids[SLOW_INDEX + 1];
      const [entry] = await context.scheduler.history({ fire: id });
      expect(entry.startedAt - START_TIME).to.equal(20);
      expect((await context.scheduler.getFire(id)).startedAt - START_TIME).to.equal(20);
    });

    it("let a burst of triggers start before the results are stored, and then store them all", async () => {
      const context = await open({ concurrency: 1 });
      const { scheduler } = context;
      const startedCounts = [];
      await scheduler.addJob({ name: "j", handler: "log" });
      scheduler.on("completed", () => startedCounts.push(context.fires.length));
      await scheduler.schedule(Array.from({ length: 2 * FIRE_COUNT }, () => ({ job: "j", at: START_TIME })));
      await context.advance();
      expect(startedCounts).to.have.length(2 * FIRE_COUNT);
      expect(startedCounts[FIRE_COUNT / 2]).to.equal(2 * FIRE_COUNT);
    });

    it("yield to a higher priority", async () => {
      const context = await openAtSlowFire();
      await context.scheduler.enqueue("other", { n: "urgent" }, { priority: 6 });
      await context.advance("1s");
      expect(context.getLaterRuns()).to.deep.equal(["urgent", ...laterIndexes]);
    });

    it("do not start after a cancellation", async () => {
      const context = await openAtSlowFire();
      await context.scheduler.cancelFires(context.ids[SLOW_INDEX + 1]);
      await context.advance("1s");
      expect(context.getLaterRuns()).to.deep.equal(laterIndexes.slice(1));
      expect((await context.scheduler.getFire(context.ids[SLOW_INDEX + 1])).state).to.equal("cancelled");
    });

    for (const useTriggers of [false, true]) {
      it(`of ${useTriggers ? "triggers" : "enqueue"} do not start during a pause, or after a close`, async () => {
        const context = await openAtSlowFire({ useTriggers });
        await context.scheduler.pauseJob("j");
        await context.advance("1s");
        await context.restart();
        expect(context.getLaterRuns()).to.deep.equal([]);
        await context.scheduler.resumeJob("j");
        await context.advance();
        expect(context.getLaterRuns()).to.have.members(laterIndexes);
      });
    }

    it("do not start after a pause that commits while their claim is in flight", async () => {
      const context = await open({ concurrency: 1 });
      const { scheduler } = context;
      await scheduler.addJob({ name: "j", handler: "log" });
      await scheduler.enqueueMany(Array.from({ length: FIRE_COUNT }, () => ({ job: "j" })));
      const { store } = scheduler;
      const [committer, method] = store.remote ? [store.remote, "commit"] : [store, "transact"];
      const commit = committer[method].bind(committer);
      let runCountAtPause;
      committer[method] = async (...args) => {
        const result = await commit(...args);
        if (runCountAtPause === undefined && (await scheduler.countFires({ state: "running" })) > 2) {
          runCountAtPause = context.fires.length;
          await scheduler.pauseJob("j");
        }
        return result;
      };
      await context.advance("1s");
      // The one fire that was claimed with a slot still starts.
      expect(context.fires).to.have.length(runCountAtPause + 1);
    });

    it("do not exist for a job with ping, which would report their start", async () => {
      await using receiver = await startHttpReceiver();
      const context = await openAtSlowFire({ job: { ping: receiver.url } });
      expect(await context.countRunning()).to.equal(1);
      await context.scheduler.close({ grace: 0 });
    });

    for (const job of [
      { recover: false },
      { concurrency: { max: 1, name: "shared" } },
      { rateLimit: { max: 1000, per: "1h" } },
    ]) {
      it(`do not exist for a job with ${JSON.stringify(job)}`, async () => {
        expect(await (await openAtSlowFire({ job })).countRunning()).to.equal(1);
      });
    }
  });
}
