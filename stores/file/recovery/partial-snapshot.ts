// Reads the usable records of a snapshot whose checksum does not match.
import { createGunzip } from "node:zlib";
import { getErrorMessage } from "../../../lib/common/errors.ts";
import type { HistoryRecord } from "../../../lib/model/records.ts";
import type { Records, Table } from "../../../lib/model/tables.ts";
import { parseCalendar } from "../../../lib/time/calendar/calendar.ts";
import { parseSchedule } from "../../../lib/time/schedule/schedule.ts";
import type { Disk } from "../io/disk.ts";
import { CorruptionError, hasErrorCode } from "../io/errors.ts";
import type { StateHeader } from "../snapshot/state.ts";
import { splitAtTags } from "../snapshot/xml/chunks.ts";
import { parseRecords, parseRootTag, type RecordSink } from "../snapshot/xml/read.ts";

export interface PartialSnapshot {
  readonly path: string;
  readonly header: StateHeader | undefined;
  readonly records: readonly (readonly [Table, Records[Table]])[];
  readonly history: readonly HistoryRecord[];
  /** Every tag was parsed, up to the end of the document. */
  readonly isComplete: boolean;
  readonly errorMessages: readonly string[];
}

/** An archive is decompressed in steps of this size. The output of the step that contains a corrupt byte is lost. */
const INFLATE_STEP_BYTES = 64;
/** Larger, because each step of node:zlib is a task in the thread pool. */
const GUNZIP_STEP_BYTES = 1024;
const TAG_PATTERN = /^(?:[^>"']|"[^"]*"|'[^']*')*>/;

/** An optional peer. As a variable, it keeps bundlers from following it to a native addon. */
const NATIVE_INFLATER: string = "zlib-sync";

/** For installations without zlib-sync. It may lose the output of the last `GUNZIP_STEP_BYTES` before the error. */
export async function* gunzipUntilError(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const output: Buffer[] = [];
  const gunzip = createGunzip().on("data", (bytes) => output.push(bytes));
  // After an error, the callback of `write` is never called.
  let endStep = (): void => {};
  gunzip.on("error", () => endStep());
  try {
    for await (const chunk of chunks) {
      for (let start = 0; start < chunk.length; start += GUNZIP_STEP_BYTES) {
        await new Promise<void>((resolve) => {
          endStep = resolve;
          gunzip.write(chunk.subarray(start, start + GUNZIP_STEP_BYTES), () => resolve());
        });
        yield* output.splice(0);
        if (gunzip.destroyed) return;
      }
    }
  } finally {
    gunzip.destroy();
  }
}

/** Yields all output before the first corrupt byte. */
async function* inflateUntilError(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const zlib = await import(NATIVE_INFLATER).then(
    (module) => module.default,
    () => undefined,
  );
  if (!zlib) return yield* gunzipUntilError(chunks);
  const inflater = new zlib.Inflate({ windowBits: 31 });
  for await (const chunk of chunks) {
    for (let start = 0; start < chunk.length; start += INFLATE_STEP_BYTES) {
      inflater.push(chunk.subarray(start, start + INFLATE_STEP_BYTES), zlib.Z_SYNC_FLUSH);
      if (inflater.err < 0 && inflater.err !== zlib.Z_BUF_ERROR) return;
      // Copied, because the next step overwrites `result`.
      if (inflater.result) yield Buffer.from(inflater.result);
      if (inflater.err === zlib.Z_STREAM_END) return;
    }
  }
}

/** No checksum covers `record`, so an invalid schedule or calendar in it could otherwise stop the scheduler. */
function validateRecord(record: Records[Table]): void {
  if ("timesFired" in record) parseSchedule(record.definition.schedule, "UTC");
  else if ("calendar" in record) parseCalendar(record.calendar);
}

export async function readPartialSnapshot(disk: Disk, path: string): Promise<PartialSnapshot> {
  const records: [Table, Records[Table]][] = [];
  const history: HistoryRecord[] = [];
  const errorMessages: string[] = [];
  const sink: RecordSink = {
    onRecord(table, record) {
      validateRecord(record);
      records.push([table, record]);
    },
    onHistoryEntry: (entry) => history.push(entry),
  };
  let header: StateHeader | undefined;
  let sawClosingTag = false;
  let isInComment = false;
  const parseTag = (xml: string): void => {
    isInComment ||= xml.startsWith("<!--");
    if (isInComment) isInComment = !xml.includes("-->");
    else if (xml.startsWith("</state>")) sawClosingTag = true;
    else if (/^<state\s/.test(xml)) header = parseRootTag(path, xml)?.header;
    else if (/^<[^?]/.test(xml) && !xml.startsWith("<sha256>")) {
      const tagEnd = TAG_PATTERN.exec(xml)?.[0].length ?? xml.length;
      // If the root tag is unreadable the version is unknown, and the version 1 decoder also accepts version 2.
      parseRecords(xml.slice(0, tagEnd), sink, header?.version ?? 1);
      // A tag whose `<` is corrupt appears as text after the preceding tag.
      const trailingText = xml.slice(tagEnd).trim();
      if (trailingText !== "") throw new Error(`unexpected text ${JSON.stringify(trailingText.slice(0, 60))}`);
    }
  };
  try {
    const chunks = path.endsWith(".gz") ? inflateUntilError(disk.read(path)) : disk.read(path);
    for await (const { bytes } of splitAtTags(path, chunks)) {
      for (const xml of bytes.toString().split(/(?=<)/)) {
        try {
          parseTag(xml);
        } catch (error) {
          if (hasErrorCode(error, "STORE_TOO_NEW")) throw error;
          errorMessages.push(getErrorMessage(error).replace(/\.$/, ""));
        }
      }
    }
  } catch (error) {
    if (!(error instanceof CorruptionError)) throw error;
  }
  if (!sawClosingTag) errorMessages.push("the file is truncated");
  return { path, header, records, history, isComplete: errorMessages.length === 0, errorMessages };
}
