import { expect } from "chai";
import * as fc from "fast-check";
import { ManualClock, Scheduler } from "../../../lib/index.ts";
import { RamStore } from "../../../stores/index.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { BATCH_THRESHOLDS } from "../../../stores/postgres/schema/fire-batches.ts";
import { getSharedPostgres, postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { START_TIME } from "../../support/test-context.ts";
import {
  addCleanup,
  beginTransaction,
  commitChanges,
  createSchemaName,
  generateArray,
  openStorePair,
  runCleanups,
} from "./support.ts";

const ID_COUNT = 40;
/** The ids have two prefixes, and a batch never spans both. */
const toId = (index) => `prefix${index < 30 ? "a" : "b"}${100 + index}`;
const STATES = {
  pending: ["fires", { dueAt: 1000 }],
  blocked: ["fires", { dueAt: 1000, blockedBy: { kind: "job-paused", key: "x" } }],
  running: ["fires", { node: "n", startedAt: 2000 }],
  succeeded: ["completedFires", { state: "succeeded", finishedAt: 3000, purgeAt: 4000 }],
  deleted: [],
};

function buildEnqueuedFire(index, fields = STATES.pending[1]) {
  const job = index % 5 === 0 ? "y" : "x";
  const common = { handler: "work", priority: 5, trigger: job, job, retentionKey: `/job/${job}`, cause: "enqueue" };
  return {
    id: toId(index),
    ...common,
    data: index % 3 ? undefined : `"${index}"`,
    scheduledAt: 1000,
    attempt: 1,
    ...fields,
  };
}

function setState(changeSet, index, state) {
  for (const table of ["fires", "completedFires"])
    if (changeSet.get(table, toId(index))) changeSet.delete(table, toId(index));
  const [table, fields] = STATES[state];
  if (table) changeSet.put(table, buildEnqueuedFire(index, fields));
}

async function readEverything(store, after, limit) {
  const sortById = (records) => records.toSorted((a, b) => a.id.localeCompare(b.id));
  const queue = { table: "fires", handler: "work", job: "x", priority: 5 };
  const state = await store.read((view) => ({
    byId: generateArray(ID_COUNT, (index) => view.get("fires", toId(index)) ?? view.get("completedFires", toId(index))),
    pending: sortById(view.find("pendingByJob", "x")),
    running: sortById(view.find("firesByNode", "n")),
    due: view.findDue(queue, ID_COUNT),
    completed: sortById(view.findByTime("completedFires", 4000, ID_COUNT)),
  }));
  for (const table of ["fires", "completedFires"]) {
    for (const filter of [{}, { job: "x", state: "pending" }, { search: "A11" }]) {
      state[table + JSON.stringify(filter)] = [
        await store.list(table, { ...filter, after, limit }),
        await store.count(table, filter),
      ];
    }
  }
  const queues = (await store.listQueueStats()).toSorted((a, b) => a.job.localeCompare(b.job));
  return JSON.parse(JSON.stringify({ state, queues, counts: await store.getCounts() }));
}

describeWithProgram(postgres, "PostgresStore: batches of fires", () => {
  afterEach(runCleanups);

  describe("with low thresholds", () => {
    const defaults = { ...BATCH_THRESHOLDS };
    before(() => Object.assign(BATCH_THRESHOLDS, { minWrittenCount: 2, minSize: 2 }));
    after(() => Object.assign(BATCH_THRESHOLDS, defaults));

    it("answers every query as the memory store does, after any sequence of writes", async () => {
      const { a: store, url, schema } = await openStorePair();
      const model = new RamStore();
      const index = fc.nat(ID_COUNT - 1);
      const step = fc.record({
        first: index,
        count: index,
        stride: fc.integer({ min: 1, max: 3 }),
        state: fc.constantFrom(...Object.keys(STATES)),
        after: fc.option(index.map(toId), { nil: undefined }),
        limit: fc.option(fc.integer({ min: 1, max: 12 }), { nil: undefined }),
      });
      let batchCount = 0;
      for (const { first, count, stride, state, after, limit } of await fc.sample(step, { seed: 23, numRuns: 40 })) {
        const write = (changeSet) => {
          // Also reads fires that it does not write, which may share a batch with those that it does.
          for (let other = 0; other < ID_COUNT; other += 7) changeSet.get("fires", toId(other));
          changeSet.find("pendingByJob", "y");
          for (let next = first; next <= Math.min(first + count, ID_COUNT - 1); next += stride)
            setState(changeSet, next, state);
        };
        await Promise.all([commitChanges(store, write), commitChanges(model, write)]);
        expect(await readEverything(store, after, limit)).to.eql(await readEverything(model, after, limit));
        batchCount += (await runSql(url, `select from ${schema}.fires where batch_ids is not null`)).length;
      }
      expect(batchCount).to.be.above(40);
    });

    it("loses no update when two nodes change fires of one batch at once", async () => {
      const { a, b } = await openStorePair();
      await commitChanges(a, (changeSet) => generateArray(20, (index) => setState(changeSet, index, "pending")));
      const increment = (changeSet, index) => {
        const fire = changeSet.get("fires", toId(index));
        if (fire) changeSet.put("fires", { ...fire, attempt: fire.attempt + 1 });
      };
      await Promise.all(
        [a, b].map(async (store) => {
          for (let index = 0; index < 20; index++)
            await commitChanges(store, (changeSet) => increment(changeSet, index));
        }),
      );
      expect((await a.list("fires")).map(({ attempt }) => attempt)).to.eql(Array(20).fill(3));
    });

    it("reruns a transaction that found no fire, if a batch with that fire commits first", async () => {
      const { a, b, url } = await openStorePair();
      const client = await beginTransaction(url);
      await commitChanges(a, (changeSet) => [1, 2, 3].map((index) => setState(changeSet, index, "pending")), client);
      const foundInRuns = [];
      await commitChanges(b, (changeSet) => {
        changeSet.put("extensionRecords", { id: "e", kind: "test", value: "1" });
        // The second run follows the fetch.
        if (foundInRuns.push(changeSet.get("fires", toId(2)) !== undefined) === 2) client.query("commit");
      });
      expect(foundInRuns).to.eql([false, false, false, true]);
    });

    it("locks only the batches that a claim needs", async () => {
      const { a, b, url } = await openStorePair();
      await commitChanges(a, (changeSet) => [1, 2, 3, 31, 32].map((index) => setState(changeSet, index, "pending")));
      const findDue = (_, view) =>
        view.findDue({ table: "fires", handler: "work", job: "x", priority: 5 }, 2).map(({ id }) => id);
      expect(await commitChanges(a, findDue, await beginTransaction(url))).to.eql([1, 2].map(toId));
      expect(await commitChanges(b, findDue)).to.eql([31, 32].map(toId));
    });
  });

  it("runs a bulk enqueue once each and in order, around a cancellation and a dependant", async () => {
    const { url } = await getSharedPostgres();
    const [clock, runs] = [new ManualClock(START_TIME), []];
    const store = new PostgresStore(url, { schema: createSchemaName() });
    const work = async ({ data }) => runs.push(data.n) && data.n;
    const scheduler = await Scheduler.open({ store, clock, handlers: { work } });
    addCleanup(() => scheduler.close());
    await scheduler.addJob({ name: "job", handler: "work" });
    const ids = await scheduler.enqueueMany(generateArray(900, (n) => ({ job: "job", data: { n } })));
    await scheduler.cancelFires(ids[450]);
    await scheduler.enqueue("job", { n: 900 }, { dependsOn: [ids[850]] });
    await scheduler.start();
    await clock.advance(0);
    expect(runs).to.eql(generateArray(901, (n) => n).filter((n) => n !== 450));
    expect(await scheduler.getFire(ids[777])).to.include({ state: "succeeded", result: 777 });
    expect(await scheduler.deleteFires(ids[777])).to.equal(1);
    expect(await scheduler.countFires({ state: "succeeded" })).to.equal(899);
    await clock.advance("2h");
    expect(await scheduler.countFires({ state: "succeeded" })).to.equal(0);
  });
});
