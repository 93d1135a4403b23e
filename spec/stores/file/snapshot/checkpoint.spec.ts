import { hash } from "node:crypto";
import { zstdCompressSync, zstdDecompressSync } from "node:zlib";
import { expect } from "chai";
import { compareQueueOrder } from "../../../../lib/model/tables.ts";
import { verifyFolder } from "../../../../stores/index.ts";
import { putEveryField } from "../every-field.ts";
import { createIoError, FakeDisk } from "../fake-disk.ts";
import {
  addTriggers,
  commitChanges,
  createHistoryEntry,
  createTrigger,
  DIRECTORY,
  dumpDirectory,
  dumpStore,
  editFile,
  generateCorruptions,
  listStoredTriggerIds,
  openExclusiveStore,
  openStore,
  START_TIME,
  STATE_FILE,
} from "../support.ts";

const CHECKPOINT_FILE = `${DIRECTORY}/state.cache`;

/** Returns a closed store that has a checkpoint despite its small size. */
async function createClosedDisk(write) {
  const disk = new FakeDisk();
  await using store = await openExclusiveStore(disk);
  store.owner.snapshots.minCheckpointElements = 0;
  await write(store);
  return { disk, expectedDump: await dumpStore(store) };
}

/** Renames a trigger only in the checkpoint, which shows whether a load used it. */
function markCheckpoint(disk: FakeDisk, id: string) {
  const lines = zstdDecompressSync(disk.readFiles(CHECKPOINT_FILE).get(CHECKPOINT_FILE)).toString();
  disk.replaceFile(CHECKPOINT_FILE, zstdCompressSync(lines.replace(`"${id}"`, '"from-checkpoint"')));
}

describe("The checkpoint", () => {
  it("has every field of the snapshot, and can be deleted", async () => {
    const { disk, expectedDump } = await createClosedDisk((store) =>
      commitChanges(store, (changeSet) => putEveryField(changeSet, "名前 🍋", "line\n\ud800\u2028", '{"a":null}')),
    );
    await using reopened = await openStore(disk.cloneAfterCrash("keep"));
    expect([await dumpStore(reopened), await dumpDirectory(disk)]).to.deep.equal([expectedDump, expectedDump]);
    markCheckpoint(disk, "own policy");
    expect(await listStoredTriggerIds(disk)).to.include("from-checkpoint");
    disk.replaceFile(CHECKPOINT_FILE, undefined);
    expect(await dumpDirectory(disk)).to.equal(expectedDump);
  });

  for (const readOnly of [false, true]) {
    it(`restores the queues and indexes, with readOnly ${readOnly}`, async () => {
      const dueTimes = Array.from({ length: 1500 }, (_, index) => START_TIME + ((index * 7919) % 500));
      const { disk } = await createClosedDisk((store) =>
        commitChanges(store, (changeSet) => {
          for (const [index, dueAt] of [8.64e15, ...dueTimes].entries())
            changeSet.put("triggers", createTrigger(`t${index}`, { dueAt, source: `s${index % 3}` }));
        }),
      );
      await using store = await openStore(disk, { readOnly });
      const expected = (await store.list("triggers")).sort(compareQueueOrder);
      expect(await store.list("triggers", { order: "due", limit: 2000 })).to.deep.equal(expected);
      expect(await store.read((view) => view.find("triggersBySource", "s1"))).to.have.length(500);
    });
  }

  it("is ignored if it is truncated or has a flipped bit", async () => {
    const { disk, expectedDump } = await createClosedDisk((store) => addTriggers(store, "a", "b"));
    for (const { bytes, description } of [...generateCorruptions(disk, CHECKPOINT_FILE)]) {
      disk.replaceFile(CHECKPOINT_FILE, bytes);
      const store = await openStore(disk, { readOnly: true });
      expect([await dumpStore(store), store.recorded.logs], description).to.deep.equal([expectedDump, []]);
    }
    expect((await verifyFolder(DIRECTORY, { disk })).ok).to.equal(true);
  });

  it("is ignored if state.xml has other content at the same commit", async () => {
    const { disk } = await createClosedDisk((store) => addTriggers(store, "a"));
    editFile(disk, STATE_FILE, (xml) => {
      const content = xml.slice(0, xml.indexOf("<sha256>")).replace('name="a"', 'name="edited"');
      return `${content}<sha256>${hash("sha256", content)}</sha256>\n</state>\n`;
    });
    expect(await listStoredTriggerIds(disk)).to.deep.equal(["edited"]);
  });

  it("does not hide a corrupt state.xml", async () => {
    const { disk, expectedDump } = await createClosedDisk((store) => addTriggers(store, "a"));
    editFile(disk, STATE_FILE, (xml) => xml.replace('name="a"', 'name="b"'));
    await using store = await openStore(disk);
    expect(await dumpStore(store)).to.equal(expectedDump);
    expect(store.recorded.logs[0])
      .to.match(/^error: /)
      .and.to.include(STATE_FILE);
  });

  it("is written for a large store, and deleted once the store is small", async () => {
    const disk = new FakeDisk();
    await using store = await openStore(disk);
    await commitChanges(store, (changeSet) => {
      for (let index = 0; index < 3000; index++) changeSet.appendHistory(createHistoryEntry(`t${index % 50}`));
    });
    await store.close();
    expect(disk.stat(CHECKPOINT_FILE)).not.to.equal(undefined);
    const reopened = await openStore(disk);
    await commitChanges(reopened, (changeSet) => {
      for (let index = 0; index < 50; index++) changeSet.deleteHistory(`t${index}`);
    });
    await reopened.close();
    expect(disk.stat(CHECKPOINT_FILE)).to.equal(undefined);
  });

  it("does not fail a close if it cannot be written", async () => {
    const disk = new FakeDisk();
    const store = await openExclusiveStore(disk);
    store.owner.snapshots.minCheckpointElements = 0;
    await addTriggers(store, "a");
    disk.beforeOperation = (_, path) => path.includes("state.cache") && Promise.reject(createIoError("ENOSPC"));
    await store.close();
    expect(store.recorded.logs.join())
      .to.match(/^warn: /)
      .and.to.include(CHECKPOINT_FILE);
    expect(await listStoredTriggerIds(disk)).to.deep.equal(["a"]);
  });
});
