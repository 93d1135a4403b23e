import { FileStore } from "../../stores/index.ts";
import { PostgresStore } from "../../stores/postgres/index.ts";
import { getSharedPostgres, postgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { createTempDirectory } from "../support/temp.ts";
import { describeInChromium } from "./browser.ts";
import { startScheduler } from "./fixture.ts";

describeInChromium("the dashboard in a cluster", (ui) => {
  async function operateOtherNode(createStore) {
    const worker = await startScheduler(createStore());
    const { scheduler } = await startScheduler(createStore());
    await scheduler.standby();
    await worker.scheduler.schedule(["fail", "slow"].map((job) => ({ group: "ops", name: job, job, every: "2h" })));
    await worker.advanceTo(1000);
    await ui.openView({ scheduler });
    await ui.waitForText("disk full", "[aria-label=Failed]");
    await ui.waitForText(`on ${worker.scheduler.node}`, "[aria-label=Running]");
    await ui.goToView("triggers?search=ops/slow");
    await ui.getButton("Pause ops / slow").click();
    await ui.getButton("Resume ops / slow").click();
    await ui.waitForText("It missed nothing.");
    await ui.goToView("jobs");
    await ui.getButton("Pause slow").waitFor();
  }

  it("shows and controls another node of a shared directory", () => {
    const directory = createTempDirectory();
    return operateOtherNode(() => new FileStore(directory, { shared: true }));
  });

  describeWithProgram(postgres, "on PostgreSQL", () => {
    it("shows and controls another node", async () => {
      const url = await (await getSharedPostgres()).createDatabase();
      await operateOtherNode(() => new PostgresStore(url));
    });
  });
});
