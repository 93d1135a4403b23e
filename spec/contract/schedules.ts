import { expect } from "chai";
import { parseDuration } from "../../lib/time/zone/duration.ts";
import { recoverFires } from "../../lib/transitions/fires/complete.ts";
import { captureRejection, DAY, HOUR, MINUTE, SECOND, START_TIME } from "../support/test-context.ts";

const holidays = (...exclude) => ({ type: "holiday", exclude });
const listRunDates = ({ fires }) => fires.map(({ ranAt }) => new Date(ranAt).toISOString().slice(5, 16));

/** Advances with the scheduler closed between the fires of trigger "t", since days of heartbeats are slow on a database. */
async function advanceBetweenFires(context, duration) {
  const endTime = context.clock.now() + parseDuration(duration);
  await context.advance();
  while (context.clock.now() < endTime) {
    const { nextFireTime = Infinity } = await context.scheduler.getTrigger("t");
    expect(Number(nextFireTime)).to.be.above(context.clock.now());
    await context.restart(Math.min(Number(nextFireTime), endTime) - context.clock.now());
  }
}

export function describeSchedules(open) {
  describe("rrule", () => {
    it("keeps its phase and its COUNT through a restart and a misfire, and then finishes", async () => {
      const context = await open();
      const trigger = {
        name: "t",
        handler: "log",
        rrule: "FREQ=DAILY;INTERVAL=2;BYHOUR=9;COUNT=4",
        misfire: "do-nothing",
      };
      await context.scheduler.schedule(trigger);
      await advanceBetweenFires(context, "10h");
      await context.restart("3d", (scheduler) => scheduler.schedule(trigger));
      expect((await context.scheduler.getTrigger("t")).schedule.rrule).to.equal(trigger.rrule);
      await advanceBetweenFires(context, "4d");
      expect(listRunDates(context)).to.deep.equal(["03-01T09:00", "03-05T09:00", "03-07T09:00"]);
      expect(await context.getOutcomes("t")).to.deep.equal(["succeeded", "misfire 1", "succeeded", "succeeded"]);
      expect(await context.scheduler.getTrigger("t")).to.include({ state: "finished" });
    });

    it("backfills with the phase that it was stored with, and counts a new COUNT from the change", async () => {
      const context = await open();
      const { scheduler, fires } = context;
      await scheduler.schedule({ name: "t", handler: "log", rrule: "FREQ=DAILY;INTERVAL=3;BYHOUR=9" });
      await scheduler.backfill("t", { from: START_TIME - 7 * DAY, to: START_TIME });
      await advanceBetweenFires(context, "1d");
      expect(fires.map(({ scheduledAt }) => (scheduledAt - START_TIME - 9 * HOUR) / DAY)).to.deep.equal([-6, -3, 0]);
      const { nextFireTime } = await context.scheduler.reschedule("t", { rrule: "FREQ=DAILY;BYHOUR=9;COUNT=1" });
      expect(Number(nextFireTime)).to.equal(START_TIME + DAY + 9 * HOUR);
    });
  });

  describe("ifExcluded", () => {
    async function schedulePayroll(ifExcluded, calendar) {
      const context = await open();
      await context.scheduler.setCalendar("off", calendar);
      await context.scheduler.schedule({ name: "t", handler: "log", cron: "0 17 4 * *", calendar: "off", ifExcluded });
      return context;
    }

    it("moves a fire, through a restart, and explains the move", async () => {
      const context = await schedulePayroll("previous", holidays("2027-03-03", "2027-03-04"));
      await context.restart("1h");
      expect((await context.scheduler.explain("t")).text).to.match(/2027-03-02 17:00.* moved from .*2027-03-04 17:00/);
      await advanceBetweenFires(context, "5d");
      expect(listRunDates(context)).to.deep.equal(["03-02T17:00"]);
    });

    it("explains an occurrence that was dropped without it", async () => {
      const context = await schedulePayroll(undefined, holidays("2027-04-04"));
      await advanceBetweenFires(context, "40d");
      expect((await context.scheduler.explain("t")).text).to.match(/"off" excludes Sun 2027-04-04 17:00/);
    });

    it("does not repeat an occurrence that ran early when the calendar changes", async () => {
      const context = await schedulePayroll("previous", holidays("2027-03-03", "2027-03-04"));
      await advanceBetweenFires(context, "2d");
      await context.scheduler.setCalendar("off", holidays());
      await context.scheduler.setCalendar("off", holidays("2027-12-25"));
      await advanceBetweenFires(context, "36d");
      expect(listRunDates(context)).to.deep.equal(["03-02T17:00", "04-04T17:00"]);
    });

    it("runs at once if a new holiday moves the pending occurrence into the past", async () => {
      const context = await schedulePayroll("previous", holidays());
      await advanceBetweenFires(context, "2d 20h");
      await context.scheduler.setCalendar("off", holidays("2027-03-04"));
      await advanceBetweenFires(context, "3d");
      expect(listRunDates(context)).to.deep.equal(["03-03T20:00"]);
    });

    it("keeps a deferred last occurrence when the calendar changes", async () => {
      const context = await open();
      const { scheduler } = context;
      await scheduler.setCalendar("off", holidays("2027-03-02"));
      await scheduler.schedule({
        name: "t",
        handler: "log",
        at: "2027-03-02T09:00",
        calendar: "off",
        ifExcluded: "next",
      });
      await advanceBetweenFires(context, "2d");
      await context.scheduler.setCalendar("off", holidays("2027-03-02", "2027-03-03"));
      await advanceBetweenFires(context, "3d");
      expect(listRunDates(context)).to.deep.equal(["03-04T09:00"]);
    });

    it("is rejected without a calendar", async () => {
      const { scheduler } = await open();
      const schedule = { cron: "@daily", ifExcluded: "next" };
      await scheduler.schedule({ name: "t", handler: "log", cron: "@daily" });
      for (const call of [
        () => scheduler.schedule({ handler: "log", ...schedule }),
        () => scheduler.reschedule("t", schedule),
      ])
        expect(await captureRejection(call())).to.deep.include({ code: "INVALID_INPUT", path: ["ifExcluded"] });
    });
  });

  describe("fixedDelay", () => {
    const TRIGGER = { name: "t", handler: "log", fixedDelay: "10s", data: { takes: "3s" } };
    async function scheduleDelayed(overrides = {}, options = undefined) {
      const context = await open(options);
      await context.scheduler.schedule({ ...TRIGGER, ...overrides });
      await context.advance();
      return context;
    }

    for (const [title, overrides, expected] of [
      ["a run shorter than the delay", {}, [0, 13, 26, 39, 52]],
      ["a run as long as the delay", { data: { takes: "10s" } }, [0, 20, 40, 60]],
      ["a run longer than the delay", { data: { takes: "25s" } }, [0, 35]],
      ["a failure", { data: { takes: "20s", fails: 1 } }, [0, 30, 60]],
      ["a timeout", { timeout: "15s", data: { takes: "60s" } }, [0, 25, 50]],
      ["the last retry", { retry: { attempts: 2, delay: "15s" }, data: { takes: "3s", fails: 2 } }, [0, 18, 31, 49]],
    ]) {
      it(`counts from the end of ${title}`, async () => {
        const context = await scheduleDelayed(overrides);
        await context.advance("60s");
        expect(context.getRunTimes()).to.deep.equal(expected);
      });
    }

    it("is exact for a delay shorter than its recheck interval", async () => {
      const context = await scheduleDelayed({ fixedDelay: "1s", data: { takes: "90s" } });
      await context.advance("200s");
      expect(context.getRunTimes()).to.deep.equal([0, 91, 182]);
    });

    it("keeps its next time through a restart and a redeclaration, and runs once after downtime", async () => {
      const context = await scheduleDelayed();
      await context.advance("5s");
      await context.restart("1s", (scheduler) => scheduler.schedule(TRIGGER));
      await context.advance("14s");
      await context.restart("100s");
      await context.advance("14s");
      expect(context.getRunTimes()).to.deep.equal([0, 13, 120, 133]);
      expect(await context.getOutcomes("t")).to.deep.equal(["succeeded", "succeeded", "succeeded"]);
    });

    for (const recover of [true, false]) {
      it(`continues after a shutdown during a run, with recover: ${recover}`, async () => {
        const context = await scheduleDelayed({ recover });
        await context.advance("1s");
        await context.restart("30s");
        await context.advance("15s");
        expect(context.getRunTimes()).to.deep.equal([0, 31, 44]);
        expect(context.fires[1].attempt).to.equal(recover ? 2 : 1);
      });
    }

    it("counts from the recovery of a crashed run that is not retried", async () => {
      const context = await scheduleDelayed({ recover: false });
      await context.advance("1s");
      await context.scheduler.runTransition((changeSet) => recoverFires(changeSet, changeSet.getAll("fires"), false));
      await context.advance("24s");
      expect(context.getRunTimes()).to.deep.equal([0, 11, 24]);
    });

    it("continues after its running fire and its pending retry are cancelled", async () => {
      const context = await scheduleDelayed({ retry: { attempts: 2, delay: "60s" }, data: { takes: "3s", fails: 1 } });
      await context.advance("1s");
      await context.scheduler.cancelFires([context.fires[0].id]);
      await context.advance("29s");
      await context.scheduler.cancelFires([context.fires[1].id]);
      await context.advance("11s");
      expect(context.getRunTimes()).to.deep.equal([0, 11, 40]);
    });

    it("continues after an occurrence is skipped for an overlap", async () => {
      const { scheduler, advance, getRunTimes, getOutcomes } = await open();
      await scheduler.addJob({ name: "j", handler: "log", overlap: "skip" });
      await scheduler.fireJob("j", { data: { takes: "5s" } });
      await scheduler.schedule({ name: "t", job: "j", fixedDelay: "10s", startIn: "1s" });
      await advance("21s");
      expect(getRunTimes("t")).to.deep.equal([11, 21]);
      expect(await getOutcomes("t")).to.deep.equal(["overlap 1", "succeeded", "succeeded"]);
    });

    for (const [pause, resume, key] of [
      ["pause", "resume", "t"],
      ["pauseAll", "resumeAll", undefined],
    ]) {
      it(`runs once after ${pause} during a run`, async () => {
        const context = await scheduleDelayed({ data: { takes: "15s" } });
        await context.scheduler[pause](key);
        await context.advance("20s");
        await context.scheduler[resume](key);
        await context.advance("6s");
        await context.scheduler[pause](key);
        await context.advance("94s");
        await context.scheduler[resume](key);
        await context.advance("25s");
        expect(context.getRunTimes()).to.deep.equal([0, 25, 120, 145]);
      });
    }

    it("keeps the delay when it is removed during a run and restored", async () => {
      const context = await scheduleDelayed();
      await context.scheduler.unschedule("t");
      await context.advance("5s");
      await context.scheduler.restore("t");
      await context.advance("9s");
      expect(context.getRunTimes()).to.deep.equal([0, 13]);
    });

    it("applies a new delay to the last run, and waits for a run of its former schedule", async () => {
      const context = await scheduleDelayed({ fixedDelay: undefined, every: "60s", data: { takes: "15s" } });
      await context.scheduler.reschedule("t", { fixedDelay: "10s" });
      await context.advance("42s");
      await context.scheduler.reschedule("t", { fixedDelay: "4s" });
      await context.advance("5s");
      expect(context.getRunTimes()).to.deep.equal([0, 25, 44]);
    });

    it("waits for the first instant that its calendar allows", async () => {
      const context = await open();
      await context.scheduler.setCalendar("off", { type: "daily", from: "00:10", to: "00:29:59.999" });
      await context.scheduler.schedule({ ...TRIGGER, fixedDelay: "10m", calendar: "off" });
      await context.advance("47m");
      await context.restart(DAY - 27 * MINUTE);
      await context.advance("11m");
      expect(context.getRunTimes("t", MINUTE)).to.deep.equal([0, 30, 40.05, 1470]);
    });

    for (const isRestarted of [false, true]) {
      it(`is not left in the future by a clock that was ahead${isRestarted ? " before a restart" : ""}`, async () => {
        const context = await scheduleDelayed({ fixedDelay: "10m", data: {} });
        await context.advance("5m");
        context.clock.set(START_TIME + 21 * DAY);
        await context.advance("5m");
        if (isRestarted) await context.scheduler.close();
        context.clock.set(START_TIME + 20 * MINUTE);
        if (isRestarted) await context.restart();
        await context.advance("11m");
        expect(context.getRunTimes("t", MINUTE).slice(2)).to.deep.equal([isRestarted ? 30 : 25]);
      });
    }

    it("finishes when a run ends too near endAt", async () => {
      const context = await scheduleDelayed({ endAt: START_TIME + 25 * SECOND });
      await context.advance("17s");
      expect(await context.scheduler.getTrigger("t")).to.include({ state: "finished" });
      await context.advance("60s");
      expect(context.getRunTimes()).to.deep.equal([0, 13]);
    });

    it("ignores fireNow, rejects a backfill, and explains its wait", async () => {
      const { scheduler, advance, getRunTimes } = await scheduleDelayed();
      expect((await scheduler.explain("t")).next).to.match(/10 seconds after/);
      await advance("11s");
      await scheduler.fireNow("t");
      await advance("16s");
      expect(getRunTimes()).to.deep.equal([0, 11, 13, 26]);
      const error = await captureRejection(scheduler.backfill("t", { from: START_TIME, to: START_TIME + MINUTE }));
      expect(error).to.deep.include({ code: "INVALID_INPUT", path: ["fixedDelay"] });
    });
  });

  it("derives H from the trigger's key, in schedule and in reschedule", async () => {
    const { scheduler } = await open();
    const getCron = async (key) => (await scheduler.getTrigger(key)).schedule.cron;
    const keys = [{ name: "a" }, { name: "b" }, { name: "a", group: "g" }];
    await scheduler.schedule(keys.map((key) => ({ ...key, handler: "log", cron: "H H * * *" })));
    const crons = await Promise.all(keys.map(getCron));
    expect(new Set(crons).size).to.equal(3);
    await scheduler.reschedule(keys[2], { cron: "H H * * *" });
    expect(await getCron(keys[2])).to.equal(crons[2]);
  });
}
