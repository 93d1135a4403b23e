// biome-ignore-all lint/suspicious/noTemplateCurlyInString: configs refer to secrets this way
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect } from "chai";
import { resolveBroker, resolveStore } from "../../lib/config/connections.ts";
import { loadStoreSetting } from "../../lib/config/store-setting.ts";
import { buildConfigJsonSchema } from "../../lib/config/yaml/json-schema.ts";
import { STARTER_CONFIG } from "../../lib/config/yaml/starter.ts";
import { expectDiagnostics, getByName, getWarnings, loadFiles, withHostTimeZone, writeFiles } from "./helpers.ts";

const FULL_CONFIG = `
timeZone: Europe/Athens
store: ../state
broker: stomp://127.0.0.1:61613
concurrency: 8
misfireThreshold: 2m
grace: 5s
pools:
  night: [cm1, cm1.a.ru]
hosts:
  cm1: { application: shop, agents: agents.mjs }
jobs:
  backup:
    command: ./backup.sh
    overlap: skip
    triggers:
      - cron: "0 0 2 * * ?"
launches:
  Nightly:
    application: shop
    pool: night
    triggers: [{ cron: "0 0 3 * * ?" }]
    agents: [{ agentId: StatusRkk, maxExecutionTime: 60, parameters: { release: 1.10 } }]
`;

describe("a YAML or JSON config", () => {
  it("passes limits and retry jitter to the job's definition", async () => {
    const { definitions } = await loadFiles(`jobs:
  a: { handler: h, concurrency: 3, retry: { attempts: 2, jitter: 0.5 } }
  b: { handler: h, concurrency: { max: 2, by: tenant, name: db }, rateLimit: { max: 9, per: 1m } }`);
    expect(definitions.jobs[0]).to.deep.include({ concurrency: 3, retry: { attempts: 2, jitter: 0.5 } });
    expect(definitions.jobs[1]).to.deep.include({
      concurrency: { max: 2, by: "tenant", name: "db" },
      rateLimit: { max: 9, per: "1m" },
    });
  });

  it("returns settings, jobs, launches and hosts, with paths relative to its directory", async () => {
    const config = await loadFiles(FULL_CONFIG);
    const directory = dirname(config.file);
    const key = { group: "DEFAULT", name: "backup" };
    expect(config).to.deep.include({
      timeZone: "Europe/Athens",
      scheduler: { concurrency: 8, misfireThreshold: 120_000 },
      grace: 5000,
      hosts: [{ name: "cm1", application: "shop", agents: join(directory, "agents.mjs"), concurrency: undefined }],
      definitions: {
        jobs: [{ ...key, handler: "command", options: { command: "./backup.sh", cwd: directory }, overlap: "skip" }],
        triggers: [{ ...key, job: key, cron: "0 0 2 * * ?" }],
        calendars: {},
      },
      files: [config.file],
      warnings: [],
    });
    expect(config.dispatch.launches.Nightly.agents).to.deep.equal([
      { agentId: "StatusRkk", maxExecutionTime: 60, parameters: { release: "1.10" } },
    ]);
    expect(resolveStore(config.store)).to.deep.equal({ kind: "file", directory: join(directory, "../state") });
  });

  it("defaults to the host's time zone, the directory state and no broker", async () => {
    const config = await withHostTimeZone("Asia/Tokyo", () => loadFiles("jobs: {}"));
    expect(config).to.deep.include({ timeZone: "Asia/Tokyo", broker: undefined, scheduler: {} });
    expect(resolveStore(config.store)).to.deep.equal({ kind: "file", directory: join(dirname(config.file), "state") });
  });

  const VARIANTS = {
    "with a BOM and CRLF": `\ufeff${FULL_CONFIG.replaceAll("\n", "\r\n")}`,
    "as UTF-16": Buffer.from(`\ufeff${FULL_CONFIG}`, "utf16le"),
    "between document markers": `---${FULL_CONFIG}---\n`,
  };
  for (const [variant, bytes] of Object.entries(VARIANTS)) {
    it(`loads identically ${variant}`, async () => {
      const [expected, actual] = [await loadFiles(FULL_CONFIG), await loadFiles({ "citrine.yaml": bytes })];
      expect(actual.definitions.triggers).to.deep.equal(expected.definitions.triggers);
      expect(actual.dispatch).to.deep.equal(expected.dispatch);
    });
  }

  it("reads JSON, indented with tabs", async () => {
    const json = { $schema: "x", jobs: { a: { handler: "h", data: { n: -1.5e30, s: "7", z: null, "😀": [true] } } } };
    const { definitions } = await loadFiles({ "citrine.json": JSON.stringify(json, null, "\t") });
    expect(definitions.jobs).to.deep.equal([{ group: "DEFAULT", name: "a", ...json.jobs.a }]);
  });

  it("keeps unquoted names verbatim", async () => {
    const names = ["007", "7", "no", "on", "1.10", "1e3", "0x1F", "True", "2030-01-01", "~", "constructor"];
    const jobs = names.map(
      (name) => `  ${name}: { handler: h, group: ${name}, triggers: [{ name: ${name}, every: 1h }] }`,
    );
    const { definitions } = await loadFiles(`jobs:\n${jobs.join("\n")}\n  null: { handler: h }`);
    expect(definitions.jobs.map(({ name }) => name)).to.have.members([...names, "null"]);
    expect(definitions.triggers.map(({ group, name }) => [group, name])).to.have.deep.members(names.map((n) => [n, n]));
  });

  it("resolves the type of other plain scalars from the schema", async () => {
    const { definitions } = await loadFiles(`
jobs:
  a:
    command: [chmod, 0644, true]
    env: { PORT: 8080, VERSION: 1.10, DEBUG: False }
    recover: False
    retry: { attempts: 03, factor: 1.50 }
    data: { zip: 01234, price: 1.50, id: 9007199254740993, open: true, answer: no, none: ~, __proto__: 1 }`);
    const [job] = definitions.jobs;
    expect(job.options).to.deep.include({
      command: ["chmod", "0644", "true"],
      env: { PORT: "8080", VERSION: "1.10", DEBUG: "False" },
    });
    expect(job).to.deep.include({ recover: false, retry: { attempts: 3, factor: 1.5 } });
    expect(JSON.stringify(job.data)).to.equal(
      '{"zip":"01234","price":1.5,"id":"9007199254740993","open":true,"answer":"no","none":null,"__proto__":1}',
    );
  });

  it("coerces a quoted number or boolean where the schema accepts no string", async () => {
    const { definitions } = await loadFiles('jobs:\n  a: { handler: "1", retry: "2", recover: "false", data: ["3"] }');
    expect(definitions.jobs[0]).to.deep.include({ handler: "1", retry: 2, recover: false, data: ["3"] });
  });

  it("shares settings through anchors under x- keys", async () => {
    const { definitions } = await loadFiles(`
x-defaults: &defaults { overlap: skip, retry: 2, handler: h }
jobs:
  a: { <<: *defaults, retry: 5 }
  b: *defaults`);
    expect(definitions.jobs.map(({ overlap, retry }) => `${overlap} ${retry}`)).to.deep.equal(["skip 5", "skip 2"]);
  });

  it("maps each job kind to its handler and options", async () => {
    const config = await loadFiles(`
jobs:
  ping: { http: "https://example.com/", timeout: 20m }
  code: { module: lib/report.mjs }
  note: { message: { queue: orders, json: { id: 7 } } }
  home: { command: ls, cwd: ~/work, group: boot, runAtStart: true }`);
    expect(config.definitions.jobs.map(({ handler, options }) => [handler, options])).to.deep.equal([
      ["http", { url: "https://example.com/", timeout: "20m" }],
      ["module", { path: join(dirname(config.file), "lib/report.mjs") }],
      ["message", { queue: "orders", json: { id: 7 } }],
      ["command", { command: "ls", cwd: "~/work" }],
    ]);
    expect(config.runAtStart).to.deep.equal([{ group: "boot", name: "home" }]);
  });

  it("warns of a host in no pool", async () => {
    const config = await loadFiles("jobs:\n  a: { handler: h }\nhosts:\n  cm9: { application: a, agents: a.js }");
    expectDiagnostics(getWarnings(config), [["citrine.yaml:4:3", '"cm9"', "pool"]]);
  });

  describe("secrets", () => {
    const text = `
store: { url: "postgres://app:\${DB_PASSWORD}@\${DB_HOST}/jobs", schema: night }
broker: { url: "\${BROKER}", ca: ca.pem }
jobs:
  a: { command: env, env: { KEY: "\${PATH}" } }`;
    const environment = { DB_PASSWORD: "p@ss/#?", DB_HOST: "db:5432", BROKER: "amqps://u:p@mq" };

    it("remain references in the config", async () => {
      const config = await loadFiles(text);
      expect(getByName(config.definitions.jobs, "a").options.env).to.deep.equal({ KEY: "${PATH}" });
      expect(config.store.location).to.contain("${DB_PASSWORD}");
    });

    it("are resolved on use, and percent-encoded in URLs", async () => {
      const config = await loadFiles({ "citrine.yaml": text, "ca.pem": "PEM" });
      const url = "postgres://app:p%40ss%2F%23%3F@db:5432/jobs";
      expect(resolveStore(config.store, environment)).to.deep.equal({ kind: "postgres", url, schema: "night" });
      expect(await resolveBroker(config.broker, environment)).to.deep.equal({
        url: "amqps://u:p@mq",
        tls: { ca: "PEM" },
      });
      expect(() => resolveStore(config.store, {})).to.throw(/store.*\$\{DB_PASSWORD\}/);
    });

    it("take TLS files beside a literal failover URL", async () => {
      const text = 'broker: { url: "amqps://a,b", ca: ca.pem }\njobs: {}';
      const { broker } = await loadFiles({ "citrine.yaml": text, "ca.pem": "PEM" });
      expect(await resolveBroker(broker, {})).to.deep.equal({ url: "amqps://a,b", tls: { ca: "PEM" } });
    });

    it("never resolve an invalid or empty URL to a directory", async () => {
      const { store } = await loadFiles("store: ${STORE}\njobs: {}");
      expect(resolveStore(store, { STORE: "/var/lib/x" })).to.deep.equal({ kind: "file", directory: "/var/lib/x" });
      for (const STORE of ["", "mysql://u:pw@db/x", "jdbc:postgresql://db/x", "postgres:/db/x"]) {
        expect(() => resolveStore(store, { STORE }))
          .to.throw(/^store .*postgres:\/\//)
          .with.property("code", "INVALID_CONFIG");
      }
    });
  });
});

describe("loadStoreSetting", () => {
  it("returns the same store as loadConfig", async () => {
    const settings = { "q.properties": "org.quartz.jobStore.class = RAMJobStore" };
    const texts = [
      "jobs: {}",
      "store: 007\njobs: {}",
      "store: { url: postgres://db/x, schema: s }\njobs: {}",
      "quartz: { files: q.properties }",
    ];
    for (const text of texts) {
      const config = await loadFiles({ "citrine.yaml": text, ...settings });
      expect((await loadStoreSetting(config.file)).store).to.deep.equal(config.store);
    }
  });

  it("succeeds while a job is invalid", async () => {
    expect((await loadStoreSetting(writeFiles("store: data\njobs: { a: { comand: x } }"))).store).to.include({
      location: "data",
    });
  });
});

describe("the starter config", () => {
  it("loads unchanged, and with its examples uncommented", async () => {
    const loadJobNames = async (text: string) => (await loadFiles(text)).definitions.jobs.map(({ name }) => name);
    expect(await loadJobNames(STARTER_CONFIG)).to.deep.equal(["hello"]);
    expect(await loadJobNames(STARTER_CONFIG.replace(/^( *)# (?!citrine)/gm, "$1"))).to.deep.equal([
      "hello",
      "backup",
      "ping",
    ]);
  });
});

describe("citrine.schema.json", () => {
  it("is up to date (npm run schema regenerates it)", () => {
    const committed = JSON.parse(readFileSync(new URL("../../citrine.schema.json", import.meta.url), "utf8"));
    expect(committed).to.deep.equal(JSON.parse(JSON.stringify(buildConfigJsonSchema())));
  });
});
