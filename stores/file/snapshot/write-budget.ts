import { DAY } from "../../../lib/time/zone/civil.ts";
import type { JournalWriter } from "../journal/writer.ts";

const BYTES_PER_MS = 5e9 / DAY;
/** A busy store must take snapshots often enough to keep its journal short. */
const BYTES_PER_JOURNAL_BYTE = 2;
/** Lets a few snapshots of a small store follow each other without a delay. */
const MAX_BALANCE_BYTES = 512 << 10;

/**
 * A token bucket that limits snapshots to 5 GB a day, or twice the journal's volume if that is more. A snapshot of any
 * size may start once the balance is no longer negative, so a change after an idle period is written at once.
 */
export class WriteBudget {
  #balanceBytes = MAX_BALANCE_BYTES;
  #chargedAt = performance.now();
  readonly #journal: JournalWriter;
  readonly #share: number;
  #journalBytesAtCharge = 0;

  /** `share` is the fraction of the whole budget that this bucket receives. */
  constructor(journal: JournalWriter, share: number) {
    this.#journal = journal;
    this.#share = share;
  }

  /** Call when a snapshot that started at `startedAt` has ended. */
  charge(bytes: number, startedAt: number): void {
    const creditBytes = Math.max((startedAt - this.#chargedAt) * BYTES_PER_MS, this.#getJournalCreditBytes());
    this.#balanceBytes = Math.min(this.#balanceBytes + creditBytes, MAX_BALANCE_BYTES) - bytes / this.#share;
    this.#chargedAt = startedAt;
    this.#journalBytesAtCharge = this.#journal.committedBytes;
  }

  /** Returns the `performance.now()` from which the next snapshot is within the budget. */
  getAvailableAt(): number {
    const isWithinBudget = this.#balanceBytes + this.#getJournalCreditBytes() >= 0;
    return isWithinBudget ? 0 : this.#chargedAt - this.#balanceBytes / BYTES_PER_MS;
  }

  #getJournalCreditBytes(): number {
    return (this.#journal.committedBytes - this.#journalBytesAtCharge) * BYTES_PER_JOURNAL_BYTE;
  }
}
