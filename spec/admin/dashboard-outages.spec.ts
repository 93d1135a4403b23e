import { once } from "node:events";
import { expect } from "chai";
import { silentLogger } from "../../lib/common/logger.ts";
import { AgentHost, AgentManager, createBroker } from "../../lib/dispatch/index.ts";
import { Scheduler } from "../../lib/scheduler.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";
import { PostgresStore } from "../../stores/postgres/index.ts";
import { startProxy } from "../support/brokers/proxy.ts";
import { activeMq, createUniqueName, getSharedActiveMq } from "../support/brokers.ts";
import { openCluster } from "../support/cluster/cluster.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { describeInChromium } from "./browser.ts";
import { closeAfterTest } from "./fixture.ts";

async function startOnSystemClock(store) {
  const scheduler = closeAfterTest(await Scheduler.open({ store, handlers: { ok() {} }, logger: silentLogger }));
  await scheduler.addJob({ name: "ok", handler: "ok" });
  await scheduler.start();
  return scheduler;
}

describeInChromium("the dashboard in an outage", (ui) => {
  const { waitForText, getButton, readText, goToView } = ui;

  async function expectKilledNodeToBeListed(url?: string) {
    const cluster = closeAfterTest(await openCluster(url, { lease: 1000 }));
    const [{ child }] = await Promise.all([cluster.startNode("killed"), cluster.startNode("survivor")]);
    const countNodes = async () => (await cluster.scheduler.nodes()).length;
    await waitUntil("both nodes to register", async () => (await countNodes()) === 2);
    child.kill("SIGKILL");
    await waitUntil("the killed node to be deregistered", async () => (await countNodes()) === 1);
    await ui.openView({ scheduler: cluster.scheduler }, "system");
    await waitForText("lost", `tr:has-text('${child.pid} on')`);
    expect(await ui.page.locator("tbody .badge").allInnerTexts()).to.deep.equal(["on", "lost"]);
  }

  it("lists a killed node of a shared directory", () => expectKilledNodeToBeListed());

  describeWithProgram(postgres, "on PostgreSQL", () => {
    it("lists a killed node", async () =>
      expectKilledNodeToBeListed(await (await getSharedPostgres()).createDatabase()));

    it("reports a frozen database, and fires once when an action of unknown outcome is repeated", async () => {
      const url = new URL(await (await getSharedPostgres()).createDatabase());
      const proxy = closeAfterTest(await startProxy(url.href));
      url.port = new URL(proxy.url).port;
      const scheduler = await startOnSystemClock(new PostgresStore(url.href));
      await ui.openView({ scheduler }, "jobs");
      await getButton("Fire now ok").waitFor();
      proxy.freeze();
      const frozenAtMs = performance.now();
      await getButton("Fire now ok").click();
      await goToView("system");
      await waitForText("unhealthy", "[aria-label=Store]");
      expect(performance.now() - frozenAtMs).to.be.below(10_000);
      await waitForText("is unknown", "[role=status]");
      proxy.restore();
      await goToView("jobs");
      await getButton("Fire now ok").click();
      await waitForText("Repeated the earlier request.");
      await waitForText(/^healthy$/, ".status-bar");
      expect(await scheduler.history({ job: "ok" })).to.have.length(1);
    });
  });

  describeWithProgram(activeMq, "with a broker", () => {
    it("shows hosts and launches as unknown while it is disconnected", async () => {
      const server = await getSharedActiveMq();
      const proxy = closeAfterTest(await startProxy(server.url));
      const scheduler = await startOnSystemClock(new RamStore());
      const broker = closeAfterTest(await createBroker(proxy.url, { logger: silentLogger }));
      const manager = closeAfterTest(new AgentManager({ scheduler, broker }));
      const application = createUniqueName();
      const launches = { Inbox: { application, pool: "night", asap: true, agents: [{ agentId: "Listener" }] } };
      await manager.apply({ pools: { night: ["cm1"] }, launches });
      await manager.start();
      const agents = { Listener: ({ signal }) => once(signal, "abort") };
      await closeAfterTest(new AgentHost({ broker, application, name: "cm1", agents, logger: silentLogger })).start();
      await waitUntil(
        "the launch to run",
        async () => (await manager.status()).launches[0].hosts[0]?.state === "running",
      );
      await ui.openView({ scheduler, manager }, "hosts");
      await waitForText("1 of 1", "[aria-label=Pools]");
      proxy.disconnect();
      for (const panel of ["Pools", "Hosts", "Launches"]) await waitForText("unknown", `[aria-label=${panel}]`);
      expect(await readText("[aria-label=Launches]")).not.to.contain("running");
      await waitForText("broker", "[role=alert]");
      proxy.restore();
      await waitUntil("the broker to reconnect", () => broker.state.connected);
    });
  });
});
