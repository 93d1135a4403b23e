import { Semaphore } from "../../common/semaphore.ts";

/** Limits how many publishers have an open channel. At the limit, the one that has been idle longest closes its own. */
export class ChannelLimiter {
  /** For each idle publisher, the function that closes its channel and then calls `release`. */
  readonly #idleClosers = new Set<() => void>();
  readonly #permits: Semaphore;

  constructor(limit: number) {
    this.#permits = new Semaphore(limit);
  }

  async acquire(): Promise<void> {
    const waiting = this.#permits.acquire();
    if (!waiting) return;
    const [closeOldest] = this.#idleClosers;
    if (closeOldest && this.#idleClosers.delete(closeOldest)) closeOldest();
    await waiting;
  }

  release(): void {
    this.#permits.release();
  }

  markIdle(close: () => void): void {
    if (this.#permits.hasWaiters) close();
    else this.#idleClosers.add(close);
  }

  unmarkIdle(close: () => void): void {
    this.#idleClosers.delete(close);
  }
}
