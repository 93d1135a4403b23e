import { expect } from "chai";
import {
  computeFirstFireTime,
  computeJitter,
  computeSpan,
  computeStartTime,
  fireTimes,
  isEndless,
  isOneShot,
} from "../../lib/time/schedule/occurrences.ts";
import { parseSchedule } from "../../lib/time/schedule/schedule.ts";
import {
  captureError,
  createStoredTrigger,
  formatIso,
  listFireTimes,
  parseMs,
  readConformanceCases,
} from "./support.ts";

const parseInAthens = (input) => parseSchedule(input, "Europe/Athens");
const NEW_YORK = "America/New_York";

describe("parseSchedule", () => {
  it("stores the zone, parses local times in it and ignores unknown keys", () => {
    expect(parseInAthens({ name: "x", at: "2027-01-04 12:00" })).to.deep.equal({
      at: parseMs("2027-01-04T10:00Z"),
      timeZone: "Europe/Athens",
    });
  });

  for (const [one, other] of [
    [{ cron: " 0  0 2 ? * mon " }, { cron: "0 0 2 ? * MON", timeZone: "europe/athens", misfire: "fire-once-now" }],
    [
      { every: "1m", jitter: 0, startIn: 0, repeat: Infinity },
      { every: 60_000, endAt: undefined },
    ],
    [
      { every: "1h", repeat: 2, misfire: "NOW_WITH_EXISTING_COUNT" },
      { every: "60m", repeat: 2 },
    ],
    [
      { cron: "@daily", catchUp: 3 },
      { cron: "@DAILY", catchUp: 3, misfire: "ignore" },
    ],
    [{ calendarInterval: { unit: "Months", preserveHour: true } }, { calendarInterval: { count: 1, unit: "month" } }],
    [
      { dailyInterval: { unit: "hour", from: "8:00", days: ["friday", "MON", "Mon"] } },
      { dailyInterval: { count: 1, unit: "hours", from: "08:00:00", to: "23:59:59", days: ["MON", "FRI"] } },
    ],
  ]) {
    it(`normalizes ${JSON.stringify(one)} and its equivalent to one form`, () =>
      expect(parseInAthens(one)).to.deep.equal(parseInAthens(other)));
  }

  it("returns a value that round-trips through JSON", () => {
    for (const { trigger } of readConformanceCases("misfire")) {
      const schedule = parseInAthens(trigger);
      expect(parseSchedule(JSON.parse(JSON.stringify(schedule)), "UTC")).to.deep.equal(schedule);
    }
  });

  for (const [input, path, cause, code = "INVALID_INPUT"] of [
    [{}, "", "needs a schedule"],
    [{ cron: "@daily", every: "1h" }, "every", "cron and every"],
    [{ cron: "0 0 0 30 2 ?" }, "cron", "would never fire", "INVALID_CRON"],
    [{ cron: "0 0 31 4,6 *" }, "cron", "would never fire", "INVALID_CRON"],
    [{ cron: "@daily", repeat: 1 }, "repeat", "only with every"],
    [{ cron: "@daily", misfire: "fire-now" }, "misfire", "must be one of"],
    [{ cron: "@daily", misfire: "do-nothing", catchUp: 2 }, "catchUp", "do-nothing"],
    [{ cron: "@daily", catchUp: 0 }, "catchUp", "integer"],
    [{ cron: "@daily", timeZone: null }, "timeZone", "null", "INVALID_TIME_ZONE"],
    [{ cron: "@daily", startAt: 2000, endAt: 1000 }, "endAt", "before startAt"],
    [{ cron: "@daily", startAt: 0, startIn: 5 }, "startIn", "not both"],
    [{ every: 0 }, "every", "1 ms"],
    [{ every: "1h", repeat: -1 }, "repeat", "-1"],
    [{ every: "1h", repeat: 1.5 }, "repeat", "integer"],
    [{ every: "1h", jitter: -5 }, "jitter", "negative", "INVALID_DURATION"],
    [{ at: 0, endAt: 5 }, "endAt", "endAt"],
    [{ at: null }, "at", "null", "INVALID_INSTANT"],
    [{ calendarInterval: "1 month" }, "calendarInterval", "Expected an object"],
    [{ calendarInterval: { unit: "fortnight" } }, "calendarInterval.unit", "must be one of"],
    [{ calendarInterval: { unit: "day", cuont: 2 } }, "calendarInterval.cuont", "not a field"],
    [{ fixedDelay: 0 }, "fixedDelay", "at least 1 ms"],
    [{ fixedDelay: "1m", misfire: "ignore" }, "misfire", "fixedDelay"],
    [{ fixedDelay: "1m", ifExcluded: "next" }, "ifExcluded", "fixedDelay"],
    [{ cron: "@daily", ifExcluded: "nearest" }, "ifExcluded", "previous"],
    [{ dailyInterval: { unit: "hour", count: 25 } }, "dailyInterval.count", "1 to 24"],
    [{ dailyInterval: { unit: "hour", from: "22:00", to: "02:00" } }, "dailyInterval.to", "cross midnight"],
    [{ dailyInterval: { unit: "hour", days: [] } }, "dailyInterval.days", "never fire"],
    [{ dailyInterval: { unit: "hour", days: [1] } }, "dailyInterval.days.0", "number weekdays differently"],
  ]) {
    it(`rejects ${JSON.stringify(input)}`, () => {
      const error = captureError(() => parseInAthens(input));
      expect(error.message).to.include(cause);
      expect(error.code).to.equal(code);
      expect(error.path.join(".")).to.equal(path);
    });
  }
});

describe("occurrences", () => {
  const computeFirstWhenStored = (input, now) => {
    const schedule = parseInAthens(input);
    return formatIso(computeFirstFireTime(schedule, { startTime: computeStartTime(schedule, parseMs(now)) }));
  };

  it("start when the trigger is stored, or startIn later, and never before", () => {
    expect(computeFirstWhenStored({ every: "1h" }, "2027-01-04T10:00:00.300Z")).to.equal("2027-01-04T10:00:00.300Z");
    expect(computeFirstWhenStored({ every: "1h", startIn: "90s" }, "2027-01-04T10:00Z")).to.equal(
      "2027-01-04T10:01:30Z",
    );
    expect(computeFirstWhenStored({ cron: "@hourly" }, "2027-01-04T10:00Z")).to.equal("2027-01-04T10:00:00Z");
    expect(computeFirstWhenStored({ cron: "@hourly" }, "2027-01-04T10:00:00.300Z")).to.equal("2027-01-04T11:00:00Z");
  });

  it("occur once for at, and for an interval that ends as it starts", () => {
    expect(listFireTimes({ at: "2027-01-04" }, 3)).to.deep.equal(["2027-01-04T00:00:00Z"]);
    expect(listFireTimes({ at: "2027-01-04" }, 3, { after: "2027-01-04" })).to.deep.equal([]);
    expect(listFireTimes({ every: "1h", startAt: "2027-01-04", endAt: "2027-01-04" }, 3)).to.deep.equal([
      "2027-01-04T00:00:00Z",
    ]);
  });

  it("count months and years from the start", () => {
    const listDates = (unit, startAt, count) =>
      listFireTimes({ calendarInterval: { unit }, startAt }, count).map((time) => time.slice(0, 10));
    expect(listDates("month", "2027-01-31", 4)).to.deep.equal(["2027-01-31", "2027-02-28", "2027-03-31", "2027-04-30"]);
    expect(listDates("year", "2028-02-29", 5).slice(3)).to.deep.equal(["2031-02-28", "2032-02-29"]);
    expect(listDates("year", "9998-06-01", 5)).to.deep.equal(["9998-06-01", "9999-06-01"]);
  });

  it("move a daily step out of a gap and back again, or drop it", () => {
    const listNightlyTimes = (options) =>
      listFireTimes(
        { calendarInterval: { unit: "day", ...options }, timeZone: NEW_YORK, startAt: "2027-03-13T02:30" },
        3,
      );
    expect(listNightlyTimes({})).to.deep.equal([
      "2027-03-13T07:30:00Z",
      "2027-03-14T07:00:00Z",
      "2027-03-15T06:30:00Z",
    ]);
    expect(listNightlyTimes({ skipMissingHour: true })).to.deep.equal([
      "2027-03-13T07:30:00Z",
      "2027-03-15T06:30:00Z",
      "2027-03-16T06:30:00Z",
    ]);
  });

  it("count the repeats of a daily window over its days", () => {
    const dailyInterval = { count: 1, unit: "hour", from: "09:00", to: "10:00" };
    expect(listFireTimes({ dailyInterval, repeat: 2, startAt: "2027-03-01T09:30:00Z" }, 9)).to.deep.equal([
      "2027-03-01T10:00:00Z",
      "2027-03-02T09:00:00Z",
      "2027-03-02T10:00:00Z",
    ]);
  });

  it("step through a repeated hour in a daily window without an extra fire, and stop at endAt inside one", () => {
    const trigger = {
      dailyInterval: { unit: "hour", from: "01:00", to: "02:00" },
      timeZone: NEW_YORK,
      startAt: "2027-11-07",
    };
    expect(listFireTimes({ ...trigger, endAt: "2027-11-08T01:30" }, 9)).to.deep.equal([
      "2027-11-07T05:00:00Z",
      "2027-11-07T06:00:00Z",
      "2027-11-08T06:00:00Z",
    ]);
  });

  it("fire a daily interval of 24 hours once on a day of 25", () => {
    const trigger = { dailyInterval: { count: 24, unit: "hour" }, timeZone: NEW_YORK, startAt: "2027-11-07" };
    expect(listFireTimes(trigger, 2)).to.deep.equal(["2027-11-07T04:00:00Z", "2027-11-08T05:00:00Z"]);
  });

  it("count a fire once when a gap closes one window as it opens the next", () => {
    const { schedule, anchor } = createStoredTrigger({
      dailyInterval: { unit: "hour" },
      timeZone: "America/Nuuk",
      startAt: "2024-03-30",
    });
    expect(
      computeSpan(schedule, anchor, parseMs("2024-03-31T00:00Z"), parseMs("2024-03-31T02:00Z"), undefined, 10).count,
    ).to.equal(3);
  });

  it("count a year of seconds exactly", () => {
    const { schedule, anchor } = createStoredTrigger({ cron: "* * * * * ?", timeZone: NEW_YORK });
    const [from, to] = [parseMs("2027-01-01"), parseMs("2028-01-01") - 1000];
    expect(computeSpan(schedule, anchor, from, to + 999, undefined, 10)).to.deep.equal({
      from,
      to,
      count: 365 * 86_400,
      exact: true,
    });
  });

  it("are classified by isEndless and isOneShot", () => {
    const endless = [
      { every: "1h" },
      { cron: "@daily" },
      { cron: "0 0 0 * * ? 2027/2" },
      { dailyInterval: { unit: "hour" } },
    ];
    const ending = [{ every: "1h", repeat: 1 }, { cron: "@daily", endAt: 0 }, { cron: "0 0 0 * * ? 2027-2031/2" }];
    const once = [{ at: 0 }, { every: 0, repeat: 0 }];
    const all = [...endless, ...ending, ...once];
    expect(all.filter((input) => isEndless(parseInAthens(input)))).to.deep.equal(endless);
    expect(all.filter((input) => isOneShot(parseInAthens(input)))).to.deep.equal(once);
  });

  it("require a trigger and a valid count in fireTimes", () => {
    expect(captureError(() => fireTimes("@daily", { count: 1 }))).to.deep.include({ code: "INVALID_INPUT", path: [] });
    expect(captureError(() => fireTimes({ cron: "@daily" }, { count: Infinity })).path).to.deep.equal(["count"]);
    expect(captureError(() => fireTimes({ cron: "@daily" }, { count: 1, from: 0 })).path).to.deep.equal(["from"]);
  });
});

describe("jitter", () => {
  const schedule = parseInAthens({ cron: "@hourly", jitter: "10s" });

  it("never changes, since stored triggers rely on it", () => {
    expect(computeJitter(schedule, "nightly", parseMs("2027-01-04"))).to.equal(4170);
    expect(computeJitter(parseInAthens({ cron: "@hourly" }), "nightly", 0)).to.equal(0);
  });

  it("spreads triggers, and the occurrences of one, evenly over its range", () => {
    for (const computeDelay of [
      (n) => computeJitter(schedule, `job-${n}`, 0),
      (n) => computeJitter(schedule, "job", n * 3_600_000),
    ]) {
      const perSecond = new Array(10).fill(0);
      for (let n = 0; n < 10_000; n++) perSecond[Math.floor(computeDelay(n) / 1000)]++;
      expect(perSecond).to.have.length(10);
      for (const count of perSecond) expect(count).to.be.within(880, 1120);
    }
  });
});
