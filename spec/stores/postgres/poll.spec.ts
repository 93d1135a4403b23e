import { expect } from "chai";
import { postgres } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { waitUntil } from "../../support/wait-until.ts";
import { beginTransaction, buildFire, commitChanges, generateArray, openStorePair, runCleanups } from "./support.ts";

describeWithProgram(postgres, "PostgresStore: poll", () => {
  afterEach(runCleanups);

  it("finds a fire with a past due time as soon as any node's or caller's commit is signalled", async () => {
    const { a, b, url } = await openStorePair();
    const pollDueTimes = async () => (await a.poll("node", new Set(["work"]))).dueQueues.map(({ dueAt }) => dueAt);
    expect(await pollDueTimes()).to.eql([]);
    for (const [dueAt, store, client] of [
      [9000, a],
      [6000, b],
      [3000, b, await beginTransaction(url)],
    ]) {
      const { changeCount } = a.observed;
      await commitChanges(store, (changeSet) => changeSet.put("fires", buildFire(`f${dueAt}`, { dueAt })), client);
      await client?.query("commit");
      if (store !== a) await waitUntil("a notification", () => a.observed.changeCount > changeCount);
      expect(await pollDueTimes()).to.eql([dueAt]);
    }
  });

  // The poll chooses between three scans by these counts.
  for (const [backlogCount, idleQueueCount] of [
    [3, 0],
    [3, 500],
    [3000, 0],
    [3000, 50],
    [600, 1500],
    [3000, 1500],
  ]) {
    it(`reports each due queue with a backlog of ${backlogCount} and ${idleQueueCount} idle queues`, async () => {
      const { a } = await openStorePair();
      const futureTime = Date.now() + 3_600_000;
      const fires = [
        ...generateArray(backlogCount, (index) => buildFire(`backlog${index}`, { job: "bulk", dueAt: index + 1 })),
        ...generateArray(idleQueueCount, (index) =>
          buildFire(`idle${index}`, { job: `${index}`, dueAt: futureTime + 1 }),
        ),
        buildFire("urgent", { job: "bulk", priority: 9, dueAt: 9000 }),
        buildFire("unhandled", { handler: "other", dueAt: 9000 }),
        buildFire("blocked", { job: "paused", dueAt: 1, blockedBy: { kind: "job-paused", key: "paused" } }),
        buildFire("future", { job: "bulk", dueAt: futureTime }),
      ];
      await commitChanges(a, (changeSet) => fires.map((fire) => changeSet.put("fires", fire)));
      expect(await a.poll("node", new Set(["work"]))).to.deep.include({
        dueQueues: [
          { table: "fires", handler: "work", job: "bulk", priority: 9, dueAt: 9000 },
          { table: "fires", handler: "work", job: "bulk", priority: 5, dueAt: 1 },
        ],
        unhandledQueues: [{ table: "fires", handler: "other", job: undefined, priority: 5, dueAt: 9000 }],
        nextDueAt: futureTime,
      });
    });
  }
});
