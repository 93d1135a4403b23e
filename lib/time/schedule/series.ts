/** The instants of one kind of schedule, before its start, end and calendar are applied. */
export interface Series {
  /** True if the series repeats every week, apart from offset transitions. */
  readonly isWeekly: boolean;
  /** Returns the first instant strictly after `after`, or Infinity. */
  next(after: number): number;
  /** Counts the instants from `from` to `until`, both included. */
  count(from: number, until: number): number;
}

/** Implements `count` for a series whose instants cannot be counted by arithmetic. */
export function countByIteration(series: Series, from: number, until: number): number {
  let count = 0;
  for (let time = series.next(from - 1); time <= until; time = series.next(time)) count++;
  return count;
}

/** Limits `series` to its first `total` instants at or after `start`. */
export function limitSeries(series: Series, start: number, total: number): Series {
  const countTo = (until: number): number => (until < start ? 0 : series.count(start, until));
  return {
    isWeekly: series.isWeekly,
    next(after) {
      const time = series.next(after);
      return countTo(time) <= total ? time : Infinity;
    },
    count: (from, until) => Math.min(total, countTo(until)) - Math.min(total, countTo(from - 1)),
  };
}

/** Limits `series` to the instants from `start` to `end`, both included. */
export function clipSeries(series: Series, start: number, end: number): Series {
  return {
    isWeekly: series.isWeekly,
    next(after) {
      const time = after < end ? series.next(Math.max(after, start - 1)) : Infinity;
      return time <= end ? time : Infinity;
    },
    count: (from, until) => series.count(Math.max(from, start), Math.min(until, end)),
  };
}
