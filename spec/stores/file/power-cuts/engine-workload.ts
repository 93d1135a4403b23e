// Records the commits of a real scheduler, so that the power-cut simulation can replay them on a file store.
import { silentLogger } from "../../../../lib/common/logger.ts";
import { OutboxChannel } from "../../../../lib/extension.ts";
import { ManualClock, Scheduler } from "../../../../lib/index.ts";
import type { WriteSet } from "../../../../lib/store/store.ts";
import { RamStore } from "../../../../stores/index.ts";
import type { Change } from "../random-changes.ts";
import { START_TIME } from "../support.ts";

const CHANNEL = new OutboxChannel("test");

/** Each scenario has about as many commits as one simulated process. `advance` runs the scheduler for a minute. */
const SCENARIOS = {
  async retryFailedFire(scheduler: Scheduler, advance) {
    await scheduler.addJob({ name: "flaky", handler: "failTwice", retry: { attempts: 2, delay: "1s" } });
    const id = await scheduler.enqueue("flaky", { order: 1 }, { key: "order-1" });
    await advance();
    await scheduler.retryFires([id]);
  },
  async reviveDependants(scheduler: Scheduler, advance) {
    await scheduler.addJob({ name: "upstream", handler: "failTwice", retry: { attempts: 2, delay: "1s" } });
    await scheduler.addJob({ name: "dependant", handler: "work" });
    const id = await scheduler.enqueue("upstream", { part: 1 }, { delay: "1s" });
    await scheduler.enqueue("dependant", { part: 2 }, { dependsOn: [id] });
    await advance();
    await scheduler.retryFires([id]);
  },
  async runSteps(scheduler: Scheduler) {
    await scheduler.addJob({ name: "order", handler: "steps" });
    await scheduler.addJob({ name: "report", handler: "work", after: ["order"] });
    await scheduler.enqueue("order", { amount: 5 });
  },
  async deliverMessages(scheduler: Scheduler) {
    let attemptCount = 0;
    scheduler.addOutboxSender(CHANNEL, async () => {
      if (++attemptCount === 1) throw new Error("test error");
    });
    await scheduler.runTransition((changeSet) => CHANNEL.add(changeSet, "first", { text: "hello" }));
    await scheduler.schedule({ name: "twice", handler: "work", every: "10s", repeat: 1, data: { text: "data" } });
  },
};

const HANDLERS = {
  work: () => "done",
  failTwice({ attempt }) {
    if (attempt <= 2) throw Object.assign(new Error("test error"), { stack: "" });
    return "recovered";
  },
  async steps(fire) {
    const charge = await fire.runStep("charge", () => ({ receipt: 7 }));
    await fire.sleepStep("wait", "10s");
    return charge;
  },
};

function toChange({ tables, purgedKeys, history }: WriteSet): Change {
  return (changeSet) => {
    // A store assigns `sequence` in the entry that it receives.
    const entries = history.map((entry) => ({ ...entry, sequence: 0 }));
    changeSet.merge({ writes: { tables, purgedKeys, history: entries }, events: [] });
  };
}

async function recordScenario(runScenario) {
  const writeSets: WriteSet[] = [];
  const store = new RamStore();
  const transact = store.transact.bind(store);
  store.transact = (decide, options) =>
    transact((view) => {
      const decision = decide(view);
      if (decision.writes) writeSets.push(decision.writes);
      return decision;
    }, options);
  const clock = new ManualClock(START_TIME);
  await using scheduler = await Scheduler.open({ store, clock, handlers: HANDLERS, logger: silentLogger });
  await scheduler.start();
  await runScenario(scheduler, () => clock.advance("1m"));
  await clock.advance("1m");
  return writeSets;
}

let recording: Promise<WriteSet[][]> | undefined;

/** Returns the commits of each scenario. */
export function recordEngineCommits() {
  recording ??= Array.fromAsync(Object.values(SCENARIOS), recordScenario);
  return recording;
}

/** Returns the changes of every scenario, starting with the one at `firstIndex`. */
export async function listEngineChanges(firstIndex: number) {
  const scenarios = await recordEngineCommits();
  return scenarios.flatMap((_, offset) => scenarios[(firstIndex + offset) % scenarios.length].map(toChange));
}
