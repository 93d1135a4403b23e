// Queries that no index answers. They scan a table and yield to the event loop, so that firing continues.

import { setImmediate } from "node:timers/promises";
import { forEachYielding } from "../../lib/common/iteration.ts";
import { DEFAULT_GROUP, getGroup, matchesGroup, toKey } from "../../lib/model/keys.ts";
import type { FireRecord, HistoryRecord } from "../../lib/model/records.ts";
import type { IndexName, Records, Table } from "../../lib/model/tables.ts";
import { compareIds, getRecordJob } from "../../lib/model/tables.ts";
import { getFireState } from "../../lib/model/to-info.ts";
import {
  HISTORY_SEARCH_FIELDS,
  type HistoryQuery,
  type ListFilter,
  type ListQuery,
  type QueueStats,
} from "../../lib/store/store.ts";
import { SortedList } from "./sorted-list.ts";
import type { Tables } from "./tables.ts";

export function compileSearch(search: string): (id: string) => boolean {
  const text = search.toLowerCase();
  const containsText = (part: string): boolean => part.toLowerCase().includes(text);
  const matchesDefaultGroup = containsText(DEFAULT_GROUP);
  const hasSlash = text.includes("/");
  return (id) => {
    if (id.includes("%")) return Object.values(toKey(id)).some(containsText);
    // Without escapes, the only slash in an id is the separator.
    return !hasSlash && (containsText(id) || (matchesDefaultGroup && !id.includes("/")));
  };
}

/** The predicate reads a record only if its id passes, since reading dominates the cost of a scan. */
function compileFilter(
  tables: Tables,
  table: Table,
  { group, search, job, state }: ListFilter,
): (id: string) => boolean {
  const matchesSearch = search ? compileSearch(search) : undefined;
  return (id) => {
    if (matchesSearch?.(id) === false || (group !== undefined && !matchesGroup(group, getGroup(id)))) return false;
    const record = tables.get(table, id);
    return (
      record !== undefined &&
      (job === undefined || getRecordJob(record) === job) &&
      (state === undefined || getFireState(record as FireRecord) === state)
    );
  };
}

/** Returns the ids that may pass the filter, if an index has them. */
async function findIndexedIds(
  tables: Tables,
  table: Table,
  { job, state }: ListFilter,
): Promise<Iterable<string> | undefined> {
  let index: IndexName | undefined;
  if (table === "fires" && state === "running") index = job === undefined ? "firesByNode" : "runningByJob";
  else if (table === "triggers" && job !== undefined) index = "triggersByJob";
  else if (table === "failedFires" && job !== undefined) index = "failedFiresByJob";
  if (!index) return undefined;
  await tables.prepareIndexes([index]);
  return tables.getIndexedIds(index, job);
}

export async function listRecords<T extends Table>(tables: Tables, table: T, query: ListQuery): Promise<Records[T][]> {
  const { after, limit = Number.POSITIVE_INFINITY } = query;
  const matches = compileFilter(tables, table, query);
  if (query.order === "due") {
    const triggers = tables.getQueues("triggers");
    for (let scanLimit = limit; ; scanLimit *= 16) {
      const due = triggers.findEarliest(tables.now, scanLimit);
      const found = due.filter(({ id }) => matches(id));
      if (found.length >= limit || due.length < scanLimit) return found.slice(0, limit) as Records[T][];
      await setImmediate();
    }
  }
  const indexedIds = await findIndexedIds(tables, table, query);
  const ids: string[] = [];
  if (after !== undefined && !indexedIds) {
    const order = tables.getIdOrder(table);
    await order.ready;
    await forEachYielding(order.iterateAfter(after), (id) => !matches(id) || ids.push(id) < limit);
  } else {
    // Most callers read only the first page, which does not justify an `IdOrder`.
    const page = new SortedList(compareIds);
    let size = 0;
    await forEachYielding(indexedIds ?? tables.records[table].keys(), (id) => {
      const last = size >= limit ? page.last : undefined;
      if (
        (last !== undefined && compareIds(last, id) <= 0) ||
        (after !== undefined && compareIds(after, id) >= 0) ||
        !matches(id)
      )
        return;
      // A record that was deleted and stored again during the scan is visited twice.
      if (!page.add(id)) return;
      if (last !== undefined) page.delete(last);
      else size++;
    });
    for (const id of page) ids.push(id);
  }
  return ids.filter(matches).map((id) => tables.get(table, id) as Records[T]);
}

export async function countRecords(tables: Tables, table: Table, filter: ListFilter): Promise<number> {
  if (filter.group === undefined && filter.job === undefined && filter.state === undefined && !filter.search)
    return tables.records[table].size;
  const matches = compileFilter(tables, table, filter);
  let total = 0;
  await forEachYielding((await findIndexedIds(tables, table, filter)) ?? tables.records[table].keys(), (id) => {
    if (matches(id)) total++;
  });
  return total;
}

export async function listGroups(tables: Tables, table: Table): Promise<string[]> {
  const names = new Set<string>();
  await forEachYielding(tables.records[table].keys(), (id) => names.add(getGroup(id)));
  return [...names].sort(compareIds);
}

export async function listHistory(tables: Tables, query: HistoryQuery): Promise<HistoryRecord[]> {
  const { trigger, job, fire, outcomes, since, until, after, before, limit } = query;
  const { history } = tables;
  const keys = query.retentionKeys ?? (trigger !== undefined && history.hasKey(trigger) ? [trigger] : undefined);
  const entries = keys ? history.findByKeys(keys, query.newestOfClass) : history.getRange(after, before);
  const pattern = query.search ? new RegExp(RegExp.escape(query.search), "iu") : undefined;
  const containsSearch = (text: string | undefined): boolean => text !== undefined && pattern?.test(text) === true;
  const found: HistoryRecord[] = [];
  await forEachYielding(after === undefined ? entries.reverse() : entries, (entry) => {
    if (
      entry &&
      (trigger === undefined || entry.trigger === trigger) &&
      (job === undefined || entry.job === job) &&
      (fire === undefined || entry.fire === fire) &&
      (outcomes === undefined || outcomes.includes(entry.outcome)) &&
      (since === undefined || entry.at >= since) &&
      (until === undefined || entry.at <= until) &&
      (after === undefined || entry.sequence > after) &&
      (before === undefined || entry.sequence < before) &&
      (!pattern || HISTORY_SEARCH_FIELDS.some((field) => containsSearch(entry[field])))
    ) {
      found.push(entry);
    }
    return found.length < limit;
  });
  return after === undefined ? found : found.reverse();
}

export async function listQueueStats(tables: Tables): Promise<QueueStats[]> {
  const statsByJob = new Map<string, { -readonly [K in keyof QueueStats]: QueueStats[K] }>();
  const createStats = (job: string) => ({
    job,
    pending: 0,
    blocked: 0,
    running: 0,
    failedFires: 0,
    earliestDueAt: undefined,
  });
  await forEachYielding(tables.records.failedFires.values(), ({ job }) => {
    if (job !== undefined) statsByJob.getOrInsertComputed(job, createStats).failedFires++;
  });
  await forEachYielding(tables.records.fires.values(), ({ job, dueAt, blockedBy }) => {
    if (job === undefined) return;
    const stats = statsByJob.getOrInsertComputed(job, createStats);
    if (dueAt === undefined) stats.running++;
    else {
      stats.pending++;
      if (blockedBy) stats.blocked++;
      stats.earliestDueAt = Math.min(dueAt, stats.earliestDueAt ?? dueAt);
    }
  });
  return [...statsByJob.values()];
}
