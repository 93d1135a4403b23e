import type { Health } from "../../model/info.ts";
import type { AdminDependencies } from "../dependencies.ts";

export interface OverallHealth extends Health {
  failing: ("store" | "scheduler" | "broker" | "manager")[];
  broker: { name: string; connected: boolean; since: Date } | undefined;
}

/** The status and the metrics omit a value that takes longer to read, so they respond while the store or broker hangs. */
export const READ_TIMEOUT_MS = 3000;

/** Reads only cached state, so it returns immediately even if the store or the broker hangs. */
export function getOverallHealth({ scheduler, manager, broker = manager?.broker }: AdminDependencies): OverallHealth {
  const schedulerHealth = scheduler.health();
  const problems = [...schedulerHealth.problems, ...(manager?.health().problems ?? [])];
  const failing: OverallHealth["failing"] = [];
  if (!schedulerHealth.ok) failing.push(schedulerHealth.store.problem === undefined ? "scheduler" : "store");
  const brokerState = broker?.state;
  if (brokerState?.connected === false && !manager)
    problems.push(`The broker ${broker?.name} is disconnected: ${brokerState.reason}`);
  if (problems.length > schedulerHealth.problems.length)
    failing.push(brokerState?.connected === false ? "broker" : "manager");
  return {
    ...schedulerHealth,
    ok: failing.length === 0,
    failing,
    problems,
    broker: broker && { name: broker.name, connected: broker.state.connected, since: new Date(broker.state.since) },
  };
}
