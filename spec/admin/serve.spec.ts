import { spawnSync } from "node:child_process";
import { chmodSync, existsSync, mkdirSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { serialize } from "node:v8";
import { expect } from "chai";
import { createSocketClient, EXECUTE_PATH, executeOverSocket } from "../../lib/admin/client.ts";
import { dashboardToken, serveDashboard, serveSocket } from "../../lib/admin/index.ts";
import { createRemoteApi } from "../../lib/client/api.ts";
import { createTempDirectory } from "../support/temp.ts";
import { captureRejection } from "../support/test-context.ts";
import { closeAfterTest, runCleanups, type SchedulerFixture, startDispatch, startScheduler, TOKEN } from "./fixture.ts";

const getFileMode = (path: string) => statSync(path).mode & 0o777;

describe("serving the API", () => {
  let scheduler: SchedulerFixture["scheduler"];
  beforeEach(async () => {
    ({ scheduler } = await startScheduler());
  });
  afterEach(runCleanups);

  describe("on a socket", () => {
    for (const [kind, depth] of Object.entries({ short: "state", "very long": "é-subdir/".repeat(30) })) {
      it(`works at a ${kind} path, for its owner only, and deletes the socket on close`, async () => {
        const path = join(createTempDirectory(), depth, "control.sock");
        mkdirSync(dirname(path), { recursive: true });
        await using server = await serveSocket(path, { scheduler });
        const call = createSocketClient(path);
        await call("POST /api/triggers", { name: "a&b", job: "ok", cron: "@yearly" });
        const { items } = await call("GET /api/triggers", { search: "a&b", group: undefined });
        expect(items.map((trigger) => trigger.name)).to.deep.equal(["a&b"]);
        expect(await captureRejection(call("POST /api/triggers/pause", { name: "absent" }))).to.include({
          name: "CitrineError",
          code: "NOT_FOUND",
        });
        expect(getFileMode(path)).to.equal(0o600);
        expect(await captureRejection(serveSocket(path, { scheduler }))).to.include({ code: "SOCKET_IN_USE" });
        await server.close();
        expect(readdirSync(dirname(path))).to.deep.equal([]);
        expect(await captureRejection(call("GET /api/status"))).to.include({ code: "NOT_RUNNING" });
      });
    }

    it("replaces the socket of a process that was killed", async () => {
      const path = join(createTempDirectory(), "control.sock");
      const crash = `require("net").createServer().listen(process.argv[1], () => process.kill(process.pid, "SIGKILL"))`;
      spawnSync(process.execPath, ["--eval", crash, path]);
      expect(existsSync(path)).to.equal(true);
      expect(await captureRejection(createSocketClient(path)("GET /api/status"))).to.include({ code: "NOT_RUNNING" });
      await using _server = await serveSocket(path, { scheduler });
      expect((await createSocketClient(path)("GET /api/status")).node).to.equal(scheduler.node);
    });

    it("names a missing directory", async () => {
      const error = await captureRejection(
        serveSocket(join(createTempDirectory(), "absent", "control.sock"), { scheduler }),
      );
      expect(error.code).to.equal("CANNOT_LISTEN");
      expect(error.message).to.contain("absent");
    });
  });

  describe("on a port", () => {
    it("binds to loopback unless given a host, and does not replace Request or Response", async () => {
      const before = [Request, Response];
      for (const address of [0, "0", ":0", "127.0.0.1:0"]) {
        await using dashboard = await serveDashboard(address, { scheduler, token: TOKEN });
        const { url, signInUrl } = dashboard;
        expect(url).to.match(/^http:\/\/127\.0\.0\.1:\d+\/$/);
        expect(signInUrl).to.equal(`${url}#token=${TOKEN}`);
        expect((await fetch(`${url}api/status`)).status).to.equal(401);
      }
      expect([Request, Response]).to.deep.equal(before);
    });

    it("rejects a malformed address and a port in use", async () => {
      const serve = (address) => serveDashboard(address, { scheduler, token: TOKEN });
      for (const address of ["", "localhost", "70000", "http://localhost:80", "::1:80"]) {
        const error = await captureRejection(serve(address));
        expect(error.code).to.equal("INVALID_ARGUMENT");
        expect(error.message).to.contain(`"${address}"`);
      }
      await using dashboard = await serve(0);
      const { port } = new URL(dashboard.url);
      expect(await captureRejection(serve(port))).to.nested.include({
        code: "CANNOT_LISTEN",
        "cause.code": "EADDRINUSE",
      });
    });
  });
});

describe("executing requests on the control socket", () => {
  afterEach(runCleanups);

  async function connect(options = {}) {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.schedule({ name: "yearly", job: "ok", cron: "@yearly" });
    const path = join(createTempDirectory(), "control.sock");
    closeAfterTest(await serveSocket(path, { scheduler, ...options }));
    return { scheduler, advanceTo, path, remote: createRemoteApi((request) => executeOverSocket(path, request)) };
  }

  it("returns the same values and errors as the scheduler, Dates included", async () => {
    const { scheduler, remote } = await connect();
    expect(await remote.explain("yearly")).to.deep.equal(await scheduler.explain("yearly"));
    expect(await remote.getTrigger("absent")).to.equal(undefined);
    await remote.pause("yearly");
    expect(await scheduler.getTrigger("yearly")).to.include({ state: "paused" });
    const { code, message } = await captureRejection(scheduler.pause("absent"));
    expect(await captureRejection(remote.pause("absent"))).to.include({ name: "CitrineError", code, message });
  });

  it("rejects the commands that define what runs, and changes nothing", async () => {
    const { scheduler, remote } = await connect();
    const readSchedule = () => Promise.all([scheduler.listJobs(), scheduler.listTriggers(), scheduler.listCalendars()]);
    const before = await readSchedule();
    for (const [name, ...input] of [
      ["addJob", { name: "new", handler: "ok" }],
      ["removeJob", "ok"],
      ["schedule", { handler: "ok", every: "1h" }],
      ["reschedule", "yearly", { every: "1h" }],
      ["apply", { jobs: [{ name: "new", handler: "ok" }] }],
      ["setCalendar", "closed", { type: "annual", exclude: ["01-01"] }],
      ["removeCalendar", "closed"],
      ["clear"],
    ]) {
      expect(await captureRejection(remote[name](...input)), name).to.include({ code: "FORBIDDEN" });
    }
    expect(await readSchedule()).to.deep.equal(before);
  });

  it("passes data to a job, but not to a launch", async () => {
    const { scheduler, advanceTo, remote } = await connect();
    const { manager } = await startDispatch(scheduler, advanceTo);
    const launch = { application: "app", pool: "night", agents: [{ agentId: "A" }], triggers: [{ cron: "@yearly" }] };
    await manager.apply({ pools: { night: ["cm1"] }, launches: { Report: launch } });
    const [{ group, name }] = (await scheduler.listTriggers({ job: "Report" })).items;
    await scheduler.standby();
    for (const fire of [
      (options) => remote.fireJob("Report", options),
      ({ data }) => remote.enqueue("Report", data),
      ({ data }) => remote.enqueueMany([{ job: "ok" }, { job: "Report", data }]).then((ids) => ids[1]),
      (options) => remote.fireNow({ group, name }, options),
    ]) {
      expect(await captureRejection(fire({ data: { a: 1 } }))).to.deep.include({ code: "FORBIDDEN", path: ["data"] });
      expect(await fire({})).to.be.a("string");
    }
    expect(await remote.fireJob("ok", { data: { a: 1 } })).to.be.a("string");
  });

  it("accepts only reads if it is read-only", async () => {
    const { remote } = await connect({ readOnly: true });
    expect(await captureRejection(remote.pause("yearly"))).to.include({ code: "READ_ONLY" });
    expect(await remote.getTrigger("yearly")).to.include({ state: "waiting" });
  });

  it("rejects an unknown operation and a body that is not a request", async () => {
    const { path } = await connect();
    for (const request of [{ name: "constructor" }, { name: "absent" }, null]) {
      expect(await captureRejection(executeOverSocket(path, request))).to.include({ code: "INVALID_INPUT" });
    }
  });

  it("is not served on the dashboard's port", async () => {
    const { scheduler } = await connect();
    await using dashboard = await serveDashboard(0, { scheduler, token: TOKEN });
    const response = await fetch(new URL(EXECUTE_PATH, dashboard.url), {
      method: "POST",
      headers: { authorization: `Bearer ${TOKEN}` },
      body: serialize({ name: "nodes", args: null }),
    });
    expect(response.status).to.equal(404);
  });
});

describe("dashboardToken", () => {
  afterEach(() => delete process.env.CITRINE_TOKEN);

  it("creates a token in a private file, and replaces it if the file is readable by others", async () => {
    const file = join(createTempDirectory(), "state", "dashboard.token");
    const token = await dashboardToken(file);
    expect(token).to.match(/^[\w-]{43}$/);
    expect([readFileSync(file, "utf8"), getFileMode(file), await dashboardToken(file)]).to.deep.equal([
      `${token}\n`,
      0o600,
      token,
    ]);
    chmodSync(file, 0o644);
    expect(await dashboardToken(file)).not.to.equal(token);
    expect(getFileMode(file)).to.equal(0o600);
  });

  it("ignores a byte order mark and trailing whitespace", async () => {
    const file = join(createTempDirectory(), "dashboard.token");
    writeFileSync(file, "\ufeffchosen \r\n", { mode: 0o600 });
    expect(await dashboardToken(file)).to.equal("chosen");
  });

  it("prefers CITRINE_TOKEN, unless that is empty", async () => {
    const file = join(createTempDirectory(), "dashboard.token");
    process.env.CITRINE_TOKEN = "given\n";
    expect([await dashboardToken(file), existsSync(file)]).to.deep.equal(["given", false]);
    process.env.CITRINE_TOKEN = "";
    expect(await dashboardToken(file)).to.have.length(43);
  });
});
