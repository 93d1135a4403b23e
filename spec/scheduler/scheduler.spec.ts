import { AsyncLocalStorage } from "node:async_hooks";
import { expect } from "chai";
import { createRemoteApi } from "../../lib/client/api.ts";
import { silentLogger } from "../../lib/common/logger.ts";
import { CitrineError, Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";
import {
  captureRejection,
  closeTestContexts,
  createRamStoreFactory,
  createTestContext,
  DAY,
  HOUR,
  SECOND,
  START_TIME,
} from "../support/test-context.ts";

const log = { handler: "log" };

/** A store whose transactions a spec can fail or delay. */
class FaultInjectingStore extends RamStore {
  before;
  context;

  async open(context) {
    this.context = context;
    await super.open(context);
  }

  async transact(decide, options) {
    await this.before?.();
    return super.transact(decide, options);
  }
}

async function openWithFaultInjection(options?) {
  const store = new FaultInjectingStore();
  return Object.assign(await createTestContext(() => () => store, options), { store });
}

describe("Scheduler", () => {
  afterEach(closeTestContexts);

  describe("rejects", () => {
    const cyclic = {};
    Object.assign(cyclic, { self: cyclic });
    for (const [description, input, code, path, value = ""] of [
      [
        "a Date in its data",
        { ...log, every: "1h", data: { order: { lines: [{ at: new Date(0) }] } } },
        "INVALID_DATA",
        ["data", "order", "lines", 0, "at"],
        "Date",
      ],
      [
        "NaN in its data",
        { ...log, every: "1h", data: { total: Number.NaN } },
        "INVALID_DATA",
        ["data", "total"],
        "NaN",
      ],
      ["a bigint in its data", { ...log, every: "1h", data: [1n] }, "INVALID_DATA", ["data", 0], "bigint"],
      ["circular data", { ...log, every: "1h", data: cyclic }, "INVALID_DATA", ["data", "self", "self"]],
      ["data over 1 MiB", { ...log, every: "1h", data: "x".repeat(2 ** 20) }, "INVALID_DATA", ["data"], "1 MiB"],
      [
        "data over 1 MiB in UTF-8",
        { ...log, every: "1h", data: "語".repeat(400_000) },
        "INVALID_DATA",
        ["data"],
        "1 MiB",
      ],
      ["an unknown field", { ...log, every: "1h", timezone: "UTC" }, "INVALID_INPUT", ["timezone"], "timeZone"],
      ["a control character in its name", { ...log, every: "1h", name: "a\nb" }, "INVALID_NAME", ["name"], '"a\\nb"'],
      ["a name of 251 characters", { ...log, every: "1h", name: "🐞".repeat(251) }, "INVALID_NAME", ["name"], "250"],
      [
        "an unknown overlap",
        { ...log, every: "1h", overlap: "never" },
        "INVALID_INPUT",
        ["overlap"],
        "allow, wait, skip, replace",
      ],
      ["a date that does not exist", { ...log, cron: "0 0 0 30 2 ?" }, "INVALID_CRON", ["cron"], "30"],
      [
        "an unknown zone",
        { ...log, cron: "0 0 * * *", timeZone: "Mars/Olympus" },
        "INVALID_TIME_ZONE",
        ["timeZone"],
        "Mars/Olympus",
      ],
      ["both a job and a policy", { job: "j", every: "1h", retry: 2 }, "INVALID_INPUT", ["retry"]],
      ["neither a job nor a handler", { every: "1h" }, "INVALID_INPUT", ["job"]],
      [
        "no schedule, in an array",
        [{ ...log, every: "1h" }, { ...log }],
        "INVALID_INPUT",
        ["triggers", 1],
        "triggers[1]",
      ],
      [
        "a duplicate key, in an array",
        [1, 2].map((every) => ({ ...log, name: "duplicate", every })),
        "INVALID_INPUT",
        ["triggers", 1, "name"],
        "duplicate",
      ],
    ]) {
      it(`a trigger with ${description}`, async () => {
        const { scheduler } = await createTestContext();
        const error = await captureRejection(scheduler.schedule(input));
        expect(error).to.be.instanceOf(CitrineError).and.to.deep.include({ code, path });
        expect(error.message).to.include(value);
        expect(await scheduler.countTriggers()).to.equal(0);
      });
    }

    it("options that it cannot use", async () => {
      const store = new RamStore();
      for (const options of [
        {},
        { store, concurrency: 0 },
        { store, timezone: "UTC" },
        { store, handlers: { a: 1 } },
      ]) {
        expect(await captureRejection(Scheduler.open(options))).to.include({ code: "INVALID_INPUT" });
      }
    });

    it("work after it has closed, but closes twice", async () => {
      const { scheduler } = await createTestContext();
      await Promise.all([scheduler.close(), scheduler.close(), scheduler.closed]);
      for (const call of [scheduler.start(), scheduler.stats(), scheduler.schedule({ ...log, at: START_TIME })]) {
        expect(await captureRejection(call)).to.include({ code: "CLOSED" });
      }
    });
  });

  it("is unaffected by whatever a handler throws or does to its fire", async () => {
    const handlers = {
      throws: () => {
        throw Object.create(null);
      },
      rejects: () => Promise.reject(undefined),
      mutates: (fire) => fire.data.list.push(fire.scheduledAt.setTime(0)),
    };
    const { scheduler, advance, getOutcomes } = await createTestContext(createRamStoreFactory, { handlers });
    await scheduler.schedule(
      Object.keys(handlers).map((name) => ({ name, handler: name, every: "1s", data: { list: [] } })),
    );
    await advance("1s");
    expect([await getOutcomes("throws"), await getOutcomes("rejects")].flat()).to.deep.equal(Array(4).fill("failed"));
    expect(await scheduler.getTrigger("mutates")).to.deep.include({
      data: { list: [] },
      previousFireTime: new Date(START_TIME + SECOND),
    });
  });

  it("ends a run whose handler ignores the abort", async () => {
    const { scheduler, advance } = await createTestContext(createRamStoreFactory, {
      handlers: { ignoresAbort: () => new Promise(() => {}) },
    });
    await scheduler.schedule({ name: "t", handler: "ignoresAbort", at: START_TIME, timeout: "1s" });
    await advance("10s");
    const [entry] = await scheduler.history("t");
    expect(entry).to.include({ outcome: "timed-out", duration: 4000 });
    expect(entry.message).to.include("3 s");
  });

  it("does not run a handler in the async context of whoever scheduled it", async () => {
    const request = new AsyncLocalStorage();
    const observed = [];
    const { scheduler, advance } = await createTestContext(createRamStoreFactory, {
      handlers: { readContext: () => observed.push(request.getStore()) },
    });
    await advance();
    await request.run("a user's session", () => scheduler.schedule({ handler: "readContext", at: START_TIME }));
    await advance();
    request.disable();
    expect(observed).to.deep.equal([undefined]);
  });

  it("writes failed runs to standard error unless it has a logger", async () => {
    const { error: original } = console;
    const lines = [];
    console.error = (...input) => lines.push(input.join(" "));
    try {
      for (const logger of [undefined, silentLogger]) {
        const { scheduler, advance } = await createTestContext(createRamStoreFactory, { logger });
        await scheduler.schedule({ name: "report", ...log, at: START_TIME, data: { fails: 1 } });
        await advance();
      }
    } finally {
      console.error = original;
    }
    expect(lines).to.have.length(1);
    expect(lines[0]).to.include("report").and.to.include("failure 1");
  });

  it("reads no pause of another group when it fires", async () => {
    const { scheduler, store, advance, fires } = await openWithFaultInjection();
    await Promise.all(Array.from({ length: 1000 }, (_, n) => scheduler.pauseGroup(`group-${n}`)));
    let readCount = 0;
    for (const method of ["get", "find", "getAll"]) {
      const read = store.tables[method].bind(store.tables);
      store.tables[method] = (...input) => {
        const records = read(...input);
        readCount += records?.length ?? 1;
        return records;
      };
    }
    await scheduler.schedule({ ...log, every: "1s" });
    await advance("4s");
    expect(fires).to.have.length(5);
    expect(readCount).to.be.below(200);
  });

  it("executes requests that were serialised in another process, and closes when disposed", async () => {
    const { scheduler, advance, fires } = await createTestContext();
    {
      await using _ = scheduler;
      const remote = createRemoteApi((request) => scheduler.execute(JSON.parse(JSON.stringify(request))), "UTC");
      await remote.apply({ jobs: [{ name: "j", ...log }], calendars: { c: { type: "weekly", exclude: ["SUN"] } } });
      await remote.schedule({ name: "t", job: "j", every: "1h", startIn: "1h", calendar: "c" });
      await remote.reschedule("t", { at: new Date(START_TIME + SECOND) });
      await remote.enqueue("j", { n: 1 });
      await advance("1s");
    }
    expect([fires.map(({ cause }) => cause), scheduler.state]).to.deep.equal([["enqueue", "schedule"], "closed"]);
  });

  it("never fires early, though its timers do", async () => {
    const { scheduler, clock, advance, getRunTimes } = await createTestContext();
    const after = clock.setTimer.bind(clock);
    clock.setTimer = (delay, callback) => after(Math.max(1, delay - 1), callback);
    await scheduler.schedule({ ...log, at: START_TIME + 40 * DAY });
    await advance("41d");
    expect(getRunTimes(undefined, DAY)).to.deep.equal([40]);
  });

  it("starts nothing that it was claiming when it was told to close, and loses none of it", async () => {
    const context = await openWithFaultInjection();
    await context.scheduler.schedule({ ...log, at: START_TIME + SECOND });
    await context.advance();
    context.store.before = () => void context.scheduler.close();
    await context.advance("1s");
    await context.scheduler.closed;
    context.store.before = undefined;
    expect(context.fires).to.have.length(0);
    await context.restart();
    expect(context.fires.map((fire) => fire.attempt)).to.deep.equal([1]);
  });

  it("reports once that its store fails, fires nothing meanwhile, and recovers by itself", async () => {
    const { scheduler, store, advance, errors, getRunTimes, getOutcomes } = await openWithFaultInjection();
    await scheduler.schedule({ name: "t", ...log, every: "10s", data: { takes: "2s" } });
    await advance("1s");
    let attemptCount = 0;
    store.before = () => Promise.reject(new Error(`no space ${++attemptCount}`));
    await advance("14s");
    expect(scheduler.health().problems.join()).to.include("no space");
    expect((await scheduler.explain("t")).next).to.include("no space");
    expect([errors.splice(0).length, getRunTimes()]).to.deep.equal([1, [0]]);
    expect(attemptCount).to.be.below(10);
    store.before = undefined;
    await advance("10s");
    expect([scheduler.health().ok, await getOutcomes("t")]).to.deep.equal([
      true,
      ["succeeded", "succeeded", "succeeded"],
    ]);
  });

  it("aborts its runs and closes when another process takes its store", async () => {
    const { scheduler, store, advance, errors } = await openWithFaultInjection();
    await scheduler.schedule({ ...log, at: START_TIME, data: { takes: "1h" } });
    await advance();
    store.context.onLockLost(new CitrineError("STORE_LOST", "taken"));
    await scheduler.closed;
    expect(errors.splice(0).map((error) => error.code)).to.deep.equal(["STORE_LOST"]);
    expect(scheduler.health()).to.deep.include({ ok: false, problems: ["taken"] });
  });

  it("warns once when runs that do not end take every slot", async () => {
    const warnings = [];
    const logger = { ...silentLogger, warn: (_, message) => warnings.push(message) };
    const { scheduler, advance } = await createTestContext(createRamStoreFactory, { concurrency: 1, logger });
    await scheduler.schedule({ name: "t", ...log, every: "1m", data: { takes: "1d" } });
    for (const wait of ["90s", "5m", "5m"]) await advance(wait);
    expect(warnings).to.have.length(1);
    expect((await scheduler.explain("t")).next).to.include("every slot");
  });

  it("blocks a stored trigger whose fire times it cannot compute, and fires the rest", async () => {
    const { scheduler, advance, getRunTimes } = await createTestContext();
    await scheduler.schedule(["bad", "good"].map((name) => ({ name, ...log, cron: "0 0 1 * * ?" })));
    await scheduler.runTransition((changeSet) => {
      const stored = changeSet.get("triggers", "bad");
      const schedule = { ...stored.definition.schedule, timeZone: "Atlantis/Sunk" };
      changeSet.put("triggers", { ...stored, definition: { ...stored.definition, schedule } });
    });
    await advance("2h");
    expect(getRunTimes(undefined, HOUR)).to.deep.equal([1]);
    expect((await scheduler.history("bad"))[0].message).to.include("Atlantis/Sunk");
  });

  it("retains a bounded amount under churn", async () => {
    const { scheduler, advance } = await createTestContext(createRamStoreFactory, { concurrency: 1000 });
    const churn = async (round) => {
      const names = Array.from({ length: 1200 }, (_, n) => `${round}-${n}`);
      const at = scheduler.clock.now();
      await scheduler.addJob(names.map((name) => ({ name, ...log })));
      await scheduler.schedule(
        names.flatMap((name) => [
          { name, job: name, at },
          { job: name, at },
          { ...log, at },
        ]),
      );
      await advance("1h");
      await scheduler.removeJob(names);
      await advance("8d");
    };
    await scheduler.schedule({ name: "tick", ...log, every: "1h" });
    for (const round of [0, 1, 2]) await churn(round);
    expect(await scheduler.stats()).to.include({ jobs: 0, active: 1, removed: 0, pending: 0 });
    // Of over 11,000 runs: the tick's last hundred, and the shared bucket of unnamed triggers.
    expect((await scheduler.history({ limit: 1e6 })).length).to.be.within(100, 1100);
  });
});
