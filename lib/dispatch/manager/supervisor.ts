import type { Broker } from "../../brokers/broker.ts";
import { getErrorMessage } from "../../common/errors.ts";
import { FailureDetector } from "../../common/failure-detector.ts";
import type { Logger } from "../../common/logger.ts";
import type { ChangeSet, RecordView, Scheduler } from "../../extension.ts";
import { TO_MANY, toCommandMessage } from "../protocol.ts";
import type { Report } from "../report.ts";
import { applyReports } from "./apply-reports.ts";
import { hasDueReviews, reviewExecutions } from "./executions.ts";
import { isAlive, purgeEndedHosts, recordSuspicions, type Suspicion } from "./hosts.ts";
import { Inbox } from "./inbox.ts";
import { rebalanceLaunches } from "./rebalance.ts";
import { getRebalanceState, type HostRecord, hosts, pools, reviewTimes, toHostKey } from "./records.ts";

const CYCLE_INTERVAL_MS = 1000;
const MIN_CYCLES_PER_LEASE = 15;
const IDLE_INTERVAL_MS = 5000;
/** An unconditional rebalance detects changes that emit no event here, such as a pause by another process. */
const FORCED_REBALANCE_INTERVAL_MS = 30_000;
/** After an outage, hosts need this long to reconnect and send their pending reports. */
const RECONNECT_GRACE_MS = 5000;
/** The cooldown after a rebalance, relative to its duration. Without it, a stream of stops rebalances continuously. */
const COOLDOWN_RATIO = 3;
const MAX_COOLDOWN_MS = 3000;
const CLAIM_ANSWER_TTL_MS = 60_000;
const STORE_WARNING_INTERVAL_MS = 10 * 60_000;
const HOST_STATE_MESSAGES = {
  on: "A host came online",
  draining: "A host is shutting down",
  off: "A host shut down",
  lost: "A host's lease expired",
};

type RebalancePolicy = "always" | "if-requested" | "defer";

/** A manager's background loop. It stores reports as they arrive, and periodically checks for missing ones. */
export class Supervisor {
  readonly #scheduler: Scheduler;
  readonly #broker: Broker;
  readonly #inbox: Inbox;
  readonly #failureDetector = new FailureDetector();
  readonly #closeController = new AbortController();
  #unwatch: (() => void) | undefined;
  #wakeTimer: { dueAt: number; cancel(): void } | undefined;
  #loopPromise: Promise<void> | undefined;
  #wakeRequested = false;
  #isSubscribed = false;
  /** Nothing is rebalanced until the reports that were queued before the start are stored. */
  #isBacklogDrained = false;
  #intervalMs = IDLE_INTERVAL_MS;
  #lastCycleAt = 0;
  #nextForcedRebalanceAt = 0;
  #cooldownEndsAt = 0;
  #nextStoreWarningAt = 0;
  #cycleError: string | undefined;

  constructor(scheduler: Scheduler, broker: Broker) {
    this.#scheduler = scheduler;
    this.#broker = broker;
    const { clock, logger } = scheduler;
    const storeReports = (reports: readonly Report[]): Promise<void> => this.#storeReports(reports);
    this.#inbox = new Inbox({ broker, clock, logger, closed: this.#closeController.signal, storeReports });
  }

  get problem(): string | undefined {
    return this.#inbox.problem ?? this.#cycleError;
  }

  async start(): Promise<void> {
    await this.#subscribeIfNeeded();
    this.#unwatch = this.#broker.watch(() => {
      this.#failureDetector.reset();
      void this.wake();
    });
    await this.wake();
  }

  /** Runs a cycle now, or immediately after the current one. */
  wake({ forceRebalance = false } = {}): Promise<void> {
    if (forceRebalance) this.#nextForcedRebalanceAt = 0;
    this.#wakeRequested = true;
    if (this.#unwatch && !this.#closeController.signal.aborted) this.#loopPromise ??= this.#runLoop();
    return this.#loopPromise ?? Promise.resolve();
  }

  /** Schedules a cycle, unless one is already scheduled within `delayMs`. */
  wakeAfter(delayMs: number): void {
    const { clock } = this.#scheduler;
    const dueAt = clock.monotonic() + delayMs;
    if (this.#closeController.signal.aborted || (this.#wakeTimer && this.#wakeTimer.dueAt <= dueAt)) return;
    this.#wakeTimer?.cancel();
    const cancel = clock.setTimer(delayMs, () => {
      this.#wakeTimer = undefined;
      void this.wake();
    });
    this.#wakeTimer = { dueAt, cancel };
  }

  async close(): Promise<void> {
    this.#closeController.abort();
    this.#unwatch?.();
    this.#wakeTimer?.cancel();
    await this.#inbox.close();
    await this.#loopPromise;
  }

  /** Without pools, hosts or executions it does not consume `to-ma`, whose reports may be for the manager of another store. */
  async #subscribeIfNeeded(): Promise<boolean> {
    if (this.#isSubscribed) return true;
    const isNeeded = (view: RecordView): boolean =>
      [pools, hosts, reviewTimes].some((records) => records.list(view, "", 1).length > 0);
    if (!(await this.#trackActivity(() => this.#scheduler.runQuery(isNeeded)))) return false;
    await this.#inbox.open();
    this.#isSubscribed = true;
    return true;
  }

  async #runLoop(): Promise<void> {
    const { logger } = this.#scheduler;
    do {
      this.#wakeRequested = false;
      try {
        await this.#runCycle();
        this.#cycleError = undefined;
      } catch (error) {
        const reason = getErrorMessage(error);
        if (!this.#cycleError) logger.warn({ reason }, "Could not monitor hosts; retrying");
        this.#cycleError = `Could not monitor hosts: ${reason}`;
        this.#failureDetector.reset();
      }
    } while (this.#wakeRequested && !this.#closeController.signal.aborted);
    this.#loopPromise = undefined;
    this.wakeAfter(this.#intervalMs);
  }

  async #runCycle(): Promise<void> {
    const { clock, node } = this.#scheduler;
    if (!(await this.#subscribeIfNeeded())) return;
    this.#isBacklogDrained ||= await this.#inbox.drainBacklog();
    const now = clock.monotonic();
    // A longer gap means that this process was frozen and could not receive heartbeats.
    const elapsedMs = Math.min(now - this.#lastCycleAt, 2 * this.#intervalMs);
    this.#lastCycleAt = now;
    if (!this.#isBacklogDrained || !this.#broker.state.connected || this.#inbox.problem) {
      this.#intervalMs = CYCLE_INTERVAL_MS;
      this.#failureDetector.reset();
      return;
    }
    const { aliveHosts, rebalanceRequested, isReviewDue } = await this.#trackActivity(() =>
      this.#scheduler.runQuery((view) => ({
        aliveHosts: hosts.list(view).filter(isAlive),
        rebalanceRequested: getRebalanceState(view).rebalanceRequested,
        isReviewDue: hasDueReviews(view),
      })),
    );
    this.#intervalMs = aliveHosts.reduce(
      (intervalMs, { leaseMs }) => Math.min(intervalMs, leaseMs / MIN_CYCLES_PER_LEASE, CYCLE_INTERVAL_MS),
      IDLE_INTERVAL_MS,
    );
    const suspicions = this.#detectFailures(aliveHosts, elapsedMs);
    const shouldReview = isReviewDue && this.#failureDetector.connectedMs >= RECONNECT_GRACE_MS;
    const shouldForceRebalance = now >= this.#nextForcedRebalanceAt;
    const reliesOnMissingReports = suspicions.length > 0 || shouldReview;
    if (rebalanceRequested && now < this.#cooldownEndsAt) this.wakeAfter(this.#cooldownEndsAt - now);
    if (!reliesOnMissingReports && !shouldForceRebalance && !(rebalanceRequested && now >= this.#cooldownEndsAt))
      return;
    // An outage during `drainBacklog` resets the detector, and may be the reason for the missing reports.
    if (reliesOnMissingReports && !((await this.#inbox.drainBacklog()) && this.#failureDetector.connectedMs > 0))
      return;
    if (shouldForceRebalance) this.#nextForcedRebalanceAt = now + FORCED_REBALANCE_INTERVAL_MS;
    await this.#commitAndRebalance(shouldForceRebalance ? "always" : "if-requested", (changeSet) => {
      if (shouldForceRebalance) purgeEndedHosts(changeSet);
      const changedHosts = suspicions.length > 0 ? recordSuspicions(changeSet, suspicions, node) : [];
      if (shouldReview) reviewExecutions(changeSet);
      return { changedHosts };
    });
  }

  #detectFailures(aliveHosts: readonly HostRecord[], elapsedMs: number): Suspicion[] {
    this.#failureDetector.addConnectedTime(elapsedMs);
    this.#failureDetector.observe(aliveHosts.map((host) => [toHostKey(host), host.sequence] as const));
    return aliveHosts.flatMap((host) => {
      const { sequence, leaseMs } = host;
      const hostKey = toHostKey(host);
      const msSinceHeartbeat = this.#failureDetector.getMsSinceHeartbeat(hostKey);
      return msSinceHeartbeat >= leaseMs ? { hostKey, sequence, isConclusive: msSinceHeartbeat >= 2 * leaseMs } : [];
    });
  }

  async #storeReports(reports: readonly Report[]): Promise<void> {
    const { clock, logger } = this.#scheduler;
    const canRebalance = this.#isBacklogDrained && clock.monotonic() >= this.#cooldownEndsAt;
    const { claimAnswers, changedHosts, unknownStarts } = await this.#commitAndRebalance(
      canRebalance ? "if-requested" : "defer",
      (changeSet) => applyReports(changeSet, reports),
    );
    for (const { to, answer } of claimAnswers) {
      const address = { application: to.application, hosts: [to.host] };
      // A host that receives no answer repeats its claim after a reconnection, or times out and runs the launch.
      this.#broker.send(toCommandMessage(answer, TO_MANY, address, clock.now() + CLAIM_ANSWER_TTL_MS)).catch(() => {});
    }
    for (const report of reports) logReport(logger, report);
    const [unknownStart] = unknownStarts;
    if (unknownStart && clock.monotonic() >= this.#nextStoreWarningAt) {
      this.#nextStoreWarningAt = clock.monotonic() + STORE_WARNING_INTERVAL_MS;
      logger.warn(
        { host: unknownStart.host, application: unknownStart.application },
        "A host started a launch that this store does not know. If a manager with another store uses this broker, each consumes the other's reports: give them one store or separate brokers",
      );
    }
    if (changedHosts.length > 0) void this.wake();
  }

  /** Commits `transition` and, depending on `policy`, a rebalance in one transaction. */
  async #commitAndRebalance<R extends { changedHosts: HostRecord[] }>(
    policy: RebalancePolicy,
    transition: (changeSet: ChangeSet) => R,
  ): Promise<R> {
    const { clock, logger } = this.#scheduler;
    const startedAt = clock.monotonic();
    const { result, counts, isDeferred } = await this.#trackActivity(() =>
      this.#scheduler.runTransition((changeSet) => {
        const result = transition(changeSet);
        const isNeeded = policy === "always" || getRebalanceState(changeSet).rebalanceRequested;
        const isDeferred = isNeeded && policy === "defer";
        return { result, isDeferred, counts: isNeeded && !isDeferred ? rebalanceLaunches(changeSet) : undefined };
      }),
    );
    const now = clock.monotonic();
    if (counts) this.#cooldownEndsAt = now + Math.min(COOLDOWN_RATIO * (now - startedAt), MAX_COOLDOWN_MS);
    if (isDeferred && this.#isBacklogDrained) this.wakeAfter(this.#cooldownEndsAt - now);
    for (const { host, application, state } of result.changedHosts) {
      logger[state === "lost" ? "warn" : "info"]({ host, application }, HOST_STATE_MESSAGES[state]);
    }
    if (counts && counts.starts + counts.stops > 0) logger.info({ ...counts }, "Rebalanced ASAP launches");
    return result;
  }

  #trackActivity<R>(work: () => Promise<R>): Promise<R> {
    const activity = this.#scheduler.clock.beginActivity("internal");
    return work().finally(() => activity.end());
  }
}

function logReport(logger: Logger, report: Report): void {
  const { host, application } = report;
  if (report.type === "message-rejected") {
    logger.error({ host, application, reason: report.reason }, "A host rejected a message");
  } else if (report.type === "agent-result") {
    const { agentGroupName: launch, executionId, duration } = report;
    const failures = report.agents.filter(({ outcome }) => outcome !== "succeeded");
    if (failures.length > 0) logger.error({ host, launch, executionId, failures }, "A launch failed on a host");
    else logger.info({ host, launch, executionId, duration }, "A host ran a launch");
  }
}
