import { setMaxListeners } from "node:events";
import { computeBackoffDelay } from "../../common/backoff.ts";
import { CitrineError } from "../../common/errors.ts";
import { internalExecutor } from "../../state-agent/executors.ts";
import { StateAgent } from "../../state-agent/state-agent.ts";
import { sleep } from "../../time/clock/clock.ts";
import type { AgentConfig } from "../agent.ts";
import type { StartCommand, StopCommand } from "../protocol.ts";
import type { AgentResult, RunningLaunch } from "../report.ts";
import type { HostContext } from "./context.ts";
import { runAgent } from "./run-agent.ts";

const RESTART_BACKOFF = { initialDelayMs: 1000, maxDelayMs: 30_000 };
const TOKEN_RETENTION_MS = 10 * 60_000;

/** An agent that is restarted until `controller` aborts. */
interface SupervisedAgent {
  readonly controller: AbortController;
  readonly stopped: Promise<void>;
}

interface LaunchState {
  /** The token of the last executed start command. */
  readonly token: number;
  /** Keyed by their settings, so that a changed launch restarts only the agents that changed. */
  readonly agents: ReadonlyMap<string, SupervisedAgent>;
}

/** One ASAP launch on a host. Commands execute serially, except that a stop command aborts the agents immediately. */
export class AsapLaunch {
  /** In mode ANY the launch runs on one host only, so it requires the host's lease. */
  isExclusive = false;
  readonly #context: HostContext;
  readonly #name: string;
  readonly #state = new StateAgent<LaunchState>({ token: 0, agents: new Map() });
  readonly #controllers = new Set<AbortController>();
  #maxToken = 0;
  #lastCommandAt = 0;
  /** Lets a queued start command detect that `stopAgents` has superseded it. */
  #stopCount = 0;

  constructor(context: HostContext, name: string) {
    this.#context = context;
    this.#name = name;
  }

  /** The entry for heartbeats. Undefined if no agent is running or waiting for a restart. */
  get runningLaunch(): RunningLaunch | undefined {
    const { token, agents } = this.#state.value;
    return agents.size > 0 ? { agentGroupName: this.#name, token } : undefined;
  }

  /** Whether no agent runs and every command with a lower token has expired. */
  get isEvictable(): boolean {
    return !this.runningLaunch && this.#context.clock.monotonic() - this.#lastCommandAt > TOKEN_RETENTION_MS;
  }

  start(command: StartCommand): void {
    if (!this.#acceptToken(command.token)) return;
    this.isExclusive = command.mode === "any";
    const stopCount = this.#stopCount;
    const desiredAgents = indexAgentsBySettings(command);
    this.#state.sendVia(internalExecutor, async (state) => {
      // A missing agent is spawned again, so that it is reported for this command too.
      const remaining = await this.#removeAgents(
        state,
        (key) => !this.#context.agents.has(desiredAgents.get(key)?.agentId ?? ""),
      );
      if (stopCount !== this.#stopCount) return remaining;
      const agents = new Map(remaining.agents);
      for (const [key, agent] of desiredAgents) agents.getOrInsertComputed(key, () => this.#spawnAgent(agent, command));
      if (state.token !== command.token || agents.size > remaining.agents.size) {
        this.#context.logger.info({ launch: this.#name }, "Started an ASAP launch");
      }
      this.#acknowledge("asap-started", command.token);
      return { token: command.token, agents };
    });
  }

  stop({ token }: StopCommand): void {
    if (!this.#acceptToken(token)) return;
    void this.stopAgents(new CitrineError("STOPPED", "A manager stopped the launch on this host.")).then(() => {
      this.#context.logger.info({ launch: this.#name }, "Stopped an ASAP launch");
      this.#acknowledge("asap-stopped", token);
    });
  }

  /** Aborts all agents, and resolves once they have settled. */
  stopAgents(reason: CitrineError): Promise<void> {
    this.#stopCount++;
    for (const controller of this.#controllers) controller.abort(reason);
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#state.sendVia(internalExecutor, (state) => this.#removeAgents(state, () => true));
    this.#state.sendVia(internalExecutor, (state) => {
      resolve();
      return state;
    });
    return promise;
  }

  /** Returns false for the token of a stale command. */
  #acceptToken(token: number): boolean {
    if (token < this.#maxToken) return false;
    this.#maxToken = token;
    this.#lastCommandAt = this.#context.clock.monotonic();
    return true;
  }

  #acknowledge(type: "asap-started" | "asap-stopped", token: number): void {
    void this.#context.reporter.send({ type, agentGroupName: this.#name, token });
  }

  async #removeAgents(state: LaunchState, shouldRemove: (key: string) => boolean): Promise<LaunchState> {
    const removed = [...state.agents].filter(([key]) => shouldRemove(key));
    const agents = new Map(state.agents);
    for (const [key, { controller }] of removed) {
      controller.abort(new CitrineError("STOPPED", "The agent was changed or removed from its launch."));
      agents.delete(key);
    }
    await Promise.all(removed.map(([, agent]) => agent.stopped));
    return { ...state, agents };
  }

  #spawnAgent(agent: AgentConfig, command: StartCommand): SupervisedAgent {
    const controller = new AbortController();
    setMaxListeners(0, controller.signal);
    this.#controllers.add(controller);
    const stopped = this.#runWithRestarts(agent, command, controller.signal).finally(() =>
      this.#controllers.delete(controller),
    );
    return { controller, stopped };
  }

  async #runWithRestarts(agent: AgentConfig, launch: StartCommand, signal: AbortSignal): Promise<void> {
    const { clock, logger, reporter, agents } = this.#context;
    const { agentGroupName, executionId } = launch;
    for (let exitCount = 1; !signal.aborted; exitCount++) {
      const startedAt = clock.now();
      const monotonicStart = clock.monotonic();
      const reportResult = (result: AgentResult): void => {
        const duration = Math.round(clock.monotonic() - monotonicStart);
        if (result.error) logger.error({ launch: agentGroupName, ...result }, "An ASAP agent failed");
        const run = { agentGroupName, executionId, startedAt, duration };
        void reporter.send({ type: "agent-result", runMode: "asap", ...run, agents: [result] });
      };
      const isBroadcast = launch.mode === "many";
      const result = await runAgent(this.#context, agent, {
        launch,
        isBroadcast,
        signal,
        onMessageFailed: reportResult,
      });
      if (signal.aborted) return;
      reportResult(result);
      // A host's agents are fixed at construction, so a restart cannot find a missing one.
      if (!agents.has(agent.agentId)) return;
      if (clock.monotonic() - monotonicStart > RESTART_BACKOFF.maxDelayMs) exitCount = 1;
      await sleep(clock, computeBackoffDelay(exitCount, RESTART_BACKOFF), signal).catch(() => {});
    }
  }
}

/** The keys do not depend on the order of `agents`. A counter distinguishes agents with identical settings. */
function indexAgentsBySettings({ mode, agents }: StartCommand): Map<string, AgentConfig> {
  const groups = Map.groupBy(agents, (agent) => JSON.stringify(agent));
  return new Map(
    groups
      .entries()
      .flatMap(([settings, group]) => group.map((agent, index) => [`${mode} ${index} ${settings}`, agent] as const)),
  );
}
