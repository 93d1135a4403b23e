import { execFileSync, spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { expect } from "chai";
import * as fc from "fast-check";
import { ManualClock, Scheduler } from "../../../../lib/index.ts";
import { TABLES } from "../../../../lib/model/tables.ts";
import { instant } from "../../../../stores/file/snapshot/xml/codecs.ts";
import { exportState, FileStore, importState, isStateFile, RamStore, readState } from "../../../../stores/index.ts";
import { describeWithProgram } from "../../../support/servers.ts";
import { createTempDirectory } from "../../../support/temp.ts";
import { captureRejection } from "../../../support/test-context.ts";
import { putEveryField } from "../every-field.ts";
import { FakeDisk } from "../fake-disk.ts";
import {
  addTriggers,
  commitChanges,
  DIRECTORY,
  dumpDirectory,
  dumpStore,
  listTriggerIds,
  openStore,
  START_TIME,
  STATE_FILE,
} from "../support.ts";

const SPECIAL_NAME = ` <a href="x">'&amp;' 007/%2F Привет 🍋 `;
const SPECIAL_TEXT = 'json:"x"\r\n\t\0\x1b\ud800\uffff ]]> <sha256> <history> &#10; \'\u0085\u2028';
const SPECIAL_DATA = JSON.stringify(
  JSON.parse(`{"__proto__":{"a":"007"},"":[1e21,"\\ud800\uffff</state>"],"q":"'\\""}`),
);

async function createPopulatedStore(name = SPECIAL_NAME, text = SPECIAL_TEXT, data = SPECIAL_DATA) {
  const store = new RamStore();
  await commitChanges(store, (changeSet) => putEveryField(changeSet, name, text, data));
  return store;
}

function writeTempStateFile(bytes: Buffer | string) {
  const path = join(createTempDirectory(), "state.xml");
  writeFileSync(path, bytes);
  return path;
}

async function expectRoundTrip(store: RamStore, transform = (bytes: Buffer) => bytes) {
  const disk = new FakeDisk();
  await disk.createDirectory(DIRECTORY);
  disk.replaceFile(STATE_FILE, transform(await buffer(exportState(store))));
  expect(await dumpDirectory(disk)).to.equal(await dumpStore(store));
}

describe("state.xml", () => {
  it("round-trips every field, for any printable name, any string and any JSON", async () => {
    const store = await createPopulatedStore();
    for (const table of TABLES) expect(await store.count(table), table).to.be.above(0);
    await expectRoundTrip(store);
    const name = fc.string({ unit: "grapheme", minLength: 1 }).filter((text) => !/\p{Cc}/u.test(text));
    const unit = fc.oneof(fc.constantFrom(..."\"'&<>\\\n\r\t; #", "json:"), fc.nat(0xffff).map(String.fromCharCode));
    const property = fc.asyncProperty(name, fc.string({ unit }), fc.json({ stringUnit: unit }), async (...inputs) =>
      expectRoundTrip(await createPopulatedStore(...inputs)),
    );
    await fc.assert(property, { seed: 1, numRuns: 100 });
  });

  it("round-trips values that span many read chunks", async () => {
    await expectRoundTrip(await createPopulatedStore("big", "", JSON.stringify("é'".repeat(30_000))));
  });

  it("formats instants as toISOString does", async () => {
    const property = fc.property(fc.date({ noInvalidDate: true }), (date) => {
      expect(instant.encode(date.getTime())).to.equal(`"${date.toISOString()}"`);
      expect(instant.decode(date.toISOString())).to.equal(date.getTime());
    });
    await fc.assert(property, { seed: 1, numRuns: 1000 });
  });

  it("reads the same with a byte-order mark and CRLF line endings", async () => {
    await expectRoundTrip(await createPopulatedStore(), (bytes) =>
      Buffer.from(`\ufeff${bytes.toString().replaceAll("\n", "\r\n")}`),
    );
  });

  it("reads the same with more or less trailing whitespace", async () => {
    for (const end of ["", "\n\n  \n"]) {
      await expectRoundTrip(await createPopulatedStore(), (bytes) => Buffer.from(bytes.toString().trimEnd() + end));
    }
  });

  it("shows each trigger on one line, with its state and times", async () => {
    const directory = createTempDirectory();
    const clock = new ManualClock(START_TIME);
    const store = new FileStore(directory);
    const handlers = { work() {}, slow: (fire) => fire.sleep("1d") };
    const scheduler = await Scheduler.open({ store, clock, handlers, timeZone: "UTC" });
    await scheduler.addJob({ name: "report", handler: "work" });
    await scheduler.schedule([
      { name: "nightly", job: "report", cron: "0 0 2 * * ?", data: { to: "ops" } },
      { name: "busy", handler: "slow", every: "12h", overlap: "skip" },
      { name: "resting", group: "night", handler: "work", every: "1d" },
      { name: "once", handler: "work", at: START_TIME },
      { name: "unwanted", handler: "work", every: "1d" },
    ]);
    await scheduler.pauseGroup("night");
    await scheduler.unschedule("unwanted");
    await scheduler.start();
    await clock.advance("3h");
    await store.snapshot();
    const xml = readFileSync(join(directory, "state.xml"), "utf8");
    await scheduler.close({ grace: 0 });
    expect(xml).to.include(
      `\n    <trigger group="DEFAULT" name="nightly" state="waiting" job="report" cron="0 0 2 * * ?" timeZone="UTC" data='{"to":"ops"}' startTime="2030-01-01T00:00:00.000Z" previousFireTime="2030-01-01T02:00:00.000Z" nextFireTime="2030-01-02T02:00:00.000Z" timesFired="1" jobHandler="work"/>\n`,
    );
    const states = [...xml.matchAll(/<(\w+Triggers)>|<trigger .*name="(\w+)" state="(\w+)"/g)].map(
      (match) => match[1] ?? `${match[2]} ${match[3]}`,
    );
    expect(states.join()).to.equal(
      "activeTriggers,nightly waiting,busy blocked,resting paused,removedTriggers,unwanted removed,once finished",
    );
  });

  const installed = spawnSync("xmllint", ["--version"]).status === 0;
  describeWithProgram({ name: "xmllint", installed }, "in standard tools", () => {
    it("is well-formed, shows names and data as they are, and has the checksum that sha256sum computes", async () => {
      const path = writeTempStateFile(
        await buffer(exportState(await createPopulatedStore(SPECIAL_NAME, SPECIAL_TEXT, `{"a":"'<"}`))),
      );
      const xpath = (query: string) =>
        execFileSync("xmllint", ["--xpath", `string(${query})`, path], { encoding: "utf8" }).replace(/\n$/, "");
      expect(xpath("/state/activeTriggers/trigger/@name")).to.equal(SPECIAL_NAME);
      expect(xpath("/state/jobs/job/@data")).to.equal(`{"a":"'<"}`);
      const digest = execFileSync("sh", ["-c", 'head -n -2 "$0" | sha256sum', path], { encoding: "utf8" });
      expect(digest).to.equal(`${xpath("/state/sha256")}  -\n`);
    });
  });
});

describe("importState", () => {
  it("imports everything except nodes and receipts, and is idempotent", async () => {
    const source = await createPopulatedStore();
    const path = writeTempStateFile(gzipSync(await buffer(exportState(source))));
    const target = await openStore(new FakeDisk());
    const counts = await importState(target, await readState(path));
    await importState(target, await readState(path));
    // The revision counts the five imported records of that source.
    await commitChanges(source, (changeSet) => {
      changeSet.delete("nodes", SPECIAL_NAME);
      // The target counts the failures in the imported history itself.
      changeSet.delete("failureCounts", SPECIAL_NAME);
      changeSet.delete("receipts", `${SPECIAL_NAME}/1`);
      changeSet.put("sources", { id: SPECIAL_NAME, revision: 5 });
    });
    expect([counts, await dumpStore(target)]).to.deep.equal([await source.getCounts(), await dumpStore(source)]);
    await target.close();
  });

  it("adds an expired node for each running fire if the store has leases", async () => {
    const target = new RamStore({ shared: true });
    await importState(
      target,
      await readState(writeTempStateFile(await buffer(exportState(await createPopulatedStore("node-1"))))),
    );
    expect((await target.list("nodes")).map(({ id, leaseUntil }) => [id, leaseUntil])).to.deep.equal([["node-1", 0]]);
  });

  it("imports nothing if an id is in use for a different record", async () => {
    const target = new RamStore();
    await addTriggers(target, "no job yet");
    const error = await captureRejection(
      importState(target, await readState(writeTempStateFile(await buffer(exportState(await createPopulatedStore()))))),
    );
    expect(error).to.include({ code: "ALREADY_EXISTS" }).and.to.have.property("message").that.includes('"no job yet"');
    expect([await listTriggerIds(target), await target.count("jobs")]).to.deep.equal([["no job yet"], 0]);
  });

  it("recognizes a state file, and rejects one that is edited or missing", async () => {
    const xml = (await buffer(exportState(await createPopulatedStore()))).toString();
    const edited = writeTempStateFile(xml.replace('timesFired="3"', 'timesFired="4"'));
    const files = [
      edited,
      writeTempStateFile(gzipSync(xml)),
      writeTempStateFile("<state><activeTriggers/></state>"),
      writeTempStateFile(""),
    ];
    expect(await Promise.all(files.map(isStateFile))).to.deep.equal([true, true, false, false]);
    expect((await captureRejection(readState(edited))).message).to.match(
      /state\.xml, byte \d+: checksum.*citrine repair/,
    );
    expect((await captureRejection(readState(`${edited}.not`))).code).to.equal("NOT_FOUND");
  });
});
