import { expect } from "chai";
import { HOUR, START_TIME } from "../../support/test-context.ts";

export function describeSteps(open) {
  async function openWithWorkflow(workflow, job = {}, options = {}) {
    const context = await open({ handlers: { workflow }, ...options });
    await context.scheduler.addJob({ name: "w", handler: "workflow", ...job });
    return context;
  }

  describe("durable steps", () => {
    it("returns a stored result after a failure, a restart and retryFires", async () => {
      const calls = [];
      let failuresLeft = 2;
      const context = await openWithWorkflow(
        async ({ runStep }) => {
          const first = await runStep("first", () => ({ callCount: calls.push("first") }));
          const nothing = await runStep("nothing", () => void calls.push("nothing"));
          if (failuresLeft-- > 0) throw new Error("after the steps");
          return [first, nothing === undefined];
        },
        { retry: { attempts: 2, delay: "1m" } },
      );
      const id = await context.scheduler.enqueue("w");
      await context.advance();
      await context.restart("1h");
      expect((await context.scheduler.getFire(id)).state).to.equal("failed");
      await context.restart("9d");
      await context.scheduler.retryFires([id]);
      await context.advance();
      expect(await context.scheduler.waitForResult(id)).to.deep.equal([{ callCount: 1 }, true]);
      expect(calls).to.deep.equal(["first", "nothing"]);
      expect(await context.scheduler.runQuery((view) => view.find("stepsByFire", id))).to.deep.equal([]);
    });

    it("keeps the steps of each fire apart", async () => {
      const { scheduler, advance } = await openWithWorkflow(({ runStep, data }) =>
        runStep("tenant", () => data.tenant),
      );
      const ids = await scheduler.enqueueMany(["a", "b"].map((tenant) => ({ job: "w", data: { tenant } })));
      await advance();
      expect(await Promise.all(ids.map((id) => scheduler.waitForResult(id)))).to.deep.equal(["a", "b"]);
    });

    it("stores a parallel step that outlives the failure of another", async () => {
      const calls = [];
      const { scheduler, advance } = await openWithWorkflow(
        ({ runStep, sleep, attempt }) =>
          Promise.all([
            runStep("slow", async () => {
              calls.push("slow");
              await sleep("1m");
            }),
            runStep("fast", () => {
              calls.push("fast");
              if (attempt === 1) throw new Error("fast failed");
            }),
          ]).then(() => "done"),
        { retry: 1 },
      );
      const id = await scheduler.enqueue("w");
      await advance("10m");
      expect([await scheduler.waitForResult(id), calls]).to.deep.equal(["done", ["slow", "fast", "fast"]]);
    });

    it("frees the slot during sleepStep, which survives a restart and uses no attempt", async () => {
      const calls = [];
      const context = await openWithWorkflow(
        async ({ runStep, sleepStep, attempt }) => {
          for (const index of [1, 2]) {
            await runStep(`call ${index}`, () => calls.push([(context.clock.now() - START_TIME) / HOUR, attempt]));
            await sleepStep(`wait ${index}`, "3h");
          }
          return (context.clock.now() - START_TIME) / HOUR;
        },
        { timeout: "1m" },
        { concurrency: 1 },
      );
      const id = await context.scheduler.enqueue("w");
      await context.scheduler.schedule({ name: "other", handler: "log", at: START_TIME + 1000 });
      await context.advance("1h");
      expect(context.getRunTimes()).to.deep.equal([1]);
      expect((await context.scheduler.getFire(id)).waitingFor).to.include("wait 1");
      await context.restart("1h");
      await context.advance("4h");
      expect([await context.scheduler.waitForResult(id), calls]).to.deep.equal([
        6,
        [
          [0, 1],
          [3, 1],
        ],
      ]);
    });

    it("fails without retries for a name used twice, or a result that is not JSON", async () => {
      const { scheduler, advance } = await openWithWorkflow(
        async ({ runStep, data }) => {
          await runStep("a", () => (data.isMap ? new Map() : 1));
          await runStep("a", () => 2);
        },
        { retry: 5 },
      );
      const ids = await scheduler.enqueueMany([false, true].map((isMap) => ({ job: "w", data: { isMap } })));
      await advance("10m");
      for (const id of ids) {
        const { state, errors } = await scheduler.getFire(id);
        expect([state, errors.length]).to.deep.equal(["failed", 1]);
        expect(errors[0].message).to.include('"a"');
      }
    });

    it("stores no step of an attempt that has lost its fire", async () => {
      const outcomes = [];
      const { scheduler, advance } = await openWithWorkflow(({ runStep, sleep }) =>
        runStep("late", () => sleep("1m")).catch((error) => outcomes.push(error.code)),
      );
      const id = await scheduler.enqueue("w");
      await advance("1s");
      // As recovery does after a lease has expired.
      await scheduler.runTransition((changeSet) => {
        changeSet.put("fires", {
          ...changeSet.get("fires", id),
          node: undefined,
          attempt: 2,
          dueAt: START_TIME + HOUR,
        });
      });
      await advance("1m");
      expect(outcomes).to.deep.equal(["RUN_LOST"]);
      expect(await scheduler.runQuery((view) => view.find("stepsByFire", id))).to.deep.equal([]);
    });
  });
}
