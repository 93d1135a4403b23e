import type { Broker } from "../../brokers/broker.ts";
import { CitrineError } from "../../common/errors.ts";
import { validateFields } from "../../common/validation.ts";
import {
  applyDefinitions,
  ChangeSet,
  type Definitions,
  type Handler,
  parseDefinitions,
  type Scheduler,
  validateName,
} from "../../extension.ts";
import type { DispatchHealth, DispatchPlan, DispatchStatus } from "../info.ts";
import {
  type DispatchDefinitions,
  LAUNCH_HANDLER,
  type LaunchInput,
  parseDispatch,
  parseLaunch,
  parseServers,
} from "../launch.ts";
import { addRemovals, applyEdit, assertBrokerSupport, type DispatchEdit, toLaunchDeclaration } from "./declare.ts";
import { hostCommandChannel, sendHostCommand } from "./host-commands.ts";
import { Launcher } from "./launcher.ts";
import { getDispatchStatus } from "./status.ts";
import { Supervisor } from "./supervisor.ts";

/** The options of an `AgentManager`. */
export interface AgentManagerOptions {
  /** Stores the pools and launches, and fires the scheduled ones. */
  scheduler: Scheduler;
  /** From `createBroker`; close it after the scheduler. Without one, the manager can only read and change the store. */
  broker?: Broker | undefined;
}

/** The options of the agent manager's methods that change records. */
export interface ChangeOptions {
  /** Makes the change part of a `scheduler.transaction`. */
  tx?: Pick<Scheduler, "runTransition"> | undefined;
}

const OPTION_NAMES = new Set(["scheduler", "broker"]);
/** A transaction that commits later than this is detected by the supervisor's next periodic cycle. */
const EXPECTED_COMMIT_DELAY_MS = 200;

/** Stores pools and launches, and dispatches the launches to hosts. Any number of managers may share one store. */
export class AgentManager implements AsyncDisposable {
  readonly broker: Broker | undefined;
  /** Sends the launch that `fire.options.launch` names. Undefined without a broker. */
  readonly launchHandler: Handler | undefined;
  readonly #scheduler: Scheduler;
  readonly #supervisor: Supervisor | undefined;
  #removeListeners: (() => void)[] = [];
  #starting: Promise<void> | undefined;
  #closing: Promise<void> | undefined;

  constructor(options: AgentManagerOptions) {
    validateFields(options, OPTION_NAMES, "a manager's options");
    const { scheduler, broker } = options;
    this.broker = broker;
    this.#scheduler = scheduler;
    if (!broker) return;
    this.#supervisor = new Supervisor(scheduler, broker);
    const launcher = new Launcher(scheduler, broker);
    this.launchHandler = (fire) => launcher.sendLaunch(fire);
    scheduler.addHandler(LAUNCH_HANDLER, this.launchHandler);
    scheduler.addOutboxSender(hostCommandChannel, (message) => sendHostCommand(broker, scheduler.logger, message));
  }

  /**
   * Stores the queued reports, rebalances once if needed, and keeps consuming reports. If the broker is down, resolves
   * anyway and does this after it reconnects. Nothing is sent until the scheduler is started.
   */
  async start(): Promise<void> {
    const supervisor = this.#supervisor;
    if (!supervisor)
      throw new CitrineError(
        "INVALID_INPUT",
        "start() requires options.broker. Pass a broker to the AgentManager constructor.",
      );
    if (this.#closing) throw new CitrineError("CLOSED", "The manager is closed. Create a new AgentManager.");
    if (!this.#starting) {
      const events = ["jobPaused", "jobResumed", "jobRemoved"] as const;
      this.#removeListeners = events.map((event) =>
        this.#scheduler.on(event, () => void supervisor.wake({ forceRebalance: true })),
      );
      this.#removeListeners.push(this.#scheduler.on("closing", () => void this.close()));
      this.#starting = supervisor.start();
    }
    await this.#starting;
  }

  /** Stops consuming reports. Also called when the scheduler closes. Hosts keep running their launches. */
  async close(): Promise<void> {
    for (const removeListener of this.#removeListeners.splice(0)) removeListener();
    this.#closing ??= this.#supervisor?.close();
    await this.#closing;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** Atomically replaces the pools and launches of `options.source`. Those of other sources are unchanged. */
  async apply(
    definitions: DispatchDefinitions,
    options: ChangeOptions & { source?: string } = {},
  ): Promise<DispatchPlan> {
    return this.#commitEdit(this.#parseEdit(definitions, options.source), options);
  }

  /** Returns what `apply` would change. `after` has definitions that the scheduler applies first, such as calendars. */
  async plan(
    definitions: DispatchDefinitions,
    { source = "config", after }: { source?: string; after?: Definitions } = {},
  ): Promise<DispatchPlan> {
    const { timeZone, transitionConfig } = this.#scheduler;
    const createEdit = this.#parseEdit(definitions, source);
    const declared = after && parseDefinitions(after, timeZone);
    return this.#scheduler.runQuery((view) => {
      const changeSet = new ChangeSet(view);
      if (declared) applyDefinitions(changeSet, { definitions: declared, source }, transitionConfig);
      return applyEdit(changeSet, createEdit(changeSet), transitionConfig);
    });
  }

  async setPool(name: string, servers: readonly string[], options?: ChangeOptions): Promise<void> {
    const pool = { name: validateName(name, ["name"]), servers: parseServers(servers) };
    await this.#commitEdit(() => ({ pools: [pool] }), options);
  }

  /** Returns false if the pool does not exist. Rejects with `IN_USE` if a launch uses it. */
  async removePool(name: string, options?: ChangeOptions): Promise<boolean> {
    const [change] = (await this.#commitEdit(() => ({ removePools: [name] }), options)).changes;
    if (change?.action !== "keep") return change !== undefined;
    throw new CitrineError(
      "IN_USE",
      `Pool "${name}" cannot be removed: ${change.details[0]}. Remove that launch or change its pool first.`,
    );
  }

  /** Adds a launch or replaces it. Its triggers keep their progress. */
  async setLaunch(name: string, input: LaunchInput, options?: ChangeOptions): Promise<void> {
    const { timeZone } = this.#scheduler;
    const launch = toLaunchDeclaration(validateName(name, ["name"]), parseLaunch(name, input, timeZone), timeZone);
    await this.#commitEdit(() => ({ launches: [launch] }), options);
  }

  /** Returns false if the launch does not exist. An ASAP launch is stopped on every host. */
  async removeLaunch(name: string, options?: ChangeOptions): Promise<boolean> {
    return (await this.#commitEdit(() => ({ removeLaunches: [name] }), options)).changes.length > 0;
  }

  async status(): Promise<DispatchStatus> {
    const broker = { name: this.broker?.name ?? "none", connected: this.broker?.state.connected ?? false };
    return { broker, ...(await this.#scheduler.runQuery(getDispatchStatus)) };
  }

  health(): DispatchHealth {
    const state = this.broker?.state;
    const problems = [
      (!this.#starting || this.#closing) && "The agent manager is not running.",
      state?.connected === false && `The broker ${this.broker?.name} is down: ${state.reason}`,
      this.#supervisor?.problem,
    ].filter((problem) => typeof problem === "string");
    return { ok: problems.length === 0, problems };
  }

  #parseEdit(definitions: DispatchDefinitions, source = "config"): (changeSet: ChangeSet) => DispatchEdit {
    const { timeZone } = this.#scheduler;
    const parsed = parseDispatch(definitions, timeZone);
    const edit = {
      pools: Object.entries(parsed.pools).map(([name, servers]) => ({ name, servers, source })),
      launches: Object.entries(parsed.launches).map(([name, launch]) =>
        toLaunchDeclaration(name, launch, timeZone, source),
      ),
    };
    return (changeSet) => addRemovals(changeSet, source, edit);
  }

  async #commitEdit(
    createEdit: (changeSet: ChangeSet) => DispatchEdit,
    { tx = this.#scheduler }: ChangeOptions = {},
  ): Promise<DispatchPlan> {
    const plan = await tx.runTransition((changeSet) => {
      const edit = createEdit(changeSet);
      const result = applyEdit(changeSet, edit, this.#scheduler.transitionConfig);
      if (this.broker) assertBrokerSupport(changeSet, edit, this.broker);
      return result;
    });
    if (tx === this.#scheduler) void this.#supervisor?.wake();
    else this.#supervisor?.wakeAfter(EXPECTED_COMMIT_DELAY_MS);
    return plan;
  }
}
