import { MAX_MATCH_LENGTH } from "../secrets/encodings.ts";
import type { LogStream } from "./format.ts";

/** Counted for each chunk, so that the limits also hold for output in tiny pieces. */
const CHUNK_OVERHEAD_BYTES = 64;

export interface OutputChunk {
  readonly at: number;
  readonly stream: LogStream;
  text: string;
  /** Of `text` in UTF-8. */
  bytes: number;
}

/** The output that was dropped before a buffer's first chunk. */
export interface OutputGap {
  bytes: number;
  /** The end of each stream's dropped text, in which a secret may have begun. */
  readonly suffixes: Map<LogStream, string>;
}

export interface OutputBatch {
  readonly gap: OutputGap | undefined;
  readonly chunks: readonly OutputChunk[];
  readonly size: number;
}

const getChunkSize = (chunk: OutputChunk): number => chunk.bytes + CHUNK_OVERHEAD_BYTES;

/** A queue of output that is not yet redacted or stored. */
export class OutputBuffer {
  /** In bytes, including the overhead. */
  size = 0;
  readonly #chunks: OutputChunk[] = [];
  readonly #maxChunkLength: number;
  #gap: OutputGap | undefined;

  constructor(maxChunkLength: number) {
    this.#maxChunkLength = maxChunkLength;
  }

  /** Returns the increase of `size`. */
  push(at: number, stream: LogStream, text: string): number {
    const bytes = Buffer.byteLength(text);
    const last = this.#chunks.at(-1);
    const canMerge =
      last?.at === at && last.stream === stream && last.text.length + text.length <= this.#maxChunkLength;
    if (canMerge) {
      last.text += text;
      last.bytes += bytes;
    } else this.#chunks.push({ at, stream, text, bytes });
    const increase = canMerge ? bytes : bytes + CHUNK_OVERHEAD_BYTES;
    this.size += increase;
    return increase;
  }

  /** Drops the oldest chunks for as long as at least `minSize` remains. */
  dropOldest(minSize: number): void {
    for (let chunk = this.#chunks[0]; chunk && this.size - getChunkSize(chunk) >= minSize; chunk = this.#chunks[0]) {
      this.#chunks.shift();
      this.size -= getChunkSize(chunk);
      this.#gap ??= { bytes: 0, suffixes: new Map() };
      this.#gap.bytes += chunk.bytes;
      const earlierText = chunk.text.length < MAX_MATCH_LENGTH ? (this.#gap.suffixes.get(chunk.stream) ?? "") : "";
      this.#gap.suffixes.set(chunk.stream, (earlierText + chunk.text).slice(-MAX_MATCH_LENGTH));
    }
  }

  /** Removes the oldest chunks until their size reaches `minSize`. */
  takeBatch(minSize: number): OutputBatch {
    let [count, size] = [0, 0];
    while (count < this.#chunks.length && size < minSize) size += getChunkSize(this.#chunks[count++] as OutputChunk);
    const batch = { gap: this.#gap, chunks: this.#chunks.splice(0, count), size };
    this.#gap = undefined;
    this.size -= size;
    return batch;
  }
}
