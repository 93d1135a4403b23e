import { expect } from "chai";
import { waitUntil } from "../support/wait-until.ts";

const SHORT_LEASE = { lease: "1s" };

export const listOutcomes = async ({ scheduler }, trigger: string) =>
  (await scheduler.history({ trigger })).reverse().map(({ outcome }) => outcome);

/** What real processes do on every store that they can share. `openTestCluster` is `openCluster` on new data. */
export function describeProcessCluster(openTestCluster) {
  it("unblocks a non-overlapping job whose node was killed, and records the interruption", async () => {
    const cluster = await openTestCluster(SHORT_LEASE);
    const [a, b] = await Promise.all([cluster.startNode("a"), cluster.spawnNode("b")]);
    await cluster.scheduler.addJob({ name: "job", handler: "work", overlap: "wait" });
    await cluster.scheduler.schedule({ name: "stuck", job: "job", at: Date.now(), data: { hangs: true } });
    await cluster.waitForEvents("start");
    a.child.kill("SIGKILL");
    await cluster.scheduler.schedule({ name: "next", job: "job", at: Date.now() });
    await b.call("start");
    await cluster.waitUntilDrained();
    expect(await listOutcomes(cluster, "stuck")).to.eql(["interrupted", "succeeded"]);
    expect(await listOutcomes(cluster, "next")).to.eql(["succeeded"]);
  });

  it("aborts a frozen node's run when it resumes, and rejects its result", async () => {
    const cluster = await openTestCluster(SHORT_LEASE);
    const [a, b] = await Promise.all([cluster.startNode("a"), cluster.spawnNode("b")]);
    await cluster.scheduler.schedule({ name: "t", handler: "work", at: Date.now(), data: { hangs: true } });
    await cluster.waitForEvents("start");
    a.child.kill("SIGSTOP");
    await b.call("start");
    await cluster.waitUntilDrained();
    a.child.kill("SIGCONT");
    expect((await cluster.waitForEvents("aborted"))[0]).to.include({ node: "a", code: "RUN_LOST" });
    await waitUntil("the rejection", () =>
      cluster
        .getEvents("log")
        .some(({ node, level, fields }) => node === "a" && level === "warn" && fields.fire?.startsWith("t@")),
    );
    const [first, second] = cluster.getEvents("start");
    expect(second).to.include({ node: "b", id: first.id, attempt: 2 });
    expect(await listOutcomes(cluster, "t")).to.eql(["interrupted", "succeeded"]);
  });

  it("leaves a new job to the node that has its handler, and routes requests to that node", async () => {
    const cluster = await openTestCluster();
    const [oldNode, newNode] = await Promise.all([
      cluster.startNode("old"),
      cluster.spawnNode("new", { handlers: ["added"] }),
    ]);
    await cluster.scheduler.schedule([
      { name: "added", handler: "added", at: Date.now() - 1, data: { hangs: true } },
      { name: "known", handler: "work", at: Date.now() },
    ]);
    await cluster.waitForEvents("start");
    await newNode.call("start");
    await cluster.waitForEvents("start", 2);
    expect(await oldNode.call("interrupt", { trigger: "added" })).to.equal(1);
    expect((await cluster.waitForEvents("aborted"))[0]).to.include({ node: "new", code: "INTERRUPTED" });
    await oldNode.call("fireNow", "added", { data: { hangs: false } });
    const starts = await cluster.waitForEvents("start", 3);
    expect(starts.map(({ node, trigger }) => `${node} ${trigger}`)).to.eql(["old known", "new added", "new added"]);
  });

  it("never overlaps the runs of a job whose triggers are due together", async () => {
    const cluster = await openTestCluster({ concurrency: 1 });
    await Promise.all(["a", "b", "c"].map((name) => cluster.startNode(name)));
    await cluster.scheduler.addJob({ name: "job", handler: "work", overlap: "wait", data: { durationMs: 5 } });
    const startAt = Date.now();
    await cluster.scheduler.schedule(Array.from({ length: 4 }, () => ({ job: "job", startAt, every: 100, repeat: 4 })));
    await cluster.waitUntilDrained();
    const ends = cluster.getEvents("end");
    expect(ends).to.have.length(20);
    for (const [index, start] of cluster.getEvents("start").entries()) {
      expect(start.id).to.equal(ends[index].id);
      expect(start.at).to.be.at.least(ends[index - 1]?.at ?? 0);
    }
  });

  it("keeps one trigger when four nodes declare it at once during a run", async () => {
    const cluster = await openTestCluster();
    const nodes = await Promise.all(["a", "b", "c", "d"].map((name) => cluster.startNode(name)));
    const trigger = { name: "t", handler: "work", every: 100, repeat: 5, data: { durationMs: 150 } };
    const declare = () => Promise.all(nodes.map((node) => node.call("schedule", trigger)));
    await declare();
    await cluster.waitForEvents("start");
    await declare();
    await cluster.waitUntilDrained();
    await declare();
    const times = cluster.getEvents("start").map(({ scheduledAt }) => scheduledAt);
    expect(times.map((time) => time - Math.min(...times))).to.have.members([0, 100, 200, 300, 400, 500]);
    expect(await cluster.scheduler.stats()).to.include({ active: 0, removed: 1 });
  });

  it("fires nothing early and expires no lease on a node whose clock is an hour ahead", async () => {
    const cluster = await openTestCluster();
    const [, ahead] = await Promise.all([
      cluster.startNode("right"),
      cluster.spawnNode("ahead", { ...SHORT_LEASE, clockSkewMs: 3.6e6 }),
    ]);
    await cluster.scheduler.schedule({ name: "running", handler: "work", at: Date.now(), data: { hangs: true } });
    await cluster.waitForEvents("start");
    await ahead.call("start");
    await ahead.call("schedule", { name: "later", handler: "work", at: Date.now() + 600_000 });
    // By then it has run long enough to be allowed to expire the other node's lease.
    await ahead.call("schedule", { name: "soon", handler: "work", at: Date.now() + 900 });
    const starts = await cluster.waitForEvents("start", 2);
    expect(starts.map(({ trigger }) => trigger)).to.eql(["running", "soon"]);
    expect(starts[1].at).to.be.at.least(starts[1].scheduledAt);
  });
}
