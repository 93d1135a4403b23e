// Adds the reads that a callback is likely to make next to a fetch that is needed anyway. These rules affect only the
// number of round trips: a row joins the read set when the callback reads it, not when it is fetched.
import { toBlockId } from "../../../lib/model/block-reason.ts";
import type { JobRecord, UnblockRequest } from "../../../lib/model/records.ts";
import { getRecordJob, hasTrigger } from "../../../lib/model/tables.ts";
import { countUsage, type LimitView } from "../../../lib/transitions/blocking/limit-usage.ts";
import { type Blockable, getLimits, isTrigger } from "../../../lib/transitions/blocking/limits.ts";
import { type Statement, StatementBuilder } from "../connection/statement.ts";
import { encodeIndexKey, INDEX_LOOKUPS, TABLE_LOOKUPS } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import type { ResultSet, RowCache } from "./row-cache.ts";

/** With fewer pauses than this, one fetch of the whole table serves every read of it. */
const PAUSE_FETCH_LIMIT = 100;

export function requestPauses(cache: RowCache): ResultSet | undefined {
  return cache.requestLookup(TABLE_LOOKUPS.pauses, "", PAUSE_FETCH_LIMIT);
}

/**
 * A trigger's state depends on its job's running fires if the job has an overlap policy. Such a job has at most one,
 * so a limit of 2 returns a complete result and keeps the cost low for other jobs.
 */
export function requestRunningFires(cache: RowCache, job: string): void {
  cache.requestLookup(INDEX_LOOKUPS.runningByJob, job, 2);
}

/** Requests what a claim reads for the due triggers and fires and the unblock requests that are in `cache`. */
export function requestClaimInputs(cache: RowCache): void {
  const view = createRequestingView(cache);
  for (const [table, resultSets] of cache.queueResults) {
    if (table === "outbox") continue;
    for (const { rows } of resultSets.values())
      for (const row of rows) requestRecordInputs(cache, view, row.record as Blockable);
  }
  for (const { record } of cache.getRows("unblockRequests").values()) {
    const reason = (record as UnblockRequest | undefined)?.reason;
    if (reason?.kind === "job-running" || reason?.kind === "job-paused") cache.requestRow("jobs", reason.key);
    if (reason?.kind === "job-running") view.find("runningByJob", reason.key);
  }
}

function requestRecordInputs(cache: RowCache, view: LimitView, record: Blockable): void {
  if (!isTrigger(record)) {
    if (hasTrigger(record)) cache.requestRow("triggers", record.trigger);
  } else if (record.definition.calendar !== undefined) cache.requestRow("calendars", record.definition.calendar);
  const jobId = getRecordJob(record);
  const job = jobId === undefined ? undefined : (cache.requestRow("jobs", jobId)?.record as JobRecord | undefined);
  for (const limit of getLimits(record, job)) {
    countUsage(view, limit);
    cache.requestRow("unblockRequests", toBlockId(limit.reason));
  }
}

export const DEPENDANTS_LOOKUP = INDEX_LOOKUPS.dependenciesByUpstream;
/** A transition that misses dependants in this many fetches is cancelling or retrying a graph, one level per run. */
export const CASCADE_FETCH_COUNT = 3;
const MAX_DESCENDANTS = 10_000;
const CASCADE_TABLES = ["fires", "completedFires", "cancelledDependants", "upstreamResults"] as const;

/** Returns a query for the ids of the fires that depend, at any depth, on those whose dependants `cache` has missed. */
export function buildDescendantsQuery(schema: Schema, cache: RowCache): Statement {
  const builder = new StatementBuilder();
  return builder.build(`with recursive k(key) as (
      select key collate "C" from ${builder.bindKeys([...(cache.getMissedKeys(DEPENDANTS_LOOKUP) ?? [])])}
      union select edge.* from k, lateral (select (record->>'dependant') collate "C"
        from ${schema.qualifyTable("dependencies")} where ${DEPENDANTS_LOOKUP.condition} offset 0) edge
    ) select key from k limit ${MAX_DESCENDANTS}`);
}

export function requestCascadeInputs(cache: RowCache, fireIds: readonly string[]): void {
  for (const id of fireIds) {
    cache.requestLookup(DEPENDANTS_LOOKUP, encodeIndexKey(id), Infinity);
    for (const table of CASCADE_TABLES) cache.requestRow(table, id);
  }
}

/** Returns a view that requests whatever is read from it, and returns no records. */
function createRequestingView(cache: RowCache): LimitView {
  return {
    now: 0,
    get: (table, id) => void cache.requestRow(table, id),
    find(index, key, limit = Infinity) {
      cache.requestLookup(INDEX_LOOKUPS[index], encodeIndexKey(key), limit);
      return [];
    },
  };
}
