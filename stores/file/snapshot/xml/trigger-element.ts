import { DEFAULT_PRIORITY, type TriggerRecord } from "../../../../lib/model/records.ts";
import { type FieldDefinition, SCHEDULE_FIELDS } from "../../../../lib/time/schedule/fields.ts";
import type { Schedule } from "../../../../lib/time/schedule/schedule.ts";
import { AttributeMapper, CUSTOM_CODEC, decodeAttribute, type FieldSpecs, renamed, required } from "./attributes.ts";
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

import { BLOCKED_BY, decodeKey, type ElementCodec, encodeKey, POLICY_FIELDS, toRangeSpec } from "./element-codec.ts";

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

export const TRIGGER_FIELDS: FieldSpecs<TriggerRecord> = {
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
export function defineTriggerElement<R extends TriggerRecord>(section: string, fields: FieldSpecs<R>): ElementCodec<R> {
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
