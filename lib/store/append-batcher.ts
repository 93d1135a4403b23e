import type { RunLogStore } from "./run-log-store.ts";

export interface LogAppend {
  readonly id: string;
  readonly segment: number;
  readonly lines: string;
}

/** The `maxConcurrentWrites` of a store that batches its appends. */
export const MAX_BATCHED_APPENDS = 100;
const MAX_BATCH_LENGTH = 1024 * 1024;

/**
 * Returns an `append` that passes concurrent calls to `storeBatch` together, one batch at a time. The calls of a batch
 * settle together, so their runs end together and share the next commit.
 */
export function batchAppends(storeBatch: (batch: readonly LogAppend[]) => Promise<void>): RunLogStore["append"] {
  const queue: (LogAppend & PromiseWithResolvers<void>)[] = [];
  let isDraining = false;

  async function drainQueue(): Promise<void> {
    while (queue.length > 0) {
      let [count, length] = [0, 0];
      while (count < queue.length && length < MAX_BATCH_LENGTH) length += (queue[count++] as LogAppend).lines.length;
      const batch = queue.splice(0, count);
      const stored = storeBatch(batch);
      for (const { resolve } of batch) resolve(stored);
      await stored.catch(() => {});
    }
    isDraining = false;
  }

  return (id, segment, lines) => {
    const append = { ...Promise.withResolvers<void>(), id, segment, lines };
    queue.push(append);
    if (!isDraining) process.nextTick(drainQueue);
    isDraining = true;
    return append.promise;
  };
}
