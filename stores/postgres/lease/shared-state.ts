// What `LeaseKeeper` and its thread share.

export interface LeaseThreadData {
  /** The qualified name of the `nodes` table. */
  readonly table: string;
  readonly node: string;
  readonly leaseMs: number;
  /** Values of `getProcessTimeMs`, at the indexes below. */
  readonly times: BigInt64Array;
}

/** When the scheduler last began a renewal that succeeded. */
export const RENEWED_AT_INDEX = 0;
/** When the thread last began an extension that succeeded; 0 if it has made none. */
export const EXTENDED_AT_INDEX = 1;

/** Monotonic, and unlike `performance.now` the same in every thread. */
export const getProcessTimeMs = (): number => Number(process.hrtime.bigint() / 1_000_000n);

export const readTime = (times: BigInt64Array, index: number): number => Number(Atomics.load(times, index));

export function writeTime(times: BigInt64Array, index: number, timeMs: number): void {
  Atomics.store(times, index, BigInt(timeMs));
}
