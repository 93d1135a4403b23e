import { PostgresStore } from "../../stores/postgres/index.ts";
import { createSchemaName } from "../stores/postgres/support.ts";
import { pgBouncer, startPgBouncer } from "../support/pgbouncer.ts";
import { getSharedPostgres } from "../support/postgres.ts";
import { describeWithProgram } from "../support/servers.ts";
import { describeStoreContract } from "../support/stores.ts";

describeWithProgram(pgBouncer, "PostgresStore: the contract through PgBouncer in transaction mode", () => {
  let pooler: Awaited<ReturnType<typeof startPgBouncer>>;
  before(async () => {
    // Round robin moves each client to another server connection after every transaction.
    pooler = await startPgBouncer((await getSharedPostgres()).url, { default_pool_size: 5, server_round_robin: 1 });
  });
  after(() => pooler.close());

  describeStoreContract("pooled PostgreSQL", async () => {
    const schema = createSchemaName();
    return () => new PostgresStore(pooler.url, { schema });
  });
});
