// Makes transactions serializable although they read without locks. After writing its rows, a transaction
//  1. takes shared advisory locks on the keys that it wrote, until it ends;
//  2. waits until no other transaction holds such a lock on a key that it read;
//  3. validates that what it read is unchanged, including the absence of rows.
// If two transactions each read what the other wrote, the later to lock waits in step 2 and then fails step 3.
// Reads leave no locks, so a long transaction, such as a caller's, blocks only those that read what it wrote.

import type { Table } from "../../../lib/model/tables.ts";
import type { WriteSet } from "../../../lib/store/store.ts";
import { MAX_CLOCK_ERROR_MS } from "../connection/database-clock.ts";
import { type Statement, StatementBuilder } from "../connection/statement.ts";
import type { TableWrites } from "../queries/write-plan.ts";
import { BATCH_CONTAINS_KEY, buildSizeExpression, isBatchedTable } from "../schema/fire-batches.ts";
import { type AnyRecord, LOOKUPS_BY_TABLE, type Lookup } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import { getLockKey, type Row, type RowCache } from "./row-cache.ts";

/** The server's lock table is small, so above this many keys in one scope, one lock covers the whole scope. */
export const MAX_KEY_LOCKS = 16;
/** An external transaction may stay open for long, so its locks are more precise. */
export const MAX_EXTERNAL_KEY_LOCKS = 128;

/** An older estimate means that the database's clock has jumped ahead, or that the transaction took long to send. */
const MAX_ESTIMATE_AGE_MS = 1000;

type WrittenRecords = ReadonlyMap<string, AnyRecord | undefined> | undefined;

export const getInsertScope = (table: Table): string => `inserted ${table}`;
export const getUpdateScope = (table: Table): string => `changed ${table}`;

/**
 * Every claim reads the pauses. One that misses an uncommitted pause simply precedes it, and one that misses an
 * uncommitted resume is ordered by the unblock request, so an external transaction takes no locks for them.
 */
export const PAUSE_SCOPES: ReadonlySet<string> = new Set([
  getInsertScope("pauses"),
  getUpdateScope("pauses"),
  ...LOOKUPS_BY_TABLE.pauses.map(({ name }) => name),
]);

/** What the last run of a callback read, and what it writes. Keys are grouped in scopes, such as one index. */
export class ReadWriteSet {
  readonly #schema: Schema;
  readonly #readKeys = new Map<string, Iterable<string>>();
  readonly #writtenKeys = new Map<string, Set<string>>();
  readonly #conditions: string[] = [];
  /** The parameters of `#conditions`. */
  readonly #builder = new StatementBuilder();

  constructor(schema: Schema, cache: RowCache, writeSet?: WriteSet, writes: readonly TableWrites[] = []) {
    this.#schema = schema;
    for (const table of cache.rowsByTable.keys()) {
      const moves = writes.find((tableWrites) => tableWrites.table === table)?.moves ?? [];
      this.#addRowReads(table, cache, writeSet?.tables[table], new Set(moves.map(({ id }) => id)));
    }
    for (const [lookup, resultSets] of cache.lookupResults) {
      const exhausted = [...resultSets].filter(([, resultSet]) => resultSet.exhaustedInRun === cache.runCount);
      const rows = exhausted.flatMap(([, resultSet]) => resultSet.rows);
      this.#addLookupReads(lookup, new Set(exhausted.map(([key]) => key)), rows, writeSet?.tables[lookup.table]);
    }
    for (const tableWrites of writes) this.#addWrites(tableWrites);
  }

  /** Also validates that `time` is about when the transaction reaches the server, by the database's clock. */
  addEstimatedTime(time: number): void {
    this.#conditions.push(`extract(epoch from now())::float8 * 1000 - ${this.#builder.bind(time, "float8")}
      between -${MAX_CLOCK_ERROR_MS} and ${MAX_ESTIMATE_AGE_MS}`);
  }

  /** Returns a query whose value is true if everything that was read is unchanged. */
  buildUnchangedQuery(): Statement {
    return this.#builder.build(`select ${this.#conditions.join(" and ") || "true"}`);
  }

  /** Returns the advisory lock ids for the writes. A scope with more than `maxKeyLocks` keys is locked whole. */
  getWriteLocks(maxKeyLocks: number, excludedScopes?: ReadonlySet<string>): number[] {
    return [...this.#writtenKeys]
      .filter(([scope]) => !excludedScopes?.has(scope))
      .flatMap(([scope, keys]) =>
        keys.size > maxKeyLocks ? this.#schema.getLockIds(scope, []) : this.#schema.getLockIds(scope, keys).slice(1),
      );
  }

  /** Returns the statements for steps 1 to 3. */
  buildValidation(writeLocks: readonly number[], timeoutMs: number): Statement[] {
    const readLocks = [...this.#readKeys].flatMap(([scope, keys]) => this.#schema.getLockIds(scope, keys));
    const { quotedName } = this.#schema;
    const acquireLocks = {
      text: `select ${quotedName}.acquire_write_locks($1, $2, $3)`,
      values: [`{${writeLocks}}`, `{${readLocks}}`, String(timeoutMs)],
    };
    if (this.#conditions.length === 0) return [acquireLocks];
    return [
      acquireLocks,
      this.#builder.build(`select ${quotedName}.assert_unchanged(${this.#conditions.join(" and ")})`),
    ];
  }

  #addWrites({ table, deletes, updates, inserts }: TableWrites): void {
    this.#addWrittenKeys(getInsertScope(table), inserts, ({ id }) => id);
    this.#addWrittenKeys(getUpdateScope(table), deletes, getLockKey);
    this.#addWrittenKeys(getUpdateScope(table), updates, ({ before }) => getLockKey(before));
    for (const { name, getKey } of LOOKUPS_BY_TABLE[table]) {
      this.#addWrittenKeys(name, inserts, getKey);
      this.#addWrittenKeys(name, updates, ({ before, after }) =>
        getKey(after) === getKey(before.record as AnyRecord) ? undefined : getKey(after),
      );
    }
  }

  /** Stops above `MAX_EXTERNAL_KEY_LOCKS` keys, since the whole scope is then locked. */
  #addWrittenKeys<T>(scope: string, items: readonly T[], getKey: (item: T) => string | undefined): void {
    const keys = this.#writtenKeys.get(scope) ?? new Set();
    for (const item of items) {
      if (keys.size > MAX_EXTERNAL_KEY_LOCKS) break;
      const key = getKey(item);
      if (key !== undefined) keys.add(key);
    }
    if (keys.size > 0) this.#writtenKeys.set(scope, keys);
  }

  #addRowReads(table: Table, cache: RowCache, written: WrittenRecords, movedIds: ReadonlySet<string>): void {
    const presentRows: Row[] = [];
    const absentIds: string[] = [];
    for (const row of cache.getRows(table).values()) {
      if (row.readInRun !== cache.runCount || row.isLocked) continue;
      // Writing a row already validates and locks it.
      if (row.record) {
        if (!written?.has(row.id) && !movedIds.has(row.id)) presentRows.push(row);
      } else if (!written?.get(row.id)) absentIds.push(row.id);
    }
    if (presentRows.length > 0 && table === "nodes" && !written) {
      // A claim needs only that its node has not been expired. The lease thread may extend the lease at any time.
      const ids = presentRows.map((row) => row.id);
      this.#readKeys.set(getUpdateScope(table), ids);
      this.#addCountCondition(table, "id = k.key", ids, ids.length);
    } else if (presentRows.length > 0) {
      const versions = [...new Set(presentRows.map((row) => row.batch ?? row))];
      const ids = versions.map(({ id }) => id);
      const expectedXmins = this.#builder.bind(versions.map(({ xmin }) => xmin).join(), "text");
      const selectXmin = `select xmin::text from ${this.#schema.qualifyTable(table)} where id = k.key`;
      this.#readKeys.set(getUpdateScope(table), ids);
      this.#conditions.push(
        `(select string_agg((${selectXmin}), ',') from ${this.#builder.bindKeys(ids)}) = ${expectedXmins}`,
      );
    }
    if (absentIds.length > 0) {
      this.#readKeys.set(getInsertScope(table), absentIds);
      this.#addCountCondition(table, "id = k.key", absentIds, 0);
      if (isBatchedTable(table)) this.#addCountCondition(table, BATCH_CONTAINS_KEY, absentIds, 0);
    }
  }

  /** `rows` are validated individually, so an equal count means that no other row has one of `keys`. */
  #addLookupReads(lookup: Lookup, keys: Set<string>, rows: readonly Row[], written: WrittenRecords): void {
    if (keys.size === 0) return;
    let expectedCount = rows.filter((row) => !written?.has(row.id)).length;
    for (const record of written?.values() ?? [])
      if (record && keys.has(lookup.getKey(record) as string)) expectedCount++;
    this.#readKeys.set(lookup.name, keys);
    this.#addCountCondition(lookup.table, lookup.condition, [...keys], expectedCount);
  }

  #addCountCondition(table: Table, condition: string, keys: readonly string[], expectedCount: number): void {
    const selectCount = `select coalesce(sum(${buildSizeExpression(table)}), 0) from ${this.#schema.qualifyTable(table)} where ${condition}`;
    this.#conditions.push(
      `(select sum((${selectCount})) from ${this.#builder.bindKeys(keys)}) = ${this.#builder.bind(expectedCount, "bigint")}`,
    );
  }
}
