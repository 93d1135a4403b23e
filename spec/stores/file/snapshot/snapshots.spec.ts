import { gunzipSync } from "node:zlib";
import { expect } from "chai";
import { ManualClock, Scheduler } from "../../../../lib/index.ts";
import { FileStore } from "../../../../stores/index.ts";
import { captureRejection } from "../../../support/test-context.ts";
import { waitUntil } from "../../../support/wait-until.ts";
import { createIoError, FakeDisk } from "../fake-disk.ts";
import {
  addTriggers,
  commitChanges,
  createHistoryEntry,
  DIRECTORY,
  dumpDirectory,
  dumpStore,
  listStoredTriggerIds,
  listTriggerIds,
  openExclusiveStore,
  openStore,
  readText,
  START_TIME,
  STATE_FILE,
} from "../support.ts";

const readStateXml = (disk: FakeDisk) => readText(disk, STATE_FILE);
const getDiskUsage = (disk: FakeDisk) =>
  [...disk.readFiles(DIRECTORY).values()].reduce((sum, bytes) => sum + bytes.length, 0);

async function copyStateFileToNewDisk(disk: FakeDisk) {
  const copy = new FakeDisk();
  await copy.createDirectory(DIRECTORY);
  copy.replaceFile(STATE_FILE, disk.readFiles(STATE_FILE).get(STATE_FILE));
  return copy;
}

describe("FileStore snapshots", () => {
  let disk: FakeDisk;

  beforeEach(() => {
    disk = new FakeDisk();
  });

  it("follow a commit automatically, even if the scheduler's clock is stopped", async () => {
    const scheduler = await Scheduler.open({
      store: new FileStore(DIRECTORY, { disk }),
      clock: new ManualClock(START_TIME),
    });
    await scheduler.schedule({ name: "seen", handler: "work", every: "1h" });
    await waitUntil("state.xml to show the trigger", () => readStateXml(disk).includes('name="seen"'));
    await scheduler.close();
  });

  it("move a store by state.xml alone, which is then archived", async () => {
    const store = await openStore(disk);
    await addTriggers(store, "a");
    await commitChanges(store, (changeSet) => changeSet.appendHistory(createHistoryEntry("a")));
    const expectedDump = await dumpStore(store);
    await store.close();
    const copy = await copyStateFileToNewDisk(disk);
    const moved = await openStore(copy);
    expect(moved.recorded.logs).to.deep.equal([]);
    const crashed = copy.cloneAfterCrash("drop");
    crashed.replaceFile(STATE_FILE, undefined);
    expect([await dumpStore(moved), await dumpDirectory(crashed)]).to.deep.equal([expectedDump, expectedDump]);
    await moved.close();
  });

  it("keep three archives, each of which the journal continues from", async () => {
    const store = await openStore(disk);
    for (const id of "abcdef") await addTriggers(store, id).then(() => store.snapshot());
    await addTriggers(store, "g");
    const crashed = disk.cloneAfterCrash("keep");
    await store.close();
    const archives = [...crashed.readFiles(`${DIRECTORY}/archive`)].reverse();
    expect(archives).to.have.length(3);
    expect(gunzipSync(archives[0][1]).toString()).to.equal(readStateXml(crashed));
    crashed.replaceFile(STATE_FILE, undefined);
    for (const [path] of archives) {
      expect((await listStoredTriggerIds(crashed)).join("")).to.equal("abcdefg");
      crashed.replaceFile(path, undefined);
    }
    expect((await captureRejection(dumpDirectory(crashed))).code).to.equal("STORE_DAMAGED");
  });

  it("recover a closed store from its last archive, but not without the journal before it", async () => {
    const store = await openStore(disk);
    await addTriggers(store, "a");
    await store.close();
    for (const path of [STATE_FILE, `${DIRECTORY}/archive/state-000000000000.xml.gz`])
      disk.replaceFile(path, undefined);
    const reader = await openStore(disk, { readOnly: true });
    expect([await listTriggerIds(reader), reader.recorded.logs.length]).to.deep.equal([["a"], 1]);
    for (const path of disk.readFiles(`${DIRECTORY}/journal`).keys()) disk.replaceFile(path, undefined);
    expect((await captureRejection(dumpDirectory(disk))).code).to.equal("STORE_DAMAGED");
  });

  it("omit a long history from a small state.xml until close, and lose none of it", async () => {
    const store = await openStore(disk);
    await addTriggers(store, "a");
    await commitChanges(store, (changeSet) => {
      for (let index = 0; index < 2500; index++)
        changeSet.appendHistory(createHistoryEntry(`t${index % 50}`, { duration: index }));
    });
    await store.snapshot();
    await commitChanges(store, (changeSet) => changeSet.appendHistory(createHistoryEntry("last")));
    const expectedDump = await dumpStore(store);
    expect(readStateXml(disk)).to.include('name="a"').and.not.to.include("<entry");
    const recovered = await openStore(disk.cloneAfterCrash("drop"));
    expect([await dumpStore(recovered), recovered.recorded.logs]).to.deep.equal([expectedDump, []]);
    const backup = await openStore(await copyStateFileToNewDisk(disk));
    expect([await listTriggerIds(backup), backup.recorded.logs.length]).to.deep.equal([["a"], 1]);
    await Promise.all([store.close(), recovered.close(), backup.close()]);
    expect(await dumpDirectory(await copyStateFileToNewDisk(disk))).to.equal(expectedDump);
  });

  it("keep the long history of a moved state.xml through a crash just after opening", async () => {
    const store = await openStore(disk);
    await commitChanges(store, (changeSet) => {
      for (let index = 0; index < 2500; index++) changeSet.appendHistory(createHistoryEntry(`t${index % 50}`));
    });
    const expectedDump = await dumpStore(store);
    await store.close();
    const copy = await copyStateFileToNewDisk(disk);
    await using _moved = await openStore(copy);
    expect(await dumpDirectory(copy.cloneAfterCrash("drop"))).to.equal(expectedDump);
  });

  it("never reuse a history sequence", async () => {
    const store = await openStore(disk);
    await commitChanges(store, (changeSet) => changeSet.appendHistory(createHistoryEntry("a")));
    await commitChanges(store, (changeSet) => changeSet.deleteHistory("a"));
    await store.close();
    const reopened = await openStore(disk);
    await commitChanges(reopened, (changeSet) => changeSet.appendHistory(createHistoryEntry("b")));
    expect(await reopened.listHistory({ limit: 5 })).to.have.nested.property("[0].sequence", 2);
    await reopened.close();
  });

  it("that fail keep the old state.xml, leave no temporary files, and block no commit", async () => {
    const store = await openStore(disk);
    await addTriggers(store, "a");
    const files = [...disk.readFiles(DIRECTORY).keys()].filter((path) => !path.endsWith(".jnl"));
    disk.beforeOperation = (operation, path) =>
      operation === "write" && path.endsWith(".tmp") && Promise.reject(createIoError("ENOSPC"));
    await captureRejection(store.snapshot());
    await addTriggers(store, "b");
    expect([...disk.readFiles(DIRECTORY).keys()].filter((path) => !path.endsWith(".jnl"))).to.deep.equal(files);
    expect(store.getHealth().details?.snapshotProblem).to.include("ENOSPC");
    disk.beforeOperation = () => {};
    await store.close();
    expect(readStateXml(disk)).to.include('name="b"');
  });

  it("that are in progress at the close are abandoned for the final one", async () => {
    const store = await openExclusiveStore(disk);
    await addTriggers(store, "a");
    const renamedPaths: string[] = [];
    disk.beforeOperation = (operation, path) => operation === "rename" && renamedPaths.push(path);
    await Promise.all([store.owner.snapshots.takeSnapshot("scheduled"), store.close()]);
    expect(renamedPaths.filter((path) => path === STATE_FILE)).to.have.length(1);
    expect(readStateXml(disk)).to.include('closed="true"').and.to.include('name="a"');
    expect(store.recorded.logs).to.deep.equal([]);
  });

  it("are not rewritten by opens without commits, which also leave a bounded number of files", async () => {
    await (await openStore(disk)).close();
    const first = readStateXml(disk);
    await (await openStore(disk)).close();
    expect(readStateXml(disk)).to.equal(first);
    for (let start = 0; start < 60; start++) await (await openStore(disk)).close();
    expect(disk.readFiles(DIRECTORY).size).to.be.below(40);
  });

  it("do not break a concurrent reader by pruning", async () => {
    const store = await openStore(disk);
    await addTriggers(store, "a");
    const read = disk.read.bind(disk);
    disk.read = async function* (path) {
      disk.read = read;
      const chunks = [...disk.readFiles(path).values()];
      for (const id of "bcdef") await addTriggers(store, id).then(() => store.snapshot());
      yield* chunks;
    };
    const reader = await openStore(disk, { readOnly: true });
    expect([(await listTriggerIds(reader)).join(""), reader.recorded.logs]).to.deep.equal(["abcdef", []]);
    await store.close();
  });

  it("keep disk use bounded while triggers are added, removed and fired", async () => {
    const clock = new ManualClock(START_TIME);
    const store = new FileStore(DIRECTORY, { disk, keepHistory: 5 });
    const scheduler = await Scheduler.open({ store, clock, keepRemoved: "1m", handlers: { work() {} } });
    await scheduler.schedule({ name: "tick", handler: "work", every: "10s" });
    await scheduler.start();
    const sizes: number[] = [];
    for (let round = 10; round < 30; round++) {
      const names = Array.from({ length: 100 }, (_, index) => `t${round}-${index}`);
      await scheduler.schedule(names.map((name) => ({ name, handler: "work", every: "1h" })));
      await clock.advance("1m");
      await scheduler.unschedule(names);
      await clock.advance("2m");
      await store.snapshot();
      sizes.push(getDiskUsage(disk));
    }
    expect(await scheduler.stats()).to.include({ active: 1, removed: 0 });
    expect(sizes.at(-1)).to.be.below(Math.max(...sizes.slice(0, 8)) * 1.1);
    await scheduler.close();
  });
});
