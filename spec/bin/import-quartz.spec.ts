import { existsSync } from "node:fs";
import { expect } from "chai";
import { readCalendar } from "../../lib/config/quartz/database/calendars.ts";
import { readJobData } from "../../lib/config/quartz/database/job-data.ts";
import { Warnings } from "../../lib/config/warnings.ts";
import { Scheduler } from "../../lib/index.ts";
import { toKey } from "../../lib/model/keys.ts";
import { computeNextFireTime } from "../../lib/time/schedule/occurrences.ts";
import { FileStore } from "../../stores/index.ts";
import { stopCommands } from "../support/command.ts";
import { getSharedPostgres, runSql } from "../support/postgres.ts";
import { QUARTZ_JVM_ZONE, quartz, writeQuartzTables } from "../support/quartz/quartz.ts";
import { describeWithProgram } from "../support/servers.ts";
import { createProject } from "./project.ts";

describeWithProgram(quartz, "citrine import --quartz-db", () => {
  let adminUrl: string;
  /** Has only the SELECT privilege. */
  let url: string;
  let quartzTimes: Record<string, number[]>;
  const getArguments = (...args: string[]) => ["import", "--quartz-db", url, "--time-zone", QUARTZ_JVM_ZONE, ...args];

  before(async () => {
    adminUrl = await (await getSharedPostgres()).createDatabase();
    quartzTimes = await writeQuartzTables(adminUrl);
    await runSql(adminUrl, "create role quartz_reader login in role pg_read_all_data");
    url = adminUrl.replace("postgres@", "quartz_reader@");
  });
  afterEach(stopCommands);

  /** Returns the records of a state directory, by table and name. */
  async function readRecords(directory: string) {
    await using scheduler = await Scheduler.open({ store: new FileStore(directory, { readOnly: true }) });
    return await scheduler.runQuery((view) => {
      const readTable = (table) =>
        Object.fromEntries(view.getAll(table).map((record) => [toKey(record.id).name, record]));
      return { jobs: readTable("jobs"), triggers: readTable("triggers"), calendars: readTable("calendars") };
    });
  }

  describe("of a clustered scheduler", () => {
    let project: ReturnType<typeof createProject>;
    let output: { stdout: string; stderr: string };
    let records: Awaited<ReturnType<typeof readRecords>>;

    before(async () => {
      // As after `> citrine.yaml`.
      project = createProject("");
      await runSql(adminUrl, "update qrtz_scheduler_state set last_checkin_time = $1", [Date.now()]);
      output = await project.runOk(...getArguments());
      project.writeFile("citrine.yaml", output.stdout);
      records = await readRecords(project.resolvePath("state"));
    });

    it("continues each trigger with the same ten fire times as Quartz", () => {
      const listFireTimes = (trigger) => {
        const { schedule, calendar } = trigger.definition;
        const times = [];
        for (let time = trigger.nextFireTime; time !== undefined && times.length < 10;) {
          times.push(time);
          time = computeNextFireTime(schedule, trigger, time, records.calendars[calendar]?.calendar);
        }
        return times;
      };
      const times = Object.entries(records.triggers).map(([name, trigger]) => [name, listFireTimes(trigger)]);
      expect(times).to.have.length(21);
      expect(Object.fromEntries(times)).to.deep.equal(quartzTimes);
      expect(output.stderr).not.to.contain("--time-zone");
    });

    it("keeps progress, priorities, misfire instructions and pauses", async () => {
      const { started, dailyStarted, cron, cronLast, once, simple } = records.triggers;
      expect(started).to.include({ timesFired: 1, priority: 9, previousFireTime: started.nextFireTime - 3_600_000 });
      expect(JSON.parse(started.definition.data)).to.deep.equal({ page: 2 });
      expect(dailyStarted.timesFired).to.equal(1);
      expect(
        [started, cron, cronLast, once, simple].map(({ definition }) => definition.schedule.misfire),
      ).to.deep.equal(["smart", "do-nothing", "ignore", "fire-now", "next-with-existing-count"]);
      const states = Object.entries(await project.getTriggerStates());
      expect(states.filter(([, state]) => state === "paused").map(([name]) => name)).to.have.members([
        "paused",
        "inPausedGroup",
      ]);
      expect(records.triggers.inPausedGroup.paused).to.equal(undefined);
    });

    it("keeps jobs with their flags and serialized data", () => {
      const { report, sync } = records.jobs;
      expect(sync.definition).to.deep.include({
        handler: "QuartzTables$Sync",
        durable: false,
        policy: { overlap: "wait" },
      });
      expect(report.definition).to.deep.include({ description: "Sales: daily", policy: { recover: false } });
      expect(JSON.parse(report.definition.data)).to.deep.equal({
        text: "naïve \0 日本 😀",
        sameText: "naïve \0 日本 😀",
        longText: "x".repeat(70_000),
        int: -7,
        long: 2 ** 40,
        hugeLong: "9223372036854775807",
        float: 0.1,
        double: 2.5,
        flag: true,
        char: "c",
        decimal: -19.99,
        bigInteger: "100000000000000000000",
        nothing: null,
      });
      expect(output.stderr).to.contain('"hugeLong"');
      expect(records.calendars.holiday.calendar.description).to.equal("Days off");
    });

    it("warns of a node only while it checks in, and stores nothing in a dry run", async () => {
      expect(output.stderr).to.match(/"node-1".*checking in/);
      await runSql(adminUrl, "update qrtz_scheduler_state set last_checkin_time = last_checkin_time - 600000");
      const dryProject = createProject();
      const { stdout, stderr } = await dryProject.runOk(...getArguments("--dry-run"));
      expect(stderr).not.to.contain("node-1");
      expect(stdout).to.contain("QuartzTables$Report");
      expect(existsSync(dryProject.resolvePath("state"))).to.equal(false);
    });

    it("refuses a second import", async () => {
      const { code, stderr } = await project.runCommand(...getArguments());
      expect(code).to.equal(1);
      expect(stderr).to.match(/"(report|sync)"/);
    });

    it("prints a config under which a job runs once its class is mapped", async () => {
      const service = await project.startService();
      await service.logged(/QuartzTables\$Sync.*blocked/);
      const mapping = "command: echo $CITRINE_DATA\n      data: { region: eu }\n      timeout: 1m";
      project.writeFile("citrine.yaml", output.stdout.replace("handler: QuartzTables$Sync", mapping));
      await project.runOk("reload");
      const { stdout } = await project.runOk("fire", "started", "--group", "crm", "--wait");
      expect(JSON.parse(stdout)).to.deep.equal({ region: "eu", tenant: "a", page: 2 });
      await service.stop();
      const { jobs, triggers } = await readRecords(project.resolvePath("state"));
      expect(jobs.sync.definition).to.deep.equal({
        ...records.jobs.sync.definition,
        policy: { overlap: "wait", timeout: 60_000 },
      });
      expect(triggers.cron.nextFireTime).to.equal(quartzTimes.cron[0]);
    });
  });

  it("reads job data that is stored as properties, under another prefix and schema", async () => {
    const project = createProject();
    await project.runOk(...getArguments("--table-prefix", "jobs.PROPS_"));
    const { jobs, triggers } = await readRecords(project.resolvePath("state"));
    expect(JSON.parse(jobs.report.definition.data)).to.deep.equal({ "a key=": " naïve\n日本 #1 \\", n: "7" });
    expect(JSON.parse(triggers.cron.definition.data)).to.deep.equal({ empty: "" });
  });

  it("imports into PostgreSQL", async () => {
    const project = createProject();
    const state = await (await getSharedPostgres()).createDatabase();
    await project.runOk(...getArguments("--state", state));
    expect(await project.getTriggerStates("--state", state)).to.have.keys(Object.keys(quartzTimes));
  });

  it("lists everything that it cannot read, and imports nothing", async () => {
    const project = createProject();
    const { code, stdout, stderr } = await project.runCommand(...getArguments("--table-prefix", "BAD_"));
    expect({ code, stdout }).to.deep.equal({ code: 2, stdout: "" });
    expect(stderr)
      .to.match(/"objectData".*"recipients" \(java.util.ArrayList\)/)
      .and.contain('"unit"')
      .and.contain('"since"');
    expect(stderr)
      .to.match(/"customCalendar".*CustomCalendar/)
      .and.contain('"customTrigger"');
    expect(stderr).not.to.match(/hunter2|"readable"/);
    expect(existsSync(project.resolvePath("state"))).to.equal(false);
  });

  it("names the option that corrects a wrong zone, prefix or scheduler", async () => {
    const project = createProject();
    for (const [args, expectedCode, pattern] of [
      [["--time-zone", "Asia/Tokyo"], 2, /"holiday".*--time-zone/],
      [["--table-prefix", "PROPS_"], 3, /--table-prefix.*jobs\.props_/],
      [["--table-prefix", "a b"], 2, /--table-prefix.*"a b"/],
      [["--scheduler-name", "other"], 2, /--scheduler-name.*"QRTZ_scheduler"/],
      [["state.xml"], 2, /--quartz-db/],
    ] as const) {
      const { code, stderr } = await project.runCommand(...getArguments(...args));
      expect(code, stderr).to.equal(expectedCode);
      expect(stderr).to.match(pattern);
    }
  });

  it("reads or rejects, and never crashes on, a serialized value with any one byte changed or cut", async () => {
    const context = { origin: () => "row", warnings: new Warnings(), resolveTimeZone: () => QUARTZ_JVM_ZONE };
    const samples = [
      [
        readCalendar,
        "select calendar as bytes from qrtz_calendars where calendar_name in ('holiday', 'annual', 'daily')",
      ],
      [readJobData, "select job_data as bytes from bad_job_details union select job_data from qrtz_triggers"],
    ] as const;
    let rejectionCount = 0;
    for (const [read, sql] of samples) {
      for (const { bytes } of await runSql(adminUrl, sql)) {
        // The rest of a longer value is a zone's table of transitions.
        for (let offset = 0; offset < Math.min(bytes?.length ?? 0, 900); offset++) {
          for (const variant of [
            bytes.subarray(0, offset),
            Buffer.from(bytes).fill(bytes[offset] ^ 0x41, offset, offset + 1),
          ]) {
            try {
              read(variant, context);
            } catch (error) {
              expect(error.code, error.stack).to.equal("INVALID_DATA");
              rejectionCount += 1;
            }
          }
        }
      }
    }
    expect(rejectionCount).to.be.above(1000);
  });
});
