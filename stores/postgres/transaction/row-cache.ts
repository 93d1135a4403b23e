import type { QueuedRecord } from "../../../lib/model/records.ts";
import { compareQueueOrder, type QueueTable, type Records, type Table } from "../../../lib/model/tables.ts";
import type { Rows } from "../connection/pipeline.ts";
import { QueryError } from "../connection/session.ts";
import { isLockingRequest, type ReadRequest, type TimeRequest } from "../queries/reads.ts";
import { decodeRecords } from "../schema/fire-batches.ts";
import { type AnyRecord, getQueueKey, type Lookup, TABLE_LOOKUPS } from "../schema/row-mapping.ts";

/** Identifies one version of an SQL row. */
export interface RowVersion {
  readonly id: string;
  readonly ctid: string;
  readonly xmin: string;
}

/** An SQL row that contains several records. See `schema/fire-batches.ts`. */
export interface StoredBatch extends RowVersion {
  readonly records: readonly AnyRecord[];
}

/** The content of one SQL row. */
export type StoredRecords = AnyRecord | readonly AnyRecord[];

/** One record as a transaction has fetched it. */
export interface Row extends RowVersion {
  /** Undefined if no record has this id. */
  readonly record: AnyRecord | undefined;
  readonly batch: StoredBatch | undefined;
  /** This transaction has locked the row, so it needs no validation. */
  isLocked: boolean;
  /** The last run of the callback that read the row. */
  readInRun: number;
}

/** The rows under one key. If there are fewer than `limit`, there are no others. */
export interface ResultSet {
  readonly rows: Row[];
  readonly limit: number;
  /** The last run of the callback that depended on there being no other rows. */
  exhaustedInRun: number;
}

/** Returns a row that no transaction has locked or read. */
export function copyRow({ id, record, ctid, xmin, batch }: Omit<Row, "isLocked" | "readInRun">): Row {
  return { id, record, ctid, xmin, batch, isLocked: false, readInRun: 0 };
}

/** Returns the id of the SQL row. The records of a batch share its lock, so that changing one does not take 100. */
export const getLockKey = (row: Row): string => (row.batch ?? row).id;

export function createRows(stored: StoredRecords, ctid: string, xmin: string): Row[] {
  if ("id" in stored) return [copyRow({ id: stored.id, record: stored, ctid, xmin, batch: undefined })];
  const batch = { id: stored[0]?.id as string, ctid, xmin, records: stored };
  return stored.map((record) => copyRow({ id: record.id, record, ctid, xmin, batch }));
}

const createAbsentRow = (id: string): Row => copyRow({ id, record: undefined, ctid: "", xmin: "", batch: undefined });

export const isComplete = (resultSet: ResultSet): boolean => resultSet.rows.length < resultSet.limit;

const coversLimit = (resultSet: ResultSet | undefined, limit: number): resultSet is ResultSet =>
  resultSet !== undefined && (resultSet.limit >= limit || isComplete(resultSet));

const getTimeKey = ({ table, until }: TimeRequest): string => `${table} ${until}`;

const createRowMap = (): Map<string, Row> => new Map();

const createResultSet = (limit: number, rows: Row[] = []): ResultSet => ({ rows, limit, exhaustedInRun: 0 });

/** Likely results of reads. They are worth their risk of a conflict only if they save the fetch altogether. */
export interface Predictions {
  getRow(table: Table, id: string): Row | undefined;
  isEmptyTable(table: Table): boolean;
  getDueRows(table: QueueTable, queue: string): Row[] | undefined;
  hasNothingDue(table: Table): boolean;
}

/** The rows that one attempt has fetched. Each `request` method returns a cached result, or records a miss. */
export class RowCache {
  /** Has only the tables that `getRows` was called for. */
  readonly rowsByTable = new Map<Table, Map<string, Row>>();
  readonly lookupResults = new Map<Lookup, Map<string, ResultSet>>();
  /** The due rows of each table, by queue key. */
  readonly queueResults = new Map<QueueTable, Map<string, ResultSet>>();
  readonly #timeResults = new Map<string, ResultSet>();
  /** How often the callback has been started. */
  runCount = 0;
  /** The number of distinct ids, keys and queues that the next fetch must load. */
  missCount = 0;
  readonly #missedIds = new Map<Table, Set<string>>();
  readonly #missedKeys = new Map<Lookup, { keys: Set<string>; limit: number }>();
  /** The limit for each queue key. */
  readonly #missedQueues = new Map<QueueTable, Map<string, number>>();
  readonly #missedTimes = new Map<string, TimeRequest>();
  /** Tables that have been fetched whole, so any other id is absent. */
  readonly #completeTables = new Set<Table>();
  readonly #getRetainedRow: (table: Table, id: string) => Row | undefined;
  #predictions: Predictions | undefined;
  /** Each removes a predicted result from the cache, and requests it again. */
  readonly #predictionReverts: (() => void)[] = [];

  /** `getRetainedRow` may return a row from an earlier transaction, which is validated like a fetched one. */
  constructor(getRetainedRow: (table: Table, id: string) => Row | undefined, predictions: Predictions | undefined) {
    this.#getRetainedRow = getRetainedRow;
    this.#predictions = predictions;
  }

  getRows(table: Table): Map<string, Row> {
    return this.rowsByTable.getOrInsertComputed(table, createRowMap);
  }

  requestRow(table: Table, id: string): Row | undefined {
    const rows = this.getRows(table);
    const cached = rows.get(id);
    if (cached) return cached;
    const predicted = this.#predictions?.getRow(table, id);
    if (predicted) this.#predictionReverts.push(() => rows.delete(id) && this.requestRow(table, id));
    const row = predicted ?? (this.#completeTables.has(table) ? createAbsentRow(id) : this.#getRetainedRow(table, id));
    if (row) rows.set(id, row);
    else
      this.#addMiss(
        this.#missedIds.getOrInsertComputed(table, () => new Set()),
        id,
      );
    return row;
  }

  /** Turns the predicted results into misses, and makes no more predictions. Returns whether there were any. */
  discardPredictions(): boolean {
    this.#predictions = undefined;
    const reverts = this.#predictionReverts.splice(0);
    for (const revert of reverts) revert();
    return reverts.length > 0;
  }

  #addPrediction(resultSets: Map<string, ResultSet>, key: string, rows: Row[], request: () => void): ResultSet {
    this.#predictionReverts.push(() => resultSets.delete(key) && request());
    return resultSets.getOrInsert(key, createResultSet(Infinity, rows));
  }

  requestLookup(lookup: Lookup, key: string, limit: number): ResultSet | undefined {
    const resultSet = this.lookupResults.get(lookup)?.get(key);
    if (coversLimit(resultSet, limit)) return resultSet;
    if (lookup === TABLE_LOOKUPS[lookup.table] && this.#predictions?.isEmptyTable(lookup.table)) {
      const resultSets = this.lookupResults.getOrInsertComputed(lookup, () => new Map());
      return this.#addPrediction(resultSets, key, [], () => this.requestLookup(lookup, key, limit));
    }
    const missed = this.#missedKeys.getOrInsertComputed(lookup, () => ({ keys: new Set(), limit }));
    missed.limit = Math.max(missed.limit, limit);
    this.#addMiss(missed.keys, key);
    return undefined;
  }

  requestQueue(table: QueueTable, queue: string, limit: number): ResultSet | undefined {
    const resultSet = this.queueResults.get(table)?.get(queue);
    if (coversLimit(resultSet, limit)) return resultSet;
    const predicted = this.#predictions?.getDueRows(table, queue);
    if (predicted) {
      const rows = predicted.map((row) => this.getRows(table).getOrInsert(row.id, row));
      const resultSets = this.queueResults.getOrInsertComputed(table, () => new Map());
      return this.#addPrediction(resultSets, queue, rows, () => {
        for (const { id } of rows) this.getRows(table).delete(id);
        this.requestQueue(table, queue, limit);
      });
    }
    const limits = this.#missedQueues.getOrInsertComputed(table, () => new Map());
    if (!limits.has(queue)) this.missCount++;
    limits.set(queue, Math.max(limit, limits.get(queue) ?? 0));
    return undefined;
  }

  requestByTime(request: TimeRequest): ResultSet | undefined {
    const key = getTimeKey(request);
    const resultSet = this.#timeResults.get(key);
    if (coversLimit(resultSet, request.limit)) return resultSet;
    if (request.until === undefined && this.#predictions?.hasNothingDue(request.table))
      return this.#addPrediction(this.#timeResults, key, [], () => this.requestByTime(request));
    const missed = this.#missedTimes.get(key);
    if (!missed) this.missCount++;
    if (!missed || missed.limit < request.limit) this.#missedTimes.set(key, request);
    return undefined;
  }

  /** Returns undefined unless `lookup` has a miss that asks for all rows. */
  getMissedKeys(lookup: Lookup): ReadonlySet<string> | undefined {
    const missed = this.#missedKeys.get(lookup);
    return missed?.limit === Infinity ? missed.keys : undefined;
  }

  /** Returns the requests for all misses, and clears the misses. */
  takeRequests(): ReadRequest[] {
    const requests: ReadRequest[] = [...this.#missedTimes.values()];
    for (const [table, limits] of this.#missedQueues) {
      for (const [limit, queues] of Map.groupBy(limits.keys(), (queue) => limits.get(queue) as number)) {
        requests.push({ kind: "due", table, queues, limit });
      }
    }
    for (const [table, ids] of this.#missedIds) requests.push({ kind: "ids", table, ids: [...ids] });
    for (const [lookup, { keys, limit }] of this.#missedKeys) {
      requests.push({ kind: "lookup", table: lookup.table, lookup, keys: [...keys], limit });
    }
    for (const misses of [this.#missedTimes, this.#missedQueues, this.#missedIds, this.#missedKeys]) misses.clear();
    this.missCount = 0;
    return requests;
  }

  /** `fetched` is the result of `buildReadStatement(requests)`. */
  addResults(requests: readonly ReadRequest[], fetched: Rows): void {
    const rowsByRequest = requests.map((): Row[] => []);
    for (const [index, ctid, xmin, json] of fetched as [string, string, string, string][]) {
      const request = requests[Number(index)] as ReadRequest;
      const [cachedRows, requestRows] = [this.getRows(request.table), rowsByRequest[Number(index)] as Row[]];
      const isLocked = isLockingRequest(request);
      for (const fetchedRow of createRows(decodeRecords(json), ctid, xmin)) {
        const row = cachedRows.getOrInsert(fetchedRow.id, fetchedRow);
        if (row.xmin !== xmin) throw new QueryError("conflict");
        row.isLocked ||= isLocked;
        requestRows.push(row);
      }
    }
    for (const [index, request] of requests.entries()) {
      const rows = rowsByRequest[index] as Row[];
      const { table } = request;
      if (request.kind === "time") {
        this.#timeResults.set(getTimeKey(request), createResultSet(request.limit, rows));
      } else if (request.kind === "due") {
        const resultSets = this.queueResults.getOrInsertComputed(request.table, () => new Map());
        for (const queue of request.queues) resultSets.set(queue, createResultSet(request.limit));
        // The server orders a batch by its first id, and another row's id may lie within the batch.
        if (rows.some(({ batch }) => batch))
          rows.sort((a, b) => compareQueueOrder(a.record as QueuedRecord, b.record as QueuedRecord));
        const onlyQueue = request.queues.length === 1 ? request.queues[0] : undefined;
        for (const row of rows)
          resultSets.get(onlyQueue ?? (getQueueKey(row.record as Records[QueueTable]) as string))?.rows.push(row);
      } else if (request.kind === "ids") {
        for (const id of request.ids) this.getRows(table).getOrInsertComputed(id, createAbsentRow);
      } else {
        const { lookup, keys, limit } = request;
        const resultSets = this.lookupResults.getOrInsertComputed(lookup, () => new Map());
        for (const key of keys) resultSets.set(key, createResultSet(limit));
        for (const row of rows) resultSets.get(lookup.getKey(row.record as AnyRecord) as string)?.rows.push(row);
        if (lookup === TABLE_LOOKUPS[table] && rows.length < limit) this.#completeTables.add(table);
      }
    }
  }

  #addMiss(misses: Set<string>, key: string): void {
    if (misses.size < misses.add(key).size) this.missCount++;
  }
}
