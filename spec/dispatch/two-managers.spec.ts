import { expect } from "chai";
import { createBroker } from "../../lib/dispatch/index.ts";
import { TO_MANY } from "../../lib/dispatch/protocol.ts";
import { activeMq, getSharedActiveMq } from "../support/brokers.ts";
import { runCitrine, stopCommands } from "../support/command.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { HostCluster, QUEUES } from "./host-cluster.ts";
import { createAsapLaunches, SERVERS } from "./test-context.ts";

const requiredPrograms = {
  name: `${activeMq.name} and ${postgres.name}`,
  installed: activeMq.installed && postgres.installed,
};

describeWithProgram(requiredPrograms, "Two managers on one PostgreSQL database, with ActiveMQ", () => {
  afterEach(stopCommands);

  it("send each start and stop command once, and either continues alone", async () => {
    const [server, database] = await Promise.all([getSharedActiveMq(), getSharedPostgres()]);
    await server.purge(...QUEUES);
    const store = await database.createDatabase();
    const cluster = new HostCluster(server.url, { store, pools: { night: SERVERS }, launches: createAsapLaunches(12) });
    const commands: string[] = [];
    const listener = await createBroker(server.url);
    try {
      await listener.subscribe({ destination: TO_MANY, prefetch: 100 }, ({ type, body, properties, ack }) => {
        commands.push(
          `${type?.split("-")[0]} ${JSON.parse(body).agentGroupName} ${properties.targetHosts?.slice(1, -1)}`,
        );
        ack();
      });
      const [manager] = await Promise.all([runCitrine([], cluster), runCitrine([], cluster)]);
      const cm1 = await cluster.startHost("cm1");
      await cluster.waitForLaunchCounts({ cm1: 12 });
      const cm2 = await cluster.startHost("cm2", "--lease", "5s");
      await cluster.waitForLaunchCounts({ cm1: 6, cm2: 6 });
      await cm2.kill();
      await cluster.waitForLaunchCounts({ cm1: 12 });
      expect(await manager.stop()).to.equal(0);
      await cluster.startHost("cm3");
      await cluster.waitForLaunchCounts({ cm1: 6, cm3: 6 });

      const expectedCommands = cluster.events.filter((event) => !/^stop .* cm2$/.test(event));
      await waitUntil("the listener to catch up", () => commands.length >= expectedCommands.length);
      expect(commands)
        .to.have.members(expectedCommands)
        .and.have.length(12 + 12 + 6 + 12);
      expect(await cm1.stop()).to.equal(0);
    } finally {
      await listener.close();
    }
  });
});
