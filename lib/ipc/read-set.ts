// The owner's side of optimistic-transaction.ts: it evaluates a client's reads, and applies its writes if the reads are unchanged.
import { hash, randomInt } from "node:crypto";
import { createInputError, formatValue, validateEnum } from "../common/validation.ts";
import type { HistoryRecord, QueuedRecord } from "../model/records.ts";
import { type Records, TABLES, type Table } from "../model/tables.ts";
import type { ChangeSet } from "../store/change-set.ts";
import type { StoreView } from "../store/store.ts";

export type AnyRecord = Records[Table];
export type ReadMethod = Exclude<keyof StoreView, "now" | "shouldDefer" | "findUnvalidated">;

export interface ReadSet {
  /** The time of the transaction. Absent until the owner has supplied it. */
  readonly now: number | undefined;
  /** Each call is the JSON of a method of `StoreView` and its arguments. `version` is null if it was never fetched. */
  readonly reads: readonly (readonly [call: string, version: string | null])[];
}

export interface ReadUpdates {
  readonly now: number;
  /** The reads whose version differs. `index` refers to `ReadSet.reads`. */
  readonly updates: readonly (readonly [index: number, version: string, records: readonly AnyRecord[]])[];
}

export interface ValidatedWrites extends ReadSet {
  readonly records: readonly (readonly [table: Table, id: string, record: AnyRecord | null])[];
  readonly purgedKeys: readonly string[];
  readonly history: readonly HistoryRecord[];
}

const READ_METHODS: readonly ReadMethod[] = ["get", "find", "getAll", "findDue", "findBlocked", "findByTime"];

/** Records are immutable, so their identity is their version. The origin is random, so that no other owner's matches. */
const recordVersions = new WeakMap<AnyRecord, number>();
let lastVersion = randomInt(2 ** 47);

function computeVersion(records: readonly AnyRecord[]): string {
  const versions = records.map((record) => recordVersions.getOrInsertComputed(record, () => ++lastVersion)).join();
  return records.length > 2 ? hash("sha256", versions, "base64") : versions;
}

function evaluateRead(view: StoreView, call: string, now: number): AnyRecord[] {
  const [name, ...args] = JSON.parse(call) as [string, ...unknown[]];
  const method = validateEnum(name, READ_METHODS, ["method"]);
  // JSON turns an infinite limit into null.
  const found = Reflect.apply(
    view[method],
    view,
    args.map((value) => value ?? Infinity),
  );
  if (method === "get") return found ? [found] : [];
  return method === "findDue" ? found.filter(({ dueAt }: QueuedRecord) => (dueAt as number) <= now) : found;
}

export function refreshReads(view: StoreView, { now = view.now, reads }: ReadSet): ReadUpdates {
  const updates: [number, string, AnyRecord[]][] = [];
  for (const [index, [call, knownVersion]] of reads.entries()) {
    const records = evaluateRead(view, call, now);
    const version = computeVersion(records);
    if (version !== knownVersion) updates.push([index, version, records]);
  }
  return { now, updates };
}

/** Writes nothing if it returns any update. */
export function applyWrites(changeSet: ChangeSet, view: StoreView, request: ValidatedWrites): ReadUpdates {
  const refreshed = refreshReads(view, request);
  if (refreshed.updates.length > 0) return refreshed;
  for (const [table, id, record] of request.records) {
    // A write that throws inside the store would fail every transaction of its group commit.
    if (!TABLES.includes(table) || typeof id !== "string" || (record && record.id !== id))
      throw createInputError(["records"], `Cannot write ${formatValue(id)} to the table ${formatValue(table)}.`);
    if (record) changeSet.put(table, record);
    else changeSet.delete(table, id);
  }
  for (const key of request.purgedKeys) changeSet.deleteHistory(key);
  for (const entry of request.history) changeSet.appendHistory(entry);
  return refreshed;
}
