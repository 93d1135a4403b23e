import { expect } from "chai";
import { AgentHost, AgentManager, InProcessBus } from "../../lib/dispatch/index.ts";
import { Scheduler } from "../../lib/index.ts";
import { systemClock } from "../../lib/time/clock/clock.ts";
import { PostgresStore } from "../../stores/postgres/index.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { APPLICATION, createScheduledLaunch } from "./test-context.ts";

describeWithProgram(postgres, "A running launch on PostgreSQL", () => {
  it("keeps its overlap policy and gets its result when another manager takes over", async () => {
    const url = await (await getSharedPostgres()).createDatabase();
    const bus = new InProcessBus(systemClock);
    await using resources = new AsyncDisposableStack();
    const connect = async () => resources.adopt(await bus.connect(), (broker) => broker.close());
    async function startManager() {
      const broker = await connect();
      const scheduler = resources.use(await Scheduler.open({ store: new PostgresStore(url) }));
      const manager = resources.use(new AgentManager({ scheduler, broker }));
      const launches = { Nightly: createScheduledLaunch("any", { triggers: [], overlap: "wait" }) };
      await manager.apply({ pools: { night: ["cm1"] }, launches });
      await manager.start();
      await scheduler.start();
      return scheduler;
    }
    const executionIds: string[] = [];
    const agentEnd = Promise.withResolvers<void>();
    const agents = { RunOnce: ({ executionId }) => executionIds.push(executionId) && agentEnd.promise };
    const broker = await connect();
    await resources
      .use(new AgentHost({ broker, application: APPLICATION, name: "cm1", concurrency: 2, agents }))
      .start();
    resources.defer(() => agentEnd.resolve());

    const first = await startManager();
    const id = await first.fireJob("Nightly");
    await waitUntil("the host's report", async () => (await first.getFire(id))?.progress?.hosts.length === 1);
    await first.close();
    const second = await startManager();
    const nextId = await second.fireJob("Nightly");
    await waitUntil("the next fire to be blocked", async () => (await second.getFire(nextId))?.waitingFor);
    expect(executionIds).to.have.length(1);
    agentEnd.resolve();
    const results = await Promise.all([second.waitForResult(id), second.waitForResult(nextId)]);
    expect(results.map(({ executionId }) => executionId)).to.eql(executionIds);
    expect((await second.history()).map(({ outcome }) => outcome)).to.eql(["succeeded", "succeeded"]);
  });
});
