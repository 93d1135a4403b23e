// The interfaces through which the worker's loop drives the services in `lib/maintenance`.
import type { PollResult, RecordView } from "../store/store.ts";

/** One poll of the store, as this scheduler interprets it. */
export interface PollCycle extends PollResult {
  /** The monotonic times between which the store read `now`. */
  readonly requestedAtMs: number;
  readonly answeredAtMs: number;
  /** False in standby and while closing. */
  readonly isStarted: boolean;
  /** The handlers that this node claims for. A new set whenever they change, and empty unless `isStarted`. */
  readonly handlers: ReadonlySet<string>;
}

export interface MaintenanceService {
  /** Called once, before anything fires. */
  start?(): Promise<void>;
  /** Called after each poll, before the claim. Returns the milliseconds until it needs the next; 0 if it changed the store. */
  runCycle?(cycle: PollCycle): number | Promise<number>;
  /** Called once, after the last cycle, unless the store is failing. */
  stop?(): Promise<void>;
}

/** The right of a node to claim fires, on a store with leases. */
export interface Lease {
  readonly renewalIntervalMs: number;
  readonly isRenewalDue: boolean;
  isValid(view: RecordView): boolean;
  requestRenewal(): void;
  /** Call after starting attempts. */
  scheduleExpiryAbort(): void;
}
