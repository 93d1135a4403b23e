import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { expect } from "chai";
import { addCleanup, generateArray, runCleanups } from "../stores/postgres/support.ts";
import { createCertificate } from "../support/certificates.ts";
import { openCluster } from "../support/cluster/cluster.ts";
import { postgres, runSql, startPostgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";

const FIRES_PER_PHASE = 1000;

describeWithProgram(postgres, "Failover of PostgreSQL", () => {
  afterEach(runCleanups);

  it("runs every acknowledged fire when the primary crashes and its synchronous standby is promoted, over TLS", async function () {
    this.timeout(180_000);
    const { cert, key } = createCertificate("IP:127.0.0.1");
    const caFile = join(createTempDirectory(), "ca.pem");
    writeFileSync(caFile, cert);
    const files = { "server.crt": cert, "server.key": key };
    const primary = await startPostgres({ ssl: "on", synchronous_standby_names: "walreceiver" }, { files });
    addCleanup(primary.remove);
    const standby = await startPostgres({ ssl: "on" }, { primaryUrl: primary.url });
    addCleanup(standby.remove);
    const selectSynchronous = "select from pg_stat_replication where sync_state = 'sync'";
    await waitUntil("synchronous replication", async () => (await runSql(primary.url, selectSynchronous)).length > 0);

    const query = `target_session_attrs=read-write&sslmode=verify-full&sslrootcert=${caFile}`;
    const url = `postgres://postgres@127.0.0.1:${standby.port},127.0.0.1:${primary.port}/postgres?${query}`;
    const cluster = await openCluster(url);
    addCleanup(cluster.close);
    await cluster.scheduler.addJob({ name: "work", handler: "work", data: { durationMs: 20 } });
    const nodes = await Promise.all(["a", "b"].map((name) => cluster.startNode(name)));

    const acknowledgedIds: string[] = [];
    let targetCount = Number.POSITIVE_INFINITY;
    const enqueueUntilDone = async () => {
      while (acknowledgedIds.length < targetCount) {
        try {
          acknowledgedIds.push(await cluster.scheduler.enqueue("work"));
        } catch (error) {
          if (error.code !== "STORE_UNAVAILABLE") throw error;
          await setTimeout(100);
        }
      }
    };
    const failOver = async () => {
      try {
        await waitUntil("the first fires", () => acknowledgedIds.length >= FIRES_PER_PHASE);
        await primary.stop("immediate");
        await standby.promote();
      } finally {
        targetCount = acknowledgedIds.length + FIRES_PER_PHASE;
      }
    };
    await Promise.all([failOver(), ...generateArray(20, enqueueUntilDone)]);
    await cluster.waitUntilDrained();

    const endedIds = new Set(cluster.getEvents("end").map(({ id }) => id));
    expect(endedIds).to.eql(new Set(acknowledgedIds));
    const attempts = cluster.getEvents("start").map(({ id, attempt }) => `${id} ${attempt}`);
    expect(new Set(attempts).size).to.equal(attempts.length);
    expect(nodes.map(({ child }) => child.exitCode)).to.eql([null, null]);
  });
});
