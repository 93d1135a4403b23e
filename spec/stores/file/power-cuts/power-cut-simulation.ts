// Runs a mixed workload on a fake disk, and checks recovery from a crash before each disk operation.
import { basename } from "node:path";
import { buffer } from "node:stream/consumers";
import { getErrorMessage } from "../../../../lib/common/errors.ts";
import { StateDirectory } from "../../../../stores/file/io/state-directory.ts";
import { loadState } from "../../../../stores/file/recovery/load.ts";
import { exportState, RamStore } from "../../../../stores/index.ts";
import { createIoError, createSeededRandom, FakeDisk, pickRandom } from "../fake-disk.ts";
import { type Change, createRandomChange } from "../random-changes.ts";
import { addTriggers, commitChanges, createTrigger, DIRECTORY, openExclusiveStore, STATE_FILE } from "../support.ts";
import { loadFixtureDisk } from "../version-1-fixtures.ts";
import { listEngineChanges } from "./engine-workload.ts";
import { type Expectation, hashTables, KEEP_HISTORY, RecoveryChecker } from "./recovery-checker.ts";

const PROCESS_RUN_COUNT = 4;
const POWER_CUTS = ["drop", "keep", "garble"] as const;

interface CrashPoint extends Expectation {
  readonly disk: FakeDisk;
  readonly description: string;
}

/** Simulates one process from `open` to `close`, with random disk errors, and returns its crash points. */
async function runProcess(disk: FakeDisk, inherited: Expectation, { random, createChange, checker }) {
  const points: CrashPoint[] = [];
  let expectation = inherited;
  const addCrashPoint = (description: string) => {
    if (expectation.changeLists.length > 0)
      points.push({ ...expectation, disk: disk.cloneAfterCrash("kill"), description });
  };
  const errorRate = pickRandom(random, [0, 0, 0.03, 0.1]);
  // A nearly full disk has space for a frame, but not for a snapshot.
  const hasSpaceForSnapshots = random() < 0.8;
  disk.beforeOperation = (operation, path) => {
    addCrashPoint(`before ${operation} ${basename(path).replace(/-\w+\.tmp/, ".tmp")}`);
    if (!hasSpaceForSnapshots && path.endsWith(".tmp") && operation === "write") throw createIoError("ENOSPC");
    if (random() >= errorRate) return;
    // If a rejected frame cannot be truncated either, only the next segment's header can exclude it.
    if (operation !== "truncate") throw createIoError(pickRandom(random, ["ENOSPC", "EIO"]));
  };
  const store = await openExclusiveStore(disk, KEEP_HISTORY).catch((error) => {
    if (error.code !== "STORE_WRITE_FAILED") throw error;
  });
  if (!store) return points;
  // These stores are small, but should also have a checkpoint to recover from.
  if (random() < 0.25) store.owner.snapshots.minCheckpointElements = 0;
  let acknowledged = await checker.findAppliedChanges(
    hashTables(store.owner.memory.tables),
    inherited.changeLists.length > 0 ? inherited.changeLists : [[COPIED_CHANGE]],
  );
  const expectChanges = (inFlight: Change[] = []) => {
    const changeLists = [
      acknowledged,
      ...inFlight.map((_, count) => [...acknowledged, ...inFlight.slice(0, count + 1)]),
    ];
    expectation = { ...expectation, changeLists };
  };
  const takeSnapshot = async (reason) => {
    const { snapshots } = store.owner;
    await snapshots.takeSnapshot(reason);
    if (snapshots.lastError) return;
    expectation = { ...expectation, isStateFileRedundant: true };
    addCrashPoint("after a snapshot");
  };
  expectChanges();
  addCrashPoint("after opening");
  for (let step = 0; step < 8; step++) {
    const snapshot = random() < 0.3 && takeSnapshot(pickRandom(random, ["scheduled", "requested", "requested"]));
    const changes = Array.from({ length: pickRandom(random, [1, 1, 3]) }, createChange);
    expectChanges(changes);
    const results = await Promise.allSettled(changes.map((write) => commitChanges(store, write)));
    acknowledged = [...acknowledged, ...changes.filter((_, index) => results[index]?.status === "fulfilled")];
    expectChanges();
    addCrashPoint("after a commit");
    await snapshot;
  }
  await store.close().catch(() => {});
  addCrashPoint("after closing");
  return points;
}

const COPIED_CHANGE: Change = (changeSet) => changeSet.put("triggers", createTrigger("copied"));

/** Adds an unsynced copy of a state.xml. Nothing is guaranteed until a store has opened it. */
export async function addCopiedStateFile(disk: FakeDisk) {
  const source = new RamStore();
  await addTriggers(source, "copied");
  await disk.createDirectory(DIRECTORY);
  disk.replaceFile(STATE_FILE, await buffer(exportState(source)), { synced: false });
}

/**
 * Returns the number of crash points checked. Each process run starts from a crash of the previous one. With `fixture`,
 * the first run upgrades that version 1 directory.
 */
export async function simulatePowerCuts(
  seed: number,
  { shouldSkipSync = () => false, fixture = "", runCount = PROCESS_RUN_COUNT, probabilities = undefined } = {},
) {
  const random = createSeededRandom(seed);
  const isCopy = !fixture && seed % 3 === 2;
  let disk = fixture ? await loadFixtureDisk(fixture) : new FakeDisk();
  const initial = fixture
    ? await loadState(new StateDirectory(DIRECTORY, disk), { keepHistory: KEEP_HISTORY })
    : undefined;
  const checker = new RecoveryChecker(random, initial?.memory.tables, probabilities);
  let expectation: Expectation = { changeLists: isCopy ? [] : [[]], isStateFileRedundant: !isCopy };
  let checkedCount = 0;
  // Odd seeds replay a scheduler's commits, and even seeds write random records.
  const engineChanges = seed % 2 === 1 ? await listEngineChanges(seed >> 1) : [];
  const createChange = () => engineChanges.shift() ?? createRandomChange(random);
  if (isCopy) await addCopiedStateFile(disk);
  for (let run = 0; run < runCount; run++) {
    disk.shouldSkipSync = shouldSkipSync;
    const rethrowWithContext = (description: string) => (cause: unknown) =>
      Promise.reject(new Error(`Seed ${seed}, run ${run}, ${description}: ${getErrorMessage(cause)}`, { cause }));
    const points = await runProcess(disk, expectation, { random, createChange, checker }).catch(
      rethrowWithContext("running"),
    );
    for (const point of points) {
      for (const crash of POWER_CUTS)
        await checker
          .check(point.disk.cloneAfterCrash(crash, random), point)
          .catch(rethrowWithContext(`${crash} ${point.description}`));
      checkedCount++;
    }
    if (points.length === 0) continue;
    // A crash just before a sync leaves the most unsynced data.
    const beforeSyncs = points.filter(({ description }) => /sync.*jnl/.test(description));
    const lastCrash = pickRandom(random, random() < 0.5 && beforeSyncs.length > 0 ? beforeSyncs : points);
    disk = lastCrash.disk.cloneAfterCrash(pickRandom(random, ["kill", "kill", ...POWER_CUTS]), random);
    expectation = lastCrash;
    if (lastCrash.isStateFileRedundant && disk.stat(STATE_FILE) && random() < 0.5) {
      expectation = { ...lastCrash, edited: Buffer.from(`<state>edited in run ${run}</state>`) };
      disk.replaceFile(STATE_FILE, expectation.edited);
    }
  }
  return checkedCount;
}

/** Returns the file and line in the store that requested the current sync. */
function getSyncCallSite() {
  const stack = new Error().stack.replace(/.*StateDirectory\.syncDirectory.*/, "");
  return /(?<!spec)\/stores\/file\/([\w/-]+\.ts:\d+)/.exec(stack)?.[1] ?? "unknown";
}

/** Returns every call site of a sync that the simulation reaches. */
export async function listSyncCallSites(seeds: readonly number[]) {
  const sites = new Set<string>();
  for (const seed of seeds) await simulatePowerCuts(seed, { shouldSkipSync: () => !sites.add(getSyncCallSite()) });
  return [...sites].sort();
}

/** Returns the simulation's error message when the syncs that `isSkipped` selects do nothing, or undefined if it passes. */
export async function simulateWithoutSyncs(isSkipped: (site: string) => boolean, seeds: number) {
  try {
    for (let seed = 0; seed < seeds; seed++)
      await simulatePowerCuts(seed, { shouldSkipSync: () => isSkipped(getSyncCallSite()) });
    return undefined;
  } catch (error) {
    return getErrorMessage(error);
  }
}
