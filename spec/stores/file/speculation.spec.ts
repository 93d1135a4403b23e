import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { applyDefinitions, parseDefinitions } from "../../../lib/extension.ts";
import { ManualClock, Scheduler } from "../../../lib/index.ts";
import { FileStore, RamStore } from "../../../stores/index.ts";
import { createTempDirectory } from "../../support/temp.ts";
import { captureRejection, closeTestContexts, createTestContext } from "../../support/test-context.ts";
import { createIoError, FakeDisk } from "./fake-disk.ts";
import { DIRECTORY, dumpDirectory, dumpStore, toCanonicalJson } from "./support.ts";

const COUNT = 1100;
const LAST_NAME = `n${COUNT - 1}`;
const createJob = (name, overrides?) => ({ name, handler: "log", ...overrides });
const createTrigger = (name, job = name) => ({ name, job, cron: "0 0 1 1 *" });
const names = Array.from({ length: COUNT }, (_, index) => `n${index}`);
const DEFINITIONS = { jobs: names.map((name) => createJob(name)), triggers: names.map((name) => createTrigger(name)) };

const CALLS = {
  directly: (scheduler, definitions = DEFINITIONS) => scheduler.apply(definitions),
  "in a transaction": (scheduler, definitions = DEFINITIONS) => scheduler.transaction((tx) => tx.apply(definitions)),
};

async function createContext(disk?: FakeDisk) {
  const context = await createTestContext(() => () => (disk ? new FileStore(DIRECTORY, { disk }) : new RamStore()));
  await context.scheduler.apply({ jobs: [createJob("dropped")] });
  await context.scheduler.addJob(createJob("other"));
  return context;
}

/** Calls `action` once the next speculation has its result. Returns the number of times that it was computed. */
function interceptSpeculation({ store }, action = async () => {}) {
  const counter = { computations: 0 };
  const speculate = store.speculate.bind(store);
  store.speculate = async (compute) => {
    store.speculate = speculate;
    const speculation = await speculate((view) => {
      counter.computations++;
      return compute(view);
    });
    await action();
    return speculation;
  };
  return counter;
}

const dumpSchedule = (scheduler) =>
  scheduler.runQuery((view) =>
    ["jobs", "triggers", "removedJobs"].map((table) => view.getAll(table).map(toCanonicalJson).sort()),
  );

describe("An apply of many new definitions", () => {
  afterEach(closeTestContexts);

  for (const [how, apply] of Object.entries(CALLS)) {
    it(`becomes visible in one step while other commits continue, ${how}`, async () => {
      const disk = new FakeDisk();
      const { scheduler } = await createContext(disk);
      let isDone = false;
      const applied = apply(scheduler).finally(() => {
        isDone = true;
      });
      const states: string[] = [];
      while (!isDone) {
        const state = await scheduler.runTransition((changeSet) => {
          changeSet.put("extensionRecords", { id: "counter", kind: "test", value: String(states.length) });
          const records = [changeSet.get("jobs", "n0"), changeSet.get("triggers", LAST_NAME)].filter(Boolean);
          const lists = [records, changeSet.find("triggersBySource", "config"), changeSet.getAll("triggers")];
          return lists.map(({ length }) => length).join();
        });
        states.push(state);
        expect((await scheduler.stats()).active).to.be.oneOf([0, COUNT]);
      }
      expect([...new Set(states)]).to.deep.equal(["0,0,0", `2,${COUNT},${COUNT}`]);
      expect(states.lastIndexOf("0,0,0")).to.be.above(10);
      expect((await applied).changes).to.have.length(2 * COUNT + 1);
      expect(await dumpDirectory(disk.cloneAfterCrash("drop"))).to.equal(await dumpStore(scheduler.store));
    });
  }

  const CONCURRENT_CHANGES = {
    "an unrelated job runs": [1, (scheduler) => scheduler.enqueue("other")],
    "one of its jobs is added": [2, (scheduler) => scheduler.addJob(createJob("n5", { retry: 1 }))],
    "a job that it drops gets a trigger": [2, (scheduler) => scheduler.schedule(createTrigger("new", "dropped"))],
    "another source adds its jobs": [2, (scheduler) => scheduler.apply(DEFINITIONS, { source: "other" })],
  } as const;

  for (const [change, [computationCount, interfere]] of Object.entries(CONCURRENT_CHANGES)) {
    it(`is computed ${computationCount} times, and is serializable, if ${change} before its commit`, async () => {
      const { scheduler: serial } = await createContext();
      await interfere(serial);
      const args = { definitions: parseDefinitions(DEFINITIONS, "UTC"), source: "config" };
      const plan = await serial.runTransition((changeSet) =>
        applyDefinitions(changeSet, args, serial.transitionConfig),
      );
      const { scheduler } = await createContext();
      const counter = interceptSpeculation(scheduler, () => interfere(scheduler));
      expect(JSON.stringify(await scheduler.apply(DEFINITIONS))).to.equal(JSON.stringify(plan));
      expect(await dumpSchedule(scheduler)).to.deep.equal(await dumpSchedule(serial));
      expect(counter.computations).to.equal(computationCount);
    });
  }

  it("lets a commit change its records, and a scan list them, as soon as they are visible", async () => {
    const disk = new FakeDisk();
    const { scheduler } = await createContext(disk);
    const applied = scheduler.apply(DEFINITIONS);
    while (!(await scheduler.getJob("n0"))) await setImmediate();
    const [triggers] = await Promise.all([scheduler.store.list("triggers"), scheduler.unschedule(LAST_NAME)]);
    expect(triggers.length).to.be.at.least(COUNT - 1);
    await applied;
    expect(await scheduler.store.list("triggers", { order: "due", limit: 2 * COUNT })).to.have.length(COUNT - 1);
    expect(await dumpDirectory(disk.cloneAfterCrash("drop"))).to.equal(await dumpStore(scheduler.store));
  });

  it("fires its triggers", async () => {
    const { scheduler, advance, fires } = await createContext();
    await scheduler.apply({
      ...DEFINITIONS,
      triggers: [...DEFINITIONS.triggers, { name: "now", job: "n0", every: "1h" }],
    });
    await advance("90m");
    expect(fires.map(({ name }) => name)).to.deep.equal(["now", "now"]);
  });

  for (const kind of ["RamStore", "directory"]) {
    it(`wakes another scheduler on a shared ${kind}`, async () => {
      const [memory, directory] = [new RamStore({ shared: true }), createTempDirectory()];
      const createStore = () => (kind === "RamStore" ? memory : new FileStore(directory, { shared: true }));
      const { promise: fired, resolve } = Promise.withResolvers<string>();
      const clock = new ManualClock();
      await using owner = await Scheduler.open({ store: createStore(), clock });
      await using worker = await Scheduler.open({
        store: createStore(),
        clock,
        handlers: { log: (fire) => resolve(fire.trigger.name) },
      });
      await worker.start();
      await owner.apply({
        ...DEFINITIONS,
        triggers: [...DEFINITIONS.triggers, { name: "now", job: "n0", every: "1h" }],
      });
      expect(await fired).to.equal("now");
    });
  }

  it("stores nothing if its sync fails or its last trigger is invalid", async () => {
    const disk = new FakeDisk();
    const { scheduler } = await createContext(disk);
    const expected = await dumpStore(scheduler.store);
    const invalid = { ...DEFINITIONS, triggers: [...DEFINITIONS.triggers, createTrigger("last", "missing")] };
    expect((await captureRejection(scheduler.apply(invalid))).code).to.equal("NOT_FOUND");
    disk.beforeOperation = (operation) => operation === "sync" && Promise.reject(createIoError("EIO"));
    expect((await captureRejection(scheduler.apply(DEFINITIONS))).code).to.equal("STORE_WRITE_FAILED");
    disk.beforeOperation = () => {};
    expect(await dumpStore(scheduler.store)).to.equal(expected);
    expect(await scheduler.runQuery((view) => view.find("triggersBySource", "config"))).to.deep.equal([]);
    expect(await scheduler.store.list("triggers", { order: "due", limit: 1 })).to.deep.equal([]);
  });

  it("keeps a non-durable job that loses its trigger in the first slice and gets one in the last", async () => {
    const { scheduler } = await createContext();
    const jobs = [createJob("transient", { durable: false }), ...DEFINITIONS.jobs];
    await scheduler.apply({ jobs: jobs.slice(0, 1), triggers: [createTrigger("n0", "transient")] });
    await scheduler.apply({ jobs, triggers: [...DEFINITIONS.triggers, createTrigger("last", "transient")] });
    expect(await scheduler.getJob("transient")).to.include({ name: "transient" });
  });

  it("is planned without writing", async () => {
    const { scheduler } = await createContext();
    const plan = await scheduler.plan(DEFINITIONS);
    expect((await scheduler.stats()).active).to.equal(0);
    expect(JSON.stringify(await scheduler.apply(DEFINITIONS))).to.equal(JSON.stringify(plan));
  });
});
