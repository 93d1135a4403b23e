import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { expect } from "chai";
import { VERSION } from "../../lib/common/version.ts";
import { stopCommands } from "../support/command.ts";
import { waitForPid } from "../support/processes.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createProject, DISTANT_TRIGGERS } from "./project.ts";

const CONFIG = `jobs:
  backup: { command: "printf 'disk \\\\033[2Jfull\\\\n' >&2; exit 7", ${DISTANT_TRIGGERS} }
  報告: { group: ops, command: "true", ${DISTANT_TRIGGERS} }
  long: { command: "echo $$ > pid; exec sleep 600", ${DISTANT_TRIGGERS} }
  chore: { command: echo done }
`;

describe("the inspect and control commands", () => {
  afterEach(stopCommands);

  it("work on a running scheduler and on a stopped one, and their changes survive a restart", async () => {
    const project = createProject(CONFIG);
    const first = await project.startService();
    await Promise.all([project.runOk("pause", "backup"), project.runOk("remove", "報告", "--group", "ops")]);
    const live = await project.runOk("list", "--json");
    await first.stop("SIGKILL");
    expect((await project.runOk("list", "--json", "--state", "state")).lines).to.deep.equal(live.lines);

    const [fired] = await Promise.all([project.runOk("fire", "chore"), project.runOk("pause", "long")]);
    expect(fired.stdout).to.contain("No scheduler is running");
    const second = await project.startService();
    await second.logged(/^chore succeeded/);
    expect(await project.getTriggerStates()).to.deep.equal({ backup: "paused", long: "paused", 報告: "removed" });

    const [restored] = await Promise.all([
      project.runOk("restore", "報告", "--group", "ops", "--json"),
      project.runOk("resume", "backup"),
    ]);
    expect(restored.lines[0]).to.include({ name: "報告", nextFireTime: "2090-01-01T02:00:00.000Z" });
    await second.stop();
    const [table, why] = await Promise.all([project.runOk("list"), project.runOk("why", "backup")]);
    const [lastRun] = /[\d-]* ?\d\d:[\d:]+ \((now|\w+ ago)\)/.exec(table.stdout).map((text) => text.trim());
    const padLast = (text: string) => text.padEnd(lastRun.length);
    expect(table.stdout.replace(/\d\dy/g, "NNy").replace(/, .*/g, "").split("\n")).to.deep.equal([
      `NAME      STATE    ${padLast("LAST")}  NEXT                       SCHEDULE`,
      `backup    waiting  ${padLast("-")}  2090-01-01 02:00 (in NNy)  At 02:00`,
      `long      paused   ${padLast("-")}  -                          At 02:00`,
      `ops/報告  waiting  ${padLast("-")}  2090-01-01 02:00 (in NNy)  At 02:00`,
      `chore     idle     ${lastRun}  -                          No trigger: it runs when it is fired or enqueued`,
      "",
    ]);
    expect(why.stdout).to.contain("the scheduler is not running");
  });

  it("show what ran and why it failed, with no raw control character", async () => {
    const project = createProject(CONFIG);
    const service = await project.startService();
    await Promise.all(["backup", "long", "chore"].map((name) => project.runOk("fire", name)));
    await waitForPid(project.resolvePath("pid"));
    await project.runOk("interrupt", "long");
    await Promise.all(
      [/^backup failed/, /^long was interrupted/, /^chore succeeded/].map((line) => service.logged(line)),
    );
    const [output, failed, why, job] = await Promise.all([
      project.runOk("history", "backup", "--output"),
      project.runOk("history", "--failed", "--since", "1h", "--json"),
      project.runOk("why", "backup"),
      project.runOk("why", "chore"),
    ]);
    expect(output.stdout)
      .to.match(/backup +failed .*code 7/)
      .and.contain("stderr | disk \\u001b[2Jfull");
    expect(failed.lines.map(({ outcome }) => outcome)).to.have.members(["failed", "interrupted"]);
    const errorLines = service.lines.filter(({ level }) => level === "error");
    expect(errorLines.map(({ outcome }) => outcome)).to.have.members(["failed", "interrupted"]);
    expect(why.stdout).to.contain("exited with code 7").and.contain("It runs next at Sun 2090-01-01 02:00:00 UTC");
    expect(job.stdout).to.contain('"succeeded"').and.contain("no active trigger");
    expect(output.stdout + why.stdout + service.stdout).not.to.contain("\x1b");
  });

  it("accept group/name, unless a trigger has exactly that name", async () => {
    const project = createProject(`jobs:
  a: { group: ops, command: x, ${DISTANT_TRIGGERS} }
  b: { group: ops, command: x, ${DISTANT_TRIGGERS} }
  ops/b: { command: x, ${DISTANT_TRIGGERS} }`);
    await project.startService();
    await Promise.all([project.runOk("pause", "ops/a"), project.runOk("pause", "ops/b")]);
    expect(await project.getTriggerStates()).to.deep.equal({ a: "paused", b: "waiting", "ops/b": "paused" });
  });

  it("list ASAP launches, running or stopped, and name the zone of the times where a trigger has another", async () => {
    const project = createProject(`timeZone: Asia/Tokyo
jobs: { a: { command: x, ${DISTANT_TRIGGERS} } }
pools: { p: [one] }
hosts: { one: { application: x, agents: agents.mjs } }
launches: { Poll: { application: x, pool: p, asap: true, agents: [{ agentId: A }] } }`);
    project.writeFile(
      "agents.mjs",
      "export default { A: ({ signal }) => new Promise((end) => (signal.onabort = end)) };",
    );
    const service = await project.startService();
    await service.logged(/^Started with 1 active trigger$/);
    await waitUntil("the launch to be listed as running", async () =>
      /Poll +running .*ASAP\. It is running on "one"/.test((await project.runOk("list")).stdout),
    );
    await service.stop();
    const [stoppedList, why] = await Promise.all([project.runOk("list"), project.runOk("why", "Poll")]);
    expect(stoppedList.stdout).to.match(/Poll +unknown /);
    expect(why.stdout).to.contain("No scheduler is running");
    await project.runOk("pause", "Poll");
    const [all, some] = await Promise.all([project.runOk("list"), project.runOk("list", "--group", "ops")]);
    expect(all.stdout)
      .to.contain("NEXT (UTC)")
      .and.match(/Poll +paused .*ASAP\. It is paused/);
    expect(some.stdout).to.equal("");
  });

  it("follow history across a restart, each entry once", async () => {
    const project = createProject("jobs: { boot: { command: echo up, runAtStart: true } }");
    const first = await project.startService();
    const follower = project.startCommand("history", "--follow", "--json");
    await waitUntil("the first entry", () => follower.lines.length === 1);
    await first.stop();
    await project.startService();
    await project.runOk("fire", "boot");
    await waitUntil("later entries", () => follower.lines.length >= 3);
    expect(new Set(follower.lines.map(({ fireId }) => fireId)).size).to.equal(follower.lines.length);
  });

  it("read the directory, and change nothing, if the scheduler runs another release", async () => {
    const project = createProject(CONFIG);
    await (await project.startService()).stop();
    await using server = createServer((_, response) =>
      response.writeHead(404).end(JSON.stringify({ error: { code: "NOT_FOUND", message: "Unknown route." } })),
    );
    await once(server.listen(project.resolvePath("state/control.sock")), "listening");
    const pause = await project.runCommand("pause", "backup");
    expect(pause.code).to.equal(1);
    expect(pause.stderr).to.contain("control.sock").and.contain(VERSION);
    expect(await project.getTriggerStates()).to.include({ backup: "waiting" });
  });

  it("reject a mistyped directory, name or option, each with its exit code", async () => {
    const project = createProject(CONFIG);
    await project.startService();
    const [list, pause, name, option, typo, since] = await Promise.all([
      project.runCommand("list", "--state", "stat"),
      project.runCommand("pause", "backup", "--state", "stat"),
      project.runCommand("pause", "報告"),
      project.runCommand("history", "--limit", "many"),
      project.runCommand("why", "bakcup"),
      project.runCommand("history", "--since", "yesterday"),
    ]);
    expect([list, pause, name, option, since].map(({ code }) => code)).to.deep.equal([3, 3, 3, 2, 2]);
    expect(since.stderr).to.contain("--since").and.contain('"yesterday"');
    expect(list.stderr).to.contain(project.resolvePath("stat"));
    expect(existsSync(project.resolvePath("stat"))).to.equal(false);
    expect(typo.stderr).to.match(/"bakcup".* backup\b/);
    expect(name.stderr).to.contain("報告 --group ops");
  });
});
