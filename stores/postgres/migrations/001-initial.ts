// Schema version 1, as released. Its SQL must not change, so this file shares nothing with the current row mapping.
import type { Session } from "../connection/session.ts";

const KEY = `text collate "C"`;
const ID = `id ${KEY} primary key`;
const QUEUE_COLUMNS = `handler ${KEY} not null, due_at timestamptz, priority integer not null, hold ${KEY}`;
const AUTOVACUUM_OPTIONS = "with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000)";

const buildQueueIndexes = (table: string): string => `
  create index on ${table} (handler, due_at, priority desc, id) where due_at is not null and hold is null;
  create index on ${table} (left(hold, 200), due_at, priority desc, id) where due_at is not null and hold is not null;`;

function buildQueueHeads(name: string, table: string): string {
  const selectHead = (where: string): string => `select handler, due_at from ${table}
    where due_at is not null and hold is null ${where} order by handler, due_at limit 1`;
  return `${name} as ((${selectHead("")})
    union all select next.* from ${name} last, lateral (${selectHead("and handler > last.handler")}) next)`;
}

export async function migrateToVersion1(session: Session, s: string): Promise<void> {
  await session.query(`
    create table ${s}.jobs (${ID}, handler text not null, source ${KEY}, record json not null);
    create index on ${s}.jobs (source) where source is not null;

    create table ${s}.triggers (${ID}, job ${KEY}, ${QUEUE_COLUMNS}, calendar ${KEY}, source ${KEY}, record json not null) ${AUTOVACUUM_OPTIONS};
    ${buildQueueIndexes(`${s}.triggers`)}
    create index on ${s}.triggers (job) where job is not null;
    create index on ${s}.triggers (calendar) where calendar is not null;
    create index on ${s}.triggers (source) where source is not null;

    create table ${s}.removed (
      ${ID}, job ${KEY}, reason text not null, forget_at timestamptz, source ${KEY}, record json not null
    ) ${AUTOVACUUM_OPTIONS};
    create index on ${s}.removed (forget_at, id) where forget_at is not null;
    create index on ${s}.removed (source) where source is not null;

    create table ${s}.fires (
      ${ID}, trigger ${KEY} not null, job ${KEY}, state ${KEY} not null, node ${KEY}, abort text, ${QUEUE_COLUMNS},
      record json not null
    ) ${AUTOVACUUM_OPTIONS};
    ${buildQueueIndexes(`${s}.fires`)}
    create index on ${s}.fires (trigger);
    create index on ${s}.fires (state, job);
    create index on ${s}.fires (node) where abort is not null;

    create table ${s}.calendars (${ID}, record json not null);
    create table ${s}.pauses (${ID}, record json not null);
    create table ${s}.gates (${ID}, record json not null);
    create table ${s}.nodes (${ID}, host text not null, lease_until timestamptz not null, record json not null);
    create table ${s}.notes (${ID}, kind ${KEY} not null, record json not null);
    create index on ${s}.notes (kind);

    create table ${s}.history (
      sequence bigint generated always as identity primary key, recorded_at timestamptz not null,
      trigger text not null, job ${KEY}, outcome text not null, subject ${KEY} not null,
      class ${KEY} not null, record json not null
    ) ${AUTOVACUUM_OPTIONS};
    create index on ${s}.history (subject, class, sequence);

    create table ${s}.ledger (
      writer uuid primary key, serial bigint not null, keep_until timestamptz not null,
      jobs bigint not null, active bigint not null, removed bigint not null, running bigint not null,
      pending bigint not null, calendars bigint not null, subjects bigint not null
    );

    create function ${s}.announce(written bigint[], observed bigint[]) returns void language plpgsql as $$
    declare
      deadline timestamptz := clock_timestamp() + interval '500 ms';
    begin
      for round in 1..1000 loop
        begin
          perform pg_advisory_xact_lock_shared(key) from unnest(written) key;
          perform from unnest(observed) key
            where case when pg_try_advisory_lock(key) then not pg_advisory_unlock(key) else true end limit 1;
          if not found then return; end if;
          raise lock_not_available;
        exception when lock_not_available then
          -- Leaving the block gave the locks back, so two transactions that observed each other do not wait for ever.
          exit when clock_timestamp() > deadline;
          perform pg_sleep(random() * round / 1000);
        end;
      end loop;
      raise lock_not_available using message = 'Citrine waits for another open transaction, and will try again';
    end $$;

    -- A function's plan is kept, and planning this takes ten times as long as running it.
    create function ${s}.outlook(for_node text, out kind text, out name text, out "time" timestamptz)
    returns setof record language plpgsql stable
    set enable_seqscan = off set enable_bitmapscan = off set enable_sort = off set jit = off
    set plan_cache_mode = force_generic_plan set search_path = ${s}, pg_temp as $$
    begin
      return query with recursive ${buildQueueHeads("trigger_heads", "triggers")}, ${buildQueueHeads("fire_heads", "fires")}
        select 'due', handler collate "default", due_at from (table trigger_heads union all table fire_heads) heads
        union all select 'abort', record::text, null from fires where node = for_node and abort is not null
        union all (select 'gates', null, null from gates limit 1)
        union all (select 'forget', null, forget_at from removed where forget_at is not null order by forget_at limit 1)
        union all select 'now', null, date_trunc('milliseconds', statement_timestamp());
    end $$;

    create function ${s}.confirm(unchanged boolean) returns void language plpgsql as $$
    begin
      if unchanged then return; end if;
      raise serialization_failure using message = 'Citrine met a concurrent change, and will try again';
    end $$;`);
}
