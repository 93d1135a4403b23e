import { expect } from "chai";
import { StateDirectory } from "../../../../stores/file/io/state-directory.ts";
import { loadState } from "../../../../stores/file/recovery/load.ts";
import { createIoError, FakeDisk } from "../fake-disk.ts";
import { addTriggers, DIRECTORY, openExclusiveStore, STATE_FILE } from "../support.ts";
import { SCHEDULE_FIXTURES } from "../version-1-fixtures.ts";
import { recordEngineCommits } from "./engine-workload.ts";
import { addCopiedStateFile, simulatePowerCuts, simulateWithoutSyncs } from "./power-cut-simulation.ts";
import { KEEP_HISTORY } from "./recovery-checker.ts";

describe("FileStore in a power cut", () => {
  it("recovers every acknowledged change, after a crash before any disk operation", async () => {
    expect((await simulatePowerCuts(0)) + (await simulatePowerCuts(2))).to.be.above(300);
  });

  it("recovers a scheduler's commits for enqueued and failed fires, retries, dependencies, steps and the outbox", async () => {
    const writeSets = (await recordEngineCommits()).flat();
    const tables = writeSets.flatMap((writes) => Object.keys(writes.tables));
    expect(tables).to.include.members(["fires", "fireKeys", "failedFires", "completedFires", "outbox", "steps"]);
    expect(tables).to.include.members(["dependencies", "upstreamResults", "cancelledDependants", "joins"]);
    expect(await simulatePowerCuts(1)).to.be.above(150);
  });

  it("makes the initial archive durable, if the previous owner did not sync its directory", async () => {
    const copied = new FakeDisk();
    await addCopiedStateFile(copied);
    copied.beforeOperation = (operation, path) => {
      if (operation === "sync" && path.endsWith("/archive")) throw createIoError("EIO");
    };
    const first = await openExclusiveStore(copied, KEEP_HISTORY);
    await addTriggers(first, "added");
    const disk = copied.cloneAfterCrash("kill");
    copied.beforeOperation = () => {};
    await first.close();

    await using store = await openExclusiveStore(disk, KEEP_HISTORY);
    await store.owner.snapshots.takeSnapshot();
    const crashed = disk.cloneAfterCrash("drop");
    crashed.replaceFile(STATE_FILE, undefined);
    const { memory } = await loadState(new StateDirectory(DIRECTORY, crashed), { keepHistory: KEEP_HISTORY });
    expect([...memory.tables.records.triggers.keys()]).to.have.members(["copied", "added"]);
  });

  for (const [seed, fixture] of SCHEDULE_FIXTURES.entries()) {
    it(`loses nothing while it upgrades ${fixture}, and completes the upgrade after a restart`, async () => {
      expect(await simulatePowerCuts(seed, { fixture, runCount: 2 })).to.be.above(50);
    });
  }

  for (const file of ["journal/writer.ts", "io/state-directory.ts", "ownership/directory-owner.ts"]) {
    it(`fails the simulation without the syncs in ${file}`, async () => {
      expect(await simulateWithoutSyncs((site) => site.startsWith(file), 1)).to.match(/^Seed 0, run \d, (drop|garble)/);
    });
  }
});
