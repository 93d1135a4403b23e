/** "a", "a and b", "a, b and c". */
export function formatList(items: readonly (string | number)[], conjunction = "and"): string {
  return items.length < 2 ? items.join("") : `${items.slice(0, -1).join(", ")} ${conjunction} ${items.at(-1)}`;
}

export const pluralize = (count: number, noun: string): string => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** "first" to "fifth", then "6th" and so on. */
export function formatOrdinal(ordinal: number): string {
  const suffix = ((ordinal % 100 < 10 || ordinal % 100 > 20) && ["st", "nd", "rd"][(ordinal % 10) - 1]) || "th";
  return ["first", "second", "third", "fourth", "fifth"][ordinal - 1] ?? ordinal + suffix;
}

/** Returns `index`, or the next index if cutting `text` at `index` would split a surrogate pair. */
export const alignToCodePoint = (text: string, index: number): number =>
  (text.codePointAt(index - 1) ?? 0) > 0xffff ? index + 1 : index;
