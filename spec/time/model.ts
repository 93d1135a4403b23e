// A slow model of the rules that shares no code with lib/time. It samples the wall time through Intl every quarter of an
// hour around an offset transition, and every generated schedule and calendar falls on that grid.
export const TICK_MS = 15 * 60_000;
export const DAY = 86_400_000;
export const WEEKDAY_NAMES = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];
export const TICK_COUNT = 6 * 96;

const TRANSITIONS = [
  ["America/New_York", "2027-03-14"],
  ["America/New_York", "2027-11-07"],
  ["Australia/Lord_Howe", "2027-04-03"],
  ["Australia/Lord_Howe", "2027-10-02"],
  ["America/Sao_Paulo", "2017-10-15"], // Midnight is skipped.
  ["America/Sao_Paulo", "2018-02-18"], // The last hour of a day repeats.
  ["America/St_Johns", "2012-11-04"],
  ["America/Havana", "2024-11-03"], // Midnight repeats.
  ["America/Nuuk", "2024-03-31"], // The last hour of a day is skipped.
  ["Antarctica/Troll", "2027-10-31"], // Two hours repeat.
  ["Pacific/Apia", "2011-12-30"], // A whole day is skipped.
  ["Asia/Kathmandu", "2028-02-29"],
];

export const SCENARIOS = TRANSITIONS.map(([timeZone, date]) => {
  const { format } = new Intl.DateTimeFormat("sv-SE", { timeZone, dateStyle: "short", timeStyle: "medium" });
  const start = Date.parse(date) - 3 * DAY;
  // Two more days on each side let the model see every window that touches the scenario.
  const ticks = Array.from({ length: TICK_COUNT + 4 * 96 }, (_, index) => {
    const time = start - 2 * DAY + index * TICK_MS;
    return { time, wallTime: Date.parse(`${format(time).replace(" ", "T")}Z`) };
  });
  return { timeZone, start, end: start + TICK_COUNT * TICK_MS, ticks };
});

const findFirstTick = (scenario, wallTime) => scenario.ticks.find((tick) => tick.wallTime >= wallTime);
const sinceMidnight = (text) => Date.parse(`1970-01-01T${text}Z`);

export function computeCronTimes(scenario, { minutes, hours, weekdays }) {
  const matches = (wallTime) => {
    const date = new Date(wallTime);
    return (
      minutes.includes(date.getUTCMinutes()) &&
      hours.includes(date.getUTCHours()) &&
      weekdays.includes(WEEKDAY_NAMES[date.getUTCDay()])
    );
  };
  if (hours.length === 24) return scenario.ticks.filter(({ wallTime }) => matches(wallTime)).map(({ time }) => time);
  const times = [];
  let reached = scenario.ticks[0].wallTime;
  for (const { time, wallTime } of scenario.ticks) {
    for (; reached <= wallTime; reached += TICK_MS) if (matches(reached)) times.push(time);
  }
  return times;
}

export function computeDailyTimes(scenario, { count, from, to, days }) {
  const times = [];
  for (let day = scenario.start - DAY; day <= scenario.end; day += DAY) {
    if (!days.includes(WEEKDAY_NAMES[new Date(day).getUTCDay()])) continue;
    const closes = findFirstTick(scenario, day + sinceMidnight(to)).time;
    const opens = findFirstTick(scenario, day + sinceMidnight(from)).time;
    for (let elapsed = 0; elapsed <= sinceMidnight(to) - sinceMidnight(from); elapsed += count * 60_000)
      if (opens + elapsed <= closes) times.push(opens + elapsed);
  }
  return times;
}

export function computeWallStepTimes(scenario, startAt, { count, skipMissingHour }) {
  const times = [startAt];
  const origin = scenario.ticks.find(({ time }) => time === startAt).wallTime;
  for (let wallTime = origin + count * DAY; findFirstTick(scenario, wallTime); wallTime += count * DAY) {
    const tick = findFirstTick(scenario, wallTime);
    if (tick.wallTime === wallTime || !skipMissingHour) times.push(tick.time);
  }
  return times;
}

export function isExcludedInModel(scenario, calendar, time) {
  if (!calendar) return false;
  const { wallTime } = scenario.ticks[(time - scenario.ticks[0].time) / TICK_MS];
  const date = new Date(wallTime);
  const clock = date.toISOString().slice(11, 16);
  const { type, exclude, from, to, invert } = calendar;
  const excluded = {
    weekly: () => exclude.includes(WEEKDAY_NAMES[date.getUTCDay()]),
    monthly: () => exclude.includes(date.getUTCDate()),
    cron: () => exclude.split(" ")[2].split(",").includes(String(date.getUTCHours())),
    daily: () => (from <= to ? clock >= from && clock <= to : clock >= from || clock <= to) !== invert,
  }[type]();
  return excluded || isExcludedInModel(scenario, calendar.base, time);
}
