import { getErrorMessage } from "../../../lib/common/errors.ts";
import type { Logger } from "../../../lib/common/logger.ts";
import type { Database } from "../connection/database.ts";
import type { Counters } from "../queries/counters.ts";

/**
 * Reports the writes in external transactions that commit. It reads each writer's commit marker, which unlike a
 * notification cannot be lost, and unlike the transaction's status reflects a rollback to a savepoint.
 */
export class CommitWatcher {
  readonly #database: Database;
  readonly #counters: Counters;
  readonly #logger: Logger;
  readonly #watchesByWriter = new Map<string, { readonly transactionId: string; onCommit(): void }>();
  #lastCheck: Promise<void> = Promise.resolve();
  #isCheckQueued = false;

  constructor(database: Database, counters: Counters, logger: Logger) {
    this.#database = database;
    this.#counters = counters;
    this.#logger = logger;
  }

  watchTransaction(writerId: string, transactionId: string, onCommit: () => void): void {
    this.#watchesByWriter.set(writerId, { transactionId, onCommit });
  }

  /** Calls `onCommit` for each watched write that has committed, in the order of the writes. Never rejects. */
  checkTransactions(): Promise<void> {
    if (this.#watchesByWriter.size > 0 && !this.#isCheckQueued) {
      this.#isCheckQueued = true;
      this.#lastCheck = this.#lastCheck
        .then(() => this.#runCheck())
        .catch((error) =>
          this.#logger.debug({ error: getErrorMessage(error) }, "Could not check external transactions"),
        );
    }
    return this.#lastCheck;
  }

  async #runCheck(): Promise<void> {
    this.#isCheckQueued = false;
    const watches = this.#watchesByWriter;
    if (watches.size === 0 || this.#database.problem) return;
    const transactionIds = new Map(watches.entries().map(([writerId, watch]) => [writerId, watch.transactionId]));
    const ended = await this.#database.withSession((session) =>
      this.#counters.takeCommitMarkers(session, transactionIds),
    );
    for (const [writerId, { onCommit }] of watches) {
      if (ended.has(writerId)) watches.delete(writerId);
      if (ended.get(writerId)) onCommit();
    }
  }
}
