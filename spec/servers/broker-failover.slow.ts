import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "chai";
import { createBroker } from "../../lib/brokers/index.ts";
import { sendOrPostpone } from "../../lib/brokers/send-or-postpone.ts";
import { silentLogger } from "../../lib/common/logger.ts";
import { Scheduler } from "../../lib/index.ts";
import { systemClock } from "../../lib/time/clock/clock.ts";
import { RamStore } from "../../stores/memory/ram-store.ts";
import {
  closeAfterEach,
  collectMessages,
  createQueue,
  createRecordingLogger,
  createSequence,
  createTopic,
} from "../support/brokers/clients.ts";
import { activeMq, BrokerServer, rabbitMq } from "../support/brokers.ts";
import { createCertificate } from "../support/certificates.ts";
import { describeWithProgram, findFreePort } from "../support/servers.ts";
import { createTempDirectory } from "../support/temp.ts";
import { waitUntil } from "../support/wait-until.ts";

const FIRES_PER_DESTINATION = 500;
const FAILOVER_TIMEOUT_MS = 120_000;
const to = { application: "shop", hosts: ["a"] };
const recipient = { application: "shop", host: "a" };

let logLines: string[] = [];

function printLogOnFailure() {
  if (this.currentTest.state === "failed") console.log(logLines.join("\n"));
}

function writeCertificate() {
  const directory = createTempDirectory();
  const { cert, key } = createCertificate("IP:127.0.0.1");
  const [certFile, keyFile] = [join(directory, "cert.pem"), join(directory, "key.pem")];
  writeFileSync(certFile, cert);
  writeFileSync(keyFile, key);
  return { cert, certFile, keyFile };
}

/** Kills the server in use while fires send to every kind of destination, and while the broker has all their messages. */
async function expectNoLostFire(url: string, ca: string, killActiveServer: () => Promise<void>) {
  const { lines, logger } = createRecordingLogger();
  logLines = lines;
  await using producer = await createBroker(url, { tls: { ca }, logger });
  await using consumer = await createBroker(url, { tls: { ca }, logger });
  const targets = [
    { message: { destination: createQueue() }, options: {} },
    { message: { destination: createQueue(), to }, options: { recipient } },
    { message: { destination: createTopic(), to }, options: { recipient, durableName: "failover" } },
  ];
  const subscribeAll = (overrides = {}) =>
    Promise.all(
      targets.map(({ message, options }) =>
        collectMessages(consumer, message.destination, { ...options, ...overrides }),
      ),
    );
  const stalledReaders = await subscribeAll({ prefetch: 1, manualAck: true });
  // Hosts subscribe like this. The broker may keep the subscription's queue, although its server is down.
  const nonDurableReader = await collectMessages(consumer, targets[2].message.destination, { recipient });
  const confirmedIds = new Set<string>();
  let killing: Promise<void> | undefined;
  const send = async (fire) => {
    if (!(await sendOrPostpone(producer, fire, { ...targets[fire.data.index].message, body: fire.id }, systemClock)))
      return;
    if (confirmedIds.add(fire.id).size === FIRES_PER_DESTINATION) killing = killActiveServer();
  };
  await using scheduler = await Scheduler.open({ store: new RamStore(), handlers: { send }, logger: silentLogger });
  await scheduler.addJob({ name: "send", handler: "send" });
  const ids = await scheduler.enqueueMany(
    createSequence(FIRES_PER_DESTINATION).flatMap(() => targets.map((_, index) => ({ job: "send", data: { index } }))),
  );
  const initialState = producer.state;
  await scheduler.start();
  await waitUntil("every fire to be confirmed", () => confirmedIds.size === ids.length, FAILOVER_TIMEOUT_MS);
  await killing;
  expect(producer.state).not.to.equal(initialState);

  await waitUntil("the subscriptions to be restored", () =>
    stalledReaders.every(({ deliveries }) => deliveries.length > 1),
  );
  for (const { subscription } of stalledReaders) await subscription.close();
  const readers = await subscribeAll();
  const getReceivedIds = () => new Set(readers.flatMap((reader) => reader.getBodies()));
  await waitUntil("every message", () => getReceivedIds().size >= ids.length);
  expect(getReceivedIds()).to.eql(new Set(ids));
  await producer.send({ ...targets[2].message, body: "last" });
  await waitUntil("the last message", () => nonDurableReader.getBodies().includes("last"));
}

describeWithProgram(activeMq, "Failover of ActiveMQ", () => {
  const registerResource = closeAfterEach();
  afterEach(printLogOnFailure);

  it("loses no fire when the active server of a shared-storage pair is killed, over TLS", async function () {
    this.timeout(300_000);
    const { cert, certFile, keyFile } = writeCertificate();
    const environment = { SHARED_DIRECTORY: createTempDirectory(), KEY_STORE: `${certFile}.p12` };
    const exportArguments = [
      "-in",
      certFile,
      "-inkey",
      keyFile,
      "-out",
      environment.KEY_STORE,
      "-passout",
      "pass:secret",
    ];
    execFileSync("openssl", ["pkcs12", "-export", ...exportArguments]);
    const createServer = async () =>
      new BrokerServer("activemq", "stomp+ssl", [await findFreePort(), await findFreePort()], environment);
    const [active, standby] = [await createServer(), await createServer()];
    for (const server of [active, standby]) await registerResource(Promise.resolve({ close: () => server.kill() }));
    await active.start();
    await Promise.all([
      standby.start(),
      expectNoLostFire(`failover:(${standby.url},${active.url})`, cert, () => active.kill()),
    ]);
  });
});

describeWithProgram(rabbitMq, "Failover of RabbitMQ", () => {
  const registerResource = closeAfterEach();
  afterEach(printLogOnFailure);

  it("loses no fire when the node that leads every queue of a three-node cluster is killed, over TLS", async function () {
    this.timeout(300_000);
    const { cert, certFile, keyFile } = writeCertificate();
    const findPorts = () => Promise.all(createSequence(3).map(findFreePort));
    const [plainPorts, tlsPorts, distributionPorts] = await Promise.all([findPorts(), findPorts(), findPorts()]);
    const epmdPort = await findFreePort();
    const epmd = spawn("epmd", ["-port", String(epmdPort), "-address", "127.0.0.1"], { stdio: "ignore" });
    await registerResource(Promise.resolve({ close: async () => void epmd.kill("SIGKILL") }));
    const cookie = randomUUID();
    const nodes = plainPorts.map(
      (port, index) =>
        new BrokerServer("rabbitmq", "amqp", [port], {
          CLUSTER_PORTS: `${epmdPort} ${distributionPorts[index]}`,
          CLUSTER_COOKIE: cookie,
          EXTRA_CONFIG: [
            `listeners.ssl.1 = 127.0.0.1:${tlsPorts[index]}`,
            `ssl_options.certfile = ${certFile}`,
            `ssl_options.keyfile = ${keyFile}`,
            "ssl_options.verify = verify_none",
            "queue_leader_locator = client-local",
            "cluster_formation.peer_discovery_backend = classic_config",
            ...plainPorts
              .slice(0, index + 1)
              .map((peer) => `cluster_formation.classic_config.nodes.${peer} = rabbit${peer}@localhost`),
          ].join("\n"),
        }),
    );
    for (const node of nodes) await registerResource(Promise.resolve({ close: () => node.kill() }));
    for (const node of nodes) await node.start();
    await expectNoLostFire(`amqps://${tlsPorts.map((port) => `127.0.0.1:${port}`)}`, cert, () => nodes[0].kill());
  });
});
