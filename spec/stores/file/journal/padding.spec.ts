import { expect } from "chai";
import { verifyFolder } from "../../../../stores/index.ts";
import { captureRejection } from "../../../support/test-context.ts";
import { FakeDisk } from "../fake-disk.ts";
import { addTriggers, DIRECTORY, listStoredTriggerIds, listTriggerIds, openStore } from "../support.ts";

describe("A journal with zero padding", () => {
  const ids = Array.from({ length: 12 }, (_, n) => `t${String(n).padStart(2, "0")}`);
  let disk: FakeDisk;
  let path: string;
  let bytes: Buffer;

  beforeEach(async () => {
    const runningDisk = new FakeDisk();
    const store = await openStore(runningDisk);
    for (const id of ids) await addTriggers(store, id);
    disk = runningDisk.cloneAfterCrash("keep");
    await store.close();
    [path, bytes] = [...disk.readFiles(`${DIRECTORY}/journal`)].at(-1);
    expect(bytes.at(-1)).to.equal(0);
  });

  const zeroMiddleFrames = () => Buffer.from(bytes).fill(0, bytes.indexOf('"t08"'), bytes.indexOf('"t10"'));

  it("verifies, and opens with every commit and without a warning", async () => {
    expect((await verifyFolder(DIRECTORY, { disk })).ok).to.equal(true);
    const store = await openStore(disk);
    expect([
      await listTriggerIds(store),
      store.recorded.logs.filter((line) => /^(warn|error)/.test(line)),
    ]).to.deep.equal([ids, []]);
    await store.close();
  });

  it("is rejected if it has zeros between frames", async () => {
    disk.replaceFile(path, zeroMiddleFrames());
    expect(await captureRejection(openStore(disk))).to.include({ code: "STORE_DAMAGED" });
  });

  it("yields an earlier commit to a reader if the owner overwrites the zeros during the read", async () => {
    disk.replaceFile(path, zeroMiddleFrames());
    const read = disk.read.bind(disk);
    disk.read = async function* (file, size) {
      yield* read(file, size);
      if (file === path && size > bytes.length + 4096) disk.replaceFile(path, bytes);
    };
    expect(await listStoredTriggerIds(disk)).to.deep.equal(ids.slice(0, 8));
  });
});
