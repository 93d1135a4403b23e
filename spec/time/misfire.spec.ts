import { expect } from "chai";
import { parseCalendar } from "../../lib/time/calendar/calendar.ts";
import { describeMisfire, resolveMisfire } from "../../lib/time/schedule/misfire.ts";
import { createStoredTrigger, formatIso, listFireTimesAfterMisfire, parseMs } from "./support.ts";

const toIsoTime = (timeOfDay) => `2027-01-04T${timeOfDay}:00Z`;
const formatClockTime = (time) => formatIso(time).slice(11, 16);
const HOURLY = { every: "1h", startAt: toIsoTime("09:00") };
const LUNCH = parseCalendar({ type: "daily", from: "12:00", to: "12:29:59.999" });

/** The next four fires and the missed span, as times of day, when the first occurrence is still to run at `now`. */
function summarizeMisfire(trigger, now, calendar = undefined) {
  const { schedule, anchor, due } = createStoredTrigger(trigger, 0, calendar);
  const outcome = resolveMisfire(schedule, anchor, due, parseMs(toIsoTime(now)), calendar, 1000);
  const { missed } = outcome;
  const times = listFireTimesAfterMisfire(schedule, outcome, 4, calendar).map(formatClockTime).join(" ");
  return missed
    ? `${times}; missed ${missed.count} from ${formatClockTime(missed.from)} to ${formatClockTime(missed.to)}`
    : times;
}

describe("a misfire", () => {
  it("by default runs once and keeps the phase, the run replacing the latest occurrence", () => {
    expect(summarizeMisfire(HOURLY, "09:05")).to.equal("09:05 10:00 11:00 12:00");
    expect(summarizeMisfire(HOURLY, "11:15")).to.equal("11:15 12:00 13:00 14:00; missed 2 from 09:00 to 10:00");
    expect(summarizeMisfire(HOURLY, "11:00")).to.equal("11:00 12:00 13:00 14:00; missed 2 from 09:00 to 10:00");
    expect(summarizeMisfire({ at: toIsoTime("09:00") }, "11:15")).to.equal("11:15");
  });

  it("by default keeps the count of a counted interval, through a second misfire too", () => {
    const { schedule, anchor, due } = createStoredTrigger({ ...HOURLY, repeat: 2 });
    const first = resolveMisfire(schedule, anchor, due, parseMs(toIsoTime("11:15")), undefined, 1000);
    expect(first).to.deep.equal({
      next: parseMs(toIsoTime("11:15")),
      anchor: { startTime: parseMs(toIsoTime("11:15")), repeat: 2 },
      missed: undefined,
    });
    const second = resolveMisfire(
      schedule,
      first.anchor,
      parseMs(toIsoTime("12:15")),
      parseMs(toIsoTime("20:00")),
      undefined,
      1000,
    );
    expect(listFireTimesAfterMisfire(schedule, second, 4).map(formatClockTime)).to.deep.equal(["20:00", "21:00"]);
  });

  it("reports the runs that a restart pushes past endAt", () => {
    expect(summarizeMisfire({ ...HOURLY, repeat: 3, endAt: toIsoTime("13:00") }, "11:15")).to.equal(
      "11:15 12:15; missed 2 from 09:00 to 10:00",
    );
    expect(summarizeMisfire({ ...HOURLY, repeat: 3, endAt: toIsoTime("13:00") }, "14:00")).to.equal(
      "; missed 4 from 09:00 to 12:00",
    );
  });

  it("reports what each instruction drops", () => {
    const summarizeWithRepeat = (misfire) => summarizeMisfire({ ...HOURLY, repeat: 3, misfire }, "11:15");
    expect(summarizeWithRepeat("now-with-remaining-count")).to.equal("11:15 12:15; missed 2 from 09:00 to 10:00");
    expect(summarizeWithRepeat("next-with-existing-count")).to.equal("12:00; missed 3 from 09:00 to 11:00");
    expect(summarizeWithRepeat("ignore")).to.equal("09:00 10:00 11:00 12:00");
    expect(summarizeMisfire({ at: toIsoTime("09:00"), misfire: "do-nothing" }, "11:15")).to.equal(
      "; missed 1 from 09:00 to 09:00",
    );
  });

  it("catches up on the latest occurrences only", () => {
    expect(summarizeMisfire({ ...HOURLY, catchUp: 2 }, "13:15")).to.equal(
      "12:00 13:00 14:00 15:00; missed 3 from 09:00 to 11:00",
    );
    expect(summarizeMisfire({ ...HOURLY, catchUp: 5 }, "13:15")).to.equal("09:00 10:00 11:00 12:00");
  });

  it("never moves a fire into excluded time", () => {
    expect(summarizeMisfire(HOURLY, "12:15", LUNCH)).to.equal("13:00 14:00 15:00 16:00; missed 3 from 09:00 to 11:00");
    expect(summarizeMisfire({ ...HOURLY, repeat: 5 }, "12:15", LUNCH)).to.equal("13:00 14:00 15:00 16:00");
  });

  it("waits for allowed time rather than lose a trigger's last run", () => {
    expect(summarizeMisfire({ at: toIsoTime("09:00") }, "12:15", LUNCH)).to.equal("12:30");
    expect(summarizeMisfire({ ...HOURLY, repeat: 1 }, "12:15", LUNCH)).to.equal("12:30 13:30");
    expect(summarizeMisfire({ ...HOURLY, endAt: toIsoTime("12:20") }, "12:15", LUNCH)).to.equal(
      "; missed 3 from 09:00 to 11:00",
    );
  });

  for (const [trigger, expected] of [
    [HOURLY, "One immediate run replaces all missed occurrences, and it continues"],
    [{ ...HOURLY, misfire: "smart" }, "are skipped"],
    [{ ...HOURLY, misfire: "ignore" }, "Every missed occurrence runs"],
    [{ ...HOURLY, misfire: "fire-now" }, "its interval counts from then"],
    [{ ...HOURLY, catchUp: 3 }, "The latest 3 missed occurrences run"],
    [{ ...HOURLY, repeat: 3 }, "all of its remaining runs"],
    [{ ...HOURLY, repeat: 3, misfire: "fire-now" }, "count against"],
    [{ at: 0 }, "runs as soon as it can"],
    [{ at: 0, misfire: "next-with-remaining-count" }, "does not run"],
  ]) {
    it(`is described with "${expected}"`, () =>
      expect(describeMisfire(createStoredTrigger(trigger).schedule)).to.include(expected));
  }
});
