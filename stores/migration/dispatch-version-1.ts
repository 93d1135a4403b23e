// Converts the agent managers' records of format version 1 to those of lib/dispatch/manager/records.ts.
import type { ExtensionRecord } from "../../lib/model/records.ts";

interface FieldRenames {
  /** The version 2 name of a field, or that name and the renames within its object or array of objects. */
  readonly [version1Name: string]: string | readonly [string, FieldRenames];
}

/** By record type, which is the id up to the first "|". Pools, launches and review times are unchanged. */
const RENAMES_BY_TYPE = new Map<string, FieldRenames>([
  ["host", { seenAt: "lastSeenAt", lease: "leaseMs", missedBy: "suspectedBy" }],
  [
    "assignment",
    {
      // The outbox message that replaces a pending trigger has that trigger's id.
      order: ["command", { trigger: "id", at: "createdAt", count: "sendCount" }],
      unheeded: "unacknowledged",
      lastResult: "lastResultSequence",
    },
  ],
  [
    "execution",
    {
      origin: ["origin", { subject: "retentionKey" }],
      takers: ["claimants", { at: "updatedAt" }],
      expected: "expectedHosts",
      copied: "duplicated",
      copyDropped: "duplicateDropped",
      resends: "resendCount",
    },
  ],
  ["balance", { token: "maxToken", due: "rebalanceRequested" }],
]);

function renameFields(value: object, renames: FieldRenames): object {
  if (Array.isArray(value)) return value.map((item) => renameFields(item, renames));
  return Object.fromEntries(
    Object.entries(value).map(([field, fieldValue]) => {
      const rename = renames[field] ?? field;
      return typeof rename === "string" ? [rename, fieldValue] : [rename[0], renameFields(fieldValue, rename[1])];
    }),
  );
}

/** Idempotent. Returns the records of other extensions unchanged. */
export function upgradeDispatchRecord(record: ExtensionRecord): ExtensionRecord {
  const renames = RENAMES_BY_TYPE.get(record.id.split("|", 1)[0] as string);
  return renames ? { ...record, value: JSON.stringify(renameFields(JSON.parse(record.value), renames)) } : record;
}
