// Runs the command in its own PID and mount namespaces, as a container runtime does.
import { execFile, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { expect } from "chai";
import { CITRINE } from "../support/command.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram, findFreePort } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createProject } from "./project.ts";

const UNSHARE_ARGS = ["--map-root-user", "--pid", "--kill-child", "--mount-proc"];
const unshare = {
  name: "unshare with user namespaces",
  installed: spawnSync("unshare", [...UNSHARE_ARGS, "true"]).status === 0,
};

const readChildPids = (pid) => readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").split(" ").filter(Boolean);

describeWithProgram(unshare, "the command in a container", () => {
  const children = [];
  afterEach(() => {
    for (const child of children.splice(0)) child.kill("SIGKILL");
  });

  /** `setup` is a shell command that runs inside the namespaces. */
  function startContainer(args, { cwd, env = {}, setup = undefined }) {
    const prefix = setup ? ["sh", "-c", `${setup} && exec "$@"`, "sh"] : [];
    const child = spawn("unshare", [...UNSHARE_ARGS, ...prefix, process.execPath, CITRINE, ...args], {
      cwd,
      env: { ...process.env, ...env },
    });
    children.push(child);
    const container = {
      child,
      output: "",
      exited: once(child, "close").then(([code]) => code),
      getInitPid: () => Number(readChildPids(child.pid)[0]),
      waitForOutput: (pattern) =>
        waitUntil(`${pattern} in the output`, () => {
          if (child.exitCode !== null) throw new Error(`The container exited:\n${container.output}`);
          return pattern.test(container.output);
        }),
    };
    for (const stream of [child.stdout, child.stderr])
      stream.on("data", (chunk) => {
        container.output += chunk;
      });
    return container;
  }

  it("leaves no zombies as PID 1, reloads on SIGHUP and drains on SIGTERM", async () => {
    const project = createProject(`
jobs:
  orphan: { command: "(sleep 0.05; echo done >> orphans) >/dev/null 2>&1 &", triggers: [{ every: 200ms }] }
  variable: { command: [printenv, app.mode], runAtStart: true }
  slow: { command: "while [ ! -e release ]; do sleep 0.1; done; echo done > drained", runAtStart: true }
`);
    const container = startContainer(["run"], { cwd: project.cwd, env: { "app.mode": "dotted-value" } });
    await container.waitForOutput(/dotted-value/);
    await waitUntil("five orphans", () => project.readLines("orphans").length >= 5);
    const initPid = container.getInitPid();
    await waitUntil("the orphans to be reaped", () => readChildPids(initPid).length <= 2, 5000);
    process.kill(initPid, "SIGHUP");
    await container.waitForOutput(/Reloaded/);
    process.kill(initPid, "SIGTERM");
    await container.waitForOutput(/Stopping on SIGTERM/);
    project.writeFile("release", "");
    expect(await container.exited).to.equal(0);
    expect(project.readLines("drained")).to.deep.equal(["done"]);
  });

  it("keeps its standard input and its exit code as PID 1", async () => {
    const { cwd } = createProject();
    const container = startContainer(["import", "-"], { cwd });
    container.child.stdin.end("@daily backup.sh\n");
    expect(await container.exited).to.equal(0);
    expect(container.output).to.contain("backup.sh");
    expect(await startContainer(["run"], { cwd }).exited).to.equal(2);
  });

  describeWithProgram(postgres, "on PostgreSQL", () => {
    it("runs without a writable directory, and passes the documented health check", async () => {
      const url = await (await getSharedPostgres()).createDatabase();
      const { cwd } = createProject(`
store: ${url}
jobs:
  write: { command: "echo probe > /dev/stderr; touch file || touch $TMPDIR/file || echo nothing-is-writable", runAtStart: true }
`);
      const port = await findFreePort();
      const container = startContainer(["run", "--dashboard", String(port)], {
        cwd,
        env: { TMPDIR: cwd, HOME: cwd, CITRINE_TOKEN: undefined },
        setup: 'mount --bind "$HOME" "$HOME" && mount -o remount,bind,ro "$HOME" && cd "$HOME"',
      });
      await container.waitForOutput(/nothing-is-writable/);
      expect(container.output).to.contain("CITRINE_TOKEN");
      const page = readFileSync(new URL("../../docs/containers.md", import.meta.url), "utf8");
      const [, ...args] = JSON.parse(/^ +CMD (.*)$/m.exec(page)[1].replace("8080", port));
      const checkHealth = () =>
        promisify(execFile)(process.execPath, args).then(
          () => 0,
          ({ code }) => code,
        );
      expect(await checkHealth()).to.equal(0);
      process.kill(container.getInitPid(), "SIGTERM");
      expect(await container.exited).to.equal(0);
      expect(await checkHealth()).to.equal(1);
    });
  });
});
