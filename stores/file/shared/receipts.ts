// Exactly-once commits. A receipt is stored in the same journal frame as the writes that it proves, so the next owner
// has both or neither.
import { type EncodedOutcome, runNamedTransition } from "../../../lib/ipc/named-calls.ts";
import { encodeError } from "../../../lib/ipc/protocol.ts";
import { AbortedCall } from "../../../lib/ipc/remote-claim.ts";
import type { ReceiptRecord } from "../../../lib/model/records.ts";
import type { NamedCall, StoreView, TransactionResult, Transactor, WriteSet } from "../../../lib/store/store.ts";
import { DAY } from "../../../lib/time/zone/civil.ts";

/** A client deletes its receipts as it proceeds and when it closes. This applies to those of a killed process. */
export const RECEIPT_RETENTION_MS = DAY;

export function createReceiptWrites(
  put: ReceiptRecord | undefined,
  deletedIds: readonly string[],
): WriteSet | undefined {
  const receipts = new Map<string, ReceiptRecord | undefined>(deletedIds.map((id) => [id, undefined]));
  if (put) receipts.set(put.id, put);
  return receipts.size === 0 ? undefined : { tables: { receipts }, purgedKeys: [], history: [] };
}

/** Deletes the expired receipts, except those whose id starts with `keptPrefix`. */
export function createPurgeWrites(view: StoreView, keptPrefix?: string): WriteSet | undefined {
  const expired = view
    .getAll("receipts")
    .filter(({ id, purgeAt }) => purgeAt <= view.now && !(keptPrefix && id.startsWith(keptPrefix)));
  return createReceiptWrites(
    undefined,
    expired.map(({ id }) => id),
  );
}

/** Commits the calls of one client. */
export class ClientCommitter {
  readonly #store: Transactor;
  readonly #prefix: string;
  readonly #onWrite: () => void;
  /** The requests that may have a stored receipt. */
  readonly #requestIds = new Set<number>();

  constructor(store: Transactor, clientId: string, onWrite: () => void) {
    this.#store = store;
    this.#prefix = `${clientId}/`;
    this.#onWrite = onWrite;
  }

  /** Finds this client's receipts, and purges the expired ones of others. */
  load(): Promise<void> {
    return this.#store.transact((view) => {
      for (const { id } of view.getAll("receipts"))
        if (id.startsWith(this.#prefix)) this.#requestIds.add(Number(id.slice(this.#prefix.length)));
      return { writes: createPurgeWrites(view, this.#prefix), result: undefined };
    });
  }

  /** Resolves with the response to each call. A call that has a receipt does not run again. */
  commit(requestId: number, oldestPendingId: number, calls: readonly NamedCall[]): Promise<unknown[]> {
    const id = this.#prefix + requestId;
    let receipts: (EncodedOutcome | null | undefined)[] | undefined;
    let hasNewReceipt = false;
    const decideCall = (view: StoreView, index: number): TransactionResult<EncodedOutcome> => {
      receipts ??= JSON.parse(view.get("receipts", id)?.response ?? "[]") as [];
      const stored = receipts[index];
      if (stored) return { writes: undefined, result: stored };
      const { writes, result } = runNamedTransition(view, calls[index] as NamedCall);
      receipts[index] = result.receipt;
      hasNewReceipt ||= result.receipt !== undefined;
      if (writes) this.#onWrite();
      return { writes, result: result.outcome };
    };
    const responses = calls.map((_, index) =>
      this.#store.transact((view) => decideCall(view, index)).catch(toFailureResponse),
    );
    // Transactions that are queued in one tick share a frame. Its failure reaches the client through `responses`.
    const decideReceipt = ({ now }: StoreView): TransactionResult<void> => {
      if (!hasNewReceipt) return { writes: undefined, result: undefined };
      const receipt = { id, response: JSON.stringify(receipts), purgeAt: now + RECEIPT_RETENTION_MS };
      this.#requestIds.add(requestId);
      return { writes: createReceiptWrites(receipt, this.#takeIdsBefore(oldestPendingId)), result: undefined };
    };
    this.#store.transact(decideReceipt).catch(() => {});
    return Promise.all(responses);
  }

  deleteReceipts(): Promise<void> {
    return this.#store.transact(() => ({
      writes: createReceiptWrites(undefined, this.#takeIdsBefore(Infinity)),
      result: undefined,
    }));
  }

  #takeIdsBefore(limit: number): string[] {
    const ids: string[] = [];
    for (const requestId of this.#requestIds)
      if (requestId < limit && this.#requestIds.delete(requestId)) ids.push(this.#prefix + requestId);
    return ids;
  }
}

function toFailureResponse(error: unknown): unknown {
  return error instanceof AbortedCall ? { result: error.result } : { error: encodeError(error) };
}
