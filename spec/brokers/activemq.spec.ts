import { expect } from "chai";
import { createBroker, toJsonBody } from "../../lib/brokers/index.ts";
import {
  closeAfterEach,
  collectMessages,
  createQueue,
  createSequence,
  createTopic,
  expectRejection,
} from "../support/brokers/clients.ts";
import { activeMq, type BrokerServer, getSharedActiveMq, receiveInJava, sendFromJava } from "../support/brokers.ts";
import { describeWithProgram } from "../support/servers.ts";

const createAddress = (host: string, pool?: string) => ({ application: "shop", hosts: [host], pool });
const toRecipientOptions = (host: string) => ({ recipient: { application: "shop", host } });

describeWithProgram(activeMq, "ActiveMQ", () => {
  const registerResource = closeAfterEach();
  const connect = (options = "") => registerResource(createBroker(server.url + options));
  let server: BrokerServer;
  beforeEach(async function () {
    this.timeout(120_000);
    server = await getSharedActiveMq();
  });

  it("delivers persistent TextMessages to a Java consumer, even behind the backlog of a dead pool", async () => {
    const broker = await connect();
    const destination = createQueue();
    const { messages } = await receiveInJava(server, destination, 2, "targetHosts LIKE '%|java|%'");
    await Promise.all(
      createSequence(1000).map((body) => broker.send({ destination, to: createAddress("dead"), body })),
    );
    const bodies = ["Статус 🚀 \0", toJsonBody({ name: "Статус 🚀" })];
    const expiresAt = Date.now() + 600_000;
    for (const body of bodies) {
      await broker.send({
        destination,
        to: createAddress("java"),
        type: "run",
        properties: { имя: "a:b" },
        body,
        expiresAt,
      });
    }
    const received = await messages;
    expect(received.map(({ text }) => text)).to.deep.equal(bodies);
    expect(received[0]).to.deep.include({
      class: "TextMessage",
      JMSType: "run",
      deliveryMode: "PERSISTENT",
      properties: { application: "shop", "target-hosts": "|java|", targetHosts: "|java|", имя: "a:b" },
    });
    expect(received[0]?.expiration).to.be.at.least(expiresAt);
  });

  it("receives messages from Java, including emoji", async () => {
    const destination = createQueue();
    const message = { type: "report", body: "Статус 🚀", properties: { path: "C:\\new" } };
    await sendFromJava(server, destination, message);
    const reader = await collectMessages(await connect(), destination);
    await reader.waitForMessages(1);
    expect(reader.deliveries[0]).to.deep.include(message);
  });

  it("receives selected messages from behind an idle backlog", async () => {
    const destination = createQueue();
    const sender = await connect();
    const send = (kind: string) => sender.send({ destination, properties: { kind }, body: kind });
    await Promise.all([...createSequence(2000), "selected"].map(send));
    await sender.close();
    const reader = await collectMessages(await connect(), destination, { selector: "kind = 'selected'" });
    expect(await reader.waitForMessages(1)).to.deep.equal(["selected"]);
  });

  it("uses one queue per pool with queuePerPool", async () => {
    const broker = await connect("?queuePerPool=true");
    const destination = createQueue();
    await broker.send({ destination, to: createAddress("a", "night, *"), body: "night" });
    expect(await broker.backlog(`${destination.name}.night%2C%20%2A`)).to.equal(1);
    const reader = await collectMessages(broker, destination, toRecipientOptions("a"));
    await broker.send({ destination, to: createAddress("b", "other"), body: "other" });
    await broker.send({ destination, to: createAddress("a", "day"), body: "day" });
    await broker.send({ destination, to: createAddress("a"), body: "none" });
    expect(await reader.waitForMessages(3)).to.have.members(["night", "day", "none"]);
  });

  it("fails only the rejected message of a batch, and stays connected", async () => {
    const password = encodeURIComponent("p@ss:w\\n/rd");
    const broker = await registerResource(createBroker(server.url.replace("//", `//limited:${password}@`)));
    const allowed = { kind: "queue", name: `limited.${createQueue().name}` } as const;
    const { state } = broker;
    await Promise.all([
      broker.send({ destination: allowed, body: "before" }),
      expectRejection(broker.send({ destination: createQueue(), body: "forbidden" }), "BROKER_REFUSED"),
      broker.send({ destination: allowed, body: "after" }),
    ]);
    await expectRejection(collectMessages(broker, createQueue()), "BROKER_REFUSED");
    expect(await (await collectMessages(broker, allowed)).waitForMessages(2)).to.deep.equal(["before", "after"]);
    expect(broker.state).to.equal(state);
  });

  it("rejects a malformed selector when subscribing", async () => {
    const broker = await connect();
    await expectRejection(collectMessages(broker, createQueue(), { selector: "kind = = 1" }), "BROKER_REFUSED");
    await expectRejection(
      collectMessages(broker, createTopic(), { selector: "(", durableName: "bad" }),
      "BROKER_REFUSED",
    );
  });

  it("rejects a selector with a hyphenated property name", async () => {
    const broker = await connect();
    const selector = "target-hosts LIKE '%|cm1|%'";
    const error = await expectRejection(collectMessages(broker, createQueue(), { selector }), "BROKER_UNSUPPORTED");
    expect(error.message).to.include("target-hosts");
    await collectMessages(broker, createQueue(), { selector: "kind = 'a-b' AND high - low > 1 AND n-1 > 1e-3" });
  });

  it("rejects properties that ActiveMQ would corrupt or interpret", async () => {
    const broker = await connect();
    const destination = createQueue();
    for (const properties of [{ a: "🚀" }, { a: "я".repeat(5200) }, { expires: "1" }, { JMSType: "x" }]) {
      await expectRejection(broker.send({ destination, properties, body: "" }), "BROKER_UNSUPPORTED");
    }
    await expectRejection(collectMessages(broker, destination, toRecipientOptions("🚀")), "BROKER_UNSUPPORTED");
    await broker.send({ destination, properties: { a: "я".repeat(5118) }, body: "" });
  });
});
