// The entry point of `LeaseKeeper`'s thread. It holds a connection only while the scheduler's renewal is overdue.
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import pg from "pg";
import {
  EXTENDED_AT_INDEX,
  getProcessTimeMs,
  type LeaseThreadData,
  RENEWED_AT_INDEX,
  readTime,
  writeTime,
} from "./shared-state.ts";

/** The scheduler renews after a quarter of the lease. */
const OVERDUE_RATIO = 0.35;
const RETRY_DELAY_RATIO = 0.1;

const { table, node, leaseMs, times } = workerData as LeaseThreadData;
const port = parentPort as MessagePort;

// It never inserts: once a peer has deleted the row, the node's fires belong to others.
const EXTEND_LEASE = `update ${table} set lease_until = to_timestamp(until_ms::float8 / 1000),
    record = jsonb_set(record::jsonb, '{leaseUntil}', to_jsonb(until_ms))::json
  from (select floor(extract(epoch from statement_timestamp()) * 1000)::bigint + $2 as until_ms) input where id = $1`;

let [clientConfigs] = (await once(port, "message")) as [pg.ClientConfig[]];
port.on("message", (configs) => {
  clientConfigs = configs;
});

const getOverdueTimeMs = (index: number): number => readTime(times, index) + leaseMs * OVERDUE_RATIO;

async function extendWhileOverdue(): Promise<void> {
  const timeoutMs = Math.ceil(leaseMs / 2);
  const client = new pg.Client({ ...clientConfigs[0], connectionTimeoutMillis: timeoutMs, query_timeout: timeoutMs });
  client.on("error", () => {});
  try {
    await client.connect();
    for (let nowMs = getProcessTimeMs(); nowMs >= getOverdueTimeMs(RENEWED_AT_INDEX); nowMs = getProcessTimeMs()) {
      const { rowCount } = await client.query(EXTEND_LEASE, [node, leaseMs]);
      if (rowCount === 0) return;
      writeTime(times, EXTENDED_AT_INDEX, nowMs);
      await setTimeout(Math.max(1, getOverdueTimeMs(EXTENDED_AT_INDEX) - getProcessTimeMs()));
    }
  } finally {
    // `end` waits for the server to close the socket, which an unreachable server never does.
    void client.end();
    client.connection.stream.destroy();
  }
}

for (;;) {
  if (getProcessTimeMs() >= getOverdueTimeMs(RENEWED_AT_INDEX)) {
    // The next attempt tries another server. The scheduler reports an unavailable database itself.
    await extendWhileOverdue().catch(() => clientConfigs.push(...clientConfigs.splice(0, 1)));
  }
  await setTimeout(Math.max(leaseMs * RETRY_DELAY_RATIO, getOverdueTimeMs(RENEWED_AT_INDEX) - getProcessTimeMs()));
}
