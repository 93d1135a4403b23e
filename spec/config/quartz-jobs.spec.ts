// biome-ignore-all lint/suspicious/noTemplateCurlyInString: Quartz's files contain such placeholders
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { findDeletions, loadConfig } from "../../lib/config/index.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/index.ts";
import {
  captureConfigError,
  expectDiagnostic,
  expectDiagnostics,
  expectSomeDiagnostic,
  getByName,
  getFixturePath,
  getWarnings,
  listFireTimes,
  loadFiles,
  withHostTimeZone,
  writeFiles,
} from "./helpers.ts";

const loadFixture = (name: string, zone = "UTC") => withHostTimeZone(zone, () => loadConfig(getFixturePath(name)));
const formatKeys = (list) => list.map(({ group, name }) => `${group}.${name}`);

const JOB = "<job><name>a</name><job-class>A</job-class><durability>true</durability></job>";
/** `body` starts on line 2. */
const createJobsFile = (body: string, directives = "") => ({
  "jobs.xml": `<job-scheduling-data>${directives}<schedule>${JOB}\n${body}\n</schedule></job-scheduling-data>`,
});
const createTriggerXml = (kind: string, body: string) =>
  `<trigger><${kind}><name>t</name><job-name>a</job-name>${body}</${kind}></trigger>`;
/** `body` is on line 3. */
const createCronFile = (body: string, expression = "0 0 * * * ?") =>
  createJobsFile(createTriggerXml("cron", `<cron-expression>${expression}</cron-expression>\n${body}`));

describe("Quartz's jobs XML", () => {
  it("everyday.xml: several schedules, padding, comments and numeric names", async () => {
    const config = await loadFixture("everyday.xml", "Europe/Athens");
    const { jobs, triggers } = config.definitions;
    expect(formatKeys(jobs)).to.deep.equal(["DEFAULT.loans", "Branch North.Shelf count"]);
    expect(formatKeys(triggers)).to.deep.equal(["DEFAULT.loans", "DEFAULT.007", "DEFAULT.7"]);
    expect(formatKeys(triggers.map(({ job }) => job))).to.deep.equal([...formatKeys(jobs), "Branch North.Shelf count"]);
    expect(jobs[0]).to.include({
      description: "图书到期提醒",
      handler: "com.example.library.LoanReminderJob",
      recover: false,
    });
    expect(triggers.map(({ misfire }) => misfire)).to.deep.equal(["smart", "smart", "smart"]);
    const friday = "2030-01-04T12:00Z";
    expect(listFireTimes(config, "loans", 2, friday)).to.deep.equal(["2030-01-04 12:20", "2030-01-04 12:40"]);
    expect(listFireTimes(config, "007", 2, friday)).to.deep.equal(["2030-01-04 17:10", "2030-01-07 05:10"]);
    expect(listFireTimes(config, "7", 2, friday)).to.deep.equal(["2030-01-04 12:01:30", "2030-01-04 12:03"]);
  });

  it("directives.xml: string data, a delayed start and a calendar interval", async () => {
    const config = await loadFixture("directives.xml");
    expect(getByName(config.definitions.jobs, "reorder").data).to.deep.equal({
      filter: "kg < 25 && kind <> 'rye'",
      supplier: "Mill & Co – depot",
      account: "00420",
      outbox: "${export.dir}/orders",
      note: "",
    });
    const monthEnd = { priority: 8, misfire: "do-nothing", data: { account: "00999" } };
    expect(getByName(config.definitions.triggers, "month-end")).to.deep.include(monthEnd);
    expect(listFireTimes(config, "month-end", 4)).to.deep.equal([
      "2030-01-31 16:30",
      "2030-02-28 16:30",
      "2030-03-29 16:30",
      "2030-04-30 15:30",
    ]);
    expect(listFireTimes(config, "warm-up", 9, "2030-01-01T00:00Z")).to.deep.equal([
      "2030-01-01 00:00:45",
      "2030-01-01 00:01:45",
      "2030-01-01 00:02:45",
    ]);
    expect(listFireTimes(config, "monthly", 3).at(-1)).to.equal("2030-03-15 12:00");
    expect(listFireTimes(await loadFixture("directives.xml", "America/New_York"), "monthly", 3).at(-1)).to.equal(
      "2030-03-15 11:00",
    );
  });

  it("directives.xml: reports its deletions, excluding the keys that it declares", async () => {
    const config = await loadFixture("directives.xml");
    expectSomeDiagnostic(getWarnings(config), "directives.xml:4:5", ["delete", "every job", "store"]);
    const scheduler = await Scheduler.open({ store: new RamStore(), clock: new ManualClock("2029-01-01T00:00Z") });
    await scheduler.apply(config.definitions);
    await scheduler.addJob(Array.from({ length: 1500 }, (_, index) => ({ name: `old-${index}`, handler: "h" })));
    await scheduler.schedule(["retired", "kept"].map((group) => ({ group, name: "t", handler: "h", every: "1h" })));
    const { jobs, triggers } = await findDeletions(scheduler, config);
    await scheduler.close();
    expect(jobs.map(({ group }) => group)).to.deep.equal(Array(1500).fill("DEFAULT"));
    expect(formatKeys(triggers)).to.deep.equal(["retired.t"]);
  });

  it("latin1-local-times.xml: a start without an offset is in the host's zone", async () => {
    const config = await loadFixture("latin1-local-times.xml");
    expect(formatKeys(config.definitions.jobs)).to.deep.equal(["DEFAULT.Zählerstände"]);
    expectDiagnostic(getWarnings(config)[0], "latin1-local-times.xml:13:5", ["<start-time>", "offset", "UTC"]);
    expect(listFireTimes(config, "früh", 1)).to.deep.equal(["2030-03-05 05:30"]);
    expect(listFireTimes(await loadFixture("latin1-local-times.xml", "Europe/Vienna"), "früh", 1)).to.deep.equal([
      "2030-03-04 05:30",
    ]);
    expect(listFireTimes(config, "einmal", 9)).to.deep.equal(["2030-07-01 09:00"]);
    const scheduler = await Scheduler.open({ store: new RamStore(), clock: new ManualClock("2029-01-01T00:00Z") });
    await scheduler.apply(config.definitions);
    expect(await scheduler.getTrigger("abgelaufen")).to.include({ state: "finished", timesFired: 0 });
    await scheduler.close();
  });

  it("dotnet-bom.xml: .NET's names for types, zones and misfire instructions", async () => {
    const config = await loadFixture("dotnet-bom.xml");
    expect(config.unmappedClasses).to.deep.equal(["Example.Harbour.Jobs.TideTableJob"]);
    expect(getByName(config.definitions.triggers, "TideTable")).to.include({
      timeZone: "Europe/Berlin",
      misfire: "do-nothing",
    });
    expect(getByName(config.definitions.triggers, "Buoys")).to.include({ group: "DEFAULT", misfire: "ignore" });
    expect(listFireTimes(config, "TideTable", 3)).to.deep.equal([
      "2030-05-31 22:05",
      "2030-06-01 06:05",
      "2030-06-01 14:05",
    ]);
    expect(listFireTimes(config, "Buoys", 3)).to.deep.equal([
      "2030-06-01 03:00",
      "2030-06-01 16:00",
      "2030-06-02 05:00",
    ]);
  });

  it("true-1.8.xml, prefixed.xml and legacy-1.5.xml", async () => {
    expect(listFireTimes(await loadFixture("true-1.8.xml"), "dawn", 3)).to.deep.equal([
      "2030-04-01 05:45",
      "2030-04-04 05:45",
      "2030-04-08 05:45",
    ]);
    expect(listFireTimes(await loadFixture("prefixed.xml"), "second-tuesday", 3)).to.deep.equal([
      "2030-01-08 15:00",
      "2030-02-12 15:00",
      "2030-03-12 14:00",
    ]);
    const legacy = await loadFixture("legacy-1.5.xml");
    expect(legacy.definitions.jobs[0]).to.deep.include({ group: "canteen", name: "menu", data: { sites: "3,14,15" } });
    expect(listFireTimes(legacy, "friday", 1, "2030-01-01T00:00Z")).to.deep.equal(["2030-01-04 11:20"]);
  });

  it("reads UTF-16, a DOCTYPE, irregular cron whitespace and alternative spellings", async () => {
    const text = createCronFile("<time-zone>PST</time-zone>", " 0  0 8 ?\n * mon ")["jobs.xml"];
    const declared = `\ufeff<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE job-scheduling-data SYSTEM "jobs.dtd">${text}`;
    for (const encoding of ["utf16le", "utf8"] as const) {
      const config = await loadFiles({ "quartz_jobs.config": Buffer.from(declared, encoding) });
      expect(listFireTimes(config, "t", 1, "2030-01-01T00:00Z")).to.deep.equal(["2030-01-07 16:00"]);
      expectSomeDiagnostic(getWarnings(config), "quartz_jobs.config:4", ["PST", "America/Los_Angeles"]);
    }
    const unbounded = await loadFiles(
      createJobsFile(
        createTriggerXml(
          "simple",
          "<repeat-count>RepeatIndefinitely</repeat-count><repeat-interval>60000</repeat-interval>",
        ),
      ),
    );
    expect(listFireTimes(unbounded, "t", 50, "2030-01-01T00:00Z")).to.have.length(50);
  });

  it("warns if a file has no jobs", async () => {
    expectDiagnostics(getWarnings(await loadFiles({ "jobs.xml": "<job-scheduling-data/>" })), [
      ["jobs.xml:1:1", "jobs"],
    ]);
  });

  it("resolves duplicates according to the processing directives", async () => {
    const createDuplicateJobs = (overwrite: boolean, ignore: boolean) =>
      createJobsFile(
        JOB.replace(">A<", ">B<"),
        `<processing-directives><overwrite-existing-data>${overwrite}</overwrite-existing-data><ignore-duplicates>${ignore}</ignore-duplicates></processing-directives>`,
      );
    expect(
      (await loadFiles(createDuplicateJobs(true, false))).definitions.jobs.map(({ handler }) => handler),
    ).to.deep.equal(["B"]);
    expect(
      (await loadFiles(createDuplicateJobs(false, true))).definitions.jobs.map(({ handler }) => handler),
    ).to.deep.equal(["A"]);
    expectDiagnostic(await captureConfigError(createDuplicateJobs(false, false)), "jobs.xml:2:1", [
      '"a"',
      "jobs.xml:1:",
    ]);
  });

  describe("job classes", () => {
    it("are handler names, so a program can register a handler for each", async () => {
      const clock = new ManualClock("2030-01-31T16:00Z");
      const accounts = [];
      const handlers = {
        "com.example.bakery.ReorderJob": ({ trigger, data }) => accounts.push(`${trigger.name} ${data.account}`),
      };
      const scheduler = await Scheduler.open({ store: new RamStore(), clock, handlers, timeZone: "UTC" });
      await scheduler.apply((await loadFixture("directives.xml")).definitions);
      await scheduler.start();
      await clock.advanceTo("2030-02-15T13:00Z");
      await scheduler.close();
      expect(accounts).to.deep.equal([...Array(3).fill("warm-up 00420"), "month-end 00999", "monthly 00420"]);
    });

    it("are mapped in a separate classes file", async () => {
      const classes = writeFiles({
        "classes.yaml": "Example.Harbour.Jobs.TideTableJob: { command: ./tides.sh, overlap: wait }",
      });
      const config = await loadConfig(getFixturePath("dotnet-bom.xml"), { classes });
      const options = { command: "./tides.sh", cwd: dirname(classes) };
      expect(config.definitions.jobs[0]).to.deep.include({ handler: "command", options, overlap: "wait" });
      expect(config).to.deep.include({ unmappedClasses: [], files: [getFixturePath("dotnet-bom.xml"), classes] });
    });

    it("are mapped in a YAML config, which also supplies calendars and the time zone", async () => {
      const createYaml = (classes: string) => `timeZone: Asia/Tokyo
calendars: { rest: { type: weekly, exclude: [WED] } }
quartz:
  files: [jobs.xml]
  classes:
    ${classes}`;
      const files = createCronFile("<calendar-name>rest</calendar-name>", "0 0 9 * * ?");
      const config = await loadFiles({
        "citrine.yaml": createYaml("A: { module: a.mjs }\n    Gone: { handler: h }"),
        ...files,
      });
      expect(config.definitions.jobs[0].options).to.deep.equal({ path: join(dirname(config.file), "a.mjs") });
      expect(listFireTimes(config, "t", 1, "2030-01-01T12:00Z")).to.deep.equal(["2030-01-03 00:00"]);
      expectDiagnostics(getWarnings(config), [["citrine.yaml:7:5", "Gone"]]);
      const invalidFiles = { "citrine.yaml": createYaml("A:\n      handler: h\n      overlap: never"), ...files };
      expectDiagnostic(await captureConfigError(invalidFiles), "citrine.yaml:8:7", ["overlap", "never"]);
    });
  });

  const INVALID_FILES: [title: string, files: Record<string, string>, line: number, ...values: string[]][] = [
    ["a misspelt time zone", createCronFile("<time-zone>Europe/Berln</time-zone>"), 3, "Europe/Berln"],
    ["a misspelt element", createCronFile("<timezone>UTC</timezone>"), 3, "<timezone>", '"time-zone"'],
    ["a duplicate element", createCronFile("<name>u</name>"), 3, "<name>", "<cron>"],
    ["an invalid cron expression", createCronFile("", "0 99 * * * ?"), 2, "99", "59"],
    ["five cron fields", createCronFile("", "0 0/5 * * ?"), 2, '"0 0/5 * * ?"', "5 fields"],
    ["a placeholder", createCronFile("", "${nightly.cron}"), 2, "${nightly.cron}", "Placeholder"],
    [
      "an unknown misfire instruction",
      createCronFile("<misfire-instruction>DoNothin</misfire-instruction>"),
      3,
      '"DoNothing"',
    ],
    ["an invalid start time", createCronFile("<start-time>01/02/2030</start-time>"), 3, "01/02/2030"],
    ["an invalid integer", createCronFile("<priority>high</priority>"), 3, "<priority>", '"high"'],
    ["an undeclared calendar", createCronFile("<calendar-name>h</calendar-name>"), 3, 'calendar "h"'],
    ["a job in another group", createCronFile("<job-group>g</job-group>"), 2, 'group "DEFAULT"'],
    [
      "a non-durable job with no trigger",
      createJobsFile("<job><name>b</name><job-class>B</job-class></job>"),
      2,
      '"b"',
      "<durability>",
    ],
    ["an unescaped ampersand", createCronFile("<description>salt & pepper</description>"), 3, "&amp;"],
    ["an unclosed element", createJobsFile("<job>"), 3, "</job>", "jobs.xml:2:1"],
    ["an entity declaration", { "jobs.xml": '<!DOCTYPE a [\n<!ENTITY b SYSTEM "b.txt">]><a>&b;</a>' }, 2, "<!ENTITY>"],
    ["deep nesting", createJobsFile("<job>".repeat(100_000)), 2, "depth", "100"],
    ["another root element", { "jobs.xml": "<beans/>" }, 1, "<beans>", "<job-scheduling-data>"],
  ];
  for (const [title, files, line, ...values] of INVALID_FILES) {
    it(`rejects ${title}`, async () => {
      expectDiagnostic(await captureConfigError(files), `jobs.xml:${line}`, values);
    });
  }

  it("rejects a file that is truncated at any offset", async () => {
    const content = readFileSync(getFixturePath("everyday.xml"));
    for (let length = 0; length < content.length; length += 7) {
      expect(await captureConfigError({ "jobs.xml": content.subarray(0, length) })).to.match(/^jobs\.xml:\d+:/);
    }
  });
});
