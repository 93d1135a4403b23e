import type { UnknownFields } from "../../../../lib/common/delta.ts";
import type { Codec } from "./codecs.ts";

/** Raw attribute values, with entities not yet decoded. */
export type Attributes = Readonly<Record<string, string | undefined>>;

export interface FieldSpec<T> {
  readonly codec: Codec<T>;
  /** The attribute's name, if it differs from the field's. */
  readonly attribute?: string;
  readonly isRequired?: boolean;
}

/** A nested object, whose fields become attributes of the same element. */
interface NestedSpec<T> {
  readonly fields: FieldSpecs<T>;
}

type AnySpec<T> = Codec<T> | FieldSpec<T> | NestedSpec<T> | typeof CUSTOM_CODEC;
type UnionKeys<R> = R extends unknown ? keyof R : never;
type UnionValue<R, K> = R extends unknown ? (K extends keyof R ? NonNullable<R[K]> : never) : never;

/** Requires every field of `R`, so that a new field does not compile until it is mapped to an attribute. */
export type FieldSpecs<R> = { readonly [K in UnionKeys<R>]: AnySpec<UnionValue<R, K>> };

/** Marks a field that its element's own `encode` and `decode` handle. */
export const CUSTOM_CODEC = null;

export const required = <T>(codec: Codec<T>, attribute?: string): FieldSpec<T> => ({
  codec,
  attribute,
  isRequired: true,
});
export const renamed = <T>(codec: Codec<T>, attribute: string): FieldSpec<T> => ({ codec, attribute });

interface BaseField {
  readonly key: string;
  /** Consecutive records often have the same value, which is then encoded once. */
  readonly lastEncoded: { value: unknown; xml: string };
}

interface LeafField extends BaseField {
  /** The keys of the nested objects that contain the field. */
  readonly path: readonly string[];
  /** ` name=`, precomputed. */
  readonly prefix: string;
  readonly codec: Codec<unknown>;
  /** Consecutive records often have the same value, which is then decoded once and shared. */
  lastRaw: string | undefined;
  lastValue: unknown;
}

interface NestedField extends BaseField {
  readonly children: readonly CompiledField[];
}

type CompiledField = LeafField | NestedField;

/** Converts between the fields of a record and XML attributes. */
export class AttributeMapper<R> {
  readonly #fields: readonly CompiledField[];
  readonly #fieldsByAttribute = new Map<string, LeafField | typeof CUSTOM_CODEC>();
  readonly #requiredAttributes: string[] = [];

  /** `decode` ignores `customAttributes`, which the caller decodes. */
  constructor(specs: FieldSpecs<R>, customAttributes: readonly string[] = []) {
    for (const name of customAttributes) this.#fieldsByAttribute.set(name, CUSTOM_CODEC);
    this.#fields = this.#compileSpecs(specs, []);
  }

  hasAttribute(name: string): boolean {
    return this.#fieldsByAttribute.has(name);
  }

  /** Returns the attributes, each preceded by a space. */
  encode(record: R): string {
    return encodeFields(this.#fields, record as UnknownFields);
  }

  /** Adds the decoded fields to `record`, and returns it. */
  decode(attributes: Attributes, record: object): R {
    for (const name of this.#requiredAttributes) {
      if (attributes[name] === undefined) throw new Error(`attribute ${name} is missing`);
    }
    for (const name in attributes) {
      const field = this.#fieldsByAttribute.get(name);
      if (field === CUSTOM_CODEC) continue;
      if (!field) throw new Error(`unknown attribute ${name}`);
      let target = record as UnknownFields;
      for (const key of field.path) {
        target[key] ??= {};
        target = target[key] as UnknownFields;
      }
      const raw = attributes[name];
      if (raw !== field.lastRaw) field.lastValue = decodeAttribute(attributes, name, field.codec);
      field.lastRaw = raw;
      target[field.key] = field.lastValue;
    }
    return record as R;
  }

  #compileSpecs(specs: object, path: readonly string[]): CompiledField[] {
    return Object.entries(specs as Record<string, AnySpec<unknown>>).flatMap(([key, spec]): CompiledField | [] => {
      if (spec === CUSTOM_CODEC) return [];
      const lastEncoded = { value: undefined, xml: "" };
      if ("fields" in spec) return { key, lastEncoded, children: this.#compileSpecs(spec.fields, [...path, key]) };
      const { codec, attribute = key, isRequired }: FieldSpec<unknown> = "codec" in spec ? spec : { codec: spec };
      if (this.#fieldsByAttribute.has(attribute)) throw new Error(`Two fields are mapped to attribute ${attribute}.`);
      const field = {
        key,
        lastEncoded,
        path,
        prefix: ` ${attribute}=`,
        codec,
        lastRaw: undefined,
        lastValue: undefined,
      };
      this.#fieldsByAttribute.set(attribute, field);
      if (isRequired) this.#requiredAttributes.push(attribute);
      return field;
    });
  }
}

function encodeFields(fields: readonly CompiledField[], record: UnknownFields): string {
  let xml = "";
  for (const field of fields) {
    const value = record[field.key];
    if (value === undefined) continue;
    const { lastEncoded } = field;
    if (value !== lastEncoded.value) {
      lastEncoded.xml =
        "children" in field
          ? encodeFields(field.children, value as UnknownFields)
          : field.prefix + field.codec.encode(value);
      lastEncoded.value = value;
    }
    xml += lastEncoded.xml;
  }
  return xml;
}

export function decodeAttribute<T>(attributes: Attributes, name: string, codec: Pick<Codec<T>, "decode">): T {
  const raw = attributes[name];
  if (raw === undefined) throw new Error(`attribute ${name} is missing`);
  try {
    return codec.decode(raw);
  } catch (error) {
    const reason = error instanceof SyntaxError ? "must be JSON" : (error as Error).message;
    throw new Error(`attribute ${name} ${reason}; found ${JSON.stringify(raw.slice(0, 60))}`);
  }
}
