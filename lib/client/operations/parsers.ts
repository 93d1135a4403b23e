// `parse` steps and parts of them that several operations share.
import { validateFields, validateInteger, validateString } from "../../common/validation.ts";
import type { Page } from "../../model/info.ts";
import { type GroupMatcher, type Key, toId, validateGroupMatcher, validateName } from "../../model/keys.ts";
import type { Records, Table } from "../../model/tables.ts";
import type { ListFilter, ListQuery, QueryStore, TransactOptions } from "../../store/store.ts";
import type { ParseContext } from "../operation.ts";

/** The options of `addJob` and `schedule`. */
export interface DeclareOptions extends Pick<TransactOptions, "client"> {
  /** `false` rejects a key that is in use. */
  replace?: boolean;
}

/** Selects jobs or triggers by group and name. */
export interface Filter {
  /** A group's name, or `{ startsWith, endsWith, contains }`. Default: all groups. */
  group?: GroupMatcher;
  /** A case-insensitive substring of the name or the group. */
  search?: string;
}

/** Selects triggers. By default, the active ones. */
export interface TriggerFilter extends Filter {
  /** Only the triggers of this job. */
  job?: Key;
  /** Selects finished and removed triggers instead of active ones. */
  removed?: boolean;
}

/** Selects one page of a listing. */
export interface Paging {
  /** The `next` of the previous page. */
  after?: string;
  /** Default: 100. */
  limit?: number;
}

export const DECLARE_FIELDS = new Set(["replace", "client"]);
const LIST_FIELDS = new Set(["group", "search", "job", "removed", "order", "after", "limit"]);

export const parseNoInput = (_: ParseContext): null => null;
export const parseKey = (_: ParseContext, key: Key): string => toId(key);
export const parseCalendarName = (_: ParseContext, name: string): string => validateName(name, ["name"]);
export const parseGroups = (_: ParseContext, groups: GroupMatcher): GroupMatcher => validateGroupMatcher(groups);
export const toIds = (keys: Key | readonly Key[]): string[] => [keys].flat().map((key) => toId(key));

export function parseOptional<V, R>(value: V | undefined, parse: (value: V) => R): R | undefined {
  return value === undefined ? undefined : parse(value);
}

export function parseLimit({ limit = 100 }: { limit?: number }): number {
  return validateInteger(limit, 1, Number.MAX_SAFE_INTEGER, ["limit"]);
}

export function parseFilter(filter: TriggerFilter): ListFilter {
  validateFields(filter, LIST_FIELDS, "a query");
  return {
    group: parseOptional(filter.group, validateGroupMatcher),
    search: parseOptional(filter.search, (text) => validateString(text, ["search"])),
    job: parseOptional(filter.job, (key) => toId(key, "job")),
  };
}

export type PageQuery = ListQuery & { readonly limit: number };

export function parsePageQuery(query: TriggerFilter & Paging): PageQuery {
  const after = parseOptional(query.after, (text) => validateString(text, ["after"]));
  return { ...parseFilter(query), after, limit: parseLimit(query) };
}

export async function listPage<T extends Table>(
  store: QueryStore,
  table: T,
  query: PageQuery,
): Promise<Page<Records[T]>> {
  const records = await store.list(table, { ...query, limit: query.limit + 1 });
  const items = records.slice(0, query.limit);
  return { items, next: query.order !== "due" && records.length > query.limit ? items.at(-1)?.id : undefined };
}
