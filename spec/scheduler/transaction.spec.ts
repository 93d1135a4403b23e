import { expect } from "chai";
import { StateAgent } from "../../lib/index.ts";
import { captureRejection, closeTestContexts, createTestContext, HOUR, START_TIME } from "../support/test-context.ts";

const later = (name) => ({ name, handler: "log", at: START_TIME + HOUR });
const append = (list, item) => [...list, item];

describe("scheduler.transaction", () => {
  afterEach(closeTestContexts);

  it("buffers sends until the commit, and drops them on abort", async () => {
    const { scheduler } = await createTestContext();
    const agent = new StateAgent([]);
    const work = (name, fails?) => async (tx) => {
      agent.send(async (list) => append(list, `${name} ${await scheduler.hasTrigger(name)}`));
      await tx.schedule(later(name));
      if (fails) throw new Error("no");
    };
    await captureRejection(scheduler.transaction(work("dropped", true)));
    await scheduler.transaction(work("kept"));
    await agent.settled();
    expect(agent.value).to.deep.equal(["kept true"]);
  });

  it("runs again if what it read has changed, and sends once", async () => {
    const { scheduler } = await createTestContext();
    const agent = new StateAgent([]);
    let attemptCount = 0;
    const selected = await scheduler.transaction(async (tx) => {
      const name = (await tx.hasTrigger("first")) ? "second" : "first";
      await tx.schedule(later(name));
      agent.send(append, name);
      if (++attemptCount === 1) await scheduler.schedule(later("first"));
      return name;
    });
    await agent.settled();
    expect([selected, attemptCount, agent.value, await scheduler.countTriggers()]).to.deep.equal([
      "second",
      2,
      ["second"],
      2,
    ]);
  });

  it("rejects with CONFLICT when every attempt conflicts", async () => {
    const { scheduler } = await createTestContext();
    let attemptCount = 0;
    const invalidated = scheduler.transaction(async (tx) => {
      await tx.schedule(later("mine"));
      await tx.hasTrigger(`t${++attemptCount}`);
      await scheduler.schedule(later(`t${attemptCount}`));
    });
    expect(await captureRejection(invalidated)).to.include({ code: "CONFLICT" });
    expect(await scheduler.hasTrigger("mine")).to.equal(false);
  });

  it("omits a failed operation that was caught, and includes one that was not awaited", async () => {
    const { scheduler } = await createTestContext();
    const tx = await scheduler.transaction(async (tx) => {
      await captureRejection(tx.schedule([later("a"), { name: "b", job: "typo", every: "1h" }]));
      void tx.schedule(later("c"));
      return tx;
    });
    expect((await scheduler.listTriggers()).items.map(({ name }) => name)).to.deep.equal(["c"]);
    expect(await captureRejection(tx.schedule(later("d")))).to.include({ code: "CLOSED" });
  });
});
