import { setImmediate } from "node:timers/promises";

const DEFAULT_ITEMS_PER_YIELD = 1000;
/** Each yield may wait for a slice of a snapshot, so a fast scan that yielded more often would take many times as long. */
const MIN_SLICE_MS = 4;

/** Yields to the event loop periodically, so that firing continues. Stops early if `visit` returns false. */
export async function forEachYielding<R>(
  records: Iterable<R>,
  visit: (record: R) => unknown,
  itemsPerYield = DEFAULT_ITEMS_PER_YIELD,
): Promise<void> {
  let count = 0;
  let resumedAtMs = -Infinity;
  for (const record of records) {
    if (visit(record) === false) return;
    if (++count % itemsPerYield !== 0 || performance.now() - resumedAtMs < MIN_SLICE_MS) continue;
    await setImmediate();
    resumedAtMs = performance.now();
  }
}

/** A computation that may be suspended at each `yield`. It yields every few milliseconds. */
export type Resumable<R> = Generator<void, R, void>;

export function runToCompletion<R>(computation: Resumable<R>): R {
  for (;;) {
    const step = computation.next();
    if (step.done) return step.value;
  }
}

/** Calls `visit` with consecutive slices of `items`, and yields after each. */
export function* forEachSlice<T>(
  items: readonly T[],
  sliceLength: number,
  visit: (slice: readonly T[]) => void,
): Resumable<void> {
  for (let start = 0; start < items.length; start += sliceLength) {
    visit(items.slice(start, start + sliceLength));
    yield;
  }
}
