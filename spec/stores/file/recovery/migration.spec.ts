import { expect } from "chai";
import { silentLogger } from "../../../../lib/common/logger.ts";
import { ManualClock, Scheduler } from "../../../../lib/index.ts";
import { FileStore, importState, RamStore, readState, repairFolder, verifyFolder } from "../../../../stores/index.ts";
import { upgradeHistoryRecord, upgradeRecord, VERSION_1_TABLES } from "../../../../stores/migration/version-1.ts";
import { createIoError } from "../fake-disk.ts";
import {
  addTriggers,
  commitChanges,
  DIRECTORY,
  dumpDirectory,
  dumpStore,
  editFile,
  getSegmentPath,
  openStore,
  readText,
  STATE_FILE,
  toCanonicalJson,
} from "../support.ts";
import {
  EVERY_FIELD_FIXTURE,
  getFixturePath,
  loadFixtureDisk,
  readFixtureJson,
  SCHEDULE_FIXTURES,
} from "../version-1-fixtures.ts";

const FILE_SETS = [["state.xml", "archive/*", "journal/*"], ["archive/*", "journal/*"], ["journal/*"]];

const pickFields = (records, ...fields) =>
  JSON.parse(
    JSON.stringify(records.map((record) => Object.fromEntries(fields.map((field) => [field, record[field]])))),
  );

/** `expected` is what the release that wrote the fixture reported for it. */
async function expectSchedule(store, { now, ...expected }) {
  await using scheduler = await Scheduler.open({ store, clock: new ManualClock(now), logger: silentLogger });
  const triggers = [
    ...(await scheduler.listTriggers()).items,
    ...(await scheduler.listTriggers({ removed: true })).items,
  ];
  const history = await store.listHistory({ limit: 1000 });
  expect({
    triggers: pickFields(triggers, "group", "name", "state", "previousFireTime", "nextFireTime", "timesFired", "data"),
    fires: pickFields(await store.list("fires"), "id", "attempt", "node", "dueAt", "data"),
    hostCommands: (await store.list("outbox")).map(({ payload }) => payload).sort(),
    history: pickFields(history, "sequence", "at", "trigger", "outcome", "fire", "attempt", "error"),
  }).to.deep.equal(expected);
}

for (const fixture of SCHEDULE_FIXTURES) {
  describe(`The version 1 directory ${fixture}`, () => {
    const expected = readFixtureJson(fixture, "expected.json");

    for (const patterns of FILE_SETS) {
      it(`opens with every record from ${patterns.join(", ")}, and again after the upgrade`, async () => {
        const disk = await loadFixtureDisk(fixture, patterns);
        await expectSchedule(new FileStore(DIRECTORY, { disk }), expected);
        expect(readText(disk, STATE_FILE)).to.include('<state version="2"');
        expect((await verifyFolder(DIRECTORY, { disk })).ok).to.equal(true);
        await expectSchedule(new FileStore(DIRECTORY, { disk }), expected);
      });
    }

    it("is not modified by a read-only store, a verification or an unnecessary repair", async () => {
      const disk = await loadFixtureDisk(fixture);
      const filesBefore = disk.readFiles(DIRECTORY);
      await expectSchedule(new FileStore(DIRECTORY, { disk, readOnly: true }), expected);
      expect((await verifyFolder(DIRECTORY, { disk })).ok).to.equal(true);
      expect((await repairFolder(DIRECTORY, { disk, apply: true })).needed).to.equal(false);
      expect(disk.readFiles(DIRECTORY)).to.deep.equal(filesBefore);
    });

    it("keeps its schedule running: pauses hold, and retries and interrupted fires run", async () => {
      const clock = new ManualClock(expected.now);
      const runs = [];
      const recordRun = ({ id, attempt, data }) => void runs.push({ id, attempt, data });
      const listRuns = (name) => runs.filter(({ id }) => id.startsWith(`${name}@`));
      const store = new FileStore(DIRECTORY, { disk: await loadFixtureDisk(fixture) });
      const handlers = { work: recordRun, count: recordRun, slow: recordRun, flaky: recordRun, absent: recordRun };
      await using scheduler = await Scheduler.open({ store, clock, handlers, logger: silentLogger });
      const failures = await scheduler.history({ outcomes: ["failed", "timed-out", "interrupted"] });
      expect((await scheduler.summarizeFailures()).failed.count)
        .to.be.above(0)
        .and.to.equal(failures.length);
      const sentCommands = [];
      scheduler.addOutboxSender(
        { name: "host-commands" },
        async (message) => void sentCommands.push(JSON.stringify(message)),
      );
      await scheduler.start();
      await clock.advance("65m");

      expect(sentCommands.sort()).to.have.length(2).and.to.deep.equal(expected.hostCommands);
      expect(listRuns("tick")).to.have.length(7);
      expect(listRuns("tick")[0]).to.deep.equal({ id: "tick@2030-01-01T00:20:00.000Z", attempt: 1, data: { runs: 2 } });
      expect(listRuns("long-running")[0]).to.include({ id: "long-running@2030-01-01T00:00:00.000Z", attempt: 2 });
      expect(listRuns("long-running").at(-1).id).to.equal("long-running@2030-01-01T01:20:00.000Z");
      const retries = expected.fires.filter(({ id }) => id.startsWith("mail@"));
      expect(listRuns("mail"))
        .to.have.length(2)
        .and.to.deep.equal(retries.map(({ id, data }) => ({ id, attempt: 2, data: JSON.parse(data) })));
      const countRuns = (...names) => names.map((name) => listRuns(name).length);
      expect(countRuns("added-last", "unhandled", "once", "unscheduled")).to.deep.equal([1, 1, 0, 0]);
      const pausedNames = ["paused", "of-paused-job", "night/of-paused-group"];
      expect(countRuns(...pausedNames)).to.deep.equal([0, 0, 0]);

      await scheduler.resume("paused");
      await scheduler.resumeJob("report");
      await scheduler.resumeGroup("night");
      await clock.advance("10m");
      expect(countRuns(...pausedNames)).not.to.include(0);
    });

    it("is marked as version 2 before the first commit, even if state.xml cannot be rewritten", async () => {
      const disk = await loadFixtureDisk(fixture);
      disk.beforeOperation = (_, path) => path.endsWith(".tmp") && Promise.reject(createIoError("ENOSPC"));
      await using store = await openStore(disk);
      // The version 1 release rejects a directory in which any segment header has a later format.
      const segments = [...disk.cloneAfterCrash("drop").readFiles(`${DIRECTORY}/journal`).values()];
      expect(segments.at(-1).toString()).to.include('{"format":2,');
      await commitChanges(store, (changeSet) => changeSet.delete("outbox", changeSet.getAll("outbox")[0].id));
      expect(readText(disk, STATE_FILE)).to.include('<state version="1"');
      expect(await dumpDirectory(disk.cloneAfterCrash("drop"))).to.equal(await dumpStore(store));
      disk.beforeOperation = () => {};
    });
  });
}

describe("A corrupt version 1 directory", () => {
  const applyRepair = (disk) => repairFolder(DIRECTORY, { disk, apply: true });

  it("is repaired from an edited state.xml alone", async () => {
    const disk = await loadFixtureDisk("state-v1-closed", ["state.xml"]);
    editFile(disk, STATE_FILE, (xml) => xml.replace("<jobs>", "<jobs> "));
    expect((await applyRepair(disk)).applied).to.equal(true);
    await expectSchedule(new FileStore(DIRECTORY, { disk }), readFixtureJson("state-v1-closed", "expected.json"));
  });

  it("is repaired from a journal that has segments of both versions", async () => {
    const disk = await loadFixtureDisk("state-v1-killed");
    const store = await openStore(disk);
    await commitChanges(store, (changeSet) => changeSet.delete("outbox", changeSet.getAll("outbox")[0].id));
    await addTriggers(store, "version-2");
    const expectedDump = await dumpStore(store);
    const crashed = disk.cloneAfterCrash("keep");
    await store.close();
    for (const path of crashed.readFiles(DIRECTORY).keys())
      if (!path.endsWith(".jnl")) crashed.replaceFile(path, undefined);
    editFile(crashed, getSegmentPath(2), (segment) => segment.replace('"format"', '"FORMAT"'));
    expect(await applyRepair(crashed)).to.deep.include({ applied: true, losses: [] });
    expect(await dumpDirectory(crashed)).to.equal(expectedDump);
  });
});

describe("A version 1 state file", () => {
  it("is imported with every record", async () => {
    const store = new RamStore();
    await importState(store, await readState(getFixturePath("state-v1-closed", "state.xml")));
    await expectSchedule(store, readFixtureJson("state-v1-closed", "expected.json"));
  });
});

describe("A version 1 directory with every field", () => {
  const [tables, history] = readFixtureJson(EVERY_FIELD_FIXTURE, "contents.json");

  for (const patterns of FILE_SETS) {
    it(`opens from ${patterns.join(", ")}`, async () => {
      const disk = await loadFixtureDisk(EVERY_FIELD_FIXTURE, patterns);
      const store = await openStore(disk);
      for (const [index, [oldTable, table]] of Object.entries(VERSION_1_TABLES).entries()) {
        const records = tables[index].map((record) => upgradeRecord(oldTable, record));
        expect(toCanonicalJson(await store.list(table)), table).to.equal(toCanonicalJson(records));
      }
      expect(toCanonicalJson(await store.listHistory({ limit: 100 }))).to.equal(
        toCanonicalJson(history.map(upgradeHistoryRecord)),
      );
      const [removed] = await store.list("removed");
      expect(removed).to.deep.include({
        blockedBy: { kind: "trigger-paused", key: removed.definition.job },
        delayReason: "paused",
        skippedRange: { from: 0, to: 1 },
        firedEarlyRange: { from: 2, to: 3 },
        purgeAt: removed.removedAt + 1,
      });
      const [fire] = await store.list("fires");
      expect(fire).to.include({ hasWaiters: true, retentionKey: `/job/${fire.job}` });
      await store.close();
      expect((await verifyFolder(DIRECTORY, { disk })).ok).to.equal(true);
    });
  }
});
