import { expect } from "chai";
import * as fc from "fast-check";
import { createRamStoreFactory, createTestContext, SECOND, START_TIME } from "../support/test-context.ts";

const NAMES = ["a", "b", "c", "d"];
const name = fc.constantFrom(...NAMES);
const seconds = (max) => fc.integer({ min: 1, max }).map((n) => n * SECOND);
const call = (method, ...inputs) => fc.tuple(fc.constant(method), ...inputs);
const pick = fc.constantFrom;

const policy = fc.record({
  overlap: pick("allow", "wait", "skip", "replace"),
  retry: pick(0, 1),
  data: fc.record({ takes: pick(0, 0, 2500, 7500), fails: pick(0, 0, 1) }),
});
const schedule = fc.oneof(
  fc.record({ every: pick("10s", "25s"), repeat: pick(undefined, 2), misfire: pick(undefined, "smart") }),
  fc.record({ cron: pick("0/20 * * * * ?", "5 * * * * ?"), misfire: pick(undefined, "do-nothing") }),
  fc.record({ at: seconds(300).map((offset) => START_TIME + offset) }),
);
const target = fc.oneof(
  fc.constant({ job: "j" }),
  policy.map((options) => ({ handler: "log", ...options })),
);
const trigger = fc.tuple(name, schedule, target).map(([name, when, what]) => ({ name, ...when, ...what }));

const anyOperation = fc.oneof(
  { weight: 5, arbitrary: call("schedule", trigger) },
  { weight: 6, arbitrary: call("advance", seconds(30)) },
  { weight: 2, arbitrary: call("restart", seconds(200)) },
  call(
    "addJob",
    policy.map((options) => ({ name: "j", handler: "log", ...options })),
  ),
  call("apply", fc.record({ triggers: fc.uniqueArray(trigger, { selector: ({ name }) => name, maxLength: 3 }) })),
  { weight: 4, arbitrary: fc.tuple(pick("unschedule", "restore", "pause", "resume", "interrupt", "forget"), name) },
  fc.tuple(pick("pauseJob", "resumeJob", "resumeJob"), pick("j")),
  fc.tuple(pick("pauseAll", "resumeAll", "resumeAll")),
);

async function runOperations(createFactory, operations) {
  const context = await createTestContext(createFactory);
  await context.scheduler.addJob({ name: "j", handler: "log" });
  const results = [];
  for (const [method, input] of operations) {
    const actor = method in context ? context : context.scheduler;
    const result = await actor[method](input).catch((error) => error.code ?? Promise.reject(error));
    if (method !== "restart" && method !== "apply") results.push(result);
    await context.advance();
  }
  const triggers = await Promise.all(NAMES.map((each) => context.scheduler.getTrigger(each)));
  await context.scheduler.close({ grace: 0 });
  const fires = context.fires.map(({ id, attempt, ranAt }) => `${ranAt - START_TIME} ${id} ${attempt}`).sort();
  return { results, triggers, fires };
}

/** Endless intervals that run at once, written independently of the engine. */
function computeExpectedFires(operations) {
  const triggers = new Map();
  const fires = [];
  let now = 0;
  const catchUp = (onTime) => {
    for (const [name, trigger] of triggers) {
      if (trigger.paused) continue;
      const misfired = !onTime && now - trigger.next > 60 * SECOND;
      if (misfired) fires.push(`${name} ${now - ((now - trigger.next) % trigger.every)}`);
      for (; trigger.next <= now; trigger.next += trigger.every) if (!misfired) fires.push(`${name} ${trigger.next}`);
    }
  };
  for (const [method, input] of operations) {
    if (method === "advance" || method === "restart") now += input;
    else if (method === "unschedule") triggers.delete(input);
    else if (method !== "schedule") Object.assign(triggers.get(input) ?? {}, { paused: method === "pause" });
    else if (!triggers.has(input.name)) triggers.set(input.name, { every: input.every, next: now });
    catchUp(method === "advance");
  }
  return fires.sort();
}

const simpleOperation = fc.oneof(
  call(
    "schedule",
    name.map((name) => ({ name, handler: "log", every: (NAMES.indexOf(name) + 2) * 9 * SECOND })),
  ),
  call("advance", seconds(90)),
  call("restart", seconds(150)),
  fc.tuple(pick("unschedule", "pause", "resume"), name),
);

export function describeModel(createFactory) {
  const options = {
    seed: 20270104,
    numRuns: Number(process.env.MODEL_RUNS ?? 6),
    endOnFailure: !process.env.MODEL_RUNS,
  };
  const sequences = (operation) => fc.array(operation, { minLength: 30, maxLength: 40 });

  describe("under random operations and restarts", () => {
    it("fires what a plain model of intervals predicts", async () => {
      const property = fc.asyncProperty(sequences(simpleOperation), async (operations) => {
        const { fires } = await runOperations(createFactory, operations);
        const occurrences = fires
          .map((fire) => /(\w)@(.*Z)/.exec(fire))
          .map(([, name, at]) => `${name} ${Date.parse(at) - START_TIME}`);
        expect(occurrences.sort()).to.deep.equal(computeExpectedFires(operations));
      });
      await fc.assert(property, options);
    });

    it("returns the same results and fires as the RAM store", async () => {
      const property = fc.asyncProperty(sequences(anyOperation), async (operations) => {
        expect(await runOperations(createFactory, operations)).to.deep.equal(
          await runOperations(createRamStoreFactory, operations),
        );
      });
      await fc.assert(property, options);
    });
  });
}
