// Managers and hosts as real processes, in one directory.
import { appendFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { startCitrine } from "../support/command.ts";
import { readLines } from "../support/processes.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";
import { APPLICATION } from "./test-context.ts";

const AGENTS = fileURLToPath(new URL("fixtures/agents.mjs", import.meta.url));

export const QUEUES = ["am-to-any", "to-ma"];

export class HostCluster {
  readonly cwd = createTempDirectory();
  readonly #broker: string;

  constructor(broker: string, config: object) {
    this.#broker = broker;
    writeFileSync(join(this.cwd, "citrine.yaml"), JSON.stringify({ broker, ...config }));
  }

  /** Such as "start L1 cm1" and "stop L1 cm1", in the order in which they happened. */
  get events() {
    return readLines(join(this.cwd, "events"));
  }

  /** The host of each launch that runs. Fails if one ever ran on two hosts at once. */
  get hostByLaunch() {
    const hostByLaunch = new Map<string, string>();
    for (const [event, launch = "", host = ""] of this.events.map((line) => line.split(" "))) {
      expect(hostByLaunch.get(launch), `the host of ${launch} before "${event}" on ${host}`).to.equal(
        event === "stop" ? host : undefined,
      );
      if (event === "stop") hostByLaunch.delete(launch);
      else hostByLaunch.set(launch, host);
    }
    return hostByLaunch;
  }

  listLaunchesOn(host: string) {
    return [...this.hostByLaunch].flatMap(([launch, launchHost]) => (launchHost === host ? launch : [])).sort();
  }

  waitForLaunchCounts(launchCounts: Record<string, number>) {
    const isReached = () =>
      Object.entries(launchCounts).every(([host, count]) => this.listLaunchesOn(host).length === count);
    return waitUntil(`launch counts of ${JSON.stringify(launchCounts)}`, isReached);
  }

  async startHost(name: string, ...flags: string[]) {
    const options = ["--broker", this.#broker, "--application", APPLICATION, "--name", name, "--agents", AGENTS];
    const command = startCitrine(["host", ...options, ...flags], this);
    await command.logged(/^Started$/);
    const kill = async () => {
      await command.stop("SIGKILL");
      for (const launch of this.listLaunchesOn(name))
        appendFileSync(join(this.cwd, "events"), `stop ${launch} ${name}\n`);
    };
    return Object.assign(command, { kill });
  }
}
