import type { HistoryRecord, TriggerRecord } from "../../../lib/model/records.ts";
import { TABLES } from "../../../lib/model/tables.ts";
import { ChangeSet } from "../../../lib/store/change-set.ts";
import type { JobStore, StoreContext } from "../../../lib/store/store.ts";
import { systemClock } from "../../../lib/time/clock/clock.ts";
import { ExclusiveStore } from "../../../stores/file/exclusive-store.ts";
import { StateDirectory } from "../../../stores/file/io/state-directory.ts";
import { FileStore, type FileStoreOptions } from "../../../stores/index.ts";
import { FakeDisk } from "./fake-disk.ts";

export const DIRECTORY = "/var/app/state";
export const STATE_FILE = `${DIRECTORY}/state.xml`;
export const START_TIME = Date.UTC(2030, 0, 1);

/** A store context that records its calls. */
export function createRecordingContext() {
  const recorded = { logs: [] as string[], lost: [] as string[], changes: 0, syncs: 0 };
  const log = (level: string) => (_: unknown, message: string) => void recorded.logs.push(`${level}: ${message}`);
  const context: StoreContext = {
    clock: systemClock,
    logger: { debug: log("debug"), info: log("info"), warn: log("warn"), error: log("error") },
    onChange: () => void recorded.changes++,
    onSync: () => void recorded.syncs++,
    onLockLost: (error) => void recorded.lost.push(error.code),
  };
  return { recorded, context };
}

/** Opens a real directory, or `DIRECTORY` on a fake disk. */
export async function openStore(location: string | FakeDisk, options: FileStoreOptions = {}) {
  const { recorded, context } = createRecordingContext();
  const store =
    typeof location === "string"
      ? new FileStore(location, options)
      : new FileStore(DIRECTORY, { ...options, disk: location });
  await store.open(context);
  return Object.assign(store, { recorded });
}

/** Opens the implementation behind `FileStore`, whose `owner` exposes the snapshot scheduler. */
export async function openExclusiveStore(disk: FakeDisk, keepHistory?: number) {
  const store = new ExclusiveStore(new StateDirectory(DIRECTORY, disk), { keepHistory }, undefined);
  const { recorded, context } = createRecordingContext();
  await store.open(context);
  return Object.assign(store, { recorded });
}

export function commitChanges(store: JobStore, write: (changeSet: ChangeSet) => void) {
  return store.transact((view) => {
    const changeSet = new ChangeSet(view);
    write(changeSet);
    return { writes: changeSet.writes, result: undefined };
  });
}

export function createTrigger(id: string, overrides: Partial<TriggerRecord> = {}): TriggerRecord {
  const definition = { handler: "work", schedule: { every: 60_000, timeZone: "UTC" } };
  const times = { startTime: START_TIME, nextFireTime: START_TIME, dueAt: START_TIME };
  return { id, handler: "work", priority: 5, definition, ...times, timesFired: 0, ...overrides };
}

export function createHistoryEntry(id: string, overrides: Partial<HistoryRecord> = {}): HistoryRecord {
  return { sequence: 0, at: START_TIME, trigger: id, outcome: "succeeded", scheduledAt: START_TIME, ...overrides };
}

export function createFinishedFire(id: string, overrides = {}) {
  const times = { scheduledAt: START_TIME, finishedAt: START_TIME, purgeAt: START_TIME + 3_600_000 };
  return { id, trigger: id, handler: "work", priority: 5, attempt: 1, state: "succeeded", ...times, ...overrides };
}

export const addTriggers = (store: JobStore, ...ids: string[]) =>
  commitChanges(store, (changeSet) => {
    for (const id of ids) changeSet.put("triggers", createTrigger(id));
  });

export const listTriggerIds = async (store: JobStore) => (await store.list("triggers")).map(({ id }) => id);

/** Sorts object keys, so that equal records serialize to equal strings. */
export const toCanonicalJson = (value: unknown) =>
  JSON.stringify(value, (_, item) =>
    item?.constructor === Object ? Object.fromEntries(Object.entries(item).sort(([a], [b]) => (a < b ? -1 : 1))) : item,
  );

/** Serializes all records and history, for comparison. */
export async function dumpStore(store: JobStore) {
  const tables = await Promise.all(TABLES.map((table) => store.list(table)));
  return toCanonicalJson([tables, await store.listHistory({ limit: 1e9 })]);
}

/** Dumps a state directory through a read-only store. */
export async function dumpDirectory(location: string | FakeDisk) {
  return dumpStore(await openStore(location, { readOnly: true }));
}

export const listStoredTriggerIds = async (location: string | FakeDisk) =>
  listTriggerIds(await openStore(location, { readOnly: true }));

export const readText = (disk: FakeDisk, path: string) => disk.readFiles(path).get(path)?.toString() ?? "";

export const getSegmentPath = (number: number) => `${DIRECTORY}/journal/${String(number).padStart(12, "0")}.jnl`;

/** A small store after a crash: "a" is in state.xml and the newest archive, and "b" and "c" only in segment 2. `dumps` has one dump per commit. */
export async function createCrashedDisk() {
  const disk = new FakeDisk();
  const store = await openStore(disk);
  const dumps: string[] = [];
  for (const id of "abc") {
    await addTriggers(store, id);
    if (id === "a") await store.snapshot();
    dumps.push(await dumpStore(store));
  }
  const crashed = disk.cloneAfterCrash("keep");
  await store.close();
  return { disk: crashed, dumps };
}

/** Rewrites a file as a Latin-1 string, and returns its new bytes. */
export function editFile(disk: FakeDisk, path: string, rewrite: (text: string) => string) {
  const bytes = Buffer.from(rewrite(disk.readFiles(path).get(path)?.toString("latin1") ?? ""), "latin1");
  disk.replaceFile(path, bytes);
  return bytes;
}

/** Yields a file truncated at each offset, and with a bit flipped in each byte. */
export function* generateCorruptions(disk: FakeDisk, path: string) {
  const original = disk.readFiles(path).get(path) as Buffer;
  for (let offset = 0; offset < original.length; offset++) {
    yield { description: `truncated at ${offset}`, bytes: original.subarray(0, offset), offset, isTruncated: true };
    const bytes = Buffer.from(original);
    bytes[offset] ^= 1 << (offset % 8);
    yield { description: `bit flip at ${offset}`, bytes, offset, isTruncated: false };
  }
}
