import { expect } from "chai";
import { MAX_COMPLETED_FIRE_BYTES } from "../../lib/store/retention.ts";
import {
  captureRejection,
  closeTestContexts,
  createRamStoreFactory,
  createTestContext,
  START_TIME,
} from "../support/test-context.ts";

const log = { handler: "log" };
const handlers = {
  noop() {},
  writesDetail({ note, data }) {
    note({ output: "x".repeat(20_000) });
    if (data.fails) throw new Error("test error");
  },
  savesMore: ({ save, scheduledAt }) => save({ [scheduledAt.getTime()]: "語".repeat(150_000) }),
};

describe("retention", () => {
  afterEach(closeTestContexts);

  it("keeps a nightly job's history beside another job's volume, and that job's failures longest", async () => {
    const { scheduler, advance } = await createTestContext(createRamStoreFactory, { handlers, concurrency: 1000 });
    await scheduler.addJob([
      { name: "nightly", handler: "noop" },
      { name: "noisy", handler: "writesDetail" },
    ]);
    await scheduler.schedule({ name: "nightly", job: "nightly", every: "1d" });
    await advance("29d");
    const at = scheduler.clock.now();
    await scheduler.schedule(Array.from({ length: 5000 }, (_, n) => ({ name: `once-${n}`, job: "nightly", at })));
    await scheduler.schedule(
      Array.from({ length: 40 }, (_, n) => ({
        name: `noisy-${n}`,
        job: "noisy",
        every: "1s",
        repeat: 99,
        data: { fails: n === 0 },
      })),
    );
    await advance("1d");
    const countEntries = async (filter) => (await scheduler.history({ ...filter, limit: 10_000 })).length;
    expect(await countEntries({ trigger: "nightly" })).to.equal(31);
    expect((await countEntries({ job: "noisy" })) * 20_000).to.be.within(15e6, 26e6);
    expect(await countEntries({ trigger: "noisy-0" })).to.be.above(2 * (await countEntries({ trigger: "noisy-1" })));
  });

  it("drops successes by age before failures, and always keeps the newest", async () => {
    const { scheduler, advance, getOutcomes } = await createTestContext();
    await scheduler.apply({ triggers: [{ name: "t", ...log, every: "1d", repeat: 2, retry: 1, data: { fails: 1 } }] });
    await scheduler.schedule({ ...log, every: "100d" });
    await advance("500d");
    expect(await getOutcomes("t")).to.deep.equal(["failed", "failed", "failed", "succeeded"]);
    await advance("400d");
    expect(await getOutcomes("t")).to.deep.equal(["failed", "succeeded"]);
  });

  it("evicts the oldest completed fires beyond the byte budget, and no failed one", async () => {
    const { scheduler, advance } = await createTestContext(createRamStoreFactory, { handlers });
    await scheduler.addJob([
      { name: "j", handler: "noop" },
      { name: "fails", ...log, data: { fails: 1 } },
    ]);
    await scheduler.enqueue("fails");
    const ids = await scheduler.enqueueMany(Array(80).fill({ job: "j", data: "x".repeat(500_000) }));
    await advance();
    expect((await scheduler.countFires({ state: "succeeded" })) * 500_000).to.be.within(
      MAX_COMPLETED_FIRE_BYTES - 2e6,
      MAX_COMPLETED_FIRE_BYTES,
    );
    expect(await captureRejection(scheduler.waitForResult(ids[0]))).to.include({ code: "NOT_FOUND" });
    expect([(await scheduler.getFire(ids[79])).state, await scheduler.countFires({ state: "failed" })]).to.deep.equal([
      "succeeded",
      1,
    ]);
  });

  it("limits what fire.save accumulates over runs to 1 MiB of UTF-8", async () => {
    const { scheduler, advance, getOutcomes } = await createTestContext(createRamStoreFactory, { handlers });
    await scheduler.schedule({ name: "t", handler: "savesMore", every: "1s", startAt: START_TIME });
    await advance("2s");
    expect(await getOutcomes("t")).to.deep.equal(["succeeded", "succeeded", "failed"]);
    expect((await scheduler.listFires({ state: "failed" })).items[0].error.code).to.equal("INVALID_DATA");
  });
});
