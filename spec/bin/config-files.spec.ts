// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs contain ${NAME}
import { mkdirSync, rmSync } from "node:fs";
import { expect } from "chai";
import { ConfigWatcher } from "../../bin/service/config-watcher.ts";
import { stopCommands } from "../support/command.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createProject } from "./project.ts";

describe("a config of several files", () => {
  afterEach(stopCommands);

  it("follows added, invalid, truncated and deleted includes", async () => {
    const project = createProject("include: conf.d/*.yaml\n");
    const watcher = new ConfigWatcher({ config: project.resolvePath("citrine.yaml") });
    const readCommands = async () => {
      expect(watcher.isStale).to.equal(true);
      const result = await watcher.read().then(
        ({ definitions }) => definitions.jobs.map(({ options }) => options.command),
        (error) => error.code,
      );
      expect(watcher.isStale).to.equal(false);
      return result;
    };
    await watcher.read();
    mkdirSync(project.resolvePath("conf.d"));
    project.writeFile("conf.d/a.yaml", "jobs: { a: { comand: x } }\n");
    expect(await readCommands()).to.equal("INVALID_CONFIG");
    project.writeFile("conf.d/a.yaml", "jobs:\n  a:\n    command: rm -r /srv/cache/old\n");
    expect(await readCommands()).to.deep.equal(["rm -r /srv/cache/old"]);
    project.writeFile("conf.d/a.yaml", "jobs:\n  a:\n    command: rm -r /srv");
    expect(await readCommands()).to.equal("INVALID_CONFIG");
    rmSync(project.resolvePath("conf.d/a.yaml"));
    expect(await readCommands()).to.deep.equal([]);
  });

  it("passes envFile and file references to jobs, follows changes, and redacts the values", async () => {
    const project = createProject(
      `envFile: .env
store: \${STORE}
jobs:
  shell: { command: 'echo "$REGION \${file:key} $INHERITED" | tee -a out' }
  thread: { module: { path: job.mjs, worker: true } }
`,
      { INHERITED: "from-parent" },
    );
    project.writeFile(".env", "STORE=db\nREGION=north-1\nINHERITED=from-file\n");
    project.writeFile("key", "$(first key)\n");
    project.writeFile("job.mjs", "export default () => [process.env.REGION, process.env.REGION.toUpperCase()];");
    const service = await project.startService();
    const runJob = async (name: string) => (await project.runOk("enqueue", name, "--wait")).stdout;
    expect(await runJob("shell")).to.contain(`\${REGION} \${file:${project.resolvePath("key")}} from-parent`);
    expect(await runJob("thread"))
      .to.contain("NORTH-1")
      .and.contain("${REGION}");

    project.writeFile(".env", "STORE=db\nREGION=south-2\n");
    project.writeFile("key", "second key");
    await service.logged(/^Reloaded/);
    await runJob("shell");
    expect(await runJob("thread")).to.contain("SOUTH-2");
    expect(project.readLines("out")).to.deep.equal([
      "north-1 $(first key) from-parent",
      "south-2 second key from-parent",
    ]);
    await service.stop();
    expect((await project.runOk("export")).stdout).not.to.match(/north-1|south-2|first key|second key/);
  });

  it("makes plan report an unset variable and an unknown user", async () => {
    const project = createProject(
      "jobs:\n  a:\n    command: [echo, '${NO_SUCH_VARIABLE}']\n    user: no-such-account\n",
    );
    const { stderr } = await project.runOk("plan");
    expect(stderr)
      .to.match(/citrine.yaml:3:.*NO_SUCH_VARIABLE/)
      .and.match(/citrine.yaml:4:.*no-such-account/);
  });

  it("rejects a second --config", async () => {
    const { code, stderr } = await createProject("jobs: {}").runCommand(
      "run",
      "--config",
      "a.yaml",
      "--config=citrine.yaml",
    );
    expect(code).to.equal(2);
    expect(stderr).to.match(/--config.*include/);
  });

  it("applies a new concurrency without a restart", async () => {
    const jobs = "jobs:\n  a: { command: 'echo started >> out; exec sleep 60' }\ngrace: 0\n";
    const project = createProject(`concurrency: 1\n${jobs}`);
    await project.startService();
    for (let count = 0; count < 2; count++) await project.runOk("enqueue", "a");
    expect((await project.runOk("fires", "--pending", "--json")).lines).to.have.length(1);
    project.writeFile("citrine.yaml", `concurrency: 2\n${jobs}`);
    expect((await project.runOk("reload")).stderr).not.to.contain("restart");
    await waitUntil("the second run", () => project.readLines("out").length === 2);
  });

  it("runs the current code of a module and of its imports, and keeps its state until then", async () => {
    const project = createProject(
      "jobs:\n  main: { module: job.mjs }\n  thread: { module: { path: job.mjs, worker: true } }\n",
    );
    const formatModule = (version: string) => `
      import helper from "./helper.mjs";
      let runCount = 0;
      export default () => ["${version}", helper, ++runCount].join("-");`;
    project.writeFile("job.mjs", formatModule("a"));
    project.writeFile("helper.mjs", 'export { default } from "./outer.cjs";');
    project.writeFile("outer.cjs", 'module.exports = require("./inner.cjs");');
    project.writeFile("inner.cjs", 'module.exports = "x";');
    await project.startService();
    const expectResult = async (expected: string) => {
      for (const name of ["main", "thread"])
        expect((await project.runOk("enqueue", name, "--wait")).stdout).to.contain(expected);
    };
    await expectResult("a-x-1");
    await expectResult("a-x-2");
    project.writeFile("job.mjs", formatModule("b"));
    await expectResult("b-x-1");
    project.writeFile("inner.cjs", 'module.exports = "y";');
    await expectResult("b-y-1");
  });
});
