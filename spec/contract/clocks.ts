import { expect } from "chai";
import { DAY, HOUR, MINUTE, SECOND, START_TIME } from "../support/test-context.ts";

export function describeClocks(open) {
  describe("a wrong clock", () => {
    it("is detected right after the start", async () => {
      const { scheduler, clock, advance } = await open();
      const jumps = [];
      scheduler.on("clockJumped", ({ by }) => jumps.push(by));
      clock.set(START_TIME + HOUR);
      await advance();
      expect(jumps).to.deep.equal([HOUR]);
    });

    it("leaves no trigger in the future when it returns from two jumps", async () => {
      const { scheduler, clock, advance, fires } = await open();
      const buildEveryMinute = (name, options) => ({ name, handler: "log", every: "1m", ...options });
      await scheduler.schedule([
        buildEveryMinute("plain"),
        buildEveryMinute("restarts", { misfire: "fire-now" }),
        buildEveryMinute("counted", { repeat: 50 }),
      ]);
      await advance("90s");
      for (const jump of [10 * DAY, 11 * DAY]) {
        clock.set(clock.now() + jump);
        await advance("1m");
      }
      await scheduler.schedule(buildEveryMinute("new"));
      await advance("1m");
      clock.set(clock.now() - 21 * DAY);
      fires.length = 0;
      await advance("1m");
      expect([...new Set(fires.map((fire) => fire.name))]).to.have.members(["plain", "restarts", "counted", "new"]);
    });

    it("leaves no trigger in the future that was restarted while it was ahead", async () => {
      const context = await open();
      await context.scheduler.schedule({ name: "t", handler: "log", every: "1m" });
      await context.advance();
      context.clock.set(START_TIME + 21 * DAY);
      await context.advance();
      await context.restart("15m");
      context.clock.set(START_TIME + 20 * MINUTE);
      await context.advance("1m");
      expect(context.getRunTimes("t", MINUTE).slice(-2)).to.deep.equal([20, 21]);
    });

    for (const [history, options, downtime] of [
      ["was declared late", { startAt: START_TIME - 30 * DAY, catchUp: 1 }, 0],
      ["missed three days", {}, 3 * DAY],
    ]) {
      it(`repeats nothing of a trigger that ${history} when it loses a day`, async () => {
        const context = await open();
        await context.scheduler.schedule({ name: "t", handler: "log", cron: "0 0 * * * ?", ...options });
        await context.restart(downtime);
        await context.advance("2h");
        for (const jump of [-DAY, DAY]) {
          context.clock.set(context.clock.now() + jump);
          await context.advance(0);
        }
        await context.advance("2h");
        const times = context.fires.map((fire) => fire.scheduledAt.getTime());
        expect([new Set(times).size, times.at(-1)]).to.deep.equal([times.length, START_TIME + downtime + 4 * HOUR]);
      });
    }

    it("applies the misfire rule only if it sleeps past a fire", async () => {
      const { scheduler, clock, advance, getRunTimes } = await open();
      await scheduler.schedule([
        { name: "after", handler: "log", at: START_TIME + 90 * MINUTE },
        { name: "during", handler: "log", cron: "0 30 0 * * ?" },
      ]);
      await advance();
      clock.set(START_TIME + HOUR);
      await advance("1h");
      expect([getRunTimes("during", MINUTE), getRunTimes("after", MINUTE)]).to.deep.equal([[60], [90]]);
    });

    it("repeats nothing when the clock loses a day and is corrected", async () => {
      const { scheduler, clock, advance, fires } = await open();
      const jumps = [];
      scheduler.on("clockJumped", ({ by }) => jumps.push(by));
      await scheduler.schedule({ name: "t", handler: "log", every: "1m" });
      await advance("2m");
      clock.set(clock.now() - DAY);
      await advance("30s");
      clock.set(clock.now() + DAY);
      await advance("90s");
      expect(fires.map((fire) => (fire.scheduledAt - START_TIME) / MINUTE)).to.deep.equal([0, 1, 2, 3, 4]);
      expect(jumps).to.deep.equal([-DAY, DAY]);
    });

    for (const restarts of [false, true]) {
      it(`resumes when the clock comes back from weeks ahead${restarts ? " while it is down" : ""}`, async () => {
        const context = await open();
        await context.scheduler.schedule({ name: "t", handler: "log", cron: "0 * * * * ?" });
        await context.advance("90s");
        context.clock.set(START_TIME + 21 * DAY + 90 * SECOND);
        await context.advance("1m");
        if (restarts) await context.scheduler.close();
        context.clock.set(START_TIME + 150 * SECOND);
        if (restarts) await context.restart();
        await context.advance("2m");
        expect(context.getRunTimes().slice(-2)).to.deep.equal([180, 240]);

        await context.restart(21 * DAY - 4 * MINUTE);
        await context.advance("3m");
        const times = context.fires.map((fire) => fire.scheduledAt.getTime());
        expect(new Set(times).size).to.equal(times.length);
        expect((await context.getOutcomes("t")).slice(-2)).to.deep.equal(["clock 2", "succeeded"]);
      });
    }
  });
}
