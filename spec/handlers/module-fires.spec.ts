// biome-ignore-all lint/suspicious/noTemplateCurlyInString: secret references use this syntax
import { inspect } from "node:util";
import { expect } from "chai";
import { workerHandler } from "../../lib/handlers/index.ts";
import { WorkerExecutor } from "../../lib/index.ts";
import { useEnvironment } from "./fake-fire.ts";
import { JOBS_MODULE, useScheduler } from "./scheduler-context.ts";

const TOKEN = "tok-9f8e7d6c5b4a";
const PASSWORD = "pg/pass word";

for (const isThreaded of [false, true]) {
  describe(`a module's fire on ${isThreaded ? "a worker" : "the main"} thread`, () => {
    useEnvironment({
      SPEC_API_TOKEN: TOKEN,
      SPEC_DATABASE_URL: `postgres://app:${encodeURIComponent(PASSWORD)}@db.invalid/shop`,
    });
    const context = useScheduler();
    // A thread copies the environment when it starts, so these specs cannot share the default executor's threads.
    const executor = new WorkerExecutor();
    after(() => executor.close());

    function enqueueExport(name: string, data = {}, policy = {}) {
      context.scheduler.addHandler("threaded", workerHandler({ module: JOBS_MODULE, export: name, executor }));
      const job = { name, handler: isThreaded ? "threaded" : "module", options: { path: JOBS_MODULE, export: name } };
      return context.enqueueJob({ ...job, ...policy }, data);
    }

    it("publishes progress, and passes the result to waitForResult", async () => {
      const id = await enqueueExport("reportProgress");
      await context.waitForFire(id, ({ state }) => state === "running");
      const { progress } = await context.waitForFire(id, (fire) => fire.progress || void context.clock.advance("1s"));
      expect(progress).to.deep.equal({ percent: 50 });
      await context.clock.advance("1h");
      expect(await context.scheduler.waitForResult(id)).to.deep.equal({ pages: 12 });
    });

    it("stores steps, sleeps durably and passes the results of dependencies", async () => {
      const { scheduler, clock, waitForFire } = context;
      await scheduler.cancelFires([await enqueueExport("runSteps", {}, { retry: 1 })]);
      scheduler.addHandler("upstream", () => 7);
      const dependsOn = [await context.enqueueJob({ name: "upstream", handler: "upstream" })];
      const id = await scheduler.enqueue("runSteps", {}, { dependsOn });
      await waitForFire(id, ({ state, errors }) => state === "pending" && errors.length === 1);
      await clock.advance("10m");
      await waitForFire(id, ({ waitingFor }) => waitingFor?.includes('"wait"'));
      await clock.advance("1h");
      const expected = { first: "first in 1", second: "second in 1", code: "E_STEP", upstream: 7 };
      expect(await scheduler.waitForResult(id)).to.deep.equal(expected);
    });

    it("keeps an error's name, code, stack and cause", async () => {
      const completed = new Promise((resolve) => context.scheduler.on("completed", resolve));
      const id = await enqueueExport("throwError");
      const { error } = await context.waitForFire(id, ({ state }) => state === "failed");
      expect(error).to.include({ name: "QuotaError", code: "E_QUOTA", message: "denied ${SPEC_API_TOKEN}" });
      expect(error.stack).to.match(/denied \$\{SPEC_API_TOKEN\}\n.*throwError.*jobs\.mjs/);
      expect((await completed).error.cause)
        .to.be.instanceOf(TypeError)
        .and.include({ message: "root cause" });
    });

    it("does not retry after a NonRetryableError", async () => {
      const id = await enqueueExport("throwError", { kind: "non-retryable" }, { retry: 3 });
      const { state, error } = await context.waitForFire(id, ({ errors }) => errors.length > 0);
      expect(state).to.equal("failed");
      expect(error).to.include({ name: "NonRetryableError", message: "rejected ${SPEC_API_TOKEN}" });
    });

    it("retries after the delay of a RetryAfterError", async () => {
      const id = await enqueueExport("throwError", { kind: "retry-after" }, { retry: 3 });
      const { dueAt } = await context.waitForFire(id, ({ errors }) => errors.length > 0);
      expect(dueAt.getTime() - context.clock.now()).to.equal(7 * 60_000);
    });

    for (const kind of ["error", "string", "result", "skip"]) {
      it(`stores and logs no inherited secret when the run ends with: ${kind}`, async () => {
        const { scheduler } = context;
        const completed = new Promise((resolve) => scheduler.on("completed", resolve));
        const id = await enqueueExport("leakSecret", { kind });
        const { error, result } = await completed;
        const history = await scheduler.history({});
        const stored = [await scheduler.getFire(id), await scheduler.getJob("leakSecret"), history];
        const text = inspect([stored, error, result, context.logEntries], { depth: null });
        for (const secret of [TOKEN, "pass word", "pass%20word", btoa(`user:${TOKEN}`).slice(8, -4)])
          expect(text).not.to.contain(secret);
        expect(history[0].detail).to.deep.equal({
          url: "postgres://app:${SPEC_DATABASE_URL}@db.invalid/shop",
          password: "${SPEC_DATABASE_URL}",
        });
      });
    }
  });
}

describe("a reused worker thread", () => {
  const context = useScheduler();
  const executor = new WorkerExecutor({ threads: 1 });
  after(() => executor.close());

  function enqueueExport(name: string, data = {}) {
    context.scheduler.addHandler(name, workerHandler({ module: JOBS_MODULE, export: name, executor }));
    return context.enqueueJob({ name, handler: name }, data);
  }

  for (const kind of ["rejection", "timer", "microtask", "exit"]) {
    it(`does not fail a job because of an earlier job's ${kind}`, async () => {
      const threadId = await context.scheduler.waitForResult(await enqueueExport("leaveFailure", { kind }));
      expect(await context.scheduler.waitForResult(await enqueueExport("outlastFailure"))).to.equal(threadId);
    });
  }

  it("fails a run with its own unhandled rejection", async () => {
    const { error } = await context.waitForFire(await enqueueExport("rejectWhileRunning"), (fire) => fire.error);
    expect(error).to.include({ message: "own rejection", code: "E_OWN" });
  });
});
