import { getErrorMessage } from "../common/errors.ts";
import { Semaphore } from "../common/semaphore.ts";
import type { FireRecord } from "../model/records.ts";
import type { Settings } from "../runtime/options.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { RunLogStore } from "../store/run-log-store.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import type { MaintenanceService, PollCycle } from "../worker/services.ts";
import { createLogId } from "./format.ts";
import { applyDefaultLimits, type RunLogLimits } from "./limits.ts";
import { MIN_LOG_BYTES, PRUNE_FRACTION, selectLogsToDelete } from "./retention.ts";
import { type RunLogSink, RunLogWriter } from "./writer.ts";

const WRITE_TIMEOUT_SECONDS = 5;
const PRUNE_INTERVAL_MS = 3_600_000;

/** Creates the writers of one scheduler, limits their use of the store, and enforces retention. */
export class RunLogService implements MaintenanceService {
  readonly #settings: Settings;
  readonly #node: string;
  /** Undefined if the store keeps no logs. */
  readonly #store: RunLogStore | undefined;
  readonly #limits: RunLogLimits;
  readonly #writeSlots: Semaphore;
  #stalledCount = 0;
  #isFailing = false;
  #bytesSincePrune = 0;
  #nextPruneAt = 0;
  #pruning: Promise<void> | undefined;

  constructor({ settings, node }: Runtime) {
    this.#node = node;
    this.#settings = settings;
    this.#store = settings.store.logs;
    this.#writeSlots = new Semaphore(this.#store?.maxConcurrentWrites ?? 1);
    this.#limits = applyDefaultLimits(settings.logs, this.#store?.defaultMaxBytes ?? 0);
  }

  /** Returns undefined if logs are off. */
  createWriter(fire: FireRecord): RunLogWriter | undefined {
    const store = this.#store;
    if (!store || this.#limits.maxSize === 0) return undefined;
    let minCountedBytes = MIN_LOG_BYTES;
    const sink: RunLogSink = {
      append: async (id, segment, lines) => {
        await this.#runWrite(() => store.append(id, segment, lines));
        this.#countBytes(Math.max(lines.length, minCountedBytes));
        minCountedBytes = 0;
      },
      deleteSegment: (id, segment) => this.#runWrite(() => store.deleteSegment(id, segment)),
    };
    return new RunLogWriter(fire, sink, this.#settings.clock, this.#limits.maxRunSize);
  }

  /** The worker runs a cycle at least every second of real time, so this needs no timer of its own. */
  runCycle({ now, isStarted }: PollCycle): number {
    if (isStarted && now >= this.#nextPruneAt) this.#startPruning();
    return Infinity;
  }

  async stop(): Promise<void> {
    while (this.#pruning) await waitForStorage(this.#pruning);
  }

  #countBytes(bytes: number): void {
    this.#bytesSincePrune += bytes;
    this.#nextPruneAt = Math.min(this.#nextPruneAt, this.#settings.clock.now() + PRUNE_INTERVAL_MS);
    if (this.#isPruneDue()) this.#startPruning();
  }

  #isPruneDue(): boolean {
    return this.#bytesSincePrune > this.#limits.maxSize * PRUNE_FRACTION;
  }

  #startPruning(): void {
    if (!this.#store) return;
    this.#pruning ??= this.#prune(this.#store)
      .catch((error) => this.#settings.logger.warn({ error: getErrorMessage(error) }, "Could not delete old run logs"))
      .then(() => {
        this.#pruning = undefined;
        if (this.#isPruneDue()) this.#startPruning();
      });
  }

  async #prune(logs: RunLogStore): Promise<void> {
    const { store, clock } = this.#settings;
    const now = clock.now();
    this.#bytesSincePrune = 0;
    this.#nextPruneAt = Infinity;
    let isEmpty = false;
    try {
      const sizes = await logs.listSizes();
      isEmpty = sizes.size === 0;
      const candidateIds = selectLogsToDelete(sizes, new Set(), this.#limits, now);
      if (candidateIds.length === 0) return;
      const runningFires = await store.read((view) =>
        [this.#node, ...view.getAll("nodes").map(({ id }) => id)].flatMap((node) => view.find("firesByNode", node)),
      );
      const runningIds = new Set(runningFires.map(createLogId));
      const hasRunning = candidateIds.some((id) => runningIds.has(id));
      await logs.deleteLogs(hasRunning ? selectLogsToDelete(sizes, runningIds, this.#limits, now) : candidateIds);
    } finally {
      // With no logs, nothing can expire until this process writes one.
      if (!isEmpty) this.#nextPruneAt = now + PRUNE_INTERVAL_MS;
    }
  }

  /** While an earlier write hangs, later ones fail at once, so that they neither pile up nor delay their runs. */
  async #runWrite(write: () => Promise<void>): Promise<void> {
    const waiting = this.#writeSlots.acquire();
    if (waiting) await waiting;
    try {
      if (this.#stalledCount > 0) throw createTimeoutError();
      const writing = write();
      await waitForStorage(writing, () => {
        this.#stalledCount++;
        void Promise.allSettled([writing]).then(() => this.#stalledCount--);
      });
      if (this.#isFailing) this.#settings.logger.info({}, "Run logs are being stored again");
      this.#isFailing = false;
    } catch (error) {
      const fields = { error: getErrorMessage(error) };
      if (!this.#isFailing) this.#settings.logger.warn(fields, "Could not store a run log. Runs continue without it");
      this.#isFailing = true;
      throw error;
    } finally {
      this.#writeSlots.release();
    }
  }
}

const createTimeoutError = (): Error =>
  new Error(`The storage for run logs has not responded for ${WRITE_TIMEOUT_SECONDS} s.`);

/** Counts separate seconds, so that a handler which blocks the event loop cannot use up the timeout. */
async function waitForStorage(operation: Promise<void>, onTimeout?: () => void): Promise<void> {
  const completed = operation.then(() => true);
  for (let seconds = 0; seconds < WRITE_TIMEOUT_SECONDS; seconds++)
    if (await withTimeout(completed, 1000, () => false)) return;
  onTimeout?.();
  throw createTimeoutError();
}
