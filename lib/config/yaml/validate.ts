// Validates a YAML document against a zod schema: resolves the types of plain scalars and locates each error.
import { z } from "zod";
import { CitrineError, type InputPath } from "../../common/errors.ts";
import { formatPath } from "../../model/json.ts";
import { createConfigError, MAX_NESTING_DEPTH } from "../source.ts";
import { findClosestMatch, formatSuggestion } from "../suggest.ts";
import { PlainScalar, type YamlDocument } from "./parse.ts";

type Schema = z.core.$ZodType;
type Issue = z.core.$ZodIssue;
/** The alternatives that a schema accepts, by zod type name. */
type Variants = ReadonlyMap<string, Schema>;

interface Diagnostic {
  readonly path: InputPath;
  readonly message: string;
}

const MAX_DIAGNOSTICS = 10;
const TRIGGERS_EXAMPLE = 'Write triggers: [{ cron: "0 2 * * *" }], or "- cron: …" on the lines below it.';
/** Postcodes, account numbers and similar values would lose the zero as numbers. */
const LEADING_ZERO_PATTERN = /^[-+]?0\d/;
const TYPE_LABELS: Record<string, string> = {
  string: "a string",
  number: "a number",
  int: "an integer",
  boolean: "true or false",
  array: "a list",
  object: "a mapping of keys to values",
  record: "a mapping of names to values",
};

/** `keyHints` maps commonly misplaced keys, and those of other tools, to the advice that their error shows. */
export function validateDocument<T>(
  document: YamlDocument,
  schema: z.ZodType<T>,
  keyHints: ReadonlyMap<string, string>,
): T {
  const resolver = new ValueResolver(document, keyHints);
  const value = resolver.resolveValue(document.value, schema);
  // A misspelt key usually also causes a missing-key error, which would be redundant.
  const diagnostics = resolver.diagnostics.length > 0 ? resolver.diagnostics : findSchemaViolations(value, schema);
  if (diagnostics.length === 0) return value as T;
  const lines = diagnostics
    .slice(0, MAX_DIAGNOSTICS)
    .map(({ path, message }) => `${document.origin(path)}: ${message}`);
  if (diagnostics.length > MAX_DIAGNOSTICS) lines.push(`Only the first ${MAX_DIAGNOSTICS} errors are shown.`);
  throw new CitrineError("INVALID_CONFIG", lines.join("\n"));
}

const describePath = (path: InputPath): string => formatPath(path) || "The file";

/** Copies a document, with each scalar converted to the type that its schema expects, and collects unknown keys. */
class ValueResolver {
  readonly diagnostics: Diagnostic[] = [];
  readonly #path: (string | number)[] = [];
  readonly #document: YamlDocument;
  readonly #keyHints: ReadonlyMap<string, string>;

  constructor(document: YamlDocument, keyHints: ReadonlyMap<string, string>) {
    this.#document = document;
    this.#keyHints = keyHints;
  }

  /** `schema` is undefined inside free-form values, such as a job's `data`. */
  resolveValue(value: unknown, schema: Schema | undefined): unknown {
    if (typeof value === "string") return coerceString(value, getVariants(schema));
    if (typeof value !== "object" || value === null) return value;
    if (this.#path.length > MAX_NESTING_DEPTH) {
      throw createConfigError(
        this.#document.origin(this.#path),
        `Values exceed the maximum nesting depth of ${MAX_NESTING_DEPTH}.`,
      );
    }
    const variants = getVariants(schema);
    if (value instanceof PlainScalar) return resolvePlainScalar(value, variants);
    if (Array.isArray(value)) {
      const itemSchema = (variants.get("array") as z.ZodArray | undefined)?.element;
      return value.map((item, index) => this.#resolveChild(index, item, itemSchema));
    }
    const fields = (variants.get("object") as z.ZodObject | undefined)?.shape;
    const recordValueSchema = (variants.get("record") as z.ZodRecord | undefined)?.valueType;
    const entries: [string, unknown][] = [];
    for (const [key, child] of Object.entries(value)) {
      // `$schema` is for editors, and `x-` keys hold anchors.
      if (this.#path.length === 0 && /^(x-|\$schema$)/.test(key)) continue;
      if (fields && !Object.hasOwn(fields, key)) this.#rejectKey(key, () => this.#getKeyHint(key, Object.keys(fields)));
      else if (recordValueSchema && key === "__proto__") this.#rejectKey(key, () => "This name is reserved.");
      else entries.push([key, this.#resolveChild(key, child, fields?.[key] ?? recordValueSchema)]);
    }
    return Object.fromEntries(entries);
  }

  #resolveChild(segment: string | number, value: unknown, schema: Schema | undefined): unknown {
    this.#path.push(segment);
    const resolved = this.resolveValue(value, schema);
    this.#path.pop();
    return resolved;
  }

  #rejectKey(key: string, getHint: () => string): void {
    if (this.diagnostics.length > MAX_DIAGNOSTICS) return;
    const parent = this.#path.length === 0 ? "at the top level" : `in ${describePath(this.#path)}`;
    this.diagnostics.push({ path: [...this.#path, key], message: `Unknown key "${key}" ${parent}. ${getHint()}` });
  }

  #getKeyHint(key: string, validKeys: string[]): string {
    const hint = this.#keyHints.get(key);
    return hint !== undefined && findClosestMatch(key, validKeys)?.[0] !== key[0]
      ? hint
      : formatSuggestion(key, validKeys, "valid keys");
  }
}

const variantCache = new WeakMap<Schema, Variants>();
const NO_VARIANTS: Variants = new Map();

function getVariants(schema: Schema | undefined): Variants {
  return schema === undefined ? NO_VARIANTS : variantCache.getOrInsertComputed(schema, computeVariants);
}

function computeVariants(schema: Schema): Variants {
  if (schema instanceof z.ZodOptional) return getVariants(schema.unwrap());
  if (schema instanceof z.ZodUnion) return new Map(schema.options.flatMap((option) => [...getVariants(option)]));
  return new Map([[(schema as z.ZodType).type, schema]]);
}

function resolvePlainScalar({ text, value }: PlainScalar, variants: Variants): unknown {
  if (text === "" || text === "null" || variants.has(typeof value)) return value;
  if (variants.has("string")) return text;
  const isLossy =
    typeof value === "number" &&
    (LEADING_ZERO_PATTERN.test(text) || (/^-?\d+$/.test(text) && !Number.isSafeInteger(value)));
  return isLossy ? text : value;
}

/** Templates quote every value, so "3" becomes a number and "true" a boolean where the schema accepts no string. */
function coerceString(text: string, variants: Variants): unknown {
  if (variants.has("string")) return text;
  if (variants.has("number") && /^-?\d+(\.\d+)?$/.test(text)) return Number(text);
  return variants.has("boolean") && /^(true|false)$/.test(text) ? text === "true" : text;
}

function findSchemaViolations(value: unknown, schema: z.ZodType): Diagnostic[] {
  const issues = schema.safeParse(value, { reportInput: true }).error?.issues ?? [];
  return issues.slice(0, MAX_DIAGNOSTICS + 1).flatMap((issue) => toDiagnostics(issue, []));
}

const isTypeMismatch = ([first]: readonly Issue[]): boolean =>
  first?.code === "invalid_type" && first.path.length === 0;

/** For a union, reports only the issues of the alternative that has the input's type. */
function toDiagnostics(issue: Issue, parentPath: InputPath): Diagnostic[] {
  const path = [...parentPath, ...(issue.path as InputPath)];
  const variantIssues = issue.code === "invalid_union" && issue.errors.find((issues) => !isTypeMismatch(issues));
  if (variantIssues) return variantIssues.flatMap((variantIssue) => toDiagnostics(variantIssue, path));
  const isMalformedTriggerList =
    issue.code === "invalid_type" && path.findLast((segment) => typeof segment === "string") === "triggers";
  const hint = isMalformedTriggerList ? ` ${TRIGGERS_EXAMPLE}` : "";
  return [{ path, message: `${describePath(path)} ${formatIssue(issue)}${hint}` }];
}

const getTypeLabel = (type: string): string => TYPE_LABELS[type] ?? type;

/** Never includes a free-form string from the input, because it may be a password. */
function formatIssue(issue: Issue): string {
  if (issue.input === undefined) return "is missing.";
  if (issue.input === null) return "has no value. Set a value or remove the key.";
  const actualType = getTypeLabel(Array.isArray(issue.input) ? "array" : typeof issue.input);
  switch (issue.code) {
    case "invalid_type":
      return `must be ${getTypeLabel(issue.expected)}, not ${issue.expected === "int" ? issue.input : actualType}.`;
    case "invalid_union": {
      const expectedTypes = issue.errors
        .flat()
        .map((variantIssue) => getTypeLabel((variantIssue as z.core.$ZodIssueInvalidType).expected));
      return `must be ${expectedTypes.join(" or ")}, not ${actualType}.`;
    }
    case "invalid_value": {
      const actual = typeof issue.input === "object" ? actualType : String(issue.input);
      return `cannot be "${actual}". ${formatSuggestion(actual, issue.values.map(String), "valid values")}`;
    }
    case "invalid_key":
      return `is not a valid key: it ${issue.issues[0]?.message}.`;
    default:
      return /^(must|needs|requires) /.test(issue.message) ? `${issue.message}.` : `is invalid: ${issue.message}.`;
  }
}
