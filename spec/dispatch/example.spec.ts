import { cpSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { createBroker } from "../../lib/dispatch/index.ts";
import { activeMq, getSharedActiveMq } from "../support/brokers.ts";
import { citrine, runCitrine, startCitrine, stopCommands } from "../support/command.ts";
import { describeWithProgram } from "../support/servers.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";
import { QUEUES } from "./host-cluster.ts";

describeWithProgram(activeMq, "examples/agents", () => {
  afterEach(stopCommands);

  it("works as its README says", async () => {
    const server = await getSharedActiveMq();
    await server.purge(...QUEUES);
    const cwd = createTempDirectory();
    cpSync(new URL("../../examples/agents", import.meta.url), cwd, { recursive: true });
    const readExampleFile = (file: string) =>
      readFileSync(join(cwd, file), "utf8").replaceAll("stomp://127.0.0.1:61613", server.url);
    writeFileSync(join(cwd, "citrine.yaml"), readExampleFile("citrine.yaml"));
    const commands = [...readExampleFile("README.md").matchAll(/^citrine ([^#\n]+)/gm)].map(([, line = ""]) =>
      line.trim().split(" "),
    );
    const runCommand = async (name: string) =>
      (await citrine(commands.find(([first]) => first === name) ?? [], { cwd })).stdout;

    const hosts = commands.filter(([first]) => first === "host").map((args) => startCitrine(args, { cwd }));
    await Promise.all(hosts.map((host) => host.logged(/^Started$/)));
    await runCitrine([], { cwd });
    await Promise.all(hosts.map((host) => host.logged(/^Started an ASAP launch/, 2)));
    const waitForOutput = (text: string) => waitUntil(text, () => hosts.find(({ stderr }) => stderr.includes(text)));
    const pricesHost = await waitForOutput("polled prices");
    for (const name of ["cm1", "cm2", "cm3"]) await waitForOutput(`${name} polled cache`);
    expect(await runCommand("why")).to.match(/on "cm\d"/);

    const broker = await createBroker(server.url);
    await broker
      .send({ destination: { kind: "queue", name: "shop.orders" }, body: "1042" })
      .finally(() => broker.close());
    await waitForOutput("took order 1042");

    await runCommand("fire");
    expect(await waitForOutput("purged abandoned carts")).to.equal(await waitForOutput("reported the sales of 1 day"));
    await waitUntil("the result in history", async () => /Ran on host "cm\d"/.test(await runCommand("history")));

    expect(await pricesHost.stop("SIGINT")).to.equal(0);
    pricesHost.stderr = "";
    expect(await waitForOutput("polled prices")).not.to.equal(pricesHost);
  });
});
