// The parts that the elements of several tables share.
import type { BlockKind } from "../../../../lib/model/block-reason.ts";
import { DEFAULT_GROUP, toId, toKey } from "../../../../lib/model/keys.ts";
import type { RunPolicy } from "../../../../lib/model/records.ts";
import { AttributeMapper, type Attributes, decodeAttribute, type FieldSpecs, renamed } from "./attributes.ts";
import { boolean, duration, enumeration, instant, internedString, json, string } from "./codecs.ts";

export interface ElementCodec<R> {
  /** The name of the parent element. */
  readonly section: string;
  readonly tag: string;
  /** Returns the attributes, each preceded by a space. Only triggers have a `state`. */
  encode(record: R, state?: string): string;
  decode(attributes: Attributes): R;
}

export function defineElement<R>(section: string, tag: string, fields: FieldSpecs<R>): ElementCodec<R> {
  const mapper = new AttributeMapper(fields);
  return {
    section,
    tag,
    encode: (record) => mapper.encode(record),
    decode: (attributes) => mapper.decode(attributes, {}),
  };
}

/** Writes the id as the attributes `group` and `name`. */
export function defineKeyedElement<R extends { readonly id: string }>(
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

export function encodeKey(id: string): string {
  const { group, name } = toKey(id);
  return ` group=${internedString.encode(group)} name=${string.encode(name)}`;
}

export function decodeKey(attributes: Attributes): string {
  const name = decodeAttribute(attributes, "name", string);
  if (attributes.group === DEFAULT_GROUP) return toId(name);
  return toId({ group: decodeAttribute(attributes, "group", internedString), name });
}

export const POLICY_FIELDS: FieldSpecs<RunPolicy> = {
  overlap: enumeration(),
  timeout: duration,
  retry: json(),
  recover: boolean(),
  concurrency: json(),
  rateLimit: json(),
};

export const BLOCKED_BY = {
  fields: { kind: renamed(enumeration<BlockKind>(), "blockedBy"), key: renamed(internedString, "blockedByKey") },
};

export const toRangeSpec = (prefix: string) => ({
  fields: { from: renamed(instant, `${prefix}From`), to: renamed(instant, `${prefix}To`) },
});
