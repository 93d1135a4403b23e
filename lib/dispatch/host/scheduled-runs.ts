import { setMaxListeners } from "node:events";
import type { Delivery } from "../../brokers/broker.ts";
import { CitrineError } from "../../common/errors.ts";
import { Semaphore } from "../../common/semaphore.ts";
import type { ScheduledLaunch } from "../protocol.ts";
import type { HostContext } from "./context.ts";
import { Deduplicator } from "./deduplicator.ts";
import { describeMissingAgents, runAgent } from "./run-agent.ts";

const MAX_IDS_PER_GENERATION = 100_000;

/** Runs a host's scheduled launches, each `executionId` at most once. */
export class ScheduledRuns {
  readonly deduplicator: Deduplicator;
  readonly #context: HostContext;
  /** The prefetch limit equals `concurrency`, but the broker resets its count after a reconnection. */
  readonly #slots: Semaphore;
  readonly #running = new Map<string, Promise<void>>();
  readonly #shutdownController = new AbortController();
  /** Two generations. When the newer one is full, the older one is discarded. */
  #finishedIds = [new Set<string>(), new Set<string>()] as const;

  constructor(context: HostContext, concurrency: number) {
    this.deduplicator = new Deduplicator(context, this.#shutdownController.signal);
    this.#context = context;
    this.#slots = new Semaphore(concurrency);
    setMaxListeners(0, this.#shutdownController.signal);
  }

  get load(): number {
    return this.#running.size;
  }

  /** Acknowledges after the run, so the message counts against the prefetch limit and is redelivered after a crash. */
  async runFromQueue(launch: ScheduledLaunch, delivery: Delivery): Promise<void> {
    const { executionId } = launch;
    let missingAgentsError: string | undefined;
    await this.#runOnce(executionId, async () => {
      await this.#slots.acquire();
      if (await this.deduplicator.claim(executionId, delivery.properties.resent === "true")) {
        await this.#run(launch, false);
        missingAgentsError = describeMissingAgents(this.#context, launch.agents);
      }
      this.#slots.release();
    });
    if (this.#shutdownController.signal.aborted) return;
    if (missingAgentsError) await this.#context.reporter.rejectMessage(delivery, missingAgentsError);
    delivery.ack();
  }

  async runFromTopic(launch: ScheduledLaunch, delivery: Delivery): Promise<void> {
    const { executionId } = launch;
    const { reporter } = this.#context;
    const missingAgentsError = describeMissingAgents(this.#context, launch.agents);
    if (missingAgentsError) void reporter.rejectMessage(delivery, missingAgentsError);
    else delivery.ack();
    await this.#runOnce(executionId, () => {
      void reporter.send({ type: "scheduled-started", executionId, claim: false });
      return this.#run(launch, true);
    });
  }

  async waitUntilIdle(): Promise<void> {
    while (this.#running.size > 0) await Promise.all(this.#running.values());
  }

  abort(): void {
    this.#shutdownController.abort(new CitrineError("SHUTDOWN", "The host shut down before the agent finished."));
  }

  /** A duplicate waits for the original, since it may be the same message on a new connection. */
  #runOnce(executionId: string, work: () => Promise<void>): Promise<void> {
    if (this.#finishedIds.some((ids) => ids.has(executionId))) return Promise.resolve();
    const running = this.#running.get(executionId) ?? work().finally(() => this.#running.delete(executionId));
    this.#running.set(executionId, running);
    return running;
  }

  async #run(launch: ScheduledLaunch, isBroadcast: boolean): Promise<void> {
    const { clock, logger, reporter } = this.#context;
    const { agentGroupName, executionId } = launch;
    const startedAt = clock.now();
    const monotonicStart = clock.monotonic();
    const options = { launch, isBroadcast, signal: this.#shutdownController.signal };
    const agents = await Promise.all(launch.agents.map((agent) => runAgent(this.#context, agent, options)));
    const duration = Math.round(clock.monotonic() - monotonicStart);
    const [recent] = this.#finishedIds;
    if (recent.add(executionId).size >= MAX_IDS_PER_GENERATION) this.#finishedIds = [new Set(), recent];
    const failures = agents.filter(({ outcome }) => outcome !== "succeeded");
    const fields = { launch: agentGroupName, executionId, duration };
    if (failures.length > 0) logger.error({ ...fields, failures }, "A scheduled launch failed");
    else logger.info(fields, "Ran a scheduled launch");
    const run = { agentGroupName, executionId, startedAt, duration };
    void reporter.send({ type: "agent-result", runMode: "schedule", ...run, agents });
  }
}
