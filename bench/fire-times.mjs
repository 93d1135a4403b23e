// Measures the computation of fire iterations, without a store. Run `npm run build`, then `node bench/fire-times.mjs [COUNT]`.
// Rates are per second of CPU time.
import { parseCalendar } from "../lib/time/calendar/calendar.ts";
import { compileCron } from "../lib/time/cron/cron.ts";
import { resolveMisfire } from "../lib/time/schedule/misfire.ts";
import { computeFirstFireTime, computeNextFireTime } from "../lib/time/schedule/occurrences.ts";
import { parseSchedule } from "../lib/time/schedule/schedule.ts";

const count = Number(process.argv[2] ?? 100_000);
const zones = ["America/New_York", "Europe/Athens", "Asia/Kathmandu", "Australia/Lord_Howe"];
const start = Date.UTC(2027, 2, 10);
const WEEK_MS = 7 * 86_400_000;
const anchor = { startTime: start };
const getSampleTime = (i) => start + ((i * 1_000_003) % 31_536_000) * 1000;

function measureRate(name, iterations, step) {
  const before = process.cpuUsage();
  let resultCount = 0;
  for (let i = 0; i < iterations; i++) if (step(i) !== undefined) resultCount++;
  const { user, system } = process.cpuUsage(before);
  const perSecond = Math.round(iterations / ((user + system) / 1e6));
  console.log(
    JSON.stringify({
      name,
      iterations,
      resultCount,
      perSecond,
      rssMb: Math.round(process.memoryUsage.rss() / 2 ** 20),
    }),
  );
}

const days = ["* * ?", "? * MON-FRI", "L * ?", "? * FRI#3", "15W */2 ?", "1,15 JAN-JUN ?"];
const createDistinctCron = (i) =>
  `${i % 60} ${Math.floor(i / 60) % 60} ${Math.floor(i / 3600) % 24} ${days[Math.floor(i / 86_400) % 6]}`;
const createDistinctFields = (i) => `${i % 60},${Math.floor(i / 60) % 60},${Math.floor(i / 3600) % 60} 0 * * * ?`;
const createSchedule = (input, i = 0) => parseSchedule(input, zones[i % zones.length]);

const crons = days.flatMap((day) =>
  ["*/5 * *", "0 */15 9-17", "0 30 2"].map((time) => compileCron(`${time} ${day}`, zones[0])),
);
measureRate("next, with a zone", count * 50, (i) => crons[i % crons.length].next(getSampleTime(i)));
measureRate("declare at", count * 10, (i) =>
  computeFirstFireTime(createSchedule({ at: start + i }), { startTime: start + i }),
);
measureRate("declare one expression", count * 10, (i) =>
  computeFirstFireTime(createSchedule({ cron: "0 0 2 * * ?" }, i), anchor),
);
measureRate("declare all-different expressions", count, (i) =>
  computeFirstFireTime(createSchedule({ cron: createDistinctCron(i) }, i), anchor),
);
measureRate("declare all-different fields", count, (i) =>
  computeFirstFireTime(createSchedule({ cron: createDistinctFields(i) }, i), anchor),
);

const officeHours = parseCalendar({
  type: "daily",
  from: "09:00",
  to: "17:00",
  invert: true,
  base: { type: "weekly", exclude: ["SAT", "SUN"], base: { type: "annual", exclude: ["12-25", "01-01"] } },
});
const kinds = {
  cron: { cron: "* * * * * ?" },
  every: { every: "1s" },
  calendarInterval: { calendarInterval: { count: 1, unit: "day" } },
  dailyInterval: { dailyInterval: { count: 1, unit: "second", from: "08:00", to: "18:00" } },
};
const noon = { startTime: start + 17 * 3_600_000 };
for (const [kind, input] of Object.entries(kinds)) {
  const schedule = createSchedule(input);
  for (const [suffix, calendar] of [
    ["", undefined],
    [", with a calendar", officeHours],
  ]) {
    const due = computeFirstFireTime(schedule, noon, calendar);
    measureRate(`${kind}: next${suffix}`, count, (i) =>
      computeNextFireTime(schedule, noon, getSampleTime(i), calendar),
    );
    measureRate(
      `${kind}: a week missed${suffix}`,
      count,
      (i) => resolveMisfire(schedule, noon, due, due + WEEK_MS + i, calendar, 100_000).missed,
    );
  }
}

const excludesAll = parseCalendar({ type: "cron", exclude: "* * * * * ?" });
const nightly = createSchedule({ cron: "0 0 2 * * ?" });
const daytime = parseCalendar({ type: "daily", from: "00:00", to: "06:00" });
measureRate("a calendar that excludes everything", count, () => computeFirstFireTime(nightly, anchor, excludesAll));
measureRate("a calendar that excludes every occurrence", count / 100, () =>
  computeFirstFireTime(nightly, anchor, daytime),
);
measureRate("the same, with holidays", count / 1000, () => computeFirstFireTime(nightly, anchor, officeHours));
