import { expect } from "chai";
import {
  type AdminClient,
  createAdminClient,
  HOUR,
  MINUTE,
  runCleanups,
  type SchedulerFixture,
  START_TIME,
  startScheduler,
  toIsoTime,
} from "./fixture.ts";

describe("the HTTP API", () => {
  let scheduler: SchedulerFixture["scheduler"];
  let advanceTo: SchedulerFixture["advanceTo"];
  let callApi: AdminClient["callApi"];
  let captureApiError: AdminClient["captureApiError"];
  const getNames = (page) => page.items.map((item) => item.name);
  const getTriggerState = async (key) => (await scheduler.getTrigger(key))?.state;

  beforeEach(async () => {
    ({ scheduler, advanceTo } = await startScheduler());
    ({ callApi, captureApiError } = createAdminClient({ scheduler }));
  });
  afterEach(runCleanups);

  it("accepts and returns rrule, ifExcluded and fixedDelay", async () => {
    await scheduler.setCalendar("weekends", { type: "weekly", exclude: ["SAT", "SUN"] });
    const rule = { rrule: "FREQ=MONTHLY;BYMONTHDAY=25;BYHOUR=17", ifExcluded: "previous" };
    await callApi("POST /api/triggers", { name: "a", job: "ok", calendar: "weekends", ...rule });
    await callApi("POST /api/triggers", { name: "b", job: "ok", fixedDelay: "5m", startIn: "1h" });
    const { items } = await callApi("GET /api/triggers");
    expect(items.map(({ schedule }) => schedule)).to.deep.equal([
      { ...rule, timeZone: "UTC" },
      { fixedDelay: 300_000, startIn: HOUR, timeZone: "UTC" },
    ]);
  });

  describe("lists", () => {
    it("triggers in pages, by search, group and job, and by next fire time", async () => {
      await scheduler.schedule([
        { name: "a", job: "ok", at: toIsoTime(3 * HOUR) },
        { name: "b", job: "fail", at: toIsoTime(2 * HOUR) },
        { name: "Report", group: "sales", job: "ok", cron: "0 0 1 * * ?" },
      ]);
      const first = await callApi("GET /api/triggers", { limit: 2 });
      const second = await callApi("GET /api/triggers", { limit: 2, after: first.next });
      expect([getNames(first), getNames(second), second.next]).to.deep.equal([["a", "b"], ["Report"], undefined]);
      expect(second.items[0]).to.include({ group: "sales", state: "waiting", nextFireTime: toIsoTime(HOUR) });
      expect(second.items[0].meaning).to.contain("01:00");
      expect(getNames(await callApi("GET /api/triggers", { search: "REP" }))).to.deep.equal(["Report"]);
      expect(getNames(await callApi("GET /api/triggers", { group: "DEFAULT", job: "ok" }))).to.deep.equal(["a"]);
      expect(getNames(await callApi("GET /api/triggers", { order: "next" }))).to.deep.equal(["Report", "b", "a"]);
      expect(await callApi("GET /api/triggers/count", { job: "ok", removed: false })).to.deep.equal({ count: 2 });
    });

    it("history in pages, by trigger and outcome, and after a sequence", async () => {
      await scheduler.schedule(["ok", "fail"].map((job) => ({ name: job, job, every: "1h" })));
      await advanceTo(2 * HOUR);
      const first = await callApi("GET /api/history", { outcomes: "failed,timed-out", limit: 2 });
      const second = await callApi("GET /api/history", { name: "fail", limit: 1, before: first.next });
      const times = [...first.items, ...second.items].map((entry) => entry.scheduledAt);
      expect([times, second.next]).to.deep.equal([[toIsoTime(2 * HOUR), toIsoTime(HOUR), toIsoTime(0)], undefined]);
      expect(first.items[0].detail).to.deep.equal({ exitCode: 2, stderr: "no space left" });
      const nextEntries = await callApi("GET /api/history", { job: "fail", after: second.items[0].sequence, limit: 1 });
      expect(nextEntries.items.map((entry) => entry.scheduledAt)).to.deep.equal([toIsoTime(HOUR)]);
    });

    it("status, calendars, nodes and dispatch", async () => {
      await scheduler.setCalendar("weekends", { type: "weekly", exclude: ["SAT", "SUN"] });
      const status = await callApi("GET /api/status");
      expect(status).to.include({ now: toIsoTime(0), timeZone: "UTC", readOnly: false, dispatch: false });
      expect(status.stats).to.include({ jobs: 3, calendars: 1 });
      expect(getNames(await callApi("GET /api/calendars"))).to.deep.equal(["weekends"]);
      expect(await callApi("GET /api/nodes")).to.deep.equal({ items: [], lost: [] });
      expect(await callApi("GET /api/dispatch")).to.deep.equal({ pools: [], hosts: [], launches: { items: [] } });
    });
  });

  describe("controls", () => {
    for (const name of ["plain", "..", "a/b %2F?&#+", "<b>Статус</b>"]) {
      it(`a trigger named ${name}`, async () => {
        const key = { group: name, name };
        await scheduler.schedule({ ...key, job: "ok", cron: "0 0 2 * * ?" });
        await callApi("POST /api/triggers/pause", key);
        expect((await callApi("GET /api/triggers/explain", key)).trigger).to.include({ ...key, state: "paused" });
        expect(await callApi("POST /api/triggers/resume", key)).to.include({ resumed: true, missed: 0 });
        const { fireId } = await callApi("POST /api/triggers/fire", key);
        await advanceTo(MINUTE);
        expect((await callApi("GET /api/history", key)).items[0]).to.include({ fireId, outcome: "succeeded" });
        await callApi("POST /api/triggers/remove", key);
        expect(getNames(await callApi("GET /api/triggers", { removed: true }))).to.deep.equal([name]);
        expect(await callApi("POST /api/triggers/restore", key)).to.include({ nextFireTime: toIsoTime(2 * HOUR) });
        await callApi("POST /api/triggers/remove", key);
        await callApi("POST /api/triggers/forget", key);
        expect(await getTriggerState(key)).to.equal(undefined);
      });
    }

    it("running fires, by id or by trigger", async () => {
      await scheduler.schedule(["one", "two"].map((name) => ({ name, job: "slow", every: "1d" })));
      await advanceTo(MINUTE);
      expect((await callApi("GET /api/fires")).items).to.have.length(2);
      const { items } = await callApi("GET /api/triggers/fires", { name: "one" });
      expect(items.map((fire) => [fire.trigger.name, fire.state])).to.deep.equal([["one", "running"]]);
      expect(await callApi("POST /api/fires/interrupt", { id: items[0].id })).to.deep.equal({ count: 1 });
      expect(await callApi("POST /api/triggers/interrupt", { name: "two" })).to.deep.equal({ count: 1 });
      await advanceTo(2 * MINUTE);
      expect((await scheduler.history()).map((entry) => entry.outcome)).to.deep.equal(["interrupted", "interrupted"]);
    });

    it("the fires of a job that was fired directly, under the job's key", async () => {
      await scheduler.addJob({ name: "serial", handler: "slow", overlap: "wait", data: { shard: 1 } });
      for (const order of [1, 2]) await callApi("POST /api/jobs/fire", { name: "serial", data: { order } });
      await advanceTo(MINUTE);
      const { items } = await callApi("GET /api/triggers/fires", { name: "serial" });
      expect(items.map((fire) => fire.state)).to.deep.equal(["running", "pending"]);
      expect(items.map((fire) => fire.data)).to.have.deep.members([1, 2].map((order) => ({ shard: 1, order })));
      expect((await callApi("GET /api/timeline")).rows[0].intervals[0]).to.include({ kind: "running" });
    });

    it("jobs and groups", async () => {
      const key = { group: "sales", name: "report" };
      await scheduler.schedule({ ...key, job: "ok", cron: "0 0 2 * * ?" });
      const pauseRequests = [
        ["jobs", { name: "ok" }],
        ["groups", { group: "sales" }],
        ["groups", { group: "DEFAULT", of: "jobs" }],
        ["groups", {}],
      ];
      for (const [kind, input] of pauseRequests) {
        await callApi(`POST /api/${kind}/pause`, input);
        expect(await getTriggerState(key)).to.equal("paused");
        expect((await callApi("GET /api/groups")).paused).to.have.length(kind === "groups" ? 1 : 0);
        await callApi(`POST /api/${kind}/resume`, input);
        expect(await getTriggerState(key)).to.equal("waiting");
      }
      await callApi("POST /api/jobs/fire", { name: "fail", data: { error: "from the request" } });
      await advanceTo(MINUTE);
      expect((await scheduler.history())[0].error).to.contain("from the request");
    });

    it("a backfill", async () => {
      await scheduler.schedule({ name: "hourly", job: "ok", cron: "0 0 * * * ?" });
      const range = { from: toIsoTime(-3 * HOUR), to: toIsoTime(-MINUTE) };
      expect(await callApi("POST /api/triggers/backfill", { name: "hourly", ...range })).to.deep.equal({ count: 3 });
    });

    it("no missing trigger, and responds with 404", async () => {
      for (const action of ["pause", "resume", "fire", "remove", "restore", "forget"]) {
        const error = await captureApiError(`POST /api/triggers/${action}`, { name: "absent" });
        expect(error, action).to.include({ status: 404, code: "NOT_FOUND" });
        expect(error.message).to.contain('"absent"');
      }
    });
  });

  describe("schedules", () => {
    it("an existing job, and keeps the progress when the request is repeated", async () => {
      const trigger = { name: "sync", job: "ok", every: "1h", data: { account: 7 } };
      expect(await callApi("POST /api/triggers", trigger)).to.include({ name: "sync", nextFireTime: toIsoTime(0) });
      await advanceTo(MINUTE);
      expect(await callApi("POST /api/triggers", trigger)).to.include({ nextFireTime: toIsoTime(HOUR) });
      expect(await scheduler.getTrigger("sync")).to.deep.include({ timesFired: 1, data: { account: 7 } });
      expect(await captureApiError("POST /api/triggers", { ...trigger, replace: false })).to.include({ status: 409 });
    });

    it("every kind of schedule, and returns it in its normalized form", async () => {
      const cases = [
        [
          { every: "1h", repeat: 2, startIn: "1m", jitter: 500 },
          { every: HOUR, repeat: 2, startIn: MINUTE, jitter: 500 },
        ],
        [
          { at: toIsoTime(HOUR), misfire: "DO_NOTHING" },
          { at: START_TIME + HOUR, misfire: "do-nothing" },
        ],
        [
          { cron: "0 2 * * *", catchUp: 3 },
          { cron: "0 2 * * *", catchUp: 3, misfire: "ignore" },
        ],
        [{ calendarInterval: { unit: "days", preserveHour: true } }, { calendarInterval: { count: 1, unit: "day" } }],
        [
          { dailyInterval: { unit: "hour", to: "08:00", days: ["MON"] } },
          { dailyInterval: { count: 1, unit: "hour", from: "00:00:00", to: "08:00:00", days: ["MON"] } },
        ],
      ];
      for (const [input, expected] of cases) {
        await callApi("POST /api/triggers", { name: "sample", job: "ok", ...input });
        const { trigger } = await callApi("GET /api/triggers/explain", { name: "sample" });
        expect(trigger.schedule).to.deep.equal({ ...expected, timeZone: "UTC" });
      }
    });

    it("a batch atomically, and generates missing names", async () => {
      const valid = { job: { name: "ok" }, at: toIsoTime(HOUR) };
      const error = await captureApiError("POST /api/triggers/batch", {
        triggers: [valid, { job: "ok", cron: "nope" }],
      });
      expect(error).to.deep.include({ status: 400, path: ["triggers", 1, "cron"] });
      expect(
        await captureApiError("POST /api/triggers/batch", { triggers: [valid, { ...valid, job: "absent" }] }),
      ).to.include({
        status: 404,
      });
      expect((await scheduler.stats()).active).to.equal(0);
      const { items } = await callApi("POST /api/triggers/batch", { triggers: [valid, valid] });
      expect([await getTriggerState(items[0]), (await scheduler.stats()).active]).to.deep.equal(["waiting", 2]);
    });
  });

  it("reports the code, the path and the value of invalid input", async () => {
    const cases = [
      ["GET /api/triggers", { limit: 1e6 }, "INVALID_INPUT", ["limit"], "5000"],
      ["GET /api/triggers", { serach: "x" }, "INVALID_INPUT", [], '"serach"'],
      ["GET /api/history", { outcomes: "faild" }, "INVALID_INPUT", ["outcomes", 0], '"failed"'],
      ["GET /api/history", { since: "lately" }, "INVALID_INSTANT", ["since"], "lately"],
      ["POST /api/triggers/pause", { name: "" }, "INVALID_NAME", ["name"], "name"],
      ["POST /api/triggers", { job: "ok" }, "INVALID_INPUT", [], "cron"],
      ["POST /api/triggers", { job: "ok", every: "often" }, "INVALID_DURATION", ["every"], "often"],
      [
        "POST /api/triggers",
        { job: "ok", cron: "@daily", timeZone: "Mars/Olympus" },
        "INVALID_TIME_ZONE",
        ["timeZone"],
        "Mars/Olympus",
      ],
      ["POST /api/triggers", { name: "past", job: "ok", cron: "0 0 0 1 1 ? 2001" }, "NEVER_FIRES", undefined, '"past"'],
    ];
    for (const [route, input, code, path, value] of cases) {
      const error = await captureApiError(route, input);
      expect([error.status, error.code, error.path], error.message).to.deep.equal([400, code, path]);
      expect(error.message).to.contain(value);
    }
    expect(await captureApiError("GET /api/absent")).to.include({ status: 404, code: "NOT_FOUND" });
    expect(await captureApiError("GET /api/triggers/pause")).to.include({ status: 405 });
  });
});
