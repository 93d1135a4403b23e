// Codecs for attribute values. Every value survives a round trip exactly.
import { memoize } from "../../../../lib/common/memoize.ts";
import { DAY } from "../../../../lib/time/zone/civil.ts";

export interface Codec<T> {
  /** Returns the attribute value, including its quotes. */
  encode(value: T): string;
  /** `raw` excludes the quotes. Throws if it is invalid. */
  decode(raw: string): T;
}

const NEEDS_NO_ESCAPING = /^[\w ./*?,#+@-]*$/;
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are the characters that XML 1.0 cannot represent
const INVALID_XML_CHARACTER = /[\0-\x08\v\f\x0e-\x1f\ufffe\uffff\p{Cs}]/u;
const MAX_CACHE_ENTRIES = 2000;
const JSON_PREFIX = "json:";
const ENTITIES: Record<string, string> = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };
const ESCAPES = new Map(Object.entries(ENTITIES).map(([name, character]) => [character, `&${name};`]));
/** V8 represents a substring of this length or more as a reference to its parent string. */
const MIN_SLICED_STRING_LENGTH = 13;

const escapeCharacter = (character: string): string => ESCAPES.get(character) ?? `&#${character.charCodeAt(0)};`;

function encodeString(value: string): string {
  if (NEEDS_NO_ESCAPING.test(value)) return `"${value}"`;
  const content =
    INVALID_XML_CHARACTER.test(value) || value.startsWith(JSON_PREFIX)
      ? JSON_PREFIX + JSON.stringify(value).replaceAll("\ufffe", "\\ufffe").replaceAll("\uffff", "\\uffff")
      : value;
  // Single quotes keep JSON readable.
  if (content.includes('"')) return `'${content.replace(/[&<>'\t\n\r]/g, escapeCharacter)}'`;
  return `"${content.replace(/[&<>\t\n\r]/g, escapeCharacter)}"`;
}

function decodeEntity(_: string, name: string | undefined): string {
  if (name?.startsWith("#")) return String.fromCodePoint(Number(name.replace("#", "0")));
  if (name && Object.hasOwn(ENTITIES, name)) return ENTITIES[name] as string;
  throw new Error("must use & only to start an entity");
}

/** A sliced string would keep the whole XML chunk in memory. */
function copyString(slice: string): string {
  return slice.length < MIN_SLICED_STRING_LENGTH ? slice : [slice[0], slice.slice(1)].join("");
}

function decodeString(raw: string): string {
  const content = raw.includes("&") ? raw.replace(/&(?:(#?\w+);)?/g, decodeEntity) : raw;
  if (content.startsWith(JSON_PREFIX)) return String(JSON.parse(content.slice(JSON_PREFIX.length)));
  return copyString(content);
}

function throwInvalidValue(expected: string): never {
  throw new Error(`must be ${expected}`);
}

export const string: Codec<string> = { encode: encodeString, decode: decodeString };

const decodeInterned = memoize(MAX_CACHE_ENTRIES, decodeString);

/** For short strings that many records share. */
export const internedString: Codec<string> = {
  encode: encodeString,
  decode: (raw) => decodeInterned(copyString(raw)),
};

/** Does not validate the value, because later releases may add members. */
export const enumeration = <T extends string>(): Codec<T> => internedString as Codec<T>;

export const number: Codec<number> = {
  encode: (value) => `"${value}"`,
  decode: (raw) => (raw.trim() !== "" && Number.isFinite(Number(raw)) ? Number(raw) : throwInvalidValue("a number")),
};

export function boolean<T extends boolean>(): Codec<T> {
  return {
    encode: (value) => `"${value}"`,
    decode: (raw) => (raw === "true" || raw === "false" ? ((raw === "true") as T) : throwInvalidValue("true or false")),
  };
}

const MAX_DATE_MS = 8.64e15;
const ISO_INSTANT = /^[+-]?\d{4,6}-\d\d-\d\dT[\d:.]+(Z|[+-]\d\d:\d\d)$/;
const TWO_DIGITS = Array.from({ length: 60 }, (_, value) => String(value).padStart(2, "0"));
const formatDatePrefix = memoize(MAX_CACHE_ENTRIES, (day: number) => new Date(day * DAY).toISOString().slice(0, -13));

/** The format of `toISOString`, several times faster. A value that no Date can represent is written as a number. */
export const instant: Codec<number> = {
  encode(value) {
    if (!Number.isInteger(value) || Math.abs(value) > MAX_DATE_MS) return number.encode(value);
    const day = Math.floor(value / DAY);
    const milliseconds = value - day * DAY;
    const seconds = (milliseconds / 1000) | 0;
    const time = `${TWO_DIGITS[(seconds / 3600) | 0]}:${TWO_DIGITS[((seconds / 60) | 0) % 60]}:${TWO_DIGITS[seconds % 60]}`;
    return `"${formatDatePrefix(day)}${time}.${String(1000 + (milliseconds % 1000)).slice(1)}Z"`;
  },
  decode(raw) {
    const value = ISO_INSTANT.test(raw) ? Date.parse(raw) : raw.trim() === "" ? Number.NaN : Number(raw);
    return Number.isFinite(value) ? value : throwInvalidValue("an instant such as 2030-01-31T12:00:00.000Z");
  },
};

const MS_PER_UNIT = new Map([
  ["d", DAY],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1000],
  ["ms", 1],
]);

export const duration: Codec<number> = {
  encode(value) {
    for (const [unit, unitMs] of MS_PER_UNIT) {
      if (value !== 0 && Number.isSafeInteger(value) && value % unitMs === 0) return `"${value / unitMs}${unit}"`;
    }
    return `"${value}ms"`;
  },
  decode(raw) {
    const [, amount = "", unit = ""] = /^(.*\d)([a-z]+)$/.exec(raw) ?? [];
    const unitMs = MS_PER_UNIT.get(unit) ?? throwInvalidValue("a duration such as 90s");
    return number.decode(amount) * unitMs;
  },
};

/** For a field that already holds serialized JSON, such as users' data. */
export const jsonText: Codec<string> = {
  encode: encodeString,
  decode(raw) {
    const value = decodeString(raw);
    JSON.parse(value);
    return value;
  },
};

export function json<T>(): Codec<T> {
  return { encode: (value) => encodeString(JSON.stringify(value)), decode: (raw) => JSON.parse(decodeString(raw)) };
}
