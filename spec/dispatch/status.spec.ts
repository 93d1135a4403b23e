import { expect } from "chai";
import { TO_ANY } from "../../lib/dispatch/protocol.ts";
import {
  APPLICATION,
  createAsapLaunch,
  createScheduledLaunch,
  type DispatchTestContext,
  useTestContext,
} from "./test-context.ts";

describe("A manager's status", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });

  it("is unknown during a broker outage, since the last heartbeat, and recovers afterwards", async () => {
    await context.startHost("cm1");
    const { manager } = await context.startManager({
      Always: createAsapLaunch(),
      Nightly: createScheduledLaunch("any", { triggers: [] }),
    });
    await context.advance(10_000);
    context.bus.stop();
    await context.advance(45_000);
    const { hosts, launches, pools } = await manager.status();
    expect(hosts[0]).to.include({ state: "unknown", alive: false });
    expect(pools[0]?.liveServers).to.eql([{ application: APPLICATION, servers: [] }]);
    expect(launches[0]?.hosts[0]?.state).to.equal("unknown");
    for (const { summary } of launches) expect(summary).to.contain(hosts[0]?.lastSeen.toISOString());
    await context.bus.start();
    await context.advance(20_000);
    expect((await manager.status()).launches[0]?.hosts[0]?.state).to.equal("running");
  });

  it("lists the live servers of a pool by application", async () => {
    const lost = await context.startHost("cm1");
    await context.startHost("cm1", { application: "other" });
    const { manager } = await context.startManager({
      A: createAsapLaunch(),
      B: createAsapLaunch("any", { application: "other" }),
    });
    await lost.crash();
    await context.advance(30_000);
    expect((await manager.status()).pools[0]?.liveServers).to.have.deep.members([
      { application: APPLICATION, servers: [] },
      { application: "other", servers: ["cm1"] },
    ]);
  });

  it("shows an ASAP launch as failed for as long as its host lacks an agent", async () => {
    await context.startHost("cm1");
    const { manager } = await context.startManager({});
    const states: unknown[] = [];
    for (const agentIds of [["Typo"], ["Typo", "RunUntilAborted"], ["RunUntilAborted"]]) {
      await manager.setLaunch("Always", createAsapLaunch("any", { agents: agentIds.map((agentId) => ({ agentId })) }));
      await context.advance(20_000);
      states.push((await manager.status()).launches[0]?.hosts[0]?.state);
    }
    expect(states).to.eql(["failed", "failed", "running"]);
  });

  it("is accompanied by one warning if hosts start launches of another store", async () => {
    await context.startHost("cm1");
    await context.startManager({ Nightly: createScheduledLaunch() });
    await context.advance(20_000);
    expect(context.findLogs(/another store/)).to.eql([]);
    const client = await context.connectClient();
    for (const executionId of ["a", "b"]) {
      await client.send({
        destination: TO_ANY,
        to: { application: APPLICATION, pool: "night", hosts: ["cm1"] },
        type: "run-shcheduled-agent",
        properties: { version: "1.0" },
        body: JSON.stringify({ agentGroupName: "Foreign", executionId, agents: [{ agentId: "RunOnce" }] }),
      });
      await context.advance(1000);
    }
    expect(context.findLogs(/another store/).map(({ host }) => host)).to.eql(["cm1"]);
  });
});
