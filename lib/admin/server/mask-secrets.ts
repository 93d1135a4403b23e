// Masks the secrets in a route's result, for a client that asks for it, as the dashboard always does.
import { fromJsonText, isPlainObject, mergeJson } from "../../model/json.ts";
import { isSecretName, maskEmbeddedSecrets } from "../../secrets/detect.ts";
import { Secrets } from "../../secrets/secrets.ts";
import { findFire, getJob } from "../../transitions/lookups.ts";
import type { AnyScheduler } from "../dependencies.ts";

/** The fields of results that contain users' JSON. */
const JSON_FIELDS = new Set(["data", "progress", "result", "detail"]);
/** The fields that contain, or quote, users' text. Names and ids stay unchanged, since requests refer to them. */
const TEXT_FIELDS = new Set([
  "error",
  "message",
  "stack",
  "text",
  "last",
  "next",
  "notes",
  "waitingFor",
  "description",
]);
const MASK = "***";

/** Data has camelCase names, such as `privateKey`, where the environment has `PRIVATE_KEY`. */
const isSecretField = (field: string): boolean =>
  isSecretName(field.replace(/(?<=[a-z\d])(?=[A-Z])/g, "_")) || isSecretName(field);

type Kind = "structure" | "json" | "secret";
type Visitor = (value: string | number, field: string, kind: Kind) => unknown;

/** Returns a copy of `value` in which `visit` has replaced each string and number. */
function mapLeaves(value: unknown, visit: Visitor, field = "", kind: Kind = "structure"): unknown {
  if (typeof value === "string" || typeof value === "number") return visit(value, field, kind);
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, visit, field, kind));
  if (!isPlainObject(value)) return value;
  const getKind = (name: string): Kind => {
    if (kind === "structure") return JSON_FIELDS.has(name) ? "json" : kind;
    return isSecretField(name) ? "secret" : kind;
  };
  return Object.fromEntries(
    Object.entries(value).map(([name, member]) => [name, mapLeaves(member, visit, name, getKind(name))]),
  );
}

/**
 * Replaces the values of fields that are named like a secret, and the credentials in URLs and assignments. An error or a
 * log may quote a secret of its fire's data, so those are looked up for `quotedFireIds` and each `fireId` in `result`.
 */
export async function maskSecrets(scheduler: AnyScheduler, result: object, quotedFireIds: string[]): Promise<object> {
  const secrets = new Secrets({});
  const fireIds = new Set(quotedFireIds);
  const collect: Visitor = (value, field, kind) => {
    if (kind === "secret") secrets.recordValue(MASK, String(value));
    else if (kind === "json") secrets.recordEmbeddedSecrets(MASK, String(value));
    else if (field === "fireId") fireIds.add(String(value));
  };
  mapLeaves(result, collect);
  if (fireIds.size > 0) {
    const data = await scheduler.store.read((view) =>
      [...fireIds]
        .map((id) => findFire(view, id))
        .map((fire) => fire && fromJsonText(mergeJson(getJob(view, fire)?.definition.data, fire.data))),
    );
    mapLeaves({ data }, collect);
  }
  // `redact` writes a reference to the secret's name.
  const maskText = (text: string): string => maskEmbeddedSecrets(secrets.redact(text)).replaceAll(`\${${MASK}}`, MASK);
  return mapLeaves(result, (value, field, kind) => {
    if (kind === "secret") return MASK;
    // The `next` of a page is a cursor, and that of an explanation a sentence.
    const isCursor = field === "next" && !("meaning" in result);
    return typeof value === "string" && (kind === "json" || (TEXT_FIELDS.has(field) && !isCursor))
      ? maskText(value)
      : value;
  }) as object;
}
