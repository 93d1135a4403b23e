// The contract between `lib/run-logs` and a store. `spec/contract/run-logs.ts` tests it.

/** `offset` starts at 0 in each segment, and its unit is the store's choice. */
export interface SegmentPosition {
  readonly segment: number;
  readonly offset: number;
}

export interface StoredLines {
  /** Whole lines only. */
  readonly lines: string;
  readonly next: SegmentPosition;
}

/**
 * Keeps append-only logs outside transactions, and syncs nothing. A log is a sequence of numbered segments, so that its
 * middle can be deleted. One process writes a log, and any process may read or delete it at any time.
 */
export interface RunLogStore {
  /** The default of the scheduler's `logs.maxSize`. */
  readonly defaultMaxBytes: number;
  /** How many calls of `append` and `deleteSegment` may overlap. Those of one log never do. */
  readonly maxConcurrentWrites: number;
  /** Creates the log and the segment if necessary. After a rejection, any prefix of `lines` may be stored. */
  append(id: string, segment: number, lines: string): Promise<void>;
  /** Returns about `maxBytes` of the first lines at or after `position`, or undefined if there are none. */
  read(id: string, position: SegmentPosition, maxBytes: number): Promise<StoredLines | undefined>;
  deleteSegment(id: string, segment: number): Promise<void>;
  deleteLogs(ids: readonly string[]): Promise<void>;
  /** Returns the ids that start with `prefix`, which is empty or at least two hex digits, in no particular order. */
  listIds(prefix: string): Promise<string[]>;
  /** Returns the stored bytes of every log, by id. */
  listSizes(): Promise<Map<string, number>>;
}
