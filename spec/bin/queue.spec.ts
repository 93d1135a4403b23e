import { expect } from "chai";
import { stopCommands } from "../support/command.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createProject, DISTANT_TRIGGERS } from "./project.ts";

const CONFIG = `jobs:
  echo: { command: "printenv CITRINE_DATA", ${DISTANT_TRIGGERS} }
  flaky: { command: "test -e fixed || { echo broken >&2; exit 7; }" }
  killed: { command: "kill -USR2 $$" }
`;

async function assertQueueCommands(project: ReturnType<typeof createProject>) {
  const service = await project.startService();
  const [echo, flaky, delayed] = await Promise.all([
    project.runOk("enqueue", "echo", "--data", '{"to":"é"}', "--wait"),
    project.runCommand("enqueue", "flaky", "--wait", "--json"),
    project.runOk("enqueue", "echo", "--delay", "1h", "--priority", "-3", "--key", "k"),
  ]);
  expect(echo.stdout).to.equal('{"to":"é"}\n');
  expect(flaky.code).to.equal(7);
  expect(flaky.lines[0]).to.include({ state: "failed", exitCode: 7 });
  const [failedId, delayedId] = [flaky.lines[0].fireId, delayed.stdout.trim()];
  const [pending, failed] = await Promise.all([
    project.runOk("fires", "--json"),
    project.runOk("fires", "flaky", "--failed", "--json"),
  ]);
  expect(pending.lines.map(({ id, priority }) => [id, priority])).to.deep.equal([[delayedId, -3]]);
  expect(failed.lines.map(({ id }) => id)).to.deep.equal([failedId]);

  project.writeFile("fixed", "");
  const changes = await Promise.all([
    project.runOk("retry", "--job", "flaky", "--json"),
    project.runOk("cancel", delayedId, "--json"),
  ]);
  expect(changes.map(({ lines }) => lines[0].count)).to.deep.equal([1, 1]);
  await service.logged(/^flaky succeeded/);
  await service.stop();
  const [history, duplicate, unfinished] = await Promise.all([
    project.runOk("history", "--fire", failedId, "--json"),
    project.runCommand("enqueue", "echo", "--key", "k", "--wait", "--json"),
    project.runCommand("fire", "echo", "--wait"),
  ]);
  expect(history.lines.map(({ outcome }) => outcome)).to.deep.equal(["failed", "succeeded"]);
  expect(duplicate.lines[0], duplicate.stderr).to.include({ fireId: delayedId, state: "cancelled", exitCode: 1 });
  expect([duplicate.code, unfinished.code]).to.deep.equal([1, 1]);
  expect(unfinished.stderr).to.contain("No scheduler is running");
}

describe("the queue commands", () => {
  afterEach(stopCommands);

  it("enqueue, wait, list, retry and cancel through the control socket", () =>
    assertQueueCommands(createProject(CONFIG)));

  it("show, explain, retry and delete fires in a stopped directory, even those of a removed job", async () => {
    const project = createProject(CONFIG);
    const service = await project.startService();
    const [flaky, killed, fired] = await Promise.all([
      project.runCommand("enqueue", "flaky", "--data", '"\\u001b[2J"', "--wait", "--json"),
      project.runCommand("fire", "killed", "--wait"),
      project.runOk("fire", "echo", "--data", "[1]", "--wait"),
    ]);
    expect([killed.code, fired.stdout]).to.deep.equal([140, "[1]\n"]);
    project.writeFile("citrine.yaml", CONFIG.replace("killed:", "renamed:"));
    await service.logged(/^Reloaded/);
    await service.stop();
    const id = flaky.lines[0].fireId;
    const [detail, table, killedTable] = await Promise.all([
      project.runOk("fires", id),
      project.runOk("fires", "--failed", "-n", "1"),
      project.runOk("fires", "killed", "--failed"),
    ]);
    expect(detail.stdout)
      .to.match(/^state +failed$/m)
      .and.match(/^error 1 .*code 7/m)
      .and.contain("\\u001b[2J");
    expect(table.stdout).to.match(/^ID .*\n.* failed .*\n$/);
    expect(table.stderr).to.contain("1 of 2");
    const [heading, row] = killedTable.stdout.split("\n");
    expect(row.indexOf(" failed ")).to.equal(heading.indexOf(" STATE "));

    expect((await project.runOk("delete", "--job", "killed", "--json")).lines).to.deep.equal([{ count: 1 }]);
    expect((await project.runOk("retry", id)).stderr).to.contain("No scheduler is running");
    const [whyFire, whyJob] = await Promise.all([project.runOk("why", id, "--json"), project.runOk("why", "flaky")]);
    expect(whyFire.lines[0]).to.include({ kind: "fire", id, state: "pending" });
    for (const text of [whyFire.lines[0].text, whyJob.stdout]) expect(text).to.contain("not running");
    const again = await project.runCommand("retry", id, "--json");
    expect([again.code, again.lines[0].count]).to.deep.equal([1, 0]);
    expect((await project.runOk("cancel", "--all", "--json")).lines).to.deep.equal([{ count: 1 }]);
  });

  it("keep waiting across a restart of the scheduler", async () => {
    const project = createProject(CONFIG);
    const service = await project.startService();
    await project.runOk("pause", "echo", "--job");
    const waiter = project.startCommand("enqueue", "echo", "--data", "7", "--wait");
    await waitUntil("the fire", async () => (await project.runOk("fires", "--json")).lines.length === 1);
    await service.stop();
    await waitUntil("the warning", () => waiter.stderr.includes("No scheduler is running"));
    await project.runOk("resume", "echo", "--job");
    await project.startService();
    expect([await waiter.exited, waiter.stdout]).to.deep.equal([0, "7\n"]);
  });

  it("reject bad input with its exit code, and change nothing", async () => {
    const project = createProject(CONFIG);
    await project.startService();
    const id = (await project.runOk("enqueue", "echo", "--at", "2090-01-01T09:00")).stdout.trim();
    const cases = [
      [3, "echo", ["enqueue", "ehco"]],
      [2, "--data", ["enqueue", "echo", "--data", "{to:1}"]],
      [2, "soon", ["enqueue", "echo", "--delay", "soon"]],
      [2, "--job", ["cancel"]],
      [2, "--job", ["cancel", id, "--job", "echo"]],
      [3, "none", ["cancel", id, "none"]],
      [3, "none", ["delete", "--job", "none"]],
      [2, "--pending", ["fires", "--failed", "--pending"]],
    ];
    for (const [code, value, args] of cases) {
      const command = await project.runCommand(...args);
      expect([command.code, command.stderr.includes(value)], `${args}: ${command.stderr}`).to.deep.equal([code, true]);
    }
    expect((await project.runOk("fires", "--json")).lines.map(({ dueAt }) => dueAt)).to.deep.equal([
      "2090-01-01T09:00:00.000Z",
    ]);
  });
});

describeWithProgram(postgres, "the queue commands on PostgreSQL", () => {
  afterEach(stopCommands);

  it("enqueue, wait, list, retry and cancel", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    await assertQueueCommands(createProject(`store: ${url}\n${CONFIG}`));
  });
});
