import { inspect } from "node:util";
import { expect } from "chai";
import { BrokerClient } from "../../lib/brokers/client.ts";
import type { Session } from "../../lib/brokers/driver.ts";
import { parseEndpoints } from "../../lib/brokers/endpoint.ts";
import { createBroker } from "../../lib/brokers/index.ts";
import { resolveBroker } from "../../lib/config/connections.ts";
import { ManualClock } from "../../lib/time/clock/manual-clock.ts";
import { createQueue, createRecordingLogger, expectRejection } from "../support/brokers/clients.ts";

describe("A broker that stays connected and confirms nothing", () => {
  it("rejects sends after 5 s, until the broker responds again", async () => {
    const clock = new ManualClock(0);
    const { lines, logger } = createRecordingLogger();
    const confirms: (() => void)[] = [];
    const session = { send: () => new Promise<void>((confirm) => confirms.push(confirm)) } as unknown as Session;
    const driver = { name: "full", validateMessage() {}, validateSubscription() {}, connect: async () => session };
    const broker = await BrokerClient.open(driver, clock, logger);
    const send = () => broker.send({ destination: createQueue(), body: "" });
    const [slowSend, stalledSend] = [send(), expectRejection(send(), "BROKER_DOWN")];
    await clock.advance(4000);
    confirms[0]?.();
    await slowSend;
    await clock.advance(4999);
    expect(lines.filter((line) => line.startsWith("warn"))).to.have.length(0);
    await clock.advance(1);
    await stalledSend;
    await expectRejection(send(), "BROKER_DOWN");
    expect(confirms).to.have.length(2);
    expect(lines.filter((line) => line.startsWith("warn"))).to.have.length(1);
    confirms[1]?.();
    await clock.advance(0);
    const resumed = send();
    confirms[2]?.();
    await resumed;
  });
});

describe("A broker's URL", () => {
  it("is parsed into the address, login and options, and a name without credentials", () => {
    expect(parseEndpoints("AMQPS://me:p%40ss@[::1]/a%2Fb?heartbeat=9")[0]).to.deep.include({
      name: "amqps://[::1]:5671/a%2Fb",
      host: "::1",
      login: { user: "me", password: "p@ss" },
      virtualHost: "a/b",
      heartbeatSeconds: 9,
    });
  });

  for (const url of [
    "stomp://me:a,b)@one,two:2?heartbeat=9",
    "failover:(stomp://me:a,b)@one,stomp://two:2)?randomize=false&heartbeat=9",
    "failover://(stomp://one?heartbeat=9, stomp://me:a,b)@two:2?heartbeat=9)",
    "failover:stomp://me:a,b)@one?heartbeat=9,stomp://two:2?heartbeat=9",
  ]) {
    it(`reads two servers with one login from ${url}`, () => {
      const shared = { login: { user: "me", password: "a,b)" }, heartbeatSeconds: 9 };
      expect(
        parseEndpoints(url).map(({ name, login, heartbeatSeconds }) => ({ name, login, heartbeatSeconds })),
      ).to.eql([
        { name: "stomp://one:61613", ...shared },
        { name: "stomp://two:2", ...shared },
      ]);
    });
  }

  it("takes any password from the environment into each URL of a failover list", async () => {
    const url = `failover:(amqp://me:\${PASSWORD}@[::1]/v,amqp://you:\${PASSWORD}@\${HOST}/v)`;
    const resolved = await resolveBroker({ url }, { PASSWORD: "a/b?#@", HOST: "two:2" });
    expect(parseEndpoints(resolved.url).map(({ name, login }) => [name, login.password])).to.eql([
      ["amqp://[::1]:5672/v", "a/b?#@"],
      ["amqp://two:2/v", "a/b?#@"],
    ]);
  });

  for (const url of [
    "failover:()",
    "failover:(stomp://me:hunter2@a,stomp://b",
    "failover:(tcp://me:hunter2@a:61616,tcp://b:61616)",
    "failover:(stomp://me:hunter2@a,amqp://b)",
    "failover:(stomp://me:hunter2@a,stomp+ssl://b)",
    "failover:(amqp://a/hunter2,amqp://b)",
    "failover:(stomp://a,stomp://b)?hunter2=1",
    "failover:(stomp://a,stomp://b)?randomize=hunter2",
    "amqp://me:hunter2@a,,b",
    `amqp://me:hunter2@${"a,".repeat(16)}a`,
    "tcp://me:hunter2@mq:61616",
    "me:hunter2@mq",
    "stomp://me:1/hunter2@mq",
    "stomp://me:1#hunter2@mq",
    "stomp://me:hunter2%@mq",
    "stomp://me:hunter2%0A@mq",
    "stomp://mq/hunter2",
    "stomp://mq?hunter2=1",
    "amqp://me:hunter2@mq?heartbeat=0",
  ]) {
    it(`rejects ${url} without including it in the error`, () => {
      expect(() => parseEndpoints(url))
        .to.throw()
        .that.includes({ code: "INVALID_BROKER_URL" })
        .and.satisfies((error: Error) => !inspect(error).includes("hunter2"));
    });
  }

  it("rejects TLS options that are invalid or would be ignored", async () => {
    await expectRejection(createBroker("stomp://127.0.0.1:1", { tls: { ca: "-----BEGIN" } }), "INVALID_BROKER_URL");
    for (const tls of [{ ca: "ca.pem" }, { cert: "x" }, { cert: "x", key: "y" }]) {
      await expectRejection(createBroker("amqps://127.0.0.1:1", { tls }), "INVALID_TLS");
    }
  });
});
