import { expect } from "chai";
import { createAdmin } from "../../lib/admin/index.ts";
import { routes } from "../../lib/admin/routes/index.ts";
import { LAUNCH_HANDLER } from "../../lib/dispatch/launch.ts";
import { hostCommandChannel } from "../../lib/dispatch/manager/host-commands.ts";
import {
  type AdminClient,
  createAdminClient,
  HOUR,
  readError,
  runCleanups,
  type SchedulerFixture,
  startDispatch,
  startScheduler,
  TOKEN,
  toIsoTime,
} from "./fixture.ts";

const ROUTES = [...Object.keys(routes), "GET /api/openapi.json", "GET /metrics"];

describe("the HTTP API's access control", () => {
  let scheduler: SchedulerFixture["scheduler"];
  let advanceTo: SchedulerFixture["advanceTo"];
  let send: AdminClient["send"];
  let sendToRoute: AdminClient["sendToRoute"];
  let callApi: AdminClient["callApi"];
  let captureApiError: AdminClient["captureApiError"];
  const sendPause = (headers) => sendToRoute("POST /api/triggers/pause", { name: "nightly" }, headers);
  const isPaused = async () => (await scheduler.getTrigger("nightly")).state === "paused";

  beforeEach(async () => {
    ({ scheduler, advanceTo } = await startScheduler());
    ({ send, sendToRoute, callApi, captureApiError } = createAdminClient({ scheduler }));
    await scheduler.schedule({ name: "nightly", job: "ok", cron: "0 0 2 * * ?" });
  });
  afterEach(runCleanups);

  it("requires the token on every route", async () => {
    for (const route of ROUTES) {
      for (const authorization of [undefined, "Bearer ", `Bearer ${TOKEN}x`, TOKEN, `Basic ${TOKEN}`]) {
        expect(await captureApiError(route, { token: TOKEN }, { authorization }), route).to.include({ status: 401 });
      }
    }
    const accepted = await sendPause({ authorization: `bearer ${TOKEN}` });
    expect([accepted.status, accepted.headers.get("cache-control")]).to.deep.equal([200, "no-store"]);
  });

  it("rejects a missing or malformed token option", () => {
    for (const token of [undefined, "", " ", "two words", false]) {
      expect(() => createAdmin({ scheduler, token }))
        .to.throw()
        .that.deep.includes({ code: "INVALID_ARGUMENT", path: ["token"] });
    }
  });

  it("serves /health and the static files without a token, under a restrictive Content-Security-Policy", async () => {
    for (const path of ["/health", "/", "/main.js", "/main.css", "/icon.svg"]) {
      const response = await send(path, { headers: { authorization: undefined } });
      expect(response.status, path).to.equal(200);
      expect(await response.text()).not.to.contain("nightly");
      expect(response.headers.get("content-security-policy"))
        .to.contain("default-src 'none'")
        .and.contain("frame-ancestors 'none'");
    }
  });

  it("rejects a cross-site request even with a valid token, and sends no CORS headers", async () => {
    const crossSiteHeaders = [
      { "sec-fetch-site": "cross-site" },
      { "sec-fetch-site": "same-site" },
      { origin: "http://other.test" },
      { origin: "http://citrine.test:8000" },
      { origin: "null" },
    ];
    for (const headers of crossSiteHeaders)
      expect(await readError(await sendPause(headers))).to.include({ code: "CROSS_SITE" });
    const preflight = await send("/api/triggers/pause", { method: "OPTIONS", headers: crossSiteHeaders[2] });
    expect([preflight.status, preflight.headers.get("access-control-allow-origin")]).to.deep.equal([403, null]);
    expect((await sendPause({ "content-type": "text/plain" })).status).to.equal(415);
    expect(await isPaused()).to.equal(false);
  });

  it("accepts same-origin requests, also behind a proxy", async () => {
    const sameOriginHeaders = [
      { origin: "http://citrine.test" },
      { origin: "https://front.test", "sec-fetch-site": "same-origin" },
      { origin: "http://front.test", "x-forwarded-host": "front.test" },
    ];
    for (const headers of sameOriginHeaders) expect((await sendPause(headers)).status).to.equal(200);
  });

  it("rejects every POST when read-only", async () => {
    const readOnlyClient = createAdminClient({ scheduler, readOnly: true });
    for (const route of ROUTES.filter((route) => route.startsWith("POST"))) {
      expect(await readOnlyClient.captureApiError(route, { name: "nightly" }), route).to.include({
        status: 403,
        code: "READ_ONLY",
      });
    }
    expect((await readOnlyClient.callApi("GET /api/triggers")).items[0].state).to.equal("waiting");
  });

  it("stops reading a body above 2 MiB, with or without Content-Length", async () => {
    let chunkCount = 0;
    const infiniteStream = new ReadableStream({
      pull: (stream) => void (++chunkCount && stream.enqueue(new Uint8Array(65_536))),
    });
    const withoutLength = await send("/api/triggers", { method: "POST", body: infiniteStream, duplex: "half" });
    const withLength = await send("/api/triggers", {
      method: "POST",
      body: "{}",
      headers: { "content-length": "3000000" },
    });
    expect([withoutLength.status, withLength.status]).to.deep.equal([413, 413]);
    expect(chunkCount).to.be.below(40);
  });

  it("accepts JSON with a byte order mark, and rejects a body that is truncated, deeply nested or not UTF-8", async () => {
    const postBody = async (body) => (await send("/api/triggers/fire", { method: "POST", body })).status;
    expect(await postBody('\ufeff{"name":"nightly"}\r\n')).to.equal(200);
    const nestedJson = `{"name":"nightly","data":${"[".repeat(100_000)}${"]".repeat(100_000)}}`;
    for (const body of ["", '{"name":', "null", nestedJson, Buffer.from('{"name":"nightly","data":"é"}', "latin1")]) {
      expect(await postBody(body)).to.equal(400);
    }
  });

  describe("prevents a request from choosing the code that runs:", () => {
    const hourly = { cron: "0 0 * * * ?" };

    it("no handler, options or policy, and no new job", async () => {
      for (const field of ["handler", "options", "command", "timeout"]) {
        const error = await captureApiError("POST /api/triggers", { ...hourly, job: "ok", [field]: "ok" });
        expect(error.message).to.contain(`"${field}"`);
      }
      expect(await captureApiError("POST /api/triggers", { ...hourly, handler: "ok" })).to.include({ status: 400 });
      expect(
        await captureApiError("POST /api/triggers/batch", { triggers: [{ ...hourly, handler: "ok" }] }),
      ).to.include({
        status: 400,
      });
      expect(await captureApiError("POST /api/jobs/fire", { name: "ok", options: {} })).to.include({ status: 400 });
      expect(await captureApiError("POST /api/jobs", { name: "new", handler: "ok" })).to.include({ status: 405 });
      expect(await scheduler.stats()).to.include({ jobs: 3, active: 1 });
    });

    it("data does not reach a job's options, which no response contains", async () => {
      const receivedOptions = [];
      scheduler.addHandler("command", (fire) => receivedOptions.push(fire.options));
      await scheduler.addJob({ name: "backup", handler: "command", options: { command: "backup --key s3cret" } });
      const data = { command: "other", options: { command: "other" } };
      await callApi("POST /api/triggers", { name: "backup", job: "backup", at: toIsoTime(HOUR), data });
      await advanceTo(HOUR);
      expect(receivedOptions).to.deep.equal([{ command: "backup --key s3cret" }]);
      expect((await callApi("GET /api/jobs", { search: "backup" })).items).to.have.length(1);
      for (const route of ROUTES.filter((route) => route.startsWith("GET"))) {
        for (const input of [{}, { name: "backup" }])
          expect(await (await sendToRoute(route, input)).text()).not.to.contain("s3cret");
      }
    });

    it("no trigger of a config or of a bare handler is replaced, active or removed", async () => {
      await scheduler.apply({ triggers: [{ name: "declared", job: "ok", ...hourly }] });
      await scheduler.schedule({ name: "bare", handler: "ok", ...hourly });
      for (const name of ["declared", "bare"]) {
        expect(await captureApiError("POST /api/triggers", { name, job: "fail", ...hourly })).to.include({
          code: "FORBIDDEN",
        });
        await scheduler.unschedule(name);
        expect(await captureApiError("POST /api/triggers", { name, job: "fail", ...hourly })).to.include({
          code: "FORBIDDEN",
        });
      }
    });

    it("a launch accepts neither triggers nor data", async () => {
      await scheduler.addJob({ name: "launch", handler: LAUNCH_HANDLER });
      await scheduler.schedule({ name: "launch", job: "launch", ...hourly });
      expect(await captureApiError("POST /api/triggers", { job: "launch", ...hourly })).to.include({
        code: "FORBIDDEN",
      });
      for (const route of ["POST /api/jobs/fire", "POST /api/triggers/fire"]) {
        expect(await captureApiError(route, { name: "launch", data: { agents: [] } })).to.include({
          code: "FORBIDDEN",
        });
        await callApi(route, { name: "launch" });
      }
    });
  });

  it("returns no agent parameters, whether they are in a launch or in a pending host command", async () => {
    const { manager } = await startDispatch(scheduler, advanceTo);
    const admin = createAdminClient({ scheduler, manager });
    // In standby the command stays in the outbox.
    await scheduler.standby();
    const message = { destination: { kind: "topic", name: "am-to-many" }, body: "s3cret" };
    await scheduler.runTransition((changeSet) => hostCommandChannel.add(changeSet, "start", message));
    expect((await admin.callApi("GET /api/dispatch")).launches.items[0].agents).to.deep.equal(["Listener"]);
    expect(await scheduler.runQuery((view) => view.getAll("outbox"))).to.have.length(1);
    for (const route of ROUTES.filter((route) => route.startsWith("GET"))) {
      for (const input of [{}, { name: "Inbox" }]) {
        expect(await (await admin.sendToRoute(route, input)).text(), route).not.to.contain("s3cret");
      }
    }
  });

  it("applies under a basePath, and serves nothing outside it", async () => {
    const mounted = createAdminClient({ scheduler, basePath: "/ops/citrine/" });
    const getStatusCode = async (path: string, headers = {}) => (await mounted.send(path, { headers })).status;
    expect(await getStatusCode("/ops/citrine/api/triggers")).to.equal(200);
    expect(await getStatusCode("/ops/citrine/api/triggers", { authorization: undefined })).to.equal(401);
    for (const path of ["/api/triggers", "/ops/citrinex/health", "/ops/citrine/../../health"])
      expect(await getStatusCode(path)).to.equal(404);
    expect((await mounted.send("/ops/citrine")).headers.get("location")).to.equal("./citrine/");
  });
});
