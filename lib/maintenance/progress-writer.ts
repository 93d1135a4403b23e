import type { Runtime } from "../runtime/runtime.ts";
import { systemClock } from "../time/clock/clock.ts";
import { saveProgress } from "../transitions/fires/complete.ts";
import type { Runner } from "../worker/runner.ts";
import type { MaintenanceService } from "../worker/services.ts";

/** In real time even under a manual clock, since it only limits the rate of commits. */
const MIN_WRITE_INTERVAL_MS = 200;

/** Stores the latest `fire.setProgress` value of each running attempt. */
export class ProgressWriter implements MaintenanceService {
  readonly #runtime: Runtime;
  readonly #runner: Runner;
  readonly #wake: () => void;
  #cancelCooldown: (() => void) | undefined;

  constructor(runtime: Runtime, runner: Runner, wake: () => void) {
    this.#runtime = runtime;
    this.#runner = runner;
    this.#wake = wake;
  }

  runCycle(): number | Promise<number> {
    return this.#cancelCooldown || this.#runner.progressUpdates.size === 0 ? Infinity : this.#write();
  }

  async stop(): Promise<void> {
    this.#cancelCooldown?.();
  }

  async #write(): Promise<number> {
    const { progressUpdates } = this.#runner;
    const updates = [...progressUpdates].map((attempt) => ({
      attempt,
      fire: attempt.fire,
      progress: attempt.progress,
    }));
    await this.#runtime.commit((changeSet) => saveProgress(changeSet, updates));
    for (const { attempt, progress } of updates) if (attempt.progress === progress) progressUpdates.delete(attempt);
    this.#cancelCooldown = systemClock.setTimer(MIN_WRITE_INTERVAL_MS, () => {
      this.#cancelCooldown = undefined;
      this.#wake();
    });
    return Infinity;
  }
}
