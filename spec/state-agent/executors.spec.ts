import { availableParallelism } from "node:os";
import { setImmediate } from "node:timers/promises";
import { expect } from "chai";
import { internalExecutor } from "../../lib/state-agent/executors.ts";
import {
  ActionPool,
  agentsSettled,
  StateAgent,
  setSendExecutor,
  setSendOffExecutor,
} from "../../lib/state-agent/index.ts";
import { withBufferedSends } from "../../lib/state-agent/send-buffer.ts";
import { captureRejection } from "../support/test-context.ts";
import { createLatch, expectInvalidArgument, increment, testError, throwTestError } from "./helpers.ts";

describe("executors of state agents", () => {
  const agentCount = availableParallelism() + 20;

  /** Sends a blocking action to each of `agentCount` state agents, and asserts that `expected` run concurrently. */
  async function expectConcurrency(send: (agent: StateAgent<number>, action) => StateAgent<number>, expected: number) {
    const latch = createLatch();
    let startedCount = 0;
    const agents = Array.from({ length: agentCount }, () =>
      send(new StateAgent(0), () => latch.action(++startedCount)),
    );
    while (startedCount < expected) await setImmediate();
    for (let iteration = 0; iteration < 5; iteration++) await setImmediate();
    const concurrentCount = startedCount;
    latch.open();
    await agentsSettled(agents);
    expect([concurrentCount, startedCount]).to.deep.equal([expected, agentCount]);
  }

  it("run cores + 2 actions of send concurrently", () =>
    expectConcurrency((agent, action) => agent.send(action), availableParallelism() + 2));

  it("run all actions of sendOff concurrently", () =>
    expectConcurrency((agent, action) => agent.sendOff(action), agentCount));

  it("limit sendVia to the slots of its pool", () => {
    const pool = new ActionPool(3);
    return expectConcurrency((agent, action) => agent.sendVia(pool, action), 3);
  });

  it("reject a slot count that is not a positive integer, and an executor without execute", () => {
    for (const slots of [0, -1, 1.5, Number.NaN, "2"])
      expectInvalidArgument(() => new ActionPool(slots as never), "slots");
    expectInvalidArgument(() => setSendExecutor({} as never), "executor");
    expectInvalidArgument(() => new StateAgent(0).sendVia(undefined as never, increment), "executor");
  });

  it("can replace both defaults", async () => {
    const used: string[] = [];
    const createRecordingExecutor = (name: string) => ({ execute: (task) => used.push(name) && task() });
    const previous = [
      setSendExecutor(createRecordingExecutor("send")),
      setSendOffExecutor(createRecordingExecutor("sendOff")),
    ];
    const agent = new StateAgent(0).sendOff(increment).send(increment);
    setSendExecutor(previous[0]);
    setSendOffExecutor(previous[1]);
    await agent.send(increment).settled();
    expect([used, agent.value]).to.deep.equal([["sendOff", "send"], 3]);
  });

  it("run an action once, asynchronously and on a shallow stack, even if they call the task synchronously or twice", async () => {
    const synchronousExecutor = { execute: (task) => [task(), task()] };
    const agent = new StateAgent(0);
    for (let sent = 0; sent < 20_000; sent++) agent.sendVia(synchronousExecutor, increment);
    expect(agent.value).to.equal(0);
    await agent.settled();
    expect(agent.value).to.equal(20_000);
  });

  it("fail the action when execute throws or rejects", async () => {
    for (const execute of [throwTestError, async () => throwTestError()]) {
      const agent = new StateAgent(0).sendVia({ execute }, increment);
      await captureRejection(agent.settled());
      expect(agent).to.include({ error: testError, value: 0 });
    }
  });

  it("isolate internal actions from full user pools and send buffers", async () => {
    const latch = createLatch();
    const userAgents = Array.from({ length: agentCount }, () => new StateAgent(0).send(latch.action));
    const internalAgent = new StateAgent<unknown>(undefined);
    const ran = createLatch();
    await withBufferedSends(async () => {
      internalAgent.sendVia(internalExecutor, () => new StateAgent(0).settled().finally(ran.open));
      await ran.action(0);
    });
    await internalAgent.settled();
    latch.open();
    await agentsSettled(userAgents);
    expect(internalAgent.value).to.equal(true);
  });
});
