export type { ConnectionPool } from "./connection/pool.ts";
export { PostgresStore, type PostgresStoreOptions } from "./postgres-store.ts";
