import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { describeProcessCluster } from "../../../contract/process-cluster.ts";
import { openCluster } from "../../../support/cluster/cluster.ts";
import { waitUntil } from "../../../support/wait-until.ts";
import { runChaos } from "./chaos.ts";
import { createMembers, SHORT_TIMEOUTS, waitUntilDrained } from "./members.ts";

const PLAIN_JOB = { name: "plain", handler: "work" };
const LIMITED_JOB = { name: "limited", handler: "work", concurrency: 1 };
const listRuns = (group) => group.getEvents("start").map(({ member, attempt }) => `${member} ${attempt}`);

describe("a cluster of processes on a shared directory", () => {
  const clusters = [];
  afterEach(() => Promise.all(clusters.splice(0).map((cluster) => cluster.close())));
  describeProcessCluster(async (options) => {
    clusters.push(await openCluster(undefined, options));
    return clusters.at(-1);
  });
});

describe("processes that share a directory", () => {
  for (const [ending, end] of Object.entries({
    closes: (owner) => owner.call("close"),
    "is killed": (owner) => owner.child.kill("SIGKILL"),
    "is frozen": (owner) => owner.child.kill("SIGSTOP"),
  })) {
    it(`complete each call once, and continue their runs, when the owner ${ending}`, async () => {
      await using group = createMembers(SHORT_TIMEOUTS);
      const owner = await group.open("owner");
      const [worker, producer] = await Promise.all([group.start("worker"), group.open("producer")]);
      await producer.call("addJob", [PLAIN_JOB, LIMITED_JOB]);
      const longFire = await producer.call("enqueue", "limited", { hangs: true });
      await producer.call("startLoad", 0, ["enqueue", "enqueue", "enqueueMany", "transaction"]);
      const { length } = await group.waitForEvents("acknowledged", 50);
      await end(owner);
      await waitUntil("a new owner", async () =>
        (await Promise.all([worker.call("getRole"), producer.call("getRole")])).includes("owner"),
      );
      await group.waitForEvents("acknowledged", Math.max(length, group.getEvents("acknowledged").length) + 50);
      await producer.call("stopLoad");
      expect(await producer.call("getFire", longFire)).to.include({ state: "running", attempt: 1 });
      await producer.call("interrupt", { fire: longFire });
      await waitUntilDrained(producer);
      const [long, plain] = ["limited", "plain"].map((name) =>
        group.getEvents("end").filter(({ job }) => job === name),
      );
      const getTokens = (events) => events.map(({ token }) => token).sort();
      expect(getTokens(plain)).to.deep.equal(getTokens(group.getEvents("acknowledged")));
      expect([group.getEvents("rejected"), long.map(({ aborted }) => aborted)]).to.deep.equal([[], ["INTERRUPTED"]]);
    });
  }

  it("make a frozen owner a client when it wakes, and abort the run that it lost", async () => {
    await using group = createMembers(SHORT_TIMEOUTS);
    const first = await group.start("first");
    await first.call("addJob", PLAIN_JOB);
    const id = await first.call("enqueue", "plain", { hangs: true });
    await group.waitForEvents("start");
    const second = await group.start("second");
    first.child.kill("SIGSTOP");
    expect(await second.call("waitForResult", id)).to.equal("second");
    const calls = [first.call("getFire", id), first.call("enqueue", "plain", {}, { delay: "1h" })];
    first.child.kill("SIGCONT");
    const [fire] = await Promise.all(calls);
    const [, lost] = await group.waitForEvents("end", 2);
    expect([fire.state, lost.aborted, await first.call("getRole")]).to.deep.equal(["succeeded", "RUN_LOST", "client"]);
    expect(await second.call("stats")).to.include({ pending: 1, running: 0 });
    // The former owner saw the other's connection close, and must not have taken it for dead.
    const { id: secondNode } = (await second.call("nodes")).find(({ pid }) => pid === second.child.pid);
    expect(readdirSync(join(group.directory, "nodes"))).to.include(secondNode);
  });

  for (const role of ["owner", "client"]) {
    it(`recover the runs of a killed ${role} long before its lease expires`, async () => {
      await using group = createMembers({ lease: "1h" });
      if (role === "client") await group.open("owner");
      const killed = await group.start("killed");
      await killed.call("addJob", LIMITED_JOB);
      const id = await killed.call("enqueue", "limited", { hangs: true });
      await group.waitForEvents("start");
      const survivor = await group.start("survivor");
      killed.child.kill("SIGKILL");
      expect(await survivor.call("waitForResult", id)).to.equal("survivor");
      expect(await survivor.call("nodes")).to.have.length(1);
    });

    it(`leave the lock and the run with the ${role} whose handler blocks its event loop`, async () => {
      await using group = createMembers(SHORT_TIMEOUTS);
      const owner = role === "client" ? await group.open("owner") : undefined;
      const blocked = await group.start("blocked");
      const other = await group.open("other");
      await other.call("addJob", LIMITED_JOB);
      const id = await other.call("enqueue", "limited", { blockMs: 4500, durationMs: 100 });
      await group.waitForEvents("start");
      await other.call("start");
      expect(await other.call("waitForResult", id)).to.equal("blocked");
      expect([listRuns(group), await (owner ?? blocked).call("getRole")]).to.deep.equal([["blocked 1"], "owner"]);
    });
  }

  it("replace a killed owner in another container, and recover its runs, without waiting for a timeout", async () => {
    await using group = createMembers({ hasOwnHostName: true, lease: "1h", storeOptions: { lockTimeout: "1h" } });
    const killed = await group.start("killed");
    await killed.call("addJob", PLAIN_JOB);
    const id = await killed.call("enqueue", "plain", { hangs: true });
    await group.waitForEvents("start");
    const survivor = await group.start("survivor");
    killed.child.kill("SIGKILL");
    expect(await survivor.call("waitForResult", id)).to.equal("survivor");
  });

  it("start fires in a new process while the old owner drains", async () => {
    await using group = createMembers();
    const old = await group.start("old");
    await old.call("addJob", PLAIN_JOB);
    const draining = await old.call("enqueue", "plain", { hangs: true });
    await group.waitForEvents("start");
    const closed = old.call("close");
    const next = await group.start("new");
    expect(await next.call("waitForResult", await next.call("enqueue", "plain"))).to.equal("new");
    await next.call("interrupt", { fire: draining });
    await closed;
    await next.call("close");
    expect(readFileSync(join(group.directory, "state.xml"), "utf8"))
      .to.include('closed="true"')
      .and.not.include("<receipt");
    expect(existsSync(join(group.directory, "control.sock"))).to.equal(false);
  });

  it("spread a backlog over the workers", async () => {
    await using group = createMembers({ concurrency: 2 });
    const [first] = await Promise.all(["a", "b", "c"].map((name) => group.start(name)));
    await first.call("addJob", PLAIN_JOB);
    await first.call("enqueueMany", Array(30).fill({ job: "plain", data: { durationMs: 50 } }));
    const ends = await group.waitForEvents("end", 30);
    expect(new Set(ends.map(({ member }) => member))).to.have.all.keys("a", "b", "c");
  });

  it("let a producer exit without close, as the owner and as a client", async () => {
    await using group = createMembers();
    const members = [await group.open("owner"), await group.open("client")];
    await members[1].call("addJob", PLAIN_JOB);
    for (const member of members.toReversed()) {
      await member.call("enqueue", "plain");
      await member.call("disconnect");
      expect(await member.exited).to.equal(0);
    }
    expect(await (await group.open("next")).call("stats")).to.include({ pending: 2 });
  });

  it("lose nothing, apply nothing twice and keep their limits under kills, freezes and closes", async () => {
    const { violations, firstRejection } = await runChaos({ seed: 1, faultCount: 10 });
    expect([Object.entries(violations).filter(([, count]) => count > 0), firstRejection]).to.deep.equal([
      [],
      undefined,
    ]);
  });
});
