import { request } from "node:http";
import { getRequestListener } from "@hono/node-server";
import { expect } from "chai";
import { createAdmin } from "../../lib/admin/index.ts";
import { waitUntil } from "../support/wait-until.ts";
import { describeInChromium } from "./browser.ts";
import { HOUR, MINUTE, startScheduler, startServer, TOKEN, toIsoTime } from "./fixture.ts";

const createListener = (options) =>
  getRequestListener(createAdmin({ token: TOKEN, ...options }), { overrideGlobalObjects: false });

describeInChromium("interaction with the dashboard", (ui) => {
  const { waitForText, getButton, readText, goToView } = ui;

  it("ignores the second click of a double click", async () => {
    const { scheduler } = await startScheduler();
    await scheduler.schedule(["a", "b", "c"].map((name) => ({ name, job: "ok", at: toIsoTime(HOUR) })));
    await scheduler.unschedule(["b", "c"]);
    await ui.openView({ scheduler }, "triggers");
    await getButton("Pause a").click();
    await getButton("Resume a").dispatchEvent("click", { detail: 2 });
    await goToView("triggers?list=removed");
    await getButton("Restore b").click();
    await getButton("Restore b").waitFor({ state: "detached" });
    await getButton("Restore c").dispatchEvent("click", { detail: 2 });
    await goToView("triggers");
    await getButton("Pause b").waitFor();
    const states = await Promise.all(["a", "b", "c"].map(async (name) => (await scheduler.getTrigger(name)).state));
    expect(states).to.deep.equal(["paused", "waiting", "removed"]);
  });

  it("keeps the page, filter and scroll position through Back and reload, and pages by due time", async () => {
    const { scheduler } = await startScheduler();
    await scheduler.schedule(
      Array.from({ length: 110 }, (_, n) => ({ name: `t${100 + n}`, job: "ok", at: toIsoTime(HOUR + n) })),
    );
    await ui.openView({ scheduler }, "triggers?search=t&list=next");
    await getButton("Next").click();
    const link = ui.page.getByRole("link", { name: "t195" });
    await link.scrollIntoViewIfNeeded();
    const scrollY = await ui.page.evaluate("scrollY");
    expect(scrollY).to.be.above(500);
    await link.click();
    await waitForText("Definition");
    for (const navigate of [() => ui.page.goBack(), () => ui.page.reload()]) {
      await navigate();
      await waitForText("Page 2");
      await waitUntil(
        "the scroll position to be restored",
        async () => (await ui.page.evaluate("scrollY")) === scrollY,
      );
      expect(await ui.page.getByLabel("Search triggers").inputValue()).to.equal("t");
    }
  });

  it("keeps an open run in place while new ones arrive", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.schedule({ name: "noisy", job: "fail", every: "1s" });
    await advanceTo(500);
    await ui.openView({ scheduler }, "history");
    await ui.page.locator("summary").click();
    await waitForText("no space left");
    await advanceTo(MINUTE);
    for (let pollCount = 0; pollCount < 2; pollCount++) await ui.page.waitForResponse(/api\/history/);
    await ui.page.locator("details[open] summary").click();
    await ui.page.locator("summary").nth(29).waitFor();
  });

  it("finds names as they are shown, and filters history by text, job and time", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.schedule([
      { group: "billing", name: "report", job: "fail", every: "1h" },
      { name: "report", job: "ok", every: "1h" },
    ]);
    await advanceTo(HOUR + MINUTE);
    const waitForCount = (selector, count) =>
      waitUntil(`${count} rows`, async () => (await ui.page.locator(selector).count()) === count);
    await ui.openView({ scheduler }, "triggers");
    for (const [search, count] of [
      ["billing/report", 1],
      ["report", 2],
      ["billing / report", 1],
    ]) {
      await ui.page.getByLabel("Search triggers").fill(search);
      await waitForCount("tbody tr", count);
    }
    await goToView("history");
    await waitForCount("summary", 4);
    await ui.page.getByLabel("Search history").fill("DISK full");
    await waitForCount("summary", 2);
    await ui.page.getByLabel("From").fill("2030-01-07T00:30");
    await waitForCount("summary", 1);
    await ui.page.getByPlaceholder("All jobs").fill("ok");
    await ui.page.keyboard.press("Tab");
    await waitForText("No history entry matches");
  });

  it("restores a finished trigger, cancels a retry and warns before a resume", async () => {
    const { scheduler, advanceTo } = await startScheduler();
    await scheduler.schedule([
      { name: "twice", job: "ok", every: "1s", repeat: 1 },
      { name: "flaky", handler: "fail", at: toIsoTime(0), retry: { attempts: 2, delay: "1h" } },
      { name: "tick", job: "ok", cron: "0 1-59 * * * ?" },
    ]);
    await scheduler.pause("tick");
    await advanceTo(21.5 * MINUTE);
    await ui.openView({ scheduler }, "trigger?name=twice");
    await getButton("Restore twice").click();
    await waitForText("Restored twice.");
    await goToView("running?show=pending");
    await getButton("Cancel this fire of flaky").click();
    await waitForText("Cancelled 1 fire.");
    await goToView("trigger?name=tick");
    await getButton("Resume tick").click();
    await getButton("Pause tick").waitFor();
    expect(ui.confirmations.at(-1)).to.contain("21 occurrences");
  });

  it("signs in by keyboard, answers each wrong token, and shares the session with a new tab", async () => {
    const url = await startServer(createListener({ scheduler: (await startScheduler()).scheduler }));
    await ui.page.goto(url);
    await ui.page.locator("input:focus").waitFor();
    for (const [token, response] of [
      ["wrong", "is invalid."],
      ["other", "Attempt 2"],
      [TOKEN, "Up next"],
    ]) {
      await ui.page.keyboard.type(`${token}\n`);
      await waitForText(response);
    }
    const tab = await ui.page.context().newPage();
    await tab.goto(url);
    await tab.getByRole("button", { name: "Sign out" }).press("Enter");
    await waitForText("Sign in to Citrine");
  });

  it("works under basePath behind a proxy", async () => {
    const { scheduler } = await startScheduler();
    const upstreamUrl = await startServer(createListener({ scheduler, basePath: "/ops/citrine" }));
    const proxyUrl = await startServer((incoming, outgoing) => {
      const { host, ...headers } = incoming.headers;
      const options = { method: incoming.method, headers: { ...headers, "x-forwarded-host": host } };
      const forward = (response) => response.pipe(outgoing.writeHead(response.statusCode, response.headers));
      incoming.pipe(request(upstreamUrl + incoming.url, options, forward).on("error", () => outgoing.destroy()));
    });
    await ui.page.goto(`${proxyUrl}/ops/citrine#token=${TOKEN}`);
    await ui.page.getByRole("link", { name: "Jobs" }).click();
    await getButton("Pause slow").click();
    await waitForText("Paused the job slow.");
  });

  it("works without the trailing slash under a router that strips its prefix, as Express does", async () => {
    const listener = createListener({ scheduler: (await startScheduler()).scheduler });
    const url = await startServer((incoming, outgoing) => {
      if (!incoming.url.startsWith("/ops/citrine")) return outgoing.writeHead(404).end();
      incoming.url = incoming.url.slice("/ops/citrine".length) || "/";
      return listener(incoming, outgoing);
    });
    await ui.page.goto(`${url}/ops/citrine#token=${TOKEN}`, { waitUntil: "commit" });
    await waitForText("Up next");
    expect(ui.page.url()).to.equal(`${url}/ops/citrine/#/`);
    expect(await readText(".status-bar")).to.contain("Sign out");
  });
});
