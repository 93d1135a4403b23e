// Output first fills the log's head, which is segment 0 and is stored completely. The rest is its tail: a ring buffer in
// memory, which is flushed at a limited rate into further segments, of which only the latest are retained. So output
// beyond `maxRunSize` is mostly dropped before it costs a redaction or a write.
import { getErrorMessage } from "../common/errors.ts";
import { alignToCodePoint } from "../common/format.ts";
import type { Fire } from "../model/fire.ts";
import type { FireRecord } from "../model/records.ts";
import { Secrets } from "../secrets/secrets.ts";
import { StreamRedactor } from "../secrets/stream-redactor.ts";
import type { RunLogStore } from "../store/run-log-store.ts";
import type { Clock } from "../time/clock/clock.ts";
import { createLogId, type LogHeader, type LogLine, type LogStream } from "./format.ts";
import { type OutputBatch, OutputBuffer } from "./output-buffer.ts";

const MAX_TAIL_BYTES = 1024 * 1024;
const MAX_CHUNK_LENGTH = 16 * 1024;
/** Redacting and encoding one batch blocks the event loop. */
const BATCH_BYTES = 128 * 1024;
const HIGH_WATER_MARK_BYTES = 2 * BATCH_BYTES;
const FLUSH_DELAY_MS = 200;
/** For the tail, and after a failure. */
const SLOW_FLUSH_DELAY_MS = 1000;

/** The property of a scheduler's `Fire` that returns its writer. */
export const RUN_LOG = Symbol("runLog");

/** Returns undefined if logs are off, or if `fire` does not come from a scheduler. */
export const getRunLog = (fire: Fire): RunLogWriter | undefined => Reflect.get(fire, RUN_LOG);

export type RunLogSink = Pick<RunLogStore, "append" | "deleteSegment">;

interface Segment {
  readonly index: number;
  size: number;
}

/** Writes the log of one attempt. It does no I/O until the first `write`, and never throws or rejects. */
export class RunLogWriter {
  /** A handler records its own secrets here before it writes. */
  readonly secrets = new Secrets();
  readonly #fire: FireRecord;
  readonly #sink: RunLogSink;
  readonly #clock: Clock;
  readonly #tailBytes: number;
  readonly #chunkLength: number;
  readonly #redactors = new Map<LogStream, StreamRedactor>();
  readonly #head: OutputBuffer;
  readonly #tailSegments: Segment[] = [];
  #tail: OutputBuffer;
  /** The former `#tail` that is being flushed. */
  #flushingTail: OutputBuffer | undefined;
  #remainingHeadBytes: number;
  /** Set by the first `write`. */
  #id: string | undefined;
  #outputOffset = 0;
  /** Encoded lines that are not yet stored. They belong to the last segment. */
  #unstoredLines = "";
  #timer: NodeJS.Timeout | undefined;
  #flushing: Promise<void> | undefined;
  #drained: PromiseWithResolvers<void> | undefined;
  /** Why the last flush failed. */
  #flushError: string | undefined;
  #isClosed = false;

  constructor(fire: FireRecord, sink: RunLogSink, clock: Clock, maxBytes: number) {
    this.#fire = fire;
    this.#sink = sink;
    this.#clock = clock;
    this.#tailBytes = Math.min(MAX_TAIL_BYTES, Math.ceil(maxBytes / 2));
    this.#remainingHeadBytes = maxBytes - this.#tailBytes;
    this.#chunkLength = Math.min(MAX_CHUNK_LENGTH, Math.ceil(this.#tailBytes / 16));
    this.#head = new OutputBuffer(this.#chunkLength);
    this.#tail = new OutputBuffer(this.#chunkLength);
  }

  /** Returns a promise if the caller should wait for it before it writes more. */
  write(stream: LogStream, text: string): Promise<void> | undefined {
    if (this.#isClosed || text === "") return undefined;
    if (this.#id === undefined) this.#writeHeader();
    const at = this.#clock.now();
    for (let start = 0, end = 0; start < text.length; start = end) {
      end = alignToCodePoint(text, start + this.#chunkLength);
      const chunk = text.slice(start, end);
      if (this.#remainingHeadBytes > 0) this.#remainingHeadBytes -= this.#head.push(at, stream, chunk);
      else this.#tail.push(at, stream, chunk);
    }
    this.#tail.dropOldest(this.#tailBytes);
    if (this.#flushError !== undefined) this.#head.dropOldest(MAX_TAIL_BYTES);
    if (this.#flushError !== undefined || this.#head.size < HIGH_WATER_MARK_BYTES) return void this.#scheduleFlush();
    this.#drained ??= Promise.withResolvers();
    const { promise } = this.#drained;
    void this.#startFlush();
    return promise;
  }

  /** Returns undefined if nothing was written. Otherwise stores the rest, and resolves with the reason if that fails. */
  close(): Promise<string | undefined> | undefined {
    this.#isClosed = true;
    if (this.#id === undefined) return undefined;
    return Promise.resolve(this.#flushing)
      .then(() => this.#startFlush())
      .then(() => this.#flushError);
  }

  #writeHeader(): void {
    const { id: fire, trigger, job, scheduledAt } = this.#fire;
    this.#id = createLogId(this.#fire);
    this.#unstoredLines = `${JSON.stringify({ fire, trigger, job, scheduledAt } satisfies LogHeader)}\n`;
  }

  /** The timer uses real time, so that output can be followed while a manual clock stands still. */
  #scheduleFlush(): void {
    if (this.#timer || this.#flushing) return;
    const delayMs = this.#flushError === undefined && this.#head.size > 0 ? FLUSH_DELAY_MS : SLOW_FLUSH_DELAY_MS;
    this.#timer = setTimeout(() => this.#startFlush(), delayMs).unref();
  }

  #startFlush(): Promise<void> {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#flushing ??= this.#flush()
      .then(() => undefined, getErrorMessage)
      .then((error) => {
        this.#flushError = error;
        this.#flushing = undefined;
        this.#signalDrained();
        const hasBacklog = error !== undefined || this.#head.size + this.#tail.size > 0;
        if (hasBacklog && !this.#isClosed) this.#scheduleFlush();
      });
    return this.#flushing;
  }

  async #flush(): Promise<void> {
    const isFinal = this.#isClosed;
    if (isFinal) await this.secrets.recordEnvironmentInBatch();
    if (this.#flushError !== undefined) await this.#storeLines();
    // Small writes that arrive meanwhile wait for the next flush, unless they precede the tail.
    while (this.#head.size > 0) {
      this.#encodeBatch(this.#head.takeBatch(BATCH_BYTES));
      if (this.#head.size < HIGH_WATER_MARK_BYTES) this.#signalDrained();
      if (!isFinal || this.#head.size + this.#tail.size > 0) await this.#storeLines();
      if (!isFinal && this.#remainingHeadBytes > 0 && this.#head.size < BATCH_BYTES) return;
    }
    await this.#flushTail();
    if (this.#tail.size > 0) {
      this.#flushingTail = this.#tail;
      this.#tail = new OutputBuffer(this.#chunkLength);
      await this.#flushTail();
    }
    if (!isFinal) return;
    for (const [stream, redactor] of this.#redactors) this.#encodeLine(this.#clock.now(), stream, redactor.end());
    await this.#storeLines();
  }

  async #flushTail(): Promise<void> {
    const segments = this.#tailSegments;
    const segmentBytes = this.#tailBytes / 4;
    while (this.#flushingTail?.size) {
      const batch = this.#flushingTail.takeBatch(Math.min(BATCH_BYTES, segmentBytes));
      const last = segments.at(-1);
      if (last && !batch.gap && last.size < segmentBytes) last.size += batch.size;
      else segments.push({ index: (last?.index ?? 0) + 1, size: batch.size });
      this.#encodeBatch(batch);
      await this.#storeLines();
      while (segments.slice(1).reduce((total, { size }) => total + size, 0) >= this.#tailBytes) {
        await this.#sink.deleteSegment(this.#id as string, (segments[0] as Segment).index);
        segments.shift();
      }
    }
  }

  #encodeBatch({ gap, chunks }: OutputBatch): void {
    this.#outputOffset += gap?.bytes ?? 0;
    for (const [stream, suffix] of gap?.suffixes ?? [])
      this.#outputOffset += Buffer.byteLength(this.#getRedactor(stream).skip(suffix));
    for (const { at, stream, text } of chunks) this.#encodeLine(at, stream, this.#getRedactor(stream).push(text));
  }

  #encodeLine(at: number, stream: LogStream, text: string): void {
    if (text === "") return;
    this.#unstoredLines += `${JSON.stringify({ at, stream, offset: this.#outputOffset, text } satisfies LogLine)}\n`;
    this.#outputOffset += Buffer.byteLength(text);
  }

  async #storeLines(): Promise<void> {
    if (this.#unstoredLines === "") return;
    // A failed append may have left an incomplete line.
    const separator = this.#flushError === undefined ? "" : "\n";
    await this.#sink.append(this.#id as string, this.#tailSegments.at(-1)?.index ?? 0, separator + this.#unstoredLines);
    this.#unstoredLines = "";
    this.#flushError = undefined;
  }

  #getRedactor(stream: LogStream): StreamRedactor {
    return this.#redactors.getOrInsertComputed(stream, () => new StreamRedactor(this.secrets));
  }

  #signalDrained(): void {
    this.#drained?.resolve();
    this.#drained = undefined;
  }
}
