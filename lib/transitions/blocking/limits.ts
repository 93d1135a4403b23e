// The limits that apply to a fire. `overlap`, `concurrency`, `rateLimit` and crash isolation are all a `Limit`.
import { hash } from "node:crypto";
import { CitrineError, type InputPath } from "../../common/errors.ts";
import { formatValue } from "../../common/validation.ts";
import type { BlockReason } from "../../model/block-reason.ts";
import { fromJsonText, isPlainObject, type JsonText, mergeJson } from "../../model/json.ts";
import { formatKey } from "../../model/keys.ts";
import type { ConcurrencyLimit, FireRecord, JobRecord, RunPolicy, TriggerRecord } from "../../model/records.ts";
import { SUSPECT_CRASH_COUNT } from "../../model/tables.ts";
import { formatDuration } from "../../time/zone/duration.ts";
import { getPolicy } from "../lookups.ts";

/** A record that can be blocked. */
export type Blockable = TriggerRecord | FireRecord;

export const isTrigger = (record: Blockable): record is TriggerRecord => "definition" in record;

export interface Limit extends ConcurrencyLimit {
  /** Identifies both the fires that count against the limit and the records that it blocks. */
  readonly reason: BlockReason;
  /** Only for a rate limit. */
  readonly per?: number;
}

export const CRASH_ISOLATION: Limit = { max: 1, reason: { kind: "crash-isolation", key: "" } };

/** A longer `by` value is hashed, to bound the size of keys. */
const MAX_VALUE_LENGTH = 100;
const NO_LIMITS: readonly Limit[] = [];

export function isLimitReason({ kind }: BlockReason): boolean {
  return (
    kind === "job-running" ||
    kind === "trigger-running" ||
    kind === "concurrency-limit" ||
    kind === "rate-limit" ||
    kind === "crash-isolation"
  );
}

export const isSuspect = (record: Blockable): boolean =>
  ((record as FireRecord).crashCount ?? 0) >= SUSPECT_CRASH_COUNT;

/** Covers all fires of a job, or those of a trigger that has no job. */
export function getOverlapReason(record: Blockable): BlockReason {
  const [job, trigger] = isTrigger(record) ? [record.definition.job, record.id] : [record.job, record.trigger];
  return job === undefined ? { kind: "trigger-running", key: trigger } : { kind: "job-running", key: job };
}

/** The limit of an `overlap` policy comes first. */
export function getLimits(record: Blockable, job: JobRecord | undefined): readonly Limit[] {
  const own = isTrigger(record) ? record.definition : record;
  const policy = getPolicy(job, own);
  if (!hasLimits(policy) && !isSuspect(record)) return NO_LIMITS;
  const { overlap, concurrency, rateLimit } = policy ?? {};
  const limits: Limit[] = [];
  if (overlap) limits.push({ max: 1, reason: getOverlapReason(record) });
  if (job && (concurrency || rateLimit)) {
    const data = concurrency?.by === undefined && rateLimit?.by === undefined ? undefined : parseData(job, own.data);
    if (concurrency && (concurrency.by !== undefined || concurrency.name !== undefined)) {
      limits.push({ ...concurrency, reason: { kind: "concurrency-limit", key: toLimitKey(concurrency, job, data) } });
    } else if (concurrency && !overlap) limits.push({ max: concurrency.max, reason: getOverlapReason(record) });
    if (rateLimit) limits.push({ ...rateLimit, reason: { kind: "rate-limit", key: toLimitKey(rateLimit, job, data) } });
  }
  if (isSuspect(record)) limits.push(CRASH_ISOLATION);
  return limits;
}

function hasLimits(policy: RunPolicy | undefined): boolean {
  return (policy?.overlap ?? policy?.concurrency ?? policy?.rateLimit) !== undefined;
}

/** Saved data is left out, so that a fire's key cannot change while it waits. */
function parseData(job: JobRecord, data: JsonText | undefined): Record<string, unknown> {
  const value = fromJsonText(mergeJson(job.definition.data, data));
  return isPlainObject(value) ? value : {};
}

const isKeyValue = (value: unknown): value is string | number => typeof value === "string" || typeof value === "number";

/** Fires whose data lacks the `by` key, such as chained ones, share one limit. */
function toLimitKey({ name, by }: ConcurrencyLimit, job: JobRecord, data: Record<string, unknown> | undefined): string {
  const scope = name === undefined ? `of job ${job.id}` : JSON.stringify(name);
  const value = by === undefined ? undefined : data?.[by];
  if (!isKeyValue(value)) return scope;
  const text = String(value);
  return `${scope} for ${JSON.stringify(text.length > MAX_VALUE_LENGTH ? hash("sha256", text) : text)}`;
}

/** Throws unless `data` has a string or a number for each `by` key of the job's limits. */
export function assertLimitKeys(job: JobRecord, data: JsonText | undefined, path: InputPath = []): void {
  const { policy } = job.definition;
  if (policy?.concurrency?.by === undefined && policy?.rateLimit?.by === undefined) return;
  const values = parseData(job, data);
  for (const field of ["concurrency", "rateLimit"] as const) {
    const by = policy[field]?.by;
    if (by === undefined || isKeyValue(values[by])) continue;
    throw new CitrineError(
      "INVALID_DATA",
      `data.${by} must be a string or a number, because it is the ${field}.by key of job ${formatKey(job.id)}; received ${formatValue(values[by])}.`,
      { path: [...path, "data", by] },
    );
  }
}

/** Whether every record that `inner` blocks also counts against the same instance of `outer`. */
export function containsLimit(outer: Limit, inner: Limit): boolean {
  if (inner === CRASH_ISOLATION) return false;
  return (outer.by === undefined || outer.by === inner.by) && (inner.name === undefined || outer.name !== undefined);
}

/** Completes the sentence "It waits for …". */
export function describeLimit({ reason, max, per, by }: Limit): string {
  if (reason.kind === "crash-isolation")
    return "crash isolation: it was running during repeated crashes, and such fires run one at a time";
  const scope =
    reason.kind === "job-running"
      ? `of job ${reason.key}`
      : reason.kind === "trigger-running"
        ? `of trigger ${reason.key}`
        : reason.key;
  const perKey = by === undefined ? "" : ` for each ${by}`;
  return per === undefined
    ? `the concurrency limit ${scope} (${max} at a time${perKey})`
    : `the rate limit ${scope} (${max} in ${formatDuration(per)}${perKey})`;
}
