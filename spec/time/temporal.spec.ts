import { expect } from "chai";
import { parseCalendar } from "../../lib/time/calendar/calendar.ts";
import { ManualClock } from "../../lib/time/clock/manual-clock.ts";
import { parseSchedule } from "../../lib/time/schedule/schedule.ts";
import { captureError, listFireTimes, parseMs } from "./support.ts";

const { Duration, Instant, PlainDate, PlainDateTime, PlainMonthDay, PlainTime, ZonedDateTime } = Temporal;
const parseInAthens = (input) => parseSchedule(input, "Europe/Athens");

describe("Temporal values", () => {
  for (const [at, expected] of [
    [Instant.from("2027-01-04T10:00:00.123999999Z"), "2027-01-04T10:00:00.123Z"],
    [ZonedDateTime.from("2027-11-07T01:30-05:00[America/New_York]"), "2027-11-07T06:30Z"],
    [ZonedDateTime.from("2027-01-04T19:00[Asia/Tokyo][u-ca=japanese]"), "2027-01-04T10:00Z"],
    [PlainDateTime.from("2027-01-04T12:00"), "2027-01-04T10:00Z"],
    // In a daylight saving gap: the end of the gap, as for a string.
    [PlainDateTime.from("2027-03-28T03:30"), "2027-03-28T01:00Z"],
    [PlainDate.from("2027-01-04"), "2027-01-03T22:00Z"],
  ]) {
    it(`parses the ${at[Symbol.toStringTag]} ${at.toString()} and its JSON as an instant`, () => {
      expect(parseInAthens({ at }).at).to.equal(parseMs(expected));
      expect(parseInAthens({ at: at.toJSON() }).at).to.equal(parseMs(expected));
    });
  }

  it("parses durations, with a day of 24 hours", () => {
    const durations = [{ minutes: 90 }, { weeks: 1, days: 1 }, { milliseconds: 1, microseconds: 600 }];
    const intervalsMs = durations.map((fields) => parseInAthens({ every: Duration.from(fields) }).every);
    expect(intervalsMs).to.deep.equal([5_400_000, 8 * 86_400_000, 2]);
    expect(parseInAthens({ every: 1, jitter: new Duration() })).not.to.have.property("jitter");
  });

  for (const [field, value, code] of [
    ["every", Duration.from({ months: 1 }), "INVALID_DURATION"],
    ["every", Duration.from({ years: 1, hours: 1 }), "INVALID_DURATION"],
    ["every", Duration.from({ seconds: -5 }), "INVALID_DURATION"],
    ["every", PlainTime.from("01:00"), "INVALID_DURATION"],
    ["at", PlainTime.from("10:00"), "INVALID_INSTANT"],
    ["at", Duration.from({ hours: 1 }), "INVALID_INSTANT"],
    ["at", Instant.from("+010000-01-01T00:00Z"), "INVALID_INSTANT"],
  ]) {
    it(`rejects ${value.toString()} for ${field}`, () => {
      const error = captureError(() => parseInAthens({ [field]: value }));
      expect(error).to.deep.include({ code, path: [field] });
      expect(error.message).to.include(value.toString());
    });
  }

  it("parses the dates and times of day of calendars and daily intervals", () => {
    const window = { from: PlainTime.from("08:00"), to: PlainTime.from("17:30") };
    const expectedWindow = { from: "08:00:00", to: "17:30:00" };
    expect(parseCalendar({ type: "daily", ...window })).to.include(expectedWindow);
    expect(parseInAthens({ dailyInterval: { unit: "hour", ...window } }).dailyInterval).to.include(expectedWindow);
    const holidays = [PlainDate.from("2027-05-01"), PlainDate.from("2027-10-02").withCalendar("hebrew")];
    expect(parseCalendar({ type: "holiday", exclude: holidays }).exclude).to.deep.equal(["2027-05-01", "2027-10-02"]);
    expect(parseCalendar({ type: "annual", exclude: [PlainMonthDay.from("12-25")] }).exclude).to.deep.equal(["12-25"]);
  });

  it("is accepted by fireTimes", () => {
    const trigger = { every: Duration.from({ hours: 1 }), startAt: PlainDate.from("2027-01-04") };
    expect(listFireTimes(trigger, 1, { after: Instant.from("2027-01-04T00:30Z") })).to.deep.equal([
      "2027-01-04T01:00:00Z",
    ]);
  });

  it("is accepted by ManualClock", async () => {
    const clock = new ManualClock(Instant.from("2027-01-04T00:00Z"));
    await clock.advance(Duration.from({ hours: 1 }));
    expect(clock.now()).to.equal(parseMs("2027-01-04T01:00Z"));
    await clock.advanceTo(ZonedDateTime.from("2027-01-04T04:00[Europe/Athens]"));
    expect(clock.now()).to.equal(parseMs("2027-01-04T02:00Z"));
    clock.set(PlainDate.from("2027-01-01"));
    expect(clock.now()).to.equal(parseMs("2027-01-01T00:00Z"));
  });
});
