import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect } from "chai";
import { ManualClock, Scheduler } from "citrine-scheduler";
import { RamStore } from "citrine-scheduler/stores";
import { build } from "esbuild";
import { createConsumerProject, PROJECT_ROOT } from "../support/consumer-project.ts";
import { captureRejection } from "../support/test-context.ts";

describe("the NestJS module", () => {
  const project = createConsumerProject(["@nestjs", "@types"]);
  let app;
  let options;
  before(async () => {
    const outfile = join(project, "app.mjs");
    await build({ entryPoints: [fileURLToPath(new URL("app.ts", import.meta.url))], format: "esm", outfile });
    app = await import(outfile);
  });
  beforeEach(() => {
    app.events.length = 0;
    options = { store: new RamStore(), clock: new ManualClock("2030-01-01"), timeZone: "UTC" };
  });

  it("runs the manual's application, compiled by tsc", () => {
    const [, code] = /```ts\n(.*?)```/s.exec(readFileSync(join(PROJECT_ROOT, "docs/nestjs.md"), "utf8"));
    writeFileSync(join(project, "manual.mts"), code);
    const flags =
      "--strict --skipLibCheck --module nodenext --types node --experimentalDecorators --emitDecoratorMetadata";
    execFileSync(join(PROJECT_ROOT, "node_modules/.bin/tsc"), [...flags.split(" "), "manual.mts"], {
      cwd: project,
      stdio: "inherit",
    });
    const output = execFileSync(process.execPath, ["manual.mjs"], { cwd: project, encoding: "utf8" });
    expect(output).to.include(/Prints: (.*)/.exec(code)[1]);
  });

  it("fires decorated methods, and removes those that the next release lacks", async () => {
    const first = await app.startApplication(options, [app.Reports]);
    await first.get(Scheduler).addJob({ name: "of another application", handler: "other" });
    await options.clock.advance("1d");
    await first.close();
    expect(app.events).to.deep.equal(["mail to init", "sent", "full report", "short report", "disconnected"]);

    const second = await app.startApplication(options, [app.createReportsWithoutSchedules()]);
    const { items } = await second.get(Scheduler).listJobs();
    expect([items.map(({ name }) => name), await second.get(Scheduler).countTriggers()]).to.deep.equal([
      ["mail", "of another application"],
      0,
    ]);
    await second.close();
  });

  it("lets runs finish, and accepts enqueues, before other providers shut down", async () => {
    const application = await app.startApplication(options, [app.Reports]);
    const scheduler = application.get(Scheduler);
    await options.clock.advance(0);
    const send = Promise.withResolvers();
    application.get(app.Reports).pendingSend = send.promise;
    const fired = new Promise((resolve) => scheduler.on("fired", resolve));
    await scheduler.enqueue("mail", { to: "slow" });
    await fired;
    const stopped = new Promise((resolve) => scheduler.on("standby", resolve));
    const closed = application.close();
    await stopped;
    await scheduler.enqueue("mail", { to: "late" });
    send.resolve();
    await closed;
    expect([app.events.slice(2), scheduler.state]).to.deep.equal([["mail to slow", "sent", "disconnected"], "closed"]);
  });

  it("runs nothing with start: false", async () => {
    const application = await app.startApplication({ ...options, start: false }, [app.Reports]);
    await options.clock.advance("1d");
    expect([app.events, await application.get(Scheduler).countFires()]).to.deep.equal([[], 1]);
    await application.close();
  });

  for (const [provider, code] of [
    ["Duplicate", "ALREADY_EXISTS"],
    ["RequestScoped", "INVALID_INPUT"],
    ["InvalidCron", "INVALID_CRON"],
  ]) {
    it(`names the class ${provider} in its error, and stores nothing`, async () => {
      const error = await captureRejection(app.startApplication(options, [app.Reports, app[provider]]));
      expect(error.code).to.equal(code);
      expect(error.message).to.include(provider);
      await using scheduler = await Scheduler.open(options);
      expect(await scheduler.countJobs()).to.equal(0);
    });
  }
});
