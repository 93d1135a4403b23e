import { expect } from "chai";
import { applyDefinitions, parseDefinitions } from "../../lib/extension.ts";
import {
  closeTestContexts,
  createRamStoreFactory,
  createTestContext,
  HOUR,
  START_TIME,
} from "../support/test-context.ts";

const buildMany = (count, createFactory) => Array.from({ length: count }, (_, n) => createFactory(n));
const job = (name, overrides?) => ({ name, handler: "log", ...overrides });
const buildYearly = (name, overrides?) => ({ name, job: "j0", cron: "0 0 1 1 *", ...overrides });
const once = (name, hours) => ({ name, job: "j0", at: START_TIME + hours * HOUR });

const kept = {
  jobs: buildMany(10, (n) => job(`j${n}`)),
  triggers: [...buildMany(2000, (n) => buildYearly(`t${n}`)), once("done", 1)],
};
const first = {
  jobs: [...kept.jobs, job("changed"), job("dropped")],
  triggers: [
    ...kept.triggers,
    buildYearly("changed"),
    buildYearly("dropped"),
    once("dropped when done", 1),
    buildYearly("removed"),
  ],
};
const second = {
  jobs: [...kept.jobs, job("changed", { retry: 1 }), job("added")],
  triggers: [buildYearly("added"), ...kept.triggers, buildYearly("changed", { priority: 9 }), buildYearly("removed")],
};

/** Each invalidates a precomputed diff. */
const CONCURRENT_CHANGES = {
  "nothing happens": async () => {},
  "triggers and jobs are changed": async (on) => {
    await on.reschedule("t1", { every: "1d" });
    await on.unschedule("t2");
    await on.addJob(job("j1", { overlap: "skip" }));
    await on.removeJob("j2");
  },
  "the same source declares more": (on) =>
    on.apply({ jobs: [...first.jobs, job("extra")], triggers: [...first.triggers, buildYearly("extra")] }),
  "another source takes keys over": (on) =>
    on.apply(
      { jobs: [job("j3"), job("dropped")], triggers: [buildYearly("t3"), buildYearly("dropped")] },
      { source: "other" },
    ),
  "everything is cleared": (on) => on.clear(),
};

async function createPreparedScheduler() {
  const { scheduler, advance } = await createTestContext(createRamStoreFactory);
  await scheduler.apply(first);
  await scheduler.unschedule("removed");
  await advance("2h");
  return scheduler;
}

const TIMINGS = {
  "once the store has been compared": (scheduler, interfere) => {
    const { store } = scheduler;
    const visit = store.scanIndex.bind(store);
    store.scanIndex = async (index, ...rest) => {
      await visit(index, ...rest);
      if (index !== "removedBySource") return;
      store.scanIndex = visit;
      await interfere(scheduler);
    };
    return scheduler.apply(second);
  },
  "earlier in its transaction": (scheduler, interfere) =>
    scheduler.transaction(async (tx) => {
      await interfere(tx);
      return tx.apply(second);
    }),
  "before its transaction commits": (scheduler, interfere) => {
    let interference: Promise<void> | undefined;
    return scheduler.transaction(async (tx) => {
      const plan = await tx.apply(second);
      interference ??= interfere(scheduler);
      await interference;
      return plan;
    });
  },
};

async function captureOutcome(scheduler, { changes, unchanged }) {
  const lines = (items) => items.map((item) => JSON.stringify(item)).sort();
  const records = await scheduler.runQuery((view) =>
    ["jobs", "triggers", "removed"].map((table) => lines(view.getAll(table))),
  );
  return { changes: lines(changes), unchanged, records };
}

const applyWithoutDiff = (scheduler) =>
  scheduler.runTransition((changeSet) =>
    applyDefinitions(
      changeSet,
      { definitions: parseDefinitions(second, "UTC"), source: "config" },
      scheduler.transitionConfig,
    ),
  );

describe("applying a large schedule", () => {
  afterEach(closeTestContexts);

  for (const [what, interfere] of Object.entries(CONCURRENT_CHANGES)) {
    it(`ends as without a precomputed diff, when ${what} meanwhile`, async () => {
      const plain = await createPreparedScheduler();
      await interfere(plain);
      const expected = await captureOutcome(plain, await applyWithoutDiff(plain));
      for (const [timing, apply] of Object.entries(TIMINGS)) {
        const scheduler = await createPreparedScheduler();
        expect(await captureOutcome(scheduler, await apply(scheduler, interfere)), timing).to.deep.equal(expected);
      }
    });
  }

  it("reads only what differs while firing waits, and plans the same", async () => {
    const scheduler = await createPreparedScheduler();
    const plan = await scheduler.plan(second);
    const { store } = scheduler;
    const transact = store.transact.bind(store);
    const read = new Set();
    store.transact = (decide) =>
      transact((view) => {
        const get = (table, id) => {
          read.add(id);
          return view.get(table, id);
        };
        return decide(
          new Proxy(view, { get: (_, key) => (key === "get" ? get : (view[key]?.bind?.(view) ?? view[key])) }),
        );
      });
    expect(await scheduler.apply(second)).to.deep.equal(plan);
    expect(plan.changes).to.have.length(8);
    expect(read.size).to.be.within(5, 10);
  });
});
