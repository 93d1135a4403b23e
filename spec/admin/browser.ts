import { existsSync } from "node:fs";
import { expect } from "chai";
import { type Browser, chromium, type Page } from "playwright-core";
import { type Dashboard, serveDashboard } from "../../lib/admin/index.ts";
import { describeWithProgram } from "../support/servers.ts";
import { closeAfterTest, runCleanups, TOKEN } from "./fixture.ts";

const executablePath = process.env.CHROMIUM ?? "/usr/bin/chromium";

/** The page of the current test. It accepts every confirmation, and records its text. */
export class DashboardPage {
  page: Page;
  dashboard: Dashboard;
  confirmations: string[];

  waitForText = (text: string | RegExp, selector = "body") =>
    this.page.locator(selector).getByText(text).first().waitFor();
  getButton = (name: string) => this.page.getByRole("button", { name, exact: true });
  readText = (selector: string) => this.page.locator(selector).first().innerText();
  goToView = (view: string) => this.page.goto(`${this.dashboard.url}#/${view}`);

  /** Pass the `address` of an earlier dashboard to replace it. */
  async startDashboard(options, address: string | number = 0) {
    this.dashboard = closeAfterTest(await serveDashboard(address, { token: TOKEN, ...options }));
  }

  async openView(options, view = "") {
    await this.startDashboard(options);
    await this.page.goto(this.dashboard.signInUrl);
    await this.getButton("Sign out").waitFor();
    await this.goToView(view);
  }
}

export function describeInChromium(title: string, defineTests: (ui: DashboardPage) => void) {
  describeWithProgram({ name: "Chromium", installed: existsSync(executablePath) }, title, () => {
    const ui = new DashboardPage();
    let browser: Browser;
    let pageErrors: string[];
    before(async () => {
      browser = await chromium.launch({ executablePath });
    });
    after(() => browser?.close());
    beforeEach(async () => {
      const context = await browser.newContext({ timezoneId: "UTC", locale: "en-GB" });
      context.setDefaultTimeout(45_000);
      ui.page = await context.newPage();
      ui.confirmations = [];
      pageErrors = [];
      ui.page.on("dialog", (dialog) => ui.confirmations.push(dialog.message()) && dialog.accept());
      ui.page.on("pageerror", (error) => pageErrors.push(error.message));
      ui.page.on(
        "console",
        (message) => message.text().includes("Content Security Policy") && pageErrors.push(message.text()),
      );
      ui.page.on("request", (request) => {
        const isExternal =
          request.frame().url() !== "about:blank" &&
          !request.isNavigationRequest() &&
          new URL(request.url()).origin !== new URL(request.frame().url()).origin;
        if (isExternal) pageErrors.push(request.url());
      });
    });
    afterEach(async () => {
      await ui.page.context().close();
      await runCleanups();
      expect(pageErrors).to.deep.equal([]);
    });
    defineTests(ui);
  });
}
