// Confirmed, persistent launches per second on a temporary ActiveMQ: Citrine compared with a transacted Java producer.
// Both send the same message and have the same number of unconfirmed sends, by default the scheduler's concurrency.
// Usage: node bench/launches.mjs [launches] [unconfirmed]
import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { createBroker, toJsonBody } from "../lib/brokers/index.ts";
import { getSharedActiveMq } from "../spec/support/brokers.ts";

const LAUNCHES = Number(process.argv[2] ?? 20_000);
const UNCONFIRMED = Number(process.argv[3] ?? 100);
const WARM_UP_ROUNDS = 3;
const ROUNDS = 5;
const QUEUE = "am-to-any";
const to = { application: "cmjrest/admin-gui", hosts: ["cm1", "cm1.a.ru", "cm2.a.ru"] };
const agent = {
  agentType: "JMS",
  agentId: "StatusRkk",
  agentName: "Статус РКК",
  configId: "cmjrest-statusRkk-8",
  maxExecutionTime: 60,
  jmsQueueConfig: { queueName: "status-rkk", queueType: "queue", isDurable: "false", messageSelector: "kind = 'rkk'" },
  parameters: { region: "north", depth: "3" },
};
const createBody = (executionId) =>
  toJsonBody({ runMode: "schedule", agentGroupName: "Nightly", executionId, agents: [agent] });

async function sendFromCitrine(server) {
  const broker = await createBroker(server.url);
  let sentCount = 0;
  const sendUntilDone = async () => {
    while (sentCount++ < LAUNCHES) {
      await broker.send({
        destination: { kind: "queue", name: QUEUE },
        to,
        type: "run-shcheduled-agent",
        properties: { version: "1.0" },
        body: createBody(randomUUID()),
        expiresAt: Date.now() + 3_600_000,
      });
    }
  };
  const start = performance.now();
  await Promise.all(Array.from({ length: UNCONFIRMED }, sendUntilDone));
  const elapsedMs = performance.now() - start;
  await broker.close();
  return elapsedMs;
}

/** The producer warms its own JVM up first, and times only the sends. */
async function sendFromJava(server) {
  const { stdout } = await promisify(execFile)(
    "java",
    [
      `-Dactivemq.idgenerator.localport=${process.pid}`,
      ...["-cp", "/usr/share/java/slf4j-nop.jar:/usr/share/activemq/lib/*"],
      fileURLToPath(new URL("launches.java", import.meta.url)),
      ...[server.javaUrl, QUEUE, `${LAUNCHES}`, `${UNCONFIRMED}`, createBody("EXECUTION_ID")],
    ],
    { env: { ...process.env, LC_ALL: "C.UTF-8" } },
  );
  return Number(stdout);
}

async function drainAndVerifyQueue(server) {
  const broker = await createBroker(server.url);
  let count = 0;
  const reader = await broker.subscribe({ destination: { kind: "queue", name: QUEUE }, prefetch: 1000 }, (delivery) => {
    count++;
    delivery.ack();
  });
  await reader.caughtUp();
  await broker.close();
  if (count !== LAUNCHES) throw new Error(`Expected ${LAUNCHES} launches in the queue; found ${count}`);
}

// The specs start the broker with a small heap and without the optimising compiler.
process.env.JAVA_OPTS = "-Xms1g -Xmx1g";
const server = await getSharedActiveMq();
const senders = { java: sendFromJava, citrine: sendFromCitrine };
const rates = Object.fromEntries(Object.keys(senders).map((name) => [name, []]));
for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
  for (const [name, send] of Object.entries(senders)) {
    const elapsedMs = await send(server);
    await drainAndVerifyQueue(server);
    if (round >= 0) rates[name].push(Math.round((LAUNCHES / elapsedMs) * 1000));
  }
}
const computeMedian = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
for (const [sender, rounds] of Object.entries(rates)) {
  const ratioToJava = Number((computeMedian(rounds) / computeMedian(rates.java)).toFixed(2));
  console.log(JSON.stringify({ sender, launches: LAUNCHES, perSecond: computeMedian(rounds), ratioToJava, rounds }));
}
