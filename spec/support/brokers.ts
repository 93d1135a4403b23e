// Real brokers for specs. One of each type is shared by the whole run, so use unique names or `purge` fixed ones.
import { type ChildProcess, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { closeSync, existsSync, openSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { fileURLToPath } from "node:url";
import type { Destination } from "../../lib/brokers/broker.ts";
import { createBroker } from "../../lib/brokers/index.ts";
import { findFreePort } from "./servers.ts";
import { createTempDirectory } from "./temp.ts";
import { waitUntil } from "./wait-until.ts";

export const activeMq = {
  name: "ActiveMQ with a JDK",
  installed: existsSync("/usr/share/activemq/lib") && existsSync("/usr/bin/javac"),
};
export const rabbitMq = {
  name: "RabbitMQ",
  installed: existsSync(process.env.RABBITMQ_SERVER ?? "/usr/lib/rabbitmq/bin/rabbitmq-server"),
};

const getScriptPath = (name: string) => fileURLToPath(new URL(`brokers/${name}`, import.meta.url));

export const createUniqueName = (prefix = "spec") => `${prefix}.${randomUUID().slice(0, 8)}`;

/** `program` is a script in `brokers/`, whose header describes the ports and the environment variables. */
export class BrokerServer {
  readonly url: string;
  readonly #program: string;
  readonly #ports: number[];
  readonly #environment: Record<string, string>;
  readonly #dataDirectory = createTempDirectory();
  #child: ChildProcess | undefined;
  #started: Promise<void> | undefined;

  constructor(program: string, scheme: string, ports: number[], environment: Record<string, string> = {}) {
    this.url = `${scheme}://127.0.0.1:${ports[0]}`;
    this.#program = program;
    this.#ports = ports;
    this.#environment = environment;
    process.prependOnceListener("exit", () => this.#child?.kill("SIGKILL"));
  }

  /** ActiveMQ's OpenWire URL, for Java clients. */
  get javaUrl() {
    return `tcp://127.0.0.1:${this.#ports[1]}`;
  }

  /** Starts the server if it is not running, with the same ports and data directory as before. */
  async start() {
    this.#started ??= this.#launch();
    await this.#started;
    return this;
  }

  /** Kills the server with SIGKILL. */
  async kill() {
    const child = this.#child;
    this.#child = this.#started = undefined;
    child?.ref();
    if (child?.kill("SIGKILL")) await once(child, "exit");
  }

  /** Discards the unaddressed messages in `queues`, and on ActiveMQ also the addressed ones. */
  async purge(...queues: string[]) {
    const broker = await createBroker(this.url);
    for (const name of queues) {
      const reader = await broker.subscribe({ destination: { kind: "queue", name }, prefetch: 1000 }, (delivery) =>
        delivery.ack(),
      );
      await reader.caughtUp();
    }
    await broker.close();
  }

  async #launch() {
    const logFile = join(this.#dataDirectory, "server.log");
    const log = openSync(logFile, "w");
    const child = spawn("sh", [getScriptPath(this.#program), this.#dataDirectory, ...this.#ports.map(String)], {
      stdio: ["ignore", log, log],
      env: { ...process.env, ...this.#environment },
    });
    closeSync(log);
    child.unref();
    this.#child = child;
    const isReady = () => {
      const output = readFileSync(logFile, "utf8");
      if (child.exitCode !== null) throw new Error(`${this.#program} did not start:\n${output}`);
      return output.includes("Server startup complete");
    };
    await waitUntil(`${this.#program} to start`, isReady, 120_000);
  }
}

function createSharedServerGetter(program: string, scheme: string, portCount: number) {
  let server: Promise<BrokerServer> | undefined;
  return async () => {
    server ??= Promise.all(Array.from({ length: portCount }, findFreePort)).then(
      (ports) => new BrokerServer(program, scheme, ports),
    );
    return (await server).start();
  };
}

/** Each returns the running server, and restarts it if a spec killed it. */
export const getSharedActiveMq = createSharedServerGetter("activemq", "stomp", 2);
export const getSharedRabbitMq = createSharedServerGetter("rabbitmq", "amqp", 1);

export interface JavaMessage {
  class: string;
  JMSType: string | null;
  properties: Record<string, unknown>;
  deliveryMode: string;
  expiration: number;
  text: string;
}

function runJmsProbe(...args: string[]) {
  const child = spawn("sh", [getScriptPath("jms-probe"), ...args]);
  let stderr = "";
  child.stderr.on("data", (chunk) => {
    stderr += chunk;
  });
  const output = Promise.all([text(child.stdout), once(child, "close")]).then(([lines, [code]]) => {
    if (code !== 0) throw new Error(`The Java client exited with ${code}: ${stderr}${lines}`);
    return lines;
  });
  return { output, isReady: () => stderr.includes("READY") || child.exitCode !== null };
}

/**
 * Resolves when a plain Java JMS consumer has subscribed. `messages` resolves when it has received `count` messages.
 */
export async function receiveInJava(
  server: BrokerServer,
  { kind, name }: Destination,
  count: number,
  selector?: string,
) {
  const { output, isReady } = runJmsProbe(
    "receive",
    server.javaUrl,
    kind,
    name,
    `${count}`,
    "40000",
    ...[selector ?? []].flat(),
  );
  const messages = output.then((lines): JavaMessage[] => JSON.parse(`[${lines.trim().replaceAll("\n", ",")}]`));
  messages.catch(() => {});
  await waitUntil("the Java consumer to subscribe", isReady);
  return { messages };
}

export async function sendFromJava(
  server: BrokerServer,
  { kind, name }: Destination,
  { type, body, properties = {} }: { type: string; body: string; properties?: Record<string, string> },
) {
  const pairs = Object.entries(properties).map((pair) => pair.join("="));
  await runJmsProbe("send", server.javaUrl, kind, name, type, body, ...pairs).output;
}
