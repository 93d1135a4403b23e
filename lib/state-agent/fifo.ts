const INITIAL_CAPACITY = 4;
const MAX_IDLE_CAPACITY = 256;

/** A queue on a ring buffer, because `Array.shift` is O(n) on a long array. */
export class Fifo<T> {
  #ring: (T | undefined)[] = new Array(INITIAL_CAPACITY);
  #head = 0;
  #size = 0;

  get size(): number {
    return this.#size;
  }

  push(item: T): void {
    if (this.#size === this.#ring.length) this.#grow();
    this.#ring[(this.#head + this.#size++) & (this.#ring.length - 1)] = item;
  }

  shift(): T | undefined {
    if (this.#size === 0) return undefined;
    const item = this.#ring[this.#head];
    this.#ring[this.#head] = undefined;
    this.#head = (this.#head + 1) & (this.#ring.length - 1);
    if (--this.#size === 0 && this.#ring.length > MAX_IDLE_CAPACITY) {
      this.#ring = new Array(INITIAL_CAPACITY);
      this.#head = 0;
    }
    return item;
  }

  #grow(): void {
    const previousRing = this.#ring;
    this.#ring = new Array(previousRing.length * 2);
    for (let index = 0; index < previousRing.length; index++)
      this.#ring[index] = previousRing[(this.#head + index) & (previousRing.length - 1)];
    this.#head = 0;
  }
}
