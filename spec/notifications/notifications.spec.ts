// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { expect } from "chai";
import { silentLogger } from "../../lib/common/logger.ts";
import { deliverNotification } from "../../lib/notifications/delivery.ts";
import { createTestNotification } from "../../lib/notifications/notification.ts";
import { useEnvironment } from "../handlers/fake-fire.ts";
import { startHttpReceiver, startSmtpServer } from "../support/receivers.ts";
import {
  captureRejection,
  closeTestContexts,
  createRamStoreFactory,
  createTestContext,
  DAY,
  HOUR,
  MINUTE,
  SECOND,
} from "../support/test-context.ts";
import { waitUntil } from "../support/wait-until.ts";

describe("notifications", () => {
  useEnvironment({ SPEC_TOKEN: "tok-1234-abcd" });
  let receiver;
  let logLines = [];
  const addLogLine = (fields, message) => logLines.push(`${message} ${JSON.stringify(fields)}`);
  const logger = { ...silentLogger, warn: addLogLine, error: addLogLine };
  const handlers = {
    fail(fire) {
      fire.note({ output: fire.data.output ?? "" });
      throw new Error(fire.data.error ?? "failure");
    },
  };
  const open = (notify = [{ webhook: receiver.url }], createFactory = undefined) =>
    createTestContext(createFactory, { notify, handlers, logger });
  async function runFailure({ scheduler, advance }, data = {}, name = "backup") {
    await scheduler.addJob({ name, handler: "fail" });
    await scheduler.enqueue(name, data);
    await advance();
  }
  beforeEach(async () => {
    logLines = [];
    receiver = await startHttpReceiver();
  });
  afterEach(closeTestContexts);
  afterEach(() => receiver[Symbol.asyncDispose]());

  it("mask secrets, even one that the output's limit cuts, and escape Slack's markup", async () => {
    const output = `${"a".repeat(9000)}tok-1234-abcd${"z".repeat(3995)}`;
    await runFailure(await open(), { error: "<!channel> rejected\ntok-1234-abcd", output });
    const [body] = receiver.bodies;
    expect(body.error).to.equal("<!channel> rejected\n${SPEC_TOKEN}");
    expect(body.text).to.contain("&lt;!channel&gt; rejected ${SPEC_TOKEN}");
    expect(body.output).to.equal(`\${SPEC_TOKEN}${"z".repeat(3995)}`);
  });

  it("go to the rules that select their event and job", async () => {
    const context = await open([
      { webhook: `${receiver.url}/all` },
      { webhook: `${receiver.url}/recovered`, on: "recovered" },
      { webhook: `${receiver.url}/b`, jobs: ["b"] },
    ]);
    for (const name of ["a", "b"]) await runFailure(context, {}, name);
    expect(receiver.paths.sort()).to.deep.equal(["/all", "/all", "/b"]);
  });

  it("stay few for a job that alternates between failure and success", async () => {
    const { scheduler, advance } = await open();
    await scheduler.addJob({ name: "sync", handler: "log" });
    for (let minute = 0; minute < 100; minute++) {
      await scheduler.enqueue("sync", { fails: 1 - (minute % 2) });
      await advance(MINUTE);
    }
    const cycle = ["sync failed", "sync recovered"];
    expect(receiver.getEvents()).to.deep.equal([...cycle, ...cycle, ...cycle, "sync failed", "sync failed"]);
    await advance(HOUR);
    expect(receiver.bodies.at(-1)).to.include({ event: "recovered", count: 47 });
  });

  it("treat a handler's one-shots as one job, and forget them after 30 days", async () => {
    const { scheduler, advance, clock } = await open();
    const at = clock.now() + SECOND;
    await scheduler.schedule(Array.from({ length: 200 }, (_, index) => ({ name: `r${index}`, handler: "fail", at })));
    await advance(31 * DAY);
    expect(receiver.bodies.map(({ job, count }) => `${job} ${count}`)).to.deep.equal(["fail 1", "fail 200"]);
    expect(await scheduler.store.count("monitors")).to.equal(0);
  });

  it("repeat overdue once for each period, and state the last failure", async () => {
    const { scheduler, advance } = await open([{ webhook: receiver.url, on: ["overdue"] }]);
    await scheduler.addJob({ name: "backup", handler: "fail", expectSuccessWithin: "26h" });
    await scheduler.enqueue("backup", { error: "no space", output: "disk full" });
    await advance(3 * DAY);
    expect(receiver.bodies.map(({ isReminder }) => isReminder)).to.deep.equal([false, true]);
    expect(receiver.bodies[0].error).to.contain("no space");
    expect(receiver.bodies[0].output).to.equal("disk full");
  });

  it("are sent by one of two nodes", async () => {
    const context = await open(undefined, () => createRamStoreFactory({ shared: true }));
    await (await context.open()).start();
    await context.scheduler.addJob({ name: "idle", handler: "log", expectSuccessWithin: "5s" });
    await runFailure(context);
    await context.advance(MINUTE);
    expect(receiver.getEvents()).to.deep.equal(["backup failed", "idle overdue"]);
  });

  it("wait for a receiver that is down without delaying another, log that once, and reach a corrected URL", async () => {
    await using broken = await startHttpReceiver();
    Object.assign(broken, { status: 429, headers: { "retry-after": "120" } });
    const context = await open([{ webhook: `${broken.url}/secret-path` }, { webhook: `${receiver.url}/second` }]);
    for (const name of ["a", "b"]) await runFailure(context, {}, name);
    await context.advance(5 * MINUTE);
    expect([broken.requestCount, receiver.requestCount]).to.deep.equal([3, 2]);
    expect(logLines.filter((line) => line.includes("webhook 1") && line.includes("429"))).to.have.length(1);
    expect(JSON.stringify([logLines, await context.scheduler.store.list("outbox")])).not.to.contain("secret-path");
    context.scheduler.configureNotifications({ notify: [{ webhook: `${receiver.url}/first` }] });
    await context.advance(2 * MINUTE);
    expect(receiver.paths).to.deep.equal(["/second", "/second", "/first", "/first"]);
  });

  it("give up on one that the receiver rejects, and log it", async () => {
    const context = await open();
    receiver.status = 413;
    await runFailure(context, {}, "a");
    receiver.status = 200;
    await runFailure(context, {}, "b");
    expect(receiver.getEvents()).to.deep.equal(["b failed"]);
    expect(logLines.filter((line) => line.includes("413") && line.includes("job/a"))).to.have.length(1);
  });

  it("are sent for a run that ends while the scheduler closes", async () => {
    const { scheduler } = await open();
    const started = Promise.withResolvers();
    scheduler.addHandler("slow", async () => {
      started.resolve();
      await new Promise((resolve) => scheduler.on("closing", resolve));
      throw new Error("failure");
    });
    await scheduler.addJob({ name: "backup", handler: "slow", ping: `${receiver.url}/ping` });
    await scheduler.enqueue("backup");
    await started.promise;
    await scheduler.close();
    expect(receiver.paths).to.have.members(["/ping/start", "/ping/fail", "/"]);
  });

  it("do not hold up a close for a receiver that hangs, and are sent at the next start", async () => {
    const context = await open();
    receiver.beforeResponse = () => new Promise(() => {});
    await context.scheduler.addJob({ name: "backup", handler: "fail" });
    await context.scheduler.enqueue("backup");
    await waitUntil("the request", () => receiver.requestCount);
    receiver.beforeResponse = () => {};
    const startMs = performance.now();
    await context.restart();
    expect(performance.now() - startMs).to.be.below(8000);
    expect(receiver.getEvents()).to.deep.equal(["backup failed"]);
  });

  it("never fail a job because of its ping, and drop a ping that is stale", async () => {
    const { scheduler, advance } = await open([]);
    receiver.status = 500;
    await scheduler.addJob([
      { name: "down", handler: "log", ping: receiver.url },
      { name: "unset", handler: "log", ping: "${SPEC_UNSET}" },
    ]);
    const ids = await scheduler.enqueueMany([{ job: "down" }, { job: "unset" }]);
    await advance(7 * MINUTE);
    for (const id of ids) expect((await scheduler.getFire(id)).state).to.equal("succeeded");
    expect(await scheduler.store.count("outbox")).to.equal(0);
    expect(logLines.join()).to.contain("SPEC_UNSET").and.contain("500");
  });

  describe("by mail", () => {
    const sendTestMail = (mail) => deliverNotification({ name: "mail 1", mail }, createTestNotification);

    it("log in over STARTTLS, and carry the job, the cause and the output", async () => {
      await using server = await startSmtpServer({ password: "p@ss/word" });
      const smtp = server.url.replace("//", "//ops:p%40ss%2Fword@");
      const mail = { to: ["a@example.com", "Büro <b@example.com>"], from: "citrine@example.com", smtp };
      await runFailure(await open([{ mail }]), { error: "no\r\nBcc: space", output: ".\nЖук tok-1234-abcd" }, "бэкап");
      const { recipients, secure, from, subject, text, headers } = await waitUntil("the mail", () => server.mails[0]);
      expect([recipients, secure, from.text]).to.deep.equal([
        ["a@example.com", "b@example.com"],
        true,
        "citrine@example.com",
      ]);
      expect(subject).to.contain("бэкап").and.contain("failed");
      expect(text).to.contain("no\nBcc: space").and.contain(".\nЖук ${SPEC_TOKEN}");
      expect(headers.get("auto-submitted")).to.equal("auto-generated");
    });

    it("support implicit TLS, and verify the certificate on request", async () => {
      await using server = await startSmtpServer({ secure: true });
      const smtp = server.url.replace("smtp", "smtps");
      await sendTestMail({ to: "a@example.com", smtp });
      const error = await captureRejection(
        sendTestMail({ to: "a@example.com", smtp: `${smtp}?tls.rejectUnauthorized=true` }),
      );
      expect(error.message).to.contain("certificate");
      expect(server.mails).to.have.length(1);
    });

    it("report a wrong password without revealing it, and a recipient that is rejected", async () => {
      await using server = await startSmtpServer({ password: "right-password" });
      const withPassword = (password) => server.url.replace("//", `//ops:${password}@`);
      const loginError = await captureRejection(
        sendTestMail({ to: "a@example.com", smtp: withPassword("wrong-password") }),
      );
      expect(loginError.message).to.contain("535").and.not.contain("wrong-password");
      const to = ["a@example.com", "unknown@example.com"];
      const error = await captureRejection(sendTestMail({ to, smtp: withPassword("right-password") }));
      expect(error.message).to.contain("unknown@example.com");
      expect(error.name).to.equal("NonRetryableError");
    });
  });

  for (const [options, path] of [
    [{ notify: { webhook: "https://example.com" } }, ["notify"]],
    [{ notify: [{}] }, ["notify", 0]],
    [{ notify: [{ webhook: "example.com/secret-path" }] }, ["notify", 0, "webhook"]],
    [{ notify: [{ webhook: "${URL}", on: ["failure"] }] }, ["notify", 0, "on"]],
    [{ notify: [{ webhook: "${URL}", on: [] }] }, ["notify", 0, "on"]],
    [{ notify: [{ mail: { to: "ops", smtp: "${URL}" } }] }, ["notify", 0, "mail", "to"]],
    [{ notify: [{ mail: { to: "ops@example.com" } }] }, ["notify", 0, "mail", "smtp"]],
    [{ reminderInterval: 60 }, ["reminderInterval"]],
  ]) {
    it(`reject ${JSON.stringify(options)}`, async () => {
      const error = await captureRejection(createTestContext(undefined, options));
      expect([error.code, error.path]).to.deep.equal(["INVALID_INPUT", path]);
      expect(error.message).not.to.contain("secret-path");
    });
  }

  for (const fields of [
    { expectSuccessWithin: 0 },
    { expectSuccessWithin: "1h", durable: false },
    { ping: "example.com/abc" },
    { ping: "https://ops:hunter22@example.com/abc" },
  ]) {
    it(`reject a job with ${JSON.stringify(fields)}`, async () => {
      const error = await captureRejection((await open()).scheduler.addJob({ name: "a", handler: "log", ...fields }));
      expect([error.code, error.path.at(-1)]).to.deep.equal(["INVALID_INPUT", Object.keys(fields)[0]]);
      expect(error.message).not.to.contain("hunter22");
    });
  }
});
