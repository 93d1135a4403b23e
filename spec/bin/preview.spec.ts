import { once } from "node:events";
import { existsSync } from "node:fs";
import { expect } from "chai";
import { fireTimes } from "../../lib/index.ts";
import { stopCommands } from "../support/command.ts";
import { createProject, DISTANT_TRIGGERS, getFixturePath } from "./project.ts";

const formatFires = ({ lines }) => lines.map(({ name, at }) => `${at.slice(5, 16)} ${name}`);

describe("the preview commands", () => {
  afterEach(stopCommands);

  it("next describes an expression and annotates a daylight saving transition", async () => {
    const project = createProject();
    const [spring, unix, ambiguous] = await Promise.all([
      project.runOk("next", "0 30 3 * * ?", "--time-zone", "Europe/Athens", "--from", "2027-03-27", "--count", "2"),
      project.runOk("next", "30 7 * * 4", "--from", "2030-01-01", "-n", "1", "--json"),
      project.runCommand("next", "0 30 7 * * 4"),
    ]);
    expect(spring.stdout).to.contain("At 03:30 (Europe/Athens)").and.contain("Sat 2027-03-27 03:30:00 +02:00");
    expect(spring.stdout).to.match(/Sun 2027-03-28 04:00:00 \+03:00.*clocks go forward/);
    expect(unix.lines.map(({ at }) => at)).to.deep.equal(["2030-01-03T07:30:00.000Z"]);
    expect(ambiguous.code).to.equal(2);
    expect(ambiguous.stderr).to.contain("Wednesday").and.contain("Thursday");
  });

  it("simulate merges every trigger's fires, as if it had always been running", async () => {
    const project = createProject(`
      calendars: { closed: { type: annual, exclude: ["01-02"] } }
      jobs:
        daily: { command: touch ran, triggers: [{ cron: "0 6 * * *", calendar: closed }] }
        old: { command: touch ran, triggers: [{ every: 36h, repeat: 3, startAt: "2029-12-29T00:00Z" }] }
        past: { command: touch ran, triggers: [{ at: "2029-01-01T00:00Z" }] }
      pools: { p: [one] }
      launches:
        l: { application: x, pool: p, agents: [{ agentId: A }], triggers: [{ cron: "0 12 3 * *" }] }`);
    const [range, counted, table, backwards] = await Promise.all([
      project.runOk("simulate", "--from", "2030-01-01", "--to", "2030-01-04T06:00", "--json"),
      project.runOk("simulate", "--from", "2030-01-02", "--count", "1", "--json"),
      project.runOk("simulate", "--from", "2030-01-01", "--to", "2030-01-01"),
      project.runCommand("simulate", "--from", "2030-01-02", "--to", "2030-01-01"),
    ]);
    expect(formatFires(range)).to.deep.equal([
      "01-01T00:00 old",
      "01-01T06:00 daily",
      "01-02T12:00 old",
      "01-03T06:00 daily",
      "01-03T12:00 l",
      "01-04T06:00 daily",
    ]);
    expect(formatFires(counted)).to.deep.equal(["01-02T12:00 old", "01-03T06:00 daily", "01-03T12:00 l"]);
    expect(table.stdout).to.contain("Tue 2030-01-01 00:00:00 UTC  old");
    expect(backwards.code).to.equal(2);
    expect(["ran", "state"].filter((name) => existsSync(project.resolvePath(name)))).to.deep.equal([]);
  });

  it("next reads recurrence rules, delays and the forms of other schedulers", async () => {
    const project = createProject();
    const listTimes = async (...args) =>
      (await project.runOk("next", ...args, "--from", "2030-01-01T00:00Z", "-n", "2", "--json")).lines.map(({ at }) =>
        at.slice(5, 16),
      );
    const results = await Promise.all([
      listTimes("FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17"),
      listTimes("fixedDelay: 5m"),
      listTimes("rate(2 hours)"),
      listTimes("CRON_TZ=Asia/Tokyo 0 12 * * *"),
      listTimes("H H * * *", "--key", "report"),
    ]);
    expect(results).to.deep.equal([
      ["01-25T17:00", "02-22T17:00"],
      ["01-01T00:00", "01-01T00:05"],
      ["01-01T00:00", "01-01T02:00"],
      ["01-01T03:00", "01-02T03:00"],
      fireTimes({ cron: "H H * * *", timeZone: "UTC" }, { count: 2, after: "2030-01-01", key: "report" }).map((time) =>
        time.toISOString().slice(5, 16),
      ),
    ]);
  });

  it("simulate shows what a calendar drops and moves", async () => {
    const project = createProject(`
      calendars: { closed: { type: holiday, exclude: [2030-05-31] } }
      jobs:
        dropped: { command: x, triggers: [{ cron: "0 17 LW * *", calendar: closed }] }
        moved: { command: x, triggers: [{ rrule: "FREQ=MONTHLY;BYMONTHDAY=-1;BYHOUR=17", calendar: closed, ifExcluded: previous }] }
        delayed: { command: x, triggers: [{ fixedDelay: 30d, calendar: closed }] }`);
    const range = ["simulate", "--from", "2030-05-01", "--to", "2030-06-02"];
    const [table, json] = await Promise.all([project.runOk(...range), project.runOk(...range, "--json")]);
    expect(table.stdout).to.match(/2030-05-30 17:00:00 UTC +moved +moved from Fri 2030-05-31/);
    expect(table.stdout).to.match(/DROPPED.*\nFri 2030-05-31 17:00:00 UTC +dropped /);
    expect(formatFires(json)).to.deep.equal(["05-01T00:00 delayed", "05-30T17:00 moved", "06-01T00:00 delayed"]);
    expect(json.lines[1].movedFrom).to.deep.equal(["2030-05-31T17:00:00.000Z"]);
    expect(json.stderr).to.match(/dropped: Fri 2030-05-31 17:00/);
  });

  it("simulate exits with 0 when its output pipe closes", async () => {
    const project = createProject('jobs: { a: { command: x, triggers: [{ cron: "* * * * * ?" }] } }');
    const endless = project.startCommand("simulate", "--to", "9000-01-01");
    await once(endless.child.stdout, "data");
    endless.child.stdout.destroy();
    expect(await endless.exited).to.equal(0);
    expect(endless.stderr).to.equal("");
  });

  it("plan reports a new trigger that has no future fire time", async () => {
    const project = createProject("jobs: { old: { command: x, triggers: [{ at: 2020-01-01T10:00:00Z }] } }");
    expect((await project.runOk("plan")).stdout).to.match(/add +trigger +old +no future fire time/);
  });

  it("plan shows what a config or a Quartz file would change, and changes nothing", async () => {
    const project = createProject(
      `jobs: { a: { command: x, ${DISTANT_TRIGGERS} }, b: { command: x, ${DISTANT_TRIGGERS} } }`,
    );
    await project.startService();
    project.writeFile("new.yaml", 'jobs: { a: { command: x, triggers: [{ cron: "0 0 3 1 1 ? 2095" }] } }');
    const [same, changed, quartz] = await Promise.all([
      project.runOk("plan"),
      project.runOk("plan", "--config", "new.yaml", "--json"),
      project.runOk("plan", "--config", getFixturePath("quartz-files/directives.xml"), "--state", "state"),
    ]);
    expect(same.stdout).to.equal("Nothing to change, and 4 unchanged.\n");
    expect(changed.lines.map(({ action, kind, name }) => `${action} ${kind} ${name}`)).to.have.members([
      "change trigger a",
      "remove trigger b",
      "remove job b",
    ]);
    expect(changed.lines.find(({ action }) => action === "change").after).to.equal("2095-01-01T03:00:00.000Z");
    expect(quartz.stdout)
      .to.match(/remove +job +a\b/)
      .and.match(/add +trigger +bakery\/month-end/);
    expect(await project.getTriggerStates()).to.deep.equal({ a: "waiting", b: "waiting" });
  });
});
