import type { Filter } from "../../client/operations/parsers.ts";

/** Reads `search` as "group/name" or "group / name", unless a name or a group contains it literally. */
export async function resolveKeySearch<F extends Filter>(
  filter: F,
  count: (filter: Filter) => Promise<number>,
): Promise<F> {
  const { search = "" } = filter;
  const slashIndex = search.indexOf("/");
  const group = search.slice(0, slashIndex).trim();
  if (slashIndex < 0 || group === "" || filter.group !== undefined || (await count({ search })) > 0) return filter;
  return { ...filter, group: { endsWith: group }, search: search.slice(slashIndex + 1).trim() };
}
