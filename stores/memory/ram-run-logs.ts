import type { RunLogStore, SegmentPosition, StoredLines } from "../../lib/store/run-log-store.ts";

/** Buffers keep the output outside the JavaScript heap. An offset is the index of an append in its segment. */
export class RamRunLogs implements RunLogStore {
  readonly defaultMaxBytes = 32 * 2 ** 20;
  readonly maxConcurrentWrites = Infinity;
  /** A log's segments are created in ascending order, which the inner map preserves. */
  readonly #logs = new Map<string, Map<number, Buffer[]>>();

  async append(id: string, segment: number, lines: string): Promise<void> {
    // A slice of Node's shared pool would keep all of the pool alive.
    const data = Buffer.allocUnsafeSlow(Buffer.byteLength(lines));
    data.write(lines);
    this.#logs.getOrInsert(id, new Map()).getOrInsert(segment, []).push(data);
  }

  async read(id: string, position: SegmentPosition, maxBytes: number): Promise<StoredLines | undefined> {
    for (const [segment, appends] of this.#logs.get(id) ?? []) {
      if (segment < position.segment) continue;
      let offset = segment === position.segment ? position.offset : 0;
      let lines = "";
      while (offset < appends.length && lines.length < maxBytes) lines += appends[offset++];
      if (lines !== "") return { lines, next: { segment, offset } };
    }
    return undefined;
  }

  async deleteSegment(id: string, segment: number): Promise<void> {
    this.#logs.get(id)?.delete(segment);
  }

  async deleteLogs(ids: readonly string[]): Promise<void> {
    for (const id of ids) this.#logs.delete(id);
  }

  async listIds(prefix: string): Promise<string[]> {
    return [...this.#logs.keys().filter((id) => id.startsWith(prefix))];
  }

  async listSizes(): Promise<Map<string, number>> {
    const sizes = new Map<string, number>();
    for (const [id, segments] of this.#logs) {
      let bytes = 0;
      for (const appends of segments.values()) for (const { length } of appends) bytes += length;
      sizes.set(id, bytes);
    }
    return sizes;
  }
}
