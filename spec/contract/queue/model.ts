// Runs random queue operations, and checks the fires against a plain model of their states and of the limits.
import { expect } from "chai";
import * as fc from "fast-check";
import { createTestContext } from "../../support/test-context.ts";

const JOBS = {
  plain: {},
  serial: { overlap: "wait" },
  tenants: { concurrency: { max: 2, by: "tenant", name: "shared" } },
  both: { concurrency: { max: 2, by: "tenant", name: "shared" }, rateLimit: { max: 3, per: 2000 } },
  metered: { concurrency: 2, rateLimit: { max: 2, per: 3000, by: "tenant" } },
};
const job = fc.constantFrom(...Object.keys(JOBS));
const fireInput = fc.record({
  job,
  data: fc.record({
    tenant: fc.constantFrom("x", "y"),
    takes: fc.constantFrom(0, 700, 2500),
    fails: fc.constantFrom(0, 0, 1, 2, 3),
  }),
  priority: fc.constantFrom(1, 5, 5, 9),
  delay: fc.constantFrom(0, 0, 1500),
});
const operation = fc.oneof(
  { weight: 5, arbitrary: fc.tuple(fc.constant("enqueue"), fc.array(fireInput, { minLength: 1, maxLength: 6 })) },
  { weight: 5, arbitrary: fc.tuple(fc.constant("advance"), fc.integer({ min: 1, max: 3000 })) },
  { weight: 4, arbitrary: fc.tuple(fc.constantFrom("cancelFires", "retryFires", "deleteFires"), fc.nat()) },
  fc.tuple(fc.constantFrom("pauseJob", "resumeJob"), job),
  fc.tuple(fc.constant("restart"), fc.integer({ min: 0, max: 3000 })),
);

/** The states to which each command applies, and the state that it leaves. */
const COMMANDS = {
  cancelFires: [["pending", "running"], "cancelled"],
  retryFires: [["failed", "cancelled"], "pending"],
  deleteFires: [["pending", "succeeded", "failed", "cancelled"], undefined],
};

function getLimitKeys(name, { tenant }) {
  const { overlap, concurrency, rateLimit } = JOBS[name];
  const running = overlap ? [name, 1] : concurrency?.by ? [`shared ${tenant}`, 2] : [name, concurrency ?? Infinity];
  return { running, rate: rateLimit && { ...rateLimit, key: `${name} ${rateLimit.by ? tenant : ""}` } };
}

async function checkOperations(createFactory, operations) {
  const [states, runningCounts, starts, paused, violations] = [new Map(), new Map(), new Map(), new Set(), []];
  const failuresSinceRetry = new Map();
  const work = async (fire) => {
    const { id, data, job } = fire;
    const now = context.clock.now();
    const {
      running: [key, max],
      rate,
    } = getLimitKeys(job.name, data);
    runningCounts.set(key, (runningCounts.get(key) ?? 0) + 1);
    if (runningCounts.get(key) > max) violations.push(`concurrency of ${key}`);
    const recent = rate ? [...(starts.get(rate.key) ?? []).filter((time) => time > now - rate.per), now] : [];
    if (rate && starts.set(rate.key, recent) && recent.length > rate.max) violations.push(`rate of ${rate.key}`);
    if (states.get(id) !== "pending" || paused.has(job.name) || now < fire.scheduledAt)
      violations.push(`start of ${states.get(id)} ${id}`);
    states.set(id, "running");
    try {
      if (data.takes) await fire.sleep(data.takes);
    } catch (error) {
      states.set(id, error.code === "SHUTDOWN" ? "pending" : "cancelled");
      throw error;
    } finally {
      runningCounts.set(key, runningCounts.get(key) - 1);
    }
    const hasFailed = fire.attempt <= data.fails;
    failuresSinceRetry.set(id, (failuresSinceRetry.get(id) ?? 0) + Number(hasFailed));
    states.set(id, !hasFailed ? "succeeded" : failuresSinceRetry.get(id) === 2 ? "failed" : "pending");
    if (hasFailed) throw new Error("test error");
  };
  const context = await createTestContext(createFactory, { handlers: { work }, concurrency: 5 });
  await context.scheduler.addJob(
    Object.entries(JOBS).map(([name, limits]) => ({ name, handler: "work", retry: 1, ...limits })),
  );

  /** Runs a command in standby, so that the model is updated before anything starts. */
  const runCommand = async (command) => {
    await context.scheduler.standby();
    await command(context.scheduler);
    await context.scheduler.start();
  };
  for (const [name, input] of operations) {
    const id = name in COMMANDS ? [...states.keys()][input % states.size] : undefined;
    if (name === "advance" || name === "restart") await context[name](input);
    else if (name === "enqueue")
      await runCommand(async (scheduler) =>
        (await scheduler.enqueueMany(input)).map((each) => states.set(each, "pending")),
      );
    else if (name === "pauseJob" || name === "resumeJob") {
      paused[name === "pauseJob" ? "add" : "delete"](input);
      await context.scheduler[name](input);
    } else if (id !== undefined) {
      const [sourceStates, targetState] = COMMANDS[name];
      const applies = sourceStates.includes(states.get(id));
      if (applies) states.set(id, targetState);
      if (applies && name === "retryFires") failuresSinceRetry.delete(id);
      expect(await context.scheduler[name]([id]), name).to.equal(Number(applies));
    }
    await context.advance();
  }
  for (const name of paused) if (paused.delete(name)) await context.scheduler.resumeJob(name);
  await context.advance("10m");
  expect(violations).to.deep.equal([]);
  const stored = await Promise.all(states.keys().map((id) => context.scheduler.getFire(id)));
  expect(stored.map((fire) => fire?.state)).to.deep.equal([...states.values()]);
  expect(await context.scheduler.stats()).to.include({ pending: 0, running: 0 });
  await context.scheduler.close();
}

export function describeQueueModel(createFactory) {
  describe("under random queue operations and restarts", () => {
    it("breaks no limit, and ends every fire in the state that a plain model predicts", async () => {
      const property = fc.asyncProperty(fc.array(operation, { minLength: 25, maxLength: 35 }), (operations) =>
        checkOperations(createFactory, operations),
      );
      await fc.assert(property, {
        seed: 20270109,
        numRuns: Number(process.env.MODEL_RUNS ?? 4),
        endOnFailure: !process.env.MODEL_RUNS,
      });
    });
  });
}
