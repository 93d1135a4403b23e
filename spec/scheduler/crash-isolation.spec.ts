import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { Scheduler } from "../../lib/index.ts";
import { FileStore } from "../../stores/index.ts";
import { createTempDirectory } from "../support/temp.ts";

const WORKER = fileURLToPath(new URL("../fixtures/workers/crashing-worker.mjs", import.meta.url));

describe("a fire that kills its process", () => {
  it("is the only one given up, and fails with the reason", async () => {
    const directory = createTempDirectory();
    let crashingId;
    {
      await using scheduler = await Scheduler.open({ store: new FileStore(directory) });
      await scheduler.addJob({ name: "j", handler: "work" });
      const ids = await scheduler.enqueueMany(
        Array.from({ length: 301 }, (_, n) => ({ job: "j", data: { crashes: n === 20 } })),
      );
      crashingId = ids[20];
    }
    let crashCount = 0;
    while (crashCount < 20 && spawnSync(process.execPath, [WORKER, directory]).signal === "SIGKILL") crashCount++;

    await using scheduler = await Scheduler.open({ store: new FileStore(directory) });
    const { items } = await scheduler.listFires({ state: "failed" });
    expect(items.map(({ id, error }) => [id, error.code])).to.deep.equal([[crashingId, "CRASH_LOOP"]]);
    expect([crashCount, await scheduler.countFires({ state: "succeeded" })]).to.deep.equal([6, 300]);
  });
});
