import { expect } from "chai";
import { type Agent, AgentHost, type AgentInput, DEAD_LETTERS, type Message } from "../../lib/dispatch/index.ts";
import { TO_ANY, TO_MANAGERS, TO_MANY } from "../../lib/dispatch/protocol.ts";
import { sleep } from "../../lib/time/clock/clock.ts";
import {
  APPLICATION,
  createAsapLaunch,
  createScheduledLaunch,
  type DispatchTestContext,
  useTestContext,
} from "./test-context.ts";

function createLaunchMessage(
  executionId: string,
  overrides: Partial<Message> = {},
  agents: unknown = [{ agentId: "RunOnce" }],
): Message {
  return {
    destination: TO_ANY,
    to: { application: APPLICATION, hosts: ["cm1"] },
    type: "run-shcheduled-agent",
    properties: { version: "1.0" },
    body: JSON.stringify({ runMode: "schedule", agentGroupName: executionId, executionId, agents, later: true }),
    ...overrides,
  };
}

describe("AgentHost", () => {
  let context: DispatchTestContext;
  useTestContext((created) => {
    context = created;
  });
  async function sendMessages(...messages: Message[]) {
    const client = await context.connectClient();
    for (const message of messages) await client.send(message);
    await context.advance(0);
  }

  it("sends host-on, heartbeats and host-off", async () => {
    const reports = await context.collectMessages(TO_MANAGERS);
    const { close } = await context.startHost("cm1");
    await context.advance(3000);
    await close();
    expect(reports.map(({ type, body }) => `${body.sequence} ${type}`)).to.eql([
      "1 host-on",
      "2 host-heartbeat",
      "3 host-off",
    ]);
    expect(reports[0]?.properties).to.eql({ version: "1.0", application: APPLICATION });
    expect(reports[0]?.body).to.deep.include({ host: "cm1", lease: 15_000, load: 0, running: [] });
  });

  it("deduplicates a launch across both destinations, without a manager", async () => {
    await context.startHost("cm1");
    await sendMessages(
      createLaunchMessage("a"),
      createLaunchMessage("a"),
      createLaunchMessage("a", { destination: TO_MANY }),
      createLaunchMessage("b"),
    );
    expect(context.events).to.eql(["ran a cm1", "ran b cm1"]);
  });

  it("runs a launch when its claim times out, and does not wait for later claims", async () => {
    const { connection } = await context.startHost("cm1");
    context.bus.cut(connection);
    await context.bus.mend(connection);
    await sendMessages(createLaunchMessage("a"), createLaunchMessage("b"));
    expect(context.events).to.eql([]);
    await context.advance(10_000);
    expect(context.events).to.eql(["ran a cm1", "ran b cm1"]);
  });

  for (const [description, count, delayMs, claimCount] of [
    ["every launch of the first two minutes", 300, 0, 301],
    ["the first 200 launches, however late", 150, 600_000, 151],
    ["no others", 300, 121_000, 300],
  ] as const) {
    it(`claimCount after an outage ${description}`, async () => {
      const reports = await context.collectMessages(TO_MANAGERS);
      const { connection } = await context.startHost("cm1");
      context.bus.cut(connection);
      await context.bus.mend(connection);
      await sendMessages(...Array.from({ length: count }, (_, index) => createLaunchMessage(`early ${index}`)));
      await context.advance(10_000 + delayMs);
      await sendMessages(createLaunchMessage("last"));
      expect(context.events).to.have.length(count + 1);
      expect(reports.filter(({ body }) => body.claim)).to.have.length(claimCount);
    });
  }

  it("passes an agent its settings, in the forms that Java senders write", async () => {
    const runs: unknown[] = [];
    await context.startHost("cm1", { agents: { RecordRun: ({ signal: _, ...run }) => runs.push(run) } });
    const empty = { agentName: null, parameters: null, jmsQueueConfig: { queueName: null }, extra: 1 };
    await sendMessages(
      createLaunchMessage("a", {}, [{ agentId: "RecordRun", agentType: "JMS", configId: "c-8", ...empty }]),
    );
    const metadata = {
      runMode: "schedule",
      agentGroupName: "a",
      executionId: "a",
      application: APPLICATION,
      host: "cm1",
    };
    expect(runs).to.eql([
      {
        agentId: "RecordRun",
        agentType: "JMS",
        configId: "c-8",
        parameters: {},
        data: {},
        message: undefined,
        ...metadata,
      },
    ]);
  });

  const invalidMessages: [string, Partial<Message>, string][] = [
    ["a body that is not JSON", { body: '{"password": hunter2' }, "not valid JSON"],
    ["a body that is not an object", { body: "null" }, "not a JSON object"],
    ["an unknown version", { properties: { version: "2.0" } }, 'version must be "1.0"; received "2.0"'],
    ["no version", { properties: {} }, 'version must be "1.0"; received undefined'],
    ["an unknown type", { type: "run-scheduled-agent" }, "JMSType"],
    ["no executionId", { body: "{}" }, "executionId"],
    ["no agents", createLaunchMessage("bad", {}, []), "agents must be an array"],
    ["an agent that is not an object", createLaunchMessage("bad", {}, [null]), "an agent"],
  ];
  for (const [description, overrides, reason] of invalidMessages) {
    it(`reports and dead-letters a message with ${description}, and continues`, async () => {
      const deadLetters = await context.collectMessages(DEAD_LETTERS);
      await context.startManager({});
      await context.startHost("cm1");
      await sendMessages(createLaunchMessage("bad", overrides), createLaunchMessage("good"));
      expect(context.events).to.eql(["ran good cm1"]);
      expect(deadLetters[0]?.properties.citrineReason).to.contain(reason);
      expect(context.findLogs(/^A host rejected a message/)[0]?.reason).to.contain(reason);
    });
  }

  it("rejects invalid options", async () => {
    const valid = { broker: await context.connectClient(), application: "a", name: "cm1", agents: { A() {} } };
    for (const [overrides, path, excerpt] of [
      [{ name: "cm|1" }, ["name"], '"cm|1"'],
      [{ agents: {} }, ["agents"], "agentId"],
      [{ agents: { A: 1 } }, ["agents", "A"], '"A"'],
      [{ broker: "stomp://127.0.0.1" }, ["broker"], "createBroker"],
      [{ concurrency: 0 }, ["concurrency"], "concurrency"],
      [{ lease: 15 }, ["lease"], "15"],
      [{ slots: 2 }, ["slots"], '"slots"'],
    ]) {
      expect(() => new AgentHost({ ...valid, ...overrides }))
        .to.throw(excerpt)
        .that.deep.includes({ code: "INVALID_INPUT", path });
    }
  });

  it("closes at the end of an `await using` block", async () => {
    const reports = await context.collectMessages(TO_MANAGERS);
    {
      await using host = (await context.startHost("cm1")).host;
      expect(host.running).to.eql([]);
    }
    await context.advance(0);
    expect(reports.map(({ type }) => type)).to.eql(["host-on", "host-off"]);
  });

  describe("with an agent of type JMS", () => {
    const handled: string[] = [];
    beforeEach(() => handled.splice(0));
    const Read: Agent = async ({ message, host, signal }) => {
      handled.push(`${message?.body} ${host}`);
      if (message?.body === "poison") throw new Error("cannot read it");
      if (message?.body === "slow") await sleep(context.clock, 60_000, signal);
    };
    const withQueue = (queue: Partial<AgentInput["jmsQueueConfig"]> = {}, overrides = {}) => ({
      agents: [{ agentId: "Read", jmsQueueConfig: { queueName: "work", ...queue }, ...overrides }],
    });
    const sendWork = (kind: "queue" | "topic", ...bodies: string[]) =>
      sendMessages(...bodies.map((body) => ({ destination: { kind, name: "work" }, body })));

    it("empties the queue on each scheduled run, and then unsubscribes", async () => {
      await context.startHost("cm1", { agents: { Read } });
      const { scheduler } = await context.startManager({ Nightly: createScheduledLaunch("any", withQueue()) });
      await sendWork("queue", "a", "b");
      await context.advance(15_000);
      await sendWork("queue", "c");
      expect(handled).to.eql(["a cm1", "b cm1"]);
      expect((await scheduler.history({ job: "Nightly" }))[0]).to.include({ outcome: "succeeded", duration: 2000 });
    });

    it("dead-letters a message that fails or times out three times, and continues", async () => {
      const deadLetters = await context.collectMessages(DEAD_LETTERS);
      await context.startHost("cm1", { agents: { Read } });
      const { scheduler } = await context.startManager({
        Always: createAsapLaunch("any", withQueue({}, { maxExecutionTime: 1 })),
      });
      await sendWork("queue", "poison", "slow", "a");
      await context.advance(10_000);
      expect(handled).to.eql([...Array(3).fill("poison cm1"), ...Array(3).fill("slow cm1"), "a cm1"]);
      expect(deadLetters.map(({ body }) => body)).to.eql(["poison", "slow"]);
      const outcomes = (await scheduler.history({ job: "Always" })).map(({ outcome }) => outcome);
      expect(outcomes).to.eql(["timed-out", "failed"]);
    });

    it("moves a durable subscription with the launch, including the unacknowledged message", async () => {
      const cm1 = await context.startHost("cm1", { agents: { Read } });
      await context.startManager({
        Always: createAsapLaunch("any", withQueue({ queueType: "topic", isDurable: "true" })),
      });
      await sendWork("topic", "slow");
      await cm1.close();
      await sendWork("topic", "a");
      await context.startHost("cm2", { agents: { Read } });
      await context.advance(60_000);
      expect(handled).to.eql(["slow cm1", "slow cm2", "a cm2"]);
    });

    it("creates a durable subscription for each host in mode MANY", async () => {
      await context.startHosts({ agents: { Read } });
      await context.startManager({
        Always: createAsapLaunch("many", withQueue({ queueType: "topic", isDurable: true })),
      });
      await sendWork("topic", "a");
      expect(handled).to.have.members(["a cm1", "a cm2", "a cm3"]);
    });

    it("rejects a selector that the broker would ignore", async () => {
      const { manager } = await context.startManager({});
      const error = await manager
        .setLaunch("Always", createAsapLaunch("any", withQueue({ messageSelector: "a = 1" })))
        .catch((e) => e);
      expect(error).to.include({ code: "BROKER_UNSUPPORTED" });
    });
  });
});
