// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs contain ${NAME}
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { resolveStore } from "../../lib/config/connections.ts";
import { loadConfig } from "../../lib/config/load.ts";
import { loadStoreSetting } from "../../lib/config/store-setting.ts";
import { Secrets } from "../../lib/secrets/secrets.ts";
import {
  captureConfigError,
  expectDiagnostic,
  expectDiagnostics,
  getWarnings,
  loadFiles,
  writeFiles,
} from "./helpers.ts";

describe("envFile", () => {
  const createFiles = (content: string) => ({ "citrine.yaml": "envFile: .env\njobs: {}", ".env": content });

  it("reads the forms that shells, Docker and dotenv accept", async () => {
    const lines = [
      "\ufeff# comment",
      "PLAIN=a b  # comment",
      "export HASH = pass#word=1",
      "EMPTY=",
      "",
      String.raw`DOUBLE="a\"b\n\$c #d" # comment`,
      String.raw`SINGLE='a\n$b'`,
      'MULTILINE="one',
      'two"',
      "TZ=Asia/Tokyo",
    ];
    const config = await loadFiles(createFiles(lines.join("\r\n")));
    expect(config.variables).to.deep.equal({
      PLAIN: "a b",
      HASH: "pass#word=1",
      EMPTY: "",
      DOUBLE: 'a"b\n$c #d',
      SINGLE: String.raw`a\n$b`,
      MULTILINE: "one\ntwo",
    });
    expectDiagnostics(getWarnings(config), [[".env:10", "TZ", "timeZone"]]);
  });

  it("lets a later file override an earlier one, and accepts an empty file", async () => {
    const files = { "citrine.yaml": "envFile: [a, b, c]\njobs: {}", a: "X=1\nY=1", b: "X=2", c: "" };
    expect((await loadFiles(files)).variables).to.deep.equal({ X: "2", Y: "1" });
  });

  for (const line of ["hunter2", "KEY: hunter2", 'KEY="hunter2', "KEY='hunter2'x", "KEY=hunter2\0"]) {
    it(`rejects ${JSON.stringify(line)} without quoting it`, async () => {
      const message = await captureConfigError(createFiles(`A=1\n${line}\n`));
      expectDiagnostic(message, ".env:2", []);
      expect(message).not.to.contain("hunter2");
    });
  }

  it("is read for the store only if its location may need it", async () => {
    const files = { "citrine.yaml": "envFile: .env\nstore: ${URL}\njobs: { a: invalid }", ".env": "URL=data" };
    expect((await loadStoreSetting(writeFiles(files))).variables).to.deep.equal({ URL: "data" });
    expect((await loadStoreSetting(writeFiles("envFile: missing\njobs: {}"))).variables).to.deep.equal({});
    expectDiagnostic(await captureConfigError("jobs: {}\nenvFile: missing"), "citrine.yaml:2", ["missing"]);
  });
});

describe("a file reference", () => {
  it("is relative to its config file, and stays unexpanded in data", async () => {
    const config = await loadFiles({
      "citrine.yaml": `
include: conf.d/a.yaml
store: postgres://app:\${file:secrets/db}@localhost/jobs
defaults: { env: { A: "\${file:a}" } }`,
      "conf.d/a.yaml":
        'jobs: { a: { command: "echo ${file:b} $${file:b} ${file:-x} ${file:0:2}", data: "${file:b}" } }',
      "secrets/db": "p@ss/word\r\n",
    });
    const directory = dirname(config.file);
    const [job] = config.definitions.jobs;
    expect(job.data).to.equal("${file:b}");
    expect(job.options.env).to.deep.equal({ A: `\${file:${directory}/a}` });
    expect(job.options.command).to.equal(`echo \${file:${directory}/conf.d/b} $\${file:b} \${file:-x} \${file:0:2}`);
    expect(resolveStore(config.store).url).to.equal("postgres://app:p%40ss%2Fword@localhost/jobs");
  });

  it("fails at once for a missing file, a directory, a FIFO and a large file", () => {
    const directory = dirname(writeFiles({ large: Buffer.alloc(1024 * 1024 + 1, "x") }));
    execFileSync("mkfifo", [join(directory, "fifo")]);
    for (const name of ["missing", ".", "fifo", "large"]) {
      expect(() => new Secrets().resolve(`\${file:${directory}/${name}}`, "env.KEY"))
        .to.throw(`${directory}/${name}`)
        .with.property("code", "MISSING_SECRET");
    }
  });
});

describe("checking a config against an environment", () => {
  it("warns of each unset variable, unreadable file and unknown user", async () => {
    const file = writeFiles({
      "citrine.yaml": `envFile: .env
broker: \${BROKER}
jobs:
  a:
    command: for f in *; do echo \${f} \${OWN} \${RANDOM} \${CITRINE_JOB} \${SET} \${IN_SHELL}; done
    env: { OWN: "\${FROM_FILE} $\${ESCAPED}", TYPO: "\${DB_PASWORD}" }
    stdin: \${file:missing}
    user: no-such-account
    data: \${NEVER_EXPANDED}
  b: { command: ". ./settings.sh && echo \${SOURCED}" }`,
      ".env": "FROM_FILE=1\nDB_PASSWORD=hunter2",
    });
    expect((await loadConfig(file)).warnings).to.deep.equal([]);
    expectDiagnostics(getWarnings(await loadConfig(file, { environment: { SET: "" } })), [
      ["citrine.yaml:2", "BROKER"],
      ["citrine.yaml:5", "IN_SHELL"],
      ["citrine.yaml:6", "DB_PASWORD", "DB_PASSWORD"],
      ["citrine.yaml:7", "missing", "ENOENT"],
      ["citrine.yaml:8", "no-such-account"],
    ]);
  });
});
