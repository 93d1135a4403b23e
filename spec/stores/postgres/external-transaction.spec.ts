import { expect } from "chai";
import pg from "pg";
import { postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { captureRejection } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import {
  addCleanup,
  beginTransaction,
  buildExtensionRecord,
  buildTrigger,
  commitChanges,
  generateArray,
  openStorePair,
  runCleanups,
  WORK_QUEUE,
} from "./support.ts";

describeWithProgram(postgres, "PostgresStore: external transactions", () => {
  afterEach(runCleanups);
  const addTrigger = (store, id, client?) =>
    commitChanges(store, (changeSet) => changeSet.put("triggers", buildTrigger(id)), client);

  it("makes a change visible, and notifies every node, when the caller commits", async () => {
    const { url, a, b } = await openStorePair();
    const client = await beginTransaction(url);
    await addTrigger(a, "reminder", client);
    expect((await b.getCounts()).active).to.equal(0);
    await client.query("commit");
    expect((await b.getCounts()).active).to.equal(1);
    await waitUntil("both nodes to be notified", () => a.observed.changeCount > 0 && b.observed.changeCount > 0);
  });

  it("discards a change when the caller rolls back", async () => {
    const { url, a } = await openStorePair();
    const client = await beginTransaction(url);
    await addTrigger(a, "reminder", client);
    await client.query("rollback");
    expect(await a.list("triggers")).to.eql([]);
    expect((await a.getCounts()).active).to.equal(0);
  });

  it("calls onCallerCommit only for writes that the caller commits", async () => {
    const { url, a } = await openStorePair();
    const committedIds = [];
    const write = (id, client) =>
      a.transact(
        () => ({
          result: undefined,
          writes: { tables: { triggers: new Map([[id, buildTrigger(id)]]) }, purgedKeys: [], history: [] },
        }),
        { client, onCallerCommit: () => committedIds.push(id) },
      );
    const [committing, rollingBack, stillOpen] = await Promise.all(generateArray(3, () => beginTransaction(url)));
    await write("rolled back", rollingBack);
    await write("open", stillOpen);
    await write("first", committing);
    await committing.query("savepoint outer_savepoint");
    await write("rolled back to a savepoint", committing);
    await committing.query("rollback to outer_savepoint");
    await write("second", committing);
    await rollingBack.query("rollback");
    expect(committedIds).to.eql([]);
    await committing.query("commit");
    await waitUntil("the callbacks", () => committedIds.length > 0);
    expect(committedIds).to.eql(["first", "second"]);
    await stillOpen.query("commit");
    await a.close();
    expect(committedIds).to.eql(["first", "second", "open"]);
  });

  it("sees its own earlier calls, even those that were not awaited", async () => {
    const { url, a } = await openStorePair();
    const client = await beginTransaction(url);
    const increment = () =>
      commitChanges(
        a,
        (changeSet) =>
          changeSet.put(
            "extensionRecords",
            buildExtensionRecord("sum", `${Number(changeSet.get("extensionRecords", "sum")?.value ?? 0) + 1}`),
          ),
        client,
      );
    await Promise.all(generateArray(5, increment));
    await client.query("commit");
    expect(await a.list("extensionRecords")).to.eql([buildExtensionRecord("sum", "5")]);
  });

  it("blocks no transaction that does not read what it wrote", async () => {
    const { url, a, b } = await openStorePair();
    await commitChanges(a, (changeSet) => {
      changeSet.put("extensionRecords", buildExtensionRecord("read"));
      generateArray(100, (index) => changeSet.put("triggers", buildTrigger(`due${index}`)));
    });
    const readAndWrite = (changeSet) =>
      changeSet.get("extensionRecords", "read") && changeSet.put("triggers", buildTrigger("reminder"));
    await commitChanges(a, readAndWrite, await beginTransaction(url));
    await commitChanges(b, (changeSet, view) => {
      for (const { id } of view.findDue(WORK_QUEUE, 100)) changeSet.delete("triggers", id);
      generateArray(100, (index) => changeSet.get("triggers", `absent${index}`));
      changeSet.delete("extensionRecords", "read");
    });
    expect((await b.getCounts()).active).to.equal(0);
  });

  it("commits the calls that share a batch with a blocked one", async () => {
    const { url, a } = await openStorePair();
    const client = await beginTransaction(url);
    await addTrigger(a, "contested", client);
    const blockedCall = addTrigger(a, "contested");
    await addTrigger(a, "free");
    await client.query("commit");
    await blockedCall;
    expect((await a.getCounts()).active).to.equal(2);
  });

  it("takes a bounded number of locks however many calls there are", async () => {
    const { url, a } = await openStorePair();
    const client = await beginTransaction(url);
    for (let call = 0; call < 60; call++) {
      await commitChanges(
        a,
        (changeSet) => generateArray(10, (index) => changeSet.put("triggers", buildTrigger(`${call}-${index}`))),
        client,
      );
    }
    const { rows } = await client.query("select from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()");
    expect(rows.length).to.be.below(300);
  });

  it("leaves the transaction usable and its settings unchanged, whether the change succeeds or not", async () => {
    const { url, a } = await openStorePair();
    const client = await beginTransaction(url);
    await client.query("set local enable_hashjoin = off");
    const getSettings = async () =>
      (await client.query("select name, setting from pg_settings where name not like '%.%'")).rows;
    const before = await getSettings();
    await addTrigger(a, "fine", client);
    expect((await captureRejection(addTrigger(a, "\0", client))).code).to.equal("STORE_FAILED");
    expect(await getSettings()).to.eql(before);
    await client.query("commit");
    expect((await a.getCounts()).active).to.equal(1);
  });

  it("rejects a value that is not a client in a transaction", async () => {
    const { url, a } = await openStorePair();
    const pool = new pg.Pool({ connectionString: url });
    addCleanup(() => pool.end());
    for (const client of [pool, null, "client"]) {
      expect(await captureRejection(addTrigger(a, "reminder", client))).to.deep.include({
        code: "INVALID_INPUT",
        path: ["client"],
      });
    }
    expect(await a.list("triggers")).to.eql([]);
  });

  it("rejects a transaction whose snapshot would hide other nodes' changes", async () => {
    const { url, a } = await openStorePair();
    const client = await beginTransaction(url, "isolation level repeatable read");
    const error = await captureRejection(addTrigger(a, "reminder", client));
    expect(error.code).to.equal("UNSUPPORTED");
    expect(error.message).to.include("repeatable read").and.include("READ COMMITTED");
  });

  it("merges the counter rows of external transactions", async () => {
    const { url, schema, a } = await openStorePair();
    const client = await beginTransaction(url);
    await Promise.all(generateArray(30, (index) => addTrigger(a, `t${index}`, client)));
    await client.query("commit");
    await waitUntil("the merge", async () => (await runSql(url, `select from ${schema}.counters`)).length <= 2);
    expect((await a.getCounts()).active).to.equal(30);
  });
});
