// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout } from "node:timers/promises";
import { expect } from "chai";
import { stopCommands } from "../support/command.ts";
import { startHttpReceiver, startSmtpServer } from "../support/receivers.ts";
import { findFreePort } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";
import { createProject } from "./project.ts";

describe("notifications in the command", () => {
  afterEach(stopCommands);

  it("notify --test tries every destination, and exits with 1 if one fails", async () => {
    await using receiver = await startHttpReceiver();
    await using smtp = await startSmtpServer();
    const project = createProject(`
envFile: .env
notify:
  - { on: overdue, webhook: "\${file:webhook-url}", mail: { to: ops@example.com, smtp: "\${SMTP_URL}" } }
  - webhook: ${receiver.url}/secret-path
jobs: {}`);
    project.writeFile(".env", `SMTP_URL=${smtp.url}\n`);
    project.writeFile("webhook-url", `${receiver.url}/first\n`);
    expect((await project.runOk("notify", "--test")).stdout)
      .to.contain("ops@example.com")
      .and.not.contain("secret-path");
    expect([receiver.getEvents(), smtp.mails.length]).to.deep.equal([["test test", "test test"], 1]);

    project.writeFile(".env", "OTHER=1\n");
    const { code, lines } = await project.runCommand("notify", "--test", "--json");
    expect([code, lines.map(({ ok }) => ok)]).to.deep.equal([1, [true, false, true]]);
    expect(lines[1].error).to.contain("SMTP_URL");
  });

  it("names the line of an invalid rule, and rejects --test without rules", async () => {
    const project = createProject();
    for (const [config, expected] of [
      ["jobs: {}", "citrine.yaml"],
      ["jobs: {}\nnotify:\n  - webhook: example.com", "citrine.yaml:3"],
      ["jobs: { backup: { command: a } }\nnotify:\n  - webhook: ${A}\n    jobs: backpu", "citrine.yaml:4"],
    ]) {
      project.writeFile("citrine.yaml", config);
      const { code, stderr } = await project.runCommand("notify", "--test");
      expect(code).to.equal(2);
      expect(stderr).to.contain(expected);
    }
  });

  it("an imported crontab mails a failure after kill -9 and an outage of the mail server", async () => {
    const port = await findFreePort();
    const project = createProject(undefined, { SMTP_URL: `smtp://ops:mail-password@127.0.0.1:${port}` });
    project.writeFile(
      "crontab",
      "MAILTO=ops@example.com\nDB_PASSWORD=hunter22\n@reboot echo using $DB_PASSWORD; exit 3\n",
    );
    project.writeFile("citrine.yaml", (await project.runOk("import", "crontab")).stdout);
    const first = await project.startService();
    await first.logged(/mail 1/);
    await first.stop("SIGKILL");
    for (const name of readdirSync(project.resolvePath("state"), { recursive: true, withFileTypes: true })) {
      const content = name.isFile() ? readFileSync(`${name.parentPath}/${name.name}`, "utf8") : "";
      expect(content).not.to.match(/mail-password|hunter22/);
    }

    await using smtp = await startSmtpServer({ port, password: "mail-password" });
    const second = await project.startService();
    await waitUntil("the mail", () => smtp.mails.length);
    expect(await second.stop()).to.equal(0);
    expect(smtp.mails).to.have.length(1);
    expect(smtp.mails[0].text).to.contain("code 3").and.contain("using ${DB_PASSWORD}");
  });

  it("reports a hung job after a reload adds the rule, and a run missed during downtime", async () => {
    await using receiver = await startHttpReceiver();
    const jobs = `
misfireThreshold: 1s
grace: 0
jobs:
  hung: { command: echo waiting for the lock; sleep 60, runAtStart: true, expectSuccessWithin: 3s }
  report: { command: "true", triggers: [{ every: 1s, misfire: do-nothing }] }`;
    const project = createProject(jobs);
    const service = await project.startService();
    project.writeFile("citrine.yaml", `notify: [{ webhook: "${receiver.url}" }]${jobs}\n`);
    await project.runOk("reload");
    const overdue = await waitUntil("overdue", () => receiver.bodies.find(({ event }) => event === "overdue"));
    expect(overdue).to.include({ job: "hung", output: "waiting for the lock" });
    expect(overdue.fireId).to.be.a("string");
    await service.stop();
    await setTimeout(2500);
    await project.startService();
    await waitUntil("the miss", () => receiver.getEvents().includes("report missed"));
  });
});
