// Maps the engine's tables and indexes to SQL. The `record` column contains the whole record; the other columns copy
// parts of it for indexes and for ad hoc queries. A table or index that is not named here gets a default mapping.
import { hash } from "node:crypto";
import { type BlockReason, formatBlockReason, toBlockId } from "../../../lib/model/block-reason.ts";
import type { FinishedFireRecord, FireRecord, QueuedRecord, TriggerRecord } from "../../../lib/model/records.ts";
import {
  getRecordJob,
  INDEXES,
  type IndexDefinition,
  type IndexName,
  QUEUE_TABLES,
  type QueueTable,
  type Records,
  TABLES,
  type Table,
  TIME_INDEXES,
  type TimeIndexedTable,
} from "../../../lib/model/tables.ts";
import type { QueueKey } from "../../../lib/store/store.ts";

export type AnyRecord = Records[Table];

export type Column<R> =
  /** The value of a `text[]` has one element on each line. */
  | { readonly name: string; readonly type: "text" | "text[]" | "json"; getValue(record: R): string | undefined }
  | {
      readonly name: string;
      readonly type: "integer" | "bigint" | "timestamptz";
      getValue(record: R): number | undefined;
    };

export function defineTextColumn<R>(name: string, getValue: (record: R) => string | undefined): Column<R> {
  return { name, type: "text", getValue };
}

export function defineTimeColumn<R>(name: string, getValue: (record: R) => number | undefined): Column<R> {
  return { name, type: "timestamptz", getValue };
}

export function projectColumns<Outer, R>(columns: readonly Column<R>[], project: (outer: Outer) => R): Column<Outer>[] {
  return columns.map(
    (column) => ({ ...column, getValue: (outer: Outer) => column.getValue(project(outer)) }) as Column<Outer>,
  );
}

function mapKeys<K extends string, V>(keys: readonly K[], getValue: (key: K) => V): Record<K, V> {
  return Object.fromEntries(keys.map((key) => [key, getValue(key)])) as Record<K, V>;
}

export const mapTables = <V>(getValue: (table: Table) => V): Record<Table, V> => mapKeys(TABLES, getValue);

export const toSnakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);

export const SQL_TABLE_NAMES = mapTables(toSnakeCase);

export const isQueueTable = (table: Table): table is QueueTable => (QUEUE_TABLES as readonly Table[]).includes(table);

export const getFireState = (fire: FireRecord): "running" | "pending" =>
  fire.node === undefined ? "pending" : "running";

/** An index entry is limited to 2,704 bytes, and a record id can take 2,100 of them. */
const MAX_KEY_BYTES = 2600;
const MAX_KEY_BYTES_BESIDE_ID = 300;

function hashIfLonger(key: string, maxBytes: number): string {
  return key.length * 3 <= maxBytes || Buffer.byteLength(key) <= maxBytes ? key : hash("sha256", key, "base64");
}

/** Returns the stored form of a key of `INDEXES`. Ids and names are short enough to be stored unchanged. */
export const encodeIndexKey = (key: string): string => hashIfLonger(key, MAX_KEY_BYTES);

export const encodeBlockReason = (reason: BlockReason): string =>
  hashIfLonger(toBlockId(reason), MAX_KEY_BYTES_BESIDE_ID);

/** Names cannot contain a tab, so different queues have different keys. */
export const encodeQueueKey = ({ handler, job = "", priority }: Omit<QueueKey, "table">): string =>
  hashIfLonger(`${priority}\t${handler}\t${job}`, MAX_KEY_BYTES_BESIDE_ID);

/** Returns undefined if `record` is blocked or has no due time. */
export function getQueueKey(record: Records[QueueTable]): string | undefined {
  const { handler, priority, dueAt, blockedBy } = record;
  return dueAt === undefined || blockedBy
    ? undefined
    : encodeQueueKey({ handler, job: getRecordJob(record), priority });
}

const getBlockKey = ({ blockedBy }: QueuedRecord): string | undefined => blockedBy && encodeBlockReason(blockedBy);

export const RECORD_COLUMN: Column<object> = {
  name: "record",
  type: "json",
  getValue: (record) => JSON.stringify(record),
};
const ID_COLUMN = defineTextColumn<AnyRecord>("id", (record) => record.id);
const SOURCE_COLUMN = defineTextColumn<{ source?: string }>("source", (record) => record.source);
const JOB_COLUMN = defineTextColumn("job", getRecordJob);
/** The block reason as a phrase, for ad hoc queries. */
const HOLD_COLUMN = defineTextColumn<QueuedRecord>(
  "hold",
  ({ blockedBy }) => blockedBy && formatBlockReason(blockedBy),
);
const QUEUE_COLUMNS: readonly Column<Records[QueueTable]>[] = [
  defineTextColumn("queue", getQueueKey),
  defineTextColumn("handler", (record) => record.handler),
  defineTimeColumn("due_at", (record) => record.dueAt),
  { name: "priority", type: "integer", getValue: (record) => record.priority },
  defineTextColumn("blocked_by", getBlockKey),
];

const FINISHED_FIRE_COLUMNS = [JOB_COLUMN, defineTextColumn<FinishedFireRecord>("state", (fire) => fire.state)];

const CUSTOM_COLUMNS: { readonly [T in Table]?: readonly Column<Records[T]>[] } = {
  jobs: [defineTextColumn("handler", (job) => job.definition.handler), SOURCE_COLUMN],
  triggers: [
    JOB_COLUMN,
    HOLD_COLUMN,
    defineTextColumn("calendar", (trigger) => trigger.definition.calendar),
    SOURCE_COLUMN,
  ],
  removed: [JOB_COLUMN, defineTextColumn("reason", (trigger) => trigger.reason), SOURCE_COLUMN],
  fires: [
    defineTextColumn("trigger", (fire) => fire.trigger),
    JOB_COLUMN,
    defineTextColumn("state", getFireState),
    defineTextColumn("node", (fire) => fire.node),
    defineTextColumn("abort", (fire) => fire.abort),
    HOLD_COLUMN,
  ],
  failedFires: FINISHED_FIRE_COLUMNS,
  completedFires: FINISHED_FIRE_COLUMNS,
  nodes: [defineTextColumn("host", (node) => node.host), defineTimeColumn("lease_until", (node) => node.leaseUntil)],
  failureCounts: [
    defineTextColumn("class", (record) => record.historyClass),
    defineTextColumn("retention_key", (record) => record.retentionKey),
    { name: "count", type: "bigint", getValue: (record) => record.count },
    { name: "more", type: "integer", getValue: (record) => record.more && 1 },
    defineTimeColumn("last_at", (record) => record.lastAt),
  ],
  extensionRecords: [defineTextColumn("kind", (record) => record.kind)],
};

/** The engine's indexes that an SQL index on `CUSTOM_COLUMNS` serves. Several can share one, which saves writes. */
const CUSTOM_CONDITIONS: { readonly [I in IndexName]?: string } = {
  jobsBySource: "source = k.key",
  triggersByJob: "job = k.key",
  triggersByCalendar: "calendar = k.key",
  triggersBySource: "source = k.key",
  removedBySource: "source = k.key",
  runningByTrigger: "fires_by_trigger = k.key and job is null and node is not null",
  runningByJob: "job = k.key and state = 'running'",
  pendingByJob: "job = k.key and state = 'pending'",
  firesByNode: "state = 'running' and node = k.key",
  failedFiresByJob: "job = k.key",
  extensionRecordsByKind: "kind = k.key",
};

export const IS_READY = "due_at is not null and blocked_by is null";
export const BLOCKED_ORDER = "priority desc, due_at, id";

/** Selects records by a key. `getKey` on a record and `condition` on its row must agree. */
export interface Lookup {
  readonly name: string;
  readonly table: Table;
  getKey(record: AnyRecord): string | undefined;
  /** An SQL condition on the row and `k.key`. */
  readonly condition: string;
  readonly orderBy?: string;
}

export const INDEX_LOOKUPS = mapKeys(Object.keys(INDEXES) as IndexName[], (name): Lookup => {
  const { table, key } = INDEXES[name] as IndexDefinition<Table>;
  const getKey = (record: AnyRecord): string | undefined => {
    const value = key(record);
    return value && encodeIndexKey(value);
  };
  return { name, table, getKey, condition: CUSTOM_CONDITIONS[name] ?? `${toSnakeCase(name)} = k.key` };
});

/** Each index without a custom condition stores its key in a column of its own, which has a partial SQL index. */
export const INDEX_KEY_COLUMNS = mapTables((table) =>
  Object.values(INDEX_LOOKUPS)
    .filter((lookup) => lookup.table === table && !(lookup.name in CUSTOM_CONDITIONS))
    .map(({ name, getKey }) => defineTextColumn(toSnakeCase(name), getKey)),
);

/** The column of each table in `TIME_INDEXES`. */
export const TIME_COLUMNS = mapKeys(Object.keys(TIME_INDEXES) as TimeIndexedTable[], (table) => {
  const field = TIME_INDEXES[table];
  return defineTimeColumn<AnyRecord>(
    toSnakeCase(field),
    (record) => (record as { [F in typeof field]?: number })[field],
  );
});

export const isTimeIndexed = (table: Table): table is TimeIndexedTable => table in TIME_INDEXES;

export const COLUMNS = mapTables(
  (table) =>
    [
      ID_COLUMN,
      ...(isQueueTable(table) ? QUEUE_COLUMNS : []),
      ...(CUSTOM_COLUMNS[table] ?? []),
      ...INDEX_KEY_COLUMNS[table],
      ...(isTimeIndexed(table) ? [TIME_COLUMNS[table]] : []),
      RECORD_COLUMN,
    ] as readonly Column<AnyRecord>[],
);

export const BLOCKED_LOOKUPS = mapKeys(
  ["triggers", "fires"] as const,
  (table): Lookup => ({
    name: `blocked ${table}`,
    table,
    getKey: (record: TriggerRecord | FireRecord) => (record.dueAt === undefined ? undefined : getBlockKey(record)),
    condition: "blocked_by = k.key and due_at is not null",
    orderBy: BLOCKED_ORDER,
  }),
);

/** Selects the fires of a queue, including those that other transactions have locked. It is never validated. */
export const QUEUED_FIRES_LOOKUP: Lookup = {
  name: "queued fires",
  table: "fires",
  getKey: (record: FireRecord) => getQueueKey(record),
  condition: "queue = k.key",
  orderBy: "due_at, id",
};

/** Selects every record of a table, under the empty key. */
export const TABLE_LOOKUPS = mapTables(
  (table): Lookup => ({ name: `all ${table}`, table, getKey: () => "", condition: "true" }),
);

export const LOOKUPS_BY_TABLE = mapTables((table) =>
  [TABLE_LOOKUPS, INDEX_LOOKUPS, BLOCKED_LOOKUPS]
    .flatMap((lookups): Lookup[] => Object.values(lookups))
    .filter((lookup) => lookup.table === table),
);
