// Reads outside a transaction.
import { DEFAULT_GROUP, type GroupMatcher, matchesGroup } from "../../../lib/model/keys.ts";
import { compareIds, type IndexName, type Records, type Table } from "../../../lib/model/tables.ts";
import type { ListFilter, ListQuery, QueueStats } from "../../../lib/store/store.ts";
import { compileSearch } from "../../memory/scans.ts";
import type { Rows } from "../connection/pipeline.ts";
import type { Session } from "../connection/session.ts";
import { buildLimit, FORCE_INDEX_SCANS } from "../connection/sql.ts";
import { StatementBuilder } from "../connection/statement.ts";
import {
  buildLimitedSelect,
  buildRecordsExpression,
  buildSizeExpression,
  buildSpanCondition,
  decodeRecords,
  isBatchedTable,
} from "../schema/fire-batches.ts";
import { type AnyRecord, COLUMNS, encodeIndexKey, INDEX_LOOKUPS, IS_READY } from "../schema/row-mapping.ts";
import type { Schema } from "../schema/schema.ts";
import { createSubstringTest, quoteFilter } from "./search.ts";

const buildUnescape = (idPart: string): string => `replace(replace(${idPart}, '%2F', '/'), '%25', '%')`;
const GROUP = `case strpos(id, '/') when 0 then '${DEFAULT_GROUP}' else ${buildUnescape("split_part(id, '/', 1)")} end`;
const NAME = buildUnescape("substr(id, strpos(id, '/') + 1)");

const MAX_SORTED_ROWS = 5000;

/** Within a subquery, its `id` hides that of the row. */
const BATCH_MEMBERS = "unnest(batch_ids) members(id)";

/** Returns a quick test that the id of every record in the groups of `matcher` passes. */
function buildGroupPrefilter(matcher: GroupMatcher): string {
  const parts = typeof matcher === "string" ? [matcher] : Object.values(matcher);
  const part = parts.find((text) => text && !/[%/]/.test(text));
  return part && !matchesGroup(matcher, DEFAULT_GROUP) ? `strpos(id, ${quoteFilter(part)}) > 0` : "true";
}

function buildGroupCondition(matcher: GroupMatcher): string {
  if (typeof matcher === "string") return `${GROUP} = ${quoteFilter(matcher)}`;
  const { startsWith, endsWith, contains } = matcher;
  const conditions = [
    startsWith && `starts_with(${GROUP}, ${quoteFilter(startsWith)})`,
    contains && `strpos(${GROUP}, ${quoteFilter(contains)}) > 0`,
    endsWith && `right(${GROUP}, length(${quoteFilter(endsWith)})) = ${quoteFilter(endsWith)}`,
  ];
  return conditions.filter(Boolean).join(" and ") || "true";
}

/** Lists and counts records, with filters on the group and the name in their ids. */
export class Listings {
  readonly #schema: Schema;

  constructor(schema: Schema) {
    this.#schema = schema;
  }

  async list<T extends Table>(session: Session, table: T, query: ListQuery): Promise<Records[T][]> {
    const { after, order, limit } = query;
    const from = await this.#buildFromClause(session, table, query);
    if (isBatchedTable(table) && order !== "due")
      return listBatched(session, table, from, query) as Promise<Records[T][]>;
    // A search may match few rows. The expression makes the planner scan the table, which is faster than its primary key.
    const sortKey = query.search ? "id || ''" : "id";
    const sql =
      order === "due"
        ? `${FORCE_INDEX_SCANS} select record ${from} and ${IS_READY} order by due_at, priority desc, id`
        : `select record ${from} ${after === undefined ? "" : `and id > ${quoteFilter(after)}`} order by ${sortKey}`;
    return (await session.query(`${sql} ${buildLimit(limit)}`)).map(([json]) => JSON.parse(json as string));
  }

  /** Returns the rows whose `index` value is `key`, each with one value for `decodeRecords`. */
  async selectByIndex(session: Session, index: IndexName, key: string): Promise<Rows> {
    const { table, condition } = INDEX_LOOKUPS[index];
    const builder = new StatementBuilder();
    const select = builder.build(`select r.* from ${builder.bindKeys([encodeIndexKey(key)])}, lateral (
      select ${buildRecordsExpression(table)} from ${this.#schema.qualifyTable(table)} where ${condition} offset 0) r`);
    return (await session.execute([{ text: FORCE_INDEX_SCANS }, select]))[1] as Rows;
  }

  async count(session: Session, table: Table, filter: ListFilter): Promise<number> {
    const from = await this.#buildFromClause(session, table, filter);
    let count = `select count(*) ${from}`;
    if (isBatchedTable(table)) {
      const size = filter.search
        ? `(select count(*) from ${BATCH_MEMBERS} where ${await buildSearchCondition(session, filter.search)})`
        : buildSizeExpression(table);
      // Rows are counted from an index alone, and only the batches are read.
      count = `select (${count}) + coalesce(sum(${size} - 1), 0) ${from} and batch_last_id is not null`;
    }
    return Number((await session.queryRow(count))[0]);
  }

  async listGroups(session: Session, table: Table): Promise<string[]> {
    const rows = await session.query(`select distinct ${GROUP} from ${this.#schema.qualifyTable(table)}`);
    return rows.map(([group]) => group as string).sort(compareIds);
  }

  async listQueueStats(session: Session): Promise<QueueStats[]> {
    const rows = await session.query(`select job, sum(size) filter (where state = 'pending'),
        sum(size) filter (where state = 'running'), count(*) filter (where state = 'failed'),
        round(extract(epoch from min(due_at)) * 1000), count(blocked_by)
      from (select job, state, due_at, blocked_by, ${buildSizeExpression("fires")} as size from ${this.#schema.qualifyTable("fires")}
        union all select job, 'failed', null, null, 1 from ${this.#schema.qualifyTable("failedFires")}) as fires
      where job is not null group by job order by job`);
    return rows.map(([job, pending, running, failedFires, earliestDueAt, blocked]) => ({
      job: job as string,
      pending: Number(pending),
      blocked: Number(blocked),
      running: Number(running),
      failedFires: Number(failedFires),
      earliestDueAt: earliestDueAt ? Number(earliestDueAt) : undefined,
    }));
  }

  async #buildFromClause(session: Session, table: Table, { group, search, job, state }: ListFilter) {
    const conditions = ["true"];
    // The planner evaluates the cheapest condition first.
    if (group !== undefined) conditions.push(buildGroupPrefilter(group), buildGroupCondition(group));
    for (const [column, value] of Object.entries({ job, state })) {
      if (value === undefined) continue;
      conditions.push(
        COLUMNS[table].some(({ name }) => name === column) ? `${column} = ${quoteFilter(value)}` : "false",
      );
    }
    if (search) {
      const condition = await buildSearchCondition(session, search);
      conditions.push(
        isBatchedTable(table)
          ? `(${condition} or exists (select from ${BATCH_MEMBERS} where ${condition}))`
          : condition,
      );
    }
    return `from ${this.#schema.qualifyTable(table)} where ${conditions.join(" and ")}`;
  }
}

/** Batches may overlap, so a record has its final position only once the rows up to its id have been read. */
async function listBatched(session: Session, table: Table, from: string, query: ListQuery): Promise<AnyRecord[]> {
  const { limit = Infinity } = query;
  const matches = compileSearch(query.search ?? "");
  // A queue's statistics are often out of date, so this decides between sorting the matches and scanning the primary key.
  const isSparse = (await session.query(`select 1 ${from} offset ${MAX_SORTED_ROWS} limit 1`)).length === 0;
  const [settings, sortKey] = isSparse ? ["", "id || ''"] : [FORCE_INDEX_SCANS, "id"];
  const found: AnyRecord[] = [];
  for (let after = query.after ?? ""; found.length < limit;) {
    const [cursor, pageSize] = [quoteFilter(after), limit - found.length];
    const page = buildLimitedSelect(table, `${from} and id > ${cursor} order by ${sortKey}`, buildLimit(pageSize));
    const rows = await session.query(`${settings} select record, true from (${page}) page
      union all select batch_records, false ${from} and ${buildSpanCondition(cursor)}`);
    const stored = rows.map(([json]) => [decodeRecords(json as string)].flat());
    const pageRows = stored.filter((_, index) => rows[index]?.[1] === "t");
    const isLastPage = pageRows.reduce((sum, { length }) => sum + length, 0) < pageSize;
    const lastId = pageRows.reduce((max, [{ id = "" } = {}]) => (compareIds(id, max) > 0 ? id : max), "");
    const records = stored
      .flatMap((records) => (records.length > 1 ? records.filter(({ id }) => matches(id)) : records))
      .filter(({ id }) => compareIds(id, after) > 0 && (isLastPage || compareIds(id, lastId) <= 0));
    for (const record of records.sort((a, b) => compareIds(a.id, b.id))) found.push(record);
    if (isLastPage) break;
    after = lastId;
  }
  return found.slice(0, limit);
}

async function buildSearchCondition(session: Session, search: string): Promise<string> {
  const containsSearch = await createSubstringTest(session, search);
  // Without escapes, the only slash in an id is the separator, so the id need not be split.
  const matchesDefaultGroup = DEFAULT_GROUP.toLowerCase().includes(search.toLowerCase());
  const matchesPlainId = search.includes("/")
    ? "false"
    : `${containsSearch("id")} or ${matchesDefaultGroup} and strpos(id, '/') = 0`;
  return `case strpos(id, '%') when 0 then ${matchesPlainId} else ${containsSearch(NAME)} or ${containsSearch(GROUP)} end`;
}
