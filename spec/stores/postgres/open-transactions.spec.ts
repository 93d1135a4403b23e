import { once } from "node:events";
import { expect } from "chai";
import { Scheduler } from "../../../lib/index.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { getSharedPostgres, postgres } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { waitUntil } from "../../support/wait-until.ts";
import { addCleanup, beginTransaction, createSchemaName, generateArray, runCleanups } from "./support.ts";

async function openScheduler(options = {}) {
  const { url } = await getSharedPostgres();
  const scheduler = await Scheduler.open({ store: new PostgresStore(url, { schema: createSchemaName() }), ...options });
  addCleanup(() => scheduler.close({ grace: 0 }));
  return { scheduler, client: await beginTransaction(url) };
}

describeWithProgram(postgres, "a scheduler beside a caller's open transaction", () => {
  afterEach(runCleanups);

  const changes = {
    "changed another job": (tx) => tx.addJob({ name: "other", handler: "work", description: "new" }),
    "changed 100 other jobs": (tx) =>
      tx.addJob(
        ["other", ...generateArray(99, (index) => `job${index}`)].map((name) => ({
          name,
          handler: "work",
          description: "new",
        })),
      ),
    "paused another job": (tx) => tx.pauseJob("other"),
    "paused an empty group": (tx) => tx.pauseGroup("empty"),
    "resumed another group": (tx) => tx.resumeGroup("paused"),
    "changed another trigger's calendar": (tx) =>
      tx.setCalendar("calendar", { type: "holiday", exclude: ["2001-01-02"] }),
    "unscheduled a running trigger": (tx) => tx.unschedule("running"),
    "interrupted a running trigger": (tx) => tx.interrupt("running"),
  };
  for (const [description, change] of Object.entries(changes)) {
    it(`keeps firing an unrelated trigger and renewing its lease after that has ${description}`, async () => {
      const fired = [];
      const released = new AbortController();
      const handlers = {
        work: (fire) => void fired.push(fire.trigger.name),
        async waitForRelease(fire) {
          fired.push("running");
          await once(released.signal, "abort");
          fire.setProgress("done");
        },
      };
      const { scheduler, client } = await openScheduler({ handlers, lease: "1s" });
      const countFires = (name) => fired.filter((each) => each === name).length;
      const getLeaseUntil = async () => (await scheduler.store.list("nodes"))[0].leaseUntil;
      await scheduler.addJob(
        ["other", ...generateArray(99, (index) => `job${index}`)].map((name) => ({ name, handler: "work" })),
      );
      await scheduler.setCalendar("calendar", { type: "holiday", exclude: ["2001-01-01"] });
      await scheduler.pauseGroup("paused");
      await scheduler.schedule([
        { name: "unrelated", handler: "work", every: 50 },
        { name: "of other job", job: "other", every: 50 },
        { name: "with calendar", handler: "work", every: 50, calendar: "calendar" },
        { name: "in group", group: "paused", handler: "work", every: 50, startIn: "1s" },
        { name: "running", handler: "waitForRelease", every: "1h", startAt: Date.now() },
      ]);
      await scheduler.start();
      await waitUntil("the long run", () => fired.includes("running"));

      await scheduler.transaction(change, { client });
      const [countBefore, leaseBefore] = [countFires("unrelated"), await getLeaseUntil()];
      released.abort();
      await waitUntil("unrelated fires", () => countFires("unrelated") >= countBefore + 10, 10_000);
      await waitUntil("a lease renewal", async () => (await getLeaseUntil()) > leaseBefore);
      expect(scheduler.health().problems).to.eql([]);

      await client.query("rollback");
      fired.length = 0;
      await waitUntil("the delayed triggers", () => fired.includes("of other job") && fired.includes("with calendar"));
      const [entry] = await waitUntil("the delayed result", async () => {
        const entries = await scheduler.history({ trigger: "running" });
        return entries.length > 0 && entries;
      });
      expect(entry).to.include({ outcome: "succeeded", attempt: 1 });
    });
  }

  it("keeps running enqueued fires after that has cancelled one fire in each of several batches", async () => {
    let runCount = 0;
    const handlers = { work: () => void runCount++, waitForAbort: ({ signal }) => once(signal, "abort") };
    const { scheduler, client } = await openScheduler({ handlers });
    await scheduler.addJob([
      { name: "later", handler: "work" },
      { name: "slow", handler: "waitForAbort", concurrency: 5 },
    ]);
    const ids = await scheduler.enqueueMany(generateArray(400, () => ({ job: "later", delay: "1h" })));
    await scheduler.enqueue("slow");
    await scheduler.start();
    const waitForRunning = (count) =>
      waitUntil(`${count} running fires`, async () => (await scheduler.countFires({ state: "running" })) === count);
    await waitForRunning(1);

    await scheduler.transaction((tx) => tx.cancelFires([ids[50], ids[200], ids[350]]), { client });
    // This claim reads the running fire of its job.
    await scheduler.enqueue("slow");
    await waitForRunning(2);
    await scheduler.enqueue("later");
    await waitUntil("a stored result", async () => (await scheduler.countFires({ state: "succeeded" })) === 1);
    expect(runCount).to.equal(1);
  });

  it("keeps the order of a job with overlap: wait while that has locked its first fire", async () => {
    const runs = [];
    const { scheduler, client } = await openScheduler({ handlers: { work: ({ data }) => void runs.push(data.n) } });
    await scheduler.addJob([
      { name: "serial", handler: "work", overlap: "wait" },
      { name: "other", handler: "work" },
    ]);
    const [firstId] = await scheduler.enqueueMany([1, 2, 3].map((n) => ({ job: "serial", data: { n } })));
    await scheduler.enqueue("other", { n: 0 });
    await scheduler.transaction((tx) => tx.cancelFires(firstId), { client });
    await scheduler.start();
    await waitUntil("the other job", () => runs.includes(0));
    await client.query("rollback");
    await waitUntil("all fires", () => runs.length === 4);
    expect(runs).to.eql([0, 1, 2, 3]);
  });

  it("emits the events of a change after its commit, and none after a rollback", async () => {
    const { scheduler, client } = await openScheduler();
    const names = [];
    scheduler.on("scheduled", ({ trigger }) => names.push(trigger.name));
    const buildTrigger = (name) => ({ name, handler: "work", every: "1h" });
    await scheduler.schedule(buildTrigger("rolled back"), { client });
    await scheduler.transaction((tx) => tx.schedule(buildTrigger("also rolled back")), { client });
    await client.query("rollback; begin");
    await scheduler.schedule(buildTrigger("committed"), { client });
    await scheduler.transaction((tx) => tx.schedule(buildTrigger("also committed")), { client });
    await scheduler.schedule(buildTrigger("own"));
    expect(names).to.eql(["own"]);
    await client.query("commit");
    await waitUntil("the events", () => names.length >= 3);
    await scheduler.close();
    expect(names).to.eql(["own", "committed", "also committed"]);
  });
});
