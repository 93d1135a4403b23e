const MAX_CHUNK_LENGTH = 512;

/** A sorted list of short arrays. Appending and removing the first item, as a queue does, need no search. */
export class SortedList<T> {
  #chunks: T[][] = [];
  readonly #compare: (a: T, b: T) => number;

  constructor(compare: (a: T, b: T) => number) {
    this.#compare = compare;
  }

  get first(): T | undefined {
    return this.#chunks[0]?.[0];
  }

  get last(): T | undefined {
    return this.#chunks.at(-1)?.at(-1);
  }

  /** Returns false, and does nothing, if the list contains `item`. */
  add(item: T): boolean {
    const last = this.#chunks.at(-1);
    if (!last || this.#compare(last.at(-1) as T, item) < 0) {
      if (last && last.length < MAX_CHUNK_LENGTH) last.push(item);
      else if (last) this.#chunks.push([item]);
      // `push` would reserve 17 slots, in each of as many lists as there are jobs.
      else this.#chunks = [[item]];
      return true;
    }
    const chunkIndex = this.#findChunkIndex(item);
    const chunk = this.#chunks[chunkIndex] as T[];
    const itemIndex = this.#findItemIndex(chunk, item);
    if (chunk[itemIndex] === item) return false;
    chunk.splice(itemIndex, 0, item);
    if (chunk.length > MAX_CHUNK_LENGTH) this.#chunks.splice(chunkIndex + 1, 0, chunk.splice(MAX_CHUNK_LENGTH / 2));
    return true;
  }

  /** `items` must be in order, and follow the last item. */
  appendSorted(items: readonly T[]): void {
    for (let start = 0; start < items.length; start += MAX_CHUNK_LENGTH) {
      this.#chunks.push(items.slice(start, start + MAX_CHUNK_LENGTH));
    }
  }

  /** Does nothing if the list does not contain `item`. */
  delete(item: T): void {
    const isFirst = this.first === item;
    const chunkIndex = isFirst ? 0 : this.#findChunkIndex(item);
    const chunk = this.#chunks[chunkIndex];
    if (!chunk) return;
    const itemIndex = isFirst ? 0 : this.#findItemIndex(chunk, item);
    if (isFirst) chunk.shift();
    else if (chunk[itemIndex] === item) chunk.splice(itemIndex, 1);
    if (chunk.length === 0) this.#chunks.splice(chunkIndex, 1);
  }

  *[Symbol.iterator](): Iterator<T> {
    for (const chunk of this.#chunks) yield* chunk;
  }

  /** The first items, while `predicate` returns true. */
  take(limit: number, predicate: (item: T) => boolean = () => true): T[] {
    const taken: T[] = [];
    for (const chunk of this.#chunks) {
      for (const item of chunk) {
        if (taken.length >= limit || !predicate(item)) return taken;
        taken.push(item);
      }
    }
    return taken;
  }

  /** Some of the items that follow this one: at least one, if there are any. */
  takeAfter(item: T, limit: number): T[] {
    const chunkIndex = this.#findChunkIndex(item);
    const candidates = this.#chunks.slice(chunkIndex, chunkIndex + 2).flat();
    const itemIndex = this.#findItemIndex(candidates, item);
    const startIndex = candidates[itemIndex] === item ? itemIndex + 1 : itemIndex;
    return candidates.slice(startIndex, startIndex + limit);
  }

  #findChunkIndex(item: T): number {
    let low = 0;
    for (let high = this.#chunks.length - 1; low < high;) {
      const middle = (low + high) >>> 1;
      const chunk = this.#chunks[middle] as T[];
      if (this.#compare(chunk[chunk.length - 1] as T, item) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  #findItemIndex(chunk: T[], item: T): number {
    let low = 0;
    for (let high = chunk.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (this.#compare(chunk[middle] as T, item) < 0) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
