import type { Runtime } from "../runtime/runtime.ts";
import { requestUnblockIfNeeded } from "../transitions/blocking/block.ts";
import { SCHEDULE_ERROR } from "../transitions/blocking/block-checker.ts";
import { blockUnhandledRecords, unblockHandlers } from "../transitions/blocking/missing-handlers.ts";
import type { MaintenanceService, PollCycle } from "../worker/services.ts";

/** Blocks due records whose handler is missing, and unblocks them when this process can run them. */
export class HandlerMonitor implements MaintenanceService {
  readonly #runtime: Runtime;
  #unblockedHandlers: ReadonlySet<string> | undefined;

  constructor(runtime: Runtime) {
    this.#runtime = runtime;
  }

  /** This process may be able to compute schedules that the previous one could not. */
  async start(): Promise<void> {
    await this.#runtime.commit((changeSet, view) => requestUnblockIfNeeded(changeSet, view, [SCHEDULE_ERROR]));
  }

  runCycle({ handlers, unhandledQueues }: PollCycle): number | Promise<number> {
    // In a cluster the heartbeat blocks them instead, since it knows the handlers of the other nodes.
    const queuesToBlock = this.#runtime.settings.store.capabilities.leases ? [] : unhandledQueues;
    const addedHandlers = handlers === this.#unblockedHandlers ? [] : [...handlers];
    if (queuesToBlock.length + addedHandlers.length === 0) return Infinity;
    const committed = this.#runtime.commit((changeSet, view) => {
      unblockHandlers(changeSet, view, addedHandlers);
      blockUnhandledRecords(changeSet, view, queuesToBlock);
      return changeSet.writes !== undefined;
    });
    return committed.then((hasWrites) => {
      this.#unblockedHandlers = handlers;
      return hasWrites ? 0 : Infinity;
    });
  }
}
