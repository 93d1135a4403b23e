import { hostname } from "node:os";
import { FailureDetector } from "../common/failure-detector.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { RecordView } from "../store/store.ts";
import { systemClock } from "../time/clock/clock.ts";
import { deregisterNode, hasValidLease, renewLease } from "../transitions/cluster/lease.ts";
import type { Runner } from "../worker/runner.ts";
import type { Lease, MaintenanceService, PollCycle } from "../worker/services.ts";

const RENEWALS_PER_LEASE = 4;

/** Renews this node's lease, and recovers the running fires of nodes whose leases have expired. */
export class LeaseRenewer implements MaintenanceService, Lease {
  readonly renewalIntervalMs: number;
  readonly #runtime: Runtime;
  readonly #runner: Runner;
  readonly #failureDetector = new FailureDetector();
  /** False if the store detects failed nodes, which it does only in real time. */
  readonly #expiresLeases: boolean;
  #peers: readonly string[] = [];
  /** Monotonic time. */
  #lastRenewalMs = Number.NEGATIVE_INFINITY;
  #isRenewalRequested = false;
  #peersHaveRuns = false;
  #cancelExpiryAbort: (() => void) | undefined;

  constructor(runtime: Runtime, runner: Runner) {
    this.#runtime = runtime;
    this.#runner = runner;
    const { store, clock } = runtime.settings;
    this.#expiresLeases = !store.capabilities.monitorsNodes || clock !== systemClock;
    this.renewalIntervalMs = runtime.settings.lease / RENEWALS_PER_LEASE;
  }

  get isRenewalDue(): boolean {
    return (
      this.#isRenewalRequested ||
      this.#runtime.settings.clock.monotonic() >= this.#lastRenewalMs + this.renewalIntervalMs
    );
  }

  requestRenewal(): void {
    this.#isRenewalRequested = true;
  }

  /** After a clock jump every lease looks expired, so this resets the failure detector while peers renew theirs. */
  onClockJump(): void {
    this.#lastRenewalMs = Number.NEGATIVE_INFINITY;
  }

  isValid(view: RecordView): boolean {
    return hasValidLease(view, this.#runtime.node);
  }

  async runCycle(cycle: PollCycle): Promise<number> {
    if (this.isRenewalDue) await this.#renew(cycle);
    const { clock } = this.#runtime.settings;
    // A test that advances a manual clock by a year must not run a year of idle renewals.
    const hasWork = this.#peersHaveRuns || cycle.unhandledQueues.length > 0 || this.#runner.slots.attempts.size > 0;
    if (clock !== systemClock && !hasWork) return Infinity;
    return Math.max(0, this.#lastRenewalMs + this.renewalIntervalMs - cycle.answeredAtMs);
  }

  /** When the lease expires, another node may restart this node's fires, so those under a limit must stop. */
  scheduleExpiryAbort(): void {
    const { clock, lease } = this.#runtime.settings;
    this.#cancelExpiryAbort?.();
    if (this.#runner.slots.limitedCount === 0 || !this.#expiresLeases) return;
    const getRemainingMs = (): number =>
      lease -
      Math.min(
        clock.monotonic() - this.#lastRenewalMs,
        this.#runtime.settings.store.getLeaseExtensionAgeMs?.() ?? Infinity,
      );
    this.#cancelExpiryAbort = clock.setTimer(getRemainingMs(), () => {
      if (getRemainingMs() > 0) this.scheduleExpiryAbort();
      else this.#runner.abortAttempts("lost", (attempt) => attempt.claimed.isLimited);
    });
  }

  async stop(): Promise<void> {
    this.#cancelExpiryAbort?.();
    await this.#runtime.commit((changeSet) => deregisterNode(changeSet, this.#runtime.node));
  }

  async #renew(cycle: PollCycle): Promise<void> {
    const { clock, lease, logger } = this.#runtime.settings;
    const detector = this.#failureDetector;
    const startMs = clock.monotonic();
    const halfLeaseMs = lease / 2;
    if (startMs - this.#lastRenewalMs > halfLeaseMs) detector.reset();
    else detector.addConnectedTime(startMs - this.#lastRenewalMs);
    const heartbeat = {
      node: {
        id: this.#runtime.node,
        host: hostname(),
        pid: process.pid,
        handlers: [...cycle.handlers],
        alertPolicy: this.#runtime.alertPolicy,
      },
      leaseMs: lease,
      suspectedPeers: this.#peers.filter(
        (id) => this.#expiresLeases && detector.getMsSinceHeartbeat(id) >= halfLeaseMs,
      ),
      // A peer that has the handler needs time to register.
      unhandledQueues: detector.connectedMs >= halfLeaseMs ? cycle.unhandledQueues : [],
    };
    this.#isRenewalRequested = false;
    const result = await this.#runtime.commitNamed("renewLease", renewLease, heartbeat).catch((error) => {
      detector.reset();
      throw error;
    });
    this.#lastRenewalMs = startMs;
    this.#peersHaveRuns = result.peersHaveRuns;
    this.#peers = result.livePeers.map(({ id }) => id);
    detector.observe(result.livePeers.map(({ id, leaseUntil }) => [id, leaseUntil]));
    this.#runner.reconcile(result.ownFires);
    for (const expired of result.expiredNodes) {
      if (expired.runs > 0) logger.warn(expired, "Recovered the runs of a node whose lease expired");
    }
    this.scheduleExpiryAbort();
  }
}
