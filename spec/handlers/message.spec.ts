import { expect } from "chai";
import { type Broker, InProcessBus } from "../../lib/brokers/index.ts";
import { checkMessageJob, messageHandler } from "../../lib/handlers/message.ts";
import { collectMessages } from "../support/brokers/clients.ts";
import {
  closeTestContexts,
  createRamStoreFactory,
  createTestContext,
  MINUTE,
  SECOND,
  START_TIME,
} from "../support/test-context.ts";

const mailQueue = { kind: "queue", name: "mail" } as const;

describe("The message job", () => {
  let context: Awaited<ReturnType<typeof createTestContext>>;
  let bus: InProcessBus;
  let broker: Broker;
  const send = async (options: object, name = "send") => {
    await context.scheduler.addJob({ name, handler: "message", options });
    await context.scheduler.schedule({ name, job: name, at: START_TIME });
  };
  beforeEach(async () => {
    const message = (fire) => messageHandler(broker, context.clock)(fire);
    context = await createTestContext(createRamStoreFactory, { handlers: { message }, concurrency: 2 });
    bus = new InProcessBus(context.clock);
    broker = await bus.connect();
  });
  afterEach(async () => {
    await broker.close();
    await closeTestContexts();
  });

  it("sends text with its type and properties", async () => {
    const reader = await collectMessages(broker, mailQueue);
    await send({ queue: "mail", text: "Привет 🚀", type: "greeting", properties: { count: 3, urgent: true } });
    await context.advance();
    expect(reader.deliveries[0]).to.include({ body: "Привет 🚀", type: "greeting" });
    expect(reader.deliveries[0]?.properties).to.include({ count: "3", urgent: "true" });
    expect(await context.getOutcomes()).to.deep.equal(["succeeded"]);
  });

  for (const json of [{ name: "🚀", list: [1] }, null, false, "text"]) {
    it(`sends ${JSON.stringify(json)} to a topic as JSON`, async () => {
      const reader = await collectMessages(broker, { kind: "topic", name: "news" });
      await send({ topic: "news", json });
      await context.advance();
      expect(reader.getBodies().map((body) => JSON.parse(body))).to.deep.equal([json]);
    });
  }

  it("waits in the store through an outage and a restart, and keeps its id", async () => {
    const reader = await collectMessages(broker, mailQueue);
    bus.stop();
    await send({ queue: "mail", text: "x" });
    await context.advance(MINUTE);
    const [pendingFire] = (await context.scheduler.listFires({})).items;
    expect(pendingFire.waitingFor).to.include(broker.name).and.include(broker.state.reason);
    expect(await context.getOutcomes()).to.deep.equal([]);
    await context.restart(MINUTE);
    await bus.start();
    await context.advance(10 * SECOND);
    expect(reader.deliveries.map(({ properties }) => properties.citrineFireId)).to.deep.equal([
      encodeURI(pendingFire.id),
    ]);
    expect(await context.getOutcomes()).to.deep.equal(["succeeded"]);
  });

  it("occupies no slot while it waits", async () => {
    bus.stop();
    for (const name of ["a", "b", "c"]) await send({ queue: "mail", text: name }, name);
    await context.scheduler.schedule({ name: "other", handler: "log", at: START_TIME + 5 * SECOND });
    await context.advance(10 * SECOND);
    expect(context.getRunTimes("other")).to.deep.equal([5]);
  });

  it("is recorded as expired, with the cause, if the broker stays down", async () => {
    bus.stop();
    await send({ queue: "mail", text: "x", expiresAfter: "1m" });
    await context.advance(MINUTE - 1);
    expect(await context.getOutcomes()).to.deep.equal([]);
    await context.advance(1);
    expect(await context.getOutcomes()).to.deep.equal(["expired 1"]);
    expect(JSON.stringify(await context.scheduler.history({}))).to.include(broker.state.reason);
    await bus.start();
    expect(await broker.backlog("mail")).to.equal(0);
  });

  it("expires in the broker too", async () => {
    await send({ queue: "mail", text: "x", expiresAfter: "1m" });
    await context.advance(MINUTE - 1);
    expect(await broker.backlog("mail")).to.equal(1);
    await context.advance(1);
    expect(await broker.backlog("mail")).to.equal(0);
  });

  it("fails an attempt whose options are invalid", async () => {
    await send({ queue: "mail" });
    await context.advance();
    expect(await context.getOutcomes()).to.deep.equal(["failed"]);
  });

  for (const [options, expected] of [
    [{ text: "x" }, /queue.*topic/],
    [{ queue: "a", topic: "b", text: "x" }, /queue.*topic/],
    [{ queue: "a", text: "x", json: 1 }, /text.*json/],
    [{ queue: "a,b", text: "x" }, '"a,b"'],
    [{ queue: "a", text: "x", expiresAfter: "soon" }, "soon"],
    [{ queue: "a", text: "x", expiresAfter: 0 }, "expiresAfter"],
    [{ queue: "a", text: "x", ttl: 1 }, "ttl"],
  ] as const) {
    it(`rejects ${JSON.stringify(options)} in checkMessageJob`, () => {
      expect(() => checkMessageJob(broker, options))
        .to.throw(expected)
        .that.includes({ code: "INVALID_OPTIONS" });
    });
  }
});
