import { expect } from "chai";
import { getSharedRabbitMq, rabbitMq } from "../support/brokers.ts";
import { citrine, runCitrine, stopCommands } from "../support/command.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { HostCluster } from "./host-cluster.ts";
import { createAsapLaunches, createScheduledLaunch } from "./test-context.ts";

describeWithProgram(rabbitMq, "Managers and hosts on RabbitMQ", () => {
  afterEach(stopCommands);

  it("run scheduled and ASAP launches on the hosts of the pool alone", async () => {
    const server = await getSharedRabbitMq();
    await server.purge("to-ma");
    const triggers = [{ every: "1h" }];
    const launches = {
      ...createAsapLaunches(4),
      One: createScheduledLaunch("any", { triggers }),
      All: createScheduledLaunch("many", { triggers }),
    };
    const cluster = new HostCluster(server.url, { pools: { night: ["cm1", "cm2"] }, launches });
    const [cm1] = await Promise.all([
      cluster.startHost("cm1"),
      cluster.startHost("cm2"),
      cluster.startHost("cm1.a.ru"),
    ]);
    await runCitrine([], cluster);
    await cluster.waitForLaunchCounts({ cm1: 2, cm2: 2 });
    const ranOn = async (launch: string, count: number) => {
      const { lines } = await citrine(["history", launch, "--json"], cluster);
      const hosts = lines.flatMap(({ outcome, detail }) =>
        outcome === "succeeded" ? detail.hosts.map(({ host }) => host) : [],
      );
      return hosts.length >= count && hosts;
    };
    expect(await waitUntil("All's results", () => ranOn("All", 2))).to.have.members(["cm1", "cm2"]);
    expect((await waitUntil("One's result", () => ranOn("One", 1))).join()).to.be.oneOf(["cm1", "cm2"]);
    expect(await cm1.stop()).to.equal(0);
    await cluster.waitForLaunchCounts({ cm2: 4 });
  });
});
