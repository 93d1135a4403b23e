// Options contain `${NAME}` references instead of secrets, so the secrets themselves are never stored.
import { unescape as percentDecode } from "node:querystring";
import { CitrineError, getErrorMessage } from "../common/errors.ts";
import { memoize } from "../common/memoize.ts";
import { findEmbeddedSecrets, isBooleanString, isSecretName, replaceSecrets } from "./detect.ts";
import { buildSecretPatterns, MIN_SECRET_LENGTH } from "./encodings.ts";
import { SECRET_VARIABLE_VALUES } from "./environment.ts";
import { replaceLiteralSecrets } from "./literals.ts";
import { FILE_PREFIX, REFERENCE_PATTERN, readSecretFile } from "./references.ts";

const URL_PARTS = /^([a-z+]+:\/\/)((?:\$\{file:[^}]*\}|(?!\$\{file:)[^/])*@)?([^?]*)(.*)$/is;

const getSecretPatterns = memoize(1000, buildSecretPatterns);

interface Match {
  readonly name: string;
  readonly start: number;
  end: number;
}

/**
 * Resolves the references of one attempt or connection, and records their values for `redact`. The environment's
 * variables with secret names, and the passwords in its URLs, are redacted even without a reference.
 */
export class Secrets {
  static #nextScan: Promise<ReadonlyMap<string, string>> | undefined;
  readonly #environment: NodeJS.ProcessEnv;
  readonly #namesByValue = new Map<string, string>();
  #isEnvironmentRecorded = false;

  constructor(environment: NodeJS.ProcessEnv = process.env) {
    this.#environment = environment;
  }

  /**
   * Optional, before redacting text that already exists. Reading `process.env` costs about 1 µs per variable, so all
   * callers of one tick share one read. It follows the call, and so misses no variable that was set before.
   */
  async recordEnvironmentInBatch(): Promise<void> {
    if (this.#isEnvironmentRecorded || this.#environment !== process.env) return;
    Secrets.#nextScan ??= new Promise((resolve) => process.nextTick(resolve)).then(() => {
      Secrets.#nextScan = undefined;
      const scanned = new Secrets();
      scanned.#recordEnvironment();
      return scanned.#namesByValue;
    });
    for (const [value, name] of await Secrets.#nextScan) this.#namesByValue.getOrInsert(value, name);
    this.#isEnvironmentRecorded = true;
  }

  get isEmpty(): boolean {
    this.#recordEnvironment();
    return this.#namesByValue.size === 0;
  }

  /**
   * Throws `MISSING_SECRET` for an unset variable or an unreadable file. `fieldName`, such as `env.TOKEN`, appears in
   * that error. `encode` is applied to each value.
   */
  resolve(text: string, fieldName: string, encode: (value: string) => string = String): string {
    return text.replace(REFERENCE_PATTERN, (reference, escaped: string, name: string) =>
      escaped ? reference.slice(1) : encode(this.#readValue(name, fieldName)),
    );
  }

  /** Percent-encodes values in the userinfo and the query, so that a password may contain any character. */
  resolveUrl(url: string, fieldName: string): string {
    const [, scheme, userinfo = "", address = "", query = ""] = URL_PARTS.exec(url) ?? [];
    if (scheme === undefined) return this.resolve(url, fieldName);
    return (
      scheme +
      this.resolve(userinfo, fieldName, encodeURIComponent) +
      this.resolve(address, fieldName) +
      this.resolve(query, fieldName, encodeURIComponent)
    );
  }

  /**
   * Returns `command` with each file reference replaced by a variable, which it adds to `environment`. The shell
   * expands every variable itself, so a value is never parsed as code.
   */
  resolveShellCommand(command: string, environment: NodeJS.ProcessEnv): string {
    let fileCount = 0;
    return command.replace(REFERENCE_PATTERN, (reference, escaped: string, name: string) => {
      if (!name.startsWith(FILE_PREFIX)) {
        const value = this.#environment[name];
        if (typeof value === "string") this.recordValue(name, value);
        return reference;
      }
      if (escaped) return reference.slice(1);
      const variable = `CITRINE_FILE_${++fileCount}`;
      environment[variable] = this.#readValue(name, "command");
      return `\${${variable}}`;
    });
  }

  #readValue(name: string, fieldName: string): string {
    const createError = (reason: string) =>
      new CitrineError(
        "MISSING_SECRET",
        `${fieldName} refers to \${${name}}, which ${reason}, or write $\${${name}} for the literal string.`,
      );
    let value: string | undefined;
    try {
      value = name.startsWith(FILE_PREFIX) ? readSecretFile(name.slice(FILE_PREFIX.length)) : this.#environment[name];
    } catch (error) {
      throw createError(`cannot be read: ${getErrorMessage(error)}. Correct the path or the file`);
    }
    if (typeof value !== "string") throw createError(`is not set. Set ${name} in Citrine's environment`);
    this.recordValue(name, value);
    return value;
  }

  /** Records the secrets that are written out in a job's `options`. */
  recordLiterals(options: unknown): void {
    replaceLiteralSecrets(options, (name, value) => {
      this.recordValue(name, value);
      return value;
    });
  }

  /** Replaces each secret in `text` with its reference. The result omits the text before `startIndex`. */
  redact(text: string, startIndex = 0): string {
    if (text.length < MIN_SECRET_LENGTH || this.isEmpty) return text.slice(startIndex);
    return this.redactRange(text, startIndex, text.length).redacted;
  }

  /** Like `redact`, but stops at `minEndIndex`, or at the end of a secret that spans it. */
  redactRange(text: string, startIndex: number, minEndIndex: number): { redacted: string; endIndex: number } {
    this.#recordEnvironment();
    const matches: Match[] = [];
    for (const [value, name] of this.#namesByValue) {
      for (const pattern of getSecretPatterns(value)) {
        for (let match = pattern.exec(text); match; match = pattern.exec(text)) {
          const [start, end] = [match.index - startIndex, pattern.lastIndex - startIndex];
          if (end > 0) matches.push({ name, start: Math.max(0, start), end });
        }
      }
    }
    const merged = mergeMatches(matches).filter(({ start }) => startIndex + start < minEndIndex);
    const endIndex = Math.max(minEndIndex, startIndex + (merged.at(-1)?.end ?? 0));
    return {
      redacted: replaceSecrets(text.slice(startIndex, endIndex), merged, ({ name }) => `\${${name}}`),
      endIndex,
    };
  }

  /** Deferred until the first `redact`, since reading `process.env` is slow and many attempts produce no text. */
  #recordEnvironment(): void {
    if (this.#isEnvironmentRecorded) return;
    this.#isEnvironmentRecorded = true;
    for (const [value, name] of SECRET_VARIABLE_VALUES) this.recordValue(name, value);
    for (const [name, value = ""] of Object.entries(this.#environment)) {
      if (isSecretName(name) && !isBooleanString(value)) this.recordValue(name, value);
      else this.recordEmbeddedSecrets(name, value);
    }
  }

  recordValue(name: string, value: string): void {
    this.#addValue(name, value);
    // The credentials of an Authorization header also appear without their scheme.
    this.#addValue(name, value.replace(/^(Basic|Bearer|Token) +/i, ""));
    this.recordEmbeddedSecrets(name, value);
  }

  recordEmbeddedSecrets(name: string, text: string): void {
    for (const { value } of findEmbeddedSecrets(text)) this.#addValue(name, value);
  }

  #addValue(name: string, value: string): void {
    // A client decodes a URL's password before it uses or reports it.
    for (const form of [value, percentDecode(value)])
      if (form.trim().length >= MIN_SECRET_LENGTH) this.#namesByValue.getOrInsert(form, name);
  }
}

/** Joins matches that overlap, and adjacent segments of one secret. */
function mergeMatches(matches: Match[]): Match[] {
  const merged: Match[] = [];
  for (const match of matches.sort((a, b) => a.start - b.start || b.end - a.end)) {
    const last = merged.at(-1);
    if (last && (match.start < last.end || (match.start === last.end && match.name === last.name)))
      last.end = Math.max(last.end, match.end);
    else merged.push(match);
  }
  return merged;
}
