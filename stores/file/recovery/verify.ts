import { relative } from "node:path";
import { CitrineError } from "../../../lib/common/errors.ts";
import { type Disk, systemDisk } from "../io/disk.ts";
import { CorruptionError, hasErrorCode } from "../io/errors.ts";
import { StateDirectory } from "../io/state-directory.ts";
import { isPartialFrame } from "../journal/frame.ts";
import { isSealed, listSegments, type Segment, scanSegment } from "../journal/reader.ts";
import { readStateFile } from "../snapshot/xml/read.ts";
import { loadState, readWithRetry } from "./load.ts";

/** The result of verifying one file of a state directory. */
export interface FileVerification {
  /** Relative to the state directory. `.` is the directory as a whole. */
  readonly file: string;
  readonly ok: boolean;
  readonly detail: string;
}

/** The result of verifying a state directory. */
export interface VerificationResult {
  readonly ok: boolean;
  readonly files: readonly FileVerification[];
}

/** Returns a description of the segment's content, or throws a `CorruptionError`. It must reach `lastSequence`. */
async function verifySegment(directory: StateDirectory, segment: Segment, lastSequence: number): Promise<string> {
  const { path, header } = segment;
  const start = header ?? { sequence: -1, lastChecksum: 0 };
  const { position, bytes, committedEnd } = await scanSegment(directory, segment, start, () => {});
  if (header && position.sequence < lastSequence) {
    const detail = `the segment ends at commit ${position.sequence}; expected commit ${lastSequence}`;
    throw new CorruptionError(path, committedEnd, detail);
  }
  const commits =
    position.sequence === start.sequence ? "no commits" : `commits ${start.sequence + 1} to ${position.sequence}`;
  if (committedEnd === bytes.length) return commits;
  if (isSealed(segment) || isPartialFrame(bytes, committedEnd)) {
    return `${commits}, then a partial write that was never acknowledged`;
  }
  const detail = "checksum mismatch in the last frame, as after a power cut. The next start moves it to damaged/";
  throw new CorruptionError(path, committedEnd, detail);
}

async function verifyAllFiles(directory: StateDirectory): Promise<VerificationResult> {
  const files: FileVerification[] = [];
  const recordResult = async (path: string, verify: () => Promise<string>): Promise<void> => {
    const file = relative(directory.path, path) || ".";
    try {
      files.push({ file, ok: true, detail: await verify() });
    } catch (error) {
      if (!(error instanceof CorruptionError || hasErrorCode(error, "STORE_DAMAGED"))) throw error;
      const { message } = error as Error;
      files.push({ file, ok: false, detail: message.startsWith(path) ? message.slice(path.length + 2) : message });
    }
  };
  const hasStateFile = directory.hasStateFile();
  const archives = (await directory.listArchiveSequences()).map((sequence) => directory.getArchivePath(sequence));
  const segments = await listSegments(directory);
  if (!hasStateFile && archives.length + segments.length === 0) {
    throw new CitrineError("NOT_FOUND", `There is no store in ${directory.path}. Specify its directory with --state.`);
  }
  if (!hasStateFile) files.push({ file: "state.xml", ok: false, detail: "the file is missing" });
  let closedSequence = 0;
  for (const path of hasStateFile ? [directory.stateFile, ...archives] : archives) {
    await recordResult(path, async () => {
      const { sequence, closed } = await readStateFile(directory.disk, path, {});
      if (closed) closedSequence = Math.max(closedSequence, sequence);
      return `commit ${sequence}`;
    });
  }
  for (const [index, segment] of segments.entries()) {
    const next = segments[index + 1];
    const isContinued = next?.header !== undefined && next.number === segment.number + 1;
    const lastSequence = isContinued ? segment.sealedAt : next ? 0 : closedSequence;
    await recordResult(segment.path, () => verifySegment(directory, segment, lastSequence));
  }
  await recordResult(directory.path, async () => {
    const { memory, position, corruptionErrors } = await loadState(directory, {
      keepHistory: 1,
      ignoresCheckpoint: true,
    });
    // Files that are valid one by one can still be inconsistent with each other.
    if (corruptionErrors[0] && files.every(({ ok }) => ok)) throw corruptionErrors[0];
    const { active, removed } = memory.tables.getCounts();
    return `opens at commit ${position.sequence}, with ${active} active and ${removed} removed triggers`;
  });
  return { ok: files.every(({ ok }) => ok), files };
}

/** Verifies every checksum in a state directory, and that its files are consistent. Takes no lock and writes nothing. */
export function verifyFolder(path: string, { disk = systemDisk }: { disk?: Disk } = {}): Promise<VerificationResult> {
  const directory = new StateDirectory(path, disk);
  return readWithRetry(
    directory,
    () => verifyAllFiles(directory),
    ({ ok }) => ok,
  );
}
