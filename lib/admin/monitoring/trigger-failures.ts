import type { SummaryOptions } from "../../client/operations/history.ts";
import type { FailureSummary, TriggerInfo } from "../../model/info.ts";
import { toId } from "../../model/keys.ts";
import { OUTCOMES } from "../../model/records.ts";
import { getHistoryClass } from "../../store/retention.ts";
import { getFailureWindowStart } from "../../store/run-counts.ts";
import type { AnyScheduler } from "../dependencies.ts";
import { defineScanCache } from "./scan-cache.ts";

const FAILED_OUTCOMES = OUTCOMES.filter((outcome) => getHistoryClass(outcome) === "failed");
const MAX_HISTORY_ENTRIES = 2000;
const MAX_CACHED_TRIGGERS = 12;

/** The summary that Overview polls. After an outage, it adds up a count for every trigger. */
export const getFailureSummaryCache = defineScanCache(async (scheduler) =>
  scheduler.summarizeFailures({ order: "rarest", limit: MAX_CACHED_TRIGGERS }),
);

export async function readFailureSummary(scheduler: AnyScheduler, options: Required<SummaryOptions>) {
  const isCached = options.order === "rarest" && options.limit <= MAX_CACHED_TRIGGERS;
  const { at, failed, skipped } = isCached
    ? await getFailureSummaryCache(scheduler).read()
    : { at: scheduler.clock.now(), ...(await scheduler.summarizeFailures(options)) };
  const applyLimit = (summary: FailureSummary): FailureSummary => ({
    ...summary,
    triggers: summary.triggers.slice(0, options.limit),
  });
  return { at: new Date(at), failed: applyLimit(failed), skipped: applyLimit(skipped) };
}

/** Returns the number of failed attempts that each of `triggers` had in the last 24 hours. */
export async function countRecentFailures(
  scheduler: AnyScheduler,
  triggers: readonly TriggerInfo[],
): Promise<number[]> {
  const { store, clock } = scheduler;
  const ids = triggers.map((trigger) => toId(trigger));
  if (ids.length === 0) return [];
  const since = getFailureWindowStart(clock.now());
  const [{ items }, unnamedIds] = await Promise.all([
    store.sumFailureCounts({ historyClass: "failed", since, retentionKeys: ids, order: "latest", limit: ids.length }),
    store.read((view) =>
      ids.filter((id, index) => triggers[index]?.timesFired && view.get("triggers", id)?.definition.unnamed),
    ),
  ]);
  const countsById = new Map(items.map(({ retentionKey, count }) => [retentionKey, count]));
  // Unnamed triggers share their job's count, so only history tells them apart.
  if (unnamedIds.length > 0) {
    const entries = await store.listHistory({ outcomes: FAILED_OUTCOMES, since, limit: MAX_HISTORY_ENTRIES });
    const entriesById = Map.groupBy(entries, (entry) => entry.trigger);
    for (const id of unnamedIds) countsById.set(id, entriesById.get(id)?.length ?? 0);
  }
  return ids.map((id) => countsById.get(id) ?? 0);
}
