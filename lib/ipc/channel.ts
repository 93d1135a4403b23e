// Messages over a stream. Each is JSON in UTF-8, preceded by its length in bytes as a 32-bit big-endian integer.
import type { Duplex } from "node:stream";

const HEADER_BYTES = 4;
const MAX_UNSENT_BYTES = 1 << 20;

export interface ChannelListener {
  /** An exception closes the channel. */
  onMessage(message: never, byteLength: number): void;
  /** `error` is set if the peer violated the protocol. */
  onClose(error: unknown): void;
  /** While it returns false, nothing is read from the stream. Call `resume` when that may have changed. */
  canReceive?(): boolean;
}

export class Channel {
  /** A longer message closes the channel before it is buffered. */
  maxMessageBytes: number;
  readonly #stream: Duplex;
  readonly #listener: ChannelListener;
  #chunks: Buffer[] = [];
  #bufferedBytes = 0;
  /** `#chunks` has no complete message below this size. */
  #requiredBytes = HEADER_BYTES;
  #isClosed = false;

  constructor(stream: Duplex, maxMessageBytes: number, listener: ChannelListener) {
    this.maxMessageBytes = maxMessageBytes;
    this.#stream = stream;
    this.#listener = listener;
    const close = (): void => this.close();
    stream.on("error", close).on("end", close).on("close", close);
    stream.on("data", (chunk: Buffer) => {
      this.#chunks.push(chunk);
      this.#bufferedBytes += chunk.length;
      this.resume();
    });
    stream.resume();
    if (stream.destroyed) process.nextTick(close);
  }

  /** The peer is not reading as fast as this side sends. */
  get isCongested(): boolean {
    return this.#stream.writableLength > MAX_UNSENT_BYTES;
  }

  /** The messages of one tick are sent with one system call. */
  send(json: string): void {
    if (this.#isClosed) return;
    const length = Buffer.byteLength(json);
    const frame = Buffer.allocUnsafe(HEADER_BYTES + length);
    frame.write(json, frame.writeUInt32BE(length));
    const stream = this.#stream;
    if (stream.writableCorked === 0) {
      stream.cork();
      process.nextTick(() => stream.uncork());
    }
    stream.write(frame);
  }

  /** Delivers the buffered messages, for as long as the listener can receive them. */
  resume(): void {
    try {
      while (!this.#isClosed && this.#listener.canReceive?.() !== false) {
        const payload = this.#takePayload();
        if (!payload) return void this.#stream.resume();
        this.#listener.onMessage(JSON.parse(payload.toString()) as never, payload.length);
      }
      this.#stream.pause();
    } catch (error) {
      this.close(error);
    }
  }

  /** Discards what has not been sent. */
  close(error?: unknown): void {
    if (this.#isClosed) return;
    this.#isClosed = true;
    this.#chunks = [];
    this.#stream.destroy();
    this.#listener.onClose(error);
  }

  #takePayload(): Buffer | undefined {
    if (this.#bufferedBytes < this.#requiredBytes) return undefined;
    const bytes = this.#chunks.length === 1 ? (this.#chunks[0] as Buffer) : Buffer.concat(this.#chunks);
    const length = bytes.readUInt32BE();
    if (length > this.maxMessageBytes)
      throw new RangeError(`A message of ${length} bytes exceeds the limit of ${this.maxMessageBytes}.`);
    const end = HEADER_BYTES + length;
    if (bytes.length < end) {
      this.#chunks = [bytes];
      this.#requiredBytes = end;
      return undefined;
    }
    this.#chunks = bytes.length > end ? [bytes.subarray(end)] : [];
    this.#bufferedBytes -= end;
    this.#requiredBytes = HEADER_BYTES;
    return bytes.subarray(HEADER_BYTES, end);
  }
}
