// Validates the input of `enqueue` and `enqueueMany`.
import { hash, randomBytes } from "node:crypto";
import type { InputPath } from "../../common/errors.ts";
import {
  createInputError,
  formatValue,
  validateEnum,
  validateFields,
  validateString,
} from "../../common/validation.ts";
import { type Duration, parseDuration } from "../../time/zone/duration.ts";
import { type Instant, parseInstant } from "../../time/zone/instant.ts";
import { type JsonText, toJsonText } from "../json.ts";
import { type Key, toId } from "../keys.ts";
import { parsePriority } from "./definitions.ts";

/** When an enqueued fire may start, and how it is deduplicated. */
export interface FireOptions {
  /** Default: no delay. */
  delay?: Duration;
  /** The earliest start, in place of `delay`. */
  at?: Instant;
  /** Among due work, the higher priority starts first. Default: 5. */
  priority?: number;
  /** An idempotency key: within 24 hours, the same job and key return the id of the first fire and enqueue nothing. */
  key?: string;
  /** Calls with the same job and key merge into one fire with the latest data, which starts `wait` after the last call. */
  debounce?: {
    /** Identifies the calls to merge, such as a document's id. */
    key: string;
    /** The fire is due this long after the last call. */
    wait: Duration;
    /** The fire is due at most this long after the first call. Default: no limit. */
    maxWait?: Duration;
  };
  /** The ids of fires that must succeed first. */
  dependsOn?: readonly string[];
  /** `cancel`, the default, cancels this fire if one of them fails or is cancelled. `run` starts it once all have finished. */
  onDependencyFailure?: "cancel" | "run";
}

/** One element of `enqueueMany`. */
export interface FireInput<Job extends Key = Key, Data = unknown> extends FireOptions {
  /** A typed job, or the key of a stored job. */
  job: Job;
  /** JSON of up to 1 MiB, merged key by key over the job's data. */
  data?: Data;
}

export interface ParsedFire {
  readonly id: string;
  readonly job: string;
  readonly data: JsonText | undefined;
  readonly priority: number;
  readonly at: number | undefined;
  readonly delay: number | undefined;
  readonly dependsOn: readonly string[] | undefined;
  readonly onDependencyFailure: "run" | undefined;
  readonly traceParent?: string;
  /** The id of a `FireKeyRecord`, as is `debounce.key`. */
  readonly key: string | undefined;
  readonly debounce: { readonly key: string; readonly wait: number; readonly maxWait: number | undefined } | undefined;
}

export const FIRE_OPTION_FIELDS = [
  "delay",
  "at",
  "priority",
  "key",
  "debounce",
  "dependsOn",
  "onDependencyFailure",
] as const;
const MAX_DEPENDENCIES = 1_000_000;
const DEBOUNCE_FIELDS = new Set(["key", "wait", "maxWait"]);

const PROCESS_TOKEN = randomBytes(6).toString("hex");
const MIN_ID_SEQUENCE = 36 ** 3;
const ID_SEQUENCE_LIMIT = 36 ** 4;
let lastIdTime = 0;
let timePrefix = "";
let idSequence = MIN_ID_SEQUENCE;

/** Ids sort in creation order, so fires with the same due time start first in, first out. */
function generateFireId(): string {
  const now = Date.now();
  if (now > lastIdTime || idSequence === ID_SEQUENCE_LIMIT) {
    lastIdTime = Math.max(now, lastIdTime + 1);
    timePrefix = lastIdTime.toString(36).padStart(9, "0");
    idSequence = MIN_ID_SEQUENCE;
  }
  // `join` returns a flat string. A concatenation takes more memory, and slows each use as a key.
  return [timePrefix, (idSequence++).toString(36), PROCESS_TOKEN].join("");
}

/** `scope` is the id of a job, or identifies the target of a manual fire. */
export function toFireKeyId(scope: string, key: unknown, path: InputPath): string {
  if (validateString(key, path) === "") throw createInputError(path, `${path.join(".")} must not be empty.`);
  return hash("sha256", JSON.stringify([path[0], scope, key]), "base64url").slice(0, 24);
}

export function parseFire(jobKey: Key, data: unknown, options: FireOptions, timeZone: string): ParsedFire {
  const job = toId(jobKey, "job");
  const { at, delay, debounce } = options;
  if (Number(at !== undefined) + Number(delay !== undefined) + Number(debounce !== undefined) > 1) {
    const fields = (["delay", "at", "debounce"] as const).filter((field) => options[field] !== undefined);
    throw createInputError(
      fields.slice(1, 2),
      `${fields.join(" and ")} each set the start time. Pass only one of them.`,
    );
  }
  return {
    id: generateFireId(),
    job,
    data: toJsonText(data, "data"),
    priority: parsePriority(options.priority),
    at: at === undefined ? undefined : parseInstant(at, timeZone, ["at"]),
    delay: delay === undefined ? undefined : parseDuration(delay, ["delay"]),
    key: options.key === undefined ? undefined : toFireKeyId(job, options.key, ["key"]),
    debounce: debounce === undefined ? undefined : parseDebounce(job, debounce),
    dependsOn: options.dependsOn === undefined ? undefined : parseDependsOn(options),
    onDependencyFailure:
      options.onDependencyFailure !== undefined &&
      validateEnum(options.onDependencyFailure, ["cancel", "run"], ["onDependencyFailure"]) === "run"
        ? "run"
        : undefined,
  };
}

function parseDependsOn({ dependsOn, debounce }: FireOptions): string[] | undefined {
  if (!Array.isArray(dependsOn) || dependsOn.length > MAX_DEPENDENCIES) {
    throw createInputError(
      ["dependsOn"],
      `dependsOn must be an array of at most ${MAX_DEPENDENCIES} fire ids; received ${formatValue(dependsOn)}.`,
    );
  }
  if (debounce !== undefined)
    throw createInputError(
      ["dependsOn"],
      "dependsOn cannot be combined with debounce, which merges several calls into one fire.",
    );
  return dependsOn.length === 0
    ? undefined
    : Array.from(dependsOn, (id, index) => validateString(id, ["dependsOn", index]));
}

function parseDebounce(job: string, input: NonNullable<FireOptions["debounce"]>): ParsedFire["debounce"] {
  validateFields(input, DEBOUNCE_FIELDS, "debounce", ["debounce"]);
  const wait = parseDuration(input.wait, ["debounce", "wait"]);
  const maxWait = input.maxWait === undefined ? undefined : parseDuration(input.maxWait, ["debounce", "maxWait"]);
  if (maxWait !== undefined && maxWait < wait) {
    throw createInputError(
      ["debounce", "maxWait"],
      `maxWait must be at least wait (${formatValue(input.wait)}); received ${formatValue(input.maxWait)}.`,
    );
  }
  return { key: toFireKeyId(job, input.key, ["debounce", "key"]), wait, maxWait };
}
