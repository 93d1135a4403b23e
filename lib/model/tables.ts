// The tables and indexes that every store provides.
import type { MonitorRecord } from "./monitor-records.ts";
import type {
  BaseFireRecord,
  CalendarRecord,
  ExtensionRecord,
  FailureCountRecord,
  FinishedFireRecord,
  FinishedTriggerMarker,
  FireKeyRecord,
  FireRecord,
  JobRecord,
  NodeRecord,
  OutboxRecord,
  PauseRecord,
  QueuedRecord,
  RateLimitRecord,
  ReceiptRecord,
  RemovedJobRecord,
  RemovedRecord,
  RunCountsRecord,
  SourceRecord,
  TriggerRecord,
  UnblockRequest,
} from "./records.ts";
import type { DependencyRecord, JoinRecord, StepRecord, UpstreamResultRecord } from "./workflow-records.ts";

export interface Records {
  jobs: JobRecord;
  removedJobs: RemovedJobRecord;
  calendars: CalendarRecord;
  triggers: TriggerRecord;
  removed: RemovedRecord;
  finishedTriggers: FinishedTriggerMarker;
  fires: FireRecord;
  failedFires: FinishedFireRecord;
  completedFires: FinishedFireRecord;
  /** Fires that a failed or cancelled dependency cancelled, retained so that its retry can bring them back. */
  cancelledDependants: FinishedFireRecord;
  dependencies: DependencyRecord;
  upstreamResults: UpstreamResultRecord;
  joins: JoinRecord;
  steps: StepRecord;
  fireKeys: FireKeyRecord;
  rateLimits: RateLimitRecord;
  outbox: OutboxRecord;
  monitors: MonitorRecord;
  pauses: PauseRecord;
  unblockRequests: UnblockRequest;
  sources: SourceRecord;
  runCounts: RunCountsRecord;
  failureCounts: FailureCountRecord;
  nodes: NodeRecord;
  receipts: ReceiptRecord;
  extensionRecords: ExtensionRecord;
}

export type Table = keyof Records;

export const TABLES: readonly Table[] = [
  "jobs",
  "removedJobs",
  "calendars",
  "triggers",
  "removed",
  "finishedTriggers",
  "fires",
  "failedFires",
  "completedFires",
  "cancelledDependants",
  "dependencies",
  "upstreamResults",
  "joins",
  "steps",
  "fireKeys",
  "rateLimits",
  "outbox",
  "monitors",
  "pauses",
  "unblockRequests",
  "sources",
  "runCounts",
  "failureCounts",
  "nodes",
  "receipts",
  "extensionRecords",
];

/** The tables whose records are `QueuedRecord`s. */
export const QUEUE_TABLES = ["triggers", "fires", "outbox"] as const;
export type QueueTable = (typeof QUEUE_TABLES)[number];

/** The field by which each of these tables is also ordered. A record that lacks the field is not in the index. */
export const TIME_INDEXES = {
  removedJobs: "purgeAt",
  removed: "purgeAt",
  finishedTriggers: "purgeAt",
  failedFires: "purgeAt",
  completedFires: "purgeAt",
  cancelledDependants: "purgeAt",
  fireKeys: "purgeAt",
  rateLimits: "purgeAt",
  failureCounts: "purgeAt",
  unblockRequests: "dueAt",
  monitors: "dueAt",
} as const satisfies { [T in Table]?: keyof Records[T] };

export type TimeIndexedTable = keyof typeof TIME_INDEXES;

/** A fire that was running during this many consecutive crashes is suspected of causing them. */
export const SUSPECT_CRASH_COUNT = 2;

/** A job that is fired directly sets `fire.trigger` to its own id, which an unrelated trigger may also have. */
export function hasTrigger(fire: BaseFireRecord): boolean {
  return fire.retentionKey === undefined || fire.job !== fire.trigger;
}

/** The secondary indexes. A record whose key is undefined is not in that index. */
export const INDEXES = {
  jobsBySource: defineIndex("jobs", (job) => job.source),
  jobsByConcurrencyName: defineIndex("jobs", (job) => job.definition.policy?.concurrency?.name),
  jobsByRateLimitName: defineIndex("jobs", (job) => job.definition.policy?.rateLimit?.name),
  triggersByJob: defineIndex("triggers", (trigger) => trigger.definition.job),
  triggersByCalendar: defineIndex("triggers", (trigger) => trigger.definition.calendar),
  triggersBySource: defineIndex("triggers", (trigger) => trigger.source),
  removedBySource: defineIndex("removed", (trigger) => trigger.source),
  firesByTrigger: defineIndex("fires", (fire) => (hasTrigger(fire) ? fire.trigger : undefined)),
  runningByJob: defineIndex("fires", (fire) => (fire.node === undefined ? undefined : fire.job)),
  runningByTrigger: defineIndex("fires", (fire) =>
    fire.node === undefined || fire.job !== undefined ? undefined : fire.trigger,
  ),
  runningByConcurrencyKey: defineIndex("fires", (fire) => fire.concurrencyKey),
  runningSuspects: defineIndex("fires", (fire) =>
    fire.node !== undefined && (fire.crashCount ?? 0) >= SUSPECT_CRASH_COUNT ? "" : undefined,
  ),
  pendingByJob: defineIndex("fires", (fire) => (fire.node === undefined ? fire.job : undefined)),
  firesByNode: defineIndex("fires", (fire) => fire.node),
  failedFiresByJob: defineIndex("failedFires", (fire) => fire.job),
  dependenciesByUpstream: defineIndex("dependencies", (edge) => edge.upstream),
  joinsByUpstream: defineIndex("joins", (join) => join.upstream),
  stepsByFire: defineIndex("steps", (step) => step.fire),
  pausesByMatcherType: defineIndex("pauses", (pause) => (typeof pause.groups === "string" ? "exact" : "pattern")),
  outboxHeads: defineIndex("outbox", (message) => message.isHead && message.handler),
  extensionRecordsByKind: defineIndex("extensionRecords", (record) => record.kind),
};

export interface IndexDefinition<T extends Table> {
  readonly table: T;
  key(record: Records[T]): string | undefined;
}

export type IndexName = keyof typeof INDEXES;
export type Indexed<I extends IndexName> = Records[(typeof INDEXES)[I]["table"]];

function defineIndex<T extends Table>(table: T, key: (record: Records[T]) => string | undefined): IndexDefinition<T> {
  return { table, key };
}

/** Returns the job of a trigger, a removed trigger or a fire, and undefined for any other record. */
export function getRecordJob(record: Records[Table]): string | undefined {
  return "definition" in record ? (record as TriggerRecord).definition.job : (record as FireRecord).job;
}

/** Orders by code point, as a database orders UTF-8 bytes. `<` alone would put emoji before U+E000 to U+FFFF. */
export function compareIds(a: string, b: string): number {
  if (a === b) return 0;
  if (HIGH_CODE_UNIT.test(a) && HIGH_CODE_UNIT.test(b)) return Buffer.compare(Buffer.from(a), Buffer.from(b));
  return a < b ? -1 : 1;
}

const HIGH_CODE_UNIT = /[\ud800-\uffff]/;

/** The order in which due records start: highest priority first, then earliest, then by id. */
export function compareQueueOrder(a: QueuedRecord, b: QueuedRecord): number {
  return b.priority - a.priority || (a.dueAt ?? 0) - (b.dueAt ?? 0) || compareIds(a.id, b.id);
}
