import { cpSync, existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { silentLogger } from "../../lib/common/logger.ts";
import { importCrontab } from "../../lib/config/crontab/to-yaml.ts";
import { loadConfig } from "../../lib/config/index.ts";
import { commandHandler } from "../../lib/handlers/index.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/index.ts";
import { citrine, runCitrine, stopCommands } from "../support/command.ts";
import { startSmtpServer } from "../support/receivers.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";
import { listFireTimes, loadFiles } from "./helpers.ts";

describe("examples/crontab", () => {
  let cwd: string;
  beforeEach(() => {
    cwd = createTempDirectory();
    const filter = (path: string) => !path.endsWith("state");
    cpSync(new URL("../../examples/crontab", import.meta.url), cwd, { recursive: true, filter });
  });
  afterEach(stopCommands);

  /** Runs the config's commands on a manual clock, and returns every run except the successful disk checks. */
  async function collectRuns(from: string, to: string, smtp?: string) {
    const { definitions, timeZone, notifications } = await loadConfig(join(cwd, "citrine.yaml"));
    const clock = new ManualClock(from);
    const scheduler = await Scheduler.open({
      store: new RamStore(),
      clock,
      timeZone,
      logger: silentLogger,
      notify: smtp && notifications.notify.map(({ mail }) => ({ mail: { ...mail, smtp } })),
      handlers: { command: commandHandler },
    });
    const runs = [];
    scheduler.on("completed", ({ fire, outcome }) => runs.push(`${fire.job.name} ${outcome}`));
    await scheduler.apply(definitions);
    await scheduler.start();
    await clock.advanceTo(to);
    await scheduler.close();
    return runs.filter((run) => run !== "check-disk succeeded");
  }

  it("keeps the crontab's fire times, except for invoices on holidays", async () => {
    const imported = await loadFiles((await importCrontab(join(cwd, "crontab"))).yaml);
    const config = await loadConfig(join(cwd, "citrine.yaml"));
    const from = "2030-04-17T00:00Z";
    for (const name of ["check-disk", "backup"]) {
      expect(listFireTimes(config, name, 400, from)).to.deep.equal(listFireTimes(imported, name, 400, from));
    }
    const kept = listFireTimes(config, "send-invoices", 10, from);
    const dropped = listFireTimes(imported, "send-invoices", 10, from).filter((time) => !kept.includes(time));
    expect(dropped).to.deep.equal(["2030-04-19 05:00", "2030-04-22 05:00"]);
  });

  it("backs up every night, and sends invoices only on working days", async () => {
    expect(await collectRuns("2027-12-23T01:00Z", "2027-12-23T07:00Z")).to.deep.equal([
      "backup succeeded",
      "send-invoices succeeded",
    ]);
    expect(await collectRuns("2027-12-24T01:00Z", "2027-12-24T07:00Z")).to.deep.equal(["backup succeeded"]);
    expect(existsSync(join(cwd, "state/backups/settings.tar.gz"))).to.equal(true);
  });

  it("attempts a failing backup three times, then sends one mail", async () => {
    await using server = await startSmtpServer();
    rmSync(join(cwd, "bin/backup.sh"));
    expect(await collectRuns("2027-12-23T01:29Z", "2027-12-23T03:00Z", server.url)).to.deep.equal(
      Array(3).fill("backup failed"),
    );
    expect(server.mails.map(({ recipients }) => recipients)).to.deep.equal([["ops@example.com"]]);
    expect(server.mails[0].text).to.contain("backup.sh");
  });

  it("runs with citrine run, including its runAtStart job", async () => {
    const running = await runCitrine([], { cwd, env: { SMTP_URL: undefined } });
    await waitUntil("the start-up job", async () =>
      (await citrine(["history", "--json"], { cwd })).stdout.includes("Up since"),
    );
    expect(await running.stop()).to.equal(0);
  });
});
