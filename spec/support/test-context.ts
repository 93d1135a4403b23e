import { expect } from "chai";
import { silentLogger } from "../../lib/common/logger.ts";
import { ManualClock, Scheduler } from "../../lib/index.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";

/** A Monday. */
export const START_TIME = Date.parse("2027-03-01T00:00:00Z");
export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

export function createRamStoreFactory(options?) {
  const store = new RamStore(options);
  return () => store;
}

const contexts = [];

/** For `afterEach`. It fails the spec if a scheduler reported an error that the spec did not remove from `errors`. */
export async function closeTestContexts() {
  const closing = contexts.splice(0);
  for (const context of closing) for (const scheduler of context.opened) await scheduler.close({ grace: 0 });
  expect(closing.flatMap((context) => context.errors)).to.deep.equal([]);
}

/**
 * A started scheduler on a manual clock, with the handler `log`. That handler records each fire, sleeps for `data.takes`
 * and fails the first `data.fails` attempts.
 */
export async function createTestContext(
  createFactory = createRamStoreFactory,
  { start = START_TIME, handlers = {}, ...options } = {},
) {
  const createStore = await createFactory();
  const clock = new ManualClock(start);
  const log = async (fire) => {
    context.fires.push({ ...fire, name: fire.trigger.name, ranAt: clock.now() });
    if (fire.data.takes) await fire.sleep(fire.data.takes);
    if (fire.attempt <= fire.data.fails) throw new Error(`failure ${fire.attempt}`);
  };
  const context = {
    clock,
    createStore,
    fires: [],
    errors: [],
    opened: [],
    scheduler: undefined,
    /** Seconds from the start at which a trigger, or any, ran. */
    getRunTimes: (name?, unit = SECOND) =>
      context.fires.filter((fire) => !name || fire.name === name).map((fire) => (fire.ranAt - start) / unit),
    advance: (duration = 0) => clock.advance(duration),
    async open(overrides = {}) {
      const scheduler = await Scheduler.open({
        store: createStore(),
        clock,
        timeZone: "UTC",
        logger: silentLogger,
        handlers: { log, ...handlers },
        ...options,
        ...overrides,
      });
      scheduler.on("error", (error) => context.errors.push(error));
      context.opened.push(scheduler);
      context.scheduler = scheduler;
      return scheduler;
    },
    /** Closes, advances by `downtime`, lets `declare` run, and starts. */
    async restart(downtime = 0, declare?, overrides?) {
      await context.scheduler.close({ grace: 0 });
      await clock.advance(downtime);
      await declare?.(await context.open(overrides));
      await (declare ? context.scheduler : await context.open(overrides)).start();
      await clock.advance(0);
      return context.scheduler;
    },
    /** The outcomes in history, oldest first. */
    async getOutcomes(trigger?) {
      const entries = await context.scheduler.history({ trigger, limit: 1000 });
      return entries.reverse().map(({ outcome, reason, count }) => (reason ? `${reason} ${count}` : outcome));
    },
  };
  contexts.push(context);
  await (await context.open()).start();
  return context;
}

export async function captureRejection(promise) {
  return promise.then(
    () => expect.fail("It should have been rejected"),
    (error) => error,
  );
}
