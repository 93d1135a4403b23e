/** The longest that one client can delay the commits of the others. */
const MAX_LOCK_MS = 200;
/** How long a client whose lock has timed out cannot acquire it again. */
const RELOCK_DELAY_MS = 1000;

/** Every commit of a shared owner waits for this mutex, so that a client can exclude the others briefly. */
export class CommitMutex {
  #lock: { holder: object; timer: NodeJS.Timeout; waiters: (() => void)[] } | undefined;
  readonly #nextLockAtMs = new WeakMap<object, number>();

  /** Starts `task` once no lock is held, in the order of the calls. */
  runWhenUnlocked<R>(task: () => Promise<R>): Promise<R> {
    const lock = this.#lock;
    return lock ? new Promise((resolve) => lock.waiters.push(() => resolve(task()))) : task();
  }

  /** Starts `task` as the last before the lock. */
  lock<R>(holder: object, task: () => Promise<R>): Promise<R> {
    if (this.#lock?.holder === holder) return task();
    return this.runWhenUnlocked(() => {
      if (performance.now() >= (this.#nextLockAtMs.get(holder) ?? 0)) {
        const timer = setTimeout(() => {
          this.#nextLockAtMs.set(holder, performance.now() + RELOCK_DELAY_MS);
          this.#release();
        }, MAX_LOCK_MS);
        this.#lock = { holder, timer, waiters: [] };
      }
      return task();
    });
  }

  /** Starts `task` as the first after the lock of `holder`. */
  unlock<R>(holder: object, task: () => Promise<R>): Promise<R> {
    if (this.#lock?.holder !== holder) return this.runWhenUnlocked(task);
    const result = task();
    this.#release();
    return result;
  }

  #release(): void {
    const { timer, waiters = [] } = this.#lock ?? {};
    clearTimeout(timer);
    this.#lock = undefined;
    for (const startTask of waiters) void this.runWhenUnlocked(async () => startTask());
  }
}
