// A timeline row contains one trigger's past runs and upcoming fires, merged down to the resolution of a screen.
import type { HistoryEntry, TriggerState } from "../../model/info.ts";
import { type FullKey, type Key, toId, toKey } from "../../model/keys.ts";
import type { FireRecord, Outcome } from "../../model/records.ts";
import { hasTrigger } from "../../model/tables.ts";
import { toHistoryEntry } from "../../model/to-info.ts";
import type { RecordView } from "../../store/store.ts";
import { computeNextFireTime } from "../../time/schedule/occurrences.ts";
import { getSharedRetentionKey } from "../../transitions/history.ts";
import { getCalendar, getJob } from "../../transitions/lookups.ts";
import type { AnyScheduler } from "../dependencies.ts";
import { readFailureSummary } from "./trigger-failures.ts";

export interface TimelineRange {
  from: number;
  now: number;
  to: number;
}

/** One run or occurrence, or `count` of the same kind that are less than a column apart. */
interface Interval<Time = number> {
  kind: Outcome | "running" | "upcoming";
  from: Time;
  to: Time;
  count: number;
}

export interface TimelineRow {
  trigger: FullKey;
  state: TriggerState | undefined;
  /** Set if runs before this time are missing, because they were deleted or are too many. */
  historyStart: Date | undefined;
  intervals: Interval<Date>[];
}

const MAX_ROWS = 12;
/** The rows reserved for each category: failed, skipped, running and due. */
const RESERVED_ROWS = 3;
const COLUMN_COUNT = 300;
const MAX_HISTORY_ENTRIES = 400;
const MAX_FIRES = 1000;

/** Prefers triggers that failed, were skipped, are running or are due, then those that ran recently. Sorts by key. */
export async function selectTimelineTriggers(scheduler: AnyScheduler, { from, to }: TimelineRange): Promise<FullKey[]> {
  const [failures, fires, due, recentEntries] = await Promise.all([
    readFailureSummary(scheduler, { limit: MAX_ROWS, order: "rarest" }),
    scheduler.listFires({ state: "running", limit: MAX_ROWS }),
    scheduler.listTriggers({ order: "next", limit: MAX_ROWS }),
    scheduler.history({ since: from, limit: MAX_ROWS }),
  ]);
  // Listing by name reads every trigger, so it is done only if rows may be left over.
  const others = due.items.length < MAX_ROWS ? await scheduler.listTriggers({ limit: MAX_ROWS }) : undefined;
  const categories = [
    ...[failures.failed, failures.skipped].map(({ triggers }) =>
      triggers.flatMap(({ latest }) => (latest.at.getTime() >= from ? latest.trigger : [])),
    ),
    fires.items.map(({ trigger }) => trigger),
    due.items.filter(({ nextFireTime }) => Number(nextFireTime) <= to),
  ];
  const rankedKeys: FullKey[] = [
    ...categories.flatMap((keys) => keys.slice(0, RESERVED_ROWS)),
    ...categories.flat(),
    ...recentEntries.map(({ trigger }) => trigger),
    ...due.items,
    ...(others?.items ?? []),
  ];
  const ids = [...new Set(rankedKeys.map((key) => toId(key)))].slice(0, MAX_ROWS);
  return ids.sort((a, b) => a.localeCompare(b)).map(toKey);
}

export async function buildTimelineRow(scheduler: AnyScheduler, key: Key, range: TimelineRange): Promise<TimelineRow> {
  const id = toId(key);
  const [trigger, { fires, upcoming, retentionKeys }] = await Promise.all([
    scheduler.getTrigger(key),
    scheduler.runQuery((view) => ({
      fires: findTriggerFires(view, id).map((fire) => toFireInterval(fire, range.now)),
      upcoming: computeUpcomingIntervals(view, id, range),
      retentionKeys: findRetentionKeys(view, id),
    })),
  ]);
  const records = await scheduler.store.listHistory({ trigger: id, retentionKeys, limit: MAX_HISTORY_ENTRIES });
  const entries = records.map((record) => toHistoryEntry({ ...record, detail: undefined }));
  const intervals = [...entries.map(toHistoryInterval), ...fires, ...(trigger?.state === "paused" ? [] : upcoming)];
  const historyStart =
    entries.length === MAX_HISTORY_ENTRIES
      ? entries.at(-1)?.at
      : findHistoryStart(entries, (trigger?.timesFired ?? 0) - fires.length);
  return {
    trigger: toKey(id),
    state: trigger?.state,
    historyStart: historyStart && historyStart.getTime() > range.from ? historyStart : undefined,
    intervals: mergeIntervals(intervals, range).map((interval) => ({
      ...interval,
      from: new Date(interval.from),
      to: new Date(interval.to),
    })),
  };
}

/** Returns the keys under which the history of `triggerId` may be, if they are known. They save a scan of all history. */
function findRetentionKeys(view: RecordView, triggerId: string): string[] | undefined {
  const trigger = view.get("triggers", triggerId);
  // A fire without a trigger has its job's key as `trigger`.
  const job = view.get("jobs", triggerId);
  if (!trigger && !job) return undefined;
  return [
    triggerId,
    trigger?.definition.unnamed && getSharedRetentionKey(getJob(view, trigger.definition), trigger.handler),
    job && getSharedRetentionKey(job, job.definition.handler),
  ].filter((key) => key !== undefined);
}

/** Returns the running fires first, then the pending ones by due time. */
export function findTriggerFires(view: RecordView, triggerId: string): FireRecord[] {
  // A fire without a trigger has its job's key as `trigger`, and is not in `firesByTrigger`.
  const jobFires = [
    ...view.find("runningByJob", triggerId, MAX_FIRES),
    ...view.find("pendingByJob", triggerId, MAX_FIRES),
  ];
  const fires = [...view.find("firesByTrigger", triggerId, MAX_FIRES), ...jobFires.filter((fire) => !hasTrigger(fire))];
  return fires.sort((a, b) => (a.dueAt ?? 0) - (b.dueAt ?? 0));
}

function toHistoryInterval({ outcome, startedAt, scheduledAt, duration = 0, until, count }: HistoryEntry): Interval {
  const from = (startedAt ?? scheduledAt).getTime();
  return { kind: outcome, from, to: until?.getTime() ?? from + duration, count };
}

function toFireInterval({ startedAt, dueAt }: FireRecord, now: number): Interval {
  if (dueAt !== undefined) return toUpcomingInterval(Math.max(dueAt, now));
  return { kind: "running", from: startedAt ?? now, to: now, count: 1 };
}

const toUpcomingInterval = (time: number): Interval => ({ kind: "upcoming", from: time, to: time, count: 1 });

const getColumnMs = ({ from, to }: TimelineRange): number => (to - from) / COLUMN_COUNT;

/** Steps by at least half a column, so that the cost is bounded however often the trigger fires. */
function computeUpcomingIntervals(view: RecordView, triggerId: string, range: TimelineRange): Interval[] {
  const trigger = view.get("triggers", triggerId);
  if (!trigger) return [];
  const calendar = getCalendar(view, trigger.definition);
  const intervals: Interval[] = [];
  for (let time = trigger.nextFireTime; time !== undefined && time <= range.to;) {
    const displayTime = Math.max(time, range.now);
    intervals.push(toUpcomingInterval(displayTime));
    time = computeNextFireTime(trigger.definition.schedule, trigger, displayTime + getColumnMs(range) / 2, calendar);
  }
  return intervals;
}

/** Distinguishes a period whose history was deleted from one in which nothing ran. `entries` is newest first. */
function findHistoryStart(entries: readonly HistoryEntry[], finishedFireCount: number): Date | undefined {
  const runs = entries.filter(({ outcome, attempt = 1 }) => outcome !== "skipped" && attempt === 1);
  if (runs.length >= finishedFireCount) return undefined;
  // Successes and failures have separate retention limits, and the more frequent class reaches its limit first.
  const successes = runs.filter(({ outcome }) => outcome === "succeeded");
  const truncatedRuns =
    successes.length * 2 > runs.length ? successes : runs.filter(({ outcome }) => outcome !== "succeeded");
  return truncatedRuns.at(-1)?.startedAt;
}

function mergeIntervals(intervals: Interval[], range: TimelineRange): Interval[] {
  const visible = intervals.filter(({ from, to }) => to >= range.from && from <= range.to);
  const merged: Interval[] = [];
  const lastByKind = new Map<Interval["kind"], Interval>();
  for (const interval of visible.sort((a, b) => a.from - b.from)) {
    const last = lastByKind.get(interval.kind);
    if (last && interval.from - last.to <= getColumnMs(range)) {
      last.to = Math.max(last.to, interval.to);
      last.count += interval.count;
    } else {
      const clipped = { ...interval, from: Math.max(interval.from, range.from) };
      lastByKind.set(interval.kind, clipped);
      merged.push(clipped);
    }
  }
  return merged;
}
