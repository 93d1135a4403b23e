import type { Clock } from "../../time/clock/clock.ts";
import type { Heartbeat } from "../report.ts";
import type { Reporter } from "./reporter.ts";

const HEARTBEATS_PER_LEASE = 5;
/** The remainder of the lease is the time in which the agents must stop. */
const USABLE_LEASE_FRACTION = 2 / 3;

export interface LeaseOptions {
  readonly clock: Clock;
  readonly reporter: Reporter;
  readonly durationMs: number;
  getHostStatus(): Pick<Heartbeat, "load" | "running" | "draining">;
  onExpired(): void;
}

/**
 * A host's right to run ASAP-ANY agents. Each heartbeat that the broker confirms renews it, counting from when it was
 * sent. Managers read every queued report before they declare a host lost, so the lease needs no manager to be running.
 */
export class Lease {
  readonly #options: LeaseOptions;
  /** `firstSequence` is that of the first heartbeat since the lease last expired. */
  #currentLease: { firstSequence: number; monotonicDeadline: number; wallDeadline: number } | undefined;
  #hostOnSent = false;
  #stopped = false;
  #pendingRenewal: Promise<void> | undefined;
  #cancelHeartbeatTimer: (() => void) | undefined;
  #cancelExpiryTimer: (() => void) | undefined;

  constructor(options: LeaseOptions) {
    this.#options = options;
  }

  /** Reads both clocks: timers fire late after a process freeze, and monotonic time may stop during a suspend. */
  get isValid(): boolean {
    const { clock } = this.#options;
    if (
      this.#currentLease &&
      (clock.monotonic() >= this.#currentLease.monotonicDeadline || clock.now() >= this.#currentLease.wallDeadline)
    )
      this.#expire();
    return this.#currentLease !== undefined;
  }

  /** Whether the report `sequence` was sent since the last expiry. A start command based on an older one is stale. */
  coversSequence(sequence: number): boolean {
    return this.isValid && sequence >= (this.#currentLease?.firstSequence ?? 0);
  }

  /** Resolves once the heartbeat in flight is confirmed or has failed. A manager's reply can arrive before that. */
  async waitForRenewal(): Promise<void> {
    await this.#pendingRenewal;
  }

  /** Sends a heartbeat now, and schedules the next one. */
  sendHeartbeat(): Promise<void> {
    if (this.#stopped) return Promise.resolve();
    const { clock, durationMs } = this.#options;
    this.#cancelHeartbeatTimer?.();
    this.#cancelHeartbeatTimer = clock.setTimer(durationMs / HEARTBEATS_PER_LEASE, () => void this.sendHeartbeat());
    this.#pendingRenewal ??= this.#renew().finally(() => {
      this.#pendingRenewal = undefined;
    });
    return this.#pendingRenewal;
  }

  stop(): void {
    this.#stopped = true;
    this.#cancelHeartbeatTimer?.();
    this.#cancelExpiryTimer?.();
  }

  async #renew(): Promise<void> {
    const { clock, durationMs, reporter } = this.#options;
    const usableMs = durationMs * USABLE_LEASE_FRACTION;
    const deadlines = { monotonicDeadline: clock.monotonic() + usableMs, wallDeadline: clock.now() + usableMs };
    const type = this.#hostOnSent ? "host-heartbeat" : "host-on";
    const sequence = await reporter.sendOnce({ type, lease: durationMs, ...this.#options.getHostStatus() });
    if (sequence === undefined || this.#stopped) return;
    this.#hostOnSent = true;
    this.#currentLease = {
      ...deadlines,
      firstSequence: (this.isValid ? this.#currentLease?.firstSequence : undefined) ?? sequence,
    };
    this.#cancelExpiryTimer?.();
    this.#cancelExpiryTimer = clock.setTimer(deadlines.monotonicDeadline - clock.monotonic(), () => this.#expire());
  }

  #expire(): void {
    this.#currentLease = undefined;
    this.#cancelExpiryTimer?.();
    this.#options.onExpired();
  }
}
