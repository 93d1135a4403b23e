// Compares stored definitions with declared ones.
import { hash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { TIMING_FIELDS } from "../../time/schedule/fields.ts";
import { fromJsonText, isPlainObject, isSameJson, type JsonText } from "../json.ts";
import type { JobDefinition, RemovedRecord, TriggerDefinition, TriggerRecord } from "../records.ts";
import type { ParsedJob, ParsedTrigger } from "./definitions.ts";

/** An absent field equals an undefined one. */
function diffFields(before: object = {}, after: object = {}, changedFields: string[] = []): string[] {
  const a = before as Record<string, unknown>;
  const b = after as Record<string, unknown>;
  for (const field in a) if (a[field] !== b[field]) compareField(field, a[field], b[field], changedFields);
  for (const field in b) if (!(field in a)) compareField(field, undefined, b[field], changedFields);
  return changedFields;
}

function compareField(field: string, a: unknown, b: unknown, changedFields: string[]): void {
  const isJson = field === "data" || field === "options";
  if (field === "schedule" || field === "policy") diffFields(a as object, b as object, changedFields);
  else if (!(isJson ? isSameJson(a as JsonText, b as JsonText) : isDeepStrictEqual(a, b))) changedFields.push(field);
}

export function diffJobFields(before: JobDefinition, after: JobDefinition): string[] {
  return diffFields(before, after);
}

export function diffTriggerFields(before: ParsedTrigger, after: ParsedTrigger): string[] {
  const fields = diffFields(before.definition, after.definition);
  return before.priority === after.priority ? fields : [...fields, "priority"];
}

/** Whether redeclaring the trigger would neither change it nor appear in a plan. */
export function isTriggerUnchanged(stored: TriggerRecord | RemovedRecord, declared: ParsedTrigger): boolean {
  return (!("reason" in stored) || stored.reason === "finished") && diffTriggerFields(stored, declared).length === 0;
}

export function isJobUnchanged(stored: ParsedJob, declared: ParsedJob): boolean {
  return diffJobFields(stored.definition, declared.definition).length === 0;
}

/** Ignores the zone where it has no effect: moving to a host in another zone must not reactivate a finished one-shot. */
function diffEffectiveFields(before: TriggerDefinition, after: TriggerDefinition): string[] {
  const ignoresZone = isZoneIndependent(after);
  return diffFields(before, after).filter((field) => field !== "description" && !(ignoresZone && field === "timeZone"));
}

function isZoneIndependent({ schedule, calendar }: TriggerDefinition): boolean {
  return (schedule.every ?? schedule.fixedDelay ?? schedule.at) !== undefined && calendar === undefined;
}

/** Two definitions have the same digest if `shouldReactivate` is false for them. */
export function computeDefinitionDigest(definition: TriggerDefinition): string {
  const { schedule, data } = definition;
  const timeZone = isZoneIndependent(definition) ? undefined : schedule.timeZone;
  const effective = {
    ...definition,
    description: undefined,
    data: fromJsonText(data),
    schedule: { ...schedule, timeZone },
  };
  const sortKeys = (_: string, value: unknown): unknown =>
    isPlainObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value;
  return hash("sha256", JSON.stringify(effective, sortKeys), "base64url").slice(0, 16);
}

export function changesFireTimes(before: TriggerDefinition, after: TriggerDefinition): boolean {
  return diffEffectiveFields(before, after).some((field) => field === "calendar" || TIMING_FIELDS.has(field));
}

/** Whether a finished or removed trigger counts as new when it is declared with the definition `after`. */
export function shouldReactivate(before: TriggerDefinition, after: TriggerDefinition): boolean {
  return diffEffectiveFields(before, after).length > 0;
}

/** Removes from `saved` each key whose declared value differs between `before` and `after`. */
export function pruneSavedData(
  saved: JsonText | undefined,
  before: JsonText | undefined,
  after: JsonText | undefined,
): JsonText | undefined {
  if (saved === undefined || isSameJson(before, after)) return saved;
  const [old, declared] = [fromJsonText(before) ?? {}, fromJsonText(after) ?? {}];
  if (!isPlainObject(old) || !isPlainObject(declared)) return undefined;
  const keptEntries = Object.entries(JSON.parse(saved)).filter(([key]) => isDeepStrictEqual(old[key], declared[key]));
  return keptEntries.length > 0 ? JSON.stringify(Object.fromEntries(keptEntries)) : undefined;
}
