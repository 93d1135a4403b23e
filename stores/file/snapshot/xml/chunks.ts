import type { Hash } from "node:crypto";
import { CorruptionError } from "../../io/errors.ts";
import type { ByteSource } from "../../io/state-directory.ts";

export interface XmlChunk {
  /** Contains only complete tags. It is valid until the next chunk is requested. */
  readonly bytes: Buffer;
  readonly offset: number;
}

const TAG_START = "<".charCodeAt(0);
const CARRIAGE_RETURN = 0x0d;
/** No other tag starts with this. A search for the whole tag takes ten times as long. */
const TRAILER_START = "<sha";
const MAX_TRAILER_LENGTH = 1000;
/** Several times the size of a record in which every field has its maximum size. */
const MAX_TAG_BYTES = 64 << 20;

export const formatTrailer = (digest: string): string => `<sha256>${digest}</sha256>\n</state>\n`;

/** A million records exceed the maximum string length, so a file is split before tags. No value contains a `<`. */
export async function* splitAtTags(path: string, source: ByteSource): AsyncGenerator<XmlChunk> {
  let pending: Buffer[] = [];
  let offset = 0;
  let bytesRead = 0;
  for await (const buffer of source) {
    bytesRead += buffer.length;
    const lastTagIndex = buffer.lastIndexOf(TAG_START);
    if (lastTagIndex < 0) {
      pending.push(Buffer.from(buffer));
      if (bytesRead - offset > MAX_TAG_BYTES) throw new CorruptionError(path, offset, "unterminated tag");
      continue;
    }
    // Only the tag that spans two buffers is copied.
    const firstTagIndex = buffer.indexOf(TAG_START);
    const spanningTag = Buffer.concat([...pending, buffer.subarray(0, firstTagIndex)]);
    pending = [Buffer.from(buffer.subarray(lastTagIndex))];
    for (const bytes of [spanningTag, buffer.subarray(firstTagIndex, lastTagIndex)]) {
      if (bytes.length > 0) yield { bytes, offset };
      offset += bytes.length;
    }
  }
  yield { bytes: Buffer.concat(pending), offset };
}

/** Removes a byte-order mark and CRLF line endings, which a copy on Windows may have gained. Citrine writes neither. */
function normalizeChunk({ bytes, offset }: XmlChunk): Buffer {
  const content = offset === 0 && bytes.toString("hex", 0, 3) === "efbbbf" ? bytes.subarray(3) : bytes;
  return content.includes(CARRIAGE_RETURN)
    ? Buffer.from(content.toString("latin1").replaceAll("\r\n", "\n"), "latin1")
    : content;
}

/** Yields the content before the trailer, and throws at the end if the trailer's checksum does not match it. It feeds `hash`. */
export async function* verifyChecksum(
  path: string,
  chunks: AsyncIterable<XmlChunk>,
  hash: Hash,
): AsyncGenerator<XmlChunk> {
  let trailer: string | undefined;
  let contentBytes = 0;
  for await (const chunk of chunks) {
    const bytes = normalizeChunk(chunk);
    const trailerIndex = trailer === undefined ? bytes.indexOf(TRAILER_START) : 0;
    const content = trailerIndex < 0 ? bytes : bytes.subarray(0, trailerIndex);
    hash.update(content);
    contentBytes += content.length;
    if (content.length > 0) yield { bytes: content, offset: chunk.offset };
    if (trailerIndex >= 0) trailer = (trailer ?? "") + bytes.toString("latin1", trailerIndex);
    if (trailer !== undefined && trailer.length > MAX_TRAILER_LENGTH) break;
  }
  if (trailer === undefined) {
    const detail = contentBytes === 0 ? "the file is empty" : "the file ends before its checksum";
    throw new CorruptionError(path, contentBytes, detail);
  }
  // Editors add and remove trailing whitespace.
  if (trailer.replace(/[ \t\n]*$/, "\n") !== formatTrailer(hash.copy().digest("hex"))) {
    throw new CorruptionError(path, contentBytes, "checksum mismatch; the file was edited or is corrupt");
  }
}
