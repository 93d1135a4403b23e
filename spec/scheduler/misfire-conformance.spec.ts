import { expect } from "chai";
import { fireTimes } from "../../lib/index.ts";
import { FileStore } from "../../stores/index.ts";
import { createTempDirectory } from "../support/temp.ts";
import { closeTestContexts, createTestContext } from "../support/test-context.ts";
import { readConformanceCases } from "../time/support.ts";

const cases = readConformanceCases("misfire");

async function listFiresAfterOutage({ trigger, firedBefore, now }) {
  const directory = createTempDirectory();
  const context = await createTestContext(() => () => new FileStore(directory), {
    start: Date.parse(trigger.startAt) - 1000,
  });
  await context.scheduler.schedule({ name: "t", handler: "log", ...trigger });
  if (firedBefore > 0) await context.clock.advanceTo(fireTimes(trigger, { count: firedBefore }).at(-1));
  expect(context.fires.splice(0)).to.have.length(firedBefore);
  await context.scheduler.close();
  context.clock.set(now);
  const scheduler = await context.open();
  scheduler.on("fired", () => context.fires.length === 5 && scheduler.standby());
  await scheduler.start();
  await context.advance();
  for (let next; context.fires.length < 6; await context.clock.advanceTo(next)) {
    next = (await scheduler.getTrigger("t")).nextFireTime;
    if (!next) break;
  }
  await scheduler.close();
  // Quartz dates a catch-up run by its start, except under `ignore`.
  return context.fires.map((fire) => new Date(trigger.misfire === "ignore" ? fire.scheduledAt : fire.ranAt));
}

describe("misfires recorded from Quartz, through a close and a reopen of the file store", () => {
  afterEach(closeTestContexts);

  for (let from = 0; from < cases.length; from += 50) {
    const batch = cases.slice(from, from + 50);
    it(`${batch[0].id} to ${batch.at(-1).id}`, async () => {
      const found = await Promise.all(batch.map(listFiresAfterOutage));
      for (const [index, { id, expect: times }] of batch.entries()) {
        expect(found[index], id).to.deep.equal(times.map((time) => new Date(time)));
      }
    });
  }
});
