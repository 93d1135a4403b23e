import { type Pair, parseLines } from "dot-properties";
import { createConfigError, type Origin, type Source } from "../source.ts";
import type { Warnings } from "../warnings.ts";

export interface Property {
  /** Including the prefix. */
  readonly key: string;
  readonly value: string;
  readonly origin: Origin;
}

/** The key prefixes of Java, Spring Boot and .NET. */
const QUARTZ_PREFIX_PATTERN = /^((spring\.quartz\.properties\.)?org\.)?quartz\./;
/** Spring Boot's own keys, which keep their prefix. */
const SPRING_KEY_PATTERN = /^spring\.(quartz|datasource)\./;

/** Quartz properties by unprefixed key. Tracks which keys were read, so that it can warn about the others. */
export class Properties {
  readonly warnings: Warnings;
  readonly #byKey = new Map<string, Property>();
  readonly #usedKeys = new Set<string>();

  constructor(source: Source, warnings: Warnings) {
    this.warnings = warnings;
    for (const node of parseLines(source.text, true)) {
      if (node.type !== "PAIR") continue;
      const { key, value, range } = node as Required<Pair>;
      const property = { key, value: value.trim(), origin: () => source.formatLocation(range[0]) };
      const plainKey = key.replace(/\[(.*)\]$/, ".$1");
      if (QUARTZ_PREFIX_PATTERN.test(plainKey)) this.#byKey.set(plainKey.replace(QUARTZ_PREFIX_PATTERN, ""), property);
      // Spring ignores case, hyphens and underscores in its keys.
      else if (SPRING_KEY_PATTERN.test(key)) this.#byKey.set(key.toLowerCase().replace(/[-_]/g, ""), property);
      // The warning omits the line, which may be the continuation of a password with a missing backslash.
      else warnings.add(property.origin, "This line is ignored: its key does not begin with org.quartz. or quartz.");
    }
    if (this.#byKey.keys().every((key) => key.startsWith("spring.datasource.")))
      throw createConfigError(source.formatLocation(0), "No key in this file begins with org.quartz. or quartz.");
  }

  listKeys(): string[] {
    return [...this.#byKey.keys()];
  }

  /** Returns the first of `keys` that has a value, and marks it as used. Resolves `$@key` references. */
  getProperty(...keys: string[]): Property | undefined {
    const key = keys.find((candidate) => this.#byKey.get(candidate)?.value);
    if (key === undefined) return undefined;
    this.#usedKeys.add(key);
    const property = this.#byKey.get(key) as Property;
    const referenced =
      property.value.startsWith("$@") && this.#byKey.get(property.value.slice(2).replace(QUARTZ_PREFIX_PATTERN, ""));
    return referenced ? { ...property, value: referenced.value } : property;
  }

  getInteger(min: number, ...keys: string[]): number | undefined {
    const property = this.getProperty(...keys);
    if (!property) return undefined;
    if (/^\d{1,9}$/.test(property.value) && Number(property.value) >= min) return Number(property.value);
    throw createConfigError(
      property.origin(),
      `${property.key} must be an integer of at least ${min}, not "${property.value}".`,
    );
  }

  getBoolean(...keys: string[]): boolean | undefined {
    const property = this.getProperty(...keys);
    if (!property) return undefined;
    if (/^(true|false)$/i.test(property.value)) return /^t/i.test(property.value);
    throw createConfigError(property.origin(), `${property.key} must be true or false, not "${property.value}".`);
  }

  warnAboutUnusedKeys(): void {
    for (const [unprefixedKey, { key, origin }] of this.#byKey) {
      if (!this.#usedKeys.has(unprefixedKey))
        this.warnings.add(origin, `${key} is ignored: Citrine has no equivalent setting.`);
    }
  }
}
