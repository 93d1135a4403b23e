import { statSync } from "node:fs";
import { dirname } from "node:path";
import type { OwnerClient } from "../../../lib/ipc/owner-client.ts";
import type { HandshakeResponse } from "../../../lib/ipc/protocol.ts";
import { connectToPath } from "../../../lib/ipc/unix-socket.ts";
import { withTimeout } from "../../../lib/time/clock/timeout.ts";
import { hasErrorCode } from "../io/errors.ts";
import { readLockToken } from "../ownership/lock.ts";

/** An owner that is silent for this long may be frozen, so its clients start to watch its lock. */
export const STALL_THRESHOLD_MS = 500;
const RETRY_INTERVAL_MS = 20;

export interface ElectionOptions<Owner> {
  /** Waits for the lock, and opens the directory. */
  openAsOwner(signal: AbortSignal): Promise<Owner>;
  /** How long to try again after a rejection. A command, for example, locks a directory only briefly. */
  readonly retryRejectionMs: number;
  readonly signal: AbortSignal;
}

/** Connects a client to the owner of a directory, and meanwhile competes for the lock. */
export class Election {
  /** An owner whose socket refuses connections. One that closes removes its socket first, so this one has died. */
  deadOwner: HandshakeResponse | undefined;
  readonly #socketPath: string;
  readonly #client: OwnerClient;
  /** A new owner replaces the socket, while the connections to a frozen one stay open. */
  #connectedInode: number | undefined;
  #handshakeInode: number | undefined;
  #interruptSleep: (() => void) | undefined;

  constructor(socketPath: string, client: OwnerClient) {
    this.#socketPath = socketPath;
    this.#client = client;
  }

  get hasResponsiveOwner(): boolean {
    return this.#client.ownerPid !== undefined && this.#client.stalledMs < STALL_THRESHOLD_MS;
  }

  onClientStateChange(): void {
    if (this.#client.ownerPid === undefined) return;
    this.#handshakeInode = this.#connectedInode;
    this.#interruptSleep?.();
  }

  /** Resolves with the owner if that is this process, and with undefined once another one responds or `signal` aborts. */
  async run<Owner>(options: ElectionOptions<Owner>): Promise<Owner | undefined> {
    let rejectionDeadlineMs: number | undefined;
    for (;;) {
      try {
        return await this.#runRound(options);
      } catch (error) {
        rejectionDeadlineMs ??= performance.now() + options.retryRejectionMs;
        // A process that is frozen while it opens the directory loses the lock, and its files then change under it.
        const hasOtherOwner = readLockToken(dirname(this.#socketPath)) !== undefined;
        const isTransient = hasOtherOwner || hasErrorCode(error, "STORE_LOCKED", "STORE_LOST", "STORE_INCOMPATIBLE");
        if (!isTransient || performance.now() >= rejectionDeadlineMs) throw error;
        await this.#sleep(10 * RETRY_INTERVAL_MS);
      }
    }
  }

  async #runRound<Owner>({ openAsOwner, signal }: ElectionOptions<Owner>): Promise<Owner | undefined> {
    const client = this.#client;
    const controller = new AbortController();
    const startedAtMs = performance.now();
    let opening: Promise<Owner> | undefined;
    let isSettled = false;
    const onSettled = (): void => {
      isSettled = true;
      this.#interruptSleep?.();
    };
    client.rejection = undefined;
    while (!isSettled && !signal.aborted && !client.rejection && !this.hasResponsiveOwner) {
      await this.#connect();
      // Usually an owner answers at once, and this process then never loads the code of one.
      if (!opening && (!client.isConnected || performance.now() - startedAtMs > STALL_THRESHOLD_MS)) {
        opening = openAsOwner(controller.signal);
        opening.then(onSettled, onSettled);
      }
      if (!isSettled) await this.#sleep(RETRY_INTERVAL_MS);
    }
    controller.abort();
    // The abort has no effect once the lock is acquired.
    const owner = await opening?.catch((error) => (isAbortedOrObsolete(error) ? undefined : Promise.reject(error)));
    if (!owner && client.rejection) throw client.rejection;
    return owner;

    function isAbortedOrObsolete(error: unknown): boolean {
      return (
        error === controller.signal.reason || (hasErrorCode(error, "STORE_LOCKED") && client.ownerPid !== undefined)
      );
    }
  }

  async #connect(): Promise<void> {
    const client = this.#client;
    const inode = this.#readInode();
    if (inode === undefined || (client.isConnected && inode === this.#connectedInode)) return;
    // Closing the connection to an owner that still has the lock would make it recover this process's runs.
    if (client.ownerPid !== undefined && client.lastHandshake?.lockToken === readLockToken(dirname(this.#socketPath)))
      return;
    const socket = await connectToPath(this.#socketPath).catch((error) => {
      if (hasErrorCode(error, "ECONNREFUSED") && inode === this.#handshakeInode && !client.isConnected)
        this.deadOwner = client.lastHandshake;
    });
    if (!socket || this.#readInode() !== inode) return void socket?.destroy();
    this.#connectedInode = inode;
    client.connect(socket);
  }

  /** If the directory is not accessible, the attempt to lock it reports why. */
  #readInode(): number | undefined {
    try {
      return statSync(this.#socketPath).ino;
    } catch {
      return undefined;
    }
  }

  #sleep(delayMs: number): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#interruptSleep = resolve;
    return withTimeout(promise, delayMs, resolve);
  }
}
