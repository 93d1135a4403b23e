import { CitrineError, type InputPath } from "../common/errors.ts";
import { validateFields } from "../common/validation.ts";

/** The key of a job or a trigger, with its group filled in. */
export interface FullKey {
  readonly group: string;
  readonly name: string;
}

/** Identifies a job or a trigger. A string is a name in the group `DEFAULT`. */
export type Key = string | { readonly group?: string | undefined; readonly name: string };

/** Selects groups by name. A string matches exactly, and `{}` matches every group. */
export type GroupMatcher =
  string | { readonly startsWith?: string; readonly endsWith?: string; readonly contains?: string };

export const DEFAULT_GROUP = "DEFAULT";
const MATCHER_FIELDS = ["startsWith", "endsWith", "contains"] as const;
const MAX_NAME_LENGTH = 250;
const PLAIN_NAME = /^[\w .:-]{1,250}$/;
const UNPRINTABLE = /[\p{Cc}\p{Cs}\ufffe\uffff]/u;

export function validateName(value: unknown, path: InputPath): string {
  if (typeof value === "string" && PLAIN_NAME.test(value)) return value;
  const problem = findNameProblem(value);
  if (problem) throw new CitrineError("INVALID_NAME", `${path.at(-1)} ${problem}.`, { path });
  return value as string;
}

function findNameProblem(value: unknown): string | undefined {
  if (typeof value !== "string") return `must be a string; received ${value === null ? "null" : typeof value}`;
  if (value === "") return "must not be empty";
  // A code point is at most two code units, so this counts no more of a huge string than it must.
  if ([...value.slice(0, 2 * MAX_NAME_LENGTH + 1)].length > MAX_NAME_LENGTH)
    return `must have at most ${MAX_NAME_LENGTH} characters; received ${value.length} code units`;
  const index = value.search(UNPRINTABLE);
  if (index < 0) return undefined;
  return `must not contain control characters; received ${JSON.stringify(value)}, which has one at index ${index}`;
}

const escapePart = (part: string): string =>
  part.includes("/") || part.includes("%") ? part.replaceAll("%", "%25").replaceAll("/", "%2F") : part;
const unescapePart = (part: string): string => (part.includes("%") ? decodeURIComponent(part) : part);

/** The id under which a key is stored: `name` in the default group, else `group/name`, with `%` and `/` escaped. */
export function toId(key: Key, field = "name"): string {
  if (typeof key !== "object" || key === null) return escapePart(validateName(key, [field]));
  const name = escapePart(validateName(key.name, [field]));
  if (key.group === undefined || key.group === DEFAULT_GROUP) return name;
  return `${escapePart(validateName(key.group, [field === "name" ? "group" : field]))}/${name}`;
}

export function getGroup(id: string): string {
  const slashIndex = id.indexOf("/");
  return slashIndex < 0 ? DEFAULT_GROUP : unescapePart(id.slice(0, slashIndex));
}

export function toKey(id: string): FullKey {
  return { group: getGroup(id), name: unescapePart(id.slice(id.indexOf("/") + 1)) };
}

/** Formats an id for messages. */
export function formatKey(id: string): string {
  const { group, name } = toKey(id);
  return group === DEFAULT_GROUP ? `"${name}"` : `"${name}" in group "${group}"`;
}

/** Returns the matcher in canonical form, so that equal matchers serialise identically. */
export function validateGroupMatcher(matcher: GroupMatcher): GroupMatcher {
  if (typeof matcher !== "object") return validateName(matcher, ["group"]);
  validateFields(matcher, new Set(MATCHER_FIELDS), "a group matcher");
  const presentFields = MATCHER_FIELDS.filter((field) => matcher[field] !== undefined && matcher[field] !== "");
  return Object.fromEntries(presentFields.map((field) => [field, validateName(matcher[field], [field])]));
}

export function matchesGroup(matcher: GroupMatcher, group: string): boolean {
  if (typeof matcher === "string") return group === matcher;
  const { startsWith = "", endsWith = "", contains = "" } = matcher;
  return group.startsWith(startsWith) && group.endsWith(endsWith) && group.includes(contains);
}
