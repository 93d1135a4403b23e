import { createBroker } from "../../../lib/brokers/index.ts";
import { resolveBroker } from "../../../lib/config/connections.ts";
import { AgentHost } from "../../../lib/dispatch/host/host.ts";
import { parseDuration } from "../../../lib/time/zone/duration.ts";
import { createLogger, logUnhandledRejections } from "../../output/log.ts";
import { loadAgents } from "../../service/load-agents.ts";
import { waitForSecondSignal, waitForStopSignal } from "../../service/signals.ts";

export interface HostOptions {
  broker: string;
  application: string;
  name: string;
  agents: string;
  concurrency?: string | number;
  lease?: string;
  grace?: string;
  tlsCa?: string;
  tlsCert?: string;
  tlsKey?: string;
}

export default async function runHost(options: HostOptions): Promise<void> {
  const { application, name, lease, concurrency } = options;
  const grace = options.grace === undefined ? undefined : parseDuration(options.grace, ["--grace"]);
  const logger = createLogger();
  logUnhandledRejections(logger);
  const agents = await loadAgents(options.agents);
  const tlsFiles = Object.entries({ ca: options.tlsCa, cert: options.tlsCert, key: options.tlsKey }).filter(
    ([, file]) => file,
  );
  const { url, tls } = await resolveBroker({
    url: options.broker,
    tls: tlsFiles.length > 0 ? Object.fromEntries(tlsFiles) : undefined,
  });
  {
    await using broker = await createBroker(url, { logger, tls });
    const agentHost = new AgentHost({
      broker,
      application,
      name,
      agents,
      lease,
      concurrency: concurrency === undefined ? undefined : Number(concurrency),
      logger,
      // Exiting is the only way to stop an agent that ignores its signal before another host starts it.
      onStuck: () => process.exit(1),
    });
    const stopSignal = waitForStopSignal();
    await agentHost.start();
    logger.info({ application, host: name, agents: Object.keys(agents), broker: broker.name }, "Started");
    logger.info({ signal: await stopSignal }, "Stopping");
    await Promise.race([agentHost.close({ grace }), waitForSecondSignal().then(() => agentHost.close({ grace: 0 }))]);
  }
  logger.info({}, "Stopped");
}
