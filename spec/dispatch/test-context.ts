// Managers and hosts on one manual clock, one in-process broker and one store.
import { once } from "node:events";
import {
  type Agent,
  AgentHost,
  type AgentHostOptions,
  AgentManager,
  type Broker,
  type Destination,
  InProcessBus,
  type LaunchInput,
  type Message,
} from "../../lib/dispatch/index.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";

export const APPLICATION = "cmjrest/admin-gui";
export const SERVERS = ["cm1", "cm2", "cm3"];
export const START_TIME = Date.parse("2030-01-01T00:00:00Z");

export const createAsapLaunch = (mode: "any" | "many" = "any", overrides: Partial<LaunchInput> = {}): LaunchInput => ({
  application: APPLICATION,
  pool: "night",
  mode,
  asap: true,
  agents: [{ agentId: "RunUntilAborted" }],
  ...overrides,
});

/** Fires ten seconds after `START_TIME`. */
export const createScheduledLaunch = (
  mode: "any" | "many" = "any",
  overrides: Partial<LaunchInput> = {},
): LaunchInput => ({
  application: APPLICATION,
  pool: "night",
  mode,
  triggers: [{ at: START_TIME + 10_000 }],
  agents: [{ agentId: "RunOnce" }],
  ...overrides,
});

export const createAsapLaunches = (count: number) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`L${index + 1}`, createAsapLaunch()]));

type Send = (message: Message) => Promise<void>;

/** For `wrapBroker`: routes every send through `interceptor`. */
export const interceptSends = (interceptor: (message: Message, send: Send) => Promise<void>) => (broker: Broker) =>
  new Proxy(broker, {
    get(_, field: keyof Broker) {
      if (field === "send") return (message: Message) => interceptor(message, (sent) => broker.send(sent));
      return typeof broker[field] === "function" ? broker[field].bind(broker) : broker[field];
    },
  });

export class DispatchTestContext {
  readonly clock = new ManualClock(START_TIME);
  readonly bus = new InProcessBus(this.clock);
  readonly store = new RamStore({ shared: true, keepHistory: 1000 });
  /** Such as "start L1 cm1", "stop L1 cm1" and "ran Nightly cm2". */
  readonly events: string[] = [];
  /** An entry for each start of a launch that was already running. */
  readonly overlaps: string[] = [];
  readonly logs: Record<string, unknown>[] = [];
  readonly #runningAgents = new Set<{ launch: string; host: string; owner: object }>();
  readonly #cleanups: (() => Promise<unknown>)[] = [];
  readonly #logger = Object.fromEntries(
    ["debug", "info", "warn", "error"].map((level) => [
      level,
      (fields: object, msg: string) => this.logs.push({ ...fields, level, msg }),
    ]),
  ) as never;

  /** Lets a spec intercept what managers and hosts send. */
  wrapBroker = (broker: Broker) => broker;

  advance(durationMs: number) {
    return this.clock.advanceTo(this.clock.now() + durationMs);
  }

  /** The launches whose agents are running, by host. */
  get running() {
    const byHost: Record<string, string[]> = {};
    for (const { host, launch } of this.#runningAgents) byHost[host] = [...(byHost[host] ?? []), launch].sort();
    return byHost;
  }

  get launchCounts() {
    return Object.fromEntries(Object.entries(this.running).map(([host, launches]) => [host, launches.length]));
  }

  findLogs(message: RegExp) {
    return this.logs.filter(({ msg }) => message.test(String(msg)));
  }

  async startManager(launches?: Record<string, LaunchInput>, servers = SERVERS, schedulerOptions = {}) {
    const { clock, store } = this;
    const scheduler = await Scheduler.open({
      store,
      clock,
      timeZone: "UTC",
      logger: this.#logger,
      ...schedulerOptions,
    });
    const connection = await this.bus.connect();
    const manager = new AgentManager({ scheduler, broker: this.wrapBroker(connection) });
    if (launches) await manager.apply({ pools: { night: servers }, launches });
    await manager.start();
    await scheduler.start();
    const close = async () => {
      await manager.close();
      await scheduler.close({ grace: 0 });
      await connection.close();
    };
    this.#cleanups.push(close);
    await this.advance(0);
    return { manager, scheduler, connection, close };
  }

  async startHost(name: string, options: Partial<AgentHostOptions> = {}) {
    const owner = { crashed: false };
    const RunUntilAborted: Agent = async ({ agentGroupName: launch, signal }) => {
      if (owner.crashed) return;
      const agent = { launch, host: name, owner };
      if ([...this.#runningAgents].some((other) => other.launch === launch)) this.overlaps.push(`${launch} ${name}`);
      this.#runningAgents.add(agent);
      this.events.push(`start ${launch} ${name}`);
      await once(signal, "abort");
      if (this.#runningAgents.delete(agent)) this.events.push(`stop ${launch} ${name}`);
    };
    const RunOnce: Agent = ({ agentGroupName }) => this.events.push(`ran ${agentGroupName} ${name}`);
    const connection = await this.bus.connect();
    const host = new AgentHost({
      broker: this.wrapBroker(connection),
      application: APPLICATION,
      name,
      clock: this.clock,
      logger: this.#logger,
      ...options,
      agents: { RunUntilAborted, RunOnce, ...options.agents },
    });
    await host.start();
    const close = async (grace = 0) => {
      const closing = host.close({ grace });
      await this.advance(grace);
      await closing;
      await connection.close();
      await this.advance(0);
    };
    const crash = async () => {
      owner.crashed = true;
      this.bus.cut(connection);
      for (const agent of this.#runningAgents) if (agent.owner === owner) this.#runningAgents.delete(agent);
      await close();
    };
    this.#cleanups.push(crash);
    await this.advance(0);
    return { host, connection, close, crash };
  }

  async startHosts(options?: Partial<AgentHostOptions>) {
    return [
      await this.startHost("cm1", options),
      await this.startHost("cm2", options),
      await this.startHost("cm3", options),
    ] as const;
  }

  async connectClient() {
    const broker = await this.bus.connect();
    this.#cleanups.push(() => broker.close());
    return broker;
  }

  /** Collects what arrives at a destination, with its body parsed if it is JSON. */
  async collectMessages(destination: Destination) {
    // biome-ignore lint/suspicious/noExplicitAny: specs read any field
    const messages: { type?: string; properties: Record<string, string>; body: any }[] = [];
    await (await this.connectClient()).subscribe({ destination, prefetch: 1000 }, ({ type, properties, body, ack }) => {
      messages.push({ type, properties, body: /^\{.*\}$/.test(body) ? JSON.parse(body) : body });
      ack();
    });
    return messages;
  }

  async close() {
    for (const cleanup of this.#cleanups.splice(0).reverse()) await cleanup();
  }
}

/** Creates a context before each spec of the suite, and closes it afterwards. */
export function useTestContext(onCreated: (context: DispatchTestContext) => void) {
  let context: DispatchTestContext;
  beforeEach(() => {
    context = new DispatchTestContext();
    onCreated(context);
  });
  afterEach(() => context.close());
}
