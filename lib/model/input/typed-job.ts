// `defineJob`: a job, its handler and the schema of its data in one value, from which the API infers types.
import type { StandardSchemaV1 } from "@standard-schema/spec";
import { CitrineError, type InputPath } from "../../common/errors.ts";
import { createInputError, formatValue } from "../../common/validation.ts";
import type { Fire, Handler, Untyped } from "../fire.ts";
import { formatPath, isPlainObject } from "../json.ts";
import { formatKey, type Key, toId } from "../keys.ts";
import { markNonRetryable } from "../retry-errors.ts";
import { parseJob } from "./definitions.ts";
import type { JobInput } from "./inputs.ts";

type JobSettings = Omit<JobInput, "handler">;

/** Usable wherever a job's key is. `Data` is what callers pass, and `Result` what the handler returns. */
export interface TypedJob<Data = Untyped, Result = Untyped> {
  readonly name: string;
  readonly group: string | undefined;
  /** What `addJob` stores. */
  readonly definition: JobInput;
  /** Validates the fire's data, and then calls `run`. */
  readonly handler: Handler;
  readonly schema: StandardSchemaV1 | undefined;
  /** Exists only for the compiler. */
  readonly "~types"?: { readonly data: Data; readonly result: Result };
}

/** The type of the data that a job takes: unknown for a plain key. */
export type JobData<Job> = Job extends { readonly "~types"?: { readonly data: infer Data }; readonly handler: Handler }
  ? Data
  : unknown;
/** The type of a job's result. */
export type JobResult<Job> = Job extends {
  readonly "~types"?: { readonly result: infer Result };
  readonly handler: Handler;
}
  ? Result
  : Untyped;

/** A fire's id, which carries the types of its result and its data. */
export type FireId<Result = Untyped, Data = unknown> = string & {
  readonly "~result"?: Result;
  readonly "~data"?: Data;
};

/** Defines a job with its handler. Pass it to the `jobs` option, and then wherever a job's key is accepted. */
export function defineJob<Schema extends StandardSchemaV1, Result>(
  input: JobSettings & {
    /** Validates the data at `enqueue` and before each run: any Standard Schema, such as one of Zod or Valibot. */
    schema: Schema;
    /** The handler. It receives the schema's output as `fire.data`, and returns the fire's result, which must be JSON. */
    run(fire: Fire<StandardSchemaV1.InferOutput<Schema>>): Result;
  },
): TypedJob<StandardSchemaV1.InferInput<Schema>, Awaited<Result>>;
export function defineJob<Data = Untyped, Result = Untyped>(
  input: JobSettings & {
    schema?: undefined;
    /** The handler. It returns the fire's result, which must be JSON. */
    run(fire: Fire<Data>): Result;
  },
): TypedJob<Data, Awaited<Result>>;
export function defineJob({
  schema,
  run,
  ...settings
}: JobSettings & { schema?: StandardSchemaV1; run: Handler }): TypedJob {
  if (typeof run !== "function")
    throw createInputError(["run"], `run must be a function; received ${formatValue(run)}.`);
  if (schema !== undefined && typeof schema?.["~standard"]?.validate !== "function") {
    throw createInputError(
      ["schema"],
      `schema must be a Standard Schema, such as one of Zod or Valibot; received ${formatValue(schema)}.`,
    );
  }
  const id = toId(settings);
  const definition = { ...settings, handler: id };
  parseJob(definition);
  const validateAndRun = async (fire: Fire): Promise<unknown> => {
    const result = await (schema as StandardSchemaV1)["~standard"].validate(fire.data);
    if (result.issues) throw markNonRetryable(createSchemaError(id, result.issues, []));
    return run(Object.assign(fire, { data: result.value }));
  };
  const handler = schema ? Object.assign(validateAndRun, { getProcessLimit: run.getProcessLimit }) : run;
  return { name: settings.name, group: settings.group, definition, handler, schema };
}

export function isTypedJob(key: unknown): key is TypedJob {
  return typeof key === "object" && typeof (key as TypedJob | null)?.handler === "function";
}

function createSchemaError(job: string, [issue]: readonly StandardSchemaV1.Issue[], prefix: InputPath): CitrineError {
  const steps = (issue?.path ?? []).map((step) => (typeof step === "object" ? step.key : step));
  const path = [...prefix, "data", ...steps.map((step) => (typeof step === "number" ? step : String(step)))];
  return new CitrineError(
    "INVALID_DATA",
    `${formatPath(path)} does not match the schema of job ${formatKey(job)}: ${issue?.message}`,
    { path },
  );
}

/**
 * Validates the data of each input whose job has a schema, merged with the job's own data as a run would receive it.
 * Returns `args`, in a promise only if a schema is asynchronous.
 */
export function withValidData<Args>(
  args: Args,
  inputs: readonly { readonly job?: Key | undefined; readonly data?: unknown }[],
  knownJobs: ReadonlyMap<string, TypedJob>,
  getPath: (index: number) => InputPath = () => [],
): Args | Promise<Args> {
  const pending: Promise<void>[] = [];
  for (let index = 0; index < inputs.length; index++) {
    const { job: key, data } = inputs[index] as (typeof inputs)[number];
    const job = isTypedJob(key) ? key : knownJobs.size > 0 && key !== undefined ? knownJobs.get(toId(key)) : undefined;
    if (!job?.schema) continue;
    const defaults = job.definition.data;
    const merged =
      isPlainObject(defaults) && isPlainObject(data)
        ? { ...defaults, ...data }
        : data === undefined
          ? (defaults ?? {})
          : data;
    const assertValid = ({ issues }: StandardSchemaV1.Result<unknown>): void => {
      if (issues) throw createSchemaError(toId(job), issues, getPath(index));
    };
    const result = job.schema["~standard"].validate(merged);
    if (result instanceof Promise || pending.length > 0) pending.push(Promise.resolve(result).then(assertValid));
    else assertValid(result);
  }
  return pending.length > 0 ? Promise.all(pending).then(() => args) : args;
}
