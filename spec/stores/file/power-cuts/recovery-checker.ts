// Checks what a store recovers from a crashed disk against a model. It is tuned to check a million crash points.
import { hash } from "node:crypto";
import { TABLES } from "../../../../lib/model/tables.ts";
import { StateDirectory } from "../../../../stores/file/io/state-directory.ts";
import { loadState } from "../../../../stores/file/recovery/load.ts";
import { RamStore } from "../../../../stores/index.ts";
import type { Tables } from "../../../../stores/memory/tables.ts";
import { createIoError, type FakeDisk, type Random } from "../fake-disk.ts";
import type { Change } from "../random-changes.ts";
import { addTriggers, commitChanges, DIRECTORY, openExclusiveStore, STATE_FILE } from "../support.ts";

export const KEEP_HISTORY = 3;

/** What recovery must find after a crash. */
export interface Expectation {
  /** The allowed outcomes: all acknowledged changes, followed by any prefix of those in flight. */
  readonly changeLists: readonly (readonly Change[])[];
  /** A manually edited state.xml, which must not be deleted. */
  readonly edited?: Buffer;
  /** Whether the archives and the journal must suffice without state.xml. */
  readonly isStateFileRedundant: boolean;
}

/** How often the two expensive checks are added. */
interface CheckProbabilities {
  /** Opens the disk for writing, and commits to it. */
  readonly open: number;
  /** Deletes state.xml first, if it is redundant. */
  readonly deleteStateFile: number;
}

/** The number of distinct disks that were recovered, and how many of them were also opened and written to. */
export const recoveryCounts = { loaded: 0, opened: 0 };

/** Like JSON with sorted keys, and several times faster than a replacer. */
function serializeValue(value): string {
  if (typeof value === "string") return `${value.length}"${value}`;
  if (typeof value !== "object" || value === null) return `${value}`;
  let serialized = Array.isArray(value) ? "[" : "{";
  for (const key of Object.keys(value).sort()) {
    if (value[key] !== undefined) serialized += `${key}:${serializeValue(value[key])},`;
  }
  return `${serialized}}`;
}

/** Returns a digest of all records and history. */
export function hashTables({ records, history }: Tables, serialize = serializeValue) {
  let serialized = "";
  for (const table of TABLES) {
    for (const id of [...records[table].keys()].sort()) serialized += table + serialize(records[table].get(id));
  }
  for (const entry of history.getRange()) if (entry) serialized += serialize(entry);
  return hash("sha1", serialized);
}

/** Returns equal keys for disks that differ only in temporary files, which a store deletes without reading them. */
function getDiskKey(disk: FakeDisk, fileDigests: Map<Buffer, string>) {
  let key = "";
  for (const [path, bytes] of disk.listEntries()) {
    if (path.endsWith(".tmp")) continue;
    key += `${path} ${bytes && fileDigests.getOrInsertComputed(bytes, () => hash("sha1", bytes))}\n`;
  }
  return key;
}

export class RecoveryChecker {
  readonly #random: Random;
  readonly #initialTables: Tables | undefined;
  readonly #probabilities: CheckProbabilities;
  readonly #digestsByDisk = new Map<string, string>();
  readonly #digestsByChanges = new Map<readonly Change[], string>();
  readonly #fileDigests = new Map<Buffer, string>();
  readonly #serializedRecords = new Map<object, string>();
  /** The RAM store is the model. */
  #model: { store: RamStore; changes: readonly Change[] } | undefined;

  /** `initialTables` is what the directory contained before the simulation. */
  constructor(
    random: Random,
    initialTables: Tables | undefined,
    probabilities: CheckProbabilities = { open: 1, deleteStateFile: 0.3 },
  ) {
    this.#random = random;
    this.#initialTables = initialTables;
    this.#probabilities = probabilities;
  }

  /** Returns the list of changes that results in `digest`, or throws. */
  async findAppliedChanges(digest: string, changeLists: Expectation["changeLists"]) {
    for (const changes of changeLists) {
      if (digest === (this.#digestsByChanges.get(changes) ?? (await this.#hashModel(changes)))) return changes;
    }
    throw new Error("the store's content differs from the acknowledged changes");
  }

  async check(disk: FakeDisk, { changeLists, edited, isStateFileRedundant }: Expectation) {
    if (edited && !disk.listEntries().some(([, bytes]) => bytes?.equals(edited))) {
      throw new Error("the edited state.xml was deleted");
    }
    if (isStateFileRedundant && disk.stat(STATE_FILE) && this.#random() < this.#probabilities.deleteStateFile)
      disk.replaceFile(STATE_FILE, undefined);
    const key = getDiskKey(disk, this.#fileDigests);
    const digest = this.#digestsByDisk.get(key) ?? (await this.#recover(disk));
    this.#digestsByDisk.set(key, digest);
    await this.findAppliedChanges(digest, changeLists);
  }

  async #recover(disk: FakeDisk) {
    recoveryCounts.loaded++;
    const loaded = await loadState(new StateDirectory(DIRECTORY, disk), { keepHistory: KEEP_HISTORY });
    const unexpectedError = loaded.corruptionErrors.find(({ message }) => !message.startsWith(STATE_FILE));
    if (unexpectedError) throw unexpectedError;
    if (loaded.isHistoryLost) throw new Error("the history was lost");
    const digest = hashTables(loaded.memory.tables);
    if (this.#random() < this.#probabilities.open) await openAndCommit(disk, digest);
    return digest;
  }

  async #hashModel(changes: readonly Change[]) {
    const isPrefix = this.#model?.changes.every((change, index) => change === changes[index]);
    const { store, changes: applied } = isPrefix ? this.#model : { store: this.#createModel(), changes: [] };
    for (const write of changes.slice(applied.length)) await commitChanges(store, write);
    this.#model = { store, changes };
    const digest = hashTables(store.tables, (record) =>
      this.#serializedRecords.getOrInsertComputed(record, serializeValue),
    );
    this.#digestsByChanges.set(changes, digest);
    return digest;
  }

  #createModel() {
    const model = new RamStore({ keepHistory: KEEP_HISTORY });
    for (const table of TABLES) {
      for (const record of this.#initialTables?.getAll(table) ?? []) model.tables.write(table, record.id, record);
    }
    for (const entry of this.#initialTables?.history.getRange() ?? []) if (entry) model.tables.history.add(entry);
    return model;
  }
}

async function openAndCommit(disk: FakeDisk, expectedDigest: string) {
  recoveryCounts.opened++;
  const store = await openExclusiveStore(disk, KEEP_HISTORY);
  try {
    if (hashTables(store.owner.memory.tables) !== expectedDigest) throw new Error("open and load disagree");
    const unexpectedError = store.recorded.logs.find((line) => /^error: (?!.*state\.xml[:,])/.test(line));
    if (unexpectedError) throw new Error(`unexpected log line "${unexpectedError}"`);
    await addTriggers(store, "next");
  } finally {
    // Skips the final snapshot, which would only slow the simulation down.
    disk.beforeOperation = () => Promise.reject(createIoError("EIO"));
    await store.close().catch(() => {});
  }
}
