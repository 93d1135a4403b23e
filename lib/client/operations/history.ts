import { validateEnum, validateFields, validateInteger, validateString } from "../../common/validation.ts";
import type { Delivery, FailureSummary, HistoryEntry } from "../../model/info.ts";
import { type Key, toId } from "../../model/keys.ts";
import { OUTCOMES, type Outcome } from "../../model/records.ts";
import { toHistoryEntry } from "../../model/to-info.ts";
import { getRetentionKey } from "../../store/retention.ts";
import { getFailureWindowStart } from "../../store/run-counts.ts";
import type { FailureCountQuery, HistoryQuery, JobStore } from "../../store/store.ts";
import { type Instant, parseInstant } from "../../time/zone/instant.ts";
import { listDeliveries } from "../../transitions/monitoring/event-log.ts";
import { defineListing } from "../operation.ts";
import { parseLimit, parseNoInput, parseOptional } from "./parsers.ts";

/** Selects history entries. An entry must match every field that is set. */
export interface HistoryFilter {
  /** Only entries of this trigger. */
  trigger?: Key;
  /** Only entries of this job, whatever fired it. */
  job?: Key;
  /** A fire's id. */
  fire?: string;
  /** A case-insensitive substring of the trigger, the job, the fire id, the error or the message. */
  search?: string;
  /** Only entries with one of these outcomes. Default: all. */
  outcomes?: readonly Outcome[];
  /** Only entries recorded at or after this time. */
  since?: Instant;
  /** Only entries recorded at or before this time. */
  until?: Instant;
  /** Only entries with a lower `sequence`. */
  before?: number;
  /** Only the entries that follow this `sequence`. */
  after?: number;
  /** Default: 100. */
  limit?: number;
}

const HISTORY_FIELDS = new Set([
  "trigger",
  "job",
  "fire",
  "search",
  "outcomes",
  "since",
  "until",
  "before",
  "after",
  "limit",
]);

/** The options of `summarizeFailures`. */
export interface SummaryOptions {
  /** `rarest` keeps triggers that fail often from displacing one that failed once. Default: `latest`. */
  order?: FailureCountQuery["order"];
  /** The maximum length of `triggers`. Default: 100. */
  limit?: number;
}

const SUMMARY_FIELDS = new Set(["order", "limit"]);

async function summarizeClass(store: JobStore, query: FailureCountQuery): Promise<FailureSummary> {
  const { count, more, keyCount, items } = await store.sumFailureCounts(query);
  const retentionKeys = items.map((item) => item.retentionKey);
  const entries =
    items.length === 0
      ? []
      : await store.listHistory({ retentionKeys, newestOfClass: query.historyClass, limit: items.length });
  const countsByKey = new Map(items.map((item) => [item.retentionKey, item.count]));
  // A trigger that was deleted with its history is counted, but not listed.
  const triggers = entries.map((entry) => ({
    latest: toHistoryEntry({ ...entry, detail: undefined }),
    count: countsByKey.get(getRetentionKey(entry)) as number,
  }));
  if (query.order === "rarest") triggers.sort((a, b) => a.count - b.count);
  return { since: new Date(query.since), count, more, triggerCount: keyCount, triggers };
}

export const historyOperations = {
  /** Returns attempts and skipped occurrences, newest first. A bare key is a trigger's. */
  history: defineListing({
    parse({ timeZone }, query: Key | HistoryFilter = {}): HistoryQuery {
      const filter = typeof query !== "object" || "name" in query ? { trigger: query } : query;
      validateFields(filter, HISTORY_FIELDS, "a history query");
      const parseSequence = (field: "before" | "after"): number | undefined =>
        parseOptional(filter[field], (value) => validateInteger(value, 0, Number.MAX_SAFE_INTEGER, [field]));
      return {
        trigger: parseOptional(filter.trigger, (key) => toId(key, "trigger")),
        job: parseOptional(filter.job, (key) => toId(key, "job")),
        fire: parseOptional(filter.fire, (id) => validateString(id, ["fire"])),
        search: parseOptional(filter.search, (text) => validateString(text, ["search"])),
        outcomes: parseOptional(filter.outcomes, (outcomes) =>
          [outcomes].flat().map((outcome) => validateEnum(outcome, OUTCOMES, ["outcomes"])),
        ),
        since: parseOptional(filter.since, (since) => parseInstant(since, timeZone, ["since"])),
        until: parseOptional(filter.until, (until) => parseInstant(until, timeZone, ["until"])),
        before: parseSequence("before"),
        after: parseSequence("after"),
        limit: parseLimit(filter),
      };
    },
    run: async (store, query): Promise<HistoryEntry[]> => (await store.listHistory(query)).map(toHistoryEntry),
  }),

  /** Counts the failed attempts and the skipped occurrences of the last 24 hours, by trigger. */
  summarizeFailures: defineListing({
    parse(_, options: SummaryOptions = {}) {
      validateFields(options, SUMMARY_FIELDS, "summarizeFailures's options");
      const order = validateEnum(options.order ?? "latest", ["latest", "rarest"] as const, ["order"]);
      return { order, limit: parseLimit(options) };
    },
    async run(store, options): Promise<Record<"failed" | "skipped", FailureSummary>> {
      const since = getFailureWindowStart(await store.read((view) => view.now));
      const [failed, skipped] = await Promise.all([
        summarizeClass(store, { ...options, since, historyClass: "failed" }),
        summarizeClass(store, { ...options, since, historyClass: "skipped" }),
      ]);
      return { failed, skipped };
    },
  }),

  /** Returns the last 200 notifications that were sent and the last 200 that could not be, newest first. */
  listDeliveries: defineListing({
    parse: parseNoInput,
    run: async (store): Promise<Delivery[]> =>
      (await store.read(listDeliveries)).map(({ at, destination, event, subject, error }) => ({
        at: new Date(at),
        destination,
        event,
        subject,
        error,
      })),
  }),
};
