import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { silentLogger } from "../../../../lib/common/logger.ts";
import { ManualClock, Scheduler } from "../../../../lib/index.ts";
import { FileStore } from "../../../../stores/index.ts";
import { captureRejection } from "../../../support/test-context.ts";
import { waitUntil } from "../../../support/wait-until.ts";
import { createIoError, FakeDisk } from "../fake-disk.ts";
import {
  addTriggers,
  commitChanges,
  createHistoryEntry,
  createTrigger,
  DIRECTORY,
  dumpDirectory,
  dumpStore,
  listStoredTriggerIds,
  listTriggerIds,
  openStore,
  START_TIME,
  STATE_FILE,
} from "../support.ts";

/** Suspends the next `operationName` on a matching path, until `resume` or `fail` is called. */
function suspendNextOperation(disk: FakeDisk, operationName: string, pattern = /\.jnl$/) {
  return new Promise<{ resume(): void; fail(error: Error): void }>((resolve) => {
    disk.beforeOperation = (operation, path) => {
      if (operation !== operationName || !pattern.test(path)) return;
      disk.beforeOperation = () => {};
      return new Promise<void>((resume, fail) => resolve({ resume, fail }));
    };
  });
}

function failOperations(disk: FakeDisk, ...operations: string[]) {
  disk.beforeOperation = (operation) => {
    if (operations.includes(operation)) throw createIoError("ENOSPC");
  };
}

const readJournal = (disk: FakeDisk) => Buffer.concat([...disk.readFiles(`${DIRECTORY}/journal`).values()]).toString();

describe("FileStore commits", () => {
  let disk: FakeDisk;
  let store: Awaited<ReturnType<typeof openStore>>;

  beforeEach(async () => {
    disk = new FakeDisk();
    store = await openStore(disk);
  });

  afterEach(() => {
    failOperations(disk);
    return store.close();
  });

  it("share one sync, and are not affected by another transaction that throws", async () => {
    const rejection = captureRejection(commitChanges(store, () => JSON.parse("{")));
    await Promise.all(Array.from({ length: 200 }, (_, index) => addTriggers(store, `t${index}`)));
    expect(await rejection).to.be.instanceOf(SyntaxError);
    expect(store.recorded.syncs).to.equal(1);
    expect(await dumpDirectory(disk.cloneAfterCrash("drop"))).to.equal(await dumpStore(store));
  });

  it("write a definition once, however often its trigger is updated", async () => {
    await addTriggers(store, "a");
    await commitChanges(store, (changeSet) =>
      changeSet.put("triggers", { ...(changeSet.get("triggers", "a") ?? createTrigger("")), timesFired: 7 }),
    );
    expect(readJournal(disk).match(/"schedule"/g)).to.have.length(1);
    expect(await dumpDirectory(disk))
      .to.equal(await dumpStore(store))
      .and.to.include('"timesFired":7');
  });

  it("keep the order of history appends and deletions within one batch", async () => {
    await Promise.all([
      commitChanges(store, (changeSet) => changeSet.appendHistory(createHistoryEntry("a", { message: "old" }))),
      commitChanges(store, (changeSet) => changeSet.deleteHistory("a")),
      commitChanges(store, (changeSet) => changeSet.appendHistory(createHistoryEntry("a", { message: "new" }))),
    ]);
    expect(await dumpDirectory(disk))
      .to.equal(await dumpStore(store))
      .and.to.include("new")
      .and.not.to.include("old");
  });

  it("write nothing when nothing changes", async () => {
    const operations: string[] = [];
    disk.beforeOperation = (operation) => operations.push(operation);
    await commitChanges(store, (changeSet) => changeSet.get("triggers", "a"));
    await store.poll("node", new Set());
    expect(operations).to.deep.equal([]);
  });

  it("are invisible to reads until they are synced", async () => {
    await addTriggers(store, "committed");
    const syncing = suspendNextOperation(disk, "sync");
    const rejection = captureRejection(addTriggers(store, "rolled-back"));
    const sync = await syncing;
    const reads = Promise.all([
      listTriggerIds(store),
      store.read((view) => view.get("triggers", "rolled-back")),
      store.count("triggers"),
    ]);
    await setImmediate();
    sync.fail(createIoError("EIO"));
    expect((await rejection).code).to.equal("STORE_WRITE_FAILED");
    expect(await reads).to.deep.equal([["committed"], undefined, 1]);
  });

  it("are invisible to a concurrent scan if they are rolled back", async () => {
    await addTriggers(store, ...Array.from({ length: 15_001 }, (_, index) => `t${index}`));
    const syncing = suspendNextOperation(disk, "sync");
    const rejection = captureRejection(addTriggers(store, "rolled-back"));
    const counted = store.count("triggers", { search: "rolled-back" });
    const sync = await syncing;
    for (let turn = 0; turn < 10; turn++) await setImmediate();
    sync.fail(createIoError("EIO"));
    await rejection;
    expect(await counted).to.equal(0);
  });

  it("make a concurrent index scan reject if they are rolled back, but not if they succeed", async () => {
    const putAll = (ids: string[]) =>
      commitChanges(store, (changeSet) => {
        for (const id of ids) changeSet.put("triggers", createTrigger(id, { source: "config" }));
      });
    await putAll(Array.from({ length: 15_001 }, (_, index) => `t${index}`));
    for (const shouldFail of [true, false]) {
      const syncing = suspendNextOperation(disk, "sync");
      const commit = putAll(["concurrent"]).catch(() => {});
      const visitedIds: string[] = [];
      const scan = Promise.allSettled([
        store.scanIndex("triggersBySource", "config", ({ id }) => void visitedIds.push(id)),
      ]);
      const sync = await syncing;
      await waitUntil("the scan to see the unsynced record", () => visitedIds.includes("concurrent"));
      if (shouldFail) sync.fail(createIoError("EIO"));
      else sync.resume();
      await commit;
      const [{ status, reason }] = await scan;
      expect([status, reason?.code]).to.deep.equal(
        shouldFail ? ["rejected", "STORE_WRITE_FAILED"] : ["fulfilled", undefined],
      );
    }
  });

  for (const operations of [["write"], ["sync"], ["sync", "truncate"], ["write", "create"]]) {
    it(`leave earlier commits intact when ${operations.join(" and ")} fail, and resume automatically`, async () => {
      await addTriggers(store, "before");
      failOperations(disk, ...operations);
      for (let attempt = 0; attempt < 5; attempt++) {
        const error = await captureRejection(addTriggers(store, "rolled-back"));
        expect(error.message).to.include(DIRECTORY).and.to.include("ENOSPC");
      }
      expect(store.getHealth().problem).to.include("ENOSPC");
      expect(store.recorded.logs).to.have.length(1);
      failOperations(disk);
      await addTriggers(store, "after");
      expect(store.recorded.changes).to.equal(1);
      expect(store.getHealth().problem).to.equal(undefined);
      expect(await listStoredTriggerIds(disk.cloneAfterCrash("drop"))).to.deep.equal(["after", "before"]);
    });
  }

  it("do not accumulate segments while the disk is full", async () => {
    await addTriggers(store, "before");
    failOperations(disk, "write");
    for (let attempt = 0; attempt < 20; attempt++) await captureRejection(addTriggers(store, "rolled-back"));
    expect(disk.readFiles(`${DIRECTORY}/journal`).size).to.equal(2);
  });

  it("survive a close that fails to write state.xml", async () => {
    await addTriggers(store, "a");
    failOperations(disk, "write");
    expect((await captureRejection(store.close())).code).to.equal("STORE_WRITE_FAILED");
    expect(await listStoredTriggerIds(disk)).to.deep.equal(["a"]);
  });

  it("are rejected by a store that is closed or read-only", async () => {
    const reader = await openStore(disk, { readOnly: true });
    expect((await captureRejection(addTriggers(reader, "a"))).code).to.equal("READ_ONLY");
    await store.close();
    expect((await captureRejection(addTriggers(store, "a"))).code).to.equal("CLOSED");
  });

  describe("after another process takes over the directory", () => {
    it("are no longer acknowledged, even one that was being synced", async () => {
      await addTriggers(store, "acknowledged");
      const writing = suspendNextOperation(disk, "write");
      const late = captureRejection(addTriggers(store, "late"));
      const write = await writing;
      const newOwner = await openStore(disk);
      await addTriggers(newOwner, "new");
      write.resume();
      expect((await late).code).to.equal("STORE_LOST");
      expect((await captureRejection(commitChanges(store, () => {}))).code).to.equal("STORE_LOST");
      expect(store.recorded.lost).to.deep.equal(["STORE_LOST"]);
      await store.close();
      expect(await listStoredTriggerIds(disk)).to.deep.equal(["acknowledged", "new"]);
      await newOwner.close();
    });

    it("are still fenced off once the new owner has pruned its first segments", async () => {
      const newOwner = await openStore(disk);
      for (let round = 0; round < 6; round++) await addTriggers(newOwner, `t${round}`).then(() => newOwner.snapshot());
      expect(disk.stat(`${DIRECTORY}/journal/000000000002.jnl`)).to.equal(undefined);
      expect((await captureRejection(addTriggers(store, "late"))).code).to.equal("STORE_LOST");
      await newOwner.close();
    });

    it("cannot replace state.xml with the snapshot that they were writing", async () => {
      await addTriggers(store, "old");
      const renaming = suspendNextOperation(disk, "rename", /state\.xml$/);
      const snapshot = captureRejection(store.snapshot());
      const rename = await renaming;
      const newOwner = await openStore(disk);
      await addTriggers(newOwner, "new");
      await newOwner.close();
      rename.resume();
      await snapshot;
      expect(disk.readFiles(STATE_FILE).get(STATE_FILE)?.toString()).to.include('name="new"');
    });

    it("are read by the new owner if they happen between its load and its fence", async () => {
      const creating = suspendNextOperation(disk, "create");
      const opening = openStore(disk);
      const segmentCreation = await creating;
      await addTriggers(store, "just in time");
      segmentCreation.resume();
      const newOwner = await opening;
      expect(await listTriggerIds(newOwner)).to.deep.equal(["just in time"]);
      await newOwner.close();
    });
  });
});

describe("A scheduler whose disk fills up", () => {
  it("starts no unsynced fire, reports unhealthy, and resumes when there is space", async () => {
    const disk = new FakeDisk();
    const clock = new ManualClock(START_TIME);
    const fired: number[] = [];
    const handlers = { work: ({ scheduledAt }) => void fired.push(scheduledAt.getTime() - START_TIME) };
    const scheduler = await Scheduler.open({
      store: new FileStore(DIRECTORY, { disk }),
      clock,
      handlers,
      logger: silentLogger,
    });
    await scheduler.schedule({ name: "tick", handler: "work", every: "10s" });
    await scheduler.start();
    await clock.advance("5s");
    failOperations(disk, "write");
    await clock.advance("6s");
    expect((await captureRejection(scheduler.pause("tick"))).code).to.equal("STORE_WRITE_FAILED");
    expect([fired, scheduler.health().ok]).to.deep.equal([[0], false]);
    failOperations(disk);
    await waitUntil("the delayed fire to run", () => fired.length > 1 && scheduler.health().ok);
    expect(fired).to.deep.equal([0, 10_000]);
    await scheduler.close();
  });
});
