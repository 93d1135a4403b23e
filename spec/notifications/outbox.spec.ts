import { once } from "node:events";
import { expect } from "chai";
import { RetryAfterError } from "../../lib/index.ts";
import { OutboxChannel } from "../../lib/transitions/outbox.ts";
import {
  closeTestContexts,
  createRamStoreFactory,
  createTestContext,
  MINUTE,
  START_TIME,
} from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";

describe("the outbox", () => {
  afterEach(closeTestContexts);
  const channel = new OutboxChannel("spec");

  /** Each delivery settles when the spec resolves it. */
  function addManualSender(scheduler, deliveries = []) {
    scheduler.addOutboxSender(channel, (payload) => {
      deliveries.push({ payload, ...Promise.withResolvers() });
      return deliveries.at(-1).promise;
    });
    return deliveries;
  }
  const addMessage = (scheduler, id, payload, options?) =>
    scheduler.runTransition((changeSet) => channel.add(changeSet, id, payload, options));

  it("delivers a message that replaced one in flight, and retries it", async () => {
    const { scheduler, advance } = await createTestContext();
    const deliveries = addManualSender(scheduler);
    await addMessage(scheduler, "m", "old");
    await waitUntil("the old delivery", () => deliveries.length === 1);
    await addMessage(scheduler, "m", "new");
    await waitUntil("the claim", async () => (await scheduler.store.list("outbox"))[0].attempt === 1);
    deliveries[0].resolve();
    await waitUntil("the new delivery", () => deliveries.length === 2);
    deliveries[1].reject(new Error("down"));
    const advanced = advance(1000);
    await waitUntil("the retry", () => deliveries.length === 3);
    deliveries[2].resolve();
    await advanced;
    expect(deliveries.map(({ payload }) => payload)).to.deep.equal(["old", "new", "new"]);
  });

  it("shares commits among a partition's messages, and resumes in order after one that fails", async () => {
    const { scheduler, advance, clock } = await createTestContext();
    const ids = Array.from({ length: 200 }, (_, index) => 1000 + index);
    await scheduler.runTransition((changeSet) => {
      for (const id of ids) channel.add(changeSet, String(id), id, { partition: "a" });
    });
    let commitCount = 0;
    const transact = scheduler.store.transact.bind(scheduler.store);
    scheduler.store.transact = (...args) => ++commitCount && transact(...args);
    const sent = [];
    scheduler.addOutboxSender(channel, async (id) => {
      sent.push(id);
      if (id === 1050 && clock.now() === START_TIME) throw new RetryAfterError(MINUTE, "busy");
    });
    await advance(MINUTE - 1);
    expect(sent).to.deep.equal(ids.slice(0, 51));
    await advance(1);
    expect(sent.slice(51)).to.deep.equal(ids.slice(50));
    expect(await scheduler.store.count("outbox")).to.equal(0);
    expect(commitCount).to.be.within(1, 30);
  });

  it("does not repeat the messages before one that hangs while the scheduler closes", async () => {
    const context = await createTestContext();
    const { scheduler } = context;
    for (const id of ["a1", "a2", "a3"]) await addMessage(scheduler, id, id, { partition: "a" });
    const sent = [];
    scheduler.addOutboxSender(channel, async (id, closed) => {
      sent.push(id);
      if (id === "a2") await once(closed, "abort").then(() => closed.throwIfAborted());
    });
    await waitUntil("the second delivery", () => sent.length === 2);
    const remaining = await (await context.restart()).store.list("outbox");
    expect(remaining.map(({ payload }) => JSON.parse(payload))).to.have.members(["a2", "a3"]);
  });

  it("keeps a slow delivery and the rest of its partition from other nodes", async () => {
    const context = await createTestContext(() => createRamStoreFactory({ shared: true }));
    const first = context.scheduler;
    const deliveries = addManualSender(first);
    addManualSender(await context.open(), deliveries);
    await context.scheduler.start();
    for (const id of ["a1", "a2", "b1"]) await addMessage(first, id, id, { partition: id[0] });
    // It resolves only once no delivery is in flight.
    const advanced = context.advance(MINUTE);
    await waitUntil("a minute to pass", () => context.clock.now() === START_TIME + MINUTE);
    expect(deliveries.map(({ payload }) => payload)).to.have.members(["a1", "b1"]);
    for (const { resolve } of deliveries) resolve();
    await waitUntil("the next delivery", () => deliveries.length === 3);
    deliveries[2].resolve();
    await advanced;
    await context.advance(MINUTE);
    expect([deliveries.length, await first.store.count("outbox")]).to.deep.equal([3, 0]);
  });
});
