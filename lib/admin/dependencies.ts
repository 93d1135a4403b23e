import type { Broker } from "../brokers/broker.ts";
import type { AgentManager } from "../dispatch/index.ts";
import type { Untyped } from "../model/fire.ts";
import type { Scheduler } from "../scheduler.ts";

export type AnyScheduler = Scheduler<Untyped>;

export interface ReloadResult {
  message: string;
  warnings: string[];
}

/** The components that the API reads and controls. */
export interface AdminDependencies {
  /** The scheduler whose store is shown and controlled. It need not be started. */
  scheduler: AnyScheduler;
  /** Provides pools, hosts and launches. */
  manager?: AgentManager | undefined;
  /** Makes health depend on a broker that `message` jobs use. */
  broker?: Broker | undefined;
  /** @internal Applies the config of `citrine run`. Only the control socket serves it. */
  reloadConfig?: () => Promise<ReloadResult>;
  /** Rejects every POST with `READ_ONLY`. */
  readOnly?: boolean | undefined;
}
