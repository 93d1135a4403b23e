import { CitrineError } from "../../../lib/common/errors.ts";
import { RetryState } from "../connection/retry-state.ts";
import { isQueryError, type Session } from "../connection/session.ts";
import { DISABLE_SERVER_TIMEOUTS, quoteLiteral } from "../connection/sql.ts";
import type { Schema } from "../schema/schema.ts";
import { migrateToVersion1 } from "./001-initial.ts";
import { migrateToVersion2 } from "./002-queues-and-outbox.ts";

/** Entry `n` migrates version `n` to `n + 1`. A released entry never changes. */
const MIGRATIONS: readonly ((session: Session, quotedSchema: string) => Promise<void>)[] = [
  migrateToVersion1,
  migrateToVersion2,
];

/** Creates or upgrades the schema in one transaction. A current schema is only read, which needs no DDL privileges. */
export async function migrateSchema(session: Session, schema: Schema): Promise<void> {
  const [encoding] = await session.queryRow("show server_encoding");
  if (encoding !== "UTF8") {
    throw new CitrineError(
      "UNSUPPORTED",
      `The database encoding is ${encoding}, which cannot represent every name. Use a database created with ENCODING 'UTF8'.`,
    );
  }
  const { version } = await inspectSchema(session, schema);
  if (version === MIGRATIONS.length) return;
  // The duration depends on the size of the tables, also for a node that waits for another node's migration.
  const { queryTimeoutMs } = session;
  session.queryTimeoutMs = 0;
  for (const retryState = new RetryState(); ;) {
    try {
      await runMigrations(session, schema);
      break;
    } catch (error) {
      if (isQueryError(error, "rejected") || isQueryError(error, "conflict")) {
        const remedy =
          version === 0
            ? "Use a schema that only Citrine uses, in which this role may create tables."
            : `It is still at version ${version}. Open it once with the role that owns its tables.`;
        const message = `Could not migrate schema ${schema.quotedName} to version ${MIGRATIONS.length}: ${error.message}. ${remedy}`;
        throw new CitrineError("STORE_FAILED", message, { cause: error.cause });
      }
      if (!isQueryError(error, "busy")) throw error;
      await session.query("rollback");
      await retryState.backOffOrThrow(error);
    }
  }
  session.queryTimeoutMs = queryTimeoutMs;
}

/** For a read-only store, which neither creates nor migrates its schema. */
export async function assertSchemaIsCurrent(session: Session, schema: Schema): Promise<void> {
  const { version } = await inspectSchema(session, schema);
  if (version === MIGRATIONS.length) return;
  throw version === 0
    ? new CitrineError(
        "NOT_FOUND",
        `No store found in schema ${schema.quotedName} of this database. Check the URL and the schema, or create the store with citrine run.`,
      )
    : new CitrineError(
        "UNSUPPORTED",
        `Schema ${schema.quotedName} has version ${version}, and reading it requires version ${MIGRATIONS.length}. Migrate it by opening it for writing, as citrine run does.`,
      );
}

async function runMigrations(session: Session, schema: Schema): Promise<void> {
  const { quotedName, lockNamespace } = schema;
  session.inTransaction = true;
  // `lock_timeout` is below the default `deadlock_timeout`, so that a caller's transaction is not a deadlock's victim.
  await session.query(`begin isolation level read committed; set local idle_in_transaction_session_timeout = '10s';
    select ${DISABLE_SERVER_TIMEOUTS}; select pg_advisory_xact_lock(${lockNamespace}, 0); set local lock_timeout = '900ms'`);
  const { exists, version } = await inspectSchema(session, schema);
  if (!exists) await session.query(`create schema ${quotedName}`);
  if (version === 0) {
    await session.query(`create table ${quotedName}.citrine_versions (
      version integer primary key, applied_at timestamptz not null default now())`);
  }
  for (const [index, migrate] of MIGRATIONS.entries().drop(version)) {
    await migrate(session, quotedName);
    await session.query(`insert into ${quotedName}.citrine_versions values (${index + 1})`);
  }
  await session.query("commit");
  session.inTransaction = false;
}

async function inspectSchema(session: Session, schema: Schema): Promise<{ exists: boolean; version: number }> {
  const [row] = await session.query(`select c.oid from pg_namespace n
    left join pg_class c on c.relnamespace = n.oid and c.relname = 'citrine_versions'
    where n.nspname = ${quoteLiteral(schema.name)}`);
  if (!row?.[0]) return { exists: row !== undefined, version: 0 };
  const version = Number((await session.queryRow(`select max(version) from ${schema.quotedName}.citrine_versions`))[0]);
  if (version > MIGRATIONS.length) {
    throw new CitrineError(
      "STORE_TOO_NEW",
      `Schema ${schema.quotedName} has version ${version}, but this release supports up to ${MIGRATIONS.length}. Upgrade Citrine.`,
    );
  }
  return { exists: true, version };
}
