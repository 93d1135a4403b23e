import { once } from "node:events";
import { expect } from "chai";
import { CitrineError } from "../../lib/index.ts";
import { waitUntil } from "../support/wait-until.ts";
import {
  createAsapLaunches,
  type DispatchTestContext,
  interceptSends,
  SERVERS,
  useTestContext,
} from "./test-context.ts";

describe("Host commands", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });

  it("are sent while every slot is taken and a backlog waits", async () => {
    let startCount = 0;
    const handlers = {
      async block({ signal }) {
        startCount++;
        await once(signal, "abort");
      },
    };
    await context.startHost("cm1");
    const { manager, scheduler } = await context.startManager(createAsapLaunches(1), SERVERS, {
      concurrency: 2,
      handlers,
    });
    await scheduler.schedule(Array.from({ length: 50 }, () => ({ handler: "block", at: context.clock.now() })));
    // `advance` would wait for the blocked handlers. The clock does not move.
    await waitUntil("both slots to be taken", () => startCount === 2, 5000);
    await manager.removeLaunch("L1");
    await waitUntil("the stop command", () => context.events.length === 2, 5000);
    expect(context.events).to.eql(["start L1 cm1", "stop L1 cm1"]);
    expect(startCount).to.equal(2);
  });

  it("are not held by pauseAll", async () => {
    await context.startHosts();
    const { manager, scheduler } = await context.startManager(createAsapLaunches(1), ["cm1"]);
    await scheduler.pauseAll();
    await manager.setPool("night", ["cm2"]);
    await context.advance(0);
    expect(context.events).to.eql(["start L1 cm1", "stop L1 cm1", "start L1 cm2"]);
  });

  it("leave no history, trigger or outbox message", async () => {
    await context.startHost("cm1");
    const { manager, scheduler } = await context.startManager(createAsapLaunches(1));
    await manager.removeLaunch("L1");
    await context.advance(0);
    expect(context.events).to.eql(["start L1 cm1", "stop L1 cm1"]);
    expect(await scheduler.history({})).to.eql([]);
    expect(await scheduler.countTriggers()).to.equal(0);
    expect(await scheduler.runQuery((view) => view.getAll("outbox"))).to.eql([]);
  });

  it("stay in the store while the broker is down, and the next manager sends each once", async () => {
    let stopCount = 0;
    context.wrapBroker = interceptSends(async (message, send) => {
      await send(message);
      if (message.type === "stop-asap-agent") stopCount++;
    });
    await context.startHost("cm1");
    const { manager, scheduler, connection, close } = await context.startManager(createAsapLaunches(1));
    await scheduler.standby();
    await manager.removeLaunch("L1");
    await context.advance(0);
    context.bus.cut(connection);
    await scheduler.start();
    await context.advance(2000);
    expect(await scheduler.runQuery((view) => view.getAll("outbox"))).to.have.length(1);
    await close();
    await context.startManager();
    await context.advance(30_000);
    expect(context.events).to.eql(["start L1 cm1", "stop L1 cm1"]);
    expect(stopCount).to.equal(1);
  });

  it("are logged if the broker rejects them, and reissued after a heartbeat", async () => {
    let sendCount = 0;
    context.wrapBroker = interceptSends(async (message, send) => {
      if (message.type === "start-asap-agent" && sendCount++ === 0) throw new CitrineError("BROKER_REFUSED", "denied");
      await send(message);
    });
    await context.startHost("cm1");
    await context.startManager(createAsapLaunches(1));
    expect(context.findLogs(/host command/)[0]).to.deep.include({ level: "error", hosts: ["cm1"], reason: "denied" });
    await context.advance(10_000);
    expect(context.events).to.eql(["start L1 cm1"]);
  });
});
