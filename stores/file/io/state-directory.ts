import { basename, dirname, join, resolve } from "node:path";
import type { Disk } from "./disk.ts";
import { hasErrorCode } from "./errors.ts";

export type ByteSource = AsyncIterable<Buffer> | Iterable<Buffer>;

export interface WriteOptions {
  /** Throws to prevent the rename. */
  readonly validate?: (tempPath: string) => unknown;
  /** With "content", a power cut can bring back the previous file. With "none", it can also corrupt the new one. */
  readonly sync?: "all" | "content" | "none";
}

const FILE_NUMBER_DIGITS = 12;
/** One sync of hundreds of megabytes would delay the journal's syncs. */
const MAX_UNSYNCED_BYTES = 8 << 20;
/** A file system writes whole blocks, and at least one more for the metadata of a new file. */
const BLOCK_BYTES = 4096;
const MAX_QUARANTINED_FILES_PER_TYPE = 10;
/** Copies of state.xml, and torn tails. Many of one type must not evict the other. */
const QUARANTINED_FILE_PATTERNS = [/^\d{8}T\d{6}Z-(\d+-)?state\.xml$/, /^\d{8}T\d{6}Z-[\d-]+\.jnl-from-\d+$/];

const formatFileNumber = (number: number): string => String(number).padStart(FILE_NUMBER_DIGITS, "0");

/** The layout of a state directory, and atomic writes of whole files in it. */
export class StateDirectory {
  readonly disk: Disk;
  readonly path: string;
  readonly stateFile: string;
  readonly checkpointFile: string;
  readonly journalDirectory: string;
  readonly archiveDirectory: string;
  readonly quarantineDirectory: string;
  /** The total that `writeAtomically` has written, including failed attempts. */
  writtenBytes = 0;

  constructor(path: string, disk: Disk) {
    this.disk = disk;
    this.path = resolve(path);
    this.stateFile = join(this.path, "state.xml");
    this.checkpointFile = join(this.path, "state.cache");
    this.journalDirectory = join(this.path, "journal");
    this.archiveDirectory = join(this.path, "archive");
    this.quarantineDirectory = join(this.path, "damaged");
  }

  getSegmentPath(number: number): string {
    return join(this.journalDirectory, `${formatFileNumber(number)}.jnl`);
  }

  getArchivePath(sequence: number): string {
    return join(this.archiveDirectory, `state-${formatFileNumber(sequence)}.xml.gz`);
  }

  /** In ascending order. */
  listSegmentNumbers(): Promise<number[]> {
    return this.#listFileNumbers(this.journalDirectory, /^(\d{12,15})\.jnl$/);
  }

  /** In ascending order. */
  listArchiveSequences(): Promise<number[]> {
    return this.#listFileNumbers(this.archiveDirectory, /^state-(\d{12,15})\.xml\.gz$/);
  }

  hasStateFile(): boolean {
    return this.disk.stat(this.stateFile) !== undefined;
  }

  /** Returns a string that changes whenever the file is replaced or modified. */
  getFingerprint(path: string): string | undefined {
    const stats = this.disk.stat(path);
    return stats && `${stats.ino} ${stats.size} ${stats.mtimeMs}`;
  }

  async syncDirectory(path: string): Promise<void> {
    try {
      await this.disk.syncDirectory(path);
    } catch (error) {
      // Some file systems, such as CIFS, cannot sync a directory. Their server stores each entry as it is made.
      if (!hasErrorCode(error, "EINVAL", "ENOTSUP")) throw error;
    }
  }

  async createDurableDirectory(path: string): Promise<void> {
    await this.disk.createDirectory(path, true);
    await this.syncDirectory(dirname(path));
  }

  /** Writes a temporary file, and renames it to `path`. */
  async writeAtomically(path: string, content: ByteSource, options: WriteOptions = {}): Promise<void> {
    const { validate, sync = "all" } = options;
    const tempPath = join(this.path, `${basename(path)}-${Math.random().toString(36).slice(2)}.tmp`);
    try {
      await this.#writeFile(tempPath, content, sync !== "none");
      await validate?.(tempPath);
      await this.disk.rename(tempPath, path);
    } catch (error) {
      await this.disk.remove(tempPath).catch(() => {});
      throw error;
    }
    // A power cut can undo the rename until the directory is synced.
    if (sync === "all") await this.syncDirectory(dirname(path));
  }

  /** Also prevents a suspended former owner from renaming the snapshot that it was writing. */
  async removeTempFiles(): Promise<void> {
    for (const name of await this.disk.list(this.path)) {
      if (/^state.*\.tmp$/.test(name)) await this.disk.remove(join(this.path, name));
    }
  }

  /** Returns an unused path in `damaged/`. */
  async createQuarantinePath(name: string): Promise<string> {
    await this.createDurableDirectory(this.quarantineDirectory);
    const existingNames = new Set(await this.disk.list(this.quarantineDirectory));
    const timestamp = new Date().toISOString().replaceAll(/[-:]|\.\d+/g, "");
    let candidate = `${timestamp}-${name}`;
    for (let suffix = 2; existingNames.has(candidate); suffix++) candidate = `${timestamp}-${suffix}-${name}`;
    return join(this.quarantineDirectory, candidate);
  }

  /** Saves unusable `content` in `damaged/`, deletes the oldest files of its type, and returns the path. */
  async quarantineFile(name: string, content: ByteSource): Promise<string> {
    const path = await this.createQuarantinePath(name);
    await this.writeAtomically(path, content);
    const pattern = QUARANTINED_FILE_PATTERNS.find((each) => each.test(basename(path)));
    const newestFirst = (await this.disk.list(this.quarantineDirectory))
      .filter((other) => pattern?.test(other) && other !== basename(path))
      .map((other) => join(this.quarantineDirectory, other))
      .map((otherPath) => ({ otherPath, mtimeMs: this.disk.stat(otherPath)?.mtimeMs ?? 0 }))
      .sort((a, b) => b.mtimeMs - a.mtimeMs);
    for (const { otherPath } of newestFirst.slice(MAX_QUARANTINED_FILES_PER_TYPE - 1))
      await this.disk.remove(otherPath);
    return path;
  }

  async #writeFile(path: string, content: ByteSource, shouldSync: boolean): Promise<void> {
    const file = await this.disk.create(path);
    let writtenBytes = 0;
    try {
      let syncedBytes = 0;
      for await (const chunk of content) {
        await file.write(chunk, writtenBytes);
        writtenBytes += chunk.length;
        if (!shouldSync || writtenBytes - syncedBytes < MAX_UNSYNCED_BYTES) continue;
        await file.sync();
        syncedBytes = writtenBytes;
      }
      if (shouldSync) await file.sync();
    } finally {
      this.writtenBytes += (Math.ceil(writtenBytes / BLOCK_BYTES) + 1) * BLOCK_BYTES;
      await file.close();
    }
  }

  async #listFileNumbers(directory: string, pattern: RegExp): Promise<number[]> {
    const names = await this.disk.list(directory);
    return names.flatMap((name) => pattern.exec(name)?.slice(1).map(Number) ?? []).sort((a, b) => a - b);
  }
}
