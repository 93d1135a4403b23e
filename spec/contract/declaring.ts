import { expect } from "chai";
import { captureRejection, DAY, HOUR, MINUTE, SECOND, START_TIME } from "../support/test-context.ts";

const log = { handler: "log" };
const summarizePlan = (plan) => plan.changes.map(({ action, kind, name }) => `${action} ${kind} ${name}`);

export function describeDeclaring(open) {
  describe("declaring", () => {
    it("keeps progress over redeploys, and leaves a finished trigger finished", async () => {
      const context = await open();
      const declare = (scheduler) =>
        scheduler.schedule([
          { name: "thrice", ...log, every: "1h", repeat: 2, data: { a: 1, b: 2 } },
          { name: "once", ...log, at: START_TIME + MINUTE },
        ]);
      await declare(context.scheduler);
      for (let deploy = 0; deploy < 5; deploy++) {
        await context.advance("50m");
        await context.restart(0, declare);
      }
      expect([context.getRunTimes("thrice", HOUR), context.getRunTimes("once", MINUTE)]).to.deep.equal([
        [0, 1, 2],
        [1],
      ]);
    });

    it("does not duplicate endless triggers that each start declares without names", async () => {
      const context = await open();
      const declare = (scheduler) =>
        scheduler.schedule([
          { ...log, every: "1h" },
          { ...log, every: "1h" },
          { ...log, at: START_TIME + DAY },
        ]);
      await captureRejection(context.scheduler.schedule([{ ...log, every: "1h" }, {}]));
      await captureRejection(context.scheduler.transaction((tx) => declare(tx).then(() => tx.pause("typo"))));
      await declare(context.scheduler);
      await context.advance();
      await context.restart("30s", declare);
      await context.advance("1h");
      expect([context.getRunTimes(), await context.scheduler.countTriggers()]).to.deep.equal([[0, 0, 3600, 3600], 4]);
    });

    it("takes a changed definition at once, keeping the pause and the previous fire time", async () => {
      const { scheduler, advance } = await open();
      await scheduler.schedule({ name: "t", ...log, every: "1h" });
      await advance("5m");
      await scheduler.pause("t");
      await scheduler.schedule({ name: "t", ...log, every: "10m" });
      expect(await scheduler.getTrigger("t")).to.deep.include({
        state: "paused",
        previousFireTime: new Date(START_TIME),
        nextFireTime: new Date(START_TIME + 10 * MINUTE),
      });
    });

    it("keeps an overdue fire that the new schedule has too, and records one that it has not", async () => {
      const context = await open();
      const declare = (kept, lost) => (scheduler) =>
        scheduler.schedule([
          { name: "kept", ...log, cron: kept },
          { name: "lost", ...log, cron: lost },
        ]);
      await declare("0 0 1 * * ?", "0 0 1 * * ?")(context.scheduler);
      await context.restart("90m", declare("0 0 1,9 * * ?", "0 0 9 * * ?"));
      expect([await context.getOutcomes("kept"), await context.getOutcomes("lost")]).to.deep.equal([
        ["succeeded"],
        ["removed 1"],
      ]);
    });

    it("stores a batch atomically", async () => {
      const { scheduler } = await open();
      const good = { name: "good", ...log, every: "1h" };
      for (const [bad, code] of [
        [{ name: "bad", job: "typo", every: "1h" }, "NOT_FOUND"],
        [{ name: "bad", ...log, every: "1h", calendar: "typo" }, "NOT_FOUND"],
        [{ name: "bad", ...log, cron: "0 0 0 1 1 ? 2020" }, "NEVER_FIRES"],
      ]) {
        expect(await captureRejection(scheduler.schedule([good, bad]))).to.include({ code });
      }
      expect(await scheduler.countTriggers()).to.equal(0);
      await scheduler.schedule(good);
      expect(await captureRejection(scheduler.schedule(good, { replace: false }))).to.include({
        code: "ALREADY_EXISTS",
      });
    });

    it("brings an unscheduled trigger back by schedule, with new fire ids", async () => {
      const { scheduler, advance, fires } = await open();
      for (let round = 0; round < 2; round++) {
        await scheduler.schedule({ name: "t", ...log, every: "1h" });
        await advance();
        expect(await scheduler.unschedule("t")).to.equal(true);
      }
      expect(await scheduler.unschedule("t")).to.equal(false);
      expect(new Set(fires.map((fire) => fire.id)).size).to.equal(2);
    });

    it("leaves removed what a config still declares, until it is restored or changed", async () => {
      const { scheduler, advance } = await open();
      const config = (every, description?) => ({
        triggers: ["a", "b"].map((name) => ({ name, ...log, every, description })),
      });
      await scheduler.apply(config("30d"));
      await scheduler.unschedule(["a", "b"]);
      await advance("8d");
      expect(summarizePlan(await scheduler.apply(config("30d", "reworded")))).to.deep.equal([
        "keep trigger a",
        "keep trigger b",
      ]);
      expect(await captureRejection(scheduler.forget("a"))).to.include({ code: "IN_USE" });
      expect((await scheduler.restore("a")).nextFireTime).to.deep.equal(new Date(START_TIME + 30 * DAY));
      expect(summarizePlan(await scheduler.apply(config("20d")))).to.deep.equal(["change trigger a", "add trigger b"]);
    });

    it("keeps a finished trigger finished when it is dropped from a config and returns", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      const config = { triggers: [{ name: "t", ...log, every: "1s", repeat: 1 }] };
      for (const definitions of [config, config, {}, config]) {
        await scheduler.apply(definitions);
        await advance("10s");
      }
      expect(getRunTimes()).to.deep.equal([0, 1]);
    });

    it("previews a change, applies it, and does not change what was scheduled at run time", async () => {
      const { scheduler } = await open();
      const jobs = ["j", "old", "used"].map((name) => ({ name, ...log }));
      const daily = (name, hour, job = "j") => ({ name, job, cron: `0 0 ${hour} * * ?` });
      await scheduler.apply({ jobs, triggers: [daily("same", 1), daily("moved", 2), daily("dropped", 3, "old")] });
      await scheduler.schedule(daily("mine", 4, "used"));
      const next = { jobs: jobs.slice(0, 1), triggers: [daily("same", 1), daily("moved", 5)] };
      const plan = await scheduler.plan(next);
      expect(summarizePlan(plan)).to.have.members([
        "change trigger moved",
        "remove trigger dropped",
        "remove job old",
        "keep job used",
      ]);
      expect(plan.changes[0]).to.deep.include({
        details: ["cron"],
        before: new Date(START_TIME + 2 * HOUR),
        after: new Date(START_TIME + 5 * HOUR),
      });
      expect(await scheduler.countTriggers()).to.equal(4);
      expect(summarizePlan(await scheduler.apply(next))).to.have.members(summarizePlan(plan));
      expect((await scheduler.listTriggers()).items.map(({ name }) => name)).to.deep.equal(["mine", "moved", "same"]);
    });

    it("previews the fire times that a changed calendar moves", async () => {
      const { scheduler } = await open();
      const config = (exclude) => ({
        calendars: { c: { type: "weekly", exclude } },
        triggers: ["MON", "FRI"].map((name) => ({ name, ...log, cron: `0 12 * * ${name},SAT`, calendar: "c" })),
      });
      await scheduler.apply(config(["SUN"]));
      const plan = await scheduler.plan(config(["MON"]));
      expect(summarizePlan(plan)).to.deep.equal(["change calendar c", "move trigger MON"]);
      expect(plan.changes[1].after).to.deep.equal(new Date(START_TIME + 5.5 * DAY));
    });

    it("purges one-shots and unscheduled triggers after a week, and never runs them again", async () => {
      const { scheduler, advance, getRunTimes, getOutcomes } = await open();
      const once = { name: "once", ...log, at: START_TIME + SECOND };
      await scheduler.schedule([
        once,
        { ...log, at: START_TIME },
        { name: "gone", ...log, cron: "0 0 5 * * ?" },
        { name: "counted", ...log, every: 1, repeat: 0 },
      ]);
      await scheduler.unschedule("gone");
      await advance("6d");
      expect(await scheduler.stats()).to.include({ active: 0, removed: 3 });
      await advance("2d");
      expect((await scheduler.listTriggers({ removed: true })).items).to.deep.equal([]);
      await scheduler.schedule([once, { name: "counted", ...log, every: 1, repeat: 0 }]);
      await advance("1h");
      expect([getRunTimes("once"), await getOutcomes("once")]).to.deep.equal([[1], ["expired 1"]]);
      expect(getRunTimes("counted")).to.deep.equal([0]);
      expect(await scheduler.forget("counted")).to.equal(true);
      expect(await scheduler.getTrigger("counted")).to.equal(undefined);
    });

    it("does not run a finished one-shot again because the host's zone changed", async () => {
      const context = await open();
      const declare = (scheduler) => scheduler.schedule({ name: "t", ...log, at: START_TIME });
      await declare(context.scheduler);
      await context.advance();
      await context.restart(0, declare, { timeZone: "Asia/Tokyo" });
      expect(context.getRunTimes()).to.deep.equal([0]);
    });

    it("reschedules, and restores a finished trigger from its start", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule({ name: "t", ...log, at: START_TIME + HOUR });
      await scheduler.reschedule("t", { every: "1s", repeat: 1 });
      await advance("10s");
      expect((await captureRejection(scheduler.reschedule("t", { every: "1s" }))).message).to.include("has finished");
      await scheduler.restore("t");
      await advance("2h");
      expect(getRunTimes()).to.deep.equal([0, 1, 10, 11]);
    });

    it("restores only what is left of a count, and rejects a new schedule with no time", async () => {
      const { scheduler, advance, getRunTimes } = await open();
      await scheduler.schedule({ name: "t", ...log, every: "1m", repeat: 2 });
      await advance("90s");
      expect(await captureRejection(scheduler.reschedule("t", { cron: "0 0 0 1 1 ? 2020" }))).to.include({
        code: "NEVER_FIRES",
      });
      await scheduler.unschedule("t");
      await advance("510s");
      await scheduler.restore("t");
      await advance("1h");
      expect(getRunTimes("t", MINUTE)).to.deep.equal([0, 1, 10]);
    });

    it("runs a one-shot that is due now though nothing removed is kept", async () => {
      const { scheduler, advance, getRunTimes } = await open({ keepRemoved: 0 });
      for (let round = 0; round < 5; round++)
        await scheduler.schedule({ name: "t", ...log, at: START_TIME }).then(() => advance("25s"));
      expect(getRunTimes()).to.deep.equal([0]);
    });

    it("pages through triggers that are added and removed meanwhile", async () => {
      const { scheduler } = await open();
      const names = Array.from({ length: 1500 }, (_, n) => `t${(n * 7919) % 1500}`);
      await scheduler.schedule(names.map((name) => ({ name, ...log, at: START_TIME + DAY })));
      const observed = [];
      for (let page = { next: undefined }; observed.length === 0 || page.next;) {
        page = await scheduler.listTriggers({ after: page.next, limit: 400 });
        if (observed.push(...page.items.map(({ name }) => name)) !== 800) continue;
        await scheduler.unschedule("t999");
        await scheduler.schedule({ name: "u", ...log, at: START_TIME + DAY });
      }
      expect(observed).to.deep.equal([...names.sort().slice(0, -1), "u"]);
    });

    it("lists in pages and by group, and clears everything", async () => {
      const { scheduler } = await open();
      await scheduler.setCalendar("c", { type: "weekly", exclude: ["SUN"] });
      await scheduler.addJob({ name: "j", group: "jobs", ...log });
      await scheduler.schedule(
        ["a/1", "a/2", "b"].map((group) => ({
          group,
          name: "t",
          job: { group: "jobs", name: "j" },
          at: START_TIME + DAY,
        })),
      );
      const first = await scheduler.listTriggers({ group: { startsWith: "a/" }, limit: 1 });
      const second = await scheduler.listTriggers({ group: { startsWith: "a/" }, after: first.next });
      expect([first.items[0].group, second.items[0].group, second.next]).to.deep.equal(["a/1", "a/2", undefined]);
      expect([await scheduler.triggerGroups(), await scheduler.jobGroups()]).to.deep.equal([
        ["a/1", "a/2", "b"],
        ["jobs"],
      ]);
      await scheduler.pauseAll();
      await scheduler.clear();
      expect(Object.values(await scheduler.stats())).to.deep.equal([0, 0, 0, 0, 0, 0]);
      expect(await scheduler.pausedGroups()).to.deep.equal([]);
    });

    it("commits a transaction atomically, lets it read its own writes, and rolls it back if it throws", async () => {
      const { scheduler } = await open();
      const work = (fails) => async (tx) => {
        await tx.addJob({ name: "j", ...log });
        await tx.schedule({ name: "t", job: "j", at: START_TIME + HOUR });
        expect([await tx.hasTrigger("t"), await scheduler.hasTrigger("t")]).to.deep.equal([true, false]);
        if (fails) throw new Error("changed my mind");
      };
      expect((await captureRejection(scheduler.transaction(work(true)))).message).to.equal("changed my mind");
      expect(await scheduler.stats()).to.include({ jobs: 0, active: 0 });
      await scheduler.transaction(work(false));
      expect(await scheduler.stats()).to.include({ jobs: 1, active: 1 });
    });
  });
}
