import { forEachYielding } from "../../lib/common/iteration.ts";
import type { FailureCountRecord, RunCountsRecord } from "../../lib/model/records.ts";
import { compareIds } from "../../lib/model/tables.ts";
import { addFailureCounts, countFailures, countRuns, createRunCounts } from "../../lib/store/run-counts.ts";
import type { FailureCountQuery, FailureTotals, RecordView, WriteSet } from "../../lib/store/store.ts";
import { SortedList } from "./sorted-list.ts";
import type { Tables } from "./tables.ts";

/** Adds the counts that follow from the history in `writes`, so that they are stored like any record. */
export function addRunCounts(writes: WriteSet, view: RecordView): WriteSet {
  if (writes.history.length + writes.purgedKeys.length === 0) return writes;
  const runCounts = new Map<string, RunCountsRecord | undefined>(writes.tables.runCounts);
  for (const key of writes.purgedKeys) if (view.get("runCounts", key)) runCounts.set(key, undefined);
  for (const added of countRuns(writes.history)) {
    const { id } = added;
    const total = runCounts.has(id) ? runCounts.get(id) : view.get("runCounts", id);
    runCounts.set(id, total ? createRunCounts(id, (field) => total[field] + added[field]) : added);
  }
  if (runCounts.size === 0) return writes;
  const tables = { ...writes.tables, runCounts };
  const failures = countFailures(writes.history);
  if (failures.length > 0) {
    const failureCounts = new Map<string, FailureCountRecord | undefined>(tables.failureCounts);
    for (const added of failures)
      failureCounts.set(added.id, addFailureCounts(view.get("failureCounts", added.id), added));
    tables.failureCounts = failureCounts;
  }
  return { ...writes, tables };
}

export async function sumFailureCounts(tables: Tables, query: FailureCountQuery): Promise<FailureTotals> {
  const { historyClass, since, order, limit } = query;
  const selectedKeys = query.retentionKeys && new Set(query.retentionKeys);
  const totalsByKey = new Map<string, FailureCountRecord>();
  await forEachYielding(tables.records.failureCounts.values(), (record) => {
    const { retentionKey } = record;
    if (record.historyClass !== historyClass || record.lastAt < since || selectedKeys?.has(retentionKey) === false)
      return;
    totalsByKey.set(retentionKey, addFailureCounts(totalsByKey.get(retentionKey), record));
  });
  const compare = (a: FailureCountRecord, b: FailureCountRecord): number =>
    (order === "rarest" ? a.count - b.count : 0) || b.lastAt - a.lastAt || compareIds(a.retentionKey, b.retentionKey);
  const topItems = new SortedList(compare);
  const totals = { count: 0, more: false, keyCount: 0 };
  await forEachYielding(totalsByKey.values(), (total) => {
    totals.count += total.count;
    totals.more ||= total.more === true;
    const last = ++totals.keyCount > limit ? topItems.last : undefined;
    if (last && compare(total, last) > 0) return;
    topItems.add(total);
    if (last) topItems.delete(last);
  });
  return { ...totals, items: topItems.take(limit).map(({ retentionKey, count }) => ({ retentionKey, count })) };
}
