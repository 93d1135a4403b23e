import { basename, dirname } from "node:path";
import type { Disk, DiskFile } from "../../../stores/index.ts";

/** What a crash does to unsynced writes. `kill` ends only the process, so they remain unsynced in the page cache. */
export type CrashMode = "drop" | "keep" | "garble" | "kill";

export type Random = () => number;

export function createSeededRandom(seed: number): Random {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  return () => {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };
}

export const pickRandom = <T>(random: Random, choices: readonly T[]) =>
  choices[Math.floor(random() * choices.length)] as T;

let counter = 0;
const EMPTY_BUFFER: Buffer = Buffer.alloc(0);

/** Its buffers are immutable, so copies of a disk share them. */
class FakeFile {
  ino = ++counter;
  mtimeMs = 0;
  bytes = EMPTY_BUFFER;
  synced = EMPTY_BUFFER;
}

class FakeDirectory {
  names = new Map<string, Entry>();
  synced = new Map<string, Entry>();
  /** Entry changes since the last sync. Any subset of them may survive a power cut. */
  unsynced: [string, Entry | undefined][] = [];

  set(name: string, entry: Entry | undefined) {
    setEntry(this.names, name, entry);
    this.unsynced.push([name, entry]);
  }
}

type Entry = FakeFile | FakeDirectory;

function setEntry(names: Map<string, Entry>, name: string, entry: Entry | undefined) {
  if (entry) names.set(name, entry);
  else names.delete(name);
}

export const createIoError = (code: string) => Object.assign(new Error(`${code}: simulated`), { code });

function corruptUnsyncedBytes({ bytes, synced }: FakeFile, random: Random) {
  if (bytes === synced || random() < 0.1) return synced;
  let syncedLength = 0;
  while (syncedLength < bytes.length && bytes[syncedLength] === synced[syncedLength]) syncedLength++;
  const length = random() < 0.5 ? bytes.length : syncedLength + Math.floor(random() * (bytes.length - syncedLength));
  const result = Buffer.from(bytes.subarray(0, length));
  for (let start = syncedLength; start < length; start += 64) {
    if (random() < 0.3) result.fill(pickRandom(random, [0, 0xff, 0x1e, 0x0a]), start, Math.min(start + 64, length));
  }
  return result;
}

/** An in-memory disk with only the durability that POSIX guarantees. */
export class FakeDisk implements Disk {
  /** Called before each mutating operation. It may throw, or delay the operation. */
  beforeOperation: (operation: string, path: string) => unknown = () => {};
  /** If it returns true, a sync does nothing. */
  shouldSkipSync: () => boolean = () => false;
  #root = new FakeDirectory();

  /** Returns the disk that a restart would find after a crash at this moment. */
  cloneAfterCrash(crash: CrashMode, random: Random = createSeededRandom(1)) {
    const copies = new Map<Entry, Entry>();
    const copyNames = (names: Map<string, Entry>) => new Map([...names].map(([name, entry]) => [name, copy(entry)]));
    const copy = (entry: Entry): Entry => {
      let clone = copies.get(entry);
      if (clone) return clone;
      if (entry instanceof FakeFile) {
        clone = Object.assign(new FakeFile(), entry);
        if (crash === "drop") clone.bytes = entry.synced;
        if (crash === "garble") clone.bytes = corruptUnsyncedBytes(entry, random);
        if (crash !== "kill") clone.synced = clone.bytes;
      } else {
        clone = new FakeDirectory();
        const names = new Map(crash === "drop" || crash === "garble" ? entry.synced : entry.names);
        if (crash === "garble") for (const change of entry.unsynced) if (random() < 0.5) setEntry(names, ...change);
        clone.names = copyNames(names);
        clone.synced = crash === "kill" ? copyNames(entry.synced) : new Map(clone.names);
        if (crash === "kill") clone.unsynced = entry.unsynced.map(([name, next]) => [name, next && copy(next)]);
      }
      copies.set(entry, clone);
      return clone;
    };
    const disk = new FakeDisk();
    disk.#root = copy(this.#root) as FakeDirectory;
    return disk;
  }

  /** Returns every file at or under `path`. */
  readFiles(path: string): Map<string, Buffer> {
    const entry = this.#findEntry(path);
    if (entry instanceof FakeFile) return new Map([[path, entry.bytes]]);
    return new Map([...(entry?.names.keys() ?? [])].sort().flatMap((name) => [...this.readFiles(`${path}/${name}`)]));
  }

  /** Returns the path of every file and directory, with the content of each file. */
  listEntries() {
    const entries: [string, Buffer | undefined][] = [];
    const visit = (path: string, entry: Entry) => {
      entries.push([path, entry instanceof FakeFile ? entry.bytes : undefined]);
      if (entry instanceof FakeDirectory) for (const [name, child] of entry.names) visit(`${path}/${name}`, child);
    };
    visit("", this.#root);
    return entries;
  }

  /** Replaces or deletes a file outside the store. */
  replaceFile(path: string, bytes: Buffer | undefined, { synced = true } = {}) {
    const file = bytes && Object.assign(new FakeFile(), { bytes, synced: synced ? bytes : EMPTY_BUFFER });
    const directory = this.#getDirectory(dirname(path));
    directory.set(basename(path), file);
    if (!synced) return;
    setEntry(directory.synced, basename(path), file);
    directory.unsynced = directory.unsynced.filter(([name]) => name !== basename(path));
  }

  async list(path: string) {
    return [...((this.#findEntry(path) as FakeDirectory | undefined)?.names.keys() ?? [])];
  }

  stat(path: string) {
    const entry = this.#findEntry(path);
    if (entry instanceof FakeFile) return { ino: entry.ino, size: entry.bytes.length, mtimeMs: entry.mtimeMs };
    return entry && { ino: 0, size: 0, mtimeMs: 0 };
  }

  async *read(path: string, chunkBytes = 3000, reusesBuffer = false) {
    const { bytes } = this.#getEntry(path) as FakeFile;
    for (let start = 0; start < bytes.length; start += chunkBytes) {
      const chunk = bytes.subarray(start, start + chunkBytes);
      const copy = reusesBuffer ? Buffer.from(chunk) : undefined;
      yield copy ?? chunk;
      copy?.fill(0);
    }
  }

  async create(path: string): Promise<DiskFile> {
    await this.beforeOperation("create", path);
    if (this.#findEntry(path)) throw createIoError("EEXIST");
    const file = new FakeFile();
    this.#getDirectory(dirname(path)).set(basename(path), file);
    const writeBytes = (bytes: Buffer, position: number) => {
      const end = position + bytes.length;
      const next = Buffer.concat([file.bytes], Math.max(file.bytes.length, end));
      bytes.copy(next, position);
      Object.assign(file, { bytes: next, mtimeMs: ++counter });
    };
    return {
      write: async (bytes, position) => {
        // A failed write leaves its first half on disk.
        writeBytes(bytes.subarray(0, bytes.length >> 1), position);
        await this.beforeOperation("write", path);
        writeBytes(bytes, position);
      },
      sync: () => this.#sync(path, file),
      truncate: async (size) => {
        await this.beforeOperation("truncate", path);
        Object.assign(file, { bytes: file.bytes.subarray(0, size), mtimeMs: ++counter });
      },
      isStillLinked: () => this.#findEntry(path) === file,
      close: async () => {},
    };
  }

  async createDirectory(path: string) {
    if (this.#findEntry(path)) return;
    await this.createDirectory(dirname(path));
    await this.beforeOperation("createDirectory", path);
    this.#getDirectory(dirname(path)).set(basename(path), new FakeDirectory());
  }

  async rename(from: string, to: string) {
    await this.beforeOperation("rename", to);
    this.#getDirectory(dirname(to)).set(basename(to), this.#getEntry(from));
    this.#getDirectory(dirname(from)).set(basename(from), undefined);
  }

  async remove(path: string) {
    await this.beforeOperation("remove", path);
    this.#getDirectory(dirname(path)).set(basename(path), undefined);
  }

  syncFile(path: string) {
    return this.#sync(path, this.#getEntry(path));
  }

  syncDirectory(path: string) {
    return this.#sync(path, this.#getEntry(path));
  }

  /** Always succeeds, so that the specs test the journal's fence without the lock. */
  async lock() {
    return { async [Symbol.asyncDispose]() {} };
  }

  async #sync(path: string, entry: Entry) {
    if (this.shouldSkipSync()) return;
    try {
      await this.beforeOperation("sync", path);
    } catch (error) {
      // The worst case for a failed sync is that the data became durable anyway.
      if (entry instanceof FakeFile) entry.synced = entry.bytes;
      throw error;
    }
    if (entry instanceof FakeFile) entry.synced = entry.bytes;
    else Object.assign(entry, { synced: new Map(entry.names), unsynced: [] });
  }

  #findEntry(path: string) {
    let entry: Entry | undefined = this.#root;
    for (const name of path.split("/"))
      if (name) entry = entry instanceof FakeDirectory ? entry.names.get(name) : undefined;
    return entry;
  }

  #getEntry(path: string) {
    const entry = this.#findEntry(path);
    if (!entry) throw createIoError("ENOENT");
    return entry;
  }

  #getDirectory(path: string) {
    return this.#getEntry(path) as FakeDirectory;
  }
}
