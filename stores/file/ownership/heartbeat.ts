import fs from "node:fs";

type Callback = (error: Error | null, stats?: Pick<fs.Stats, "mtime">) => void;

/**
 * Wraps the two file system calls of proper-lockfile's heartbeat. Otherwise a heartbeat that is in flight when the lock
 * is released reports it as compromised, or updates the next owner's lock, which that owner then reports as compromised.
 */
export class Heartbeat {
  readonly #tokenPath: string;
  #callInFlight: Promise<void> | undefined;
  #isStopped = false;
  #isAcquired = false;
  /** The mtime that proper-lockfile last read or wrote. */
  #expectedMtime = new Date(0);

  constructor(tokenPath: string) {
    this.#tokenPath = tokenPath;
  }

  readonly fsOverrides = {
    stat: (path: string, callback: Callback): void => {
      const onStats: Callback = (error, stats) => {
        if (stats && !this.#isAcquired) this.#expectedMtime = stats.mtime;
        callback(error, stats && { mtime: this.#expectedMtime });
      };
      fs.stat(path, this.#trackCall(onStats));
    },
    utimes: (path: string, atime: Date, mtime: Date, callback: Callback): void => {
      try {
        fs.accessSync(this.#tokenPath);
      } catch (error) {
        return void callback(error as Error);
      }
      const onUpdated: Callback = (error) => {
        if (!error) this.#expectedMtime = mtime;
        callback(error);
      };
      fs.utimes(path, atime, mtime, this.#trackCall(onUpdated));
    },
  };

  /** proper-lockfile treats any other mtime as a takeover, but `touch` changes it too. From now on, the token decides. */
  markAcquired(): void {
    this.#isAcquired = true;
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    await this.#callInFlight;
  }

  #trackCall(callback: Callback): Callback {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#callInFlight = promise;
    return (error, stats) => {
      resolve();
      if (!this.#isStopped) callback(error, stats);
    };
  }
}
