import { dirname, join } from "node:path";
import { expect } from "chai";
import {
  captureConfigError,
  expectDiagnostic,
  expectDiagnostics,
  getByName,
  getWarnings,
  loadFiles,
} from "./helpers.ts";

const formatJob = (name: string) => `jobs:\n  ${name}: { command: ./run.sh }\n`;

describe("include", () => {
  it("reads matching files in name order, each once and relative to its own directory", async () => {
    const config = await loadFiles({
      "app[1]/citrine.yaml": "include: ['*.yaml', conf.d/*, conf.d/a.yaml]\npools: { night: [one] }",
      "app[1]/conf.d/b.yaml": `include: ../nested/c.json\n${formatJob("b")}calendars: { off: { type: weekly, exclude: [SUN] } }`,
      "app[1]/conf.d/a.yaml": `${formatJob("a")}launches: { l: { application: x, pool: night, asap: true, agents: [{ agentId: A }] } }`,
      "app[1]/conf.d/.a.yaml.swp": "not YAML",
      "app[1]/conf.d/disabled/d.yaml": formatJob("d"),
      "app[1]/nested/c.json": JSON.stringify({
        include: "../citrine.yaml",
        jobs: { c: { command: "x", onFailure: "a", triggers: [{ every: "1h", calendar: "off" }] } },
      }),
    });
    const directory = dirname(config.file);
    expect(config.definitions.jobs.map(({ name, options }) => [name, options.cwd])).to.deep.equal([
      ["a", join(directory, "conf.d")],
      ["b", join(directory, "conf.d")],
      ["c", join(directory, "nested")],
    ]);
    expect(config.dispatch.launches).to.have.keys("l");
    expect(config.files).to.have.length(4);
    expect(config.warnings).to.deep.equal([]);
  });

  it("limits the notify rules of an included file to its jobs", async () => {
    const formatRule = (path: string) => `notify: [{ webhook: "http://localhost/${path}" }]\n`;
    const { notifications } = await loadFiles({
      "citrine.yaml": `include: b.yaml\n${formatRule("all")}${formatJob("a")}`,
      "b.yaml": `${formatRule("b")}${formatJob("b")}`,
    });
    expect(notifications.notify.map(({ webhook, jobs }) => [webhook, jobs?.map(({ name }) => name)])).to.deep.equal([
      ["http://localhost/all", undefined],
      ["http://localhost/b", ["b"]],
    ]);
  });

  it("accepts a glob without matches, and warns if its directory is missing", async () => {
    const config = await loadFiles({
      "citrine.yaml": "include:\n  - conf.d/*.yaml\n  - cnof.d/*.yaml",
      "conf.d/x": "",
    });
    expectDiagnostics(getWarnings(config), [["citrine.yaml:3", "cnof.d"]]);
  });

  const CALENDAR = "calendars:\n  off: { type: weekly, exclude: [SUN] }\n";
  const INVALID_FILES = [
    ["a duplicate job", formatJob("a"), "other.yaml:2", ['"a"', "citrine.yaml:3"]],
    ["a duplicate calendar", CALENDAR, "other.yaml:2", ['"off"', "citrine.yaml:5"]],
    ["a duplicate pool", "pools:\n  p: [two]", "other.yaml:2", ['"p"', "citrine.yaml:6"]],
    ["a global setting", `${formatJob("b")}store: elsewhere`, "other.yaml:3", ["store", "citrine.yaml"]],
    [
      "an unknown pool",
      "launches:\n  l: { application: x, pool: q, asap: true, agents: [{ agentId: A }] }",
      "other.yaml:2",
      ['"q"'],
    ],
    ["a missing include", "include: missing.yaml", "other.yaml:1", ["missing.yaml"]],
    ["no content", "", "other.yaml:1", ["empty"]],
    ["Quartz XML", "<quartz/>", "citrine.yaml:1", ["quartz.files"]],
  ];
  for (const [title, text, location, values] of INVALID_FILES) {
    it(`rejects an included file with ${title}`, async () => {
      const main = `include: other.yaml\n${formatJob("a")}${CALENDAR}pools: { p: [one] }`;
      expectDiagnostic(await captureConfigError({ "citrine.yaml": main, "other.yaml": text }), location, values);
    });
  }
});

describe("defaults", () => {
  it("apply to every job, under its own keys and the defaults of its file", async () => {
    const config = await loadFiles({
      "citrine.yaml": `
include: conf.d/*.yaml
defaults: { timeout: 1h, retry: 2, cwd: work, env: { A: a, B: b }, onFailure: alert }
jobs:
  own: { command: x, timeout: 5m, env: { B: own }, onFailure: [] }
  alert: { http: "https://example.com" }`,
      "conf.d/a.yaml": "defaults: { retry: 0, env: { C: c } }\njobs: { included: { command: x } }",
    });
    const getJob = (name: string) => getByName(config.definitions.jobs, name);
    const cwd = join(dirname(config.file), "work");
    expect(getJob("own")).to.deep.include({ timeout: "5m", retry: 2, onFailure: [] });
    expect(getJob("own").options).to.deep.equal({ command: "x", cwd, env: { A: "a", B: "own" } });
    expect(getJob("included")).to.include({ timeout: "1h", retry: 0, onFailure: "alert" });
    expect(getJob("included").options).to.deep.equal({ command: "x", cwd, env: { A: "a", B: "b", C: "c" } });
    expect(getJob("alert").options).to.deep.equal({ url: "https://example.com", timeout: "1h" });
    expect(getJob("alert")).not.to.have.property("onFailure");
  });

  it("are the location of an error in an inherited value", async () => {
    const files = { "citrine.yaml": "include: a.yaml\ndefaults:\n  timeout: soon", "a.yaml": formatJob("a") };
    expectDiagnostic(await captureConfigError(files), "citrine.yaml:3", ["soon"]);
  });
});

describe("a duration without a unit", () => {
  const TEMPLATES = [
    "jobs: { a: { command: x, timeout: VALUE } }",
    "jobs: { a: { command: x, killAfter: VALUE } }",
    "jobs: { a: { command: x, retry: { attempts: 2, delay: VALUE } } }",
    "jobs: { a: { command: x, rateLimit: { max: 1, per: VALUE } } }",
    "jobs: { a: { command: x, triggers: [{ every: VALUE }] } }",
    "jobs: { a: { http: { url: 'http://localhost', timeout: VALUE } } }",
    "jobs: { a: { message: { queue: q, text: t, expiresAfter: VALUE } } }",
    "{ defaults: { timeout: VALUE }, jobs: {} }",
    "{ grace: VALUE, jobs: {} }",
    "{ lease: VALUE, jobs: {} }",
  ];
  for (const template of TEMPLATES) {
    it(`is rejected under 1000 in ${template}`, async () => {
      expectDiagnostic(await captureConfigError(template.replace("VALUE", "300")), "citrine.yaml:1", ["300s", "300ms"]);
      for (const value of ["1000", "300ms"]) await loadFiles(template.replace("VALUE", value));
    });
  }

  it("may be zero", async () => {
    expect((await loadFiles("grace: 0\njobs: {}")).grace).to.equal(0);
  });
});
