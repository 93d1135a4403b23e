import { alignToCodePoint } from "../common/format.ts";
import { MAX_MATCH_LENGTH } from "./encodings.ts";
import type { Secrets } from "./secrets.ts";

/** Encoders wrap Base64 at 60 columns or more, so a match may continue after a line that ends like this. */
const WRAPPED_BASE64_PATTERN = /[\w+/-]{60}\r?\n$/;
const WRAPPED_BASE64_SUFFIX_LENGTH = 62;

/** Redacts text that arrives in chunks. It withholds the end of the text for as long as a secret could continue there. */
export class StreamRedactor {
  readonly #secrets: Secrets;
  /** The text before `#withheld`, in which a secret may have begun. */
  #context = "";
  #withheld = "";

  constructor(secrets: Secrets) {
    this.#secrets = secrets;
  }

  /** Returns the redacted text that can now be released. */
  push(chunk: string): string {
    if (this.#secrets.isEmpty) return chunk;
    const text = this.#context + this.#withheld + chunk;
    return this.#release(text, findReleasableEnd(text, this.#context.length));
  }

  /** Returns the rest of the redacted text. */
  end(): string {
    const text = this.#context + this.#withheld;
    return this.#release(text, text.length);
  }

  /**
   * Accounts for omitted text, of which `suffix` must be all or the last `MAX_MATCH_LENGTH` characters. Returns the
   * withheld text, which is omitted with it.
   */
  skip(suffix: string): string {
    const withheld = this.#withheld;
    this.#context = (this.#context + withheld + suffix).slice(-MAX_MATCH_LENGTH);
    this.#withheld = "";
    return withheld;
  }

  #release(text: string, minEndIndex: number): string {
    const startIndex = this.#context.length;
    const { redacted, endIndex } =
      minEndIndex > startIndex
        ? this.#secrets.redactRange(text, startIndex, minEndIndex)
        : { redacted: "", endIndex: startIndex };
    this.#context = text.slice(Math.max(0, endIndex - MAX_MATCH_LENGTH), endIndex);
    this.#withheld = text.slice(endIndex);
    return redacted;
  }
}

/** A secret is also matched line by line, so a complete line can be released unless it is wrapped Base64. */
function findReleasableEnd(text: string, startIndex: number): number {
  const minIndex = alignToCodePoint(text, Math.max(startIndex, text.length - MAX_MATCH_LENGTH));
  let index = text.lastIndexOf("\n") + 1;
  const getSuffix = (): string => text.slice(Math.max(0, index - WRAPPED_BASE64_SUFFIX_LENGTH), index);
  while (index > minIndex && WRAPPED_BASE64_PATTERN.test(getSuffix())) index = text.lastIndexOf("\n", index - 2) + 1;
  return Math.max(index, minIndex);
}
