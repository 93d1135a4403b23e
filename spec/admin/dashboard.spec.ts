import { getRequestListener } from "@hono/node-server";
import { expect } from "chai";
import { Hono } from "hono";
import type { Page } from "playwright-core";
import { createAdmin } from "../../lib/admin/index.ts";
import { waitUntil } from "../support/wait-until.ts";
import { describeInChromium } from "./browser.ts";
import {
  FaultyStore,
  HOUR,
  MINUTE,
  type SchedulerFixture,
  startDispatch,
  startScheduler,
  startServer,
  TOKEN,
  toIsoTime,
} from "./fixture.ts";

const MARKUP = `<img src=x onerror="document.title='taken'"><b>bold</b>`;

describeInChromium("the dashboard", (ui) => {
  const { waitForText, getButton, goToView } = ui;
  let page: Page;
  let scheduler: SchedulerFixture["scheduler"];
  let advanceTo: SchedulerFixture["advanceTo"];
  let store: FaultyStore;

  const getTriggerState = async (name: string) => (await scheduler.getTrigger(name)).state;
  const openView = (view = "", options = {}) => ui.openView({ scheduler, ...options }, view);

  beforeEach(async () => {
    ({ page } = ui);
    store = new FaultyStore();
    ({ scheduler, advanceTo } = await startScheduler(store));
  });

  it("asks for the token, and keeps it out of the address bar", async () => {
    await ui.startDashboard({ scheduler });
    await page.goto(ui.dashboard.url);
    await page.getByLabel("Token").fill("wröng");
    await page.keyboard.press("Enter");
    await waitForText("The token is invalid.");
    await page.goto(ui.dashboard.signInUrl);
    await waitForText("Nothing is scheduled yet");
    expect(page.url()).not.to.contain(TOKEN);
    await page.getByRole("link", { name: "System" }).click();
    await getButton("Sign out").click();
    await page.getByLabel("Token").fill(TOKEN);
    await getButton("Sign in").click();
    await waitForText("Cluster nodes");
  });

  it("shows failures, skips with their reasons and upcoming fires, and updates by polling", async () => {
    await scheduler.schedule([
      { name: "backup", job: "fail", at: toIsoTime(HOUR) },
      { name: "crawl", handler: "slow", every: "1h", overlap: "skip" },
      { name: "report", job: "ok", at: toIsoTime(2 * HOUR) },
    ]);
    await scheduler.schedule({ name: "orphan", handler: "absent", at: toIsoTime(HOUR) });
    await openView();
    await waitForText("Nothing failed");
    await advanceTo(HOUR + MINUTE);
    await waitForText("disk full", "[aria-label=Failed]");
    const [overlapSkip] = await scheduler.history({ trigger: "crawl", outcomes: ["skipped"] });
    expect(overlapSkip.reason).to.equal("overlap");
    await waitForText(overlapSkip.message, "[aria-label='Did not run']");
    await waitForText("report", "[aria-label='Up next']");
    await waitForText('"absent"', "[aria-label='Did not run']");
    await page.getByRole("img", { name: "1 failed" }).waitFor();
    await page.getByLabel("Failed").getByRole("link", { name: "backup" }).click();
    await page.locator("summary").click();
    await waitForText("no space left", "figure");
    await page.getByRole("link", { name: "Triggers" }).click();
    await waitForText("overdue", "tr:has-text('orphan')");
  });

  it("shows names, data, errors and output as text, and fits a 360 px viewport", async () => {
    const name = MARKUP.repeat(3);
    const data = { error: MARKUP, stderr: MARKUP };
    await scheduler.addJob({ name, handler: "fail", description: MARKUP });
    await scheduler.schedule({ name, group: MARKUP, job: name, every: "1h", description: MARKUP, data });
    await advanceTo(MINUTE);
    await page.setViewportSize({ width: 360, height: 740 });
    const expectEscapedMarkup = async (selector: string) => {
      await waitForText(MARKUP, selector);
      expect(await page.locator("main img, main b b").count()).to.equal(0);
      expect(await page.evaluate("document.documentElement.scrollWidth")).to.equal(360);
    };
    await openView();
    await expectEscapedMarkup(".timeline");
    for (const [view, selector] of [
      ["history", "summary"],
      ["jobs", "[aria-label=Jobs]"],
      ["triggers", "[aria-label=Triggers]"],
    ]) {
      await goToView(view);
      await expectEscapedMarkup(selector);
    }
    await page.locator("td a").click();
    await page.locator("summary").click();
    await expectEscapedMarkup(".history-details pre");
    await page.getByRole("button", { name: "Pause" }).click();
    await expectEscapedMarkup("[role=status]");
    expect(await page.title()).to.equal(`${name} · Citrine`);
  });

  it("pauses, resumes, fires, interrupts, removes and restores", async () => {
    await scheduler.schedule({ name: "crawl", job: "slow", cron: "0 0 2 * * ?" });
    await openView("trigger?name=crawl");
    for (const [action, state] of Object.entries({
      Pause: "paused",
      Resume: "waiting",
      Remove: "removed",
      Restore: "waiting",
    })) {
      await getButton(`${action} crawl`).click();
      await waitForText(state, ".heading");
      expect(await getTriggerState("crawl")).to.equal(state);
    }
    await getButton("Fire now crawl").click();
    await getButton("Interrupt crawl").click();
    await waitForText("interrupted", "summary");
  });

  it("searches, pages and pauses by keyboard alone, and keeps the focus through an update", async () => {
    const getName = (n: number) => `t${String(n).padStart(3, "0")}`;
    await scheduler.schedule(
      Array.from({ length: 60 }, (_, n) => ({ name: getName(n), job: "ok", at: toIsoTime(HOUR) })),
    );
    await openView("triggers");
    await getButton("Next").press("Enter");
    await waitForText("t059");
    expect(await page.locator("tbody tr").count()).to.equal(10);
    await page.keyboard.type("/T007");
    await waitForText("t007", "tbody");
    for (let tabCount = 0; tabCount < 5; tabCount++) await page.keyboard.press("Tab");
    await page.keyboard.press("Enter");
    await getButton("Resume t007").waitFor();
    expect(await getTriggerState("t007")).to.equal("paused");
    await page.keyboard.press("Enter");
    await waitUntil("the trigger to resume", async () => (await getTriggerState("t007")) === "waiting");
  });

  it("shows pools, hosts and agents, and no buttons when read-only", async () => {
    const { manager } = await startDispatch(scheduler, advanceTo);
    await openView("hosts", { manager, readOnly: true });
    await waitForText("1 of 2", "[aria-label=Pools]");
    await waitForText("cm1", "[aria-label=Hosts]");
    await waitForText("Listener", "[aria-label=Launches]");
    expect(await page.content()).not.to.contain("s3cret");
    await page.getByRole("link", { name: "Jobs" }).click();
    await waitForText("citrine.launch");
    expect(await page.locator("table button").count()).to.equal(0);
  });

  it("works mounted under a path in an application that adds the token itself", async () => {
    const admin = createAdmin({ scheduler, token: TOKEN, basePath: "/ops/citrine" });
    const app = new Hono().all("/ops/citrine/*", (c) => {
      c.req.raw.headers.set("authorization", `Bearer ${TOKEN}`);
      return admin(c.req.raw);
    });
    const url = await startServer(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
    await page.goto(`${url}/ops/citrine#/jobs`);
    await getButton("Pause slow").click();
    await waitForText("Paused the job slow.");
    expect((await scheduler.getJob("slow")).paused).to.equal(true);
  });

  it("shows an alert when the store fails, and when the server is unreachable", async () => {
    store.problem = "the disk is full";
    await openView();
    await waitForText("the disk is full", "[role=alert]");
    await waitForText("Nothing is due.");
    await ui.dashboard.close();
    await waitForText("is not responding", "[role=alert]");
    await waitForText("Up next");
  });
});
