import { expect } from "chai";
import { Cron } from "croner";
import * as fc from "fast-check";
import { getExclusionReason, parseCalendar } from "../../lib/time/calendar/calendar.ts";
import { compileCron } from "../../lib/time/cron/cron.ts";
import { resolveMisfire } from "../../lib/time/schedule/misfire.ts";
import { computeSpan, fireTimes } from "../../lib/time/schedule/occurrences.ts";
import { parseSchedule } from "../../lib/time/schedule/schedule.ts";
import { getDaysInMonth, getWeekday, toCivilDate, toEpochDay } from "../../lib/time/zone/civil.ts";
import { getZone } from "../../lib/time/zone/zone.ts";
import {
  computeCronTimes,
  computeDailyTimes,
  computeWallStepTimes,
  DAY,
  isExcludedInModel,
  SCENARIOS,
  TICK_COUNT,
  TICK_MS,
  WEEKDAY_NAMES,
} from "./model.ts";

const assertProperty = (arbitraries, test, numRuns = 600) =>
  fc.assert(fc.property(...arbitraries, test), { seed: 2027, numRuns });
const createRange = (length, first = 0) => Array.from({ length }, (_, index) => first + index);
const nonEmptySubarray = (values) => fc.subarray(values, { minLength: 1 });
const integerBetween = (min, max) => fc.integer({ min, max });
const clock = integerBetween(0, 95).map((quarter) => new Date(quarter * TICK_MS).toISOString().slice(11, 16));
const weekdays = fc.oneof(fc.constant(WEEKDAY_NAMES), nonEmptySubarray(WEEKDAY_NAMES));

/** Each kind returns a trigger's fields and the model's times for it, from the scenario and the start. */
const kinds = fc.oneof(
  fc
    .record({
      minutes: nonEmptySubarray([0, 15, 30, 45]),
      hours: fc.oneof(
        fc.constant(createRange(24)),
        nonEmptySubarray([0, 1, 2, 3, 23]),
        nonEmptySubarray(createRange(24)),
      ),
      weekdays,
    })
    .map((fields) => ({
      input: { cron: `0 ${fields.minutes} ${fields.hours} ? * ${fields.weekdays}` },
      model: (scenario) => computeCronTimes(scenario, fields),
    })),
  fc
    .record({ minutes: nonEmptySubarray([0, 15, 30, 45]), hours: nonEmptySubarray([0, 1, 2, 3, 12, 23]), weekdays })
    .map((fields) => ({
      input: {
        rrule: `FREQ=MINUTELY;BYMINUTE=${fields.minutes};BYHOUR=${fields.hours};BYDAY=${fields.weekdays.map((day) => day.slice(0, 2))}`,
      },
      model: (scenario) => computeCronTimes(scenario, fields),
    })),
  fc.tuple(integerBetween(1, 12), clock, clock, weekdays).map(([quarters, one, other, days]) => {
    const [from, to] = [one, other].sort();
    const dailyInterval = { count: quarters * 15, unit: "minute", from, to, days };
    return { input: { dailyInterval }, model: (scenario) => computeDailyTimes(scenario, dailyInterval) };
  }),
  fc
    .record({
      count: integerBetween(1, 2),
      unit: fc.constant("day"),
      preserveHour: fc.boolean(),
      skipMissingHour: fc.boolean(),
    })
    .map((calendarInterval) => ({
      input: { calendarInterval },
      model: (scenario, startAt) => computeWallStepTimes(scenario, startAt, calendarInterval),
    })),
  fc.tuple(integerBetween(1, 20), integerBetween(0, 300)).map(([quarters, repeat]) => ({
    input: { every: quarters * TICK_MS, repeat },
    model: (_, startAt) => createRange(repeat + 1).map((step) => startAt + step * quarters * TICK_MS),
  })),
);

const layer = fc.oneof(
  fc.record({ type: fc.constant("weekly"), exclude: fc.subarray(WEEKDAY_NAMES, { maxLength: 3 }) }),
  fc.record({ type: fc.constant("monthly"), exclude: fc.subarray(createRange(31, 1), { maxLength: 12 }) }),
  fc.record({ type: fc.constant("daily"), from: clock, to: clock, invert: fc.boolean() }),
  nonEmptySubarray(createRange(24)).map((hours) => ({ type: "cron", exclude: `* * ${hours} * * ?` })),
);
const calendars = fc
  .array(layer, { maxLength: 2 })
  .map((layers) => layers.reduce((base, top) => ({ ...top, base }), undefined));

const testCases = fc
  .tuple(integerBetween(0, SCENARIOS.length - 1), kinds, calendars, integerBetween(0, 3 * 96))
  .map(([index, kind, calendar, tick]) => {
    const scenario = SCENARIOS[index];
    const startAt = scenario.start + tick * TICK_MS;
    const isInScenario = (time) =>
      time >= startAt && time < scenario.end && !isExcludedInModel(scenario, calendar, time);
    const trigger = { ...kind.input, timeZone: scenario.timeZone, startAt, endAt: scenario.end - 1 };
    return { index, trigger, calendar, times: [...new Set(kind.model(scenario, startAt))].filter(isInScenario) };
  });
const offsetsMs = fc
  .tuple(integerBetween(0, TICK_COUNT - 1), integerBetween(-1, 1))
  .map(([tick, deltaMs]) => tick * TICK_MS + deltaMs);
/** An occurrence that these layers exclude is dropped, not moved. */
const selectEveryDayLayers = (calendar) => {
  const base = calendar.base && selectEveryDayLayers(calendar.base);
  return calendar.type === "daily" || calendar.type === "cron" ? { ...calendar, base } : base;
};
const toSpan = (times) =>
  times.length === 0 ? undefined : { from: times[0], to: times.at(-1), count: times.length, exact: true };

describe("occurrences around clock changes, against a brute-force model", () => {
  it("are the model's, from the start and after any instant", async () => {
    await assertProperty([testCases, offsetsMs], ({ index, trigger, calendar, times }, offsetMs) => {
      const after = SCENARIOS[index].start + offsetMs;
      expect(fireTimes(trigger, { count: 1000, calendar }).map(Number)).to.deep.equal(times);
      expect(fireTimes(trigger, { count: 1, calendar, after }).map(Number)).to.deep.equal(
        times.filter((time) => time > after).slice(0, 1),
      );
    });
  });

  it("are moved by ifExcluded as they would be one at a time", async () => {
    await assertProperty(
      [testCases, fc.constantFrom("previous", "next"), offsetsMs],
      ({ index, trigger, calendar }, ifExcluded, offsetMs) => {
        fc.pre(calendar !== undefined);
        const { timeZone, start } = SCENARIOS[index];
        const zone = getZone(timeZone);
        const parsedCalendar = parseCalendar(calendar);
        const dayCounts = createRange(61).map((distance) => (ifExcluded === "next" ? distance : -distance));
        const move = (source) =>
          dayCounts
            .values()
            .map((dayCount) => (dayCount === 0 ? source : zone.toInstant(zone.toWallTime(source) + dayCount * DAY)))
            .find((time) => !getExclusionReason(parsedCalendar, time, timeZone)) ?? [];
        const expected = [
          ...new Set(
            fireTimes(trigger, { count: 1000, calendar: selectEveryDayLayers(calendar) })
              .map(Number)
              .flatMap(move),
          ),
        ].sort((a, b) => a - b);
        const moved = { ...trigger, ifExcluded };
        expect(fireTimes(moved, { count: 1000, calendar }).map(Number)).to.deep.equal(expected);
        const span = computeSpan(
          parseSchedule(moved, "UTC"),
          { startTime: trigger.startAt },
          start + offsetMs,
          Infinity,
          parsedCalendar,
          1000,
        );
        expect(span).to.deep.equal(toSpan(expected.filter((time) => time >= start + offsetMs)));
      },
    );
  });

  it("are counted exactly in any range", async () => {
    await assertProperty([testCases, offsetsMs, offsetsMs], ({ index, trigger, calendar, times }, one, other) => {
      const from = SCENARIOS[index].start + Math.min(one, other);
      const until = SCENARIOS[index].start + Math.max(one, other);
      const span = computeSpan(
        parseSchedule(trigger, "UTC"),
        { startTime: trigger.startAt },
        from,
        until,
        calendar && parseCalendar(calendar),
        1000,
      );
      expect(span).to.deep.equal(toSpan(times.filter((time) => time >= from && time <= until)));
    });
  });

  it("are each run, replaced by a catch-up run or reported after a misfire", async () => {
    const policies = fc.oneof(
      fc.constantFrom({ misfire: "fire-once-now" }, { misfire: "do-nothing" }),
      fc.record({ catchUp: integerBetween(1, 9) }),
    );
    await assertProperty(
      [testCases, policies, integerBetween(3 * 96, TICK_COUNT - 1)],
      ({ index, trigger, calendar, times }, policy, tick) => {
        const now = SCENARIOS[index].start + tick * TICK_MS;
        const late = times.filter((time) => time <= now);
        fc.pre(late.length > 0 && late.length < times.length);
        const schedule = parseSchedule({ ...trigger, ...policy }, "UTC");
        const { next, missed } = resolveMisfire(
          schedule,
          { startTime: trigger.startAt },
          late[0],
          now,
          calendar && parseCalendar(calendar),
          1000,
        );
        const firesNow = policy.misfire === "fire-once-now" && !isExcludedInModel(SCENARIOS[index], calendar, now);
        const skipped = Math.max(0, late.length - (policy.catchUp ?? (firesNow ? 1 : 0)));
        expect(missed).to.deep.equal(toSpan(late.slice(0, skipped)));
        expect(next).to.equal(firesNow ? now : times[skipped]);
      },
    );
  });
});

describe("date arithmetic", () => {
  it("agrees with Date in every year", async () => {
    await assertProperty([integerBetween(-719_162, 2_932_896)], (number) => {
      const date = new Date(number * DAY);
      const [year, month, day] = [date.getUTCFullYear(), date.getUTCMonth() + 1, date.getUTCDate()];
      expect(toCivilDate(number)).to.deep.equal({ year, month, day });
      expect([toEpochDay(year, month, day), getWeekday(number)]).to.deep.equal([number, date.getUTCDay()]);
      date.setUTCMonth(month, 0);
      expect(getDaysInMonth(year, month)).to.equal(date.getUTCDate());
    });
  });

  it("computes the same wall time as Intl in any zone", async () => {
    await assertProperty(
      [fc.constantFrom(...Intl.supportedValuesOf("timeZone")), integerBetween(-2e9, 4e9)],
      (timeZone, seconds) => {
        const shown = new Date(seconds * 1000).toLocaleString("sv-SE", { timeZone });
        expect(getZone(timeZone).toWallTime(seconds * 1000)).to.equal(Date.parse(`${shown.replace(" ", "T")}Z`));
      },
      300,
    );
  });

  it("finds the same Unix cron times as croner's own search", async () => {
    const cronField = (min, max) =>
      fc.oneof(
        fc.constant("*"),
        nonEmptySubarray(createRange(max - min + 1, min)).map(String),
        integerBetween(min, max - 1).map((from) => `${from}-${max}/2`),
      );
    await assertProperty(
      [
        fc.tuple(cronField(0, 59), cronField(0, 23), cronField(1, 28), cronField(1, 12), cronField(0, 6)),
        integerBetween(1e9, 2e9),
      ],
      (fields, seconds) => {
        const expression = fields.join(" ");
        const expected = new Cron(expression, { utcOffset: 0 }).nextRun(new Date(seconds * 1000));
        expect(compileCron(expression, "UTC").next(seconds * 1000)).to.equal(expected.getTime());
      },
    );
  });
});
