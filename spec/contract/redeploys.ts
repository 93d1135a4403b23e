// Definitions that are dropped, replaced or declared late, and the dates of the runs that follow.
import { expect } from "chai";
import { DAY, HOUR, MINUTE, SECOND, START_TIME } from "../support/test-context.ts";

const log = { handler: "log" };

export function describeRedeploys(open) {
  describe("redeploys", () => {
    it("return what a config dropped to its former state", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      const triggers = ["active", "paused", "removed"].map((name) => ({ name, ...log, every: "1h" }));
      const config = {
        jobs: [{ name: "j", ...log }],
        triggers: [...triggers, { name: "of job", job: "j", every: "1h" }],
      };
      await scheduler.apply(config);
      await advance("10m");
      await Promise.all([scheduler.pause("paused"), scheduler.unschedule("removed"), scheduler.pauseJob("j")]);
      await scheduler.apply({});
      expect(await scheduler.stats()).to.include({ jobs: 0, active: 0 });
      await advance("5s");
      await scheduler.apply(config);
      await advance("1h");
      const states = await Promise.all(
        config.triggers.map(async ({ name }) => (await scheduler.getTrigger(name)).state),
      );
      expect(states).to.deep.equal(["waiting", "paused", "removed", "paused"]);
      expect([getRunTimes("active", HOUR), getRunTimes().length]).to.deep.equal([[0, 1], 5]);
    });

    it("keep a job that a config dropped for as long as it has unfinished fires", async () => {
      const { scheduler, advance, fires } = await open();
      await scheduler.apply({ jobs: [{ name: "new", ...log }] });
      await scheduler.enqueue("new", {}, { delay: "1m" });
      expect((await scheduler.apply({})).changes.map(({ action }) => action)).to.deep.equal(["keep"]);
      await advance("1m");
      expect((await scheduler.apply({})).changes.map(({ action }) => action)).to.deep.equal(["remove"]);
      expect(fires).to.have.length(1);
    });

    it("cancel the retry of a one-shot that is replaced", async () => {
      const { scheduler, advance, fires } = await open();
      const oneShot = { name: "t", ...log, retry: { attempts: 2, delay: "1m" } };
      await scheduler.schedule({ ...oneShot, at: START_TIME, data: { version: 1, fails: 1 } });
      await advance("1s");
      await scheduler.schedule({ ...oneShot, at: START_TIME + SECOND, data: { version: 2 } });
      await advance("1h");
      expect(fires.map(({ data }) => data.version)).to.deep.equal([1, 2]);
    });

    it("date a late run by its occurrence", async () => {
      const context = await open();
      const occurrence = START_TIME + DAY - MINUTE;
      await context.scheduler.schedule([
        { name: "cron", ...log, cron: "59 23 * * *" },
        { name: "at", ...log, at: occurrence },
      ]);
      await context.restart(DAY + 5 * MINUTE);
      expect(context.fires.map(({ id }) => id)).to.have.members(
        ["cron", "at"].map((name) => `${name}@${new Date(occurrence).toISOString()}`),
      );
      expect((await context.scheduler.history()).map(({ scheduledAt }) => scheduledAt.getTime())).to.deep.equal([
        occurrence,
        occurrence,
      ]);
    });

    it("run a new trigger for times before it existed only under a catch-up rule", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      const past = { ...log, every: "1d", startAt: START_TIME - 9 * DAY + HOUR };
      await scheduler.schedule([
        { name: "default", ...past },
        { name: "counted", ...past, repeat: 3 },
        { name: "catch-up", ...past, catchUp: 2 },
      ]);
      await advance("2h");
      expect(["default", "counted", "catch-up"].map((name) => getRunTimes(name, HOUR))).to.deep.equal([
        [1],
        [],
        [0, 0, 1],
      ]);
    });

    it("never delay a run past endAt by jitter", async () => {
      const { scheduler, advance, fires } = await open();
      await scheduler.schedule({ name: "t", ...log, every: "1m", jitter: "1h", endAt: START_TIME + 10 * MINUTE });
      await advance("2h");
      expect(fires).to.have.length(10);
      expect(Math.max(...fires.map(({ ranAt }) => ranAt))).to.be.below(START_TIME + 10 * MINUTE);
    });

    it("keep an interval firing when the clock is set back an hour", async () => {
      const { scheduler, clock, advance, fires } = await open();
      await scheduler.schedule([
        { name: "free", ...log, every: "1m" },
        { name: "aligned", ...log, every: "1m", startAt: START_TIME },
      ]);
      await advance("150s");
      clock.set(clock.now() - HOUR);
      await advance("5m");
      expect([fires.length, new Set(fires.map(({ id }) => id)).size]).to.deep.equal([16, 16]);
    });

    it("do not rerun a finished one-shot after the clock was eight days ahead for two seconds", async () => {
      const context = await open();
      const declare = (scheduler) => scheduler.schedule({ name: "t", ...log, at: START_TIME + SECOND });
      await declare(context.scheduler);
      await context.advance("1m");
      for (const jump of [8 * DAY, -8 * DAY]) {
        context.clock.set(context.clock.now() + jump);
        await context.advance("2s");
      }
      await context.restart(0, declare);
      expect(context.fires).to.have.length(1);
    });

    it("do not rerun a finished trigger whose tombstone was purged while the clock was ahead", async () => {
      const context = await open();
      const triggers = [
        { name: "once", ...log, at: START_TIME + SECOND },
        { name: "ending", ...log, every: "1s", repeat: 0, endAt: START_TIME + DAY },
      ];
      await context.scheduler.schedule(triggers);
      await context.advance("1m");
      context.clock.set(START_TIME + 400 * DAY);
      await context.scheduler.schedule({ ...log, at: context.clock.now() });
      await context.advance();
      await context.restart();
      await context.advance("2h");
      expect(await context.scheduler.countTriggers({ removed: true })).to.equal(0);
      context.clock.set(START_TIME + 150 * 60 * SECOND);
      await context.restart(0, (scheduler) => scheduler.schedule(triggers));
      await context.advance("1m");
      expect([context.getRunTimes("once"), context.getRunTimes("ending")]).to.deep.equal([[1], [0]]);
    });

    it("retain only a marker of a finished trigger that could run again, and in the end nothing of one that cannot", async () => {
      const { scheduler, advance, fires } = await open();
      const data = { text: "x".repeat(1000) };
      const triggers = [
        { name: "counted", ...log, every: "1s", repeat: 1, data },
        { name: "ended", ...log, every: "1s", endAt: START_TIME + 2 * SECOND, data },
      ];
      await scheduler.schedule(triggers);
      await advance("15d");
      const markers = await scheduler.store.list("finishedTriggers");
      expect([await scheduler.countTriggers({ removed: true }), markers.map(({ id }) => id)]).to.deep.equal([
        0,
        ["counted"],
      ]);
      expect(JSON.stringify(markers).length).to.be.below(100);
      await scheduler.schedule(triggers);
      await scheduler.apply({ triggers });
      await advance("1m");
      expect(fires).to.have.length(4);
    });

    it("commit all of 100 concurrent transactions that increment one record", async () => {
      const { scheduler } = await open();
      await scheduler.addJob({ name: "counter", ...log, data: 0 });
      const increment = async (tx) =>
        tx.addJob({ name: "counter", ...log, data: (await tx.getJob("counter")).data + 1 });
      await Promise.all(Array.from({ length: 100 }, () => scheduler.transaction(increment)));
      expect((await scheduler.getJob("counter")).data).to.equal(100);
    });
  });
}
