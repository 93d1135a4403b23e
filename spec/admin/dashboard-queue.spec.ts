import { text } from "node:stream/consumers";
import { expect } from "chai";
import { waitUntil } from "../support/wait-until.ts";
import { describeInChromium } from "./browser.ts";
import { MINUTE, startScheduler, startServer } from "./fixture.ts";

describeInChromium("the dashboard's queue views", (ui) => {
  const { waitForText, getButton, readText, goToView } = ui;

  it("shows a job's limits, queue and charts, and enqueues with data", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.addJob({ name: "mail", handler: "slow", concurrency: 1 });
    await scheduler.enqueueMany(["mail", "mail", "mail", "fail", "fail"].map((job) => ({ job })));
    await advanceTo(5 * MINUTE);
    await ui.openView({ scheduler }, "job?name=mail");
    await waitForText("at most 1 at once");
    await waitForText("waits for the concurrency limit");
    await waitForText("5 min ago", "[aria-label=Queue]");
    await waitForText("2 of those", "[aria-label=Queue]");
    await ui.page.getByRole("img", { name: "Queue depth, max 2" }).waitFor();
    await ui.page.getByLabel("Data as JSON").fill("{ order");
    await getButton("Enqueue mail").click();
    await waitForText("not valid JSON", "[role=status]");
    await ui.page.getByLabel("Data as JSON").fill('{ "order": 17 }');
    await getButton("Enqueue mail").click();
    await waitForText("Queued mail.");
    expect((await scheduler.listFires({ job: "mail" })).items.map((fire) => fire.data)).to.deep.include({ order: 17 });
    await goToView("jobs");
    await waitForText("3 pending", "tr:has-text('mail')");
    await goToView("");
    await ui.page.getByLabel("Failed").getByRole("link", { name: "fail", exact: true }).click();
    await ui.page.getByRole("img", { name: "Failures per minute, max 2" }).waitFor();
  });

  it("groups failed fires by error, masks secrets, and deletes and retries them after a confirmation", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    const errors = ["order 1 is missing", "order 22 is missing", "<b>timeout</b>"];
    await scheduler.enqueueMany(errors.map((error) => ({ job: "fail", data: { error, password: "s3cret" } })));
    await advanceTo(MINUTE);
    const bodies = [];
    ui.page.on("response", (response) => bodies.push(response.text().catch(() => "")));
    await ui.openView({ scheduler }, "failed");
    await ui.page.locator("summary").getByText("<b>timeout</b>").click();
    await waitForText('"password": "***"', "details[open]");
    expect((await Promise.all(bodies)).join())
      .to.contain("is missing")
      .and.not.contain("s3cret");
    await getButton("Delete 2 fires of fail").click();
    await waitForText("Deleted 2 fires.");
    await getButton("Retry all 1 failed fire").click();
    await waitForText("Retried 1 fire.");
    expect(ui.confirmations).to.deep.equal(["Delete 2 fires of fail?", "Retry all 1 failed fire?"]);
  });

  it("shows a fire's steps, dependencies and live log, with search and download", async () => {
    const { scheduler, advanceTo } = await startScheduler(undefined, {
      async convert(fire) {
        await fire.runStep("download", () => ({ size: 42 }));
        fire.log("first <b>line</b>");
        await fire.sleep("2m");
        fire.log("second line");
        return "converted";
      },
    });
    const id = await scheduler.enqueue("convert", {}, { dependsOn: [await scheduler.enqueue("ok")] });
    await scheduler.enqueue("fail", {}, { dependsOn: [await scheduler.enqueue("slow", {}, { dependsOn: [id] })] });
    await advanceTo(MINUTE);
    await ui.openView({ scheduler }, `fire?id=${encodeURIComponent(id)}`);
    await waitForText('"size": 42', "[aria-label=Steps]");
    const nodes = await ui.page.locator(".graph li").allInnerTexts();
    expect(nodes.map((node) => node.replaceAll(/\s+/g, " "))).to.deep.equal([
      "ok succeeded",
      "convert running depends on ok",
      "slow pending depends on convert",
      "fail pending depends on slow",
    ]);
    expect(await ui.page.locator(".graph path").count()).to.equal(3);
    await waitForText("first <b>line</b>", "[aria-label=Log]");
    await advanceTo(3 * MINUTE);
    await waitForText("converted", "[aria-label=Fire]");
    await ui.page.getByLabel("Search the log").fill("SECOND");
    await waitForText("1 of 2 lines");
    expect(await readText("[aria-label=Log] pre"))
      .to.contain("second")
      .and.not.contain("first");
    const [download] = await Promise.all([ui.page.waitForEvent("download"), getButton("Download").click()]);
    expect(await text(await download.createReadStream())).to.match(/first.*second/s);
  });

  it("lists a notification that could not be sent, and then its delivery", async () => {
    let status = 503;
    const url = await startServer((_, response) => response.writeHead(status).end());
    const { scheduler, clock, advanceTo } = await startScheduler(
      undefined,
      {},
      { notify: [{ webhook: `${url}/s3cret` }] },
    );
    await scheduler.enqueue("fail");
    await advanceTo(1);
    await ui.openView({ scheduler }, "notifications");
    await waitForText("job/fail", "[aria-label='Not yet delivered']");
    await waitForText("503", "[aria-label=Deliveries]");
    expect(await ui.page.content()).not.to.contain("s3cret");
    status = 200;
    await waitUntil("the retry", async () => {
      await clock.advanceTo(clock.now() + 1000);
      return (await scheduler.listDeliveries())[0].error === undefined;
    });
    await waitForText(/^sent$/);
  });
});
