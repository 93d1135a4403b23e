import { expect } from "chai";
import { parseCalendar } from "../../lib/time/calendar/calendar.ts";
import { compileCron } from "../../lib/time/cron/cron.ts";
import { parseSchedule } from "../../lib/time/schedule/schedule.ts";
import { captureError, formatIso, listFireTimes, parseMs } from "./support.ts";

const resolveCron = (cron, key) => parseSchedule({ cron }, "UTC", () => key).cron;
const KEYS = Array.from({ length: 500 }, (_, index) => `job-${index}`);

describe("cron expressions of other schedulers", () => {
  for (const [input, expected] of [
    [{ cron: "CRON_TZ=Asia/Tokyo 0 6 * * *" }, { cron: "0 6 * * *", timeZone: "Asia/Tokyo" }],
    [
      { cron: 'TZ="Asia/Tokyo" @daily', timeZone: "Asia/Tokyo" },
      { cron: "@daily", timeZone: "Asia/Tokyo" },
    ],
    [{ cron: "cron(0 12 ? * 2 *)" }, { cron: "0 0 12 ? * 2 *", timeZone: "UTC" }],
    [
      { cron: "cron(0 12 * * ? *)", timeZone: "Asia/Tokyo" },
      { cron: "0 0 12 * * ? *", timeZone: "Asia/Tokyo" },
    ],
    [{ cron: "rate(1 hour)" }, { every: 3_600_000, timeZone: "Europe/Athens" }],
    [{ cron: "0 6 * MARCH THU" }, { cron: "0 6 * MARCH THU", timeZone: "Europe/Athens" }],
  ]) {
    it(`stores ${JSON.stringify(input)}`, () => {
      expect(parseSchedule(input, "Europe/Athens")).to.deep.equal(expected);
    });
  }

  it("applies a zone prefix in compileCron", () => {
    expect(formatIso(compileCron("CRON_TZ=Asia/Tokyo 0 12 * * *").next(parseMs("2030-01-01")))).to.equal(
      "2030-01-01T03:00:00Z",
    );
  });

  it("resolves H to values that never change for a key", () => {
    expect(resolveCron("H H(0-7) * * H", "report")).to.equal("12 3 * * FRI");
  });

  for (const [cron, pattern, distinctCount] of [
    ["H * * * *", /^[1-5]?\d \* /, 60],
    ["H/15 * * * *", /^(\d|1[0-4])-59\/15 /, 15],
    ["H(0-29) * * * *", /^[12]?\d \* /, 30],
    ["H(30-59)/10 * * * *", /^3\d-59\/10 /, 10],
    ["0 0 H * *", /^0 0 ([1-9]|1\d|2[0-8]) /, 28],
    ["0 0 * * H(1-5)", /\* [1-5]$/, 5],
    ["0 0 0 * * H", /\* [A-Z]{3}$/, 7],
  ]) {
    it(`spreads ${cron} over its range`, () => {
      const resolved = new Set(KEYS.map((key) => resolveCron(cron, key)));
      expect(resolved.size).to.equal(distinctCount);
      for (const text of resolved) expect(text).to.match(pattern);
    });
  }

  it("counts LW-2 in calendar days from the last weekday, and not past the 1st", () => {
    const listDates = (cron) =>
      listFireTimes({ cron }, 3, { after: "2027-01-01T01:00" }).map((time) => time.slice(5, 10));
    expect(listDates("0 0 0 LW-2 * ?")).to.deep.equal(["01-27", "02-24", "03-29"]);
    expect(listDates("0 0 0 LW-30 * ?")).to.deep.equal(["02-01", "03-01", "04-01"]);
  });

  it("suggests a rule that keeps the meaning of Spring's two day fields", () => {
    const { message } = captureError(() => compileCron("0 0 8 1-7 * SAT", "UTC"));
    const [, rrule] = /rrule: "([^"]+)"/.exec(message);
    const listTimes = (trigger) => listFireTimes(trigger, 30, { after: "2030-01-01" });
    expect(listTimes({ rrule })).to.deep.equal(listTimes({ cron: "0 0 8 ? * SAT#1" }));
  });

  it("fires in both passes of a repeated hour if five fields begin with *", () => {
    const listTimes = (cron) =>
      listFireTimes({ cron, timeZone: "America/New_York" }, 3, { after: "2030-11-03T01:30" }).map((time) =>
        time.slice(11, 16),
      );
    expect(listTimes("*/20 0-6 * * *")).to.deep.equal(["05:40", "06:00", "06:20"]);
    for (const cron of ["0,20,40 0-6 * * *", "0 */20 0-6 * * ?"])
      expect(listTimes(cron)).to.deep.equal(["05:40", "07:00", "07:20"]);
  });

  for (const [input, value] of [
    [{ cron: "CRON_TZ=Asia/Tokyo 0 6 * * *", timeZone: "UTC" }, "timeZone is UTC"],
    [{ cron: "cron(0 12 * * ?)" }, "6 fields"],
    [{ cron: "rate(0 minutes)" }, "rate(5 minutes)"],
    [{ cron: "rate(5 seconds)" }, "rate(5 minutes)"],
    [{ cron: "H(30-10) * * * *" }, "H(30-10)"],
    [{ cron: "H(0-60) * * * *" }, "received 60"],
    [{ cron: "H(0-9)/15 * * * *" }, "1 to 10"],
    [{ cron: "H-5 * * * *" }, "H-5"],
    [{ cron: "H H 1-7 * 1" }, "Jenkins"],
    [{ cron: "0 0 0 LW-31 * ?" }, "30 days"],
  ]) {
    it(`rejects ${JSON.stringify(input)}`, () => {
      const error = captureError(() => parseSchedule(input, "UTC"));
      expect(error).to.deep.include({ code: "INVALID_CRON", path: ["cron"] });
      expect(error.message).to.include(value);
    });
  }

  it("rejects an unknown zone in the prefix, and a prefix in a calendar", () => {
    expect(captureError(() => compileCron("TZ=Mars/Olympus @daily")).code).to.equal("INVALID_TIME_ZONE");
    expect(captureError(() => parseCalendar({ type: "cron", exclude: "TZ=UTC * * * * *" })).code).to.equal(
      "INVALID_CRON",
    );
  });
});
