import { renameSync } from "node:fs";
import { expect } from "chai";
import { stopCommands } from "../support/command.ts";
import { createProject, DISTANT_TRIGGERS } from "./project.ts";

const formatJob = (name: string) => `  ${name}:\n    ${DISTANT_TRIGGERS}\n    command: echo /srv/cache/${name}\n`;
const createConfig = (...names: string[]) => `jobs:\n${names.map(formatJob).join("")}`;

describe("reloading a config", () => {
  afterEach(stopCommands);

  it("detects a rename and an in-place write, and keeps a pause", async () => {
    const project = createProject(createConfig("a", "b"));
    const service = await project.startService();
    await project.runOk("pause", "a");
    project.writeFile("new.yaml", createConfig("a", "c"));
    renameSync(project.resolvePath("new.yaml"), project.resolvePath("citrine.yaml"));
    await service.logged(/^Reloaded citrine.yaml: 2 added, 2 removed/);
    expect(await project.getTriggerStates()).to.deep.equal({ a: "paused", b: "removed", c: "waiting" });

    project.writeFile("citrine.yaml", `timeZone: Asia/Tokyo\nkeepRemoved: 3d\n${createConfig("a", "c")}`);
    expect(await service.logged(/keepRemoved.*restart/)).to.include({ level: "warn" });
    const [a] = (await project.runOk("list", "--json")).lines;
    expect(a).to.include({ state: "paused", nextFireTime: "2089-12-31T17:00:00.000Z" });
  });

  it("rejects a launch that no host can run, at a reload and at a start", async () => {
    const project = createProject(createConfig("a"));
    const service = await project.startService();
    const launch = "launches: { nightly: { application: x, pool: p, agents: [{ agentId: A }], asap: true } }";
    project.writeFile("citrine.yaml", `pools: { p: [one] }\n${launch}\n${createConfig("a")}`);
    const reload = await project.runCommand("reload");
    await service.stop();
    for (const { code, stderr } of [reload, await project.runCommand("run")]) {
      expect(code).to.equal(2);
      expect(stderr).to.match(/"nightly".*broker.*hosts/);
    }
  });

  for (const method of ["citrine reload", "SIGHUP"]) {
    it(`keeps a job that has lost its last line until ${method}, and applies the other edits`, async () => {
      const cleanJob = "  clean:\n    command:\n      - echo\n      - cleaning\n";
      const project = createProject(`${createConfig("a")}${cleanJob}      - --dry-run\n`);
      const service = await project.startService();
      project.writeFile("citrine.yaml", `${createConfig("a", "b")}${cleanJob}`);
      expect(await service.logged(/"clean".*citrine reload/)).to.include({ level: "warn" });
      await service.logged(/^Reloaded citrine.yaml: 2 added$/);
      await project.runOk("fire", "clean");
      await service.logged(/: cleaning --dry-run$/);

      if (method === "SIGHUP") service.child.kill("SIGHUP");
      else expect((await project.runOk("reload")).stdout).to.contain("1 changed");
      await service.logged(/^Reloaded citrine.yaml: 1 changed$/);
      await project.runOk("fire", "clean");
      await service.logged(/: cleaning$/);
    });
  }

  it("makes citrine reload fail for an invalid config, and when no scheduler is running", async () => {
    const project = createProject(createConfig("a"));
    const service = await project.startService();
    project.writeFile("citrine.yaml", `${createConfig("a")}    retry: many\n`);
    const invalid = await project.runCommand("reload");
    expect(invalid.code).to.equal(2);
    expect(invalid.stderr).to.contain("citrine.yaml:5");
    await service.stop();
    expect(await project.runCommand("reload")).to.include({ code: 1, stdout: "" });
  });

  it("keeps the schedule while the file is invalid, empty or truncated", async () => {
    const validConfig = createConfig("a", "b");
    const project = createProject(validConfig);
    const service = await project.startService();
    const before = (await project.runOk("list", "--json")).stdout;
    const invalidConfigs = [
      [`${createConfig("a", "c")}  d: { command: x, triggers: [{ cron: nonsense }] }\n`, "citrine.yaml:8"],
      ["", "empty"],
      [`grace: 5s\n${validConfig.slice(0, validConfig.indexOf("/cache"))}`, "truncated"],
    ];
    for (const [index, [text, cause]] of invalidConfigs.entries()) {
      project.writeFile("citrine.yaml", text);
      service.child.kill("SIGHUP");
      expect((await service.logged(/not reloaded/, index + 1)).msg).to.contain(cause);
    }
    expect((await project.runOk("list", "--json")).stdout).to.equal(before);
    project.writeFile("citrine.yaml", validConfig);
    await service.logged(/^Reloaded.*no changes/);
  });
});
