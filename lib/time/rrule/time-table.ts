// The times of day that a rule allows, in seconds since midnight.
import { memoize } from "../../common/memoize.ts";

export const SECONDS_PER_DAY = 86_400;

export interface TimeParts {
  /** The length of one period of the rule, or of a day if that is shorter. */
  readonly unitSeconds: number;
  /** How many units lie between two periods that the rule uses. */
  readonly step: number;
  /** A list for a field shorter than the unit is required and expands it. Any other list is optional and limits it. */
  readonly hours: readonly number[] | undefined;
  readonly minutes: readonly number[] | undefined;
  readonly seconds: readonly number[] | undefined;
  /** BYSETPOS, if a period is at most a day. */
  readonly positions: readonly number[] | undefined;
}

export const NO_TIMES: readonly number[] = [];

/** Converts BYSETPOS to ascending indexes into a set of `size` items. */
export function toSetIndexes(positions: readonly number[], size: number): number[] {
  const indexes = positions.map((position) => (position > 0 ? position - 1 : size + position));
  return [...new Set(indexes)].filter((index) => index >= 0 && index < size).sort((a, b) => a - b);
}

/** Returns how many of the ascending `times` are less than `limit`. */
export function countTimesBefore(times: readonly number[], limit: number): number {
  let low = 0;
  for (let high = times.length; low < high;) {
    const middle = (low + high) >> 1;
    if ((times[middle] as number) < limit) low = middle + 1;
    else high = middle;
  }
  return low;
}

export class TimeTable {
  readonly #parts: TimeParts;
  /** The occurrences within one unit. */
  readonly #offsets: readonly number[];
  /** Each unit of the day belongs to one phase, so the lists have at most 86,400 items in total. */
  readonly #timesByPhase = new Map<number, readonly number[]>();

  constructor(parts: TimeParts) {
    const { unitSeconds, hours, minutes, seconds, positions } = parts;
    const expand = (offsets: number[], values: readonly number[] = [], size = 1): number[] =>
      size < unitSeconds ? offsets.flatMap((offset) => values.map((value) => offset + value * size)) : offsets;
    const offsets = expand(expand(expand([0], hours, 3600), minutes, 60), seconds, 1);
    this.#parts = parts;
    this.#offsets = positions
      ? toSetIndexes(positions, offsets.length).map((index) => offsets[index] as number)
      : offsets;
  }

  /** `phase` is the index, within the day, of the first unit that the rule's interval reaches. */
  getTimes(phase: number): readonly number[] {
    if (phase * this.#parts.unitSeconds >= SECONDS_PER_DAY) return NO_TIMES;
    return this.#timesByPhase.get(phase) ?? this.#timesByPhase.getOrInsert(phase, this.#computeTimes(phase));
  }

  #computeTimes(phase: number): number[] {
    const { unitSeconds, step, hours, minutes, seconds } = this.#parts;
    const times: number[] = [];
    const isAllowed = (values: readonly number[] | undefined, size: number, time: number): boolean =>
      size < unitSeconds || values === undefined || values.includes(Math.floor(time / size) % 60);
    for (let time = phase * unitSeconds; time < SECONDS_PER_DAY; time += step * unitSeconds) {
      if (!isAllowed(hours, 3600, time) || !isAllowed(minutes, 60, time) || !isAllowed(seconds, 1, time)) continue;
      for (const offset of this.#offsets) times.push(time + offset);
    }
    return times;
  }
}

const compileTable = memoize(1024, (json: string) => new TimeTable(JSON.parse(json)));

export const getTimeTable = (parts: TimeParts): TimeTable => compileTable(JSON.stringify(parts));
