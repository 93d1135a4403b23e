import { fileURLToPath } from "node:url";
import { commandHandler, httpHandler, moduleHandler } from "../../lib/handlers/index.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";
import { waitUntil } from "../support/wait-until.ts";

export const JOBS_MODULE = fileURLToPath(new URL("../fixtures/workers/jobs.mjs", import.meta.url));

/** Creates, for each spec of a suite, a started scheduler with the built-in handlers and a manual clock. */
export function useScheduler(options = {}) {
  const context = {
    scheduler: undefined,
    clock: undefined,
    /** The arguments of each logger call. */
    logEntries: [],
    /** Adds a job, and returns the id of a new fire of it. */
    async enqueueJob(job, data = {}) {
      await context.scheduler.addJob(job);
      return context.scheduler.enqueue(job.name, data);
    },
    waitForFire: (id: string, predicate) =>
      waitUntil(`fire ${id} to satisfy ${predicate}`, async () => {
        const fire = await context.scheduler.getFire(id);
        return predicate(fire) && fire;
      }),
  };
  beforeEach(async () => {
    context.clock = new ManualClock(Date.parse("2030-01-01T00:00:00Z"));
    context.logEntries = [];
    const log = (...args) => context.logEntries.push(args);
    context.scheduler = await Scheduler.open({
      store: new RamStore(),
      clock: context.clock,
      logger: { debug: log, info: log, warn: log, error: log },
      handlers: { command: commandHandler, http: httpHandler, module: moduleHandler },
      ...options,
    });
    await context.scheduler.start();
  });
  afterEach(() => context.scheduler.close({ grace: 0 }));
  return context;
}
