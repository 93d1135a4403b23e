// Java's modified UTF-8, in which each surrogate takes three bytes and NUL takes two. Java uses it in serialized objects,
// and ActiveMQ passes the bytes of a TextMessage between STOMP and Java unchanged.
import { isUtf8 } from "node:buffer";

export function encodeModifiedUtf8(text: string): Buffer {
  const segments = text.split(/([\0\ud800-\udfff])/);
  if (segments.length === 1) return Buffer.from(text);
  return Buffer.concat(
    segments.map((segment, index) => Buffer.from(index % 2 ? encodeCodeUnit(segment.charCodeAt(0)) : segment)),
  );
}

function encodeCodeUnit(codeUnit: number): number[] {
  return codeUnit === 0 ? [0xc0, 0x80] : [0xed, 0x80 | ((codeUnit >> 6) & 0x3f), 0x80 | (codeUnit & 0x3f)];
}

/** Also decodes standard UTF-8, which other STOMP clients send. The result may contain lone surrogates. */
export function decodeModifiedUtf8(bytes: Buffer): string {
  if (isUtf8(bytes)) return bytes.toString();
  return bytes
    .toString("latin1")
    .split(/(\xc0\x80|\xed[\xa0-\xbf][\x80-\xbf])/)
    .map((segment, index) =>
      index % 2 ? String.fromCharCode(decodeCodeUnit(segment)) : Buffer.from(segment, "latin1").toString(),
    )
    .join("");
}

function decodeCodeUnit(bytes: string): number {
  return bytes.length === 2 ? 0 : 0xd000 | ((bytes.charCodeAt(1) & 0x3f) << 6) | (bytes.charCodeAt(2) & 0x3f);
}
