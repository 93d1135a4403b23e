import { hash } from "node:crypto";
import { createRequire } from "node:module";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { expect } from "chai";
import * as fc from "fast-check";
import { gunzipUntilError } from "../../../../stores/file/recovery/partial-snapshot.ts";
import { repairFolder, verifyFolder } from "../../../../stores/index.ts";
import { describeWithProgram } from "../../../support/servers.ts";
import { captureRejection } from "../../../support/test-context.ts";
import { createIoError, FakeDisk } from "../fake-disk.ts";
import {
  addTriggers,
  commitChanges,
  createCrashedDisk,
  createTrigger,
  DIRECTORY,
  dumpDirectory,
  editFile,
  getSegmentPath,
  listStoredTriggerIds,
  openStore,
  STATE_FILE,
} from "../support.ts";

const applyRepair = (disk: FakeDisk) => repairFolder(DIRECTORY, { disk, apply: true });

function deleteFilesExcept(disk: FakeDisk, kept: string) {
  for (const path of disk.readFiles(DIRECTORY).keys()) if (path !== kept) disk.replaceFile(path, undefined);
}

async function createClosedDisk(...ids: string[]) {
  const disk = new FakeDisk();
  const store = await openStore(disk);
  await addTriggers(store, ...ids);
  await store.close();
  return disk;
}

function canLoad(name: string) {
  try {
    return Boolean(createRequire(import.meta.url)(name));
  } catch {
    return false;
  }
}

describe("verifyFolder", () => {
  it("passes an intact store, and reports any corrupt file, even one that recovery does not need", async () => {
    const { disk } = await createCrashedDisk();
    const intact = await verifyFolder(DIRECTORY, { disk });
    expect(intact.ok).to.equal(true);
    expect(intact.files.at(-1)?.detail).to.equal("opens at commit 3, with 3 active and 0 removed triggers");
    for (const path of disk.readFiles(DIRECTORY).keys()) {
      const corrupted = disk.cloneAfterCrash("keep");
      editFile(corrupted, path, (text) => `${text.slice(0, 200)}#${text.slice(201)}`);
      const { ok, files } = await verifyFolder(DIRECTORY, { disk: corrupted });
      expect([ok, `${DIRECTORY}/${files.find((file) => !file.ok)?.file}`]).to.deep.equal([false, path]);
    }
  });

  it("fails for an old segment that lost whole frames", async () => {
    const { disk } = await createCrashedDisk();
    editFile(disk, getSegmentPath(1), (text) => text.slice(0, text.lastIndexOf("\x1e")));
    const { files } = await verifyFolder(DIRECTORY, { disk });
    expect(files.find((file) => !file.ok)?.detail).to.match(/commit 0\b.*commit 1\b/);
  });

  it("rejects a directory that contains no store", async () => {
    expect((await captureRejection(verifyFolder(DIRECTORY, { disk: new FakeDisk() }))).code).to.equal("NOT_FOUND");
  });
});

describe("repairFolder", () => {
  it("does not modify an intact store", async () => {
    const { disk } = await createCrashedDisk();
    const before = disk.readFiles(DIRECTORY);
    expect(await applyRepair(disk)).to.include({ needed: false, applied: false });
    expect(disk.readFiles(DIRECTORY)).to.deep.equal(before);
  });

  it("previews, then recovers the commits before and after a corrupt one and keeps the originals", async () => {
    const { disk } = await createCrashedDisk();
    editFile(disk, getSegmentPath(2), (text) => text.replace('"b"', '"x"'));
    const before = disk.readFiles(DIRECTORY);
    const preview = await repairFolder(DIRECTORY, { disk });
    expect(preview).to.include({ needed: true, applied: false });
    expect(preview.losses.join()).to.match(/^Commit 2 is lost/);
    expect(disk.readFiles(DIRECTORY)).to.deep.equal(before);

    const { originals = "", ...done } = await applyRepair(disk);
    expect(done).to.deep.equal({ ...preview, applied: true });
    const kept = [...disk.cloneAfterCrash("drop").readFiles(originals)].map(([path, bytes]) => [
      path.replace(originals, DIRECTORY),
      bytes,
    ]);
    expect(kept).to.deep.equal([...before]);
    expect(await listStoredTriggerIds(disk.cloneAfterCrash("drop"))).to.deep.equal(["a", "c"]);
    expect((await verifyFolder(DIRECTORY, { disk })).ok).to.equal(true);
  });

  it("loses nothing when the other files suffice", async () => {
    const { disk, dumps } = await createCrashedDisk();
    editFile(disk, STATE_FILE, () => "");
    expect((await applyRepair(disk)).losses).to.deep.equal([]);
    expect(await dumpDirectory(disk)).to.equal(dumps.at(-1));
  });

  it("can be rerun after an interruption at any operation", async () => {
    const { disk: corruptDisk } = await createCrashedDisk();
    editFile(corruptDisk, getSegmentPath(2), (text) => text.replace('"b"', '"x"'));
    for (let allowedCount = 0, finished = false; !finished; allowedCount++) {
      const disk = corruptDisk.cloneAfterCrash("keep");
      let remainingCount = allowedCount;
      disk.beforeOperation = () => (remainingCount-- > 0 ? undefined : Promise.reject(createIoError("EIO")));
      finished = await applyRepair(disk).then(
        () => true,
        () => false,
      );
      for (const crash of ["drop", "keep"] as const) {
        const after = disk.cloneAfterCrash(crash);
        await applyRepair(after);
        expect(await listStoredTriggerIds(after), `${crash} after ${allowedCount}`).to.deep.equal(["a", "c"]);
      }
    }
  });

  it("reports a trigger whose definition was in a lost commit, and requests that blocked ones be unblocked", async () => {
    const disk = new FakeDisk();
    const store = await openStore(disk);
    await addTriggers(store, "orphan");
    await commitChanges(store, (changeSet) => {
      changeSet.put("triggers", { ...(changeSet.get("triggers", "orphan") ?? createTrigger("")), timesFired: 1 });
      changeSet.put("triggers", createTrigger("blocked", { blockedBy: { kind: "job-paused", key: "j" } }));
    });
    const crashed = disk.cloneAfterCrash("keep");
    await store.close();
    editFile(crashed, getSegmentPath(1), (text) => text.replace("orphan", "ORPHAN"));
    expect((await applyRepair(crashed)).losses.at(-1)).to.match(/: orphan\.$/);
    const requests = await (await openStore(crashed, { readOnly: true })).list("unblockRequests");
    expect(requests).to.deep.equal([{ id: "job-paused:j", reason: { kind: "job-paused", key: "j" }, dueAt: 0 }]);
  });

  it("recovers an edited state.xml without other files, however it is formatted", async () => {
    const disk = await createClosedDisk("a", "b", "c", "d");
    deleteFilesExcept(disk, STATE_FILE);
    editFile(disk, STATE_FILE, (xml) =>
      xml
        .replace(/<trigger [^>]*name="a"[^>]*>/, "<!-- $& -->")
        .replace(/(name="b"[^>]*)\/>/, "\r\n$1></trigger>")
        .replace(/(name="c"[^>]*)timeZone="UTC"/, "$1timeZone='Mars/Olympus'")
        .replace('name="d"', "name = 'e'"),
    );
    const { losses } = await applyRepair(disk);
    expect(await listStoredTriggerIds(disk)).to.deep.equal(["b", "e"]);
    expect(losses.join("\n")).to.match(/checksum.*state\.xml.*\n.*<trigger> "c".*Mars\/Olympus/);
  });

  it("recovers the records of a truncated state.xml without other files", async () => {
    const disk = await createClosedDisk("a", "b", "c");
    deleteFilesExcept(disk, STATE_FILE);
    editFile(disk, STATE_FILE, (xml) => xml.slice(0, xml.indexOf('name="c"')));
    expect((await applyRepair(disk)).losses.join()).to.include("truncated");
    expect(await listStoredTriggerIds(disk)).to.deep.equal(["a", "b"]);
  });

  it("produces a store that opens from any corrupt state.xml", async () => {
    const whole = await createClosedDisk("a", "b");
    deleteFilesExcept(whole, STATE_FILE);
    const garbage = fc.oneof(
      fc.string(),
      fc.constantFrom("<", ">", '"', "&", "&#x110000;", "<!DOCTYPE x>", ' __proto__="1"', "<!--"),
    );
    const property = fc.asyncProperty(fc.nat(950), fc.nat(20), garbage, async (at, deleteCount, put) => {
      const disk = whole.cloneAfterCrash("keep");
      editFile(disk, STATE_FILE, (xml) => xml.slice(0, at) + put + xml.slice(at + deleteCount));
      const { counts } = await applyRepair(disk);
      expect(await listStoredTriggerIds(disk)).to.have.length(counts.active);
    });
    await fc.assert(property, { seed: 1, numRuns: 150 });
  });

  it("decompresses most of a corrupt archive without zlib-sync", async () => {
    const content = Array.from({ length: 20_000 }, (_, index) => hash("md5", `${index}`)).join("\n");
    const gzip = gzipSync(content);
    const firstHalf = gzip.subarray(0, gzip.length >> 1);
    for (const chunks of [[firstHalf], [firstHalf, Buffer.alloc(gzip.length, 0xff)]]) {
      const output = await text(gunzipUntilError(chunks));
      expect(output.slice(0, content.length * 0.49)).to.equal(content.slice(0, content.length * 0.49));
    }
    expect(await text(gunzipUntilError([gzip]))).to.equal(content);
  });

  describeWithProgram({ name: "zlib-sync", installed: canLoad("zlib-sync") }, "with only a corrupt archive", () => {
    it("recovers the triggers before the first corrupt byte", async () => {
      const ids = Array.from({ length: 2000 }, (_, index) => `t${1000 + index}`);
      const archive = `${DIRECTORY}/archive/state-000000000001.xml.gz`;
      const whole = await createClosedDisk(...ids);
      deleteFilesExcept(whole, archive);
      const corruptions = [
        (gzip: string) => gzip.slice(0, gzip.length / 2),
        (gzip: string) => gzip.slice(0, gzip.length / 2).padEnd(gzip.length, "\xff"),
      ];
      for (const corrupt of corruptions) {
        const disk = whole.cloneAfterCrash("keep");
        editFile(disk, archive, corrupt);
        await applyRepair(disk);
        const recoveredIds = await listStoredTriggerIds(disk);
        expect(recoveredIds.length).to.be.within(800, 1200);
        // The corrupt bytes can decompress to one more trigger, whose id may sort anywhere.
        expect(recoveredIds.filter((id) => ids.includes(id)).slice(0, 800)).to.deep.equal(ids.slice(0, 800));
      }
    });
  });
});
