import { expect } from "chai";
import * as z from "zod";
import { defineJob } from "../../lib/index.ts";
import { captureRejection, closeTestContexts, createTestContext } from "../support/test-context.ts";

const schema = z.object({ to: z.email(), copies: z.number().default(1) });
const mail = defineJob({ name: "mail", schema, retry: 3, run: ({ data }) => `${data.to} x${data.copies}` });
const openWith = (options) => createTestContext(undefined, options);

describe("defineJob", () => {
  afterEach(closeTestContexts);

  it("runs with the schema's output, through enqueue, fireJob and a trigger", async () => {
    const { scheduler, advance } = await openWith({ jobs: [mail] });
    const data = { to: "a@example.com" };
    await scheduler.enqueue(mail, data);
    await scheduler.fireJob(mail, { data });
    await scheduler.schedule({ name: "hourly", job: mail, cron: "30 * * * *", data });
    await advance("30m");
    const { items } = await scheduler.listFires({ state: "succeeded" });
    expect(items.map(({ result }) => result)).to.deep.equal(Array(3).fill("a@example.com x1"));
  });

  it("rejects invalid data at each call, also by name and with an asynchronous schema", async () => {
    const checked = defineJob({ name: "checked", schema: schema.refine(async ({ copies }) => copies < 5), run() {} });
    const { scheduler } = await openWith({ jobs: [mail, checked] });
    const data = { to: "nobody" };
    const errors = await Promise.all(
      [
        scheduler.enqueue(mail, data),
        scheduler.enqueue("mail", data),
        scheduler.enqueueMany([
          { job: mail, data: { to: "a@example.com" } },
          { job: mail, data },
        ]),
        scheduler.fireJob(mail, { data }),
        scheduler.schedule({ name: "t", job: mail, every: "1h", data }),
        scheduler.transaction((transaction) => transaction.enqueue(mail, data)),
        scheduler.enqueue(checked, { to: "a@example.com", copies: 9 }),
      ].map(captureRejection),
    );
    expect(errors.map(({ code }) => code)).to.deep.equal(Array(7).fill("INVALID_DATA"));
    expect(errors.map(({ path }) => path.join("."))).to.deep.equal([
      "data.to",
      "data.to",
      "fires.1.data.to",
      "data.to",
      "data.to",
      "data.to",
      "data",
    ]);
    expect((await scheduler.listFires()).items).to.deep.equal([]);
  });

  it("rejects a job that is not stored yet with NOT_FOUND, and names the jobs option", async () => {
    const { scheduler } = await openWith({});
    const error = await captureRejection(scheduler.enqueue(mail, { to: "a@example.com" }));
    expect(error.code).to.equal("NOT_FOUND");
    expect(error.message).to.include('"mail"').and.include("jobs option");
  });

  it("fails stored data that a new schema rejects, without retries", async () => {
    const context = await openWith({ jobs: [mail] });
    const id = await context.scheduler.enqueue(mail, { to: "a@example.com" }, { delay: "1m" });
    const stricter = defineJob({ name: "mail", schema: schema.extend({ subject: z.string() }), retry: 3, run() {} });
    await context.restart(0, undefined, { jobs: [stricter] });
    await context.advance("1h");
    const { state, errors } = await context.scheduler.getFire(id);
    expect([state, errors.map(({ code }) => code)]).to.deep.equal(["failed", ["INVALID_DATA"]]);
    expect(errors[0].message).to.include("data.subject");
  });
});

describe("middleware", () => {
  afterEach(closeTestContexts);

  it("wraps every run in order, sees its error, and can replace its result", async () => {
    const calls = [];
    const createMiddleware = (name) => async (fire, next) => {
      calls.push(`${name} before ${fire.attempt}`);
      try {
        return `${name}(${await next()})`;
      } finally {
        calls.push(`${name} after`);
      }
    };
    const flaky = defineJob({
      name: "flaky",
      retry: 1,
      run({ attempt }) {
        if (attempt === 1) throw new Error("first");
        return "result";
      },
    });
    const { scheduler, advance } = await openWith({
      jobs: [flaky],
      middleware: ["outer", "inner"].map(createMiddleware),
    });
    const id = await scheduler.enqueue(flaky);
    await advance("10m");
    expect(await scheduler.waitForResult(id)).to.equal("outer(inner(result))");
    expect(calls).to.deep.equal(
      [1, 2].flatMap((attempt) => [`outer before ${attempt}`, `inner before ${attempt}`, "inner after", "outer after"]),
    );
  });

  it("finishes when a sleepStep suspends the run", async () => {
    let openCount = 0;
    const countOpenRuns = async (_fire, next) => {
      openCount++;
      try {
        return await next();
      } finally {
        openCount--;
      }
    };
    const sleeper = defineJob({ name: "sleeper", run: ({ sleepStep }) => sleepStep("wait", "1h").then(() => "awake") });
    const { scheduler, advance } = await openWith({ jobs: [sleeper], middleware: [countOpenRuns] });
    const id = await scheduler.enqueue(sleeper);
    await advance("1m");
    expect([openCount, (await scheduler.getFire(id)).state]).to.deep.equal([0, "pending"]);
    await advance("1h");
    expect(await scheduler.waitForResult(id)).to.equal("awake");
  });
});
