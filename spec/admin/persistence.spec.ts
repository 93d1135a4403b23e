import { expect } from "chai";
import { FileStore } from "../../stores/index.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createAdminClient, HOUR, MINUTE, runCleanups, startScheduler, startServer, toIsoTime } from "./fixture.ts";

describe("what the dashboard stores", () => {
  afterEach(runCleanups);

  const readActivity = (admin, range = "1h") => admin.callApi("GET /api/jobs/activity", { name: "ok", range });
  const listValues = ({ items }, field) => items.map((item) => item[field]).filter(Boolean);

  it("charts a job's queue and exact run counts beyond history, once for two nodes and after a restart", async () => {
    const store = new RamStore({ keepHistory: 1, shared: true });
    const { scheduler, clock, advanceTo } = await startScheduler(store);
    const peer = await startScheduler(store, {}, { clock });
    for (const each of [scheduler, peer.scheduler]) createAdminClient({ scheduler: each });
    await advanceTo(1.5 * MINUTE);
    await scheduler.pauseJob("ok");
    await scheduler.enqueueMany(Array.from({ length: 30 }, () => ({ job: "ok" })));
    await advanceTo(3.5 * MINUTE);
    await scheduler.resumeJob("ok");
    await advanceTo(4.5 * MINUTE);
    await scheduler.enqueueMany(Array.from({ length: 20 }, () => ({ job: "ok" })));
    await advanceTo(4.6 * MINUTE);
    await Promise.all([scheduler.close(), peer.scheduler.close()]);

    const admin = createAdminClient(await startScheduler(store, {}, { clock }));
    const activity = await readActivity(admin);
    expect(listValues(activity, "maxPending")).to.deep.equal([30, 30]);
    expect(listValues(activity, "maxAge")).to.deep.equal([0.5 * MINUTE, 1.5 * MINUTE]);
    expect(listValues(activity, "succeeded")).to.deep.equal([30, 20]);
    expect(activity.exactSince).to.equal(toIsoTime(MINUTE));
    await advanceTo(2 * HOUR);
    expect(listValues(await readActivity(admin), "succeeded")).to.deep.equal([]);
    expect((await readActivity(admin, "24h")).items.at(-3)).to.include({ maxPending: 30, succeeded: 50 });
  });

  it("counts an attempt that a shutdown ended as interrupted, not as failed", async () => {
    const store = new RamStore();
    const first = await startScheduler(store);
    await first.scheduler.enqueue("slow");
    await first.advanceTo(1000);
    await first.scheduler.close({ grace: 0 });
    const { items } = await createAdminClient(await startScheduler(store)).callApi("GET /api/jobs/stats");
    expect(items[0]).to.include({ interrupted: 1, failed: 0, totalDuration: 1000 });
  });

  it("lists sent and rejected notifications after a restart", async () => {
    const url = await startServer((request, response) => response.writeHead(request.url === "/ok" ? 200 : 400).end());
    const directory = createTempDirectory();
    const notify = ["ok", "s3cret"].map((path) => ({ webhook: `${url}/${path}` }));
    const { scheduler } = await startScheduler(new FileStore(directory), {}, { notify });
    await scheduler.enqueue("fail");
    await waitUntil("both deliveries", async () => (await scheduler.listDeliveries()).length === 2);
    await scheduler.close();
    const { callApi } = createAdminClient(await startScheduler(new FileStore(directory)));
    const [rejected, sent] = (await callApi("GET /api/notifications")).deliveries;
    expect(sent).to.deep.equal({ at: toIsoTime(0), destination: "webhook 1", event: "failed", subject: "job/fail" });
    expect(rejected.error).to.contain("400").and.not.contain("s3cret");
  });
});
