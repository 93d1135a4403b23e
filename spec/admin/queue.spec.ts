import { expect } from "chai";
import { LAUNCH_HANDLER } from "../../lib/dispatch/launch.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createAdminClient, HOUR, MINUTE, runCleanups, startScheduler, toIsoTime } from "./fixture.ts";

async function startQueue() {
  const fixture = await startScheduler();
  const admin = createAdminClient(fixture);
  const enqueue = async (input) => (await admin.callApi("POST /api/fires", input)).fireId;
  const getFire = (id) => admin.callApi("GET /api/fires/get", { id });
  const countFires = async (filter = {}) => (await admin.callApi("GET /api/fires/count", filter)).count;
  return { ...fixture, ...admin, enqueue, getFire, countFires };
}

describe("the HTTP API's queue routes", () => {
  afterEach(runCleanups);

  it("enqueue with a delay, a time, a priority, a key or a debounce", async () => {
    const { enqueue, getFire, countFires, advanceTo } = await startQueue();
    const id = await enqueue({ job: "ok", data: { to: "é" }, delay: "5m", priority: 9, key: "k" });
    expect(await enqueue({ job: { name: "ok" }, key: "k" })).to.equal(id);
    expect(await getFire(id)).to.deep.include({
      state: "pending",
      data: { to: "é" },
      priority: 9,
      dueAt: toIsoTime(5 * MINUTE),
    });
    expect(await getFire(await enqueue({ job: "ok", at: toIsoTime(HOUR) }))).to.include({ dueAt: toIsoTime(HOUR) });
    const debounce = { key: "doc", wait: "1m" };
    const debouncedId = await enqueue({ job: "ok", data: 1, debounce });
    expect(await enqueue({ job: "ok", data: 2, debounce })).to.equal(debouncedId);
    await advanceTo(5 * MINUTE);
    expect(await getFire(debouncedId)).to.include({ state: "succeeded", data: 2 });
    expect([await countFires(), await countFires({ job: "ok", state: "succeeded" })]).to.deep.equal([1, 2]);
  });

  it("enqueue a batch atomically, and locate its errors", async () => {
    const { callApi, captureApiError, countFires, getFire } = await startQueue();
    const fires = [1, 2].map((data) => ({ job: "ok", data, delay: "1h" }));
    for (const [fire, status, field] of [
      [{ job: "none", data: 1 }, 404, "job"],
      [{ job: "ok", delay: "soon" }, 400, "delay"],
    ]) {
      expect(await captureApiError("POST /api/fires/batch", { fires: [...fires, fire] })).to.deep.include({
        status,
        path: ["fires", 2, field],
      });
    }
    expect(await countFires()).to.equal(0);
    const { fireIds } = await callApi("POST /api/fires/batch", { fires });
    expect((await Promise.all(fireIds.map(getFire))).map(({ data }) => data)).to.deep.equal([1, 2]);
  });

  it("accept no handler or options, and no data for a launch", async () => {
    const { scheduler, captureApiError, countFires } = await startQueue();
    await scheduler.addJob({ name: "launch", handler: LAUNCH_HANDLER });
    for (const field of ["handler", "options", "client", "retry"])
      expect(await captureApiError("POST /api/fires", { job: "ok", [field]: "ok" })).to.include({ status: 400 });
    const launch = { job: "launch", data: { agents: [] } };
    expect(await captureApiError("POST /api/fires", launch)).to.deep.include({ code: "FORBIDDEN", path: ["data"] });
    expect(await captureApiError("POST /api/fires/batch", { fires: [{ job: "launch" }, launch] })).to.deep.include({
      code: "FORBIDDEN",
      path: ["fires", 1, "data"],
    });
    expect(await countFires()).to.equal(0);
  });

  it("wait for a result, a failure or a cancellation, up to the timeout", async () => {
    const { scheduler, enqueue, callApi, captureApiError, advanceTo } = await startQueue();
    scheduler.addHandler("double", ({ data }) => data * 2);
    await scheduler.addJob({ name: "double", handler: "double" });
    const ids = await Promise.all(
      ["double", "fail", "ok", "slow"].map((job) => enqueue({ job, data: 21, delay: "10s" })),
    );
    expect(await callApi("GET /api/fires/result", { id: ids[0], timeout: 0 })).to.deep.equal({ state: "pending" });
    const waitForResult = scheduler.waitForResult.bind(scheduler);
    let waiterCount = 0;
    scheduler.waitForResult = (...args) => ++waiterCount && waitForResult(...args);
    const responses = Promise.all(ids.map((id) => callApi("GET /api/fires/result", { id, timeout: 20_000 })));
    await waitUntil("the long polls to start", () => waiterCount === ids.length);
    await callApi("POST /api/fires/cancel", { ids: [ids[2]] });
    await advanceTo(20_000);
    const [succeeded, failed, cancelled, running] = await responses;
    expect([succeeded, running]).to.deep.equal([{ state: "succeeded", result: 42 }, { state: "running" }]);
    expect([failed.state, failed.error.message, cancelled.state]).to.deep.equal(["failed", "disk full", "cancelled"]);
    expect(await captureApiError("GET /api/fires/result", { id: ids[0], timeout: HOUR })).to.deep.include({
      path: ["timeout"],
    });
    for (const route of ["get", "result", "explain"])
      expect(await captureApiError(`GET /api/fires/${route}`, { id: "none" })).to.include({ status: 404 });
  });

  it("stop waiting when the client disconnects", async () => {
    const { enqueue, send } = await startQueue();
    const id = await enqueue({ job: "ok", delay: "1h" });
    const response = await send(`/api/fires/result?id=${id}`, { signal: AbortSignal.timeout(5) });
    expect(await response.json()).to.deep.equal({ state: "pending" });
  });

  it("list, retry and delete failed fires, by id and by filter", async () => {
    const { enqueue, callApi, getFire, countFires, advanceTo } = await startQueue();
    const ids = await Promise.all([1, 2, 3].map((data) => enqueue({ job: "fail", data })));
    await advanceTo(0);
    const page = await callApi("GET /api/fires", { job: "fail", state: "failed", limit: 2 });
    const rest = await callApi("GET /api/fires", { state: "failed", after: page.next });
    expect([...page.items, ...rest.items].map(({ id }) => id)).to.have.members(ids);
    expect(await callApi("POST /api/fires/retry", { ids: [ids[0], "none"] })).to.deep.equal({ count: 1 });
    await advanceTo(0);
    expect(await callApi("POST /api/fires/retry", { job: "fail" })).to.deep.equal({ count: 3 });
    await advanceTo(0);
    expect((await getFire(ids[0])).errors.map(({ attempt }) => attempt)).to.deep.equal([1, 2, 3]);
    expect((await callApi("GET /api/history", { fire: ids[1] })).items.map(({ attempt }) => attempt)).to.deep.equal([
      2, 1,
    ]);
    const [stats] = (await callApi("GET /api/jobs/stats")).items;
    expect(stats).to.include({ failed: 7, failedFires: 3, pending: 0 });
    expect(await callApi("POST /api/fires/delete", { job: "ok" })).to.deep.equal({ count: 0 });
    expect(await callApi("POST /api/fires/delete", { state: "failed" })).to.deep.equal({ count: 3 });
    expect(await countFires({ state: "failed" })).to.equal(0);
  });

  it("group a job's only failed fire beside thousands of another job's", async () => {
    const { scheduler, callApi, advanceTo } = await startQueue();
    await scheduler.addJob({ name: "nightly", handler: "fail" });
    await scheduler.enqueueMany([...Array.from({ length: 5001 }, () => ({ job: "fail" })), { job: "nightly" }]);
    await advanceTo(0);
    const { items, more } = await callApi("GET /api/fires/errors");
    expect([more, ...items.map(({ ids, latest }) => `${latest.job.name} ${ids.length}`)]).to.deep.equal([
      true,
      "fail 5000",
      "nightly 1",
    ]);
  });

  it("never read an empty or ambiguous selection as all fires", async () => {
    const { enqueue, callApi, captureApiError, countFires, advanceTo } = await startQueue();
    await Promise.all([enqueue({ job: "fail" }), enqueue({ job: "ok", delay: "1h" })]);
    await advanceTo(0);
    for (const route of ["retry", "cancel", "delete"].map((action) => `POST /api/fires/${action}`)) {
      for (const body of [{}, { ids: [], job: "ok" }, { id: "x" }, { job: null }, { job: "" }, { state: "all" }])
        expect(await captureApiError(route, body), JSON.stringify(body)).to.include({ status: 400 });
      expect(await callApi(route, { ids: [] })).to.deep.equal({ count: 0 });
    }
    expect([await countFires(), await countFires({ state: "failed" })]).to.deep.equal([1, 1]);
  });

  it("explain the limit that a fire waits for, and cancel a job's fires", async () => {
    const { scheduler, enqueue, callApi, captureApiError, countFires, advanceTo } = await startQueue();
    await scheduler.addJob({ name: "sync", handler: "slow", concurrency: { max: 1, name: "vendor" } });
    await enqueue({ job: "sync" });
    const id = await enqueue({ job: "sync" });
    await advanceTo(MINUTE);
    expect((await callApi("GET /api/fires/explain", { id })).next).to.contain("vendor");
    expect((await callApi("GET /api/jobs/explain", { name: "sync" })).text).to.contain("vendor");
    expect(await captureApiError("GET /api/triggers/explain", { name: "sync" })).to.include({ status: 404 });
    expect(await callApi("POST /api/fires/cancel", { job: "sync" })).to.deep.equal({ count: 2 });
    await advanceTo(2 * MINUTE);
    expect(await countFires({ job: "sync", state: "cancelled" })).to.equal(2);
  });
});
