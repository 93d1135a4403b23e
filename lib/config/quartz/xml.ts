// Parses XML into a tree of elements with source locations. Namespace prefixes are dropped.
import { SaxesParser } from "saxes";
import type { CitrineError } from "../../common/errors.ts";
import { createConfigError, MAX_NESTING_DEPTH, type Origin, Source } from "../source.ts";
import { formatSuggestion } from "../suggest.ts";

const DECLARED_ENCODING_PATTERN = /^\s*<\?xml[^>]*\sencoding\s*=\s*["'](?!utf-?16)([^"']+)/i;

const MAX_ELEMENTS = 3_000_000;

const getLocalName = (name: string): string => name.slice(name.indexOf(":") + 1);

export class XmlElement {
  readonly name: string;
  readonly children: XmlElement[] = [];
  /** The text content, untrimmed. */
  rawText = "";
  readonly #attributes: Readonly<Record<string, string>> | undefined;
  readonly #source: Source;
  readonly #offset: number;

  constructor(name: string, attributes: Record<string, string>, source: Source, offset: number) {
    this.name = getLocalName(name);
    // Most elements have no attributes, and an empty dictionary would use more memory than the element.
    if (Object.keys(attributes).length > 0) this.#attributes = attributes;
    this.#source = source;
    this.#offset = offset;
  }

  get text(): string {
    return this.rawText.trim();
  }

  get origin(): Origin {
    return () => this.#source.formatLocation(this.#offset);
  }

  /** Locates an input field at its child element. `elementByField` has the element names that differ from the field's. */
  getFieldOrigin(elementByField: Readonly<Record<string, string>>): Origin {
    return ([field = ""] = []) => (this.findChildren(elementByField[field] ?? String(field))[0] ?? this).origin();
  }

  getAttribute(name: string): string | undefined {
    return Object.entries(this.#attributes ?? {}).find(([qualifiedName]) => getLocalName(qualifiedName) === name)?.[1];
  }

  findChildren(name: string): XmlElement[] {
    return this.children.filter((child) => child.name === name);
  }

  /** Returns the child with any of `names`, or undefined if it is absent or empty. Throws if there are several. */
  findChild(...names: string[]): XmlElement | undefined {
    const [first, second] = this.children.filter((child) => names.includes(child.name));
    if (second) throw second.createError(`Duplicate <${first?.name}> in <${this.name}>. Remove one.`);
    return first && (first.children.length > 0 || first.text !== "") ? first : undefined;
  }

  requireChild(...names: [string, ...string[]]): XmlElement {
    const child = this.findChild(...names);
    if (!child) throw this.createError(`<${this.name}> requires a non-empty <${names[0]}>.`);
    return child;
  }

  /** Throws for a child that is not in `names`, so that a misspelt element is not treated as absent. */
  validateChildren(names: readonly string[]): void {
    if (names.length > 0 && this.text !== "")
      throw this.createError(`<${this.name}> has text outside its elements. Remove it.`);
    const unknownChild = this.children.find((child) => !names.includes(child.name));
    if (!unknownChild) return;
    throw unknownChild.createError(
      `Unknown element <${unknownChild.name}> in <${this.name}>. ${formatSuggestion(unknownChild.name, names, "valid child elements")}`,
    );
  }

  parseInteger(): number {
    if (/^[-+]?\d+$/.test(this.text) && Number.isSafeInteger(Number(this.text))) return Number(this.text);
    throw this.createError(`<${this.name}> must be an integer, not "${this.text}".`);
  }

  parseBoolean(): boolean {
    if (/^(true|false|1|0)$/i.test(this.text)) return /^[t1]/i.test(this.text);
    throw this.createError(`<${this.name}> must be true or false, not "${this.text}".`);
  }

  createError(message: string): CitrineError {
    return createConfigError(this.origin(), message);
  }
}

/** Decodes with the declared encoding. Ignores a UTF-16 declaration that is readable as ASCII: it is stale. */
export function decodeXml(file: string, bytes: Buffer): Source {
  return Source.decode(file, bytes, DECLARED_ENCODING_PATTERN.exec(bytes.toString("latin1", 0, 200))?.[1]);
}

/** Returns the root element. Expands only XML's predefined entities, and loads no external resources. */
export function parseXml(source: Source): XmlElement {
  const { text } = source;
  const parser = new SaxesParser();
  const document = new XmlElement("", {}, source, 0);
  const ancestors: XmlElement[] = [];
  let current = document;
  let lastClosed = document;
  let lastOpenTagEnd = 0;
  let elementCount = 0;
  const appendText = (chunk: string): void => {
    current.rawText += chunk;
  };
  parser.on("text", appendText);
  parser.on("cdata", appendText);
  parser.on("opentag", ({ name, attributes }) => {
    lastOpenTagEnd = parser.position;
    const element = new XmlElement(name, attributes, source, text.lastIndexOf("<", lastOpenTagEnd - 1));
    if (ancestors.push(current) > MAX_NESTING_DEPTH)
      throw element.createError(`Elements exceed the maximum nesting depth of ${MAX_NESTING_DEPTH}.`);
    if (++elementCount > MAX_ELEMENTS)
      throw element.createError(`The file exceeds the limit of ${MAX_ELEMENTS} elements. Split it.`);
    current.children.push(element);
    current = element;
  });
  parser.on("closetag", () => {
    lastClosed = current;
    current = ancestors.pop() ?? document;
  });
  parser.on("doctype", (declaration) => {
    if (!declaration.includes("<!ENTITY")) return;
    throw createConfigError(
      source.formatLocation(text.indexOf("<!ENTITY")),
      "<!ENTITY> declarations are not supported. Replace each reference with its value.",
    );
  });
  parser.on("error", (error) => {
    // The parser reads from a bare & to the next semicolon as an entity name, and reports the error only there.
    const beforeAmpersand = /^[^<&]*(?:&#?\w+;[^<&]*){0,100}(?=&(?!#?\w+;))/.exec(text.slice(lastOpenTagEnd))?.[0];
    if (beforeAmpersand !== undefined)
      throw createConfigError(
        source.formatLocation(lastOpenTagEnd + beforeAmpersand.length),
        "Unescaped &. Replace it with &amp;.",
      );
    const location = source.formatLocation(Math.min(parser.position, text.trimEnd().length) - 1);
    if (error.message.endsWith("unexpected close tag.")) {
      throw createConfigError(
        location,
        `Expected </${lastClosed.name}> here, to close the element at ${lastClosed.origin()}.`,
      );
    }
    throw createConfigError(
      location,
      `The XML is malformed or truncated: ${error.message.replace(/^\d+:\d+: |\.$/g, "")}.`,
    );
  });
  parser.write(text).close();
  return document.children[0] as XmlElement;
}
