import { existsSync, readFileSync, rmSync } from "node:fs";
import { expect } from "chai";
import { stopCommands } from "../support/command.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { createProject, DISTANT_TRIGGERS, getFixturePath } from "./project.ts";

const CONFIG = `jobs:
  hourly: { command: echo ran, triggers: [{ every: 1h }] }
  yearly: { command: echo ran, ${DISTANT_TRIGGERS} }
`;

async function createProjectWithHistory() {
  const project = createProject(CONFIG);
  const service = await project.startService();
  await service.logged(/^hourly succeeded/);
  await service.stop();
  return project;
}

describe("the store commands", () => {
  afterEach(stopCommands);

  it("import converts a crontab to a config, and creates no store", async () => {
    const project = createProject();
    project.writeFile(
      "citrine.yaml",
      (await project.runOk("import", getFixturePath("quartz-files/system.crontab"), "--system")).stdout,
    );
    expect((await project.runOk("simulate", "--count", "1", "--json")).lines).to.have.length(6);
    expect(existsSync(project.resolvePath("state"))).to.equal(false);
  });

  it("import loads the Java store's state, which survives an export and import unchanged", async () => {
    const project = createProject();
    const { lines } = await project.runOk("import", getFixturePath("legacy-state/state.xml"), "--json");
    project.writeFile("moved.xml", (await project.runOk("export")).stdout);
    await project.runOk("import", "moved.xml", "--state", "new");
    const [before, after] = await Promise.all([
      project.runOk("list", "--json"),
      project.runOk("list", "--json", "--state", "new"),
    ]);
    expect(before.lines).to.have.length(lines[0].active + lines[0].removed).and.not.be.empty;
    expect(after.lines).to.deep.equal(before.lines);
  });

  it("verify detects corruption, and repair writes only with --apply", async () => {
    const project = await createProjectWithHistory();
    await project.runOk("verify");
    const corruptXml = readFileSync(project.resolvePath("state/state.xml"), "utf8").replace(
      'timesFired="1"',
      'timesFired="7"',
    );
    project.writeFile("state/state.xml", corruptXml);
    for (const directory of ["archive", "journal"])
      rmSync(project.resolvePath(`state/${directory}`), { recursive: true });
    const results = await Promise.all([
      project.runCommand("verify"),
      project.runCommand("list"),
      project.runCommand("repair"),
    ]);
    expect(results.map(({ code }) => code)).to.deep.equal([5, 5, 5]);
    expect(results[0].stdout).to.match(/state\.xml +damaged/);
    expect(readFileSync(project.resolvePath("state/state.xml"), "utf8")).to.equal(corruptXml);
    await project.runOk("repair", "--apply");
    const [states] = await Promise.all([project.getTriggerStates(), project.runOk("verify")]);
    expect(states).to.deep.equal({ hourly: "waiting", yearly: "waiting" });
  });
});

describeWithProgram(postgres, "the command on PostgreSQL", () => {
  afterEach(stopCommands);

  it("imports a schedule with every fire time, then runs and controls it", async () => {
    const [project, url] = await Promise.all([
      createProjectWithHistory(),
      getSharedPostgres().then((server) => server.createDatabase()),
    ]);
    const [before, exported] = await Promise.all([project.runOk("list", "--json"), project.runOk("export")]);
    project.writeFile("moved.xml", exported.stdout);
    project.writeFile("citrine.yaml", `store: ${url}\n${CONFIG}`);
    await project.runOk("import", "moved.xml");
    const service = await project.startService();
    expect((await project.runOk("list", "--json", "--state", url)).lines).to.deep.equal(before.lines);

    const [fired] = await Promise.all([project.runOk("fire", "yearly"), project.runOk("pause", "hourly")]);
    expect(fired.stdout).to.match(/^Fired/);
    await service.logged(/^yearly succeeded/);
    const [history, why, plan, reexported] = await Promise.all([
      project.runOk("history", "yearly", "--json"),
      project.runOk("why", "yearly", "--json"),
      project.runOk("plan", "--json"),
      project.runOk("export"),
      project.runOk("verify"),
    ]);
    expect(history.lines[0].detail).to.deep.equal({ exitCode: 0, stdout: "ran\n" });
    expect(why.lines[0].upcoming[0]).to.equal("2090-01-01T02:00:00.000Z");
    expect(plan.lines).to.deep.equal([]);
    expect(reexported.stdout).to.match(/name="hourly" state="paused"/);
    expect(await service.stop()).to.equal(0);
  });
});
