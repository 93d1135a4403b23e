import { expect } from "chai";
import { silentLogger } from "../../../lib/common/logger.ts";
import { Scheduler } from "../../../lib/index.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { getSharedPostgres, postgres, runSql } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { captureRejection } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import {
  buildExtensionRecord,
  buildTrigger,
  commitChanges,
  createSchemaName,
  openStore,
  runCleanups,
  startProxy,
  WORK_QUEUE,
} from "./support.ts";

const COMMIT_PATTERN = /acquire_write_locks.*commit/s;

describeWithProgram(postgres, "PostgresStore: connection failures", () => {
  afterEach(runCleanups);

  async function openBehindProxy() {
    const { url } = await getSharedPostgres();
    const schema = createSchemaName();
    const proxy = await startProxy(url);
    return { url, schema, proxy, store: await openStore(proxy.url, { schema }) };
  }

  const increment = (store) =>
    commitChanges(store, (changeSet) => {
      const sum = Number(changeSet.get("extensionRecords", "sum")?.value ?? 0) + 1;
      changeSet.put("extensionRecords", buildExtensionRecord("sum", String(sum)));
      return sum;
    });

  const faults = [
    ["the response to its commit is lost", COMMIT_PATTERN, "drop-response"],
    ["its commit never arrives", COMMIT_PATTERN, "drop-request"],
    ["the response to its reads is lost", /union all/, "drop-response"],
    ["its reads never arrive", /union all/, "drop-request"],
  ] as const;
  for (const [condition, pattern, fault] of faults) {
    it(`applies a change exactly once, and logs nothing, if ${condition}`, async () => {
      const { proxy, store } = await openBehindProxy();
      const sums = [];
      for (const _ of ["a writer's first commit", "a later one"]) {
        const [sum] = await Promise.all([increment(store), proxy.injectFault(pattern, fault)]);
        sums.push(sum);
      }
      expect([...sums, await increment(store)]).to.eql([1, 2, 3]);
      expect(store.observed.log).to.eql([]);
    });
  }

  it("rejects a commit that reaches the server after it has been repeated", async () => {
    const { proxy, store } = await openBehindProxy();
    // Appending history is not idempotent, and conflicts with nothing.
    const append = () =>
      commitChanges(store, (changeSet) =>
        changeSet.appendHistory({ sequence: 0, at: Date.now(), trigger: "t", outcome: "succeeded", scheduledAt: 0 }),
      );
    await append();
    const [deliver] = await Promise.all([proxy.injectFault(COMMIT_PATTERN, "delay-request"), append()]);
    await deliver();
    expect(await store.listHistory({ limit: 10 })).to.have.length(2);
  });

  it("releases a node's claim if it stalls, between statements or within one", async () => {
    const stallAt = async (pattern: RegExp, fault) => {
      const { url, schema, proxy, store } = await openBehindProxy();
      const other = await openStore(url, { schema });
      await commitChanges(other, (changeSet) => changeSet.put("triggers", buildTrigger("due")));
      const claim = (claimer) =>
        commitChanges(claimer, (changeSet, view) =>
          view.findDue(WORK_QUEUE, 1).map(({ id }) => changeSet.delete("triggers", id)),
        );
      const stalled = proxy.injectFault(pattern, fault);
      const first = claim(store);
      await stalled;
      expect(await claim(other)).to.have.length(0);
      // Its claim can only succeed once the stalled transaction has been terminated.
      expect(await first).to.have.length(1);
      expect((await other.getCounts()).active).to.equal(0);
    };
    await Promise.all([stallAt(COMMIT_PATTERN, "stall"), stallAt(COMMIT_PATTERN, "withhold")]);
  });

  it("waits while the server is read-only, as in a failover, and logs it once", async () => {
    const server = await getSharedPostgres();
    const url = await server.createDatabase();
    const database = new URL(url).pathname.slice(1);
    const store = await openStore(url);
    await runSql(server.url, `alter database ${database} set default_transaction_read_only = on`);
    await runSql(server.url, "select pg_terminate_backend(pid) from pg_stat_activity where datname = $1", [database]);
    const first = increment(store);
    expect(await waitUntil("a health problem", () => store.getHealth().problem)).to.include("read-only");
    await runSql(server.url, `alter database ${database} reset default_transaction_read_only`);
    expect(await first).to.equal(1);
    expect(store.getHealth().problem).to.equal(undefined);
    expect(store.observed.log.map((line) => line.split(":")[0])).to.eql(["warn", "info"]);
  });

  it("rejects with STORE_IN_DOUBT if it is closed before the database recovers", async () => {
    const { proxy, store } = await openBehindProxy();
    const lost = proxy.injectFault(COMMIT_PATTERN, "drop-response").then(proxy.close);
    const rejection = captureRejection(increment(store));
    await lost;
    await store.close();
    expect((await rejection).code).to.equal("STORE_IN_DOUBT");
  });

  it("lets a scheduler close while its claim is in doubt", async () => {
    const proxy = await startProxy((await getSharedPostgres()).url);
    const store = new PostgresStore(proxy.url, { schema: createSchemaName() });
    const scheduler = await Scheduler.open({ store, handlers: { work() {} }, logger: silentLogger });
    await scheduler.schedule({ handler: "work", at: Date.now() });
    const lost = proxy.injectFault(/assert_unchanged.*pauses.*commit/s, "drop-response").then(proxy.close);
    await scheduler.start();
    await lost;
    const errors = [];
    scheduler.on("error", (error) => errors.push(error.code));
    await scheduler.close({ grace: 0 });
    await waitUntil("the error event", () => errors.includes("STORE_IN_DOUBT"));
  });

  it("listens again after its connections were terminated", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    const [a, b] = [await openStore(url), await openStore(url)];
    const others = "from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()";
    await runSql(url, `select pg_terminate_backend(pid, 5000) ${others}`);
    await waitUntil(
      "both to listen",
      async () => (await runSql(url, `select ${others} and query like 'listen%'`)).length === 2,
    );
    const before = b.observed.changeCount;
    await increment(a);
    await waitUntil("the notification", () => b.observed.changeCount > before);
  });
});
