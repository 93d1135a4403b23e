import { once } from "node:events";
import { createServer } from "node:http";
import { inspect } from "node:util";
import { expect } from "chai";
import { type Broker, type BrokerOptions, createBroker } from "../../lib/brokers/index.ts";
import {
  closeAfterEach,
  collectMessages,
  createQueue,
  createRecordingLogger,
  createSequence,
  createTopic,
  expectRejection,
} from "../support/brokers/clients.ts";
import { startProxy } from "../support/brokers/proxy.ts";
import { activeMq, type BrokerServer, getSharedActiveMq, getSharedRabbitMq, rabbitMq } from "../support/brokers.ts";
import { createCertificate, openSsl } from "../support/certificates.ts";
import { describeWithProgram, findFreePort } from "../support/servers.ts";
import { waitUntil } from "../support/wait-until.ts";

const to = { application: "shop", hosts: ["a"] };
const recipient = { application: "shop", host: "a" };
const waitForConnect = (broker: Broker) => waitUntil("the client to reconnect", () => broker.state.connected);
const waitForDisconnect = (broker: Broker) => waitUntil("the client to disconnect", () => !broker.state.connected);

function defineOutageSpecs(getServer: () => Promise<BrokerServer>, login: string) {
  const registerResource = closeAfterEach();
  const connect = (url: string, options?: BrokerOptions) => registerResource(createBroker(url, options));
  let server: BrokerServer;
  beforeEach(async function () {
    this.timeout(120_000);
    server = await getServer();
  });

  it("starts while the broker is unreachable, and subscribes when it connects", async () => {
    const proxy = await registerResource(startProxy(server.url));
    proxy.disconnect();
    const broker = await connect(proxy.url);
    const destination = createTopic();
    const reader = await collectMessages(broker, destination);
    await expectRejection(broker.send({ destination, body: "early" }), "BROKER_DOWN");
    proxy.restore();
    await waitForConnect(broker);
    await broker.send({ destination, body: "late" });
    expect(await reader.waitForMessages(1)).to.deep.equal(["late"]);
  });

  it("restores every kind of subscription after a disconnect, and logs the outage once", async () => {
    const proxy = await registerResource(startProxy(server.url));
    const { lines, logger } = createRecordingLogger();
    const broker = await connect(proxy.url, { logger });
    const direct = await connect(server.url);
    const states: boolean[] = [];
    broker.watch(({ connected }) => states.push(connected));
    const [queue, topic] = [createQueue(), createTopic()];
    const queueReader = await collectMessages(broker, queue, { recipient, manualAck: true });
    const plain = await collectMessages(broker, topic, { recipient });
    const durable = await collectMessages(broker, topic, { recipient, durableName: topic.name });
    await direct.send({ destination: queue, to, body: "unacknowledged" });
    await queueReader.waitForMessages(1);
    proxy.disconnect();
    await waitForDisconnect(broker);
    queueReader.deliveries[0]?.ack();
    // RabbitMQ 4 may store and yet reject a message while it deletes the queue of the non-durable subscription.
    let sendCount = 0;
    await waitUntil("a confirmed send", () => {
      sendCount++;
      return direct.send({ destination: topic, to, body: "during" }).then(
        () => true,
        () => false,
      );
    });
    proxy.restore();
    await waitForConnect(broker);
    await direct.send({ destination: topic, to, body: "after" });
    expect(await queueReader.waitForMessages(2)).to.deep.equal(["unacknowledged", "unacknowledged"]);
    await waitUntil("the durable subscriber's message", () => durable.getBodies().includes("after"));
    expect([...new Set(durable.getBodies())]).to.deep.equal(["during", "after"]);
    expect(durable.deliveries).to.have.length.of.at.most(sendCount + 1);
    await waitUntil("the plain subscriber's message", () => plain.getBodies().includes("after"));
    expect(states).to.deep.equal([false, true]);
    expect(lines.filter((line) => line.startsWith("warn"))).to.have.length(1);
  });

  it("fails over between the servers of a URL, and back", async () => {
    const [first, second] = await Promise.all([0, 1].map(() => registerResource(startProxy(server.url))));
    second.disconnect();
    const broker = await connect(`failover:(${second.url},${first.url})`);
    const destination = createQueue();
    const reader = await collectMessages(broker, destination, { recipient });
    for (const [failing, remaining] of [
      [first, second],
      [second, first],
    ]) {
      const { state } = broker;
      remaining.restore();
      failing.disconnect();
      await waitUntil("a new connection", () => broker.state.connected && broker.state !== state);
      await broker.send({ destination, to, body: remaining.url });
      await waitUntil("the message", () => reader.getBodies().includes(remaining.url));
    }
    first.disconnect();
    await waitUntil("both servers to fail", () =>
      [first, second].every(({ url }) => broker.state.reason?.includes(url)),
    );
  });

  it("rejects an incorrect password at startup although another server is down", async () => {
    const { protocol, host } = new URL(server.url);
    const url = `${protocol}//limited:hunter2@127.0.0.1:${await findFreePort()},${host}`;
    expect((await expectRejection(connect(url), "BROKER_REFUSED")).message).to.include(host);
  });

  it("rejects at startup a port that serves another protocol, and names it", async () => {
    const httpServer = createServer().listen(0, "127.0.0.1");
    await once(httpServer, "listening");
    await using _ = httpServer;
    const { protocol, port } = new URL(server.url);
    const urlsByProtocol = {
      HTTP: `${protocol}//127.0.0.1:${httpServer.address().port}`,
      ...(protocol === "stomp:"
        ? { OpenWire: server.javaUrl.replace("tcp:", "stomp:"), STOMP: `amqp://127.0.0.1:${port}?heartbeat=1` }
        : { AMQP: `stomp://127.0.0.1:${port}` }),
    };
    for (const [name, url] of Object.entries(urlsByProtocol))
      expect((await expectRejection(connect(url), "BROKER_REFUSED")).message).to.include(`serves ${name}`);
  });

  it("does not confirm a send whose confirmation was lost", async () => {
    const proxy = await registerResource(startProxy(server.url));
    const broker = await connect(proxy.url);
    const destination = createQueue();
    const reader = await collectMessages(await connect(server.url), destination);
    await broker.send({ destination, body: "confirmed" });
    proxy.dropResponses();
    const rejection = expectRejection(broker.send({ destination, body: "unconfirmed" }), "BROKER_DOWN");
    await reader.waitForMessages(2);
    proxy.disconnect();
    await rejection;
  });

  it("detects an unresponsive broker by missing heartbeats, and keeps an idle connection", async () => {
    const proxy = await registerResource(startProxy(server.url));
    const idle = await connect(`${server.url}?heartbeat=1`);
    await collectMessages(idle, createQueue());
    const { state } = idle;
    const broker = await connect(`${proxy.url}?heartbeat=1`);
    proxy.freeze();
    await expectRejection(broker.send({ destination: createQueue(), body: "x" }), "BROKER_DOWN");
    await waitForDisconnect(broker);
    proxy.restore();
    await waitForConnect(broker);
    expect(idle.state).to.equal(state);
  });

  it("loses no confirmed message when the broker is killed during sends", async function () {
    this.timeout(180_000);
    const broker = await connect(server.url);
    const destination = createQueue();
    const confirmed: string[] = [];
    let killed: Promise<void> | undefined;
    const sendUntilRejected = async (sender: string) => {
      for (let count = 0; ; count++) {
        await broker.send({ destination, to, body: `${sender}.${count}` });
        if (confirmed.push(`${sender}.${count}`) === 2000) killed = server.kill();
      }
    };
    await Promise.all(createSequence(100).map((sender) => expectRejection(sendUntilRejected(sender), "BROKER_DOWN")));
    await killed;
    await waitForDisconnect(broker);
    const reader = await collectMessages(broker, destination, { recipient });
    await server.start();
    await waitForConnect(broker);
    await broker.send({ destination, to, body: "last" });
    await waitUntil("the last message", () => reader.getBodies().includes("last"));
    const received = new Set(reader.getBodies());
    expect(confirmed).to.have.length.of.at.least(2000);
    expect(confirmed.filter((body) => !received.has(body))).to.deep.equal([]);
  });

  it("authenticates, rejects an incorrect password at startup, and reveals neither password", async () => {
    const { lines, logger } = createRecordingLogger();
    const proxy = await registerResource(startProxy(server.url));
    const broker = await connect(proxy.url.replace("//", `//${login}@`), { logger });
    await broker.send({ destination: { kind: "queue", name: "limited.mail" }, body: "x" });
    proxy.disconnect();
    await waitForDisconnect(broker);
    const outageError = await expectRejection(broker.send({ destination: createQueue(), body: "x" }), "BROKER_DOWN");
    const loginError = await expectRejection(
      connect(server.url.replace("//", "//limited:hunter2@"), { logger }),
      "BROKER_REFUSED",
    );
    expect(loginError.message).to.match(/password/);
    const output = inspect([lines, outageError, loginError, broker], { depth: 10 });
    const password = login.split(":")[1] as string;
    for (const secret of [password, decodeURIComponent(password), "hunter2"]) expect(output).not.to.include(secret);
  });

  describeWithProgram(openSsl, "over TLS", () => {
    it("verifies the broker's certificate and presents the client certificate", async () => {
      const [serverCertificate, client] = [createCertificate("IP:127.0.0.1"), createCertificate("DNS:client")];
      const proxy = await registerResource(
        startProxy(server.url, { ...serverCertificate, requestCert: true, ca: client.cert }),
      );
      const broker = await connect(proxy.url, { tls: { ca: serverCertificate.cert, ...client } });
      const destination = createQueue();
      await broker.send({ destination, body: "private" });
      expect(await (await collectMessages(broker, destination)).waitForMessages(1)).to.deep.equal(["private"]);
    });

    it("rejects at startup a scheme without TLS on a TLS port, and the reverse", async () => {
      const { url } = await registerResource(startProxy(server.url, createCertificate("IP:127.0.0.1")));
      const [plainScheme, secureScheme] = [server.url, url].map((each) => new URL(each).protocol);
      const error = await expectRejection(connect(url.replace(secureScheme, plainScheme)), "BROKER_REFUSED");
      expect(error.message).to.include(`${secureScheme}//.`);
      const secureUrl = `${server.url.replace(plainScheme, secureScheme)}?heartbeat=1`;
      expect((await expectRejection(connect(secureUrl), "BROKER_REFUSED")).message).to.include("TLS");
    });

    it("rejects at startup a certificate that is untrusted or issued for another host", async () => {
      const other = createCertificate("DNS:other.invalid");
      const { url } = await registerResource(startProxy(server.url, other));
      expect((await expectRejection(connect(url), "BROKER_REFUSED")).message).to.match(/self-signed/);
      const hostnameError = await expectRejection(connect(url, { tls: { ca: other.cert } }), "BROKER_REFUSED");
      expect(hostnameError.message).to.include("127.0.0.1 is not in the cert's list");
    });
  });
}

describeWithProgram(activeMq, "Outages of ActiveMQ", () => {
  defineOutageSpecs(getSharedActiveMq, `limited:${encodeURIComponent("p@ss:w\\n/rd")}`);
});

describeWithProgram(rabbitMq, "Outages of RabbitMQ", () => {
  defineOutageSpecs(getSharedRabbitMq, "guest:guest");
});
