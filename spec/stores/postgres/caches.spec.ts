import { expect } from "chai";
import { DatabaseClock, MAX_CLOCK_ERROR_MS } from "../../../stores/postgres/connection/database-clock.ts";
import { DueTimeFloor } from "../../../stores/postgres/queries/due-time-floor.ts";
import { PollCache } from "../../../stores/postgres/queries/poll-cache.ts";
import { buildFire } from "./support.ts";

describe("DatabaseClock", () => {
  it("has no estimate without a precise reading", () => {
    const clock = new DatabaseClock();
    expect(clock.estimateTime()).to.equal(undefined);
    clock.observe(Date.now(), performance.now() - 2 * MAX_CLOCK_ERROR_MS);
    expect(clock.estimateTime()).to.equal(undefined);
  });

  it("follows the database's clock, also when that jumps back", () => {
    const clock = new DatabaseClock();
    for (const time of [Date.now() + 3_600_000, Date.now() - 3_600_000]) {
      let estimate: number | undefined;
      // A reading is imprecise if the process is descheduled during it.
      while (estimate === undefined) {
        clock.observe(time, performance.now());
        estimate = clock.estimateTime();
      }
      expect(estimate).to.be.within(time, time + 10_000);
    }
  });
});

describe("PollCache", () => {
  const handlers = new Set(["work"]);
  const buildQueue = (job, priority, dueAt) => ({ table: "fires", handler: "work", job, priority, dueAt });
  const result = {
    now: 1000,
    dueQueues: [buildQueue("old", 5, 900)],
    nextDueAt: 5000,
    earliestTimes: {},
    completedFireBytes: 7,
  };
  const buildWrites = (...fires) => ({
    tables: { fires: new Map(fires.map((fire) => [fire.id, fire])) },
    history: [],
    purgedKeys: [],
  });
  const enqueued = buildWrites(
    buildFire("a", { job: "new", priority: 9, dueAt: 1001 }),
    buildFire("b", { job: "old", dueAt: 1001 }),
    buildFire("c", { job: "later", dueAt: 3000 }),
  );

  async function createCache() {
    const cache = new PollCache();
    await cache.refresh(handlers, async () => result);
    cache.observeCommit(enqueued, []);
    return cache;
  }

  it("adds this node's enqueued fires to the last poll, once", async () => {
    const cache = await createCache();
    expect(cache.deriveResult(handlers, 1002)).to.eql({
      ...result,
      now: 1002,
      dueQueues: [buildQueue("new", 9, 1001), buildQueue("old", 5, 900)],
      nextDueAt: 3000,
    });
    expect(cache.deriveResult(handlers, 1003)).to.equal(undefined);
  });

  for (const [description, change, now] of [
    ["another node's change", (cache) => cache.invalidate(), 1002],
    ["a claim", (cache) => cache.observeCommit(buildWrites(buildFire("a", { node: "node" })), []), 1002],
    [
      "an enqueue for another handler",
      (cache) => cache.observeCommit(buildWrites(buildFire("d", { handler: "other", dueAt: 1 })), []),
      1002,
    ],
    ["the next due time", () => {}, 5000],
  ]) {
    it(`requires a poll after ${description}`, async () => {
      const cache = await createCache();
      change(cache);
      expect(cache.deriveResult(handlers, now)).to.equal(undefined);
    });
  }

  it("does not reuse a poll that a commit overlapped", async () => {
    const cache = new PollCache();
    await cache.refresh(handlers, async () => cache.observeCommit(enqueued, []) ?? result);
    cache.observeCommit(enqueued, []);
    expect(cache.deriveResult(handlers, 1002)).to.equal(undefined);
  });

  it("reads the state of retention again after a purge", async () => {
    const cache = await createCache();
    const sizes = [];
    const poll = () =>
      cache.refresh(handlers, async (retention) => sizes.push(retention?.completedFireBytes) && result);
    await poll();
    cache.observeCommit({ tables: { completedFires: new Map([["a", undefined]]) }, history: [], purgedKeys: [] }, []);
    await poll();
    expect(sizes).to.eql([7, undefined]);
  });
});

describe("DueTimeFloor", () => {
  const idle = { now: 5000, dueQueues: [], unhandledQueues: [] };

  for (const [description, learnsOfCommits, poll, expectedTime] of [
    ["an idle poll", true, () => idle, 4750],
    ["a poll that finds work", true, () => ({ ...idle, unhandledQueues: [{ dueAt: 2000 }] }), 1750],
    ["a commit during a poll", true, (floor) => floor.lower(1000) ?? idle, 750],
    ["a truncated poll", true, () => ({ ...idle, dueQueues: Array(1000).fill({ dueAt: 2000 }) }), -Infinity],
    ["a poll without notifications", false, () => idle, -Infinity],
  ]) {
    it(`is ${expectedTime} after ${description}`, async () => {
      const floor = new DueTimeFloor();
      await floor.runPoll(learnsOfCommits, async () => poll(floor));
      expect(floor.time).to.equal(expectedTime);
    });
  }
});
