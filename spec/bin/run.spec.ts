import { cpSync, existsSync, readdirSync, readFileSync, rmSync, statSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { expect } from "chai";
import { runCitrine, stopCommands } from "../support/command.ts";
import { isRunning, waitForPid } from "../support/processes.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createProject, DISTANT_TRIGGERS, getFixturePath } from "./project.ts";

const MINUTE_MS = 60_000;

describe("citrine run", () => {
  afterEach(stopCommands);

  it("runs the example of npm start", async () => {
    const project = createProject();
    for (const name of ["citrine.yaml", "examples/start"])
      cpSync(getFixturePath(`../../${name}`), project.resolvePath(name), { recursive: true });
    const service = await project.startService();
    await service.logged(/^hello succeeded.*Hello from hello/);
    await waitUntil("the host", () => service.stderr.includes("received the launch Greeting: hello, world!"));
    expect(await service.stop("SIGINT")).to.equal(0);
    expect(readFileSync(project.resolvePath("state/state.xml"), "utf8")).to.match(/name="Greeting".*timesFired="1"/);
  });

  it("starts from the config that init writes, which init never overwrites", async () => {
    const project = createProject();
    await project.runOk("init");
    const [secondInit, service] = await Promise.all([project.runCommand("init"), project.startService()]);
    expect(secondInit).to.include({ code: 1 });
    await service.logged(/Hello from Citrine/);
  });

  it("fires an hourly trigger at minute 60, though killed at minute 59", async () => {
    const project = createProject(
      "jobs: { hourly: { command: echo $CITRINE_SCHEDULED_AT >> fires, triggers: [{ every: 1h }] } }",
    );
    const startServiceAt = (time: number) => {
      const shift = `const now = Date.now, by = ${time} - now(); Date.now = () => now() + by;`;
      const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(shift)}` };
      return runCitrine([], { cwd: project.cwd, env });
    };
    const first = await project.startService();
    await first.logged(/^hourly succeeded/);
    await first.stop("SIGKILL");
    const start = Date.parse(project.readLines("fires")[0]);
    await (await startServiceAt(start + 59 * MINUTE_MS)).stop("SIGKILL");
    await (await startServiceAt(start + 60 * MINUTE_MS - 500)).logged(/^hourly succeeded/);
    expect(project.readLines("fires").map(Date.parse)).to.deep.equal([start, start + 60 * MINUTE_MS]);
  });

  it("fires a three-time trigger three times across restarts, and an at-start job at each", async () => {
    const project = createProject(`jobs:
      thrice: { command: echo $CITRINE_FIRE_ID >> fires, triggers: [{ every: 400ms, repeat: 2 }] }
      boot: { command: echo booted, runAtStart: true }`);
    const first = await project.startService();
    await first.logged(/^thrice succeeded/);
    await first.stop();
    const second = await project.startService();
    await waitUntil("three fires", () => project.readLines("fires").length >= 3);
    await second.stop();
    const third = await project.startService();
    await third.logged(/^boot succeeded/);
    await third.stop();
    expect(new Set(project.readLines("fires")).size).to.equal(3);
    expect(project.readLines("fires")).to.have.length(3);
    expect(await project.getTriggerStates()).to.deep.equal({ thrice: "finished" });
  });

  it("lets a run finish after SIGTERM, aborts the rest on a second one, and exits with 0", async () => {
    const project = createProject(`jobs:
      finishing: { command: "echo $$ > a; until [ -e go ]; do sleep 0.05; done", triggers: [{ every: 1h }] }
      endless: { command: "sleep 600 & echo $! > b; wait", triggers: [{ every: 1h }] }`);
    const service = await project.startService();
    const [, sleepPid] = await Promise.all([
      waitForPid(project.resolvePath("a")),
      waitForPid(project.resolvePath("b")),
    ]);
    service.child.kill("SIGTERM");
    await service.logged(/^Stopping/);
    project.writeFile("go", "");
    await service.logged(/^finishing succeeded/);
    expect(isRunning(sleepPid)).to.equal(true);
    // A signal within 500 ms of the first is ignored as a duplicate.
    await setTimeout(600);
    service.child.kill("SIGTERM");
    await service.logged(/^endless was interrupted/);
    expect(await service.exited).to.equal(0);
    expect(isRunning(sleepPid)).to.equal(false);
    expect(existsSync(project.resolvePath("state/control.sock"))).to.equal(false);
  });

  it("has one owner; a standby takes over from a killed one, with the current config", async () => {
    const job = 'command: "echo $CITRINE_FIRE_ID $CITRINE_ATTEMPT >> fires; echo $$ > pid; exec sleep 600"';
    const config = `jobs:\n  long: { ${job}, triggers: [{ every: 1h }] }\n`;
    const project = createProject(config);
    const owner = await project.startService();
    expect(statSync(project.resolvePath("state/control.sock")).mode & 0o777).to.equal(0o600);
    const [standby, stoppedStandby] = [
      project.startCommand("run", "--standby"),
      project.startCommand("run", "--standby"),
    ];
    const [competitor, orphanPid] = await Promise.all([
      project.runCommand("run"),
      waitForPid(project.resolvePath("pid")),
      standby.logged(/^Waiting/),
      stoppedStandby.logged(/^Waiting/),
    ]);
    expect(competitor.code).to.equal(4);
    expect(competitor.stderr).to.contain(String(owner.child.pid));
    expect(await stoppedStandby.stop()).to.equal(0);

    project.writeFile("citrine.yaml", `${config}  later: { command: "true", ${DISTANT_TRIGGERS} }\n`);
    await owner.stop("SIGKILL");
    await standby.logged(/^Started with 2 active/);
    await waitUntil("the killed scheduler's command to end", () => !isRunning(orphanPid));
    await waitUntil("the second attempt", () => project.readLines("fires").length === 2);
    const [id] = project.readLines("fires")[0].split(" ");
    expect(project.readLines("fires")).to.deep.equal([`${id} 1`, `${id} 2`]);
  });

  it("exits with 4 when another process takes its directory", async () => {
    const project = createProject('jobs: { tick: { command: "true", triggers: [{ every: 100ms }] } }');
    const service = await project.startService();
    service.child.kill("SIGSTOP");
    for (const lock of readdirSync(project.resolvePath("state")).filter((name) => name.includes("lock"))) {
      rmSync(project.resolvePath(`state/${lock}`), { recursive: true });
    }
    await project.startService();
    service.child.kill("SIGCONT");
    expect(await service.exited).to.equal(4);
    expect((await project.runOk("why", "tick")).stdout).not.to.contain("not running");
  });

  it("names the file, line and cause of a bad config, and creates no state directory", async () => {
    const project = createProject('jobs:\n  a:\n    command: "true"\n    triggers:\n      - cron: "61 * * * *"\n');
    project.writeFile("other.yaml", `jobs: { a: { module: misspelt.mjs, ${DISTANT_TRIGGERS} } }`);
    const [cron, module] = await Promise.all([
      project.runCommand("run"),
      project.runCommand("run", "--config", "other.yaml"),
    ]);
    expect([cron.code, module.code]).to.deep.equal([2, 2]);
    expect(cron.stderr).to.match(/citrine\.yaml:5:.*61/);
    expect(module.stderr).to.match(/other\.yaml.*"a".*misspelt\.mjs/);
    expect(existsSync(project.resolvePath("state"))).to.equal(false);
  });

  it("survives an unhandled rejection and a closed log pipe, and keeps secrets out of its state", async () => {
    const project = createProject(
      `jobs:
        rejecting: { module: rejecting.mjs, triggers: [{ every: 1h }] }
        leak: { command: 'echo "$KEY" | tee -a seen', env: { KEY: "\${SPEC_KEY}" }, triggers: [{ every: 50ms }] }`,
      { SPEC_KEY: "open-sesame" },
    );
    project.writeFile("rejecting.mjs", 'export default () => { Promise.reject(new Error("rejecting")); };');
    const service = await project.startService();
    await Promise.all([service.logged(/Unhandled rejection/), service.logged(/^leak succeeded/)]);
    service.child.stdout.destroy();
    const seen = project.readLines("seen").length;
    await waitUntil("more runs", () => project.readLines("seen").length > seen + 2);
    expect(await service.stop()).to.equal(0);
    expect(project.readLines("seen")[0]).to.equal("open-sesame");
    expect(service.stdout + service.stderr + readFileSync(project.resolvePath("state/state.xml"))).not.to.contain(
      "open-sesame",
    );
  });

  it("serves a read-only dashboard, whose token is in a private file and not in the log", async () => {
    const project = createProject(`jobs: { a: { command: "true", ${DISTANT_TRIGGERS} } }`, {
      CITRINE_TOKEN: undefined,
    });
    const service = await project.startService("--dashboard", "0", "--dashboard-read-only");
    const { url } = await service.logged(/dashboard/);
    const token = readFileSync(project.resolvePath("state/dashboard.token"), "utf8").trim();
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const responses = await Promise.all([
      fetch(`${url}api/triggers`),
      fetch(`${url}api/triggers`, { headers }),
      fetch(`${url}api/triggers/pause`, { method: "POST", headers, body: '{"name":"a"}' }),
    ]);
    expect(responses.map(({ status }) => status)).to.deep.equal([401, 200, 403]);
    expect(url).to.match(/^http:\/\/127\.0\.0\.1:/);
    expect(service.stdout + service.stderr).not.to.contain(token);
    await project.runOk("pause", "a");
  });
});
