import type { FireOutcome } from "../../lib/admin/fire-outcome.ts";
import type { SchedulerApi } from "../../lib/client/api.ts";
import type { LaunchInfo } from "../../lib/dispatch/info.ts";
import type { Health } from "../../lib/model/info.ts";

export type LaunchSummary = Pick<LaunchInfo, "name" | "asap" | "paused" | "summary"> & { hosts: { state: string }[] };

export interface Connection {
  readonly scheduler: SchedulerApi;
  /** Whether queries see later commits. A state directory that is opened directly is loaded only once. */
  readonly isLive: boolean;
  /** Whether a process that serves no control socket has locked the store. */
  readonly isEmbedded?: boolean;
  /** Whether a scheduler is known to be firing this store's triggers. */
  isRunning(): Promise<boolean>;
  /** The health of the process that serves the control socket. */
  getHealth?(): Promise<Health>;
  listLaunches(): Promise<LaunchSummary[]>;
  /** Returns when the fire has finished or after `timeoutMs`, and immediately unless `isLive`. */
  waitForOutcome(id: string, timeoutMs: number): Promise<FireOutcome>;
}
