import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, connect, createServer, type Socket } from "node:net";
import pg from "pg";
import { ChangeSet } from "../../../lib/store/change-set.ts";
import type { JobStore, StoreView } from "../../../lib/store/store.ts";
import { systemClock } from "../../../lib/time/clock/clock.ts";
import { PostgresStore } from "../../../stores/postgres/index.ts";
import { getSharedPostgres } from "../../support/postgres.ts";

export const createSchemaName = () => `s${randomUUID().slice(0, 8)}`;

export const WORK_QUEUE = { table: "triggers", handler: "work", job: undefined, priority: 5 } as const;

let cleanups = new AsyncDisposableStack();

export function addCleanup(cleanup: () => unknown) {
  cleanups.defer(async () => void (await cleanup()));
}

/** For `afterEach`. */
export async function runCleanups() {
  await using _ = cleanups;
  cleanups = new AsyncDisposableStack();
}

/** Opens a store. Its `observed` property records its calls to the `StoreContext`. */
export async function openStore(source, options = {}, clock = systemClock) {
  const store = new PostgresStore(source, options);
  const observed = { changeCount: 0, commitCount: 0, log: [] as string[] };
  const createLogMethod = (level: string) => (_: unknown, message: string) => observed.log.push(`${level}: ${message}`);
  await store.open({
    clock,
    logger: {
      debug() {},
      info: createLogMethod("info"),
      warn: createLogMethod("warn"),
      error: createLogMethod("error"),
    },
    onChange: () => observed.changeCount++,
    onSync: () => observed.commitCount++,
    onLockLost() {},
  });
  cleanups.use(store);
  return Object.assign(store, { observed });
}

/** Opens two stores on one new schema. */
export async function openStorePair() {
  const { url } = await getSharedPostgres();
  const schema = createSchemaName();
  return { url, schema, a: await openStore(url, { schema }), b: await openStore(url, { schema }) };
}

export function commitChanges<R>(
  store: JobStore,
  transition: (changeSet: ChangeSet, view: StoreView) => R,
  client?: unknown,
) {
  return store.transact(
    (view) => {
      const changeSet = new ChangeSet(view);
      const result = transition(changeSet, view);
      return { result, writes: changeSet.writes };
    },
    { client },
  );
}

export const buildExtensionRecord = (id: string, value = "1", kind = "test") => ({ id, kind, value });

export const buildTrigger = (id: string, overrides = {}) => ({
  id,
  handler: "work",
  dueAt: 1000,
  priority: 5,
  startTime: 0,
  timesFired: 0,
  definition: { handler: "work", schedule: { at: 1000, timeZone: "UTC" } },
  ...overrides,
});

export const buildFire = (id: string, overrides = {}) => ({
  id,
  handler: "work",
  priority: 5,
  trigger: id,
  scheduledAt: 1000,
  attempt: 1,
  ...overrides,
});

export const generateArray = <T>(count: number, createItem: (index: number) => T) =>
  Array.from({ length: count }, (_, index) => createItem(index));

/** Returns an application's client with an open transaction. */
export async function beginTransaction(url: string, mode = "") {
  const client = new pg.Client(url);
  await client.connect();
  addCleanup(() => client.end());
  await client.query(`begin ${mode}`);
  return client;
}

/**
 * `drop-request`: the server receives nothing. `drop-response`: the server receives the message, and the client no
 * response. `stall`: the server receives part of the message, and the connection stays open.
 * `withhold`: the server receives nothing, and the connection stays open.
 * `delay-request`: the client is disconnected, and the server receives the message once `deliver` is called.
 */
type Fault = "drop-request" | "drop-response" | "stall" | "withhold" | "delay-request";

/** A TCP proxy to the test server on loopback that can inject a fault into the next matching message. */
export async function startProxy(url: string) {
  const target = new URL(url);
  const sockets = new Set<Socket>();
  const preparedTexts = new Map<string, string>();
  /** A prepared statement's text is sent only once, so this replaces its name with it. */
  const toSql = (chunk: Buffer) =>
    chunk
      .toString("latin1")
      .replace(
        /(citrine_[0-9a-f]{32})\0(\w[^\0]{4,})?/g,
        (_, name, text) => (text ? preparedTexts.set(name, text) : preparedTexts).get(name) ?? "",
      );
  let nextFault: { pattern: RegExp; fault: Fault; done: (deliver: () => Promise<unknown>) => void } | undefined;
  const server = createServer((client) => {
    const backend = connect(Number(target.port), "127.0.0.1");
    for (const socket of [client, backend]) sockets.add(socket.setNoDelay().on("error", () => {}));
    const endBackend = () => backend.end();
    client.on("close", endBackend);
    backend.on("close", () => client.destroy()).pipe(client);
    client.on("data", (chunk) => {
      const sql = toSql(chunk);
      if (!nextFault?.pattern.test(sql)) return void backend.write(chunk);
      const { fault, done } = nextFault;
      nextFault = undefined;
      if (fault === "stall") backend.write(chunk.subarray(0, -30));
      if (fault === "drop-response") backend.unpipe(client).resume().write(chunk);
      if (fault === "delay-request") client.off("close", endBackend);
      if (fault !== "stall" && fault !== "withhold") client.destroy();
      done(() => once(backend.unpipe(client).resume().end(chunk), "close"));
    });
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const close = () => {
    for (const socket of sockets) socket.destroy();
    server.close();
  };
  addCleanup(close);
  return {
    close,
    url: url.replace(target.port, String((server.address() as AddressInfo).port)),
    /** Resolves once the fault has been injected. */
    injectFault: (pattern: RegExp, fault: Fault) => new Promise((done) => (nextFault = { pattern, fault, done })),
  };
}
