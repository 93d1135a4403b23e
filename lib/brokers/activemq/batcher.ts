import type { StompConnection } from "./connection.ts";
import type { SendFrame } from "./messages.ts";

const MAX_BATCH_MESSAGES = 1000;
const MAX_BATCH_BYTES = 1024 * 1024;

interface Batch {
  readonly transaction: string;
  readonly sends: { send: SendFrame; confirm(receipt?: Promise<unknown>): void }[];
  byteCount: number;
}

/** Group commit: ActiveMQ syncs its disk once per transaction, so sends that arrive during one join the next. */
export class Batcher {
  readonly #connection: StompConnection;
  readonly #queuedBatches: Batch[] = [];
  /** The batch whose transaction has begun and still accepts messages, which are written immediately. */
  #openBatch: Batch | undefined;
  #errorCount = 0;
  isBusy = false;

  constructor(connection: StompConnection) {
    this.#connection = connection;
    connection.onUnmatchedError = () => this.#errorCount++;
  }

  send(send: SendFrame): Promise<unknown> {
    const batch = this.#getAvailableBatch();
    if (!this.isBusy) void this.#drain();
    if (batch === this.#openBatch) this.#write(batch, send);
    batch.byteCount += send.body.length;
    return new Promise((confirm) => batch.sends.push({ send, confirm }));
  }

  #getAvailableBatch(): Batch {
    const last = this.#queuedBatches.at(-1) ?? this.#openBatch;
    if (last && last.sends.length < MAX_BATCH_MESSAGES && last.byteCount < MAX_BATCH_BYTES) return last;
    const batch = { transaction: this.#connection.generateId(), sends: [], byteCount: 0 };
    this.#queuedBatches.push(batch);
    return batch;
  }

  async #drain(): Promise<void> {
    this.isBusy = true;
    for (let batch = this.#queuedBatches.shift(); batch; batch = this.#queuedBatches.shift()) {
      if (await this.#commit(batch)) for (const { confirm } of batch.sends) confirm();
      else await this.#sendIndividually(batch);
    }
    this.isBusy = false;
  }

  async #commit(batch: Batch): Promise<boolean> {
    const { transaction, sends } = batch;
    const errorCount = this.#errorCount;
    this.#connection.write("BEGIN", { transaction });
    for (const { send } of sends) this.#write(batch, send);
    // Yield, so that concurrent callers and those just confirmed can join this batch.
    this.#openBatch = batch;
    await new Promise(setImmediate);
    this.#openBatch = undefined;
    // After some errors, COMMIT succeeds without the rejected message.
    return this.#connection.request("COMMIT", { transaction }).then(
      () => this.#errorCount === errorCount,
      () => false,
    );
  }

  /** Requests no receipt, which would cost a disk sync, so an ERROR frame does not identify its message. */
  #write({ transaction }: Batch, { headers, body }: SendFrame): void {
    this.#connection.write("SEND", { transaction, ...headers }, body);
  }

  /** Resends each message with a receipt, so that only those that the broker rejects fail. */
  async #sendIndividually({ sends }: Batch): Promise<void> {
    const receipts = sends.map(({ send }) => this.#connection.request("SEND", send.headers, send.body));
    for (const [index, { confirm }] of sends.entries()) confirm(receipts[index]);
    await Promise.allSettled(receipts);
  }
}
