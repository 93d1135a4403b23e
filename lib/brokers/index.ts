import { type Logger, silentLogger } from "../common/logger.ts";
import { type Clock, systemClock } from "../time/clock/clock.ts";
import type { Broker } from "./broker.ts";
import { BrokerClient } from "./client.ts";
import { parseEndpoints, type TlsOptions } from "./endpoint.ts";
import { createFailoverDriver } from "./failover.ts";
import { InProcessBus } from "./in-process.ts";
import { withProtocolCheck } from "./protocol-check.ts";

export * from "./broker.ts";
export type { TlsOptions };
export { InProcessBus };

/** The options of a broker connection. */
export interface BrokerOptions {
  /** Receives connection losses and other warnings. Default: nothing is logged. */
  readonly logger?: Logger | undefined;
  /** For tests. Default: the system clock. */
  readonly clock?: Clock | undefined;
  /** The certificates for a TLS connection. */
  readonly tls?: TlsOptions | undefined;
}

/**
 * Connects to ActiveMQ (`stomp://`, `stomp+ssl://`) or RabbitMQ (`amqp://`, `amqps://`). `url` may list several servers.
 * Without it, creates an in-process broker. Resolves even if the broker is unreachable, because the client keeps
 * reconnecting; rejects for an invalid URL, password or certificate, or a port that serves another protocol.
 */
export async function createBroker(url?: string, options: BrokerOptions = {}): Promise<Broker> {
  const { logger = silentLogger, clock = systemClock, tls } = options;
  if (url === undefined) return new InProcessBus(clock).connect(logger);
  const endpoints = parseEndpoints(url, tls);
  const createDriver =
    endpoints[0]?.protocol === "stomp"
      ? (await import("./activemq/driver.ts")).createActiveMqDriver
      : (await import("./rabbitmq/driver.ts")).createRabbitMqDriver;
  const drivers = endpoints.map((endpoint) => withProtocolCheck(createDriver(endpoint, logger), endpoint));
  return BrokerClient.open(createFailoverDriver(drivers, logger), clock, logger);
}
