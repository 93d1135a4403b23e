import { expect } from "chai";
import { RamStore, repairFolder } from "../../../stores/index.ts";
import { captureRejection } from "../../support/test-context.ts";
import { createIoError, FakeDisk } from "./fake-disk.ts";
import {
  addTriggers,
  commitChanges,
  createHistoryEntry,
  DIRECTORY,
  editFile,
  listStoredTriggerIds,
  openExclusiveStore,
  openStore,
  STATE_FILE,
} from "./support.ts";

describe("A directory sync", () => {
  function createDiskThatRejects(code: string) {
    return Object.assign(new FakeDisk(), { syncDirectory: () => Promise.reject(createIoError(code)) });
  }

  for (const code of ["EINVAL", "ENOTSUP"]) {
    it(`that the file system rejects with ${code} does not stop a store or a repair`, async () => {
      const disk = createDiskThatRejects(code);
      const store = await openStore(disk);
      await addTriggers(store, "a");
      await store.close();
      editFile(disk, STATE_FILE, () => "");
      expect((await repairFolder(DIRECTORY, { disk, apply: true })).applied).to.equal(true);
      expect([await listStoredTriggerIds(disk), store.recorded.logs]).to.deep.equal([["a"], []]);
    });
  }

  it("that fails with EIO is an error", async () => {
    expect((await captureRejection(openStore(createDiskThatRejects("EIO")))).code).to.equal("STORE_WRITE_FAILED");
  });
});

describe("damaged/", () => {
  it("keeps the ten newest state files and the ten newest torn tails, and files that others put there", async () => {
    let disk = new FakeDisk();
    await disk.createDirectory(`${DIRECTORY}/damaged`);
    disk.replaceFile(`${DIRECTORY}/damaged/notes.txt`, Buffer.from("notes"));
    for (let round = 10; round < 40; round++) {
      const store = await openStore(disk);
      await addTriggers(store, `t${round}`);
      disk = disk.cloneAfterCrash("keep");
      await store.close();
      if (round < 25) editFile(disk, STATE_FILE, () => `edit ${round}`);
      editFile(disk, [...disk.readFiles(`${DIRECTORY}/journal`).keys()].at(-1), (text) => `${text}tail ${round}`);
    }
    await (await openStore(disk)).close();
    const createNames = (prefix, first) => Array.from({ length: 10 }, (_, index) => `${prefix} ${first + index}`);
    const contents = [...disk.readFiles(`${DIRECTORY}/damaged`).values()].map(String);
    expect(contents).to.have.members(["notes", ...createNames("edit", 15), ...createNames("tail", 30)]);
  });
});

describe("keepHistory", () => {
  let disk: FakeDisk;
  let crashed: FakeDisk;

  beforeEach(async () => {
    disk = new FakeDisk();
    await using store = await openStore(disk, { keepHistory: 150 });
    await commitChanges(store, (changeSet) => {
      for (let index = 0; index < 200; index++) changeSet.appendHistory(createHistoryEntry("a"));
    });
    crashed = disk.cloneAfterCrash("drop");
  });

  async function countHistoryAfterCommit(target: FakeDisk, options = {}) {
    await using store = await openStore(target, options);
    await commitChanges(store, (changeSet) => changeSet.appendHistory(createHistoryEntry("a")));
    return (await store.listHistory({ limit: 1000 })).length;
  }

  it("is stored, so that an open without the option trims no history", async () => {
    for (const target of [disk, crashed, disk]) expect(await countHistoryAfterCommit(target)).to.equal(150);
  });

  it("moves with state.xml, and survives a repair", async () => {
    editFile(crashed, STATE_FILE, () => "");
    await repairFolder(DIRECTORY, { disk: crashed, apply: true });
    for (const path of disk.readFiles(DIRECTORY).keys()) if (path !== STATE_FILE) disk.replaceFile(path, undefined);
    for (const target of [disk, crashed]) expect(await countHistoryAfterCommit(target)).to.equal(150);
  });

  it("is replaced by an explicit value", async () => {
    expect(await countHistoryAfterCommit(disk, { keepHistory: 120 })).to.equal(120);
    expect(await countHistoryAfterCommit(disk)).to.equal(120);
  });
});

describe("The number of syncs", () => {
  let disk: FakeDisk;

  async function countSyncs(action: () => Promise<unknown>) {
    let syncCount = 0;
    disk.beforeOperation = (operation) => operation === "sync" && syncCount++;
    await action();
    return syncCount;
  }

  async function openCommitAndClose() {
    await using store = await openStore(disk);
    await addTriggers(store, "a");
  }

  beforeEach(() => {
    disk = new FakeDisk();
  });

  it("to open a small store, commit once and close it is 6, or 7 if files are pruned", async () => {
    const syncCounts = [];
    for (let start = 0; start < 4; start++) syncCounts.push(await countSyncs(openCommitAndClose));
    // A new store also syncs its four directories, and its first snapshot.
    expect(syncCounts).to.deep.equal([6 + 4 + 3, 6, 7, 7]);
  });

  it("is halved under a backlog once the disk has been slow", async () => {
    await using store = await openStore(disk);
    const blocker = new Int32Array(new SharedArrayBuffer(4));
    disk.beforeOperation = (operation) => operation === "sync" && Atomics.wait(blocker, 0, 0, 4);
    for (const name of "abcd") await addTriggers(store, name);
    expect(store.capabilities.maxBatchSize).to.equal(2 * new RamStore().capabilities.maxBatchSize);
  });

  it("for a scheduled snapshot is 3, apart from the occasional archive", async () => {
    await using store = await openExclusiveStore(disk);
    await addTriggers(store, "a");
    expect(await countSyncs(() => store.owner.snapshots.takeSnapshot("scheduled"))).to.equal(3);
  });
});
