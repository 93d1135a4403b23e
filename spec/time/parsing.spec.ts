import { expect } from "chai";
import { formatDuration, parseDuration } from "../../lib/time/zone/duration.ts";
import { formatInstant, parseInstant } from "../../lib/time/zone/instant.ts";
import { getHostTimeZone, validateTimeZone } from "../../lib/time/zone/zone.ts";
import { captureError, formatIso, parseMs } from "./support.ts";

describe("parseInstant", () => {
  const parseStartAt = (value) => formatIso(parseInstant(value, "Europe/Athens", ["startAt"]));
  const TEN = "2027-01-04T10:00:00Z";

  it("parses every supported format, and local time in the zone", () => {
    for (const value of [
      new Date(TEN),
      parseMs(TEN),
      parseMs(TEN) + 0.5,
      TEN,
      "2027-01-04t10:00z",
      "\ufeff 2027-01-04 12:00\r\n",
      "2027/1/4 12:00:00",
      "20270104T100000Z",
      "2027-01-04T15:45:00+0545",
      "2027-01-04 05:00 -05",
      "2027-01-04T10:00:00,000999Z",
      "2027-01-04 10:00 UTC",
      "4 Jan 2027 12:00",
      "January 4, 2027 12:00 PM",
      "Mon, 04 Jan 2027 10:00:00 GMT",
      "Mon Jan 04 2027 11:00:00 GMT+0100 (Central European Standard Time)",
      "2027-01-04T11:00+01:00[Europe/Paris]",
      formatInstant(parseMs(TEN), "Asia/Kathmandu"),
    ]) {
      expect(parseStartAt(value), String(value)).to.equal(TEN);
    }
    expect(["25.03.2027 12:00", "3/25/2027 12:00"].map(parseStartAt)).to.deep.equal([
      "2027-03-25T10:00:00Z",
      "2027-03-25T10:00:00Z",
    ]);
    expect(parseStartAt("2027-01-04")).to.equal("2027-01-03T22:00:00Z");
  });

  it("parses a skipped time as the gap's end and a repeated one as its first pass", () => {
    expect(parseStartAt("2027-03-28T03:30")).to.equal("2027-03-28T01:00:00Z");
    expect(parseStartAt("2027-10-31T03:30")).to.equal("2027-10-31T00:30:00Z");
  });

  for (const [value, cause] of [
    ["04/01/2027", "ambiguous"],
    ["04.01.27 10:00", "ambiguous"],
    ["2027-02-30", "February has no day 30"],
    ["Tue, 4 Jan 2027", "is a Monday"],
    ["2027-13-01", "no such month"],
    ["2027-01-04T25:00", "not a time of day"],
    ["2027-01-04 10:00 CST", "abbreviations are ambiguous"],
    ["1799056800", "seconds or milliseconds"],
    ["tomorrow", "does not start with a date"],
    [new Date(Number.NaN), "not within the years"],
    [1e18, "not within the years"],
    [{}, "not a Date"],
  ]) {
    it(`rejects ${value}`, () => {
      const error = captureError(() => parseStartAt(value));
      expect(error).to.deep.include({ code: "INVALID_INSTANT", path: ["startAt"] });
      expect(error.message)
        .to.include(cause)
        .and.match(/^startAt: /);
    });
  }

  it("is complemented by formatInstant, which returns a human-readable string", () => {
    expect(formatInstant(parseMs("2027-07-01T02:00:00.250Z"), "America/St_Johns")).to.equal(
      "Wed 2027-06-30 23:30:00.250 -02:30",
    );
  });
});

describe("parseDuration", () => {
  it("parses every supported format", () => {
    for (const value of [
      5_400_000,
      "90m",
      "1.5h",
      "1h30m",
      " 1 Hour, 30 mins ",
      "1 hour and 30 minutes",
      "5400S",
      "PT1H30M",
      "5400000ms",
    ]) {
      expect(parseDuration(value), String(value)).to.equal(5_400_000);
    }
    expect(["0", "1w", "P1DT1S"].map((text) => parseDuration(text))).to.deep.equal([0, 604_800_000, 86_401_000]);
  });

  it("round-trips the result of formatDuration", () => {
    for (const length of [0, 1, 1000, 90_061_001, 40 * 86_400_000])
      expect(parseDuration(formatDuration(length))).to.equal(length);
  });

  for (const [value, cause] of [
    ["90", "no unit"],
    ["1M", "minutes or months"],
    ["P1M", "calendarInterval"],
    ["2 months", "calendarInterval"],
    ["-5s", "negative"],
    ["1,5h", '"90s"'],
    ["1h30", '"90s"'],
    ["", '"90s"'],
    [Number.NaN, '"90s"'],
    [null, '"90s"'],
    [Infinity, "1,000 years"],
  ]) {
    it(`rejects "${value}"`, () => {
      const error = captureError(() => parseDuration(value, ["every"]));
      expect(error).to.deep.include({ code: "INVALID_DURATION", path: ["every"] });
      expect(error.message).to.include(cause);
    });
  }
});

describe("zones", () => {
  it("are normalized without resolving aliases", () => {
    const names = [" europe/athens", "Europe/Kyiv", "utc", "Etc/UTC", "GMT", "GMT+3", "-0530"];
    expect(names.map((name) => validateTimeZone(name))).to.deep.equal([
      "Europe/Athens",
      "Europe/Kyiv",
      "UTC",
      "UTC",
      "UTC",
      "+03:00",
      "-05:30",
    ]);
  });

  it("are rejected when unknown or ambiguous, with a hint", () => {
    for (const [name, hint] of [
      ["BST", "ambiguous"],
      ["New York", "America/New_York"],
      ["", "IANA"],
      ["SystemV/EST5", "IANA"],
    ]) {
      const error = captureError(() => validateTimeZone(name));
      expect(error).to.deep.include({ code: "INVALID_TIME_ZONE", path: ["timeZone"] });
      expect(error.message).to.include(name).and.include(hint);
    }
  });

  describe("of the host", () => {
    const original = process.env.TZ;
    afterEach(() => {
      if (original === undefined) delete process.env.TZ;
      else process.env.TZ = original;
    });

    for (const [setting, zone] of [
      ["Asia/Tokyo", "Asia/Tokyo"],
      [":Asia/Tokyo", "Asia/Tokyo"],
      ["", "UTC"],
      ["UTC0", "UTC"],
      ["GMT+3", "-03:00"],
      ["JST-9", "+09:00"],
    ]) {
      it(`is ${zone} for TZ=${setting}`, () => {
        process.env.TZ = setting;
        expect(getHostTimeZone()).to.equal(zone);
      });
    }

    it("is an error for a misspelt TZ", () => {
      process.env.TZ = "Europe/Atehns";
      const error = captureError(getHostTimeZone);
      expect(error).to.deep.include({ code: "INVALID_TIME_ZONE", path: ["TZ"] });
      expect(error.message).to.include("TZ").and.include("Europe/Atehns");
    });
  });
});
