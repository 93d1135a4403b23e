import { expect } from "chai";
import { createClientStoreFactory } from "../stores/file/shared/client-store.ts";
import {
  closeTestContexts,
  createRamStoreFactory,
  createTestContext,
  SECOND,
  START_TIME,
} from "../support/test-context.ts";

const log = { handler: "log" };

/** A node's connection to the store, which a spec can interrupt. */
function connect(store) {
  const connection = { cut: false, dropsResponse: false };
  const guard =
    (method, target = store) =>
    async (...input) => {
      if (connection.cut) throw new Error("no route to the store");
      const result = await method.apply(target, input);
      if (!connection.dropsResponse || !(result?.claimed ?? result?.result?.claimed?.items)?.length) return result;
      connection.dropsResponse = false;
      throw new Error("the response was lost");
    };
  const remote = ["transact", "poll"];
  const bound = (key) => (remote.includes(key) ? guard(store[key]) : store[key].bind(store));
  const getRemote = () => store.remote && { ...store.remote, commit: guard(store.remote.commit, store.remote) };
  return new Proxy(connection, {
    get: (_, key) =>
      connection[key] ?? (key === "remote" ? getRemote() : typeof store[key] === "function" ? bound(key) : store[key]),
  });
}

function describeCluster(createFactory) {
  async function openCluster(options?) {
    const createStore = createFactory();
    const context = await createTestContext(() => () => connect(createStore()), options);
    const join = async (overrides?) => {
      const node = await context.open(overrides);
      await node.start();
      await context.advance();
      return node;
    };
    return Object.assign(context, { first: context.scheduler, join });
  }

  afterEach(closeTestContexts);

  it("claim each occurrence once, and never overlap a job that waits", async () => {
    const { first, join, advance, getRunTimes } = await openCluster({ concurrency: 1 });
    await join();
    await first.addJob({ name: "j", ...log, overlap: "wait", data: { takes: "3s" } });
    await first.schedule(["a", "b"].map((name) => ({ name, job: "j", every: "10s" })));
    await advance("19s");
    expect([getRunTimes("a"), getRunTimes("b")]).to.deep.equal([
      [0, 10],
      [3, 13],
    ]);
  });

  it("enforce limits together, and report results to each other", async () => {
    const { first, join, advance, getRunTimes } = await openCluster({ concurrency: 1 });
    await join();
    await join();
    await first.addJob({ name: "j", ...log, concurrency: 2, rateLimit: { max: 3, per: "5s" } });
    const producer = await join({ handlers: {} });
    await producer.standby();
    const ids = await producer.enqueueMany(Array(5).fill({ job: "j", data: { takes: "1s" } }));
    const results = Promise.all(ids.map((id) => producer.waitForResult(id)));
    await advance("10s");
    expect([getRunTimes(), await results]).to.deep.equal([[0, 0, 1, 5, 5], Array(5).fill(undefined)]);
  });

  it("read the store once for thousands of waiters", async () => {
    const { first, advance } = await openCluster();
    await first.addJob({ name: "j", ...log });
    const ids = await first.enqueueMany(Array(2000).fill({ job: "j", delay: "1s" }));
    const { read } = first.store;
    let readCount = 0;
    first.store.read = (query) => ++readCount && read(query);
    const results = Promise.all(ids.map((id) => first.waitForResult(id)));
    await advance();
    expect(readCount).to.equal(1);
    await advance("1s");
    expect(await results).to.have.length(2000);
  });

  it("leave a trigger to the node that has its handler", async () => {
    const { first, join, advance, getOutcomes } = await openCluster();
    await first.schedule({ name: "t", handler: "newer", every: "1m" });
    await advance("10s");
    expect(await getOutcomes("t")).to.deep.equal(["no-handler 0"]);
    await join({ handlers: { newer() {} } });
    await advance("2m");
    expect(await getOutcomes("t")).to.deep.equal(["no-handler 0", "succeeded", "succeeded", "succeeded"]);
  });

  it("recover an unresponsive node's run within 15 s, abort it there and reject its result", async () => {
    const context = await openCluster();
    const { first, advance, fires } = context;
    await first.schedule({ name: "t", ...log, at: START_TIME, data: { takes: "1m" } });
    await advance();
    const second = await context.join();
    first.store.cut = true;
    await advance("15s");
    expect(fires.map(({ id, attempt }) => [id, attempt])).to.deep.equal([1, 2].map((n) => [fires[0].id, n]));
    first.store.cut = false;
    await advance("2m");
    const history = await second.history("t");
    expect(history.map(({ outcome, node }) => [outcome, node])).to.deep.equal([
      ["succeeded", second.node],
      ["interrupted", first.node],
    ]);
    expect(context.errors.splice(0)).to.have.length(1);
  });

  it("stop a run that must not overlap before another node can take it", async () => {
    const events = [];
    const guarded = async ({ attempt, sleep }) => {
      events.push(`start ${attempt}`);
      await sleep("1m").finally(() => events.push(`stop ${attempt}`));
    };
    const context = await openCluster({ handlers: { guarded } });
    await context.first.schedule({ handler: "guarded", at: START_TIME, overlap: "wait" });
    await context.advance();
    await context.join();
    context.first.store.cut = true;
    await context.advance("20s");
    context.first.store.cut = false;
    expect([events, context.errors.splice(0).length]).to.deep.equal([["start 1", "stop 1", "start 2"], 1]);
  });

  it("recover none of each other's runs after an outage of the store", async () => {
    const context = await openCluster();
    await context.first.schedule({ name: "t", ...log, at: START_TIME, data: { takes: "3m" } });
    await context.advance();
    const nodes = [await context.join(), context.first];
    for (const node of nodes) node.store.cut = true;
    await context.advance("90s");
    for (const node of nodes) node.store.cut = false;
    await context.advance("2m");
    expect([await context.getOutcomes("t"), context.errors.splice(0).length]).to.deep.equal([["succeeded"], 2]);
  });

  it("keep their lease while they drain, and then leave", async () => {
    const { first, join, advance, getOutcomes } = await openCluster();
    await first.schedule({ name: "t", ...log, at: START_TIME, data: { takes: "25s" } });
    await advance();
    const second = await join();
    await Promise.all([first.close(), advance("1m")]);
    expect([await getOutcomes("t"), (await second.nodes()).map(({ id }) => id)]).to.deep.equal([
      ["succeeded"],
      [second.node],
    ]);
  });

  it("write nothing while a manual clock passes through idle time", async () => {
    const { first, advance } = await openCluster();
    await advance("1s");
    const { transact } = first.store;
    let transactions = 0;
    first.store.transact = (...input) => ++transactions && transact(...input);
    // A client's commits do not pass through `transact`.
    if (first.store.remote) {
      const { commit } = first.store.remote;
      first.store.remote = { commit: (call) => ++transactions && commit(call) };
    }
    await advance("1h");
    expect(transactions).to.be.within(1, 2);
  });

  it("store each of thousands of runs once, across several batches", async () => {
    const { first, advance, fires } = await openCluster({ concurrency: 1500 });
    let completed = 0;
    first.on("completed", () => completed++);
    await first.schedule(Array.from({ length: 4001 }, () => ({ ...log, at: START_TIME + SECOND })));
    await advance("1s");
    expect([fires.length, new Set(fires.map(({ id }) => id)).size, completed]).to.deep.equal([4001, 4001, 4001]);
    expect(await first.stats()).to.include({ active: 0, running: 0 });
  });

  it("run once a fire whose claim was committed but whose response was lost", async () => {
    const { first, advance, fires, errors } = await openCluster();
    await first.schedule({ ...log, at: START_TIME + SECOND });
    first.store.dropsResponse = true;
    await advance("5s");
    expect([fires.map((fire) => fire.attempt), errors.splice(0).length]).to.deep.equal([[1], 1]);
  });
}

describe("nodes on a shared RamStore", () => describeCluster(() => createRamStoreFactory({ shared: true })));
describe("nodes that are clients of a shared directory", () => describeCluster(createClientStoreFactory));
