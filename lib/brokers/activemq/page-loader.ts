import { setTimeout } from "node:timers/promises";
import { CitrineError } from "../../common/errors.ts";
import type { Logger } from "../../common/logger.ts";
import type { StompConnection } from "./connection.ts";

const MIN_BROWSE_DELAY_MS = 250;
const MAX_BROWSE_DELAY_MS = 5000;
/** How many times a browse is deferred by `MIN_BROWSE_DELAY_MS` while sends are in flight. */
const MAX_DEFERRALS = 8;
/** Matches one message in 20. The suffixes differ modulo 2, 4 and 5, so interleaved producers are sampled too. */
const SAMPLE_SELECTOR = ["00", "11", "37", "48", "74"].map((suffix) => `JMSMessageID LIKE '%${suffix}'`).join(" OR ");

/**
 * Prevents head-of-line blocking. ActiveMQ dispatches only from the first page (200 messages) of a queue, so 200
 * messages that match no selector block the rest. It loads further pages for a browser as long as each page has a new
 * match, and then dispatches from those too. Browsing a sparse sample therefore makes it load the whole queue.
 */
export class PageLoader {
  readonly #connection: StompConnection;
  readonly #sessionSignal: AbortSignal;
  readonly #isSending: () => boolean;
  readonly #logger: Logger;
  readonly #pendingQueues = new Set<string>();
  readonly #forbiddenQueues = new Set<string>();
  /** The timestamp of the last message browsed in each queue. Pages stay loaded, so older messages are skipped. */
  readonly #lastTimestamps = new Map<string, number>();
  #isRunning = false;

  constructor(connection: StompConnection, sessionSignal: AbortSignal, isSending: () => boolean, logger: Logger) {
    this.#isSending = isSending;
    this.#connection = connection;
    this.#sessionSignal = sessionSignal;
    this.#logger = logger;
  }

  scheduleLoad(queue: string): void {
    if (this.#forbiddenQueues.has(queue)) return;
    this.#pendingQueues.add(queue);
    // Rejects only when the connection fails.
    if (!this.#isRunning) this.#runLoop().catch(() => {});
  }

  async #runLoop(): Promise<void> {
    this.#isRunning = true;
    for (let delayMs = MIN_BROWSE_DELAY_MS; this.#pendingQueues.size > 0;) {
      await setTimeout(delayMs, undefined, { signal: this.#sessionSignal });
      for (let deferrals = 0; this.#isSending() && deferrals < MAX_DEFERRALS; deferrals++) {
        await setTimeout(MIN_BROWSE_DELAY_MS, undefined, { signal: this.#sessionSignal });
      }
      const queues = [...this.#pendingQueues];
      this.#pendingQueues.clear();
      const startedAtMs = performance.now();
      await Promise.all(queues.map((queue) => this.#loadPages(queue)));
      // The cost of a browse grows with the queue depth, so wait ten times its duration.
      delayMs = Math.min(Math.max((performance.now() - startedAtMs) * 10, MIN_BROWSE_DELAY_MS), MAX_BROWSE_DELAY_MS);
    }
    this.#isRunning = false;
  }

  async #loadPages(queue: string): Promise<void> {
    const startTimestamp = this.#lastTimestamps.get(queue) ?? 0;
    let lastTimestamp = startTimestamp;
    try {
      await this.#connection.browse(
        queue,
        `JMSTimestamp > ${startTimestamp} AND (${SAMPLE_SELECTOR})`,
        ({ headers }) => {
          lastTimestamp = Math.min(Number(headers.timestamp), Date.now());
        },
      );
    } catch (error) {
      if (!(error instanceof CitrineError)) throw error;
      if (error.code === "BROKER_DOWN") return;
      this.#forbiddenQueues.add(queue);
      const warning =
        "The queue cannot be browsed, so messages for a dead pool may block others. Grant read permission on it";
      return this.#logger.warn({ queue, reason: error.message }, warning);
    }
    if (!(lastTimestamp > startTimestamp)) return;
    this.#lastTimestamps.set(queue, lastTimestamp);
    // The broker may have truncated the browse at its maxBrowsePageSize.
    this.#pendingQueues.add(queue);
  }
}
