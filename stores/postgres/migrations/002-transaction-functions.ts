// The functions of schema version 2 that transactions use. `read-write-set.ts` and `history.ts` describe the protocols.

export function buildTransactionFunctions(schema: string): string {
  return `
    create function ${schema}.acquire_write_locks(write_locks bigint[], read_locks bigint[], timeout_ms integer)
    returns void language plpgsql as $$
    declare
      deadline timestamptz := clock_timestamp() + timeout_ms * interval '1 ms';
      lock_id bigint;
    begin
      for round in 1..1000 loop
        begin
          foreach lock_id in array write_locks loop
            if not pg_try_advisory_xact_lock_shared(lock_id) then perform pg_advisory_xact_lock_shared(lock_id); end if;
          end loop;
          foreach lock_id in array read_locks loop
            if not pg_try_advisory_lock(lock_id) then raise lock_not_available; end if;
            if not pg_advisory_unlock(lock_id) then raise lock_not_available; end if;
          end loop;
          return;
        exception when lock_not_available then
          -- Leaving the block released the locks, so two transactions that read each other's writes do not deadlock.
          exit when clock_timestamp() > deadline;
          perform pg_sleep(random() * round / 1000);
        end;
      end loop;
      raise lock_not_available using message = 'Citrine waits for another open transaction, and will try again';
    end $$;

    create function ${schema}.assert_unchanged(is_unchanged boolean) returns void language plpgsql as $$
    begin
      if is_unchanged then return; end if;
      raise serialization_failure using message = 'Citrine detected a concurrent update, and will try again';
    end $$;

    -- Returns a sequence number up to which no further entry can commit.
    create function ${schema}.wait_for_history() returns bigint language plpgsql
    set search_path = ${schema}, pg_temp as $$
    declare
      horizon bigint := (select max(sequence) from history);
      writers text[];
    begin
      for round in 1..150 loop
        writers := array(select virtualtransaction from pg_locks
          where locktype = 'advisory' and (classid, objid, objsubid) = ('history'::regclass::oid, 0, 2)
            and database = (select oid from pg_database where datname = current_database())
            and (writers is null or virtualtransaction = any(writers)));
        if cardinality(writers) = 0 then return horizon; end if;
        perform pg_sleep(round / 1000.0);
      end loop;
      raise lock_not_available using message = 'another transaction has not committed its history for 10 s';
    end $$;

    create function ${schema}.renumber_history() returns trigger language plpgsql
    set search_path = ${schema}, pg_temp as $$
    begin
      perform pg_advisory_xact_lock_shared('history'::regclass::oid::integer, 0);
      update history set sequence = default, is_provisional = null where sequence = new.sequence;
      return null;
    end $$;
    create constraint trigger renumber_history after insert on ${schema}.history initially deferred
      for each row when (new.is_provisional) execute function ${schema}.renumber_history();`;
}
