// A row costs the server far more than its bytes do. So a transaction that writes many enqueued fires stores those that
// agree in every indexed column as one row, a batch. Its `id` and `record` are those of its first fire.
import { DeltaEncoder, type DeltaItem, decodeDeltas } from "../../../lib/common/delta.ts";
import type { FinishedFireRecord, FireRecord } from "../../../lib/model/records.ts";
import { hasTrigger, type Table } from "../../../lib/model/tables.ts";
import { type AnyRecord, type Column, defineTextColumn } from "./row-mapping.ts";

export const BATCHED_TABLES: readonly Table[] = ["fires", "completedFires"];

export const isBatchedTable = (table: Table): boolean => BATCHED_TABLES.includes(table);

/** Specs lower these, to run every transition on batches. */
export const BATCH_THRESHOLDS = {
  /** The fires of a smaller transaction are likely to change one by one, and would conflict if they shared a row. */
  minWrittenCount: 200,
  minSize: 8,
};
/** A batch without data then fits in a page. */
const MAX_BATCH_SIZE = 100;
const MAX_BATCH_JSON_LENGTH = 64 * 1024;
/** The ids of a batch share this many characters, about a second of their creation time. That bounds a search by id. */
const ID_PREFIX_LENGTH = 7;

type AnyFire = FireRecord & Partial<FinishedFireRecord>;

/** No constraint covers the ids inside a batch. Those of enqueued fires are unique by construction. */
const canJoinBatch = (fire: AnyFire): boolean =>
  fire.cause === "enqueue" &&
  !hasTrigger(fire) &&
  !(fire.blockedBy || fire.abort || fire.concurrencyKey || fire.crashCount || fire.workflow);

const hasSameColumns = (a: AnyFire, b: AnyFire): boolean =>
  a.handler === b.handler &&
  a.priority === b.priority &&
  a.dueAt === b.dueAt &&
  a.node === b.node &&
  a.state === b.state &&
  a.purgeAt === b.purgeAt;

const getJsonLength = ({ data = "", result = "", errors = "", progress = "" }: AnyFire): number =>
  data.length + result.length + errors.length + progress.length;

/** Splits `items` into batches, each in ascending order of ids, and the items that need a row of their own. */
export function groupIntoBatches<Item extends { readonly after: AnyRecord }>(
  items: readonly Item[],
): { batches: Item[][]; singles: Item[] } {
  if (items.length < BATCH_THRESHOLDS.minWrittenCount) return { batches: [], singles: [...items] };
  const groups: Item[][] = [];
  const singles: Item[] = [];
  const openByJob = new Map<unknown, { items: Item[]; last: AnyFire; idPrefix: string; jsonLength: number }>();
  for (const item of items) {
    const fire = item.after as AnyFire;
    if (!canJoinBatch(fire)) {
      singles.push(item);
      continue;
    }
    let open = openByJob.get(fire.job);
    const isFull = open && (open.items.length === MAX_BATCH_SIZE || open.jsonLength > MAX_BATCH_JSON_LENGTH);
    if (
      !open ||
      isFull ||
      !hasSameColumns(open.last, fire) ||
      !fire.id.startsWith(open.idPrefix) ||
      fire.id < open.last.id
    ) {
      open = { items: [], last: fire, idPrefix: fire.id.slice(0, ID_PREFIX_LENGTH), jsonLength: 0 };
      openByJob.set(fire.job, open);
      groups.push(open.items);
    }
    open.items.push(item);
    open.last = fire;
    open.jsonLength += getJsonLength(fire);
  }
  const { batches = [], small = [] } = Object.groupBy(groups, ({ length }) =>
    length >= BATCH_THRESHOLDS.minSize ? "batches" : "small",
  );
  return { batches, singles: singles.concat(...small) };
}

function encodeRecords(records: readonly AnyRecord[]): string {
  const encoder = new DeltaEncoder();
  return JSON.stringify(records.map((record) => encoder.encode(record)));
}

/** Parses the value of `buildRecordsExpression`. */
export function decodeRecords(json: string): AnyRecord | AnyRecord[] {
  const parsed: AnyRecord | DeltaItem[] = JSON.parse(json);
  return Array.isArray(parsed) ? decodeDeltas<AnyRecord>(parsed) : parsed;
}

/** Null in the row of a single fire. */
export const BATCH_COLUMNS: readonly Column<readonly AnyRecord[]>[] = [
  defineTextColumn("batch_last_id", (records) => records.at(-1)?.id),
  { name: "batch_ids", type: "text[]", getValue: (records) => records.map(({ id }) => id).join("\n") },
  { name: "batch_records", type: "json", getValue: encodeRecords },
];

/** SQL for the JSON of a row's record, or of all records of a batch. */
export const buildRecordsExpression = (table: Table): string =>
  isBatchedTable(table) ? "coalesce(batch_records, record)" : "record";

/** SQL for the number of records in a row. */
export const buildSizeExpression = (table: Table): string =>
  isBatchedTable(table) ? "coalesce(cardinality(batch_ids), 1)" : "1";

/** SQL for whether a row is a batch whose ids begin at or before `id` and end at or after it. */
export const buildSpanCondition = (id: string): string =>
  `batch_last_id between ${id} and left(${id}, ${ID_PREFIX_LENGTH}) || chr(1114111) and id || '' <= ${id}`;

export const BATCH_CONTAINS_KEY = `${buildSpanCondition("k.key")} and k.key = any(batch_ids)`;

/**
 * Returns a query for `ctid`, `xmin` and `record` of the first rows that contain `limit` records. The outer limit stops
 * the scan, so no further row is locked.
 */
export function buildLimitedSelect(table: Table, fromClause: string, limit: string, lock = ""): string {
  if (!isBatchedTable(table)) return `select ctid, xmin, record ${fromClause} ${limit} offset 0 ${lock}`;
  return `select ctid, xmin, record from (
      select *, generate_series(1, size) as position from (
        select ctid, xmin, ${buildRecordsExpression(table)} as record, ${buildSizeExpression(table)} as size
        ${fromClause} ${limit} ${lock}) stored ${limit}) records
    where position = 1`;
}
