import { createHash } from "node:crypto";
import type { XMLParser } from "fast-xml-parser";
import { getErrorMessage } from "../../../../lib/common/errors.ts";
import type { HistoryRecord } from "../../../../lib/model/records.ts";
import type { Records, Table } from "../../../../lib/model/tables.ts";
import type { Disk } from "../../io/disk.ts";
import { CorruptionError, hasErrorCode } from "../../io/errors.ts";
import { assertSupportedVersion } from "../../io/format-version.ts";
import { gunzipChunks } from "../../io/gzip.ts";
import { loadXmlParser } from "../../lazy-packages.cjs";
import {
  isVersion1Table,
  upgradeElement,
  upgradeHistoryElement,
  VERSION_1_SECTIONS,
  VERSION_1_TAGS,
} from "../../version-1.ts";
import type { StateHeader } from "../state.ts";
import { type Attributes, decodeAttribute } from "./attributes.ts";
import { splitAtTags, verifyChecksum } from "./chunks.ts";
import { number } from "./codecs.ts";
import { ELEMENTS, HEADER_MAPPER, HISTORY_ELEMENT } from "./elements.ts";
import { decodeFireBatch, FIRE_BATCH_TAG } from "./fire-batches.ts";

/** Receives the content of a state file. If a callback is absent, that part of the file is not parsed. */
export interface RecordSink {
  onRecord?<T extends Table>(table: T, record: Records[T]): void;
  onHistoryEntry?(entry: HistoryRecord): void;
  readonly skipsCompletedFires?: boolean;
  /** Does not apply to format version 1, whose counts are derived from its history. */
  readonly skipsHistory?: boolean;
}

export interface VerifiedHeader extends StateHeader {
  /** The content of the file's `<sha256>` element. */
  readonly digest: string;
}

/** fast-xml-parser's node: the first key is the tag name, and ":@" has the attributes. */
type XmlNode = Record<string, unknown> & { ":@"?: Attributes };

const VALIDATION_CHUNK_BYTES = 256 << 10;
const ROOT_TAG = /<state\s[^<>]*>/;
const GZIP_MAGIC_HEX = "1f8b";
const FOREIGN_FILE_DETAIL =
  "Citrine did not write this file. If it is from the Java XML job store, move it out of the directory and run `citrine import` on it";
const TABLES_BY_TAG = new Map(Object.entries(ELEMENTS).map(([table, { tag }]) => [tag, table as Table]));
const SECTION_NAMES = [...Object.values(ELEMENTS), HISTORY_ELEMENT]
  .map(({ section }) => section)
  .concat(VERSION_1_SECTIONS);
/** A chunk is not a complete tree, so these tags are removed and only the records' tags are parsed. */
const STRUCTURAL_TAGS = new RegExp(`</\\w+\\s*>|<(?:${SECTION_NAMES.join("|")}|sha256)\\s*/?>`, "g");

type FilePart = "records" | "completedFires" | "history";

/** In document order. Everything before the first of them is the part "records". */
const PART_START_TAGS = [
  ["completedFires", `<${ELEMENTS.completedFires.section}>`],
  ["history", `<${HISTORY_ELEMENT.section}>`],
] as const;

let parser: XMLParser | undefined;

function parseTags(xml: string): XmlNode[] {
  parser ??= new (loadXmlParser() as typeof import("fast-xml-parser")).XMLParser({
    preserveOrder: true,
    ignoreAttributes: false,
    attributeNamePrefix: "",
    parseTagValue: false,
    trimValues: false,
    processEntities: false,
    jPath: false,
    unpairedTags: [HISTORY_ELEMENT.tag, FIRE_BATCH_TAG, ...TABLES_BY_TAG.keys(), ...VERSION_1_TAGS.keys(), "state"],
  }) as XMLParser;
  if (/<!(?!--)/.test(xml)) throw new Error("DOCTYPE and CDATA are not allowed");
  return parser.parse(xml);
}

/** Returns the header and the XML after it, or undefined if `xml` does not contain the root tag. */
export function parseRootTag(path: string, xml: string): { header: StateHeader; rest: string } | undefined {
  const match = ROOT_TAG.exec(xml);
  if (!match) return undefined;
  const attributes = parseTags(match[0])[0]?.[":@"] ?? {};
  // Checked first, because a later version may have unknown attributes.
  assertSupportedVersion(path, decodeAttribute(attributes, "version", number));
  return { header: HEADER_MAPPER.decode(attributes, {}), rest: xml.slice(match.index + match[0].length) };
}

function decodeElement(tag: string, attributes: Attributes, sink: RecordSink, version: number): void {
  if (tag === HISTORY_ELEMENT.tag) {
    sink.onHistoryEntry?.(version === 1 ? upgradeHistoryElement(attributes) : HISTORY_ELEMENT.decode(attributes));
    return;
  }
  if (tag === FIRE_BATCH_TAG) {
    for (const fire of decodeFireBatch(attributes)) sink.onRecord?.("completedFires", fire);
    return;
  }
  const table = tag === "trigger" ? ("reason" in attributes ? "removed" : "triggers") : TABLES_BY_TAG.get(tag);
  const version1Table = version === 1 ? (table ?? VERSION_1_TAGS.get(tag)) : undefined;
  if (version1Table && isVersion1Table(version1Table)) sink.onRecord?.(...upgradeElement(version1Table, attributes));
  else if (table) sink.onRecord?.(table, ELEMENTS[table].decode(attributes));
  else throw new Error("unknown element");
}

export function parseRecords(xml: string, sink: RecordSink, version: number): void {
  for (const node of parseTags(xml.replace(STRUCTURAL_TAGS, ""))) {
    let tag = "";
    for (tag in node) break;
    if (tag === "#text") continue;
    const attributes = node[":@"] ?? {};
    try {
      decodeElement(tag, attributes, sink, version);
    } catch (error) {
      const name = attributes.name ?? attributes.id;
      throw new Error(`<${tag}>${name === undefined ? "" : ` "${name}"`}: ${getErrorMessage(error)}`);
    }
  }
}

/**
 * Yields the content of a file, decompressed if it is gzipped. A chunk is valid until the next is requested, because
 * a buffer for each would raise the peak memory and cause full garbage collections.
 */
export async function* readDecompressed(disk: Disk, path: string, chunkBytes?: number): AsyncGenerator<Buffer> {
  const chunks = disk.read(path, chunkBytes, true)[Symbol.asyncIterator]();
  try {
    const first = await chunks.next();
    if (first.done) return;
    const allChunks = (async function* () {
      yield first.value;
      yield* { [Symbol.asyncIterator]: () => chunks };
    })();
    if (first.value.toString("hex", 0, 2) !== GZIP_MAGIC_HEX) return yield* allChunks;
    yield* gunzipChunks(allChunks, chunkBytes ?? 1 << 16);
  } catch (error) {
    if (!(error as NodeJS.ErrnoException).code?.startsWith("Z_")) throw error;
    throw new CorruptionError(path, undefined, `decompression failed (${getErrorMessage(error)})`);
  } finally {
    await chunks.return?.();
  }
}

/** Cuts `bytes` before each of `PART_START_TAGS`, so that a part of the file can be skipped without parsing it. */
function* splitIntoParts(bytes: Buffer, firstPart: FilePart): Generator<[FilePart, Buffer]> {
  let part = firstPart;
  let start = 0;
  for (const [nextPart, startTag] of PART_START_TAGS) {
    const index = bytes.indexOf(startTag, start);
    if (index < 0) continue;
    yield [part, bytes.subarray(start, index)];
    [part, start] = [nextPart, index];
  }
  yield [part, bytes.subarray(start)];
}

/** Throws a `CorruptionError` unless the file is intact. The caller must then discard what `sink` received. */
export async function readStateFile(disk: Disk, path: string, sink: RecordSink): Promise<VerifiedHeader> {
  const hash = createHash("sha256");
  let header: StateHeader | undefined;
  let currentPart: FilePart = "records";
  const isRequested = {
    records: sink.onRecord !== undefined,
    completedFires: sink.onRecord !== undefined && !sink.skipsCompletedFires,
    history: sink.onHistoryEntry !== undefined,
  };
  // Parsing is slow, so it needs small chunks to keep the event loop responsive.
  const chunkBytes = isRequested.records || isRequested.history ? undefined : VALIDATION_CHUNK_BYTES;
  const chunks = splitAtTags(path, readDecompressed(disk, path, chunkBytes));
  for await (const { bytes, offset } of verifyChecksum(path, chunks, hash)) {
    if (header && chunkBytes) continue;
    try {
      for (const [part, partBytes] of splitIntoParts(bytes, currentPart)) {
        currentPart = part;
        if (header && !isRequested[part]) continue;
        let xml = partBytes.toString();
        if (!header && xml.includes("<state>")) throw new Error(FOREIGN_FILE_DETAIL);
        if (!header) ({ header, rest: xml = "" } = parseRootTag(path, xml) ?? {});
        if (sink.skipsHistory && header && header.version > 1) isRequested.history = false;
        if (header && isRequested[part]) parseRecords(xml, sink, header.version);
      }
    } catch (error) {
      throw hasErrorCode(error, "STORE_TOO_NEW") ? error : new CorruptionError(path, offset, getErrorMessage(error));
    }
  }
  if (!header) throw new CorruptionError(path, 0, "the <state> element is missing");
  return { ...header, digest: hash.digest("hex") };
}
