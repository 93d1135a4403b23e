import { expect } from "chai";
import { startHttpReceiver } from "../support/receivers.ts";
import { HOUR, MINUTE, SECOND, START_TIME } from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";

export function describeNotifications(createContext) {
  describe("notifications", () => {
    let receiver;
    let isBroken = true;
    const work = (fire) => {
      fire.note({ stdout: "copying\n", stderr: "disk full\n" });
      if (isBroken) throw new Error("no space");
    };
    const open = (options = {}) =>
      createContext({ notify: [{ webhook: receiver.url }], handlers: { work }, ...options });
    const expectEvents = async (expected) => {
      await waitUntil("the notifications", () => receiver.bodies.length >= expected.length);
      expect(receiver.getEvents()).to.deep.equal(expected);
    };
    beforeEach(async () => {
      isBroken = true;
      receiver = await startHttpReceiver();
    });
    afterEach(() => receiver[Symbol.asyncDispose]());

    it("report a fire only once it has failed for good, with its cause and output", async () => {
      const { scheduler, advance } = await open();
      await scheduler.addJob({ name: "backup", group: "db", handler: "work", retry: { attempts: 2, delay: "1m" } });
      const fireId = await scheduler.enqueue({ group: "db", name: "backup" });
      await advance(59 * SECOND);
      expect(receiver.requestCount).to.equal(0);
      await advance(SECOND);
      await expectEvents(["backup failed"]);
      expect(receiver.bodies[0]).to.include({
        ...{ group: "db", error: "no space", output: "copying\ndisk full", fireId, count: 1, isReminder: false },
        at: new Date(START_TIME + MINUTE).toISOString(),
      });
      expect(receiver.bodies[0].text).to.contain("backup").and.contain("no space");
    });

    it("take the output from the run log if history has none", async () => {
      const { scheduler, advance } = await open();
      scheduler.addHandler("verbose", (fire) => {
        for (let line = 1; line <= 5000; line++) fire.log(`line ${line}`);
        throw new Error("failure");
      });
      await scheduler.addJob({ name: "backup", handler: "verbose" });
      await scheduler.enqueue("backup");
      await advance();
      await expectEvents(["backup failed"]);
      expect(receiver.bodies[0].output)
        .to.have.length(4000)
        .and.match(/line 4999\nline 5000$/);
    });

    it("give one notice, reminders with counts and one recovery, across a restart", async () => {
      const context = await open({ reminderInterval: "10s" });
      await context.scheduler.schedule({ name: "sync", handler: "work", every: "1s" });
      await context.advance(15 * SECOND);
      await context.restart();
      await context.advance(9 * SECOND);
      isBroken = false;
      await context.advance(15 * SECOND);
      await expectEvents(["sync failed", "sync failed", "sync failed", "sync recovered"]);
      const counts = receiver.bodies.map(({ count, newCount, isReminder }) => [count, newCount, isReminder]);
      expect(counts).to.deep.equal([
        [1, 1, false],
        [10, 9, true],
        [20, 10, true],
        [25, 5, false],
      ]);
      expect(await context.scheduler.store.count("monitors")).to.equal(0);
    });

    it("report the occurrences missed during downtime, but not those skipped on request", async () => {
      const context = await open();
      const schedule = { handler: "log", cron: "30 * * * *", misfire: "do-nothing" };
      await context.scheduler.schedule(["report", "paused"].map((name) => ({ name, ...schedule })));
      await context.scheduler.pause("paused");
      const scheduler = await context.restart(3 * HOUR);
      await scheduler.resume("paused");
      await context.advance(HOUR);
      await expectEvents(["report missed"]);
      expect(receiver.bodies[0].count).to.equal(3);
      expect(receiver.bodies[0].error).to.contain("2027-03-01T00:30:00Z").and.contain("2027-03-01T02:30:00Z");
    });

    it("report a job that hangs, and its recovery", async () => {
      const { scheduler, advance } = await open();
      await scheduler.addJob({ name: "backup", handler: "log", expectSuccessWithin: "10m" });
      await advance(MINUTE);
      await scheduler.enqueue("backup");
      await advance(MINUTE);
      const fireId = await scheduler.enqueue("backup", { takes: "20m" });
      await advance(9 * MINUTE - 1);
      expect(receiver.requestCount).to.equal(0);
      await advance(1);
      await expectEvents(["backup overdue"]);
      expect(receiver.bodies[0]).to.include({ fireId });
      expect(receiver.bodies[0].error).to.contain("00:01:00Z").and.contain("00:02:00Z");
      await advance(11 * MINUTE);
      await expectEvents(["backup overdue", "backup recovered"]);
    });

    it("report a job that became overdue during downtime, although it is redeclared and then catches up", async () => {
      const context = await open();
      const definitions = {
        jobs: [{ name: "backup", handler: "log", expectSuccessWithin: "2h" }],
        triggers: [{ name: "backup", job: "backup", cron: "0 1 * * *" }],
      };
      await context.scheduler.apply(definitions);
      await context.restart(3 * HOUR, (scheduler) => scheduler.apply(definitions));
      await expectEvents(["backup overdue", "backup recovered"]);
    });

    it("stop for a job that is removed, or that no longer expects a success", async () => {
      const { scheduler, advance } = await open();
      await scheduler.addJob(["a", "b"].map((name) => ({ name, handler: "log", expectSuccessWithin: "1m" })));
      await scheduler.removeJob("a");
      await scheduler.addJob({ name: "b", handler: "log" });
      await advance(2 * MINUTE);
      expect([receiver.requestCount, await scheduler.store.count("monitors")]).to.deep.equal([0, 0]);
    });

    it("survive an outage of the receiver and a restart, and arrive once and in order", async () => {
      const context = await open();
      receiver.status = 503;
      await context.scheduler.addJob({ name: "backup", handler: "work" });
      for (isBroken of [true, false, true]) {
        await context.scheduler.enqueue("backup");
        await context.advance(2 * SECOND);
      }
      await context.restart(MINUTE);
      receiver.status = 200;
      await context.advance(2 * MINUTE);
      await expectEvents(["backup failed", "backup recovered", "backup failed"]);
      expect(await context.scheduler.store.count("outbox")).to.equal(0);
    });

    it("ping the start, the success and the final failure of a run", async () => {
      const { scheduler, advance } = await open({ notify: [] });
      await scheduler.addJob({ name: "backup", handler: "log", retry: 1, ping: `${receiver.url}/abc/?create=1` });
      for (const fails of [0, 2]) {
        await scheduler.enqueue("backup", { fails });
        await advance(5 * SECOND);
      }
      await waitUntil("the pings", () => receiver.paths.length >= 5);
      expect(receiver.paths).to.deep.equal(
        ["start", "", "start", "start", "fail"].map((path) => `/abc/${path}?create=1`),
      );
    });
  });
}
