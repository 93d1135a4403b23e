// Secrets that are written out in a job's options instead of being referenced, as in an imported crontab.
import { isPlainObject } from "../model/json.ts";
import { findEmbeddedSecrets, isSecretName, replaceSecrets } from "./detect.ts";
import { hasReference } from "./references.ts";

/** Returns `value` with each string replaced by the result of `transform`, which also receives the string's key. */
export function mapStrings(value: unknown, transform: (text: string, key: string) => string, key = ""): unknown {
  if (typeof value === "string") return transform(value, key);
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, transform));
  if (!isPlainObject(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [name, mapStrings(item, transform, name)]));
}

/** Returns `options` with each literal secret replaced by the result of `getReplacement`. */
export function replaceLiteralSecrets(
  options: unknown,
  getReplacement: (name: string, value: string) => string,
): unknown {
  return mapStrings(options, (text, key) => {
    if (isSecretName(key) && text !== "" && !hasReference(text)) return getReplacement(key, text);
    // A value that begins with an expansion, such as $TOKEN or `cat file`, only names its secret.
    const literals = findEmbeddedSecrets(text).filter(({ value }) => !/^(\$([{(]|[A-Z_]+$|$)|`)/.test(value));
    return replaceSecrets(text, literals, ({ name, value }) => getReplacement(name, value));
  });
}
