// Schema version 2. Its new tables and index columns come from the row mapping, so they must be copied into this file
// before the mapping changes for a version 3.
//
// Every write of a version 1 node updates `ledger` and every poll calls `outlook`. Neither name exists afterwards, so
// such a node fails instead of writing version 1 records.
import { TABLES, type Table } from "../../../lib/model/tables.ts";
import { VERSION_1_TABLES } from "../../migration/version-1.ts";
import type { Session } from "../connection/session.ts";
import { quoteLiteral } from "../connection/sql.ts";
import { BATCH_COLUMNS, BATCHED_TABLES } from "../schema/fire-batches.ts";
import {
  BLOCKED_ORDER,
  COLUMNS,
  type Column,
  INDEX_KEY_COLUMNS,
  IS_READY,
  isQueueTable,
  isTimeIndexed,
  SQL_TABLE_NAMES,
  TIME_COLUMNS,
} from "../schema/row-mapping.ts";
import { buildPollFunctions } from "./002-poll-functions.ts";
import { buildTransactionFunctions } from "./002-transaction-functions.ts";
import { upgradeRows } from "./002-upgrade-rows.ts";

/** Bytewise comparison is fast, and the same on every server. */
const KEY_TYPE = `text collate "C"`;
/** By default a table is vacuumed when a fifth of its rows are dead, which is too late for a large queue. */
const AUTOVACUUM_OPTIONS = "with (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000)";

const EXISTING_TABLES: readonly Table[] = Object.values(VERSION_1_TABLES);
const NEW_TABLES = TABLES.filter((table) => !EXISTING_TABLES.includes(table));

export async function migrateToVersion2(session: Session, schema: string): Promise<void> {
  const lockedTables = [...Object.keys(VERSION_1_TABLES), "history", "ledger"].map((table) => `${schema}.${table}`);
  await session.query(
    [
      `lock table ${lockedTables};`,
      buildRenames(schema),
      ...TABLES.map((table) => buildTable(schema, table) + buildIndexes(schema, table)),
      ...BATCHED_TABLES.map((table) => buildBatchColumns(schema, table)),
      buildCustomObjects(schema),
      buildPollFunctions(schema),
      buildTransactionFunctions(schema),
    ].join("\n"),
  );
  await copyPrivileges(session, schema);
  await upgradeRows(session, schema);
}

function buildRenames(schema: string): string {
  return `
    alter table ${schema}.gates rename to unblock_requests;
    alter table ${schema}.notes rename to extension_records;
    alter table ${schema}.ledger rename to counters;
    alter index if exists ${schema}.gates_pkey rename to unblock_requests_pkey;
    alter index if exists ${schema}.notes_pkey rename to extension_records_pkey;
    alter index if exists ${schema}.ledger_pkey rename to counters_pkey;
    alter table ${schema}.counters rename subjects to completed_fire_bytes;
    alter table ${schema}.counters rename serial to commit_sequence;
    alter table ${schema}.history rename subject to retention_key;
    alter table ${schema}.removed rename forget_at to purge_at;
    -- This also drops the queue indexes of version 1. The column is added again from the row mapping.
    alter table ${schema}.triggers drop hold;
    alter table ${schema}.fires drop hold;
    drop index if exists ${schema}.fires_trigger_idx;
    drop function ${schema}.announce, ${schema}.confirm, ${schema}.outlook;`;
}

/** Returns the DDL for what the row mapping does not describe. */
function buildCustomObjects(schema: string): string {
  return `
    create index on ${schema}.failed_fires (job) where job is not null;
    -- Claiming a fire adds a second entry for its id, which would otherwise split or clean up every page.
    alter index if exists ${schema}.fires_pkey set (fillfactor = 45);
    alter table ${schema}.history add fire ${KEY_TYPE}, add owner ${KEY_TYPE}, add bytes integer,
      add is_provisional boolean;
    create table ${schema}.settings (keep_history integer, history_trimmed_at timestamptz);
    insert into ${schema}.settings default values;
    create table ${schema}.run_count_deltas (
      sequence bigint generated always as identity, owner ${KEY_TYPE} not null,
      succeeded bigint, failed bigint, interrupted bigint, skipped bigint, total_duration bigint
    ) ${AUTOVACUUM_OPTIONS};
    create table ${schema}.failure_count_deltas (like ${schema}.failure_counts) ${AUTOVACUUM_OPTIONS};
    alter table ${schema}.failure_count_deltas drop record;
    create table ${schema}.run_logs (id ${KEY_TYPE} primary key, bytes bigint not null, chunk_count bigint not null);
    create table ${schema}.run_log_chunks (
      log_id ${KEY_TYPE} references ${schema}.run_logs on delete cascade, sequence bigint, segment integer not null,
      bytes integer not null, lines text not null, primary key (log_id, sequence)
    );`;
}

function buildColumnDefinition({ name, type }: Column<never>): string {
  const constraint = name === "id" ? "primary key" : name === "record" ? "not null" : "";
  return `${name} ${type === "text" ? KEY_TYPE : type} ${constraint}`;
}

function buildTable(schema: string, table: Table): string {
  const name = `${schema}.${SQL_TABLE_NAMES[table]}`;
  const columns = COLUMNS[table];
  if (NEW_TABLES.includes(table))
    return `create table ${name} (${columns.map(buildColumnDefinition)}) ${AUTOVACUUM_OPTIONS};`;
  const additions = columns.filter((column) => column.name !== "id").map(buildColumnDefinition);
  return `alter table ${name} ${additions.map((definition) => `add if not exists ${definition}`)};`;
}

function buildBatchColumns(schema: string, table: Table): string {
  const name = `${schema}.${SQL_TABLE_NAMES[table]}`;
  const additions = BATCH_COLUMNS.map((column) => `add ${buildColumnDefinition(column)}`);
  // By default the server compresses a row of over 2 kB, which takes longer than writing it.
  return `alter table ${name} ${additions}, set (toast_tuple_target = 8160);
    create index on ${name} (batch_last_id) include (id) where batch_last_id is not null;`;
}

function buildIndexes(schema: string, table: Table): string {
  const columns = [...INDEX_KEY_COLUMNS[table]];
  // `removed` keeps its time index of version 1.
  if (isTimeIndexed(table) && table !== "removed") columns.push(TIME_COLUMNS[table]);
  const indexes = columns.map(({ name }) => `(${name}) where ${name} is not null`);
  // The three predicates differ, so that the planner can use only the intended index for each query.
  if (isQueueTable(table)) indexes.push("(queue, due_at, id) where queue is not null");
  if (table === "triggers" || table === "fires") {
    indexes.push(
      `(due_at) where ${IS_READY}`,
      `(blocked_by, ${BLOCKED_ORDER}) where due_at is not null and blocked_by is not null`,
    );
  }
  return indexes.map((index) => `create index on ${schema}.${SQL_TABLE_NAMES[table]} ${index};`).join("");
}

/** Grants on the new tables what each role has on `triggers`, since nodes may use another role than the migration. */
async function copyPrivileges(session: Session, schema: string): Promise<void> {
  const grants = await session.query(`select privilege_type,
      case grantee when 0 then 'public' else grantee::regrole::text end
    from pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
    where oid = ${quoteLiteral(`${schema}.triggers`)}::regclass and pg_get_userbyid(grantee) <> current_user`);
  const tables = [
    ...NEW_TABLES.map((table) => SQL_TABLE_NAMES[table]),
    "run_count_deltas",
    "failure_count_deltas",
    "run_logs",
    "run_log_chunks",
    "settings",
  ].map((name) => `${schema}.${name}`);
  for (const [privilege, role] of grants) await session.query(`grant ${privilege} on ${tables} to ${role}`);
}
