import type { Broker } from "../../lib/brokers/broker.ts";
import { CitrineError } from "../../lib/common/errors.ts";
import type { Logger } from "../../lib/common/logger.ts";
import type { Config } from "../../lib/config/config.ts";
import { AgentHost } from "../../lib/dispatch/host/host.ts";
import { loadAgents } from "./load-agents.ts";

/** Loads the agent modules without starting them, so that an error in one surfaces before the store is opened. */
export function loadEmbeddedHosts({ hosts }: Config, broker: Broker, logger: Logger): Promise<AgentHost[]> {
  return Promise.all(
    hosts.map(async (host) => new AgentHost({ ...host, agents: await loadAgents(host.agents), broker, logger })),
  );
}

/** No other process can connect to the in-process broker. `broker` and `hosts` are fixed by `initialConfig`. */
export function assertLaunchesReachHosts({ file, dispatch }: Config, initialConfig: Config): void {
  const [launch] = Object.keys(dispatch.launches ?? {});
  if (launch === undefined || initialConfig.broker || initialConfig.hosts.length > 0) return;
  throw new CitrineError(
    "INVALID_CONFIG",
    `${file}: No host can run the launch "${launch}". Set broker or declare hosts, and then restart the scheduler.`,
  );
}
