import { once } from "node:events";
import { createServer } from "node:http";
import { expect } from "chai";
import { type AdminOptions, createAdmin } from "../../lib/admin/index.ts";
import { routes } from "../../lib/admin/routes/index.ts";
import { silentLogger } from "../../lib/common/logger.ts";
import { AgentHost, AgentManager, createBroker } from "../../lib/dispatch/index.ts";
import { Scheduler } from "../../lib/scheduler.ts";
import type { JobStore } from "../../lib/store/store.ts";
import { ManualClock } from "../../lib/time/clock/manual-clock.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";

export const TOKEN = "a-token-for-specs";
export const START_TIME = Date.parse("2030-01-07T00:00:00Z");
export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const toIsoTime = (offsetMs: number) => new Date(START_TIME + offsetMs).toISOString();

const DEFAULT_HANDLERS = {
  ok() {},
  fail(fire) {
    fire.note({ exitCode: 2, stderr: fire.data?.stderr ?? "no space left" });
    throw new Error(fire.data?.error ?? "disk full");
  },
  slow: (fire) => fire.sleep("10h"),
};

export type SchedulerFixture = Awaited<ReturnType<typeof startScheduler>>;
export type AdminClient = ReturnType<typeof createAdminClient>;

const cleanups: (() => unknown)[] = [];

export function closeAfterTest<T extends { close(): unknown }>(resource: T) {
  cleanups.push(() => resource.close());
  return resource;
}

export async function runCleanups() {
  for (const cleanup of cleanups.splice(0).reverse()) await cleanup();
}

/** A started scheduler on a manual clock, with a job for each of its handlers. */
export async function startScheduler(store: JobStore = new RamStore(), extraHandlers = {}, options = {}) {
  const handlers = { ...DEFAULT_HANDLERS, ...extraHandlers };
  const clock = new ManualClock(START_TIME);
  const scheduler = await Scheduler.open({ store, clock, handlers, timeZone: "UTC", logger: silentLogger, ...options });
  cleanups.push(() => scheduler.close({ grace: 0 }));
  await scheduler.addJob(Object.keys(handlers).map((name) => ({ name, handler: name })));
  await scheduler.start();
  return { scheduler, clock, advanceTo: (offsetMs: number) => clock.advanceTo(START_TIME + offsetMs) };
}

/** Returns the URL of a new HTTP server on the loopback interface. */
export async function startServer(listener) {
  const server = closeAfterTest(createServer(listener));
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** A manager with a pool of two servers, of which one is alive and runs an ASAP launch. */
export async function startDispatch(scheduler, advanceTo) {
  const { clock } = scheduler;
  const broker = closeAfterTest(await createBroker(undefined, { clock }));
  const manager = closeAfterTest(new AgentManager({ scheduler, broker }));
  const agents = [{ agentId: "Listener", parameters: { password: "s3cret" } }];
  const launches = { Inbox: { application: "app", pool: "night", asap: true, agents } };
  await manager.apply({ pools: { night: ["cm1", "cm2"] }, launches });
  await manager.start();
  const Listener = ({ signal }) => once(signal, "abort");
  await closeAfterTest(new AgentHost({ broker, clock, application: "app", name: "cm1", agents: { Listener } })).start();
  await advanceTo(MINUTE);
  return { manager, broker };
}

/** Calls the fetch handler directly. `callApi` also validates each result against its route's schema. */
export function createAdminClient(options: Omit<AdminOptions, "token">) {
  const handler = createAdmin({ token: TOKEN, ...options });
  const send = (path: string, { headers, ...init }: RequestInit = {}) => {
    const defaultHeaders = { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" };
    const headerEntries = Object.entries({ ...defaultHeaders, ...headers }).filter(([, value]) => value !== undefined);
    return handler(new Request(`http://citrine.test${path}`, { ...init, headers: headerEntries }));
  };
  const sendToRoute = (route: string, input = {}, headers = {}) => {
    const [method, path] = route.split(" ");
    if (method === "GET") return send(`${path}?${new URLSearchParams(input)}`, { headers });
    return send(path, { method, headers, body: JSON.stringify(input) });
  };
  const callApi = async (route: string, input = {}) => {
    const response = await sendToRoute(route, input);
    const body = await response.json();
    expect(response.status, JSON.stringify(body)).to.equal(200);
    return routes[route].result.parse(body);
  };
  const captureApiError = async (route: string, input = {}, headers = {}) =>
    readError(await sendToRoute(route, input, headers));
  return { send, sendToRoute, callApi, captureApiError };
}

export async function readError(response: Response) {
  return { status: response.status, ...(await response.json()).error };
}

/** While `problem` is set, `getHealth` reports it and `getCounts` rejects. */
export class FaultyStore extends RamStore {
  problem: string | undefined;

  override getHealth() {
    return { ...super.getHealth(), problem: this.problem };
  }

  override async getCounts() {
    if (this.problem) throw new Error(this.problem);
    return super.getCounts();
  }
}
