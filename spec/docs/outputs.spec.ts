// Compares the outputs that the docs show outside their js blocks with the real ones.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { convertCrontabToYaml } from "../../lib/config/crontab/to-yaml.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { FileStore, RamStore } from "../../stores/index.ts";
import { createAdminClient } from "../admin/fixture.ts";
import { createProject } from "../bin/project.ts";
import { stopCommands } from "../support/command.ts";
import { createTempDirectory } from "../support/temp.ts";
import { findCodeBlocks, toPattern } from "./support.ts";

function findBlock(page: string, language: string, substring: string) {
  return findCodeBlocks(page, language).find(({ code }) => code.includes(substring)).code;
}

/** Removes what depends on the current time, and with it the widths of columns. */
const removeTimes = (text: string) =>
  text
    .replace(/(\d{4}-\d\d-\d\d )?\d\d:\d\d(:\d\d)? \([^)]*\)/g, "TIME")
    .replace(/\b(in \d+[a-z]|\d+[a-z] ago)\b/g, "RELATIVE")
    .replace(/ +/g, " ");

async function createStateFile(now: string, duration: string, declare) {
  const directory = createTempDirectory();
  const clock = new ManualClock(now);
  const handlers = { command() {}, report() {} };
  const scheduler = await Scheduler.open({ store: new FileStore(directory), clock, handlers, timeZone: "UTC" });
  await declare(scheduler);
  await scheduler.start();
  await clock.advance(duration);
  await scheduler.close();
  return readFileSync(join(directory, "state.xml"), "utf8");
}

describe("the outputs in the docs", () => {
  afterEach(stopCommands);

  it("of citrine list and status", async () => {
    const project = createProject(`jobs:
      backup: { command: "false", triggers: [{ cron: "30 2 * * MON-FRI" }] }
      hello: { command: "true", triggers: [{ every: 10m }] }
      slow: { command: sleep 60, triggers: [{ every: 2h }] }
      mail: { command: "true" }\n`);
    await (await project.startService()).logged(/^hello succeeded/);
    await project.runOk("enqueue", "mail", "--wait");
    const { stdout: list } = await project.runOk("list");
    expect(removeTimes(list)).to.equal(removeTimes(findBlock("docs/command.md", "text", "SCHEDULE")));

    await Promise.all([1, 2].map(() => project.runCommand("fire", "backup", "--wait")));
    const { stdout: status } = await project.runOk("status");
    const documented = findBlock("docs/command.md", "text", "is healthy");
    expect(status.replace(project.resolvePath("state"), "/var/lib/citrine")).to.equal(documented);
  });

  it("of citrine next", async () => {
    const [, command, output] = /^\$ citrine (.*?)\n(.*)/s.exec(findBlock("docs/command.md", "text", "$ citrine next"));
    const args = command.match(/"[^"]*"|\S+/g).map((argument) => argument.replaceAll('"', ""));
    expect(removeTimes((await createProject().runOk(...args)).stdout)).to.equal(removeTimes(output));
  });

  it("of an invalid config", async () => {
    const { stderr } = await createProject("\n\n\n\njobs:\n  backup:\n    trigers: []\n    command: x\n").runCommand(
      "plan",
    );
    expect(stderr).to.include(findBlock("docs/config.md", "text", "Unknown key"));
  });

  it("of a converted crontab", async () => {
    const { yaml } = await convertCrontabToYaml(findBlock("docs/from-cron.md", "text", "backup.sh"), {});
    expect(yaml).to.include(findBlock("docs/from-cron.md", "yaml", "backup.sh"));
  });

  it("of the state file in the README", async () => {
    const triggers = [
      { name: "hello", job: "hello", every: "5s" },
      { name: "three-times", job: "three-times", every: "4s", repeat: 2 },
    ];
    const jobs = triggers.map(({ name }) => ({ name, handler: "command" }));
    const xml = await createStateFile("2027-01-04T20:43:42.623Z", "10s", (scheduler) =>
      scheduler.apply({ jobs, triggers }),
    );
    expect(xml.replace(/^ {2}/gm, "")).to.include(findBlock("README.md", "xml", "<activeTriggers>"));
  });

  it("of the state file's format", async () => {
    const xml = await createStateFile("2030-01-01T00:00:00Z", "3h", async (scheduler) => {
      await scheduler.addJob({ name: "report", handler: "report", overlap: "skip", timeout: "90s" });
      await scheduler.schedule({ name: "nightly", job: "report", cron: "0 0 2 * * ?", data: { to: "ops" } });
    });
    expect(xml).to.match(toPattern(findBlock("docs/file-store.md", "xml", "<state ")));
  });

  it("of the HTTP API", async () => {
    const clock = new ManualClock("2027-03-01T02:30:00.012Z");
    const handlers = { job: (fire) => fire.log("done") };
    await using scheduler = await Scheduler.open({ store: new RamStore(), clock, handlers });
    await scheduler.addJob({ name: "job", handler: "job" });
    await scheduler.start();
    const id = await scheduler.enqueue("job");
    await scheduler.waitForResult(id);
    const { send } = createAdminClient({ scheduler });
    const fetchJson = async (path, init?) => (await send(path, init)).json();
    const findJson = (page, substring) => JSON.parse(findBlock(page, "json", substring));

    expect(await fetchJson(`/api/logs/read?id=${id}`)).to.deep.equal(findJson("docs/api.md", '"chunks"'));
    expect(await fetchJson("/api/triggers?limit=5001")).to.deep.equal(findJson("docs/api.md", '"error"'));
    const health = scheduler.store.getHealth();
    scheduler.store.getHealth = () => ({ ...health, problem: "The disk is full." });
    const anonymous = { headers: { authorization: undefined } };
    expect(await fetchJson("/health", anonymous)).to.deep.equal(findJson("docs/dashboard.md", '"failing"'));
  });
});
