import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { type BackoffPolicy, computeBackoffDelay } from "../../../lib/common/backoff.ts";
import { getErrorMessage } from "../../../lib/common/errors.ts";
import type { Logger } from "../../../lib/common/logger.ts";
import { isConnectionLimitError, isTransportRejection } from "./connect-errors.ts";
import type { ConnectionPool } from "./pool.ts";
import { assertWritable, Session } from "./session.ts";
import type { DatabaseUrl } from "./url.ts";

export type ConnectionSource = DatabaseUrl | ConnectionPool;

const CONNECTION_LIMIT_BACKOFF: BackoffPolicy = { initialDelayMs: 5, maxDelayMs: 500, jitter: 0.5 };
const MAX_CONNECTION_LIMIT_RETRIES = 30;
/** How long a pool stays at the size that the server allowed, before it tries to grow again. */
const POOL_SHRINK_DURATION_MS = 60_000;

const ignore = (): void => {};

interface Server {
  /** Host and port. */
  readonly address: string;
  /** One pool for each transport that `sslmode` allows, with the preferred one first. */
  readonly pools: pg.Pool[];
}

function createPool(connectionString: string, { servers, poolSize, connectTimeoutMs }: DatabaseUrl): pg.Pool {
  return new pg.Pool({
    connectionString,
    max: poolSize,
    fallback_application_name: "citrine",
    connectionTimeoutMillis: connectTimeoutMs,
    keepAlive: true,
    keepAliveInitialDelayMillis: 10_000,
    allowExitOnIdle: true,
    ...(servers.length > 1 && {
      onConnect: (client: pg.ClientBase) => assertWritable(new Session(client)),
    }),
  });
}

async function toCloneableConfig({ options }: pg.Pool): Promise<pg.ClientConfig> {
  const { password, ssl } = options;
  if (options.stream) throw new Error("the pool has a custom stream");
  const primitives = Object.entries(options).filter(([, value]) => value !== Object(value));
  // pg makes the password and the private key non-enumerable.
  return structuredClone({
    ...Object.fromEntries(primitives),
    password: typeof password === "function" ? await password() : password,
    ...(typeof ssl === "object" && { ssl: { ...ssl, key: ssl.key } }),
  });
}

/** Checks out pooled connections. Of several servers it uses the writable one, until a connection to that one fails. */
export class Connector {
  /** Hosts, ports and database, without the password. */
  readonly address: string;
  /** Undefined if the pool is the caller's. */
  readonly url: DatabaseUrl | undefined;
  readonly #servers: Server[];
  readonly #logger: Logger;
  #currentServer: Server;
  #hasLoggedLimit = false;

  constructor(source: ConnectionSource, logger: Logger) {
    const url = "servers" in source ? source : undefined;
    const poolsByServer = url?.servers.map((strings) => strings.map((string) => createPool(string, url)));
    this.url = url;
    this.#logger = logger;
    this.#servers = (poolsByServer ?? [[source as pg.Pool]]).map((pools) => {
      // A pool discards an idle connection that fails, but without a listener the error would end the process.
      for (const pool of pools) pool.on("error", ignore);
      const { host, port } = new pg.Client(pools[0]?.options);
      return { address: `${host}:${port}`, pools };
    });
    this.#currentServer = this.#servers[0] as Server;
    this.address = `${this.#servers.map(({ address }) => address)}/${this.createClient().database}`;
  }

  /** Returns a client for the current server that does not count against the pool's size. */
  createClient(): pg.Client {
    return new pg.Client(this.#currentServer.pools[0]?.options);
  }

  /** Returns options that can be posted to a thread, for each server and transport. The current one is first. */
  getCloneableConfigs(): Promise<pg.ClientConfig[]> {
    const servers = [...new Set([this.#currentServer, ...this.#servers])];
    return Promise.all(servers.flatMap(({ pools }) => pools.map(toCloneableConfig)));
  }

  async connect(): Promise<pg.PoolClient> {
    const server = this.#currentServer;
    try {
      return await this.#connectToServer(server);
    } catch (error) {
      if (this.#servers.length === 1) throw error;
      return this.#failOver(server, error);
    }
  }

  /** Leaves a caller's pool open. */
  async close(): Promise<void> {
    const pools = this.#servers.flatMap((server) => server.pools);
    await Promise.all(pools.map((pool) => (this.url ? pool.end() : pool.off("error", ignore))));
  }

  async #failOver(failedServer: Server, firstError: unknown): Promise<pg.PoolClient> {
    const errors = new Map([[failedServer, firstError]]);
    for (const server of this.#servers.filter((candidate) => candidate !== failedServer)) {
      try {
        const client = await this.#connectToServer(server);
        if (this.#currentServer !== server) this.#logger.info({ server: server.address }, "Switched PostgreSQL server");
        this.#currentServer = server;
        return client;
      } catch (error) {
        errors.set(server, error);
      }
    }
    const reasons = [...errors].map(([{ address }, error]) => `${address}: ${getErrorMessage(error)}`);
    throw new AggregateError(errors.values(), reasons.join("; "));
  }

  async #connectToServer({ pools }: Server): Promise<pg.PoolClient> {
    const [preferredPool, fallbackPool] = pools as [pg.Pool, pg.Pool?];
    try {
      return await this.#checkOut(preferredPool);
    } catch (error) {
      if (!fallbackPool || !isTransportRejection(error)) throw error;
      const client = await this.#checkOut(fallbackPool);
      pools.splice(0, 2, fallbackPool, preferredPool);
      return client;
    }
  }

  /** At the server's connection limit, waits for one of the connections that `pool` already has. */
  async #checkOut(pool: pg.Pool): Promise<pg.PoolClient> {
    for (let failureCount = 1; ; failureCount++) {
      try {
        return await pool.connect();
      } catch (error) {
        const canWait = pool.totalCount > 0 && failureCount <= MAX_CONNECTION_LIMIT_RETRIES;
        if (!canWait || !isConnectionLimitError(error)) throw error;
        this.#shrinkPool(pool, error);
        await sleep(computeBackoffDelay(failureCount, CONNECTION_LIMIT_BACKOFF));
      }
    }
  }

  /** Makes callers queue in `pool`, instead of opening connections that the server rejects. */
  #shrinkPool({ options, totalCount }: pg.Pool, error: unknown): void {
    if (!this.#hasLoggedLimit) {
      this.#hasLoggedLimit = true;
      this.#logger.warn(
        { database: this.address, reason: getErrorMessage(error) },
        "PostgreSQL's connection limit is reached, so calls share the open connections. Raise the limit, or lower the pool size (pool_size in the URL).",
      );
    }
    const poolSize = this.url?.poolSize;
    if (poolSize === undefined) return;
    if (options.max === poolSize) setTimeout(() => (options.max = poolSize), POOL_SHRINK_DURATION_MS).unref();
    options.max = Math.min(options.max, totalCount);
  }
}
