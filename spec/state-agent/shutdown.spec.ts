import { expect } from "chai";
import { StateAgent, shutdownAgents } from "../../lib/state-agent/index.ts";
import { captureRejection } from "../support/test-context.ts";
import { runInSubprocess } from "./helpers.ts";

// A shutdown is irreversible, so each case runs in a subprocess.
describe("shutdownAgents", () => {
  it("runs the queued actions and what they, their handlers and open transactions send, unlike Clojure's", async () => {
    const result = await runInSubprocess(`
      const { withBufferedSends } = await import("./lib/state-agent/send-buffer.ts");
      const { setImmediate } = await import("node:timers/promises");
      const log = new StateAgent([]);
      const logLine = (line) => log.send((lines) => [...lines, line]);
      const agent = new StateAgent(0, { errorHandler: () => logLine("handler") });
      agent.sendOff((value) => setImmediate(value + 1));
      agent.send(() => { logLine("dropped"); throw new Error("test error"); });
      agent.send((value) => logLine("action") && value + 1);
      withBufferedSends(async () => { logLine("transaction"); while (log.value.length < 2) await setImmediate(); });
      print([await shutdownAgents(), agent.value, log.value]);`);
    expect(result).to.deep.equal([{ unfinished: 0 }, 2, ["handler", "action", "transaction"]]);
  });

  it("makes later sends throw, unlike Clojure's, but allows settled() and internal state agents", async () => {
    const result = await runInSubprocess(`
      const { internalExecutor } = await import("./lib/state-agent/executors.ts");
      const agent = new StateAgent(0);
      const codes = [];
      const trySend = () => { try { agent.send(() => 100); } catch (error) { codes.push(error.code); } };
      const draining = shutdownAgents();
      trySend();
      await draining;
      trySend();
      await agent.sendVia(internalExecutor, (value) => value + 1).settled();
      print({ codes, value: agent.value, error: agent.error });`);
    expect(result).to.deep.equal({ codes: ["STATE_AGENTS_SHUT_DOWN", "STATE_AGENTS_SHUT_DOWN"], value: 1 });
  });

  it("counts the actions left on failed state agents or by the timeout", async () => {
    const result = await runInSubprocess(`
      const failing = () => new StateAgent(0).send(() => Promise.reject(new Error("test error"))).send((n) => n + 1).send((n) => n + 1);
      const [resumed, cleared] = [failing(), failing()];
      let finish;
      const blocked = new Promise((resolve) => { finish = resolve; });
      new StateAgent(0).sendOff(() => blocked);
      await Promise.allSettled([resumed.settled(), cleared.settled()]);
      const counts = [await shutdownAgents(1)];
      finish();
      counts.push(await shutdownAgents());
      resumed.restart(10);
      cleared.restart(10, { clearActions: true });
      counts.push(await shutdownAgents());
      print([counts.map((count) => count.unfinished), resumed.value, cleared.value]);`);
    expect(result).to.deep.equal([[5, 4, 0], 12, 10]);
  });

  it("rejects inside an action, which it would wait for", async () => {
    const agent = new StateAgent("").send(async () => (await captureRejection(shutdownAgents())).code);
    await agent.settled();
    expect(agent.value).to.equal("WAIT_IN_ACTION");
  });

  it("is not needed for the process to finish its actions and exit", async () => {
    const value = await runInSubprocess(`
      const agent = new StateAgent(0);
      for (let sent = 0; sent < 50_000; sent++) agent.send((count) => count + 1);
      agent.settled(3_600_000);
      process.on("exit", () => print(agent.value));`);
    expect(value).to.equal(50_000);
  });
});
