import fs from "node:fs";
import { mkdir, open, readdir, rename, rm } from "node:fs/promises";
import type { Lock, LockOptions } from "../ownership/lock.ts";
import { hasErrorCode } from "./errors.ts";
import { inheritParentOwner } from "./file-owner.ts";

/** Every file system operation of the file store. Tests inject one that runs out of space or loses power. */
export interface Disk {
  /** Returns the names in `directory`, or none if it does not exist. */
  list(directory: string): Promise<string[]>;
  /** Returns undefined if `path` does not exist. Synchronous, because every commit calls it. */
  stat(path: string): FileStats | undefined;
  /** With `reusesBuffer`, a chunk need only stay valid until the next is requested. */
  read(path: string, chunkBytes?: number, reusesBuffer?: boolean): AsyncIterable<Buffer>;
  /** Creates a file with mode 0600. Rejects with EEXIST if `path` exists. */
  create(path: string): Promise<DiskFile>;
  /** Also creates missing parents. With `inheritOwner`, a directory created by root gets the owner of its parent. */
  createDirectory(path: string, inheritOwner?: boolean): Promise<void>;
  rename(from: string, to: string): Promise<void>;
  /** Does nothing if `path` does not exist. */
  remove(path: string): Promise<void>;
  /** Makes the content of a file durable. */
  syncFile(path: string): Promise<void>;
  /** Makes the entries of a directory durable. */
  syncDirectory(path: string): Promise<void>;
  lock(directory: string, options: LockOptions): Promise<Lock>;
}

export interface FileStats {
  readonly ino: number;
  readonly size: number;
  readonly mtimeMs: number;
}

/** With `blocking`, a call may block the event loop, which avoids the latency of the thread pool. */
export interface DiskFile {
  write(bytes: Buffer, position: number, blocking?: boolean): Promise<void>;
  sync(blocking?: boolean): Promise<void>;
  truncate(size: number): Promise<void>;
  /** Returns false once the file has been removed, or its path refers to another file. */
  isStillLinked(): boolean;
  close(): Promise<void>;
}

export const LARGE_READ_BYTES = 1 << 20;
const DEFAULT_READ_BYTES = 1 << 16;
/** Shorter than the time it takes to replace a state directory with another. */
const INODE_CHECK_INTERVAL_MS = 2;

export async function readWholeFile(disk: Disk, path: string): Promise<Buffer> {
  return Buffer.concat(await Array.fromAsync(disk.read(path, LARGE_READ_BYTES)));
}

async function syncPath(path: string, flags: string): Promise<void> {
  await using handle = await open(path, flags);
  await handle.sync();
}

export const systemDisk: Disk = {
  list: (directory) =>
    readdir(directory).catch((error) => (hasErrorCode(error, "ENOENT") ? [] : Promise.reject(error))),
  stat: (path) => fs.statSync(path, { throwIfNoEntry: false }),
  async *read(path, chunkBytes = DEFAULT_READ_BYTES, reusesBuffer = false) {
    await using handle = await open(path, "r");
    const reusedBuffer = reusesBuffer ? Buffer.allocUnsafe(chunkBytes) : undefined;
    for (;;) {
      const { buffer, bytesRead } = await handle.read(
        reusedBuffer ?? Buffer.allocUnsafe(chunkBytes),
        0,
        chunkBytes,
        null,
      );
      if (bytesRead === 0) return;
      yield buffer.subarray(0, bytesRead);
    }
  },
  async create(path) {
    const handle = await open(path, "wx", 0o600);
    inheritParentOwner(path);
    const { ino } = await handle.stat();
    let inodeCheckedAt = -Infinity;
    return {
      isStillLinked() {
        const now = performance.now();
        // On Linux, reading a file's timestamps makes its next sync write them, which takes 50% longer.
        if (now - inodeCheckedAt < INODE_CHECK_INTERVAL_MS) return fs.existsSync(path);
        const isSameInode = systemDisk.stat(path)?.ino === ino;
        if (isSameInode) inodeCheckedAt = now;
        return isSameInode;
      },
      async write(bytes, position, blocking) {
        for (let written = 0; written < bytes.length;) {
          const args = [bytes, written, bytes.length - written, position + written] as const;
          written += blocking ? fs.writeSync(handle.fd, ...args) : (await handle.write(...args)).bytesWritten;
        }
      },
      sync: async (blocking) => (blocking ? fs.fdatasyncSync(handle.fd) : handle.datasync()),
      truncate: (size) => handle.truncate(size),
      close: () => handle.close(),
    };
  },
  async createDirectory(path, inheritOwner) {
    if ((await mkdir(path, { recursive: true, mode: 0o700 })) && inheritOwner) inheritParentOwner(path);
  },
  rename,
  remove: (path) => rm(path, { force: true }),
  syncFile: (path) => syncPath(path, "r+"),
  // Windows cannot sync a directory. NTFS journals its entries.
  syncDirectory: async (path) => (process.platform === "win32" ? undefined : syncPath(path, "r")),
  // Imported on demand, because read-only stores take no lock.
  lock: async (directory, options) => (await import("../ownership/lock.ts")).lockDirectory(directory, options),
};
