import { expect } from "chai";
import { compileCron } from "../../lib/time/cron/cron.ts";
import { captureError, formatIso, listFireTimes, parseMs } from "./support.ts";

const listFireDates = (cron, count, after = "2027-01-01T00:00:00Z") =>
  listFireTimes({ cron }, count, { after }).map((time) => time.slice(0, 10));
const getErrorMessage = (cron) => captureError(() => compileCron(cron, "UTC")).message;

describe("cron", () => {
  describe("dialects", () => {
    it("counts weekdays from 0 with five fields and from 1 with six", () => {
      expect(listFireDates("30 7 * * 4", 1)).to.deep.equal(["2027-01-07"]);
      expect(listFireDates("0 30 7 ? * 4", 1)).to.deep.equal(["2027-01-06"]);
      expect(listFireDates("0 30 7 * * 4 *", 1)).to.deep.equal(["2027-01-06"]);
    });

    for (const [input, expected] of [
      ["0 0 * * 0", "0 0 0 ? * SUN"],
      ["0 0 * * 7", "0 0 0 ? * SUN"],
      ["0 0 * * 5-7", "0 0 0 ? * FRI,SAT,SUN"],
      ["0 0 * * 7-2", "0 0 0 ? * SUN,MON,TUE"],
      ["0 0 * * 0-7", "0 0 0 * * ?"],
      ["0 0 * * sat-sun", "0 0 0 ? * SAT,SUN"],
      ["0 0 * * mon-5", "0 0 0 ? * 2-6"],
      ["0 0 * * */2", "0 0 0 ? * SUN,TUE,THU,SAT"],
      ["0 0 * * 5L", "0 0 0 ? * 6L"],
      ["0 0 * * 7#2", "0 0 0 ? * SUN#2"],
      ["*/60 */24 * * *", "0 0 0 * * ?"],
      [" @Daily\r\n", "0 0 0 * * ?"],
      ["@midnight", "0 0 0 * * ?"],
      ["@hourly", "0 0 * * * ?"],
      ["@weekly", "0 0 0 ? * SUN"],
      ["@monthly", "0 0 0 1 * ?"],
      ["@yearly", "0 0 0 1 1 ?"],
      ["@annually", "0 0 0 1 1 ?"],
      ["0 0 0 * * *", "0 0 0 * * ?"],
      ["0 0 0 * * 0", "0 0 0 ? * SUN"],
      ["0 0 0 * * 0-4", "0 0 0 ? * SUN-THU"],
      ["0 0 0 * * 6,0", "0 0 0 ? * SAT,SUN"],
      ["0 0 0 * * 1-7", "0 0 0 * * ?"],
      ["0 0 * * 5#L", "0 0 0 ? * FRIL"],
      ["0 0 0 ? * fri#l", "0 0 0 ? * FRIL"],
      ["cron(15 10 ? * 6L *)", "0 15 10 ? * FRIL"],
      ["cron(0/30 8-17 ? * 2-6 2027-2030)", "0 0,30 8-17 ? * MON-FRI"],
      ["0 0 0 * * MON", "0 0 0 ? * MON"],
      ["0 0 0 ? * monday-Friday", "0 0 0 ? * 2-6"],
      ["0 0 0 ? * MON-FRI/2", "0 0 0 ? * MON,WED,FRI"],
      ["0 0 0 1 JAN/3 ?", "0 0 0 1 1,4,7,10 ?"],
      ["0 0 0 1 SEPT ?", "0 0 0 1 9 ?"],
    ]) {
      it(`parses ${JSON.stringify(input)} as ${expected}`, () => {
        const listTimes = (cron) => listFireTimes({ cron }, 20, { after: "2027-01-01" });
        expect(listTimes(input)).to.have.length(20).and.deep.equal(listTimes(expected));
      });
    }

    it("takes either Unix day field, or both if one starts with a star", () => {
      expect(listFireDates("0 0 1,15 * mon", 4)).to.deep.equal([
        "2027-01-04",
        "2027-01-11",
        "2027-01-15",
        "2027-01-18",
      ]);
      expect(listFireDates("0 0 */2 * 1", 3)).to.deep.equal(["2027-01-11", "2027-01-25", "2027-02-01"]);
      expect(listFireDates("0 0 30 2 1", 1)).to.deep.equal(["2027-02-01"]);
    });

    it("rejects a numeric weekday in six fields without ?, naming both interpretations", () => {
      expect(getErrorMessage("0 30 7 * * 4")).to.match(/Wednesday in Quartz.*Thursday in libraries/);
      expect(getErrorMessage("0 30 7 * * 6L")).to.match(/Friday in Quartz.*Saturday in libraries/);
    });
  });

  describe("differences from Quartz", () => {
    it("does not fire 31W in a shorter month", () => {
      expect(listFireDates("0 0 0 31W * ?", 3, "2027-04-01")).to.deep.equal(["2027-05-31", "2027-07-30", "2027-08-31"]);
    });

    it("fires W when queried just before it", () => {
      expect(formatIso(compileCron("0 0 12 15W * ?", "UTC").next(parseMs("2027-01-15T11:59:59.500Z")))).to.equal(
        "2027-01-15T12:00:00Z",
      );
    });

    it("skips short months for L-30W", () => {
      expect(listFireDates("0 0 0 L-30W * ?", 3)).to.deep.equal(["2027-03-01", "2027-05-03", "2027-07-01"]);
    });

    it("parses lists with W and L literally", () => {
      expect(listFireDates("0 0 0 1W,15W * ?", 3, "2027-04-20")).to.deep.equal([
        "2027-05-03",
        "2027-05-14",
        "2027-06-01",
      ]);
      expect(listFireDates("0 0 0 1,L * ?", 3)).to.deep.equal(["2027-01-31", "2027-02-01", "2027-02-28"]);
    });
  });

  describe("errors", () => {
    for (const [cron, cause] of [
      ["0 99 * * * ?", "minute must be from 0 to 59; received 99"],
      ["0 5x * * * ?", '"5X" is not valid in the minute field'],
      ["0 0/0 * * * ?", "minute step must be from 1 to 59; received 0"],
      ["*/90 * * * *", 'for a longer interval use "every"'],
      ["0 0 0 * * ? 2027 1", "and has 8"],
      ["0 1,,2 * * * ?", "empty item"],
      ["0 0 0 * * ? 27", "year must be from 1970"],
      ["0 0 0 ? * 0", "Sunday is 1"],
      ["0 0 * * 8", "Sunday is 0 or 7"],
      ["0 0 0 ? * MONKEY", "a name from SUN to SAT"],
      ["0 0 0 1-5W * ?", "W follows a single day"],
      ["0 0 0 15 * MON", "BYMONTHDAY=15;BYDAY=MO"],
      ["@reboot", "@daily"],
      ["@every 5m", 'use "every"'],
      [`${"1,".repeat(2000)}1 * * * *`, "longer than 2000"],
      [5, "must be a string"],
      [undefined, "must be a string"],
    ]) {
      it(`identify the cause in ${String(cron).slice(0, 20)}`, () => {
        const error = captureError(() => compileCron(cron, "UTC"));
        expect(error).to.deep.include({ code: "INVALID_CRON", path: ["cron"] });
        expect(error.message).to.include(cause);
      });
    }

    it("reject an unknown zone and an invalid instant", () => {
      expect(captureError(() => compileCron("@daily", "Mars/Olympus")).code).to.equal("INVALID_TIME_ZONE");
      expect(captureError(() => compileCron("@daily", "UTC").next(Number.NaN)).code).to.equal("INVALID_INSTANT");
    });
  });

  it("returns undefined for an impossible date, a past year or a time after the year 9999", () => {
    const computeNext = (cron, after) => compileCron(cron, "Europe/Athens").next(parseMs(after));
    expect(computeNext("0 0 0 30 2 ?", "2027-01-01")).to.equal(undefined);
    expect(computeNext("0 0 0 29 2 ? 2027", "2026-01-01")).to.equal(undefined);
    expect(computeNext("* * * * * ? 2026", "2027-01-01")).to.equal(undefined);
    expect(computeNext("0 0 0 1 6 ?", "9999-07-01")).to.equal(undefined);
  });

  it("finds a distant time", () => {
    expect(listFireDates("0 0 0 ? 2 MON#5", 2)).to.deep.equal(["2044-02-29", "2072-02-29"]);
    expect(listFireDates("0 0 0 29 2 ?", 1, "2096-03-01")).to.deep.equal(["2104-02-29"]);
  });

  it("fires in the repeat of its very last hour", () => {
    const last = { cron: "0 30 * 17 2 ? 2018", timeZone: "America/Sao_Paulo" };
    expect(listFireTimes(last, 3, { after: "2018-02-18T01:45:00Z" })).to.deep.equal(["2018-02-18T02:30:00Z"]);
  });
});
