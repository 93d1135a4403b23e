import { expect } from "chai";
import { getExclusionReason, parseCalendar } from "../../lib/time/calendar/calendar.ts";
import { computeFirstFireTime, computeSpan } from "../../lib/time/schedule/occurrences.ts";
import {
  captureError,
  createStoredTrigger,
  formatIso,
  listFireTimes,
  parseMs,
  readConformanceCases,
} from "./support.ts";

const WEEKEND = { type: "weekly", exclude: ["SAT", "SUN"] };
const listFireTimesIn2027 = (trigger, calendar, count) =>
  listFireTimes({ startAt: "2027-01-01", ...trigger }, count, { calendar });

describe("calendars", () => {
  it("do not exclude midnight outside a daily range", () => {
    expect(listFireTimesIn2027({ cron: "@daily" }, { type: "daily", from: "08:00", to: "17:00" }, 1)).to.deep.equal([
      "2027-01-01T00:00:00Z",
    ]);
  });

  it("cross midnight, with both ends included", () => {
    const listHours = (invert) =>
      listFireTimesIn2027({ every: "2h" }, { type: "daily", from: "22:00", to: "02:00", invert }, 4).map((time) =>
        time.slice(11, 13),
      );
    expect(listHours(false)).to.deep.equal(["04", "06", "08", "10"]);
    expect(listHours(true)).to.deep.equal(["00", "02", "22", "00"]);
  });

  it("take the trigger's zone when they have none, in each layer", () => {
    const calendar = {
      type: "holiday",
      exclude: [],
      timeZone: "UTC",
      base: { type: "holiday", exclude: ["2027-01-01"] },
    };
    expect(listFireTimesIn2027({ every: "1h", timeZone: "Asia/Tokyo" }, calendar, 1)).to.deep.equal([
      "2027-01-01T15:00:00Z",
    ]);
  });

  it("exclude whole minutes with a Unix expression", () => {
    expect(listFireTimesIn2027({ every: "20s" }, { type: "cron", exclude: "* 0-5 * * *" }, 1)).to.deep.equal([
      "2027-01-01T06:00:00Z",
    ]);
  });

  it("skip decades of excluded time", () => {
    expect(listFireTimesIn2027({ every: 1 }, { type: "cron", exclude: "* * * * * ? 2027-2060" }, 1)).to.deep.equal([
      "2061-01-01T00:00:00Z",
    ]);
  });

  it("return results that do not depend on earlier queries", () => {
    const calendar = parseCalendar(WEEKEND);
    const { schedule } = createStoredTrigger({ every: "1h" });
    const getFirstDay = (day) =>
      formatIso(computeFirstFireTime(schedule, { startTime: parseMs(`2027-01-${day}`) }, calendar)).slice(8, 10);
    expect(["10", "09", "08", "03", "10", "11", "02"].map(getFirstDay)).to.deep.equal([
      "11",
      "11",
      "08",
      "04",
      "11",
      "11",
      "04",
    ]);
  });

  it("stop counting at countLimit, but return the actual last occurrence", () => {
    const { schedule, anchor } = createStoredTrigger({ cron: "* * * * * ?" });
    const calendar = parseCalendar({ type: "cron", exclude: "1/2 * * * * ?" });
    const [start, end] = [parseMs("2027-01-01"), parseMs("2028-01-01")];
    expect(computeSpan(schedule, anchor, start, end + 1000, calendar, 50)).to.deep.equal({
      from: start,
      to: end,
      count: 50,
      exact: false,
    });
  });

  for (const [description, trigger, calendar] of [
    ["every weekday", { every: 1 }, { type: "weekly", exclude: ["MON", "TUE", "WED", "THU", "FRI"], base: WEEKEND }],
    ["every second", { cron: "* * * * * ?" }, { type: "cron", exclude: "* * * * * ?" }],
    [
      "alternate seconds twice",
      { every: "1s" },
      { type: "cron", exclude: "0/2 * * * * ?", base: { type: "cron", exclude: "1/2 * * * * ?" } },
    ],
    [
      "the trigger's hour",
      { cron: "@daily", timeZone: "Europe/Athens" },
      { type: "daily", from: "23:00", to: "01:00" },
    ],
    [
      "the trigger's weekday a second at a time",
      { cron: "0 0 * * MON" },
      { type: "cron", exclude: "0/2 * * ? * MON", base: { type: "cron", exclude: "1/2 * * ? * MON" } },
    ],
    ["the trigger's day", { cron: "@monthly" }, { type: "monthly", exclude: [1] }],
    ["the trigger's seconds", { every: "2s" }, { type: "cron", exclude: "0/2 * * * * ?" }],
  ]) {
    it(`end the search when they exclude ${description}`, () =>
      expect(listFireTimesIn2027(trigger, calendar, 1)).to.deep.equal([]));
  }

  it("find the one fire a year that a clock change moves into allowed time", () => {
    const trigger = { cron: "0 30 2 * * ?", timeZone: "America/New_York", startAt: "2027-03-15" };
    expect(listFireTimesIn2027(trigger, { type: "daily", from: "02:00", to: "02:59" }, 1)).to.deep.equal([
      "2028-03-12T07:00:00Z",
    ]);
  });
});

describe("parseCalendar", () => {
  it("returns a value that round-trips through JSON", () => {
    for (const { calendar } of readConformanceCases("calendars")) {
      const parsed = parseCalendar(calendar);
      expect(parseCalendar(JSON.parse(JSON.stringify(parsed)))).to.deep.equal(parsed);
    }
  });

  for (const [type, input, exclude] of [
    ["Weekly", [" saturday", "Sun", "SAT"], ["SUN", "SAT"]],
    ["monthly", [15, "2", 15], [2, 15]],
    ["annual", ["Dec 25", "1-1", "29 February"], ["01-01", "02-29", "12-25"]],
    ["holiday", ["2027/5/1", "1 Jan 2027", "20270501"], ["2027-01-01", "2027-05-01"]],
  ]) {
    it(`normalizes and sorts ${type} days`, () => {
      expect(parseCalendar({ type, exclude: input })).to.deep.equal({ type: type.toLowerCase(), exclude });
    });
  }

  for (const [input, path, cause] of [
    [null, "", "Expected an object"],
    [{ type: "lunar" }, "type", "must be one of"],
    [{ type: "weekly" }, "exclude", "array of weekdays"],
    [{ ...WEEKEND, invert: true }, "invert", "not a field"],
    [{ ...WEEKEND, base: { type: "monthly", exclude: [32] } }, "base.exclude.0", "1 to 31"],
    [{ type: "annual", exclude: ["02-30"] }, "exclude.0", "February has no day 30"],
    [{ type: "annual", exclude: ["01/05"] }, "exclude.0", "ambiguous"],
    [{ type: "holiday", exclude: ["01/05/2027"] }, "exclude.0", "ambiguous"],
    [{ type: "holiday", exclude: ["2027-05-01T10:00"] }, "exclude.0", "whole day"],
    [{ type: "holiday", exclude: [new Date(0)] }, "exclude.0", "depends on the zone"],
    [{ type: "daily", from: "8", to: "17:00" }, "from", "time of day"],
    [{ type: "cron", exclude: "never" }, "exclude", "Invalid cron"],
  ]) {
    it(`rejects ${JSON.stringify(input)}`, () => {
      const error = captureError(() => parseCalendar(input));
      expect(error.message).to.include(cause);
      expect(error.code).to.equal(input?.type === "cron" ? "INVALID_CRON" : "INVALID_INPUT");
      expect(error.path.join(".")).to.equal(path);
    });
  }

  it("rejects a calendar that is its own base", () => {
    const loop = { ...WEEKEND };
    loop.base = loop;
    expect(captureError(() => parseCalendar(loop))).to.deep.include({ code: "INVALID_INPUT", path: ["base"] });
  });
});

describe("calendar descriptions", () => {
  const holidays = { type: "holiday", exclude: ["2027-01-01", "2027-05-03"], timeZone: "Asia/Tokyo" };
  const calendar = parseCalendar({
    ...WEEKEND,
    base: { type: "daily", from: "09:00", to: "17:00", invert: true, base: holidays },
  });

  it("name each type of layer", () => {
    const getReason = (layers, time) => getExclusionReason(layers, parseMs(time), "UTC");
    const others = parseCalendar({
      type: "monthly",
      exclude: [1],
      base: { type: "annual", exclude: ["12-25"], description: "Christmas" },
    });
    expect(getReason(calendar, "2027-01-04T20:00Z")).to.equal("it excludes all but 09:00:00 to 17:00:00 each day");
    expect(getReason(others, "2027-02-01T10:00Z")).to.equal("it excludes day 1 of each month");
    expect(getReason(others, "2027-12-25T10:00Z")).to.equal("it excludes 25 December of each year (Christmas)");
  });

  it("return the layer that excludes an instant", () => {
    const getReason = (time) => getExclusionReason(calendar, parseMs(time), "UTC");
    expect(getReason("2027-01-02T10:00Z")).to.equal("it excludes Saturday and Sunday");
    expect(getReason("2026-12-31T16:00Z")).to.equal("it excludes the holiday 2027-01-01 (Asia/Tokyo)");
    expect(getReason("2027-01-04T10:00Z")).to.equal(undefined);
  });
});
