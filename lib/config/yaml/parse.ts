// Parses YAML (and JSON, its subset), and maps paths in the result back to source locations.
import {
  boolCoreTag,
  CORE_SCHEMA,
  constructFromEvents,
  EVENT_ID,
  type Event,
  floatCoreTag,
  getScalarValue,
  intCoreTag,
  mapTag,
  mergeTag,
  NOT_RESOLVED,
  nullCoreTag,
  parseEvents,
  type ScalarTagDefinition,
  YAMLException,
} from "js-yaml";
import type { InputPath } from "../../common/errors.ts";
import { createConfigError, MAX_FILE_BYTES, MAX_NESTING_DEPTH, MIB, type Origin, type Source } from "../source.ts";

/** An unquoted scalar such as `007` or `true`. Its schema determines whether to use `text` or the parsed `value`. */
export class PlainScalar {
  readonly text: string;
  readonly value: unknown;

  constructor(text: string, value: unknown) {
    this.text = text;
    this.value = value;
  }
}

export interface YamlDocument {
  readonly value: unknown;
  readonly origin: Origin;
}

/** Parsing can use a hundred times the file's size in memory. */
const MAX_YAML_BYTES = 16 * MIB;
const NODE_OVERHEAD_BYTES = 16;

const deferTagResolution = (tag: ScalarTagDefinition): ScalarTagDefinition => ({
  ...tag,
  resolve(text, isExplicit, name) {
    const value = tag.resolve(text, isExplicit, name);
    return value === NOT_RESOLVED ? value : new PlainScalar(text, value);
  },
});
const unwrapPlainScalar = (key: unknown): unknown => (key instanceof PlainScalar ? key.text : key);

const SCHEMA = CORE_SCHEMA.withTags(
  [nullCoreTag, boolCoreTag, intCoreTag, floatCoreTag].map(deferTagResolution),
  mergeTag,
  {
    ...mapTag,
    addPair: (map, key, value) => mapTag.addPair(map, unwrapPlainScalar(key), value),
    has: (map, key) => mapTag.has(map, unwrapPlainScalar(key)),
  },
);

/** Hints for syntax errors, selected by the parser's `reason` and the source line of the error. */
const SYNTAX_HINTS: readonly [reason: RegExp, line: RegExp, hint: string][] = [
  [/./, /[:-]\s+(\*[\s/]|@)/, 'A value that begins with * or @ needs quotes, as in cron: "*/5 * * * *".'],
  [/./, /[[{][^"']*\$\{/, `Inside [ ] or { }, a value with a \${NAME} needs quotes.`],
  [/separator/, /^[\d*@]\S* /, "To convert a crontab, use citrine import."],
  [/./, /^\s*(```|\/\/)/, "Remove this line. Comments begin with #."],
  [/duplicated/, /./, "Remove or rename one of the duplicate keys."],
  [/unexpected end|deficient/, /^/, "A quote or bracket may be unclosed, or the file truncated."],
  [
    /indentation/,
    /: (.*:(\s|$)|["'[{])/,
    'Put the whole value in quotes if it contains ": " or begins with a quote or bracket.',
  ],
];

export function parseYaml(source: Source): YamlDocument {
  if (source.text.length > MAX_YAML_BYTES) {
    throw createConfigError(
      source.file,
      `The file exceeds the size limit of ${MAX_YAML_BYTES / MIB} MiB for YAML and JSON.`,
    );
  }
  try {
    const events = parseEvents(source.text, { maxDepth: MAX_NESTING_DEPTH });
    validateAliasExpansion(events, source);
    const documents = constructFromEvents(events, { source: source.text, schema: SCHEMA, maxTotalMergeKeys: -1 });
    const [value, ...extraDocuments] = documents.filter((document) => unwrapPlainScalar(document) !== "");
    if (value === undefined)
      throw createConfigError(source.formatLocation(0), "The file contains only comments. It may be truncated.");
    if (extraDocuments.length > 0) {
      const secondDocumentIndex = events.findIndex((event, index) => index > 0 && event.type === EVENT_ID.DOCUMENT);
      throw createConfigError(
        source.formatLocation(getOffset(events[secondDocumentIndex + 1])),
        "A second document begins here. Remove the --- above.",
      );
    }
    return {
      value,
      origin: (path = []) => source.formatLocation(new PathLocator(events, source.text).findOffset(path)),
    };
  } catch (error) {
    if (!(error instanceof YAMLException)) throw error;
    // The parser treats U+00A0 as a letter, so the position that it reports is after the real cause.
    const noBreakSpaceOffset = source.text.search(/(:|^ *)\u00a0/m);
    if (noBreakSpaceOffset >= 0)
      throw createConfigError(
        source.formatLocation(noBreakSpaceOffset),
        "Unexpected no-break space (U+00A0). Replace it with a space.",
      );
    // Do not attach the exception as `cause`: it contains the whole file, including any password.
    const line =
      source.text
        .split("\n", (error.mark?.line ?? 0) + 1)
        .at(-1)
        ?.slice(0, 500) ?? "";
    const [, , hint] = SYNTAX_HINTS.find(([reason, text]) => reason.test(error.reason) && text.test(line)) ?? [];
    const location = source.formatLocation(Math.min(error.mark?.position ?? 0, source.text.trimEnd().length));
    throw createConfigError(location, `Syntax error: ${error.reason}.${hint ? ` ${hint}` : ""}`);
  }
}

const getAnchor = (event: Event | undefined, text: string): string | undefined =>
  event && "anchorStart" in event && event.anchorStart >= 0
    ? text.slice(event.anchorStart, event.anchorEnd)
    : undefined;

function getOffset(event: Event | undefined): number {
  if (event?.type === EVENT_ID.SCALAR) return Math.max(0, event.valueStart);
  if (event?.type === EVENT_ID.ALIAS) return event.anchorStart - 1;
  return event && "start" in event ? event.start : 0;
}

/** A few lines of aliases can expand to gigabytes. Estimates the expanded size without expanding them. */
function validateAliasExpansion(events: readonly Event[], source: Source): void {
  const bytesByAnchor = new Map<string | undefined, number>();
  const openNodes: { anchor: string | undefined; bytesBefore: number }[] = [];
  let totalBytes = 0;
  let aliasBytes = 0;
  for (const event of events) {
    const anchor = getAnchor(event, source.text);
    if (event.type === EVENT_ID.ALIAS) {
      totalBytes += bytesByAnchor.get(anchor) ?? 0;
      aliasBytes += bytesByAnchor.get(anchor) ?? 0;
      if (aliasBytes <= MAX_FILE_BYTES) continue;
      const reason = Number.isFinite(aliasBytes)
        ? `exceeds the limit of ${MAX_FILE_BYTES / MIB} MiB for expanded aliases`
        : "is circular";
      throw createConfigError(
        source.formatLocation(getOffset(event)),
        `The alias *${anchor} ${reason}. Replace it with literal values.`,
      );
    }
    if (event.type === EVENT_ID.POP) {
      const closed = openNodes.pop();
      if (closed?.anchor !== undefined) bytesByAnchor.set(closed.anchor, totalBytes - closed.bytesBefore);
    } else if (event.type === EVENT_ID.SCALAR) {
      const scalarBytes = NODE_OVERHEAD_BYTES + event.valueEnd - event.valueStart;
      totalBytes += scalarBytes;
      if (anchor !== undefined) bytesByAnchor.set(anchor, scalarBytes);
    } else {
      openNodes.push({ anchor, bytesBefore: totalBytes });
      totalBytes += NODE_OVERHEAD_BYTES;
      if (anchor !== undefined) bytesByAnchor.set(anchor, Number.POSITIVE_INFINITY);
    }
  }
}

/** Resolves a path against the parser's events. A node is identified by the index of its first event. */
class PathLocator {
  readonly #events: readonly Event[];
  readonly #text: string;

  constructor(events: readonly Event[], text: string) {
    this.#events = events;
    this.#text = text;
  }

  /** Returns the offset of the last existing segment of `path`. A merged key resolves to the merging mapping. */
  findOffset(path: InputPath): number {
    let node = 1;
    let offset = getOffset(this.#events[node]);
    for (const segment of path) {
      const child = this.#findChild(this.#resolveAlias(node), segment);
      if (!child) break;
      offset = getOffset(this.#events[child.key]) || offset;
      node = child.value;
    }
    return offset;
  }

  #findChild(node: number, segment: string | number): { key: number; value: number } | undefined {
    const type = this.#events[node]?.type;
    if (type !== EVENT_ID.MAPPING && type !== EVENT_ID.SEQUENCE) return undefined;
    for (let key = node + 1, index = 0; this.#events[key]?.type !== EVENT_ID.POP; index++) {
      const event = this.#events[key];
      const value = type === EVENT_ID.MAPPING ? this.#skipNode(key) : key;
      const name = value !== key && event?.type === EVENT_ID.SCALAR ? getScalarValue(this.#text, event) : index;
      if (name === segment) return { key, value };
      key = this.#skipNode(value);
    }
    return undefined;
  }

  #resolveAlias(node: number): number {
    if (this.#events[node]?.type !== EVENT_ID.ALIAS) return node;
    const anchor = getAnchor(this.#events[node], this.#text);
    return this.#events.findLastIndex(
      (event, index) => index < node && event.type !== EVENT_ID.ALIAS && getAnchor(event, this.#text) === anchor,
    );
  }

  #skipNode(node: number): number {
    let index = node;
    let depth = 0;
    do {
      const type = this.#events[index++]?.type;
      if (type === EVENT_ID.POP) depth -= 1;
      else if (type === EVENT_ID.MAPPING || type === EVENT_ID.SEQUENCE) depth += 1;
    } while (depth > 0);
    return index;
  }
}
