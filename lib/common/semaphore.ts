/** Limits how many callers hold a permit at once. Waiting callers get theirs in call order. */
export class Semaphore {
  readonly #waiters: (() => void)[] = [];
  #availableCount: number;

  constructor(permitCount: number) {
    this.#availableCount = permitCount;
  }

  get hasWaiters(): boolean {
    return this.#waiters.length > 0;
  }

  /** Returns undefined if a permit was available, and otherwise a promise that resolves once the caller has one. */
  acquire(): Promise<void> | undefined {
    if (this.#availableCount === 0) return new Promise((resolve) => this.#waiters.push(resolve));
    this.#availableCount--;
    return undefined;
  }

  release(): void {
    const resolveNext = this.#waiters.shift();
    if (resolveNext) resolveNext();
    else this.#availableCount++;
  }
}
