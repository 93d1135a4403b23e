// The `poll` function of schema version 2. A function caches its plans, and planning these queries takes ten times as
// long as running them.
import { TIME_INDEXES, type TimeIndexedTable } from "../../../lib/model/tables.ts";
import { IS_READY, SQL_TABLE_NAMES, TIME_COLUMNS } from "../schema/row-mapping.ts";

/** A skip scan that returns each distinct `queue` among the rows of `table` that satisfy `condition`. */
const buildQueueScan = (table: string, condition = "true"): string => `with recursive queues as (
    (select queue from ${table} where queue is not null and ${condition} order by queue limit 1)
    union all select next.queue from queues last,
      lateral (select queue from ${table} where queue > last.queue and ${condition} order by queue limit 1) next
  ) select queue from queues`;

/**
 * Reading all due rows is cheap if they are few, and reading the head of every queue is cheap if the queues are few.
 * The function tries both with a growing limit. If both are many, it filters the future entries inside the queue
 * index, which costs far less for each entry than reading a head.
 */
function buildDueQueuesFunction(schema: string, table: string): string {
  const dueRows = `from ${table} where ${IS_READY} and due_at between since and until order by due_at limit row_limit`;
  return `
    create function ${schema}.find_due_${table}(since timestamptz, until timestamptz, out text, out text, out integer, out timestamptz)
    returns setof record language plpgsql stable as $$
    declare
      row_limit bigint := 128;
      due_count bigint;
      queue_keys text[];
    begin
      loop
        due_count := (select count(*) from (select ${dueRows}) due);
        if due_count = 0 then return; end if;
        if due_count < row_limit then
          return query select handler collate "default", job collate "default", priority, min(due_at)
            from (select handler, job, priority, due_at ${dueRows}) due group by handler, job, priority;
          return;
        end if;
        queue_keys := array(${buildQueueScan(table, "due_at >= since")} limit row_limit / 8);
        if row_limit >= 2048 and cardinality(queue_keys) = row_limit / 8 then
          queue_keys := array(${buildQueueScan(table, "due_at between since and until")} limit row_limit / 8);
        end if;
        if cardinality(queue_keys) < row_limit / 8 then
          return query select head.* from unnest(queue_keys) queue_key, lateral (
            select handler collate "default", job collate "default", priority, due_at from ${table}
            where queue = queue_key and due_at between since and until order by due_at limit 1) head;
          return;
        end if;
        row_limit := row_limit * 4;
      end loop;
    end $$;`;
}

/** `poll` returns rows of several kinds, which `queries/poll.ts` converts. The other functions inherit its settings. */
export function buildPollFunctions(schema: string): string {
  const selectQueues = (
    kind: string,
    condition: string,
  ): string => `(select '${kind}', table_name, handler, job, priority, due_at
    from due where ${condition} order by priority desc, due_at, job collate "C" limit max_queues)`;
  const selectEarliest = (kind: string, table: string, sqlTable: string, column: string, condition: string): string =>
    `(select '${kind}', '${table}', null, null, null, ${column} from ${sqlTable} where ${condition} order by ${column} limit 1)`;
  const selectTime = (table: TimeIndexedTable): string => {
    const { name } = TIME_COLUMNS[table];
    return selectEarliest("earliest", table, SQL_TABLE_NAMES[table], name, `${name} is not null`);
  };
  const purgedTables = (Object.keys(TIME_INDEXES) as TimeIndexedTable[]).filter((table) => table !== "unblockRequests");
  const selectNextDue = ["triggers", "fires"].map((table) =>
    selectEarliest("next", table, table, "due_at", `${IS_READY} and due_at > until`),
  );
  return `${buildDueQueuesFunction(schema, "triggers")} ${buildDueQueuesFunction(schema, "fires")}
    create function ${schema}.poll(for_node text, handlers text[], since timestamptz, clock_override timestamptz, max_queues integer,
      reads_retention boolean,
      out kind text, out detail text, out queue_handler text, out queue_job text, out queue_priority integer,
      out "time" timestamptz)
    returns setof record language plpgsql stable
    set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
    set plan_cache_mode = force_generic_plan set search_path = ${schema}, pg_temp as $$
    declare
      until timestamptz := coalesce(clock_override, date_trunc('milliseconds', statement_timestamp()));
    begin
      return query with due(table_name, handler, job, priority, due_at) as (
          select 'triggers', * from find_due_triggers(since, until) union all select 'fires', * from find_due_fires(since, until)
        )
        ${selectQueues("due", "handler = any(handlers)")}
        union all ${selectQueues("unhandled", "handler <> all(handlers)")}
        union all ${[...selectNextDue, selectTime("unblockRequests")].join(" union all ")}
        union all select 'outbox', null, handler collate "default", null, null, due_at from (${buildQueueScan("outbox")}) q,
          lateral (select handler, due_at from outbox where queue = q.queue order by due_at limit 1) head
        union all select 'abort', record::text, null, null, null, null from fires where node = for_node and abort is not null
        union all select 'now', null, null, null, null, until;
      if not reads_retention then return; end if;
      return query select 'bytes', sum(completed_fire_bytes)::text, null::text, null::text, null::integer, null::timestamptz
        from counters union all ${purgedTables.map(selectTime).join(" union all ")};
    end $$;`;
}
