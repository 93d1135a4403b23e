import { expect } from "chai";
import { describeOffsetChange, describeSchedule } from "../../lib/time/schedule/describe.ts";
import { fireTimes } from "../../lib/time/schedule/occurrences.ts";
import { parseSchedule, parseScheduleSyntax } from "../../lib/time/schedule/schedule.ts";
import { readConformanceCases } from "./support.ts";

const describeInput = (input) => describeSchedule(parseScheduleSyntax(input, "UTC"));

describe("describeSchedule", () => {
  for (const [cron, expected] of [
    ["30 7 * * 4", "At 07:30, on Thursday"],
    ["0 30 7 ? * 4", "At 07:30, on Wednesday"],
    ["@weekly", "At 00:00, on Sunday"],
    ["0 */15 9-17 ? * monday-friday", "Every 15 minutes, between 09:00 and 17:59, on Monday through Friday"],
    ["0 0 1,15 * mon", "At 00:00, on days 1 and 15 of the month, and also on Monday"],
    ["0 0 */2 * 1", "At 00:00, on days 1, 3, 5 and so on to 31 of the month, but only on Monday"],
    ["0 0 1-31 * 1", "At 00:00"],
    ["0 0/25 * * * ?", "At 0, 25, and 50 minutes past the hour"],
    ["0 0 0 1W,LW * ?", "At 00:00, on the weekday nearest day 1 and the last weekday of the month"],
    ["0 0 0 L-2W * ?", "At 00:00, on the weekday nearest the third-to-last day of the month"],
    ["0 0 0 L-21 * ?", "At 00:00, on the 22nd-to-last day of the month"],
    ["0 0 0 ? * 6#3", "At 00:00, on the third Friday of the month"],
    ["0 0 * * 7L", "At 00:00, on the last Sunday of the month"],
    ["0 0 0 1 JAN/6 ? 2027-2030", "At 00:00, on day 1 of the month, in January and July, in 2027 through 2030"],
  ]) {
    it(`describes ${cron}`, () => expect(describeInput({ cron })).to.equal(`${expected} (UTC)`));
  }

  it("describes every recorded expression", () => {
    for (const { trigger } of readConformanceCases("cron"))
      expect(describeInput(trigger), trigger.cron).not.to.match(/undefined|NaN|aN:|null|error|%s/);
  });

  for (const [input, expected] of [
    [{ at: "2027-01-04T10:00" }, "Once, on Mon 2027-01-04 10:00:00 UTC"],
    [{ every: "1h", jitter: "90s" }, "Every hour, delayed by up to 1 minute 30 seconds"],
    [
      { every: "90m", repeat: 2, startIn: "5s" },
      "Every 1 hour 30 minutes, 3 times in all, starting 5 seconds after it is first stored",
    ],
    [
      { calendarInterval: { count: 2, unit: "week" }, endAt: "2027-02-01" },
      "Every 2 weeks, at the time of day it starts (UTC), ending Mon 2027-02-01 00:00:00 UTC",
    ],
    [
      { dailyInterval: { unit: "hour", from: "8:00", to: "17:00", days: ["SUN", "FRI"] } },
      "Every hour from 08:00:00 to 17:00:00, on Friday and Sunday (UTC)",
    ],
  ]) {
    it(`returns ${expected}`, () => expect(describeInput(input)).to.equal(expected));
  }
});

describe("describeOffsetChange", () => {
  function describeOffsetChanges(cron, startAt, count) {
    const schedule = parseSchedule({ cron, startAt }, "America/New_York");
    const times = fireTimes(schedule, { count }).map(Number);
    return times.map((time, index) => describeOffsetChange(schedule, times[index - 1], time));
  }

  it("reports a fire that a gap moved", () => {
    expect(describeOffsetChanges("30 2 * * *", "2027-03-13", 3)).to.deep.equal([
      undefined,
      "daylight saving: clocks go forward from 02:00 to 03:00, so it fires as the gap ends",
      undefined,
    ]);
  });

  it("distinguishes the two passes of a repeated hour", () => {
    expect(describeOffsetChanges("30 * * * *", "2027-11-07", 4)).to.deep.equal([
      undefined,
      "daylight saving: clocks are about to go back, so this is the first 01:30 of two",
      "daylight saving: clocks have gone back, so this is the second 01:30 of the day",
      undefined,
    ]);
  });

  it("reports a change since the previous fire", () => {
    expect(describeOffsetChanges("0 12 * * *", "2027-03-13", 2)[1]).to.equal(
      "daylight saving: clocks have gone forward 1 hour, from -05:00 to -04:00",
    );
  });
});
