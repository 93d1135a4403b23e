// 100 concurrent jobs add to one counter. Each update reads, awaits and then writes, so a plain variable would lose
// most of the updates.
import { setTimeout } from "node:timers/promises";
import { Scheduler, StateAgent, shutdownAgents } from "citrine-scheduler";
import { RamStore } from "citrine-scheduler/stores";

const JOB_COUNT = 100;
const total = new StateAgent(0, { validator: Number.isInteger });

async function addAmount(sum, amount) {
  await setTimeout(1);
  return sum + amount;
}

const scheduler = await Scheduler.open({
  store: new RamStore(),
  handlers: { count: (fire) => void total.sendOff(addAmount, fire.data.amount) },
});
const allFired = new Promise((resolve) => {
  let firedCount = 0;
  scheduler.on("fired", () => ++firedCount === JOB_COUNT && resolve());
});
await scheduler.schedule(
  Array.from({ length: JOB_COUNT }, (_, index) => ({ handler: "count", at: Date.now(), data: { amount: index + 1 } })),
);
await scheduler.start();
await allFired;

await scheduler.close();
await shutdownAgents();
console.log(total.value);
