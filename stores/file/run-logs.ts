// Each segment is a file `logs/XX/ID.SEGMENT.jsonl`, where XX are the first two characters of the id. The files need
// neither the directory's lock nor its owner, so every process that shares the directory uses them directly.
import { appendFile, open, stat, statfs } from "node:fs/promises";
import { join } from "node:path";
import { batchAppends, type LogAppend, MAX_BATCHED_APPENDS } from "../../lib/store/append-batcher.ts";
import type { RunLogStore, SegmentPosition, StoredLines } from "../../lib/store/run-log-store.ts";
import { systemDisk } from "./io/disk.ts";
import { hasErrorCode } from "./io/errors.ts";

const BUCKET_PATTERN = /^[\da-f]{2}$/;
const FILE_NAME_PATTERN = /^([\da-f]+_\d+_-?\d+(?:_[\da-f]+){3})\.(\d+)\.jsonl$/;
/** Logs leave this much of the file system, or a tenth of a small one, to the journal. */
const RESERVED_BYTES = 256 * 2 ** 20;
const SPACE_CHECK_INTERVAL_MS = 1000;
/** Leaves the rest of libuv's thread pool to the journal. */
const MAX_OPEN_FILES = 3;
/** A file that another process is still writing may count with its former size for this long. */
const SIZE_CACHE_TTL_MS = 60_000;

interface SegmentFile {
  readonly id: string;
  readonly segment: number;
}

/** Another process may delete a file between a listing and its use. */
const ignoreMissing = (error: unknown): undefined => {
  if (!hasErrorCode(error, "ENOENT")) throw error;
};

/** A file in place of the directory prevents appends, which report it. For a reader there are simply no logs. */
const listDirectory = (path: string): Promise<string[]> =>
  systemDisk.list(path).catch((error) => (hasErrorCode(error, "ENOTDIR") ? [] : Promise.reject(error)));

export class FileRunLogs implements RunLogStore {
  readonly defaultMaxBytes = 2 ** 30;
  readonly maxConcurrentWrites = MAX_BATCHED_APPENDS;
  readonly append = batchAppends((batch) => this.#appendBatch(batch));
  readonly #directory: string;
  /** What may be written before the free space is checked again. */
  #writeAllowance = { remainingBytes: 0, expiresAtMs: 0 };
  /** By path. At a high rate of runs, each listing would otherwise `stat` tens of thousands of unchanged files. */
  readonly #cachedSizes = new Map<string, number>();
  #cacheTimer: NodeJS.Timeout | undefined;

  constructor(stateDirectory: string) {
    this.#directory = join(stateDirectory, "logs");
  }

  async #appendBatch(batch: readonly LogAppend[]): Promise<void> {
    const remaining = batch.values();
    const appendRemaining = async (): Promise<void> => {
      for (const append of remaining) await this.#appendToFile(append);
    };
    // A retry must not overlap with an append of the failed batch.
    const results = await Promise.allSettled(Array.from({ length: MAX_OPEN_FILES }, appendRemaining));
    for (const result of results) if (result.status === "rejected") throw result.reason;
  }

  async #appendToFile({ id, segment, lines }: LogAppend): Promise<void> {
    const data = Buffer.from(lines);
    const path = this.#getPath({ id, segment });
    const appendData = async (): Promise<void> => {
      await this.#reserveSpace(data.length);
      await appendFile(path, data, { mode: 0o600 }).finally(() => this.#cachedSizes.delete(path));
    };
    try {
      await appendData();
    } catch (error) {
      ignoreMissing(error);
      await systemDisk.createDirectory(this.#directory, true);
      await systemDisk.createDirectory(join(this.#directory, id.slice(0, 2)), true);
      await appendData();
    }
  }

  async read(id: string, position: SegmentPosition, maxBytes: number): Promise<StoredLines | undefined> {
    // Listed before they are read, so that a segment which has a successor is already complete.
    const files = (await this.#listFiles(id)).filter((file) => file.id === id && file.segment >= position.segment);
    for (const { segment } of files.sort((a, b) => a.segment - b.segment)) {
      await using handle = await open(this.#getPath({ id, segment }), "r").catch(ignoreMissing);
      if (!handle) continue;
      const offset = segment === position.segment ? position.offset : 0;
      const { buffer, bytesRead } = await handle.read(Buffer.allocUnsafe(maxBytes), 0, maxBytes, offset);
      const length = buffer.subarray(0, bytesRead).lastIndexOf("\n") + 1;
      if (length > 0) return { lines: buffer.toString("utf8", 0, length), next: { segment, offset: offset + length } };
      // No line is this long, so these bytes are corrupt.
      if (bytesRead === maxBytes) return { lines: "", next: { segment, offset: offset + bytesRead } };
    }
    return undefined;
  }

  deleteSegment(id: string, segment: number): Promise<void> {
    return systemDisk.remove(this.#getPath({ id, segment }));
  }

  async deleteLogs(ids: readonly string[]): Promise<void> {
    const idSet = new Set(ids);
    for (const bucket of new Set(ids.map((id) => id.slice(0, 2)))) {
      for (const file of await this.#listFiles(bucket))
        if (idSet.has(file.id)) await systemDisk.remove(this.#getPath(file));
    }
  }

  async listIds(prefix: string): Promise<string[]> {
    return [...new Set((await this.#listFiles(prefix)).map(({ id }) => id))];
  }

  async listSizes(): Promise<Map<string, number>> {
    const sizes = new Map<string, number>();
    // One call at a time, which leaves the thread pool to the journal.
    for (const file of await this.#listFiles("")) {
      const path = this.#getPath(file);
      const size = this.#cachedSizes.get(path) ?? (await stat(path).catch(ignoreMissing))?.size;
      if (size === undefined) continue;
      this.#cachedSizes.set(path, size);
      sizes.set(file.id, (sizes.get(file.id) ?? 0) + size);
    }
    this.#cacheTimer ??= setTimeout(() => {
      this.#cacheTimer = undefined;
      this.#cachedSizes.clear();
    }, SIZE_CACHE_TTL_MS).unref();
    return sizes;
  }

  #getPath({ id, segment }: SegmentFile): string {
    return `${this.#directory}/${id.slice(0, 2)}/${id}.${segment}.jsonl`;
  }

  async #listFiles(prefix: string): Promise<SegmentFile[]> {
    const buckets = prefix === "" ? await listDirectory(this.#directory) : [prefix.slice(0, 2)];
    const files: SegmentFile[] = [];
    for (const bucket of buckets.filter((name) => BUCKET_PATTERN.test(name))) {
      for (const name of await listDirectory(join(this.#directory, bucket))) {
        const [, id, segment] = (name.startsWith(prefix || bucket) && FILE_NAME_PATTERN.exec(name)) || [];
        if (id) files.push({ id, segment: Number(segment) });
      }
    }
    return files;
  }

  async #reserveSpace(bytes: number): Promise<void> {
    if (bytes > this.#writeAllowance.remainingBytes || performance.now() > this.#writeAllowance.expiresAtMs) {
      const { bavail, blocks, bsize } = await statfs(this.#directory);
      const reservedBytes = Math.min(RESERVED_BYTES, (blocks * bsize) / 10);
      // Some FUSE file systems report no size.
      const remainingBytes = blocks === 0 ? Infinity : bavail * bsize - reservedBytes;
      if (bytes > remainingBytes) {
        throw new Error(
          `The file system of ${this.#directory} has only ${bavail * bsize} bytes free. Free some space, or lower logs.maxSize.`,
        );
      }
      this.#writeAllowance = { remainingBytes, expiresAtMs: performance.now() + SPACE_CHECK_INTERVAL_MS };
    }
    this.#writeAllowance.remainingBytes -= bytes;
  }
}
