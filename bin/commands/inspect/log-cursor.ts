import type { LogChunk } from "../../../lib/run-logs/reader.ts";
import type { Connection } from "../../connection/types.ts";

/** A position in the log of a fire, which outlasts reconnections. */
export class LogCursor {
  chunkCount = 0;
  readonly #fireId: string;
  readonly #attempt: number | undefined;
  #after: string | undefined;

  /** Without `attempt`, it reads all attempts. */
  constructor(fireId: string, attempt?: number) {
    this.#fireId = fireId;
    this.#attempt = attempt;
  }

  /** Passes each stored page that it has not read yet to `consume`. Returns whether the log is complete. */
  async readStored({ scheduler }: Connection, consume: (chunks: LogChunk[]) => Promise<void>): Promise<boolean> {
    for (;;) {
      const query = { attempt: this.#attempt, after: this.#after };
      const { chunks, next, isComplete } = await scheduler.readLog(this.#fireId, query);
      await consume(chunks);
      this.#after = next;
      this.chunkCount += chunks.length;
      if (isComplete || chunks.length === 0) return isComplete;
    }
  }
}
