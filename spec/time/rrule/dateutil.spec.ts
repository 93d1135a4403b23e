import { execFileSync, spawnSync } from "node:child_process";
import { expect } from "chai";
import * as fc from "fast-check";
import { parseScheduleSyntax } from "../../../lib/time/schedule/schedule.ts";
import { Timeline } from "../../../lib/time/schedule/timeline.ts";
import { formatIso, listFireTimes, parseMs } from "../support.ts";

const RULE_COUNT = Number(process.env.RRULE_COUNT ?? 3000);
const SEED = Number(process.env.RRULE_SEED ?? 5545);
const OCCURRENCE_LIMIT = 12;
const DAY = 86_400_000;
const WEEKDAYS = ["SU", "MO", "TU", "WE", "TH", "FR", "SA"];

const integerBetween = (min, max) => fc.noBias(fc.integer({ min, max }));
const signedUpTo = (max) =>
  fc.tuple(integerBetween(1, max), fc.boolean()).map(([value, isNegative]) => (isNegative ? -value : value));
const rarely = (arbitrary, odds = 3) =>
  fc.tuple(integerBetween(1, odds), arbitrary).map(([draw, value]) => (draw === 1 ? value : undefined));
const createListArbitrary = (arbitrary, maxLength = 4) => fc.uniqueArray(arbitrary, { minLength: 1, maxLength });
const weekday = fc.constantFrom(...WEEKDAYS);

const generatedCases = fc
  .record({
    start: integerBetween(0, 60 * 365 * 86_400).map((second) => second * 1000),
    untilMs: rarely(
      integerBetween(0, 2000 * 86_400).map((second) => second * 1000),
      6,
    ),
    ordinalWeekdays: rarely(createListArbitrary(fc.tuple(fc.oneof(signedUpTo(5), signedUpTo(53)), weekday))),
    FREQ: fc.constantFrom(
      "YEARLY",
      "YEARLY",
      "MONTHLY",
      "MONTHLY",
      "WEEKLY",
      "DAILY",
      "HOURLY",
      "MINUTELY",
      "SECONDLY",
    ),
    INTERVAL: rarely(fc.oneof(integerBetween(1, 7), integerBetween(8, 200)), 2),
    COUNT: rarely(integerBetween(1, 14), 5),
    WKST: rarely(weekday),
    BYMONTH: rarely(createListArbitrary(integerBetween(1, 12), 6)),
    // dateutil misnumbers weeks 52 and 53 across a new year. rrule.spec.ts checks those against Temporal.
    BYWEEKNO: rarely(createListArbitrary(fc.oneof(signedUpTo(51), fc.constantFrom(1, -1)))),
    BYYEARDAY: rarely(createListArbitrary(fc.oneof(signedUpTo(366), fc.constantFrom(366, -366, 60))), 7),
    BYMONTHDAY: rarely(createListArbitrary(signedUpTo(31), 8), 4),
    BYDAY: rarely(createListArbitrary(weekday, 5), 2),
    BYHOUR: rarely(createListArbitrary(integerBetween(0, 23))),
    BYMINUTE: rarely(createListArbitrary(integerBetween(0, 59)), 4),
    BYSECOND: rarely(createListArbitrary(integerBetween(0, 59)), 4),
    BYSETPOS: rarely(createListArbitrary(fc.oneof(signedUpTo(2), signedUpTo(12)), 3), 4),
  })
  .map(({ start, untilMs, ordinalWeekdays, ...parts }) => {
    // Remove the combinations that RFC 5545 forbids.
    if (parts.FREQ !== "YEARLY") parts.BYWEEKNO = undefined;
    if (["MONTHLY", "WEEKLY", "DAILY"].includes(parts.FREQ)) parts.BYYEARDAY = undefined;
    if (parts.FREQ === "WEEKLY") parts.BYMONTHDAY = undefined;
    if (Object.entries(parts).filter(([name, value]) => name.startsWith("BY") && value).length === 1)
      parts.BYSETPOS = undefined;
    // dateutil intersects weekdays with and without ordinals, and fails on an ordinal beyond the month.
    if (ordinalWeekdays && !parts.BYWEEKNO && ["YEARLY", "MONTHLY"].includes(parts.FREQ)) {
      const max = parts.FREQ === "MONTHLY" || parts.BYMONTH ? 5 : 52;
      parts.BYDAY = ordinalWeekdays.map(([ordinal, day]) => `${ordinal % max || max}${day}`);
    }
    // dateutil counts BYSETPOS in the first week from the start, not from WKST.
    const daysIntoWeek = (new Date(start).getUTCDay() - WEEKDAYS.indexOf(parts.WKST ?? "MO") + 7) % 7;
    const startTime = parts.FREQ === "WEEKLY" && parts.BYSETPOS ? start - daysIntoWeek * DAY : start;
    if (untilMs !== undefined && !parts.COUNT) parts.UNTIL = formatIso(startTime + untilMs).replaceAll(/[-:Z]/g, "");
    const rule = Object.entries(parts).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
    return { rule: rule.join(";"), start: formatIso(startTime).slice(0, -1), limit: OCCURRENCE_LIMIT };
  });

describe("recurrence rules, against python-dateutil", () => {
  it(`have the same occurrences and counts, for ${RULE_COUNT} generated rules`, async function () {
    this.timeout(RULE_COUNT * 60);
    const cases = await fc.sample(generatedCases, { seed: SEED, numRuns: RULE_COUNT });
    // A version manager's python3 may hide the system's, which has the Debian package.
    const python = ["python3", "/usr/bin/python3"].find(
      (path) => spawnSync(path, ["-c", "import dateutil"]).status === 0,
    );
    expect(python, "a Python with python-dateutil installed").to.be.a("string");
    const script = `${import.meta.dirname}/expand-with-dateutil.py`;
    const results = JSON.parse(execFileSync(python, [script], { input: JSON.stringify(cases), maxBuffer: 2 ** 28 }));
    for (const [index, { rule, start }] of cases.entries()) {
      const { times, isComplete } = results[index];
      const trigger = { rrule: rule, startAt: start };
      const label = `${rule} from ${start}`;
      expect(listFireTimes(trigger, isComplete ? OCCURRENCE_LIMIT : times.length), label).to.deep.equal(times);
      if (times.length < 2) continue;
      const timeline = new Timeline(
        parseScheduleSyntax(trigger, "UTC"),
        { startTime: parseMs(`${start}Z`) },
        undefined,
      );
      const [first, last] = [parseMs(times[0]), parseMs(times.at(-1))];
      expect(timeline.findFirst(parseMs(times.at(-2)) + 1), label).to.equal(last);
      expect(timeline.count(first + 1, last, Infinity).count, label).to.equal(times.length - 1);
    }
    expect(results.filter(({ isComplete }) => isComplete).length).to.be.above(RULE_COUNT * 0.7);
  });
});
