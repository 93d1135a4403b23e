// V8 starts a full garbage collection for every 64 MB of buffers that are allocated while little else is. For a snapshot
// of a million records that would be seven, so these functions reuse and free their large buffers.
import { pipeline } from "node:stream";
import { finished } from "node:stream/promises";
import { createGunzip, createGzip } from "node:zlib";

/** Requests the next of `chunks` only once it has consumed the previous one, so the source may reuse its buffer. */
export async function* gzipChunks(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const output: Buffer[] = [];
  const gzip = createGzip({ level: 1, chunkSize: 1 << 18 }).on("data", (bytes) => output.push(bytes));
  const ended = finished(gzip);
  ended.catch(() => {});
  try {
    for await (const chunk of chunks) {
      // After an error, the callback of `write` is never called.
      await Promise.race([ended, new Promise((resolve) => gzip.write(chunk, resolve))]);
      yield* output.splice(0);
    }
    gzip.end();
    await ended;
    yield* output;
  } finally {
    gzip.destroy();
  }
}

/** A chunk, of the source and of the result, is valid until the next is requested. */
export async function* gunzipChunks(chunks: AsyncIterable<Buffer>, chunkBytes: number): AsyncGenerator<Buffer> {
  async function* copyChunks(): AsyncGenerator<Buffer> {
    for await (const chunk of chunks) yield Buffer.from(chunk);
  }
  for await (const chunk of pipeline(copyChunks(), createGunzip({ chunkSize: chunkBytes }), () => {})) {
    yield chunk;
    // zlib no longer writes to a buffer that it has filled.
    if (chunk.length === chunk.buffer.byteLength) chunk.buffer.transfer(0);
  }
}
