import { spawn } from "node:child_process";
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { loadConfig } from "../../lib/config/load.ts";
import { AgentManager, createBroker } from "../../lib/dispatch/index.ts";
import { Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";
import { activeMq, getSharedActiveMq } from "../support/brokers.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { QUEUES } from "./host-cluster.ts";

const getExamplePath = (name: string) => fileURLToPath(new URL(`../../examples/java-host/${name}`, import.meta.url));

describeWithProgram(activeMq, "examples/java-host", () => {
  it("runs scheduled and ASAP launches, and reports their results", async () => {
    const server = await getSharedActiveMq();
    await server.purge(...QUEUES);
    await using resources = new AsyncDisposableStack();
    const flags = ["-Xmx128m", "-XX:TieredStopAtLevel=1", `-Dactivemq.idgenerator.localport=${process.pid}`];
    const classes = ["-cp", "/usr/share/java/slf4j-nop.jar:/usr/share/activemq/lib/*"];
    const java = spawn("java", [...flags, ...classes, getExamplePath("Host.java"), server.javaUrl, "shop", "cm_1"], {
      env: { ...process.env, LC_ALL: "C.UTF-8", REGION: "north" },
      stdio: ["ignore", "pipe", "inherit"],
    });
    resources.defer(async () => void (java.kill("SIGKILL") && (await once(java, "exit"))));
    let output = "";
    java.stdout.setEncoding("utf8").on("data", (text) => {
      output += text;
    });
    const broker = resources.adopt(await createBroker(server.url), (opened) => opened.close());
    const scheduler = resources.use(await Scheduler.open({ store: new RamStore() }));
    const manager = resources.use(new AgentManager({ scheduler, broker }));
    await manager.apply((await loadConfig(getExamplePath("citrine.yaml"))).dispatch);
    await manager.start();
    await scheduler.start();
    const waitForStates = (launch: string, expected: string) =>
      waitUntil(`${launch} to be "${expected}"`, async () => {
        const { hosts } = (await manager.status()).launches.find(({ name }) => name === launch);
        return hosts.map(({ state }) => state).join() === expected;
      });
    await waitUntil("the ASAP agent", () => output.includes("polled prices"), 90_000);
    await waitForStates("Prices", "running");

    const result = await scheduler.waitForResult(await scheduler.fireJob("Nightly", { data: { mood: "Ночь 🍋" } }));
    expect(result.hosts[0]).to.include({ host: "cm_1", outcome: "succeeded" });
    await waitUntil("its output", () => output.includes('reported {"days":1,"mood":"Ночь 🍋"} for north'));

    const address = { application: "shop", pool: "office", mode: "many" } as const;
    const agents = [{ agentId: "SalesReport" }, { agentId: "Poll", maxExecutionTime: 0.2 }];
    await manager.setLaunch("Всё", { ...address, triggers: [], agents });
    const id = await scheduler.fireJob("Всё");
    await scheduler.waitForResult(id).catch(() => {});
    const [entry] = await scheduler.history({ job: "Всё" });
    expect(entry?.error).to.contain("data.days");
    expect(entry?.detail?.agents.map(({ outcome }) => outcome)).to.eql(["failed", "timed-out"]);

    await manager.setLaunch("Missing", { ...address, asap: true, agents: [{ agentId: "Unknown" }] });
    await waitForStates("Missing", "failed");
    await scheduler.pauseJob("Prices");
    await waitForStates("Prices", "");
    await waitUntil("both Poll agents to end", () => output.match(/stopped polling/g)?.length === 2);

    java.kill("SIGTERM");
    await waitUntil("host-off", async () => (await manager.status()).hosts[0]?.state === "off");
  }).timeout(180_000);
});
