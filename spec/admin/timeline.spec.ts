import { expect } from "chai";
import {
  type AdminClient,
  createAdminClient,
  HOUR,
  MINUTE,
  runCleanups,
  type SchedulerFixture,
  startScheduler,
  toIsoTime,
} from "./fixture.ts";

describe("the timeline and the failure summary", () => {
  let scheduler: SchedulerFixture["scheduler"];
  let advanceTo: SchedulerFixture["advanceTo"];
  let callApi: AdminClient["callApi"];
  const getRow = async (name: string, range = {}) => (await callApi("GET /api/timeline", { name, ...range })).rows[0];
  const getIntervals = (row) => row.intervals.map(({ kind, from, to }) => [kind, from, to]);

  beforeEach(async () => {
    ({ scheduler, advanceTo } = await startScheduler());
    ({ callApi } = createAdminClient({ scheduler }));
  });
  afterEach(runCleanups);

  it("shows running, skipped and upcoming fires", async () => {
    await scheduler.schedule({ name: "long", handler: "slow", every: "2h", overlap: "skip" });
    await advanceTo(3 * HOUR);
    expect(getIntervals(await getRow("long"))).to.deep.equal([
      ["running", toIsoTime(0), toIsoTime(3 * HOUR)],
      ["skipped", toIsoTime(2 * HOUR), toIsoTime(2 * HOUR)],
      ["upcoming", toIsoTime(4 * HOUR), toIsoTime(4 * HOUR)],
      ["upcoming", toIsoTime(6 * HOUR), toIsoTime(6 * HOUR)],
    ]);
  });

  it("shows a retry as upcoming", async () => {
    await scheduler.schedule({ name: "flaky", handler: "fail", at: toIsoTime(0), retry: { attempts: 2, delay: "1h" } });
    await advanceTo(MINUTE);
    expect(getIntervals(await getRow("flaky"))).to.deep.equal([
      ["failed", toIsoTime(0), toIsoTime(0)],
      ["upcoming", toIsoTime(HOUR), toIsoTime(HOUR)],
    ]);
  });

  it("omits the upcoming fires that a calendar or a pause prevents", async () => {
    await scheduler.setCalendar("night", { type: "daily", from: "01:30", to: "02:30", timeZone: "UTC" });
    await scheduler.schedule({ name: "hourly", job: "ok", cron: "0 0 1-3 * * ?", calendar: "night" });
    expect((await getRow("hourly")).intervals.map((interval) => interval.from)).to.deep.equal([
      toIsoTime(HOUR),
      toIsoTime(3 * HOUR),
    ]);
    await scheduler.pause("hourly");
    expect(await getRow("hourly")).to.deep.include({ state: "paused", intervals: [] });
  });

  it("merges adjacent intervals, and reports the start of the retained history", async () => {
    await scheduler.schedule({ name: "often", job: "ok", every: "1s" });
    await advanceTo(50_000);
    expect((await getRow("often")).historyStart).to.equal(undefined);
    await advanceTo(150_000);
    const row = await getRow("often");
    expect(row.intervals.map((interval) => interval.kind)).to.deep.equal(["succeeded", "upcoming"]);
    expect(row.intervals[0]).to.include({ count: 100, from: toIsoTime(51_000), to: toIsoTime(150_000) });
    expect(row.historyStart).to.equal(toIsoTime(51_000));
  });

  it("selects a failing trigger and those due soonest out of many", async () => {
    const fillerTriggers = Array.from({ length: 50 }, (_, n) => ({
      name: `t${n}`,
      job: "ok",
      at: toIsoTime((60 - n) * HOUR),
    }));
    await scheduler.schedule([...fillerTriggers, { name: "weekly", job: "fail", every: "7d" }]);
    await advanceTo(MINUTE);
    const names = (await callApi("GET /api/timeline")).rows.map((row) => row.trigger.name);
    expect(names).to.have.length(12).and.include.members(["weekly", "t49"]);
  });

  it("groups the failures of 24 hours by trigger, so that frequent ones do not hide the others", async () => {
    await scheduler.schedule([
      { name: "yesterday", job: "fail", at: toIsoTime(0) },
      { name: "once", job: "fail", at: toIsoTime(24 * HOUR) },
      { name: "noisy", job: "fail", every: "1m", startAt: toIsoTime(25 * HOUR), repeat: 19 },
    ]);
    await advanceTo(26 * HOUR);
    const { failed, skipped } = await callApi("GET /api/trouble");
    expect(failed.triggers.map(({ latest, count }) => [latest.trigger.name, count])).to.deep.equal([
      ["noisy", 20],
      ["once", 1],
    ]);
    expect([failed.count, failed.more, skipped.count]).to.deep.equal([21, false, 0]);
  });
});
