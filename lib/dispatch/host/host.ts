import { setMaxListeners } from "node:events";
import type { Broker, Delivery, Subscription } from "../../brokers/broker.ts";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import { type Logger, silentLogger } from "../../common/logger.ts";
import { createInputError, formatValue, validateFields, validateInteger } from "../../common/validation.ts";
import { type Clock, systemClock } from "../../time/clock/clock.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import { type Duration, parseDuration } from "../../time/zone/duration.ts";
import { MAX_HOST_CONCURRENCY, validateAddressName } from "../launch.ts";
import {
  type HostCommand,
  parseCommand,
  RUN_SCHEDULED,
  type StartCommand,
  type StopCommand,
  TO_ANY,
  TO_MANY,
} from "../protocol.ts";
import { DEFAULT_LEASE_MS, MAX_LEASE_MS, MIN_LEASE_MS, type RunningLaunch } from "../report.ts";
import { AsapLaunch } from "./asap-launch.ts";
import type { Agent, HostContext } from "./context.ts";
import { Lease } from "./lease.ts";
import { Reporter } from "./reporter.ts";
import { describeMissingAgents } from "./run-agent.ts";
import { ScheduledRuns } from "./scheduled-runs.ts";

/** The options of an `AgentHost`. */
export interface AgentHostOptions {
  /** From `createBroker`. Close it after the host. */
  broker: Broker;
  /** The host runs only launches with this `application`. */
  application: string;
  /** The server name, as pools list it. */
  name: string;
  /** The code of each `agentId`. */
  agents: Readonly<Record<string, Agent>>;
  /** The maximum number of concurrent scheduled ANY launches. Default: 1, so that each goes to an idle host. */
  concurrency?: number | undefined;
  /** How long after its last heartbeat its ASAP-ANY launches move to other hosts. Default: 15 s. */
  lease?: Duration | undefined;
  /** Called shortly before the lease expires if agents of `launches` ignore their signal. It is safe to exit then. */
  onStuck?: ((launches: string[]) => void) | undefined;
  /** For tests. Default: the system clock. */
  clock?: Clock | undefined;
  /** An object with pino's `debug`, `info`, `warn` and `error`. Default: nothing is logged. */
  logger?: Logger | undefined;
}

const OPTION_NAMES = new Set("broker application name agents concurrency lease onStuck clock logger".split(" "));
const TOPIC_PREFETCH_COUNT = 1000;
const DEFAULT_GRACE_MS = 30_000;
const FLUSH_TIMEOUT_MS = 5000;

let lastIncarnation = 0;

/** Runs an application's agents on one server, on the managers' commands. */
export class AgentHost implements AsyncDisposable {
  readonly #context: HostContext;
  readonly #concurrency: number;
  readonly #leaseMs: number;
  readonly #onStuck: AgentHostOptions["onStuck"];
  readonly #lease: Lease;
  readonly #scheduledRuns: ScheduledRuns;
  readonly #asapLaunches = new Map<string, AsapLaunch>();
  readonly #closeController = new AbortController();
  #queueSubscription: Subscription | undefined;
  #topicSubscription: Subscription | undefined;
  #unwatch: (() => void) | undefined;
  readonly #graceExpired = Promise.withResolvers<void>();
  #starting: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  constructor(options: AgentHostOptions) {
    validateFields(options, OPTION_NAMES, "a host's options");
    const { broker, clock = systemClock, logger = silentLogger } = options;
    if (typeof broker?.subscribe !== "function")
      throw createInputError(
        ["broker"],
        `broker must be the result of createBroker(); received a value of type ${typeof broker}.`,
      );
    this.#concurrency = validateInteger(options.concurrency ?? 1, 1, MAX_HOST_CONCURRENCY, ["concurrency"]);
    this.#leaseMs = parseDuration(options.lease ?? DEFAULT_LEASE_MS, ["lease"]);
    if (this.#leaseMs < MIN_LEASE_MS || this.#leaseMs > MAX_LEASE_MS) {
      throw createInputError(
        ["lease"],
        `lease must be between "500ms" and "1h"; received ${formatValue(options.lease)}.`,
      );
    }
    this.#onStuck = options.onStuck;
    lastIncarnation = Math.max(lastIncarnation + 1, clock.now());
    const identity = {
      application: validateAddressName(options.application, ["application"]),
      host: validateAddressName(options.name, ["name"]),
      incarnation: lastIncarnation,
    };
    setMaxListeners(0, this.#closeController.signal);
    const reporter = new Reporter(identity, { broker, clock, logger, closed: this.#closeController.signal });
    this.#context = { broker, clock, logger, reporter, agents: validateAgents(options.agents) };
    this.#scheduledRuns = new ScheduledRuns(this.#context, this.#concurrency);
    this.#lease = new Lease({
      clock,
      reporter,
      durationMs: this.#leaseMs,
      getHostStatus: () => {
        for (const [name, launch] of this.#asapLaunches) if (launch.isEvictable) this.#asapLaunches.delete(name);
        return {
          load: this.#scheduledRuns.load,
          running: this.#listRunningLaunches(),
          draining: this.#closing !== undefined,
        };
      },
      onExpired: () => void this.#stopExclusiveLaunches(),
    });
  }

  /** The ASAP launches that run here. */
  get running(): string[] {
    return this.#listRunningLaunches().map((launch) => launch.agentGroupName);
  }

  /** Subscribes and sends `host-on`. If the broker is down, resolves anyway and does both after it reconnects. */
  async start(): Promise<void> {
    if (this.#closing) throw new CitrineError("CLOSED", "The host is closed. Create a new AgentHost.");
    this.#starting ??= this.#open();
    await this.#starting;
  }

  /**
   * Stops accepting launches, stops the ASAP agents, and aborts scheduled agents after `grace` (default: 30 s).
   * A second call can shorten the grace period.
   */
  async close({ grace = DEFAULT_GRACE_MS }: { grace?: Duration | undefined } = {}): Promise<void> {
    const cancelTimer = this.#context.clock.setTimer(parseDuration(grace, ["grace"]), this.#graceExpired.resolve);
    this.#closing ??= this.#drain();
    await this.#closing.finally(cancelTimer);
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #open(): Promise<void> {
    const { broker, reporter } = this.#context;
    const recipient = { application: reporter.identity.application, host: reporter.identity.host };
    this.#unwatch = broker.watch(({ connected }) => {
      if (connected) void this.#lease.sendHeartbeat();
      else this.#scheduledRuns.deduplicator.onConnectionLost();
    });
    // Subscribe to the topic first, because it does not retain messages for absent subscribers.
    this.#topicSubscription = await broker.subscribe(
      { destination: TO_MANY, prefetch: TOPIC_PREFETCH_COUNT, recipient },
      (delivery) => this.#receive(delivery, false),
    );
    this.#queueSubscription = await broker.subscribe(
      { destination: TO_ANY, prefetch: this.#concurrency, recipient },
      (delivery) => this.#receive(delivery, true),
    );
    await this.#lease.sendHeartbeat();
  }

  async #receive(delivery: Delivery, fromQueue: boolean): Promise<void> {
    const { reporter } = this.#context;
    let command: HostCommand;
    try {
      command = parseCommand(delivery);
    } catch (error) {
      return reporter.rejectMessage(delivery, getErrorMessage(error));
    }
    if (command.type === RUN_SCHEDULED) {
      if (fromQueue) return this.#scheduledRuns.runFromQueue(command, delivery);
      if (!this.#closing) return this.#scheduledRuns.runFromTopic(command, delivery);
    } else if (command.incarnation === reporter.identity.incarnation) {
      if (command.type === "claim-answer") this.#scheduledRuns.deduplicator.onClaimAnswer(command);
      else await this.#executeCommand(command, delivery);
    }
    delivery.ack();
  }

  async #executeCommand(command: StartCommand | StopCommand, delivery: Delivery): Promise<void> {
    const launch =
      this.#asapLaunches.get(command.agentGroupName) ?? new AsapLaunch(this.#context, command.agentGroupName);
    this.#asapLaunches.set(command.agentGroupName, launch);
    if (command.type === "stop-asap-agent") return launch.stop(command);
    if (!this.#lease.isValid) await this.#lease.waitForRenewal();
    // A manager resends a dropped start command, because heartbeats do not list its launch.
    if (this.#closing || (command.mode === "any" && !this.#lease.coversSequence(command.sequence))) return;
    launch.start(command);
    const missingAgentsError = describeMissingAgents(this.#context, command.agents);
    if (missingAgentsError) await this.#context.reporter.rejectMessage(delivery, missingAgentsError);
  }

  #listRunningLaunches(): RunningLaunch[] {
    return [...this.#asapLaunches.values()].flatMap((launch) => launch.runningLaunch ?? []);
  }

  #listExclusiveLaunches(): string[] {
    return this.running.filter((name) => this.#asapLaunches.get(name)?.isExclusive);
  }

  async #stopExclusiveLaunches(): Promise<void> {
    const { clock, logger } = this.#context;
    const launches = this.#listExclusiveLaunches();
    if (launches.length > 0)
      logger.warn({ launches }, "The lease expired without a confirmed heartbeat; stopping ASAP-ANY agents");
    const reason = new CitrineError(
      "LEASE_LOST",
      "The host's lease expired because the broker confirmed no heartbeat. The launch may move to another host.",
    );
    const stopping = [...this.#asapLaunches.values()]
      .filter((launch) => launch.isExclusive)
      .map((launch) => launch.stopAgents(reason));
    const hasStopped = await withTimeout(Promise.all(stopping), this.#leaseMs / 4, () => false, clock);
    if (hasStopped || this.#lease.isValid) return;
    logger.error(
      { launches: this.#listExclusiveLaunches() },
      "Agents ignore their signal and may soon run on another host too",
    );
    this.#onStuck?.(this.#listExclusiveLaunches());
  }

  async #drain(): Promise<void> {
    const { broker, clock, logger, reporter } = this.#context;
    await this.#starting?.catch(() => {});
    this.#queueSubscription?.pause();
    const reason = new CitrineError("SHUTDOWN", "The host is shutting down.");
    const stopping = Promise.all([...this.#asapLaunches.values()].map((launch) => launch.stopAgents(reason)));
    // A heartbeat with `draining` lets the ASAP launches move while the scheduled ones finish.
    if (this.#scheduledRuns.load > 0) void stopping.then(() => this.#lease.sendHeartbeat());
    if (
      !(await Promise.race([Promise.all([stopping, this.#scheduledRuns.waitUntilIdle()]), this.#graceExpired.promise]))
    ) {
      logger.warn(
        { scheduled: this.#scheduledRuns.load, asap: this.running },
        "Agents are still running after the grace period",
      );
      this.#scheduledRuns.abort();
      await this.#scheduledRuns.waitUntilIdle();
    }
    this.#lease.stop();
    // `host-off` would release exclusive launches that still run here. Without it, they move when the lease expires.
    if (this.#starting && this.#listExclusiveLaunches().length === 0) void reporter.send({ type: "host-off" });
    if (broker.state.connected) await withTimeout(reporter.flush(), FLUSH_TIMEOUT_MS, () => {}, clock);
    this.#closeController.abort();
    this.#unwatch?.();
    await Promise.all([this.#queueSubscription?.close(), this.#topicSubscription?.close()]);
  }
}

function validateAgents(agents: AgentHostOptions["agents"]): Map<string, Agent> {
  const entries = typeof agents === "object" ? Object.entries(agents ?? {}) : [];
  if (entries.length === 0)
    throw createInputError(["agents"], "agents must be an object that maps each agentId to a function.");
  const [invalidId, value] = entries.find(([, agent]) => typeof agent !== "function") ?? [];
  if (invalidId !== undefined)
    throw createInputError(
      ["agents", invalidId],
      `Agent "${invalidId}" must be a function; received a value of type ${typeof value}.`,
    );
  return new Map(entries);
}
