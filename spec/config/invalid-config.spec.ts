import { truncateSync } from "node:fs";
import { inspect } from "node:util";
import { expect } from "chai";
import * as fc from "fast-check";
import { loadConfig } from "../../lib/config/load.ts";
import { captureConfigError, expectDiagnostic, loadFiles, writeFiles } from "./helpers.ts";

/** The first of `lines` is on line 4. */
const createJobYaml = (...lines: string[]) =>
  ["jobs:", "  backup:", "    command: ./backup.sh", ...lines.map((line) => `    ${line}`)].join("\n");
const createLaunchYaml = (name: string, ...lines: string[]) =>
  `${createJobYaml()}\npools: { night: [cm1] }\nlaunches:\n  ${name}:\n    application: shop\n    ${lines.join("\n    ")}`;
const AGENTS = "agents: [{ agentId: a }]";

/** The error must be at `line` and contain each of `values`. */
const INVALID_CONFIGS: [title: string, yaml: string, line: number, ...values: string[]][] = [
  ["an empty file", " \n", 1, "empty"],
  ["only comments", "# jobs\n", 1, "comments"],
  ["only settings", "timeZone: UTC\n", 1, "jobs: {}"],
  ["a key without a value", "timeZone: UTC\njobs:\n", 2, "jobs", "no value"],
  ["truncation inside quotes", createJobYaml("triggers:", '  - cron: "0 0'), 5, "truncated"],
  ["truncated JSON", '{\n"jobs": {\n"a": { "command": "x" }', 3, "truncated"],
  ["NUL bytes left by a crash", `${createJobYaml()}\n\0\0\0`, 4, "null byte"],
  ["two documents", `${createJobYaml()}\n---\njobs: {}`, 5, "document", "---"],
  ["a crontab", "PATH=/bin\n# nightly\n0 5 * * * backup\n", 3, "citrine import"],
  ["a misspelt key", createJobYaml("trigers: []"), 4, '"trigers"', "jobs.backup", '"triggers"'],
  ["a key in the wrong case", `${createJobYaml()}\ntimezone: UTC`, 4, '"timezone"', '"timeZone"'],
  ["a misspelt key inside a union", createJobYaml("retry:", "  atempts: 3"), 5, '"atempts"', '"attempts"'],
  ["a key with no close match", createJobYaml("colour: red"), 4, '"colour"', "command, cwd"],
  ["a schedule outside triggers", createJobYaml("cron: 0 2 * * *"), 4, '"cron"', "triggers: [{ cron:"],
  ["a trigger without its dash", createJobYaml("triggers:", "  cron: 0 2 * * *"), 4, "triggers: [{ cron:"],
  ["a bare expression as a trigger", createJobYaml('triggers: ["0 2 * * *"]'), 4, "triggers[0]", "triggers: [{ cron:"],
  ["a duplicate key", createJobYaml("command: other"), 4, "duplicate keys"],
  ["an unquoted asterisk", createJobYaml("triggers:", "  - cron: */5 * * * *"), 5, 'cron: "*/5 * * * *"'],
  ["a no-break space", "timeZone:\u00a0UTC\njobs: {}", 1, "U+00A0"],
  ["an unquoted colon", createJobYaml("description: note: this"), 4, '": "', "quotes"],
  ["a value of the wrong type", createJobYaml("recover: no"), 4, "jobs.backup.recover", "true or false"],
  ["a missing key", createJobYaml("retry: { delay: 1s }"), 4, "retry.attempts", "missing"],
  ["a concurrency of 0", createJobYaml("concurrency: 0"), 4, "concurrency", "0"],
  ["a misspelt key in a limit", createJobYaml("concurrency:", "  max: 2", "  bye: tenant"), 6, '"bye"', '"by"'],
  ["a rate limit without a window", createJobYaml("rateLimit: { max: 2 }"), 4, "rateLimit.per", "missing"],
  ["an invalid rate limit window", createJobYaml("rateLimit:", "  max: 2", "  per: often"), 6, "often", "duration"],
  ["a retry jitter above 1", createJobYaml("retry:", "  attempts: 3", "  jitter: 1.5"), 6, "jitter", "1.5"],
  [
    "two values for one limit name",
    `${createJobYaml("concurrency: { max: 2, name: db }")}\n  report:\n    command: x\n    concurrency: { max: 3, name: db }`,
    7,
    '"db"',
    "backup",
    "report",
    "max 2",
    "max 3",
  ],
  ["a job with no kind", "jobs:\n  a:\n    overlap: skip", 2, "command, http, module, message, handler"],
  ["a job with two kinds", createJobYaml("http: https://example.com"), 4, "command", "http"],
  ["a command option on another kind of job", "jobs:\n  a:\n    module: a.js\n    env: {}", 4, "env", "command"],
  [
    "an invalid http timeout",
    "jobs:\n  a:\n    http:\n      url: http://a\n      timeout: soon",
    5,
    "soon",
    "duration",
  ],
  ["a message with no body", "jobs:\n  a:\n    message: { queue: q }", 3, "jobs.a.message", "text", "json"],
  [
    "an invalid cron expression",
    createJobYaml("triggers:", "  - name: a", "    every: 1h", "  - name: b", "    cron: 61 * * * *"),
    8,
    "61",
    "59",
  ],
  ["an invalid enum value", createJobYaml("overlap: skp"), 4, "skp", "allow, wait, skip, replace"],
  [
    "an invalid value behind an alias",
    `x-t: &t\n  - name: a\n    every: often\n${createJobYaml("triggers: *t")}`,
    3,
    "often",
    "duration",
  ],
  [
    "several unnamed triggers",
    createJobYaml("triggers:", "  - every: 1h", "  - every: 2h"),
    5,
    '"backup"',
    "2 triggers",
    "name",
  ],
  [
    "a duplicate trigger name",
    createJobYaml("triggers:", "  - { name: a, every: 1h }", "  - { name: a, every: 2h }"),
    6,
    '"a"',
    "citrine.yaml:5",
  ],
  ["an unknown job in onFailure", createJobYaml("onFailure: bakup"), 4, '"bakup"', '"backup"'],
  [
    "an unknown calendar",
    `${createJobYaml("triggers: [{ every: 1h, calendar: hols }]")}\ncalendars: { holy: { type: weekly, exclude: [SUN] } }`,
    4,
    '"hols"',
    '"holy"',
  ],
  [
    "a holiday on a nonexistent date",
    "calendars:\n  h:\n    type: holiday\n    exclude:\n      - 2030-01-01\n      - 2030-02-30",
    6,
    "2030-02-30",
  ],
  ["a missing calendar file", "calendars:\n  h:\n    ics: days.ics", 3, "days.ics", "no such file"],
  ["an unknown time zone", `${createJobYaml()}\ntimeZone: Mars/Olympus`, 4, "Mars/Olympus"],
  ["a setting out of range", `${createJobYaml()}\nconcurrency: 0`, 4, "concurrency", " 0"],
  ["an unsupported store URL", `${createJobYaml()}\nstore: mysql://db/x`, 4, "store", "postgres://"],
  ["an unsupported broker URL", `${createJobYaml()}\nbroker: tcp://mq:61616`, 4, "stomp://HOST:PORT"],
  ["a launch on an unknown pool", createLaunchYaml("L", "pool: day", "asap: true", AGENTS), 8, "pool", '"day"'],
  [
    "a launch with an invalid trigger",
    createLaunchYaml("L", "pool: night", AGENTS, "triggers:", "  - every: often"),
    11,
    "often",
    "duration",
  ],
  [
    "a launch with a job's name",
    createLaunchYaml("backup", "pool: night", "asap: true", AGENTS),
    6,
    '"backup"',
    "citrine.yaml:2",
  ],
  [
    "a chain to an ASAP launch",
    createLaunchYaml("Always", "pool: night", "asap: true", AGENTS).replace(
      "\npools:",
      "\n    onFailure: Always\npools:",
    ),
    4,
    '"Always"',
    "ASAP",
  ],
  ["the reserved name __proto__", "jobs:\n  __proto__: { command: x }", 2, '"__proto__"', "reserved"],
  ["a circular alias", createJobYaml("data: &loop { again: *loop }"), 4, "*loop", "circular"],
  ["deep nesting", `jobs: ${"[".repeat(100_000)}`, 1, "maxDepth (100)"],
];

describe("an invalid config", () => {
  for (const [title, yaml, line, ...values] of INVALID_CONFIGS) {
    it(`is rejected with its line and cause: ${title}`, async () => {
      expectDiagnostic(await captureConfigError(yaml), `citrine.yaml:${line}`, values);
    });
  }

  it("reports at most ten errors", async () => {
    const jobs = Array.from({ length: 500 }, (_, index) => `  job${index}: { comand: x }`);
    const lines = (await captureConfigError(`jobs:\n${jobs.join("\n")}`)).split("\n");
    expect(lines).to.have.length(11);
    expect(lines[9]).to.match(/^citrine.yaml:11:11: /);
  });

  it("is rejected at the first line that is not valid UTF-8", async () => {
    const bytes = Buffer.from(createJobYaml("description: Zähler"), "latin1");
    expectDiagnostic(await captureConfigError({ "citrine.yaml": bytes }), "citrine.yaml:4", ["UTF-8"]);
  });

  it("is rejected if its aliases exceed the size or depth limit", async () => {
    const createAliasChain = (count: number, value: (alias: string) => string) =>
      `x-0: &a0 x\n${Array.from({ length: count }, (_, n) => `x-${n + 1}: &a${n + 1} ${value(`*a${n}`)}\n`).join("")}`;
    const wide = createAliasChain(30, (alias) => `[${Array(9).fill(alias)}]`);
    expect(await captureConfigError(wide + createJobYaml("data: *a30"))).to.contain("64 MiB");
    expect(
      await captureConfigError(createAliasChain(200, (alias) => `[${alias}]`) + createJobYaml("data: *a200")),
    ).to.contain("depth of 100");
  });

  it("is rejected if it is missing, a directory or too large", async () => {
    expect(await captureConfigError("", (file) => loadConfig(`${file}.bak`))).to.contain("no such file");
    expect(await captureConfigError("", (file) => loadConfig(`${file}/..`))).to.contain("directory");
    const loadOversizedFile = (file: string) => {
      truncateSync(file, 2 ** 30);
      return loadConfig(file);
    };
    expect(await captureConfigError(createJobYaml().padEnd(17 * 2 ** 20))).to.contain("16 MiB");
    expect(await captureConfigError("", loadOversizedFile)).to.contain("64 MiB");
  });

  it("never includes a password in its error", async () => {
    for (const text of [
      "store: mysql://u:hunter2@db\njobs: {}",
      "broker: a://u:hunter2@b\njobs: {}",
      'store: "hunter2',
    ]) {
      const error = await loadConfig(writeFiles(text)).catch((thrown) => thrown);
      expect(inspect(error)).to.contain("INVALID_CONFIG").and.not.to.contain("hunter2");
    }
  });

  it("fails only with INVALID_CONFIG and a location, for an arbitrary value at any path", async () => {
    const config = {
      store: { url: "postgres://db/x" },
      broker: { url: "amqps://mq", ca: "ca.pem" },
      jobs: {
        a: { http: { url: "http://a" }, onFailure: [{ name: "a" }], triggers: [{ dailyInterval: { unit: "hour" } }] },
      },
      calendars: { c: { type: "weekly", exclude: ["SUN"], base: { type: "daily", from: "1:00", to: "2:00" } } },
      pools: { p: ["h"] },
      hosts: { h: { application: "a", agents: "a.js" } },
      launches: { L: { application: "a", pool: "p", triggers: [{ every: "1h" }], agents: [{ agentId: "x" }] } },
    };
    const property = fc.asyncProperty(
      fc.integer({ min: 0, max: 44 }),
      fc.jsonValue({ maxDepth: 2 }),
      (targetIndex, replacement) => {
        let index = 0;
        return loadFiles(JSON.stringify(config, (_, value) => (index++ === targetIndex ? replacement : value))).then(
          () => true,
          (error) => error.code === "INVALID_CONFIG" && /citrine\.yaml:1:/.test(error.message),
        );
      },
    );
    await fc.assert(property, { seed: 8, numRuns: 400 });
  });
});
