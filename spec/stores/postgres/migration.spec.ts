import { readFileSync } from "node:fs";
import { expect } from "chai";
import { silentLogger } from "../../../lib/common/logger.ts";
import { ManualClock, Scheduler } from "../../../lib/index.ts";
import { OutboxChannel } from "../../../lib/transitions/outbox.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { getSharedPostgres, postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { captureRejection, MINUTE } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import {
  addCleanup,
  beginTransaction,
  createSchemaName,
  generateArray,
  openStore,
  runCleanups,
  startProxy,
} from "./support.ts";

const FIXTURE = readFileSync(new URL("../../fixtures/postgres-v1.sql", import.meta.url), "utf8");
const FIXTURE_START_TIME = Date.parse("2030-01-01T00:00:00Z");
const FIXTURE_END_TIME = FIXTURE_START_TIME + 31_000;
const VERSION_1_TABLES = [
  "jobs",
  "calendars",
  "triggers",
  "removed",
  "fires",
  "pauses",
  "gates",
  "nodes",
  "notes",
  "history",
  "ledger",
];
const EXPECTED_COUNTS = { jobs: 5, active: 7, removed: 4, running: 1, pending: 1, calendars: 1 };

/** The queries in the docs of version 0.1.0. */
const DOCUMENTED_QUERIES = [
  "SELECT id, job, due_at, hold, record->>'timesFired' AS fired FROM citrine.triggers ORDER BY due_at LIMIT 20",
  "SELECT trigger, node, record->>'attempt' AS attempt FROM citrine.fires WHERE state = 'running'",
  "SELECT recorded_at, trigger, record->>'error' FROM citrine.history WHERE class = 'failed' ORDER BY sequence DESC",
];

async function loadFixture() {
  const url = await (await getSharedPostgres()).createDatabase();
  await runSql(url, FIXTURE);
  return url;
}

const readVersion1Tables = (url) =>
  Promise.all(VERSION_1_TABLES.map((table) => runSql(url, `select t::text from citrine.${table} t order by 1`)));

describeWithProgram(postgres, "PostgresStore: migration from schema version 1", () => {
  afterEach(runCleanups);

  it("converts every record once, when several nodes open the schema together", async () => {
    const url = await loadFixture();
    const historyRows = await runSql(url, "select sequence::integer, trigger from citrine.history order by 1 desc");
    const [store] = await Promise.all(generateArray(3, () => openStore(url)));
    expect(await store.getCounts()).to.eql(EXPECTED_COUNTS);
    expect(Object.fromEntries((await store.list("triggers")).map(({ id, blockedBy }) => [id, blockedBy]))).to.eql({
      blocked: { kind: "job-running", key: "exclusive" },
      "day/in-resumed-group": { kind: "group-paused", key: 'triggers "day"' },
      "night/in-paused-group": { kind: "group-paused", key: 'triggers "night"' },
      "of-paused-job": { kind: "job-paused", key: "paused-job" },
      paused: { kind: "trigger-paused", key: "paused" },
      report: undefined,
      unhandled: { kind: "handler-missing", key: "absent" },
    });
    const [retry, running] = await store.list("fires");
    expect(retry).to.include({ trigger: "retried", attempt: 2, dueAt: FIXTURE_START_TIME + 5 * MINUTE });
    expect(running).to.include({ trigger: "running", hasWaiters: true });
    expect((await store.list("unblockRequests")).map(({ id }) => id)).to.eql(['group-paused:triggers "day"']);
    expect(await store.count("extensionRecords")).to.equal(7);
    const commands = await store.list("outbox");
    expect(commands.map(({ id }) => id.match(/^host-commands\/.*start (\w+) on host1/)[1])).to.eql(["First", "Second"]);
    const history = await store.listHistory({ limit: 100 });
    expect(history.map(({ sequence, trigger }) => ({ sequence, trigger }))).to.eql(historyRows);
    expect(history.map(({ retentionKey }) => retentionKey)).to.include("/handler/work");
    expect(await store.list("runCounts")).to.deep.include({
      id: "/job/report",
      succeeded: 1,
      failed: 0,
      interrupted: 0,
      skipped: 0,
      totalDuration: 0,
    });
  });

  it("returns the same rows for the documented queries, apart from host commands", async () => {
    const url = await loadFixture();
    const runQueries = () => Promise.all(DOCUMENTED_QUERIES.map((sql) => runSql(url, sql)));
    const before = await runQueries();
    await openStore(url);
    for (const [index, rows] of (await runQueries()).entries()) {
      const expected = before[index].filter(({ id, trigger }) => !(id ?? trigger).startsWith("citrine.orders/"));
      expect(rows).to.have.deep.members(expected).and.not.be.empty;
    }
  });

  it("continues the schedule: recovers, retries, unblocks, honours pauses and sends host commands", async () => {
    const clock = new ManualClock(FIXTURE_END_TIME);
    const runs = [];
    const recordRun = (fire) => void runs.push(`${fire.trigger.name} ${fire.attempt}`);
    const handlers = { work: recordRun, flaky: recordRun, slow: recordRun, absent: recordRun };
    const scheduler = await Scheduler.open({
      store: new PostgresStore(await loadFixture()),
      clock,
      handlers,
      lease: "30s",
      logger: silentLogger,
    });
    addCleanup(() => scheduler.close());
    const commands = [];
    scheduler.addOutboxSender(new OutboxChannel("host-commands"), async (message) => commands.push(message));
    await scheduler.start();
    await clock.advanceTo(FIXTURE_START_TIME + 5 * MINUTE);
    expect([...new Set(runs)]).to.have.members([
      "report 1",
      "in-resumed-group 1",
      "unhandled 1",
      "running 2",
      "blocked 1",
      "retried 2",
    ]);
    expect(runs.filter((run) => run === "report 1")).to.have.length(5);
    expect(runs.indexOf("running 2")).to.be.below(runs.indexOf("blocked 1"));
    expect(commands).to.have.length(2);

    await scheduler.resume("paused");
    await scheduler.resumeJob("paused-job");
    await scheduler.resumeGroup("night");
    await clock.advance(0);
    expect(runs).to.include.members(["paused 1", "of-paused-job 1", "in-paused-group 1"]);
  });

  it("changes nothing if the connection fails before the commit, and runs again", async () => {
    const url = await loadFixture();
    const before = await readVersion1Tables(url);
    const proxy = await startProxy(url);
    void proxy.injectFault(/citrine_versions values \(2\)/, "drop-request");
    expect((await captureRejection(openStore(proxy.url))).code).to.equal("STORE_UNAVAILABLE");
    expect(await readVersion1Tables(url)).to.eql(before);
    expect(await (await openStore(url)).getCounts()).to.eql(EXPECTED_COUNTS);
  });

  it("waits for an open version 1 transaction, and makes later ones fail", async () => {
    const url = await loadFixture();
    const oldNode = await beginTransaction(url);
    await oldNode.query(`insert into citrine.gates values ('paused job x', '{"id":"paused job x"}')`);
    const opening = openStore(url);
    const waitingLocks = "select from pg_locks where relation = 'citrine.gates'::regclass and not granted";
    await waitUntil("the migration to wait", async () => (await runSql(url, waitingLocks)).length > 0);
    await oldNode.query("commit");
    expect((await (await opening).list("unblockRequests")).map(({ id }) => id)).to.include("job-paused:x");
    // Every version 1 transaction writes `ledger`, and every version 1 poll calls `outlook`.
    expect((await captureRejection(oldNode.query("update citrine.ledger set serial = 1"))).code).to.equal("42P01");
    expect((await captureRejection(oldNode.query("select citrine.outlook('')"))).code).to.equal("42883");
  });

  it("requires the owner's role, and extends other roles' privileges to the new tables", async () => {
    const url = await loadFixture();
    const role = createSchemaName();
    await runSql(
      url,
      `create role ${role} login; grant usage on schema citrine to ${role};
      grant select, insert, update, delete on all tables in schema citrine to ${role}`,
    );
    const roleUrl = url.replace("postgres@", `${role}@`);
    const error = await captureRejection(openStore(roleUrl));
    expect(error.code).to.equal("STORE_FAILED");
    expect(error.message).to.include("version 1");
    await openStore(url);
    const store = await openStore(roleUrl);
    expect(await store.list("outbox")).to.have.length(2);
    expect(await store.list("runCounts")).not.to.be.empty;
  });
});
