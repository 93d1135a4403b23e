import { expect } from "chai";
import { ManualClock, Scheduler } from "../../../lib/index.ts";
import { FileStore } from "../../../stores/index.ts";
import { FakeDisk } from "./fake-disk.ts";
import { DIRECTORY, dumpDirectory, dumpStore, openStore, START_TIME } from "./support.ts";

describe("Triggers that are declared together", () => {
  let disk: FakeDisk;
  let scheduler: Scheduler;

  beforeEach(async () => {
    disk = new FakeDisk();
    scheduler = await Scheduler.open({ store: new FileStore(DIRECTORY, { disk }), clock: new ManualClock(START_TIME) });
  });

  afterEach(() => scheduler.close());

  it("take under 60 bytes of journal each if their definitions are equal", async () => {
    await scheduler.schedule(Array.from({ length: 1000 }, () => ({ handler: "work", at: START_TIME })));
    const journal = Buffer.concat([...disk.readFiles(`${DIRECTORY}/journal`).values()]);
    expect(journal.length / 1000).to.be.below(60);
    expect(await dumpDirectory(disk.cloneAfterCrash("drop"))).to.equal(await dumpStore(scheduler.store));
  });

  it("share their equal definitions after a restart, even if they were not consecutive", async () => {
    const crons = ["0 0 1 * * ?", "0 0 2 * * ?", "0 0 1 * * ?", "0 0 1 * * ?"];
    await scheduler.schedule(
      crons.map((cron, index) => ({ name: `t${index}`, handler: index < 3 ? "work" : "other", cron })),
    );
    const expectedDump = await dumpStore(scheduler.store);
    await scheduler.close();
    await using store = await openStore(disk);
    const [first, , third, fourth] = (await store.list("triggers")).map(({ definition }) => definition);
    expect(third).to.equal(first);
    expect(fourth.schedule).to.equal(first.schedule);
    expect(await dumpStore(store)).to.equal(expectedDump);
  });

  it("keep every difference between their definitions", async () => {
    const variants = [{}, { jitter: 5 }, {}, { data: 1 }, { data: 2 }, {}, {}];
    await scheduler.schedule(
      variants.map((fields, index) => ({ name: `t${index}`, handler: "work", every: "1h", ...fields })),
    );
    await scheduler.reschedule("t6", { every: "2h" });
    const { items } = await scheduler.listTriggers();
    expect(items.map(({ data, schedule }) => ({ data, jitter: schedule.jitter }))).to.deep.equal(
      variants.map(({ data, jitter }) => ({ data, jitter })),
    );
    expect(items.slice(5).map(({ schedule }) => schedule.every)).to.deep.equal([3_600_000, 7_200_000]);
  });
});
