import { basename } from "node:path";
import { expect } from "chai";
import { loadConfig, resolveStore } from "../../lib/config/index.ts";
import {
  captureConfigError,
  expectDiagnostic,
  expectDiagnostics,
  expectSomeDiagnostic,
  getFixturePath,
  getWarnings,
  loadFiles,
} from "./helpers.ts";

const createProperties = (...lines: string[]) => ({
  "quartz.properties": lines.map((line) => `org.quartz.${line}`).join("\n"),
});
const JOBS_PLUGIN = "plugin.x.class = org.quartz.plugins.xml.XMLSchedulingDataProcessorPlugin";
const JDBC = ["jobStore.class = org.quartz.impl.jdbcjobstore.JobStoreTX", "jobStore.dataSource = db"];

describe("Quartz's properties", () => {
  it("single-node.properties: settings, two jobs files, and the keys that are ignored", async () => {
    const config = await loadConfig(getFixturePath("single-node.properties"));
    const scheduler = { concurrency: 6, misfireThreshold: 45_000 };
    expect(config).to.deep.include({ name: "CaféScheduler", scheduler, scanInterval: 30_000 });
    expect(resolveStore(config.store)).to.deep.equal({ kind: "memory" });
    expect(config.files.map((file) => basename(file))).to.deep.equal([
      "single-node.properties",
      "everyday.xml",
      "latin1-local-times.xml",
    ]);
    expect(config.definitions.triggers).to.have.length(6);
    expect(
      getWarnings(config)
        .join("\n")
        .match(/(?<=: org\.quartz\.)\S+/g),
    ).to.have.members([
      ...["scheduler.skipUpdateCheck", "scheduler.rmi.export", "threadPool.class", "threadPool.threadPriority"],
      ...["plugin.trail.class", "plugin.trail.jobSuccessMessage"],
    ]);
  });

  it("cluster.properties: the named data source, with its password left as a reference", async () => {
    const config = await loadConfig(getFixturePath("cluster.properties"));
    expect(config.scheduler).to.deep.equal({ concurrency: 12, lease: 14_500 });
    expect(resolveStore(config.store, { DEPOT_DB_PASSWORD: "p@ss" })).to.deep.equal({
      kind: "postgres",
      url: "postgres://depot_app:p%40ss@db.example.invalid:5432/depot?sslmode=require",
      schema: "sched",
    });
    expect(() => resolveStore(config.store, {})).to.throw(/DEPOT_DB_PASSWORD/);
    expectSomeDiagnostic(getWarnings(config), "cluster.properties", ["sched.DEPOT_"]);
    expectSomeDiagnostic(getWarnings(config), "cluster.properties", ["dataSource.unused.URL"]);
  });

  it("reads .NET's keys, paths and connection strings", async () => {
    const config = await loadFiles({
      "quartz.config": `quartz.threadPool.maxConcurrency = 3
quartz.jobStore.type = Quartz.Impl.AdoJobStore.JobStoreTX, Quartz
quartz.jobStore.dataSource = default
quartz.dataSource.default.provider = Npgsql
quartz.dataSource.default.connectionString = Port=5433;Server=db;Database=app;User Id=me;Password="hunter;2";SSL Mode=VerifyFull;Pooling=true
quartz.plugin.xml.type = Quartz.Plugin.Xml.XMLSchedulingDataProcessorPlugin, Quartz.Plugins
quartz.plugin.xml.fileNames = ~/conf/jobs.xml`,
      "conf/jobs.xml": "<job-scheduling-data/>",
    });
    expect(config.scheduler).to.deep.equal({ concurrency: 3 });
    expect(config.store.location).to.equal("postgres://me:hunter%3B2@db:5433/app?sslmode=verify-full");
    expectSomeDiagnostic(getWarnings(config), "quartz.config:5", ["Pooling"]);
    expectSomeDiagnostic(getWarnings(config), "conf/jobs.xml:1", ["jobs"]);
    expect(config.warnings.join()).not.to.contain("hunter");
  });

  it("keeps the failover hosts and TLS settings of a data source", async () => {
    const url = "jdbc:postgresql://a:5433,b/app?targetServerType=primary&ssl=FALSE&uselibpqcompat=true";
    const jdbc = await loadFiles(createProperties(...JDBC, `dataSource.db.URL = ${url}`));
    expect(jdbc.store.location).to.equal("postgres://a:5433,b/app?ssl=false&uselibpqcompat=true");
    expect(jdbc.warnings.join()).not.to.include("targetServerType");
    const connectionString = "dataSource.db.connectionString = Host=a, b:5;Port=6;Database=app;Root Certificate=ca.pem";
    const npgsql = await loadFiles(createProperties(...JDBC, "dataSource.db.provider = Npgsql", connectionString));
    expect(npgsql.store.location).to.equal("postgres://a:6,b:5/app?sslrootcert=ca.pem");
  });

  it("reads both Latin-1 and UTF-8", async () => {
    for (const encoding of ["latin1", "utf8"] as const) {
      const bytes = Buffer.from("org.quartz.scheduler.instanceName = Café", encoding);
      expect((await loadFiles({ "quartz.properties": bytes })).name).to.equal("Café");
    }
  });

  it("falls back to a state directory for an unsupported database, unless it is clustered", async () => {
    const mysql = [...JDBC, "dataSource.db.URL = jdbc:mysql://db/app"];
    const single = await loadFiles(createProperties(...mysql));
    expect(resolveStore(single.store).kind).to.equal("file");
    expectSomeDiagnostic(getWarnings(single), "quartz.properties:1:1", ["PostgreSQL", "directory"]);
    const cluster = await loadFiles(createProperties(...mysql, "jobStore.isClustered = true"));
    expect(() => resolveStore(cluster.store))
      .to.throw(/quartz.properties:1:1: .*PostgreSQL.*--state/)
      .with.property("code", "INVALID_CONFIG");
  });

  it("requires a shared store for a clustered Spring Boot config", async () => {
    const resolveSpringStore = async (...lines: string[]) =>
      resolveStore((await loadFiles({ "application.properties": lines.join("\n") })).store, { PASS: "p/w" });
    const jdbc = "spring.quartz.job-store-type=JDBC";
    const clustered = "spring.quartz.properties.org.quartz.jobStore.isClustered=true";
    for (const lines of [
      [clustered],
      [clustered, jdbc],
      [clustered, jdbc, "spring.datasource.url=jdbc:mysql://db/app"],
      ["spring.quartz.properties[org.quartz.jobStore.isClustered]=true"],
    ]) {
      const error = await resolveSpringStore(...lines).catch((thrown) => thrown);
      expect(error.code).to.equal("INVALID_CONFIG");
      expect(error.message).to.match(/application.properties:1:1: .*--state/);
    }
    const dataSource = ["url=jdbc:postgresql://db/app", "username=me", `password=\${PASS}`].map(
      (line) => `spring.datasource.${line}`,
    );
    expect(await resolveSpringStore(clustered, jdbc, ...dataSource)).to.include({ url: "postgres://me:p%2Fw@db/app" });
    expect(await resolveSpringStore(clustered.replace("true", "false"), jdbc)).to.include({ kind: "file" });
  });

  it("finds a jobs file from the root of the class path", async () => {
    const config = await loadFiles({
      "resources/org/shop/quartz.properties": `org.quartz.${JOBS_PLUGIN}\norg.quartz.plugin.x.fileNames = org/shop/a.xml, classpath:/jobs/b.xml`,
      "resources/org/shop/a.xml": "<job-scheduling-data/>",
      "resources/jobs/b.xml": "<job-scheduling-data/>",
    });
    expect(config.files.slice(1).map((file) => file.replace(/.*resources/, ""))).to.deep.equal([
      "/org/shop/a.xml",
      "/jobs/b.xml",
    ]);
  });

  it("does not use a Spring placeholder as the password", async () => {
    const { store } = await loadFiles(
      createProperties(...JDBC, "dataSource.db.URL = jdbc:postgresql:app", `dataSource.db.password = \${db.pass}`),
    );
    expect(() => resolveStore(store))
      .to.throw(/quartz.properties:1:1: .*\$\{NAME\}/)
      .with.property("code", "INVALID_CONFIG");
  });

  it("is overridden by the YAML config that references it", async () => {
    const config = await loadFiles({
      "citrine.yaml": "store: postgres://db/new\nconcurrency: 2\nquartz: { files: quartz.properties }",
      ...createProperties(
        "threadPool.threadCount = 9",
        "jobStore.misfireThreshold = 5000",
        "jobStore.class = RAMJobStore",
      ),
    });
    expect(config.store.location).to.equal("postgres://db/new");
    expect(config.scheduler).to.deep.equal({ concurrency: 2, misfireThreshold: 5000 });
  });

  it("requires its jobs files unless failOnFileNotFound is false, and lists a missing one in config.files", async () => {
    expectDiagnostic(await captureConfigError(createProperties(JOBS_PLUGIN)), "quartz.properties:1:1", [
      "quartz_data.xml",
    ]);
    const config = await loadFiles(
      createProperties(JOBS_PLUGIN, "plugin.x.fileNames = later.xml", "plugin.x.failOnFileNotFound = false"),
    );
    expect(basename(config.files[1])).to.equal("later.xml");
    expectDiagnostics(getWarnings(config), [["quartz.properties:2:1", "later.xml", "failOnFileNotFound"]]);
  });

  it("rejects an invalid value, and a file with no Quartz keys", async () => {
    const message = await captureConfigError(createProperties("a = 1", "threadPool.threadCount = 4 # four"));
    expectDiagnostic(message, "quartz.properties:2:1", ["threadPool.threadCount", '"4 # four"']);
    expectDiagnostic(await captureConfigError({ "app.properties": "server.port = 80" }), "app.properties:1:1", [
      "org.quartz.",
    ]);
  });
});
