// A checkpoint has the content of one snapshot as lines of record batches, compressed with zstd, and loads several times
// faster than XML.
// It is only a cache: it is never synced, and is ignored unless it is intact and names the snapshot's digest.
import { pipeline } from "node:stream";
import { setImmediate } from "node:timers/promises";
import { constants, createZstdCompress, createZstdDecompress } from "node:zlib";
import { TABLES } from "../../../lib/model/tables.ts";
import { LARGE_READ_BYTES } from "../io/disk.ts";
import { FORMAT_VERSION } from "../io/format-version.ts";
import type { StateDirectory } from "../io/state-directory.ts";
import { encodeBatches } from "./record-batches.ts";
import type { State } from "./state.ts";

const CHUNK_LENGTH = 256 << 10;
const NEWLINE = 0x0a;
const ZSTD_PARAMETERS = { [constants.ZSTD_c_compressionLevel]: 1, [constants.ZSTD_c_checksumFlag]: 1 };

/** The first and the last line. The last one detects a truncated file. */
const formatMarkerLine = (digest: string): string => JSON.stringify({ format: FORMAT_VERSION, sha256: digest });

async function* serializeCheckpoint({ tables, history }: State, digest: string): AsyncGenerator<string> {
  let buffered = `${formatMarkerLine(digest)}\n`;
  for (const type of [...TABLES, "history"] as const) {
    for (const batch of encodeBatches(type === "history" ? history : tables[type])) {
      buffered += `${JSON.stringify([type, batch])}\n`;
      if (buffered.length < CHUNK_LENGTH) continue;
      yield buffered;
      buffered = "";
      await setImmediate();
    }
  }
  yield `${buffered}${formatMarkerLine(digest)}\n`;
}

/** `digest` is the checksum of the snapshot file that contains `state`. */
export function writeCheckpoint(directory: StateDirectory, state: State, digest: string): Promise<void> {
  const compressor = createZstdCompress({ params: ZSTD_PARAMETERS, chunkSize: CHUNK_LENGTH });
  const compressed = pipeline(serializeCheckpoint(state, digest), compressor, () => {});
  return directory.writeAtomically(directory.checkpointFile, compressed, { sync: "none" });
}

/** Returns false if the checkpoint is unusable for `digest`. The caller must then discard what `onLine` received. */
export async function readCheckpoint(
  { disk, checkpointFile }: StateDirectory,
  digest: string,
  onLine: (line: Buffer) => void,
): Promise<boolean> {
  const markerLine = Buffer.from(formatMarkerLine(digest));
  const decompressor = createZstdDecompress({ chunkSize: CHUNK_LENGTH });
  let markerCount = 0;
  let partialLine: Buffer[] = [];
  try {
    for await (const chunk of pipeline(disk.read(checkpointFile, LARGE_READ_BYTES), decompressor, () => {})) {
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        const lineEnd: Buffer = chunk.subarray(start, end);
        const line = partialLine.length > 0 ? Buffer.concat([...partialLine, lineEnd]) : lineEnd;
        partialLine = [];
        start = end + 1;
        if (line.equals(markerLine)) markerCount++;
        else if (markerCount === 1) onLine(line);
        else return false;
      }
      partialLine.push(chunk.subarray(start));
    }
  } catch {
    // zstd's checksum comes last, so a corrupt file can cause any error before it.
    return false;
  }
  return markerCount === 2;
}
