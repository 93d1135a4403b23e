import { basename, join } from "node:path";
import { silentLogger } from "../../../lib/common/logger.ts";
import type { StoreCounts } from "../../../lib/store/store.ts";
import { type Disk, systemDisk } from "../io/disk.ts";
import { hasErrorCode, toWriteError } from "../io/errors.ts";
import { StateDirectory } from "../io/state-directory.ts";
import { captureState, createNewStoreHeader } from "../snapshot/state.ts";
import { serializeState } from "../snapshot/xml/write.ts";
import { loadState, MAX_KEEP_HISTORY, readStoredKeepHistory, readWithRetry } from "./load.ts";
import { type SalvageResult, salvageState } from "./salvage.ts";
import { verifyFolder } from "./verify.ts";

/** The options of a state directory's repair. */
export interface RepairOptions {
  /** Performs the repair. Without it, the call is a dry run. */
  apply?: boolean;
  /** For tests: replaces the file system. */
  disk?: Disk;
}

/** What a repair recovered and lost, or would if it were applied. */
export interface RepairResult {
  /** False if verification finds no corruption. */
  readonly needed: boolean;
  readonly applied: boolean;
  /** What the repair did, or would do. */
  readonly steps: readonly string[];
  /** What cannot be recovered or verified. Empty if the store is fully recovered. */
  readonly losses: readonly string[];
  /** The record counts after the repair. */
  readonly counts: StoreCounts;
  /** The directory that the original files were moved to. */
  readonly originals?: string;
}

async function loadOrSalvage(directory: StateDirectory): Promise<SalvageResult> {
  try {
    const load = () => loadState(directory, { keepHistory: MAX_KEEP_HISTORY });
    const { memory, tornTails, isHistoryLost } = await readWithRetry(directory, load, () => true);
    const losses = tornTails.map(({ path, offset }) => `${path} is unreadable from byte ${offset}.`);
    if (isHistoryLost) losses.push("The history before the last snapshot is lost.");
    return { memory, steps: ["Rebuild the schedule from the intact files."], losses };
  } catch (error) {
    if (!hasErrorCode(error, "STORE_DAMAGED")) throw error;
    return salvageState(directory);
  }
}

/**
 * Returns the directory of the original files. The new state.xml has a new store id, so if the repair is interrupted,
 * the old journal prevents the directory from opening until another repair has finished the move.
 */
async function replaceFiles(directory: StateDirectory, { memory }: SalvageResult): Promise<string> {
  const { disk, stateFile } = directory;
  const originals = await directory.createQuarantinePath("before-repair");
  await directory.createDurableDirectory(originals);
  const header = { ...createNewStoreHeader(), keepHistory: await readStoredKeepHistory(directory) };
  if (directory.hasStateFile()) await directory.writeAtomically(join(originals, "state.xml"), disk.read(stateFile));
  await directory.removeTempFiles();
  await directory.writeAtomically(stateFile, serializeState(captureState(memory.tables, header)));
  for (const path of [directory.archiveDirectory, directory.journalDirectory]) {
    if (disk.stat(path)) await disk.rename(path, join(originals, basename(path)));
    await directory.syncDirectory(originals);
    await directory.syncDirectory(directory.path);
  }
  return originals;
}

/** Reports what can be recovered from a corrupt state directory and, with `apply`, recovers it. Deletes no data. */
export async function repairFolder(path: string, options: RepairOptions = {}): Promise<RepairResult> {
  const { apply, disk = systemDisk } = options;
  const directory = new StateDirectory(path, disk);
  const needed = !(await verifyFolder(path, { disk })).ok;
  await using lock =
    needed && apply ? await disk.lock(directory.path, { logger: silentLogger, onCompromised() {} }) : undefined;
  const recovered = await loadOrSalvage(directory);
  const counts = recovered.memory.tables.getCounts();
  if (!needed) return { needed, applied: false, steps: [], losses: [], counts };
  const steps = [...recovered.steps, "Write a new state.xml, and move the original files into damaged/."];
  const preview = { needed, applied: false, steps, losses: recovered.losses, counts };
  if (!lock) return preview;
  try {
    return { ...preview, applied: true, originals: await replaceFiles(directory, recovered) };
  } catch (cause) {
    throw toWriteError(directory.path, cause);
  }
}
