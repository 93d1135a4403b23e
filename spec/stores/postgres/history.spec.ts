import { expect } from "chai";
import { ManualClock } from "../../../lib/index.ts";
import { getHistoryBudgetBytes, MAX_HISTORY_AGE_MS } from "../../../lib/store/retention.ts";
import { postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { waitUntil } from "../../support/wait-until.ts";
import { beginTransaction, commitChanges, generateArray, openStore, openStorePair, runCleanups } from "./support.ts";

const buildEntry = (job, overrides = {}) => ({
  sequence: 0,
  at: Date.now(),
  trigger: job,
  job,
  outcome: "succeeded",
  scheduledAt: 0,
  ...overrides,
});

const appendHistory = (store, entries, client?) =>
  commitChanges(store, (changeSet) => entries.map((entry) => changeSet.appendHistory(entry)), client);

describeWithProgram(postgres, "PostgresStore: history and run counts", () => {
  afterEach(runCleanups);

  it("counts runs without blocking other nodes, before and after merging", async () => {
    const { url, schema, a, b } = await openStorePair();
    const waitForMerge = () =>
      waitUntil("the merge", async () => (await runSql(url, `select from ${schema}.run_count_deltas`)).length === 0);
    const client = await beginTransaction(url);
    await appendHistory(a, [buildEntry("kept")], client);
    await appendHistory(b, [buildEntry("kept", { outcome: "failed" }), buildEntry("deleted"), buildEntry("recreated")]);
    await client.query("commit");
    await waitForMerge();
    await appendHistory(a, [buildEntry("imported")]);
    await commitChanges(a, (changeSet) => {
      changeSet.put("runCounts", {
        id: "/job/imported",
        succeeded: 70,
        failed: 0,
        interrupted: 0,
        skipped: 0,
        totalDuration: 0,
      });
      changeSet.appendHistory(buildEntry("imported"));
      for (const job of ["deleted", "recreated"]) changeSet.deleteHistory(`/job/${job}`);
      for (const job of ["kept", "recreated"])
        changeSet.appendHistory(buildEntry(job, { outcome: "skipped", count: 3 }));
    });
    const expected = [
      { id: "/job/imported", succeeded: 71, failed: 0, interrupted: 0, skipped: 0, totalDuration: 0 },
      { id: "/job/kept", succeeded: 1, failed: 1, interrupted: 0, skipped: 3, totalDuration: 0 },
      { id: "/job/recreated", succeeded: 0, failed: 0, interrupted: 0, skipped: 3, totalDuration: 0 },
    ];
    expect(await b.list("runCounts")).to.eql(expected);
    await waitForMerge();
    expect(await b.list("runCounts")).to.eql(expected);
  });

  it("trims history by age and bytes, but not a small job's or a bucket's newest entry", async () => {
    const { a } = await openStorePair();
    const at = Date.now() - MAX_HISTORY_AGE_MS.succeeded - 60_000;
    const message = "x".repeat(getHistoryBudgetBytes(100) / 32);
    await appendHistory(a, [
      ...generateArray(3, (scheduledAt) => buildEntry("old", { at, scheduledAt })),
      ...generateArray(3, () => buildEntry("old failures", { at, outcome: "failed" })),
      ...generateArray(30, () => buildEntry("small")),
      ...generateArray(40, (scheduledAt) => buildEntry("large", { message, scheduledAt })),
    ]);
    const listTimes = async (job) => (await a.listHistory({ job, limit: 100 })).map(({ scheduledAt }) => scheduledAt);
    await waitUntil("the trim", async () => (await listTimes("old")).length < 3);
    expect(await listTimes("old")).to.eql([2]);
    expect(await listTimes("old failures")).to.have.length(3);
    expect(await listTimes("small")).to.have.length(30);
    // The newest entry, and the 25 that fit in 80% of the budget.
    expect(await listTimes("large")).to.eql(generateArray(26, (index) => 39 - index));
  });

  it("trims by age on a node that has appended nothing", async () => {
    const { url, schema, a, b } = await openStorePair();
    await appendHistory(
      a,
      generateArray(3, () => buildEntry("job")),
    );
    await Promise.all([a.close(), b.close()]);
    const later = await openStore(url, { schema }, new ManualClock(Date.now() + MAX_HISTORY_AGE_MS.succeeded + 60_000));
    await waitUntil("the trim", async () => (await later.listHistory({ limit: 10 })).length < 3);
    expect(await later.listHistory({ limit: 10 })).to.have.length(1);
  });

  it("trims when a process closes before its first maintenance", async () => {
    const { a, b } = await openStorePair();
    await appendHistory(
      a,
      generateArray(3, () => buildEntry("job", { at: 0 })),
    );
    await a.close();
    expect(await b.listHistory({ limit: 10 })).to.have.length(1);
  });

  it("applies the stored keepHistory on a node that does not set it", async () => {
    const { url, schema } = await openStorePair();
    await openStore(url, { schema, keepHistory: 150 });
    const store = await openStore(url, { schema });
    await appendHistory(
      store,
      generateArray(200, () => buildEntry("job")),
    );
    expect(await store.listHistory({ limit: 1000 })).to.have.length(150);
  });

  it("misses no entry when it is followed with after while four nodes append", async () => {
    const { url, schema, a, b } = await openStorePair();
    const stores = [a, b, await openStore(url, { schema }), await openStore(url, { schema })];
    let isWriting = true;
    const writes = Promise.all(
      stores.map(async (store, node) => {
        for (let round = 0; round < 40; round++)
          await appendHistory(
            store,
            generateArray(round % 4 === node ? 150 : 1, (index) => buildEntry(`${node}-${round}-${index}`)),
          );
      }),
    ).finally(() => (isWriting = false));
    const seen = [];
    for (let isLast = false; !isLast;) {
      isLast = !isWriting;
      seen.push(...(await a.listHistory({ after: seen.at(-1)?.sequence ?? 0, limit: 10_000 })).reverse());
    }
    await writes;
    expect(new Set(seen.map(({ job }) => job)).size).to.equal(4 * 1530);
    expect(seen).to.have.length(4 * 1530);
  });

  it("numbers a caller's entries when it commits, and delays no reader until then", async () => {
    const { url, a } = await openStorePair();
    const client = await beginTransaction(url);
    await appendHistory(a, [buildEntry("first"), buildEntry("second")], client);
    await appendHistory(a, [buildEntry("own")]);
    const [own] = await a.listHistory({ after: 0, limit: 10 });
    expect(own.job).to.equal("own");
    await client.query("commit");
    const later = await a.listHistory({ after: own.sequence, limit: 10 });
    expect(later.map(({ job }) => job)).to.eql(["second", "first"]);
  });

  it("lets a job's bucket exceed its length by at most a tenth, and never in a listing of the same node", async () => {
    const { url, schema, a } = await openStorePair();
    const append = (count) =>
      appendHistory(
        a,
        generateArray(count, () => buildEntry("job", { retentionKey: "/job/job" })),
      );
    await append(1000);
    for (let round = 0; round < 6; round++) {
      await append(30);
      expect((await runSql(url, `select from ${schema}.history`)).length).to.be.within(1000, 1100);
    }
    expect(await a.listHistory({ limit: 2000 })).to.have.length(1000);
  });
});
