import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { releasePendingSends, StateAgent } from "../../lib/state-agent/index.ts";
import { withBufferedSends, withoutSendBuffer } from "../../lib/state-agent/send-buffer.ts";
import { captureRejection } from "../support/test-context.ts";
import {
  append,
  createFailedAgent,
  createLatch,
  increment,
  runInSubprocess,
  testError,
  throwTestError,
} from "./helpers.ts";

describe("buffered sends", () => {
  let log: StateAgent<string[]>;
  const readLog = () => withoutSendBuffer(() => log.settled()).then(() => log.value);

  beforeEach(() => {
    log = new StateAgent<string[]>([]);
  });

  describe("of an action", () => {
    it("wait until the value is set and the watches have finished", async () => {
      const watchLatch = createLatch();
      const agent = new StateAgent(0).addWatch("slow", () => {
        agent.removeWatch("slow");
        log.send(append, "watch");
        return watchLatch.action(0);
      });
      agent.send(async (value) => {
        await setImmediate();
        log.send((lines) => append(lines, `action ${agent.value}`));
        return value + 1;
      });
      await watchLatch.entered;
      expect(await readLog()).to.deep.equal([]);
      watchLatch.open();
      await agent.settled();
      expect(await readLog()).to.deep.equal(["action 1", "watch"]);
    });

    it("queue behind outside sends made meanwhile, when sent to itself", async () => {
      const latch = createLatch();
      log.sendOff((lines) => log.send(append, "self") && latch.action(lines));
      await latch.entered;
      log.send(append, "outside");
      latch.open();
      await log.settled();
      expect(await readLog()).to.deep.equal(["outside", "self"]);
    });

    for (const errorMode of ["fail", "continue"] as const) {
      for (const [description, getResult] of Object.entries({
        throws: throwTestError,
        "returns an invalid value": () => -1,
      })) {
        it(`are dropped when it ${description}, under ${errorMode}`, async () => {
          const agent = new StateAgent(0, { errorMode, validator: (value) => value >= 0 });
          agent.send(() => log.send(append, "lost") && getResult());
          await Promise.allSettled([agent.settled()]);
          expect([agent.value, await readLog()]).to.deep.equal([0, []]);
        });
      }
    }

    it("are dispatched by releasePendingSends, which returns their count", async () => {
      const counts = [releasePendingSends()];
      const agent = new StateAgent(0, { errorMode: "continue" }).send(() => {
        log.send(append, "one").send(append, "two");
        counts.push(releasePendingSends(), releasePendingSends());
        log.send(append, "lost");
        return throwTestError();
      });
      await agent.settled();
      expect(counts).to.deep.equal([0, 2, 0]);
      expect(await readLog()).to.deep.equal(["one", "two"]);
    });

    it("fail the sender when the target has failed already", async () => {
      const target = await createFailedAgent();
      const sender = new StateAgent(0).send((value) => target.send(increment) && value);
      await captureRejection(sender.settled());
      expect(sender.error).to.include({ code: "STATE_AGENT_FAILED", cause: testError });
    });

    it("run after a restart when the target fails while they are buffered", async () => {
      const latch = createLatch();
      const target = new StateAgent(0);
      const sender = new StateAgent(0).sendOff((value) => target.send(increment) && latch.action(value));
      await latch.entered;
      await captureRejection(target.send(throwTestError).settled());
      latch.open();
      await sender.settled();
      target.restart(10);
      await target.settled();
      expect(target.value).to.equal(11);
    });

    it("are isolated from those of a concurrent action", async () => {
      const latch = createLatch();
      const sender = (line: string, getResult: () => number) =>
        new StateAgent(0, { errorMode: "continue" }).sendOff(async (value) => {
          await latch.action(value);
          log.send(append, line);
          await setImmediate();
          return getResult();
        });
      const waits = [sender("lost", throwTestError).settled(), sender("kept", () => 1).settled()];
      latch.open();
      await Promise.all(waits);
      expect(await readLog()).to.deep.equal(["kept"]);
    });
  });

  describe("of withBufferedSends", () => {
    it("are dispatched when the callback resolves, and dropped when it rejects", async () => {
      const early = await withBufferedSends(async () => log.send(append, "kept") && readLog());
      expect(
        await captureRejection(withBufferedSends(async () => log.send(append, "lost") && throwTestError())),
      ).to.equal(testError);
      expect([early, await readLog()]).to.deep.equal([[], ["kept"]]);
    });

    it("move to the enclosing buffer, which decides whether they are dispatched", async () => {
      await withBufferedSends(async () => {
        log.send(append, "outer");
        await captureRejection(withBufferedSends(async () => log.send(append, "lost") && throwTestError()));
        await withBufferedSends(async () => log.send(append, "inner"));
        expect(await readLog()).to.deep.equal([]);
      });
      expect(await readLog()).to.deep.equal(["outer", "inner"]);
    });

    it("are dropped with an enclosing action, and are not released early with its sends", async () => {
      const agent = new StateAgent(0, { errorMode: "continue" }).send(async () => {
        log.send(append, "released");
        await withBufferedSends(async () => log.send(append, "lost") && releasePendingSends());
        return throwTestError();
      });
      await agent.settled();
      expect(await readLog()).to.deep.equal(["released"]);
    });
  });

  it("exclude sends from continuations that outlive their action or transaction", async () => {
    const later = createLatch();
    const continuations: Promise<unknown>[] = [];
    const startContinuation = async (line: string) => {
      continuations.push(later.action(line).then(() => log.send(append, line).settled()));
      return throwTestError();
    };
    await new StateAgent(0, { errorMode: "continue" }).send(() => startContinuation("action")).settled();
    await captureRejection(withBufferedSends(() => startContinuation("transaction")));
    await withBufferedSends(async () => {
      later.open();
      await Promise.all(continuations);
    });
    expect(log.value).to.deep.equal(["action", "transaction"]);
  });

  it("leave async hooks disabled before and after an action", async () => {
    // Promises have async ids only while a hook is enabled, which slows every promise in the process.
    const tracked = await runInSubprocess(`
      const { executionAsyncId } = await import("node:async_hooks");
      const { setImmediate } = await import("node:timers/promises");
      const tracking = async () => { await setImmediate(); await setImmediate(); await null; return executionAsyncId() !== 0; };
      const before = await tracking();
      await new StateAgent(0).send(async (value) => value).settled();
      print([before, await tracking()]);`);
    expect(tracked).to.deep.equal([false, false]);
  });
});
