import { rmSync, writeFileSync } from "node:fs";
import { expect } from "chai";
import { citrine, stopCommands } from "../support/command.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createProject, DISTANT_TRIGGERS } from "./project.ts";

const CONFIG = `
logs: { maxRunSize: 100KB }
jobs:
  count:
    command: 'seq $CITRINE_DATA'
    ${DISTANT_TRIGGERS}
  blocker:
    command: 'echo before; while [ ! -e open ]; do sleep 0.05; done; echo after; echo problem >&2; exit 4'
    overlap: skip
    ${DISTANT_TRIGGERS}
  flaky:
    command: 'echo "try $CITRINE_ATTEMPT"; [ $CITRINE_ATTEMPT = 2 ]'
    retry: { attempts: 2, delay: 10ms }
`;

const buildSequence = (count: number) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join("");

describe("the commands for daily operation", () => {
  afterEach(stopCommands);

  it("print the log of any retained run, with or without a scheduler", async () => {
    const { runOk, runCommand, startService } = createProject(CONFIG);
    const service = await startService();
    const count = (data: number) => runOk("fire", "count", "--data", String(data), "--wait");
    expect((await count(5000)).stdout).to.equal(buildSequence(5000));
    await count(100_000);
    expect((await runOk("logs", "count")).stdout).to.match(
      /^1\n2\n[\d\n]+\[citrine: \d+ bytes omitted\]\n[\d\n]+\n100000\n$/,
    );
    await count(0);
    expect((await runOk("logs", "count")).stdout).to.equal("");
    const { lines: logs } = await runOk("logs", "count", "--list", "--json");
    expect(logs).to.have.length(2);

    const flaky = await runOk("enqueue", "flaky", "--wait", "--json");
    expect(flaky.stderr).to.equal("try 1\n[citrine: attempt 2]\ntry 2\n");
    await service.stop();
    const [{ fireId }] = flaky.lines;
    for (const [args, expected] of [
      [["count", "--at", logs[0].scheduledAt], buildSequence(5000)],
      [["flaky", "--follow"], "try 2\n"],
      [["flaky", "--attempt", "1", "--at", "0s"], "try 1\n"],
      [[fireId], "try 1\ntry 2\n"],
    ])
      expect((await runOk("logs", ...args)).stdout).to.equal(expected);
    expect((await runOk("logs", "flaky", "--json")).lines[0]).to.include({ fireId, stream: "stdout", text: "try 2\n" });
    for (const [args, code] of [
      [["blocker"], 3],
      [["missing"], 3],
      [["count", "--at", "2001-01-01"], 3],
      [["count", "--at", "yesterday"], 2],
    ])
      expect((await runCommand("logs", ...args)).code, args.join(" ")).to.equal(code);
    const { lines: history } = await runOk("history", "count", "--until", logs[1].startedAt, "--json");
    expect(history.map((entry) => entry.fireId)).to.deep.equal([logs[0].fireId]);
  });

  it("follow a running fire, show it as running, and fail for a skipped one", async () => {
    const { runOk, runCommand, startCommand, startService, writeFile } = createProject(CONFIG);
    await startService();
    const waiter = startCommand("fire", "blocker", "--wait");
    await waitUntil("--wait to print", () => waiter.stdout === "before\n");
    const follower = startCommand("logs", "blocker", "--follow");
    await waitUntil("--follow to print", () => follower.stdout === "before\n");
    const list = await runOk("list");
    expect(list.stdout)
      .to.match(/^blocker +running /m)
      .and.match(/^count +waiting /m)
      .and.match(/^flaky +idle /m);
    expect(list.stderr).to.equal("");
    expect((await runOk("list", "--jobs", "--json")).lines.map(({ name }) => name)).to.deep.equal(["flaky"]);
    expect((await runOk("why", "blocker")).stdout).to.contain("running since");
    expect((await runCommand("fire", "blocker", "--wait")).code).to.equal(1);
    writeFile("open", "");
    expect([await waiter.exited, await follower.exited]).to.deep.equal([4, 0]);
    expect(waiter.stdout).to.equal("before\nafter\n");
    expect(waiter.stderr).to.match(/^problem\n/);
    expect(follower.stdout.split("\n")).to.have.members(["before", "after", "problem", ""]);
    expect((await runOk("status", "--json")).lines[0].failures).to.deep.include({ count: 1, triggers: ["blocker"] });
  });

  for (const flags of [[], ["--shared"]]) {
    it(`say when no scheduler is running, and keep the log of a killed one (${flags[0] ?? "exclusive"})`, async () => {
      const { runOk, runCommand, startService, resolvePath } = createProject(CONFIG);
      expect((await runCommand("status")).code).to.equal(3);
      const service = await startService(...flags);
      expect((await runOk("status", "--json")).lines[0]).to.include({ ok: true, running: true });
      await runOk("fire", "blocker");
      await waitUntil("the log to be stored", async () => (await runCommand("logs", "blocker")).stdout === "before\n");
      await service.stop("SIGKILL");
      const status = await runCommand("status", "--json");
      expect(status.code).to.equal(1);
      expect(status.lines[0]).to.include({ ok: false, running: false });
      for (const args of [["list"], ["list", "--json"], ["why", "flaky"], ["why", "blocker"]])
        expect((await runOk(...args)).stderr).to.contain("citrine run");
      expect((await runOk("logs", "blocker")).stdout).to.equal("before\n");
      rmSync(resolvePath("state/logs"), { recursive: true });
      expect((await runOk("logs", "blocker")).stdout).to.equal("");
    });
  }

  it("warn of a log that could not be stored, and still succeed", async () => {
    const { runOk, startService, resolvePath } = createProject(CONFIG);
    await startService();
    writeFileSync(resolvePath("state/logs"), "not a directory");
    const { stdout, stderr } = await runOk("fire", "count", "--data", "3", "--wait");
    expect(stdout).to.equal("3\n");
    expect(stderr).to.contain("ENOTDIR");
  });

  it("take the config and the store from the environment, unless an option sets them", async () => {
    const { resolvePath, startService } = createProject(CONFIG, { CITRINE_STATE: "other", CITRINE_CONFIG: "" });
    await startService();
    const getExitCode = async (env, ...args) => (await citrine(args, { cwd: createTempDirectory(), env })).code;
    const [CITRINE_STATE, CITRINE_CONFIG] = [resolvePath("other"), resolvePath("citrine.yaml")];
    expect(await getExitCode({ CITRINE_STATE }, "status")).to.equal(0);
    expect(await getExitCode({ CITRINE_STATE: "missing" }, "status", "--state", CITRINE_STATE)).to.equal(0);
    expect(await getExitCode({ CITRINE_CONFIG }, "simulate")).to.equal(0);
    expect(await getExitCode({ CITRINE_CONFIG: "missing.yaml" }, "status")).to.equal(2);
  });
});

describeWithProgram(postgres, "the commands for daily operation on PostgreSQL", () => {
  afterEach(stopCommands);

  it("report whether a node is running, and print a log without one", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    const { runOk, runCommand, startService } = createProject(`store: ${url}${CONFIG}`);
    const service = await startService();
    expect((await runOk("fire", "count", "--data", "5000", "--wait")).stdout).to.equal(buildSequence(5000));
    expect((await runOk("status", "--json")).lines[0].nodes).to.have.length(1);
    await service.stop();
    const [status, list, logs] = await Promise.all([runCommand("status"), runOk("list"), runOk("logs", "count")]);
    expect(status.code).to.equal(1);
    expect(list.stdout).to.match(/^flaky +idle /m);
    expect(list.stderr).to.contain("citrine run");
    expect(logs.stdout).to.equal(buildSequence(5000));
  });
});
