// Case-insensitive substring searches.
import { HISTORY_SEARCH_FIELDS } from "../../../lib/store/store.ts";
import type { Session } from "../connection/session.ts";
import { quoteLiteral } from "../connection/sql.ts";

/** `text` cannot contain NUL. Names contain no control characters, so U+0001 also matches nothing. */
export const quoteFilter = (value: string): string => `${quoteLiteral(value.replaceAll("\0", "\x01"))}::text`;

/** Bytewise lowercasing is several times as fast. The database's locale may lowercase only ASCII, so other text needs ICU. */
async function selectCollation(session: Session, search: string): Promise<string> {
  if (/^\p{ASCII}*$/u.test(search)) return '"C"';
  const rows = await session.query("select 1 from pg_collation where collname = 'und-x-icu'");
  return rows.length > 0 ? '"und-x-icu"' : '"default"';
}

/** Returns a function that builds the condition that an SQL expression contains `search`. */
export async function createSubstringTest(session: Session, search: string): Promise<(expression: string) => string> {
  const collation = await selectCollation(session, search);
  const buildLower = (expression: string): string => `lower((${expression}) collate ${collation})`;
  return (expression) => `strpos(${buildLower(expression)}, ${buildLower(quoteFilter(search))}) > 0`;
}

export async function buildHistorySearch(session: Session, search: string): Promise<string> {
  const containsSearch = await createSubstringTest(session, search);
  const containsJsonText = await createSubstringTest(session, JSON.stringify(search).slice(1, -1));
  // `->>` rejects a document that has an escaped NUL or surrogate anywhere.
  const record = `regexp_replace(record::text, '\\\\u(0000|d[89a-f]..)', '\\\\ufffd', 'g')::json`;
  const matchesField = HISTORY_SEARCH_FIELDS.map((field) => containsSearch(`${record}->>'${field}'`)).join(" or ");
  // Parsing is slow, so only the records whose text matches are parsed.
  return `case when ${containsJsonText("record::text")} then ${matchesField} else false end`;
}
