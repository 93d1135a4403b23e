import { readFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect } from "chai";
import { readLegacyState } from "../../lib/config/quartz/legacy-state.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { toId } from "../../lib/model/keys.ts";
import { parseSchedule } from "../../lib/time/schedule/schedule.ts";
import { adoptTriggers } from "../../lib/transitions/triggers/adopt.ts";
import { FileStore } from "../../stores/index.ts";
import { createTempDirectory } from "../support/temp.ts";
import { captureConfigError, expectDiagnostic, loadFiles, withHostTimeZone, writeFiles } from "./helpers.ts";

const getStatePath = (name: string) => join(import.meta.dirname, "../fixtures/legacy-state", name);
const STATE = readFileSync(getStatePath("state.xml"), "utf8");
const readContent = (content: string | Buffer) =>
  withHostTimeZone("UTC", () => readLegacyState(writeFiles({ "state.xml": content })));
const parseTime = (text?: string) => text && Date.parse(text);

describe("a state file of the Java XML job store", () => {
  for (const name of ["state", "state-wrapper-times-only"]) {
    it(`${name}.xml returns the triggers that Java stored`, async () => {
      const { active, removed } = JSON.parse(readFileSync(getStatePath(`${name}.expected.json`), "utf8"));
      const { triggers, warnings } = await readContent(readFileSync(getStatePath(`${name}.xml`)));
      const expected = [...active, ...removed].map((entry) => ({
        id: toId(entry),
        job: toId({ group: entry.jobGroup, name: entry.jobName }),
        schedule: parseSchedule(entry.trigger, "UTC"),
        description: entry.description,
        data: entry.data,
        priority: entry.priority,
        startTime: parseTime(entry.trigger.startAt),
        previousFireTime: parseTime(entry.previousFireTime),
        nextFireTime: parseTime(entry.nextFireTime),
        timesFired: entry.timesTriggered ?? 0,
        removed: removed.includes(entry),
      }));
      const actual = triggers.map(({ definition: { job, schedule, description, data = "{}" }, ...progress }) => ({
        ...{ job, schedule, description, data: JSON.parse(data) },
        ...progress,
      }));
      expect(actual).to.have.deep.members(expected);
      expect(warnings).to.deep.equal([]);
    });
  }

  it("loads identically when gzipped, with a BOM and CRLF, and as UTF-16", async () => {
    const expected = await readContent(STATE);
    const windows = `\ufeff${STATE.replaceAll("\n", "\r\n")}`;
    for (const content of [gzipSync(STATE), windows, Buffer.from(windows, "utf16le")]) {
      expect(await readContent(content)).to.deep.equal(expected);
    }
  });

  it("blocks its triggers across a restart until their jobs exist, and never fires removed ones", async () => {
    const directory = createTempDirectory();
    const clock = new ManualClock("2011-03-06T11:43:00Z");
    const fired = [];
    const handlers = { note: ({ trigger, scheduledAt }) => fired.push(`${trigger.name} ${scheduledAt.toISOString()}`) };
    const first = await Scheduler.open({ store: new FileStore(directory), clock, handlers });
    const { triggers } = await readContent(STATE);
    await first.runTransition((changes) => adoptTriggers(changes, triggers));
    await first.close();

    const scheduler = await Scheduler.open({ store: new FileStore(directory), clock, handlers });
    await scheduler.start();
    await clock.advanceTo("2011-03-06T11:43:30Z");
    expect(fired).to.deep.equal([]);
    const config = await loadFiles(
      "jobs:\n  sync: { handler: note }\n  remind: { handler: note }\n  cache: { handler: note }",
    );
    await scheduler.apply(config.definitions);
    await clock.advanceTo("2011-03-06T12:00:00Z");
    expect(fired.splice(0)).to.deep.equal(["hourly-sync 2011-03-06T11:43:10.250Z"]);
    expect(await scheduler.getTrigger("hourly-sync")).to.include({ timesFired: 60 });
    await scheduler.pause("hourly-sync");
    await clock.advanceTo("2011-03-10T00:00:00Z");
    expect(await scheduler.getTrigger("υπενθύμιση")).to.include({ state: "finished", timesFired: 5 });
    await clock.advanceTo("2011-03-20T00:00:00Z");
    expect(fired).to.deep.equal(["07", "08", "09"].map((day) => `υπενθύμιση 2011-03-${day}T07:00:00.000Z`));
    expect(await scheduler.getTrigger("warm-up")).to.include({ state: "removed", timesFired: 3 });
    await scheduler.close();
  });

  it("returns undefined for other formats", async () => {
    const directory = createTempDirectory();
    const scheduler = await Scheduler.open({ store: new FileStore(directory) });
    await scheduler.schedule({ name: "a", handler: "h", every: "1h" });
    await scheduler.close();
    const citrineState = readFileSync(join(directory, "state.xml"));
    for (const content of [citrineState, gzipSync(citrineState), "@daily backup <state> x\n", "<statement/>", ""]) {
      expect(await readContent(content)).to.equal(undefined);
    }
  });

  it("preserves data values exactly, and warns about what it cannot import", async () => {
    const { triggers, warnings } = await readContent(
      STATE.replace(">5000000000<", ">9007199254740993<")
        .replace(">01234<", "> 01234 <")
        .replace("<priority>8", "<calendarName>off</calendarName><triggerListeners>a</triggerListeners>$&"),
    );
    expect(JSON.parse(triggers[0].definition.data)).to.include({ maxBytes: "9007199254740993", zip: " 01234 " });
    expect(triggers[0].definition.calendar).to.equal("off");
    expect(warnings.join("\n")).to.match(/state.xml:\d+:.*<triggerListeners>.*\n.*"off".*\n.*long.*string/);
  });

  it("prefers an active trigger to a removed one with the same name", async () => {
    const { triggers, warnings } = await readContent(STATE.replace("<name>warm-up", "<name>launch"));
    expect(triggers.filter(({ id }) => id === "launch").map(({ removed }) => removed)).to.deep.equal([false]);
    expect(warnings.join()).to.match(/state.xml:\d+:.*"launch".*removed/);
  });

  const INVALID_FILES: [title: string, createContent: () => string | Buffer, location: string, ...values: string[]][] =
    [
      [
        "a truncated file",
        () => STATE.slice(0, 5000),
        `state.xml:${STATE.slice(0, 5000).trimEnd().split("\n").length}`,
        "truncated",
      ],
      ["a truncated archive", () => gzipSync(STATE).subarray(0, -20), "state.xml", "corrupt"],
      [
        "an archive that exceeds the size limit",
        () => gzipSync(STATE.padEnd(65 * 2 ** 20), { level: 1 }),
        "state.xml",
        "64 MiB",
      ],
      [
        "an unsupported trigger type",
        () => STATE.replace("cronTrigger", "nthIncludedDayTrigger"),
        "state.xml:9",
        "nthIncludedDayTrigger",
      ],
      ["an unknown time zone", () => STATE.replace("New_York", "Old_York"), "state.xml:45", "America/Old_York"],
      ["an invalid cron expression", () => STATE.replace("0 30 23", "0 30 25"), "state.xml:41", "25", "23"],
      [
        "an unknown misfire instruction",
        () => STATE.replace("Instruction>2<", "Instruction>7<"),
        "state.xml:37",
        "<misfireInstruction>",
        "7",
      ],
      [
        "two active triggers with one name",
        () => STATE.replace("<name>maintenance", "<name>launch"),
        "state.xml",
        "Duplicate",
        '"launch"',
      ],
    ];
  for (const [title, createContent, location, ...values] of INVALID_FILES) {
    it(`rejects ${title}`, async () => {
      expectDiagnostic(await captureConfigError({ "state.xml": createContent() }, readLegacyState), location, values);
    });
  }
});
