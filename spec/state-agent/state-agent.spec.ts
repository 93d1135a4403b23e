import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { agentsSettled, StateAgent } from "../../lib/state-agent/index.ts";
import { ManualClock } from "../../lib/time/clock/manual-clock.ts";
import { captureRejection } from "../support/test-context.ts";
import {
  append,
  createFailedAgent,
  createLatch,
  expectInvalidArgument,
  increment,
  testError,
  throwTestError,
} from "./helpers.ts";

describe("StateAgent", () => {
  describe("sending", () => {
    it("returns the state agent, passes arguments and never runs the action synchronously", async () => {
      const agent = new StateAgent(1);
      expect(agent.send((value, a, b) => value * a + b, 10, 2)).to.equal(agent);
      expect(agent.sendOff(async (value, a) => value + a, 100)).to.equal(agent);
      expect(agent.value).to.equal(1);
      await agent.settled();
      expect(agent.value).to.equal(112);
    });

    it("keeps each sender's order across send and sendOff, and loses none of 8,000 actions", async () => {
      const agent = new StateAgent<number[][]>([[], [], [], []]);
      const recordStep = (lists: number[][], sender: number, step: number) =>
        lists.with(sender, append(lists[sender], step));
      const steps = Array.from({ length: 2000 }, (_, step) => step);
      const senders = [0, 1, 2, 3].map(async (sender) => {
        for (const step of steps) {
          if (step % 2) agent.send(recordStep, sender, step);
          else agent.sendOff(async (lists) => recordStep(await lists, sender, step));
          if (step % (7 + sender) === 0) await setImmediate();
        }
      });
      await Promise.all(senders);
      await agent.settled();
      expect(agent.value).to.deep.equal([steps, steps, steps, steps]);
    });

    it("runs each action in its sender's async context, also after an await", async () => {
      const user = new AsyncLocalStorage<string>();
      const agent = new StateAgent<unknown[]>([]);
      user.run("ada", () => agent.send((seen) => append(seen, user.getStore())));
      agent.send((seen) => append(seen, user.getStore()));
      user.run("bob", () => agent.sendOff((seen) => setImmediate().then(() => append(seen, user.getStore()))));
      await agent.settled();
      user.disable();
      expect(agent.value).to.deep.equal(["ada", undefined, "bob"]);
    });

    it("runs a million queued sends without overflowing the stack or starving timers", async () => {
      const agent = new StateAgent(0);
      for (let sent = 0; sent < 1_000_000; sent++) agent.send(increment);
      const seenByTimer = new Set<number>();
      const timer = setInterval(() => seenByTimer.add(agent.value), 1);
      await agent.settled();
      clearInterval(timer);
      expect(agent.value).to.equal(1_000_000);
      expect(seenByTimer.size).to.be.above(2);
    });

    it("lets a timer stop an infinite chain of async self-sends", async () => {
      let stopped = false;
      const agent = new StateAgent(0);
      const sendToSelf = async (value: number) => {
        if (!stopped) agent.send(sendToSelf);
        return value + 1;
      };
      agent.send(sendToSelf);
      await new Promise((resolve) => setTimeout(resolve));
      stopped = true;
      await agent.settled();
      expect(agent.value).to.be.above(0);
    });

    it("throws synchronously for a callback that is not a function", () => {
      const agent = new StateAgent(0);
      expectInvalidArgument(() => agent.send(5 as never), "action", "5");
      expectInvalidArgument(() => agent.addWatch("key", undefined as never), "watch", "undefined");
      expectInvalidArgument(() => new StateAgent(0, { errorHandler: "log" as never }), "errorHandler", "'log'");
    });

    it("carries metadata", () => {
      expect(new StateAgent(0, { meta: { owner: "billing" } }).meta).to.deep.equal({ owner: "billing" });
      expect(new StateAgent(0).meta).to.deep.equal({});
    });
  });

  describe("validators", () => {
    const isNonNegative = (value: number) => value >= 0;

    it("validate the initial value, and propagate their own errors", () => {
      for (const result of [false, null, undefined]) {
        expect(() => new StateAgent(0, { validator: () => result }))
          .to.throw()
          .that.includes({ code: "INVALID_STATE" });
      }
      expect(() => new StateAgent(0, { validator: throwTestError })).to.throw(testError);
    });

    it("cannot be async, which would accept everything", () => {
      expectInvalidArgument(() => new StateAgent(0, { validator: async () => false }), "validator");
    });

    it("fail the action whose value they reject", async () => {
      const agent = new StateAgent(0, { validator: isNonNegative }).send(async () => -1);
      await captureRejection(agent.settled());
      expect(agent.value).to.equal(0);
      expect(agent.error).to.include({ code: "INVALID_STATE" });
    });

    it("are not replaced by one that rejects the current value, and are removed by null", async () => {
      const agent = new StateAgent(0, { validator: isNonNegative });
      expect(() => Object.assign(agent, { validator: (value) => value > 0 }))
        .to.throw()
        .that.includes({ code: "INVALID_STATE" });
      expect(agent).to.include({ validator: isNonNegative, error: undefined });
      agent.validator = null;
      await agent.send(() => -1).settled();
      expect(agent).to.include({ validator: undefined, value: -1 });
    });
  });

  describe("error modes", () => {
    const errorHandler = () => {};

    it("default to fail, or to continue with a handler, unless one is given", () => {
      expect(new StateAgent(0).errorMode).to.equal("fail");
      expect(new StateAgent(0, { errorHandler }).errorMode).to.equal("continue");
      expect(new StateAgent(0, { errorHandler, errorMode: "fail" }).errorMode).to.equal("fail");
    });

    it("are unchanged by setting a handler", () => {
      const agent = new StateAgent(0);
      agent.errorHandler = errorHandler;
      expect(agent).to.include({ errorHandler, errorMode: "fail" });
    });

    it("do not restart a failed state agent when set", async () => {
      const agent = await createFailedAgent();
      agent.errorMode = "continue";
      expect(() => agent.send(increment))
        .to.throw()
        .that.includes({ code: "STATE_AGENT_FAILED" });
    });

    it("must be known ones, unlike Clojure's", () => {
      const agent = new StateAgent(0);
      expectInvalidArgument(() => Object.assign(agent, { errorMode: "bogus" }), "errorMode", "'bogus'");
      expectInvalidArgument(() => new StateAgent(0, { errorMode: "bogus" as never }), "errorMode", "'bogus'");
      expect(agent.errorMode).to.equal("fail");
    });

    it("fail: keeps the error and the value, and rejects sends with the error as cause", async () => {
      const agent = await createFailedAgent();
      expect(agent).to.include({ error: testError, value: 0 });
      expect(() => agent.sendOff(increment))
        .to.throw()
        .that.includes({ code: "STATE_AGENT_FAILED", cause: testError });
    });

    it("fail: counts a rejection without a reason as a failure", async () => {
      const agent = new StateAgent(0).send(() => Promise.reject());
      await captureRejection(agent.settled());
      expect(agent.error).to.include({ code: "ACTION_FAILED" });
    });

    it("continue: runs the next action and records no error", async () => {
      const agent = new StateAgent(0, { errorMode: "continue" }).send(throwTestError).send(increment);
      await agent.settled();
      expect(agent).to.include({ error: undefined, value: 1 });
    });
  });

  describe("the error handler", () => {
    for (const errorMode of ["fail", "continue"] as const) {
      it(`runs before the failure is recorded, and its sends are dispatched, under ${errorMode}`, async () => {
        const reports = new StateAgent<unknown[]>([]);
        const errorHandler = (agent, error) => {
          expect(() => agent.restart(1))
            .to.throw()
            .that.includes({ code: "STATE_AGENT_HEALTHY" });
          reports.send(append, [error, agent.error]);
        };
        const agent = new StateAgent(0, { errorMode, errorHandler }).send(async () => throwTestError());
        await Promise.allSettled([agent.settled()]);
        await reports.settled();
        expect(reports.value).to.deep.equal([[testError, undefined]]);
      });
    }

    it("may throw or reject without hiding the original error", async () => {
      for (const errorHandler of [() => JSON.parse("{"), async () => JSON.parse("{")]) {
        expect((await createFailedAgent({ errorMode: "fail", errorHandler })).error).to.equal(testError);
      }
    });
  });

  describe("restart", () => {
    it("rejects a healthy state agent", () => {
      expect(() => new StateAgent(0).restart(1))
        .to.throw()
        .that.includes({ code: "STATE_AGENT_HEALTHY" });
    });

    it("rejects an invalid value and stays failed", async () => {
      const agent = await createFailedAgent({ validator: (value) => value >= 0 });
      expect(() => agent.restart(-1))
        .to.throw()
        .that.includes({ code: "INVALID_STATE" });
      expect(agent).to.include({ error: testError, value: 0 });
    });

    it("returns the value and resumes the queue from it, without firing watches itself", async () => {
      const changes: number[][] = [];
      const agent = (await createFailedAgent()).addWatch("log", (_key, _agent, from, to) => changes.push([from, to]));
      expect(agent.restart(10)).to.equal(10);
      await agent.settled();
      expect(agent).to.include({ error: undefined, value: 12 });
      expect(changes[0]).to.deep.equal([10, 11]);
    });

    it("discards the queue with clearActions", async () => {
      const agent = await createFailedAgent();
      agent.restart(10, { clearActions: true });
      await agent.settled();
      expect(agent.value).to.equal(10);
    });
  });

  describe("watches", () => {
    it("receive the key, agent, previous and new value after it is set, even for the action of settled()", async () => {
      const calls: unknown[] = [];
      const agent = new StateAgent(0, { errorMode: "continue" });
      agent.addWatch("key", (key, watched, from, to) => calls.push([key, watched === agent, from, to, agent.value]));
      await agent.send(throwTestError).send(increment).settled();
      expect(calls).to.deep.equal([
        ["key", true, 0, 1, 1],
        ["key", true, 1, 1, 1],
      ]);
    });

    it("are replaced and removed by key", async () => {
      const calls: string[] = [];
      const agent = new StateAgent(0)
        .addWatch("a", () => calls.push("first"))
        .addWatch("a", () => calls.push("second"))
        .addWatch("b", () => calls.push("removed"))
        .removeWatch("b");
      await agent.settled();
      expect(calls).to.deep.equal(["second"]);
    });

    for (const [description, watch] of Object.entries({
      throws: throwTestError,
      rejects: async () => throwTestError(),
    })) {
      it(`keep the new value, skip the others, drop buffered sends and fail the state agent when one ${description}`, async () => {
        const other = new StateAgent(0);
        let skipped = true;
        const agent = new StateAgent(0).addWatch("failing", watch).addWatch("later", () => {
          skipped = false;
        });
        agent.send((value) => other.send(increment) && value + 1);
        await captureRejection(agent.settled());
        await other.settled();
        expect([agent.value, agent.error, skipped, other.value]).to.deep.equal([1, testError, true, 0]);
      });
    }
  });

  describe("settled", () => {
    it("resolves to true when the actions have run, and to false on timeout", async () => {
      const clock = new ManualClock(0);
      const latch = createLatch();
      const agent = new StateAgent(0).sendOff(latch.action);
      const [short, long] = [agent.settled(1000, clock), agent.settled("5s", clock)];
      await clock.advanceTo(1000);
      expect(await short).to.equal(false);
      latch.open();
      expect(await long).to.equal(true);
    });

    it("waits for several state agents under one timeout", async () => {
      const clock = new ManualClock(0);
      const latch = createLatch();
      const agents = [new StateAgent(0).send(increment), new StateAgent(1).sendOff(latch.action).send(increment)];
      const timed = agentsSettled(agents, 1000, clock);
      await clock.advanceTo(1000);
      expect(await timed).to.equal(false);
      latch.open();
      expect(await agentsSettled(agents)).to.equal(true);
      expect(agents.map((agent) => agent.value)).to.deep.equal([1, 2]);
    });

    it("rejects a timeout that is not a duration", async () => {
      const error = await captureRejection(new StateAgent(0).settled("soon"));
      expect(error).to.deep.include({ code: "INVALID_DURATION", path: ["timeout"] });
      expect(error.message).to.contain("soon");
    });

    it("rejects immediately if the state agent has failed", async () => {
      const agent = await createFailedAgent();
      for (const waiting of [agent.settled(), agent.settled(1000), agentsSettled([new StateAgent(0), agent])]) {
        expect(await captureRejection(waiting)).to.include({ code: "STATE_AGENT_FAILED", cause: testError });
      }
    });

    it("rejects if the state agent fails during the wait, where Clojure would hang", async () => {
      const agent = new StateAgent(0).send(throwTestError);
      const errors = await Promise.all([agent.settled(), agent.settled(3_600_000)].map(captureRejection));
      expect(errors.map((error) => error.cause)).to.deep.equal([testError, testError]);
    });

    it("rejects inside an action", async () => {
      const agent = new StateAgent<unknown>(undefined).send(async () => {
        await setImmediate();
        return (await captureRejection(new StateAgent(0).settled(1000))).code;
      });
      await agent.settled();
      expect(agent.value).to.equal("WAIT_IN_ACTION");
    });
  });
});
