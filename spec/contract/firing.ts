import { expect } from "chai";
import { captureRejection, DAY, HOUR, MINUTE, SECOND, START_TIME } from "../support/test-context.ts";

export function describeFiring(open) {
  describe("firing", () => {
    it("fires each kind of trigger at its times", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule([
        { name: "cron", handler: "log", cron: "15/20 * * * * ?" },
        { name: "every", handler: "log", every: "25s" },
        { name: "counted", handler: "log", every: "10s", repeat: 2 },
        { name: "once", handler: "log", at: START_TIME + 42 * SECOND },
      ]);
      await advance("1m");
      expect(["cron", "every", "counted", "once"].map((name) => getRunTimes(name))).to.deep.equal([
        [15, 35, 55],
        [0, 25, 50],
        [0, 10, 20],
        [42],
      ]);
      expect(await scheduler.stats()).to.include({ active: 2, removed: 2, running: 0 });
      expect(await scheduler.getTrigger("counted")).to.include({
        state: "finished",
        timesFired: 3,
        nextFireTime: undefined,
      });
    });

    it("starts higher priorities first, within the concurrency", async () => {
      const { scheduler, advance, fires, getRunTimes } = await open({ concurrency: 2 });
      await scheduler.schedule(
        [1, 9, 5, 7].map((priority) => ({
          name: `p${priority}`,
          handler: "log",
          at: START_TIME + SECOND,
          priority,
          data: { takes: "2s" },
        })),
      );
      await advance("10s");
      expect(fires.map((fire) => fire.name)).to.deep.equal(["p9", "p7", "p5", "p1"]);
      expect(getRunTimes()).to.deep.equal([1, 1, 3, 3]);
    });

    it("keeps the hour of an hourly trigger that is declared again at minute 59", async () => {
      const context = await open();
      const declare = (scheduler) => scheduler.schedule({ name: "hourly", handler: "log", every: "1h" });
      await declare(context.scheduler);
      await context.advance("59m");
      await context.restart(0, declare);
      await context.advance("2m");
      expect(context.getRunTimes("hourly", MINUTE)).to.deep.equal([0, 60]);
    });

    it("does not drift after a late run", async () => {
      const context = await open();
      await context.scheduler.schedule({ name: "daily", handler: "log", every: "24h" });
      await context.advance("23h");
      await context.restart("70m");
      await context.advance("24h");
      expect(context.getRunTimes("daily", MINUTE)).to.deep.equal([0, 24 * 60 + 10, 48 * 60]);
    });

    for (const [options, runs, missed] of [
      [{}, 1, 2879],
      [{ misfire: "do-nothing" }, 0, 2880],
      [{ misfire: "ignore", catchUp: 3 }, 3, 2877],
    ]) {
      it(`accounts for a missed weekend with ${JSON.stringify(options)}`, async () => {
        const context = await open();
        await context.scheduler.schedule({ name: "t", handler: "log", cron: "30 * * * * ?", ...options });
        await context.restart("2d");
        expect(await context.getOutcomes("t")).to.deep.equal([`misfire ${missed}`, ...Array(runs).fill("succeeded")]);
        await context.advance("1m");
        expect(context.getRunTimes().slice(runs)).to.deep.equal([(2 * DAY) / SECOND + 30]);
      });
    }

    it("delays each occurrence by the same jitter after a restart", async () => {
      const times = async (restarts) => {
        const context = await open();
        await context.scheduler.schedule({ name: "t", handler: "log", every: "1h", jitter: "30m" });
        for (let hour = 0; hour < 4; hour++) {
          await context.advance(hour === 0 ? "45m" : "1h");
          if (restarts) await context.restart();
        }
        return context.fires.map((fire) => fire.ranAt - fire.scheduledAt.getTime());
      };
      const delays = await times(false);
      expect(await times(true)).to.deep.equal(delays);
      expect(new Set(delays).size).to.equal(4);
      for (const delay of delays) expect(delay).to.be.within(0, 30 * MINUTE);
    });

    it("loses nothing to jitter that is longer than the period", async () => {
      const { scheduler, advance, getOutcomes } = await open();
      await scheduler.schedule({
        name: "t",
        handler: "log",
        every: "1m",
        repeat: 9,
        jitter: "10m",
        misfire: "do-nothing",
      });
      await advance("1h");
      expect(await getOutcomes("t")).to.deep.equal(Array(10).fill("succeeded"));
    });

    it("keeps a one-shot that a misfire deferred when its calendar is edited", async () => {
      const context = await open();
      await context.scheduler.setCalendar("c", { type: "weekly", exclude: ["TUE"] });
      await context.scheduler.schedule({ name: "t", handler: "log", at: START_TIME + HOUR, calendar: "c" });
      await context.restart("30h");
      await context.scheduler.setCalendar("c", { type: "weekly", exclude: ["TUE", "WED"] });
      await context.advance("3d");
      expect(context.getRunTimes("t", DAY)).to.deep.equal([3]);
    });

    it("follows a calendar, also when it is replaced", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.setCalendar("days", { type: "weekly", exclude: ["TUE"] });
      await scheduler.schedule({ name: "t", handler: "log", cron: "0 0 12 * * ?", calendar: "days" });
      await advance("1d");
      expect((await scheduler.explain("t")).text).to.include('The calendar "days" excludes');
      await scheduler.setCalendar("days", { type: "weekly", exclude: ["WED"] });
      await advance("3d");
      expect(getRunTimes("t", DAY)).to.deep.equal([0.5, 1.5, 3.5]);
      expect((await captureRejection(scheduler.removeCalendar("days"))).code).to.equal("IN_USE");
    });

    it("rejects a trigger that its calendar excludes entirely, and keeps one that a new calendar does", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      const trigger = { name: "t", handler: "log", cron: "0 0 12 ? * MON", calendar: "c" };
      await scheduler.setCalendar("c", { type: "weekly", exclude: ["MON"] });
      expect(await captureRejection(scheduler.schedule(trigger))).to.include({ code: "NEVER_FIRES" });
      await scheduler.setCalendar("c", { type: "weekly", exclude: ["SUN"] });
      await scheduler.schedule(trigger);
      await scheduler.setCalendar("c", { type: "weekly", exclude: ["MON"] });
      expect((await scheduler.explain("t")).next).to.include("excludes all of its times");
      await advance("1d");
      await scheduler.setCalendar("c", { type: "weekly", exclude: ["SUN"] });
      await advance("7d");
      expect(getRunTimes("t", DAY)).to.deep.equal([7.5]);
    });

    it("keeps a trigger whose handler is missing, records that, and runs it when the handler is added", async () => {
      const context = await open();
      await context.scheduler.schedule({ name: "t", handler: "late", every: "1m" });
      await context.advance("330s");
      expect((await context.scheduler.explain("t")).next).to.include('the handler "late", which is missing');
      let runs = 0;
      await context.restart(0, undefined, { handlers: { late: () => runs++ } });
      await context.advance("1m");
      expect(runs).to.equal(2);
      expect(await context.getOutcomes("t")).to.deep.equal(["no-handler 0", "no-handler 5", "succeeded", "succeeded"]);
    });

    it("fires nothing in standby", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule({ handler: "log", at: START_TIME + SECOND });
      await scheduler.standby();
      await advance("5s");
      await scheduler.start();
      await advance();
      expect(getRunTimes()).to.deep.equal([5]);
    });
  });
}
