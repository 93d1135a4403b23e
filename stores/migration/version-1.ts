// Converts the records of format version 1 to version 2, for the file store and the PostgreSQL store.
import { type BlockKind, type BlockReason, toBlockId } from "../../lib/model/block-reason.ts";
import type { FireRecord, HistoryRecord, OutboxRecord, TriggerRecord } from "../../lib/model/records.ts";
import type { Records, Table } from "../../lib/model/tables.ts";
import { upgradeDispatchRecord } from "./dispatch-version-1.ts";

export type Version1Record = Readonly<Record<string, unknown>>;

/** The version 2 table for each table of version 1. */
export const VERSION_1_TABLES = {
  jobs: "jobs",
  calendars: "calendars",
  triggers: "triggers",
  removed: "removed",
  fires: "fires",
  pauses: "pauses",
  gates: "unblockRequests",
  nodes: "nodes",
  notes: "extensionRecords",
} as const satisfies Record<string, Table>;

export type Version1Table = keyof typeof VERSION_1_TABLES;

/** The version 2 name of each renamed field. The value of `hold` also changes: see `parseVersion1Hold`. */
const RENAMED_FIELDS: Readonly<Record<string, string>> = {
  hold: "blockedBy",
  lateFor: "delayReason",
  passedOver: "skippedRange",
  ranAhead: "firedEarlyRange",
  forgetAt: "purgeAt",
  awaited: "hasWaiters",
  subject: "retentionKey",
};

const HOLD_PREFIXES: Readonly<Record<string, BlockKind>> = {
  "paused trigger ": "trigger-paused",
  "paused job ": "job-paused",
  "paused groups ": "group-paused",
  "missing handler ": "handler-missing",
  "missing job ": "job-missing",
  "missing fire times": "schedule-error",
  "running job ": "job-running",
  "running trigger ": "trigger-running",
};

function findVersion1Hold(hold: string): BlockReason | undefined {
  for (const [prefix, kind] of Object.entries(HOLD_PREFIXES)) {
    if (hold.startsWith(prefix)) return { kind, key: hold.slice(prefix.length) };
  }
  return undefined;
}

function parseVersion1Hold(hold: string): BlockReason {
  const reason = findVersion1Hold(hold);
  if (!reason) throw new Error(`${JSON.stringify(hold)} is not a hold of format version 1.`);
  return reason;
}

/** A record with an unknown `hold` becomes unblocked. The next claim blocks it again if it cannot start. */
function renameFields(record: Version1Record): Record<string, unknown> {
  const renamed: Record<string, unknown> = {};
  for (const [field, value] of Object.entries(record)) {
    if (value !== undefined)
      renamed[RENAMED_FIELDS[field] ?? field] = field === "hold" ? findVersion1Hold(value as string) : value;
  }
  return renamed;
}

/** Only the ids of `gates` change. */
export function upgradeId(table: Version1Table, id: string): string {
  return table === "gates" ? toBlockId(parseVersion1Hold(id)) : id;
}

export function upgradeRecord<T extends Version1Table>(
  table: T,
  record: Version1Record,
): Records[(typeof VERSION_1_TABLES)[T]] {
  const id = record.id as string;
  if (table === "gates") return { id: upgradeId(table, id), reason: parseVersion1Hold(id), dueAt: 0 } as never;
  return (table === "notes" ? upgradeDispatchRecord(record as never) : renameFields(record)) as never;
}

export function upgradeHistoryRecord(record: Version1Record): HistoryRecord {
  return renameFields(record) as unknown as HistoryRecord;
}

export const VERSION_1_HOST_COMMAND_HANDLER = "citrine.order";

/**
 * Version 1 stored a pending host command as a trigger or a fire of `VERSION_1_HOST_COMMAND_HANDLER`. The caller deletes
 * that record and stores this message in its place.
 */
export function toHostCommandMessage(record: TriggerRecord | FireRecord): OutboxRecord {
  const [triggerId, payload, dueAt] =
    "definition" in record
      ? [record.id, record.definition.data, record.startTime]
      : [record.trigger, record.data, record.scheduledAt];
  const { expiresAt } = JSON.parse(payload as string) as { expiresAt?: number };
  const channel = "host-commands";
  return {
    id: `${channel}/${triggerId}`,
    handler: channel,
    dueAt,
    priority: 0,
    payload: payload as string,
    attempt: 0,
    expiresAt,
  };
}
