import { CitrineError } from "../common/errors.ts";
import { type Clock, systemClock } from "../time/clock/clock.ts";
import { withTimeout } from "../time/clock/timeout.ts";
import { type Duration, parseDuration } from "../time/zone/duration.ts";
import { assertNotBuffering, getCurrentActionBuffer } from "./send-buffer.ts";

/** Counts user actions from send to completion, so that a shutdown can tell when they have drained. */
class ActionTracker {
  /** Buffered, queued or running. */
  unfinishedCount = 0;
  /** How many of the unfinished actions are queued on failed state agents, and run only after a restart. */
  #blockedCount = 0;
  #isClosed = false;
  #inErrorHandler = false;
  #drainResolvers: (() => void)[] = [];

  /** Counts a send. After a shutdown only running actions and error handlers may send, as part of the drain. */
  trackSend(): void {
    if (this.#isClosed && !this.#inErrorHandler && !getCurrentActionBuffer()) {
      throw new CitrineError(
        "STATE_AGENTS_SHUT_DOWN",
        "Cannot send to a state agent after shutdownAgents(). Stop the senders, such as the scheduler, first.",
      );
    }
    this.unfinishedCount++;
  }

  runErrorHandler(errorHandler: () => unknown): unknown {
    this.#inErrorHandler = true;
    try {
      return errorHandler();
    } finally {
      this.#inErrorHandler = false;
    }
  }

  untrackSend(): void {
    this.unfinishedCount--;
    this.#resolveIfDrained();
  }

  addBlockedCount(count: number): void {
    this.#blockedCount += count;
    this.#resolveIfDrained();
  }

  close(): Promise<void> {
    this.#isClosed = true;
    return new Promise((resolve) => {
      this.#drainResolvers.push(resolve);
      this.#resolveIfDrained();
    });
  }

  #resolveIfDrained(): void {
    if (this.#isClosed && this.unfinishedCount === this.#blockedCount)
      for (const resolve of this.#drainResolvers.splice(0)) resolve();
  }
}

export const actionTracker = new ActionTracker();

/**
 * Rejects further sends, and resolves when every action already sent has run, along with those that they send.
 * `unfinished` counts the actions that have not: those queued on failed state agents, or remaining after `timeout`.
 */
export async function shutdownAgents(timeout?: Duration, clock: Clock = systemClock): Promise<{ unfinished: number }> {
  assertNotBuffering("shutdownAgents()");
  const timeoutMs = timeout === undefined ? undefined : parseDuration(timeout, ["timeout"]);
  await withTimeout(actionTracker.close(), timeoutMs, () => {}, clock);
  return { unfinished: actionTracker.unfinishedCount };
}
