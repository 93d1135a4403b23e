import { expect } from "chai";
import * as fc from "fast-check";
import { encodeFrame } from "../../../../stores/file/journal/frame.ts";
import { verifyFolder } from "../../../../stores/index.ts";
import { captureRejection } from "../../../support/test-context.ts";
import { FakeDisk } from "../fake-disk.ts";
import {
  addTriggers,
  createCrashedDisk,
  DIRECTORY,
  dumpDirectory,
  dumpStore,
  editFile,
  generateCorruptions,
  getSegmentPath,
  listStoredTriggerIds,
  listTriggerIds,
  openStore,
  STATE_FILE,
} from "../support.ts";

/** Returns undefined if the directory is rejected. */
function dumpUnlessRejected(disk: FakeDisk) {
  return dumpDirectory(disk).catch((error) => {
    expect(error.code, error.stack).to.be.oneOf(["STORE_DAMAGED", "STORE_TOO_NEW"]);
    expect(error.message).to.include(DIRECTORY);
    return undefined;
  });
}

const isVerified = (disk: FakeDisk) =>
  verifyFolder(DIRECTORY, { disk }).then(
    ({ ok }) => ok,
    (error) => expect(error.code).to.equal("STORE_TOO_NEW") && false,
  );

async function expectRejectedAndUnmodified(disk: FakeDisk, code: string, message: RegExp) {
  const before = disk.readFiles(DIRECTORY);
  const error = await captureRejection(openStore(disk));
  expect(error.code).to.equal(code);
  expect(error.message).to.match(message);
  expect(disk.readFiles(DIRECTORY)).to.deep.equal(before);
}

describe("FileStore with corrupt files", () => {
  let crashed: Awaited<ReturnType<typeof createCrashedDisk>>;
  let disk: FakeDisk;

  before(async () => {
    crashed = await createCrashedDisk();
  });

  beforeEach(() => {
    disk = crashed.disk.cloneAfterCrash("keep");
  });

  describe("at every byte", () => {
    it("rebuilds a state.xml that is truncated or has a flipped bit", async () => {
      for (const { description, bytes } of generateCorruptions(crashed.disk, STATE_FILE)) {
        disk.replaceFile(STATE_FILE, bytes);
        const isNewer = /<state version="[3-9]"/.test(bytes.toString());
        const reader = await openStore(disk, { readOnly: true }).catch((error) => error.code);
        expect(isNewer ? reader : await listTriggerIds(reader), description).to.deep.equal(
          isNewer ? "STORE_TOO_NEW" : ["a", "b", "c"],
        );
        if (!isNewer && !bytes.toString().endsWith("</state>"))
          expect(reader.recorded.logs, description).to.have.length(1);
      }
    });

    it("skips an archive that is truncated or has a flipped bit", async () => {
      const archive = `${DIRECTORY}/archive/state-000000000001.xml.gz`;
      disk.replaceFile(STATE_FILE, undefined);
      for (const { description, bytes } of generateCorruptions(crashed.disk, archive)) {
        disk.replaceFile(archive, bytes);
        expect(await listStoredTriggerIds(disk), description).to.deep.equal(["a", "b", "c"]);
      }
    });

    it("rejects a corrupt sealed segment that recovery needs", async () => {
      disk.replaceFile(STATE_FILE, undefined);
      for (const path of disk.readFiles(`${DIRECTORY}/archive`).keys()) disk.replaceFile(path, undefined);
      for (const { description, bytes } of generateCorruptions(crashed.disk, getSegmentPath(1))) {
        disk.replaceFile(getSegmentPath(1), bytes);
        expect(await dumpUnlessRejected(disk), description).to.equal(undefined);
      }
    });

    it("discards a corrupt last frame of the newest segment, and rejects any other corrupt frame", async () => {
      const lastFrame = disk.readFiles(getSegmentPath(2)).get(getSegmentPath(2))?.lastIndexOf(0x1e) ?? 0;
      for (const { description, bytes, offset, isTruncated } of generateCorruptions(crashed.disk, getSegmentPath(2))) {
        disk.replaceFile(getSegmentPath(2), bytes);
        const dump = await dumpUnlessRejected(disk);
        // Truncation is undetectable: a truncated segment looks like one from an earlier commit.
        if (isTruncated) expect(dump, description).to.be.oneOf([undefined, ...crashed.dumps]);
        else expect(dump, description).to.equal(offset < lastFrame ? undefined : crashed.dumps.at(-2));
        if (!isTruncated && (offset % 5 === 0 || offset - lastFrame < 45))
          expect(await isVerified(disk), description).to.equal(false);
      }
    });
  });

  it("never misreads files in which byte ranges are moved or overwritten", async () => {
    const files = [...crashed.disk.readFiles(DIRECTORY)];
    const splice = fc.tuple(
      fc.constantFrom(...files),
      fc.nat(900),
      fc.nat(300),
      fc.constantFrom(...files),
      fc.nat(900),
      fc.nat(500),
    );
    const property = fc.asyncProperty(fc.array(splice, { minLength: 1, maxLength: 4 }), async (splices) => {
      const corrupted = crashed.disk.cloneAfterCrash("keep");
      for (const [[path], at, deleteCount, [, donor], from, insertCount] of splices) {
        const bytes = corrupted.readFiles(path).get(path) as Buffer;
        corrupted.replaceFile(
          path,
          Buffer.concat([
            bytes.subarray(0, at),
            donor.subarray(from, from + insertCount),
            bytes.subarray(at + deleteCount),
          ]),
        );
      }
      expect(await dumpUnlessRejected(corrupted)).to.be.oneOf([undefined, ...crashed.dumps]);
    });
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it("rejects a frame with a valid checksum and an invalid payload", async () => {
    const bytes = disk.readFiles(getSegmentPath(2)).get(getSegmentPath(2)) as Buffer;
    const lastChecksum = Number.parseInt(bytes.toString("latin1", bytes.lastIndexOf(0x1e) + 1).slice(0, 8), 16);
    for (const line of [
      "[",
      "7",
      '["tables",{}]',
      '["triggers",null]',
      '["triggers",{"id":"nobody","definition":"kept"}]',
      '["__proto__","a"]',
    ]) {
      disk.replaceFile(getSegmentPath(2), Buffer.concat([bytes, encodeFrame(4, lastChecksum, [line]).bytes]));
      await expectRejectedAndUnmodified(disk, "STORE_DAMAGED", new RegExp(`2.jnl, byte ${bytes.length}: commit 4 `));
    }
  });

  const corruptions = {
    emptied: () => "",
    truncated: (xml: string) => xml.slice(0, 400),
    edited: (xml: string) => xml.replace('name="a"', 'name="z"'),
  };
  for (const [description, corrupt] of Object.entries(corruptions)) {
    it(`rebuilds a state.xml that was ${description}, quarantines it and logs errors`, async () => {
      const corruptBytes = editFile(disk, STATE_FILE, corrupt);
      const store = await openStore(disk);
      expect(await dumpStore(store)).to.equal(crashed.dumps.at(-1));
      expect([...disk.readFiles(`${DIRECTORY}/damaged`).values()]).to.deep.equal([corruptBytes]);
      expect(store.recorded.logs.join("\n")).to.match(
        /^error: .*state\.xml, byte \d+.*\nerror: .*damaged\/\w+-state\.xml$/,
      );
      expect(await isVerified(disk)).to.equal(true);
      await store.close();
    });
  }

  it("rebuilds a missing state.xml, and logs an error", async () => {
    disk.replaceFile(STATE_FILE, undefined);
    const store = await openStore(disk);
    expect(store.recorded.logs.join()).to.match(/^error: .*state\.xml: .*missing/);
    expect(disk.readFiles(STATE_FILE).get(STATE_FILE)?.toString()).to.include('name="c"');
    await store.close();
  });

  it("quarantines a state.xml that is edited while the store is open", async () => {
    const store = await openStore(disk);
    const corruptBytes = editFile(disk, STATE_FILE, corruptions.edited);
    await store.close();
    expect([...disk.readFiles(`${DIRECTORY}/damaged`).values()]).to.deep.equal([corruptBytes]);
    expect(await isVerified(disk)).to.equal(true);
  });

  it("quarantines a torn tail, and continues after it", async () => {
    const torn = editFile(disk, getSegmentPath(2), (text) => text.slice(0, -20));
    expect(await isVerified(disk)).to.equal(true);
    const store = await openStore(disk);
    await addTriggers(store, "d");
    expect([...disk.readFiles(`${DIRECTORY}/damaged`).values()]).to.deep.equal([torn.subarray(torn.lastIndexOf(0x1e))]);
    expect(await listStoredTriggerIds(disk.cloneAfterCrash("drop"))).to.deep.equal(["a", "b", "d"]);
    await store.close();
    expect(await isVerified(disk)).to.equal(true);
  });

  it("reports the file, offset and remedy for a corrupt frame in the middle of the journal", async () => {
    editFile(disk, getSegmentPath(2), (text) => text.replace('"b"', '"x"'));
    await expectRejectedAndUnmodified(disk, "STORE_DAMAGED", /2\.jnl, byte 101: .*checksum.*citrine repair/);
  });

  it("does not load empty files as an empty schedule", async () => {
    for (const path of disk.readFiles(DIRECTORY).keys()) disk.replaceFile(path, Buffer.alloc(0));
    await expectRejectedAndUnmodified(disk, "STORE_DAMAGED", /state\.xml, byte 0: .*empty/);
  });

  it("rejects a crashed store whose journal is missing", async () => {
    for (const path of disk.readFiles(`${DIRECTORY}/journal`).keys()) disk.replaceFile(path, undefined);
    await expectRejectedAndUnmodified(disk, "STORE_DAMAGED", /state\.xml: .*journal.*commit 1\b/);
  });

  it("needs no journal after a clean close", async () => {
    await (await openStore(disk)).close();
    for (const path of disk.readFiles(`${DIRECTORY}/journal`).keys()) disk.replaceFile(path, undefined);
    expect(await dumpDirectory(disk)).to.equal(crashed.dumps.at(-1));
  });

  it("does not revert to an outdated state.xml", async () => {
    const old = disk.readFiles(STATE_FILE).get(STATE_FILE);
    const store = await openStore(disk);
    for (const id of "defg") await addTriggers(store, id).then(() => store.snapshot());
    await store.close();
    disk.replaceFile(STATE_FILE, old);
    const reopened = await openStore(disk);
    expect((await listTriggerIds(reopened)).join("")).to.equal("abcdefg");
    expect([...disk.readFiles(`${DIRECTORY}/damaged`).values()]).to.deep.equal([old]);
    await reopened.close();
  });

  it("rejects the state.xml of another store", async () => {
    const other = new FakeDisk();
    await (await openStore(other)).close();
    disk.replaceFile(STATE_FILE, other.readFiles(STATE_FILE).get(STATE_FILE));
    await expectRejectedAndUnmodified(
      disk,
      "STORE_DAMAGED",
      /state\.xml: .*store [\da-f-]{36}.*store [\da-f-]{36}.*empty directory/,
    );
  });

  it("suggests citrine import for a state.xml of the Java job store", async () => {
    const java = new FakeDisk();
    await java.createDirectory(DIRECTORY);
    java.replaceFile(STATE_FILE, Buffer.from("<state><activeTriggers/></state>"));
    await expectRejectedAndUnmodified(java, "STORE_DAMAGED", /state\.xml, byte 0: .*citrine import/);
  });

  it("rejects a newer format version in state.xml or the journal, and modifies nothing", async () => {
    const newerJournalDisk = disk.cloneAfterCrash("keep");
    editFile(disk, STATE_FILE, (xml) => xml.replace('<state version="2"', '<state version="3" shape="new"'));
    await expectRejectedAndUnmodified(disk, "STORE_TOO_NEW", /state\.xml has format version 3.*Upgrade/);
    newerJournalDisk.replaceFile(getSegmentPath(3), encodeFrame(3, 0, ['{"format":3}']).bytes);
    await expectRejectedAndUnmodified(newerJournalDisk, "STORE_TOO_NEW", /3\.jnl has format version 3/);
  });
});
