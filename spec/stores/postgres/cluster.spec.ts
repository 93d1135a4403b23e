import { setTimeout } from "node:timers/promises";
import { expect } from "chai";
import { describeProcessCluster, listOutcomes } from "../../contract/process-cluster.ts";
import { runChaos } from "../../support/cluster/chaos.ts";
import { openCluster } from "../../support/cluster/cluster.ts";
import { getSharedPostgres, type PostgresServer, postgres, startPostgres } from "../../support/postgres.ts";
import { describeWithProgram } from "../../support/servers.ts";
import { captureRejection } from "../../support/test-context.ts";
import { waitUntil } from "../../support/wait-until.ts";
import { addCleanup, beginTransaction, runCleanups } from "./support.ts";

async function openTestCluster(options = {}, url?: string) {
  const cluster = await openCluster(url ?? (await getSharedPostgres()).url, options);
  addCleanup(() => cluster.close());
  return cluster;
}

describeWithProgram(postgres, "a cluster of processes on PostgreSQL", () => {
  afterEach(runCleanups);

  describeProcessCluster(openTestCluster);

  it("fires a reminder only if the order that it was scheduled with commits", async () => {
    const { url } = await getSharedPostgres();
    const cluster = await openTestCluster();
    await cluster.startNode("a");
    const { scheduler } = cluster;
    await scheduler.addJob({ name: "remind", handler: "work" });
    const [kept, dropped] = [await beginTransaction(url), await beginTransaction(url)];
    const buildReminder = (name: string) => ({ name, job: "remind", at: Date.now() });
    await scheduler.schedule(buildReminder("dropped"), { client: dropped });
    await scheduler.transaction((tx) => tx.schedule(buildReminder("kept")), { client: kept });
    await scheduler.schedule(buildReminder("meanwhile"));
    await cluster.waitForEvents("start");
    await dropped.query("rollback");
    await kept.query("commit");
    await cluster.waitUntilDrained();
    expect(cluster.getEvents("start").map(({ trigger }) => trigger)).to.eql(["meanwhile", "kept"]);
  });

  it("keeps the lease of a node whose handler blocks the event loop, and aborts none of its runs", async () => {
    const cluster = await openTestCluster({ lease: "2s" });
    const [, b] = await Promise.all([cluster.startNode("a"), cluster.spawnNode("b")]);
    const { scheduler } = cluster;
    await scheduler.addJob(["blocking", "beside"].map((name) => ({ name, handler: "work", overlap: "skip" })));
    await scheduler.schedule({ name: "beside", job: "beside", at: Date.now(), data: { durationMs: 5500 } });
    await cluster.waitForEvents("start");
    await scheduler.schedule({ name: "blocking", job: "blocking", at: Date.now(), data: { blockMs: 4500 } });
    await cluster.waitForEvents("start", 2);
    await b.call("start");
    await cluster.waitUntilDrained();
    expect(cluster.getEvents("start").map(({ node }) => node)).to.eql(["a", "a"]);
    expect(await listOutcomes(cluster, "blocking")).to.eql(["succeeded"]);
    expect(await listOutcomes(cluster, "beside")).to.eql(["succeeded"]);
    expect(cluster.getEvents("log")).to.eql([]);
  });

  describe("whose database fails", () => {
    let server: PostgresServer;
    before(async () => {
      server = await startPostgres({ fsync: "off" });
    });
    after(() => server.remove());

    it("survives an outage with few log lines, and then applies the misfire rule", async () => {
      const cluster = await openTestCluster({ misfireThreshold: "2s" }, server.url);
      const node = await cluster.startNode("a");
      await cluster.scheduler.schedule({ name: "tick", handler: "work", every: 200 });
      await cluster.waitForEvents("start");
      await server.stop();
      const rejection = await captureRejection(
        cluster.scheduler.schedule({ name: "rejected", handler: "work", every: 200 }),
      );
      expect(rejection.code).to.equal("STORE_UNAVAILABLE");
      expect((await node.call("health")).problems[0]).to.include("is unavailable");
      await setTimeout(300);
      const before = cluster.getEvents("start").length;
      await server.start();
      await cluster.waitForEvents("start", before + 2);
      expect((await node.call("health")).ok).to.equal(true);
      expect(cluster.getEvents("log").length).to.be.within(2, 4);
      await waitUntil("this process to reconnect", () => cluster.scheduler.health().ok);
      const [missed] = await cluster.scheduler.history({ trigger: "tick", outcomes: ["skipped"] });
      expect(missed.reason).to.equal("misfire");
      expect(await cluster.scheduler.hasTrigger("rejected")).to.equal(false);
    });

    it("loses nothing and repeats only recovered runs under kills, freezes and a crash", async () => {
      const { violations } = await runChaos(server, {
        seed: 1,
        occurrenceCount: 2000,
        durationMs: 3000,
        leaseMs: 1000,
        faultIntervalMs: 200,
      });
      expect(Object.entries(violations).filter(([, count]) => count !== 0)).to.eql([]);
    });
  });
});
