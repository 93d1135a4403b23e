// Builds the patterns that match a secret in the encodings in which programs and servers repeat it.

/** A shorter value would match unrelated output by chance, and the positions of its redactions would reveal it. */
export const MIN_SECRET_LENGTH = 4;
/** A long value is matched in segments, because the size of a regular expression is limited. */
const MAX_SEGMENT_LENGTH = 200;
/** An upper bound on the length of a match: four UTF-8 bytes per code point, each percent-encoded twice. */
export const MAX_MATCH_LENGTH = MAX_SEGMENT_LENGTH * 20;

const NAMED_ESCAPES: Record<string, string> = {
  " ": String.raw`\+|%2[bB]`,
  "\n": String.raw`\r\n|\\{1,2}n|%0[dD]%0[aA]`,
  "\r": String.raw`\\{1,2}r`,
  "\t": String.raw`\\{1,2}t`,
  "&": "&amp;",
  "<": "&lt;",
  ">": "&gt;",
  '"': "&quot;",
  "'": String.raw`&apos;|'\\''`,
};
const BASE64_VARIANTS: Record<string, string> = { "+": "(?:[+-]|%2[bB])", "/": String.raw`(?:_|\\?/|%2[fF])` };

const toHexPattern = (value: number, width: number): string =>
  value
    .toString(16)
    .padStart(width, "0")
    .replace(/[a-f]/g, (digit) => `[${digit}${digit.toUpperCase()}]`);

/** Encoders disagree on which characters to escape, so each character may appear in any of its forms. */
function toCharacterPattern(character: string): string {
  if (/[a-z\d]/i.test(character)) return character;
  const codePoint = character.codePointAt(0) as number;
  const forms = [
    NAMED_ESCAPES[character],
    [...Buffer.from(character)].map((byte) => `%(?:25)?${toHexPattern(byte, 2)}`).join(""),
    character
      .split("")
      .map((unit) => String.raw`\\{1,2}u${toHexPattern(unit.charCodeAt(0), 4)}`)
      .join(""),
    `&#(?:0{0,3}${codePoint}|x0{0,3}${toHexPattern(codePoint, 1)});`,
    character === "\\" ? String.raw`\\\\|\\` : String.raw`\\{0,3}${RegExp.escape(character)}`,
  ];
  return `(?:${forms.filter(Boolean).join("|")})`;
}

/** Base64 of a longer text, such as `user:password`, contains `bytes` at one of three alignments. */
function listBase64Forms(bytes: Buffer): string[] {
  const embeddedForms = [0, 1, 2].map((offset) =>
    Buffer.concat([Buffer.alloc(offset), bytes])
      .toString("base64")
      .slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + bytes.length) * 4) / 3)),
  );
  return [bytes.toString("base64"), ...embeddedForms];
}

/** The segments have nearly equal lengths, so that none is short enough to match by chance. */
function splitIntoSegments(text: string): string[][] {
  const characters = [...text];
  const count = Math.ceil(characters.length / MAX_SEGMENT_LENGTH);
  const getOffset = (index: number): number => Math.floor((index * characters.length) / count);
  return Array.from({ length: count }, (_, index) => characters.slice(getOffset(index), getOffset(index + 1)));
}

/** Matches `value` and each of its lines, URL-, form-, JSON-, HTML- or shell-escaped, and its Base64 and hex forms. */
export function buildSecretPatterns(value: string): RegExp[] {
  const bytes = Buffer.from(value.trim());
  const hex = bytes.toString("hex");
  const textSources = [value, ...value.split("\n"), hex, hex.toUpperCase()]
    .map((text) => text.trim())
    .filter((text) => text.length >= MIN_SECRET_LENGTH)
    .flatMap(splitIntoSegments)
    .map((segment) => segment.map(toCharacterPattern).join(""));
  // Encoders wrap Base64 at 64 or 76 columns.
  const base64Sources = listBase64Forms(bytes)
    .flatMap(splitIntoSegments)
    .map((segment) => segment.map((digit) => BASE64_VARIANTS[digit] ?? digit).join("[\\r\\n]{0,2}"));
  return [...new Set([...textSources, ...base64Sources])].map((source) => new RegExp(source, "g"));
}
