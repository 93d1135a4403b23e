import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { createBroker } from "../../lib/brokers/index.ts";
import {
  closeAfterEach,
  collectMessages,
  createQueue,
  createSequence,
  createTopic,
  expectRejection,
} from "../support/brokers/clients.ts";
import { startProxy } from "../support/brokers/proxy.ts";
import { BrokerServer, rabbitMq } from "../support/brokers.ts";
import { describeWithProgram, findFreePort } from "../support/servers.ts";
import { createTempDirectory } from "../support/temp.ts";

const CONFIGURE_PERMISSIONS = Object.entries({ guest: ".*", limited: "^$" });
const DEFINITIONS = {
  vhosts: [{ name: "/" }],
  users: CONFIGURE_PERMISSIONS.map(([name]) => ({ name, password: name, tags: "" })),
  permissions: CONFIGURE_PERMISSIONS.map(([user, configure]) => ({
    user,
    vhost: "/",
    configure,
    read: ".*",
    write: ".*",
  })),
};

/** Clears the passive bit of each queue.declare, so that it needs `configure`, as on RabbitMQ 4.2.6 and 4.3.0. */
function clearPassiveBits(chunk: Buffer) {
  const methodAndTicket = Buffer.of(0, 50, 0, 10, 0, 0);
  for (let index = chunk.indexOf(methodAndTicket); index >= 0; index = chunk.indexOf(methodAndTicket, index + 1)) {
    const nameOffset = index + methodAndTicket.length;
    chunk[nameOffset + 1 + chunk[nameOffset]] &= ~1;
  }
}

describeWithProgram(rabbitMq, "RabbitMQ with strict limits", () => {
  const registerResource = closeAfterEach();
  const connect = (url = server.url) => registerResource(createBroker(url));
  let server: BrokerServer;
  let stompPort: number;
  before(async function () {
    this.timeout(120_000);
    const definitionsFile = join(createTempDirectory(), "definitions.json");
    writeFileSync(definitionsFile, JSON.stringify(DEFINITIONS));
    stompPort = await findFreePort();
    server = await new BrokerServer("rabbitmq", "amqp", [await findFreePort()], {
      PLUGINS: "rabbitmq_stomp",
      EXTRA_CONFIG: [
        "channel_max = 6",
        "consumer_timeout = 1000",
        `load_definitions = ${definitionsFile}`,
        `stomp.listeners.tcp.1 = 127.0.0.1:${stompPort}`,
      ].join("\n"),
    }).start();
  });
  after(() => server.kill());

  it("sends to more destinations than channel_max, in order", async () => {
    const broker = await connect();
    const destinations = createSequence(10).map(createQueue);
    const sendToAll = (body: string) => destinations.map((destination) => broker.send({ destination, body }));
    await Promise.all(["0", "1"].flatMap(sendToAll));
    for (const destination of destinations) await broker.send({ destination, body: "2" });
    for (const destination of destinations) {
      const reader = await collectMessages(broker, destination);
      expect(await reader.waitForMessages(3)).to.deep.equal(createSequence(3));
      await reader.subscription.close();
    }
  });

  it("rejects a subscription beyond channel_max, and stays connected", async () => {
    const broker = await connect();
    const { state } = broker;
    for (const _ of createSequence(5)) await collectMessages(broker, createTopic());
    const error = await expectRejection(collectMessages(broker, createTopic()), "BROKER_REFUSED");
    expect(error.message).to.include("channel_max");
    expect(broker.state).to.equal(state);
  });

  it("redelivers only to the subscription that exceeded consumer_timeout", async () => {
    const broker = await connect();
    const { state } = broker;
    const [slowQueue, topic] = [createQueue(), createTopic()];
    const slow = await collectMessages(broker, slowQueue, { manualAck: true });
    const other = await collectMessages(broker, topic);
    await broker.send({ destination: slowQueue, body: "slow" });
    expect(await slow.waitForMessages(2)).to.deep.equal(["slow", "slow"]);
    for (const delivery of slow.deliveries) delivery.ack();
    await slow.subscription.caughtUp();
    await broker.send({ destination: topic, body: "unaffected" });
    expect(await other.waitForMessages(1)).to.deep.equal(["unaffected"]);
    expect(broker.state).to.equal(state);
  });

  it("uses an existing queue without the permission for a passive declaration, and rejects a missing one", async () => {
    const destination = createQueue();
    await (await connect()).send({ destination, body: "0" });
    const proxy = await registerResource(startProxy(server.url, undefined, clearPassiveBits));
    const broker = await connect(proxy.url.replace("//", "//limited:limited@"));
    await broker.send({ destination, body: "1" });
    const reader = await collectMessages(broker, destination, { prefetch: 1 });
    await reader.subscription.caughtUp();
    expect(reader.getBodies()).to.deep.equal(["0", "1"]);
    const missing = createQueue();
    for (const request of [
      () => broker.send({ destination: missing, body: "" }),
      () => collectMessages(broker, missing),
    ])
      expect((await expectRejection(request(), "BROKER_REFUSED")).message)
        .to.include(missing.name)
        .and.include("configure");
  });

  it("rejects its STOMP port at startup", async () => {
    const error = await expectRejection(connect(`stomp://127.0.0.1:${stompPort}`), "BROKER_UNSUPPORTED");
    expect(error.message).to.include("amqp://");
  });
});
