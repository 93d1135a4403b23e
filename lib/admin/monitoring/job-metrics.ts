// Metrics by job.
import { Counter, Gauge, type Registry } from "prom-client";
import type { JobStats } from "../../model/info.ts";
import { toId } from "../../model/keys.ts";
import { withTimeout } from "../../time/clock/timeout.ts";
import type { AnyScheduler } from "../dependencies.ts";
import { READ_TIMEOUT_MS } from "./health.ts";
import { getJobStatsCache, getOldestDueAgeMs, type JobStatsSnapshot, listBusiestFirst } from "./job-stats-cache.ts";

export const MAX_LABELLED_JOBS = 100;
/** A job's id never starts with a slash. */
const OTHER_JOBS = "/other";
/** Prometheus reserves the label `job` for the scrape target. */
const JOB_LABEL = "job_name";
const RUN_OUTCOMES = ["succeeded", "failed", "interrupted", "skipped"] as const;

export class JobMetrics {
  readonly #scheduler: AnyScheduler;
  readonly #runs: Counter;
  readonly #fires: Gauge;
  readonly #oldestDueAge: Gauge;
  readonly #failedFires: Gauge;
  #previousStats: ReadonlyMap<string, JobStats> = new Map();
  #labelledIds = new Set<string>();
  /** The refresh that the collectors of one scrape share. */
  #pendingRefresh: Promise<void> | undefined;

  constructor(registry: Registry, scheduler: AnyScheduler) {
    this.#scheduler = scheduler;
    const createConfig = (name: string, help: string, labelNames: string[]) => ({
      name,
      help,
      labelNames,
      registers: [registry],
      collect: () => (this.#pendingRefresh ??= this.#refresh()),
    });
    this.#runs = new Counter(
      createConfig("citrine_job_runs_total", "Attempts and skipped occurrences, on all nodes.", [JOB_LABEL, "outcome"]),
    );
    this.#fires = new Gauge(
      createConfig("citrine_job_fires", "Pending, running and retained failed fires.", [JOB_LABEL, "state"]),
    );
    this.#oldestDueAge = new Gauge(
      createConfig("citrine_job_oldest_due_seconds", "How long the oldest pending fire has been due.", [JOB_LABEL]),
    );
    this.#failedFires = new Gauge(
      createConfig("citrine_failed_fires", "Retained failed fires, including those without a job.", []),
    );
    this.#clearGauges();
  }

  async #refresh(): Promise<void> {
    const scheduler = this.#scheduler;
    const reads = Promise.all([getJobStatsCache(scheduler).read(), scheduler.listJobs({ limit: MAX_LABELLED_JOBS })]);
    const [snapshot, jobs] = await withTimeout(reads, READ_TIMEOUT_MS, () => []).catch(() => []);
    this.#pendingRefresh = undefined;
    this.#clearGauges();
    if (!snapshot || !jobs) return;
    this.#selectLabels(
      snapshot,
      jobs.items.map((job) => toId(job)),
    );
    this.#setSamples(snapshot.statsById);
    this.#failedFires.set(snapshot.failedFireCount);
  }

  /** Prefers the active jobs that already have a label, then the busiest, then idle ones, so that they start at 0. */
  #selectLabels(snapshot: JobStatsSnapshot, jobIds: string[]): void {
    const keptIds = [...this.#labelledIds].filter((id) => snapshot.statsById.has(id));
    const rankedIds = new Set([...keptIds, ...listBusiestFirst(snapshot).map(([id]) => id), ...jobIds]);
    const labelledIds = new Set(rankedIds.values().take(MAX_LABELLED_JOBS));
    for (const id of this.#labelledIds.difference(labelledIds))
      for (const outcome of RUN_OUTCOMES) this.#runs.remove({ [JOB_LABEL]: id, outcome });
    this.#labelledIds = labelledIds;
  }

  #setSamples(statsById: ReadonlyMap<string, JobStats>): void {
    const now = this.#scheduler.clock.now();
    const idsByLabel = Map.groupBy(statsById.keys(), (id) => (this.#labelledIds.has(id) ? id : OTHER_JOBS));
    for (const label of [...this.#labelledIds, OTHER_JOBS]) {
      const ids = idsByLabel.get(label) ?? [];
      const mapStats = (getValue: (stats: JobStats, previous?: JobStats) => number): number[] =>
        ids.map((id) => getValue(statsById.get(id) as JobStats, this.#previousStats.get(id)));
      const sumStats: (...args: Parameters<typeof mapStats>) => number = (getValue) =>
        mapStats(getValue).reduce((sum, value) => sum + value, 0);
      const labels = { [JOB_LABEL]: label };
      // Adding differences keeps the counter of the other jobs from decreasing when one of them is deleted.
      for (const outcome of RUN_OUTCOMES) {
        const increase = sumStats((stats, previous) => Math.max(0, stats[outcome] - (previous?.[outcome] ?? 0)));
        this.#runs.inc({ ...labels, outcome }, increase);
      }
      // Fires are counted by job, so a handler has only run counts.
      if (label.startsWith("/") && label !== OTHER_JOBS) continue;
      for (const [state, field] of [
        ["pending", "pending"],
        ["running", "running"],
        ["failed", "failedFires"],
      ] as const) {
        this.#fires.set(
          { ...labels, state },
          sumStats((stats) => stats[field]),
        );
      }
      const agesMs = mapStats((stats) => getOldestDueAgeMs(stats, now));
      this.#oldestDueAge.set(labels, agesMs.reduce((max, ageMs) => Math.max(max, ageMs), 0) / 1000);
    }
    this.#previousStats = statsById;
  }

  #clearGauges(): void {
    this.#fires.reset();
    this.#oldestDueAge.reset();
    this.#failedFires.remove({});
  }
}
