import type { Worker } from "node:worker_threads";
import { startEmbeddedThread } from "../../../lib/common/embedded-thread.ts";
import { getErrorMessage } from "../../../lib/common/errors.ts";
import type { StoreContext, WriteSet } from "../../../lib/store/store.ts";
import { systemClock } from "../../../lib/time/clock/clock.ts";
import type { Database } from "../connection/database.ts";
import type { Schema } from "../schema/schema.ts";
import {
  EXTENDED_AT_INDEX,
  getProcessTimeMs,
  type LeaseThreadData,
  RENEWED_AT_INDEX,
  readTime,
  writeTime,
} from "./shared-state.ts";

/** A pool's password function may return tokens that expire. */
const CONFIG_REFRESH_INTERVAL_MS = 60_000;

/**
 * Extends this node's lease from a thread whenever the scheduler's renewal is overdue, as while a handler blocks the
 * event loop. Killing or freezing the process stops the thread too, so such a node still loses its lease.
 */
export class LeaseKeeper {
  readonly #database: Database;
  readonly #schema: Schema;
  readonly #context: StoreContext;
  readonly #times = new BigInt64Array(new SharedArrayBuffer(2 * BigInt64Array.BYTES_PER_ELEMENT));
  #thread: Worker | undefined;
  #configSentAtMs = -Infinity;
  #hasWarned = false;

  constructor(database: Database, schema: Schema, context: StoreContext) {
    this.#database = database;
    this.#schema = schema;
    this.#context = context;
  }

  /** Returns Infinity if the thread has never extended the lease. */
  getExtensionAgeMs(): number {
    return getProcessTimeMs() - (readTime(this.#times, EXTENDED_AT_INDEX) || -Infinity);
  }

  /** Call for each commit, with the time since its transaction began. The first renewal starts the thread. */
  observeCommit({ tables }: WriteSet, elapsedMs: number): void {
    const { scheduler, leaseMs, clock } = this.#context;
    if (!scheduler || !tables.nodes?.get(scheduler.node) || leaseMs === undefined || clock !== systemClock) return;
    const nowMs = getProcessTimeMs();
    writeTime(this.#times, RENEWED_AT_INDEX, nowMs - Math.ceil(elapsedMs));
    if (nowMs - this.#configSentAtMs < CONFIG_REFRESH_INTERVAL_MS) return;
    this.#configSentAtMs = nowMs;
    const table = this.#schema.qualifyTable("nodes");
    this.#configureThread({ table, node: scheduler.node, leaseMs, times: this.#times }).catch(this.#warn);
  }

  async close(): Promise<void> {
    await this.#thread?.terminate();
  }

  async #configureThread(workerData: LeaseThreadData): Promise<void> {
    const clientConfigs = await this.#database.connector.getCloneableConfigs();
    const { default: embedded } = await import("#embedded/lease-thread");
    if (this.#database.closeSignal.aborted) return;
    if (!this.#thread) {
      // Without `execArgv`, the application's `--import` modules would run in the thread too.
      this.#thread = startEmbeddedThread(embedded, { workerData, execArgv: [] }).on("error", this.#warn);
      this.#thread.unref();
    }
    this.#thread.postMessage(clientConfigs);
  }

  readonly #warn = (error: unknown): void => {
    if (this.#hasWarned) return;
    this.#hasWarned = true;
    this.#context.logger.warn(
      { error: getErrorMessage(error) },
      "Could not start the lease thread, so a handler that blocks the event loop for longer than the lease may run again on another node",
    );
  };
}
