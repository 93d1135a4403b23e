import { type Channel, connect, type GetMessage } from "amqplib";
import { expect } from "chai";
import { type Broker, createBroker } from "../../lib/brokers/index.ts";
import {
  closeAfterEach,
  collectMessages,
  createQueue,
  createRecordingLogger,
  createSequence,
  createTopic,
  expectRejection,
} from "../support/brokers/clients.ts";
import { getSharedRabbitMq, rabbitMq } from "../support/brokers.ts";
import { describeWithProgram } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";

const createAddress = (...hosts: string[]) => ({ application: "shop", hosts });
const recipient = { application: "shop", host: "a" };

describeWithProgram(rabbitMq, "RabbitMQ", () => {
  const registerResource = closeAfterEach();
  let url: string;
  let broker: Broker;
  let adminChannel: Channel;
  beforeEach(async function () {
    this.timeout(120_000);
    ({ url } = await getSharedRabbitMq());
    broker = await registerResource(createBroker(url));
    adminChannel = await (await registerResource(connect(url, { noDelay: true }))).createChannel();
  });

  it("rejects selectors, reserved properties and an unknown virtual host", async () => {
    await expectRejection(collectMessages(broker, createQueue(), { selector: "a = 1" }), "BROKER_UNSUPPORTED");
    expect(() => broker.checkSubscription({ destination: createQueue(), prefetch: 1, selector: "a" }))
      .to.throw(/selector/)
      .that.includes({ code: "BROKER_UNSUPPORTED" });
    for (const properties of [{ CC: "x" }, { a: "x".repeat(60_000) }]) {
      await expectRejection(broker.send({ destination: createQueue(), properties, body: "" }), "BROKER_UNSUPPORTED");
    }
    expect((await expectRejection(createBroker(`${url}/absent`), "BROKER_REFUSED")).message).to.include("virtual host");
  });

  it("uses an existing queue with custom arguments, and reports BROKER_DOWN when it is full", async () => {
    const destination = createQueue();
    await adminChannel.assertQueue(destination.name, {
      maxLength: 1,
      arguments: { "x-overflow": "reject-publish", "x-queue-type": "classic" },
    });
    await broker.send({ destination, type: "t", properties: { a: "1" }, body: "fits" });
    await expectRejection(broker.send({ destination, body: "too many" }), "BROKER_DOWN");
    const message = await adminChannel.get(destination.name, { noAck: true });
    expect((message as GetMessage).properties).to.deep.include({ type: "t", headers: { a: "1" }, deliveryMode: 2 });
    await broker.send({ destination, body: "fits again" });
  });

  it("does not confirm a message to a queue that was deleted, and redeclares the queue", async () => {
    const destination = createQueue();
    await broker.send({ destination, body: "first" });
    await adminChannel.deleteQueue(destination.name);
    await expectRejection(broker.send({ destination, body: "unroutable" }), "BROKER_DOWN");
    await broker.send({ destination, body: "again" });
    expect(await broker.backlog(destination.name)).to.equal(1);
  });

  it("resubscribes when its queue is deleted, and stays connected", async () => {
    const destination = createQueue();
    const { lines, logger } = createRecordingLogger();
    const client = await registerResource(createBroker(url, { logger }));
    const reader = await collectMessages(client, destination);
    const { state } = client;
    await adminChannel.deleteQueue(destination.name);
    await waitUntil("the warning", () =>
      lines.some((line) => line.startsWith("warn") && line.includes(destination.name)),
    );
    await reader.subscription.caughtUp();
    expect(client.state).to.equal(state);
    adminChannel.sendToQueue(destination.name, Buffer.from("foreign"), { headers: { count: 3 } });
    await reader.waitForMessages(1);
    expect(reader.deliveries[0]).to.deep.include({ body: "foreign", properties: { count: "3" } });
  });

  it("rejects an address on an exchange that would ignore it, and affects no other send", async () => {
    const destination = createTopic();
    await adminChannel.assertExchange(destination.name, "fanout");
    await Promise.all([
      expectRejection(broker.send({ destination, to: createAddress("a"), body: "x" }), "BROKER_REFUSED"),
      broker.send({ destination: createQueue(), body: "x" }),
    ]);
    await expectRejection(collectMessages(broker, destination, { recipient }), "BROKER_REFUSED");
    await broker.send({ destination, body: "plain" });
  });

  it("keeps one prefetch limit across a host's pools", async () => {
    const destination = createQueue();
    for (const other of ["b", "c", "d"]) await broker.send({ destination, to: createAddress("a", other), body: other });
    const reader = await collectMessages(broker, destination, { recipient, prefetch: 1, manualAck: true });
    for (const count of [1, 2, 3]) {
      await reader.waitForMessages(count);
      await waitUntil("the surplus to be requeued", async () => (await broker.backlog(destination.name)) === 3 - count);
      expect(reader.deliveries).to.have.length(count);
      reader.deliveries.at(-1)?.ack();
    }
    await broker.send({ destination, to: createAddress("a", "b"), body: "consuming again" });
    expect(await reader.waitForMessages(4)).to.have.members(["b", "c", "d", "consuming again"]);
  });

  it("leaves what a busy host cannot start to the other hosts of its pools", async () => {
    const destination = createQueue();
    for (const hosts of [["a"], ["a", "b"], ["a", "c"]])
      await Promise.all(
        createSequence(5).map((body) => broker.send({ destination, to: createAddress(...hosts), body })),
      );
    const busy = await collectMessages(broker, destination, { recipient, prefetch: 2, manualAck: true });
    await busy.waitForMessages(2);
    const others = await Promise.all(
      ["b", "c"].map((host) => collectMessages(broker, destination, { recipient: { ...recipient, host } })),
    );
    for (const other of others) expect(await other.waitForMessages(5)).to.have.members(createSequence(5));
    expect(busy.deliveries).to.have.length(2);
  });

  it("keeps a message through 25 deliveries without an acknowledgement", async () => {
    const destination = createQueue();
    const to = createAddress("a");
    await Promise.all([
      broker.send({ destination, body: "plain" }),
      broker.send({ destination, to, body: "addressed" }),
    ]);
    const receiveRepeatedly = async (options: object, expectedBody: string) => {
      for (const _ of createSequence(25)) {
        const reader = await collectMessages(broker, destination, { ...options, manualAck: true });
        expect(await reader.waitForMessages(1)).to.deep.equal([expectedBody]);
        await reader.subscription.close();
      }
    };
    await Promise.all([receiveRepeatedly({}, "plain"), receiveRepeatedly({ recipient }, "addressed")]);
  });
});
