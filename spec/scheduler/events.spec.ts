import { expect } from "chai";
import { closeTestContexts, createTestContext, SECOND, START_TIME } from "../support/test-context.ts";

const log = { handler: "log" };

describe("events", () => {
  afterEach(closeTestContexts);

  it("follow a trigger's lifecycle in order", async () => {
    const { scheduler, advance } = await createTestContext();
    const received = [];
    const events =
      "jobAdded scheduled paused resumed groupsPaused groupsResumed finished fired completed jobRemoved closing closed";
    for (const event of events.split(" ")) scheduler.on(event, () => received.push(event));
    await scheduler.addJob({ name: "j", ...log });
    for (let twice = 0; twice < 2; twice++) await scheduler.schedule({ name: "t", job: "j", at: START_TIME + SECOND });
    for (const step of ["pause", "resume", "pauseAll", "resumeAll"]) await scheduler[step]("t");
    await advance("1s");
    await scheduler.removeJob("j");
    await scheduler.close();
    expect(received.join(" ")).to.equal(events);
  });

  it("reach only the listeners that match, until they are removed", async () => {
    const { scheduler, advance } = await createTestContext();
    const received = [];
    const listen = (tag, matcher) =>
      scheduler.on("fired", ({ fire }) => received.push(`${tag} ${fire.trigger.name}`), matcher);
    const stops = [
      listen("group", { group: { startsWith: "bill" } }),
      listen("trigger", { trigger: "b" }),
      listen("job", { job: "j" }),
    ];
    await scheduler.addJob({ name: "j", ...log });
    await scheduler.schedule([
      { name: "a", group: "billing", ...log, every: "1s" },
      { name: "b", ...log, every: "1s" },
      { name: "c", job: "j", every: "1s" },
    ]);
    await advance();
    for (const stop of stops) stop();
    await advance("1s");
    expect(received).to.have.members(["group a", "trigger b", "job c"]);
  });

  it("contain a run's result, its error and whether it will be retried", async () => {
    const flaky = ({ attempt }) => (attempt === 1 ? Promise.reject(new RangeError("not yet")) : 42);
    const { scheduler, advance } = await createTestContext(undefined, { handlers: { flaky } });
    const received = [];
    scheduler.on("completed", ({ outcome, error, result, willRetry }) =>
      received.push([outcome, error?.name, result, willRetry]),
    );
    await scheduler.schedule({ handler: "flaky", at: START_TIME, retry: 1 });
    await advance("1s");
    expect(received).to.deep.equal([
      ["failed", "RangeError", undefined, true],
      ["succeeded", undefined, 42, false],
    ]);
  });

  it("name the trigger, the occurrence and the reason of a skip", async () => {
    const { scheduler, advance, getRunTimes } = await createTestContext();
    const skipped = [];
    scheduler.on("skipped", (entry) => skipped.push(entry));
    scheduler.veto(async (fire) => fire.scheduledAt.getTime() === START_TIME + SECOND && "Deploying.");
    await scheduler.schedule({ name: "t", ...log, every: "1s" });
    await advance("2s");
    expect([getRunTimes(), skipped.length]).to.deep.equal([[0, 2], 1]);
    expect(skipped[0]).to.deep.include({
      trigger: { group: "DEFAULT", name: "t" },
      scheduledAt: new Date(START_TIME + SECOND),
      reason: "vetoed",
    });
    expect((await scheduler.explain("t")).text).to.include("because it was vetoed. Deploying.");
  });

  it("report a listener or a veto that throws, and continue", async () => {
    const { scheduler, advance, errors, getOutcomes } = await createTestContext();
    const throwing = (message) => () => {
      throw new Error(message);
    };
    scheduler.veto(throwing("veto"));
    scheduler.on("fired", throwing("fired"));
    scheduler.on("completed", async () => throwing("completed")());
    scheduler.on("error", throwing("error"));
    await scheduler.schedule({ ...log, at: START_TIME });
    await advance();
    expect(await getOutcomes()).to.deep.equal(["succeeded"]);
    expect(errors.splice(0).map((error) => error.message)).to.deep.equal(["veto", "fired", "completed"]);
  });
});
