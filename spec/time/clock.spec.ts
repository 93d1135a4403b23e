import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { sleep, systemClock } from "../../lib/time/clock/clock.ts";
import { ManualClock } from "../../lib/time/clock/manual-clock.ts";
import { captureRejection, DAY, START_TIME } from "../support/test-context.ts";

describe("systemClock", () => {
  const { setTimeout } = globalThis;
  afterEach(() => Object.assign(globalThis, { setTimeout }));

  it("waits again when a timer fires early, and never exceeds setTimeout's maximum delay", () => {
    const timers = [];
    let called = false;
    globalThis.setTimeout = (callback, delay) => void timers.push({ callback, delay });
    systemClock.setTimer(40 * DAY, () => {
      called = true;
    });
    timers[0].callback();
    expect([called, timers.map(({ delay }) => delay)]).to.deep.equal([false, [2 ** 31 - 1, 2 ** 31 - 1]]);
  });
});

describe("ManualClock", () => {
  it("stops at each timer in order, including timers set by timers", async () => {
    const clock = new ManualClock(START_TIME);
    const stops = [];
    const recordStop = () => stops.push(clock.now() - START_TIME);
    clock.setTimer(30, recordStop);
    clock.setTimer(5, recordStop)();
    void sleep(clock, 10)
      .then(recordStop)
      .then(() => sleep(clock, 10))
      .then(recordStop);
    await clock.advanceTo(START_TIME + 30);
    expect(stops).to.deep.equal([10, 20, 30]);
  });

  it("does not advance during an activity", async () => {
    const clock = new ManualClock(START_TIME);
    const work = clock.beginActivity("internal");
    const advancing = clock.advance("1s");
    for (let turn = 0; turn < 5; turn++) await setImmediate();
    expect(clock.now()).to.equal(START_TIME);
    work.end();
    await advancing;
    expect(clock.now()).to.equal(START_TIME + 1000);
  });

  it("jumps without firing timers, and does not advance backwards", async () => {
    const clock = new ManualClock("2027-03-01T00:00:00Z");
    clock.setTimer(10, () => expect.fail("No time has passed"));
    clock.set(START_TIME + DAY);
    await clock.advance(0);
    expect([clock.now(), clock.monotonic()]).to.deep.equal([START_TIME + DAY, 0]);
    expect(await captureRejection(clock.advanceTo(START_TIME))).to.include({ code: "INVALID_INPUT" });
  });
});
