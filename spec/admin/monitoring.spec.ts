import { join } from "node:path";
import { expect } from "chai";
import { MAX_LABELLED_JOBS } from "../../lib/admin/monitoring/job-metrics.ts";
import { FileStore, RamStore } from "../../stores/index.ts";
import { createLatch } from "../state-agent/helpers.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createAdminClient, FaultyStore, HOUR, MINUTE, runCleanups, startDispatch, startScheduler } from "./fixture.ts";

async function scrapeMetrics({ send }) {
  const lines = (await (await send("/metrics")).text()).split("\n").filter((line) => /^\w/.test(line));
  return Object.fromEntries(lines.map((line) => line.split(" ")).map(([series, value]) => [series, Number(value)]));
}

async function fetchHealth({ send }, headers = {}) {
  const response = await send("/health", { headers });
  return { status: response.status, ...(await response.json()) };
}

describe("/metrics", () => {
  afterEach(runCleanups);

  it("does not count a backfill's fires as late", async () => {
    const { scheduler, advanceTo } = await startScheduler(new FileStore(join(createTempDirectory(), "state")));
    const admin = createAdminClient({ scheduler });
    await scheduler.schedule({ name: "yearly", job: "ok", cron: "0 0 0 1 7 ?" });
    await scheduler.backfill("yearly", { from: "2001-01-01T00:00:00Z", to: "2003-01-01T00:00:00Z" });
    await advanceTo(HOUR);
    expect(await scrapeMetrics(admin)).to.include({
      'citrine_fires_total{outcome="succeeded"}': 2,
      citrine_lateness_seconds_sum: 0,
    });
  });

  it("counts fires, skips, lateness, run time and syncs, in series that do not grow with the triggers", async () => {
    const { scheduler, advanceTo } = await startScheduler(new FileStore(join(createTempDirectory(), "state")));
    const admin = createAdminClient({ scheduler });
    const before = await scrapeMetrics(admin);
    await scheduler.schedule([
      { name: "good", job: "ok", every: "5h" },
      { name: "bad", job: "fail", every: "1d" },
      { name: "long", handler: "slow", every: "6h", overlap: "skip", timeout: "7h" },
    ]);
    await advanceTo(8 * HOUR);
    const after = await scrapeMetrics(admin);
    const handlerSeries = Object.keys(after).filter((series) => series.includes("/handler/slow"));
    expect(handlerSeries).to.have.length(4);
    expect(after).to.have.all.keys(...Object.keys(before), ...handlerSeries);
    expect(after).to.include({
      'citrine_fires_total{outcome="succeeded"}': 2,
      'citrine_fires_total{outcome="failed"}': 1,
      'citrine_fires_total{outcome="timed-out"}': 1,
      'citrine_skips_total{reason="overlap"}': 1,
      'citrine_triggers{state="active"}': 3,
      citrine_lateness_seconds_count: 4,
      citrine_run_seconds_sum: 7 * 3600,
      citrine_healthy: 1,
    });
    expect(after.citrine_sync_seconds_count).to.be.above(0);
    expect(after).not.to.have.any.keys("citrine_live_hosts", "citrine_broker_connected");
  });

  it("reports each job's runs, queue depth, oldest due fire and retained failures", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.addJob({ group: "ops", name: "sync", handler: "slow", concurrency: 1 });
    const job = { group: "ops", name: "sync" };
    await scheduler.enqueueMany([
      { job },
      { job },
      { job },
      { job: "fail" },
      { job: "ok" },
      { job: "ok", delay: "1d" },
    ]);
    await advanceTo(MINUTE);
    expect(await scrapeMetrics(createAdminClient({ scheduler }))).to.include({
      'citrine_job_runs_total{job_name="ok",outcome="succeeded"}': 1,
      'citrine_job_runs_total{job_name="fail",outcome="failed"}': 1,
      'citrine_job_runs_total{job_name="slow",outcome="failed"}': 0,
      'citrine_job_fires{job_name="ops/sync",state="pending"}': 2,
      'citrine_job_fires{job_name="ops/sync",state="running"}': 1,
      'citrine_job_fires{job_name="fail",state="failed"}': 1,
      'citrine_job_oldest_due_seconds{job_name="ops/sync"}': 60,
      'citrine_job_oldest_due_seconds{job_name="ok"}': 0,
      citrine_failed_fires: 1,
    });
  });

  it("sums the jobs beyond the cap under one label, and keeps each label once it is assigned", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    const admin = createAdminClient({ scheduler });
    const names = Array.from({ length: MAX_LABELLED_JOBS + 5 }, (_, index) => `job-${index}`);
    await scheduler.addJob(names.map((name) => ({ name, handler: "ok" })));
    await scheduler.enqueueMany(names.map((job) => ({ job })));
    await advanceTo(0);
    const before = await scrapeMetrics(admin);
    expect(Object.keys(before).filter((series) => series.startsWith("citrine_job_"))).to.have.length(
      8 * (MAX_LABELLED_JOBS + 1),
    );
    await scheduler.enqueueMany([{ job: "ok" }, { job: "ok" }, { job: "ok", delay: "1h" }]);
    await advanceTo(0);
    const after = await scrapeMetrics(admin);
    expect(after).to.have.all.keys(before);
    expect(after).to.include({
      'citrine_job_runs_total{job_name="/other",outcome="succeeded"}': 7,
      'citrine_job_fires{job_name="/other",state="pending"}': 1,
    });
  });

  it("reuses the result of a slow scan, and does not wait for the next one", async () => {
    const store = new RamStore();
    const { scheduler, clock } = await startScheduler(store);
    const admin = createAdminClient({ scheduler });
    const series = 'citrine_job_fires{job_name="ok",state="pending"}';
    const listQueueStats = store.listQueueStats.bind(store);
    store.listQueueStats = () => clock.advance("1s").then(listQueueStats);
    expect((await scrapeMetrics(admin))[series]).to.equal(0);
    await scheduler.enqueue("ok", undefined, { delay: "1h" });
    expect((await scrapeMetrics(admin))[series]).to.equal(0);
    await clock.advance("50s");
    const scanLatch = createLatch();
    store.listQueueStats = () => scanLatch.action().then(listQueueStats);
    expect((await scrapeMetrics(admin))[series]).to.equal(0);
    scanLatch.open();
    expect((await scrapeMetrics(admin))[series]).to.equal(1);
  });

  it("reports live hosts and the broker's backlog", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    const { manager, broker } = await startDispatch(scheduler, advanceTo);
    const to = { application: "app", hosts: ["cm2"] };
    await broker.send({ destination: { kind: "queue", name: "am-to-any" }, to, body: "{}" });
    const admin = createAdminClient({ scheduler, manager });
    expect(await scrapeMetrics(admin)).to.include({
      citrine_live_hosts: 1,
      citrine_broker_connected: 1,
      'citrine_broker_backlog{queue="am-to-any"}': 1,
    });
    const { hosts, launches } = await admin.callApi("GET /api/dispatch", { search: "INB" });
    expect([hosts[0].launches, launches.items[0].hosts[0].state]).to.deep.equal([["Inbox"], "running"]);
  });
});

describe("/health", () => {
  afterEach(runCleanups);

  it("returns 503 while the store cannot write, and includes problems only with the token", async () => {
    const store = new FaultyStore();
    const admin = createAdminClient(await startScheduler(store));
    expect(await fetchHealth(admin)).to.deep.include({ status: 200, ok: true, failing: [] });
    store.problem = "cannot write /srv/state";
    const anonymous = await fetchHealth(admin, { authorization: undefined });
    expect(anonymous).to.deep.equal({ status: 503, ok: false, failing: ["store"], state: "started" });
    expect((await fetchHealth(admin)).problems).to.deep.equal([store.problem]);
    expect((await admin.callApi("GET /api/status")).health.store.problem).to.equal(store.problem);
    expect(await scrapeMetrics(admin))
      .to.include({ citrine_healthy: 0 })
      .and.not.have.any.keys('citrine_triggers{state="active"}');
    store.problem = undefined;
    expect((await fetchHealth(admin)).status).to.equal(200);
  });

  it("returns 503 while the loop is stalled on a store that does not respond", async () => {
    const store = new RamStore();
    const { scheduler, clock } = await startScheduler(store);
    const admin = createAdminClient({ scheduler });
    const pollLatch = createLatch();
    const originalPoll = store.poll.bind(store);
    store.poll = (...args) => pollLatch.action().then(() => originalPoll(...args));
    await scheduler.fireJob("ok");
    await pollLatch.entered;
    // Advancing the clock would wait for the loop.
    const later = clock.monotonic() + HOUR;
    clock.monotonic = () => later;
    const health = await fetchHealth(admin);
    pollLatch.open();
    expect(health).to.deep.include({ status: 503, failing: ["scheduler"] });
    await waitUntil("the loop to recover", async () => (await fetchHealth(admin)).ok);
  });

  it("returns 503 when the scheduler is closed", async () => {
    const { scheduler } = await startScheduler();
    const admin = createAdminClient({ scheduler });
    await scheduler.close();
    expect(await fetchHealth(admin)).to.deep.include({ status: 503, failing: ["scheduler"] });
    expect(await admin.captureApiError("GET /api/triggers")).to.include({ status: 503, code: "CLOSED" });
  });

  it("returns 503 when the broker is disconnected, with or without a manager", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    const { manager, broker } = await startDispatch(scheduler, advanceTo);
    const admins = [createAdminClient({ scheduler, manager }), createAdminClient({ scheduler, broker })];
    for (const admin of admins) expect((await fetchHealth(admin)).status).to.equal(200);
    await broker.close();
    for (const admin of admins) expect(await fetchHealth(admin)).to.deep.include({ status: 503, failing: ["broker"] });
  });
});
