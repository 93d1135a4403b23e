import { expect } from "chai";
import { PostgresStore } from "../../stores/postgres/index.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createAdminClient, HOUR, runCleanups, startScheduler, toIsoTime } from "./fixture.ts";

describeWithProgram(postgres, "the HTTP API on PostgreSQL", () => {
  afterEach(runCleanups);

  it("lists the nodes, and shows and interrupts another node's fires", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    const worker = await startScheduler(new PostgresStore(url));
    const { scheduler } = await startScheduler(new PostgresStore(url));
    const { callApi } = createAdminClient({ scheduler });
    const listNodeIds = async () => (await callApi("GET /api/nodes")).items.map((node) => node.id);
    await waitUntil("both nodes to register", async () => (await listNodeIds()).length === 2);
    expect(await listNodeIds()).to.have.members([scheduler.node, worker.scheduler.node]);

    await scheduler.standby();
    const triggers = ["fail", "slow"].map((job) => ({ name: job, job, every: "2h" }));
    await callApi("POST /api/triggers/batch", { triggers });
    await worker.advanceTo(1000);
    const { rows } = await callApi("GET /api/timeline");
    expect(rows.map((row) => row.intervals.map((interval) => interval.kind))).to.deep.equal([
      ["failed", "upcoming"],
      ["running", "upcoming"],
    ]);
    expect((await callApi("GET /api/trouble")).failed.triggers[0].latest.node).to.equal(worker.scheduler.node);
    expect((await callApi("GET /api/triggers", { search: "SLO" })).items[0].nextFireTime).to.equal(toIsoTime(2 * HOUR));
    expect(await callApi("POST /api/triggers/interrupt", { name: "slow" })).to.deep.equal({ count: 1 });
    expect((await callApi("GET /api/status")).health.ok).to.equal(true);
  });
});
