import { expect } from "chai";
import { RamStore } from "../../stores/memory/ram-store.ts";
import { describeInChromium } from "./browser.ts";
import { HOUR, MINUTE, startScheduler, TOKEN, toIsoTime } from "./fixture.ts";

describeInChromium("the dashboard's accuracy", (ui) => {
  const { waitForText, getButton, readText, goToView } = ui;

  it("shows a trigger that failed once among five that fail every second", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.schedule({ name: "nightly", job: "fail", at: toIsoTime(0) });
    await scheduler.schedule([1, 2, 3, 4, 5].map((n) => ({ name: `noisy${n}`, job: "fail", every: "1s" })));
    await advanceTo(105_000);
    await scheduler.schedule({ name: "nightly", job: "fail", at: toIsoTime(HOUR) });
    await ui.openView({ scheduler });
    await waitForText("nightly", "[aria-label=Failed]");
    await waitForText("nightly", ".timeline");
    await waitForText(/^531$/, ".tile.is-failed");
    await goToView("triggers");
    await waitForText("1 failed in 24 h", "tr:has-text('nightly')");
    await waitForText("106 failed in 24 h", "tr:has-text('noisy1')");
  });

  it("counts every failure of many triggers", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.schedule(
      Array.from({ length: 2000 }, (_, n) => ({ name: `t${n}`, job: n < 580 ? "fail" : "ok", at: toIsoTime(1000) })),
    );
    await advanceTo(MINUTE);
    await ui.openView({ scheduler });
    await waitForText(/^580$/, ".tile.is-failed");
    await waitForText("and 570 more triggers");
  });

  it("keeps the age of stale data in view, and shows no rows of another list", async () => {
    const { scheduler } = await startScheduler();
    await scheduler.schedule(Array.from({ length: 50 }, (_, n) => ({ name: `t${n}`, job: "ok", at: toIsoTime(HOUR) })));
    await ui.openView({ scheduler }, "triggers");
    await getButton("Pause t9").scrollIntoViewIfNeeded();
    await ui.dashboard.close();
    await waitForText(/The data shown is \d+ s old/);
    expect(await ui.page.evaluate("scrollY")).to.be.above(500);
    expect((await ui.page.locator(".alert").boundingBox()).y).to.be.within(0, 50);
    await getButton("Finished and removed").click();
    await waitForText("is not responding", "main");
    expect(await ui.page.locator("tbody tr").count()).to.equal(0);
  });

  it("marks a frozen view, and updates again after a new sign-in", async () => {
    const { scheduler } = await startScheduler();
    await ui.openView({ scheduler }, "system");
    await getButton("Freeze view").click();
    await waitForText(/^frozen$/, ".status-bar");
    await ui.page.evaluate("location.hash = '#token=an-expired-token'");
    await ui.page.getByLabel("Token").fill(TOKEN);
    await getButton("Sign in").click();
    await waitForText(/^healthy$/, ".status-bar");
    await scheduler.close();
    await waitForText(/^unhealthy$/, ".status-bar");
  });

  it("reports an unknown outcome, and fires once when the action is repeated after a restart", async () => {
    const store = new RamStore();
    const first = await startScheduler(store);
    await first.scheduler.standby();
    await ui.openView(first, "jobs");
    const dropResponse = (route) => route.fetch().then(() => route.abort());
    await ui.page.route("**/api/jobs/fire", dropResponse, { times: 1 });
    await getButton("Fire now slow").click();
    await waitForText("is unknown", "[role=status]");
    await ui.dashboard.close();
    await first.scheduler.close();
    const { scheduler } = await startScheduler(store);
    await ui.startDashboard({ scheduler }, new URL(ui.dashboard.url).port);
    await goToView("job?name=slow");
    await getButton("Fire now slow").and(ui.page.locator(".heading button")).click();
    await waitForText("Started slow.");
    expect(await scheduler.countFires({ job: "slow" })).to.equal(1);
  });

  it("reports skipped fires, remaining pauses and exact durations", async () => {
    const { scheduler } = await startScheduler();
    await scheduler.addJob({ name: "crawl", handler: "slow", overlap: "skip", timeout: "2h 30m" });
    await scheduler.schedule({ name: "hourly", job: "crawl", cron: "0 30 * * * ?" });
    await scheduler.pause("hourly");
    await scheduler.pauseJob("crawl");
    await scheduler.fireJob("crawl");
    await ui.openView({ scheduler }, "jobs");
    await waitForText("timeout 2 h 30 min");
    await getButton("Resume crawl").click();
    await waitForText("but 1 of its triggers is paused", "[role=status]");
    await getButton("Fire now crawl").click();
    await waitForText("crawl did not run", "[role=status]");
    await scheduler.pauseAll();
    await waitForText("everything is paused", "tr:has-text('fail')");
    await goToView("trigger?name=hourly");
    await waitForText("Next", "[aria-label=Explanation]");
    expect(await readText("[aria-label=Explanation]")).not.to.contain("Upcoming");
  });

  it("lists running fires behind a backlog, and dates no finished run in the future", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.enqueueMany(Array.from({ length: 150 }, () => ({ job: "ok", delay: "1h" })));
    await ui.openView({ scheduler }, "system");
    await getButton("Freeze view").click();
    await waitForText("The data shown is");
    await scheduler.schedule(["slow", "fail"].map((job) => ({ name: job, job, at: toIsoTime(2000) })));
    await advanceTo(2000);
    await goToView("");
    await waitForText("slow", "[aria-label=Running]");
    await waitForText(/^1$/, ".tile.is-running");
    expect(await readText("[aria-label=Failed] time")).to.match(/now$/);
  });
});
