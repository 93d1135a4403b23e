import { expect } from "chai";
import { describeSchedule } from "../../../lib/time/schedule/describe.ts";
import { isEndless } from "../../../lib/time/schedule/occurrences.ts";
import { parseSchedule } from "../../../lib/time/schedule/schedule.ts";
import { captureError, listFireTimes } from "../support.ts";

const listMinutes = (trigger, count, after = undefined) =>
  listFireTimes(trigger, count, { after }).map((time) => time.slice(0, 16));

describe("rrule", () => {
  it("takes omitted fields from startAt, and only the date from the time at which it is stored", () => {
    expect(listFireTimes({ rrule: "FREQ=WEEKLY;BYHOUR=9", startAt: "2030-01-01T10:20:30.400" }, 1)).to.deep.equal([
      "2030-01-08T09:20:30Z",
    ]);
    expect(listFireTimes({ rrule: "FREQ=WEEKLY;BYHOUR=9;COUNT=1" }, 2, { after: "2030-01-01T10:20:30" })).to.deep.equal(
      ["2030-01-08T09:00:00Z"],
    );
  });

  // python-dateutil differs from RFC 5545 in these three.
  for (const [rrule, startAt, dates] of [
    ["FREQ=MONTHLY;BYDAY=1FR,MO", "2030-01-01", ["2030-01-04", "2030-01-07", "2030-01-14"]],
    ["FREQ=WEEKLY;BYDAY=MO,FR;BYSETPOS=1", "2030-01-02", ["2030-01-07", "2030-01-14"]],
    ["FREQ=YEARLY;BYWEEKNO=-53;BYDAY=MO", "2025-01-01", ["2025-12-29", "2031-12-29"]],
  ]) {
    it(`expands ${rrule}`, () => {
      expect(listFireTimes({ rrule, startAt }, dates.length).map((time) => time.slice(0, 10))).to.deep.equal(dates);
    });
  }

  it("numbers weeks 52 and 53 as ISO 8601 does, for 400 years", () => {
    const newYearDates = Array.from({ length: 400 }, (_, index) => new Temporal.PlainDate(2000 + index, 1, 1));
    for (const week of [52, 53]) {
      const trigger = { rrule: `FREQ=YEARLY;BYWEEKNO=${week};BYYEARDAY=1;UNTIL=23991231`, startAt: "2000-01-01" };
      expect(listFireTimes(trigger, 400).map((time) => time.slice(0, 10))).to.deep.equal(
        newYearDates.filter(({ weekOfYear }) => weekOfYear === week).map(String),
      );
    }
  });

  it("reads UNTIL as an instant, a wall time or a whole day", () => {
    const countFires = (until) =>
      listFireTimes(
        { rrule: `FREQ=DAILY;UNTIL=${until}`, startAt: "2030-01-01T20:00", timeZone: "America/New_York" },
        9,
      ).length;
    expect(["20300103T010000Z", "20300103T005959Z", "20300103T200000", "20300103"].map(countFires)).to.deep.equal([
      2, 1, 3, 3,
    ]);
  });

  it("fires once each day through both clock changes", () => {
    const trigger = { rrule: "FREQ=DAILY", timeZone: "Europe/Athens", startAt: "2030-01-01T03:30" };
    expect(listMinutes(trigger, 2, "2030-03-31")).to.deep.equal(["2030-03-31T01:00", "2030-04-01T00:30"]);
    expect(listMinutes(trigger, 2, "2030-10-27")).to.deep.equal(["2030-10-27T00:30", "2030-10-28T01:30"]);
  });

  it("finds the next time of an old rule, with and without COUNT", () => {
    const after = "2030-01-01T00:00:00Z";
    expect(listFireTimes({ rrule: "FREQ=SECONDLY;INTERVAL=7", startAt: "0001-01-01" }, 1, { after })).to.deep.equal([
      new Date(Date.parse(after) + 7000 - ((Date.parse(after) - Date.parse("0001-01-01")) % 7000))
        .toISOString()
        .replace(".000", ""),
    ]);
    const count = Date.parse(after) / 1000 + 2;
    expect(listFireTimes({ rrule: `FREQ=SECONDLY;COUNT=${count}`, startAt: 0 }, 5, { after })).to.deep.equal([
      "2030-01-01T00:00:01Z",
    ]);
  });

  it("ends at the year 9999 with the largest INTERVAL", () => {
    for (const frequency of ["YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY"]) {
      for (const interval of [2 ** 31 - 1, frequency === "YEARLY" ? 2_000_000 : 2 ** 30])
        expect(
          listFireTimes({ rrule: `FREQ=${frequency};INTERVAL=${interval}`, startAt: "2030-01-01" }, 3),
        ).to.have.length(1);
    }
  });

  it("is endless without COUNT and UNTIL", () => {
    const rules = ["FREQ=DAILY", "FREQ=DAILY;COUNT=2", "FREQ=DAILY;UNTIL=20300101"];
    expect(rules.map((rrule) => isEndless(parseSchedule({ rrule }, "UTC")))).to.deep.equal([true, false, false]);
  });

  for (const separator of ["\r\n", " "]) {
    it(`accepts DTSTART and RRULE separated by ${JSON.stringify(separator)}, and its own stored form`, () => {
      const rrule = `DTSTART;TZID=Asia/Tokyo:20300101T090000${separator}rrule:byday=mo, fr; freq=weekly;\n`;
      const expected = { rrule: "BYDAY=MO,FR;FREQ=WEEKLY", timeZone: "Asia/Tokyo", startAt: Date.parse("2030-01-01") };
      expect(parseSchedule({ rrule }, "UTC")).to.deep.equal(expected);
      expect(parseSchedule(expected, "UTC")).to.deep.equal(expected);
    });
  }

  for (const [input, path, value] of [
    [{ rrule: 5 }, "rrule", "string"],
    [{ rrule: "BYDAY=MO" }, "rrule", "FREQ"],
    [{ rrule: "FREQ=DAILY;FREQ=WEEKLY" }, "rrule", "twice"],
    [{ rrule: "FREQ=DAILY;INTERVAL=0" }, "rrule", '"0"'],
    [{ rrule: "FREQ=DAILY;BYHOUR=24" }, "rrule", '"24"'],
    [{ rrule: "FREQ=MONTHLY;BYMONTHDAY=0" }, "rrule", '"0"'],
    [{ rrule: "FREQ=WEEKLY;BYDAY=MON" }, "rrule", '"MON"'],
    [{ rrule: "FREQ=WEEKLY;BYDAY=1MO" }, "rrule", "MONTHLY"],
    [{ rrule: "FREQ=MONTHLY;BYWEEKNO=1" }, "rrule", "YEARLY"],
    [{ rrule: "FREQ=DAILY;BYSETPOS=1" }, "rrule", "another BY part"],
    [{ rrule: "FREQ=DAILY;COUNT=2;UNTIL=20300101" }, "rrule", "COUNT and UNTIL"],
    [{ rrule: "FREQ=DAILY;UNTIL=20300230" }, "rrule", '"20300230"'],
    [{ rrule: "RSCALE=HEBREW;FREQ=YEARLY" }, "rrule", "7529"],
    [{ rrule: "RRULE:FREQ=DAILY\nEXDATE:20300101" }, "rrule", "calendar"],
    [{ rrule: "FREQ=DAILY\nFREQ=WEEKLY" }, "rrule", "one RRULE"],
    [{ rrule: `FREQ=DAILY;BYHOUR=${"1,".repeat(2000)}1` }, "rrule", "4000"],
    [{ rrule: "DTSTART:20300101T000000Z RRULE:FREQ=DAILY", startIn: "1h" }, "startIn", "DTSTART"],
    [{ rrule: "DTSTART:20300101T000000Z RRULE:FREQ=DAILY", timeZone: "Asia/Tokyo" }, "timeZone", "Asia/Tokyo"],
    [{ rrule: "FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30" }, "rrule", "never fire"],
    [{ rrule: "FREQ=WEEKLY;BYDAY=MO;BYSETPOS=2" }, "rrule", "never fire"],
    [{ rrule: "FREQ=HOURLY;INTERVAL=2;BYHOUR=9" }, "rrule", "never fire"],
    [{ rrule: "FREQ=DAILY;INTERVAL=7;BYDAY=MO", startAt: "2030-01-01" }, "rrule", "never fire"],
    [{ rrule: "FREQ=YEARLY;INTERVAL=4;BYMONTH=2;BYMONTHDAY=29", startAt: "2030-01-01" }, "rrule", "never fire"],
  ]) {
    it(`rejects ${JSON.stringify(input).slice(0, 90)}`, () => {
      const error = captureError(() => parseSchedule(input, "UTC"));
      expect(error).to.deep.include({ code: "INVALID_INPUT", path: [path] });
      expect(error.message).to.include(value);
    });
  }

  for (const [rrule, description] of [
    ["FREQ=MONTHLY;BYDAY=-1FR;BYHOUR=17", "Every month, on the last Friday of the month, at 17:00"],
    ["FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,WE;COUNT=3", "Every 2 weeks, on Monday and Wednesday, at 00:00, 3 times in all"],
    [
      "FREQ=HOURLY;BYMINUTE=5,35;BYSETPOS=-1;UNTIL=20300101",
      "Every hour, at minutes 5 and 35, keeping the last of those in each hour, until 2030-01-01",
    ],
    [
      "FREQ=YEARLY;BYYEARDAY=101,112,-2",
      "Every year, on the second-to-last, 101st and 112th day of the year, at 00:00",
    ],
  ]) {
    it(`describes ${rrule}`, () => {
      expect(describeSchedule(parseSchedule({ rrule }, "UTC"))).to.equal(`${description} (UTC)`);
    });
  }
});
