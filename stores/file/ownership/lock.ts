// The lock excludes other processes and tells them who the owner is. It cannot stop an owner that is suspended and
// then resumes; the fence in journal/writer.ts does that.
import fs from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import type ProperLockfile from "proper-lockfile";
import { CitrineError } from "../../../lib/common/errors.ts";
import type { Logger } from "../../../lib/common/logger.ts";
import { hasErrorCode } from "../io/errors.ts";
import { findSignalExit, loadLockfile } from "../lazy-packages.cjs";
import { Heartbeat } from "./heartbeat.ts";
import { startFileHeartbeat } from "./heartbeat-thread.ts";
import { NodeFiles } from "./node-files.ts";
import {
  getOwnIdentity,
  ignoreErrors,
  isProcessAlive,
  isSameMachine,
  type ProcessIdentity,
} from "./process-identity.ts";

export interface LockOptions {
  /** Waits for a live owner to release the lock instead of rejecting. */
  readonly wait?: boolean | undefined;
  readonly signal?: AbortSignal | undefined;
  /** The lock expires after this long without a heartbeat. */
  readonly timeoutMs?: number | undefined;
  /** The owner accepts other processes as its clients. */
  readonly shared?: boolean | undefined;
  /** Whether the holder of this token is known to have ended. Its process id cannot show that in another container. */
  readonly hasOwnerEnded?: (tokenName: string) => boolean;
  readonly logger: Logger;
  onCompromised(cause: Error): void;
}

/** Disposing of it releases the lock. */
export type Lock = AsyncDisposable;

interface LockState {
  readonly tokenName: string | undefined;
  readonly owner: ProcessIdentity | undefined;
  /** The time of the last heartbeat, by the owner's clock. */
  readonly mtimeMs: number;
  /** The same for the heartbeat of the owner's thread, which continues while its event loop is blocked. */
  readonly tokenMtimeMs: number | undefined;
}

export const DEFAULT_LOCK_TIMEOUT_MS = 10_000;
const TOKEN_NAME_PATTERN = /^\d+-\w*\.json$/;
const POLL_INTERVAL_MS = 100;
/** The minimum that proper-lockfile accepts. */
const MIN_HEARTBEAT_INTERVAL_MS = 1000;

const getHeartbeatIntervalMs = (timeoutMs: number): number => Math.max(MIN_HEARTBEAT_INTERVAL_MS, timeoutMs / 5);
const getLockPath = (directory: string): string => join(directory, "lock");

function listLockEntries(lockPath: string): string[] {
  try {
    return fs.readdirSync(lockPath);
  } catch (error) {
    if (!hasErrorCode(error, "ENOENT")) throw error;
    return [];
  }
}

function readLockState(lockPath: string): LockState | undefined {
  // Reading the token first ensures that a new owner's token is never paired with the previous owner's mtime.
  const tokenName = listLockEntries(lockPath).find((name) => TOKEN_NAME_PATTERN.test(name));
  const mtimeMs = fs.statSync(lockPath, { throwIfNoEntry: false })?.mtimeMs;
  if (mtimeMs === undefined) return undefined;
  const owner = ignoreErrors(() => JSON.parse(fs.readFileSync(join(lockPath, tokenName ?? ""), "utf8")));
  const tokenMtimeMs = ignoreErrors(() => fs.statSync(join(lockPath, tokenName ?? "")).mtimeMs);
  return { tokenName, mtimeMs, tokenMtimeMs, owner };
}

export function readLockToken(directory: string): string | undefined {
  return ignoreErrors(() => readLockState(getLockPath(directory)))?.tokenName;
}

function formatProcess(owner: ProcessIdentity | undefined): string {
  return owner ? `process ${owner.pid} on ${owner.host} (since ${owner.since})` : "another process";
}

function formatCurrentOwner(directory: string): string {
  return formatProcess(ignoreErrors(() => readLockState(getLockPath(directory)))?.owner);
}

function getRemedy(holder: ProcessIdentity | undefined, shared: boolean | undefined): string {
  if (holder && (shared || holder.shared) && !isSameMachine(holder, getOwnIdentity()))
    return "Only processes on one machine can share a directory. For several machines, use a PostgresStore.";
  const sharing = "{ shared: true } or `citrine run --shared`";
  if (holder?.shared) return `It shares the directory. To join it, open the directory with ${sharing}.`;
  if (shared) return `It does not share the directory. Restart that process with ${sharing}.`;
  return `Stop that process, use another directory, wait for the lock with \`citrine run --standby\`, or start both with ${sharing}.`;
}

export function createLockedError(
  directory: string,
  holder = ignoreErrors(() => readLockState(getLockPath(directory)))?.owner,
  shared?: boolean,
): CitrineError {
  const message = `The state directory ${directory} is locked by ${formatProcess(holder)}. ${getRemedy(holder, shared)}`;
  return new CitrineError("STORE_LOCKED", message);
}

export function createOwnershipLostError(directory: string, cause?: unknown): CitrineError {
  return new CitrineError(
    "STORE_LOST",
    `This process no longer owns ${directory}: ${formatCurrentOwner(directory)} took it over, or its files were removed. This process has stopped writing and firing. Restart it.`,
    { cause },
  );
}

/** Removes the lock only if it belongs to `tokenName`: rmdir fails while the directory contains another token. */
function removeLock(lockPath: string, tokenName: string | undefined): void {
  for (const name of listLockEntries(lockPath)) {
    // Other programs leave files such as .DS_Store, which would keep the lock in place.
    const isUnknownEntry = !TOKEN_NAME_PATTERN.test(name);
    if (isUnknownEntry || name === tokenName) fs.rmSync(join(lockPath, name), { force: true, recursive: true });
  }
  try {
    fs.rmdirSync(lockPath);
  } catch (error) {
    if (!hasErrorCode(error, "ENOENT", "ENOTEMPTY", "EEXIST")) throw error;
  }
}

/** Renames a directory that already contains the token, so that a lock never exists without an owner. */
function createLock(lockPath: string, tokenName: string, owner: ProcessIdentity): void {
  const tempPath = `${lockPath}-${tokenName}.tmp`;
  try {
    fs.mkdirSync(tempPath, 0o700);
    fs.writeFileSync(join(tempPath, tokenName), JSON.stringify(owner), { mode: 0o600 });
    fs.renameSync(tempPath, lockPath);
  } catch (error) {
    fs.rmSync(tempPath, { recursive: true, force: true });
    throw fs.existsSync(lockPath) ? Object.assign(error as Error, { code: "EEXIST" }) : error;
  }
}

function toCallbackStyle(action: () => void): (path: string, callback: (error?: unknown) => void) => void {
  return (_, callback) => {
    try {
      action();
    } catch (error) {
      return callback(error);
    }
    callback();
  };
}

/**
 * proper-lockfile installs signal handlers through signal-exit, which then kills an application that handles SIGTERM
 * with `once`. Removing them makes SIGXFSZ fatal, whereas Node.js ignores it so that a file size limit causes EFBIG.
 */
function loadProperLockfile(): typeof ProperLockfile {
  const signals = Object.keys(constants.signals) as NodeJS.Signals[];
  const ownListeners = new Set<unknown>(signals.flatMap((signal) => process.listeners(signal)));
  const library = loadLockfile() as typeof ProperLockfile;
  if (process.listeners("SIGTERM").some((listener) => !ownListeners.has(listener))) {
    // Unloading lets the application's own use of signal-exit install it again. A bundle can only remove the listeners.
    findSignalExit()?.unload();
    for (const signal of signals)
      for (const listener of process.listeners(signal)) if (!ownListeners.has(listener)) process.off(signal, listener);
    if (process.platform !== "win32") process.on("SIGXFSZ", () => {});
  }
  return library;
}

/** One function for each lock that this process holds. */
const lockRemovers = new Set<() => void>();

function removeAllLocks(): void {
  for (const remove of lockRemovers) ignoreErrors(remove);
}

/** Returns undefined if another process holds the lock. */
async function tryAcquireLock(
  lockPath: string,
  self: ProcessIdentity,
  timeoutMs: number,
  { onCompromised }: LockOptions,
): Promise<Lock | undefined> {
  const tokenName = `${process.pid}-${Math.random().toString(36).slice(2)}.json`;
  const remove = (): void => removeLock(lockPath, tokenName);
  const heartbeat = new Heartbeat(join(lockPath, tokenName));
  const release = await loadProperLockfile()
    .lock(join(lockPath, tokenName), {
      lockfilePath: lockPath,
      realpath: false,
      stale: timeoutMs,
      update: getHeartbeatIntervalMs(timeoutMs),
      onCompromised,
      fs: {
        ...fs,
        ...heartbeat.fsOverrides,
        mkdir: toCallbackStyle(() => createLock(lockPath, tokenName, self)),
        rmdir: toCallbackStyle(remove),
      },
    })
    .catch((error) => (error.code === "ELOCKED" ? undefined : Promise.reject(error)));
  if (!release) return undefined;
  heartbeat.markAcquired();
  const threadHeartbeat = startFileHeartbeat(join(lockPath, tokenName), getHeartbeatIntervalMs(timeoutMs) / 2);
  if (lockRemovers.add(remove).size === 1) process.on("exit", removeAllLocks);
  return {
    async [Symbol.asyncDispose]() {
      threadHeartbeat[Symbol.dispose]();
      await heartbeat.stop();
      // `release` rejects if the lock was compromised, which `onCompromised` has already reported.
      await release().catch(remove);
      if (lockRemovers.delete(remove) && lockRemovers.size === 0) process.off("exit", removeAllLocks);
    },
  };
}

export async function lockDirectory(directory: string, options: LockOptions): Promise<Lock> {
  const { wait, shared, signal, logger, timeoutMs = DEFAULT_LOCK_TIMEOUT_MS } = options;
  const lockPath = getLockPath(directory);
  const self = { ...getOwnIdentity(), timeoutMs, shared: shared || undefined };
  let previous: (LockState & { unchangedSince: number }) | undefined;
  for (;;) {
    signal?.throwIfAborted();
    const current = readLockState(lockPath);
    // During a failover a shared directory has no lock, but its schedulers still have runs.
    const liveNode = current || shared ? undefined : new NodeFiles(directory).findLiveProcess();
    if (liveNode) {
      if (!wait) throw createLockedError(directory, liveNode);
      await setTimeout(POLL_INTERVAL_MS);
      continue;
    }
    if (!current) {
      const lock = await tryAcquireLock(lockPath, { ...self, since: new Date().toISOString() }, timeoutMs, options);
      if (lock) return lock;
      continue;
    }
    const hasEnded = current.tokenName !== undefined && options.hasOwnerEnded?.(current.tokenName);
    const isAlive = isProcessAlive(current.owner, self) ?? (hasEnded ? false : undefined);
    const isFirstPoll = previous === undefined;
    const isSameOwner = !isFirstPoll && previous?.tokenName === current.tokenName;
    const sawHeartbeat =
      isSameOwner && (previous?.mtimeMs !== current.mtimeMs || previous.tokenMtimeMs !== current.tokenMtimeMs);
    if (!previous || !isSameOwner || sawHeartbeat) previous = { ...current, unchangedSince: performance.now() };
    // Clocks differ and jump, so a lock with an old mtime is still observed for 1.5 heartbeat intervals.
    const ownerTimeoutMs = current.owner?.timeoutMs ?? timeoutMs;
    const appearsStale = Date.now() - current.mtimeMs > ownerTimeoutMs;
    const takeoverDelayMs = appearsStale ? 1.5 * getHeartbeatIntervalMs(ownerTimeoutMs) : ownerTimeoutMs;
    const isPeer = shared && current.owner?.shared && isSameMachine(current.owner, self);
    if (current.tokenName === undefined) {
      removeLock(lockPath, undefined);
    } else if (isAlive === false || performance.now() - previous.unchangedSince > takeoverDelayMs) {
      logger.warn({ directory }, `Taking over the stale lock of ${formatProcess(current.owner)}`);
      removeLock(lockPath, current.tokenName);
    } else if (!wait && !isPeer && (sawHeartbeat || (isAlive && !appearsStale))) {
      throw createLockedError(directory, current.owner, shared);
    } else {
      if (isFirstPoll && !isPeer)
        logger.info({ directory }, `Waiting for the lock held by ${formatProcess(current.owner)}`);
      await setTimeout(POLL_INTERVAL_MS);
    }
  }
}
