// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { LiteralSecrets } from "../../bin/service/literal-secrets.ts";
import { commandHandler } from "../../lib/handlers/index.ts";
import { stopCommands } from "../support/command.ts";
import { createProject } from "./project.ts";

describe("secrets in the command", () => {
  afterEach(stopCommands);

  it("passes a crontab's passwords to its command, and keeps them out of the store and the log", async () => {
    const project = createProject();
    project.writeFile(
      "crontab",
      `HOME=${project.cwd}\nDB_PASSWORD=swordfish-1\nDB_URL=mysql://app:swordfish-2@db/shop\n` +
        "0 0 1 1 * PGPASSWORD='swordfish 3' printenv DB_PASSWORD DB_URL PGPASSWORD | tee received\n",
    );
    const yaml = (await project.runOk("import", "crontab")).stdout.replace(/^ {2}[\w-]+:\n {4}<</m, "  dump:\n    <<");
    project.writeFile("citrine.yaml", yaml);
    const service = await project.startService();
    await project.runOk("fire", "dump");
    await service.logged(/succeeded.*\$\{PGPASSWORD\}/);
    expect(project.readLines("received")).to.deep.equal([
      "swordfish-1",
      "mysql://app:swordfish-2@db/shop",
      "swordfish 3",
    ]);
    expect((await project.runOk("plan", "--json")).lines).to.deep.equal([]);

    project.writeFile("citrine.yaml", yaml.replace("swordfish-1", "swordfish-4"));
    await project.runOk("reload");
    await project.runOk("fire", "dump");
    await service.logged(/succeeded/, 2);
    expect(project.readLines("received")[0]).to.equal("swordfish-4");
    await service.stop();

    const files = readdirSync(project.resolvePath("state"), { recursive: true, withFileTypes: true });
    const contents = files
      .filter((file) => file.isFile())
      .map((file) => readFileSync(join(file.parentPath, file.name)));
    const outputs = await Promise.all([project.runOk("export"), project.runOk("history", "--output")]);
    const text = [...contents, service.stdout, service.stderr, ...outputs.map(({ stdout }) => stdout)].join();
    expect(text).to.contain("${config-secret:DB_PASSWORD}").and.not.contain("swordfish");
  });

  it("keeps the process limit of a handler that it wraps", () => {
    const secrets = new LiteralSecrets({ literalSecrets: new Map() });
    expect(secrets.wrapHandler(commandHandler).getProcessLimit({})).to.include({ max: 250 });
  });

  it("redacts an inherited secret in a rejection that a module leaves unhandled", async () => {
    const project = createProject("jobs: { a: { module: a.mjs, runAtStart: true } }\n", { API_TOKEN: "swordfish" });
    project.writeFile("a.mjs", "export default () => void Promise.reject(new Error(process.env.API_TOKEN));");
    const service = await project.startService();
    expect(await service.logged(/Unhandled rejection/)).to.include({ error: "${API_TOKEN}" });
  });

  it("never prints the password of a URL that is passed as another argument", async () => {
    const url = "postgres://app:swordfish@db.invalid/shop";
    const project = createProject();
    for (const args of [["import", url], ["plan", "--config", url], ["list", `--stat=${url}`], [url]]) {
      const { code, stdout, stderr } = await project.runCommand(...args);
      expect(code).to.not.equal(0);
      expect(stdout + stderr)
        .to.contain("app:***@db.invalid")
        .and.not.contain("swordfish");
    }
  });
});
