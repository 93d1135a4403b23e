import { expect } from "chai";
import * as fc from "fast-check";
import { silentLogger } from "../../../../lib/common/logger.ts";
import { ManualClock, Scheduler } from "../../../../lib/index.ts";
import { FileStore } from "../../../../stores/index.ts";
import { createIoError, createSeededRandom, FakeDisk } from "../fake-disk.ts";
import { createRandomChange } from "../random-changes.ts";
import {
  commitChanges,
  createFinishedFire,
  DIRECTORY,
  dumpDirectory,
  dumpStore,
  openStore,
  readText,
  START_TIME,
  STATE_FILE,
} from "../support.ts";

describe("The journal", () => {
  const data = { text: "unique-payload" };
  let disk: FakeDisk;
  let clock: ManualClock;
  let scheduler: Scheduler;
  let failuresLeft: number;

  beforeEach(async () => {
    disk = new FakeDisk();
    // Pruning would remove the frames that the specs count in.
    disk.beforeOperation = (operation, path) =>
      operation === "remove" && path.endsWith(".jnl") && Promise.reject(createIoError("EIO"));
    clock = new ManualClock(START_TIME);
    failuresLeft = 0;
    const work = () => {
      if (failuresLeft-- > 0) throw new Error("test error");
    };
    const store = new FileStore(DIRECTORY, { disk });
    scheduler = await Scheduler.open({ store, clock, handlers: { work }, logger: silentLogger });
    await scheduler.addJob({ name: "job", handler: "work", retry: { attempts: 2, delay: "1s" } });
    await scheduler.start();
  });

  afterEach(() => {
    disk.beforeOperation = () => {};
    return scheduler.close();
  });

  async function expectOneCopy() {
    const journal = Buffer.concat([...disk.readFiles(`${DIRECTORY}/journal`).values()]).toString();
    expect(journal.match(/unique-payload/g)).to.have.length(1);
    expect(await dumpDirectory(disk.cloneAfterCrash("drop"))).to.equal(await dumpStore(scheduler.store));
  }

  it("has one copy of an enqueued payload after a retry, a failure, retryFires and a success", async () => {
    failuresLeft = 2;
    const id = await scheduler.enqueue("job", data);
    await clock.advance("1m");
    expect(await scheduler.retryFires([id])).to.equal(1);
    await clock.advance("1m");
    expect(await scheduler.getFire(id)).to.deep.include({ state: "succeeded", attempt: 3, data });
    await expectOneCopy();
  });

  it("has one copy of a trigger's data after its fires and its tombstone", async () => {
    await scheduler.schedule({ name: "thrice", job: "job", every: "10s", repeat: 2, data });
    await clock.advance("1m");
    expect([await scheduler.store.count("completedFires"), await scheduler.store.count("removed")]).to.deep.equal([
      3, 1,
    ]);
    await expectOneCopy();
  });

  it("has one copy of an unnamed trigger's data after the trigger is deleted", async () => {
    await scheduler.schedule({ job: "job", at: START_TIME, data });
    await clock.advance("1m");
    expect(await scheduler.store.count("completedFires")).to.equal(1);
    await expectOneCopy();
  });
});

describe("References between the records of one group commit", () => {
  it("replay to the committed state, in any order of transactions", async () => {
    const property = fc.asyncProperty(fc.nat(), async (seed) => {
      const random = createSeededRandom(seed);
      const disk = new FakeDisk();
      await using store = await openStore(disk);
      for (let commit = 0; commit < 2; commit++) {
        await Promise.all(Array.from({ length: 60 }, () => commitChanges(store, createRandomChange(random))));
      }
      expect(await dumpDirectory(disk.cloneAfterCrash("drop"))).to.equal(await dumpStore(store));
    });
    await fc.assert(property, { seed: 1, numRuns: 40 });
  });
});

describe("Many completed fires", () => {
  it("are omitted from a small state.xml until close, and are neither lost nor hidden from readers", async () => {
    const disk = new FakeDisk();
    const store = await openStore(disk);
    await commitChanges(store, (changeSet) => {
      changeSet.put("failedFires", createFinishedFire("failed", { state: "failed" }));
      for (let index = 0; index < 6000; index++) changeSet.put("completedFires", createFinishedFire(`f${index}`));
    });
    await store.snapshot();
    expect(readText(disk, STATE_FILE)).to.include("<failedFire ").and.not.to.include("<completedFire ");
    await using recovered = await openStore(disk.cloneAfterCrash("drop"));
    expect(await recovered.count("completedFires")).to.equal(6000);
    const reader = await openStore(disk, { readOnly: true });
    expect(await reader.read((view) => view.get("completedFires", "f1").state)).to.equal("succeeded");
    await store.close();
    for (const path of disk.readFiles(DIRECTORY).keys()) if (path !== STATE_FILE) disk.replaceFile(path, undefined);
    expect(await dumpDirectory(disk)).to.equal(await dumpStore(recovered));
    expect(readText(disk, STATE_FILE).length / 6000).to.be.below(50);
  });
});
