import { expect } from "chai";
import { type Broker, createBroker, DEAD_LETTERS, InProcessBus } from "../../lib/brokers/index.ts";
import {
  closeAfterEach,
  collectMessages,
  createQueue,
  createSequence,
  createTopic,
  expectRejection,
} from "../support/brokers/clients.ts";
import { activeMq, createUniqueName, getSharedActiveMq, getSharedRabbitMq, rabbitMq } from "../support/brokers.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";

const createAddress = (...hosts: string[]) => ({ application: "shop/admin", hosts });
const toRecipientOptions = (host: string) => ({ recipient: { application: "shop/admin", host } });

function defineBrokerContract(openBroker: () => Promise<Broker>) {
  const registerResource = closeAfterEach();
  const connect = () => registerResource(openBroker());
  let broker: Broker;
  beforeEach(async function () {
    this.timeout(120_000);
    broker = await connect();
  });

  it("preserves the type, properties and body", async () => {
    const destination = { kind: "queue", name: createUniqueName("очередь: a/b") } as const;
    const properties = { path: "C:\\new\\c", lines: "a\nb\r\nc\r", padded: "  x ", empty: "", "имя-1": "007" };
    const bodies = ["", "Статус РКК 🚀", "zero\0byte\n\n", '{"a":"\\ud83d"}', "я".repeat(1_000_000)];
    await Promise.all(bodies.map((body) => broker.send({ destination, type: "run:агент", properties, body })));
    const reader = await collectMessages(broker, destination);
    expect(await reader.waitForMessages(bodies.length)).to.deep.equal(bodies);
    for (const delivery of reader.deliveries) {
      expect(delivery).to.deep.include({ type: "run:агент", properties, redelivered: false });
    }
  });

  for (const createDestination of [createQueue, createTopic]) {
    it(`keeps the order of concurrent sends to a ${createDestination().kind}`, async () => {
      const destination = createDestination();
      const reader = await collectMessages(await connect(), destination, { prefetch: 50 });
      await Promise.all(createSequence(1200).map((body) => broker.send({ destination, body })));
      expect(await reader.waitForMessages(1200)).to.deep.equal(createSequence(1200));
    });

    it(`limits unacknowledged deliveries to the prefetch on a ${createDestination().kind}`, async () => {
      const destination = createDestination();
      const reader = await collectMessages(broker, destination, { prefetch: 2, manualAck: true });
      for (const body of createSequence(5)) await broker.send({ destination, body });
      expect(await reader.waitForMessages(2)).to.deep.equal(createSequence(2));
      reader.deliveries[1]?.ack();
      expect(await reader.waitForMessages(3)).to.include("2");
    });

    it(`matches hosts and applications exactly on a ${createDestination().kind}`, async () => {
      const destination = createDestination();
      const hosts = ["cm1", "cm1.a.ru", "CM1", "cm_1", "cmx1", "cm%", "o'hara!", "узел", "a\\b", "#", "*"];
      const readers = await Promise.all(
        hosts.map((host) => collectMessages(broker, destination, toRecipientOptions(host))),
      );
      await broker.send({ destination, to: { application: "shop/admin2", hosts }, body: "another application" });
      await Promise.all(
        hosts.map((host) => broker.send({ destination, to: createAddress("nobody", host), body: host })),
      );
      await Promise.all(readers.map((reader) => reader.waitForMessages(1)));
      expect(readers.map((reader) => reader.getBodies())).to.deep.equal(hosts.map((host) => [host]));
      expect(readers[0]?.deliveries[0]?.properties).to.deep.equal({
        application: "shop/admin",
        "target-hosts": "|nobody||cm1|",
        targetHosts: "|nobody||cm1|",
      });
    });
  }

  it("delivers each queue message once, to a subscriber with prefetch capacity", async () => {
    const destination = createQueue();
    const busy = await collectMessages(broker, destination, {
      ...toRecipientOptions("a"),
      prefetch: 1,
      manualAck: true,
    });
    await broker.send({ destination, to: createAddress("a"), body: "long" });
    await busy.waitForMessages(1);
    const free = await collectMessages(await connect(), destination, { ...toRecipientOptions("b"), prefetch: 1 });
    await Promise.all(
      createSequence(20).map((body) => broker.send({ destination, to: createAddress("a", "b"), body })),
    );
    expect(await free.waitForMessages(20)).to.deep.equal(createSequence(20));
    expect(busy.getBodies()).to.deep.equal(["long"]);
  });

  it("retains addressed messages until a host subscribes or resubscribes", async () => {
    const destination = createQueue();
    await broker.send({ destination, to: createAddress("a", "b"), body: "first" });
    const early = await collectMessages(broker, destination, toRecipientOptions("b"));
    await early.waitForMessages(1);
    await early.subscription.close();
    await broker.send({ destination, to: createAddress("a", "b"), body: "second" });
    expect(
      await (await collectMessages(await connect(), destination, toRecipientOptions("b"))).waitForMessages(1),
    ).to.deep.equal(["second"]);
  });

  it("does not let the backlog of a dead pool block another pool", async () => {
    const destination = createQueue();
    const reader = await collectMessages(await connect(), destination, toRecipientOptions("alive"));
    await Promise.all(
      createSequence(3000).map((body) => broker.send({ destination, to: createAddress("dead"), body })),
    );
    await broker.send({ destination, to: createAddress("alive"), body: "through" });
    expect(await reader.waitForMessages(1)).to.deep.equal(["through"]);
    expect(await broker.backlog(destination.name)).to.be.within(3000, 3001);
  });

  it("copies a topic's message to each addressed host, and to subscribers without a recipient", async () => {
    const destination = createTopic();
    await broker.send({ destination, to: createAddress("a"), body: "too early" });
    const readers = await Promise.all(
      [toRecipientOptions("a"), toRecipientOptions("b"), {}].map((options) =>
        collectMessages(broker, destination, options),
      ),
    );
    await broker.send({ destination, to: createAddress("a", "b"), body: "all" });
    for (const reader of readers) expect(await reader.waitForMessages(1)).to.deep.equal(["all"]);
  });

  it("retains a topic's messages for an offline durable subscriber, and allows only one per name", async () => {
    const destination = createTopic();
    const durableName = createUniqueName("отчёт");
    const firstReader = await collectMessages(broker, destination, { durableName });
    await expectRejection(collectMessages(await connect(), destination, { durableName }), "BROKER_REFUSED");
    await broker.send({ destination, body: "online" });
    await firstReader.waitForMessages(1);
    await firstReader.subscription.close();
    await broker.send({ destination, body: "offline" });
    const secondReader = await waitUntil("the name to be free", () =>
      collectMessages(broker, destination, { durableName }).catch(() => undefined),
    );
    expect(await secondReader?.waitForMessages(1)).to.deep.equal(["offline"]);
  });

  it("redelivers only the unacknowledged messages", async () => {
    const destination = createQueue();
    const other = await connect();
    const firstReader = await collectMessages(other, destination, { manualAck: true });
    await Promise.all(createSequence(3).map((body) => broker.send({ destination, body })));
    await firstReader.waitForMessages(3);
    firstReader.deliveries[1]?.ack();
    firstReader.deliveries[1]?.ack();
    await other.close();
    firstReader.deliveries[0]?.ack();
    const secondReader = await collectMessages(broker, destination);
    await secondReader.subscription.caughtUp();
    expect(secondReader.getBodies()).to.deep.equal(["0", "2"]);
    expect(secondReader.deliveries.map(({ redelivered }) => redelivered)).to.deep.equal([true, true]);
  });

  it("retries a handler that threw", async () => {
    const destination = createQueue();
    const calls: boolean[] = [];
    await broker.send({ destination, body: "x" });
    const subscription = await broker.subscribe({ destination, prefetch: 1 }, (delivery) => {
      if (calls.push(delivery.redelivered) === 1) throw new Error("not yet");
      delivery.ack();
    });
    await subscription.caughtUp();
    expect(calls).to.deep.equal([false, true]);
  });

  it("lets a paused subscription settle its deliveries, and requeues the rest", async () => {
    const destination = createQueue();
    await Promise.all(createSequence(2).map((body) => broker.send({ destination, body })));
    const firstReader = await collectMessages(broker, destination, { prefetch: 1, manualAck: true });
    await firstReader.waitForMessages(1);
    firstReader.subscription.pause();
    firstReader.deliveries[0]?.ack();
    await firstReader.subscription.close();
    expect(await (await collectMessages(broker, destination)).waitForMessages(1)).to.deep.equal(["1"]);
    expect(firstReader.getBodies()).to.deep.equal(["0"]);
  });

  it("does not deliver an expired message", async () => {
    const destination = createQueue();
    await broker.send({ destination, body: "stale", expiresAt: Date.now() });
    await broker.send({ destination, body: "fresh", expiresAt: Date.now() + 600_000 });
    await waitUntil("the first to expire", async () => (await broker.backlog(destination.name)) === 1);
    expect(await (await collectMessages(broker, destination)).waitForMessages(1)).to.deep.equal(["fresh"]);
  });

  it("moves a message to the dead-letter queue with the reason, and continues", async () => {
    const destination = createQueue();
    const deadLetterReader = await collectMessages(broker, DEAD_LETTERS);
    const reader = await collectMessages(broker, destination, { prefetch: 1, manualAck: true });
    await broker.send({ destination, type: "odd", properties: { a: "1" }, body: "{ 🚀" });
    await broker.send({ destination, body: "next" });
    await reader.waitForMessages(1);
    await reader.deliveries[0]?.setAside("not JSON:\n🚀");
    expect(await reader.waitForMessages(2)).to.deep.equal(["{ 🚀", "next"]);
    const deadLetter = await waitUntil("the dead letter", () =>
      deadLetterReader.deliveries.find(({ properties }) => properties.citrineSource === destination.name),
    );
    const properties = { a: "1", citrineReason: "not JSON:  ", citrineSource: destination.name };
    expect(deadLetter).to.deep.include({ type: "odd", body: "{ 🚀", properties });
  });

  for (const prefetch of [1, 30, 2000]) {
    it(`resolves caughtUp after the backlog is settled, with a prefetch of ${prefetch}`, async () => {
      const destination = createQueue();
      const count = prefetch === 1 ? 20 : 700;
      await Promise.all(createSequence(count).map((body) => broker.send({ destination, body })));
      let settledCount = 0;
      const subscription = await broker.subscribe({ destination, prefetch }, (delivery) => {
        setImmediate(() => {
          settledCount++;
          delivery.ack();
        });
      });
      await subscription.caughtUp();
      expect(settledCount).to.equal(count);
    });
  }

  it("catches up with a queue that is never empty", async () => {
    const destination = createQueue();
    const send = (body: string) => broker.send({ destination, body });
    await Promise.all(createSequence(50).map(send));
    const seen = new Set<string>();
    const subscription = await broker.subscribe({ destination, prefetch: 100 }, async (delivery) => {
      seen.add(delivery.body);
      await send("more");
      delivery.ack();
    });
    await subscription.caughtUp();
    expect([...seen]).to.include.members(createSequence(50));
  });

  it("catches up although another subscriber never acknowledges its message", async () => {
    const destination = createQueue();
    const competitor = await collectMessages(await connect(), destination, { prefetch: 1, manualAck: true });
    await Promise.all(createSequence(3).map((body) => broker.send({ destination, body })));
    await competitor.waitForMessages(1);
    const reader = await collectMessages(broker, destination);
    await reader.subscription.caughtUp();
    expect(reader.getBodies()).to.deep.equal(["1", "2"]);
  });

  it("rejects invalid messages and subscription options", async () => {
    const destination = createQueue();
    for (const invalidFields of [
      { destination: { kind: "queue", name: "a,b" } },
      { destination: { kind: "topic", name: ">" } },
      { to: createAddress("a|b") },
      { to: createAddress() },
      { properties: { "a:b": "" } },
      { body: "\ud83d" },
      { body: "x".repeat(16 * 1024 * 1024 + 1) },
      { expiresAt: Number.NaN },
    ] as const) {
      await expectRejection(broker.send({ destination, body: "", ...invalidFields }), "INVALID_MESSAGE");
    }
    await expectRejection(collectMessages(broker, destination, { prefetch: 0 }), "INVALID_MESSAGE");
    await expectRejection(collectMessages(broker, destination, { durableName: "d" }), "INVALID_MESSAGE");
    expect(await broker.backlog(destination.name)).to.equal(0);
  });

  it("closes a subscription and a client at the end of an await using block", async () => {
    const destination = createQueue();
    await broker.send({ destination, body: "unacknowledged" });
    let disposedClient: Broker;
    {
      await using client = await openBroker();
      disposedClient = client;
      {
        const reader = await collectMessages(client, destination, { manualAck: true });
        await using _subscription = reader.subscription;
        await reader.waitForMessages(1);
      }
      expect(await (await collectMessages(client, destination)).waitForMessages(1)).to.deep.equal(["unacknowledged"]);
    }
    await expectRejection(disposedClient.send({ destination, body: "late" }), "BROKER_CLOSED");
  });

  it("completes in-flight sends on close, and rejects later ones", async () => {
    const destination = createQueue();
    const sending = Promise.all(createSequence(10).map((body) => broker.send({ destination, body })));
    await broker.close();
    await sending;
    await expectRejection(broker.send({ destination, body: "late" }), "BROKER_CLOSED");
    expect(await (await connect()).backlog(destination.name)).to.equal(10);
  });
}

describe("The broker contract, in process", () => {
  const bus = new InProcessBus();
  defineBrokerContract(() => bus.connect());
});

describeWithProgram(activeMq, "The broker contract, on ActiveMQ", () => {
  defineBrokerContract(async () => createBroker((await getSharedActiveMq()).url));
});

describeWithProgram(rabbitMq, "The broker contract, on RabbitMQ", () => {
  defineBrokerContract(async () => createBroker((await getSharedRabbitMq()).url));
});
