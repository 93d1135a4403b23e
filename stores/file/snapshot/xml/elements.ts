// Maps each type of record to an XML element: one line, with all fields as attributes.
import type { BlockKind } from "../../../../lib/model/block-reason.ts";
import { DEFAULT_GROUP, toId, toKey } from "../../../../lib/model/keys.ts";
import {
  type BaseFireRecord,
  DEFAULT_PRIORITY,
  type FinishedFireRecord,
  type HistoryRecord,
  type JobRecord,
  type RemovedRecord,
  type RunPolicy,
  type TriggerRecord,
} from "../../../../lib/model/records.ts";
import type { Records, Table } from "../../../../lib/model/tables.ts";
import { type FieldDefinition, SCHEDULE_FIELDS } from "../../../../lib/time/schedule/fields.ts";
import type { Schedule } from "../../../../lib/time/schedule/schedule.ts";
import type { StateHeader } from "../state.ts";
import {
  AttributeMapper,
  type Attributes,
  CUSTOM_CODEC,
  decodeAttribute,
  type FieldSpecs,
  renamed,
  required,
} from "./attributes.ts";
import {
  boolean,
  type Codec,
  duration,
  enumeration,
  instant,
  internedString,
  json,
  jsonText,
  number,
  string,
} from "./codecs.ts";

export interface ElementCodec<R> {
  /** The name of the parent element. */
  readonly section: string;
  readonly tag: string;
  /** Returns the attributes, each preceded by a space. Only triggers have a `state`. */
  encode(record: R, state?: string): string;
  decode(attributes: Attributes): R;
}

export const HEADER_MAPPER = new AttributeMapper<StateHeader>({
  version: required(number),
  savedAt: instant,
  closed: boolean(),
  storeId: required(string, "store"),
  sequence: required(number, "commit"),
  lastChecksum: required(number, "chain"),
  historySequence: number,
  keepHistory: number,
  historyOmitted: renamed(boolean(), "historyLeftOut"),
});

function defineElement<R>(section: string, tag: string, fields: FieldSpecs<R>): ElementCodec<R> {
  const mapper = new AttributeMapper(fields);
  return {
    section,
    tag,
    encode: (record) => mapper.encode(record),
    decode: (attributes) => mapper.decode(attributes, {}),
  };
}

/** Writes the id as the attributes `group` and `name`. */
function defineKeyedElement<R extends { readonly id: string }>(
  section: string,
  tag: string,
  fields: FieldSpecs<R>,
): ElementCodec<R> {
  const mapper = new AttributeMapper(fields, ["group", "name"]);
  return {
    section,
    tag,
    encode: (record) => encodeKey(record.id) + mapper.encode(record),
    decode: (attributes) => mapper.decode(attributes, { id: decodeKey(attributes) }),
  };
}

function encodeKey(id: string): string {
  const { group, name } = toKey(id);
  return ` group=${internedString.encode(group)} name=${string.encode(name)}`;
}

function decodeKey(attributes: Attributes): string {
  const name = decodeAttribute(attributes, "name", string);
  if (attributes.group === DEFAULT_GROUP) return toId(name);
  return toId({ group: decodeAttribute(attributes, "group", internedString), name });
}

const POLICY_FIELDS: FieldSpecs<RunPolicy> = {
  overlap: enumeration(),
  timeout: duration,
  retry: json(),
  recover: boolean(),
  concurrency: json(),
  rateLimit: json(),
};

const BLOCKED_BY = {
  fields: { kind: renamed(enumeration<BlockKind>(), "blockedBy"), key: renamed(internedString, "blockedByKey") },
};

export const toRangeSpec = (prefix: string) => ({
  fields: { from: renamed(instant, `${prefix}From`), to: renamed(instant, `${prefix}To`) },
});

const JOB_FIELDS: FieldSpecs<JobRecord> = {
  hasJoins: boolean(),
  id: CUSTOM_CODEC,
  paused: boolean(),
  definition: {
    fields: {
      handler: required(internedString),
      description: string,
      policy: { fields: POLICY_FIELDS },
      durable: boolean(),
      onSuccess: json(),
      onFailure: json(),
      expectSuccessWithin: duration,
      ping: string,
      after: json(),
      options: jsonText,
      data: jsonText,
    },
  },
  source: internedString,
  saved: jsonText,
};

const BASE_FIRE_FIELDS: FieldSpecs<BaseFireRecord> = {
  trigger: required(string),
  job: internedString,
  handler: required(internedString),
  scheduledAt: required(instant),
  attempt: required(number),
  startedAt: instant,
  cause: enumeration(),
  priority: required(number),
  previousFireTime: instant,
  policy: { fields: POLICY_FIELDS },
  retentionKey: internedString,
  id: required(string),
  data: jsonText,
  progress: jsonText,
  errors: jsonText,
  workflow: json(),
  trace: json(),
};

const FINISHED_FIRE_FIELDS: FieldSpecs<FinishedFireRecord> = {
  ...BASE_FIRE_FIELDS,
  state: required(enumeration()),
  finishedAt: required(instant),
  purgeAt: required(instant),
  result: jsonText,
  message: string,
  jobDefinition: jsonText,
};

const CODECS_BY_TYPE: Record<FieldDefinition["type"], Codec<unknown>> = {
  string: internedString,
  enum: internedString,
  strings: json(),
  object: json(),
  integer: number,
  boolean: boolean(),
  duration,
  instant,
};

/** A stored schedule always has a `timeZone`. */
const SCHEDULE_ATTRIBUTES = {
  ...Object.fromEntries(Object.entries(SCHEDULE_FIELDS).map(([name, { type }]) => [name, CODECS_BY_TYPE[type]])),
  timeZone: required(internedString),
} as FieldSpecs<Schedule>;

const TRIGGER_FIELDS: FieldSpecs<TriggerRecord> = {
  id: CUSTOM_CODEC,
  handler: CUSTOM_CODEC,
  dueAt: CUSTOM_CODEC,
  priority: CUSTOM_CODEC,
  definition: {
    fields: {
      job: internedString,
      handler: internedString,
      schedule: { fields: SCHEDULE_ATTRIBUTES },
      calendar: internedString,
      policy: { fields: POLICY_FIELDS },
      unnamed: boolean(),
      description: string,
      data: jsonText,
    },
  },
  startTime: required(instant),
  previousFireTime: instant,
  nextFireTime: instant,
  timesFired: required(number),
  repeat: renamed(number, "repeatAfterMisfire"),
  paused: boolean(),
  blockedBy: BLOCKED_BY,
  delayReason: enumeration(),
  source: internedString,
  generation: number,
  skippedRange: toRangeSpec("skipped"),
  firedEarlyRange: toRangeSpec("firedEarly"),
  saved: jsonText,
};

const NOT_DUE = "never";

/** Omits `dueAt`, `priority` and `jobHandler` when they have their default or derived values. */
function defineTriggerElement<R extends TriggerRecord>(section: string, fields: FieldSpecs<R>): ElementCodec<R> {
  const mapper = new AttributeMapper(fields, ["group", "name", "state", "jobHandler", "dueAt", "priority"]);
  return {
    section,
    tag: "trigger",
    encode(record, state) {
      const { id, handler, dueAt, priority } = record;
      let xml = `${encodeKey(id)} state="${state}"${mapper.encode(record)}`;
      if (dueAt !== record.nextFireTime)
        xml += ` dueAt=${dueAt === undefined ? `"${NOT_DUE}"` : instant.encode(dueAt)}`;
      if (priority !== DEFAULT_PRIORITY) xml += ` priority="${priority}"`;
      return handler === (record.definition.handler ?? "")
        ? xml
        : `${xml} jobHandler=${internedString.encode(handler)}`;
    },
    decode(attributes) {
      const { handler, jobHandler, dueAt, priority } = attributes;
      const customFields = {
        id: decodeKey(attributes),
        handler: internedString.decode(jobHandler ?? handler ?? ""),
        dueAt: undefined as number | undefined,
        priority: priority === undefined ? DEFAULT_PRIORITY : decodeAttribute(attributes, "priority", number),
      };
      const record = mapper.decode(attributes, customFields);
      if (dueAt === undefined) customFields.dueAt = record.nextFireTime;
      else if (dueAt !== NOT_DUE) customFields.dueAt = decodeAttribute(attributes, "dueAt", instant);
      return record;
    },
  };
}

/** In document order. A new table needs only an entry here, and a new field only a line in its entry. */
export const ELEMENTS: { readonly [T in Table]: ElementCodec<Records[T]> } = {
  jobs: defineKeyedElement("jobs", "job", JOB_FIELDS),
  calendars: defineElement("calendars", "calendar", {
    id: required(string, "name"),
    source: internedString,
    calendar: required(json(), "rules"),
  }),
  triggers: defineTriggerElement<TriggerRecord>("activeTriggers", TRIGGER_FIELDS),
  removed: defineTriggerElement<RemovedRecord>("removedTriggers", {
    ...TRIGGER_FIELDS,
    reason: required(enumeration()),
    removedAt: required(instant),
    purgeAt: instant,
    droppedFrom: enumeration(),
  }),
  fires: defineElement("fires", "fire", {
    ...BASE_FIRE_FIELDS,
    node: internedString,
    dueAt: instant,
    delay: duration,
    waitingFor: string,
    blockedBy: BLOCKED_BY,
    concurrencyKey: internedString,
    abort: enumeration(),
    cancelled: boolean(),
    hasWaiters: boolean(),
    delaysTrigger: boolean(),
    recoveries: number,
    crashCount: number,
  }),
  failedFires: defineElement("failedFires", "failedFire", FINISHED_FIRE_FIELDS),
  cancelledDependants: defineElement("cancelledDependants", "cancelledDependant", FINISHED_FIRE_FIELDS),
  dependencies: defineElement("dependencies", "dependency", {
    dependant: required(internedString),
    upstream: required(internedString),
    id: required(string),
  }),
  upstreamResults: defineElement("upstreamResults", "upstreamResult", {
    id: required(string),
    state: required(enumeration()),
    traceParent: string,
    result: jsonText,
  }),
  joins: defineElement("joins", "join", {
    job: required(string),
    upstream: required(string),
    id: required(string),
    success: json(),
  }),
  steps: defineElement("steps", "step", {
    fire: required(string),
    name: required(internedString),
    wakeAt: instant,
    id: required(string),
    result: jsonText,
  }),
  removedJobs: defineKeyedElement("removedJobs", "removedJob", { ...JOB_FIELDS, purgeAt: required(instant) }),
  finishedTriggers: defineKeyedElement("finishedTriggers", "finishedTrigger", {
    id: CUSTOM_CODEC,
    digest: required(string),
    purgeAt: instant,
  }),
  fireKeys: defineElement("fireKeys", "fireKey", {
    id: required(string),
    fire: required(string),
    purgeAt: required(instant),
    deadline: instant,
  }),
  rateLimits: defineElement("rateLimits", "rateLimit", {
    id: required(string),
    starts: required(json()),
    purgeAt: required(instant),
  }),
  outbox: defineElement("outbox", "message", {
    handler: required(internedString, "channel"),
    id: required(string),
    dueAt: required(instant),
    expiresAt: instant,
    isHead: boolean(),
    attempt: required(number),
    priority: required(number),
    blockedBy: BLOCKED_BY,
    payload: required(jsonText),
  }),
  monitors: defineElement("monitors", "monitor", {
    id: required(string),
    dueAt: instant,
    lastSuccessAt: instant,
    expectedSince: instant,
    expectedBy: instant,
    recoverAt: instant,
    isFlapping: boolean(),
    recoveryExpiries: json(),
    sequence: number,
    failed: json(),
    missed: json(),
    overdue: json(),
  }),
  pauses: defineElement("pausedGroups", "pause", {
    of: required(enumeration()),
    groups: required(json()),
    id: required(string),
  }),
  unblockRequests: defineElement("unblockRequests", "unblockRequest", {
    id: required(string),
    reason: { fields: { kind: required(enumeration()), key: required(string) } },
    dueAt: required(instant),
  }),
  sources: defineElement("sources", "source", { id: required(string), revision: required(number) }),
  runCounts: defineElement("runCounts", "runCount", {
    id: required(string),
    succeeded: required(number),
    failed: required(number),
    interrupted: required(number),
    skipped: required(number),
    totalDuration: required(number),
  }),
  failureCounts: defineElement("failureCounts", "failureCount", {
    id: required(string),
    historyClass: required(enumeration()),
    retentionKey: required(string),
    count: required(number),
    more: boolean(),
    lastAt: required(instant),
    purgeAt: required(instant),
  }),
  receipts: defineElement("receipts", "receipt", {
    id: required(string),
    response: required(string),
    purgeAt: required(instant),
  }),
  nodes: defineElement("nodes", "node", {
    id: required(string),
    host: required(string),
    pid: required(number),
    handlers: required(json()),
    startedAt: required(instant),
    leaseUntil: required(instant),
    alertPolicy: json(),
  }),
  extensionRecords: defineElement("extensionRecords", "extensionRecord", {
    kind: required(internedString),
    id: required(string),
    value: required(jsonText),
  }),
  // Must be last: readers skip from here to the history.
  completedFires: defineElement("completedFires", "completedFire", FINISHED_FIRE_FIELDS),
};

export const HISTORY_ELEMENT = defineElement<HistoryRecord>("history", "entry", {
  at: required(instant),
  trigger: required(string),
  job: internedString,
  handler: internedString,
  outcome: required(enumeration()),
  reason: enumeration(),
  scheduledAt: required(instant),
  until: instant,
  count: number,
  more: boolean(),
  startedAt: instant,
  duration,
  attempt: number,
  node: internedString,
  error: string,
  message: string,
  fire: string,
  retentionKey: internedString,
  sequence: required(number),
  detail: jsonText,
});
