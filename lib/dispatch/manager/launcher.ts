import type { Broker } from "../../brokers/broker.ts";
import { sendOrPostpone } from "../../brokers/send-or-postpone.ts";
import { CitrineError, getErrorMessage } from "../../common/errors.ts";
import type { ChangeSet, Fire, Scheduler } from "../../extension.ts";
import { detachLaunches, type LaunchRequest, type PreparedLaunch, prepareLaunches } from "./send.ts";

/** A store outage postpones a launch instead of failing it. */
const STORE_RETRY_DELAY_MS = 1000;

type BatchTransition<R> = (changeSet: ChangeSet, requests: readonly LaunchRequest[]) => R[];

/** Returns a function whose calls in one event loop turn share a transaction. */
function batchTransition<R>(scheduler: Scheduler, transition: BatchTransition<R>) {
  let batch: { requests: LaunchRequest[]; results: Promise<R[]> } | undefined;
  return async (request: LaunchRequest): Promise<R> => {
    if (!batch) {
      const requests: LaunchRequest[] = [];
      const results = new Promise(setImmediate).then(() => {
        batch = undefined;
        return scheduler.runTransition((changeSet) => transition(changeSet, requests));
      });
      batch = { requests, results };
    }
    const index = batch.requests.push(request) - 1;
    return (await batch.results)[index] as R;
  };
}

/** Sends a scheduled launch when it fires, and detaches the fire, which the hosts' reports then complete. */
export class Launcher {
  readonly #scheduler: Scheduler;
  readonly #broker: Broker;
  readonly #prepare: (request: LaunchRequest) => Promise<PreparedLaunch>;
  readonly #detach: (request: LaunchRequest) => Promise<unknown>;

  constructor(scheduler: Scheduler, broker: Broker) {
    this.#scheduler = scheduler;
    this.#broker = broker;
    this.#prepare = batchTransition(scheduler, prepareLaunches);
    this.#detach = batchTransition(scheduler, detachLaunches);
  }

  async sendLaunch(fire: Fire): Promise<void> {
    const { clock } = this.#scheduler;
    const activity = clock.beginActivity("internal");
    const postponeAfter = (error: unknown): void => fire.postpone(STORE_RETRY_DELAY_MS, getErrorMessage(error));
    try {
      const prepared = await this.#prepareLaunch(fire).catch(postponeAfter);
      if (prepared === undefined) return;
      if ("error" in prepared) throw new CitrineError("NOT_FOUND", prepared.error);
      if (prepared.message && !(await sendOrPostpone(this.#broker, fire, prepared.message, clock))) return;
      // Takes effect only if the fire is not detached: the engine discards the result of a detached fire's handler.
      fire.postpone(STORE_RETRY_DELAY_MS);
      await this.#detach(this.#createRequest(fire)).catch(postponeAfter);
    } finally {
      activity.end();
    }
  }

  #createRequest({ id, attempt, job, options, data }: Fire): LaunchRequest {
    const { node } = this.#scheduler;
    return {
      fireId: id,
      attempt,
      data,
      node,
      launchName: options?.launch ?? job.name,
      willSend: this.#broker.state.connected,
    };
  }

  async #prepareLaunch(fire: Fire): Promise<PreparedLaunch> {
    const request = this.#createRequest(fire);
    const prepared = await this.#prepare(request);
    // If the broker reconnected meanwhile, the execution must be marked as sent before the send.
    return !request.willSend && this.#broker.state.connected ? this.#prepareLaunch(fire) : prepared;
  }
}
