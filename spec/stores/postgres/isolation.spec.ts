import { expect } from "chai";
import { postgres } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { captureRejection } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import {
  beginTransaction,
  buildExtensionRecord,
  buildFire,
  buildTrigger,
  commitChanges,
  generateArray,
  openStore,
  openStorePair,
  runCleanups,
  WORK_QUEUE,
} from "./support.ts";

describeWithProgram(postgres, "PostgresStore: concurrent transactions", () => {
  afterEach(runCleanups);

  // In each pair, a transaction writes only if it does not see the other's write.
  const conflictingTransitions = {
    "an id is unused": (changeSet, round, own, other) =>
      !changeSet.get("extensionRecords", `${other}${round}`) &&
      changeSet.put("extensionRecords", buildExtensionRecord(`${own}${round}`)),
    "an index key has no records": (changeSet, round, own) =>
      changeSet.find("runningByJob", `job${round}`).length === 0 &&
      changeSet.put("fires", buildFire(`${own}${round}`, { job: `job${round}`, node: own })),
    "a table has no other records": (changeSet, round, own) =>
      !changeSet.getAll("sources").some(({ id }) => id.slice(1) === `${round}`) &&
      changeSet.put("sources", { id: `${own}${round}`, revision: 1 }),
    "no record is blocked": (changeSet, round, own, _other, view) =>
      view.findBlocked("triggers", { kind: "job-paused", key: `${round}` }, 1).length === 0 &&
      changeSet.put("triggers", buildTrigger(`${own}${round}`, { blockedBy: { kind: "job-paused", key: `${round}` } })),
    "a record is unchanged": (changeSet, round, own, other) =>
      changeSet.get("extensionRecords", `old ${other}${round}`) !== undefined &&
      changeSet.delete("extensionRecords", `old ${own}${round}`),
  };
  for (const [condition, transition] of Object.entries(conflictingTransitions)) {
    for (const extraKeyCount of [0, 40]) {
      it(`commits only one of two ${extraKeyCount ? "large" : "small"} transactions that require that ${condition}`, async () => {
        const { a, b } = await openStorePair();
        const roundCount = 10;
        await commitChanges(a, (changeSet) => {
          for (const side of "ab")
            generateArray(roundCount, (round) =>
              changeSet.put("extensionRecords", buildExtensionRecord(`old ${side}${round}`)),
            );
        });
        const runTransition = (store, round, own, other) =>
          commitChanges(store, (changeSet, view) => {
            generateArray(extraKeyCount, (index) =>
              transition(changeSet, `-${own}${round}-${index}`, own, other, view),
            );
            return transition(changeSet, round, own, other, view) !== false;
          });
        for (let round = 0; round < roundCount; round++) {
          const wrote = await Promise.all([runTransition(a, round, "a", "b"), runTransition(b, round, "b", "a")]);
          expect(wrote).to.have.members([true, false]);
        }
      });
    }
  }

  it("makes a reader wait for a write that is not yet committed, and then see it", async () => {
    const { url, a, b } = await openStorePair();
    const client = await beginTransaction(url);
    await commitChanges(
      a,
      (changeSet) => changeSet.put("fires", buildFire("first", { job: "job", node: "a" })),
      client,
    );
    let runCount = 0;
    const started = commitChanges(b, (changeSet) => {
      runCount++;
      return (
        changeSet.find("runningByJob", "job").length === 0 &&
        changeSet.put("extensionRecords", buildExtensionRecord("second")) === undefined
      );
    });
    await waitUntil("the reader's final run", () => runCount >= 2);
    await client.query("commit");
    expect(await started).to.equal(false);
  });

  for (const [description, sql, expectedIds] of [
    ["commits a claim whose node's lease was extended meanwhile", "update $nodes set lease_until = now()", ["claimed"]],
    ["repeats a claim whose node was expired meanwhile", "delete from $nodes", []],
  ] as const) {
    it(description, async () => {
      const { url, schema, a } = await openStorePair();
      await commitChanges(a, (changeSet) => changeSet.put("nodes", { id: "n", host: "h", leaseUntil: 1 }));
      // The claim has read its node by the time that it waits for this lock.
      const client = await beginTransaction(url);
      await client.query(`lock table ${schema}.fires; ${sql.replace("$nodes", `${schema}.nodes`)}`);
      let hasReadNode = false;
      const claim = commitChanges(a, (changeSet) => {
        if (!changeSet.get("nodes", "n")) return;
        hasReadNode = true;
        changeSet.put("fires", buildFire("claimed"));
      });
      await waitUntil("the read", () => hasReadNode);
      await client.query("commit");
      await claim;
      expect((await a.list("fires")).map(({ id }) => id)).to.eql(expectedIds);
    });
  }

  it("loses no update when four stores increment one record", async () => {
    const { url, schema, a, b } = await openStorePair();
    const stores = [a, b, await openStore(url, { schema }), await openStore(url, { schema })];
    const increment = (store) =>
      commitChanges(store, (changeSet) => {
        const sum = Number(changeSet.get("extensionRecords", "sum")?.value ?? 0) + 1;
        changeSet.put("extensionRecords", buildExtensionRecord("sum", String(sum)));
        return sum;
      });
    const incrementTenTimes = async (store) => {
      const sums = [];
      while (sums.length < 10) sums.push(await increment(store));
      return sums;
    };
    const sums = (
      await Promise.all(stores.flatMap((store) => generateArray(3, () => incrementTenTimes(store))))
    ).flat();
    expect(sums).to.have.members(generateArray(120, (index) => index + 1));
  });

  it("does not starve a long transaction that conflicts with short ones", async () => {
    const { a, b } = await openStorePair();
    await commitChanges(a, (changeSet) =>
      generateArray(2000, (index) => changeSet.put("extensionRecords", buildExtensionRecord(`n${index}`))),
    );
    let finished = false;
    const updateRepeatedly = async () => {
      for (let count = 0; !finished; count++)
        await commitChanges(b, (changeSet) =>
          changeSet.put("extensionRecords", buildExtensionRecord("n1999", `${count}`)),
        );
    };
    const updates = updateRepeatedly();
    await commitChanges(a, (changeSet) => {
      for (const { id } of changeSet.getAll("extensionRecords"))
        changeSet.put("extensionRecords", buildExtensionRecord(id, "2"));
    });
    finished = true;
    await updates;
    expect(await a.read((view) => view.get("extensionRecords", "n0")?.value)).to.equal("2");
  });

  it("skips rows that another transaction is claiming, and locks only those it returns", async () => {
    const { url, a, b } = await openStorePair();
    await commitChanges(a, (changeSet) =>
      generateArray(6, (index) => changeSet.put("triggers", buildTrigger(`t${index}`, { dueAt: index }))),
    );
    const claim = (store, client?) =>
      commitChanges(store, (_, view) => view.findDue(WORK_QUEUE, 2).map(({ id }) => id), client);
    expect(await claim(a, await beginTransaction(url))).to.eql(["t0", "t1"]);
    expect(await claim(b)).to.eql(["t2", "t3"]);
  });

  it("commits concurrent calls in one transaction, in order, and rejects only the one that throws", async () => {
    const { a } = await openStorePair();
    const calls = generateArray(100, (index) =>
      commitChanges(a, (changeSet) => {
        changeSet.put("extensionRecords", buildExtensionRecord("last", `${index}`));
        if (index === 50) throw new Error("test error");
        changeSet.put("extensionRecords", buildExtensionRecord(`n${index}`));
      }),
    );
    const settled = await Promise.allSettled(calls);
    expect(settled.filter(({ status }) => status === "rejected")).to.have.length(1);
    expect(a.observed.commitCount).to.equal(1);
    expect(await a.count("extensionRecords")).to.equal(100);
    expect(await a.read((view) => view.get("extensionRecords", "last")?.value)).to.equal("99");
  });

  it("isolates a call that the database rejects from the rest of its batch", async () => {
    const { a } = await openStorePair();
    const [before, invalid, after] = ["a", "\0", "b"].map((id) =>
      commitChanges(a, (changeSet) => changeSet.put("extensionRecords", buildExtensionRecord(id))),
    );
    expect((await captureRejection(invalid)).code).to.equal("STORE_FAILED");
    await Promise.all([before, after]);
    expect(a.getHealth().problem).to.equal(undefined);
  });

  it("reruns a callback only a few times, however many records it reads", async () => {
    const { a } = await openStorePair();
    const ids = generateArray(3000, (index) => `n${index}`);
    await commitChanges(a, (changeSet) =>
      ["first", ...ids].map((id) => changeSet.put("extensionRecords", buildExtensionRecord(id))),
    );
    let runCount = 0;
    const found = await commitChanges(a, (changeSet) => {
      runCount++;
      return ids.filter((id) => changeSet.get("extensionRecords", "first") && changeSet.get("extensionRecords", id));
    });
    expect(found).to.have.length(3000);
    expect(runCount).to.be.at.most(3);
  });

  it("notifies the other stores of a change", async () => {
    const { a, b } = await openStorePair();
    await commitChanges(a, (changeSet) => changeSet.put("triggers", buildTrigger("new")));
    await waitUntil("the notification", () => b.observed.changeCount > 0);
    expect(a.observed.changeCount).to.equal(0);
  });
});
